//! Reading constants, also through views of them.

use pellucid_ir::{Graph, Node, NodeId, Op, evaluate};
use pellucid_tensor::{Element, Tensor, with_element};

use crate::Declined::{Because, NoMatch};
use crate::Outcome;
use crate::pass::only_if;

/// No more views than this are looked through, so that a chain of them takes linear time.
pub const MOST_VIEWS: usize = 8;

/// The node, the view beneath it, and so on down to the first node that is no view.
pub fn views(graph: &Graph, id: NodeId) -> impl Iterator<Item = NodeId> {
    let beneath = |&id: &NodeId| graph[id].op.is_view().then(|| graph[id].inputs[0]);
    std::iter::successors(Some(id), beneath).take(MOST_VIEWS)
}

/// The constant that a node is, or is a view of.
pub fn stored(graph: &Graph, id: NodeId) -> Outcome<&Tensor> {
    views(graph, id).find_map(|id| graph.constant(id)).ok_or(NoMatch)
}

/// The elements of a constant or of a view of one, unless the view spreads them out too far.
pub fn materialize(graph: &Graph, id: NodeId, most_elements: usize) -> Outcome<Tensor> {
    let mut tensor = stored(graph, id)?.clone();
    let most_elements = most_elements.max(tensor.len());
    for &view in views(graph, id).collect::<Vec<_>>().iter().rev().skip(1) {
        only_if(element_count(graph, view)? <= most_elements)?;
        let node = &graph[view];
        tensor = match (&node.op, node.ty.fixed_shape()) {
            (Op::Reshape(_), Some(shape)) => tensor.reshape(&shape).or(Err(NoMatch))?,
            _ => computed(node, vec![tensor]).or(Err(NoMatch))?,
        };
    }
    Ok(tensor)
}

/// What a node makes of constant operands.
pub fn computed(node: &Node, operands: Vec<Tensor>) -> Outcome<Tensor> {
    let (op, ty) = (node.op.clone(), node.ty.clone());
    Tensor::derive(operands, move |operands| {
        let result = evaluate(&op, &operands.iter().collect::<Vec<_>>(), &ty);
        result.or(Err(Because("it fails, which is for the run to report")))?.ok_or(NoMatch)
    })
}

/// The value of a short expression of constants, which need not have been folded yet. None of its
/// nodes may be larger than the result.
pub fn evaluated(graph: &Graph, id: NodeId) -> Outcome<Tensor> {
    fn within(graph: &Graph, id: NodeId, most_elements: usize, depth: usize) -> Outcome<Tensor> {
        if let Some(tensor) = graph.constant(id) {
            return Ok(tensor.load()?);
        }
        only_if(depth > 0 && element_count(graph, id)? <= most_elements)?;
        let operands = graph[id].inputs.iter().map(|&x| within(graph, x, most_elements, depth - 1));
        computed(&graph[id], operands.collect::<Outcome<_>>()?)
    }
    within(graph, id, element_count(graph, id)?, MOST_VIEWS)
}

/// The number of a node's elements, if its sizes are constants.
pub fn element_count(graph: &Graph, id: NodeId) -> Outcome<usize> {
    let mut sizes = graph[id].ty.shape.iter();
    sizes.try_fold(1usize, |count, size| count.checked_mul(size.as_usize()?)).ok_or(NoMatch)
}

/// The one number that all elements of a constant are.
pub fn splat(graph: &Graph, id: NodeId) -> Outcome<f64> {
    let tensor = stored(graph, id)?;
    // The first few elements tell most weights apart.
    only_element(&tensor.load_head()?)?;
    only_element(&tensor.load()?)
}

fn only_element(tensor: &Tensor) -> Outcome<f64> {
    let (first, rest) = tensor.bytes().split_at_checked(tensor.dtype().size()).ok_or(NoMatch)?;
    only_if(tensor.bytes().starts_with(rest))?;
    Ok(with_element!(tensor.dtype(), T => T::read(first).to_f64()))
}

/// Whether an f32 tensor has neither NaN nor an infinity.
pub fn is_finite(tensor: &Tensor) -> bool {
    let Ok(tensor) = tensor.load() else { return false };
    // With no early exit, the loop is vectorized.
    let elements = tensor.bytes().as_chunks().0.iter();
    elements.fold(true, |finite, &bytes| finite & f32::from_le_bytes(bytes).is_finite())
}

/// Whether it is a constant or an expression, which takes no kernel.
pub fn is_literal(op: &Op) -> bool {
    matches!(op, Op::Constant(_) | Op::Dims(..))
}
