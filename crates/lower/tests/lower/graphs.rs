//! Graphs of several nodes, each compiled once for all sizes.

use pellucid::{DType, Dim, Graph, GraphBuilder, Model, Options, Tensor, Value};

use crate::harness::agrees;
use crate::notation::tensor;

/// Checks the output `y` against the reference for each input `x`.
fn assert_compiles_once(graph: &Graph, inputs: &[&str]) {
    assert_compiles(1, graph, inputs);
}

fn assert_compiles(times: usize, graph: &Graph, inputs: &[&str]) {
    for optimize in [true, false] {
        let model = Model::new(graph, &Options::new().optimize(optimize).threads(1)).unwrap();
        for x in inputs.iter().map(|text| tensor(text)) {
            let found = model.run(&[("x", &x)]).unwrap();
            let expected = graph.interpret(&[("x", &x)]).unwrap();
            let [found, expected] = [&found, &expected].map(|outputs| outputs.get("y").unwrap());
            assert!(agrees(found, expected), "{x:?}: found {found:?}, expected {expected:?}");
        }
        assert_eq!(model.compilations(), times);
    }
}

fn ints(g: &mut GraphBuilder, numbers: &[i64]) -> Value {
    g.constant(Tensor::vector(numbers.to_vec()))
}

/// As PyTorch writes `roll`. Each step multiplies the size of the expression for the length.
#[test]
fn sizes_may_grow_without_bound() {
    let mut g = GraphBuilder::new();
    let mut x = g.input("x", DType::F32, ["n"]);
    let [zero, shift] = [0, -2].map(|number| ints(&mut g, &[number]));
    for _ in 0..4 {
        let len = g.op("Shape", [x]);
        let cut = g.op("Mod", [shift, len]);
        let parts = [g.op("Slice", [x, cut, len]), g.op("Slice", [x, zero, cut])];
        x = g.node("Concat", parts).attribute("axis", 0).output();
    }
    assert_compiles_once(&g.finish([("y", x)]).unwrap(), &["[1] ~", "[5] ~", "[11] ~"]);
}

#[test]
fn a_long_chain_of_slices_has_a_size() {
    let mut g = GraphBuilder::new();
    let mut x = g.input("x", DType::F32, ["n"]);
    let [start, end, axis, step] = [-2, 1, 0, -1].map(|number| ints(&mut g, &[number]));
    for _ in 0..12 {
        let part = g.op("Slice", [x, start, end, axis, step]);
        x = g.node("Concat", [part, x]).attribute("axis", 0).output();
        x = g.op("Slice", [x, end, start]);
    }
    assert_compiles_once(&g.finish([("y", x)]).unwrap(), &["[0]", "[4] ~", "[7] ~"]);
}

/// Before opset 11, a size to resize to could only be given as a scale.
#[test]
fn scales_may_come_from_sizes() {
    for mode in ["nearest", "linear"] {
        let mut g = GraphBuilder::with_opset(9);
        let x = g.input("x", DType::F32, [Dim::from(2), Dim::from("n")]);
        let (shape, last) = (g.op("Shape", [x]), ints(&mut g, &[1]));
        let len = g.op("Gather", [shape, last]);
        let len = g.node("Cast", [len]).attribute("to", 1).output();
        let [one, wanted] = ["1", "16"].map(|text| g.constant(tensor(text)));
        let scale = g.op("Div", [wanted, len]);
        let scales = g.node("Concat", [one, scale]).attribute("axis", 0).output();
        let y = g.node("Upsample", [x, scales]).attribute("mode", mode).output();
        assert_compiles_once(&g.finish([("y", y)]).unwrap(), &["[2,1] ~", "[2,7] ~", "[2,16] ~"]);
    }
}

#[test]
fn a_size_may_depend_on_data() {
    let mut g = GraphBuilder::new();
    let x = g.input("x", DType::F32, ["n"]);
    let zero = g.constant(tensor("0"));
    let positive = g.op("Greater", [x, zero]);
    let positions = g.op("NonZero", [positive]);
    let picked = g.op("Gather", [x, positions]);
    let y = g.op("Softmax", [picked]);
    assert_compiles_once(&g.finish([("y", y)]).unwrap(), &["-1 -2", "3", "[19] ~"]);
}

#[test]
fn branches_capture_values_and_differ_in_size() {
    let mut g = GraphBuilder::new();
    let x = g.input("x", DType::F32, ["n"]);
    let (sum, zero) = (g.op("ReduceSum", [x]), g.constant(tensor("0")));
    let positive = g.op("Greater", [sum, zero]);
    let yes = g.subgraph(|g| [g.node("Concat", [x, sum]).attribute("axis", 0).output()]);
    let no = g.subgraph(|g| [g.op("Mul", [x, sum])]);
    let y = g.node("If", [positive]).attribute("then_branch", yes).attribute("else_branch", no);
    let y = y.output();
    assert_compiles_once(&g.finish([("y", y)]).unwrap(), &["1 2", "-1 -2 1", "[0]"]);
}

