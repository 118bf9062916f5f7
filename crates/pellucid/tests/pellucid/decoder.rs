//! Carrying outputs to the next run's inputs.

use pellucid::ndarray::array;
use pellucid::{DType, Dim, Error, Graph, GraphBuilder, OptimizeGuard, Run, Tap, Tensor, Tensors};

use crate::fixtures::{assert_near, compile, waves};
use crate::host_log::{count, events};

const CACHES: [(&str, &str); 2] = [("present_k", "past_k"), ("present_v", "past_v")];

/// Attention of `x`, `f32[batch, 2, new, 4]`, to itself and to all that came before.
fn attention(spelled_out: bool) -> Graph {
    let mut graph = GraphBuilder::new();
    let [x, past_k, past_v] =
        [("x", "new"), ("past_k", "seen"), ("past_v", "seen")].map(|(name, length)| {
            graph.input(name, DType::F32, [Dim::from("batch"), 2.into(), length.into(), 4.into()])
        });
    let (k, v) = (graph.op("Neg", [x]), graph.op("Tanh", [x]));
    let outputs = if spelled_out {
        let [keys, values] = [[past_k, k], [past_v, v]]
            .map(|parts| graph.node("Concat", parts).attribute("axis", 2).output());
        let transposed = graph.node("Transpose", [keys]).attribute("perm", [0, 1, 3, 2]).output();
        let scores = graph.op("MatMul", [x, transposed]);
        let weights = graph.op("Softmax", [scores]);
        vec![graph.op("MatMul", [weights, values]), keys, values]
    } else {
        let inputs = [Some(x), Some(k), Some(v), None, Some(past_k), Some(past_v)];
        graph.node("Attention", inputs).outputs(3)
    };
    graph.finish(["y", "present_k", "present_v"].into_iter().zip(outputs)).unwrap()
}

fn caches(batch: usize, seen: usize) -> Tensors {
    CACHES
        .iter()
        .zip(0..)
        .map(|((_, past), seed)| (*past, waves(&[batch, 2, seen, 4], seed)))
        .collect()
}

fn with_x<'a>(caches: &'a Tensors, x: &'a Tensor) -> Vec<(&'a str, &'a dyn pellucid::AsTensor)> {
    let mut inputs = caches.as_inputs();
    inputs.push(("x", x));
    inputs
}

/// Decodes steps of these lengths, and holds each to a plain run on a copy of the caches.
/// `optimized` says for each step whether it is.
fn decode(graph: &Graph, mut past: Tensors, lengths: &[usize], optimized: fn(usize) -> bool) {
    let (model, batch) = (compile(graph), past.tensors()[0].shape()[0]);
    let mut decoder = model.decoder(CACHES).unwrap();
    for (step, &new) in lengths.iter().enumerate() {
        let _setting = OptimizeGuard::new(optimized(step));
        let x = waves(&[batch, 2, new, 4], step);
        let expected = model.run(&with_x(&past, &x)).unwrap();
        let fed = if step == 0 { with_x(&past, &x) } else { vec![("x", &x as _)] };
        let found = decoder.step(&fed).unwrap();
        assert_eq!(
            found,
            Tensors::from_iter([("y", expected.tensors()[0].clone())]),
            "step {step}"
        );
        past = CACHES.iter().map(|(from, to)| (*to, expected.get(from).unwrap().clone())).collect();
        assert_eq!(decoder.state(), past, "step {step}");
    }
}

#[test]
fn steps_give_the_bits_of_plain_runs() {
    for graph in [attention(true), attention(false)] {
        decode(&graph, caches(1, 0), &[5, 1, 1, 0, 56, 1, 1, 1, 70, 1], |_| true);
        decode(&graph, caches(3, 7), &[1, 60, 1], |_| false);
    }
}

#[test]
fn the_state_survives_a_change_of_plan() {
    decode(&attention(true), caches(2, 0), &[3, 1, 1, 1], |step| step % 2 == 0);
}

#[test]
fn many_steps_compile_nothing_and_move_a_cache_only_to_double_it() {
    for graph in [attention(true), attention(false)] {
        let (model, x) = (compile(&graph), waves(&[1, 2, 1, 4], 0));
        let mut decoder = model.decoder(CACHES).unwrap();
        decoder.step(&with_x(&caches(1, 0), &x)).unwrap();
        let events = events(|| (1..512).for_each(|_| drop(decoder.step(&[("x", &x)]).unwrap())));
        assert_eq!(decoder.state().tensors()[0].shape(), [1, 2, 512, 4]);
        assert_eq!(count(&events, &["cache of input", "moved"]), 3 * CACHES.len());
        assert_eq!(count(&events, &["\"codegen\""]), 0);
        assert_eq!(model.compilations(), 1);
    }
}

