//! A user's shell command as the judge of a trial.

use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, Read, Seek};
use std::process::{Command, Stdio};

use itertools::Itertools;

use crate::{Case, InspectError, Tolerance};

/// What a shell exits with when it cannot find a program, or cannot start it.
const NOT_STARTED: [i32; 2] = [126, 127];

const LINES_KEPT: usize = 5;

/// How a command ended.
#[derive(Debug)]
pub struct Trial {
    pub failed: bool,
    /// Its standard output and error. A file, so that a process that it leaves running is not
    /// waited for, as the writer of a pipe would be.
    output: std::fs::File,
}

impl Trial {
    /// Runs a command with these variables set.
    pub fn run(command: &str, variables: &[(&str, OsString)]) -> Result<Self, InspectError> {
        Self::start(shell(command).envs(variables.iter().map(|(name, value)| (name, value))))
    }

    /// Runs a command on a backend-test folder of `case`, which is `$1`, or else its last argument.
    pub fn on(command: &str, case: &Case, tolerance: Tolerance) -> Result<Self, InspectError> {
        let folder = tempfile::tempdir()?;
        case.save(folder.path(), tolerance)?;
        let placed = ["$1", "${1", "$@"].iter().any(|mention| command.contains(mention));
        let appended = format!("{} \"$1\"", command.trim_end());
        Self::start(shell(if placed { command } else { &appended }).arg(folder.path()))
    }

    fn start(shell: &mut Command) -> Result<Self, InspectError> {
        let output = tempfile::tempfile()?;
        let status = shell.stdout(output.try_clone()?).stderr(output.try_clone()?).status()?;
        let trial = Self { failed: !status.success(), output };
        match status.code().is_some_and(|code| NOT_STARTED.contains(&code)) {
            true => Err(io::Error::other(trial.last_lines()?.join("; ")).into()),
            false => Ok(trial),
        }
    }

    /// The end of what it printed.
    pub fn last_lines(&self) -> Result<Vec<String>, InspectError> {
        (&self.output).rewind()?;
        Ok(lines(&self.output).tail(LINES_KEPT).collect())
    }
}

fn shell(command: &str) -> Command {
    let mut shell = Command::new("sh");
    shell.args(["-c", command, "sh"]).stdin(Stdio::null());
    shell
}

fn lines(bytes: impl Read) -> impl Iterator<Item = String> {
    let lines = BufReader::new(bytes).split(b'\n').map_while(Result::ok);
    lines.map(|line| String::from_utf8_lossy(&line).into_owned())
}
