//! Runs on one thread, through the public API: single kernels, and whole models with optimization
//! on and off. The zoo's models are among those once `just zoo` has exported them.

use std::path::Path;

use criterion::{Criterion, criterion_group, criterion_main};
use pellucid::{Graph, Model, Options, Tensors, Value};
use pellucid_benches::{Net, graphs, waves};

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

type Workload = (Graph, Tensors);

fn time(criterion: &mut Criterion, name: &str, optimize: bool, load: impl Fn() -> Workload) {
    // A model may be large, so it is loaded only if the filter lets it run.
    let mut loaded = None;
    criterion.bench_function(name, |bencher| {
        let (model, feed) = loaded.get_or_insert_with(|| {
            let (graph, feed) = load();
            (Model::new(&graph, &Options::new().optimize(optimize).threads(1)).unwrap(), feed)
        });
        let inputs = feed.as_inputs();
        bencher.iter(|| model.run(&inputs).unwrap());
    });
}

fn x(shape: &[usize]) -> Tensors {
    Tensors::from_iter([("x", waves(shape, 0, 1.0))])
}

fn kernels(criterion: &mut Criterion) {
    let mut kernel = |name: &str, shape: &[usize], body: fn(&mut Net, Value) -> Value| {
        let load = || (Net::build(shape.iter().copied(), body), x(shape));
        time(criterion, &format!("kernel/{name}"), true, load);
    };
    kernel("add", &[128, 384], |net, x| net.with_weight("Add", x, &[384]));
    kernel("gelu", &[128, 384], Net::gelu);
    kernel("softmax", &[384, 128], |net, x| net.op("Softmax", [x]));
    kernel("layer_norm", &[128, 384], |net, x| net.layer_norm(x, 384));
    kernel("sum", &[128, 384], |net, x| net.op("ReduceSum", [x]));
    kernel("transpose", &[128, 384], |net, x| net.op("Transpose", [x]));
    kernel("matmul", &[128, 384], |net, x| net.linear(x, 384, 1536));
    kernel("matrix_vector", &[1, 1024], |net, x| net.linear(x, 1024, 4096));
    kernel("attention", &[1, 12, 128, 32], |net, x| net.op("Attention", [x, x, x]));
    kernel("conv_3x3", &[1, 64, 56, 56], |net, x| net.convolution(x, 64, 3, 1));
    kernel("conv_1x1", &[1, 256, 14, 14], |net, x| net.convolution(x, 256, 1, 1));
    kernel("depthwise", &[1, 96, 56, 56], |net, x| net.convolution(x, 96, 3, 96));
}

fn models(criterion: &mut Criterion) {
    let mut model = |name: &str, load: &dyn Fn() -> Workload| {
        time(criterion, &format!("model/{name}/on"), true, load);
        time(criterion, &format!("model/{name}/off"), false, load);
    };
    model("digits", &|| {
        let graph = Graph::load(Path::new(ROOT).join("examples/digits/model.onnx")).unwrap();
        (graph, Tensors::from_iter([("image", waves(&[1, 1, 8, 8], 0, 1.0))]))
    });
    model("mlp", &|| (graphs::mlp(3, 64), x(&[1, 64])));
    model("transformer", &|| (graphs::transformer(2, 256), x(&[1, 64, 256])));
    model("resnet", &|| (graphs::resnet(2, 64), x(&[1, 64, 28, 28])));

    for folder in entries(&Path::new(ROOT).join("target/zoo")) {
        for file in entries(&folder) {
            let Some(workload) = name(&file).strip_suffix(".in.npz") else { continue };
            model(&format!("zoo/{}/{workload}", name(&folder)), &|| {
                (Graph::load(folder.join("model.onnx")).unwrap(), Tensors::read(&file).unwrap())
            });
        }
    }
}

/// Nothing if there is no such folder.
fn entries(folder: &Path) -> Vec<std::path::PathBuf> {
    let entries = folder.read_dir().into_iter().flatten();
    let mut paths: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    paths
}

fn name(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

criterion_group!(benches, kernels, models);
criterion_main!(benches);
