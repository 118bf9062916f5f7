//! A user's shell command as the judge of a trial.

use std::io::{self, BufRead, BufReader, Read, Seek};
use std::process::{Command, Stdio};

use itertools::Itertools;
use pellucid_etdump::Manifest;
use pellucid_etdump::manifest::{Node, Rewrite};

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
    pub fn run(command: &str, variables: &[(&str, String)]) -> Result<Self, InspectError> {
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

    fn lines(&self) -> io::Result<impl Iterator<Item = String>> {
        (&self.output).rewind()?;
        Ok(lines(&self.output))
    }

    /// The end of what it printed.
    pub fn last_lines(&self) -> Result<Vec<String>, InspectError> {
        Ok(self.lines()?.tail(LINES_KEPT).collect())
    }

    /// Each compilation that it logged under `PELLUCID_LOG='>*'`: the rewrites, and the operators
    /// of their nodes.
    pub fn compilations(&self) -> Result<Vec<Manifest>, InspectError> {
        let mut all: Vec<Manifest> = Vec::new();
        for (rewrite, nodes) in self.lines()?.filter_map(|line| logged_rewrite(&line)) {
            if rewrite.number == 1 {
                all.push(Manifest::default());
            }
            // Those of several threads may be interleaved.
            if let Some(own) = all.iter_mut().rfind(|m| m.rewrites.len() + 1 == rewrite.number) {
                own.rewrites.push(rewrite);
                own.nodes.extend(nodes);
            }
        }
        for manifest in &mut all {
            manifest.nodes.sort_by_key(|node| node.handle);
            manifest.nodes.dedup_by_key(|node| node.handle);
        }
        Ok(all)
    }
}

/// Reads a line such as `[UPDATE views driver.rs:9] rewrite 7: Conv@1, Relu@2; at max f32[n]`.
fn logged_rewrite(line: &str) -> Option<(Rewrite, Vec<Node>)> {
    let (pass, rest) = line.split_once("[UPDATE ")?.1.split_once(' ')?;
    let (number, nodes) = rest.split_once("] rewrite ")?.1.split_once(": ")?;
    let node = |text: &str| {
        let (op, handle) = text.rsplit_once('@')?;
        Some(Node { handle: handle.trim().parse().ok()?, op: op.to_owned(), ..Node::default() })
    };
    let nodes = nodes.split("; at ").next()?.split(", ").filter_map(node).collect_vec();
    let handles = nodes.iter().map(|node| node.handle).collect();
    Some((Rewrite { number: number.parse().ok()?, pass: pass.to_owned(), handles }, nodes))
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
