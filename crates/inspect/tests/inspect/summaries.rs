use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use pellucid_etdump::manifest::{Kernel, Node, Value};
use pellucid_etdump::{Dump, Location, Manifest, Writer};
use pellucid_inspect::text::{elide, table};
use pellucid_inspect::{
    Cause, DiffOptions, Inspector, SortKey, Statistics, TableOptions, diff_dumps,
};
use pellucid_tensor::{DType, Tensor, files};
use serde_json::{Value as Json, json};

fn executorch(name: &str) -> (Inspector, Json) {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../etdump/tests/fixtures").join(name);
    let dump = Dump::open(folder.join("run.etdp")).unwrap();
    let expected = serde_json::from_slice(&std::fs::read(folder.join("expected.json")).unwrap());
    (dump.with_buffer_file(folder.join("debug.bin")).unwrap().into(), expected.unwrap())
}

/// A chain of nodes with these names, of which the second is a MatMul. Each kernel takes a
/// millisecond for each of its nodes, and stores the last one's value.
fn chain(names: &[&str], kernels: &[&[u32]], value: impl Fn(u32) -> f32) -> Inspector {
    let mut manifest = Manifest::default();
    for (handle, &name) in (1..).zip(names) {
        let (name, op) = (name.to_owned(), if handle == 2 { "MatMul" } else { "Add" }.to_owned());
        let (inputs, outputs, module) = (vec![handle - 1], vec![handle], Some(name.clone()));
        let location = Location::Exact;
        manifest.values.push(Value {
            id: handle,
            name: name.clone(),
            handle: Some(handle),
            location,
        });
        manifest.nodes.push(Node { handle, name, op, module, inputs, outputs, stack_trace: None });
    }
    let kernel = |handles: &&[u32]| Kernel { handles: handles.to_vec(), ..Kernel::default() };
    manifest.kernels = kernels.iter().map(kernel).collect();

    let (mut writer, mut now) = (Writer::default(), Instant::now());
    writer.begin_run(&Arc::new(manifest));
    for (index, handles) in kernels.iter().enumerate() {
        let (start, last) = (now, handles[handles.len() - 1]);
        now += Duration::from_millis(handles.len() as u64);
        writer.kernel(index, &[], start, now);
        writer.value(last, Some(index), &[], Tensor::scalar(value(last)).view()).unwrap();
    }
    writer.into_dump().unwrap().into()
}

#[test]
fn blocks_and_percentiles_are_those_of_the_stock_inspector() {
    for name in ["cnn_portable", "cnn_xnnpack", "transformer_portable"] {
        let (inspector, expected) = executorch(name);
        let summary = inspector.summary().unwrap();
        assert_eq!(Vec::from_iter(summary.blocks.iter().map(|block| block.runs)), [1, 3]);
        for (block, expected) in
            summary.blocks.iter().zip(expected["event_blocks"].as_array().unwrap())
        {
            let expected = expected["events"].as_array().unwrap();
            assert_eq!(block.events.len(), expected.len());
            for (event, expected) in block.events.iter().map(|event| json!(event)).zip(expected) {
                assert_eq!(event["name"], expected["name"]);
                for key in ["p10_ms", "p50_ms", "p90_ms"] {
                    let [found, expected] = [&event, expected].map(|e| e[key].as_f64().unwrap());
                    assert!((found - expected).abs() < 1e-9);
                }
            }
        }
        assert!(summary.to_string().lines().all(|line| line.chars().count() <= 100));
    }
}

#[test]
fn runs_with_other_tensors_are_blocks_of_their_own() {
    let (inspector, _) = executorch("cnn_three_different_inputs");
    assert_eq!(inspector.summary().unwrap().blocks.len(), 4);
    assert_eq!(inspector.timings().unwrap().blocks[1].runs, 3);

    let run = |number| executorch("cnn_three_different_inputs").0.only_run(number).unwrap();
    let compared = |other| diff_dumps(&run(1), &run(other), &DiffOptions::default()).unwrap();
    assert!(compared(1).first_divergence.is_none());
    assert_eq!(compared(2).first_divergence.unwrap().ops, ["convolution.out"]);
}

