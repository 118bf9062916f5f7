//! Sequences, in a model and at its edges.

use pellucid::{DType, Kind, Options, Run, Tap, Tensor};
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
    for opset in [if nodes.iter().any(|node| node.op_type == "SequenceMap") { 17 } else { 11 }, 21]
    {
        let opset_import = vec![crate::protos::opset("", opset)];
        let model = load(&proto::Model { opset_import, ..of(nodes.clone()) }).unwrap();
        let plain = pellucid::Model::new(model.graph(), &Options::new().optimize(false)).unwrap();
        assert_eq!(plain.run(&[("x", &x)]).unwrap().tensors(), expected);
        assert_eq!(model.run(&[("x", &x)]).unwrap().tensors(), expected);
        let tapped = model.run_with(&[("x", &x)], Run::watched(&[Tap::All], |_| {}));
        assert_eq!(tapped.unwrap().tensors(), expected);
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

fn subgraph(name: &str, inputs: &str, node: Vec<proto::Node>, outputs: &str) -> proto::Attribute {
    let ports = |names| words(names).iter().map(|name| port(name, 0, None)).collect();
    let graph =
        proto::Graph { input: ports(inputs), node, output: ports(outputs), ..<_>::default() };
    let (name, g) = (name.to_owned(), Some(graph.into()));
    proto::Attribute { name, kind: kind::GRAPH, g, ..<_>::default() }
}

/// `for part in parts: old = new`, from `list` to `all`, where `body` makes `new`.
fn for_each(
    split: proto::Node,
    start: &str,
    body: Vec<proto::Node>,
    end: proto::Node,
) -> Vec<proto::Node> {
    let body = [vec![node("SequenceAt", "parts i", "part")], body].concat();
    let mut repeat = node("Loop", "count list", "all");
    repeat.input.insert(1, String::new());
    repeat.attribute.push(subgraph("body", "i again old", body, "again new"));
    let list = match start {
        "" => node("SequenceEmpty", "", "list"),
        start => node("SequenceConstruct", start, "list"),
    };
    vec![split, node("SequenceLength", "parts", "count"), list, repeat, end]
}

fn appending(split: proto::Node, start: &str, insert: &str, end: proto::Node) -> Vec<proto::Node> {
    for_each(split, start, vec![node("SequenceInsert", insert, "new")], end)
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
fn a_loop_inserts_anywhere_and_is_read_anywhere() {
    let prepends = |end| appending(split("x i2", 1), "", "old part i0", end);
    assert_gives(prepends(join("all", 1, 0)), &[2, 3], &[3, 1, 2, 6, 4, 5]);
    assert_gives(prepends(node("SequenceAt", "all last", "y")), &[2, 2], &[1, 2, 4, 5]);
    let before_last = appending(split("x", 0), "w", "old part last", join("all", 0, 0));
    assert_gives(before_last, &[8], &[1, 4, 2, 5, 3, 6, 2, 3]);
}

/// Running totals, of which only the last two are kept.
#[test]
fn a_loop_reads_and_erases_what_it_carries() {
    let body = vec![
        node("SequenceAt", "old last", "total"),
        node("Add", "total part", "sum"),
        node("SequenceErase", "old i0", "rest"),
        node("SequenceInsert", "rest sum", "new"),
    ];
    assert_gives(for_each(split("x", 0), "w w", body, join("all", 0, 1)), &[2, 2], &[5, 12, 8, 18]);
}

/// `if i != 1: list.append(part)`.
#[test]
fn a_branch_gives_a_sequence() {
    let attribute = vec![
        subgraph("then_branch", "", vec![node("Identity", "old", "same")], "same"),
        subgraph("else_branch", "", vec![node("SequenceInsert", "old part", "more")], "more"),
    ];
    let body = vec![
        node("Equal", "i i1", "skips"),
        proto::Node { attribute, ..node("If", "skips", "new") },
    ];
    assert_gives(for_each(split("x", 1), "", body, join("all", 1, 0)), &[2, 2], &[1, 3, 4, 6]);
}

#[test]
fn a_split_is_edited_joined_and_mapped() {
    let erased = node("SequenceErase", "parts i0", "rest");
    assert_gives(vec![split("x i2", 1), erased, join("rest", 0, 0)], &[2, 1], &[3, 6]);
    assert_gives(vec![split("x", 1), join("parts", 0, 0)], &[6, 1], &[1, 4, 2, 5, 3, 6]);
    let attribute = vec![subgraph("body", "a b", vec![node("Mul", "a b", "c")], "c")];
    let map = proto::Node { attribute, ..node("SequenceMap", "parts largest", "mapped") };
    let nodes =
        vec![split("x i2", 1), node("ReduceMax", "x", "largest"), map, join("mapped", 1, 0)];
    assert_gives(nodes, &[2, 3], &[6, 12, 18, 24, 30, 36]);
}

#[test]
fn a_model_takes_and_gives_sequences() {
    let mut input = port("list", F32, None);
    let sequence = Some(proto::SequenceType { elem_type: input.value_type.map(Box::new) }.into());
    input.value_type = Some(proto::Type { sequence, ..<_>::default() });
    let mut proto = of(vec![node("SequenceInsert", "list x i0", "y")]);
    proto.graph.as_mut().unwrap().input.push(input);
    let model = load(&proto).unwrap();
    assert_eq!([&model.inputs()[1].kind, &model.outputs()[0].kind], [&Kind::Sequence; 2]);

    let matrix = |rows, columns| {
        Tensor::new(&[rows, columns], (0..rows * columns).map(|n| n as f32).collect()).unwrap()
    };
    let all = [matrix(1, 2), matrix(3, 70), matrix(0, 5), matrix(2, 2)];
    for len in 1..=all.len() {
        let list = Tensor::from_sequence(DType::F32, &all[1..len]).unwrap();
        let inputs: &pellucid::Inputs = &[("x", &all[0]), ("list", &list)];
        let found = model.run(inputs).unwrap();
        assert_eq!(found.get("y").unwrap().to_sequence().unwrap(), all[..len]);
        assert_eq!(found, model.graph().interpret(inputs).unwrap());
    }
    // One plan is for no tensors, and one for any number of matrices.
    assert_eq!(model.compilations(), 2);
    let mixed = Tensor::from_sequence(DType::F32, &[matrix(1, 1), x()]).unwrap();
    for wrong in [mixed, x(), Tensor::vector(vec![0.5f32; 128])] {
        assert!(model.run(&[("x", &all[0]), ("list", &wrong)]).is_err());
    }
}

#[test]
fn a_sequence_is_no_tensor() {
    let added = vec![split("x", 1), node("Add", "x parts", "y")];
    assert_says(load(&of(added)), &["my Add", "expected a tensor as input 1, found a sequence"]);
    let measured = vec![node("SequenceLength", "x", "y")];
    assert_says(load(&of(measured)), &["my SequenceLength", "expected a sequence"]);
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
