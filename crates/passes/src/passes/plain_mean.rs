use pellucid_ir::{Func, Graph, NodeId, Op, Reduction};
use pellucid_tensor::Dim;

use crate::Declined::NoMatch;
use crate::pass::require;
use crate::{Draft, Outcome, Pass};

pub const PASS: Pass = Pass::new(
    "plain-mean",
    "takes a mean as a sum and a division where only convolutions and matmuls read it",
    rule,
);

/// How many views it looks through.
const DEEPEST: usize = 4;

/// Telling whether all elements are equal costs more than summing them. It matters where the mean
/// is taken from them, and not in a product, which rounds anyway.
fn rule(graph: &Graph, id: NodeId) -> Outcome {
    let Op::Mean(axes) = &graph[id].op else { return Err(NoMatch) };
    require(feeds_only_products(graph, id, DEEPEST), "the mean of equal elements must be exact")?;
    let x = graph[id].inputs[0];
    let count: Dim = axes.iter().map(|&axis| &graph[x].ty.shape[axis]).product();

    let mut draft = Draft::new(graph);
    let sum = draft.add(Op::Reduce(Reduction::Sum, axes.clone()), &[x])?;
    let count = draft.add(Op::Dims(Vec::new(), vec![count]), &[])?;
    let count = draft.add(Op::Map(Func::Cast(graph[x].ty.dtype)), &[count])?;
    draft.finish_with(Op::Map(Func::Div), &[sum, count])
}

fn feeds_only_products(graph: &Graph, id: NodeId, depth: usize) -> bool {
    let is_product = |reader: NodeId| match &graph[reader].op {
        Op::Conv(_) | Op::MatMul { .. } => true,
        op => op.is_view() && depth > 0 && feeds_only_products(graph, reader, depth - 1),
    };
    !graph.is_output(id) && graph.consumers(id).all(is_product)
}
