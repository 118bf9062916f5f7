//! The pieces that patterns are made of. Each gives the parts of a node, or declines.

use pellucid_ir::{Algorithm, Conv, Func, Graph, NodeId, Op};
use pellucid_simd::ConvShape;
use pellucid_tensor::DType;

use crate::Declined::NoMatch;
use crate::constants::splat;
use crate::pass::{only_if, require};
use crate::{Declined, Outcome};

/// Tries the rule on a commutative pair in both orders.
pub fn either<T>(
    [a, b]: [NodeId; 2],
    mut rule: impl FnMut(NodeId, NodeId) -> Outcome<T>,
) -> Outcome<T> {
    rule(a, b).otherwise(|| rule(b, a))
}

pub trait Otherwise: Sized {
    /// Tries another form. If that fails too, a reason is kept over no reason.
    fn otherwise(self, other: impl FnOnce() -> Self) -> Self;

    /// Gives a failure that has no reason this one.
    fn or_explain(self, reason: impl FnOnce() -> Declined) -> Self;
}

impl<T> Otherwise for Outcome<T> {
    fn otherwise(self, other: impl FnOnce() -> Self) -> Self {
        self.or_else(|first| {
            other().map_err(|second| if first == NoMatch { second } else { first })
        })
    }

    fn or_explain(self, reason: impl FnOnce() -> Declined) -> Self {
        self.map_err(|declined| if declined == NoMatch { reason() } else { declined })
    }
}

/// The operands of a node that applies `func`.
pub fn map<const N: usize>(graph: &Graph, id: NodeId, func: Func) -> Outcome<[NodeId; N]> {
    only_if(matches!(graph[id].op, Op::Map(found) if found == func))?;
    operands(graph, id)
}

pub fn operands<const N: usize>(graph: &Graph, id: NodeId) -> Outcome<[NodeId; N]> {
    graph[id].inputs[..].try_into().or(Err(NoMatch))
}

pub fn reshaped(graph: &Graph, id: NodeId) -> Outcome<NodeId> {
    only_if(matches!(graph[id].op, Op::Reshape(_))).map(|()| graph[id].inputs[0])
}

pub fn transposed(graph: &Graph, id: NodeId) -> Outcome<(NodeId, &[usize])> {
    let Op::Transpose(permutation) = &graph[id].op else { return Err(NoMatch) };
    Ok((graph[id].inputs[0], permutation))
}

/// Whether its microkernel reads and writes images with their channels last.
pub fn takes_images(op: &Op) -> bool {
    matches!(
        op,
        Op::Conv(_)
            | Op::IntConv(..)
            | Op::IntAdd { .. }
            | Op::Pool(_)
            | Op::Lookup { image: true }
    )
}

/// Whether it likely lies with its channels last, once the layouts are chosen.
pub fn is_from_images(graph: &Graph, id: NodeId) -> bool {
    let gives_image = |op: &Op| takes_images(op) || matches!(op, Op::Concat(_));
    upstream(graph, id).into_iter().any(|id| gives_image(&graph[id].op))
}

/// A convolution for which no algorithm has been chosen, and its shape as the microkernels see it.
pub fn direct_conv(graph: &Graph, id: NodeId) -> Outcome<(&Conv, ConvShape)> {
    let Op::Conv(conv) = &graph[id].op else { return Err(NoMatch) };
    only_if(conv.algorithm == Algorithm::Direct)?;
    let weights = graph[graph[id].inputs[1]].ty.fixed_shape().ok_or(NoMatch)?;
    let shape = ConvShape {
        in_channels: weights[1].saturating_mul(conv.groups),
        out_channels: weights[0],
        groups: conv.groups,
        kernel: conv.windows.map(|window| window.size),
        strides: conv.windows.map(|window| window.stride),
        dilations: conv.windows.map(|window| window.dilation),
    };
    Ok((conv, shape))
}

/// The operand of a cast that only rounds an operator's result to its 16-bit dtype.
pub fn unrounded(graph: &Graph, id: NodeId) -> Outcome<NodeId> {
    let dtype = graph[id].ty.dtype;
    let [x] = map(graph, id, Func::Cast(dtype))?;
    only_if(dtype.is_half() && graph[x].ty.dtype == DType::F32).map(|()| x)
}

