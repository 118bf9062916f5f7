//! Comparisons with another engine's values, and of two dumps.

use pellucid::inspect::{Against, Comparison, DiffOptions, Hunt, Inspector, Side, diff_dumps};
use pellucid::{DType, Graph, GraphBuilder, Level, Limits, Model, Run, Tensor, Tensors, Tracer};

use crate::faults::*;

fn digits() -> (Graph, Tensors) {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/digits");
    let image = Tensors::read(format!("{folder}/input.npy")).unwrap().tensors()[0].clone();
    (Graph::load(format!("{folder}/model.onnx")).unwrap(), Tensors::from_iter([("image", image)]))
}

/// The graph with the weights of one node 1% too large.
fn with_wrong_weights(graph: &Graph, handle: u32) -> Graph {
    let mut source = pellucid_source::Model::clone(graph.source());
    let id = source.graph.nodes[handle as usize - 1].input(1).unwrap();
    let weights = source.values[id.0 as usize].constant.as_mut().unwrap();
    *weights = weights.array::<f32>().unwrap().map(|weight| weight * 1.01).into();
    Graph::from_source(source, &Limits::default())
}

fn record(graph: &Graph, inputs: &Tensors, optimize: bool) -> Inspector {
    let model = Model::new(graph, &options(&[]).optimize(optimize)).unwrap();
    let mut tracer = Tracer::new(Level::Intermediates);
    model.run_with(&inputs.as_inputs(), Run::traced(&mut tracer)).unwrap();
    Inspector::from(tracer.into_dump().unwrap())
}

fn against(graph: &Graph, inputs: &Tensors, values: Vec<(String, Tensor)>) -> Comparison {
    let mut hunt = Hunt::new(&spoiled(graph, &[]), &inputs.as_inputs()).unwrap();
    hunt.diff(&Against::Values(values)).unwrap()
}

#[test]
fn an_error_of_one_percent_is_pinned_on_its_layer() {
    let (graph, inputs) = digits();
    let ours = record(&graph, &inputs, true);
    let layers = graph.nodes().into_iter().filter(|node| ["Conv", "Gemm"].contains(&&*node.op));
    for handle in layers.map(|node| node.handle.0) {
        let theirs = record(&with_wrong_weights(&graph, handle), &inputs, false);
        let rows = against(&graph, &inputs, theirs.tensors().unwrap()).rows;
        let blamed = rows.into_iter().filter(|row| row.diverges).map(|r| (r.handles, r.at_fault));
        assert_eq!(Vec::from_iter(blamed), [(vec![handle], Some(Side::Theirs))]);

        let comparison = diff_dumps(&ours, &theirs, &DiffOptions::default()).unwrap();
        assert_eq!(comparison.first_divergence.unwrap().handles, [handle]);
    }
}

#[test]
fn with_few_values_of_the_other_side_the_nodes_between_them_are_named() {
    let (graph, inputs) = digits();
    let mut values = record(&with_wrong_weights(&graph, 5), &inputs, true).tensors().unwrap();
    values.retain(|(name, _)| name.starts_with("pool"));
    let row = against(&graph, &inputs, values).first_divergence.unwrap();
    assert_eq!((&*row.value, row.handles), ("pool2", vec![5, 6, 7, 8]));
}

#[test]
fn a_large_npz_is_read_as_it_was_written() {
    let large = Tensor::vector((0..1 << 20).collect::<Vec<i64>>());
    let values = vec![("small".to_owned(), noise(&[3], 0)), ("large".to_owned(), large)];
    let file = tempfile::Builder::new().suffix(".npz").tempfile().unwrap();
    Tensors::from_iter(values.clone()).write(file.path()).unwrap();
    assert!(matches!(Against::file(file.path()), Ok(Against::Values(found)) if found == values));
}

#[test]
fn other_passes_raise_no_alarm() {
    let (graph, inputs) = digits();
    let [plain, optimized] = [false, true].map(|optimize| record(&graph, &inputs, optimize));
    let comparison = diff_dumps(&plain, &optimized, &DiffOptions::default()).unwrap();
    assert_eq!(comparison.rows.len(), graph.nodes().len());
    assert!(comparison.first_divergence.is_none());
    assert!(against(&graph, &inputs, plain.tensors().unwrap()).first_divergence.is_none());
}

#[test]
fn a_nan_a_shape_or_a_dtype_that_differs_is_a_finding() {
    let (graph, inputs) = digits();
    let values = Tensors::from_iter(record(&graph, &inputs, true).tensors().unwrap());
    let logits = values.get("logits").unwrap();
    let nan = logits.array::<f32>().unwrap().map(|x| x.sqrt()).into();
    for wrong in [nan, logits.reshape(&[1, 10, 10]).unwrap(), logits.cast(DType::F64)] {
        let row = against(&graph, &inputs, vec![("logits".into(), wrong)]).first_divergence;
        assert!(row.unwrap().accumulated.unwrap().mismatch.is_some());
    }
}

