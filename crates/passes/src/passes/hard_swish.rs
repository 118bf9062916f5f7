use pellucid_ir::{Func, Graph, Math, NodeId, Op};
use pellucid_tensor::DType;

use crate::pass::{only_if, require};
use crate::pattern::{either, fusable, is_close, map, scaled, with_number};
use crate::{Draft, Outcome, Pass};

pub const PASS: Pass = Pass::new("hard-swish", "recognizes x * clamp(x + 3, 0, 6) / 6", rule);

/// The division may come before the clamp, after it or after the product.
fn rule(graph: &Graph, id: NodeId) -> Outcome {
    only_if(graph[id].ty.dtype == DType::F32)?;
    let unscaled = |id| scaled(graph, id).unwrap_or((id, 1.0));
    let (product, last_factor) = unscaled(id);
    either(map(graph, product, Func::Mul)?, |x, gate| {
        let (clamped, gate_factor) = unscaled(gate);
        let (raised, top) = with_number(graph, clamped, Func::Min)?;
        let (line, bottom) = with_number(graph, raised, Func::Max)?;
        let (sloped, middle) = with_number(graph, line, Func::Add)?;
        let (operand, slope) = if sloped == x { (x, 1.0) } else { scaled(graph, sloped)? };
        only_if(operand == x && bottom == 0.0 && top > 0.0)?;
        let units = [6.0 * slope / top, 2.0 * middle / top, top * gate_factor * last_factor];
        let are_right = units.iter().all(|&unit| is_close(unit, 1.0, DType::F32));
        require(are_right, "a constant is not hard swish's")?;
        fusable(graph, &[x], id)?;
        Draft::new(graph).finish_with(Op::Map(Func::Math(Math::HardSwish)), &[x])
    })
}
