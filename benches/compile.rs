//! The time from a graph to native code. Nodes a second stay level if it grows linearly.

use criterion::{BenchmarkId, Criterion, SamplingMode, Throughput};
use criterion::{criterion_group, criterion_main};
use pellucid::{Graph, Model, Options};
use pellucid_benches::graphs;

const NODES: [usize; 3] = [1_000, 3_000, 10_000];

/// Narrow, so that the time is not that of packing weights.
const WIDTH: usize = 16;

fn family(criterion: &mut Criterion, name: &str, make: fn(usize, usize) -> Graph) {
    let mut group = criterion.benchmark_group(format!("compile/{name}"));
    group.sample_size(10).sampling_mode(SamplingMode::Flat);
    let in_a_layer = make(2, WIDTH).nodes().len() - make(1, WIDTH).nodes().len();
    for nodes in NODES {
        let graph = make(nodes.div_ceil(in_a_layer), WIDTH);
        group.throughput(Throughput::Elements(graph.nodes().len() as u64));
        for (setting, optimize) in [("on", true), ("off", false)] {
            let options = Options::new().optimize(optimize).threads(1);
            group.bench_function(BenchmarkId::new(setting, nodes), |bencher| {
                bencher.iter(|| Model::new(&graph, &options).unwrap());
            });
        }
    }
    group.finish();
}

fn compile(criterion: &mut Criterion) {
    family(criterion, "transformer", graphs::transformer);
    family(criterion, "resnet", graphs::resnet);
    family(criterion, "mlp", graphs::mlp);
    family(criterion, "chain", graphs::chain);
    family(criterion, "fan", graphs::fan);
}

criterion_group!(benches, compile);
criterion_main!(benches);
