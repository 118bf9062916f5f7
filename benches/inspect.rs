//! Opening a dump of 40,000 events, and comparing every value of a run with the reference. The
//! zoo's `resnet18` and `minilm` are among the models once `just zoo` has exported them.

use std::path::Path;

use criterion::{Criterion, criterion_group, criterion_main};
use pellucid::inspect::{Against, Hunt, Inspector};
use pellucid::{Graph, Level, Model, Options, Run, Tensors, Tracer};
use pellucid_benches::{Net, graphs, waves};

const EVENTS: usize = 40_000;

/// Writes runs of 200 small kernels, each with a time and a tensor, until there are enough events.
fn record(path: &Path) {
    let graph = Net::build([1, 64], |net, x| (0..200).fold(x, |x, _| net.op("Tanh", [x])));
    let model = Model::new(&graph, &Options::new().optimize(false).threads(1)).unwrap();
    let (mut tracer, x) = (Tracer::new(Level::Intermediates), waves(&[1, 64], 0, 1.0));
    for _ in 0..EVENTS / 200 {
        model.run_with(&[("x", &x)], Run::traced(&mut tracer)).unwrap();
    }
    tracer.save(path).unwrap();
}

fn dump(criterion: &mut Criterion) {
    let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join("events.etdp");
    record(&path);
    let open = || Inspector::open(&path).unwrap();
    assert!(open().dump().runs().iter().map(|run| run.events.len()).sum::<usize>() >= EVENTS);
    criterion.bench_function("inspect/open", |bencher| bencher.iter(open));
    criterion.bench_function("inspect/summary", |b| b.iter(|| open().summary().unwrap()));
}

fn diff(criterion: &mut Criterion) {
    let mut time = |name: &str, load: &dyn Fn() -> (Graph, Tensors)| {
        criterion.bench_function(&format!("diff/{name}"), |bencher| {
            bencher.iter(|| {
                let (graph, inputs) = load();
                let model = Model::new(&graph, &Options::new().threads(1)).unwrap();
                let mut hunt = Hunt::new(&model, &inputs.as_inputs()).unwrap();
                assert!(hunt.diff(&Against::Reference).unwrap().first_divergence.is_none());
            });
        });
    };
    time("transformer", &|| {
        (graphs::transformer(2, 256), Tensors::from_iter([("x", waves(&[1, 64, 256], 0, 1.0))]))
    });
    for (model, workload) in [("resnet18", "b1"), ("minilm", "b1s128")] {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../target/zoo").join(model);
        if folder.exists() {
            time(&format!("zoo/{model}/{workload}"), &|| {
                let inputs = Tensors::read(folder.join(format!("{workload}.in.npz"))).unwrap();
                (Graph::load(folder.join("model.onnx")).unwrap(), inputs)
            });
        }
    }
}

criterion_group! {
    name = benches;
    config = Criterion::default().sample_size(10);
    targets = dump, diff
}
criterion_main!(benches);
