//! Sequences inside a model.

use pellucid::{Error, Tensor};
use pellucid_onnx::proto::{self, kind};

use crate::protos::*;

/// From `x`, a matrix of any size, to `y`. The constants `i0`, `i1`, `i2` and `last` are scalars,
/// and `sizes` is `[1, 2]`.
fn of(nodes: Vec<proto::Node>) -> proto::Model {
    let constant = |name: &str, dims: &[i64], int64_data: &[i64]| proto::Tensor {
        name: name.to_owned(),
        dims: dims.to_vec(),
        data_type: 7,
        int64_data: int64_data.to_vec(),
        ..<_>::default()
    };
    let scalars = [("i0", 0), ("i1", 1), ("i2", 2), ("last", -1)];
    model(|graph| {
        graph.initializer.extend(scalars.map(|(name, value)| constant(name, &[], &[value])));
        graph.initializer.push(constant("sizes", &[2], &[1, 2]));
        (graph.input, graph.output) =
            (vec![port("x", F32, Some(&[-1, -1]))], vec![port("y", F32, None)]);
        graph.node = nodes;
    })
}

/// Checks `y` for `x = [[1, 2, 3], [4, 5, 6]]`, also once the model has been written and read again.
#[track_caller]
fn assert_gives(nodes: Vec<proto::Node>, shape: &[usize], values: &[u8]) {
    let x = Tensor::new(&[2, 3], vec![1f32, 2.0, 3.0, 4.0, 5.0, 6.0]).unwrap();
    let expected = [Tensor::new(shape, values.iter().map(|&x| f32::from(x)).collect()).unwrap()];
    for opset in [11, 21] {
        let opset_import = vec![crate::protos::opset("", opset)];
        let model = load(&proto::Model { opset_import, ..of(nodes.clone()) }).unwrap();
        assert_eq!(model.run(&[("x", &x)]).unwrap().tensors(), expected);
        let written = pellucid_onnx::write_model(model.graph().source());
        for graph in [model.graph(), &pellucid::Graph::from_bytes(written).unwrap()] {
            assert_eq!(graph.interpret(&[("x", &x)]).unwrap().tensors(), expected);
        }
    }
}

fn split(inputs: &str, keep: i64) -> proto::Node {
    with(node("SplitToSequence", inputs, "parts"), &[("axis", -1), ("keepdims", keep)])
}

fn join(sequence: &str, axis: i64, stack: i64) -> proto::Node {
    with(node("ConcatFromSequence", sequence, "y"), &[("axis", axis), ("new_axis", stack)])
}

#[test]
fn a_part_of_a_split() {
    let at = |position: &str| node("SequenceAt", &format!("parts {position}"), "y");
    assert_gives(vec![split("x", 1), at("i1")], &[2, 1], &[2, 5]);
    assert_gives(vec![split("x", 0), at("last")], &[2], &[3, 6]);
    assert_gives(vec![split("x i1", 0), at("i0")], &[2], &[1, 4]);
    assert_gives(vec![split("x i2", 1), at("i0")], &[2, 2], &[1, 2, 4, 5]);
    assert_gives(vec![split("x i2", 1), at("last")], &[2, 1], &[3, 6]);
    assert_gives(vec![split("x sizes", 0), at("i1")], &[2, 2], &[2, 3, 5, 6]);

    let beyond = load(&of(vec![split("x i2", 1), at("i2")])).unwrap();
    let error = beyond.run(&[("x", &Tensor::new(&[1, 3], vec![0f32; 3]).unwrap())]).unwrap_err();
    assert!(error.to_string().contains("my SequenceAt"), "{error}");
}

#[test]
fn a_list_is_edited_and_joined() {
    let list = |end: proto::Node| {
        vec![
            node("Add", "x x", "twice"),
            node("SequenceConstruct", "twice x twice", "three"),
            node("SequenceErase", "three", "two"),
            node("SequenceErase", "two i0", "one"),
            node("SequenceInsert", "one twice last", "list"),
            end,
        ]
    };
    assert_gives(list(join("list", 1, 0)), &[2, 6], &[2, 4, 6, 1, 2, 3, 8, 10, 12, 4, 5, 6]);
    assert_gives(list(join("list", -1, 1)), &[2, 3, 2], &[2, 1, 4, 2, 6, 3, 8, 4, 10, 5, 12, 6]);
    assert_gives(list(node("SequenceAt", "list last", "y")), &[2, 3], &[1, 2, 3, 4, 5, 6]);
    assert_says(load(&of(list(node("SequenceAt", "list i2", "y")))), &["my SequenceAt", "found 2"]);
}

