use pellucid_ir::{Func, Graph, Math, NodeId, Op, Reduction};
use pellucid_tensor::Dim;

use crate::Declined::NoMatch;
use crate::axes::with_rank;
use crate::pass::{only_if, require};
use crate::pattern::{either, has_one_reader, operands};
use crate::{Draft, Outcome, Pass};

pub const PASS: Pass = Pass::new(
    "reduce-first",
    "takes a maximum or minimum before the rising functions of its operand, such as a sigmoid",
    rule,
);

/// How many nodes back it looks.
const DEEPEST: usize = 4;

fn rule(graph: &Graph, id: NodeId) -> Outcome {
    let Op::Reduce(Reduction::Max | Reduction::Min, axes) = &graph[id].op else {
        return Err(NoMatch);
    };
    let outermost = graph[id].inputs[0];
    let mut chain = vec![outermost, rises_with(graph, outermost, axes)?];
    while let Ok(x) = rises_with(graph, chain[chain.len() - 1], axes)
        && chain.len() <= DEEPEST
    {
        chain.push(x);
    }
    let filled = |&axis: &usize| graph[outermost].ty.shape[axis].bounds().0 > 0;
    require(axes.iter().all(filled), "an axis may be empty")?;

    let mut draft = Draft::new(graph);
    let mut result = draft.add(graph[id].op.clone(), &chain[chain.len() - 1..])?;
    for &[function, x] in chain.array_windows().rev() {
        let inputs = graph[function].inputs.iter();
        let inputs: Vec<_> = inputs.map(|&input| if input == x { result } else { input }).collect();
        result = draft.add(graph[function].op.clone(), &inputs)?;
    }
    Ok(draft.finish(result))
}

/// The one operand that changes along `axes`, if the node never falls as it rises, and is NaN for
/// just its NaN or else all along the axes.
fn rises_with(graph: &Graph, id: NodeId, axes: &[usize]) -> Outcome<NodeId> {
    use Math::*;
    let node = &graph[id];
    let x = match node.op {
        Op::Map(Func::Math(Exp | Tanh | Sigmoid | Erf)) => node.inputs[0],
        Op::Map(Func::Sqrt | Func::Math(Log)) => {
            require(is_fraction(graph, node.inputs[0], DEEPEST), "its operand may be negative")?;
            node.inputs[0]
        }
        Op::Map(Func::Mul) => either(operands(graph, id)?, |x, factor| {
            let shape = with_rank(&graph[factor].ty.shape, node.ty.rank());
            only_if(graph[x].ty == node.ty && axes.iter().all(|&axis| shape[axis] == Dim::ONE))?;
            require(is_fraction(graph, id, DEEPEST), "a factor may be negative or infinite")?;
            Ok(x)
        })?,
        _ => return Err(NoMatch),
    };
    require(has_one_reader(graph, id), "all of the function's results are needed").map(|()| x)
}

/// Whether each element is NaN, or from 0 to 1.
fn is_fraction(graph: &Graph, id: NodeId, depth: usize) -> bool {
    match graph[id].op {
        Op::Map(Func::Math(Math::Sigmoid)) | Op::Softmax(_) => true,
        Op::Map(Func::Mul | Func::Sqrt) | Op::Slice(_) if depth > 0 => {
            graph[id].inputs.iter().all(|&x| is_fraction(graph, x, depth - 1))
        }
        _ => false,
    }
}
