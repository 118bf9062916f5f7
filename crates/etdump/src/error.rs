//! What can go wrong with a dump.

use std::io;
use std::path::{Path, PathBuf};

/// Why a dump could not be written or read.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum DumpError {
    /// A file could not be read or written.
    #[error("{}: {error}", path.display())]
    #[non_exhaustive]
    File { path: PathBuf, error: io::Error },
    /// The data sink failed.
    #[error("the data sink could not store tensor bytes: {0}")]
    Sink(io::Error),
    /// The events pass the 2 GiB that a FlatBuffer can hold.
    #[error("the events need more than the 2 GiB that an ETDump can hold; record fewer runs")]
    TooLarge,
    /// The bytes are not a valid ETDump.
    #[error("not a valid ETDump: {0}")]
    Malformed(String),
    /// A later version wrote the dump.
    #[error("the dump has format version {found}, and this reader knows up to {known}")]
    #[non_exhaustive]
    Version { found: u32, known: u32 },
    /// The dump has tensors, and there is no debug buffer to read them from.
    #[error("the dump's tensors are in a debug buffer, which is missing: {0}")]
    MissingBuffer(String),
    /// The debug buffer does not hold what the dump says it does.
    #[error("the debug buffer does not match the dump: tensor {tensor:?} {problem}")]
    #[non_exhaustive]
    Mismatch { tensor: String, problem: String },
    /// The sink was full when this tensor was to be stored.
    #[error("tensor {tensor:?} was left out of the dump, because the debug buffer was full")]
    #[non_exhaustive]
    LeftOut { tensor: String },
}

impl DumpError {
    pub(crate) fn at(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |error| Self::File { path: path.to_owned(), error }
    }
}
