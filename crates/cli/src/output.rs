//! Results go to standard output; notices and progress to standard error.

use std::fmt::Display;
use std::io::{self, Write};

use indicatif::{ProgressBar, ProgressFinish};
use itertools::Itertools;
use serde::Serialize;

pub use pellucid_inspect::text::{number, plain, table};

use crate::Result;

/// Prints lines, with nothing left in them that a terminal would act on.
pub fn print(text: impl Display) -> Result<()> {
    write_out(&harmless(text))
}

pub fn print_json(value: &impl Serialize) -> Result<()> {
    write_out(&serde_json::to_string_pretty(value)?)
}

pub fn notice(text: impl Display) {
    // There is nowhere left to report that this failed.
    let _ = writeln!(io::stderr(), "{}", harmless(text));
}

/// A bar that shows only on a terminal, and goes away when it is dropped.
pub fn progress(steps: usize) -> ProgressBar {
    ProgressBar::new(steps as u64).with_finish(ProgressFinish::AndClear)
}

/// A reader that has seen enough is no error: the command still does its work and gives its status.
fn write_out(text: &str) -> Result<()> {
    match writeln!(io::stdout(), "{text}") {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(format!("standard output: {error}").into())
        }
        _ => Ok(()),
    }
}

fn harmless(text: impl Display) -> String {
    text.to_string().lines().map(plain).join("\n")
}
