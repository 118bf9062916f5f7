use itertools::Itertools;
use pellucid_ir::{Graph, NodeId, Op, Span};
use pellucid_tensor::{DType, Dim};

use crate::Declined::NoMatch;
use crate::axes::{blocks, permuted};
use crate::pass::only_if;
use crate::pattern::{Otherwise, has_one_reader, operands, reshaped, transposed};
use crate::{Draft, Outcome, Pass, Patch};

pub const PASS: Pass = Pass::new(
    "views",
    "cancels and combines transposes, reshapes and slices, and drops copies that change nothing",
    rule,
);

fn rule(graph: &Graph, id: NodeId) -> Outcome {
    let node = &graph[id];
    let &x = node.inputs.first().ok_or(NoMatch)?;
    let mut draft = Draft::new(graph);
    let unchanged = || only_if(graph[x].ty == node.ty).map(|()| Patch::replace_with(x));
    let result = match (&node.op, &graph[x].op) {
        (Op::Reshape(shape), Op::Reshape(_)) => draft.reshape(graph[x].inputs[0], shape)?,
        (Op::Reshape(_), _) => return unchanged().otherwise(|| around_transpose(graph, id)),
        (Op::Transpose(outer), Op::Transpose(inner)) => {
            draft.transpose(graph[x].inputs[0], permuted(inner, outer))?
        }
        (Op::Transpose(permutation), _) if permutation.is_sorted() => x,
        (Op::Expand(_), _) => return unchanged(),
        (Op::Slice(spans), _) if is_whole(spans, &graph[x].ty.shape) => x,
        (Op::Slice(outer), Op::Slice(inner)) => {
            let spans = outer.iter().zip(inner).map(|(outer, inner)| Span {
                start: &inner.start + &outer.start * &inner.step,
                step: &outer.step * &inner.step,
                len: outer.len.clone(),
            });
            let spans = spans.collect_vec();
            only_if(spans.iter().all(|span| is_modest(&span.start) && is_modest(&span.step)))?;
            draft.add(Op::Slice(spans), &graph[x].inputs)?
        }
        (Op::Pad(pads), _) if pads.iter().all(|pad| *pad == (Dim::ZERO, Dim::ZERO)) => x,
        (&Op::Concat(axis), _) => return concat(graph, id, axis),
        (&Op::Gather(axis), _) => return gather(graph, id, axis),
        _ => return Err(NoMatch),
    };
    Ok(draft.finish(result))
}

fn is_whole(spans: &[Span], shape: &[Dim]) -> bool {
    spans.iter().zip(shape).all(|(span, size)| *span == Span::new(0, size))
}

/// The start of an empty span and the step of a short one may be anything, and must not overflow.
fn is_modest(dim: &Dim) -> bool {
    let (low, high) = dim.bounds();
    -(1 << 40) < low && high < 1 << 40
}

/// Axes that are merged only to be transposed and reshaped again are transposed as they are.
fn around_transpose(graph: &Graph, id: NodeId) -> Outcome {
    let (merged, permutation) = transposed(graph, reshaped(graph, id)?)?;
    let x = reshaped(graph, merged)?;
    let from = &graph[x].ty.shape;
    let blocks = blocks(from, &graph[merged].ty.shape).ok_or(NoMatch)?;
    only_if(blocks.iter().all(|block| block.to.len() == 1))?;
    let block = |&axis: &usize| blocks.iter().find(|block| block.to == [axis]);
    let mut moved = permutation.iter().filter_map(block).flat_map(|block| &block.from).copied();
    let place = |axis: usize| if from[axis] == Dim::ONE { Some(axis) } else { moved.next() };
    let permutation = (0..from.len()).map(place).collect::<Option<_>>().ok_or(NoMatch)?;

    let mut draft = Draft::new(graph);
    let x = draft.transpose(x, permutation)?;
    let result = draft.reshape(x, &graph[id].ty.shape)?;
    Ok(draft.finish(result))
}

/// Drops empty operands, and takes in those of a concatenation that nothing else reads.
fn concat(graph: &Graph, id: NodeId, axis: usize) -> Outcome {
    /// Without it, a long chain of concatenations would take quadratic time.
    const MOST_TAKEN_IN: usize = 16;
    let mut parts = Vec::new();
    for &part in graph[id].inputs.iter().filter(|&&part| graph[part].ty.shape[axis] != Dim::ZERO) {
        let nested = matches!(graph[part].op, Op::Concat(inner) if inner == axis)
            && graph[part].inputs.len() <= MOST_TAKEN_IN
            && graph.consumers(part).nth(1).is_none()
            && has_one_reader(graph, part);
        if nested { parts.extend(&graph[part].inputs) } else { parts.push(part) }
    }
    match parts[..] {
        [] => Ok(Patch::replace_with(graph[id].inputs[0])),
        [only] => Ok(Patch::replace_with(only)),
        _ if parts[..] == graph[id].inputs[..] => Err(NoMatch),
        _ => Draft::new(graph).finish_with(Op::Concat(axis), &parts),
    }
}

/// Constant indices that step evenly are a slice.
fn gather(graph: &Graph, id: NodeId, axis: usize) -> Outcome {
    let [x, indices] = operands(graph, id)?;
    let shape = &graph[x].ty.shape;
    let indices = graph.constant(indices).ok_or(NoMatch)?.cast(DType::I64);
    let indices = indices.elements::<i64>().or(Err(NoMatch))?;
    let &first = indices.first().ok_or(NoMatch)?;
    let step = indices.get(1).map_or(1, |second| second.saturating_sub(first));
    let even = indices.iter().tuple_windows().all(|(a, b)| b.checked_sub(*a) == Some(step));
    // An index that may be out of range stays with the Gather, which reports it.
    let fewest = shape[axis].bounds().0;
    let range = if first < 0 { -fewest..0 } else { 0..fewest };
    only_if(even && step > 0 && indices.iter().all(|&index| range.contains(&index.into())))?;

    let mut spans = shape.iter().map(|size| Span::new(0, size)).collect_vec();
    let start = if first < 0 { &shape[axis] + first } else { first.into() };
    spans[axis] = Span { start, step: step.into(), len: indices.len().into() };
    let mut draft = Draft::new(graph);
    let slice = draft.add(Op::Slice(spans), &[x])?;
    let result = draft.reshape(slice, &graph[id].ty.shape)?;
    Ok(draft.finish(result))
}
