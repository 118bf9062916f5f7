//! Which source values a model's outputs depend on.
//!
//! The core graph cannot tell: lowering turns a computed shape into expressions, and leaves the
//! nodes that computed it unread.

use pellucid_source::{Graph, Node, ValueId};
use rustc_hash::FxHashSet;

pub(crate) fn live_values(graph: &Graph) -> FxHashSet<ValueId> {
    let mut live = FxHashSet::default();
    mark_graph(graph, &mut live);
    live
}

fn mark_graph(graph: &Graph, live: &mut FxHashSet<ValueId>) {
    live.extend(graph.outputs.iter().map(|port| port.value));
    mark_nodes(&graph.nodes, live);
}

fn mark_nodes(nodes: &[Node], live: &mut FxHashSet<ValueId>) {
    for node in nodes.iter().rev() {
        if node.outputs.iter().flatten().any(|value| live.contains(value)) {
            live.extend(node.inputs.iter().flatten());
            node.subgraphs().for_each(|graph| mark_graph(graph, live));
            mark_nodes(node.expansion.as_deref().unwrap_or_default(), live);
        }
    }
}
