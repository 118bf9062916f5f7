//! Input past a limit is refused by that limit's name, and a run can always be ended.

use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use pellucid::{DType, Error, Graph, GraphBuilder, Interrupted, Limits, Model, Options, Result};
use pellucid::{Run, Tensor, Tensors, Value};
use pellucid_onnx::proto;
use pellucid_tests::heap;
use prost::Message;

pub fn graph(build: impl FnOnce(&mut GraphBuilder, Value) -> Value) -> Graph {
    let mut graph = GraphBuilder::new();
    let x = graph.input("x", DType::F32, ["n"]);
    let y = build(&mut graph, x);
    graph.finish([("y", y)]).unwrap()
}

pub fn ints(graph: &mut GraphBuilder, numbers: &[i64]) -> Value {
    graph.constant(Tensor::vector(numbers.to_vec()))
}

pub fn message(graph: &Graph) -> proto::Model {
    proto::Model::decode(&graph.to_onnx()[..]).unwrap()
}

fn one() -> Tensor {
    Tensor::vector(vec![1.0f32])
}

fn run(file: &[u8], limits: Limits) -> Result<Tensors> {
    Options::new().limits(limits).load_bytes(file)?.run(&[("x", &one())])
}

#[track_caller]
fn assert_past<T: std::fmt::Debug>(limit: &str, result: Result<T>) {
    assert!(matches!(&result, Err(Error::Limit(error)) if error.name == limit), "{result:?}");
}

fn expanded(graph: &mut GraphBuilder, x: Value, shape: &[i64]) -> Value {
    let shape = ints(graph, shape);
    graph.op("Expand", [x, shape])
}

fn then(graph: &mut GraphBuilder, op: &str, first: impl Fn(&mut GraphBuilder) -> Value) -> Value {
    let operand = first(graph);
    graph.op(op, [operand])
}

pub fn nested(graph: &mut GraphBuilder, x: Value, depth: usize) -> Value {
    if depth == 0 {
        return graph.op("Neg", [x]);
    }
    let yes = graph.subgraph(|graph| [nested(graph, x, depth - 1)]);
    let no = graph.subgraph(|graph| [graph.op("Identity", [x])]);
    let largest = graph.op("ReduceMax", [x]);
    let condition = graph.node("Cast", [largest]).attribute("to", 9).output();
    graph
        .node("If", [condition])
        .attribute("then_branch", yes)
        .attribute("else_branch", no)
        .output()
}

#[test]
fn each_limit_is_named_and_can_be_moved() {
    type Field = fn(&mut Limits) -> &mut usize;
    let cases: [(&str, Field, [usize; 2], Graph); 4] = [
        (
            "nodes",
            |all| &mut all.nodes,
            [4, 5],
            graph(|g, x| (0..5).fold(x, |x, _| g.op("Neg", [x]))),
        ),
        ("rank", |all| &mut all.rank, [6, 7], graph(|g, x| expanded(g, x, &[1; 7]))),
        ("nesting", |all| &mut all.nesting, [2, 3], graph(|g, x| nested(g, x, 3))),
        (
            "run_memory",
            |all| &mut all.run_memory,
            [39_999, 50_000],
            graph(|g, x| expanded(g, x, &[10_000])),
        ),
    ];
    for (name, field, [too_low, enough], graph) in cases {
        let mut limits = Limits::default();
        *field(&mut limits) = too_low;
        assert_past(name, run(&graph.to_onnx(), limits));
        *field(&mut limits) = enough;
        run(&graph.to_onnx(), limits).expect(name);
    }
}

#[test]
fn a_zip_file_is_refused_before_it_expands() {
    let folder = tempfile::tempdir().unwrap();
    let (npy, npz) = (folder.path().join("zeros.npy"), folder.path().join("zeros.npz"));
    Tensors::from_iter([("", Tensor::vector(vec![0u8; 1 << 20]))]).write(&npy).unwrap();
    let mut zip = zip::ZipWriter::new(std::fs::File::create(&npz).unwrap());
    zip.start_file("zeros.npy", zip::write::SimpleFileOptions::default()).unwrap();
    zip.write_all(&std::fs::read(npy).unwrap()).unwrap();
    zip.finish().unwrap();
    assert_eq!(Tensors::read(&npz).unwrap().get("zeros").unwrap().len(), 1 << 20);

    let mut limits = Limits::default();
    limits.zip_expansion = 1000;
    let (result, largest) = heap::largest_request(|| Tensors::read_with(&npz, &limits));
    assert_past("zip_expansion", result);
    assert!(largest < 1 << 20);
    let program = concat!(env!("CARGO_MANIFEST_DIR"), "/../crates/pt2/tests/fixtures/layers.pt2");
    assert_past("zip_expansion", Graph::load_with(program, &limits));
}

#[cfg(unix)]
#[test]
fn a_model_is_read_once_so_it_may_be_a_pipe() {
    let (reader, mut writer) = std::io::pipe().unwrap();
    writer.write_all(&graph(|g, x| g.op("Neg", [x])).to_onnx()).unwrap();
    drop(writer);
    let path = format!("/dev/fd/{}", std::os::fd::AsRawFd::as_raw_fd(&reader));
    assert_eq!(Graph::load(path).unwrap().nodes().len(), 1);
}

