//! Long and deep graphs, on a small stack. `LENGTH` sets the length of the chains.

use pellucid::{
    DType, Error, Graph, GraphBuilder, Limits, Model, Options, Run, Tap, Tensor, Value,
};
use pellucid_onnx::proto;
use pellucid_tests::seeds::setting;
use prost::Message;

use crate::limits::{graph, ints, message, nested};

/// A quarter of what Rust gives a thread.
const STACK: usize = 512 << 10;

fn runs_on_a_small_stack(graph: impl FnOnce() -> Graph + Send + 'static) {
    let test = move || {
        let (graph, x) = (graph(), Tensor::vector(vec![1.0f32, -2.0]));
        let expected = graph.interpret(&[("x", &x)]).unwrap();
        for optimize in [true, false] {
            let model = Model::new(&graph, &Options::new().optimize(optimize)).unwrap();
            let taps = [Tap::Handles(1..=2), Tap::Op("Reshape".into())];
            for run in [Run::new(), Run::watched(&taps, |_| {})] {
                assert_eq!(model.run_with(&[("x", &x)], run).unwrap(), expected);
            }
        }
    };
    std::thread::Builder::new().stack_size(STACK).spawn(test).unwrap().join().unwrap();
}

fn chain(link: fn(&mut GraphBuilder, Value) -> Value) {
    let length = setting("LENGTH", 400);
    runs_on_a_small_stack(move || graph(|graph, x| (0..length).fold(x, |x, _| link(graph, x))));
}

#[test]
fn a_chain_of_arithmetic() {
    chain(|graph, x| {
        let one = graph.constant(Tensor::scalar(1.0f32));
        graph.op("Add", [x, one])
    });
}

/// Whatever walks it as a tree takes exponential time.
#[test]
fn a_chain_of_diamonds() {
    chain(|graph, x| {
        let (left, right) = (graph.op("Neg", [x]), graph.op("Abs", [x]));
        graph.op("Min", [left, right])
    });
}

#[test]
fn a_chain_of_views() {
    chain(|graph, x| {
        let [first, last, axis, back] = [-1, i64::MIN, 0, -1].map(|number| ints(graph, &[number]));
        graph.op("Slice", [x, first, last, axis, back])
    });
}

#[test]
fn a_chain_of_shapes() {
    chain(|graph, x| {
        let shape = graph.op("Shape", [x]);
        let shape = graph.op("Max", [shape, shape]);
        graph.op("Reshape", [x, shape])
    });
}

/// Each link wraps the size in a further floor division.
#[test]
fn a_chain_of_sizes() {
    chain(|graph, x| {
        let [first, last, axis, two] = [0, i64::MAX, 0, 2].map(|number| ints(graph, &[number]));
        let half = graph.op("Slice", [x, first, last, axis, two]);
        graph.node("Concat", [half, half]).attribute("axis", 0).output()
    });
}

#[test]
fn a_chain_of_branches() {
    chain(|graph, x| nested(graph, x, 1));
}

#[test]
fn a_node_with_many_operands() {
    let length = setting("LENGTH", 400) as usize;
    runs_on_a_small_stack(move || {
        graph(|graph, x| {
            let sum = graph.op("Sum", vec![x; length]);
            graph.node("Concat", vec![sum; length]).attribute("axis", 0).output()
        })
    });
}

#[test]
fn branches_nested_up_to_the_limit() {
    runs_on_a_small_stack(|| graph(|graph, x| nested(graph, x, Limits::default().nesting)));
}

#[test]
fn messages_nested_without_end_are_refused() {
    // A model's graph, then over and over a graph's node, its attribute, and that one's graph.
    let fields = [6, 5, 1].into_iter().cycle().take(300_000).chain([7]);
    let mut reversed = Vec::new();
    for field in fields {
        let mut header = vec![field << 3 | 2];
        prost::encode_length_delimiter(reversed.len(), &mut header).unwrap();
        reversed.extend(header.iter().rev());
    }
    reversed.reverse();
    assert!(matches!(Graph::from_bytes(reversed), Err(Error::Format { .. } | Error::Limit(_))));
}

/// The model calls the function `f0`, and `fN` calls those that `callees(N)` names.
fn calling(functions: usize, callees: impl Fn(usize) -> Vec<usize>) -> pellucid::Result<Graph> {
    let mut model = message(&graph(|graph, x| graph.op("Neg", [x])));
    let domain = || "local".to_owned();
    model.opset_import.push(proto::OperatorSet { domain: domain(), version: 1 });
    let main = &mut model.graph.as_mut().unwrap().node[0];
    let mut negation = main.clone();
    (main.op_type, main.domain) = ("f0".into(), domain());
    (negation.input, negation.output) = (vec!["a".into()], vec!["b".into()]);
    for number in 0..functions {
        let call = |(index, callee): (usize, &usize)| proto::Node {
            op_type: format!("f{callee}"),
            domain: domain(),
            output: vec![format!("unused{index}")],
            ..negation.clone()
        };
        model.functions.push(proto::Function {
            name: format!("f{number}"),
            domain: domain(),
            input: negation.input.clone(),
            output: negation.output.clone(),
            node: callees(number).iter().enumerate().map(call).chain([negation.clone()]).collect(),
            opset_import: model.opset_import.clone(),
            ..Default::default()
        });
    }
    let mut limits = Limits::default();
    limits.nodes = 2000;
    Graph::from_bytes_with(model.encode_to_vec(), &limits)
}

#[test]
fn functions_that_recur_or_multiply_are_refused() {
    let tenfold = |depth| calling(depth, move |n| vec![n + 1; if n + 1 < depth { 10 } else { 0 }]);
    assert_eq!(tenfold(2).unwrap().inputs()[0].dtype, Some(DType::F32));
    assert!(matches!(tenfold(12), Err(Error::Limit(error)) if error.name == "nodes"));
    assert!(matches!(calling(2, |n| vec![1 - n]), Err(Error::Limit(_) | Error::Format { .. })));
}
