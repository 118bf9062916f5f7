//! Nothing that is done to a file after loading changes a result.

use std::fs::{self, File};
use std::io::{Cursor, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Barrier, LazyLock};

use pellucid::dump::Dump;
use pellucid::{DType, Error, Graph, GraphBuilder, Level, Limits, Model, Options, Result};
use pellucid::{Run, Tap, Tensor, Tensors, Tracer};
use pellucid_onnx::proto;
use prost::Message;
use serde_json::json;
use tempfile::TempDir;
use zip::write::SimpleFileOptions;

use crate::limits::message;

/// A table that runs read by address, large enough that its file is not read whole.
const TABLE: [usize; 2] = [16_384, 128];
/// A matrix that is packed.
const MATRIX: [usize; 2] = [128, 128];

/// Whole numbers, so that every order of summing gives the same bits.
fn weight(shape: [usize; 2]) -> Tensor {
    let period: Vec<f32> = (0..251).map(|index| (index % 7) as f32 - 2.0).collect();
    let mut elements = period.repeat(shape[0] * shape[1] / period.len() + 1);
    elements.truncate(shape[0] * shape[1]);
    Tensor::new(&shape, elements).unwrap()
}

const ROWS: [i64; 3] = [0, 9_000, 16_383];

fn expected() -> Tensor {
    let (table, matrix) = (weight(TABLE), weight(MATRIX));
    let (table, matrix) = (table.array::<f32>().unwrap(), matrix.array::<f32>().unwrap());
    let sum = |row, column| (0..128).map(|k| table[[row, k]] * matrix[[k, column]]).sum::<f32>();
    let sums = ROWS.iter().flat_map(|&row| (0..128).map(move |column| sum(row as usize, column)));
    Tensor::new(&[3, 128], sums.collect()).unwrap()
}

fn run(model: &Model) -> Result<Tensor> {
    Ok(model.run(&[("rows", &Tensor::vector(ROWS.to_vec()))])?.tensors()[0].clone())
}

static ONNX: LazyLock<proto::Model> = LazyLock::new(|| {
    let mut graph = GraphBuilder::new();
    let rows = graph.input("rows", DType::I64, ["n"]);
    let [table, matrix] = [TABLE, MATRIX].map(|shape| graph.constant(weight(shape)));
    let picked = graph.op("Gather", [table, rows]);
    let y = graph.op("MatMul", [picked, matrix]);
    message(&graph.finish([("y", y)]).unwrap())
});

