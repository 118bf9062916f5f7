use pellucid_ir::{Contents, Func, Graph, NodeId, Op};
use pellucid_tensor::{DType, Dim};
use rustc_hash::FxHashMap;

use crate::constants::is_literal;
use crate::pass::{Sweep, only_if};
use crate::{Declined, Draft, Outcome, Pass};

pub const PASS: Pass = Pass::sweeping(
    "shape-arithmetic",
    "turns integer arithmetic on sizes into expressions, which take no kernel",
    start,
);

fn start(graph: &Graph) -> Sweep {
    let mut contents = Contents::default();
    let fits = |dim: &Dim| {
        let (low, high) = dim.bounds();
        i64::try_from(low).and(i64::try_from(high)).is_ok()
    };
    let known: FxHashMap<_, _> = graph
        .ids()
        .filter(|&id| !graph[id].ty.dtype.is_float() && graph[id].op.results().is_none())
        .filter(|&id| !graph[id].inputs.is_empty())
        .filter_map(|id| Some((id, contents.of(graph, id)?)))
        .filter(|(_, dims)| dims.iter().all(fits))
        .collect();
    // Only the end of a computation is replaced; the rest goes with it.
    let is_end =
        |id| graph.consumers(id).any(|reader| !known.contains_key(&reader)) || graph.is_output(id);
    let ends = known.iter().filter(|(id, _)| is_end(**id)).map(|(&id, dims)| (id, dims.clone()));
    let mut ends: FxHashMap<_, _> = ends.collect();
    Box::new(move |graph, id| rule(graph, id, ends.remove(&id).ok_or(Declined::NoMatch)?))
}

fn rule(graph: &Graph, id: NodeId, elements: Vec<Dim>) -> Outcome {
    let node = &graph[id];
    let is_cast = matches!(node.op, Op::Map(Func::Cast(_))) && node.ty.dtype != DType::I64;
    only_if(!(is_cast && is_literal(&graph[node.inputs[0]].op)))?;
    let mut draft = Draft::new(graph);
    let shape = node.ty.fixed_shape().ok_or(Declined::NoMatch)?;
    let dims = draft.add(Op::Dims(shape, elements), &[])?;
    match node.ty.dtype {
        DType::I64 => Ok(draft.finish(dims)),
        dtype => draft.finish_with(Op::Map(Func::Cast(dtype)), &[dims]),
    }
}
