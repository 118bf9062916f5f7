//! The dump flags of `run`, and `--check-nan`.

use std::fs;
#[cfg(unix)]
use std::process::{Command, Stdio};
#[cfg(target_os = "linux")]
use std::time::Duration;

use pellucid::dump::Dump;
use pellucid::{DType, GraphBuilder, Tensor, Tensors};

use crate::support::Folder;

const RUN: &str = "run digits.onnx --input digits.npy";

fn run(folder: &Folder, flags: &str) -> String {
    folder.run(&format!("{RUN} {flags}")).exits(0).stderr
}

fn extract(folder: &Folder, dump: &str) -> Tensors {
    folder.run(&format!("inspect {dump} --extract values.npz")).exits(0);
    Tensors::read(folder.path("values.npz")).unwrap()
}

/// Those that the harness did not put there.
fn files(folder: &Folder) -> Vec<String> {
    let entries = fs::read_dir(folder.path("")).unwrap();
    let mut names = Vec::from_iter(entries.map(|e| e.unwrap().file_name().into_string().unwrap()));
    names.retain(|name| !name.starts_with("digits."));
    names.sort();
    names
}

/// The command, in a shell that first runs `setup`, and whose process it becomes.
#[cfg(unix)]
fn in_shell(folder: &Folder, setup: &str, flags: &str) -> Command {
    let mut command = Command::new("/bin/sh");
    command.args([
        "-c",
        &format!("{setup}\nexec \"$0\" {RUN} {flags}"),
        env!("CARGO_BIN_EXE_pellucid"),
    ]);
    command.current_dir(folder.path("")).env_clear().stdout(Stdio::null());
    command
}

#[test]
fn a_path_alone_gives_timings_and_a_block_for_each_run() {
    let folder = Folder::new();
    run(&folder, "--etdump-path times.etdp --runs 3");
    assert_eq!(files(&folder), ["times.etdp"]);
    let dump = Dump::open(folder.path("times.etdp")).unwrap();
    assert_eq!(dump.runs().len(), 3);
    assert!(dump.runs().iter().all(|run| run.events.len() > 1 && run.tensors().count() == 0));
}

#[test]
fn each_level_records_its_values_and_changes_no_output() {
    let folder = Folder::new();
    run(&folder, "--output plain.npz");
    let plain = Tensors::read(folder.path("plain.npz")).unwrap();
    let recorded = |flags: &str| {
        run(&folder, &format!("{flags} --output tapped.npz"));
        assert_eq!(Tensors::read(folder.path("tapped.npz")).unwrap(), plain);
        extract(&folder, "etdump.etdp")
    };
    let nodes = pellucid::Graph::load(folder.path("digits.onnx")).unwrap().nodes();
    assert_eq!(recorded("--dump-outputs"), plain);
    let all = recorded("--dump-intermediate-outputs");
    assert_eq!(all.tensors().len(), nodes.len());
    let values = |handles: &[usize]| {
        let names = handles.iter().map(|handle| &nodes[handle - 1].outputs[0]);
        Tensors::from_iter(names.map(|name| (name, all.get(name).unwrap().clone())))
    };
    assert_eq!(recorded("--tap handle:1 --tap handle:3"), values(&[1, 3]));
    assert_eq!(recorded("--tap handle:3 --dump-outputs"), values(&[3, nodes.len()]));
}

#[test]
fn the_spellings_of_executorch_work() {
    let folder = Folder::new();
    let flags = "--etdump_path=a.etdp --dump_outputs --dump_intermediate_outputs \
                 --debug_output_path=a.bin --debug_buffer_size=1000000";
    run(&folder, flags);
    assert_eq!(files(&folder), ["a.bin", "a.etdp"]);
    assert!(extract(&folder, "a.etdp").tensors().len() > 1);
}

