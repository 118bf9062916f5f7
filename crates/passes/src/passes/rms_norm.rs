use pellucid_ir::{Func, Graph, NodeId, Op, Reduction};
use pellucid_tensor::Dim;

use crate::Declined::{Because, NoMatch};
use crate::constants::splat;
use crate::pass::{only_if, require};
use crate::pattern::{
    Otherwise, downstream, either, fusable, is_close, map, near_miss, scaled, squared, upstream,
    with_number,
};
use crate::{Draft, Outcome, Pass};

pub const PASS: Pass = Pass::new(
    "rms-norm",
    "recognizes x / sqrt(mean(x^2) + epsilon), also inside a layer norm",
    rule,
);

fn rule(graph: &Graph, id: NodeId) -> Outcome {
    recognize(graph, id).otherwise(|| explain(graph, id))
}

/// Gives a reason at a root of a sum that scales something, unless a reader will give its own.
fn explain(graph: &Graph, id: NodeId) -> Outcome {
    let is_root = matches!(graph[id].op, Op::Map(Func::Sqrt))
        || with_number(graph, id, Func::Pow).is_ok_and(|(_, exponent)| exponent == -0.5);
    only_if(is_root)?;
    let (before, after) = (upstream(graph, id), downstream(graph, id));
    let sums = |&id: &NodeId| matches!(graph[id].op, Op::Reduce(Reduction::Sum, _));
    let scales = |&id: &NodeId| matches!(graph[id].op, Op::Map(Func::Mul | Func::Div));
    let end = before.iter().position(sums).ok_or(NoMatch)?;
    only_if(after.iter().any(scales))?;
    only_if(after.iter().all(|&id| matches!(recognize(graph, id), Err(NoMatch))))?;
    let reason = match with_number(graph, graph[id].inputs[0], Func::Add) {
        Err(_) => "no constant epsilon is added under the root",
        Ok((variance, _)) if mean(graph, variance).is_err() => "the variance is no plain mean",
        Ok(_) => "the root does not directly divide the value whose squares were averaged",
    };
    Err(near_miss(graph, &before[..end], reason))
}

fn recognize(graph: &Graph, id: NodeId) -> Outcome {
    let divided = map(graph, id, Func::Div).and_then(|[x, root]| {
        let [radicand] = map(graph, root, Func::Sqrt)?;
        normalize(graph, id, x, radicand)
    });
    divided.otherwise(|| {
        either(map(graph, id, Func::Mul)?, |x, factor| {
            normalize(graph, id, x, inverse_root(graph, factor)?)
        })
    })
}

/// `v` of `1 / sqrt(v)` or of `v ^ -0.5`.
fn inverse_root(graph: &Graph, id: NodeId) -> Outcome<NodeId> {
    if let Ok((radicand, exponent)) = with_number(graph, id, Func::Pow) {
        return only_if(exponent == -0.5).map(|()| radicand);
    }
    let [one, root] = map(graph, id, Func::Div)?;
    let [radicand] = map(graph, root, Func::Sqrt)?;
    only_if(splat(graph, one)? == 1.0).map(|()| radicand)
}

fn normalize(graph: &Graph, id: NodeId, x: NodeId, radicand: NodeId) -> Outcome {
    let (variance, epsilon) = with_number(graph, radicand, Func::Add)?;
    let (squares, axes) = mean(graph, variance)?;
    let base = squared(graph, squares).or_explain(|| Because("the mean is not of squares"))?;
    require(base == x, "the mean is of another value's squares")?;
    only_if(graph[x].ty == graph[id].ty)?;
    require(f64::from(epsilon as f32) == epsilon && epsilon >= 0.0, "epsilon is no positive f32")?;
    fusable(graph, &[x], id)?;
    let op = Op::Normalize { axes: axes.to_vec(), center: false, epsilon: epsilon as f32 };
    Draft::new(graph).finish_with(op, &[x])
}

/// `x` and the axes of a mean, or of a sum that is divided by the number of its terms.
pub fn mean(graph: &Graph, id: NodeId) -> Outcome<(NodeId, &[usize])> {
    if let Op::Mean(axes) = &graph[id].op {
        return Ok((graph[id].inputs[0], axes));
    }
    let Op::Map(Func::Div | Func::Mul) = graph[id].op else { return Err(NoMatch) };
    let constant = scaled(graph, id);
    let sum = constant.map_or(graph[id].inputs[0], |(sum, _)| sum);
    let Op::Reduce(Reduction::Sum, axes) = &graph[sum].op else { return Err(NoMatch) };
    let x = graph[sum].inputs[0];
    let count: Dim = axes.iter().map(|&axis| &graph[x].ty.shape[axis]).product();
    let divides = match (constant, count.as_const()) {
        (Ok((_, factor)), Some(count @ 1..)) => {
            is_close(factor, 1.0 / count as f64, graph[x].ty.dtype)
        }
        _ => {
            let [_, divisor] = map(graph, id, Func::Div)?;
            let [size] = map(graph, divisor, Func::Cast(graph[x].ty.dtype))?;
            matches!(&graph[size].op, Op::Dims(shape, dims) if shape.is_empty() && *dims == [count])
        }
    };
    require(divides, "the sum is not divided by the number of its terms").map(|()| (x, &axes[..]))
}
