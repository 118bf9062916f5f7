//! Concatenations, and the parts of them that are computed where they will lie.

use pellucid_ir::NodeId;
use pellucid_tensor::Dim;

use crate::builder::Builder;
use crate::values::Values;
use crate::view::View;

/// Memory for a node's value: its place in a concatenation if it may lie there, or else a buffer.
pub fn place_for(builder: &mut Builder, values: &mut Values<'_>, id: NodeId) -> View {
    let node = &values.graph[id];
    let within = if node.in_concat { within_concat(builder, values, id) } else { None };
    within.unwrap_or_else(|| builder.allocate(&node.ty, node.layout.as_deref()))
}

/// The buffer of a concatenation, which the first of its parts to need it allocates.
pub fn whole(builder: &mut Builder, values: &mut Values<'_>, id: NodeId) -> View {
    let node = &values.graph[id];
    let allocate = || builder.allocate(&node.ty, node.layout.as_deref());
    values.concatenations.entry(id).or_insert_with(allocate).clone()
}

/// `None` while the size of some part is still to come from data.
fn within_concat(builder: &mut Builder, values: &mut Values<'_>, id: NodeId) -> Option<View> {
    let graph = values.graph;
    let (concat, axis) = graph.first_concat(id)?;
    let len = |part: &NodeId| &graph[*part].ty.shape[axis];
    let parts = &graph[concat].inputs;
    if !values.concatenations.contains_key(&concat) {
        parts.iter().all(|part| builder.frame.knows(len(part))).then_some(())?;
    }
    let start: Dim = parts.iter().take_while(|&&part| part != id).map(len).sum();
    Some(whole(builder, values, concat).narrow(axis, &start, len(&id)))
}
