use itertools::Itertools;
use pellucid_ir::{Domain, Graph, NodeId, Op};
use pellucid_tensor::Dim;

use crate::Declined::{Because, NoMatch};
use crate::axes::{blocks, inverse, with_rank};
use crate::pass::{only_if, require};
use crate::pattern::has_one_reader;
use crate::{Draft, Outcome, Pass};

pub const PASS: Pass = Pass::new(
    "sink-views",
    "moves a reshape or transpose past an elementwise node, which can then join the kernel before it",
    rule,
);

/// How far back a matmul is looked for.
const LONGEST_EPILOGUE: usize = 16;

fn rule(graph: &Graph, id: NodeId) -> Outcome {
    let node = &graph[id];
    only_if(matches!(node.op, Op::Map(_)))?;
    let separates = |&&view: &&NodeId| {
        matches!(graph[view].op, Op::Reshape(_) | Op::Transpose(_))
            && graph[view].ty.shape == node.ty.shape
            && follows_microkernel(graph, graph[view].inputs[0])
    };
    let &view = node.inputs.iter().rfind(separates).ok_or(NoMatch)?;
    let producer = graph[view].inputs[0];
    // Readers that all get their turn leave no view behind, as in `x * sigmoid(x)`.
    let elementwise = |reader: NodeId| matches!(graph[reader].op, Op::Map(_));
    let alone =
        graph.consumers(view).take(LONGEST_EPILOGUE).all(elementwise) && !graph.is_output(view);
    require(alone || has_one_reader(graph, view), "the view has another reader")?;

    let mut draft = Draft::new(graph);
    let inputs: Vec<_> =
        node.inputs.iter().map(|&x| undo(&mut draft, graph, view, x)).try_collect()?;
    let mapped = draft.add(node.op.clone(), &inputs)?;
    only_if(draft.ty(mapped).shape == graph[producer].ty.shape)?;
    draft.finish_with(graph[view].op.clone(), &[mapped])
}

fn follows_microkernel(graph: &Graph, id: NodeId) -> bool {
    let mut pending = vec![id];
    for _ in 0..LONGEST_EPILOGUE {
        let Some(next) = pending.pop() else { break };
        if matches!(graph[next].op, Op::Map(_)) {
            let full = |&&x: &&NodeId| graph[x].ty.shape == graph[id].ty.shape;
            pending.extend(graph[next].inputs.iter().filter(full));
        } else if Domain::of(graph, next).is_some_and(|domain| domain.anchor.is_some()) {
            return true;
        }
    }
    false
}

/// An operand that broadcasts to the view, as one that broadcasts to the view's operand.
fn undo(draft: &mut Draft, graph: &Graph, view: NodeId, operand: NodeId) -> Outcome<NodeId> {
    let (before, after) = (&graph[graph[view].inputs[0]].ty.shape, &graph[view].ty.shape);
    let shape = with_rank(&graph[operand].ty.shape, after.len());
    if graph[operand].ty.rank() == 0 {
        return Ok(operand);
    }
    match (&graph[view].op, &graph[operand].op) {
        (Op::Transpose(permutation), Op::Transpose(same)) if permutation == same => {
            Ok(graph[operand].inputs[0])
        }
        (Op::Transpose(permutation), _) => {
            let operand = draft.reshape(operand, &shape)?;
            draft.transpose(operand, inverse(permutation))
        }
        (_, Op::Reshape(_)) if shape == *after => draft.reshape(graph[operand].inputs[0], before),
        _ if shape == *after => draft.reshape(operand, before),
        _ => {
            let mut undone = vec![Dim::ONE; before.len()];
            for block in blocks(before, after).ok_or(NoMatch)? {
                match block.to.iter().map(|&axis| shape[axis] == Dim::ONE).all_equal_value() {
                    Ok(true) => {}
                    Ok(false) => block.from.iter().for_each(|&a| undone[a] = before[a].clone()),
                    Err(_) => return Err(Because("an operand broadcasts along part of an axis")),
                }
            }
            let leading = undone.iter().take_while(|size| **size == Dim::ONE).count();
            draft.reshape(operand, &undone[leading..])
        }
    }
}