#[test]
fn huge_sizes_are_refused_before_anything_is_allocated() {
    // A column of `i32::MAX` floats is within the default limit, and would really be made.
    let mut limits = Limits::default();
    limits.run_memory = 1 << 30;
    for size in [1 << 20, i32::MAX.into(), 1 << 32, 1 << 62, i64::MAX] {
        let sizes = |graph: &mut GraphBuilder| ints(graph, &[size, size]);
        let column = |graph: &mut GraphBuilder, x| expanded(graph, x, &[size, 1]);
        let mut files = [
            graph(|g, x| expanded(g, x, &[size, size])),
            graph(|g, _| then(g, "ConstantOfShape", sizes)),
            graph(|g, x| then(g, "ReduceSum", |g| expanded(g, x, &[size, size]))),
            graph(|g, x| then(g, "NonZero", |g| expanded(g, x, &[size, size]))),
            graph(|g, x| {
                let (a, b) = (column(g, x), expanded(g, x, &[1, size]));
                g.op("MatMul", [a, b])
            }),
            graph(|g, x| {
                let (x, repeats) = (expanded(g, x, &[1, 1]), sizes(g));
                g.op("Tile", [x, repeats])
            }),
            graph(|g, x| {
                let (x, pads) = (expanded(g, x, &[1, 1]), ints(g, &[size; 4]));
                g.op("Pad", [x, pads])
            }),
            graph(|g, _| then(g, "Neg", sizes)),
        ]
        .map(|graph| message(&graph));
        files[7].graph.as_mut().unwrap().initializer[0].dims = vec![size, size];
        for (index, file) in files.iter().enumerate() {
            let (results, largest) = heap::largest_request(|| {
                let graph = Graph::from_bytes_with(file.encode_to_vec(), &limits);
                let interpreted = graph.and_then(|graph| graph.interpret(&[("x", &one())]));
                [run(&file.encode_to_vec(), limits), interpreted]
            });
            for error in results.map(Result::unwrap_err) {
                assert!(!matches!(error, Error::Internal(_)), "{index}, {size}: {error}");
            }
            assert!(largest < 1 << 24, "{index}, {size}: {largest} bytes");
        }
    }
}

fn endless(graph: &mut GraphBuilder, x: Value) -> Value {
    let body = graph.subgraph(|graph| {
        graph.input("trip", DType::I64, [0; 0]);
        let (go, state) =
            (graph.input("go", DType::Bool, [0; 0]), graph.input("x", DType::F32, ["n"]));
        // A loop that changes nothing would be optimized away.
        [go, graph.op("Neg", [state])]
    });
    graph.node("Loop", [None, None, Some(x)]).attribute("body", body).output()
}

/// One kernel that takes hours, in a few megabytes.
fn long_kernel(graph: &mut GraphBuilder, x: Value) -> Value {
    let (wide, last) = (expanded(graph, x, &[1 << 22, 1 << 22]), ints(graph, &[1]));
    graph.op("ReduceSum", [wide, last])
}

/// An operator that is not compiled, and compares each of these boxes with all the others.
fn long_host_kernel(graph: &mut GraphBuilder, x: Value) -> Value {
    let [boxes, scores] = [[1, 1 << 17, 4], [1, 1, 1 << 17]].map(|s| expanded(graph, x, &s));
    let all = ints(graph, &[1 << 17]);
    graph.op("NonMaxSuppression", [boxes, scores, all])
}

#[test]
fn a_deadline_or_a_flag_ends_a_run() {
    let (x, soon) = (one(), || Instant::now() + Duration::from_millis(20));
    let inputs = [("x", &x as _)];
    let result = graph(endless).interpret_with(&inputs, Run::new().deadline(soon()));
    assert!(matches!(result, Err(Error::Interrupted(Interrupted::Deadline))), "{result:?}");
    for (graph, threads) in [
        (graph(endless), 1),
        (graph(long_kernel), 1),
        (graph(long_kernel), 3),
        (graph(long_host_kernel), 1),
    ] {
        let model = Model::new(&graph, &Options::new().threads(threads)).unwrap();
        let result = model.run_with(&inputs, Run::new().deadline(soon()));
        assert!(matches!(result, Err(Error::Interrupted(Interrupted::Deadline))), "{result:?}");

        let flag = Arc::new(AtomicBool::new(false));
        let result = std::thread::scope(|scope| {
            scope.spawn(|| {
                std::thread::sleep(Duration::from_millis(20));
                flag.store(true, Ordering::Relaxed);
            });
            model.run_with(&inputs, Run::new().cancel_on(flag.clone()))
        });
        assert!(matches!(result, Err(Error::Interrupted(Interrupted::Cancelled))), "{result:?}");
    }
}

