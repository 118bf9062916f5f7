use pellucid_ir::{Domain, Graph, NodeId, Op};
use pellucid_tensor::DType;

use crate::constants::element_count;
use crate::pass::only_if;
use crate::patch::Edit;
use crate::{Outcome, Pass, Patch};

pub const PASS: Pass = Pass::new(
    "flush-subnormals",
    "lets a matmul, convolution or attention take numbers under 1.2e-38 for zero",
    rule,
);

fn rule(graph: &Graph, id: NodeId) -> Outcome {
    let node = &graph[id];
    let has_microkernel = Domain::of(graph, id).is_some_and(|domain| domain.anchor.is_some());
    only_if(has_microkernel && node.ty.dtype == DType::F32 && !matches!(node.op, Op::Pool(_)))?;
    // With no weights, a subnormal bias would be flushed only if the microkernel clamped it.
    only_if(node.inputs.iter().all(|&x| element_count(graph, x) != Ok(0)))?;
    Ok(Patch(Edit::Mark(|node| node.flushes = true)))
}
