//! How far apart two tensors are.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use pellucid_tensor::{Element, TensorView, with_element};
use serde::{Serialize, Serializer};

use crate::text::{Float, float, number};

/// A measure of one's own, which a comparison reports beside the built-in ones.
pub trait Metric: Send + Sync {
    /// Its key in [`Gap::metrics`].
    fn name(&self) -> &str;

    /// Measures two tensors of the same dtype and shape.
    fn measure(&self, reference: TensorView<'_>, actual: TensorView<'_>) -> f64;
}

/// The distance of a tensor from its reference, computed in `f64`.
///
/// A NaN or an infinity agrees only with its like in the same place. Where the tensors cannot be
/// compared, `mismatch` says why and every measure is NaN.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Gap {
    /// The sum of the absolute differences.
    #[serde(serialize_with = "float")]
    pub l1: f64,
    /// The mean of the squared differences.
    #[serde(serialize_with = "float")]
    pub mse: f64,
    /// The reference's mean square over `mse`, in decibels; infinite if the tensors are equal.
    #[serde(serialize_with = "float")]
    pub snr: f64,
    /// The largest absolute difference.
    #[serde(serialize_with = "float")]
    pub max_abs: f64,
    /// A difference in dtype, in shape, or in where NaN and infinities are.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mismatch: Option<String>,
    /// What each [`Metric`] measured.
    #[serde(skip_serializing_if = "BTreeMap::is_empty", serialize_with = "floats")]
    pub metrics: BTreeMap<String, f64>,
    /// How many elements differ, and how many there are.
    #[serde(skip)]
    pub(crate) differing: usize,
    #[serde(skip)]
    len: usize,
    /// The root mean square of the reference, without its masks.
    #[serde(skip)]
    pub(crate) scale: f64,
}

/// Larger elements are masks that stand for infinity, and say nothing of a tensor's scale.
pub(crate) const SMALLEST_MASK: f64 = 1e30;

/// What one pass over two tensors gathers.
#[derive(Default)]
struct Sums {
    l1: f64,
    noise: f64,
    signal: f64,
    max_abs: f64,
    differing: usize,
    unmatched: usize,
    /// The squares of the reference's elements that are no masks, and their number.
    unmasked: (f64, usize),
}

impl Sums {
    fn of(reference: TensorView<'_>, actual: TensorView<'_>) -> Self {
        let mut sums = Self::default();
        for_each_difference(reference, actual, |a, distance| {
            sums.unmatched += usize::from(distance.is_nan());
            sums.differing += usize::from(distance != 0.0);
            sums.signal += if a.is_finite() { a * a } else { 0.0 };
            sums.l1 += distance;
            sums.noise += distance * distance;
            sums.max_abs = sums.max_abs.max(distance);
            if a.abs() < SMALLEST_MASK {
                sums.unmasked = (sums.unmasked.0 + a * a, sums.unmasked.1 + 1);
            }
        });
        sums
    }

    /// The same several times faster, for `f32` with neither masks nor NaN nor infinities.
    fn of_plain_floats(reference: TensorView<'_>, actual: TensorView<'_>) -> Option<Self> {
        const LANES: usize = 4;
        let (a, b) = (reference.elements::<f32>().ok()?, actual.elements::<f32>().ok()?);
        let ((a, a_rest), (b, b_rest)) = (a.as_chunks::<LANES>(), b.as_chunks::<LANES>());
        let padded = |rest: &[f32]| [std::array::from_fn(|i| rest.get(i).copied().unwrap_or(0.0))];
        let [mut l1, mut noise, mut signal, mut largest, mut differing] = [[0f64; LANES]; 5];
        // Plain loops, since the sums of a closure stay in memory.
        for (a, b) in [(a, b), (&padded(a_rest)[..], &padded(b_rest)[..])] {
            for (a, b) in a.iter().zip(b) {
                for lane in 0..LANES {
                    let a = f64::from(a[lane]);
                    let distance = (a - f64::from(b[lane])).abs();
                    l1[lane] += distance;
                    noise[lane] += distance * distance;
                    signal[lane] += a * a;
                    largest[lane] = if distance > largest[lane] { distance } else { largest[lane] };
                    differing[lane] += if distance > 0.0 { 1.0 } else { 0.0 };
                }
            }
        }
        let [l1, noise, signal, differing] =
            [l1, noise, signal, differing].map(|x| x.iter().sum::<f64>());
        let (max_abs, unmasked) =
            (largest.into_iter().fold(0.0, f64::max), (signal, reference.len()));
        let differing = differing as usize;
        (f64::is_finite(l1) && signal < SMALLEST_MASK * SMALLEST_MASK).then_some(Self {
            l1,
            noise,
            signal,
            max_abs,
            differing,
            unmatched: 0,
            unmasked,
        })
    }
}

