//! Runs the command in a folder of its own.

use std::path::PathBuf;

use assert_cmd::Command;
use serde_json::Value;
use tempfile::TempDir;

pub struct Folder(TempDir);

#[derive(Debug)]
pub struct Outcome {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Folder {
    /// A folder with the classifier of digits in `digits.onnx`, and its input in `digits.npy`.
    pub fn new() -> Self {
        let folder = Self(TempDir::new().unwrap());
        folder.write("digits.onnx", include_bytes!("../../digits/model.onnx"));
        folder.write("digits.npy", include_bytes!("../../digits/input.npy"));
        folder
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        std::fs::write(self.path(name), bytes).unwrap();
    }

    /// Runs `pellucid` with the words of `line`.
    pub fn run(&self, line: &str) -> Outcome {
        self.run_with(&[], line)
    }

    pub fn run_with(&self, variables: &[(&str, &str)], line: &str) -> Outcome {
        let mut command = Command::new(env!("CARGO_BIN_EXE_pellucid"));
        command.current_dir(&self.0).env_clear().envs(variables.iter().copied());
        let output = command.args(line.split_whitespace()).output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        let status = output.status.code();
        Outcome { status, stdout: text(output.stdout), stderr: text(output.stderr) }
    }
}

impl Outcome {
    #[track_caller]
    pub fn exits(self, status: i32) -> Self {
        assert_eq!(self.status, Some(status), "{}{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self:#?}"))
    }

    /// It ended with an error that has all these words, and with no result.
    #[track_caller]
    pub fn fails_with(self, words: &[&str]) {
        let Self { stdout, stderr, .. } = self.exits(2);
        assert_eq!(stdout, "");
        for word in words {
            assert!(stderr.contains(word), "{word:?} is not in {stderr:?}");
        }
    }
}

#[track_caller]
pub fn list(json: &Value) -> &[Value] {
    json.as_array().unwrap()
}
