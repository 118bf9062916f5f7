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
}

fn floats<S: Serializer>(map: &BTreeMap<String, f64>, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(map.iter().map(|(name, &value)| (name, Float(value))))
}

pub(crate) fn same_type(reference: TensorView<'_>, actual: TensorView<'_>) -> bool {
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
        let (mut l1, mut noise, mut signal, mut max_abs, mut unmatched) = (0.0, 0.0, 0.0, 0.0, 0);
        for_each_difference(reference, actual, |a, distance| {
            unmatched += usize::from(distance.is_nan());
            signal += if a.is_finite() { a * a } else { 0.0 };
            l1 += distance;
            noise += distance * distance;
            max_abs = if distance > max_abs { distance } else { max_abs };
        });
        let len = reference.len();
        if unmatched > 0 {
            return Self::mismatched(format!("NaN or infinity differs at {unmatched} of {len}"));
        }
        let snr = if l1 == 0.0 { f64::INFINITY } else { 10.0 * (signal / noise).log10() };
        let mse = noise / len.max(1) as f64;
        Self { l1, mse, snr, max_abs, mismatch: None, metrics: BTreeMap::new() }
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
        Self { l1: nan, mse: nan, snr: nan, max_abs: nan, mismatch: Some(why), metrics }
    }

    /// The norm of the difference over that of the reference; infinite for a mismatch.
    pub fn relative(&self) -> f64 {
        if self.snr.is_nan() { f64::INFINITY } else { 10f64.powf(-self.snr / 20.0) }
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
