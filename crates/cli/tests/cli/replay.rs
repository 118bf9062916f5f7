//! `PELLUCID_DUMP`, with `pellucid run` as the host, and `--input DUMP`.

use std::fs;

use itertools::Itertools;
use pellucid::dump::Dump;
use pellucid::{DType, GraphBuilder, Tensor, Tensors};

use crate::support::{Folder, list};

const DUMP: (&str, &str) = ("PELLUCID_DUMP", "dumps");

/// A folder with `noisy.onnx`, which adds a random number to each of its inputs.
fn noisy() -> Folder {
    let mut graph = GraphBuilder::new();
    let x = graph.input("x", DType::F32, [64]);
    let noise = graph.op("RandomNormalLike", [x]);
    let sum = graph.op("Add", [x, noise]);
    let y = graph.op("Tanh", [sum]);
    let folder = Folder::new();
    folder.write("noisy.onnx", graph.finish([("y", y)]).unwrap().to_onnx());
    folder
}

/// The name of the only dump, and the first output of each of its runs.
fn recorded(folder: &Folder) -> (String, Vec<Tensor>) {
    let files = fs::read_dir(folder.path("dumps")).unwrap().map(|file| file.unwrap().file_name());
    let names = files.map(|name| format!("dumps/{}", name.display()));
    let name = names.filter(|name| name.ends_with(".etdp")).exactly_one().ok().unwrap();
    let dump = Dump::open(folder.path(&name)).unwrap();
    let outputs = dump.runs().iter().flat_map(|run| run.outputs.first());
    (name, outputs.map(|stored| dump.read(stored).unwrap()).collect())
}

fn output(folder: &Folder, variables: &[(&str, &str)], line: &str) -> Tensor {
    folder.run_with(variables, &format!("run {line} --output y.npz")).exits(0);
    Tensors::read(folder.path("y.npz")).unwrap().tensors()[0].clone()
}

#[test]
fn each_run_is_replayed_with_its_own_draws() {
    let folder = noisy();
    let last = output(&folder, &[DUMP], "noisy.onnx --runs 3");
    let (dump, outputs) = recorded(&folder);
    assert!(outputs[0] != outputs[1] && outputs[2] == last);
    for (run, expected) in outputs.iter().enumerate() {
        let replay = format!("noisy.onnx --input {dump} --run {run}");
        assert_eq!(&output(&folder, &[], &replay), expected);
        folder.run(&format!("diff {replay}")).exits(0);
        folder
            .run(&format!("diff {replay} --against {dump} --rtol 0 --atol 0 --tap op:Add"))
            .exits(0);
        folder.run(&format!("bisect {replay}")).exits(0);
    }
    folder.run(&format!("run noisy.onnx --input {dump} --run 3")).fails_with(&["no run 3"]);
}

#[test]
fn a_replay_is_compiled_as_the_host_compiled() {
    let (folder, fed) = (Folder::new(), "digits.onnx --input digits.npy");
    let plain = output(&folder, &[DUMP], &format!("{fed} --no-optimize"));
    let optimized = output(&folder, &[], fed);
    let replay = format!("digits.onnx --input {}", recorded(&folder).0);
    assert!(plain != optimized && output(&folder, &[], &replay) == plain);
    assert!(output(&folder, &[], &format!("{replay} --optimize on")) == optimized);
    folder.run(&format!("reduce {replay} --command false --out case")).exits(0);
}

#[test]
fn the_variables_choose_the_runs_and_the_values() {
    let (seed, line) = (("PELLUCID_SEED", "7"), "noisy.onnx --runs 12");
    let all = noisy();
    output(&all, &[DUMP, seed], line);
    let some = noisy();
    output(&some, &[DUMP, seed, ("PELLUCID_DUMP_RUNS", "2-3"), ("PELLUCID_TAPS", "op:Add")], line);
    let [(_, ten), (dump, two)] = [&all, &some].map(recorded);
    assert!(ten.len() == 10 && two == ten[2..4]);

    let found = some.run(&format!("inspect {dump} --run 0 --json")).exits(0).json();
    let tensors = list(&found["blocks"][0]["events"]).iter().flat_map(|e| list(&e["tensors"]));
    let handles = tensors.map(|tensor| tensor["handle"].as_u64()).sorted().collect_vec();
    assert_eq!(handles, [None, Some(2)]);
}

#[test]
fn a_run_that_fails_is_recorded_and_fails_again() {
    let mut graph = GraphBuilder::new();
    let index = graph.input("index", DType::I64, [1]);
    let table = graph.constant(Tensor::vector(vec![1f32, 2.0]));
    let y = graph.op("Gather", [table, index]);
    let folder = Folder::new();
    folder.write("model.onnx", graph.finish([("y", y)]).unwrap().to_onnx());
    let wild = Tensors::from_iter([("index", Tensor::vector(vec![9i64]))]);
    wild.write(folder.path("wild.npz")).unwrap();
    let first = folder.run_with(&[DUMP], "run model.onnx --input wild.npz").exits(2);
    let again = folder.run(&format!("run model.onnx --input {}", recorded(&folder).0)).exits(2);
    assert!(first.stderr.contains("Gather") && again.stderr == first.stderr, "{again:?}");
}

#[test]
fn a_dump_with_no_inputs_cannot_be_replayed() {
    let folder = Folder::new();
    folder.run("run digits.onnx --input digits.npy --dump-outputs").exits(0);
    folder.run("run digits.onnx --input etdump.etdp").fails_with(&["etdump.etdp", "PELLUCID_DUMP"]);
    folder.run("run digits.onnx --input digits.npy --run 0").fails_with(&["--run", "a dump"]);
}
