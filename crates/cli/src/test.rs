//! `pellucid test`.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;

use itertools::Itertools;
use pellucid::{BackendTest, Error, Options, TestFailure};
use serde::Serialize;
use serde_json::json;

use crate::flags::EngineFlags;
use crate::output::{plain, print, print_json, progress};
use crate::{Result, Status};

#[derive(clap::Args)]
pub struct Args {
    /// Folders that are tests, or that have tests below them
    #[arg(value_name = "DIR", required = true)]
    folders: Vec<PathBuf>,
    /// Use the reference interpreter
    #[arg(long)]
    reference: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    engine: EngineFlags,
}

#[derive(Serialize)]
struct Failure {
    folder: String,
    /// `wrong`, `refused`, `error` or `crashed`.
    kind: &'static str,
    cause: String,
}

impl Args {
    pub fn run(&self) -> Result<Status> {
        let (options, mut tests) = (self.engine.options()?, Vec::new());
        for folder in &self.folders {
            let found = BackendTest::find(folder)?;
            if found.is_empty() {
                Err(format!(
                    "{}: expected folders with a model.onnx, found none",
                    folder.display()
                ))?;
            }
            tests.extend(found);
        }

        let (bar, mut failures) = (progress(tests.len()), Vec::new());
        for test in bar.wrap_iter(tests.iter()) {
            let Some(failure) = self.check(test, &options)? else { continue };
            if !self.json {
                let Failure { folder, kind, cause } = &failure;
                let line = format!("{} {folder}: {cause}", kind.to_uppercase());
                bar.suspend(|| print(plain(&line)))?;
            }
            failures.push(failure);
        }
        drop(bar);

        let (passed, failed) = (tests.len() - failures.len(), failures.len());
        if self.json {
            print_json(&json!({"passed": passed, "failed": failed, "failures": failures}))?;
        } else {
            let kinds = failures.iter().counts_by(|failure| failure.kind).into_iter().sorted();
            if failed > 0 {
                print(kinds.map(|(kind, count)| format!("{kind}: {count}")).join(", "))?;
            }
            print(format_args!("{passed} passed, {failed} failed"))?;
        }
        Ok(if failed > 0 { Status::Differs } else { Status::Done })
    }

    fn check(&self, test: &BackendTest, options: &Options) -> Result<Option<Failure>> {
        let check = || if self.reference { test.check_reference() } else { test.check(options) };
        let (kind, cause) = match catch_unwind(AssertUnwindSafe(check)) {
            Ok(Ok(())) => return Ok(None),
            Ok(Err(TestFailure::Error(error @ Error::Setting { .. }))) => Err(error)?,
            Ok(Err(TestFailure::Error(error))) if is_refusal(&error) => {
                ("refused", error.to_string())
            }
            Ok(Err(TestFailure::Wrong(cause))) => ("wrong", cause),
            Ok(Err(failure)) => ("error", failure.to_string()),
            Err(_) => ("crashed", "pellucid panicked".to_owned()),
        };
        Ok(Some(Failure { folder: test.folder().display().to_string(), kind, cause }))
    }
}

/// Whether pellucid does not take the model, or a PyTorch program's own checks do not take the
/// inputs.
fn is_refusal(error: &Error) -> bool {
    const CHECKS: [&str; 3] = ["guards", "aten._assert", "aten.sym_constrain_range"];
    match error {
        Error::Node { node: Some(node), .. } => CHECKS.iter().any(|op| node.op.starts_with(op)),
        _ => matches!(error, Error::Unsupported { .. }),
    }
}
