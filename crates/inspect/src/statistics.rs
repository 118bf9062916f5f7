//! A tensor in a few numbers.

use pellucid_tensor::{DType, Element, TensorView, with_element};
use serde::Serialize;

use crate::text::float;

pub(crate) const BINS: usize = 24;

/// What a tensor's elements amount to.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Statistics {
    /// Of all elements, in `f64`.
    #[serde(serialize_with = "float")]
    pub sum: f64,
    /// Of the finite elements; NaN if there is none.
    #[serde(serialize_with = "float")]
    pub min: f64,
    /// Of the finite elements; NaN if there is none.
    #[serde(serialize_with = "float")]
    pub max: f64,
    /// Of the finite elements; NaN if there is none.
    #[serde(serialize_with = "float")]
    pub mean: f64,
    /// How many elements are NaN.
    pub nans: usize,
    /// How many elements are infinite.
    pub infinities: usize,
    /// How many elements are subnormal in their own dtype. Many CPUs are slow on those.
    pub subnormals: usize,
    /// Counts of the finite elements, in equal steps from `min` to `max`.
    pub histogram: Vec<usize>,
}

pub(crate) fn for_each_element(tensor: TensorView<'_>, mut visit: impl FnMut(f64)) {
    with_element!(tensor.dtype(), T => {
        tensor.bytes().chunks_exact(size_of::<T>()).for_each(|x| visit(T::read(x).to_f64()))
    })
}

impl Statistics {
    /// Goes through a tensor's elements.
    pub fn of(tensor: TensorView<'_>) -> Self {
        let floats = tensor.elements::<f32>().ok();
        floats.as_deref().and_then(Self::of_plain_floats).unwrap_or_else(|| Self::of_any(tensor))
    }

    /// The same several times faster, for finite `f32` that are not all alike. Each lane has sums
    /// and counts of its own, so that no element waits for the one before it.
    fn of_plain_floats(elements: &[f32]) -> Option<Self> {
        const LANES: usize = 4;
        let (chunks, rest) = elements.as_chunks::<LANES>();
        let (mut sums, first) = ([0f64; LANES], *elements.first()?);
        let [mut least, mut most] = [[first; LANES]; 2];
        for chunk in chunks {
            for lane in 0..LANES {
                sums[lane] += f64::from(chunk[lane]);
                least[lane] = if chunk[lane] < least[lane] { chunk[lane] } else { least[lane] };
                most[lane] = if chunk[lane] > most[lane] { chunk[lane] } else { most[lane] };
            }
        }
        let sum = sums.into_iter().chain(rest.iter().map(|&x| x.into())).sum::<f64>();
        let subnormals = elements.iter().filter(|x| x.is_subnormal()).count();
        let min = f64::from(least.iter().chain(rest).copied().fold(first, f32::min));
        let max = f64::from(most.iter().chain(rest).copied().fold(first, f32::max));
        if !sum.is_finite() || min >= max {
            return None;
        }

        let (scale, mut counts) = (BINS as f64 / (max - min), [[0; BINS]; LANES]);
        for (index, &x) in elements.iter().enumerate() {
            let bin = ((f64::from(x) - min) * scale) as u8;
            counts[index % LANES][usize::from(bin).min(BINS - 1)] += 1;
        }
        let histogram = (0..BINS).map(|bin| counts.iter().map(|lane| lane[bin]).sum()).collect();
        let mean = sum / elements.len() as f64;
        Some(Self { sum, min, max, mean, nans: 0, infinities: 0, subnormals, histogram })
    }

    fn of_any(tensor: TensorView<'_>) -> Self {
        let (mut sum, mut others, mut nans, mut infinities) = (0.0, 0.0, 0, 0);
        let (mut min, mut max) = (f64::INFINITY, f64::NEG_INFINITY);
        let (mut subnormals, least_normal) = (0, least_normal(tensor.dtype()));
        for_each_element(tensor, |x| {
            if x.is_finite() {
                sum += x;
                subnormals += usize::from(x != 0.0 && x.abs() < least_normal);
                min = if x < min { x } else { min };
                max = if x > max { x } else { max };
            } else {
                others += x;
                *if x.is_nan() { &mut nans } else { &mut infinities } += 1;
            }
        });
        let finite = tensor.len() - nans - infinities;
        let mut histogram = vec![0; if min < max { BINS } else { finite.min(1) }];
        // Halves, since the whole range may not be finite.
        let (last, scale) = (histogram.len().max(1) - 1, BINS as f64 / (max / 2.0 - min / 2.0));
        for_each_element(tensor, |x| {
            if x.is_finite() {
                histogram[(((x / 2.0 - min / 2.0) * scale) as usize).min(last)] += 1;
            }
        });
        let (min, max) = if finite == 0 { (f64::NAN, f64::NAN) } else { (min, max) };
        let mean = sum / finite as f64;
        Self { sum: sum + others, min, max, mean, nans, infinities, subnormals, histogram }
    }

    /// The greatest absolute value of an element that is no NaN; 0 if there is none.
    pub fn magnitude(&self) -> f64 {
        if self.infinities > 0 { f64::INFINITY } else { self.max.max(-self.min).max(0.0) }
    }
}

fn least_normal(dtype: DType) -> f64 {
    match dtype {
        DType::F16 => 2f64.powi(-14),
        DType::BF16 | DType::F32 => f32::MIN_POSITIVE.into(),
        _ => f64::MIN_POSITIVE,
    }
}

#[cfg(test)]
mod tests {
    use pellucid_tensor::Tensor;

    use super::Statistics;

    #[test]
    fn plain_floats_amount_to_the_same_either_way() {
        let floats: Vec<f32> = (0..101u8).map(|n| f32::from(n % 37) - 9.0).chain([1e-40]).collect();
        let fast = Statistics::of_plain_floats(&floats).unwrap();
        let general = Statistics::of_any(Tensor::vector(floats).view());
        assert_eq!(format!("{fast:?}"), format!("{general:?}"));
    }
}
