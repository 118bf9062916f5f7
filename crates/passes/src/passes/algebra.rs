use pellucid_ir::{Func, Graph, NodeId, Op};
use pellucid_tensor::{DType, Tensor};

use crate::Declined::NoMatch;
use crate::constants::splat;
use crate::pass::{only_if, require};
use crate::pattern::{Otherwise, has_one_reader, map, operands, with_number};
use crate::{Draft, Outcome, Pass, Patch};

pub const PASS: Pass = Pass::new(
    "algebra",
    "applies identities that are exact in IEEE arithmetic, such as x * 1 = x",
    rule,
);

fn rule(graph: &Graph, id: NodeId) -> Outcome {
    let Op::Map(func) = graph[id].op else { return Err(NoMatch) };
    match func {
        Func::Neg | Func::Not => {
            map(graph, graph[id].inputs[0], func).map(|[x]| Patch::replace_with(x))
        }
        Func::Select => constant_condition(graph, id),
        Func::Max | Func::Min => second_bound(graph, id, func),
        Func::Pow => neutral(graph, id, func).otherwise(|| square(graph, id)),
        Func::Div => neutral(graph, id, func).otherwise(|| exact_reciprocal(graph, id)),
        _ => neutral(graph, id, func),
    }
}

fn neutral(graph: &Graph, id: NodeId, func: Func) -> Outcome {
    let (x, number) = with_number(graph, id, func)?;
    let dtype = graph[id].ty.dtype;
    match func {
        Func::Mul | Func::Div | Func::Pow => only_if(number == 1.0)?,
        Func::And => only_if(dtype == DType::Bool && number == 1.0)?,
        Func::Or | Func::Xor | Func::ShiftLeft | Func::ShiftRight => only_if(number == 0.0)?,
        Func::Add | Func::Sub => {
            only_if(number == 0.0)?;
            let keeps_sign = !dtype.is_float() || number.is_sign_negative() == (func == Func::Add);
            require(keeps_sign, "-0 + 0 is 0, not -0")?;
        }
        _ => return Err(NoMatch),
    }
    Ok(Patch::replace_with(x))
}

fn square(graph: &Graph, id: NodeId) -> Outcome {
    let (x, exponent) = with_number(graph, id, Func::Pow)?;
    only_if(exponent == 2.0)?;
    Draft::new(graph).finish_with(Op::Map(Func::Mul), &[x, x])
}

/// Division by a power of two whose reciprocal the dtype holds.
fn exact_reciprocal(graph: &Graph, id: NodeId) -> Outcome {
    let (x, divisor) = with_number(graph, id, Func::Div)?;
    let fraction_bits = divisor.to_bits() << (u64::BITS - (f64::MANTISSA_DIGITS - 1));
    only_if(graph[id].ty.dtype.is_float() && divisor.is_normal() && fraction_bits == 0)?;
    let reciprocal = Tensor::scalar(1.0 / divisor).cast(graph[id].ty.dtype);
    only_if(reciprocal.to_f64() == [1.0 / divisor])?;
    let mut draft = Draft::new(graph);
    let reciprocal = draft.constant(reciprocal);
    draft.finish_with(Op::Map(Func::Mul), &[x, reciprocal])
}

fn constant_condition(graph: &Graph, id: NodeId) -> Outcome {
    let [condition, yes, no] = operands(graph, id)?;
    let chosen = if splat(graph, condition)? == 0.0 { no } else { yes };
    let mut draft = Draft::new(graph);
    let result = draft.expand(chosen, &graph[id].ty.shape)?;
    Ok(draft.finish(result))
}

/// `max(max(x, a), b)` is `max(x, max(a, b))`, as a Clip after a Relu needs; so with `min`.
fn second_bound(graph: &Graph, id: NodeId, func: Func) -> Outcome {
    let [inner, b] = map(graph, id, func)?;
    let [x, a] = map(graph, inner, func)?;
    only_if([a, b].iter().all(|&c| graph.constant(c).is_some_and(|bound| bound.len() == 1)))?;
    only_if(has_one_reader(graph, inner))?;
    let mut draft = Draft::new(graph);
    let bound = draft.add(Op::Map(func), &[a, b])?;
    draft.finish_with(Op::Map(func), &[x, bound])
}
