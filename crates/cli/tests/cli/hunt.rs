//! `pellucid diff`, `bisect` and `reduce` on a model.

use pellucid::{DType, Graph, GraphBuilder, Tensor, Tensors};
use serde_json::json;

use crate::support::{Folder, Outcome};

const DIGITS: &str = "digits.onnx --input digits.npy";

/// Runs `line` with a `--command` that runs `script`, in which `$PELLUCID` is this program.
fn run_judged_by(folder: &Folder, line: &str, script: &str) -> Outcome {
    folder.write("check.sh", script);
    let variables = [("CHECK", "sh check.sh"), ("PELLUCID", env!("CARGO_BIN_EXE_pellucid"))];
    folder.run_with(&variables, &format!("{line} --command $CHECK"))
}

#[test]
fn diff_gives_both_gaps_of_each_value() {
    let json = Folder::new().run(&format!("diff {DIGITS} --json")).exits(0).json();
    assert!(json["first_divergence"].is_null());
    let rows = json["rows"].as_array().unwrap();
    let last = &rows[10];
    let expected = json!(["probabilities", [11], ["Softmax"]]);
    assert_eq!(json!([last["value"], last["handles"], last["ops"]]), expected);
    for gap in rows.iter().flat_map(|row| [&row["local"], &row["accumulated"]]) {
        assert!(["l1", "mse", "max_abs"].iter().all(|key| gap[key].as_f64().unwrap() < 0.1));
        assert!(gap["snr"] == "inf" || gap["snr"].as_f64().unwrap() > 100.0);
    }
}

#[test]
fn diff_takes_another_engines_values_from_a_file() {
    let folder = Folder::new();
    folder.run(&format!("run {DIGITS} --no-optimize --dump-intermediate-outputs")).exits(0);
    folder.run("inspect etdump.etdp --extract theirs.safetensors").exits(0);
    folder.run(&format!("diff {DIGITS} --against etdump.etdp")).exits(0);
    folder.run(&format!("diff {DIGITS} --against theirs.safetensors")).exits(0);

    let theirs = Tensors::read(folder.path("theirs.safetensors")).unwrap();
    let wrong = theirs.array::<f32>("conv2").unwrap().map(|x| x * 1.01).into();
    Tensors::from_iter([("conv2", wrong)]).write(folder.path("wrong.npz")).unwrap();
    let text = folder.run(&format!("diff {DIGITS} --against wrong.npz")).exits(1).stdout;
    for words in ["is at Conv \"/block2/conv/Conv\"", "module       block2.conv", "fold-scales #"] {
        assert!(text.contains(words), "{text}");
    }
    folder.run(&format!("diff {DIGITS} --against wrong.npz --rtol 0.02")).exits(0);
    folder.run(&format!("diff {DIGITS} --against digits.npy")).fails_with(&["no value in common"]);
    folder.run(&format!("diff {DIGITS} --rtol nan")).fails_with(&["--rtol"]);
}

#[test]
fn diff_exits_1_when_only_the_outputs_disagree() {
    let mut graph = GraphBuilder::new();
    let x = graph.input("x", DType::F32, [16, 64]);
    let weights = (0..64 * 8).map(|index| (index as f32).sin() * 1e5).collect();
    let weights = graph.constant(Tensor::new(&[64, 8], weights).unwrap());
    let phase = graph.op("MatMul", [x, weights]);
    let y = graph.op("Sin", [phase]);
    let folder = Folder::new();
    folder.write("model.onnx", graph.finish([("y", y)]).unwrap().to_onnx());
    let json = folder.run("diff model.onnx --json").exits(1).json();
    assert!(json["first_divergence"].is_null() && json["outputs"][0]["diverges"] == true);
    assert_eq!(json["amplifiers"][0]["ops"], json!(["Sin"]));
    folder.run("diff model.onnx --tap op:MatMul").exits(1);
}

#[test]
fn diff_takes_a_trusted_model_and_several_sets_of_inputs() {
    let folder = Folder::new();
    let line = format!("diff {DIGITS} --input digits.npy --against digits.onnx --rank --json");
    let json = folder.run(&line).exits(0).json();
    assert_eq!(json!([json["layers"], json["rows"][0]["other"]]), json!([[], "conv1"]));
    assert!(json["verdict"].as_str().unwrap().contains("2 sets of inputs"));
    folder
        .run(&format!("diff {DIGITS} --against digits.npy --rank"))
        .fails_with(&["trusted model"]);
}

