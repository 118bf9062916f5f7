//! What a kernel is called, and which source nodes its time counts for.

use itertools::Itertools;
use pellucid_ir::{Graph, NodeId};
use pellucid_source::Handle;
use rustc_hash::FxHashSet;

/// A kernel's name lists this many of its operations.
const NAMED_OPERATIONS: usize = 6;

pub fn kernel_name(graph: &Graph, members: &[NodeId]) -> String {
    let more = (members.len() > NAMED_OPERATIONS).then_some("..");
    members.iter().take(NAMED_OPERATIONS).map(|&id| graph[id].op.name()).chain(more).join("+")
}

/// A view does no work, so its source nodes go to the first kernel that reads it.
pub struct Attribution {
    /// The views that some kernel has read.
    read: FxHashSet<NodeId>,
    /// The source nodes that some kernel has, or will have because it does their work.
    claimed: FxHashSet<Handle>,
}

/// Whether readers look through the node, so that it takes no kernel.
fn is_transparent(graph: &Graph, id: NodeId) -> bool {
    graph[id].op.is_view() || graph.encoded(id).is_some()
}

impl Attribution {
    pub fn new(graph: &Graph) -> Self {
        let works = |&id: &NodeId| !is_transparent(graph, id) && !graph[id].inputs.is_empty();
        let claimed = graph.ids().filter(works).flat_map(|id| graph[id].origins.iter().copied());
        Self { read: FxHashSet::default(), claimed: claimed.collect() }
    }

    /// The source nodes of a kernel. That of its result comes last.
    pub fn handles(&mut self, graph: &Graph, members: &[NodeId]) -> Vec<Handle> {
        let mut handles = Vec::new();
        for &member in members {
            for mut id in graph[member].inputs.iter().copied() {
                while is_transparent(graph, id) && self.read.insert(id) {
                    handles.extend(graph[id].origins.iter().filter(|&&h| self.claimed.insert(h)));
                    id = graph[id].inputs[0];
                }
            }
            self.claimed.extend(&graph[member].origins);
            handles.extend(&graph[member].origins);
        }
        let last = members.last().and_then(|&id| graph[id].origins.last());
        handles.sort_by_key(|handle: &Handle| (Some(handle) == last, *handle));
        handles.dedup();
        handles
    }
}
