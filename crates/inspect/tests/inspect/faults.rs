//! Passes that are wrong on purpose, and a model for them to spoil.

use pellucid::{DType, Dim, Graph, GraphBuilder, Model, Options, Tensor, Value};
use pellucid_ir::{Func, Math, NodeId, Op};
use pellucid_passes::{Declined, Draft, Outcome, Pass, Patch};

type Core = pellucid_ir::Graph;

pub const WRONG_CONSTANT: Pass = Pass::new("wrong-constant", "", |g, id| with_factor(g, id, 0.63));

/// This one only rounds otherwise.
pub const NEXT_CONSTANT: Pass =
    Pass::new("next-constant", "", |graph, id| with_factor(graph, id, 0.625f32.next_up()));

pub const WRONG_AXIS: Pass = Pass::new("wrong-axis", "", |graph, id| match graph[id].op {
    Op::Softmax(1) => Draft::new(graph).finish_with(Op::Softmax(0), &graph[id].inputs),
    _ => Err(Declined::NoMatch),
});

pub const SWAPPED_OPERANDS: Pass = Pass::new("swapped-operands", "", |graph, id| {
    let [a, b] = operands(graph, id, Func::Sub)?;
    Draft::new(graph).finish_with(Op::Map(Func::Sub), &[b, a])
});

/// This one is right, but lays a trap for the next.
pub const NEGATE_BY_SUBTRACTING: Pass = Pass::new("negate-by-subtracting", "", |graph, id| {
    let ([x], mut draft) = (operands(graph, id, Func::Neg)?, Draft::new(graph));
    let zero = draft.constant(Tensor::scalar(0f32));
    draft.finish_with(Op::Map(Func::Sub), &[zero, x])
});

pub const ZERO_MINUS_X_IS_X: Pass = Pass::new("zero-minus-x", "", |graph, id| {
    let [_, x] = with_scalar(graph, operands(graph, id, Func::Sub)?, 0, 0.0)?;
    Ok(Patch::replace_with(x))
});

/// It matches only what the pass `gelu` has made of five nodes.
pub const GELU_IS_SILU: Pass = Pass::new("gelu-is-silu", "", |graph, id| {
    let [x] = operands(graph, id, Func::Math(Math::Gelu))?;
    Draft::new(graph).finish_with(Op::Map(Func::Math(Math::Silu)), &[x])
});

pub const MAKES_NAN: Pass = Pass::new("makes-nan", "", |graph, id| {
    let [x] = operands(graph, id, Func::Abs)?;
    Draft::new(graph).finish_with(Op::Map(Func::Sqrt), &[x])
});

/// The run ends with an error.
pub const WILD_INDEX: Pass = Pass::new("wild-index", "", |graph, id| match graph[id].op {
    Op::Gather(axis) => {
        let mut draft = Draft::new(graph);
        let indices = draft.constant(Tensor::vector(vec![99i64; WIDTH]));
        draft.finish_with(Op::Gather(axis), &[graph[id].inputs[0], indices])
    }
    _ => Err(Declined::NoMatch),
});

/// As Winograd's algorithm once did, it makes sums that are exactly zero a little negative.
pub const NEGATIVE_ZEROS: Pass = Pass::new("negative-zeros", "", |graph, id| {
    let (Op::Conv(_), mut draft) = (&graph[id].op, Draft::new(graph)) else {
        return Err(Declined::NoMatch);
    };
    let sum = draft.add(graph[id].op.clone(), &graph[id].inputs)?;
    let little = draft.constant(Tensor::scalar(1e-7f32));
    draft.finish_with(Op::Map(Func::Sub), &[sum, little])
});

/// A layer norm whose mean is one unit in the last place off, which shows only in flat rows.
pub const INEXACT_MEAN: Pass = Pass::new("inexact-mean", "", |graph, id| {
    let Op::Normalize { axes, center: true, epsilon } = graph[id].op.clone() else {
        return Err(Declined::NoMatch);
    };
    let (x, mut draft) = (graph[id].inputs[0], Draft::new(graph));
    let sum = draft.add(Op::Reduce(pellucid_ir::Reduction::Sum, axes.clone()), &[x])?;
    let share = draft.constant(Tensor::scalar((1.0 / WIDTH as f32).next_up()));
    let mean = draft.add(Op::Map(Func::Mul), &[sum, share])?;
    let centered = draft.add(Op::Map(Func::Sub), &[x, mean])?;
    draft.finish_with(Op::Normalize { axes, center: false, epsilon }, &[centered])
});

