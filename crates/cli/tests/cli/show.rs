//! `pellucid show`, and the flags that change what it shows.

use pellucid::{DType, GraphBuilder};
use serde_json::{Value, json};

use crate::support::Folder;

fn list<'a>(description: &'a Value, name: &str) -> &'a [Value] {
    description[name].as_array().unwrap()
}

#[test]
fn json_has_the_nodes_rewrites_and_kernels() {
    let shown = Folder::new().run("show digits.onnx --json").exits(0).json();
    let [nodes, rewrites, kernels] =
        ["nodes", "rewrites", "kernels"].map(|name| list(&shown, name));
    let node = ["handle", "name", "op"].map(|field| &nodes[2][field]);
    assert_eq!(json!(node), json!([3, "/block1/Relu", "Relu"]));
    assert_eq!(shown["inputs"][0]["shape"], json!(["batch", 1, 8, 8]));

    assert!(rewrites.iter().zip(1..).all(|(rewrite, number)| rewrite["number"] == number));
    let folds = |rewrite: &Value| {
        rewrite["pass"] == "fold-scales" && list(rewrite, "handles").contains(&json!(2))
    };
    assert!(rewrites.iter().any(folds));

    assert!(kernels.len() < nodes.len());
    assert!(kernels.iter().all(|kernel| kernel["name"].is_string()));
    assert!(kernels.iter().all(|kernel| kernel["backend"] == "cranelift"));
    let has_kernel = |node: &Value| {
        kernels.iter().any(|kernel| list(kernel, "handles").contains(&node["handle"]))
    };
    assert!(nodes.iter().all(has_kernel));
}

#[test]
fn each_stage_prints_its_own_text() {
    let folder = Folder::new();
    for (flags, words) in [
        ("", ["f32[batch, 1, 8, 8]", "11 nodes"]),
        ("--stage source", ["relu1 = Relu(norm1)", "/block1/Relu"]),
        ("--stage optimized", ["conv", "softmax"]),
        ("--stage kernels", ["cranelift", "BatchNormalization"]),
        ("--stage clif", ["function ", "f32x4"]),
        ("--stage asm", ["; k0 ", "ret"]),
        ("--dot", ["digraph", "subgraph cluster"]),
    ] {
        let text = folder.run(&format!("show digits.onnx {flags}")).exits(0).stdout;
        assert!(words.iter().all(|word| text.contains(word)), "{flags}: {text}");
    }
}

#[test]
fn the_source_of_an_unsupported_model_can_still_be_seen() {
    let (folder, mut graph) = (Folder::new(), GraphBuilder::new());
    let x = graph.input("x\u{1b}[2J", DType::F32, [1]);
    let y = ["Frobnicate", "Twiddle"].iter().fold(x, |x, op| graph.op(op, [x]));
    folder.write("odd.onnx", graph.finish([("y", y)]).unwrap().to_onnx());

    folder.run("show odd.onnx").fails_with(&["odd.onnx", "Frobnicate", "Twiddle"]);
    let text = folder.run("show odd.onnx --stage source").exits(0).stdout;
    assert!(text.contains("Twiddle(") && !text.contains('\u{1b}'), "{text:?}");
    let shown = folder.run("show odd.onnx --stage source --json").exits(0).json();
    assert_eq!(shown["nodes"][1]["op"], "Twiddle");
}

#[test]
fn dim_fixes_a_size() {
    let folder = Folder::new();
    let shown = folder.run("show digits.onnx --dim batch=4 --json").exits(0).json();
    assert_eq!(shown["outputs"][0]["shape"], json!([4, 10]));
    folder.run("show digits.onnx --dim length=4").fails_with(&["\"length\"", "\"batch\""]);
    folder.run("show digits.onnx --dim batch").fails_with(&["--dim"]);
}

#[test]
fn each_flag_beats_its_variable() {
    let folder = Folder::new();
    let passes = |variable, flags: &str| -> Vec<String> {
        let shown = folder.run_with(&[variable], &format!("show --json {flags}")).exits(0).json();
        list(&shown, "rewrites").iter().map(|r| r["pass"].as_str().unwrap().to_owned()).collect()
    };
    assert!(passes(("PELLUCID_OPTIMIZE", "1"), "--optimize OFF").is_empty());
    assert!(passes(("PELLUCID_OPTIMIZE", "1"), "--no-optimize").is_empty());
    assert!(!passes(("PELLUCID_OPTIMIZE", "0"), "--optimize on").is_empty());
    assert_eq!(passes(("PELLUCID_OPT_LIMIT", "1"), "--opt-limit 2").len(), 2);
    let rest = passes(("PELLUCID_PASSES", "fold-scales"), "--passes -fold-scales");
    assert!(!rest.is_empty() && !rest.contains(&"fold-scales".to_owned()));
    assert!(!passes(("PELLUCID_THREADS", "many"), "--threads 2").is_empty());
}
