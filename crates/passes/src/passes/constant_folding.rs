use itertools::Itertools;
use pellucid_ir::{Graph, NodeId, Op};
use pellucid_tensor::Tensor;

use crate::Declined::NoMatch;
use crate::constants::{computed, element_count, materialize, stored, views};
use crate::pass::{only_if, require};
use crate::pattern::has_one_reader;
use crate::weights::is_read_as_weights;
use crate::{Draft, Outcome, Pass};

pub const PASS: Pass = Pass::sweeping(
    "constant-folding",
    "computes ahead of the run what depends on constants alone, within a budget",
    |_| {
        let mut budget = BUDGET;
        Box::new(move |graph, id| rule(graph, id, &mut budget))
    },
);

/// A larger view is left as it is: views are free, and weights are packed through them.
const LARGEST_VIEW: usize = 1 << 10;
/// The work in elements for one result, and for all in a graph. A result that takes the place of
/// a weight at least as large is outside of both.
const LARGEST: usize = 1 << 20;
const BUDGET: usize = 1 << 24;

fn rule(graph: &Graph, id: NodeId, budget: &mut usize) -> Outcome {
    let node = &graph[id];
    only_if(!matches!(
        node.op,
        Op::Constant(_)
            | Op::Input(_)
            | Op::Conv(_)
            | Op::IntConv(..)
            | Op::Attention { .. }
            | Op::Splice { .. }
    ))?;
    only_if(node.op.results().is_none())?;
    let weights: Vec<_> = node.inputs.iter().map(|&input| stored(graph, input)).try_collect()?;
    let stays_encoded = matches!(node.op, Op::Decode(_)) && is_read_as_weights(graph, id);
    only_if(!stays_encoded)?;
    let len = element_count(graph, id)?;
    only_if(!node.op.is_view() || len <= LARGEST_VIEW)?;

    let work = work(graph, id, len)?;
    let frees = |(&input, weight): (&NodeId, &&Tensor)| {
        weight.len() >= work && views(graph, input).all(|id| has_one_reader(graph, id))
    };
    let cost = if node.inputs.iter().zip(&weights).any(frees) { 0 } else { work };
    require(cost <= LARGEST.min(*budget), "the result is over the budget for constants")?;
    *budget -= cost;

    let operands: Vec<_> =
        node.inputs.iter().map(|&x| materialize(graph, x, work)).try_collect()?;
    let tensor = computed(node, operands)?;
    let mut draft = Draft::new(graph);
    let constant = draft.constant(tensor);
    Ok(draft.finish(constant))
}

/// About how many elements are touched to compute a result of `len`.
fn work(graph: &Graph, id: NodeId, len: usize) -> Outcome<usize> {
    let node = &graph[id];
    if let (Op::MatMul { .. } | Op::IntMatMul, [left, ..]) = (&node.op, &node.inputs[..]) {
        let depth = graph[*left].ty.shape.last().and_then(|depth| depth.as_usize());
        return Ok(len.saturating_mul(depth.ok_or(NoMatch)?.max(1)));
    }
    // A stored operand that is only picked from is not touched as a whole.
    let picks = node.op.is_view() || matches!(node.op, Op::Gather(_));
    let mut read = node.inputs.iter().filter(|&&x| !picks || graph.constant(x).is_none());
    read.try_fold(len, |most, &input| Ok(most.max(element_count(graph, input)?)))
}
