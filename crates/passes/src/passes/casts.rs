use pellucid_ir::{Func, Graph, NodeId, Op};
use pellucid_tensor::DType;

use crate::pass::require;
use crate::{Declined, Draft, Outcome, Pass, Patch};

pub const PASS: Pass = Pass::new(
    "casts",
    "drops casts to the same dtype, and those through a dtype that loses nothing",
    rule,
);

fn rule(graph: &Graph, id: NodeId) -> Outcome {
    let (inner, to) = (cast_operand(graph, id)?, graph[id].ty.dtype);
    let through = graph[inner].ty.dtype;
    if through == to {
        return Ok(Patch::replace_with(inner));
    }
    let x = cast_operand(graph, inner)?;
    let from = graph[x].ty.dtype;
    require(holds_all(through, from), "the dtype in between loses information")?;
    if from == to {
        return Ok(Patch::replace_with(x));
    }
    let saturates = from.is_integer() && through.is_float() && to.is_integer();
    require(!saturates, "a float saturates where an integer wraps")?;
    Draft::new(graph).finish_with(graph[id].op.clone(), &[x])
}

fn cast_operand(graph: &Graph, id: NodeId) -> Outcome<NodeId> {
    let Op::Map(Func::Cast(_) | Func::Narrow(_)) = graph[id].op else {
        return Err(Declined::NoMatch);
    };
    Ok(graph[id].inputs[0])
}

/// Whether each value of `narrow` is a value of `wide`.
fn holds_all(wide: DType, narrow: DType) -> bool {
    let larger = wide.size() > narrow.size();
    match narrow {
        DType::Bool => true,
        // Each float has digits for any integer of half its size.
        _ if wide.is_float() => larger,
        _ => {
            larger
                && narrow.is_integer()
                && (wide.is_signed_integer() || !narrow.is_signed_integer())
        }
    }
}
