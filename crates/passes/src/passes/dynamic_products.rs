use pellucid_ir::{Activations, Blocks, Func, Graph, NodeId, Op};
use pellucid_tensor::{DType, Dim, Tensor};

use super::integer_products::MOST_TERMS;
use crate::Declined::NoMatch;
use crate::constants::{element_count, is_finite, views};
use crate::pass::{only_if, require};
use crate::quantized::{DequantizedRows, IntegerWeights, column_sums};
use crate::{Draft, Outcome, Pass};

pub const PASS: Pass = Pass::new(
    "dynamic-products",
    "multiplies the 8-bit levels of a matmul's left side, whose scales the run computes",
    rule,
);

/// `matmul((levels - zero) * scale, weights)` becomes
/// `(matmul(levels, weights) - zero * column_sums(weights)) * scale`.
fn rule(graph: &Graph, id: NodeId) -> Outcome {
    let (&Op::MatMul { narrow, .. }, &[left, right]) = (&graph[id].op, &graph[id].inputs[..])
    else {
        return Err(NoMatch);
    };
    let x = DequantizedRows::of(graph, left)?;
    only_if(graph[right].ty.rank() == 2 && element_count(graph, right)? > 0)?;
    let encoded = views(graph, right).last().and_then(|root| graph.encoded(root)).ok_or(NoMatch)?;
    let (mut draft, mut operands) = (Draft::new(graph), encoded.operands);
    let (levels, shape) = (graph[x.cast].inputs[0], &graph[left].ty.shape);
    let (dtype, mut zero, mut column_scales) = (graph[levels].ty.dtype, x.zero, None);

    let mut result = if Blocks::of(&encoded.encoding).is_some() {
        let mut levels = draft.reshape(x.cast, shape)?;
        if dtype == DType::U8 {
            // The kernel takes signed levels, so they and their zero point move down.
            let half = draft.constant(Tensor::scalar(128f32));
            let own = zero.unwrap_or_else(|| draft.constant(Tensor::scalar(0f32)));
            levels = draft.add(Op::Map(Func::Sub), &[levels, half])?;
            zero = Some(draft.add(Op::Map(Func::Sub), &[own, half])?);
        }
        draft.add(Op::MatMul { narrow, activations: Activations::Levels }, &[levels, right])?
    } else {
        let weights = IntegerWeights::of(graph, right, 1)?;
        let terms = element_count(graph, right)? / weights.scales.len();
        require(terms <= MOST_TERMS, "a sum could overflow")?;
        // The scales come last, so that the sums which cancel are integers.
        let scales = Tensor::vector(weights.scales.clone()).cast(DType::F32);
        require(is_finite(&scales), "a scale is not finite")?;
        column_scales = Some(draft.constant(scales));
        operands[2] = Tensor::vector(vec![1.0f32; operands[2].len()]);
        let levels = [draft.reshape(levels, shape)?, draft.constant(Tensor::scalar(0).cast(dtype))];
        let factors = [levels, weights.operands(graph, &mut draft)?];
        let sums = draft.add(Op::IntMatMul, factors.as_flattened())?;
        draft.cast(sums, DType::F32)?
    };

    let by_row = |draft: &mut Draft, parameter: NodeId| {
        let column = |shape: &[Dim]| [&shape[..shape.len() - 1], &[Dim::ONE]].concat();
        let all = draft.expand(parameter, &column(&graph[x.cast].ty.shape))?;
        draft.reshape(all, &column(shape))
    };
    if let Some(zero) = zero {
        let sums = column_sums(graph, right, operands)?;
        require(is_finite(&sums), "a weight is not finite")?;
        let factors = [by_row(&mut draft, zero)?, draft.constant(sums)];
        let excess = draft.add(Op::Map(Func::Mul), &factors)?;
        result = draft.add(Op::Map(Func::Sub), &[result, excess])?;
    }
    for scale in column_scales.into_iter().chain([by_row(&mut draft, x.scale)?]) {
        result = draft.add(Op::Map(Func::Mul), &[result, scale])?;
    }
    Ok(draft.finish(result))
}
