//! Outputs that differ although no node is wrong, and what is said of them.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use pellucid::inspect::{Against, Comparison, Finding, Hunt, OtherEngine, Unchecked};
use pellucid::{Graph, GraphBuilder, Tap, Tensor, Tensors, Value};
use pellucid_passes::Pass;

use crate::faults::*;

fn hunt(graph: &Graph, passes: &[Pass], x: &Tensor) -> Hunt<'static> {
    Hunt::new(&spoiled(graph, passes), &[("x", x)]).unwrap()
}

fn diff(graph: &Graph, passes: &[Pass], x: &Tensor) -> Comparison {
    hunt(graph, passes, x).diff(&Against::Reference).unwrap()
}

/// A model from `x`, of this tensor's type, to `y`.
fn model(x: &Tensor, body: impl FnOnce(&mut GraphBuilder, Value) -> Value) -> Graph {
    let mut graph = GraphBuilder::new();
    let input = graph.input("x", x.dtype(), x.shape().to_vec());
    let y = body(&mut graph, input);
    graph.finish([("y", y)]).unwrap()
}

fn with_scalar(graph: &mut GraphBuilder, op: &str, x: Value, number: f32) -> Value {
    let number = graph.constant(Tensor::scalar(number));
    graph.op(op, [x, number])
}

/// `sin(625000 x)`, whose first factor the pass `NEXT_CONSTANT` rounds otherwise.
fn oscillator(graph: &mut GraphBuilder, x: Value) -> Value {
    let scaled = with_scalar(graph, "Mul", x, 0.625);
    let shifted = with_scalar(graph, "Add", scaled, 0.1);
    let phase = with_scalar(graph, "Mul", shifted, 1e6);
    let wave = graph.node("Sin", [phase]).name("sin").output();
    layer(graph, wave, 0)
}

#[track_caller]
fn fails_only_by_its_outputs(graph: &Graph, pass: Pass, x: &Tensor) -> Comparison {
    assert!(!diff(graph, &[], x).diverges);
    let found = diff(graph, &[pass], x);
    assert!(found.diverges && found.outputs[0].diverges, "{found}");
    assert!(found.first_divergence.is_none(), "{found}");
    assert!(found.verdict.starts_with("The outputs disagree"), "{found}");
    found
}

#[test]
fn the_root_of_a_sum_that_should_be_zero_fails() {
    let mut image = vec![0f32; 36];
    image[0] = 0.7;
    let x = Tensor::new(&[1, 1, 6, 6], image).unwrap();
    let graph = model(&x, |graph, x| {
        let weights = graph.constant(Tensor::new(&[1, 1, 3, 3], vec![0.3f32; 9]).unwrap());
        let sum = graph.op("Conv", [x, weights]);
        graph.op("Sqrt", [sum])
    });
    let found = fails_only_by_its_outputs(&graph, NEGATIVE_ZEROS, &x);
    assert_eq!((&*found.amplifiers[0].ops[0], found.amplifiers[0].gain), ("Sqrt", f64::INFINITY));
    assert!(!found.conditioning.unwrap().ill_conditioned);
    let mut hunt = hunt(&graph, &[NEGATIVE_ZEROS], &x);
    assert_eq!(hunt.bisect().unwrap().culprit.unwrap().pass, "negative-zeros");
    assert_eq!(hunt.reduce().unwrap().nodes.len(), 2);
}

#[test]
fn the_norm_of_flat_rows_fails() {
    let x = Tensor::new(&[2, WIDTH], vec![100.5f32; 2 * WIDTH]).unwrap();
    let graph = model(&x, |graph, x| {
        let scale = graph.constant(Tensor::vector(vec![1f32; WIDTH]));
        graph.node("LayerNormalization", [x, scale]).attribute("epsilon", 1e-12).output()
    });
    let found = fails_only_by_its_outputs(&graph, INEXACT_MEAN, &x);
    assert_eq!(found.amplifiers[0].ops, ["LayerNormalization"]);
    let bisection = hunt(&graph, &[INEXACT_MEAN], &x).bisect().unwrap();
    assert_eq!(bisection.culprit.unwrap().pass, "inexact-mean");
}

#[test]
fn an_amplifier_is_named_and_proved_and_no_rewrite_is_blamed() {
    let x = noise(&[16, WIDTH], 1);
    let graph = model(&x, oscillator);
    let found = fails_only_by_its_outputs(&graph, NEXT_CONSTANT, &x);
    assert_eq!(Vec::from_iter(found.amplifiers.iter().map(|a| &*a.value)), ["sin"]);
    // The phases have a root mean square of 4.5e5, and sine and cosine the same one.
    assert!((2e5..1e6).contains(&found.amplifiers[0].gain), "{found}");
    assert!(found.pinned.unwrap().agrees && found.conditioning.unwrap().ill_conditioned);

    let bisection = hunt(&graph, &[NEXT_CONSTANT], &x).bisect().unwrap();
    assert_eq!(bisection.finding, Finding::IllConditioned, "{bisection}");
    assert!(bisection.culprit.is_none() && bisection.to_string().contains("Sin \"sin\""));
}

#[test]
fn a_fault_in_an_ill_conditioned_model_is_still_found() {
    let x = noise(&[16, WIDTH], 1);
    let graph = model(&x, |graph, x| {
        let wave = oscillator(graph, x);
        graph.op("Sub", [wave, x])
    });
    let bisection = hunt(&graph, &[NEXT_CONSTANT, SWAPPED_OPERANDS], &x).bisect().unwrap();
    assert_eq!(bisection.culprit.unwrap().pass, "swapped-operands");
}

