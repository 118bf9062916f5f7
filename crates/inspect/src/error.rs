//! What can go wrong while inspecting.

use std::io;
use std::path::{Path, PathBuf};

use pellucid_etdump::DumpError;
use pellucid_source::Interrupted;
use pellucid_tensor::files::FileError;

pub(crate) type Cause = Box<dyn std::error::Error + Send + Sync>;

/// Why an inspection, a comparison or a search could not be done.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum InspectError {
    /// A dump or its debug buffer cannot be read.
    #[error(transparent)]
    Dump(#[from] DumpError),
    /// A tensor file cannot be read or written.
    #[error(transparent)]
    Tensors(#[from] FileError),
    /// A report or a trace cannot be written.
    #[error("{}: {error}", path.display())]
    #[non_exhaustive]
    File { path: PathBuf, error: io::Error },
    /// The reference interpreter cannot run the model.
    #[error("the reference interpreter failed: {0}")]
    Reference(Cause),
    /// The engine that a model is compared with cannot run it.
    #[error("the other engine failed: {0}")]
    OtherEngine(Cause),
    /// The values of a run cannot wait in a temporary file.
    #[error("the values cannot be kept in a temporary file; TMPDIR names its folder: {0}")]
    Spool(io::Error),
    /// The two sides cannot be brought together.
    #[error("the two sides cannot be paired: {0}")]
    Unpairable(String),
    /// A backend-test folder cannot be written.
    #[error("the test case cannot be written: {0}")]
    TestCase(Cause),
    /// A filter is no regular expression.
    #[error("the filter is not a regular expression: {0}")]
    Filter(Cause),
    /// The dump has fewer runs.
    #[error("there is no run {wanted}: the dump has {found}, numbered from 0")]
    #[non_exhaustive]
    NoSuchRun { wanted: usize, found: usize },
    /// The dump has no times to compare.
    #[error("a dump holds no runs, so there are no times to compare")]
    NoRuns,
    /// The dump has timings alone.
    #[error("the dump holds no tensors; record it with intermediate outputs")]
    NoTensors,
    /// The dump's run cannot be made again.
    #[error("the dump holds no inputs; only those that PELLUCID_DUMP writes do")]
    NoInputs,
    /// No value has the same name on both sides.
    #[error("the two sides have no value in common: {ours:?} against {theirs:?}")]
    #[non_exhaustive]
    NothingInCommon { ours: Vec<String>, theirs: Vec<String> },
    /// The model to be reduced passes its check.
    #[error("the model does not fail, so there is nothing to reduce")]
    NothingToReduce,
    /// The command that judges a model cannot be started.
    #[error("the command cannot be run: {0}")]
    Command(#[from] io::Error),
    /// The command fails with no limit on rewrites, but not with all those that are known.
    #[error(
        "the command makes more than this model's {known} rewrites, and does not report them; \
         let it see the variable PELLUCID_MANIFESTS, or give the model and the sizes that it uses"
    )]
    OtherRewrites { known: usize },
    /// The work was cancelled.
    #[error(transparent)]
    Interrupted(#[from] Interrupted),
    /// The model cannot be compiled or run. The public API reports this as its own error.
    #[doc(hidden)]
    #[error(transparent)]
    Engine(pellucid_runtime::Error),
}

impl InspectError {
    /// The engine's error, if it may be the compiler's fault, and so is a finding.
    pub(crate) fn fault(&self) -> Option<&pellucid_runtime::Error> {
        use pellucid_runtime::Error::{Internal, Node};
        match self {
            Self::Engine(error @ (Internal(_) | Node { .. })) => Some(error),
            _ => None,
        }
    }
}

impl From<pellucid_runtime::Error> for InspectError {
    fn from(error: pellucid_runtime::Error) -> Self {
        match error {
            pellucid_runtime::Error::Interrupted(why) => why.into(),
            error => Self::Engine(error),
        }
    }
}

impl From<pellucid_tensor::ReadError> for InspectError {
    fn from(error: pellucid_tensor::ReadError) -> Self {
        Self::Engine(error.into())
    }
}

impl From<pellucid_reference::Error> for InspectError {
    fn from(error: pellucid_reference::Error) -> Self {
        match error.cause {
            pellucid_reference::Cause::Interrupted(why) => why.into(),
            _ => Self::Reference(error.into()),
        }
    }
}

pub(crate) fn write_file(path: &Path, contents: &str) -> Result<(), InspectError> {
    pellucid_tensor::files::write_atomically(path, contents.as_bytes())
        .map_err(|error| InspectError::File { path: path.to_owned(), error })
}
