use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use pellucid_ir::{Func, Graph, Math, NodeId, Op};

use crate::pass::{only_if, require};
use crate::pattern::{Otherwise, either, fusable, is_close, map, scaled, squared, with_number};
use crate::{Draft, Outcome, Pass};

pub const PASS: Pass = Pass::new("gelu", "recognizes GELU spelled out with erf or with tanh", rule);

const CUBIC: f64 = 0.044715;
const SQRT_2_OVER_PI: f64 = FRAC_2_SQRT_PI * FRAC_1_SQRT_2;

/// `x * gate / 2`, where any of the three may be halved.
fn rule(graph: &Graph, id: NodeId) -> Outcome {
    let halved = |id| scaled(graph, id).and_then(|(x, factor)| only_if(factor == 0.5).map(|()| x));
    let gelu = |x, gate| {
        let math = gate_of(graph, gate, x)?;
        fusable(graph, &[x], id)?;
        Draft::new(graph).finish_with(Op::Map(Func::Math(math)), &[x])
    };
    let last = halved(id).and_then(|product| either(map(graph, product, Func::Mul)?, gelu));
    last.otherwise(|| {
        either(map(graph, id, Func::Mul)?, |half, other| either([halved(half)?, other], gelu))
    })
}

/// `1 + erf(x / sqrt(2))`, or `1 + tanh(..)`.
fn gate_of(graph: &Graph, gate: NodeId, x: NodeId) -> Outcome<Math> {
    let (curve, one) = with_number(graph, gate, Func::Add)?;
    only_if(one == 1.0)?;
    if let Ok([argument]) = map(graph, curve, Func::Math(Math::Erf)) {
        return only_if(times(graph, argument, FRAC_1_SQRT_2)? == x).map(|()| Math::Gelu);
    }
    let [argument] = map(graph, curve, Func::Math(Math::Tanh))?;
    cubic(graph, argument, x).otherwise(|| factored_cubic(graph, argument, x))?;
    Ok(Math::GeluTanh)
}

/// `sqrt(2 / pi) * (x + CUBIC * x^3)`.
fn cubic(graph: &Graph, id: NodeId, x: NodeId) -> Outcome<()> {
    either(map(graph, times(graph, id, SQRT_2_OVER_PI)?, Func::Add)?, |linear, term| {
        only_if(linear == x)?;
        let cube = times(graph, term, CUBIC)?;
        only_if(with_number(graph, cube, Func::Pow) == Ok((x, 3.0))).otherwise(|| {
            either(map(graph, cube, Func::Mul)?, |a, b| only_if(a == x && squared(graph, b)? == x))
        })
    })
}

/// `(sqrt(2 / pi) * x) * (1 + (CUBIC * x) * x)`.
fn factored_cubic(graph: &Graph, id: NodeId, x: NodeId) -> Outcome<()> {
    either(map(graph, id, Func::Mul)?, |linear, sum| {
        let (term, one) = with_number(graph, sum, Func::Add)?;
        only_if(one == 1.0 && times(graph, linear, SQRT_2_OVER_PI)? == x)?;
        either(map(graph, term, Func::Mul)?, |a, b| only_if(a == x && times(graph, b, CUBIC)? == x))
    })
}

/// `x` of `x * factor`.
fn times(graph: &Graph, id: NodeId, factor: f64) -> Outcome<NodeId> {
    let (x, found) = scaled(graph, id)?;
    require(is_close(found, factor, graph[id].ty.dtype), "a constant is not GELU's").map(|()| x)
}
