//! For each planted fault, `diff` names the node, `bisect` the rewrite, and `reduce` a few nodes.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use pellucid::inspect::{Against, Finding, Hunt, InspectError, Metric, Row, Side, Tolerance};
use pellucid::{BackendTest, DType, Error, Graph, GraphBuilder, Model, Tensor, TensorView};
use pellucid::{Tensors, TestFailure};
use pellucid_passes::Pass;

use crate::faults::*;

fn input() -> Tensors {
    Tensors::from_iter([("x", noise(&[3, WIDTH], 9))])
}

fn hunt(graph: &Graph, passes: &[Pass]) -> Hunt<'static> {
    Hunt::new(&spoiled(graph, passes), &input().as_inputs()).unwrap()
}

/// Checks all that a hunt should tell of the last of `passes`. Gives the first row that diverges,
/// and the operators of the reduced model.
#[track_caller]
fn find(graph: &Graph, inputs: &Tensors, passes: &[Pass]) -> (Row, Vec<String>) {
    let (model, inputs) = (spoiled(graph, passes), &inputs.as_inputs());
    let (mut hunt, pass) = (Hunt::new(&model, inputs).unwrap(), passes[passes.len() - 1].name);
    let rewrites = model.plan_for(inputs).unwrap().rewrites();
    let planted = rewrites.iter().find(|rewrite| rewrite.pass == pass).unwrap();

    let comparison = hunt.diff(&Against::Reference).unwrap();
    let (row, verdict) = (comparison.first_divergence.unwrap(), comparison.verdict);
    assert_eq!(row.at_fault, Some(Side::Ours));
    assert!(verdict.lines().next().unwrap().contains(&format!("{:?}", row.node)), "{verdict}");
    assert!(verdict.contains(&format!("{pass} #{}", planted.number)), "{verdict}");

    let bisection = hunt.bisect().unwrap();
    let culprit = bisection.culprit.as_ref().unwrap();
    assert_eq!((culprit.number, &*culprit.pass), (planted.number, pass));
    assert!(culprit.handles.contains(&row.handles[row.handles.len() - 1]));
    assert_eq!(culprit.avoid, format!("PELLUCID_PASSES=-{pass}"));
    assert!(bisection.trials <= rewrites.len().ilog2() as usize + 3, "{bisection}");
    assert!((1..=6).contains(&culprit.before.len()), "{bisection}");
    assert!(bisection.unoptimized_divergence.is_none() && !bisection.evidence.is_empty());

    let folder = tempfile::tempdir().unwrap();
    hunt.reduce().unwrap().save(&folder).unwrap();
    let test = &BackendTest::find(&folder).unwrap()[0];
    assert!(matches!(test.check(&options(passes)), Err(TestFailure::Wrong(_))));
    test.check(&options(&[])).unwrap();
    let reduced = Graph::load(folder.path().join("model.onnx")).unwrap();
    (row, reduced.nodes().into_iter().map(|node| node.op).collect())
}

#[track_caller]
fn is_found(passes: &[Pass], node: &str, reduced: &[&str]) {
    let (row, ops) = find(&victim(), &input(), passes);
    assert_eq!(row.node, node);
    assert_eq!(ops, reduced);
}

#[test]
fn a_wrong_constant_is_found() {
    is_found(&[WRONG_CONSTANT], "mul", &["Mul"]);
}

#[test]
fn a_wrong_axis_is_found() {
    is_found(&[WRONG_AXIS], "softmax", &["Softmax"]);
}

#[test]
fn swapped_operands_are_found() {
    is_found(&[SWAPPED_OPERANDS], "sub", &["Sub"]);
}

#[test]
fn a_nan_is_found() {
    is_found(&[MAKES_NAN], "abs", &["Abs"]);
}

#[test]
fn a_fault_that_needs_two_passes_is_found() {
    for alone in [NEGATE_BY_SUBTRACTING, ZERO_MINUS_X_IS_X] {
        assert_eq!(hunt(&victim(), &[alone]).bisect().unwrap().finding, Finding::Passes);
    }
    is_found(&[NEGATE_BY_SUBTRACTING, ZERO_MINUS_X_IS_X], "neg", &["Neg"]);
}

#[test]
fn a_fault_behind_a_pattern_keeps_the_whole_pattern() {
    let (row, ops) = find(&victim(), &input(), &[GELU_IS_SILU]);
    assert_eq!(ops, ["Div", "Erf", "Add", "Mul", "Mul"]);
    assert_eq!((&*row.node, row.ops), ("gelu", ops));
}

