//! Making a model of some of a graph's nodes, fed with the values that they saw in a run.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use itertools::Itertools;
use pellucid_source::{Declared, Graph, Model, Node, Port, ValueId};
use pellucid_tensor::{Dim, Tensor};

use crate::diff::{Steps, function_body};
use crate::store::{Key, Store};
use crate::{Case, InspectError};

/// The trips of a loop on which its body is tried, besides the suspect's.
const TRIPS_TRIED: usize = 4;

/// The values of one run of a case.
pub struct Recording<'a> {
    case: &'a Case,
    pub values: Store,
    inputs: Store,
    steps: Steps<'a>,
}

impl<'a> Recording<'a> {
    pub fn new(case: &'a Case, values: Store) -> Self {
        let steps = Steps::new(&case.model, &values);
        Self { case, values, inputs: case.input_values(), steps }
    }

    fn value(&self, key: &Key) -> Option<Tensor> {
        let found = self.inputs.get(key).or_else(|| self.values.get(key));
        let found = found.or_else(|| self.case.model[key.0].constant.clone());
        found.or_else(|| self.steps.handed_in(key, &|key| self.value(key)))
    }
}

/// One graph of the model, in one trip of the loops around it.
pub struct Cutter<'a> {
    recording: &'a Recording<'a>,
    graph: &'a Graph,
    iteration: Vec<usize>,
    /// With the bodies of functions in place of their calls.
    pub nodes: Vec<&'a Node>,
    /// The values that the run had no need of.
    unrecorded: HashMap<ValueId, Tensor>,
    /// The values that depend on the contents of an input. The others become constants, which
    /// rewrites may need them to be.
    variable: HashSet<ValueId>,
}

fn flatten(nodes: &[Node]) -> Vec<&Node> {
    nodes.iter().flat_map(|node| function_body(node).map_or(vec![node], flatten)).collect()
}

fn outputs(node: &Node) -> impl Iterator<Item = ValueId> {
    node.outputs.iter().flatten().copied()
}

impl<'a> Cutter<'a> {
    pub fn main(recording: &'a Recording<'a>) -> Result<Self, InspectError> {
        let Case { model, inputs, .. } = recording.case;
        let fed = model.graph.inputs.iter().zip(inputs).filter(|(_, fed)| fed.is_some());
        Self::new(recording, &model.graph, Vec::new(), fed.map(|(port, _)| port.value).collect())
    }

    fn new(
        recording: &'a Recording<'a>,
        graph: &'a Graph,
        iteration: Vec<usize>,
        variable: HashSet<ValueId>,
    ) -> Result<Self, InspectError> {
        let (nodes, unrecorded) = (flatten(&graph.nodes), HashMap::new());
        let mut this = Self { recording, graph, iteration, nodes, unrecorded, variable };
        for node in this.nodes.clone() {
            if outputs(node).any(|id| this.value(id).is_none()) {
                let made = recording.case.interpreter().eval_node(node, &|id| this.value(id))?;
                this.unrecorded
                    .extend(node.outputs.iter().zip(made).filter_map(|(id, t)| id.zip(t)));
            }
            let reads_contents = !["Shape", "Size"].contains(&node.op.as_str());
            if reads_contents && node.dependencies().iter().any(|id| this.variable.contains(id)) {
                this.variable.extend(outputs(node));
            }
        }
        Ok(this)
    }

    fn value(&self, id: ValueId) -> Option<Tensor> {
        let recorded = self.recording.value(&self.recording.steps.key(id, &self.iteration));
        recorded.or_else(|| self.unrecorded.get(&id).cloned())
    }

    /// The subgraphs of these nodes that ran, those in the `suspect` trips first.
    pub fn subgraphs(&self, kept: &[usize], suspect: &[usize]) -> Vec<Self> {
        let mut found = Vec::new();
        for node in kept.iter().map(|&index| self.nodes[index]) {
            let trips = suspect.get(self.iteration.len()).copied().into_iter();
            let trips = trips.chain(0..TRIPS_TRIED).unique().map(|trip| vec![trip]);
            let trips = if node.op == "If" { vec![Vec::new()] } else { trips.collect() };
            for (graph, trip) in node.subgraphs().flat_map(|g| trips.iter().map(move |t| (g, t))) {
                let iteration = [&self.iteration[..], trip].concat();
                if Steps::ran(graph, &iteration, &self.recording.values) {
                    let inputs = graph.inputs.iter().map(|port| port.value);
                    let variable = self.variable.iter().copied().chain(inputs).collect();
                    found.extend(Self::new(self.recording, graph, iteration, variable));
                }
            }
        }
        found
    }

    /// The node that is or holds `handle`, then those that it depends on, nearest first.
    pub fn ancestors(&self, handle: u32) -> Vec<usize> {
        let holds = |node: &&Node| {
            let mut found = false;
            node.walk(&mut |inner| found |= inner.handle.0 == handle);
            found
        };
        let numbered = self.nodes.iter().enumerate();
        let mut makers: HashMap<ValueId, usize> =
            numbered.flat_map(|(index, node)| outputs(node).map(move |id| (id, index))).collect();
        let mut found = self.nodes.iter().position(holds).into_iter().collect_vec();
        let mut next = 0;
        while let Some(&index) = found.get(next) {
            found
                .extend(self.nodes[index].dependencies().iter().filter_map(|id| makers.remove(id)));
            next += 1;
        }
        found.into_iter().unique().collect()
    }

    /// The model of these nodes alone, unless it would have no output.
    pub fn cut(&self, kept: &[usize]) -> Option<Case> {
        let whole = self.recording.case;
        let nodes = kept.iter().map(|&index| self.nodes[index].clone()).collect_vec();
        let made: HashSet<_> = nodes.iter().flat_map(outputs).collect();
        let read = nodes.iter().flat_map(Node::dependencies).unique().collect_vec();
        let (name, values) = (whole.model.name.clone(), whole.model.values.clone());
        let (mut model, mut inputs) = (Model { name, values, ..Model::default() }, Vec::new());
        for &id in read.iter().filter(|id| !made.contains(id)) {
            if self.variable.contains(&id) {
                model.graph.inputs.push(self.port(id)?);
                inputs.push(self.value(id));
            } else {
                model.values[id.0 as usize].constant = Some(self.value(id)?);
            }
        }
        let mut inner: HashSet<_> = read.into_iter().collect();
        for port in &self.graph.outputs {
            inner.remove(&port.value);
        }
        let results = nodes.iter().flat_map(outputs).filter(|id| !inner.contains(id));
        model.graph.outputs = results.map(|id| self.port(id)).collect::<Option<_>>()?;
        model.graph.nodes = nodes;
        let is_sound = !model.graph.outputs.is_empty();
        is_sound.then(|| Case { model: Arc::new(model), inputs, ..whole.clone() })
    }

    fn port(&self, value: ValueId) -> Option<Port> {
        let (model, tensor) = (&self.recording.case.model, self.value(value)?);
        // An input of the model keeps its named sizes, since a fault may need them.
        let input = model.graph.inputs.iter().find(|port| port.value == value);
        let shape = input.and_then(|port| port.declared.shape.clone());
        let shape = shape.unwrap_or_else(|| tensor.shape().iter().map(|&n| Dim::from(n)).collect());
        let declared = Declared { dtype: Some(tensor.dtype()), shape: Some(shape) };
        let name = match model[value].name.as_str() {
            "" => format!("value_{}", value.0),
            name => name.to_owned(),
        };
        Some(Port { name, value, declared, default: None })
    }
}
