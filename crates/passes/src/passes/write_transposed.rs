use pellucid_ir::{Graph, NodeId, Op};

use crate::Declined::NoMatch;
use crate::axes::{inverse, reshaped_order};
use crate::pass::{only_if, require};
use crate::patch::Edit;
use crate::pattern::{has_one_reader, transposed};
use crate::{Outcome, Pass, Patch};

pub const PASS: Pass = Pass::new(
    "write-transposed",
    "makes a kernel write in the order that a transpose and reshape after it would copy into",
    rule,
);

fn rule(graph: &Graph, id: NodeId) -> Outcome {
    use Op::*;
    let node = &graph[id];
    only_if(matches!(
        node.op,
        Attention { .. } | MatMul { .. } | Map(_) | Concat(_) | Normalize { .. }
    ))?;
    only_if(node.layout.is_none() && has_one_reader(graph, id))?;
    let transpose = graph.consumers(id).next().ok_or(NoMatch)?;
    let (_, permutation) = transposed(graph, transpose)?;
    let (order, shape) = (inverse(permutation), &graph[transpose].ty.shape);
    let copies = |reader: NodeId| match &graph[reader].op {
        Reshape(target) => reshaped_order(&order, shape, target).is_none(),
        _ => false,
    };
    only_if(graph.consumers(transpose).any(copies))?;
    require(permutation.last() == Some(&(shape.len() - 1)), "its rows would not be contiguous")?;
    Ok(Patch(Edit::Layout(permutation.to_vec())))
}