#[test]
fn a_loop_grows_what_it_carries() {
    let mut g = GraphBuilder::new();
    let x = g.input("x", DType::F32, ["n"]);
    let trips = g.op("Size", [x]);
    let body = g.subgraph(|g| {
        let iteration = g.input("i", DType::I64, [0; 0]);
        let again = g.input("again", DType::Bool, [0; 0]);
        let so_far = g.input("so_far", DType::F32, ["m"]);
        let (element, sum) = (g.op("Gather", [x, iteration]), g.op("ReduceSum", [so_far]));
        let next = g.op("Sub", [element, sum]);
        [again, g.node("Concat", [so_far, next]).attribute("axis", 0).output()]
    });
    let y = g.node("Loop", [Some(trips), None, Some(x)]).attribute("body", body).output();
    assert_compiles_once(&g.finish([("y", y)]).unwrap(), &["[0]", "3", "[6] ~"]);
}

#[test]
fn a_scan_runs_backwards_along_an_inner_axis() {
    let mut g = GraphBuilder::new();
    let x = g.input("x", DType::F32, [Dim::from(2), Dim::from("n")]);
    let start = g.constant(tensor("1 -1"));
    let body = g.subgraph(|g| {
        let [state, column] = ["state", "column"].map(|name| g.input(name, DType::F32, [2]));
        [g.op("Add", [state, column]), g.op("Mul", [state, start])]
    });
    let scan = g.node("Scan", [start, x]).attribute("body", body).attribute("num_scan_inputs", 1);
    let scan = scan.attribute("scan_input_axes", [1]).attribute("scan_input_directions", [1]);
    let y = scan.attribute("scan_output_axes", [-1]).outputs(2)[1];
    assert_compiles_once(&g.finish([("y", y)]).unwrap(), &["[2,1] ~", "[2,9] ~"]);
}

#[test]
fn a_body_ends_a_loop_that_has_no_condition() {
    let mut g = GraphBuilder::new();
    let x = g.input("x", DType::F32, [1]);
    let (trips, limit) = (g.constant(tensor("i64[] 5")), g.constant(tensor("10")));
    let body = g.subgraph(|g| {
        g.input("i", DType::I64, [0; 0]);
        g.input("again", DType::Bool, [0; 0]);
        let old = g.input("old", DType::F32, [1]);
        let new = g.op("Add", [old, old]);
        [g.op("Less", [new, limit]), new]
    });
    let y = g.node("Loop", [Some(trips), None, Some(x)]).attribute("body", body).output();
    assert_compiles_once(&g.finish([("y", y)]).unwrap(), &["0.1", "3"]);
}

const ROWS_AND_COLUMNS: &[&str] = &["[2,3] ~", "[1,4] ~", "[5,6] ~", "[1,2] ~", "[0,7] ~"];

#[test]
fn a_squeeze_with_no_axes_compiles_once_for_each_rank() {
    let mut g = GraphBuilder::new();
    let x = g.input("x", DType::F32, ["m", "n"]);
    let y = g.op("Squeeze", [x]);
    assert_compiles(2, &g.finish([("y", y)]).unwrap(), ROWS_AND_COLUMNS);
}

/// As TorchScript writes `squeeze(0)` of a dynamic size.
#[test]
fn branches_of_different_ranks_compile_once_each() {
    let mut g = GraphBuilder::new();
    let x = g.input("x", DType::F32, ["m", "n"]);
    let (shape, [zero, one]) = (g.op("Shape", [x]), [0, 1].map(|number| ints(&mut g, &[number])));
    let rows = g.op("Gather", [shape, zero]);
    let single = g.op("Equal", [rows, one]);
    let yes = g.subgraph(|g| [g.op("Squeeze", [x, zero])]);
    let no = g.subgraph(|g| [g.op("Identity", [x])]);
    let y = g.node("If", [single]).attribute("then_branch", yes).attribute("else_branch", no);
    let y = y.output();
    assert_compiles(2, &g.finish([("y", y)]).unwrap(), ROWS_AND_COLUMNS);
}

#[test]
fn a_size_from_data_is_never_squeezed_silently() {
    let mut g = GraphBuilder::new();
    let x = g.input("x", DType::F32, ["n"]);
    let positions = g.op("NonZero", [x]);
    let y = g.op("Squeeze", [positions]);
    let graph = g.finish([("y", y)]).unwrap();
    assert_compiles_once(&graph, &["0 0", "1 0 2", "1 1 1 0"]);
    let error = Model::new(&graph, &Options::new()).unwrap().run(&[("x", &tensor("0 1"))]);
    assert!(error.unwrap_err().to_string().contains("Squeeze"));
}

#[test]
fn attention_is_specialized_on_its_heads_alone() {
    let mut g = GraphBuilder::with_opset(23);
    let x = g.input("x", DType::F32, ["batch", "heads", "len", "size"]);
    let y = g.op("Attention", [x, x, x]);
    assert_compiles_once(&g.finish([("y", y)]).unwrap(), &["[1,2,3,4] ~", "[2,2,5,4] ~"]);
}

/// As PyTorch writes the bags of an EmbeddingBag.
#[test]
fn the_bounds_of_a_slice_may_be_slices() {
    let mut g = GraphBuilder::new();
    let x = g.input("x", DType::F32, ["n"]);
    let (zero, one) = (ints(&mut g, &[0]), ints(&mut g, &[1]));
    let positions = g.op("NonZero", [x]);
    let positions = g.op("Squeeze", [positions, zero]);
    let (start, end) = (g.op("Slice", [positions, zero, one]), g.op("Shape", [x]));
    let y = g.op("Slice", [x, start, end]);
    assert_compiles_once(&g.finish([("y", y)]).unwrap(), &["0 0 3 4", "1 0"]);
}
