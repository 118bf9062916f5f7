//! Finds the values that a decoder or a loop can carry in place, and lays them out.

use pellucid_ir::{Graph, NodeId, Op, Update};
use pellucid_tensor::Dim;

use crate::builder::Builder;
use crate::data::{Cache, CacheId, Growth, Step};
use crate::values::Values;
use crate::view::{Base, View};

/// Gives the input `past` spare room, if `present` appends to it as much as is known by now.
/// An epoch must follow.
pub fn growing(
    builder: &mut Builder,
    values: &mut Values<'_>,
    past: NodeId,
    present: NodeId,
) -> Option<CacheId> {
    let (graph, frame) = (values.graph, &mut builder.frame);
    let is_private = || graph.consumers(past).count() == 1 && !graph.is_output(past);
    let axis = match graph[present].op {
        Op::Update(Update::Append(axis)) => axis,
        // It may overwrite what `past` holds.
        Op::Splice { axis, .. } if is_private() => axis,
        _ => return None,
    };
    let length = &graph[present].ty.shape[axis];
    if graph[present].inputs[0] != past || !frame.knows(length) {
        return None;
    }
    let (pointer, capacity) = (frame.register(), frame.fresh_symbol("capacity"));
    let growth =
        Growth { axis, length: frame.size(length), capacity: frame.bind_symbol(&capacity) };
    let mut room = graph[present].ty.clone();
    room.shape[axis] = capacity.into();
    let room = View::dense(Base::Pointer(pointer), &room, None);
    for id in [past, present] {
        values.planned.insert(id, room.narrow(axis, &Dim::ZERO, &graph[id].ty.shape[axis]));
    }
    let cache = add(builder, Cache { pointer, growth: Some(growth) });
    builder.steps.push(Step::Grow(cache));
    Some(cache)
}

/// Lets the graph overwrite a decoder's input `past`, if `present` is that with some rows changed.
pub fn fixed(
    builder: &mut Builder,
    values: &mut Values<'_>,
    past: NodeId,
    present: NodeId,
) -> Option<CacheId> {
    let view = values.planned.get(&past)?;
    let Base::Pointer(pointer) = view.base else { return None };
    if view.ty() != values.graph[present].ty || overwritten(values.graph, present) != past {
        return None;
    }
    values.carried.extend(view.base.memory());
    Some(add(builder, Cache { pointer, growth: None }))
}

/// The node whose memory this one has if every update is in place.
fn overwritten(graph: &Graph, mut id: NodeId) -> NodeId {
    while matches!(graph[id].op, Op::Reshape(_) | Op::Update(Update::Rows(_))) {
        id = graph[id].inputs[0];
    }
    id
}

fn add(builder: &mut Builder, cache: Cache) -> CacheId {
    builder.schedule.caches.push(cache);
    builder.schedule.caches.len() - 1
}
