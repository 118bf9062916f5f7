//! `pellucid inspect`, and `diff` of dumps.

use std::fs;

use pellucid::{DType, GraphBuilder, Tensors};
use serde_json::Value;

use crate::support::{Folder, list};

const RECORD: &str = "run digits.onnx --input digits.npy --dump-intermediate-outputs";

fn recorded() -> Folder {
    let folder = Folder::new();
    folder.run(&format!("{RECORD} --runs 3")).exits(0);
    folder
}

/// A folder with a dump that ExecuTorch wrote, and what its own Inspector read from it.
fn executorch(name: &str) -> (Folder, Value) {
    let fixture = format!("{}/../etdump/tests/fixtures/{name}", env!("CARGO_MANIFEST_DIR"));
    let (folder, read) = (Folder::new(), |file| fs::read(format!("{fixture}/{file}")).unwrap());
    ["run.etdp", "debug.bin"].into_iter().for_each(|file| folder.write(file, read(file)));
    (folder, serde_json::from_slice(&read("expected.json")).unwrap())
}

#[test]
fn a_dump_is_read_without_its_model() {
    let folder = recorded();
    fs::remove_file(folder.path("digits.onnx")).unwrap();
    let json = folder.run("inspect etdump.etdp --json").exits(0).json();
    let [block] = list(&json["blocks"]) else { panic!("{json}") };
    assert_eq!(block["runs"], 3);
    let events = list(&block["events"]);
    let shares: f64 = events.iter().filter_map(|event| event["share"].as_f64()).sum();
    assert!((shares - 1.0).abs() < 1e-9);
    let tensors = events.iter().flat_map(|event| list(&event["tensors"]));
    let last = tensors.clone().find(|tensor| tensor["name"] == "probabilities").unwrap();
    assert!((last["sum"].as_f64().unwrap() - 10.0).abs() < 1e-4);
    assert_eq!(tensors.count(), 11);

    let text = folder.run("inspect etdump.etdp --filter Gemm --sort name").exits(0).stdout;
    assert!(text.contains("/head/Gemm") && !text.contains("Softmax"), "{text}");
}

#[test]
fn two_dumps_are_compared_by_time() {
    let folder = recorded();
    folder.run("run digits.onnx --input digits.npy --no-optimize --etdump-path old.etdp").exits(0);
    let json = folder.run("inspect etdump.etdp --against old.etdp --json").exits(0).json();
    for side in ["before_ms", "after_ms"] {
        let sum: f64 = list(&json["kernels"]).iter().filter_map(|row| row[side].as_f64()).sum();
        assert!((sum - json["total"][side].as_f64().unwrap()).abs() < 1e-9);
    }
    let head = list(&json["kernels"]).iter().find(|row| row["name"] == "/head/Softmax").unwrap();
    assert!(head["before_ms"].is_f64() && head["after_ms"].is_f64());
}

#[test]
fn tensors_a_trace_and_a_page_are_written() {
    let folder = recorded();
    folder.run("inspect etdump.etdp --extract a.npz --trace a.json --html a.html").exits(0);
    folder.run("run digits.onnx --input digits.npy --output y.npz").exits(0);
    let [all, outputs] = ["a.npz", "y.npz"].map(|name| Tensors::read(folder.path(name)).unwrap());
    assert_eq!(all.get("probabilities").unwrap(), &outputs.tensors()[0]);
    let trace: Value = serde_json::from_slice(&fs::read(folder.path("a.json")).unwrap()).unwrap();
    let runs = list(&trace["traceEvents"]).iter().filter(|e| e["name"] == "Method::execute");
    assert_eq!(runs.count(), 3);
    assert!(fs::read_to_string(folder.path("a.html")).unwrap().contains("/head/Gemm"));
}

#[test]
fn dumps_of_executorch_read_as_in_its_own_inspector() {
    let line = "inspect run.etdp --debug-output-path debug.bin --json";
    for name in ["cnn_portable", "cnn_xnnpack", "transformer_portable"] {
        let (folder, expected) = executorch(name);
        let found = folder.run(line).exits(0).json();
        let [found, expected] =
            [(&found["blocks"], "tensors"), (&expected["event_blocks"], "debug_data")].map(
                |(blocks, key)| {
                    let events = list(blocks).iter().flat_map(|block| list(&block["events"]));
                    let all = events.flat_map(|event| list(&event[key]));
                    let all = all.flat_map(|one| {
                        one.get("tensor_list").map_or(std::slice::from_ref(one), list)
                    });
                    all.map(|tensor| match tensor["sum"].as_f64() {
                        Some(sum) => format!("{} {sum:.6}", tensor["shape"]),
                        None => format!("{} {}", tensor["shape"], tensor["sum"]),
                    })
                    .collect::<Vec<_>>()
                },
            );
        assert!(found == expected && !found.is_empty(), "{found:?}\n{expected:?}");
    }
    executorch("corrupt_bf16").0.run(line).fails_with(&["not a valid ETDump"]);
}

