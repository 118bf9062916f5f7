use pellucid_ir::{Domain, Graph, NodeId, Op};
use pellucid_tensor::Dim;

use crate::Declined::NoMatch;
use crate::axes::same_order;
use crate::pass::{only_if, require};
use crate::patch::Edit;
use crate::{Outcome, Pass, Patch};

pub const PASS: Pass = Pass::new(
    "concat-in-place",
    "computes a part of a concatenation where it will lie, so that it is not copied",
    rule,
);

/// A kernel that wrote fewer adjacent elements would lose more than the copy costs.
const SHORTEST_RUN: usize = 8;

fn rule(graph: &Graph, id: NodeId) -> Outcome {
    let node = &graph[id];
    let copies = node.op.is_view() && node.layout.is_some();
    only_if(copies || Domain::of(graph, id).is_some())?;
    let (whole, axis) = graph.first_concat(id).ok_or(NoMatch)?;
    require(!graph.is_output(id), "it is an output of its own")?;

    let plain: Vec<_> = (0..node.ty.rank()).collect();
    let [own, order] = [id, whole].map(|id| graph[id].layout.as_ref().unwrap_or(&plain));
    require(same_order(&node.ty.shape, own, order), "the concatenation has another layout")?;
    let inner = order.iter().skip_while(|&&other| other != axis);
    let run: Dim = inner.map(|&axis| &node.ty.shape[axis]).product();
    require(run.as_usize().is_none_or(|run| run >= SHORTEST_RUN), "its pieces are short")?;

    let takes_gaps = |reader: NodeId| match graph[reader].op {
        Op::Map(_) | Op::Concat(_) | Op::Slice(_) => true,
        Op::Conv(_) | Op::Pool(_) | Op::Lookup { image: true } => axis == 1,
        _ => false,
    };
    require(graph.consumers(id).all(takes_gaps), "another reader may need it without gaps")?;
    Ok(Patch(Edit::Mark(|node| node.in_concat = true)))
}