#[test]
fn the_debug_buffer_lies_beside_the_dump() {
    let folder = Folder::new();
    fs::create_dir(folder.path("out")).unwrap();
    run(&folder, "--etdump-path out/a.etdp --dump-outputs");
    assert_eq!(fs::metadata(folder.path("out/a.etdp.bin")).unwrap().len(), 400);
}

#[test]
fn a_full_buffer_gives_a_warning_with_the_size_that_was_needed() {
    let folder = Folder::new();
    run(&folder, "--dump-intermediate-outputs --debug-output-path all.bin --output all.npz");
    let needed = fs::metadata(folder.path("all.bin")).unwrap().len();
    for cap in [0, needed / 2, needed - 1, needed] {
        let flags =
            format!("--dump-intermediate-outputs --debug-buffer-size {cap} --output cut.npz");
        let stderr = run(&folder, &flags);
        assert_eq!(
            stderr.contains(&format!("; {needed} bytes would hold")),
            cap < needed,
            "{stderr}"
        );
        assert!(fs::metadata(folder.path("debug_output.bin")).unwrap().len() <= cap);
        let [all, cut] =
            ["all.npz", "cut.npz"].map(|name| Tensors::read(folder.path(name)).unwrap());
        assert_eq!(all, cut);
        let summary = folder.run("inspect etdump.etdp --json").exits(0).stdout;
        assert_eq!(summary.contains(r#""left_out": true"#), cap < needed);
    }
}

#[test]
fn selectors_that_give_nothing_are_explained() {
    let folder = Folder::new();
    assert!(run(&folder, "--tap op:Sofmax").contains("--tap op:Sofmax selects no value"));
    folder.run(&format!("{RUN} --tap Softmax")).fails_with(&["op:OPERATOR", "Softmax"]);

    let mut graph = GraphBuilder::new();
    let x = graph.input("x", DType::F32, [3]);
    graph.node("Exp", [x]).name("unused").output();
    let y = graph.op("Neg", [x]);
    folder.write("dead.onnx", graph.finish([("y", y)]).unwrap().to_onnx());
    let stderr = folder.run("run dead.onnx --tap op:Exp").exits(0).stderr;
    assert!(stderr.contains(r#""unused" (handle 1) was removed by dead-code"#), "{stderr}");
}

#[test]
fn a_mismatched_pair_and_bad_paths_are_errors() {
    let folder = Folder::new();
    run(&folder, "--etdump-path first.etdp --dump-outputs");
    let same =
        format!("{RUN} --etdump-path first.etdp --debug-output-path first.etdp --dump-outputs");
    folder.run(&same).fails_with(&["a file each"]);
    folder.run(&format!("{RUN} --etdump-path no/a.etdp")).fails_with(&["no/"]);
    extract(&folder, "first.etdp");

    folder
        .run("run digits.onnx --dim batch=10 --debug-output-path first.etdp.bin --dump-outputs")
        .exits(0);
    folder.run("inspect first.etdp --extract first.npz").fails_with(&["does not match"]);
}

#[test]
#[cfg(unix)]
fn a_disk_with_no_room_is_an_error_that_spares_the_earlier_dump() {
    let folder = Folder::new();
    run(&folder, "--dump-outputs");
    let earlier = extract(&folder, "etdump.etdp");
    // A limit on the size of files stands in for the disk.
    let cases =
        [("--dump-intermediate-outputs", "debug_output.bin"), ("--dump-outputs", "etdump.etdp")];
    for (flags, file) in cases {
        let output = in_shell(&folder, "trap '' XFSZ; ulimit -f 2", flags).output().unwrap();
        let stderr = String::from_utf8(output.stderr).unwrap();
        assert!(output.status.code() == Some(2) && stderr.contains(file), "{stderr}");
        assert_eq!(files(&folder), ["debug_output.bin", "etdump.etdp", "values.npz"]);
        assert_eq!(extract(&folder, "etdump.etdp"), earlier);
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_kill_in_the_middle_of_a_dump_spares_the_earlier_one_and_leaves_nothing() {
    use std::os::unix::fs::MetadataExt;
    let folder = Folder::new();
    run(&folder, "--dump-intermediate-outputs");
    let earlier = extract(&folder, "etdump.etdp");
    let mut child = in_shell(&folder, "", "--tap op:Relu --runs 1000000").spawn().unwrap();
    let open_files = format!("/proc/{}/fd", child.id());
    let is_begun = |open: std::io::Result<fs::DirEntry>| {
        let file = open.and_then(|open| fs::metadata(open.path()));
        file.is_ok_and(|file| file.len() > 200_000 && MetadataExt::nlink(&file) == 0)
    };
    while !fs::read_dir(&open_files).unwrap().any(is_begun) {
        assert_eq!(child.try_wait().unwrap(), None);
        std::thread::sleep(Duration::from_millis(2));
    }
    child.kill().unwrap();
    assert!(!child.wait().unwrap().success());
    assert_eq!(files(&folder), ["debug_output.bin", "etdump.etdp", "values.npz"]);
    assert_eq!(extract(&folder, "etdump.etdp"), earlier);
}

#[test]
#[cfg(unix)]
fn the_perf_map_names_kernels_on_request() {
    let folder = Folder::new();
    let map = |flags| {
        let mut child = in_shell(&folder, "rm -f /tmp/perf-$$.map", flags).spawn().unwrap();
        assert!(child.wait().unwrap().success());
        let path = format!("/tmp/perf-{}.map", child.id());
        fs::read_to_string(&path).inspect(|_| fs::remove_file(&path).unwrap())
    };
    assert!(map("").is_err());
    let map = map("--perf-map").unwrap();
    assert!(map.contains(" pellucid conv"), "{map}");
    for line in map.lines() {
        assert!(line.split(' ').take(2).all(|hex| u64::from_str_radix(hex, 16).unwrap() > 0));
    }
}

#[test]
fn a_run_that_fails_names_its_node_and_keeps_what_it_recorded() {
    let (folder, mut graph) = (Folder::new(), GraphBuilder::new());
    let at = graph.input("at", DType::I64, [1]);
    let table = graph.constant(Tensor::vector(vec![1f32, 2.0]));
    let index = graph.node("Mul", [at, at]).name("index").output();
    let y = graph.node("Gather", [table, index]).name("lookup").output();
    folder.write("table.onnx", graph.finish([("y", y)]).unwrap().to_onnx());
    Tensors::from_iter([("at", Tensor::vector(vec![3i64]))]).write(folder.path("at.npz")).unwrap();
    let outcome = folder.run("run table.onnx --input at.npz --dump-intermediate-outputs");
    outcome.fails_with(&[r#"Gather node "lookup" (handle 2)"#, "found 9"]);
    assert_eq!(extract(&folder, "etdump.etdp").get("index").unwrap().to_f64(), [9.0]);
}

#[test]
fn check_nan_names_the_node_and_its_module_and_exits_1() {
    let folder = Folder::new();
    assert!(folder.run(&format!("{RUN} --check-nan")).exits(0).stdout.contains("no node makes"));

    let check = |pixel: f32, flags: &str| {
        let image = Tensor::new(&[1, 1, 8, 8], vec![pixel; 64]).unwrap();
        Tensors::from_iter([("image", image)]).write(folder.path("image.npz")).unwrap();
        folder.run(&format!("run digits.onnx --input image.npz --check-nan {flags}"))
    };
    let origin = &check(f32::MAX, "--json").exits(1).json()["nan_origin"];
    assert!(origin["node"]["handle"].as_u64().unwrap() <= 2, "{origin}");
    let report = check(f32::MAX, "").exits(1).stdout;
    assert!(report.contains(&format!("module {}", origin["node"]["module"].as_str().unwrap())));
    assert!(report.contains("first appears at") && report.contains("input \""), "{report}");
    assert!(check(f32::NAN, "").exits(0).stderr.contains(r#"input "image" holds NaN"#));
}
