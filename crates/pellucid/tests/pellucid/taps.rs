//! What taps show, held to the reference interpreter's values.

use std::collections::BTreeMap;
use std::path::Path;

use pellucid::{DType, Dim, Error, Graph, GraphBuilder, Location, Model, Options, Run, Tap};
use pellucid::{Tensor, Tensors, Value};
use pellucid_reference::Interpreter;

use crate::fixtures::{digit_images, digits, waves};

/// By handle, name and iteration.
pub type Values = BTreeMap<(u32, String, Vec<usize>), Tensor>;

pub fn optimized(graph: &Graph) -> Model {
    Model::new(graph, &Options::new().optimize(true)).unwrap()
}

/// What the taps show, each once, in a run whose outputs have the bits of a plain one.
#[track_caller]
pub fn watch(model: &Model, inputs: &Tensors, taps: &[Tap]) -> Values {
    let mut values = Values::new();
    let run = Run::watched(taps, |value| {
        let key = (value.handle.0, value.name.to_owned(), value.iteration.to_vec());
        assert!(values.insert(key, value.tensor.to_tensor()).is_none(), "{value:?} came twice");
    });
    let outputs = model.run_with(&inputs.as_inputs(), run).unwrap();
    assert_eq!(outputs, model.run(&inputs.as_inputs()).unwrap(), "{taps:?}");
    values
}

fn interpreted(graph: &Graph, inputs: &Tensors) -> Values {
    let (source, mut values) = (graph.source(), Values::new());
    let fed: Vec<_> =
        graph.inputs().iter().map(|port| inputs.get(&port.name).ok().cloned()).collect();
    let run = Interpreter::new(source).run(&fed, &mut |node, id, iteration, tensor| {
        values.insert((node.handle.0, source[id].name.clone(), iteration.to_vec()), tensor.clone());
    });
    run.unwrap();
    values
}

/// The names of the values whose location has this name.
fn located(model: &Model, inputs: &Tensors, location: &str) -> Vec<String> {
    let plan = model.plan_for(&inputs.as_inputs()).unwrap();
    let values = plan.values(&[Tap::All]).unwrap().into_iter();
    values.filter(|value| value.location.name() == location).map(|v| v.name.to_owned()).collect()
}

/// Checks that all taps show what the interpreter computes, no more, and no less but for the dead.
#[track_caller]
fn check_all(model: &Model, inputs: &Tensors) -> Values {
    let (found, gone) = (watch(model, inputs, &[Tap::All]), located(model, inputs, "gone"));
    let mut expected = interpreted(model.graph(), inputs);
    expected.retain(|(_, name, _), _| !gone.contains(name));
    assert_eq!(Vec::from_iter(found.keys()), Vec::from_iter(expected.keys()));
    for ((key, found), expected) in found.iter().zip(expected.values()) {
        assert_eq!((found.dtype(), found.shape()), (expected.dtype(), expected.shape()), "{key:?}");
        for (a, b) in found.to_f64().into_iter().zip(expected.to_f64()) {
            let near = a.total_cmp(&b).is_eq() || (a - b).abs() <= 1e-4 * (1.0 + b.abs());
            assert!(near || a.is_nan() && b.is_nan(), "{key:?}: {a} for {b}");
        }
    }
    found
}

/// Also checks that neither the threads nor the other taps change a bit of any value.
#[track_caller]
fn check(graph: &Graph, inputs: &Tensors) -> Model {
    let compile = |options: Options| Model::new(graph, &options).unwrap();
    check_all(&compile(Options::new().optimize(false)), inputs);
    let [one, two] = [1, 2].map(|count| compile(Options::new().optimize(true).threads(count)));
    let all = check_all(&one, inputs);
    assert_eq!(watch(&two, inputs, &[Tap::All]), all);
    for handle in graph.nodes().iter().map(|node| node.handle.0) {
        let mut expected = all.clone();
        expected.retain(|key, _| key.0 == handle);
        assert_eq!(watch(&two, inputs, &[Tap::Handles(handle..=handle)]), expected);
    }
    one
}

fn named(graph: &mut GraphBuilder, name: &str, op: &str, inputs: &[Value]) -> Value {
    graph.node(op, inputs.iter().copied()).name(name).output()
}

fn names(values: &Values) -> Vec<&str> {
    values.keys().map(|(_, name, _)| &**name).collect()
}

fn x(shape: &[usize]) -> Tensors {
    Tensors::from_iter([("x", waves(shape, 0))])
}

