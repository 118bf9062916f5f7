use std::cell::OnceCell;

use pellucid_ir::{Graph, NodeId, Op, Window};
use pellucid_simd::winograd_tile;

use crate::Declined::{Because, NoMatch};
use crate::constants::is_finite;
use crate::pass::{only_if, require};
use crate::sensitivity::Sensitivity;
use crate::weights::decoded;
use crate::{Draft, Outcome, Pass};

pub const PASS: Pass =
    Pass::sweeping("winograd", "computes 3x3 convolutions with fewer multiplications", |_| {
        let sensitivity = OnceCell::new();
        Box::new(move |graph, id| rule(graph, id, &sensitivity))
    });

fn rule(graph: &Graph, id: NodeId, sensitivity: &OnceCell<Sensitivity>) -> Outcome {
    let node = &graph[id];
    let Op::Conv(conv) = &node.op else { return Err(NoMatch) };
    only_if(conv.windows == [Window { size: 3, stride: 1, dilation: 1 }; 2] && conv.groups == 1)?;
    only_if(conv.winograd.is_none())?;
    let weights =
        decoded(graph, node.inputs[1]).or(Err(Because("the weights are not constant")))?;
    let shape = graph[node.inputs[1]].ty.fixed_shape().ok_or(NoMatch)?;
    let (height, width) = (node.ty.shape[2].as_usize(), node.ty.shape[3].as_usize());
    let tile = winograd_tile(shape[1], shape[0], height, width);
    require(tile.is_some(), "the direct algorithm is as fast at these sizes")?;
    require(is_finite(&weights), "a weight is not finite")?;
    sensitivity.get_or_init(|| Sensitivity::of(graph)).tolerates_noise(id)?;
    let mut conv = conv.clone();
    conv.winograd = tile;
    Draft::new(graph).finish_with(Op::Conv(conv), &node.inputs)
}
