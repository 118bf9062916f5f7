//! The executions of source nodes in a run, in the order of the model.

use std::collections::HashMap;

use pellucid_reference::eval_operator;
use pellucid_source::{Graph, Limits, Model, Node, ValueId};
use pellucid_tensor::Tensor;

use super::Values;

/// A value, and the trips of the loops around it.
pub type Key = (ValueId, Vec<usize>);

pub struct Step<'a> {
    pub node: &'a Node,
    pub iteration: Vec<usize>,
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
    pub fn new(model: &'a Model, seen: &Values) -> Self {
        let mut steps = Self::default();
        steps.add(&model.graph.nodes, &[], seen);
        steps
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

    pub fn ran(graph: &Graph, iteration: &[usize], seen: &Values) -> bool {
        let mut outputs = graph.nodes.iter().flat_map(|node| node.outputs.iter().flatten());
        outputs.any(|&id| seen.contains_key(&(id, iteration.to_vec())))
    }

    fn add(&mut self, nodes: &'a [Node], iteration: &[usize], seen: &Values) {
        for node in nodes {
            if let Some(body) = function_body(node) {
                self.add(body, iteration, seen);
                continue;
            }
            for graph in node.subgraphs() {
                if node.op != "If" {
                    self.add_trips(node, graph, iteration, seen);
                } else if Self::ran(graph, iteration, seen) {
                    self.add(&graph.nodes, iteration, seen);
                }
            }
            self.depths.extend(node.outputs.iter().flatten().map(|&id| (id, iteration.len())));
            self.all.push(Step { node, iteration: iteration.to_vec() });
        }
    }

    fn add_trips(&mut self, node: &'a Node, body: &'a Graph, outer: &[usize], seen: &Values) {
        self.depths.extend(body.inputs.iter().map(|port| (port.value, outer.len() + 1)));
        // A Loop's body takes the trip count first; a Scan's takes its slices last.
        let scanned = node.attributes.int("num_scan_inputs").ok().flatten();
        let states = match scanned {
            Some(count) => 0..body.inputs.len().saturating_sub(count as usize),
            None => 1..body.inputs.len(),
        };
        // The trips of a Scan of opset 8 repeat for each row of a batch, so it is checked whole.
        if scanned.is_some() && node.opset < 9 {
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
