//! Telling which nodes are read as weights, which may then stay encoded.

use pellucid_ir::{Graph, NodeId, Op};
use pellucid_tensor::{Dim, Tensor};

use crate::Declined::NoMatch;
use crate::Outcome;
use crate::constants::{MOST_VIEWS, computed, stored, views};

/// Whether it has readers, and all of them can take it encoded: products and convolutions through
/// views that are only strides, and gathers of its rows.
pub fn is_read_as_weights(graph: &Graph, id: NodeId) -> bool {
    takes_encoded(graph, id, 0)
}

fn takes_encoded(graph: &Graph, id: NodeId, views_passed: usize) -> bool {
    let takes = |reader: NodeId| {
        let node = &graph[reader];
        let only_as = |operand: usize| {
            node.inputs.iter().enumerate().all(|(at, &x)| (x == id) == (at == operand))
        };
        match &node.op {
            Op::MatMul { .. } => {
                only_as(1) && graph[id].ty.shape.iter().rev().skip(2).all(|len| *len == Dim::ONE)
            }
            Op::Conv(_) => only_as(1),
            Op::Gather(0) => views_passed == 0,
            Op::Reshape(_) if views_passed > 0 && !keeps_strides(graph, reader) => false,
            op => {
                let is_fixed_view = op.is_view() && node.ty.fixed_shape().is_some();
                is_fixed_view
                    && views_passed + 1 < MOST_VIEWS
                    && takes_encoded(graph, reader, views_passed + 1)
            }
        }
    };
    graph.consumers(id).next().is_some() && graph.consumers(id).all(takes) && !graph.is_output(id)
}

/// Whether a reshape is sure to move no data: it follows only reshapes, or adds and drops axes of 1.
fn keeps_strides(graph: &Graph, reshape: NodeId) -> bool {
    let sizes = |id: NodeId| graph[id].ty.shape.iter().filter(|len| **len != Dim::ONE);
    let moves = |id: NodeId| graph[id].op.is_view() && !matches!(graph[id].op, Op::Reshape(_));
    sizes(reshape).eq(sizes(graph[reshape].inputs[0])) || !views(graph, reshape).any(moves)
}

/// All the elements of the constant that a node is a view of, decoded if it is encoded.
pub fn decoded(graph: &Graph, id: NodeId) -> Outcome<Tensor> {
    stored(graph, id).cloned().or_else(|_| {
        let root = views(graph, id).last().ok_or(NoMatch)?;
        computed(&graph[root], graph.encoded(root).ok_or(NoMatch)?.operands)
    })
}
