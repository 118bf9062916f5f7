//! The writer and the reader, against each other, against ExecuTorch's dumps and against damage.

mod earlier;
mod executorch;
mod fuzz;
mod round_trip;
mod sinks;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use pellucid_etdump::manifest::{Kernel, Node, Port, Value};
use pellucid_etdump::{DataSink, Dump, DumpError, Location, Manifest, Writer};
use pellucid_tensor::Tensor;

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name)
}

/// `y = relu(t)` and `t = neg(x)`, in one kernel.
fn manifest() -> Arc<Manifest> {
    let value = |id, name: &str, handle| Value {
        id,
        name: name.to_owned(),
        handle,
        location: Location::Exact,
    };
    let node = |handle, op: &str| Node {
        handle,
        op: op.to_owned(),
        inputs: vec![handle - 1],
        outputs: vec![handle],
        ..Node::default()
    };
    Arc::new(Manifest {
        model: "small".to_owned(),
        nodes: vec![node(1, "Neg"), node(2, "Relu")],
        values: vec![value(0, "x", None), value(1, "t", Some(1)), value(2, "y", Some(2))],
        inputs: vec![Port { name: "x".to_owned(), value: 0 }],
        outputs: vec![Port { name: "y".to_owned(), value: 2 }],
        kernels: vec![Kernel {
            name: "neg+relu".to_owned(),
            handles: vec![1, 2],
            ops: vec!["Neg".to_owned(), "Relu".to_owned()],
            backend: pellucid_etdump::manifest::Backend::Cranelift,
            values: vec![2],
        }],
        ..Manifest::default()
    })
}

/// Records a run in which `t`, `y` and the output all are `tensor`.
fn record(writer: &mut Writer<impl DataSink>, tensor: &Tensor) -> Result<(), DumpError> {
    let start = Instant::now();
    writer.begin_run(&manifest());
    writer.value(1, Some(0), &[], tensor.view())?;
    writer.kernel(0, &[], start, start + Duration::from_nanos(700));
    writer.value(2, Some(0), &[], tensor.view())?;
    writer.end_run(start, start + Duration::from_nanos(900));
    writer.output(0, tensor.view())
}

fn all_tensors(dump: &Dump) -> Result<Vec<Tensor>, DumpError> {
    dump.runs().iter().flat_map(|run| run.tensors()).map(|tensor| dump.read(tensor)).collect()
}

fn ramp(first: f32, len: usize) -> Tensor {
    Tensor::vector((0..len).map(|index| first + index as f32).collect())
}
