//! Dumps that the ExecuTorch runtime wrote, against what its own Inspector read from them.

use pellucid_etdump::{Run, StoredTensor};
use serde_json::Value as Json;

use super::*;

fn open(name: &str) -> (Dump, Json) {
    let folder = fixture(name);
    let dump = Dump::open(folder.join("run.etdp")).unwrap();
    let expected = std::fs::read(folder.join("expected.json")).unwrap();
    let dump = dump.with_buffer_file(folder.join("debug.bin")).unwrap();
    (dump, serde_json::from_slice(&expected).unwrap())
}

fn check_tensors(dump: &Dump, found: &[StoredTensor], expected: &Json, tolerance: f64) {
    let expected: Vec<&Json> = (expected.as_array().unwrap().iter())
        .flat_map(|one| one["tensor_list"].as_array().map_or(std::slice::from_ref(one), |all| all))
        .collect();
    assert_eq!(found.len(), expected.len());
    for (found, expected) in found.iter().zip(expected) {
        let dtype = expected["dtype"].as_str().unwrap().replace("float", "f").replace("int", "i");
        assert_eq!(found.dtype.name(), dtype);
        assert_eq!(Json::from(found.shape.clone()), expected["shape"]);
        let sum: f64 = dump.read(found).unwrap().to_f64().iter().sum();
        match &expected["sum"] {
            Json::String(word) => assert_eq!(sum.to_string().to_lowercase(), *word),
            number => assert!((sum - number.as_f64().unwrap()).abs() <= tolerance, "{sum}"),
        }
    }
}

#[test]
fn events_times_and_tensors_agree_with_the_stock_inspector() {
    for name in ["cnn_portable", "cnn_xnnpack", "transformer_portable"] {
        let (dump, expected) = open(name);
        assert_eq!(dump.runs().len(), expected["wire"]["run_data"].as_array().unwrap().len());
        for block in expected["event_blocks"].as_array().unwrap() {
            let runs: Vec<&Run> = dump.runs().iter().filter(|r| block["name"] == *r.name).collect();
            let events = block["events"].as_array().unwrap();
            assert_eq!(runs.len(), events[0]["raw_ms"].as_array().unwrap().len());
            for (number, run) in runs.iter().enumerate() {
                assert_eq!(run.events.len(), events.len());
                check_tensors(&dump, &run.outputs, &block["run_output"], 1e-9);
                for (event, expected) in run.events.iter().zip(events) {
                    assert_eq!(expected["name"], *event.name);
                    let ms = event.span.unwrap().duration_ns as f64 / 1e6;
                    assert!((ms - expected["raw_ms"][number].as_f64().unwrap()).abs() < 1e-9);
                    check_tensors(&dump, &event.tensors, &expected["debug_data"], 1e-9);
                }
            }
        }
    }
}

#[test]
fn runs_on_different_inputs_are_read() {
    let (dump, expected) = open("cnn_three_different_inputs");
    let outputs: Vec<_> = dump.runs().iter().flat_map(|run| run.outputs.clone()).collect();
    // These sums are PyTorch's own, so they differ by the rounding of f32.
    check_tensors(&dump, &outputs, &expected["eager_run_outputs"], 1e-6);
}

#[test]
fn a_malformed_dump_is_refused() {
    let refusal = Dump::open(fixture("corrupt_bf16/run.etdp")).unwrap_err();
    assert!(matches!(refusal, DumpError::Malformed(_)), "{refusal}");
}

#[test]
fn tensors_are_not_made_up_without_the_buffer() {
    let dump = Dump::open(fixture("cnn_portable/run.etdp")).unwrap();
    assert!(matches!(all_tensors(&dump), Err(DumpError::MissingBuffer(_))));
}
