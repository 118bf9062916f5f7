//! Making source nodes, for the readers and the public API.

use std::mem;

use pellucid_tensor::Tensor;

use crate::{Declared, Graph, Handle, Model, Node, Port, ValueId};

/// A model in the making. Inputs, nodes and outputs go to the graph that is open.
#[derive(Debug)]
pub struct Builder {
    /// Its graph is the open one.
    pub model: Model,
    /// The version of the default domain that new nodes follow.
    pub opset: u32,
}

impl Builder {
    pub fn new(opset: u32) -> Self {
        Self { model: Model::default(), opset }
    }

    /// Adds a value. One with no name cannot be tapped.
    pub fn value(&mut self, name: &str, constant: Option<Tensor>) -> ValueId {
        self.model.add_value(name, constant)
    }

    pub fn input(&mut self, name: &str, declared: Declared) -> ValueId {
        let value = self.value(name, None);
        let port = Port { name: name.to_owned(), value, declared, default: None };
        self.model.graph.inputs.push(port);
        value
    }

    pub fn output(&mut self, name: &str, value: ValueId) {
        let declared = Declared::default();
        let port = Port { name: name.to_owned(), value, declared, default: None };
        self.model.graph.outputs.push(port);
    }

    /// Adds a node of the default domain, for the caller to give a name and attributes. An input
    /// that is `None` is left out.
    pub fn node(
        &mut self,
        op: &str,
        inputs: impl IntoIterator<Item = Option<ValueId>>,
        outputs: &[ValueId],
    ) -> &mut Node {
        let mut node = Node::new(Handle(0), op, self.opset, &[], outputs);
        node.inputs.extend(inputs);
        while node.inputs.pop_if(|input| input.is_none()).is_some() {}
        let position = self.model.graph.nodes.len();
        self.model.graph.nodes.push(node);
        &mut self.model.graph.nodes[position]
    }

    /// Takes the open graph's nodes, as the expansion of the node with this handle.
    pub fn take_expansion(&mut self, handle: Handle) -> Vec<Node> {
        let nodes = mem::take(&mut self.model.graph.nodes);
        nodes.into_iter().map(|node| Node { handle, ..node }).collect()
    }

    /// Opens an empty graph, and gives the one to hand to [`close`](Self::close).
    pub fn open(&mut self) -> Graph {
        mem::take(&mut self.model.graph)
    }

    /// Gives the open graph, and goes on with `outer`.
    pub fn close(&mut self, outer: Graph) -> Graph {
        mem::replace(&mut self.model.graph, outer)
    }
}
