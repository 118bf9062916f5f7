use pellucid_ir::{Activations, Blocks, Graph, NodeId, Op};

use crate::Declined::NoMatch;
use crate::constants::views;
use crate::pass::require;
use crate::{Draft, Outcome, Pass};

pub const PASS: Pass = Pass::new(
    "quantize-activations",
    "rounds the left side of a matmul with block-quantized weights to 8 bits, where the model allows",
    rule,
);

fn rule(graph: &Graph, id: NodeId) -> Outcome {
    let node = &graph[id];
    let Op::MatMul { narrow, activations: Activations::MayQuantize } = node.op else {
        return Err(NoMatch);
    };
    let weights = views(graph, node.inputs[1]).last().and_then(|root| graph.encoded(root));
    let in_blocks = weights.is_some_and(|weights| Blocks::of(&weights.encoding).is_some());
    require(in_blocks, "the weights are not constant blocks")?;
    let op = Op::MatMul { narrow, activations: Activations::Quantized };
    Draft::new(graph).finish_with(op, &node.inputs)
}
