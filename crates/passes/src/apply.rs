//! Carrying out a patch, and keeping track of handles and values meanwhile.

use std::mem;

use pellucid_ir::{Graph, Node, NodeId, Op};
use pellucid_source::{Handle, ValueId};
use pellucid_tensor::DType;

use crate::patch::{Edit, NewNodes};
use crate::pattern::unrounded;

/// A rewrite lists a node's origins only up to this many, or long chains would take quadratic room.
const ORIGINS_LISTED: usize = 16;

#[derive(Default)]
pub(crate) struct Applied {
    /// Of the source nodes that it touched, in ascending order.
    pub handles: Vec<Handle>,
    /// The values of the nodes that it removed.
    pub lost: Vec<ValueId>,
    /// Those that a node in f32 took over from its rounding to this dtype.
    pub rounded: Vec<(ValueId, DType)>,
}

impl Applied {
    fn touch(&mut self, node: &Node) {
        self.handles.extend(listed_handles(node));
    }
}

/// The source nodes by which a rewrite or the log names a node. One may come twice.
pub(crate) fn listed_handles(node: &Node) -> impl Iterator<Item = Handle> {
    let origins = if node.origins.len() <= ORIGINS_LISTED { &node.origins[..] } else { &[] };
    origins.iter().copied().chain(node.handle)
}

/// An error says how the patch is unsound.
pub(crate) fn apply(graph: &mut Graph, id: NodeId, edit: Edit) -> Result<Applied, String> {
    let mut applied = Applied::default();
    match edit {
        Edit::Replace { with, new } => replace(graph, id, with, new, &mut applied)?,
        Edit::Rebuild { op, inputs, forwarded } => {
            let unread = forward_results(graph, id, &forwarded);
            let former = graph[id].inputs.to_vec();
            graph[id].op = op;
            graph.set_inputs(id, &inputs);
            applied.touch(&graph[id]);
            remove_orphans(graph, [former, unread].concat(), &mut applied);
        }
        Edit::Remove => drop(remove_orphans(graph, vec![id], &mut applied)),
        Edit::Layout(layout) => {
            graph[id].layout = Some(layout);
            applied.touch(&graph[id]);
        }
        Edit::Mark(mark) => {
            mark(&mut graph[id]);
            applied.touch(&graph[id]);
        }
        Edit::Fuse { nodes, kernel, edge } => {
            nodes.into_iter().for_each(|id| graph[id].kernel = Some(kernel));
            edge.into_iter().for_each(|id| applied.touch(&graph[id]));
        }
    }
    applied.handles.sort_unstable();
    applied.handles.dedup();
    Ok(applied)
}

/// Renumbers the results that stay. Returns the nodes of the others, which nothing reads any more.
fn forward_results(graph: &mut Graph, id: NodeId, forwarded: &[(usize, NodeId)]) -> Vec<NodeId> {
    let mut unread = Vec::new();
    for reader in graph.consumers(id).collect::<Vec<_>>() {
        let Op::Result(index) = graph[reader].op else { continue };
        match forwarded.binary_search_by_key(&index, |&(index, _)| index) {
            Err(earlier) => graph[reader].op = Op::Result(index - earlier),
            Ok(found) => {
                let (with, values) = (forwarded[found].1, mem::take(&mut graph[reader].values));
                graph.replace_uses(reader, with);
                absorb(&mut graph[with].values, values);
                graph.set_inputs(reader, &[]);
                unread.push(reader);
            }
        }
    }
    unread
}

