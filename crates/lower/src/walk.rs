//! The walk over a model's nodes.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use pellucid_ir::{Graph, Host, Location, Program};
use pellucid_source::{Kind, LimitError, Limits, Model, Node, NodeRef, ValueId};

use crate::Cause;
use crate::build::Builder;
use crate::prelude::*;
use crate::table::{self, Lowering};

/// What is known of one of the model's inputs.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Binding {
    /// It is fed on each run. Each size is a constant or a bare symbol.
    Typed(Type),
    /// It always has this value.
    Value(Tensor),
}

/// A model as a core graph, or why it is none.
pub struct Lowered {
    pub program: Result<Program>,
    /// Expressions of the inputs' sizes. Neither a program nor an error is for inputs that make one
    /// negative: for those, lower the model again with its value assumed.
    pub presumed: Vec<Dim>,
}

/// Every node whose operator has no lowering, in order of handle.
pub fn unsupported(model: &Model) -> Vec<NodeRef> {
    let mut found = BTreeMap::new();
    for node in &model.graph.nodes {
        node.walk(&mut |node| {
            if node.expansion.is_none() && table::find(node).is_none() {
                found.entry(node.handle).or_insert_with(|| node.reference());
            }
        });
    }
    found.into_values().collect()
}

/// Lowers a model, given a binding for each input. The typed ones are the graph's inputs. The
/// program is only for inputs whose sizes give each `assumed` expression its value.
pub fn lower(
    model: &Model,
    inputs: &[Binding],
    assumed: &[(Dim, i64)],
    limits: &Limits,
) -> Lowered {
    let builder = Builder::new(inputs, assumed, *limits);
    let program = program(model, inputs, &builder);
    Lowered { program, presumed: builder.presumed.take().into_iter().collect() }
}

fn program(model: &Model, inputs: &[Binding], builder: &Builder) -> Result<Program> {
    ensure(inputs.len() == model.graph.inputs.len(), "a binding for each input", inputs.len())?;
    let walk = Walk { model, builder };
    let inputs = inputs.iter().map(|binding| match binding {
        Binding::Typed(ty) => builder.emit(Op::Input(ty.clone()), &[]),
        Binding::Value(tensor) => builder.constant(tensor.clone()),
    });
    let mut graph = builder.finish(&walk.main_graph(&inputs.collect::<Result<Vec<_>>>()?)?)?;

    let mut locations = BTreeMap::new();
    locate(&mut graph, &mut locations);
    for id in builder.sequences_made.take().into_iter().filter(|&id| !model[id].name.is_empty()) {
        locations.entry(id).or_insert(Location::Recomputed { pass: "lower" });
    }
    let gone = Location::Gone { pass: "lower", reason: "it is in a branch that is never taken" };
    for node in model.nodes() {
        let inputs = node.subgraphs().flat_map(|graph| &graph.inputs).map(|port| &port.value);
        for &id in node.outputs.iter().flatten().chain(inputs) {
            if !model[id].name.is_empty() {
                locations.entry(id).or_insert_with(|| gone.clone());
            }
        }
    }
    Ok(Program { graph, locations, ..Program::default() })
}

