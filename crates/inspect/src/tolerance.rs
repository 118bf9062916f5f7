//! When two tensors count as equal.

use pellucid_tensor::{DType, TensorView};

use crate::gap::{for_each_difference, same_type};
use crate::statistics::for_each_element;

/// Larger elements are masks that stand for infinity, and say nothing of a tensor's scale.
const SMALLEST_MASK: f64 = 1e30;

/// How much wider the default is for values that may carry the rounding of many nodes.
const ACCUMULATION: f64 = 10.0;

/// An element is right within `atol + rtol * |reference|`.
///
/// By default `rtol` follows the dtype (`f64` 1e-9, `f32` 1e-4, `f16` 4e-3, `bf16` 2e-2, and 0 for
/// the rest), and `atol` is `rtol` times the root mean square of the reference tensor.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Tolerance {
    /// The relative part, unless it is left to the default.
    pub rtol: Option<f64>,
    /// The absolute part, unless it is left to the default.
    pub atol: Option<f64>,
}

impl Tolerance {
    /// A tolerance with both parts given.
    pub fn new(rtol: f64, atol: f64) -> Self {
        Self { rtol: Some(rtol), atol: Some(atol) }
    }

    /// Whether the tensors have one dtype and shape, and every element is right.
    pub fn accepts(&self, reference: TensorView<'_>, actual: TensorView<'_>) -> bool {
        self.accepts_within(1.0, reference, actual)
    }

    /// As [`accepts`](Self::accepts), for the ends of two long computations.
    #[doc(hidden)]
    pub fn accepts_accumulated(&self, reference: TensorView<'_>, actual: TensorView<'_>) -> bool {
        self.accepts_within(ACCUMULATION, reference, actual)
    }

    fn accepts_within(&self, slack: f64, reference: TensorView, actual: TensorView) -> bool {
        if reference == actual || !same_type(reference, actual) {
            return reference == actual;
        }
        let ((rtol, atol), mut right) = (self.bounds(slack, reference), true);
        for_each_difference(reference, actual, |a, distance| {
            right &= distance == 0.0 || distance <= atol + rtol * a.abs();
        });
        right
    }

    /// `rtol` and `atol` for this tensor, with the default `rtol` multiplied by `slack`.
    pub(crate) fn bounds(&self, slack: f64, reference: TensorView<'_>) -> (f64, f64) {
        let default = match reference.dtype() {
            DType::F64 => 1e-9,
            DType::F32 => 1e-4,
            DType::F16 => 4e-3,
            DType::BF16 => 2e-2,
            _ => 0.0,
        };
        let rtol = self.rtol.unwrap_or(default * slack);
        (rtol, self.atol.unwrap_or_else(|| rtol * scale(reference)))
    }

    #[doc(hidden)]
    pub fn is_default(&self) -> bool {
        *self == Self::default()
    }
}

/// Whether an operator rounds floats to whole steps, so that a change of one bit may become a step.
pub fn is_quantizer(op: &str) -> bool {
    matches!(op, "QuantizeLinear" | "DynamicQuantizeLinear")
}

fn scale(tensor: TensorView<'_>) -> f64 {
    let (mut squares, mut count) = (0.0, 0usize);
    for_each_element(tensor, |x| {
        if x.abs() < SMALLEST_MASK {
            squares += x * x;
            count += 1;
        }
    });
    (squares / count.max(1) as f64).sqrt()
}
