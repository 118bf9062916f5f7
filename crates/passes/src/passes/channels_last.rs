use pellucid_ir::{Graph, NodeId, Op};

use crate::Declined::NoMatch;
use crate::axes::{inverse, permuted, reshaped_order, same_order};
use crate::constants::views;
use crate::pass::only_if;
use crate::patch::Edit;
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
        Op::Conv(_) => return Ok(Patch(Edit::Layout(CHANNELS_LAST.into()))),
        Op::Map(_) | Op::Concat(_) => &node.inputs[..],
        Op::Pad(_) | Op::Reduce(..) | Op::Mean(_) | Op::Normalize { .. } | Op::Softmax(_) => {
            &node.inputs[..1]
        }
        Op::Gather(_) if graph[node.inputs[1]].ty.rank() == 1 => &node.inputs[..1],
        _ => return Err(NoMatch),
    };
    let is_convolved =
        |reader: NodeId| matches!(graph[reader].op, Op::Conv(_)) && graph[reader].inputs[0] == id;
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

/// The order in memory of the axes of a buffer that has a layout, or of a view of one.
fn chosen_order(graph: &Graph, id: NodeId) -> Option<Vec<usize>> {
    let mut chain: Vec<_> = views(graph, id).collect();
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