#[test]
fn names_and_inputs_that_do_not_match_are_told() {
    let (graph, inputs) = digits();
    let mut values = record(&graph, &inputs, true).tensors().unwrap();
    values.extend(["image", "typo"].map(|name| (name.to_owned(), Tensor::scalar(0f32))));
    let verdict = against(&graph, &inputs, values).verdict;
    assert!(
        verdict.contains("another input \"image\"") && verdict.contains("\"typo\""),
        "{verdict}"
    );
}

#[test]
fn a_quantizer_that_rounds_the_other_way_raises_no_alarm() {
    let mut graph = GraphBuilder::new();
    let x = graph.input("x", DType::F32, [2]);
    let scale = graph.constant(Tensor::scalar(1f32));
    let root = graph.op("Sqrt", [x]);
    let steps = graph.op("QuantizeLinear", [root, scale]);
    let y = graph.op("DequantizeLinear", [steps, scale]);
    let graph = graph.finish([("y", y)]).unwrap();
    let feed = |root: f32| Tensors::from_iter([("x", Tensor::vector(vec![root * root, 400.0]))]);
    let [below, above] = [2.4999995, 2.5000005].map(|root| record(&graph, &feed(root), true));

    let comparison = diff_dumps(&below, &above, &DiffOptions::default()).unwrap();
    assert_eq!(comparison.rows[2].accumulated.as_ref().unwrap().max_abs, 1.0);
    assert!(comparison.first_divergence.is_none());
    let values = above.tensors().unwrap();
    assert!(against(&graph, &feed(2.4999995), values).first_divergence.is_none());
}

/// Three layers of 4-bit weights that may round their inputs. `factor` is on the second's scales.
fn four_bits(factor: f32) -> Graph {
    let mut graph = GraphBuilder::new();
    let mut x = graph.input("x", DType::F32, [2, 64]);
    for (layer, factor) in [1.0, factor, 1.0].into_iter().enumerate() {
        let levels =
            noise(&[64, 2, 16], layer).array::<f32>().unwrap().map(|w| (w * 9e3) as i32 as u8);
        let scales = Tensor::new(&[64, 2], vec![0.03 * factor; 128]).unwrap();
        let [levels, scales] = [levels.into(), scales].map(|tensor| graph.constant(tensor));
        let node = graph.node("MatMulNBits", [x, levels, scales]);
        let attributes = [("K", 64), ("N", 64), ("block_size", 32), ("accuracy_level", 4)];
        x = attributes.into_iter().fold(node, |node, (name, n)| node.attribute(name, n)).output();
    }
    let mut source = pellucid_source::Model::clone(graph.finish([("y", x)]).unwrap().source());
    for node in &mut source.graph.nodes {
        (node.domain, node.opset) = ("com.microsoft".into(), 1);
    }
    Graph::from_source(source, &Limits::default())
}

#[test]
fn activations_may_be_rounded_to_bytes_but_scales_may_not_be_wrong() {
    let (graph, inputs) = (four_bits(1.0), Tensors::from_iter([("x", noise(&[2, 64], 7))]));
    let mut hunt = Hunt::new(&spoiled(&graph, &[]), &inputs.as_inputs()).unwrap();
    let found = hunt.diff(&Against::Reference).unwrap();
    assert!(!found.diverges && found.rows[0].local.as_ref().unwrap().relative() > 1e-3, "{found}");
    let [exact, rounded] = [false, true].map(|optimize| record(&graph, &inputs, optimize));
    assert!(!diff_dumps(&exact, &rounded, &DiffOptions::default()).unwrap().diverges);

    let wrong = record(&four_bits(1.05), &inputs, true);
    let rows = against(&graph, &inputs, wrong.tensors().unwrap()).rows;
    assert_eq!(Vec::from_iter(rows.iter().map(|row| row.diverges)), [false, true, false]);
    let found = diff_dumps(&rounded, &wrong, &DiffOptions::default()).unwrap();
    assert_eq!(found.first_divergence.unwrap().handles, [2]);
}

#[test]
fn an_output_that_tapping_changes_is_told() {
    let (model, mut tracer) = (spoiled(&victim(), &[]), Tracer::new(Level::Outputs));
    let [plain, tapped] = [1, 2].map(|seed| noise(&[1, WIDTH], seed));
    model.run_with(&[("x", &plain)], Run::traced(&mut tracer)).unwrap();
    tracer.set_level(Level::Intermediates);
    model.run_with(&[("x", &tapped)], Run::traced(&mut tracer)).unwrap();

    let mut hunt = pellucid_inspect::Hunt::new(model.engine(), &[Some(tapped.view())]).unwrap();
    let found = hunt.diff_recorded(tracer.into_dump().unwrap().into()).unwrap();
    assert!(found.verdict.contains("Tapping changed the output \"y\""), "{found}");
    assert_eq!(found.first_divergence.unwrap().value, "y");
}
