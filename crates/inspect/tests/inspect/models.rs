//! A quantized or converted model against the one that it was made from.

use pellucid::inspect::{Against, Comparison, Hunt, SortKey, TableOptions, Tolerance};
use pellucid::{DType, Graph, GraphBuilder, Model, Tensor, Value};

use crate::faults::*;

const ROWS: usize = 32;

/// How the three layers of a network are written.
#[derive(Clone, Copy, PartialEq)]
enum Form {
    Float,
    /// With quantize-dequantize pairs, whose range does the work of each Relu.
    Pairs,
    /// With QLinearMatMul, and levels from one layer to the next.
    Levels,
}

/// The step of the weights of each layer. That of the second is far too coarse.
const STEPS: [f32; 3] = [0.02, 0.4, 0.01];

/// A network whose activations have steps of `step`, and whose `exact` layers keep their weights.
fn network(form: Form, step: f32, exact: &[usize]) -> Graph {
    let mut graph = GraphBuilder::new();
    let mut x = graph.input("x", DType::F32, [ROWS, WIDTH]);
    let [step, zero] = [Tensor::scalar(step), Tensor::scalar(0u8)].map(|t| graph.constant(t));
    let quantize = |graph: &mut GraphBuilder, x: Value| graph.op("QuantizeLinear", [x, step, zero]);
    let dequantize = |graph: &mut GraphBuilder, x| graph.op("DequantizeLinear", [x, step, zero]);
    if form != Form::Float {
        x = quantize(&mut graph, x);
    }
    for (layer, fine) in STEPS.into_iter().enumerate() {
        let floats = noise(&[WIDTH, WIDTH], layer);
        let levels = floats.array::<f32>().unwrap().map(|w| (w / fine).round() as i8);
        let [levels, fine, none] =
            [levels.into(), Tensor::scalar(fine), Tensor::scalar(0i8)].map(|t| graph.constant(t));
        let weights = match form == Form::Float || exact.contains(&layer) {
            true => graph.constant(floats),
            false => graph.op("DequantizeLinear", [levels, fine, none]),
        };
        x = match form {
            Form::Float => {
                let product =
                    graph.node("MatMul", [x, weights]).name(&format!("layer{layer}")).output();
                graph.node("Relu", [product]).name(&format!("relu{layer}")).output()
            }
            // As ONNX Runtime's quantizer does, it gives the product the name of the Relu.
            Form::Pairs => {
                let x = dequantize(&mut graph, x);
                let product =
                    graph.node("MatMul", [x, weights]).name(&format!("relu{layer}")).output();
                quantize(&mut graph, product)
            }
            Form::Levels => {
                graph.op("QLinearMatMul", [x, step, zero, levels, fine, none, step, zero])
            }
        };
    }
    if form != Form::Float {
        x = dequantize(&mut graph, x);
    }
    let y = graph.op("Neg", [x]);
    graph.finish([("y", y)]).unwrap()
}

fn input(seed: usize) -> Tensor {
    noise(&[ROWS, WIDTH], seed).array::<f32>().unwrap().map(|x| x.abs()).into()
}

fn compiled(graph: &Graph) -> Model {
    spoiled(graph, &[])
}

fn hunt(graph: &Graph) -> Hunt<'static> {
    Hunt::new(&compiled(graph), &[("x", &input(5))]).unwrap()
}

fn against_floats(mut hunt: Hunt<'_>) -> Comparison {
    hunt.diff(&Against::from(&compiled(&network(Form::Float, 1.0, &[])))).unwrap()
}

/// The squared error of a network, by the reference interpreter.
fn error(graph: &Graph, seed: usize) -> f64 {
    let output =
        |graph: &Graph| graph.interpret(&[("x", &input(seed))]).unwrap().tensors()[0].to_f64();
    let (expected, found) = (output(&network(Form::Float, 1.0, &[])), output(graph));
    let squares = expected.iter().zip(found).map(|(a, b)| (a - b).powi(2));
    squares.sum::<f64>() / expected.iter().map(|a| a * a).sum::<f64>()
}

