//! The graph, and what each node remembers of the source.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Index, IndexMut};

use pellucid_source::{Handle, ValueId};
use pellucid_tensor::{DType, Tensor};
use petgraph::Direction;
use petgraph::stable_graph::{NodeIndex, StableDiGraph};
use petgraph::visit::NodeIndexable;
use smallvec::SmallVec;

use crate::{Check, Encoded, Op, Type, TypeError};

/// The id of a removed node is given to a later one.
pub type NodeId = NodeIndex<u32>;

/// Nodes of a graph that have the same id are computed by one kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct KernelId(pub u32);

#[derive(Clone, Debug)]
pub struct Node {
    pub op: Op,
    /// Mirrored by the graph's edges, so changed only through the graph.
    pub inputs: SmallVec<[NodeId; 3]>,
    pub ty: Type,
    /// The source node that an error here is reported against; none for inputs and weights.
    pub handle: Option<Handle>,
    /// The source nodes whose work it does, in ascending order. They attribute time.
    pub origins: Vec<Handle>,
    /// The source values that are exactly this node's value, shape and all.
    pub values: Vec<ValueId>,
    /// Nodes run in order of position, which is also what puts a symbol's users after the node
    /// that binds it. A node's position is never less than an operand's.
    pub position: u32,
    /// It binds a symbol, so it must run even if nothing reads it.
    pub pinned: bool,
    /// The kernel that it shares, which runs at the position of its last node.
    pub kernel: Option<KernelId>,
    /// Its buffer's axes from outermost to innermost, where that is not the plain order. A reshape
    /// has a buffer only if it has to copy.
    pub layout: Option<Vec<usize>>,
    /// Its microkernel takes subnormal operands and results for zero.
    pub flushes: bool,
    /// It may be computed straight into the buffer of its [first concat](Graph::first_concat).
    pub in_concat: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Graph {
    nodes: StableDiGraph<Node, ()>,
    /// Its `Op::Input` nodes, in the order of the arguments.
    pub inputs: Vec<NodeId>,
    pub outputs: Vec<NodeId>,
    /// Each is tested as soon as its symbols have values, and outlives the node that asked for it.
    pub checks: Vec<(Check, Option<Handle>)>,
    next_position: u32,
}

impl Graph {
    /// Appends a node, and records what must be checked for it at run time.
    pub fn add(
        &mut self,
        op: Op,
        inputs: &[NodeId],
        handle: Option<Handle>,
    ) -> Result<NodeId, TypeError> {
        let (ty, checks) = self.infer(&op, inputs)?;
        self.checks.extend(checks.into_iter().map(|check| (check, handle)));
        let is_input = matches!(op, Op::Input(_));
        let id = self.nodes.add_node(Node {
            pinned: matches!(op, Op::Measure(_)),
            op,
            inputs: inputs.into(),
            ty,
            handle,
            origins: handle.into_iter().collect(),
            values: Vec::new(),
            position: self.next_position,
            kernel: None,
            layout: None,
            flushes: false,
            in_concat: false,
        });
        self.next_position += 1;
        for &input in inputs {
            self.nodes.add_edge(input, id, ());
        }
        self.inputs.extend(is_input.then_some(id));
        Ok(id)
    }

    /// [`Op::infer`] on nodes of this graph.
    pub fn infer(&self, op: &Op, inputs: &[NodeId]) -> Result<(Type, Vec<Check>), TypeError> {
        let operand = |&input: &NodeId| match (op, self[input].op.results()) {
            (Op::Result(index), results) => results?.get(*index),
            (_, Some(_)) => None,
            (_, None) => Some(&self[input].ty),
        };
        let operands: Option<SmallVec<[&Type; 4]>> = inputs.iter().map(operand).collect();
        op.infer(&operands.ok_or(TypeError::Operands {
            expected: "several results to be read one at a time",
            found: Vec::new(),
        })?)
    }

    /// Makes the readers of `old`, the graph's outputs among them, read `new`.
    pub fn replace_uses(&mut self, old: NodeId, new: NodeId) {
        let mut readers = self.nodes.neighbors_directed(old, Direction::Outgoing).detach();
        while let Some((edge, reader)) = readers.next(&self.nodes) {
            self.nodes.remove_edge(edge);
            self.nodes.add_edge(new, reader, ());
            if let Some(input) = self[reader].inputs.iter_mut().find(|input| **input == old) {
                *input = new;
            }
        }
        self.outputs.iter_mut().filter(|output| **output == old).for_each(|output| *output = new);
    }

    /// Gives a node other operands. Its type stays as it is.
    pub fn set_inputs(&mut self, id: NodeId, inputs: &[NodeId]) {
        let mut edges = self.nodes.neighbors_directed(id, Direction::Incoming).detach();
        while let Some(edge) = edges.next_edge(&self.nodes) {
            self.nodes.remove_edge(edge);
        }
        for &input in inputs {
            self.nodes.add_edge(input, id, ());
        }
        self[id].inputs = inputs.into();
    }

