use pellucid_ir::{Func, Graph, Math, NodeId, Op, Reduction};
use pellucid_tensor::DType;

use crate::Declined::{Because, NoMatch};
use crate::constants::splat;
use crate::pass::{only_if, require};
use crate::pattern::{
    Otherwise, either, fusable, has_one_reader, map, near_miss, operands, scaled, upstream,
};
use crate::{Draft, Outcome, Pass};

pub const PASS: Pass = Pass::new(
    "attention",
    "recognizes softmax(scale * q k^T + mask) v, whose scores then never reach memory",
    rule,
);

/// The most factors that are looked through, and the most masks: a bias and a mask proper.
const MOST_FACTORS: usize = 4;
const MOST_MASKS: usize = 2;

fn rule(graph: &Graph, id: NodeId) -> Outcome {
    match graph[id].op {
        Op::MatMul { .. } => recognize(graph, id),
        Op::Attention { .. } => absorb(graph, id),
        _ => Err(NoMatch),
    }
}

fn recognize(graph: &Graph, id: NodeId) -> Outcome {
    let [weights, v] = operands(graph, id)?;
    let (guarded, safe) = (nan_guard(graph, weights), mask_guard(graph, weights));
    let softmax = guarded.or(safe).unwrap_or(weights);
    let Op::Softmax(axis) = graph[softmax].op else {
        let between = upstream(graph, weights);
        let found = between.iter().position(|&id| matches!(graph[id].op, Op::Softmax(_)));
        let reason = "the probabilities are changed on their way to the values";
        return Err(found.map_or(NoMatch, |end| near_miss(graph, &between[..end], reason)));
    };
    let logits = graph[softmax].inputs[0];
    let Scores { product, scale, masks } = scores(graph, logits, MOST_MASKS).or_explain(|| {
        let reason = "the scores are not a product times a constant, plus up to two masks";
        near_miss(graph, &upstream(graph, logits), reason)
    })?;
    let rank = graph[softmax].ty.rank();
    require(axis + 1 == rank, "the softmax is not over the keys")?;
    require(graph[id].ty.dtype == DType::F32, "the dtype is not f32")?;
    require(graph[product].ty == graph[weights].ty, "the mask is larger than the scores")?;
    let [q, transposed_k] = operands(graph, product)?;
    fusable(graph, &[&[q, transposed_k, v], &masks[..]].concat(), id)?;

    let (transposed_k, scale) = unscaled(graph, transposed_k, scale);
    require((scale as f32).is_normal(), "the scale is zero or not finite")?;
    let mut draft = Draft::new(graph);
    let mut permutation: Vec<_> = (0..graph[transposed_k].ty.rank()).collect();
    permutation.last_chunk_mut::<2>().ok_or(NoMatch)?.reverse();
    let mut inputs = vec![q, draft.transpose(transposed_k, permutation)?, v];
    match masks[..] {
        [_, _] => inputs.push(draft.add(Op::Map(Func::Add), &masks)?),
        _ => inputs.extend(masks),
    }
    let op = Op::Attention {
        scale: scale as f32,
        softcap: None,
        zero_nan: guarded.is_ok(),
        zero_masked: safe.is_ok(),
    };
    draft.finish_with(op, &inputs).or(Err(Because("the queries are shared by several keys")))
}

/// `p` of `select(is_nan(p), 0, p)`.
fn nan_guard(graph: &Graph, id: NodeId) -> Outcome<NodeId> {
    let [condition, zero, p] = map(graph, id, Func::Select)?;
    let guards = map(graph, condition, Func::IsNan)? == [p] && splat(graph, zero)? == 0.0;
    only_if(guards).map(|()| p)
}

/// `p = softmax(x)` of `select(not(any(not(x == -inf))), 0, p)`, PyTorch's safe softmax.
fn mask_guard(graph: &Graph, id: NodeId) -> Outcome<NodeId> {
    let [masked, zero, p] = map(graph, id, Func::Select)?;
    let [any] = map(graph, masked, Func::Not)?;
    let (&Op::Softmax(axis), Op::Reduce(Reduction::Max, axes)) = (&graph[p].op, &graph[any].op)
    else {
        return Err(NoMatch);
    };
    let [equal] = map(graph, graph[any].inputs[0], Func::Not)?;
    let [x, bound] = map(graph, equal, Func::Equal)?;
    let same_rows = x == graph[p].inputs[0] && *axes == [axis] && graph[p].ty == graph[id].ty;
    let numbers = [splat(graph, bound)?, splat(graph, zero)?];
    only_if(same_rows && numbers == [f64::NEG_INFINITY, 0.0]).map(|()| p)
}

/// `scale * product + masks`.
struct Scores {
    product: NodeId,
    scale: f64,
    masks: Vec<NodeId>,
}

fn scores(graph: &Graph, id: NodeId, most_masks: usize) -> Outcome<Scores> {
    let (product, scale) = unscaled(graph, id, 1.0);
    let bare = match graph[product].op {
        Op::MatMul { .. } => Ok(Scores { product, scale, masks: Vec::new() }),
        Op::Map(Func::Select) => Err(Because("a selected score hides NaN, which a mask would not")),
        Op::Map(Func::Math(Math::Tanh)) => Err(Because("the scores are capped")),
        _ => Err(NoMatch),
    };
    bare.otherwise(|| {
        only_if(most_masks > 0)?;
        either(map(graph, id, Func::Add)?, |inner, mask| {
            let mut scores = scores(graph, inner, most_masks - 1)?;
            scores.masks.push(mask);
            Ok(scores)
        })
    })
}

/// Moves into `scale` the constant factors of a value that nothing else needs.
fn unscaled(graph: &Graph, mut id: NodeId, mut scale: f64) -> (NodeId, f64) {
    for _ in 0..MOST_FACTORS {
        let Ok((x, factor)) = scaled(graph, id) else { break };
        if !has_one_reader(graph, id) || !((scale * factor) as f32).is_normal() {
            break;
        }
        (id, scale) = (x, scale * factor);
    }
    (id, scale)
}

/// Takes in the factors of the queries and keys, and drops a mask of zeros.
fn absorb(graph: &Graph, id: NodeId) -> Outcome {
    let Op::Attention { mut scale, softcap, zero_nan, zero_masked } = graph[id].op else {
        return Err(NoMatch);
    };
    let mut inputs = graph[id].inputs.to_vec();
    for operand in &mut inputs[..2] {
        let (x, product) = unscaled(graph, *operand, scale.into());
        (*operand, scale) = (x, product as f32);
    }
    let mask = inputs.get(3).filter(|&&mask| graph[mask].ty.dtype == DType::F32);
    if mask.is_some_and(|&mask| splat(graph, mask) == Ok(0.0)) {
        inputs.remove(3);
    }
    only_if(inputs[..] != graph[id].inputs[..])?;
    Draft::new(graph).finish_with(Op::Attention { scale, softcap, zero_nan, zero_masked }, &inputs)
}
