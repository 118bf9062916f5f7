//! Runs of real models, recorded and read back.

use std::io;

use pellucid::dump::{self, Dump};
use pellucid::{BufferSink, DataSink, DumpError, Error, FileSink, Level, MemorySink, Model, Run};
use pellucid::{DType, Dim, GraphBuilder, SinkError, Tap, Tensor, Tensors, Tracer};

use crate::fixtures::{digit_images, digits, waves};
use crate::taps::{optimized, repeat, watch};

fn classifier() -> (Model, Tensors) {
    (optimized(&digits()), Tensors::from_iter([("image", digit_images())]))
}

#[track_caller]
fn record(model: &Model, inputs: &Tensors, tracer: &mut Tracer<impl DataSink>) {
    let outputs = model.run_with(&inputs.as_inputs(), Run::traced(tracer)).unwrap();
    assert_eq!(outputs, model.run(&inputs.as_inputs()).unwrap());
}

/// Checks that a run of a dump holds just what these taps show.
#[track_caller]
fn assert_holds(dump: &Dump, run: &dump::Run, shown: crate::taps::Values) {
    let mut found = Vec::new();
    for event in &run.events {
        let read = |t: &dump::StoredTensor| {
            (t.name.clone(), event.iteration.clone(), dump.read(t).unwrap())
        };
        found.extend(event.tensors.iter().map(read));
    }
    let mut expected = Vec::from_iter(shown.into_iter().map(|((_, name, at), t)| (name, at, t)));
    for values in [&mut found, &mut expected] {
        values.sort_by(|a, b| (&a.0, &a.1).cmp(&(&b.0, &b.1)));
    }
    assert_eq!(found, expected);
}

#[test]
fn levels_change_between_the_runs_of_one_model() {
    let ((model, inputs), mut tracer) = (classifier(), Tracer::new(Level::default()));
    let relu = Tap::Op("Relu".into());
    let levels = [
        (Level::Timings, vec![], false),
        (Level::Intermediates, vec![Tap::All], true),
        (Level::Outputs, vec![], true),
        (Level::Taps(vec![relu.clone()]), vec![relu], false),
        (Level::Taps(vec![Tap::Kernels, Tap::Outputs]), vec![Tap::Kernels], true),
    ];
    for (level, ..) in &levels {
        tracer.set_level(level.clone());
        record(&model, &inputs, &mut tracer);
    }
    assert_eq!((tracer.runs(), model.compilations()), (levels.len(), 1));

    let (dump, outputs) = (tracer.into_dump().unwrap(), model.run(&inputs.as_inputs()).unwrap());
    let kernels = model.compile().unwrap().unwrap().kernels();
    assert_eq!(dump.runs().len(), levels.len());
    for (run, (_, taps, has_outputs)) in dump.runs().iter().zip(levels) {
        assert_holds(&dump, run, watch(&model, &inputs, &taps));
        let found = Vec::from_iter(run.outputs.iter().map(|stored| dump.read(stored).unwrap()));
        assert_eq!(found, if has_outputs { outputs.tensors() } else { &[] });

        let timed = Vec::from_iter(run.events.iter().filter_map(|e| Some((&*e.name, e.span?))));
        let expected = kernels.iter().map(|kernel| &*kernel.name).chain(["Method::execute"]);
        assert!(timed.iter().map(|(name, _)| *name).eq(expected));
        let ((_, whole), parts) = timed.split_last().unwrap();
        assert!(parts.iter().map(|(_, span)| span.duration_ns).sum::<u64>() <= whole.duration_ns);
    }
}

#[test]
fn a_loop_s_values_and_times_keep_their_trips() {
    let mut graph = GraphBuilder::new();
    let x = graph.input("x", DType::F32, [3]);
    let y = repeat(&mut graph, "loop", (3, x), |graph, x| {
        let sigmoid = graph.op("Sigmoid", [x]);
        graph.op("Mul", [x, sigmoid])
    });
    let model = optimized(&graph.finish([("y", y)]).unwrap());
    let inputs = Tensors::from_iter([("x", waves(&[3], 0))]);
    let mut tracer = Tracer::new(Level::Intermediates);
    record(&model, &inputs, &mut tracer);
    let dump = tracer.into_dump().unwrap();
    assert_holds(&dump, &dump.runs()[0], watch(&model, &inputs, &[Tap::All]));
    let kernels = dump.runs()[0].events.iter().filter(|event| event.instruction.is_some());
    assert!(kernels.map(|event| (event.span.is_some(), &event.iteration[..])).eq([
        (true, &[0][..]),
        (true, &[1]),
        (true, &[2])
    ]));
}

#[test]
fn a_host_operator_s_results_belong_to_its_kernel() {
    let mut graph = GraphBuilder::new();
    let (x, k) = (graph.input("x", DType::F32, [5]), graph.constant(Tensor::vector(vec![2i64])));
    let best = graph.node("TopK", [x, k]).outputs(2);
    let model = optimized(&graph.finish([("values", best[0]), ("indices", best[1])]).unwrap());
    let mut tracer = Tracer::new(Level::Intermediates);
    record(&model, &Tensors::from_iter([("x", waves(&[5], 0))]), &mut tracer);
    let dump = tracer.into_dump().unwrap();
    let event = &dump.runs()[0].events[0];
    assert_eq!((&*event.name, event.span.is_some(), event.tensors.len()), ("topk", true, 2));
}

