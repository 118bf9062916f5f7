//! Variables and flags, as people type them.

use crate::support::Folder;

#[test]
fn names_are_read_in_any_case_and_with_a_trailing_comma() {
    let folder = Folder::new();
    let shown = |variables: &[_], flags| {
        folder.run_with(variables, &format!("show digits.onnx {flags}")).exits(0).stdout
    };
    let tidy =
        shown(&[], "--stage kernels --passes=-views --opt-limit fold-scales=1 --isa portable");
    assert_ne!(tidy, shown(&[], "--stage kernels"));
    let flags = "--stage KERNELS --passes=-Views, --opt-limit Fold-Scales=1, --isa Portable,";
    assert_eq!(shown(&[], flags), tidy);
    let variables = [
        ("PELLUCID_PASSES", "-VIEWS, "),
        ("PELLUCID_OPT_LIMIT", "FOLD-SCALES=1,"),
        ("PELLUCID_ISA", "PORTABLE,"),
        ("PELLUCID_THREADS", "1,"),
        ("PELLUCID_LOG", "Executor,"),
    ];
    assert_eq!(shown(&variables, "--stage kernels"), tidy);

    let tapped = |tap| folder.run(&format!("run digits.onnx --tap {tap}")).exits(0).stderr;
    assert_eq!(tapped("OP:relu,"), tapped("op:Relu"));
    assert_eq!(tapped("Kernels,"), tapped("kernels"));
}

#[test]
fn limits_come_from_the_flag_and_then_from_the_variable() {
    let folder = Folder::new();
    let run = |limits, flags| {
        folder.run_with(&[("PELLUCID_LIMITS", limits)], &format!("run digits.onnx {flags}"))
    };
    run("rank=8, Nodes=5,", "").fails_with(&["`nodes` is 5"]);
    run("nodes=5", "--limit NODES=50,nesting=3,").exits(0);
    run("nodes=5,rank=2", "--limit nodes=50").fails_with(&["`rank` is 2"]);
    run("node=5", "").fails_with(&["PELLUCID_LIMITS", "run_memory", "\"node\""]);
    run("", "--limit nodes=few").fails_with(&["--limit", "few"]);
}

#[test]
#[cfg(target_os = "linux")]
fn the_default_memory_of_a_run_is_within_what_the_process_may_use() {
    use pellucid::{DType, GraphBuilder, Tensor};

    let (folder, mut graph) = (Folder::new(), GraphBuilder::new());
    let x = graph.input("x", DType::F32, [1]);
    let shape = graph.constant(Tensor::vector(vec![1i64 << 15, 1 << 15]));
    let y = graph.op("Expand", [x, shape]);
    folder.write("large.onnx", graph.finish([("y", y)]).unwrap().to_onnx());
    let mut shell = std::process::Command::new("sh");
    let script = "ulimit -v 2097152; exec \"$0\" run large.onnx --threads 1";
    shell.current_dir(folder.path("")).args(["-c", script, env!("CARGO_BIN_EXE_pellucid")]);
    let stderr = String::from_utf8(shell.output().unwrap().stderr).unwrap();
    assert!(stderr.contains("the limit `run_memory` is 1610612736,"), "{stderr}");
}