fn pt2() -> Vec<u8> {
    let meta = |dtype: u8, sizes: &[usize]| {
        let ints = |ints: &[usize]| ints.iter().map(|n| json!({"as_int": n})).collect::<Vec<_>>();
        let strides = [&sizes[1..], &[1]].concat();
        json!({
            "dtype": dtype, "layout": 7, "sizes": ints(sizes), "strides": ints(&strides),
            "storage_offset": {"as_int": 0},
        })
    };
    let tensor = |name| json!({"as_tensor": {"name": name}});
    let node = |name, op: &str, inputs: [(&str, &'static str); 2]| {
        let inputs = inputs.map(|(key, value)| json!({"name": key, "arg": tensor(value)}));
        let target = format!("torch.ops.aten.{op}.default");
        json!({"name": name, "target": target, "inputs": inputs, "outputs": [tensor(name)]})
    };
    let parameter = |name| json!({"parameter": {"arg": {"name": name}, "parameter_name": name}});
    let program = json!({
        "schema_version": {"major": 8, "minor": 0},
        "range_constraints": {},
        "graph_module": {
            "graph": {
                "inputs": (["table", "matrix", "rows"].map(tensor)),
                "outputs": [tensor("y")],
                "nodes": [
                    node("picked", "embedding", [("weight", "table"), ("indices", "rows")]),
                    node("y", "mm", [("self", "picked"), ("mat2", "matrix")]),
                ],
                "tensor_values": {
                    "table": meta(7, &TABLE), "matrix": meta(7, &MATRIX), "rows": meta(5, &[3]),
                    "picked": meta(7, &[3, 128]), "y": meta(7, &[3, 128]),
                },
            },
            "signature": {
                "input_specs": [
                    parameter("table"), parameter("matrix"), {"user_input": {"arg": tensor("rows")}},
                ],
                "output_specs": [{"user_output": {"arg": tensor("y")}}],
            },
        },
    });
    let payload = |name, shape: [usize; 2]| json!({"path_name": name, "use_pickle": false, "tensor_meta": meta(7, &shape)});
    let config = json!({
        "config": {"table": payload("table", TABLE), "matrix": payload("matrix", MATRIX)},
    });
    let mut zip = zip::ZipWriter::new(Cursor::new(Vec::new()));
    let stored = SimpleFileOptions::default().compression_method(zip::CompressionMethod::Stored);
    for (name, bytes) in [
        ("archive_format", &b"pt2"[..]),
        ("models/model.json", program.to_string().as_bytes()),
        ("data/weights/model_weights_config.json", config.to_string().as_bytes()),
        ("data/weights/table", weight(TABLE).bytes()),
        ("data/weights/matrix", weight(MATRIX).bytes()),
    ] {
        zip.start_file(format!("model/{name}"), stored).unwrap();
        zip.write_all(bytes).unwrap();
    }
    zip.finish().unwrap().into_inner()
}

#[derive(Clone, Copy, Debug)]
enum Kind {
    Onnx,
    /// With weights in `float_data`, as `onnx.helper.make_tensor` writes them.
    ListedFloats,
    ExternalData,
    Pt2,
}

const KINDS: [Kind; 4] = [Kind::Onnx, Kind::ListedFloats, Kind::ExternalData, Kind::Pt2];

struct Deployed {
    model: PathBuf,
    weights: PathBuf,
    _folder: TempDir,
}

impl Kind {
    fn deploy(self) -> Deployed {
        let folder = tempfile::tempdir().unwrap();
        let (model, mut onnx) = (folder.path().join("model"), ONNX.clone());
        let (mut weights, mut data) = (model.clone(), Vec::new());
        for tensor in &mut onnx.graph.as_mut().unwrap().initializer {
            match self {
                Self::ExternalData => {
                    let entries = [("location", "data".into()), ("offset", data.len().to_string())];
                    let entry = |(key, value): (&str, String)| proto::Entry {
                        key: key.into(),
                        value: value.into(),
                    };
                    tensor.external_data = entries.map(entry).into();
                    tensor.data_location = proto::EXTERNAL;
                    data.extend_from_slice(&tensor.raw_data.take().unwrap());
                    weights = folder.path().join("data");
                }
                Self::ListedFloats => {
                    let raw = tensor.raw_data.take().unwrap();
                    tensor.float_data =
                        raw.as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes)).collect();
                }
                Self::Onnx | Self::Pt2 => {}
            }
        }
        fs::write(&weights, data).unwrap();
        fs::write(&model, if let Self::Pt2 = self { pt2() } else { onnx.encode_to_vec() }).unwrap();
        Deployed { model, weights, _folder: folder }
    }
}

/// Other bytes under the same size and time, as `cp -p` may leave them.
fn overwrite(path: &Path) {
    let before = path.metadata().unwrap();
    let mut file = File::options().write(true).open(path).unwrap();
    file.write_all(&vec![0x3f; before.len() as usize]).unwrap();
    file.set_modified(before.modified().unwrap()).unwrap();
}

fn truncate(path: &Path) {
    fs::write(path, "").unwrap();
}

fn delete(path: &Path) {
    fs::remove_file(path).unwrap();
}

#[test]
fn runs_on_four_threads_keep_their_bits_whatever_becomes_of_the_file() {
    for kind in KINDS {
        let deployed = kind.deploy();
        let (model, expected) = (Model::load(&deployed.model).unwrap(), expected());
        let (started, done) = (Barrier::new(5), AtomicBool::new(false));
        let serve = || {
            started.wait();
            loop {
                let is_last = done.load(Ordering::SeqCst);
                assert_eq!(run(&model).unwrap(), expected, "{kind:?}");
                if is_last {
                    break;
                }
            }
        };
        std::thread::scope(|scope| {
            (0..4).for_each(|_| drop(scope.spawn(serve)));
            started.wait();
            for harm in [overwrite, truncate, delete] {
                harm(&deployed.weights);
                let result = run(&model);
                if result.as_ref().ok() != Some(&expected) {
                    done.store(true, Ordering::SeqCst);
                    panic!("{kind:?}: {result:?}");
                }
            }
            done.store(true, Ordering::SeqCst);
        });
    }
}

