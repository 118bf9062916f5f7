use pellucid_ir::{Func, Graph, Math, NodeId, Op};

use crate::pass::only_if;
use crate::pattern::{either, fusable, map};
use crate::{Draft, Outcome, Pass};

pub const PASS: Pass = Pass::new("silu", "recognizes x * sigmoid(x)", rule);

fn rule(graph: &Graph, id: NodeId) -> Outcome {
    either(map(graph, id, Func::Mul)?, |x, gate| {
        only_if(map(graph, gate, Func::Math(Math::Sigmoid))? == [x])?;
        fusable(graph, &[x], id)?;
        Draft::new(graph).finish_with(Op::Map(Func::Math(Math::Silu)), &[x])
    })
}
