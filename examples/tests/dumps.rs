//! The programs that watch, record and compress values.

use std::process::Command;

use pellucid::dump::Dump;

const MODEL: &str = "digits/model.onnx";
const INPUT: &str = "digits/input.npy";

fn run(program: &str, arguments: &[&str]) -> String {
    let output = Command::new(program).env_clear().args(arguments).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn watch_prints_a_line_for_each_value() {
    let printed = run(env!("CARGO_BIN_EXE_watch"), &[MODEL, INPUT, "op:Relu"]);
    assert_eq!(printed.lines().count(), 2);
    assert!(printed.starts_with(r#"   3 "relu1" [10, 16, 8, 8]: 0.000 to "#), "{printed}");
}

#[test]
fn record_writes_a_run_for_each_file() {
    let path = concat!(env!("CARGO_TARGET_TMPDIR"), "/record.etdp");
    run(env!("CARGO_BIN_EXE_record"), &[MODEL, path, INPUT, INPUT]);
    let dump = Dump::open(path).unwrap();
    let [_, second] = dump.runs() else { panic!("expected two runs") };
    assert_eq!(dump.read(&second.outputs[0]).unwrap().shape(), [10, 10]);
}

#[test]
fn compress_reads_back_more_than_it_stored() {
    let printed = run(env!("CARGO_BIN_EXE_compress"), &[MODEL, INPUT]);
    let sizes: Vec<u64> = printed.split_whitespace().filter_map(|word| word.parse().ok()).collect();
    assert!(matches!(sizes[..], [read, stored] if read > stored), "{printed}");
}
