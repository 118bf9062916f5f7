//! The executions of source nodes in a run, in the order of the model.

use std::collections::HashMap;

use pellucid_source::{Graph, Model, Node, ValueId};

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

    fn add(&mut self, nodes: &'a [Node], iteration: &[usize], seen: &Values) {
        for node in nodes {
            if let Some(body) = function_body(node) {
                self.add(body, iteration, seen);
                continue;
            }
            for graph in node.subgraphs() {
                if node.op != "If" {
                    self.add_trips(node, graph, iteration, seen);
                } else if ran(graph, iteration, seen) {
                    self.add(&graph.nodes, iteration, seen);
                }
            }
            self.depths.extend(node.outputs.iter().flatten().map(|&id| (id, iteration.len())));
            self.all.push(Step { node, iteration: iteration.to_vec() });
        }
    }

    fn add_trips(&mut self, node: &Node, body: &'a Graph, outer: &[usize], seen: &Values) {
        self.depths.extend(body.inputs.iter().map(|port| (port.value, outer.len() + 1)));
        // A Loop's body takes the trip count first; a Scan's takes its slices last.
        let scanned = node.attributes.int("num_scan_inputs").ok().flatten();
        let states = match scanned {
            Some(count) => 0..body.inputs.len().saturating_sub(count as usize),
            None => 1..body.inputs.len(),
        };
        let batched = scanned.is_some() && node.opset < 9;
        let mut handed: Vec<_> =
            states.clone().map(|index| Some(self.key(node.input(index)?, outer))).collect();
        let trips = (0..).map(|trip| [outer, &[trip]].concat());
        for iteration in trips.take_while(|iteration| !batched && ran(body, iteration, seen)) {
            for (index, from) in states.clone().zip(handed) {
                let input = (body.inputs[index].value, iteration.clone());
                self.carried.extend(from.map(|from| (input, from)));
            }
            self.add(&body.nodes, &iteration, seen);
            handed = body.outputs.iter().map(|p| Some(self.key(p.value, &iteration))).collect();
        }
    }
}

fn ran(graph: &Graph, iteration: &[usize], seen: &Values) -> bool {
    let mut outputs = graph.nodes.iter().flat_map(|node| node.outputs.iter().flatten());
    outputs.any(|&id| seen.contains_key(&(id, iteration.to_vec())))
}
