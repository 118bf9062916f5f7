//! Results that are easy to get silently wrong.

mod nonfinite;
mod prompts;
mod random;
mod sizes;
mod subnormals;
mod sums;

use pellucid::{Graph, GraphBuilder, Model, Options, Tensor, Value};

fn ints(graph: &mut GraphBuilder, numbers: &[i64]) -> Value {
    graph.constant(Tensor::vector(numbers.to_vec()))
}

/// The graph, optimized and not.
fn both_ways(graph: &Graph) -> [Model; 2] {
    [true, false].map(|optimize| Model::new(graph, &Options::new().optimize(optimize)).unwrap())
}