#[test]
fn nodes_that_only_inherit_an_error_do_not_diverge() {
    let rows = hunt(&victim(), &[SWAPPED_OPERANDS]).diff(&Against::Reference).unwrap().rows;
    let at = rows.iter().position(|row| row.diverges).unwrap();
    assert!(rows[..at].iter().all(|row| row.accumulated.as_ref().unwrap().relative() < 1e-5));
    assert!(rows[at + 1].accumulated.as_ref().unwrap().relative() > 0.1);
    for row in &rows[at + 1..] {
        assert!(!row.diverges && row.local.as_ref().unwrap().relative() < 1e-5, "{row:?}");
    }
}

#[test]
fn before_and_after_show_the_change_alone() {
    let culprit = hunt(&victim(), &[WRONG_AXIS]).bisect().unwrap().culprit.unwrap();
    let softmax = |lines: &[String]| lines[0].split_once(") ").unwrap().1[..1].to_owned();
    assert_eq!([softmax(&culprit.before), softmax(&culprit.after)], ["1", "0"]);
    // The others are its two readers.
    assert_eq!([culprit.before.len(), culprit.after.len()], [3, 3]);
}

#[test]
fn a_run_that_fails_is_bisected_and_reduced() {
    let mut hunt = hunt(&victim(), &[WILD_INDEX]);
    assert!(matches!(hunt.diff(&Against::Reference), Err(Error::Node { .. })));
    assert_eq!(hunt.bisect().unwrap().culprit.unwrap().pass, WILD_INDEX.name);
    assert_eq!(Vec::from_iter(hunt.reduce().unwrap().nodes.iter().map(|n| &*n.name)), ["gather"]);
}

#[test]
fn a_sound_model_raises_no_alarm() {
    let mut hunt = hunt(&victim(), &[]);
    let comparison = hunt.diff(&Against::Reference).unwrap();
    assert_eq!(comparison.rows.len(), victim().nodes().len());
    assert!(comparison.first_divergence.is_none(), "{comparison}");
    let bisection = hunt.bisect().unwrap();
    assert!(bisection.culprit.is_none() && bisection.unoptimized_divergence.is_none());
    assert!(matches!(hunt.reduce(), Err(Error::Inspect(InspectError::NothingToReduce))));
}

#[test]
fn no_tolerance_finds_the_first_rewrite_that_changes_a_bit() {
    let mut hunt = hunt(&victim(), &[]).tolerance(Tolerance::new(0.0, 0.0));
    let number = hunt.bisect().unwrap().culprit.unwrap().number;
    let [none, before, after] = [0, number - 1, number].map(|limit| {
        let options = options(&[]).opt_limit(pellucid::OptLimit::first(limit));
        Model::new(&victim(), &options).unwrap().run(&input().as_inputs()).unwrap()
    });
    assert!(none == before && none != after);
}

#[test]
fn bisect_tells_a_fault_from_rounding_that_a_quantizer_amplifies() {
    let mut graph = GraphBuilder::new();
    let x = graph.input("x", DType::F32, [2]);
    let [factor, step] = [0.625f32, 1.0].map(|number| graph.constant(Tensor::scalar(number)));
    let product = graph.op("Mul", [x, factor]);
    let y = graph.op("QuantizeLinear", [product, step]);
    let graph = graph.finish([("y", y)]).unwrap();
    // The first product is 2.5, on the edge between two steps.
    let inputs = Tensors::from_iter([("x", Tensor::vector(vec![4f32, 8.0]))]);
    let bisect = |pass, tolerance| {
        let hunt = Hunt::new(&spoiled(&graph, &[pass]), &inputs.as_inputs()).unwrap();
        hunt.tolerance(tolerance).bisect().unwrap()
    };
    let rounding = bisect(NEXT_CONSTANT, Tolerance::default());
    assert_eq!(rounding.finding, Finding::Passes);
    assert!(rounding.to_string().contains("largest 1"), "{rounding}");
    let culprit = |pass, tolerance| bisect(pass, tolerance).culprit.unwrap().pass;
    assert_eq!(culprit(NEXT_CONSTANT, Tolerance::new(0.01, 0.0)), "next-constant");
    assert_eq!(culprit(WRONG_CONSTANT, Tolerance::default()), "wrong-constant");
}

#[test]
fn a_fault_in_a_late_trip_of_a_loop_is_found() {
    let mut graph = GraphBuilder::new();
    let x = graph.input("x", DType::F32, [3, WIDTH]);
    let [trips, two] = [5i64, 2].map(|count| graph.constant(Tensor::scalar(count)));
    let body = graph.subgraph(|graph| {
        let trip = graph.input("trip", DType::I64, [0usize; 0]);
        let more = graph.input("more", DType::Bool, [0usize; 0]);
        let state = graph.input("state", DType::F32, [3, WIDTH]);
        let next = layer(graph, state, 0);
        let late = graph.op("Greater", [trip, two]);
        let then = graph.subgraph(|graph| {
            let difference = graph.node("Sub", [next, x]).name("sub").output();
            [layer(graph, difference, 1)]
        });
        let otherwise = graph.subgraph(|graph| [layer(graph, next, 2)]);
        let branch = graph.node("If", [late]).attribute("then_branch", then);
        [more, branch.attribute("else_branch", otherwise).output()]
    });
    let y = graph.node("Loop", [Some(trips), None, Some(x)]).attribute("body", body).output();
    let graph = graph.finish([("y", y)]).unwrap();

    let (row, ops) = find(&graph, &input(), &[SWAPPED_OPERANDS]);
    assert_eq!((&*row.value, &row.iteration[..]), ("sub@3", &[3][..]));
    assert_eq!(ops, ["Sub"]);
    let sound = hunt(&graph, &[]).diff(&Against::Reference).unwrap();
    assert!(sound.rows.iter().all(|row| !row.diverges && row.local.is_some()), "{sound}");
}

