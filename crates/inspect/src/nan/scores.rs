//! The scores of attention, which a run never holds. They grow with the square of the length, so
//! they are recomputed only where a fault has come out of them, and a few queries at a time.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::Range;

use pellucid_ir::Location;
use pellucid_reference::Interpreter;
use pellucid_runtime::Error;
use pellucid_source::{Model, Node, ValueId};
use pellucid_tensor::{Tensor, TensorView};

use super::{Fault, Sightings};
use crate::Statistics;

/// The queries whose scores are recomputed together.
const BLOCK: usize = 64;

/// What attention may do to its scores that leaves each query's row to itself.
const ROW_BY_ROW: &[&str] = &[
    "Add",
    "Cast",
    "Div",
    "Equal",
    "Identity",
    "IsNaN",
    "Mul",
    "Not",
    "ReduceMax",
    "ReduceMin",
    "Softmax",
    "Sub",
    "Tanh",
    "Where",
];

pub(super) struct Scores<'a> {
    /// Every node that spells nothing out, in the order of the run.
    nodes: Vec<&'a Node>,
    values: HashSet<ValueId>,
    /// The values that a tap or the model can give.
    located: HashSet<ValueId>,
}

fn inputs(node: &Node) -> impl Iterator<Item = &ValueId> {
    node.inputs.iter().flatten()
}

fn outputs(node: &Node) -> impl Iterator<Item = &ValueId> {
    node.outputs.iter().flatten()
}

impl<'a> Scores<'a> {
    /// What the pass `attention` did away with, and what would be recomputed along with that.
    pub fn of(model: &'a Model, locations: &BTreeMap<ValueId, Location>) -> Self {
        let mut nodes = Vec::new();
        model.graph.nodes.iter().for_each(|node| node.walk(&mut |node| nodes.push(node)));
        nodes.retain(|node| node.expansion.is_none());
        let lost_by = |id: &ValueId| match locations.get(id) {
            Some(Location::Recomputed { pass }) => Some(*pass),
            _ => None,
        };
        // Values with no name have no location either.
        let is_lost = |id: &ValueId| lost_by(id).is_some() || !locations.contains_key(id);

        // An earlier pass may have taken the first steps, such as a scale.
        let mut taken: HashSet<_> =
            locations.keys().filter(|id| lost_by(id) == Some("attention")).collect();
        for node in nodes.iter().rev() {
            if outputs(node).any(|id| taken.contains(id)) {
                taken.extend(inputs(node).filter(|id| is_lost(id)));
            }
        }
        let mut values = HashSet::new();
        for node in &nodes {
            let follows = inputs(node).any(|id| values.contains(id));
            values.extend(outputs(node).filter(|id| taken.contains(id) || follows && is_lost(id)));
        }
        let constants =
            (0..).map(ValueId).zip(&model.values).filter(|(_, value)| value.constant.is_some());
        let located = locations.keys().copied().chain(constants.map(|(id, _)| id)).collect();
        Self { nodes, values, located }
    }

    pub fn contains(&self, id: &ValueId) -> bool {
        self.values.contains(id)
    }

    /// Takes it that each of these values holds the faults of those that it is made from.
    pub fn presume(&self, first: &mut Sightings) {
        for node in &self.nodes {
            for &id in outputs(node).filter(|id| self.contains(id)) {
                for fault in [Fault::NotFinite, Fault::Nan] {
                    let handed = inputs(node).filter_map(|&input| first.get(&(input, fault))).min();
                    first.extend(handed.cloned().map(|iteration| ((id, fault), iteration)));
                }
            }
        }
    }

    /// How to compute those of these values that a node reads.
    pub fn read_by(&self, reader: &Node) -> Recipe<'a> {
        let mut needed: HashSet<_> = reader.dependencies().into_iter().collect();
        needed.retain(|id| self.contains(id));
        let is_computed = |id: &ValueId| self.contains(id) || !self.located.contains(id);
        let mut nodes = Vec::new();
        for &node in self.nodes.iter().rev() {
            if outputs(node).any(|id| needed.contains(id) && is_computed(id)) {
                needed.extend(node.dependencies());
                nodes.push(node);
            }
        }
        nodes.reverse();
        Recipe { nodes, operands: needed.into_iter().filter(|id| !is_computed(id)).collect() }
    }
}

pub(super) struct Recipe<'a> {
    nodes: Vec<&'a Node>,
    /// What a run has to give it.
    pub operands: Vec<ValueId>,
}

