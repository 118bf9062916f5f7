//! A program that knows nothing of `PELLUCID_DUMP` records its runs under it.

use std::fs;
use std::path::Path;
use std::process::{Command, Output};

use pellucid::inspect::Inspector;
use pellucid::{Options, Tensors};

fn digits(folder: impl AsRef<Path>) -> Output {
    let mut command = Command::new(env!("CARGO_BIN_EXE_digits"));
    command.env_clear().env("PELLUCID_DUMP", folder.as_ref()).arg("--compare").output().unwrap()
}

#[test]
fn its_runs_are_replayed_to_the_same_bits() {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("captured");
    _ = fs::remove_dir_all(&folder);
    assert_eq!(digits(&folder), digits(""));
    let files = fs::read_dir(folder).unwrap().map(|file| file.unwrap().path());
    let dumps: Vec<_> = files.filter(|path| path.extension().unwrap() == "etdp").collect();
    let [path] = &dumps[..] else { panic!("{dumps:?}") };
    let inspector = Inspector::open(path).unwrap();

    // The second run is not optimized, and has other bits.
    let outputs = [0, 1].map(|number| {
        let run = inspector.recorded_run(number).unwrap();
        assert_eq!(run.inputs[0].1, Tensors::read("digits/input.npy").unwrap().tensors()[0]);
        let model = Options::new().repeating(&run).unwrap().load("digits/model.onnx").unwrap();
        let again = model.run(&Tensors::from_iter(run.inputs).as_inputs()).unwrap();
        let recorded = inspector.dump().read(&inspector.dump().runs()[number].outputs[0]).unwrap();
        assert_eq!(again.tensors()[0], recorded);
        recorded
    });
    assert_ne!(outputs[0], outputs[1]);
}

#[test]
fn a_failure_to_record_is_told_once_and_fails_no_run() {
    let (blocked, plain) = (digits("digits/model.onnx/dumps"), digits(""));
    assert_eq!((blocked.status.code(), blocked.stdout), (Some(0), plain.stdout));
    let log = String::from_utf8(blocked.stderr).unwrap();
    assert!(log.lines().count() == 1 && log.contains("PELLUCID_DUMP"), "{log}");
}
