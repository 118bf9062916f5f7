//! Making a graph in Rust, with no file.

use std::sync::atomic::{AtomicU64, Ordering};

use itertools::Itertools;
use pellucid_source::{self as source, Declared, ValueId};

use crate::{DType, Dim, Error, Graph, Result, Tensor};

const DEFAULT_OPSET: u32 = 23;

/// Builds a [`Graph`] of ONNX operators. Mistakes are reported by [`finish`](Self::finish), or
/// when the graph is compiled.
///
/// ```
/// use pellucid::{DType, Dim, GraphBuilder, Model, Options, ndarray::array};
///
/// let mut graph = GraphBuilder::new();
/// let x = graph.input("x", DType::F32, [Dim::from("batch"), Dim::from(2)]);
/// let weights = graph.constant(array![[1.0f32, 1.0], [2.0, 2.0]]);
/// let logits = graph.op("MatMul", [x, weights]);
/// let y = graph.node("Softmax", [logits]).attribute("axis", -1).output();
/// let model = Model::new(&graph.finish([("y", y)])?, &Options::new())?;
///
/// let outputs = model.run(&[("x", &array![[3.0f32, 4.0]])])?;
/// assert_eq!(outputs.get("y")?.to_f64(), [0.5, 0.5]);
/// # Ok::<(), pellucid::Error>(())
/// ```
#[derive(Debug)]
pub struct GraphBuilder {
    identity: u64,
    builder: source::Builder,
    met_foreign_value: bool,
}

/// An input, a constant or a node's output in a [`GraphBuilder`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Value {
    builder: u64,
    id: ValueId,
}

/// The value of an attribute: a number, a string, a list of those, a [`Tensor`], or a
/// [`subgraph`](GraphBuilder::subgraph).
#[derive(Clone, Debug)]
pub struct Attribute {
    value: source::Attribute,
    /// Whose values a subgraph holds.
    builder: Option<u64>,
}

/// A node that is added once its outputs are asked for, from [`GraphBuilder::node`].
#[derive(Debug)]
#[must_use = "a node is added by `output` or `outputs`"]
pub struct NodeBuilder<'a> {
    graph: &'a mut GraphBuilder,
    op: String,
    name: String,
    domain: Option<(String, u32)>,
    inputs: Vec<Option<ValueId>>,
    attributes: source::Attributes,
}

impl Default for GraphBuilder {
    fn default() -> Self {
        Self::new()
    }
}

impl GraphBuilder {
    /// An empty graph, whose operators mean what they do in ONNX opset 23.
    pub fn new() -> Self {
        Self::with_opset(DEFAULT_OPSET)
    }

    /// An empty graph of another opset.
    pub fn with_opset(opset: u32) -> Self {
        static BUILDERS: AtomicU64 = AtomicU64::new(0);
        let identity = BUILDERS.fetch_add(1, Ordering::Relaxed);
        Self { identity, builder: source::Builder::new(opset), met_foreign_value: false }
    }

    /// Adds an input. Its sizes are numbers, names, or [`Dim`]s where it has both.
    pub fn input(
        &mut self,
        name: &str,
        dtype: DType,
        shape: impl IntoIterator<Item: Into<Dim>>,
    ) -> Value {
        let shape = shape.into_iter().map(|dim| dim.into().declare()).collect();
        let declared = Declared { dtype: Some(dtype), shape: Some(shape) };
        Value { builder: self.identity, id: self.builder.input(name, declared) }
    }

    /// Adds a constant: a [`Tensor`], or an ndarray.
    pub fn constant(&mut self, tensor: impl Into<Tensor>) -> Value {
        self.add_value(&self.numbered("constant"), Some(tensor.into()))
    }

    /// Adds a node with no attributes and one output.
    pub fn op(&mut self, op: &str, inputs: impl IntoIterator<Item: Into<Option<Value>>>) -> Value {
        self.node(op, inputs).output()
    }

