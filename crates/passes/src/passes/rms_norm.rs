use pellucid_ir::{Func, Graph, NodeId, Op, Reduction};
use pellucid_tensor::Dim;

use crate::Declined::NoMatch;
use crate::constants::splat;
use crate::pass::{only_if, require};
use crate::pattern::{Otherwise, either, fusable, is_close, map, scaled, squared, with_number};
use crate::{Draft, Outcome, Pass};

pub const PASS: Pass = Pass::new(
    "rms-norm",
    "recognizes x / sqrt(mean(x^2) + epsilon), also inside a layer norm",
    rule,
);

fn rule(graph: &Graph, id: NodeId) -> Outcome {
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
    require(squared(graph, squares)? == x, "the mean is of another value's squares")?;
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