impl Recipe<'_> {
    pub fn values(&self) -> impl Iterator<Item = ValueId> {
        self.nodes.iter().flat_map(|node| outputs(node)).copied()
    }

    /// Shows `see` each value, whole or block by block.
    pub fn evaluate(
        &self,
        interpreter: &Interpreter<'_>,
        mut whole: HashMap<ValueId, Tensor>,
        see: &mut dyn FnMut(ValueId, TensorView<'_>),
    ) -> Result<(), Error> {
        let mut evaluate = |node: &Node, value_of: &dyn Fn(ValueId) -> Option<Tensor>| {
            let results = node.outputs.iter().zip(interpreter.eval_node(node, value_of)?);
            let results: Vec<_> = results.filter_map(|(id, result)| id.zip(result)).collect();
            results.iter().for_each(|(id, result)| see(*id, result.view()));
            Ok::<_, Error>(results)
        };
        let (blocked, others) = self.split();
        for node in others {
            whole.extend(evaluate(node, &|id| whole.get(&id).cloned())?);
        }
        let Some(&product) = blocked.first() else { return Ok(()) };
        let queries = product.input(0).and_then(|id| whole.get(&id));
        let count = queries.and_then(row_count).unwrap_or(1).max(1);
        for start in (0..count).step_by(BLOCK) {
            let mut block = HashMap::new();
            for &node in &blocked {
                let is_keys = |id| std::ptr::eq(node, product) && node.input(1) == Some(id);
                let operand = |id| match whole.get(&id)? {
                    tensor if is_keys(id) || row_count(tensor) != Some(count) => {
                        Some(tensor.clone())
                    }
                    tensor => rows(tensor, start..count.min(start + BLOCK)),
                };
                block
                    .extend(evaluate(node, &|id| block.get(&id).cloned().or_else(|| operand(id)))?);
            }
        }
        Ok(())
    }

    /// The product of queries and keys with the nodes that follow from it, if those go row by row,
    /// and all the others.
    fn split(&self) -> (Vec<&Node>, Vec<&Node>) {
        let is_product = |node: &&&Node| node.op == "MatMul" && node.input(0) != node.input(1);
        let product = self.nodes.iter().rfind(is_product);
        let mut following: HashSet<_> =
            product.into_iter().flat_map(|node| outputs(node)).collect();
        let (blocked, others): (Vec<&Node>, _) = self.nodes.iter().partition(|node| {
            let follows = inputs(node).chain(outputs(node)).any(|id| following.contains(id));
            following.extend(outputs(node).filter(|_| follows));
            follows
        });
        match blocked.iter().skip(1).all(|node| ROW_BY_ROW.contains(&node.op.as_str())) {
            true => (blocked, others),
            false => (Vec::new(), self.nodes.clone()),
        }
    }
}

fn row_count(tensor: &Tensor) -> Option<usize> {
    tensor.shape().last_chunk().map(|&[rows, _]| rows)
}

/// Some rows of each matrix in a stack.
fn rows(tensor: &Tensor, range: Range<usize>) -> Option<Tensor> {
    let (stack, &[rows, columns]) = tensor.shape().split_last_chunk()?;
    let row = columns * tensor.dtype().size();
    let matrices = tensor.bytes().chunks_exact((rows * row).max(1));
    let parts: Vec<_> =
        matrices.map(|matrix| &matrix[range.start * row..range.end * row]).collect();
    let shape = [stack, &[range.len(), columns]].concat();
    Tensor::from_bytes(tensor.dtype(), &shape, parts.concat()).ok()
}

/// Those of a whole value, from its blocks'. Each bin of theirs is counted where its middle lies.
pub(super) fn joined(blocks: &[Statistics]) -> Option<Statistics> {
    let (mut all, finite) = match blocks {
        [] | [_] => return blocks.first().cloned(),
        [first, ..] => (first.clone(), |block: &Statistics| block.histogram.iter().sum::<usize>()),
    };
    for block in &blocks[1..] {
        (all.min, all.max) = (all.min.min(block.min), all.max.max(block.max));
        all.sum += block.sum;
        all.nans += block.nans;
        all.infinities += block.infinities;
    }
    let count = blocks.iter().map(finite).sum::<usize>();
    let parts = blocks.iter().filter(|block| finite(block) > 0);
    all.mean = parts.map(|block| block.mean * finite(block) as f64).sum::<f64>() / count as f64;

    let bins = if all.min < all.max { crate::statistics::BINS } else { count.min(1) };
    all.histogram = vec![0; bins];
    for block in blocks {
        let step = (block.max - block.min) / block.histogram.len() as f64;
        for (bin, count) in block.histogram.iter().enumerate() {
            let share = (block.min + (bin as f64 + 0.5) * step - all.min) / (all.max - all.min);
            all.histogram[((share * bins as f64) as usize).min(bins - 1)] += count;
        }
    }
    Some(all)
}
