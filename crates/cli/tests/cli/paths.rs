//! No command destroys a file that it was not asked to write.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use crate::support::Folder;

const RUN: &str = "run digits.onnx --input digits.npy";
const REDUCE: &str = "reduce digits.onnx --input digits.npy --command false";

fn contents(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let read = |path: PathBuf| match path.is_dir() {
        true => contents(&path),
        false => [(path.clone(), fs::read(path).unwrap())].into(),
    };
    paths.flat_map(read).collect()
}

/// The command fails with these words before it compiles anything, and changes no file.
#[track_caller]
fn assert_refused(folder: &Folder, line: &str, words: &[&str]) {
    let before = contents(&folder.path(""));
    let outcome = folder.run_with(&[("PELLUCID_LOG", ">>executor")], line);
    assert!(!outcome.stderr.contains("compiling with"), "{line}: {}", outcome.stderr);
    outcome.fails_with(words);
    assert!(contents(&folder.path("")) == before, "{line}");
}

#[test]
fn a_command_does_not_overwrite_what_it_reads() {
    let folder = Folder::new();
    let case = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/cases/external_data_shared_file");
    for name in ["model.onnx", "weights.bin"] {
        fs::copy(Path::new(case).join(name), folder.path(name)).unwrap();
    }
    folder.run(&format!("{RUN} --etdump-path a.etdp --dump-outputs --output out.npz")).exits(0);
    folder
        .run(&format!("{RUN} --etdump-path b.etdp --dump-outputs --debug-output-path b.npz"))
        .exits(0);
    fs::create_dir(folder.path("below")).unwrap();
    fs::hard_link(folder.path("digits.onnx"), folder.path("twin.npz")).unwrap();
    for line in [
        format!("{RUN} --output digits.npy"),
        format!("{RUN} --output twin.npz"),
        format!("{RUN} --etdump-path below/../digits.onnx"),
        format!("{RUN} --dump-outputs --debug-output-path digits.onnx"),
        "run digits.onnx --input image=digits.npy --etdump-path digits.npy".into(),
        "run model.onnx --etdump-path weights.bin".into(),
        "inspect a.etdp --html a.etdp".into(),
        "inspect a.etdp --trace a.etdp.bin".into(),
        "inspect b.etdp --extract b.npz".into(),
        "inspect a.etdp --debug-output-path out.npz --extract out.npz".into(),
        "diff digits.onnx --html digits.onnx".into(),
        "diff digits.onnx --against out.npz --html out.npz".into(),
        "diff a.etdp b.etdp --html b.npz".into(),
    ] {
        assert_refused(&folder, &line, &["which this command reads"]);
    }
}

#[test]
fn a_path_that_cannot_be_written_is_refused_before_any_work() {
    let folder = Folder::new();
    folder.run(&format!("{RUN} --dump-outputs")).exits(0);
    fs::create_dir(folder.path("folder.npz")).unwrap();
    for (line, word) in [
        (format!("{RUN} --output out.txt"), "npz, npy or safetensors"),
        (format!("{RUN} --output no/out.npz"), "no/out.npz"),
        (format!("{RUN} --output folder.npz"), "folder.npz"),
        (format!("{RUN} --etdump-path new/"), "new/"),
        (format!("{RUN} --etdump-path out.npz --output out.npz"), "a file each"),
        ("diff digits.onnx --html no/page.html".into(), "no/page.html"),
        ("inspect etdump.etdp --extract out.npz --html no/page.html".into(), "no/page.html"),
        ("inspect etdump.etdp --trace page --html ./page".into(), "a file each"),
        (format!("{REDUCE} --out digits.npy/case"), "digits.npy"),
    ] {
        assert_refused(&folder, &line, &[word]);
    }
}

#[test]
fn each_dump_has_a_buffer_of_its_own() {
    let folder = Folder::new();
    for flags in ["--etdump-path a.etdp", "--etdump-path b.etdp --no-optimize", "--tap op:Relu"] {
        folder.run(&format!("{RUN} --dump-intermediate-outputs {flags}")).exits(0);
    }
    folder.run("diff a.etdp b.etdp").exits(0);
    for buffer in ["a.etdp.bin", "b.etdp.bin", "debug_output.bin"] {
        assert!(folder.path(buffer).is_file(), "{buffer}");
    }
}

#[test]
#[cfg(unix)]
fn reduce_replaces_only_what_it_wrote() {
    let folder = Folder::new();
    fs::copy(folder.path("digits.onnx"), folder.path("model.onnx")).unwrap();
    assert_refused(&folder, "reduce model.onnx --command false --out .", &["model.onnx"]);
    assert_refused(&folder, &format!("{REDUCE} --out ."), &["model.onnx"]);
    fs::create_dir_all(folder.path("theirs/test_data_set_7")).unwrap();
    folder.write("theirs/test_data_set_7/input_0.pb", "theirs");
    assert_refused(&folder, &format!("{REDUCE} --out theirs"), &["test_data_set_7"]);

    folder.run(&format!("{REDUCE} --out own/case")).exits(0);
    folder.write("own/case/notes.txt", "mine");
    folder.run(&format!("{REDUCE} --out own/case")).exits(0);
    assert!(folder.path("own/case/notes.txt").exists());
    folder.run("test own").exits(0);
    let again = "reduce own/case/model.onnx --command false --out own/case";
    assert_refused(&folder, again, &["which this command reads"]);
    folder.write("own/case/test_data_set_0/output_0.pb", "edited");
    assert_refused(&folder, &format!("{REDUCE} --out own/case"), &["output_0.pb"]);
}
