//! Models, graphs, nodes and values.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Index;

use pellucid_tensor::{DType, Dim, SharedBytes, Tensor};
use serde::{Deserialize, Serialize};

use crate::{Attribute, Attributes, Kind};

/// A node's debug handle: its position in the file, from 1. Nodes of subgraphs and of functions'
/// bodies follow those of the main graph.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Handle(pub u32);

impl fmt::Display for Handle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// An index into [`Model::values`]. All graphs of a model share them, so a subgraph captures a
/// value by using its id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ValueId(pub u32);

/// A tensor that a graph is given, holds or computes.
#[derive(Clone, Debug, Default)]
pub struct Value {
    /// The name in the file. It is empty for a value that the file does not have, inside an
    /// expansion; those cannot be tapped.
    pub name: String,
    /// An initializer's contents. Those of an input's default are in [`Port::default`] instead.
    pub constant: Option<Tensor>,
    pub kind: Kind,
}

/// What a file says about a value. It is a hint, but for the dtype, the rank and the constant sizes
/// of the main graph's inputs.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Declared {
    pub dtype: Option<DType>,
    /// `None` where even the rank is unknown. Each unnamed size has a symbol of its own.
    pub shape: Option<Vec<Dim>>,
}

/// An input or output of a graph.
#[derive(Clone, Debug)]
pub struct Port {
    /// The name by which users feed or fetch it.
    pub name: String,
    pub value: ValueId,
    pub declared: Declared,
    /// What an input holds unless it is fed.
    pub default: Option<Tensor>,
}

/// Nodes in dependency order, captures included, with the values that go in and come out.
#[derive(Clone, Debug, Default)]
pub struct Graph {
    pub inputs: Vec<Port>,
    pub nodes: Vec<Node>,
    pub outputs: Vec<Port>,
}

/// One operator of the user's file.
#[derive(Clone, Debug)]
pub struct Node {
    pub handle: Handle,
    /// It may be empty or repeated, so it identifies nothing.
    pub name: String,
    /// Such as `Conv` or `aten.linear.default`.
    pub op: String,
    /// Empty for the default ONNX domain.
    pub domain: String,
    /// The version of the domain that the model imports.
    pub opset: u32,
    /// `None` is an optional input that was left out.
    pub inputs: Vec<Option<ValueId>>,
    /// `None` is an optional output that is not wanted.
    pub outputs: Vec<Option<ValueId>>,
    pub attributes: Attributes,
    /// The path of the module that it came from, such as `layer1.0.conv1`.
    pub module: Option<String>,
    pub stack_trace: Option<String>,
    /// For a call of a function or an ATen operator: nodes that read this node's inputs and define
    /// its outputs, under the same ids. Those of a function have handles of their own; those that
    /// spell out an ATen operator share this node's. The node itself then computes nothing.
    pub expansion: Option<Vec<Node>>,
}

impl Node {
    /// A node of the default domain with no name and no attributes.
    pub fn new(
        handle: Handle,
        op: &str,
        opset: u32,
        inputs: &[ValueId],
        outputs: &[ValueId],
    ) -> Self {
        Self {
            handle,
            name: String::new(),
            op: op.to_owned(),
            domain: String::new(),
            opset,
            inputs: inputs.iter().copied().map(Some).collect(),
            outputs: outputs.iter().copied().map(Some).collect(),
            attributes: Attributes::default(),
            module: None,
            stack_trace: None,
            expansion: None,
        }
    }

    /// Its operator's domain and name, by which tables of operators are keyed.
    pub fn operator(&self) -> (&str, &str) {
        (&self.domain, &self.op)
    }

    pub fn input(&self, index: usize) -> Option<ValueId> {
        self.inputs.get(index).copied().flatten()
    }

    /// The graphs among its attributes.
    pub fn subgraphs(&self) -> impl Iterator<Item = &Graph> {
        self.attributes.0.values().filter_map(|attribute| match attribute {
            Attribute::Graph(graph) => Some(graph),
            _ => None,
        })
    }