#[test]
fn a_loop_that_gathers_for_ever_meets_the_limit_on_memory() {
    let graph = graph(|graph, x| {
        let body = graph.subgraph(|graph| {
            graph.input("trip", DType::I64, [0; 0]);
            [graph.input("go", DType::Bool, [0; 0]), expanded(graph, x, &[1000])]
        });
        graph.node("Loop", [None, None]).attribute("body", body).output()
    });
    let mut limits = Limits::default();
    limits.run_memory = 1 << 20;
    assert_past("run_memory", run(&graph.to_onnx(), limits));
    let graph = Graph::from_bytes_with(graph.to_onnx(), &limits).unwrap();
    assert_past("run_memory", graph.interpret(&[("x", &one())]));
}

#[test]
fn memory_that_cannot_be_had_is_an_error_and_the_model_goes_on() {
    let matrix = |g: &mut GraphBuilder, x| {
        let shape = ints(g, &[-1, 256]);
        g.op("Reshape", [x, shape])
    };
    let graphs = [
        graph(|g, x| g.op("Exp", [x])),
        graph(|g, x| nested(g, x, 1)),
        graph(|g, x| g.op("NonZero", [x])),
        graph(|g, x| {
            let square = matrix(g, x);
            g.op("MatMul", [square, square])
        }),
        graph(|g, x| {
            let square = matrix(g, x);
            let bytes = g.node("Cast", [square]).attribute("to", 2).output();
            g.op("MatMulInteger", [bytes, bytes])
        }),
    ];
    let x = Tensor::vector(vec![1.0f32; 1 << 16]);
    for (index, graph) in graphs.iter().enumerate() {
        let compile = || Model::new(graph, &Options::new().threads(1)).unwrap();
        let (expected, model) = (compile().run(&[("x", &x)]).unwrap(), compile());
        let mut failures = 0;
        for ceiling in (14..24).map(|power| 1 << power) {
            match heap::with_ceiling(ceiling, || model.run(&[("x", &x)])) {
                Ok(outputs) => assert_eq!(outputs, expected),
                Err(Error::Memory { .. }) => failures += 1,
                Err(error) => panic!("{index}, {ceiling}: {error}"),
            }
        }
        assert!((1..10).contains(&failures), "{index}: {failures}");
    }
}

#[test]
fn a_compilation_ends_by_the_flag_of_the_run_that_needs_it() {
    let model = Model::new(&graph(|g, x| g.op("Neg", [x])), &Options::new().lazy(true)).unwrap();
    let cancelled = || Run::new().cancel_on(Arc::new(AtomicBool::new(true)));
    for error in [
        model.compile_with(cancelled()).unwrap_err(),
        model.run_with(&[("x", &one())], cancelled()).unwrap_err(),
    ] {
        assert!(matches!(error, Error::Interrupted(Interrupted::Cancelled)), "{error}");
    }
    assert_eq!(model.compilations(), 0);
    assert_eq!(model.run(&[("x", &one())]).unwrap().tensors()[0].to_f64(), [-1.0]);
}

#[test]
fn looking_for_a_nan_does_not_hold_the_scores_of_attention() {
    const LENGTH: usize = 500;
    let mut graph = GraphBuilder::new();
    let [q, k, v] = ["q", "k", "v"].map(|name| graph.input(name, DType::F32, [1, LENGTH, 4]));
    let keys = graph.node("Transpose", [k]).attribute("perm", vec![0i64, 2, 1]).output();
    let scores = graph.node("MatMul", [q, keys]).name("scores").output();
    let scale = graph.constant(Tensor::scalar(0.5f32));
    let scaled = graph.op("Mul", [scores, scale]);
    let weights = graph.op("Softmax", [scaled]);
    let mixed = graph.op("MatMul", [weights, v]);
    let y = graph.node("Sqrt", [mixed]).name("root").output();
    let model = Model::new(&graph.finish([("y", y)]).unwrap(), &Options::new()).unwrap();
    let blamed = |elements: [f32; 3]| {
        let [q, k, v] =
            elements.map(|x| Tensor::new(&[1, LENGTH, 4], vec![x; LENGTH * 4]).unwrap());
        let check = || model.check_nan(&[("q", &q), ("k", &k), ("v", &v)]).unwrap();
        let (origin, largest) = heap::largest_request(check);
        assert!(largest < LENGTH * LENGTH * 4, "{elements:?}: {largest} bytes");
        origin.map(|origin| origin.node.name)
    };
    assert_eq!(blamed([1.0, 1.0, 1.0]), None);
    assert_eq!(blamed([f32::NAN, 1.0, 1.0]), None);
    assert_eq!(blamed([1.0, 1.0, -1.0]).unwrap(), "root");
    assert_eq!(blamed([1e30, 1e30, 1.0]).unwrap(), "scores");

    // One late query overflows, and the report is that of the model which holds all its scores.
    let mut queries = vec![1.0f32; LENGTH * 4];
    queries[490 * 4..][..4].fill(3e38);
    let [q, ones] =
        [queries, vec![1.0; LENGTH * 4]].map(|x| Tensor::new(&[1, LENGTH, 4], x).unwrap());
    let report = |model: &Model| {
        model.check_nan(&[("q", &q), ("k", &ones), ("v", &ones)]).unwrap().unwrap().to_string()
    };
    let plain = Model::new(model.graph(), &Options::new().optimize(false)).unwrap();
    assert_eq!(report(&model), report(&plain));
}