#[test]
fn a_compilation_that_needs_an_overwritten_file_says_so() {
    for kind in KINDS {
        let deployed = kind.deploy();
        let graph = Graph::load(&deployed.model).unwrap();
        let lazy = Options::new().lazy(true).load(&deployed.model).unwrap();
        let rows = Tensor::vector(ROWS.to_vec());
        for harm in [overwrite, truncate] {
            harm(&deployed.weights);
            for error in [
                Model::new(&graph, &Options::new()).unwrap_err(),
                run(&lazy).unwrap_err(),
                graph.interpret(&[("rows", &rows)]).unwrap_err(),
            ] {
                let named = |path: &Path| path.file_name() == deployed.weights.file_name();
                assert!(matches!(&error, Error::Changed { path, .. } if named(path)), "{error}");
            }
            Graph::from_bytes(graph.to_onnx()).unwrap_err();
        }
    }
}

#[test]
fn a_file_that_was_deleted_replaced_or_touched_still_serves() {
    let replace = |path: &Path| {
        fs::write(path.with_extension("new"), "another").unwrap();
        fs::rename(path.with_extension("new"), path).unwrap();
    };
    let touch = |path: &Path| fs::write(path, fs::read(path).unwrap()).unwrap();
    for (kind, change) in KINDS.into_iter().zip([replace, touch, delete, delete]) {
        let deployed = kind.deploy();
        let lazy = Options::new().lazy(true).load(&deployed.model).unwrap();
        change(&deployed.weights);
        assert_eq!(run(&lazy).unwrap(), expected(), "{kind:?}");
    }
}

#[test]
fn a_packed_weight_is_not_held_twice_and_a_tap_does_not_need_it_again() {
    for kind in KINDS {
        let deployed = kind.deploy();
        let model = Model::load(&deployed.model).unwrap();
        overwrite(&deployed.weights);
        let tapped = Run::watched(&[Tap::Exact], |_| {});
        let outputs = model.run_with(&[("rows", &Tensor::vector(ROWS.to_vec()))], tapped).unwrap();
        assert_eq!(outputs.tensors(), [expected()]);

        let weights = model.graph().source().values.iter().filter_map(|v| v.constant.as_ref());
        let matrix = weights.into_iter().find(|weight| weight.shape() == MATRIX).unwrap();
        assert!(!matrix.shared_bytes().is_resident(), "{kind:?}");
    }
}

#[test]
#[allow(unsafe_code)]
fn a_mapped_file_gives_the_same_result() {
    for kind in [Kind::Onnx, Kind::ExternalData, Kind::Pt2] {
        let deployed = kind.deploy();
        // SAFETY: the files are this test's own.
        let graph = unsafe { Graph::load_mapped(&deployed.model, &Limits::default()) }.unwrap();
        assert_eq!(run(&Model::new(&graph, &Options::new()).unwrap()).unwrap(), expected());
    }
}

#[test]
fn tensors_outlive_their_file_and_can_be_written_over_it() {
    let folder = tempfile::tempdir().unwrap();
    for name in ["table.npy", "table.npz", "table.safetensors"] {
        let (path, table) = (folder.path().join(name), [weight(TABLE)]);
        Tensors::from_iter([("table", table[0].clone())]).write(&path).unwrap();
        Tensors::read(&path).unwrap().write(&path).unwrap();
        let read = Tensors::read(&path).unwrap();
        for harm in [overwrite, truncate, delete] {
            harm(&path);
            assert!(read.tensors() == table, "{name}");
        }
    }
}

#[test]
fn a_dump_gives_its_own_tensors_or_an_error() {
    let folder = tempfile::tempdir().unwrap();
    let (path, buffer) = (folder.path().join("a.etdp"), folder.path().join("a.etdp.bin"));
    let model = Model::new(&crate::limits::graph(|g, x| g.op("Neg", [x])), &Options::new());
    let (x, mut tracer) = (Tensor::vector(vec![1.0f32; 2 << 20]), Tracer::new(Level::Outputs));
    let outputs = model.unwrap().run_with(&[("x", &x)], Run::traced(&mut tracer)).unwrap();
    let harms: [(fn(&Path), _); 3] = [(overwrite, false), (truncate, false), (delete, true)];
    for (harm, still_readable) in harms {
        tracer.save(&path).unwrap();
        let dump = Dump::open(&path).unwrap();
        let read = || dump.read(&dump.runs()[0].outputs[0]);
        let earlier = read().unwrap();
        harm(&path);
        harm(&buffer);
        assert!(earlier == outputs.tensors()[0]);
        assert!(read().ok() == still_readable.then_some(earlier));
    }
}
