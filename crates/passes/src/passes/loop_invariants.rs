use itertools::Itertools;
use pellucid_ir::{Graph, Loop, NodeId, Op};

use crate::Declined::NoMatch;
use crate::constants::views;
use crate::pass::only_if;
use crate::patch::Edit;
use crate::{Outcome, Pass, Patch};

pub const PASS: Pass = Pass::new(
    "loop-invariants",
    "stops a loop from carrying what it never changes, and gives its body the constants among that",
    rule,
);

/// A loop's operands, and its body's inputs and outputs, have these before the carried values.
const TRIPS_AND_CONDITION: usize = 2;
const COUNTER: usize = 1;
const CONDITION: usize = 1;

fn rule(graph: &Graph, id: NodeId) -> Outcome {
    let Op::Loop(repeat) = &graph[id].op else { return Err(NoMatch) };
    let (header, operands) = graph[id].inputs.split_at(TRIPS_AND_CONDITION);
    let body = &repeat.body;
    // Each operand, with the body's input for it.
    let passed = operands.iter().copied().zip(body.inputs[COUNTER..].iter().copied()).collect_vec();
    let same_type = |&(outer, inner): &(NodeId, NodeId)| graph[outer].ty == body[inner].ty;
    let is_invariant = |index: usize| {
        body.outputs[CONDITION + index] == passed[index].1
            && same_type(&passed[index])
            && repeat.results[index] == graph[operands[index]].ty
    };
    let (invariant, changing): (Vec<_>, Vec<_>) =
        (0..repeat.carried).partition(|&i| is_invariant(i));
    let read_only = invariant.iter().copied().chain(repeat.carried..passed.len());
    let (constants, arguments): (Vec<_>, Vec<_>) = read_only
        .map(|i| passed[i])
        .partition(|pair| same_type(pair) && is_constant(graph, pair.0));
    only_if(!invariant.is_empty() || !constants.is_empty())?;

    let kept = changing.iter().map(|&index| passed[index]).chain(arguments).collect_vec();
    let mut body = body.clone();
    body.outputs = without(&body.outputs, &invariant, CONDITION);
    body.inputs.splice(COUNTER.., kept.iter().map(|&(_, inner)| inner));
    for (outer, inner) in constants {
        replace_input(&mut body, inner, graph, outer)?;
    }
    put_inputs_first(&mut body);
    let results = without(&repeat.results, &invariant, 0);
    Ok(Patch(Edit::Rebuild {
        op: Op::Loop(Box::new(Loop { body, carried: changing.len(), results })),
        inputs: header.iter().copied().chain(kept.iter().map(|&(outer, _)| outer)).collect(),
        forwarded: invariant.into_iter().map(|index| (index, operands[index])).collect(),
    }))
}

/// The items but for those at `offset` plus each of the ascending `indices`.
fn without<T: Clone>(items: &[T], indices: &[usize], offset: usize) -> Vec<T> {
    let dropped = |at: usize| at >= offset && indices.binary_search(&(at - offset)).is_ok();
    items.iter().enumerate().filter(|&(at, _)| !dropped(at)).map(|(_, item)| item.clone()).collect()
}

/// Whether it is a constant, encoded or not, or a view of one.
fn is_constant(graph: &Graph, id: NodeId) -> bool {
    views(graph, id).any(|id| graph.constant(id).is_some() || graph.encoded(id).is_some())
}

/// Repeats a constant of the outer graph in the body, where it can be folded and packed.
fn replace_input(body: &mut Graph, input: NodeId, outer: &Graph, constant: NodeId) -> Outcome<()> {
    let copy = copy_into(body, body[input].position, outer, constant)?;
    body.replace_uses(input, copy);
    body[copy].values = body.remove(input).map(|input| input.values).unwrap_or_default();
    Ok(())
}

fn copy_into(body: &mut Graph, position: u32, outer: &Graph, id: NodeId) -> Outcome<NodeId> {
    let node = &outer[id];
    let inputs: Vec<_> =
        node.inputs.iter().map(|&input| copy_into(body, position, outer, input)).try_collect()?;
    let copy = body.add(node.op.clone(), &inputs, node.handle).or(Err(NoMatch))?;
    body[copy].position = position;
    Ok(copy)
}

/// The text form gives the order of the inputs by their positions.
fn put_inputs_first(body: &mut Graph) {
    let count = body.inputs.len() as u32;
    body.ids().collect_vec().into_iter().for_each(|id| body[id].position += count);
    (0..).zip(body.inputs.clone()).for_each(|(position, id)| body[id].position = position);
    body.renumber();
}
