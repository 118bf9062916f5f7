//! Where each value of one graph lies, and which memory the graph may overwrite.

use std::ops::Index;

use pellucid_ir::{Graph, NodeId};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::attribution::{Attribution, kernel_name};
use crate::builder::Builder;
use crate::data::{BufferId, KernelId};
use crate::view::{Memory, View};

/// One graph, as far as it has been scheduled.
pub struct Values<'g> {
    pub graph: &'g Graph,
    views: FxHashMap<NodeId, View>,
    /// Where nodes that have yet to be scheduled will lie: inputs, and appends to a cache.
    pub planned: FxHashMap<NodeId, View>,
    /// The buffers of concatenations, which a part may need before them.
    pub concatenations: FxHashMap<NodeId, View>,
    /// Those of operations that have several.
    pub results: FxHashMap<NodeId, Vec<View>>,
    /// The caches of a decoder that the graph updates row by row.
    pub carried: FxHashSet<Memory>,
    outputs: FxHashSet<NodeId>,
    /// Earlier buffers belong to an enclosing graph.
    first_buffer: BufferId,
    /// How often each memory is still to be read, by a node or as an output.
    unread: FxHashMap<Memory, usize>,
    attribution: Attribution,
}

impl<'g> Values<'g> {
    pub fn new(graph: &'g Graph, inputs: Vec<View>, first_buffer: BufferId) -> Self {
        Self {
            graph,
            views: FxHashMap::default(),
            planned: graph.inputs.iter().copied().zip(inputs).collect(),
            concatenations: FxHashMap::default(),
            results: FxHashMap::default(),
            carried: FxHashSet::default(),
            outputs: graph.outputs.iter().copied().collect(),
            first_buffer,
            unread: FxHashMap::default(),
            attribution: Attribution::new(graph),
        }
    }

    pub fn get(&self, id: NodeId) -> Option<&View> {
        self.views.get(&id)
    }

    pub fn operands(&self, id: NodeId) -> Vec<View> {
        self.graph[id].inputs.iter().map(|&input| self[input].clone()).collect()
    }

    pub fn is_output(&self, id: NodeId) -> bool {
        self.outputs.contains(&id)
    }

    /// Records where a node lies.
    pub fn place(&mut self, id: NodeId, view: View) {
        if let Some(memory) = view.base.memory() {
            let reads = self.graph.consumers(id).count() + usize::from(self.is_output(id));
            *self.unread.entry(memory).or_default() += reads;
        }
        self.views.insert(id, view);
    }

    /// Records that these nodes have read their operands.
    pub fn consume(&mut self, nodes: &[NodeId]) {
        for input in nodes.iter().flat_map(|&id| &self.graph[id].inputs) {
            if let Some(memory) = self.views.get(input).and_then(|view| view.base.memory()) {
                self.unread.entry(memory).and_modify(|reads| *reads -= 1);
            }
        }
    }

    /// Whether the node that is being scheduled may overwrite this operand: the memory is the
    /// graph's own, and nothing else will read it, through any view.
    pub fn may_overwrite(&self, operand: &View) -> bool {
        let Some(memory) = operand.base.memory() else { return false };
        let owned = match memory {
            Memory::Buffer(buffer) => buffer >= self.first_buffer,
            Memory::Pointer(_) => self.carried.contains(&memory),
        };
        owned && operand.is_dense(None) && self.unread.get(&memory) == Some(&1)
    }

    /// Makes a kernel of the builder's work, named after its members.
    pub fn end_kernel(
        &mut self,
        builder: &mut Builder,
        members: &[NodeId],
        stored: &[NodeId],
    ) -> KernelId {
        self.end_kernel_as(kernel_name(self.graph, members), builder, members, stored)
    }

    pub fn end_kernel_as(
        &mut self,
        name: String,
        builder: &mut Builder,
        members: &[NodeId],
        stored: &[NodeId],
    ) -> KernelId {
        let values = stored.iter().flat_map(|&id| self.graph[id].values.iter().copied());
        let handles = self.attribution.handles(self.graph, members);
        builder.end_kernel(name, members, handles, values.collect())
    }
}

impl Index<NodeId> for Values<'_> {
    type Output = View;

    fn index(&self, id: NodeId) -> &View {
        &self.views[&id]
    }
}