/// `x * sigmoid(x)`, which becomes one operation, and the size of `x`, which becomes none.
fn silu(graph: &mut GraphBuilder, prefix: &str, x: Value) -> Value {
    let sigmoid = named(graph, &format!("{prefix}_sigmoid"), "Sigmoid", &[x]);
    let product = named(graph, &format!("{prefix}_silu"), "Mul", &[x, sigmoid]);
    let shape = named(graph, &format!("{prefix}_shape"), "Shape", &[x]);
    graph.op("Reshape", [product, shape])
}

/// Adds the first two inputs of a Loop's body, and gives the condition.
pub fn loop_ports(graph: &mut GraphBuilder, prefix: &str) -> Value {
    graph.input(&format!("{prefix}_trip"), DType::I64, [0; 0]);
    graph.input(&format!("{prefix}_more"), DType::Bool, [0; 0])
}

/// Runs `body` on a carried vector of three, `trips` times.
pub fn repeat(
    graph: &mut GraphBuilder,
    name: &str,
    (trips, start): (i64, Value),
    body: impl FnOnce(&mut GraphBuilder, Value) -> Value,
) -> Value {
    let body = graph.subgraph(|graph| {
        let more = loop_ports(graph, name);
        let carried = graph.input(&format!("{name}_carried"), DType::F32, [3]);
        [more, body(graph, carried)]
    });
    let trips = graph.constant(Tensor::scalar(trips));
    let node = graph.node("Loop", [Some(trips), None, Some(start)]);
    node.attribute("body", body).name(name).output()
}

fn branch(graph: &mut GraphBuilder, condition: Value, x: Value) -> Value {
    let [yes, no] = ["yes", "no"].map(|name| graph.subgraph(|graph| [silu(graph, name, x)]));
    let node = graph.node("If", [condition]).attribute("then_branch", yes);
    node.attribute("else_branch", no).output()
}

#[test]
fn a_convolutional_network_shows_every_value_in_its_own_layout() {
    let inputs = Tensors::from_iter([("image", digit_images())]);
    let model = check(&digits(), &inputs);
    assert_eq!(located(&model, &inputs, "gone"), [""; 0]);
    assert!(!located(&model, &inputs, "recomputed").is_empty());
}

#[test]
fn values_inside_a_product_s_epilogue_are_exact() {
    let mut graph = GraphBuilder::new();
    let input = graph.input("x", DType::F32, [Dim::from("rows"), 96.into()]);
    let [weights, bias] = [&[96, 37][..], &[37]].map(|shape| graph.constant(waves(shape, 1)));
    let product = named(&mut graph, "product", "MatMul", &[input, weights]);
    let sum = named(&mut graph, "sum", "Add", &[product, bias]);
    let y = named(&mut graph, "y", "Relu", &[sum]);
    let inputs = x(&[131, 96]);
    let model = check(&graph.finish([("y", y)]).unwrap(), &inputs);

    assert_eq!(model.compile().unwrap().unwrap().kernels().len(), 1);
    assert_eq!(names(&watch(&model, &inputs, &[Tap::Kernels])), ["y"]);
    let values = watch(&model, &inputs, &[Tap::Exact]);
    assert_eq!(names(&values), ["product", "sum", "y"]);
    let [product, sum] = [0, 1].map(|at| values.values().nth(at).unwrap().array::<f32>().unwrap());
    assert_eq!(&product + &waves(&[37], 1).array::<f32>().unwrap(), sum);
}

#[test]
fn scores_inside_fused_attention_are_recomputed_and_say_so() {
    let mut graph = GraphBuilder::new();
    let input = graph.input("x", DType::F32, [1, 2, 9, 8]);
    let keys = graph.node("Transpose", [input]).attribute("perm", [0, 1, 3, 2]).output();
    let scores = named(&mut graph, "scores", "MatMul", &[input, keys]);
    let weights = named(&mut graph, "weights", "Softmax", &[scores]);
    let y = named(&mut graph, "y", "MatMul", &[weights, input]);
    let inputs = x(&[1, 2, 9, 8]);
    let model = check(&graph.finish([("y", y)]).unwrap(), &inputs);

    let (taps, mut seen) = ([Tap::Op("Softmax".into())], Vec::new());
    let run = Run::watched(&taps, |value| seen.push(value.location.clone()));
    model.run_with(&inputs.as_inputs(), run).unwrap();
    assert_eq!(seen, [Location::Recomputed { pass: "attention".into() }]);
    assert!(!names(&watch(&model, &inputs, &[Tap::Exact])).contains(&"weights"));
}

