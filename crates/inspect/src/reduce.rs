//! Cutting a failing model down to a few nodes that still fail.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::path::Path;
use std::sync::Arc;

use itertools::Itertools;
use pellucid_source::{Declared, Graph, Model, Node, NodeRef, Port, ValueId};
use pellucid_tensor::{Dim, Tensor};
use serde::Serialize;

use crate::diff::{function_body, values_of};
use crate::text::{at_most, field};
use crate::{Case, InspectError, Inspector, Progress, Tolerance};

/// What is left of a failing model. Its JSON is that of `pellucid reduce --json`.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Reduction {
    /// The nodes that are left, with their handles in the original model.
    pub nodes: Vec<NodeRef>,
    /// How many there were.
    pub original_nodes: usize,
    /// How often the check was made.
    pub trials: usize,
    #[serde(skip)]
    case: Case,
    #[serde(skip)]
    tolerance: Tolerance,
}

impl Reduction {
    /// Writes an ONNX backend-test folder: the model, its inputs, and the reference's outputs.
    pub fn save(&self, folder: impl AsRef<Path>) -> Result<(), InspectError> {
        self.case.save(folder.as_ref(), self.tolerance)
    }
}

impl fmt::Display for Reduction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (left, Self { original_nodes, trials, .. }) = (self.nodes.len(), self);
        writeln!(f, "{left} of {original_nodes} nodes still fail ({trials} trials).")?;
        let nodes = self.nodes.iter().map(NodeRef::to_string).collect();
        f.write_str(&field("nodes", at_most(20, nodes)))
    }
}

/// Removes nodes from `whole` for as long as `fails` holds. A value that a removed node made
/// becomes an input, with its contents in `recorded`, or without that, in the reference's run.
/// `suspect` is the handle of a node where the failure is known to show.
pub fn reduce<E: From<InspectError>>(
    whole: &Case,
    recorded: Option<&Inspector>,
    suspect: Option<u32>,
    tolerance: Tolerance,
    fails: &mut dyn FnMut(&Case) -> Result<bool, E>,
    progress: &mut dyn FnMut(Progress),
) -> Result<Reduction, E> {
    let cutter = Cutter::new(whole, recorded)?;
    let count = cutter.nodes.len();
    let (mut trials, mut verdicts) = (0, HashMap::new());
    let mut still_fails = |kept: &[usize]| -> Result<bool, E> {
        if !verdicts.contains_key(kept) {
            let case = cutter.cut(kept);
            trials += usize::from(case.is_some());
            verdicts.insert(kept.to_vec(), case.as_ref().map_or(Ok(false), &mut *fails)?);
        }
        Ok(verdicts[kept])
    };

    // Small neighbourhoods of the suspect are cheap to try, and usually enough.
    let near = suspect.map(|handle| cutter.ancestors(handle)).unwrap_or_default();
    let sizes = (0..usize::BITS).map(|bit| 1 << bit).take_while(|size| size / 2 < near.len());
    let starts = sizes.map(|size| near.iter().copied().take(size).sorted().collect_vec());
    let mut kept = Vec::new();
    for start in starts.chain([(0..count).collect()]) {
        if still_fails(&start)? {
            kept = start;
            break;
        }
    }

    let mut chunk = kept.len().div_ceil(2);
    while chunk > 0 {
        let (before, mut end) = (kept.len(), kept.len());
        while end > 0 {
            progress(Progress::new("removing nodes", count - kept.len(), count));
            let start = end.saturating_sub(chunk);
            let rest = [&kept[..start], &kept[end..]].concat();
            if still_fails(&rest)? {
                kept = rest;
            }
            end = start;
        }
        // Removing one node may free another that was already tried.
        chunk = if chunk == 1 { usize::from(kept.len() < before) } else { chunk.div_ceil(2) };
    }

    let case = cutter.cut(&kept).ok_or(InspectError::NothingToReduce)?;
    let nodes = case.model.graph.nodes.iter().map(Node::reference).collect();
    Ok(Reduction { nodes, original_nodes: count, trials, case, tolerance })
}