#[test]
fn bisect_finds_the_same_rewrite_by_itself_and_through_a_program() {
    let folder = Folder::new();
    assert!(folder.run(&format!("bisect {DIGITS} --json")).exits(0).json()["culprit"].is_null());
    let own = folder.run(&format!("bisect {DIGITS} --rtol 0 --atol 0 --json")).exits(1).json();

    folder.run(&format!("run {DIGITS} --no-optimize --output plain.safetensors")).exits(0);
    let run = format!("\"$PELLUCID\" run {DIGITS} --output now.safetensors");
    let script = format!("{run} && cmp now.safetensors plain.safetensors");
    let judged = run_judged_by(&folder, "bisect digits.onnx --json", &script).exits(1).json();
    assert_eq!(judged["culprit"], own["culprit"]);

    let (name, value) = own["culprit"]["avoid"].as_str().unwrap().split_once('=').unwrap();
    let line = format!("run {DIGITS} --output now.safetensors");
    folder.run_with(&[(name, value)], &line).exits(0);
    let read = |name| Tensors::read(folder.path(name)).unwrap();
    assert_eq!(read("now.safetensors"), read("plain.safetensors"));
}

#[test]
fn a_program_that_compiles_otherwise_is_taken_at_its_word() {
    let folder = Folder::new();
    let show = "show digits.onnx --passes=-constant-folding --json";
    let third = folder.run(show).exits(0).json()["rewrites"][2].clone();
    let script = format!("\"$PELLUCID\" {show} && test $PELLUCID_OPT_LIMIT -lt 3");
    let found = run_judged_by(&folder, "bisect digits.onnx --json", &script).exits(1).json();
    for key in ["number", "pass", "handles"] {
        assert_eq!(found["culprit"][key], third[key]);
    }
    assert_eq!(found["culprit"]["avoid"], "PELLUCID_OPT_LIMIT=2");
}

#[test]
fn a_command_that_no_rewrite_explains_is_told() {
    let folder = Folder::new();
    let bisect = |script| run_judged_by(&folder, "bisect digits.onnx", script);
    assert!(bisect("true").exits(0).stdout.contains("passes"));
    let text = bisect("echo broken anyway; false").exits(1).stdout;
    assert!(text.contains("fails without any") && text.contains("broken anyway"), "{text}");
    bisect("./no-such-program").fails_with(&["cannot be run", "no-such-program"]);
    bisect("test $PELLUCID_OPT_LIMIT -lt 5000").fails_with(&["more than this model's"]);
    folder.run("bisect digits.onnx --opt-limit views=1").fails_with(&["one count"]);
}

#[test]
fn reduce_writes_a_test_that_still_fails() {
    let folder = Folder::new();
    folder.run(&format!("reduce {DIGITS} --out out")).fails_with(&["nothing to reduce"]);
    assert!(!folder.path("out").exists());
    folder.run(&format!("reduce {DIGITS} --out out --rtol 0 --atol 0")).exits(0);
    assert!(Graph::load(folder.path("out/model.onnx")).unwrap().nodes().len() <= 2);
    folder.run("test out").exits(1);
    folder.run("test out --reference").exits(0);
}

#[test]
fn reduce_keeps_what_a_command_fails_on() {
    let folder = Folder::new();
    // It stands for an engine that cannot have these two operators in one model.
    let script = r#"! { grep -q MaxPool "$1/model.onnx" && grep -q Gemm "$1/model.onnx"; }"#;
    let line = format!("reduce {DIGITS} --out out --json");
    let json = run_judged_by(&folder, &line, script).exits(0).json();
    let ops = json["nodes"].as_array().unwrap().iter().map(|node| &node["op"]);
    assert_eq!(Vec::from_iter(ops), ["MaxPool", "Gemm"]);
    folder.run("test out").exits(0);
}

const PROGRAMS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../pt2/tests");

#[test]
fn diff_says_what_it_cannot_check_in_a_pytorch_program() {
    let folder = Folder::new();
    std::fs::copy(format!("{PROGRAMS}/fixtures/cells.pt2"), folder.path("model.pt2")).unwrap();
    let caveat = |line: &str| folder.run(line).exits(0).stdout.contains("pellucid.torch.compare");
    assert!(caveat("diff model.pt2") && !caveat(&format!("diff {DIGITS}")));
}

#[test]
fn test_counts_a_broken_guard_as_a_refusal() {
    let report = Folder::new().run(&format!("test {PROGRAMS}/guards --json")).exits(1).json();
    let kinds = report["failures"].as_array().unwrap().iter().map(|failure| &failure["kind"]);
    assert_eq!(Vec::from_iter(kinds), ["refused", "refused"]);
}
