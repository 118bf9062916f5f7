use pellucid_ir::{Algorithm, Conv, Graph, NodeId, Op};

use crate::pass::only_if;
use crate::pattern::direct_conv;
use crate::{Draft, Outcome, Pass};

pub const PASS: Pass = Pass::new(
    "few-channels",
    "computes as dot products a convolution whose output channels would not fill a vector",
    rule,
);

fn rule(graph: &Graph, id: NodeId) -> Outcome {
    let (conv, shape) = direct_conv(graph, id)?;
    only_if(shape.suits_dots())?;
    let conv = Box::new(Conv { algorithm: Algorithm::Dots, ..conv.clone() });
    Draft::new(graph).finish_with(Op::Conv(conv), &graph[id].inputs)
}