    /// Removes a node that nothing reads.
    pub fn remove(&mut self, id: NodeId) -> Option<Node> {
        self.nodes.remove_node(id)
    }

    pub fn contains(&self, id: NodeId) -> bool {
        self.nodes.contains_node(id)
    }

    pub fn len(&self) -> usize {
        self.nodes.node_count()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Greater than the index of every node.
    pub fn id_bound(&self) -> usize {
        self.nodes.node_bound()
    }

    /// Every node, in order of index.
    pub fn ids(&self) -> impl Iterator<Item = NodeId> + '_ {
        self.nodes.node_indices()
    }

    /// The source values that its nodes list, in subgraphs too.
    pub fn exact_values(&self) -> BTreeSet<ValueId> {
        let nodes = || self.nodes.node_weights();
        let nested = nodes().flat_map(|node| node.op.subgraphs()).flat_map(Self::exact_values);
        nodes().flat_map(|node| node.values.iter().copied()).chain(nested).collect()
    }

    /// The nodes that read this one, once for each operand, in no useful order.
    pub fn consumers(&self, id: NodeId) -> impl Iterator<Item = NodeId> + '_ {
        self.nodes.neighbors_directed(id, Direction::Outgoing)
    }

    /// The earliest `Concat` that reads a node, and its axis.
    pub fn first_concat(&self, id: NodeId) -> Option<(NodeId, usize)> {
        let concat = |reader: NodeId| match self[reader].op {
            Op::Concat(axis) => Some((reader, axis)),
            _ => None,
        };
        self.consumers(id).filter_map(concat).min_by_key(|&(reader, _)| self[reader].position)
    }

    pub fn is_output(&self, id: NodeId) -> bool {
        self.outputs.contains(&id)
    }

    pub fn constant(&self, id: NodeId) -> Option<&Tensor> {
        if let Op::Constant(tensor) = &self[id].op { Some(tensor) } else { None }
    }

    /// The node as an encoded constant, if it decodes constants.
    pub fn encoded(&self, id: NodeId) -> Option<Encoded> {
        let Op::Decode(encoding) = &self[id].op else { return None };
        let operands = self[id].inputs.iter().map(|&input| self.constant(input).cloned());
        Some(Encoded { encoding: (**encoding).clone(), operands: operands.collect::<Option<_>>()? })
    }

    pub fn input_types(&self) -> impl Iterator<Item = &Type> {
        self.inputs.iter().map(|&id| &self[id].ty)
    }

    pub fn output_types(&self) -> impl Iterator<Item = &Type> {
        self.outputs.iter().map(|&id| &self[id].ty)
    }

    /// Every node by position and, among equal positions, after its operands.
    pub fn order(&self) -> Vec<NodeId> {
        let mut stack: Vec<_> = self.nodes.node_indices().map(|id| (id, false)).collect();
        stack.sort_unstable_by_key(|&(id, _)| std::cmp::Reverse((self[id].position, id)));
        let mut seen = vec![false; self.id_bound()];
        let mut order = Vec::with_capacity(self.len());
        while let Some((id, operands_done)) = stack.pop() {
            if operands_done {
                order.push(id);
            } else if !std::mem::replace(&mut seen[id.index()], true) {
                stack.push((id, true));
                stack.extend(self[id].inputs.iter().rev().map(|&input| (input, false)));
            }
        }
        order
    }

    /// Gives each node a position of its own, keeping the order, and returns that order.
    pub fn renumber(&mut self) -> Vec<NodeId> {
        let order = self.order();
        for (position, &id) in (0..).zip(&order) {
            self[id].position = position;
        }
        self.next_position = order.len() as u32;
        order
    }
}

impl Index<NodeId> for Graph {
    type Output = Node;

    fn index(&self, id: NodeId) -> &Node {
        &self.nodes[id]
    }
}

impl IndexMut<NodeId> for Graph {
    fn index_mut(&mut self, id: NodeId) -> &mut Node {
        &mut self.nodes[id]
    }
}

/// Where the numbers of a source value can be had.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Location {
    /// Some node lists it in [`Node::values`].
    Exact,
    /// This pass did away with it; it can be computed on the side from the nearest exact values.
    Recomputed { pass: &'static str },
    /// No output depends on it.
    Gone { pass: &'static str, reason: &'static str },
}

/// A whole model.
#[derive(Clone, Debug, Default)]
pub struct Program {
    pub graph: Graph,
    /// One for each source value that was lowered, in subgraphs too.
    pub locations: BTreeMap<ValueId, Location>,
    /// The 16-bit values that are listed by a node in f32, and the dtype that a tap rounds each to.
    pub rounded: BTreeMap<ValueId, DType>,
    /// Why each pass that nearly rewrote a source node did not.
    pub declined: BTreeMap<(&'static str, Handle), &'static str>,
}
