use pellucid_ir::{Graph, NodeId, Op, Update};

use crate::Declined::NoMatch;
use crate::constants::views;
use crate::pass::{only_if, require};
use crate::{Draft, Outcome, Pass};

pub const PASS: Pass = Pass::new(
    "in-place",
    "scatters into a tensor where it lies, and appends to one that a loop or a decoder carries",
    rule,
);

fn rule(graph: &Graph, id: NodeId) -> Outcome {
    let node = &graph[id];
    let update = match node.op {
        Op::Concat(axis) => {
            let may_be_carried = matches!(graph[node.inputs[0]].op, Op::Input(_));
            only_if(may_be_carried && graph.is_output(id))?;
            Update::Append(axis)
        }
        Op::Scatter(reduction) => {
            for table in views(graph, node.inputs[0]) {
                let later = |reader: NodeId| graph[reader].position > node.position;
                let needed = graph.consumers(table).any(later) || graph.is_output(table);
                require(!needed, "the tensor is still needed as it was")?;
                require(graph.constant(table).is_none(), "the tensor is a constant")?;
            }
            Update::Rows(reduction)
        }
        _ => return Err(NoMatch),
    };
    Draft::new(graph).finish_with(Op::Update(update), &node.inputs)
}
