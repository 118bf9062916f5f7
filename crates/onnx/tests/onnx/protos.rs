//! Small models, message by message.

use pellucid::{Graph, Model, Options, Tensor};
use pellucid_onnx::proto::{self, kind};
use prost::Message;

pub const F32: i32 = 1;

pub fn words(text: &str) -> Vec<String> {
    text.split_whitespace().map(str::to_owned).collect()
}

pub fn node(op: &str, inputs: &str, outputs: &str) -> proto::Node {
    let (op_type, name) = (op.to_owned(), format!("my {op}"));
    proto::Node { op_type, name, input: words(inputs), output: words(outputs), ..<_>::default() }
}

pub fn int(name: &str, value: i64) -> proto::Attribute {
    proto::Attribute { name: name.to_owned(), kind: kind::INT, i: Some(value), ..<_>::default() }
}

pub fn with(mut node: proto::Node, ints: &[(&str, i64)]) -> proto::Node {
    node.attribute.extend(ints.iter().map(|&(name, value)| int(name, value)));
    node
}

pub fn port(name: &str, elem_type: i32, shape: Option<&[i64]>) -> proto::ValueInfo {
    let size = |&size: &i64| proto::Dimension { dim_value: Some(size), dim_param: None };
    let shape = shape.map(|sizes| proto::Shape { dim: sizes.iter().map(size).collect() });
    let tensor = Some(proto::TensorType { elem_type, shape });
    let value_type = Some(proto::Type { tensor, ..<_>::default() });
    proto::ValueInfo { name: name.to_owned(), value_type }
}

pub fn opset(domain: &str, version: i64) -> proto::OperatorSet {
    proto::OperatorSet { domain: domain.to_owned(), version }
}

/// `y = x * w`, where `w` is `[2, 3]`, as changed by `edit`.
pub fn model(edit: impl FnOnce(&mut proto::Graph)) -> proto::Model {
    let (name, float_data) = ("w".to_owned(), vec![2.0, 3.0]);
    let w = proto::Tensor { name, dims: vec![2], data_type: F32, float_data, ..<_>::default() };
    let mut graph = proto::Graph {
        node: vec![node("Mul", "x w", "y")],
        initializer: vec![w],
        input: vec![port("x", F32, Some(&[2]))],
        output: vec![port("y", F32, Some(&[2]))],
        ..<_>::default()
    };
    edit(&mut graph);
    let opset_import = vec![opset("", 21), opset("com.microsoft", 1)];
    proto::Model { ir_version: 10, graph: Some(graph), opset_import, ..<_>::default() }
}

pub fn load(model: &proto::Model) -> pellucid::Result<Model> {
    Model::new(&Graph::from_bytes(model.encode_to_vec())?, &Options::new())
}

pub fn x() -> Tensor {
    Tensor::vector(vec![1f32, 10.0])
}

/// The output for [`x`], on which the compiler and the reference agree.
pub fn y(model: &Model) -> Vec<f64> {
    let found = model.run(&[("x", &x())]).unwrap();
    assert_eq!(found.tensors(), model.graph().interpret(&[("x", &x())]).unwrap().tensors());
    found.get("y").unwrap().to_f64()
}

#[track_caller]
pub fn assert_says(result: pellucid::Result<Model>, parts: &[&str]) {
    let message = result.unwrap_err().to_string();
    assert!(parts.iter().all(|part| message.contains(part)), "{message}");
}
