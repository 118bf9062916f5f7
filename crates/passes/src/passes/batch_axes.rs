use pellucid_ir::{Graph, NodeId, Op};
use pellucid_tensor::Dim;

use crate::Declined::NoMatch;
use crate::pass::{only_if, require};
use crate::pattern::{Otherwise, operands, reshaped};
use crate::{Draft, Outcome, Pass};

pub const PASS: Pass = Pass::new(
    "batch-axes",
    "lets a matmul broadcast and keep the batch axes that were expanded or merged for it",
    rule,
);

fn rule(graph: &Graph, id: NodeId) -> Outcome {
    only_if(matches!(graph[id].op, Op::MatMul { .. }))?;
    unexpanded(graph, id).otherwise(|| unmerged(graph, id))
}

/// The batch axes and the two of the matrix.
fn split(graph: &Graph, id: NodeId) -> Outcome<(&[Dim], &[Dim; 2])> {
    graph[id].ty.shape.split_last_chunk().ok_or(NoMatch)
}

/// A weight that was repeated for each item of the batch is packed once.
fn unexpanded(graph: &Graph, id: NodeId) -> Outcome {
    let [a, expanded] = operands(graph, id)?;
    only_if(matches!(graph[expanded].op, Op::Expand(_)))?;
    let b = graph[expanded].inputs[0];
    require(split(graph, b)?.1 == split(graph, expanded)?.1, "the matrix itself is expanded")?;
    let mut draft = Draft::new(graph);
    let product = draft.add(graph[id].op.clone(), &[a, b])?;
    require(*draft.ty(product) == graph[id].ty, "the batch comes from the expansion")?;
    Ok(draft.finish(product))
}

/// PyTorch's `bmm` takes one batch axis, so its decompositions merge the others into that.
fn unmerged(graph: &Graph, id: NodeId) -> Outcome {
    let [merged, b] = operands(graph, id)?;
    let a = reshaped(graph, merged)?;
    let [(batch, matrix), (merged_batch, merged_matrix), (b_batch, b_matrix)] =
        [split(graph, a)?, split(graph, merged)?, split(graph, b)?];
    only_if(merged_batch.len() == 1 && batch.len() > 1 && b_batch == merged_batch)?;
    require(matrix == merged_matrix, "the reshape changes the matrix")?;
    let mut draft = Draft::new(graph);
    let b = draft.reshape(b, &[batch, b_matrix].concat())?;
    let product = draft.add(graph[id].op.clone(), &[a, b])?;
    let result = draft.reshape(product, &graph[id].ty.shape)?;
    Ok(draft.finish(result))
}
