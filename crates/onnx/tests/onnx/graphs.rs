//! Graphs that are valid, or that circulate.

use pellucid::{DType, Tensor};
use pellucid_onnx::proto;

use crate::protos::*;

#[test]
fn an_initializer_that_is_an_input_is_a_default() {
    let model = load(&model(|graph| graph.input.push(port("w", F32, Some(&[2]))))).unwrap();
    assert_eq!(y(&model), [2.0, 30.0]);
    let fed = model.run(&[("x", &x()), ("w", &x())]).unwrap();
    assert_eq!(fed.get("y").unwrap().to_f64(), [1.0, 100.0]);
}

#[test]
fn before_ir_version_4_it_is_a_constant() {
    let listed = model(|graph| graph.input.push(port("w", F32, Some(&[2]))));
    let model = load(&proto::Model { ir_version: 3, ..listed }).unwrap();
    assert_eq!((model.inputs().len(), y(&model)), (1, vec![2.0, 30.0]));
}

#[test]
fn the_declared_type_of_an_output_is_only_a_hint() {
    let untyped = proto::ValueInfo { name: "y".to_owned(), value_type: None };
    for output in [port("y", F32, Some(&[7, 7])), port("y", 7, None), untyped] {
        assert_eq!(y(&load(&model(|graph| graph.output = vec![output])).unwrap()), [2.0, 30.0]);
    }
}

#[test]
fn an_input_of_no_declared_shape_takes_any_rank() {
    let model = load(&model(|graph| graph.input = vec![port("x", F32, None)])).unwrap();
    for shape in [&[][..], &[3, 2], &[5, 1]] {
        let ones = Tensor::new(shape, vec![1f32; shape.iter().product()]).unwrap();
        let found = model.run(&[("x", &ones)]).unwrap().get("y").unwrap().to_f64();
        assert_eq!(found, [2.0, 3.0].repeat(*shape.first().unwrap_or(&1)));
    }
    assert_eq!(model.compilations(), 2);
}

#[test]
fn an_output_may_be_an_input_or_a_constant() {
    let model = model(|graph| graph.output.extend(["x", "w"].map(|name| port(name, F32, None))));
    let outputs = load(&model).unwrap().run(&[("x", &x())]).unwrap();
    assert_eq!(outputs.tensors()[1..], [x(), Tensor::vector(vec![2f32, 3.0])]);
}

#[test]
fn a_sparse_initializer_is_filled_with_zeros() {
    let model = model(|graph| {
        let w = graph.initializer.remove(0);
        let values = Some(proto::Tensor { dims: vec![1], float_data: vec![5.0], ..w });
        let indices =
            proto::Tensor { dims: vec![1], data_type: 7, int64_data: vec![1], ..<_>::default() };
        let indices = Some(indices);
        graph.sparse_initializer.push(proto::SparseTensor { values, indices, dims: vec![2] });
    });
    assert_eq!(y(&load(&model).unwrap()), [0.0, 50.0]);
}

#[test]
fn a_function_takes_attributes_from_its_call_or_its_defaults() {
    let in_domain = |node| proto::Node { domain: "local".to_owned(), ..node };
    let reference = proto::Attribute { ref_attr_name: "back".to_owned(), ..int("reverse", 0) };
    let axis = proto::Node { attribute: vec![int("value_int", 0)], ..node("Constant", "", "axis") };
    let function = proto::Function {
        name: "Running".to_owned(),
        domain: "local".to_owned(),
        input: words("x"),
        output: words("y"),
        node: vec![
            axis,
            proto::Node { attribute: vec![reference], ..node("CumSum", "x axis", "y") },
        ],
        attribute_defaults: vec![int("back", 1)],
        ..<_>::default()
    };
    let calls = model(|graph| {
        let first = proto::Node { attribute: vec![int("back", 0)], ..node("Running", "x", "t") };
        graph.node = vec![in_domain(first), in_domain(node("Running", "t", "y"))];
    });
    let model = load(&proto::Model { functions: vec![function], ..calls }).unwrap();
    assert_eq!(y(&model), [12.0, 11.0]);
}

#[test]
fn an_input_of_a_near_dtype_is_refused_with_both_names() {
    let model = load(&model(|_| {})).unwrap();
    let error = model.run(&[("x", &x().cast(DType::F64))]).unwrap_err().to_string();
    assert!(error.contains("expected f32[2], found f64[2]"), "{error}");
}
