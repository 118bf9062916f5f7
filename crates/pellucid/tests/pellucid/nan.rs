//! Finding the node that makes a NaN or an infinity.

use pellucid::{DType, GraphBuilder, Model, NanOrigin, Options, Tensor, Value};

use crate::taps::repeat;

const INF: f32 = f32::INFINITY;

/// The origin in a model of one input, which optimizing must not change.
fn origin(x: [f32; 3], build: impl FnOnce(&mut GraphBuilder, Value) -> Value) -> Option<NanOrigin> {
    let mut graph = GraphBuilder::new();
    let input = graph.input("x", DType::F32, [3]);
    let y = build(&mut graph, input);
    let graph = graph.finish([("y", y)]).unwrap();
    let [plain, optimized] = [false, true].map(|enabled| {
        let model = Model::new(&graph, &Options::new().optimize(enabled)).unwrap();
        model.check_nan(&[("x", &Tensor::vector(x.to_vec()))]).unwrap()
    });
    assert_eq!(format!("{plain:?}"), format!("{optimized:?}"));
    optimized
}

fn masked_softmax(mask: [f32; 3]) -> impl FnOnce(&mut GraphBuilder, Value) -> Value {
    move |graph, x| {
        let mask = graph.constant(Tensor::vector(mask.to_vec()));
        let masked = graph.op("Add", [x, mask]);
        graph.op("Softmax", [masked])
    }
}

#[test]
fn the_first_node_is_named_with_its_input_ranges_even_if_the_outputs_recover() {
    let build = |graph: &mut GraphBuilder, x| {
        let square = graph.node("Mul", [x, x]).name("square").output();
        let exp = graph.node("Exp", [square]).name("exp").output();
        graph.op("Tanh", [exp])
    };
    assert!(origin([0.0, 1.0, 2.0], build).is_none());
    let report = origin([0.0, 2.0, 10.0], build).unwrap().to_string();
    let expected = "infinity first appears at Exp node \"exp\" (handle 2)\n  \
                    input \"square\": 0 to 100\n  output \"exp\": 1 to 54.60, 1 infinite";
    assert_eq!(report, expected);
}

#[test]
fn a_mask_is_no_alarm_until_it_makes_a_nan() {
    assert!(origin([1.0; 3], masked_softmax([0.0, -INF, 0.0])).is_none());
    assert_eq!(origin([1.0; 3], masked_softmax([-INF; 3])).unwrap().node.op, "Softmax");
}

#[test]
fn an_infinity_from_constants_alone_is_an_alarm_only_in_an_output() {
    let with_logarithm = |last: &'static str| {
        origin([1.0; 3], move |graph, x| {
            let keep = graph.constant(Tensor::vector(vec![1f32, 0.0, 1.0]));
            let mask = graph.op("Log", [keep]);
            let masked = graph.op("Add", [x, mask]);
            graph.op(last, [masked])
        })
    };
    assert!(with_logarithm("Softmax").is_none());
    assert_eq!(with_logarithm("Neg").unwrap().node.op, "Log");
}

#[test]
fn no_node_is_blamed_for_what_an_input_brings() {
    assert!(origin([1.0, f32::NAN, INF], |graph, x| graph.op("Exp", [x])).is_none());
}

#[test]
fn in_a_loop_the_earliest_trip_is_named_with_what_it_was_handed() {
    let found = origin([1.0, 2.0, 1e6], |graph, x| {
        repeat(graph, "loop", (6, x), |graph, carried| {
            let weights = masked_softmax([0.0, -INF, 0.0])(graph, x);
            let square = graph.op("Mul", [carried, carried]);
            graph.op("Max", [square, weights])
        })
    });
    let NanOrigin { node, iteration, inputs, .. } = found.unwrap();
    assert_eq!((&*node.op, iteration, &*inputs[0].0), ("Mul", vec![2], "loop_carried"));
    assert!((inputs[0].1.max / 1e24 - 1.0).abs() < 1e-6);
}

#[test]
fn what_would_overflow_in_f16_is_found_though_the_run_keeps_it_wide() {
    let mut graph = GraphBuilder::new();
    let x = graph.input("x", DType::F16, [1]);
    let square = graph.op("Mul", [x, x]);
    let y = graph.op("Sqrt", [square]);
    let graph = graph.finish([("y", y)]).unwrap();
    let x = Tensor::vector(vec![300f32]).cast(DType::F16);
    for (passes, root) in [("", 300.0), ("-wide-halves", f64::INFINITY)] {
        let model = Model::new(&graph, &Options::new().passes(passes.parse().unwrap())).unwrap();
        assert_eq!(model.run(&[("x", &x)]).unwrap().get("y").unwrap().to_f64(), [root]);
        assert_eq!(model.check_nan(&[("x", &x)]).unwrap().unwrap().node.op, "Mul");
    }
}