#[test]
fn a_node_is_put_down_to_the_kernel_that_does_its_work_and_to_no_other() {
    let mut graph = GraphBuilder::new();
    let mut y = graph.input("x", DType::F32, [1, 2, 9, 8]);
    let mask = graph.constant(waves(&[9, 9], 1));
    for _ in 0..3 {
        let keys = graph.node("Transpose", [y]).attribute("perm", [0, 1, 3, 2]).output();
        let scores = graph.op("MatMul", [y, keys]);
        let masked = graph.op("Add", [scores, mask]);
        let weights = graph.op("Softmax", [masked]);
        let mixed = graph.op("MatMul", [weights, y]);
        let pooled = graph.node("MaxPool", [mixed]).attribute("kernel_shape", [1, 1]).output();
        y = graph.op("Tanh", [pooled]);
    }
    let model = optimized(&graph.finish([("y", y)]).unwrap());
    let kernels = model.compile().unwrap().unwrap().kernels();
    let nodes = model.graph().nodes();
    for product in nodes.iter().filter(|node| node.op == "MatMul") {
        let owners = kernels.iter().filter(|kernel| kernel.handles.contains(&product.handle));
        assert_eq!(owners.count(), 1, "{product:?} in {kernels:#?}");
    }
}

#[test]
fn a_dead_value_is_reported_with_its_pass() {
    let mut graph = GraphBuilder::new();
    let input = graph.input("x", DType::F32, [3]);
    named(&mut graph, "unused", "Exp", &[input]);
    let y = graph.op("Neg", [input]);
    let model = check(&graph.finish([("y", y)]).unwrap(), &x(&[3]));

    let (plan, taps) = (model.compile().unwrap().unwrap(), [Tap::Op("Exp".into())]);
    let [value] = plan.values(&taps).unwrap()[..] else { panic!("expected one value") };
    assert_eq!((value.handle.0, value.name), (1, "unused"));
    assert!(matches!(value.location, Location::Gone { pass, .. } if pass == "dead-code"));
    assert!(watch(&model, &x(&[3]), &taps).is_empty());
}

#[test]
fn only_the_branch_that_is_taken_has_values() {
    let mut graph = GraphBuilder::new();
    let (input, flag) =
        (graph.input("x", DType::F32, ["n"]), graph.input("c", DType::Bool, [0; 0]));
    let y = branch(&mut graph, flag, input);
    let graph = graph.finish([("y", y)]).unwrap();
    for (flag, name) in [(true, "yes_sigmoid"), (false, "no_sigmoid")] {
        let inputs = Tensors::from_iter([("x", waves(&[3], 0)), ("c", Tensor::scalar(flag))]);
        let model = check(&graph, &inputs);
        assert!(located(&model, &inputs, "recomputed").contains(&name.to_owned()));
        assert_eq!(names(&watch(&model, &inputs, &[Tap::Op("Sigmoid".into())])), [name]);
    }
}

#[test]
fn a_branch_that_is_known_ahead_keeps_its_values() {
    let mut graph = GraphBuilder::new();
    let (input, flag) = (graph.input("x", DType::F32, [3]), graph.constant(Tensor::scalar(false)));
    let y = branch(&mut graph, flag, input);
    let model = check(&graph.finish([("y", y)]).unwrap(), &x(&[3]));
    assert_eq!(names(&watch(&model, &x(&[3]), &[Tap::Op("Sigmoid".into())])), ["no_sigmoid"]);
}

#[test]
fn values_in_loops_come_once_for_each_trip() {
    for trips in [0, 3] {
        let mut graph = GraphBuilder::new();
        let input = graph.input("x", DType::F32, [3]);
        let y = repeat(&mut graph, "outer", (trips, input), |graph, outer| {
            let invariant = silu(graph, "invariant", input);
            let inner = repeat(graph, "inner", (2, outer), |graph, inner| {
                let (a, b) = (silu(graph, "own", inner), silu(graph, "captured", outer));
                graph.op("Sub", [a, b])
            });
            let (sum, zero) =
                (graph.op("ReduceSum", [inner]), graph.constant(Tensor::scalar(0f32)));
            let positive = graph.op("Greater", [sum, zero]);
            let chosen = branch(graph, positive, outer);
            graph.op("Sub", [chosen, invariant])
        });
        let model = check(&graph.finish([("y", y)]).unwrap(), &x(&[3]));
        assert_eq!(located(&model, &x(&[3]), "gone"), [""; 0]);
        let own = watch(&model, &x(&[3]), &[Tap::Name("^own_sigmoid$".into())]);
        let expected = (0..trips as usize).flat_map(|trip| [vec![trip, 0], vec![trip, 1]]);
        assert!(own.into_keys().map(|key| key.2).eq(expected));
    }
}

