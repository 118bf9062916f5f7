use std::cell::OnceCell;

use pellucid_ir::{Algorithm, Conv, Graph, NodeId, Op};
use pellucid_simd::{winograd_line_tile, winograd_tile};

use crate::Declined::Because;
use crate::constants::is_finite;
use crate::pass::{only_if, require};
use crate::pattern::direct_conv;
use crate::sensitivity::Sensitivity;
use crate::weights::decoded;
use crate::{Draft, Outcome, Pass};

pub const PASS: Pass = Pass::sweeping(
    "winograd",
    "computes 3x3, 1-D and other convolutions of stride 1 with fewer multiplications",
    |_| {
        let sensitivity = OnceCell::new();
        Box::new(move |graph, id| rule(graph, id, &sensitivity))
    },
);

fn rule(graph: &Graph, id: NodeId, sensitivity: &OnceCell<Sensitivity>) -> Outcome {
    let (node, (conv, shape)) = (&graph[id], direct_conv(graph, id)?);
    only_if(shape.line_axis().is_some())?;
    let [height, width] = [2, 3].map(|axis| node.ty.shape[axis].as_usize());
    let square = winograd_tile(shape.in_channels, shape.out_channels, height, width);
    let square = square.filter(|_| shape.suits_winograd()).map(Algorithm::Winograd);
    let line = || winograd_line_tile(&shape, [height, width]).map(Algorithm::WinogradLine);
    let algorithm =
        square.or_else(line).ok_or(Because("the direct algorithm is as fast at these sizes"))?;
    let weights =
        decoded(graph, node.inputs[1]).or(Err(Because("the weights are not constant")))?;
    require(is_finite(&weights), "a weight is not finite")?;
    sensitivity.get_or_init(|| Sensitivity::of(graph)).tolerates_noise(id)?;
    let conv = Box::new(Conv { algorithm, ..conv.clone() });
    Draft::new(graph).finish_with(Op::Conv(conv), &node.inputs)
}