/// An initializer is a constant of each graph that reads it, and keeps one of those places.
fn locate(graph: &mut Graph, locations: &mut BTreeMap<ValueId, Location>) {
    let order = graph.order();
    for &id in &order {
        graph[id].values.retain(|&value| locations.insert(value, Location::Exact).is_none());
    }
    for &id in &order {
        graph[id].op.subgraphs_mut().iter_mut().for_each(|inner| locate(inner, locations));
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Walk<'a> {
    pub model: &'a Model,
    pub builder: &'a Builder,
}

impl<'a> Walk<'a> {
    /// Sequences go in and come out packed, each in one tensor.
    fn main_graph(self, inputs: &[Value<'a>]) -> Result<Vec<Value<'a>>> {
        let graph = &self.model.graph;
        let inputs = graph.inputs.iter().zip(inputs).map(|(port, &input)| {
            if self.model[port.value].kind != Kind::Sequence {
                return Ok(Data::Tensor(input));
            }
            self.define(port.value, input)?;
            Sequence::unpack(input).map(Data::Sequence)
        });
        let outputs = self.data_graph(graph, inputs.collect::<Result<_>>()?)?;
        let outputs = graph.outputs.iter().zip(outputs).map(|(port, output)| match output {
            Data::Tensor(value) => Ok(value),
            Data::Sequence(sequence) => {
                let packed = sequence.pack(self.builder)?;
                self.define(port.value, packed).map(|()| packed)
            }
        });
        outputs.collect()
    }

    /// Lowers a graph's nodes into the graph that is being built, and gives its outputs.
    pub fn data_graph(
        self,
        graph: &pellucid_source::Graph,
        inputs: Vec<Data<'a>>,
    ) -> Result<Vec<Data<'a>>> {
        let expected = format!("a graph with {} inputs", inputs.len());
        ensure(graph.inputs.len() == inputs.len(), &expected, graph.inputs.len())?;
        for (port, input) in graph.inputs.iter().zip(&inputs) {
            match input {
                Data::Tensor(value) => self.define(port.value, *value)?,
                Data::Sequence(sequence) => self.builder.define_sequence(port.value, sequence)?,
            }
        }
        for node in &graph.nodes {
            pellucid_source::Interrupt::check_thread()?;
            self.node(node)?;
        }
        graph.outputs.iter().map(|port| self.data(port.value)).collect()
    }

    /// As [`Self::data_graph`], for a graph from tensors to tensors.
    pub fn graph(
        self,
        graph: &pellucid_source::Graph,
        inputs: &[Value<'a>],
    ) -> Result<Vec<Value<'a>>> {
        let outputs = self.data_graph(graph, inputs.iter().copied().map(Data::Tensor).collect())?;
        outputs.iter().map(Data::tensor).collect()
    }

    pub fn data(self, id: ValueId) -> Result<Data<'a>> {
        if self.model[id].kind != Kind::Sequence {
            return self.value(id).map(Data::Tensor);
        }
        let constant = || Sequence::unpack(self.value(id)?);
        self.builder.lookup_sequence(id).map_or_else(constant, Ok).map(Data::Sequence)
    }

    pub fn value(self, id: ValueId) -> Result<Value<'a>> {
        if let Some(value) = self.builder.lookup(id) {
            return Ok(value);
        }
        let source = &self.model[id];
        let tensor = source.constant.clone();
        let tensor = tensor.ok_or_else(|| invalid("a value that is defined", &source.name))?;
        let value = self.builder.on_behalf_of(None, || self.builder.constant(tensor))?;
        self.define(id, value)?;
        Ok(value)
    }

    fn define(self, id: ValueId, value: Value) -> Result<()> {
        LimitError::check("rank", self.builder.limits.rank, value.rank())?;
        self.builder.define(id, value, !self.model[id].name.is_empty())
    }

    fn node(self, node: &Node) -> Result<()> {
        let lowered = self.builder.on_behalf_of(Some(node.handle), || match &node.expansion {
            Some(nodes) => nodes.iter().try_for_each(|node| self.node(node)),
            None => self.operator(node),
        });
        lowered.map_err(|mut error| {
            // Nodes that spell out an operator share its handle, and are not in the user's file.
            if error.node.as_ref().is_none_or(|inner| inner.handle == node.handle) {
                error.node = Some(Box::new(node.reference()));
            }
            error
        })
    }

    fn operator(self, node: &Node) -> Result<()> {
        let (attributes_read, inputs_read) = (RefCell::default(), RefCell::default());
        let cx = Cx {
            walk: self,
            node,
            operands: None,
            attributes_read: &attributes_read,
            inputs_read: &inputs_read,
        };
        let tensors = |values: Vec<_>| values.into_iter().map(Data::Tensor).collect();
        let outputs: Vec<_> = match table::find(node).ok_or(Cause::Operator)?.lowering {
            Lowering::One(lower) => tensors(vec![lower(cx)?]),
            Lowering::Many(lower) => tensors(lower(cx)?),
            Lowering::Any(lower) => lower(cx)?,
            Lowering::Host(infer) => tensors(on_host(cx, infer(cx)?)?),
        };
        refuse_unread(node, &attributes_read.borrow(), &inputs_read.borrow())?;
        for (index, id) in node.outputs.iter().enumerate() {
            let Some(id) = *id else { continue };
            let surplus = || invalid(format!("at most {} outputs", outputs.len()), index + 1);
            match outputs.get(index).ok_or_else(surplus)? {
                Data::Tensor(value) => self.define(id, value.abbreviated()?)?,
                Data::Sequence(sequence) => self.builder.define_sequence(id, sequence)?,
            }
        }
        Ok(())
    }
}

/// Leaves the node to the reference interpreter.
fn on_host(cx: Cx, mut results: Vec<Type>) -> Result<Vec<Value>> {
    results.truncate(given(&cx.node.outputs));
    let inputs = (0..cx.node.inputs.len()).filter_map(|index| cx.optional(index).transpose());
    let inputs = inputs.collect::<Result<Vec<_>>>()?;
    cx.emit_many(Op::Host(Box::new(Host { node: Arc::new(cx.node.clone()), results })), &inputs)
}

fn refuse_unread(
    node: &Node,
    attributes: &BTreeSet<String>,
    inputs: &BTreeSet<usize>,
) -> Result<()> {
    if let Some(name) = node.attributes.0.keys().find(|name| !attributes.contains(*name)) {
        return Err(Cause::UnknownAttribute(name.clone()).into());
    }
    let known = inputs.last().map_or(0, |last| last + 1);
    let found = given(&node.inputs);
    ensure(found <= known, &format!("at most {known} inputs"), found)
}

/// The number of inputs or outputs, without those left out at the end.
fn given(values: &[Option<ValueId>]) -> usize {
    values.iter().rposition(Option::is_some).map_or(0, |last| last + 1)
}