#[test]
fn a_scan_s_values_come_for_each_row() {
    let mut graph = GraphBuilder::new();
    let input = graph.input("x", DType::F32, [4, 3]);
    let body = graph.subgraph(|graph| {
        let row = graph.input("row", DType::F32, [3]);
        [silu(graph, "row", row)]
    });
    let scan = graph.node("Scan", [input]).attribute("num_scan_inputs", 1);
    let y = scan.attribute("body", body).output();
    let model = check(&graph.finish([("y", y)]).unwrap(), &x(&[4, 3]));
    assert_eq!(watch(&model, &x(&[4, 3]), &[Tap::Op("Sigmoid".into())]).len(), 4);
}

#[test]
fn the_body_of_a_loop_that_was_removed_is_gone() {
    let mut graph = GraphBuilder::new();
    let input = graph.input("x", DType::F32, [3]);
    let last = repeat(&mut graph, "last", (2, input), |graph, x| named(graph, "body", "Exp", &[x]));
    let y = graph.op("Shape", [last]);
    let model = check(&graph.finish([("y", y)]).unwrap(), &x(&[3]));
    assert!(located(&model, &x(&[3]), "gone").contains(&"body".to_owned()));
}

#[test]
fn exported_programs_show_the_value_of_each_aten_node() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../pt2/tests/fixtures");
    for name in ["arithmetic", "attention", "control", "in_place", "layers", "movement_core"] {
        let graph = Graph::load(folder.join(format!("{name}.pt2"))).unwrap();
        let eager = Tensors::read(folder.join(format!("{name}.safetensors"))).unwrap();
        let fed = |name: &str| (name.to_owned(), eager.get(name).unwrap().clone());
        let inputs = graph.inputs().iter().map(|port| fed(&port.name)).collect();
        let values = check_all(&optimized(&graph), &inputs);
        assert!(values.len() > graph.outputs().len(), "{name}");
    }
}

#[test]
fn selectors_choose_by_handle_operator_name_and_module() {
    let (model, inputs) = (optimized(&digits()), Tensors::from_iter([("image", digit_images())]));
    let nodes = model.graph().nodes();
    let check = |selectors: &str, chosen: &dyn Fn(&pellucid::Node) -> bool| {
        let taps: Vec<Tap> = selectors.split(' ').map(|text| text.parse().unwrap()).collect();
        assert!(taps.iter().map(Tap::to_string).eq(selectors.split(' ')));
        let expected = Vec::from_iter(nodes.iter().filter(|n| chosen(n)).map(|n| n.handle.0));
        assert!(!expected.is_empty() && expected.len() < nodes.len(), "{selectors}");
        assert_eq!(Vec::from_iter(watch(&model, &inputs, &taps).keys().map(|k| k.0)), expected);
    };
    check("handle:2-4", &|node| (2..=4).contains(&node.handle.0));
    check("op:Conv handle:3-3", &|node| node.op == "Conv" || node.handle.0 == 3);
    check("name:^probabilities$", &|node| node.outputs == ["probabilities"]);
    check("outputs", &|node| node.outputs == ["probabilities"]);
    let module = nodes[0].module.as_ref().unwrap();
    check(&format!("module:^{module}$"), &|node| node.module.as_ref() == Some(module));
    for wrong in ["handle:4-2", "handle:x", "name:(", "Softmax", ""] {
        assert!(wrong.parse::<Tap>().is_err(), "{wrong}");
    }
}

#[test]
fn an_error_in_a_fused_kernel_or_a_loop_names_the_source_node() {
    let mut graph = GraphBuilder::new();
    let (input, at) = (graph.input("x", DType::F32, [3]), graph.input("at", DType::I64, [3]));
    let y = repeat(&mut graph, "loop", (2, input), |graph, x| {
        let picked = named(graph, "pick", "Gather", &[x, at]);
        graph.op("Exp", [picked])
    });
    let model = optimized(&graph.finish([("y", y)]).unwrap());
    let inputs =
        Tensors::from_iter([("x", waves(&[3], 0)), ("at", Tensor::vector(vec![0i64, 7, 1]))]);
    for run in [Run::new(), Run::watched(&[Tap::All], |_| {})] {
        let error = model.run_with(&inputs.as_inputs(), run).unwrap_err();
        assert!(matches!(error, Error::Node { .. }));
        let expected = r#"Gather node "pick" (handle 2): expected an index from -3 to 2, found 7"#;
        assert_eq!(error.to_string(), expected);
    }
}
