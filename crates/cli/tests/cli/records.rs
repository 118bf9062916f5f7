//! Dumps of ExecuTorch's, read through their ETRecords. Each fixture is one small model as the real
//! runtime ran it, with the table of the stock Inspector's `calculate_numeric_gap`.

use std::fs;

use itertools::Itertools;
use pellucid::{Tensor, Tensors};
use serde_json::{Value, json};

use crate::support::{Folder, list};

const BACKENDS: [&str; 2] = ["portable", "xnnpack"];

/// A folder with a folder for each backend.
fn recorded() -> Folder {
    let folder = Folder::new();
    for backend in BACKENDS {
        let fixtures = concat!(env!("CARGO_MANIFEST_DIR"), "/../etdump/tests/fixtures");
        fs::create_dir(folder.path(backend)).unwrap();
        for file in fs::read_dir(format!("{fixtures}/with_record_{backend}")).unwrap() {
            let file = file.unwrap();
            fs::copy(file.path(), folder.path(backend).join(file.file_name())).unwrap();
        }
    }
    folder
}

fn dump(backend: &str) -> String {
    format!("{backend}/etdump.etdp --etrecord {backend}/etrecord.bin")
}

fn diff(backend: &str) -> String {
    format!("diff {backend}/model.pt2 --input {backend}/input.npz --against {}", dump(backend))
}

#[test]
fn the_rows_are_those_of_the_stock_inspector() {
    let folder = recorded();
    for backend in BACKENDS {
        let found = folder.run(&format!("{} --json", diff(backend))).exits(0).json();
        let table = fs::read(folder.path(backend).join("numeric_gap.json")).unwrap();
        let table: Value = serde_json::from_slice(&table).unwrap();
        for (row, stock) in list(&found["rows"]).iter().zip_eq(list(&table["MSE"])) {
            assert!(
                list(&row["handles"]).iter().eq(list(&stock["aot_debug_handle"]).iter().dedup())
            );
            assert_eq!(
                [&row["nodes"], &row["other_ops"]],
                [&stock["aot_ops"], &stock["runtime_ops"]]
            );
            assert!(row["accumulated"]["mse"].as_f64().unwrap() < 1e-12, "{row}");
        }
    }
    let text = folder.run(&diff("xnnpack")).exits(0).stdout;
    assert!(
        text.contains("gelu+add+linear+softmax") && text.contains("#2 DELEGATE_CALL"),
        "{text}"
    );
}

#[test]
fn inspect_shows_handles_operators_modules_and_source_lines() {
    let folder = recorded();
    let events = |backend| {
        let found = folder.run(&format!("inspect {} --json", dump(backend))).exits(0).json();
        list(&found["blocks"][1]["events"]).to_vec()
    };
    let product = events("portable").into_iter().find(|e| e["name"] == "native_call_addmm.out");
    let fields = ["handles", "ops", "modules", "sources"];
    assert_eq!(
        json!(fields.map(|field| &product.as_ref().unwrap()[field])),
        json!([[6], ["aten.linear.default"], ["fc1"], ["make.py:23"]])
    );

    let call = events("xnnpack").into_iter().rfind(|event| event["role"] == "delegate").unwrap();
    assert_eq!(call["handles"], json!([8, 9, 10, 11]));
    let names = list(&call["tensors"]).iter().map(|tensor| &tensor["name"]);
    assert_eq!(json!(names.collect_vec()), json!(["instruction_2_input_0", "softmax"]));
}

/// Makes a tensor 1% larger wherever the debug buffer holds it.
fn spoiled(mut buffer: Vec<u8>, tensor: &Tensor) -> Vec<u8> {
    let larger = Tensor::from(tensor.array::<f32>().unwrap().map(|x| x * 1.01));
    let len = tensor.bytes().len();
    for at in buffer.windows(len).positions(|bytes| bytes == tensor.bytes()).collect_vec() {
        buffer[at..at + len].copy_from_slice(larger.bytes());
    }
    buffer
}

#[test]
fn a_spoiled_tensor_is_pinned_on_its_instruction() {
    let folder = recorded();
    for backend in BACKENDS {
        folder.run(&format!("inspect {} --extract values.npz", dump(backend))).exits(0);
        let values = Tensors::read(folder.path("values.npz")).unwrap();
        let buffer = fs::read(folder.path(backend).join("debug_output.bin")).unwrap();
        let line = format!("{} --json", diff(backend));
        for row in list(&folder.run(&line).exits(0).json()["rows"]) {
            let tensor = values.get(row["other"].as_str().unwrap()).unwrap();
            folder.write("spoiled.bin", spoiled(buffer.clone(), tensor));
            let found = folder.run(&format!("{line} --debug-output-path spoiled.bin")).exits(1);
            let first = &found.json()["first_divergence"];
            assert_eq!(
                [&first["instruction"], &first["at_fault"]],
                [&row["instruction"], &json!("theirs")]
            );
        }
    }
}

#[test]
fn two_programs_are_compared_by_handle_and_only_with_their_records() {
    let folder = recorded();
    let line = format!("diff {} {} --json", dump("portable"), dump("xnnpack"));
    let found = folder.run(&line).exits(0).json();
    let handles = list(&found["rows"]).iter().map(|row| &row["handles"]).collect_vec();
    assert_eq!(json!(handles), json!([[1, 2, 3, 4, 5, 6], [7], [8, 9, 10, 11]]));

    folder.run("diff portable/etdump.etdp xnnpack/etdump.etdp").fails_with(&["cannot be paired"]);
    folder.run("diff portable/etdump.etdp portable/etdump.etdp").exits(0);
    let unrecorded = "diff portable/model.pt2 --against portable/etdump.etdp";
    folder.run(unrecorded).fails_with(&["--etrecord"]);
}

#[test]
fn a_record_of_something_else_is_refused() {
    let folder = recorded();
    let with = |dump, record| folder.run(&format!("inspect {dump} --etrecord {record}"));
    with("portable/etdump.etdp", "xnnpack/etrecord.bin").fails_with(&["another program"]);
    with("xnnpack/etdump.etdp", "portable/etrecord.bin").fails_with(&["another program"]);
    with("portable/etdump.etdp", "portable/model.pt2").fails_with(&["model.pt2", "an ETRecord"]);
    let record = fs::read(folder.path("portable/etrecord.bin")).unwrap();
    folder.write("cut.bin", &record[..record.len() / 2]);
    with("portable/etdump.etdp", "cut.bin").fails_with(&["cut.bin"]);

    folder.run("run digits.onnx --input digits.npy --etdump-path own.etdp").exits(0);
    with("own.etdp", "portable/etrecord.bin").fails_with(&["needs none"]);
    let other_model = format!("diff digits.onnx --input digits.npy --against {}", dump("portable"));
    folder.run(&other_model).fails_with(&["the same export"]);
}
