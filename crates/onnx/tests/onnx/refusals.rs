//! What is not supported is refused when the model is loaded, by node.

use pellucid::{Error, Model};
use pellucid_onnx::proto;
use prost::Message;

use crate::protos::*;

#[track_caller]
fn assert_unsupported(model: &proto::Model, parts: &[&str]) {
    let loaded = load(model);
    assert!(
        matches!(&loaded, Err(Error::Unsupported { nodes, .. }) if nodes.len() == 1),
        "{loaded:?}"
    );
    assert_says(loaded, parts);
}

#[test]
fn an_unknown_attribute() {
    let model = model(|graph| graph.node[0].attribute.push(int("fused", 1)));
    assert_unsupported(&model, &["my Mul", "\"fused\""]);
}

/// With no rank to go by, nothing can be compiled until the first run.
#[test]
fn an_unknown_attribute_in_a_model_that_compiles_late() {
    let model = model(|graph| {
        graph.input = vec![port("x", F32, None)];
        graph.node[0].attribute.push(int("fused", 1));
    });
    assert_unsupported(&model, &["my Mul", "\"fused\""]);
}

#[test]
fn an_unknown_attribute_of_a_quantized_operator() {
    for (op, attribute) in [("QGemm", "fused"), ("QLinearGlobalAveragePool", "strides")] {
        let quantized = proto::Node {
            domain: "com.microsoft".to_owned(),
            attribute: vec![int(attribute, 1)],
            ..node(op, "x w w x w", "y")
        };
        assert_unsupported(&model(|graph| graph.node = vec![quantized]), &[op, attribute]);
    }
}

#[test]
fn an_unknown_operator_domain_or_opset() {
    assert_unsupported(&model(|graph| graph.node[0].op_type = "Mull".to_owned()), &["Mull"]);
    let foreign = model(|graph| graph.node[0].domain = "com.microsoft".to_owned());
    assert_unsupported(&foreign, &["com.microsoft.Mul node \"my Mul\""]);
    let future = proto::Model { opset_import: vec![opset("", 99)], ..model(|_| {}) };
    assert_unsupported(&future, &["my Mul"]);
}

#[test]
fn an_unsupported_dtype() {
    let input = model(|graph| graph.input = vec![port("x", 8, None)]);
    assert_unsupported(&input, &["my Mul", "string"]);
    assert_unsupported(&model(|graph| graph.initializer[0].data_type = 26), &["my Mul", "int2"]);
    let cast = proto::Node { attribute: vec![int("to", 17)], ..node("Cast", "x", "y") };
    assert_unsupported(&model(|graph| graph.node = vec![cast]), &["my Cast", "float8e4m3fn"]);
}

#[test]
fn a_graph_that_breaks_the_rules() {
    let with = |nodes: Vec<proto::Node>| load(&model(|graph| graph.node = nodes));
    assert_says(with(vec![node("Mul", "x v", "y")]), &["my Mul", "\"v\"", "never defined"]);
    assert_says(with(vec![node("Neg", "t", "y"), node("Abs", "y", "t")]), &["a cycle"]);
    assert_says(with(vec![node("Neg", "x", "y"), node("Abs", "x", "y")]), &["my Abs", "twice"]);
    let short = model(|graph| graph.initializer[0].dims = vec![3]);
    assert_says(load(&short), &["my Mul", "\"w\""]);
}

#[test]
fn a_file_of_another_kind_is_named() {
    let whole = model(|_| {}).encode_to_vec();
    let files: [(&[u8], _); 7] = [
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n", "Git LFS"),
        (b"\x1c\0\0\0ET12\0\0\0\0\0\0\0\0", "(.pte)"),
        (b"\x80\x02\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19.", "a pickled checkpoint"),
        (include_bytes!("../../../tensor/tests/tensor/fixtures/checkpoint.pt"), "pickled"),
        (b"<!DOCTYPE html>\n<title>Not found</title>\n", "found text"),
        (b"", "an empty file"),
        (&whole[..whole.len() / 2], "truncated"),
    ];
    for (bytes, found) in files {
        assert_says(Model::from_bytes(bytes), &[found]);
    }
}