    /// Calls `visit` on this node, then on every node nested in it.
    pub fn walk<'a>(&'a self, visit: &mut impl FnMut(&'a Node)) {
        visit(self);
        let nested = self.subgraphs().flat_map(|graph| &graph.nodes);
        nested.chain(self.expansion.iter().flatten()).for_each(|node| node.walk(visit));
    }

    /// The values from outside that it reads, itself or in nested nodes, in order of id.
    pub fn dependencies(&self) -> Vec<ValueId> {
        let (mut read, mut defined) = (Vec::new(), Vec::new());
        self.walk(&mut |node| {
            read.extend(node.inputs.iter().flatten());
            defined.extend(node.outputs.iter().flatten());
            for graph in node.subgraphs() {
                read.extend(graph.outputs.iter().map(|port| port.value));
                defined.extend(graph.inputs.iter().map(|port| port.value));
            }
        });
        defined.sort_unstable();
        read.sort_unstable();
        read.dedup();
        read.retain(|value| defined.binary_search(value).is_err());
        read
    }

    /// Names this node for a message.
    pub fn reference(&self) -> NodeRef {
        let Self { handle, name, op, domain, .. } = self;
        NodeRef { handle: *handle, name: name.clone(), op: op.clone(), domain: domain.clone() }
    }
}

/// A source node, as an error names it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct NodeRef {
    /// Its debug handle.
    pub handle: Handle,
    /// Its name in the file, perhaps empty.
    pub name: String,
    /// Its operator.
    pub op: String,
    /// Its operator's domain, such as `com.microsoft`; empty for ONNX's default one.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub domain: String,
}

impl fmt::Display for NodeRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.domain.is_empty() {
            write!(f, "{}.", self.domain.escape_debug())?;
        }
        write!(f, "{} node ", self.op.escape_debug())?;
        if !self.name.is_empty() {
            write!(f, "{:?} ", self.name)?;
        }
        write!(f, "(handle {})", self.handle)
    }
}

/// What an ONNX file says about itself. Whatever it does not say is empty.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Metadata {
    /// The program that wrote it.
    pub producer: String,
    /// The model's namespace.
    pub domain: String,
    /// The model's version.
    pub version: i64,
    /// The model's documentation.
    pub description: String,
    /// The main graph's documentation.
    pub graph_description: String,
    /// Its author's own entries, such as the names of classes.
    pub properties: BTreeMap<String, String>,
}

/// A loaded model.
#[derive(Clone, Debug, Default)]
pub struct Model {
    pub name: String,
    pub values: Vec<Value>,
    pub graph: Graph,
    pub metadata: Metadata,
    /// Whether sizes of the inputs that share a name must be equal, as PyTorch's exporter demands.
    /// Otherwise the names are hints.
    pub ties_named_sizes: bool,
    /// The names that were made up for sizes to which the file gives none.
    pub unnamed_sizes: Vec<String>,
    /// The files that its tensors are slices of, besides its own, by their relative paths.
    pub external_data: BTreeMap<String, SharedBytes>,
    /// What the model itself keeps from run to run: the position of an output, and that of the
    /// input which it becomes. Each such input has a default.
    pub state: Vec<(usize, usize)>,
}

impl Model {
    pub fn add_value(&mut self, name: &str, constant: Option<Tensor>) -> ValueId {
        self.values.push(Value { name: name.to_owned(), constant, kind: Kind::Tensor });
        ValueId(self.values.len() as u32 - 1)
    }

    /// The nodes of the user's file, nested ones too, in order of handle.
    pub fn nodes(&self) -> Vec<&Node> {
        let mut nodes = Vec::new();
        self.graph.nodes.iter().for_each(|node| node.walk(&mut |node| nodes.push(node)));
        // The sort is stable, so a node comes before those that spell it out.
        nodes.sort_by_key(|node| node.handle);
        nodes.dedup_by_key(|node| node.handle);
        nodes
    }
}

impl Index<ValueId> for Model {
    type Output = Value;

    fn index(&self, id: ValueId) -> &Value {
        &self.values[id.0 as usize]
    }
}