fn replace(
    graph: &mut Graph,
    old: NodeId,
    with: NodeId,
    new: NewNodes,
    applied: &mut Applied,
) -> Result<(), String> {
    let Node { handle, position, .. } = graph[old];
    let mut added = Vec::with_capacity(new.nodes.len());
    let resolve = |graph: &Graph, added: &[NodeId], id: NodeId| {
        let found = id.index().checked_sub(new.first).map_or(Some(id), |i| added.get(i).copied());
        let earlier =
            |&id: &NodeId| id != old && graph.contains(id) && graph[id].position <= position;
        found.filter(earlier).ok_or("expected operands that run before the node that is replaced")
    };
    for (op, inputs, _) in new.nodes {
        let inputs: Result<Vec<_>, _> = inputs.iter().map(|&x| resolve(graph, &added, x)).collect();
        let id = graph.add(op, &inputs?, handle).map_err(|error| error.to_string())?;
        graph[id].position = position;
        if graph.constant(id).is_some() {
            graph[id].origins.clear();
        }
        added.push(id);
    }
    let with = resolve(graph, &added, with)?;
    if graph[with].ty != graph[old].ty {
        return Err(format!("expected the type {}, found {}", graph[old].ty, graph[with].ty));
    }
    graph.replace_uses(old, with);
    let values = mem::take(&mut graph[old].values);
    absorb(&mut graph[with].values, values);

    // The replacement stays even if nothing reads it: removing dead code is a pass of its own.
    let pinned = mem::replace(&mut graph[with].pinned, true);
    // Views that cancel are no work of the node that they were views of.
    let cancels = graph[old].op.is_view() && added.is_empty() && !graph[with].op.is_view();
    let origins = remove_orphans(graph, [&added[..], &[old]].concat(), applied);
    graph[with].pinned = pinned;

    let computes = |&id: &NodeId| {
        graph.contains(id) && !graph[id].op.is_view() && graph.constant(id).is_none()
    };
    let heir = added.into_iter().rfind(computes).unwrap_or(with);
    if !cancels && !matches!(graph[heir].op, Op::Constant(_) | Op::Input(_)) {
        merge_sorted(&mut graph[heir].origins, origins);
    }
    Ok(())
}

pub(crate) fn is_orphan(graph: &Graph, id: NodeId) -> bool {
    graph.consumers(id).next().is_none()
        && !graph[id].pinned
        && !matches!(graph[id].op, Op::Input(_))
        && !graph.is_output(id)
}

/// Removes those of the candidates that nothing needs, and in turn their operands. Returns their
/// origins.
fn remove_orphans(
    graph: &mut Graph,
    mut candidates: Vec<NodeId>,
    applied: &mut Applied,
) -> Vec<Handle> {
    let mut all: Vec<Vec<Handle>> = Vec::new();
    while let Some(id) = candidates.pop() {
        if !graph.contains(id) || !is_orphan(graph, id) {
            continue;
        }
        if let Ok(wide) = unrounded(graph, id) {
            let values = mem::take(&mut graph[id].values);
            applied.rounded.extend(values.iter().map(|&value| (value, graph[id].ty.dtype)));
            absorb(&mut graph[wide].values, values);
        }
        let Some(node) = graph.remove(id) else { continue };
        applied.touch(&node);
        applied.lost.extend(node.values);
        applied.lost.extend(node.op.subgraphs().iter().flat_map(Graph::exact_values));
        candidates.extend(node.inputs);
        all.push(node.origins);
    }
    // In ascending order, so that merging mostly appends.
    all.sort_unstable_by_key(|origins| origins.first().copied());
    let mut merged = Vec::new();
    all.into_iter().for_each(|origins| merge_sorted(&mut merged, origins));
    merged
}

/// Copies only the shorter list.
fn absorb<T>(into: &mut Vec<T>, mut other: Vec<T>) {
    if other.len() > into.len() {
        mem::swap(into, &mut other);
    }
    into.append(&mut other);
}

/// The union of two ascending lists; it visits only the shorter.
fn merge_sorted(into: &mut Vec<Handle>, mut other: Vec<Handle>) {
    if other.len() > into.len() {
        mem::swap(into, &mut other);
    }
    for handle in other {
        if let Err(index) = into.binary_search(&handle) {
            into.insert(index, handle);
        }
    }
}