#[test]
fn a_fused_kernels_time_goes_to_its_heavy_operator() {
    let summary = chain(&["a", "b", "c", "d"], &[&[1], &[2, 3, 4]], |_| 0.0).summary().unwrap();
    let totals = &summary.blocks[0];
    let expected = json!([
        {"name": "MatMul", "p50_ms": 3.0, "share": 0.75},
        {"name": "Add", "p50_ms": 1.0, "share": 0.25},
    ]);
    assert_eq!(json!(totals.operators), expected);
    assert_eq!(totals.modules[0].name, "b");
}

#[test]
fn a_delegate_and_its_operators_are_counted_once() {
    let summary = executorch("cnn_xnnpack").0.only_run(2).unwrap().timings().unwrap();
    let block = &summary.blocks[0];
    let call = block.events.iter().position(|event| event.name == "DELEGATE_CALL").unwrap();
    assert!(block.events[..call].iter().all(|event| event.parent == Some(call)));
    // The stock Inspector gives this run 0.036869 ms, the call 0.024757 and its operators 0.008.
    assert!((block.events[call].own_ms.unwrap() - 0.016757).abs() < 1e-9);
    let totals: f64 = block.operators.iter().map(|total| total.p50_ms).sum();
    assert!((totals - 0.036869).abs() < 1e-9);
    let text = summary.to_text(&TableOptions::default().sort(SortKey::Order));
    assert!(text.find("DELEGATE_CALL") < text.find("Transpose"), "{text}");
}

#[test]
fn time_between_kernels_is_put_down_to_loops_recording_or_the_rest() {
    let manifest = Manifest { kernels: vec![Kernel::default(); 3], ..Manifest::default() };
    let (mut writer, start) = (Writer::default(), Instant::now());
    let at = |ms| start + Duration::from_millis(ms);
    writer.begin_run(&Arc::new(manifest));
    writer.kernel(0, &[], at(1), at(2));
    writer.kernel(1, &[0], at(22), at(24));
    writer.kernel(1, &[1], at(64), at(66));
    writer.kernel(2, &[], at(89), at(100));
    writer.value(0, Some(2), &[], Tensor::scalar(0f32).view()).unwrap();
    writer.end_run(start, at(150));
    let summary = Inspector::from(writer.into_dump().unwrap()).timings().unwrap();
    let block = &summary.blocks[0];
    assert_eq!((block.kernels_ms, block.between_ms, block.recording_ms), (Some(16.0), 84.0, 50.0));
    let first = &block.findings[0];
    assert_eq!((first.cause, first.ms, first.share), (Cause::ControlFlow, 83.0, 0.83));
    assert!(block.events[first.events[0]].notes[0].contains("loop"));
}

#[test]
fn modules_roll_up_at_any_depth() {
    let names = ["net.layers.2.mlp", "net.layers.20.mlp.up", "net.layers.20.norm", "net.head"];
    let summary = chain(&names, &[&[1], &[2], &[3], &[4]], |_| 0.0).timings().unwrap();
    let rows = |depth| {
        let totals = summary.blocks[0].modules_at(depth).into_iter();
        Vec::from_iter(totals.map(|total| format!("{} {}", total.name, total.p50_ms)))
    };
    assert_eq!(rows(None), ["net.layers.20 2", "net.head 1", "net.layers.2 1"]);
    assert_eq!(rows(Some(2)), ["net.layers 3", "net.head 1"]);
    let tree = &summary.blocks[0].module_tree;
    assert_eq!((&*tree[0].name, tree[0].share, tree.len()), ("net", 1.0, 9));
}

#[test]
fn times_are_compared_across_fusions() {
    let times = |names: &[&str], kernels| chain(names, kernels, |_| 0.0).timings().unwrap();
    let before = times(&["a", "b", "c", "old"], &[&[1], &[2], &[3], &[4]]);
    let after = times(&["a", "b", "c"], &[&[1], &[2, 3], &[3]]);
    let expected = json!([
        {"name": "old", "before_ms": 1.0, "after_ms": null},
        {"name": "a", "before_ms": 1.0, "after_ms": 1.0},
        {"name": "b", "before_ms": 2.0, "after_ms": 3.0},
    ]);
    let comparison = after.against(&before).unwrap();
    assert_eq!(json!(comparison.kernels), expected);
    assert!(comparison.to_string().contains("+1.0000  1.50x"), "{comparison}");
}

#[test]
fn subnormals_are_those_of_the_tensors_own_dtype() {
    let x = Tensor::vector(vec![0.0, -1e-39, 1e-45, f32::MIN_POSITIVE, 3e-5, 7e-5, f32::NAN]);
    let count = |dtype| Statistics::of(x.cast(dtype).view()).subnormals;
    assert_eq!([DType::F32, DType::F64, DType::F16, DType::BF16].map(count), [2, 0, 1, 1]);
}

