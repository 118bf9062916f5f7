use itertools::Itertools;
use pellucid_ir::{Graph, NodeId, Op};
use pellucid_tensor::Dim;

use crate::Declined::NoMatch;
use crate::axes::{inverse, permuted, reshaped_order, same_order};
use crate::constants::views;
use crate::pass::only_if;
use crate::patch::Edit;
use crate::pattern::takes_images;
use crate::{Outcome, Pass, Patch};

pub const PASS: Pass = Pass::new(
    "channels-last",
    "keeps the channels innermost in memory from one convolution to the next",
    rule,
);

const CHANNELS_LAST: [usize; 4] = [0, 2, 3, 1];

fn rule(graph: &Graph, id: NodeId) -> Outcome {
    let node = &graph[id];
    only_if(node.layout.is_none() && !graph.is_output(id))?;
    let followed = match node.op {
        ref op if takes_images(op) => return Ok(Patch(Edit::Layout(CHANNELS_LAST.into()))),
        Op::Reshape(_) => return rearranged_pixels(graph, id),
        Op::Map(_) | Op::Concat(_) => &node.inputs[..],
        Op::Pad(_) | Op::Reduce(..) | Op::Mean(_) | Op::Normalize { .. } | Op::Softmax(_) => {
            &node.inputs[..1]
        }
        Op::Gather(_) if graph[node.inputs[1]].ty.rank() == 1 => &node.inputs[..1],
        _ => return Err(NoMatch),
    };
    let is_convolved =
        |reader: NodeId| takes_images(&graph[reader].op) && graph[reader].inputs[0] == id;
    if graph.consumers(id).any(is_convolved) {
        return Ok(Patch(Edit::Layout(CHANNELS_LAST.into())));
    }
    // An operand that is broadcast says little about the order of the rest.
    let leads =
        |&&x: &&NodeId| !matches!(node.op, Op::Map(_)) || graph[x].ty.shape == node.ty.shape;
    let order =
        followed.iter().filter(leads).find_map(|&x| chosen_order(graph, x)).ok_or(NoMatch)?;
    only_if(!order.is_sorted())?;
    Ok(Patch(Edit::Layout(order)))
}

/// A reshape that has to copy a channels-last image, to repeat its pixels or to interleave those
/// of a transposed convolution, keeps the channels together.
fn rearranged_pixels(graph: &Graph, id: NodeId) -> Outcome {
    let (shape, x) = (&graph[id].ty.shape, graph[id].inputs[0]);
    only_if(matches!(graph[x].op, Op::Expand(_) | Op::Transpose(_)))?;
    only_if(matches!(shape.len(), 3 | 4) && shape[1] != Dim::ONE)?;
    only_if(chosen_order(graph, id).is_none())?;
    let source = views(graph, x).map(|id| &graph[id]).find(|node| node.layout.is_some());
    let source = source.ok_or(NoMatch)?;
    let is_image = source.layout.as_ref().is_some_and(|order| order.last() == Some(&1));
    only_if(is_image && source.ty.shape[1].div_exact(&shape[1]).is_some())?;
    Ok(Patch(Edit::Layout([0].into_iter().chain(2..shape.len()).chain([1]).collect())))
}

/// The order in memory of the axes of a buffer that has a layout, or of a view of one.
fn chosen_order(graph: &Graph, id: NodeId) -> Option<Vec<usize>> {
    let mut chain: Vec<_> =
        views(graph, id).take_while_inclusive(|&id| graph[id].layout.is_none()).collect();
    let mut order = graph[chain.pop()?].layout.clone()?;
    for &view in chain.iter().rev() {
        let (from, to) = (&graph[graph[view].inputs[0]].ty.shape, &graph[view].ty.shape);
        match &graph[view].op {
            Op::Slice(_) => {}
            Op::Expand(_) if from.len() == to.len() => {}
            Op::Transpose(permutation) => order = permuted(&inverse(permutation), &order),
            Op::Windows { axis, .. } => {
                order.insert(order.iter().position(|other| other == axis)? + 1, from.len());
            }
            Op::Reshape(_) => {
                order = reshaped_order(&order, from, to)?;
                if same_order(to, &order, &CHANNELS_LAST) {
                    order = CHANNELS_LAST.into();
                }
            }
            _ => return None,
        }
    }
    Some(order)
}
