use std::collections::hash_map::Entry;
use std::hash::{Hash, Hasher};
use std::mem::discriminant;

use pellucid_ir::{Graph, NodeId, Op, Type};
use pellucid_tensor::Tensor;
use rustc_hash::FxHashMap;

use crate::pass::only_if;
use crate::{Declined, Outcome, Pass, Patch};

pub const PASS: Pass = Pass::sweeping(
    "common-subexpressions",
    "computes once what the model computes several times",
    |_| {
        let mut seen = FxHashMap::default();
        Box::new(move |graph, id| rule(graph, id, &mut seen))
    },
);

/// Larger constants are the same only if they are one node.
const LARGEST_COMPARED: usize = 4096;

/// Equal constants count as one operand but stay apart, so that none gets thousands of readers.
#[derive(PartialEq, Eq, Hash)]
enum Operand {
    Node(NodeId),
    /// Tensors compare by their bits: 0 is not -0, and NaN is NaN.
    Small(Tensor),
}

#[derive(PartialEq)]
struct Key {
    op: Op,
    ty: Type,
    operands: Vec<Operand>,
}

/// An operation with a NaN attribute equals nothing, and so is never shared.
impl Eq for Key {}

impl Hash for Key {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (discriminant(&self.op), &self.ty, &self.operands).hash(state);
        // Only these come in thousands that differ in nothing else.
        match &self.op {
            Op::Slice(spans) => spans.hash(state),
            Op::Dims(_, dims) => dims.hash(state),
            Op::Pad(amounts) => amounts.hash(state),
            Op::Result(index) => index.hash(state),
            _ => {}
        }
    }
}

fn rule(graph: &Graph, id: NodeId, seen: &mut FxHashMap<Key, NodeId>) -> Outcome {
    let node = &graph[id];
    only_if(!matches!(node.op, Op::Input(_) | Op::Constant(_)) && node.op.results().is_none())?;
    let operand = |&input: &NodeId| match graph.constant(input) {
        Some(tensor) if tensor.byte_len() <= LARGEST_COMPARED => Operand::Small(tensor.clone()),
        _ => Operand::Node(input),
    };
    let operands: Vec<_> = node.inputs.iter().map(operand).collect();
    match seen.entry(Key { op: node.op.clone(), ty: node.ty.clone(), operands }) {
        Entry::Occupied(earlier) => Ok(Patch::replace_with(*earlier.get())),
        Entry::Vacant(entry) => {
            entry.insert(id);
            Err(Declined::NoMatch)
        }
    }
}