/// `x` and `c` of `x op c`, where `c` is one number and `x` has the shape of the result.
pub fn with_number(graph: &Graph, id: NodeId, func: Func) -> Outcome<(NodeId, f64)> {
    let [a, b] = map(graph, id, func)?;
    let form = |x: NodeId, c| {
        only_if(graph[x].ty == graph[id].ty)?;
        Ok((x, splat(graph, c)?))
    };
    if commutes(func) { either([a, b], form) } else { form(a, b) }
}

fn commutes(func: Func) -> bool {
    matches!(func, Func::Add | Func::Mul | Func::And | Func::Or | Func::Xor)
}

/// `x` and `c` of `x * c`, which may be written `x / (1 / c)`.
pub fn scaled(graph: &Graph, id: NodeId) -> Outcome<(NodeId, f64)> {
    let divided = || with_number(graph, id, Func::Div).map(|(x, divisor)| (x, 1.0 / divisor));
    with_number(graph, id, Func::Mul).otherwise(divided)
}

/// `x` of `x * x` or of `x ^ 2`.
pub fn squared(graph: &Graph, id: NodeId) -> Outcome<NodeId> {
    let power = with_number(graph, id, Func::Pow)
        .and_then(|(x, exponent)| require(exponent == 2.0, "the exponent is not 2").map(|()| x));
    power.otherwise(|| map(graph, id, Func::Mul).and_then(|[a, b]| only_if(a == b).map(|()| a)))
}

/// Whether `found` is `exact`, but for a few roundings to the dtype.
pub fn is_close(found: f64, exact: f64, dtype: DType) -> bool {
    let epsilon = if dtype == DType::F64 { f64::EPSILON } else { f32::EPSILON.into() };
    (found - exact).abs() <= 2.0 * epsilon * exact.abs()
}

/// Whether just one node reads it, and it is no output.
pub fn has_one_reader(graph: &Graph, id: NodeId) -> bool {
    let mut readers = graph.consumers(id);
    readers.next().is_some_and(|first| readers.all(|reader| reader == first))
        && !graph.is_output(id)
}

pub const ROUNDS: &str = "a step rounds to 16 bits";

/// How many nodes around a pattern are looked at, to tell why it does not match.
const NEARBY: usize = 12;

/// The nodes that `next` leads to from `id` through elementwise nodes and views, nearest first.
fn nearby<I: Iterator<Item = NodeId>>(
    graph: &Graph,
    id: NodeId,
    next: impl Fn(NodeId) -> I,
) -> Vec<NodeId> {
    let (mut found, mut done) = (vec![id], 0);
    while let Some(&id) = found.get(done) {
        if matches!(graph[id].op, Op::Map(_)) || graph[id].op.is_view() {
            found.extend(next(id).take(NEARBY - found.len()));
        }
        done += 1;
    }
    found
}

/// A node, and the nearest of those that it is computed from.
pub fn upstream(graph: &Graph, id: NodeId) -> Vec<NodeId> {
    nearby(graph, id, |id| graph[id].inputs.iter().copied().filter(|&x| splat(graph, x).is_err()))
}

/// A node, and the nearest of those that are computed from it.
pub fn downstream(graph: &Graph, id: NodeId) -> Vec<NodeId> {
    nearby(graph, id, |id| graph.consumers(id))
}

/// Why these nodes, which look much like a pattern, are not it.
pub fn near_miss(graph: &Graph, nodes: &[NodeId], otherwise: &'static str) -> Declined {
    let rounds = nodes.iter().any(|&id| graph[id].ty.dtype.is_half());
    Declined::Because(if rounds { ROUNDS } else { otherwise })
}

/// Demands that the nodes between `inputs` and `root` are needed by nothing else, and that they
/// round to no less than f32: a fused operation keeps neither those values nor their roundings.
pub fn fusable(graph: &Graph, inputs: &[NodeId], root: NodeId) -> Outcome<()> {
    let wide = matches!(graph[root].ty.dtype, DType::F32 | DType::F64);
    require(wide, if graph[root].ty.dtype.is_half() { ROUNDS } else { "the dtype is no float" })?;
    let mut inner = vec![root];
    let mut next = 0;
    while let Some(&id) = inner.get(next) {
        for &input in &graph[id].inputs {
            let number = graph[input].ty.rank() == 0 || splat(graph, input).is_ok();
            if !number && !inputs.contains(&input) && !inner.contains(&input) {
                inner.push(input);
            }
        }
        next += 1;
    }
    let private = |&id: &NodeId| {
        graph.consumers(id).all(|reader| inner.contains(&reader)) && !graph.is_output(id)
    };
    require(inner[1..].iter().all(private), "a value inside the pattern is needed elsewhere")
}