    /// Starts a node. An input that is `None` is an optional one that is left out.
    pub fn node(
        &mut self,
        op: &str,
        inputs: impl IntoIterator<Item: Into<Option<Value>>>,
    ) -> NodeBuilder<'_> {
        let inputs = inputs.into_iter().map(|input| self.own(input.into()?)).collect();
        let (name, domain, attributes) = Default::default();
        NodeBuilder { graph: self, op: op.to_owned(), name, domain, inputs, attributes }
    }

    /// Builds a branch of an `If`, or the body of a `Loop` or `Scan`. Inputs and nodes that
    /// `build` adds are the subgraph's, it may read the values around it, and it returns its
    /// outputs.
    pub fn subgraph<O: IntoIterator<Item = Value>>(
        &mut self,
        build: impl FnOnce(&mut Self) -> O,
    ) -> Attribute {
        let outer = self.builder.open();
        let outputs = build(self);
        self.set_outputs(outputs.into_iter().map(|value| ("", value)));
        let inner = self.builder.close(outer);
        Attribute { value: source::Attribute::Graph(inner), builder: Some(self.identity) }
    }

    /// Ends the graph with these named outputs.
    pub fn finish<'a>(
        mut self,
        outputs: impl IntoIterator<Item = (&'a str, Value)>,
    ) -> Result<Graph> {
        self.set_outputs(outputs);
        if self.met_foreign_value {
            let message = "expected values of this builder, found one of another".to_owned();
            return Err(Error::Node { node: None, message });
        }
        let source::Graph { inputs, outputs, .. } = &self.builder.model.graph;
        let ports = inputs.iter().chain(outputs).unique_by(|port| (&port.name, port.value));
        let names = ports.map(|port| &port.name);
        let (empty, twice) =
            (names.clone().find(|name| name.is_empty()), names.duplicates().next());
        if let Some(name) = empty.or(twice) {
            let message =
                format!("expected a name of its own for each input and output, found {name:?}");
            return Err(Error::Node { node: None, message });
        }
        // The reader of files checks scopes, and numbers the handles.
        Graph::from_bytes(pellucid_onnx::write_model(&self.builder.model))
    }

    fn set_outputs<'a>(&mut self, outputs: impl IntoIterator<Item = (&'a str, Value)>) {
        for (name, value) in outputs {
            if let Some(id) = self.own(value) {
                self.builder.output(name, id);
            }
        }
    }

    /// A name that no other value has.
    fn numbered(&self, stem: &str) -> String {
        format!("{stem}_{}", self.builder.model.values.len())
    }

    fn add_value(&mut self, name: &str, constant: Option<Tensor>) -> Value {
        Value { builder: self.identity, id: self.builder.value(name, constant) }
    }

    fn own(&mut self, value: Value) -> Option<ValueId> {
        self.met_foreign_value |= value.builder != self.identity;
        (value.builder == self.identity).then_some(value.id)
    }
}

impl NodeBuilder<'_> {
    /// Sets an attribute.
    pub fn attribute(mut self, name: &str, value: impl Into<Attribute>) -> Self {
        let Attribute { value, builder } = value.into();
        self.graph.met_foreign_value |= builder.is_some_and(|other| other != self.graph.identity);
        self.attributes.0.insert(name.to_owned(), value);
        self
    }

    /// Names the node and its first output, for taps, dumps and errors.
    pub fn name(mut self, name: &str) -> Self {
        self.name = name.to_owned();
        self
    }

    /// Takes the operator from another domain, such as version 1 of `com.microsoft`.
    pub fn domain(mut self, domain: &str, version: u32) -> Self {
        self.domain = Some((domain.to_owned(), version));
        self
    }

    /// Adds the node with one output.
    pub fn output(self) -> Value {
        self.outputs(1)[0]
    }

    /// Adds the node with this many outputs.
    pub fn outputs(self, count: usize) -> Vec<Value> {
        let Self { graph, op, name, domain, inputs, attributes } = self;
        let output = |index| match index {
            0 if !name.is_empty() => graph.add_value(&name, None),
            _ => graph.add_value(&graph.numbered(&op), None),
        };
        let outputs: Vec<_> = (0..count).map(output).collect();
        let node =
            graph.builder.node(&op, inputs, &outputs.iter().map(|value| value.id).collect_vec());
        (node.name, node.attributes) = (name, attributes);
        if let Some(domain) = domain {
            (node.domain, node.opset) = domain;
        }
        outputs
    }
}

macro_rules! attributes {
    ($($type:ty),*) => {$(
        impl From<$type> for Attribute {
            fn from(value: $type) -> Self {
                Self { value: value.into(), builder: None }
            }
        }
    )*};
}

attributes!(i64, i32, bool, f32, &str, String, Vec<i64>, &[i64], Vec<f32>, Vec<String>, Tensor);

impl<const N: usize> From<[i64; N]> for Attribute {
    fn from(values: [i64; N]) -> Self {
        Vec::from(values).into()
    }
}

impl<const N: usize> From<[f32; N]> for Attribute {
    fn from(values: [f32; N]) -> Self {
        Vec::from(values).into()
    }
}
