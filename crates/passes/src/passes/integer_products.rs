use pellucid_ir::{Func, Graph, NodeId, Op};
use pellucid_tensor::{DType, Dim, Tensor};

use crate::Declined::NoMatch;
use crate::constants::{element_count, is_finite};
use crate::pass::{only_if, require};
use crate::quantized::{Dequantized, IntegerWeights};
use crate::{Draft, Outcome, Pass};

pub const PASS: Pass = Pass::new(
    "integer-products",
    "multiplies the 8-bit levels of a convolution's or a matmul's dequantized operands",
    rule,
);

/// The most products of two 9-bit differences whose sum an i32 always holds.
pub(super) const MOST_TERMS: usize = i32::MAX as usize / (255 * 255);

/// `product(dequantize(x), weights)` becomes `cast(integer_product(x, levels)) * scales`.
fn rule(graph: &Graph, id: NodeId) -> Outcome {
    let node = &graph[id];
    let (op, outputs_axis, inner_axes) = match &node.op {
        Op::Conv(conv) => (Op::IntConv(conv.clone(), None), 0, 2),
        Op::MatMul { .. } if graph[node.inputs[1]].ty.rank() == 2 => (Op::IntMatMul, 1, 0),
        _ => return Err(NoMatch),
    };
    let x = Dequantized::of(graph, node.inputs[0])?;
    let weights = IntegerWeights::of(graph, node.inputs[1], outputs_axis)?;
    let outputs = weights.scales.len();
    only_if(outputs > 0)?;
    require(element_count(graph, node.inputs[1])? / outputs <= MOST_TERMS, "a sum could overflow")?;
    if let Op::Conv(conv) = &node.op {
        let depth = graph[node.inputs[1]].ty.shape[1].as_usize().ok_or(NoMatch)?;
        require(conv.suits_integers(outputs, depth), "its groups are too small for integers")?;
    }
    let by_channel: Vec<Dim> =
        [outputs.into()].into_iter().chain(vec![Dim::ONE; inner_axes]).collect();
    let scales =
        Tensor::vector(weights.scales.iter().map(|scale| (scale * x.scale) as f32).collect());
    require(is_finite(&scales), "a scale is not finite")?;

    let mut draft = Draft::new(graph);
    let operands = [x.operands(graph, &mut draft)?, weights.operands(graph, &mut draft)?];
    let (sums, scales) = (draft.add(op, operands.as_flattened())?, draft.constant(scales));
    let factors = [draft.cast(sums, DType::F32)?, draft.reshape(scales, &by_channel)?];
    let mut result = draft.add(Op::Map(Func::Mul), &factors)?;
    if let Some(&bias) = node.inputs.get(2) {
        let bias = draft.reshape(bias, &by_channel)?;
        result = draft.add(Op::Map(Func::Add), &[result, bias])?;
    }
    Ok(draft.finish(result))
}
