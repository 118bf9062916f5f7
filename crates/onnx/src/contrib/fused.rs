//! What ONNX Runtime's optimizer fuses.

use pellucid_source::{Node, ValueId};
use pellucid_tensor::Tensor;

use super::Operator;
use crate::error::unsupported;
use crate::spell::{Result, Speller};

type Outputs = Result<Vec<Option<ValueId>>>;

/// It has Gelu, Swish and both normalizations.
const OPSET: u32 = 24;

pub(super) const OPERATORS: &[Operator] = &[
    ("BiasGelu", 2, |s| gelu(s, "none")),
    ("FastGelu", 2, |s| gelu(s, "tanh")),
    ("FusedMatMul", 2, matmul),
    ("Gelu", 1, |s| gelu(s, "none")),
    ("QuickGelu", 1, |s| {
        s.attributes.0.entry("alpha".to_owned()).or_insert(1.702.into());
        renamed(s, "Swish")
    }),
    ("SkipLayerNormalization", 5, |s| skip(s, "LayerNormalization", 4)),
    ("SkipSimplifiedLayerNormalization", 4, |s| skip(s, "RMSNormalization", 3)),
];

/// ONNX Runtime put these into the default domain before ONNX had them.
pub(super) fn unofficial(node: &Node) -> Option<&'static Operator> {
    const LAYER: Operator = ("LayerNormalization", 3, |s| renamed(s, "LayerNormalization"));
    const RMS: Operator = ("SimplifiedLayerNormalization", 2, |s| renamed(s, "RMSNormalization"));
    match node.op.as_str() {
        op if op == LAYER.0 && node.opset < 17 => Some(&LAYER),
        op => (op == RMS.0).then_some(&RMS),
    }
}

fn renamed(s: &mut Speller, op: &str) -> Outputs {
    s.opset = OPSET;
    let attributes = std::mem::take(&mut s.attributes);
    let outputs = s.many(op, &s.node.inputs, attributes, s.node.outputs.len());
    Ok(outputs.into_iter().map(Some).collect())
}

fn gelu(s: &mut Speller, approximation: &str) -> Outputs {
    s.opset = OPSET;
    let x = s.plus(s.input(0)?, 1);
    Ok(vec![Some(s.with("Gelu", &[x], "approximate", approximation))])
}

fn matmul(s: &mut Speller) -> Outputs {
    s.opset = OPSET;
    if s.flag("transBatchA")? | s.flag("transBatchB")? {
        return Err(unsupported!("a batch axis is transposed"));
    }
    let mut operand = |index, flag| -> Result<ValueId> {
        let x = s.input(index)?;
        Ok(if s.flag(flag)? { s.with("Einsum", &[x], "equation", "...ij->...ji") } else { x })
    };
    let operands = [operand(0, "transA")?, operand(1, "transB")?];
    let (product, alpha) = (s.op("MatMul", &operands), s.real("alpha")?.unwrap_or(1.0));
    let alpha = s.constant(Tensor::scalar(alpha));
    let alpha = s.op("CastLike", &[alpha, product]);
    Ok(vec![Some(s.op("Mul", &[product, alpha]))])
}

/// Normalizes the sum of the first two inputs and the input `bias`. The statistics, which only
/// training uses, are not given.
fn skip(s: &mut Speller, op: &str, bias: usize) -> Outputs {
    s.opset = OPSET;
    let sum = s.op("Add", &[s.input(0)?, s.input(1)?]);
    let sum = s.plus(sum, bias);
    let epsilon = s.real("epsilon")?.unwrap_or(1e-12);
    let parameters = (2..bias).map_while(|index| s.node.input(index));
    let inputs: Vec<_> = [sum].into_iter().chain(parameters).collect();
    Ok(vec![Some(s.with(op, &inputs, "epsilon", epsilon)), None, None, Some(sum)])
}