#[test]
fn values_are_paired_by_what_they_mean_and_not_by_their_names() {
    let found = against_floats(hunt(&network(Form::Pairs, 0.04, &[])));
    let pairs =
        found.rows.iter().map(|row| format!("{} {}", row.ops[0], row.other.as_ref().unwrap()));
    let layer = |n| [format!("MatMul layer{n}"), format!("DequantizeLinear relu{n}")];
    let expected = (0..3).flat_map(layer).chain(["Neg y".to_owned()]);
    assert_eq!(
        Vec::from_iter(pairs.skip_while(|pair| pair.ends_with(" x"))),
        Vec::from_iter(expected),
        "{found}"
    );
    assert!(found.diverges && found.unpaired.as_ref().unwrap().theirs.is_empty());
    assert!(found.verdict.contains("with 3 of its 3 products"), "{found}");

    let text = found.to_text(&TableOptions::default().sort(SortKey::Worst));
    let cells = text
        .lines()
        .filter(|line| line.contains("DIVERGES"))
        .map(|line| line.split_whitespace().nth(3));
    assert!(cells.map(|cell| -cell.unwrap().parse::<f64>().unwrap()).is_sorted(), "{text}");
}

#[test]
fn an_effect_is_what_leaving_the_layer_in_float_removes() {
    let quantized = network(Form::Pairs, 0.04, &[]);
    let hunt = hunt(&quantized).also(&[("x", &input(6))]).unwrap().rank(true);
    let ranking = against_floats(hunt).ranking.unwrap();
    assert_eq!(
        (ranking.layers.len(), &ranking.layers[0].nodes[..]),
        (3, &["layer1".to_owned()][..])
    );
    let both = |graph: &Graph| error(graph, 5) + error(graph, 6);
    let expected = 1.0 - both(&network(Form::Pairs, 0.04, &[1])) / both(&quantized);
    assert!((ranking.layers[0].effect - expected).abs() < 0.01, "{ranking:?} {expected}");
    assert_eq!(ranking.keep_in_float.nodes, ["layer1"]);
    assert!(ranking.keep_in_float.enough && ranking.overflows.is_empty());
}

#[test]
fn of_layers_that_are_as_good_alone_the_one_that_adds_most_comes_first() {
    // The errors of a and b add up, so each alone removes 3 units, and the second of them 1.
    // That of c is apart from theirs, and worth 2.89.
    let graph = |unit: f32| {
        let mut graph = GraphBuilder::new();
        let x = graph.input("x", DType::F32, [ROWS, WIDTH]);
        let [a, b, c] =
            [("a", 1.0, 1.0), ("b", 2.0, 1.0), ("c", 5.0, 1.7)].map(|(name, weight, error)| {
                let weights = graph.constant(Tensor::vector(vec![weight + error * unit; WIDTH]));
                graph.node("Mul", [x, weights]).name(name).output()
            });
        let sum = graph.op("Add", [a, b]);
        let y = graph.node("Concat", [sum, c]).attribute("axis", 0).output();
        graph.finish([("y", y)]).unwrap()
    };
    let found = hunt(&graph(0.01)).rank(true).diff(&Against::from(&compiled(&graph(0.0))));
    let layers = found.unwrap().ranking.unwrap().layers;
    assert_eq!(layers[1].nodes, ["c"], "{layers:?}");
    assert!(layers.is_sorted_by(|a, b| a.effect >= b.effect), "{layers:?}");
    assert!((layers[0].effect - 3.0 / 6.89).abs() < 1e-3, "{layers:?}");
}