/// Puts `factor` in the place of a factor of 0.625.
fn with_factor(graph: &Core, id: NodeId, factor: f32) -> Outcome<Patch> {
    let [x, _] = operands(graph, id, Func::Mul).and_then(|xs| with_scalar(graph, xs, 1, 0.625))?;
    let mut draft = Draft::new(graph);
    let factor = draft.constant(Tensor::scalar(factor));
    draft.finish_with(Op::Map(Func::Mul), &[x, factor])
}

fn operands<const N: usize>(graph: &Core, id: NodeId, func: Func) -> Outcome<[NodeId; N]> {
    let matches = matches!(graph[id].op, Op::Map(found) if found == func);
    graph[id].inputs[..].try_into().ok().filter(|_| matches).ok_or(Declined::NoMatch)
}

fn with_scalar(graph: &Core, xs: [NodeId; 2], index: usize, value: f64) -> Outcome<[NodeId; 2]> {
    let matches = graph.constant(xs[index]).is_some_and(|tensor| tensor.to_f64() == [value]);
    matches.then_some(xs).ok_or(Declined::NoMatch)
}

pub const WIDTH: usize = 8;

/// Numbers between -1 and 1 with no pattern.
pub fn noise(shape: &[usize], seed: usize) -> Tensor {
    let element = |index: usize| ((index * index + 31 * seed) as f32 * 0.7).sin();
    Tensor::new(shape, (0..shape.iter().product()).map(element).collect()).unwrap()
}

/// A residual layer, which no fault touches.
pub fn layer(graph: &mut GraphBuilder, x: Value, seed: usize) -> Value {
    let weights = graph.constant(noise(&[WIDTH, WIDTH], seed));
    let product = graph.op("MatMul", [x, weights]);
    let activation = graph.op("Tanh", [product]);
    graph.op("Add", [x, activation])
}

/// Layers with a node between them for each fault. Its input is `x`, `[batch, WIDTH]`.
pub fn victim() -> Graph {
    let mut graph = GraphBuilder::new();
    let input = graph.input("x", DType::F32, [Dim::from("batch"), Dim::from(WIDTH)]);
    let [factor, root_two, one, half] =
        [0.625, 2f32.sqrt(), 1.0, 0.5].map(|number| graph.constant(Tensor::scalar(number)));
    let order = graph.constant(Tensor::vector(vec![3i64, 1, 7, 0, 2, 6, 5, 4]));

    let mut x = layer(&mut graph, input, 0);
    let targets = [("Abs", None), ("Mul", Some(factor)), ("Sub", Some(input)), ("Neg", None)];
    for (seed, (op, operand)) in (1..).zip(targets) {
        x = graph.node(op, [x].into_iter().chain(operand)).name(&op.to_lowercase()).output();
        x = layer(&mut graph, x, seed);
    }
    x = graph.node("Gather", [x, order]).attribute("axis", 1).name("gather").output();

    let scaled = graph.op("Div", [x, root_two]);
    let erf = graph.op("Erf", [scaled]);
    let gate = graph.op("Add", [erf, one]);
    let gated = graph.op("Mul", [x, gate]);
    x = graph.node("Mul", [gated, half]).name("gelu").output();
    x = layer(&mut graph, x, 5);
    x = graph.node("Softmax", [x]).name("softmax").output();
    x = layer(&mut graph, x, 6);
    graph.finish([("y", x)]).unwrap()
}

pub fn options(passes: &[Pass]) -> Options {
    passes.iter().copied().fold(Options::new().optimize(true).threads(1), Options::extra_pass)
}

pub fn spoiled(graph: &Graph, passes: &[Pass]) -> Model {
    Model::new(graph, &options(passes)).unwrap()
}
