//! The executions of source nodes in a run, in the order of the model.

use std::collections::HashMap;

use pellucid_reference::eval_operator;
use pellucid_source::{Graph, Limits, Model, Node, ValueId};
use pellucid_tensor::Tensor;

use crate::store::{Key, Store};

pub struct Step<'a> {
    pub node: &'a Node,
    pub iteration: Vec<usize>,
    /// The values that its outputs are made from: those that it reads, and what its subgraphs gave.
    pub sources: Vec<Key>,
    /// Whether it is in a subgraph. The node that holds that comes after it.
    pub nested: bool,
}

impl Step<'_> {
    pub fn made(&self) -> impl Iterator<Item = Key> {
        self.node.outputs.iter().flatten().map(|&id| (id, self.iteration.clone()))
    }
}

#[derive(Default)]
pub struct Steps<'a> {
    pub all: Vec<Step<'a>>,
    /// How many loops are around each value that has any.
    depths: HashMap<ValueId, usize>,
    /// The value that a loop hands to an input of its body.
    carried: HashMap<Key, Key>,
    /// The other inputs of bodies.
    handed: HashMap<Key, Handed<'a>>,
}

/// An input of a loop's body that no node outputs.
enum Handed<'a> {
    /// The number of the trip, or the condition that a Loop starts with.
    Scalar(Tensor),
    Slice {
        scan: &'a Node,
        of: Key,
        axis: i64,
        index: i64,
    },
}

/// The body of a function, whose nodes have handles of their own.
pub fn function_body(node: &Node) -> Option<&[Node]> {
    node.expansion.as_deref().filter(|body| body.iter().any(|inner| inner.handle != node.handle))
}

impl<'a> Steps<'a> {
    /// `seen` tells which branches were taken, and how often loops went round.
    pub fn new(model: &'a Model, seen: &Store) -> Self {
        let mut steps = Self::default();
        steps.add(&model.graph.nodes, &[], seen);
        steps
    }

    /// Each value that is made, with its step.
    pub fn values(&self) -> impl Iterator<Item = (&Step<'a>, Key)> {
        self.all.iter().flat_map(|step| step.made().map(move |key| (step, key)))
    }

    /// Where a value that is read during `iteration` was made.
    pub fn key(&self, id: ValueId, iteration: &[usize]) -> Key {
        let depth = self.depths.get(&id).map_or(0, |&depth| depth.min(iteration.len()));
        let key = (id, iteration[..depth].to_vec());
        self.carried.get(&key).cloned().unwrap_or(key)
    }

    /// An input of a loop's body that the loop itself makes from the values around it.
    pub fn handed_in(&self, key: &Key, value: &dyn Fn(&Key) -> Option<Tensor>) -> Option<Tensor> {
        match self.handed.get(key)? {
            Handed::Scalar(tensor) => Some(tensor.clone()),
            Handed::Slice { scan, of, axis, index } => {
                let mut gather = Node::new(scan.handle, "Gather", scan.opset, &[of.0; 2], &[key.0]);
                gather.attributes.0.insert("axis".into(), (*axis).into());
                let inputs = [value(of), Some(Tensor::scalar(*index))];
                eval_operator(&gather, &inputs, &Limits::default()).ok()?.pop()
            }
        }
    }

    pub fn ran(graph: &Graph, iteration: &[usize], seen: &Store) -> bool {
        let mut outputs = graph.nodes.iter().flat_map(|node| node.outputs.iter().flatten());
        outputs.any(|&id| seen.contains(&(id, iteration.to_vec())))
    }

    fn add(&mut self, nodes: &'a [Node], iteration: &[usize], seen: &Store) {
        for node in nodes {
            if let Some(body) = function_body(node) {
                self.add(body, iteration, seen);
                continue;
            }
            let read = node.dependencies().into_iter().map(|id| self.key(id, iteration));
            let (mut sources, first_inner): (Vec<_>, _) = (read.collect(), self.all.len());
            for graph in node.subgraphs() {
                if node.op != "If" {
                    self.add_trips(node, graph, iteration, seen);
                } else if Self::ran(graph, iteration, seen) {
                    self.add(&graph.nodes, iteration, seen);
                }
                let is_result = |key: &Key| graph.outputs.iter().any(|port| port.value == key.0);
                sources
                    .extend(self.all[first_inner..].iter().flat_map(Step::made).filter(is_result));
            }
            self.all[first_inner..].iter_mut().for_each(|step| step.nested = true);
            self.depths.extend(node.outputs.iter().flatten().map(|&id| (id, iteration.len())));
            self.all.push(Step { node, iteration: iteration.to_vec(), sources, nested: false });
        }
    }

    fn add_trips(&mut self, node: &'a Node, body: &'a Graph, outer: &[usize], seen: &Store) {
        self.depths.extend(body.inputs.iter().map(|port| (port.value, outer.len() + 1)));
        // A Loop's body takes the trip count first; a Scan's takes its slices last.
        let scanned = node.attributes.int("num_scan_inputs").ok().flatten();
        let states = match scanned {
            Some(count) => 0..body.inputs.len().saturating_sub(count as usize),
            None => 1..body.inputs.len(),
        };
        // The trips of a Scan of opset 8 repeat for each row of a batch, so it is checked whole.
        // So is a SequenceMap, whose body takes neither a count nor slices.
        if scanned.is_some() && node.opset < 9 || node.op == "SequenceMap" {
            return;
        }
        let operand = |this: &Self, index| Some(this.key(node.input(index)?, outer));
        let mut carried: Vec<_> = (0..body.inputs.len()).map(|i| operand(self, i)).collect();
        for trip in 0.. {
            let iteration = [outer, &[trip]].concat();
            if !Self::ran(body, &iteration, seen) {
                break;
            }
            for (index, port) in body.inputs.iter().enumerate() {
                let key = (port.value, iteration.clone());
                let handed = match carried[index].clone() {
                    _ if index < states.start => Handed::Scalar(Tensor::scalar(trip as i64)),
                    Some(of) if index >= states.end => slice(node, of, index - states.end, trip),
                    Some(from) => {
                        self.carried.insert(key, from);
                        continue;
                    }
                    None => Handed::Scalar(Tensor::scalar(true)),
                };
                self.handed.insert(key, handed);
            }
            self.add(&body.nodes, &iteration, seen);
            for (index, port) in states.clone().zip(&body.outputs) {
                carried[index] = Some(self.key(port.value, &iteration));
            }
        }
    }
}

/// What a Scan takes from scanned input `number` in one trip.
fn slice(scan: &Node, of: Key, number: usize, trip: usize) -> Handed<'_> {
    let entry = |name| scan.attributes.ints(name).ok()??.get(number).copied();
    let backwards = entry("scan_input_directions").is_some_and(|direction| direction != 0);
    let index = if backwards { -1 - trip as i64 } else { trip as i64 };
    Handed::Slice { scan, of, axis: entry("scan_input_axes").unwrap_or(0), index }
}
