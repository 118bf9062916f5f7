//! A graph as plain data, which can be built, evaluated a step at a time, printed and shrunk.

use std::collections::HashMap;
use std::fmt;

use itertools::Itertools;
use pellucid::{Attribute, Dim, Graph, GraphBuilder, Result, Tensor, Tensors};

use crate::dice::Dice;
use crate::heap::{self, rehoused};

const OPSET: u32 = 29;

/// An index into [`Case::values`].
pub type Id = usize;

#[derive(Clone, Debug, Default)]
pub struct Case {
    pub values: Vec<Value>,
    pub steps: Vec<Step>,
    pub outputs: Vec<Id>,
}

#[derive(Clone, Debug)]
pub struct Value {
    pub kind: Kind,
    /// What it holds in the first run, by the reference.
    pub tensor: Tensor,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Kind {
    Input(Vec<Dim>),
    Constant,
    Computed,
}

#[derive(Clone, Debug)]
pub struct Step {
    pub op: &'static str,
    pub inputs: Vec<Option<Id>>,
    pub attributes: Vec<(&'static str, Setting)>,
    pub outputs: Vec<Id>,
}

/// The value of an attribute.
#[derive(Clone)]
pub enum Setting {
    Plain { value: Attribute, text: String },
    Body { inputs: Vec<Id>, steps: Vec<Step>, outputs: Vec<Id> },
}

impl Setting {
    pub fn plain(value: impl Into<Attribute> + fmt::Debug) -> Self {
        Self::Plain { text: format!("{value:?}"), value: value.into() }
    }
}

impl Step {
    /// Its operator, and those in its bodies.
    pub fn ops(&self) -> Vec<&'static str> {
        let inner = self.attributes.iter().flat_map(|(_, setting)| match setting {
            Setting::Body { steps, .. } => steps.iter().flat_map(Step::ops).collect(),
            Setting::Plain { .. } => Vec::new(),
        });
        inner.chain([self.op]).collect()
    }

    /// The values that it reads, those that its bodies capture included.
    pub fn reads(&self) -> Vec<Id> {
        let mut reads: Vec<_> = self.inputs.iter().flatten().copied().collect();
        for (_, setting) in &self.attributes {
            let Setting::Body { inputs, steps, outputs } = setting else { continue };
            let own = |id: &Id| inputs.contains(id) || steps.iter().any(|s| s.outputs.contains(id));
            let inner = steps.iter().flat_map(Step::reads).chain(outputs.iter().copied());
            reads.extend(inner.filter(|id| !own(id)));
        }
        reads.into_iter().unique().collect()
    }
}

struct Built<'a> {
    case: &'a Case,
    values: HashMap<Id, pellucid::Value>,
}

impl Built<'_> {
    fn step(&mut self, graph: &mut GraphBuilder, step: &Step) -> Vec<pellucid::Value> {
        let attribute = |(name, setting): &(&'static str, Setting)| match setting {
            Setting::Plain { value, .. } => (*name, value.clone()),
            Setting::Body { inputs, steps, outputs } => {
                (*name, graph.subgraph(|graph| self.body(graph, inputs, steps, outputs)))
            }
        };
        let attributes: Vec<_> = step.attributes.iter().map(attribute).collect();
        let node = graph.node(step.op, step.inputs.iter().map(|id| id.map(|id| self.values[&id])));
        let node = attributes.into_iter().fold(node, |node, (name, x)| node.attribute(name, x));
        let outputs = node.outputs(step.outputs.len());
        self.values.extend(step.outputs.iter().copied().zip(outputs.iter().copied()));
        outputs
    }

    fn body(
        &mut self,
        graph: &mut GraphBuilder,
        inputs: &[Id],
        steps: &[Step],
        outputs: &[Id],
    ) -> Vec<pellucid::Value> {
        for &id in inputs {
            let tensor = &self.case.values[id].tensor;
            let shape = (0..tensor.shape().len()).map(|axis| Dim::Named(format!("v{id}_{axis}")));
            self.values.insert(id, graph.input(&format!("v{id}"), tensor.dtype(), shape));
        }
        for step in steps {
            self.step(graph, step);
        }
        outputs.iter().map(|id| self.values[id]).collect()
    }
}

fn finish(graph: GraphBuilder, outputs: Vec<pellucid::Value>) -> Result<Graph> {
    let names: Vec<_> = (0..outputs.len()).map(|index| format!("y{index}")).collect();
    graph.finish(names.iter().map(String::as_str).zip(outputs))
}

impl Case {
    /// The inputs and constants that are read, in order.
    pub fn leaves(&self) -> Vec<Id> {
        let read = self.steps.iter().flat_map(Step::reads).chain(self.outputs.iter().copied());
        read.filter(|&id| self.values[id].kind != Kind::Computed).sorted().dedup().collect()
    }

    /// Its first nodes are the steps, in order.
    pub fn graph(&self) -> Result<Graph> {
        let mut graph = GraphBuilder::with_opset(OPSET);
        let leaf = |id: Id| match &self.values[id] {
            Value { kind: Kind::Input(shape), tensor } => {
                (id, graph.input(&format!("v{id}"), tensor.dtype(), shape.clone()))
            }
            Value { tensor, .. } => (id, graph.constant(tensor.clone())),
        };
        let mut built = Built { case: self, values: self.leaves().into_iter().map(leaf).collect() };
        let outputs = built.body(&mut graph, &[], &self.steps, &self.outputs);
        let graph = finish(graph, outputs)?;
        if !heap::is_guarded() {
            return Ok(graph);
        }
        // As they come from a file, constants lie side by side.
        let mut source = (**graph.source()).clone();
        source
            .values
            .iter_mut()
            .flat_map(|value| &mut value.constant)
            .for_each(|x| *x = rehoused(x));
        Ok(Graph::from_source(source, &Default::default()))
    }