fn floats<S: Serializer>(map: &BTreeMap<String, f64>, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(map.iter().map(|(name, &value)| (name, Float(value))))
}

fn same_type(reference: TensorView<'_>, actual: TensorView<'_>) -> bool {
    reference.dtype() == actual.dtype() && reference.shape() == actual.shape()
}

/// Visits each element of the reference with its distance from the other tensor's, which is NaN
/// where a NaN or an infinity is not matched.
pub(crate) fn for_each_difference(
    reference: TensorView<'_>,
    actual: TensorView<'_>,
    mut visit: impl FnMut(f64, f64),
) {
    with_element!(reference.dtype(), T => {
        let [a, b] = [reference, actual].map(|t| t.bytes().chunks_exact(size_of::<T>()));
        a.map(T::read).zip(b.map(T::read)).for_each(|(a, b)| visit(a.to_f64(), distance(a, b)))
    })
}

fn distance<T: Element>(a: T, b: T) -> f64 {
    // Integers may differ by less than an `f64` can tell.
    if !T::DTYPE.is_float() {
        return a.to_i128().abs_diff(b.to_i128()) as u64 as f64;
    }
    match (a.to_f64(), b.to_f64()) {
        (a, b) if a.is_finite() && b.is_finite() => (a - b).abs(),
        (a, b) if a == b || (a.is_nan() && b.is_nan()) => 0.0,
        _ => f64::NAN,
    }
}

impl Gap {
    /// Measures `actual` against `reference`.
    pub fn between(reference: TensorView<'_>, actual: TensorView<'_>) -> Self {
        if !same_type(reference, actual) {
            let [expected, found] =
                [reference, actual].map(|tensor| format!("{}{:?}", tensor.dtype(), tensor.shape()));
            return Self::mismatched(format!("expected {expected}, found {found}"));
        }
        let Sums { l1, noise, signal, max_abs, differing, unmatched, unmasked } =
            Sums::of_plain_floats(reference, actual).unwrap_or_else(|| Sums::of(reference, actual));
        let len = reference.len();
        if unmatched > 0 {
            return Self::mismatched(format!("NaN or infinity differs at {unmatched} of {len}"));
        }
        let snr = if l1 == 0.0 { f64::INFINITY } else { 10.0 * (signal / noise).log10() };
        let mse = noise / len.max(1) as f64;
        let (scale, metrics) = ((unmasked.0 / unmasked.1.max(1) as f64).sqrt(), BTreeMap::new());
        Self { l1, mse, snr, max_abs, mismatch: None, metrics, differing, len, scale }
    }

    pub(crate) fn with_metrics(
        reference: TensorView<'_>,
        actual: TensorView<'_>,
        metrics: &[Arc<dyn Metric>],
    ) -> Self {
        let comparable = same_type(reference, actual);
        let measured = metrics.iter().map(|metric| {
            let value = if comparable { metric.measure(reference, actual) } else { f64::NAN };
            (metric.name().to_owned(), value)
        });
        Self { metrics: measured.collect(), ..Self::between(reference, actual) }
    }

    pub(crate) fn mismatched(why: String) -> Self {
        let (nan, metrics) = (f64::NAN, BTreeMap::new());
        Self {
            l1: nan,
            mse: nan,
            snr: nan,
            max_abs: nan,
            mismatch: Some(why),
            metrics,
            differing: 1,
            len: 1,
            scale: nan,
        }
    }

    /// The norm of the difference over that of the reference; infinite for a mismatch.
    pub fn relative(&self) -> f64 {
        if self.snr.is_nan() { f64::INFINITY } else { 10f64.powf(-self.snr / 20.0) }
    }

    /// The relative error, with masks left out of the reference's norm; 1 if the rest is all zero.
    pub(crate) fn unmasked_relative(&self) -> f64 {
        match self.scale {
            _ if self.mismatch.is_some() => f64::INFINITY,
            0.0 => f64::from(self.differing > 0),
            scale => self.mse.sqrt() / scale,
        }
    }

    pub(crate) fn differing_share(&self) -> f64 {
        self.differing as f64 / self.len.max(1) as f64
    }
}

impl fmt::Display for Gap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (relative, largest) = (number(self.relative()), number(self.max_abs));
        match &self.mismatch {
            Some(why) => f.write_str(why),
            None => {
                write!(f, "relative error {relative}, largest {largest}, SNR {:.1} dB", self.snr)
            }
        }
    }
}
