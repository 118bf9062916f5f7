//! Putting nodes into dependency order.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};

use pellucid_source::Node;

use crate::Error;
use crate::error::invalid;

/// Sorts nodes so that each follows those that it reads from. Sorted nodes keep their order.
pub(crate) fn sort(nodes: Vec<Node>) -> Result<Vec<Node>, Error> {
    let mut producers = HashMap::new();
    for (index, node) in nodes.iter().enumerate() {
        producers.extend(node.outputs.iter().flatten().map(|&value| (value, index)));
    }
    let sources_of = |node: &Node| -> Vec<usize> {
        let mut read = Vec::new();
        node.walk(&mut |inner| {
            read.extend(inner.inputs.iter().flatten());
            read.extend(inner.subgraphs().flat_map(|graph| &graph.outputs).map(|port| port.value));
        });
        // A function's body may read the outputs of its call once it has defined them.
        if node.expansion.is_some() {
            read = node.dependencies();
            read.extend(node.inputs.iter().flatten());
        }
        read.iter().filter_map(|value| producers.get(value).copied()).collect()
    };
    let sources: Vec<_> = nodes.iter().map(sources_of).collect();

    let mut readers = vec![Vec::new(); nodes.len()];
    for (index, sources) in sources.iter().enumerate() {
        sources.iter().for_each(|&source| readers[source].push(index));
    }
    let mut waiting: Vec<usize> = sources.iter().map(Vec::len).collect();
    let mut ready: BinaryHeap<_> =
        (0..nodes.len()).filter(|&index| waiting[index] == 0).map(Reverse).collect();
    let mut unsorted: Vec<_> = nodes.into_iter().map(Some).collect();
    let mut sorted = Vec::with_capacity(unsorted.len());
    while let Some(Reverse(index)) = ready.pop() {
        sorted.extend(unsorted[index].take());
        for &reader in &readers[index] {
            waiting[reader] -= 1;
            if waiting[reader] == 0 {
                ready.push(Reverse(reader));
            }
        }
    }

    // Going back from a node that still waits comes round to one that is on the cycle.
    let mut stuck = waiting.iter().position(|&count| count > 0);
    let mut seen = vec![false; waiting.len()];
    while let Some(index) = stuck.filter(|&index| !std::mem::replace(&mut seen[index], true)) {
        stuck = sources[index].iter().copied().find(|&source| waiting[source] > 0);
    }
    match stuck.and_then(|index| unsorted[index].as_ref()) {
        Some(node) => Err(invalid!("the graph has a cycle through this node").at(node.reference())),
        None => Ok(sorted),
    }
}
