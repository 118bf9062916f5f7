use pellucid_ir::{Algorithm, Conv, Graph, NodeId, Op};
use pellucid_simd::{Width, narrowest_of};
use pellucid_tensor::DType;

use crate::constants::stored;
use crate::pass::{only_if, require};
use crate::{Declined, Draft, Outcome, Pass};

pub const PASS: Pass =
    Pass::new("narrow-weights", "keeps large weights in 16 bits where that loses no bit", rule);

/// Weights with fewer bytes stay in the cache, where widening them only costs.
const SMALLEST: usize = 256 << 10;

fn rule(graph: &Graph, id: NodeId) -> Outcome {
    let node = &graph[id];
    let op = match &node.op {
        &Op::MatMul { narrow: false, activations } => Op::MatMul { narrow: true, activations },
        Op::Conv(conv) if !conv.narrow && conv.algorithm == Algorithm::Direct => {
            Op::Conv(Box::new(Conv { narrow: true, ..Conv::clone(conv) }))
        }
        _ => return Err(Declined::NoMatch),
    };
    let weights = stored(graph, node.inputs[1])?;
    only_if(weights.dtype() == DType::F32)?;
    only_if(weights.byte_len() >= SMALLEST)?;
    // All of them are looked at when they are packed.
    let sample = weights.load_head()?;
    require(narrowest_of(sample.bytes()) != Width::F32, "the weights need all their bits")?;
    Draft::new(graph).finish_with(op, &node.inputs)
}