#[test]
fn a_failed_step_leaves_the_state() {
    let mut graph = GraphBuilder::new();
    let (past, index) = (graph.input("past", DType::I64, ["n"]), graph.input("i", DType::I64, [1]));
    let present = graph.node("Concat", [past, index]).attribute("axis", 0).output();
    let picked = graph.op("Gather", [present, index]);
    let model = compile(&graph.finish([("present", present), ("picked", picked)]).unwrap());
    let mut decoder = model.decoder([("present", "past")]).unwrap();

    decoder.step(&[("past", &array![7i64]), ("i", &array![0i64])]).unwrap();
    assert!(matches!(decoder.step(&[("i", &array![9i64])]), Err(Error::Node { .. })));
    assert!(matches!(decoder.step(&[("i", &array![1.0f32])]), Err(Error::Input { .. })));
    assert_eq!(decoder.step(&[("i", &array![2i64])]).unwrap().tensors()[0].to_f64(), [2.0]);
    assert_eq!(decoder.state().get("past").unwrap().to_f64(), [7.0, 0.0, 2.0]);
}

#[test]
fn a_recurrent_state_is_carried_replaced_and_reset() {
    let mut graph = GraphBuilder::new();
    let [sum, x] = ["sum", "x"].map(|name| graph.input(name, DType::F32, [1]));
    let (next, before) = (graph.op("Add", [sum, x]), graph.op("Neg", [sum]));
    let model = compile(&graph.finish([("next", next), ("before", before)]).unwrap());
    let (mut decoder, one) = (model.decoder([("next", "sum")]).unwrap(), array![1.0f32]);
    let before = |outputs: pellucid::Result<Tensors>| outputs.unwrap().tensors()[0].to_f64()[0];

    assert_eq!(before(decoder.step(&[("sum", &array![10.0f32]), ("x", &one)])), -10.0);
    assert_eq!(before(decoder.step(&[("x", &one)])), -11.0);
    assert_eq!(before(decoder.step(&[("sum", &one), ("x", &one)])), -1.0);
    assert_eq!(before(decoder.step(&[("x", &one)])), -2.0);
    decoder.reset();
    let error = decoder.step(&[("x", &one)]).unwrap_err();
    assert_eq!(error.to_string(), r#"input "sum": expected f32[1], found nothing"#);
}

#[test]
fn a_watched_step_shows_the_whole_cache() {
    let (graph, x) = (attention(true), waves(&[1, 2, 1, 4], 0));
    let mut decoder = compile(&graph).decoder(CACHES).unwrap();
    decoder.step(&with_x(&caches(1, 3), &x)).unwrap();
    let expected = graph.interpret(&with_x(&decoder.state(), &x)).unwrap();

    let mut seen = Vec::new();
    let run = Run::watched(&[Tap::All], |value| {
        seen.push((value.name.to_owned(), value.tensor.to_tensor()))
    });
    decoder.step_with(&[("x", &x)], run).unwrap();
    let seen = Tensors::from_iter(seen);
    expected.iter().for_each(|(name, tensor)| assert_near(seen.get(name).unwrap(), tensor));
}

#[test]
fn wrong_pairs_are_refused_at_once() {
    let model = compile(&attention(true));
    assert!(matches!(model.decoder([("future", "past_k")]), Err(Error::Name { .. })));
    assert!(matches!(model.decoder([("present_k", "future")]), Err(Error::Input { .. })));
    let twice = model.decoder([("present_k", "past_k"), ("present_v", "past_k")]).unwrap_err();
    assert!(twice.to_string().contains("\"past_k\" in two"), "{twice}");
}

#[test]
fn the_caches_of_an_exported_program_are_written_where_they_lie() {
    for name in ["cache", "cache_core"] {
        let path = format!("{}/../pt2/tests/fixtures/{name}.pt2", env!("CARGO_MANIFEST_DIR"));
        let (model, x) = (compile(&Graph::load(path).unwrap()), waves(&[1, 2, 1, 4], 0));
        let mut decoder = model.stateful().unwrap();
        let events = events(|| (0..8).for_each(|_| drop(decoder.step(&[("x", &x)]).unwrap())));
        // Each of the two moves once, out of the model. One that is copied is never logged.
        assert_eq!(count(&events, &["cache of input", "moved"]), 2);
    }
}
