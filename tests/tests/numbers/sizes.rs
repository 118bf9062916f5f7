//! Sizes that mean something special, or that differ where the model gave them one name.

use pellucid::{DType, Dim, Error, GraphBuilder, Limits, Model, Options, Tensor};
use pellucid_tests::dice::filled;

use crate::{both_ways, ints};

fn ones(shape: &[usize]) -> Tensor {
    filled(DType::F32, shape, || 1.0)
}

#[test]
fn a_computed_size_may_turn_out_to_be_zero_or_minus_one() {
    // x.reshape(len(other) - 1, 2, 3)
    let mut graph = GraphBuilder::new();
    let x = graph.input("x", DType::F32, [Dim::from("rows"), 6.into()]);
    let other = graph.input("other", DType::F32, ["n"]);
    let (len, one, rest) =
        (graph.op("Shape", [other]), ints(&mut graph, &[1]), ints(&mut graph, &[2, 3]));
    let first = graph.op("Sub", [len, one]);
    let target = graph.node("Concat", [first, rest]).attribute("axis", 0).output();
    let y = graph.op("Reshape", [x, target]);
    for model in both_ways(&graph.finish([("y", y)]).unwrap()) {
        for (rows, n) in [(4, 5), (4, 1), (4, 0), (7, 8), (7, 1), (7, 0)] {
            let outputs = model.run(&[("x", &ones(&[rows, 6])), ("other", &ones(&[n]))]).unwrap();
            assert_eq!(outputs.tensors()[0].shape(), [rows, 2, 3]);
        }
        assert_eq!(model.compilations(), 3, "one plan for sizes, one for 0 and one for -1");
    }
}

#[test]
fn a_model_may_be_valid_only_where_a_computed_size_is_zero() {
    // x.reshape(x.shape[1], -1) + empty. The last size is 3, unless the first is a 0 that copies.
    let mut graph = GraphBuilder::new();
    let x = graph.input("x", DType::F32, [Dim::from(3), "n".into()]);
    let len = graph.node("Shape", [x]).attribute("start", 1).output();
    let (rest, empty) = (ints(&mut graph, &[-1]), graph.input("empty", DType::F32, [Dim::from(0)]));
    let target = graph.node("Concat", [len, rest]).attribute("axis", 0).output();
    let turned = graph.op("Reshape", [x, target]);
    let y = graph.op("Add", [turned, empty]);
    for model in both_ways(&graph.finish([("y", y)]).unwrap()) {
        let run = |n| model.run(&[("x", &ones(&[3, n])), ("empty", &ones(&[0]))]);
        assert_eq!(run(0).unwrap().tensors()[0].shape(), [3, 0]);
        assert!(matches!(run(2), Err(Error::Node { .. })));
    }
}

#[test]
fn a_transposed_convolution_takes_an_empty_image() {
    for stride in [1, 2] {
        let mut graph = GraphBuilder::new();
        let x = graph.input("x", DType::F32, [Dim::from(1), 4.into(), "len".into()]);
        let weights = graph.constant(ones(&[4, 2, stride]));
        let y = graph
            .node("ConvTranspose", [x, weights])
            .attribute("strides", vec![stride as i64])
            .output();
        for model in both_ways(&graph.finish([("y", y)]).unwrap()) {
            for len in [0, 3] {
                let outputs = model.run(&[("x", &ones(&[1, 4, len]))]).unwrap();
                assert_eq!(outputs.tensors()[0].shape(), [1, 2, len * stride]);
                assert_eq!(outputs.tensors()[0].to_f64(), vec![4.0; 2 * len * stride]);
            }
        }
    }
}

#[test]
fn sizes_of_one_name_may_differ_and_keep_their_plan_when_they_agree() {
    let mut graph = GraphBuilder::new();
    let [a, b] = ["a", "b"].map(|name| graph.input(name, DType::F32, ["n"]));
    let y = graph.op("Add", [a, b]);
    let model = Model::new(&graph.finish([("y", y)]).unwrap(), &Options::new()).unwrap();
    let run = |a: usize, b: usize| model.run(&[("a", &ones(&[a])), ("b", &ones(&[b]))]);
    let plan = |a: usize, b: usize| {
        model.plan_for(&[("a", &ones(&[a])), ("b", &ones(&[b]))]).unwrap().to_string()
    };
    let for_equal_sizes = plan(3, 3);
    for (a, b) in [(1, 5), (4, 1), (2, 2), (1, 9)] {
        assert_eq!(run(a, b).unwrap().tensors()[0].to_f64(), vec![2.0; a.max(b)]);
    }
    assert_ne!(plan(1, 5), for_equal_sizes);
    assert_eq!(plan(5, 5), for_equal_sizes);
    assert_eq!(model.compilations(), 2);
    // What the operator does not allow is still refused.
    assert!(matches!(run(2, 3), Err(Error::Node { .. })));
}

#[test]
fn a_pool_far_larger_than_its_image_takes_no_memory_for_padding() {
    let mut limits = Limits::default();
    limits.run_memory = 4 << 20;
    let x = ones(&[1, 1280, 7, 7]);
    let fixed = [1, 1280, 7, 7].map(Dim::from);
    for shape in [fixed, ["n".into(), 1280.into(), "h".into(), "w".into()]] {
        let mut graph = GraphBuilder::new();
        let input = graph.input("x", DType::F32, shape);
        let outputs = ["AveragePool", "MaxPool", "LpPool"].map(|op| {
            let node = graph.node(op, [input]).attribute("kernel_shape", [1280, 1280]);
            (op, node.attribute("strides", [1280, 1280]).attribute("ceil_mode", true).output())
        });
        let graph = graph.finish(outputs).unwrap();
        for optimize in [true, false] {
            let model = Model::new(&graph, &Options::new().optimize(optimize).limits(limits));
            let outputs = model.unwrap().run(&[("x", &x)]).unwrap();
            for (found, expected) in outputs.tensors().iter().zip([1.0, 1.0, 7.0]) {
                assert_eq!(found.shape(), [1, 1280, 1, 1]);
                assert!(found.to_f64().iter().all(|found| (found - expected).abs() < 1e-6));
            }
        }
    }
}

#[test]
fn attention_runs_on_heads_that_only_the_data_can_size() {
    let mut graph = GraphBuilder::with_opset(23);
    let all = graph.input("x", DType::F32, [1, 4, 3, 4]);
    let keep = graph.input("keep", DType::Bool, [4]);
    let heads = graph.node("Compress", [all, keep]).attribute("axis", 1).output();
    let x = graph.node("Compress", [heads, keep]).attribute("axis", 3).output();
    let y = graph.op("Attention", [x, x, x]);
    let graph = graph.finish([("y", y)]).unwrap();
    let mut count = 0.0f64;
    let x = filled(DType::F32, &[1, 4, 3, 4], || {
        count += 1.0;
        count.sin()
    });
    for model in both_ways(&graph) {
        for keep in [[true, false, true, true], [false, true, true, false]] {
            let keep = Tensor::vector(keep.to_vec());
            let expected = graph.interpret(&[("x", &x), ("keep", &keep)]).unwrap();
            let found = model.run(&[("x", &x), ("keep", &keep)]).unwrap();
            let (found, expected) = (&found.tensors()[0], &expected.tensors()[0]);
            assert_eq!(found.shape(), expected.shape());
            assert!(
                found.to_f64().iter().zip(expected.to_f64()).all(|(a, b)| (a - b).abs() < 1e-6)
            );
        }
    }
}