/// `for part in parts: list.append(part)`, with `insert` as the body's last node.
fn appending(split: proto::Node, start: &str, insert: &str, join: proto::Node) -> Vec<proto::Node> {
    let ports = |names| words(names).iter().map(|name| port(name, 0, None)).collect();
    let body = proto::Graph {
        input: ports("i again old"),
        node: vec![node("SequenceAt", "parts i", "part"), node("SequenceInsert", insert, "new")],
        output: ports("again new"),
        ..<_>::default()
    };
    let (name, g) = ("body".to_owned(), Some(body.into()));
    let mut repeat = node("Loop", "count list", "all");
    repeat.input.insert(1, String::new());
    repeat.attribute.push(proto::Attribute { name, kind: kind::GRAPH, g, ..<_>::default() });
    let list = match start {
        "" => node("SequenceEmpty", "", "list"),
        start => node("SequenceConstruct", start, "list"),
    };
    vec![split, node("SequenceLength", "parts", "count"), list, repeat, join]
}

#[test]
fn a_loop_appends_tensors_to_stack() {
    let stacked = |start, axis| appending(split("x", 0), start, "old part", join("all", axis, 1));
    assert_gives(stacked("", 0), &[3, 2], &[1, 4, 2, 5, 3, 6]);
    assert_gives(stacked("", 1), &[2, 3], &[1, 2, 3, 4, 5, 6]);
    assert_gives(stacked("w", -1), &[2, 4], &[2, 1, 2, 3, 3, 4, 5, 6]);
}

#[test]
fn a_loop_appends_tensors_of_different_lengths() {
    let joined = |start, axis| appending(split("x i2", 1), start, "old part", join("all", axis, 0));
    assert_gives(joined("", 1), &[2, 3], &[1, 2, 3, 4, 5, 6]);
    assert_gives(joined("x", -1), &[2, 6], &[1, 2, 3, 1, 2, 3, 4, 5, 6, 4, 5, 6]);
}

#[test]
fn other_uses_are_refused() {
    let prepends = appending(split("x", 1), "", "old part i0", join("all", 0, 0));
    let read_later = appending(split("x", 1), "", "old part", node("SequenceAt", "all i0", "y"));
    let mapped = vec![split("x", 1), node("SequenceMap", "parts", "y")];
    let returned = vec![node("SequenceConstruct", "x", "y")];
    let cases = [prepends, read_later, mapped, returned];
    for (nodes, named) in
        cases.into_iter().zip(["my SequenceInsert", "my Loop", "my SequenceMap", "\"y\""])
    {
        let loaded = load(&of(nodes));
        assert!(matches!(loaded, Err(Error::Unsupported { .. })), "{loaded:?}");
        assert_says(loaded, &[named]);
    }
}

/// As TorchScript writes `repeat_interleave`, where a part goes on to be a shape.
#[test]
fn parts_of_one_element_have_a_fixed_size() {
    let one = proto::Tensor { dims: vec![1], data_type: 7, int64_data: vec![1], ..<_>::default() };
    let (name, t) = ("value".to_owned(), Some(one.into()));
    let attribute = vec![proto::Attribute { name, kind: kind::TENSOR, t, ..<_>::default() }];
    let nodes = vec![
        node("ReduceMax", "x", "largest"),
        node("NonZero", "x", "positions"),
        node("Gather", "positions i1", "columns"),
        node("Shape", "columns", "count"),
        proto::Node { attribute, ..node("ConstantOfShape", "count", "ones") },
        split("columns ones", 1),
        node("SequenceAt", "parts i2", "shape"),
        node("Expand", "largest shape", "y"),
    ];
    assert_gives(nodes, &[1, 2], &[6, 6]);
}