#[test]
fn a_comparison_that_flips_is_named() {
    let x = Tensor::vector(vec![4f32, 1.0, 9.0, 2.0]);
    let graph = model(&x, |graph, x| {
        let scaled = with_scalar(graph, "Mul", x, 0.625);
        let above = with_scalar(graph, "Greater", scaled, 2.5);
        graph.op("Where", [above, x, scaled])
    });
    let found = fails_only_by_its_outputs(&graph, NEXT_CONSTANT, &x);
    assert_eq!((&*found.amplifiers[0].ops[0], found.amplifiers[0].flips), ("Greater", Some(1)));
    assert!(found.pinned.unwrap().agrees);
}

#[test]
fn a_quantizer_excuses_its_steps_and_no_more() {
    let quantized = |graph: &mut GraphBuilder, x, step: f32| {
        let step = graph.constant(Tensor::scalar(step));
        let levels = graph.op("QuantizeLinear", [x, step]);
        graph.op("DequantizeLinear", [levels, step])
    };
    let x = Tensor::vector(vec![4f32, 8.0]);
    let graph = model(&x, |graph, x| {
        let on_the_edge = with_scalar(graph, "Mul", x, 0.625);
        quantized(graph, on_the_edge, 1.0)
    });
    let found = diff(&graph, &[NEXT_CONSTANT], &x);
    assert!(!found.diverges && found.outputs[0].quantized, "{found}");

    let x = noise(&[16, WIDTH], 1);
    let graph = model(&x, |graph, x| {
        let wave = oscillator(graph, x);
        quantized(graph, wave, 0.01)
    });
    assert!(diff(&graph, &[NEXT_CONSTANT], &x).diverges);
}

#[test]
fn nodes_that_the_reference_computes_on_both_sides_are_not_called_checked() {
    let x = noise(&[3, 3], 0);
    let graph = model(&x, |graph, x| {
        let determinant = graph.op("Det", [x]);
        graph.op("Neg", [determinant])
    });
    let found = diff(&graph, &[], &x);
    assert_eq!(
        Vec::from_iter(found.rows.iter().map(|r| r.unchecked)),
        [Some(Unchecked::Host), None]
    );
    assert!(found.verdict.contains("Not checked: 1 node") && found.verdict.contains("Det"));
}

#[test]
fn taps_choose_the_rows_but_never_hide_an_output() {
    let x = noise(&[3, WIDTH], 9);
    let with = |op: &str| {
        let mut hunt = hunt(&victim(), &[SWAPPED_OPERANDS], &x).tap(Tap::Op(op.into()));
        hunt.diff(&Against::Reference)
    };
    let [elsewhere, there] = ["Tanh", "Sub"].map(|op| with(op).unwrap());
    assert_eq!((elsewhere.rows.len(), there.rows.len()), (7, 1));
    assert!(elsewhere.diverges && elsewhere.first_divergence.is_none());
    assert_eq!(there.first_divergence.unwrap().node, "sub");
    assert!(with("Cos").unwrap_err().to_string().contains("matches a value"));
}

/// The reference interpreter, but for what it says of Softmax.
#[derive(Default)]
struct Stranger(AtomicUsize);

impl OtherEngine for Stranger {
    fn run(
        &self,
        model: &[u8],
        inputs: &[(String, Tensor)],
    ) -> Result<Vec<Tensor>, Box<dyn std::error::Error + Send + Sync>> {
        self.0.fetch_add(1, Ordering::Relaxed);
        let graph = Graph::from_bytes(model)?;
        let outputs = graph.interpret(&Tensors::from_iter(inputs.iter().cloned()).as_inputs())?;
        let mut outputs = outputs.tensors().to_vec();
        if let Some(at) = graph.nodes().iter().position(|node| node.op == "Softmax") {
            outputs[at] = outputs[at].array::<f32>()?.map(|p| p * 1.01).into();
        }
        Ok(outputs)
    }
}

#[test]
fn another_engines_values_are_captured() {
    let engine = Arc::new(Stranger::default());
    let mut hunt = hunt(&victim(), &[], &noise(&[3, WIDTH], 9));
    let found = hunt.diff(&Against::Engine(engine.clone())).unwrap();
    assert!(found.rows.iter().all(|row| row.accumulated.is_some()));
    assert_eq!(found.first_divergence.unwrap().node, "softmax");
    assert_eq!(engine.0.load(Ordering::Relaxed), 1);
}

#[test]
fn before_and_after_differ_where_only_the_layout_does() {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/digits");
    let model = options(&[]).load(format!("{folder}/model.onnx")).unwrap();
    let rewrites = model.compile().unwrap().unwrap().rewrites();
    let number = rewrites.iter().find(|rewrite| rewrite.pass == "channels-last").unwrap().number;
    let image = Tensor::new(&[1, 1, 8, 8], vec![0f32; 64]).unwrap();
    let mut hunt = Hunt::new(&model, &[("image", &image)]).unwrap();
    let text =
        hunt.bisect_command(&format!("test $PELLUCID_OPT_LIMIT -lt {number}")).unwrap().to_string();
    let (before, after) = text.split_once("  before").unwrap().1.split_once("  after").unwrap();
    assert!(!before.contains("layout") && after.contains("layout [0, 2, 3, 1]"), "{text}");
}
