use pellucid_ir::{Graph, NodeId, Op};
use pellucid_tensor::Dim;

use crate::Declined::NoMatch;
use crate::axes::with_rank;
use crate::pass::{only_if, require};
use crate::pattern::{Otherwise, reshaped, transposed};
use crate::{Draft, Outcome, Pass};

pub const PASS: Pass = Pass::new(
    "grouped-heads",
    "lets heads of attention share their keys and values, in place of copies of them",
    rule,
);

fn rule(graph: &Graph, id: NodeId) -> Outcome {
    let node = &graph[id];
    let (Op::Attention { .. }, &[q, k, v, ref for_queries @ ..]) = (&node.op, &node.inputs[..])
    else {
        return Err(NoMatch);
    };
    let ((k, split), (v, v_split)) = (repeated(graph, k)?, repeated(graph, v)?);
    require(split == v_split, "keys and values are grouped differently")?;
    let rank = node.ty.rank();
    only_if(rank >= 3 && graph[k].ty.rank() == rank + 1 && graph[v].ty.rank() == rank + 1)?;

    let mut draft = Draft::new(graph);
    let mut split_heads = |x: NodeId| {
        let mut shape = with_rank(&graph[x].ty.shape, rank);
        let sizes = if shape[rank - 3] == Dim::ONE { [Dim::ONE, Dim::ONE] } else { split.clone() };
        shape.splice(rank - 3..rank - 2, sizes);
        draft.reshape(x, &shape)
    };
    let q = split_heads(q)?;
    let for_queries = for_queries.iter().map(|&x| split_heads(x)).collect::<Outcome<Vec<_>>>()?;
    let mut inputs = vec![q];
    for expanded in [k, v] {
        let mut shape = graph[expanded].ty.shape.clone();
        shape[rank - 2] = Dim::ONE;
        inputs.push(draft.expand(graph[expanded].inputs[0], &shape)?);
    }
    inputs.extend(for_queries);
    let grouped = draft.add(node.op.clone(), &inputs)?;
    draft.finish_with(Op::Reshape(node.ty.shape.clone()), &[grouped])
}

/// Of `[.., heads, 1, t, d]` that is expanded to `[.., heads, group, t, d]` and reshaped to
/// `[.., heads * group, t, d]`: the expansion, and `[heads, group]`.
fn repeated(graph: &Graph, id: NodeId) -> Outcome<(NodeId, [Dim; 2])> {
    // PyTorch transposes keys before it merges their heads, and attention takes them back.
    let merged_across = || swapped(graph, reshaped(graph, swapped(graph, id)?)?);
    let expanded = reshaped(graph, id).otherwise(merged_across)?;
    let Op::Expand(shape) = &graph[expanded].op else { return Err(NoMatch) };
    let [batch @ .., heads, group, t, d] = &shape[..] else { return Err(NoMatch) };
    let original = with_rank(&graph[graph[expanded].inputs[0]].ty.shape, shape.len());
    only_if(original[shape.len() - 3] == Dim::ONE)?;
    let merged = [batch, &[heads * group, t.clone(), d.clone()]].concat();
    require(graph[id].ty.shape == merged, "the repeats are not merged into the heads")?;
    Ok((expanded, [heads.clone(), group.clone()]))
}

/// The operand of a transpose of the last two axes.
fn swapped(graph: &Graph, id: NodeId) -> Outcome<NodeId> {
    let (x, [stack @ .., a, b]) = transposed(graph, id)? else { return Err(NoMatch) };
    only_if(stack.is_sorted() && [*a, *b] == [stack.len() + 1, stack.len()]).map(|()| x)
}
