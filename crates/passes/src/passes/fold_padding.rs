use pellucid_ir::{Graph, NodeId, Op};
use pellucid_tensor::Dim;

use crate::Declined::NoMatch;
use crate::constants::{is_finite, splat};
use crate::pass::require;
use crate::pattern::operands;
use crate::weights::decoded;
use crate::{Draft, Outcome, Pass};

pub const PASS: Pass =
    Pass::new("fold-padding", "lets a convolution add the zeros of the Pad before it", rule);

fn rule(graph: &Graph, id: NodeId) -> Outcome {
    let Op::Conv(conv) = &graph[id].op else { return Err(NoMatch) };
    let mut inputs = graph[id].inputs.clone();
    let Op::Pad(pads) = &graph[inputs[0]].op else { return Err(NoMatch) };
    let [x, fill] = operands(graph, inputs[0])?;
    require(splat(graph, fill) == Ok(0.0), "the padding is not zeros")?;
    let none = |pad: &(Dim, Dim)| *pad == (Dim::ZERO, Dim::ZERO);
    require(pads[..2].iter().all(none), "the batch or the channels are padded")?;
    // A convolution may skip its own padding, whereas zero times an infinity is NaN.
    let finite = decoded(graph, inputs[1]).is_ok_and(|weights| is_finite(&weights));
    require(finite, "the weights may not be finite")?;
    let mut conv = conv.clone();
    for (own, (before, after)) in conv.pads.iter_mut().zip(&pads[2..]) {
        *own = (&own.0 + before, &own.1 + after);
    }
    inputs[0] = x;
    Draft::new(graph).finish_with(Op::Conv(conv), &inputs)
}
