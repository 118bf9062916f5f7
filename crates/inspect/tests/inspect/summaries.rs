use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use pellucid_etdump::manifest::{Kernel, Node, Value};
use pellucid_etdump::{Dump, Location, Manifest, Writer};
use pellucid_inspect::text::{elide, table};
use pellucid_inspect::{DiffOptions, Inspector, SortKey, TableOptions, diff_dumps};
use pellucid_tensor::{Tensor, files};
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
