//! Graphs that are made in Rust.

use pellucid::ndarray::array;
use pellucid::{DType, Error, GraphBuilder, Tensor};

use crate::fixtures::compile;

#[test]
fn nodes_may_leave_inputs_out_and_have_several_outputs() {
    let mut graph = GraphBuilder::new();
    let (x, most) = (graph.input("x", DType::F32, [4]), graph.constant(Tensor::scalar(2.5f32)));
    let clipped = graph.op("Clip", [Some(x), None, Some(most)]);
    let halves = graph.node("Split", [clipped]).attribute("num_outputs", 2).outputs(2);
    let graph = graph.finish([("low", halves[0]), ("high", halves[1]), ("copy", x)]).unwrap();

    let outputs = compile(&graph).run(&[("x", &array![-1.0f32, 2.0, 3.0, 4.0])]).unwrap();
    let found: Vec<_> = outputs.iter().map(|(name, tensor)| (name, tensor.to_f64())).collect();
    let copy = vec![-1.0, 2.0, 3.0, 4.0];
    assert_eq!(found, [("low", vec![-1.0, 2.0]), ("high", vec![2.5, 2.5]), ("copy", copy)]);
}

#[test]
fn a_subgraph_reads_the_values_around_it() {
    let mut graph = GraphBuilder::new();
    let (x, flag) = (graph.input("x", DType::F32, [1]), graph.input("flag", DType::Bool, [1]));
    let [then, otherwise] = ["Neg", "Sqrt"].map(|op| graph.subgraph(|inner| [inner.op(op, [x])]));
    let y = graph.node("If", [flag]).attribute("then_branch", then);
    let y = y.attribute("else_branch", otherwise).output();
    let model = compile(&graph.finish([("y", y)]).unwrap());

    for (flag, expected) in [(true, -4.0), (false, 2.0)] {
        let outputs = model.run(&[("x", &array![4.0f32]), ("flag", &array![flag])]).unwrap();
        assert_eq!(outputs.get("y").unwrap().to_f64(), [expected]);
    }
}

#[test]
fn a_value_of_another_builder_is_refused() {
    let foreign = GraphBuilder::new().input("x", DType::F32, [1]);
    let mut graph = GraphBuilder::new();
    graph.input("x", DType::F32, [1]);
    let y = graph.op("Relu", [foreign]);
    assert!(matches!(graph.finish([("y", y)]), Err(Error::Node { .. })));
}

#[test]
fn a_value_cannot_leave_its_subgraph() {
    let mut graph = GraphBuilder::new();
    let mut leaked = graph.input("x", DType::F32, [1]);
    graph.subgraph(|inner| {
        leaked = inner.op("Neg", [leaked]);
        [leaked]
    });
    let y = graph.op("Relu", [leaked]);
    let message = graph.finish([("y", y)]).unwrap_err().to_string();
    assert!(message.contains("Neg"), "{message}");
}

#[test]
fn a_name_that_is_empty_or_given_twice_is_refused() {
    for (inputs, outputs, twice) in [
        (["a", "a"], ["y", "z"], "a"),
        (["a", "b"], ["y", "y"], "y"),
        (["a", "b"], ["y", "b"], "b"),
        (["a", ""], ["y", "z"], ""),
    ] {
        let mut graph = GraphBuilder::new();
        let inputs = inputs.map(|name| graph.input(name, DType::F32, [1]));
        let values = ["Add", "Sub"].map(|op| graph.op(op, inputs));
        let error = graph.finish(outputs.into_iter().zip(values)).unwrap_err();
        assert!(error.to_string().contains(&format!("{twice:?}")), "{error}");
    }
}