#[test]
fn a_full_buffer_keeps_the_run_and_the_dump_sound() {
    let (model, inputs) = classifier();
    let filled = |size: u64| {
        let sink = BufferSink::new(size as usize).unwrap();
        let mut tracer = Tracer::with_sink(Level::Intermediates, sink);
        record(&model, &inputs, &mut tracer);
        tracer
    };
    let mut tracer = filled(50_000);
    let overflow = tracer.overflow().unwrap();
    let dump = Dump::from_bytes(&tracer.to_bytes().unwrap()).unwrap();
    let dump = dump.with_buffer(tracer.sink().bytes().unwrap().to_vec());
    let stored = Vec::from_iter(dump.runs()[0].events.iter().flat_map(|event| &event.tensors));
    let shown = watch(&model, &inputs, &[Tap::All]);
    assert_eq!(stored.len(), shown.len());
    assert_eq!(stored.iter().filter(|stored| stored.is_left_out()).count(), overflow.tensors);
    assert!(overflow.tensors < stored.len());
    for ((_, name, _), tensor) in shown {
        let stored = stored.iter().find(|stored| stored.name == name).unwrap();
        assert_eq!(dump.read(stored).ok(), (!stored.is_left_out()).then_some(tensor));
    }
    assert_eq!(filled(overflow.needed_bytes).overflow(), None);
}

#[test]
fn a_failing_sink_ends_the_run_with_an_error_and_spoils_nothing() {
    /// Fails once, at this write.
    struct Flaky(MemorySink, i32);
    impl DataSink for Flaky {
        fn write(&mut self, bytes: &[u8]) -> Result<u64, SinkError> {
            self.1 -= 1;
            if self.1 == 0 {
                Err(io::Error::other("unplugged").into())
            } else {
                self.0.write(bytes)
            }
        }
        fn used_bytes(&self) -> u64 {
            self.0.used_bytes()
        }
    }
    let (model, inputs) = classifier();
    let mut tracer = Tracer::with_sink(Level::Intermediates, Flaky(MemorySink::default(), 4));
    let error = model.run_with(&inputs.as_inputs(), Run::traced(&mut tracer)).unwrap_err();
    assert!(matches!(error, Error::Dump(DumpError::Sink(_))));
    assert!(error.to_string().contains("unplugged"));

    record(&model, &inputs, &mut tracer);
    let dump = Dump::from_bytes(&tracer.to_bytes().unwrap()).unwrap();
    let dump = dump.with_buffer(tracer.into_sink().0.into_bytes());
    assert_eq!(dump.runs()[0].tensors().count(), 3);
    assert_holds(&dump, &dump.runs()[1], watch(&model, &inputs, &[Tap::All]));
}

#[test]
fn a_tracer_goes_on_after_a_dump_is_written() {
    fn check(sink: impl DataSink, folder: &std::path::Path) {
        let (model, mut tracer) = (classifier().0, Tracer::with_sink(Level::Intermediates, sink));
        let feeds =
            [1, 2].map(|size| Tensors::from_iter([("image", waves(&[size, 1, 8, 8], size))]));
        for (inputs, name) in feeds.iter().zip(["one.etdp", "two.etdp"]) {
            record(&model, inputs, &mut tracer);
            tracer.save(folder.join(name)).unwrap();
        }
        for (runs, name) in [(1, "one.etdp"), (2, "two.etdp")] {
            let dump = Dump::open(folder.join(name)).unwrap();
            assert_eq!(dump.runs().len(), runs);
            for (run, inputs) in dump.runs().iter().zip(&feeds) {
                assert_holds(&dump, run, watch(&model, inputs, &[Tap::All]));
            }
        }
    }
    let folder = tempfile::tempdir().unwrap();
    check(MemorySink::default(), folder.path());
    check(FileSink::create(folder.path().join("tensors.bin")).unwrap(), folder.path());
}

#[test]
fn a_lent_sink_serves_one_dump_after_another_in_place() {
    let ((model, inputs), mut sink) = (classifier(), MemorySink::default());
    let places = [(); 2].map(|()| {
        sink.clear();
        record(&model, &inputs, &mut Tracer::with_sink(Level::Intermediates, &mut sink));
        sink.bytes().unwrap().as_ptr_range()
    });
    assert_eq!(places[0], places[1]);
}

#[test]
fn a_decoder_s_step_is_recorded_as_a_plain_run_would_be() {
    let mut graph = GraphBuilder::new();
    let past = graph.input("past", DType::F32, [Dim::from(2), "seen".into()]);
    let x = graph.input("x", DType::F32, [2, 1]);
    let present = graph.node("Concat", [past, x]).attribute("axis", 1).output();
    let flat = graph.node("Flatten", [present]).attribute("axis", 0).output();
    let y = graph.node("Exp", [flat]).name("y").output();
    let model = optimized(&graph.finish([("y", y), ("present", present)]).unwrap());
    let inputs = Tensors::from_iter([("past", waves(&[2, 3], 0)), ("x", waves(&[2, 1], 1))]);

    let mut tracer = Tracer::new(Level::Timings);
    for level in [Level::Outputs, Level::Intermediates] {
        tracer.set_level(level);
        let mut decoder = model.decoder([("present", "past")]).unwrap();
        decoder.step_with(&inputs.as_inputs(), Run::traced(&mut tracer)).unwrap();
    }
    let (dump, expected) = (tracer.into_dump().unwrap(), model.run(&inputs.as_inputs()).unwrap());
    for run in dump.runs() {
        let outputs = Vec::from_iter(run.outputs.iter().map(|stored| dump.read(stored).unwrap()));
        assert_eq!(outputs, expected.tensors());
        let last = run.events.iter().rfind(|event| event.instruction.is_some());
        assert_eq!(last.unwrap().name, "exp");
    }
    assert_holds(&dump, &dump.runs()[1], watch(&model, &inputs, &[Tap::All]));
}