#[test]
fn a_fault_on_the_slices_of_a_scan_is_found() {
    let mut graph = GraphBuilder::new();
    let x = graph.input("x", DType::F32, [3, WIDTH]);
    let start = graph.constant(noise(&[3], 0));
    let body = graph.subgraph(|graph| {
        let [state, column] = ["state", "column"].map(|name| graph.input(name, DType::F32, [3]));
        let difference = graph.node("Sub", [state, column]).name("sub").output();
        [graph.op("Tanh", [difference])]
    });
    let scan = graph.node("Scan", [start, x]).attribute("body", body);
    let scan = scan.attribute("num_scan_inputs", 1).attribute("scan_input_axes", [-1i64]);
    let y = scan.attribute("scan_input_directions", [1i64]).output();
    let graph = graph.finish([("y", y)]).unwrap();

    let (row, ops) = find(&graph, &input(), &[SWAPPED_OPERANDS]);
    assert_eq!((&*row.value, ops), ("sub@0", vec!["Sub".to_owned()]));
    let sound = hunt(&graph, &[]).diff(&Against::Reference).unwrap();
    assert!(sound.rows.iter().all(|row| !row.diverges && row.local.is_some()), "{sound}");
}

/// A fixture of the `.pt2` reader, its inputs, and what PyTorch computed at each node.
fn exported(name: &str) -> (Graph, Tensors, Against) {
    let stem = format!("{}/../pt2/tests/fixtures/{name}", env!("CARGO_MANIFEST_DIR"));
    let graph = Graph::load(format!("{stem}.pt2")).unwrap();
    let values = format!("{stem}.safetensors");
    let all = Tensors::read(&values).unwrap();
    let inputs =
        graph.inputs().iter().map(|port| (&port.name, all.get(&port.name).unwrap().clone()));
    (graph.clone(), inputs.collect(), Against::file(values).unwrap())
}

#[test]
fn a_fault_in_an_exported_program_is_traced_to_its_module_and_line() {
    let relu_is_abs = Pass::new("relu-is-abs", "", |graph, id| {
        use pellucid_ir::{Func, Op};
        let is_relu = matches!(graph[id].op, Op::Map(Func::Max));
        is_relu.then_some(()).ok_or(pellucid_passes::Declined::NoMatch)?;
        pellucid_passes::Draft::new(graph).finish_with(Op::Map(Func::Abs), &graph[id].inputs[..1])
    });
    let (graph, inputs, pytorch) = exported("attention");
    let diff = |passes: &[Pass]| {
        Hunt::new(&spoiled(&graph, passes), &inputs.as_inputs()).unwrap().diff(&pytorch).unwrap()
    };
    assert!(diff(&[]).first_divergence.is_none(), "{}", diff(&[]));
    let verdict = diff(&[relu_is_abs]).verdict;
    for words in ["aten.relu.default", "module       block", "transformer.py\", line ", "_ff_block"]
    {
        assert!(verdict.contains(words), "{verdict}");
    }
    assert_eq!(find(&graph, &inputs, &[relu_is_abs]).1, ["Relu"]);
}

#[test]
fn a_metric_of_ones_own_is_reported() {
    struct Length;
    impl Metric for Length {
        fn name(&self) -> &str {
            "length"
        }
        fn measure(&self, reference: TensorView<'_>, _: TensorView<'_>) -> f64 {
            reference.len() as f64
        }
    }
    let row = hunt(&victim(), &[]).metric(Length).diff(&Against::Reference).unwrap().rows.remove(0);
    assert_eq!([row.local, row.accumulated].map(|gap| gap.unwrap().metrics["length"]), [24.0; 2]);
}

#[test]
fn a_hunt_tells_its_progress_and_can_be_cancelled() {
    let flag = Arc::new(AtomicBool::new(false));
    let hunt = hunt(&victim(), &[]).cancel_on(flag.clone());
    let mut hunt = hunt.on_progress(|at| flag.store(at.done * 2 > at.total, Ordering::Relaxed));
    assert!(matches!(hunt.diff(&Against::Reference), Err(Error::Interrupted(_))));
}