    /// What the reference makes of one step.
    pub fn evaluate(
        &self,
        step: &Step,
        mut value: impl FnMut(Id) -> Tensor,
    ) -> Result<Vec<Tensor>, String> {
        let mut graph = GraphBuilder::with_opset(OPSET);
        let values = step.reads().into_iter().map(|id| (id, graph.constant(value(id)))).collect();
        let outputs = Built { case: self, values }.step(&mut graph, step);
        let outputs = finish(graph, outputs).and_then(|graph| graph.interpret(&[]));
        Ok(outputs.map_err(|error| error.to_string())?.tensors().to_vec())
    }

    /// Whether the reference takes these inputs.
    pub fn accepts(&self, inputs: &Tensors) -> bool {
        let mut known = by_id(inputs);
        self.steps.iter().all(|step| {
            let value = |id| known.get(&id).unwrap_or(&self.values[id].tensor).clone();
            let outputs = self.evaluate(step, value);
            outputs.map(|outputs| known.extend(step.outputs.iter().copied().zip(outputs))).is_ok()
        })
    }

    /// The inputs that it was drawn with.
    pub fn inputs(&self) -> Tensors {
        self.feed(|_, tensor| tensor.clone())
    }

    /// Inputs in which some named dimensions have other sizes. The graph may well refuse them.
    pub fn resized_inputs(&self, dice: &mut Dice) -> Tensors {
        let mut sizes = HashMap::new();
        self.feed(|declared, tensor| {
            let size = |(dim, &old): (&Dim, &usize)| match dim {
                // A name is only a hint.
                Dim::Named(_) if dice.chance(0.02) => 1,
                Dim::Named(name) => *sizes.entry(name.clone()).or_insert_with(|| {
                    let near = dice.range(old.saturating_sub(3)..=old + 9);
                    dice.pick(&[old, old, near, near, near, 2 * old, 1, 0])
                }),
                _ => old,
            };
            let shape: Vec<_> = declared.iter().zip(tensor.shape()).map(size).collect();
            resampled(tensor, &shape, dice)
        })
    }

    fn feed(&self, mut input: impl FnMut(&[Dim], &Tensor) -> Tensor) -> Tensors {
        let named = |id: Id| match &self.values[id] {
            Value { kind: Kind::Input(dims), tensor } => {
                Some((format!("v{id}"), rehoused(&input(dims, tensor))))
            }
            _ => None,
        };
        self.leaves().into_iter().filter_map(named).collect()
    }
}

pub fn by_id(inputs: &Tensors) -> HashMap<Id, Tensor> {
    inputs.iter().map(|(name, x)| (name[1..].parse().expect("an id"), x.clone())).collect()
}

/// Elements drawn from those of `tensor`, so that indices stay indices.
fn resampled(tensor: &Tensor, shape: &[usize], dice: &mut Dice) -> Tensor {
    let (dtype, size) = (tensor.dtype(), tensor.dtype().size());
    if tensor.is_empty() {
        return dice.tensor(dtype, shape, false);
    }
    let mut bytes = Vec::new();
    for _ in 0..shape.iter().product() {
        bytes.extend_from_slice(&tensor.bytes()[dice.range(0..=tensor.len() - 1) * size..][..size]);
    }
    Tensor::from_bytes(dtype, shape, bytes).expect("as many elements as the shape has")
}

fn list(ids: &[Id]) -> String {
    ids.iter().map(|id| format!("v{id}")).join(", ")
}

impl fmt::Debug for Setting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Plain { text, .. } => f.write_str(text),
            Self::Body { inputs, steps, outputs } => {
                write!(f, "|{}| {{ {}; {} }}", list(inputs), steps.iter().join("; "), list(outputs))
            }
        }
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let inputs = self.inputs.iter().map(|id| id.map_or("_".into(), |id| format!("v{id}")));
        let attributes = self.attributes.iter().map(|(name, value)| format!("{name}={value:?}"));
        write!(f, "{} = {}({})", list(&self.outputs), self.op, inputs.chain(attributes).join(", "))
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ty = |id: Id| {
            let tensor = &self.values[id].tensor;
            format!("{}{:?}", tensor.dtype(), tensor.shape())
        };
        for id in self.leaves() {
            let Value { kind, tensor } = &self.values[id];
            let first = tensor.to_f64().into_iter().take(6).map(|x| format!("{:?}", x as f32));
            let kind = match kind {
                Kind::Input(dims) => format!("input [{}]", dims.iter().join(", ")),
                _ => "constant".into(),
            };
            writeln!(f, "  v{id} = {kind} {} {{{}}}", ty(id), first.format(" "))?;
        }
        for step in &self.steps {
            writeln!(f, "  {step}: {}", step.outputs.iter().map(|&id| ty(id)).join(", "))?;
        }
        write!(f, "  return {}", list(&self.outputs))
    }
}
