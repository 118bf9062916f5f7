//! Bytes that are read when they are asked for, and what happens when they cannot be.

use std::cell::Cell;
use std::io;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use super::SharedBytes;

/// Why deferred bytes could not be had.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs)]
pub enum ReadError {
    #[error("{}: the file has changed since it was opened; open it again", path.display())]
    Changed { path: PathBuf },
    #[error("{}: {message}", path.display())]
    Io { path: PathBuf, kind: io::ErrorKind, message: String },
    #[error("cannot allocate {bytes} bytes")]
    Memory { bytes: usize },
}

thread_local! {
    /// The latest read that failed within the innermost [`check_reads`].
    static FAILURE: Cell<Option<ReadError>> = const { Cell::new(None) };
}

/// Does some work, and fails if deferred bytes could not be read on this thread meanwhile.
///
/// So code that reads weights, such as a pass, need not carry the error itself: whatever it made
/// of the missing bytes is dropped here.
pub fn check_reads<T, E: From<ReadError>>(work: impl FnOnce() -> Result<T, E>) -> Result<T, E> {
    let outer = FAILURE.take();
    let result = work();
    let failure = FAILURE.take();
    FAILURE.set(failure.clone().or(outer));
    failure.map_or(result, |failure| Err(failure.into()))
}

/// Where deferred bytes come from. It gives the same ones each time, or an error.
pub(super) trait Origin: Send + Sync {
    /// The bytes in `range`, in memory.
    fn read(&self, range: Range<usize>) -> Result<SharedBytes, ReadError>;

    /// Takes note that a tensor lies in `range`, which may be read long after loading.
    fn want(&self, _range: Range<usize>) {}

    /// How many computations lie between these bytes and a file.
    fn depth(&self) -> usize {
        0
    }
}

/// What the clones of some deferred bytes share. They all have one range of the origin.
pub(super) struct Deferred {
    pub origin: Arc<dyn Origin>,
    kept: OnceLock<SharedBytes>,
    /// What stands in for bytes that could not be read.
    zeros: OnceLock<Vec<u8>>,
}

impl Deferred {
    pub fn new(origin: Arc<dyn Origin>) -> Self {
        Self { origin, kept: OnceLock::new(), zeros: OnceLock::new() }
    }

    pub fn kept(&self) -> Option<&SharedBytes> {
        self.kept.get()
    }

    /// A part that is kept by itself, unless the whole is kept already.
    pub fn part(&self, part: Range<usize>) -> Self {
        let kept = self.kept().map_or_else(OnceLock::new, |kept| kept.part(part).into());
        Self { kept, ..Self::new(self.origin.clone()) }
    }

    pub fn load(&self, range: Range<usize>) -> Result<SharedBytes, ReadError> {
        match self.kept() {
            Some(kept) => Ok(kept.clone()),
            None => self.origin.read(range).inspect_err(|error| FAILURE.set(Some(error.clone()))),
        }
    }

    pub fn keep(&self, range: Range<usize>) -> &[u8] {
        if let Some(kept) = self.kept() {
            return kept;
        }
        match self.load(range.clone()) {
            Ok(bytes) => self.kept.get_or_init(|| bytes),
            Err(_) => self.zeros.get_or_init(|| vec![0; range.len()]),
        }
    }
}
