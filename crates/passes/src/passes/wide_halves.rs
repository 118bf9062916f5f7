//! Each node that works on 16-bit floats becomes the same node in f32, and a cast of its result.
//! Its readers then look through that cast, which goes when the last of them has.

use std::f64::consts::{FRAC_1_SQRT_2, SQRT_2};

use itertools::Itertools;
use pellucid_ir::{Func, Graph, Math, NodeId, Op};
use pellucid_tensor::{DType, Tensor};

use super::gelu::{CUBIC, SQRT_2_OVER_PI};
use crate::Declined::NoMatch;
use crate::pass::{only_if, require};
use crate::pattern::{downstream, unrounded};
use crate::{Draft, Outcome, Pass};

pub const PASS: Pass = Pass::new(
    "wide-halves",
    "keeps f16 and bf16 values in f32 from one operator to the next",
    rule,
);

fn rule(graph: &Graph, id: NodeId) -> Outcome {
    let node = &graph[id];
    only_if(node.inputs.iter().any(|&x| graph[x].ty.dtype.is_half()))?;
    match node.op {
        Op::Map(Func::Bitcast(_)) => return Err(NoMatch),
        Op::Map(Func::Cast(_) | Func::Narrow(_)) => drop(unrounded(graph, node.inputs[0])?),
        Op::Map(Func::Select) | Op::Concat(_) | Op::Pad(_) | Op::Gather(_) | Op::Scatter(_) => {
            moves_unrounded(graph, id)?
        }
        _ if node.op.is_view() => moves_unrounded(graph, id)?,
        Op::Map(_) => {}
        _ => return Err(NoMatch),
    }
    let mut draft = Draft::new(graph);
    let widened = node.inputs.iter().map(|&x| widen(&mut draft, graph, id, x));
    let inputs: Vec<_> = widened.try_collect()?;
    let result = match node.op {
        Op::Map(Func::Cast(_)) => inputs[0],
        _ => draft.add(node.op.clone(), &inputs)?,
    };
    let result = draft.cast(result, node.ty.dtype)?;
    Ok(draft.finish(result))
}

/// Moving elements rounds nothing, so tables and caches stay as small as they are.
fn moves_unrounded(graph: &Graph, id: NodeId) -> Outcome<()> {
    only_if(graph[id].inputs.iter().any(|&x| unrounded(graph, x).is_ok()))?;
    require(!graph.is_output(id), "it only moves elements into an output")
}

/// The operand `x` of `reader`, in f32 if it is a 16-bit float.
fn widen(draft: &mut Draft, graph: &Graph, reader: NodeId, x: NodeId) -> Outcome<NodeId> {
    if !graph[x].ty.dtype.is_half() {
        return Ok(x);
    }
    let is_curve = |id: NodeId| matches!(graph[id].op, Op::Map(Func::Math(Math::Erf | Math::Tanh)));
    let is_in_gelu = || downstream(graph, reader).into_iter().any(is_curve);
    match graph.constant(x).and_then(gelu_constant).filter(|_| is_in_gelu()) {
        Some(exact) => Ok(draft.constant(exact)),
        None => draft.cast(unrounded(graph, x).unwrap_or(x), DType::F32),
    }
}

/// The factor of GELU that rounds to this scalar. A converter has cut it to three digits, by which
/// the pass `gelu` would not know it.
fn gelu_constant(rounded: &Tensor) -> Option<Tensor> {
    rounded.shape().is_empty().then_some(())?;
    let factors = [SQRT_2, FRAC_1_SQRT_2, SQRT_2_OVER_PI, CUBIC].into_iter();
    let mut factors = factors.map(|factor| Tensor::scalar(factor as f32));
    factors.find(|factor| factor.cast(rounded.dtype()) == *rounded)
}