struct Cutter<'a> {
    whole: &'a Case,
    /// Those of the main graph, with the bodies of functions in place of their calls.
    nodes: Vec<&'a Node>,
    values: HashMap<ValueId, Tensor>,
    /// The values that depend on the contents of an input. The others become constants, which
    /// rewrites may need them to be.
    variable: HashSet<ValueId>,
}

fn flatten<'a>(nodes: &'a [Node], flat: &mut Vec<&'a Node>) {
    for node in nodes {
        match function_body(node) {
            Some(body) => flatten(body, flat),
            None => flat.push(node),
        }
    }
}

fn outputs(node: &Node) -> impl Iterator<Item = ValueId> {
    node.outputs.iter().flatten().copied()
}

impl<'a> Cutter<'a> {
    fn new(whole: &'a Case, recorded: Option<&Inspector>) -> Result<Self, InspectError> {
        let Case { model, inputs, .. } = whole;
        let mut nodes = Vec::new();
        flatten(&model.graph.nodes, &mut nodes);

        let mut values = HashMap::new();
        if let Some(recorded) = recorded {
            let all = values_of(recorded, recorded.last_with_tensors()?.1)?.into_iter();
            values.extend(all.map(|((id, _), tensor)| (id, tensor)));
        }
        let mut variable = HashSet::new();
        for (index, port) in model.graph.inputs.iter().enumerate() {
            let fed = inputs.get(index).cloned().flatten();
            variable.extend(fed.is_some().then_some(port.value));
            values.extend(fed.or(port.default.clone()).map(|tensor| (port.value, tensor)));
        }
        for node in &nodes {
            if outputs(node).any(|id| !values.contains_key(&id)) {
                let made = whole.interpreter().eval_node(node, &|id| values.get(&id).cloned())?;
                values.extend(node.outputs.iter().zip(made).filter_map(|(id, t)| id.zip(t)));
            }
            let reads_contents = !["Shape", "Size"].contains(&node.op.as_str());
            if reads_contents && node.dependencies().iter().any(|id| variable.contains(id)) {
                variable.extend(outputs(node));
            }
        }
        Ok(Self { whole, nodes, values, variable })
    }

    /// The node that is or holds `handle`, then those that it depends on, nearest first.
    fn ancestors(&self, handle: u32) -> Vec<usize> {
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
    fn cut(&self, kept: &[usize]) -> Option<Case> {
        let nodes = kept.iter().map(|&index| self.nodes[index].clone()).collect_vec();
        let made: HashSet<_> = nodes.iter().flat_map(outputs).collect();
        let read = nodes.iter().flat_map(Node::dependencies).unique().collect_vec();
        let mut model = Model { graph: Graph::default(), ..Model::clone(&self.whole.model) };
        let mut inputs = Vec::new();
        for &id in read.iter().filter(|id| !made.contains(id)) {
            if self.variable.contains(&id) {
                model.graph.inputs.push(self.port(id)?);
                inputs.push(self.values.get(&id).cloned());
            } else if let Some(tensor) = self.values.get(&id) {
                model.values[id.0 as usize].constant = Some(tensor.clone());
            }
        }
        let mut inner: HashSet<_> = read.into_iter().collect();
        for port in &self.whole.model.graph.outputs {
            inner.remove(&port.value);
        }
        let results = nodes.iter().flat_map(outputs).filter(|id| !inner.contains(id));
        model.graph.outputs = results.map(|id| self.port(id)).collect::<Option<_>>()?;
        model.graph.nodes = nodes;
        (!model.graph.outputs.is_empty()).then(|| Case {
            model: Arc::new(model),
            inputs,
            ..self.whole.clone()
        })
    }

    fn port(&self, value: ValueId) -> Option<Port> {
        let tensor = self.values.get(&value)?;
        let shape = tensor.shape().iter().map(|&size| Dim::from(size)).collect();
        let declared = Declared { dtype: Some(tensor.dtype()), shape: Some(shape) };
        let name = match self.whole.model[value].name.as_str() {
            "" => format!("value_{}", value.0),
            name => name.to_owned(),
        };
        Some(Port { name, value, declared, default: None })
    }
}
