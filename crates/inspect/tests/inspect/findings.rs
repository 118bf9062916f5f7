//! Each kernel's work, and why a model is slow. The clock is replaced, so that no load on the
//! machine changes a result; `scripts/zoo/profiles.py` checks with the real one.

use pellucid::inspect::{Block, Cause, EventSummary, Inspector, Role};
use pellucid::{DType, GraphBuilder, Level, Model, Options, Run, Tensor, Tracer, Value};

use crate::faults::*;

const SIZE: usize = 64;

/// A run on square matrices in which `clock` gives, by a kernel's name, its nanoseconds and those
/// of the pause before it.
fn timed(
    clock: fn(&str) -> [u64; 2],
    options: Options,
    body: impl FnOnce(&mut GraphBuilder, [Value; 2]) -> Value,
) -> Block {
    let mut graph = GraphBuilder::new();
    let inputs = ["x", "v"].map(|name| graph.input(name, DType::F32, [SIZE, SIZE]));
    let y = body(&mut graph, inputs);
    let model = Model::new(&graph.finish([("y", y)]).unwrap(), &options).unwrap();
    let (x, mut tracer) = (noise(&[SIZE, SIZE], 0), Tracer::new(Level::Timings));
    model.run_with(&[("x", &x), ("v", &x)], Run::traced(&mut tracer)).unwrap();

    let (mut dump, mut now) = (tracer.into_dump().unwrap(), 0);
    for event in &mut dump.runs_mut()[0].events {
        let [ns, pause_ns] = clock(&event.name);
        let span = event.span.as_mut().unwrap();
        (span.start_ns, span.duration_ns) = match event.instruction {
            Some(_) => (now + pause_ns, ns),
            None => (0, now),
        };
        now = span.start_ns + span.duration_ns;
    }
    Inspector::from(dump).timings().unwrap().blocks.remove(0)
}

/// A second for each kernel is slow on any machine.
const SLOW: [u64; 2] = [1_000_000_000, 0];

fn slow(body: impl FnOnce(&mut GraphBuilder, [Value; 2]) -> Value) -> Block {
    timed(|_| SLOW, options(&[]), body)
}

fn product(graph: &mut GraphBuilder, [x, _]: [Value; 2]) -> Value {
    let weights = graph.constant(noise(&[SIZE, 32], 1));
    graph.node("MatMul", [x, weights]).name("suspect").output()
}

/// The event of the first finding, which has this cause and these words.
#[track_caller]
fn first<'a>(block: &'a Block, cause: Cause, words: &str) -> &'a EventSummary {
    let found = &block.findings[0];
    assert!(found.cause == cause && found.text.contains(words), "{:#?}", block.findings);
    let event = &block.events[found.events[0]];
    assert!(found.text.contains(&event.notes[0]) && found.ms <= block.p50_ms, "{event:?}");
    event
}

#[test]
fn a_kernel_far_below_both_limits_is_told_with_its_work() {
    let block = slow(product);
    let work = &first(&block, Cause::BelowLimits, "MatMul \"suspect\"").work;
    let (flops, bytes) = (2 * 64 * 64 * 32, 4 * (64 * 64 + 64 * 32 + 64 * 32));
    assert_eq!((work.flops, work.bytes), (Some(flops), Some(bytes)));
    assert_eq!((work.gflops, work.gbps), (Some(flops as f64 / 1e9), Some(bytes as f64 / 1e9)));
    assert_eq!(work.inputs, ["f32[64,64]", "f32[64,32]"]);
    assert_eq!(work.algorithm.as_deref(), Some("matmul"));
    let peaks = block.peaks.unwrap();
    assert_eq!(work.of_compute, work.gflops.map(|rate| rate / peaks.gflops));
    assert!([peaks.gflops, peaks.integer_gops, peaks.gbps].iter().all(|x| x.is_normal()));
}

#[test]
fn a_kernel_at_a_limit_is_no_finding() {
    assert!(timed(|_| [1, 0], options(&[]), product).findings.is_empty());
}

