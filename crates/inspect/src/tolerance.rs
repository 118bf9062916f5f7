//! When two tensors count as equal.

use pellucid_source::Node;
use pellucid_tensor::{DType, TensorView};

use crate::Gap;
use crate::gap::for_each_difference;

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
        let gap = Gap::between(reference, actual);
        self.local(reference.dtype()).covers(&gap, [reference, actual])
    }

    /// As [`accepts`](Self::accepts), for the ends of two long computations.
    #[doc(hidden)]
    pub fn accepts_accumulated(&self, reference: TensorView<'_>, actual: TensorView<'_>) -> bool {
        let gap = Gap::between(reference, actual);
        self.accumulated(reference.dtype()).covers(&gap, [reference, actual])
    }

    /// The bounds for one node that computes in this dtype.
    pub(crate) fn local(&self, dtype: DType) -> Bounds {
        Bounds { rtol: self.rtol.unwrap_or(default_rtol(dtype)), atol: self.atol }
    }

    /// The bounds for the end of many nodes that compute in this dtype.
    pub(crate) fn accumulated(&self, dtype: DType) -> Bounds {
        Bounds { rtol: self.rtol.unwrap_or(ACCUMULATION * default_rtol(dtype)), atol: self.atol }
    }

    /// `rtol` and `atol` for one node that should give this tensor.
    pub(crate) fn for_tensor(&self, reference: TensorView<'_>) -> (f64, f64) {
        let bounds = self.local(reference.dtype());
        (bounds.rtol, bounds.atol(&Gap::between(reference, reference)))
    }

    #[doc(hidden)]
    pub fn is_default(&self) -> bool {
        *self == Self::default()
    }
}

/// A tolerance whose relative part is settled.
pub(crate) struct Bounds {
    rtol: f64,
    atol: Option<f64>,
}

impl Bounds {
    fn atol(&self, gap: &Gap) -> f64 {
        self.atol.unwrap_or(self.rtol * gap.scale)
    }

    /// Whether every element is right. `gap` is that of these tensors, and mostly decides it.
    pub fn covers(&self, gap: &Gap, [reference, actual]: [TensorView<'_>; 2]) -> bool {
        let atol = self.atol(gap);
        if gap.mismatch.is_some() || gap.max_abs <= atol {
            return gap.mismatch.is_none();
        }
        // Were each element right, the norm of the differences could be no larger.
        let signal = gap.mse * 10f64.powf(gap.snr / 10.0);
        if gap.mse.sqrt() > 2.0 * (atol + self.rtol * signal.sqrt()) {
            return false;
        }
        let mut right = true;
        for_each_difference(reference, actual, |a, distance| {
            right &= distance == 0.0 || distance <= atol + self.rtol * a.abs();
        });
        right
    }
}

fn default_rtol(dtype: DType) -> f64 {
    match dtype {
        DType::F64 => 1e-9,
        DType::F32 => 1e-4,
        DType::F16 => 4e-3,
        DType::BF16 => 2e-2,
        _ => 0.0,
    }
}

/// The relative size of one unit in the last place of a float, at most.
pub fn last_place(dtype: DType) -> f64 {
    match dtype {
        DType::F64 => f64::EPSILON,
        DType::F16 => 1.0 / 1024.0,
        DType::BF16 => 1.0 / 128.0,
        _ => f32::EPSILON.into(),
    }
}

/// The relative error that a node's own rounding may make. Halves are computed in `f32`.
pub fn rounding(dtype: DType) -> f64 {
    last_place(dtype) * if dtype.size() > 2 { 16.0 } else { 1.0 }
}

/// The less precise of two floats. If either is no float, it is the first.
pub fn coarser(own: DType, other: DType) -> DType {
    let is_coarser = own.is_float() && other.is_float() && last_place(other) > last_place(own);
    if is_coarser { other } else { own }
}

/// Whether the first is a 16-bit float and the second `f32`, so that they may hold the same value.
pub fn is_half_of(half: DType, whole: DType) -> bool {
    matches!((half, whole), (DType::F16 | DType::BF16, DType::F32))
}

/// Whether an operator rounds floats to whole steps, in its output or on the way to that, so that
/// a change of one bit may become a step.
pub fn is_quantizer(op: &str) -> bool {
    const OTHERS: [&str; 8] = [
        "QLinear",
        "QOrdered",
        "QGemm",
        "QAttention",
        "QEmbedLayerNormalization",
        "QMoE",
        "MatMulNBits",
        "quantized.",
    ];
    let words = op.to_lowercase().replace("dequantize", "").replace("quantized", "");
    words.contains("quantize") || OTHERS.iter().any(|start| op.starts_with(start))
}

/// Whether a node is such an operator, or is spelled out with one.
pub fn quantizes(node: &Node) -> bool {
    is_quantizer(&node.op) || node.expansion.iter().flatten().any(quantizes)
}

#[cfg(test)]
mod tests {
    use super::is_quantizer;

    #[test]
    fn every_kind_of_operator_that_quantizes_is_known() {
        let quantizers = "QuantizeLinear DynamicQuantizeLinear QLinearConv QLinearMatMul QLinearAdd \
            QGemm QAttention DynamicQuantizeMatMul DynamicQuantizeLSTM MatMulNBits \
            quantized_decomposed.quantize_per_tensor.default aten.fake_quantize_per_tensor_affine.default";
        for op in quantizers.split_whitespace() {
            assert!(is_quantizer(op), "{op}");
        }
        let others = "DequantizeLinear DequantizePacked MatMulInteger QuickGelu GatherBlockQuantized \
            quantized_decomposed.dequantize_per_channel.default";
        for op in others.split_whitespace() {
            assert!(!is_quantizer(op), "{op}");
        }
    }
}
