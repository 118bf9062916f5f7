use pellucid_ir::{Func, Graph, NodeId, Op};

use super::rms_norm::mean;
use crate::pass::require;
use crate::pattern::{Otherwise, fusable, map, near_miss, upstream};
use crate::{Declined, Draft, Outcome, Pass};

pub const PASS: Pass = Pass::new("layer-norm", "recognizes the RMS norm of x - mean(x)", rule);

fn rule(graph: &Graph, id: NodeId) -> Outcome {
    let Op::Normalize { ref axes, center: false, epsilon } = graph[id].op else {
        return Err(Declined::NoMatch);
    };
    let [x, average] = map(graph, graph[id].inputs[0], Func::Sub)?;
    let (averaged, mean_axes) = mean(graph, average).or_explain(|| {
        near_miss(graph, &upstream(graph, average), "what is subtracted is no mean")
    })?;
    require(averaged == x, "the mean is of another value")?;
    require(mean_axes == axes, "the mean and the variance are over different axes")?;
    fusable(graph, &[x], id)?;
    Draft::new(graph).finish_with(Op::Normalize { axes: axes.clone(), center: true, epsilon }, &[x])
}