#[test]
fn tensors_are_sorted_by_magnitude() {
    let value = |handle| [2.0, -70.0, f32::INFINITY][handle as usize - 1];
    let summary = chain(&["a", "b", "c"], &[&[1], &[2], &[3]], value).summary().unwrap();
    let text = summary.to_text(&TableOptions::default().sort(SortKey::Magnitude));
    let rows = text.lines().filter(|line| line.contains("f32[]"));
    assert_eq!(Vec::from_iter(rows.map(|line| &line[..1])), ["c", "b", "a"]);
}

#[test]
fn tables_are_sorted_and_filtered() {
    let summary =
        chain(&["first", "second", "third"], &[&[1], &[2, 3]], |_| 0.0).summary().unwrap();
    let top = |options: TableOptions| summary.to_text(&options).lines().nth(3).unwrap().to_owned();
    assert!(top(TableOptions::default()).starts_with("1  second  MatMul+Add"));
    assert!(top(TableOptions::default().sort(SortKey::Order)).starts_with("0  first"));
    assert!(top(TableOptions::default().filter("^fir").unwrap()).starts_with("0  first"));
    assert!(TableOptions::default().filter("(").is_err());
}

#[test]
fn names_stay_text_and_tables_stay_narrow() {
    let names = ["\x1b[2J\r\u{202e}", "</script><b>", &"long".repeat(90)];
    let summary = chain(&names, &[&[1], &[2], &[3]], |_| f32::NAN).summary().unwrap();
    let text = summary.to_string();
    assert!(!text.contains(['\x1b', '\r', '\u{202e}']));
    assert!(text.lines().all(|line| line.chars().count() <= 100), "{text}");
    assert!(!summary.to_html().contains("<b>"));
}

#[test]
fn tensors_and_times_are_exported() {
    let folder = tempfile::tempdir().unwrap();
    let [tensors, trace] = ["a.npz", "a.json"].map(|name| folder.path().join(name));
    let inspector = chain(&["/a/b", "/a/b"], &[&[1], &[2]], |handle| handle as f32);
    inspector.extract(&tensors).unwrap();
    let named = |name: &str, value: f32| (Some(name.to_owned()), Tensor::scalar(value));
    assert_eq!(files::read(&tensors, 1 << 20).unwrap(), [named("/a/b", 1.0), named("/a/b#2", 2.0)]);

    inspector.save_trace(&trace).unwrap();
    let trace: Json = serde_json::from_slice(&std::fs::read(trace).unwrap()).unwrap();
    let second = &trace["traceEvents"][1];
    assert_eq!(json!([second["ph"], second["ts"], second["dur"]]), json!(["X", 1e3, 1e3]));
}

#[test]
fn dumps_that_were_fused_differently_meet_where_their_groups_end() {
    let names = ["a", "b", "c", "d", "e"];
    let first = chain(&names, &[&[1], &[2, 3], &[4], &[5]], |_| 1.0);
    let second = chain(&names, &[&[1], &[2], &[3, 4], &[5]], |handle| handle as f32);
    let comparison = diff_dumps(&first, &second, &DiffOptions::default()).unwrap();
    assert_eq!(Vec::from_iter(comparison.rows.iter().map(|row| &*row.value)), ["a", "d", "e"]);
    let row = comparison.first_divergence.unwrap();
    assert_eq!(
        (row.handles, row.ops),
        (vec![2, 3, 4], ["MatMul", "Add", "Add"].map(String::from).into())
    );
    assert_eq!(first.operators(&[2, 3]), ["MatMul", "Add"]);
}

#[test]
fn a_shortened_name_keeps_its_layer_and_its_end() {
    let name = "/encoder/layer.11/intermediate/dense/MatMul";
    assert_eq!(elide(name, 26), "…/layer.11…te/dense/MatMul");
    assert_eq!(elide("/embeddings/word_embeddings/Gather", 20), "/embeddi…ings/Gather");
    assert!((3..50).all(|width| elide(name, width).chars().count() == width.min(name.len())));
}

#[test]
fn a_row_takes_one_line_even_beside_an_empty_column() {
    let text = table(&["name", ">count", ""], [vec!["x".repeat(200), "1".into(), "".into()]]);
    assert_eq!(text.lines().count(), 2, "{text}");
}