#[test]
fn levels_are_paired_as_the_floats_that_they_stand_for() {
    let found = against_floats(hunt(&network(Form::Levels, 0.04, &[])).rank(true));
    let first = found.rows.iter().find(|row| row.ops == ["QLinearMatMul"]).unwrap();
    assert!(
        first.other.as_deref() == Some("relu0") && first.accumulated.as_ref().unwrap().snr > 25.0
    );
    assert_eq!(found.ranking.unwrap().layers[0].nodes, ["layer1", "relu1"]);
}

#[test]
fn the_share_that_a_quantizer_clips_is_told() {
    let floats = network(Form::Float, 1.0, &[]).interpret(&[("x", &input(5))]).unwrap();
    let outputs = floats.tensors()[0].to_f64();
    let beyond =
        outputs.iter().filter(|&&y| -y > 255.5 * 0.005).count() as f64 / outputs.len() as f64;
    let layers =
        against_floats(hunt(&network(Form::Pairs, 0.005, &[])).rank(true)).ranking.unwrap().layers;
    let last = layers.iter().find(|layer| layer.nodes == ["layer2"]).unwrap();
    assert!(beyond > 0.0 && last.clipped >= beyond && last.clipped < 0.6, "{layers:?} {beyond}");
}

/// An RMS norm of large numbers between two layers, in `dtype` but for its input and output.
fn norm(dtype: DType) -> Graph {
    let mut graph = GraphBuilder::new();
    let x = graph.input("x", DType::F32, [ROWS, WIDTH]);
    let mut node = |op: &str, inputs: &[Value], constant: Option<Tensor>, to: Option<DType>| {
        let constant = constant.map(|tensor| graph.constant(tensor.cast(dtype)));
        let node = graph.node(op, inputs.iter().copied().chain(constant));
        match to {
            Some(to) => node.attribute("to", to.onnx_code()).output(),
            None => node.name(&format!("{op} in {dtype}")).output(),
        }
    };
    let x = node("Cast", &[x], None, Some(dtype));
    let large = noise(&[WIDTH, WIDTH], 0).array::<f32>().unwrap().map(|w| w * 88.0).into();
    let x = node("MatMul", &[x], Some(large), None);
    let squares = node("Mul", &[x, x], None, None);
    let mean = node("ReduceMean", &[squares], None, None);
    let root = node("Sqrt", &[mean], None, None);
    let y = node("Div", &[x, root], None, None);
    let y = node("Cast", &[y], None, Some(DType::F32));
    graph.finish([("y", y)]).unwrap()
}

#[test]
fn an_overflow_of_f16_is_found_with_the_nodes_that_mend_it() {
    let halves = Model::new(&norm(DType::F16), &options(&[]).optimize(false)).unwrap();
    let hunt = Hunt::new(&halves, &[("x", &input(5))]).unwrap();
    let mut hunt = hunt.rank(true).tolerance(Tolerance::new(0.01, 0.01));
    let found = hunt.diff(&Against::from(&compiled(&norm(DType::F32)))).unwrap();
    assert!(found.rows[1].accumulated.as_ref().unwrap().relative() < 1e-3, "{found}");
    let ranking = found.ranking.unwrap();
    assert_eq!(Vec::from_iter(ranking.overflows.iter().map(|place| &*place.value)), ["Mul in f32"]);
    assert_eq!(ranking.keep_in_float.nodes, ["Mul in f32", "ReduceMean in f32"]);
    assert!(ranking.keep_in_float.enough && ranking.layers[0].effect > 0.99);
}

#[test]
fn a_model_agrees_with_itself_and_ranking_needs_a_trusted_one() {
    let graph = network(Form::Float, 1.0, &[]);
    let found = against_floats(hunt(&graph).rank(true));
    assert!(!found.diverges && found.rows.iter().all(|row| row.other.as_ref() == Some(&row.value)));
    assert!(found.ranking.unwrap().layers.is_empty());
    let refusal = hunt(&graph).rank(true).diff(&Against::Reference).unwrap_err();
    assert!(refusal.to_string().contains("expected a trusted model"));
}