#[test]
fn a_convolution_counts_the_products_of_its_groups() {
    let block = slow(|graph, [x, _]| {
        let shape = graph.constant(Tensor::vector(vec![1i64, 16, 16, 16]));
        let (image, weights) = (graph.op("Reshape", [x, shape]), noise(&[16, 1, 3, 3], 1));
        let weights = graph.constant(weights);
        graph.node("Conv", [image, weights]).attribute("group", 16).output()
    });
    let flops = block.events.iter().filter_map(|event| event.work.flops);
    assert_eq!(flops.sum::<u64>(), 2 * 16 * 14 * 14 * 9);
}

#[test]
fn a_host_operator_is_told() {
    let block = slow(|graph, [x, _]| graph.node("Det", [x]).name("suspect").output());
    first(&block, Cause::Host, "Det \"suspect\"");
}

#[test]
fn a_change_of_layout_is_told() {
    let block = slow(|graph, [x, _]| graph.node("Transpose", [x]).name("suspect").output());
    assert_eq!(first(&block, Cause::Copy, "Transpose \"suspect\"").work.bytes, Some(8 * 64 * 64));
}

#[test]
fn weights_that_are_not_constant_are_told() {
    let block = slow(|graph, inputs| graph.node("MatMul", inputs).name("suspect").output());
    first(&block, Cause::VaryingWeights, "MatMul \"suspect\"");
}

#[test]
fn subnormal_weights_are_told_unless_they_are_flushed() {
    let body = |graph: &mut GraphBuilder, [x, _]: [Value; 2]| {
        let weights =
            graph.constant(Tensor::new(&[SIZE, 2], [1e-40f32, 1.0].repeat(SIZE)).unwrap());
        graph.op("MatMul", [x, weights])
    };
    let unflushed = options(&[]).passes("-flush-subnormals".parse().unwrap());
    first(&timed(|_| SLOW, unflushed, body), Cause::Subnormals, "50.0% of its weights");
    first(&slow(body), Cause::BelowLimits, "MatMul");
}

#[test]
fn a_fusion_that_was_declined_is_told_with_its_reason() {
    let clock: fn(&str) -> _ = |name| if name.contains("softmax") { SLOW } else { [1, 0] };
    let block = timed(clock, options(&[]), |graph, [x, _]| {
        let [keys, values] = [1, 2].map(|seed| graph.constant(noise(&[SIZE, SIZE], seed)));
        let scores = graph.op("MatMul", [x, keys]);
        let weights = graph.node("Softmax", [scores]).attribute("axis", 0).output();
        graph.op("MatMul", [weights, values])
    });
    let reason = "attention declined, because the softmax is not over the keys";
    first(&block, Cause::DeclinedFusion, reason);
}

#[test]
fn a_fusion_that_a_later_pass_made_is_not_called_declined() {
    let block = slow(|graph, [x, _]| {
        let rows = graph.constant(Tensor::vector(vec![1i64]));
        let mean = graph.op("ReduceMean", [x, rows]);
        let root = graph.op("Sqrt", [mean]);
        graph.op("Div", [x, root])
    });
    assert_eq!(block.events.iter().filter(|event| event.role == Role::Kernel).count(), 1);
    let mut notes = block.events.iter().flat_map(|event| &event.notes);
    assert!(!notes.any(|note| note.contains("not fused")), "{:?}", block.events);
}

#[test]
fn the_time_between_kernels_is_told_and_all_adds_up() {
    let trips = |graph: &mut GraphBuilder, [x, _]: [Value; 2]| {
        let body = graph.subgraph(|body| {
            let [_, more] = [("trip", DType::I64), ("more", DType::Bool)]
                .map(|(name, dtype)| body.input(name, dtype, [0usize; 0]));
            let state = body.input("state", DType::F32, [SIZE, SIZE]);
            [more, body.op("Tanh", [state])]
        });
        let count = graph.constant(Tensor::scalar(10i64));
        graph.node("Loop", [Some(count), None, Some(x)]).attribute("body", body).output()
    };
    let paused: fn(&str) -> _ = |_| [1_000, 1_000_000];
    let looped = timed(paused, options(&[]), trips);
    assert_eq!(first(&looped, Cause::ControlFlow, "Loop").role, Role::Between);
    assert!((looped.kernels_ms.unwrap() + looped.between_ms - looped.p50_ms).abs() < 1e-9);
    first(&timed(paused, options(&[]), product), Cause::BetweenKernels, "between kernels");
}
