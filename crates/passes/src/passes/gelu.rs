use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use pellucid_ir::{Func, Graph, Math, NodeId, Op};

use crate::Declined::NoMatch;
use crate::constants::splat;
use crate::pass::{only_if, require};
use crate::pattern::{
    Otherwise, ROUNDS, downstream, either, fusable, is_close, map, near_miss, scaled, upstream,
    with_number,
};
use crate::{Draft, Outcome, Pass};

pub const PASS: Pass = Pass::new("gelu", "recognizes GELU spelled out with erf or with tanh", rule);

pub const CUBIC: f64 = 0.044715;
pub const SQRT_2_OVER_PI: f64 = FRAC_2_SQRT_PI * FRAC_1_SQRT_2;

fn rule(graph: &Graph, id: NodeId) -> Outcome {
    recognize(graph, id).otherwise(|| explain(graph, id))
}

/// Gives a reason at an erf, or at a tanh of GELU's cubic, unless a reader will give its own.
fn explain(graph: &Graph, id: NodeId) -> Outcome {
    let is_cubic = |&id: &NodeId| splat(graph, id).is_ok_and(|x| (x / CUBIC - 1.0).abs() < 0.01);
    let reason = match graph[id].op {
        Op::Map(Func::Math(Math::Erf)) => "the erf is not used as x * (1 + erf(x / sqrt(2))) / 2",
        Op::Map(Func::Math(Math::Tanh)) => {
            only_if(upstream(graph, id).iter().flat_map(|&x| &graph[x].inputs).any(is_cubic))?;
            "the tanh is not used as x * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 x^3))) / 2"
        }
        _ => return Err(NoMatch),
    };
    let after = downstream(graph, id);
    let end = after.iter().position(|&id| matches!(graph[id].op, Op::Map(Func::Mul)));
    only_if(after.iter().all(|&id| matches!(recognize(graph, id), Err(NoMatch))))?;
    Err(near_miss(graph, &after[..end.ok_or(NoMatch)?], reason))
}

/// `x * gate / 2`, where any of the three may be halved.
fn recognize(graph: &Graph, id: NodeId) -> Outcome {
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
        is_term(graph, term, x, 3)
    })
}

/// `(sqrt(2 / pi) * x) * (1 + (CUBIC * x) * x)`.
fn factored_cubic(graph: &Graph, id: NodeId, x: NodeId) -> Outcome<()> {
    either(map(graph, id, Func::Mul)?, |linear, sum| {
        let (term, one) = with_number(graph, sum, Func::Add)?;
        only_if(one == 1.0 && times(graph, linear, SQRT_2_OVER_PI)? == x)?;
        is_term(graph, term, x, 2)
    })
}

/// `CUBIC * x^power`, multiplied in any order.
fn is_term(graph: &Graph, id: NodeId, x: NodeId, power: usize) -> Outcome<()> {
    let (factor, found) = monomial(graph, id, x, power)?;
    only_if(found == power)?;
    require(is_close(factor, CUBIC, graph[id].ty.dtype), "a constant is not GELU's")
}

/// The factor and the power of a product of `x` and constants, at most `depth` operations deep.
fn monomial(graph: &Graph, id: NodeId, x: NodeId, depth: usize) -> Outcome<(f64, usize)> {
    if id == x {
        return Ok((1.0, 1));
    }
    only_if(depth > 0)?;
    if let Ok((rest, factor)) = scaled(graph, id) {
        return monomial(graph, rest, x, depth - 1).map(|(inner, power)| (inner * factor, power));
    }
    if let Ok((base, power @ (2.0 | 3.0))) = with_number(graph, id, Func::Pow) {
        return only_if(base == x).map(|()| (1.0, power as usize));
    }
    let [a, b] = map(graph, id, Func::Mul)?.map(|part| monomial(graph, part, x, depth - 1));
    Ok((a?.0 * b?.0, a?.1 + b?.1))
}

/// `x` of `x * factor`.
fn times(graph: &Graph, id: NodeId, factor: f64) -> Outcome<NodeId> {
    let (x, found) = scaled(graph, id)?;
    require(!graph[id].ty.dtype.is_half(), ROUNDS)?;
    require(is_close(found, factor, graph[id].ty.dtype), "a constant is not GELU's").map(|()| x)
}
