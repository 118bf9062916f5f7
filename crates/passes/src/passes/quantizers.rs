use pellucid_ir::{Func, Graph, NodeId, Op};
use pellucid_tensor::{DType, Dim};

use crate::constants::views;
use crate::pass::{only_if, require};
use crate::pattern::{has_one_reader, map};
use crate::{Draft, Outcome, Pass};

pub const PASS: Pass = Pass::new(
    "quantizers",
    "quantizes an integer matmul's activations in wide vectors, where they are in memory anyway",
    rule,
);

/// `cast(round(x / scale) + cast(zero))`, as dynamic quantization has it.
fn rule(graph: &Graph, id: NodeId) -> Outcome {
    let dtype = graph[id].ty.dtype;
    only_if(matches!(dtype, DType::U8 | DType::I8))?;
    let [shifted] = map(graph, id, Func::Cast(dtype))?;
    let [rounded, zero] = map(graph, shifted, Func::Add)?;
    let ([steps], [zero]) =
        (map(graph, rounded, Func::Round)?, map(graph, zero, Func::Cast(DType::F32))?);
    let [x, scale] = map(graph, steps, Func::Div)?;
    let is_one = |id: NodeId| graph[id].ty.shape.iter().all(|len| *len == Dim::ONE);
    only_if(is_one(scale) && is_one(zero) && graph[zero].ty.dtype == dtype)?;
    only_if(graph[x].ty.shape == graph[id].ty.shape && graph[x].ty.rank() > 0)?;
    let multiplies = |reader: NodeId| graph[reader].op == Op::IntMatMul;
    only_if(
        graph
            .consumers(id)
            .any(|reader| multiplies(reader) || graph.consumers(reader).any(multiplies)),
    )?;
    let is_stored = views(graph, x).any(|x| !has_one_reader(graph, x));
    require(is_stored, "it can be part of the kernel that computes its floats")?;

    let mut draft = Draft::new(graph);
    let operands = [x, draft.reshape(scale, &[])?, draft.reshape(zero, &[])?];
    draft.finish_with(Op::Quantize, &operands)
}