#[test]
fn a_damaged_dump_is_an_error() {
    let folder = recorded();
    let dump = fs::read(folder.path("etdump.etdp")).unwrap();
    for len in [0, 11, dump.len() / 2, dump.len() - 8] {
        folder.write("cut.etdp", &dump[..len]);
        folder.run("inspect cut.etdp").fails_with(&["cut.etdp", "ETDump"]);
        folder.run("diff etdump.etdp cut.etdp").fails_with(&["cut.etdp", "ETDump"]);
    }
    folder.run("inspect digits.onnx").fails_with(&["digits.onnx", "ETDump"]);
    folder.run("inspect etdump.etdp --run 3").fails_with(&["no run 3"]);
}

#[test]
fn a_missing_short_or_mismatched_buffer_never_reads_as_zeros() {
    let folder = recorded();
    let buffer = fs::read(folder.path("debug_output.bin")).unwrap();
    let lines = [
        "inspect etdump.etdp",
        "diff etdump.etdp etdump.etdp",
        "diff digits.onnx --input digits.npy --against etdump.etdp",
    ];
    let all_fail = |words| lines.iter().for_each(|line| folder.run(line).fails_with(&[words]));
    folder.write("debug_output.bin", &buffer[..buffer.len() - 100]);
    all_fail("the buffer ends at");
    folder.write("debug_output.bin", vec![0; buffer.len()]);
    all_fail("checksum");
    fs::remove_file(folder.path("debug_output.bin")).unwrap();
    all_fail("missing");

    folder.run("inspect etdump.etdp --timings").exits(0);
    folder.write("moved.bin", buffer);
    folder.run("inspect etdump.etdp --debug-output-path moved.bin").exits(0);
}

#[test]
fn dumps_made_under_other_passes_are_compared() {
    let folder = Folder::new();
    for (name, flags) in
        [("a", "--no-optimize"), ("b", "--tap kernels"), ("c", "--debug-buffer-size 90000")]
    {
        let files = format!("--etdump-path {name}.etdp --debug-output-path {name}.bin");
        folder.run(&format!("{RECORD} {files} {flags}")).exits(0);
    }
    let json = folder.run("diff a.etdp b.etdp --json").exits(0).json();
    let first = &json["rows"][0];
    assert_eq!(first["ops"], serde_json::json!(["Conv", "BatchNormalization", "Relu"]));
    assert!(first["local"].is_null() && first["accumulated"]["l1"].as_f64().unwrap() > 0.0);
    assert!(json["first_divergence"].is_null());
    let json = folder.run("diff a.etdp b.etdp --rtol 0 --atol 0 --json").exits(1).json();
    assert_eq!(json["first_divergence"]["value"], "relu1");
    assert!(folder.run("diff a.etdp c.etdp").exits(0).stdout.contains("second dump had no room"));
}

#[test]
fn names_from_a_model_stay_text() {
    let name = "\x1b]0;title\x07\x1b[2J\r\nforged </script><img src=x>\u{202e}$(touch made)";
    let mut graph = GraphBuilder::new();
    let x = graph.input("x", DType::F32, [64]);
    let inner = graph.node("Erf", [x]).name(name).output();
    let y = graph.op("Neg", [inner]);
    let folder = Folder::new();
    folder.write("model.onnx", graph.finish([("y", y)]).unwrap().to_onnx());
    folder.run("run model.onnx --dump-intermediate-outputs").exits(0);
    folder.write("check.sh", "test $PELLUCID_OPT_LIMIT = 0");
    for (line, status) in [
        ("inspect etdump.etdp --html page.html", 0),
        ("diff model.onnx --rtol 0 --atol 0 --html page.html", 1),
        ("bisect model.onnx --command $CHECK", 1),
        ("reduce model.onnx --command false --out out", 0),
    ] {
        let text = folder.run_with(&[("CHECK", "sh check.sh")], line).exits(status).stdout;
        assert!(text.contains("\\u{1b}"), "{line}: {text}");
        assert!(!text.contains(['\x1b', '\x07', '\r', '\u{202e}']) && !text.contains("\nforged"));
        assert!(!fs::read_to_string(folder.path("page.html")).unwrap().contains("<img src=x"));
    }
    assert!(!folder.path("made").exists());
}
