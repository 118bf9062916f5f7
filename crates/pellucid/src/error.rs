//! The one error type of the crate.

use std::fmt::Display;
use std::io;
use std::path::{Path, PathBuf};

use pellucid_tensor::ReadError;
use pellucid_tensor::files::{FileError, FormatError};

use crate::{DumpError, Interrupted, InvalidLimit, LimitError, NodeRef, TensorError};

/// A result whose error is an [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why something could not be loaded, compiled, run or saved. Its text tells the whole story.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A file could not be read or written.
    #[error("{}{error}", prefix(.path.as_deref().map(Path::display)))]
    #[non_exhaustive]
    Io {
        /// The file.
        path: Option<PathBuf>,
        /// What the operating system said.
        error: io::Error,
    },
    /// A compilation or a tap needed weights from a file that was overwritten after it was
    /// loaded. Runs that need neither go on as before.
    #[error("{}", ReadError::Changed { path: path.clone() })]
    #[non_exhaustive]
    Changed {
        /// The file.
        path: PathBuf,
    },
    /// A file is of another kind, or breaks its format's rules.
    #[error("{}{message}", prefix(.path.as_deref().map(Path::display)))]
    #[non_exhaustive]
    Format {
        /// The file, unless it was given as bytes.
        path: Option<PathBuf>,
        /// What was expected and what was found.
        message: String,
    },
    /// The model is valid, but needs an operator, attribute or dtype that is not implemented.
    #[error("{message}")]
    #[non_exhaustive]
    Unsupported {
        /// The nodes at fault. Of unsupported operators, all are listed at once.
        nodes: Vec<NodeRef>,
        /// What is missing.
        message: String,
    },
    /// An option or an environment variable has a value that makes no sense.
    #[error("{name}: {message}")]
    #[non_exhaustive]
    Setting {
        /// The option or variable.
        name: String,
        /// The valid choices, and what was found.
        message: String,
    },
    /// An input is missing, or has a wrong name, dtype or shape.
    #[error("input {name:?}: expected {expected}, found {found}")]
    #[non_exhaustive]
    Input {
        /// The input.
        name: String,
        /// What the model asks for.
        expected: String,
        /// What it was given.
        found: String,
    },
    /// No output or tensor has this name.
    #[error("expected one of the names {known:?}, found {name:?}")]
    #[non_exhaustive]
    Name {
        /// The name that was asked for.
        name: String,
        /// The names that there are.
        known: Vec<String>,
    },
    /// A node is malformed, or cannot work on the values that it was given.
    #[error("{}{message}", prefix(.node.as_ref()))]
    #[non_exhaustive]
    Node {
        /// The node of the user's file, where one is to blame.
        node: Option<NodeRef>,
        /// What was expected and what was found.
        message: String,
    },
    /// Memory could not be had.
    #[error("cannot allocate {bytes} bytes")]
    #[non_exhaustive]
    Memory {
        /// The size that was asked for.
        bytes: usize,
    },
    /// A tensor could not be made or read.
    #[error(transparent)]
    Tensor(#[from] TensorError),
    /// One of the [`Limits`](crate::Limits) was passed.
    #[error(transparent)]
    Limit(#[from] LimitError),
    /// The run was cancelled, or passed its deadline.
    #[error(transparent)]
    Interrupted(#[from] Interrupted),
    /// A dump could not be written or read.
    #[error(transparent)]
    Dump(#[from] DumpError),
    /// An inspection, a comparison or a search could not be done.
    #[error(transparent)]
    Inspect(crate::inspect::InspectError),
    /// A fault in pellucid itself.
    #[error("internal error: {0}")]
    Internal(String),
}

fn prefix(subject: Option<impl Display>) -> String {
    subject.map(|subject| format!("{subject}: ")).unwrap_or_default()
}

impl Error {
    pub(crate) fn io(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |error| Self::Io { path: Some(path.to_owned()), error }
    }

    pub(crate) fn name<'a>(name: &str, known: impl Iterator<Item = &'a str>) -> Self {
        Self::Name { name: name.to_owned(), known: known.map(str::to_owned).collect() }
    }

    /// Names the file whose bytes were at fault.
    pub(crate) fn in_file(mut self, file: &Path) -> Self {
        if let Self::Io { path, .. } | Self::Format { path, .. } = &mut self {
            path.get_or_insert_with(|| file.to_owned());
        }
        self
    }
}

#[doc(hidden)]
impl From<pellucid_runtime::Error> for Error {
    fn from(error: pellucid_runtime::Error) -> Self {
        use pellucid_runtime::Error as Runtime;
        let text = error.to_string();
        match error {
            Runtime::Unsupported { nodes } => Self::Unsupported { nodes, message: text },
            Runtime::Refused { node, .. } => {
                Self::Unsupported { nodes: node.into_iter().collect(), message: text }
            }
            Runtime::Setting { name, message } => Self::Setting { name, message },
            Runtime::Input { name, expected, found } => Self::Input { name, expected, found },
            Runtime::Node { node, message } => Self::Node { node, message },
            Runtime::Memory { bytes } => Self::Memory { bytes },
            Runtime::Limit(error) => error.into(),
            Runtime::Interrupted(why) => why.into(),
            Runtime::Read(error) => error.into(),
            Runtime::Dump(error) => error.into(),
            Runtime::Internal(message) => Self::Internal(message),
            _ => Self::Internal(text),
        }
    }
}

#[doc(hidden)]
impl From<pellucid_source::file::Error> for Error {
    fn from(error: pellucid_source::file::Error) -> Self {
        use pellucid_source::file::ErrorKind;
        let message = error.to_string();
        let (path, node) = (error.path, error.node.map(|node| *node));
        match error.kind {
            ErrorKind::Io(error) => Self::Io { path, error },
            ErrorKind::Read(error) => error.into(),
            ErrorKind::Limit(error) => error.into(),
            ErrorKind::Operators { nodes, .. } => Self::Unsupported { nodes, message },
            ErrorKind::Unsupported(_) => {
                Self::Unsupported { nodes: node.into_iter().collect(), message }
            }
            kind => Self::Format { path, message: format!("{}{kind}", prefix(node)) },
        }
    }
}

impl From<InvalidLimit> for Error {
    fn from(InvalidLimit { setting, expected, found, .. }: InvalidLimit) -> Self {
        Self::Setting {
            name: setting.into(),
            message: format!("expected {expected}, found {found:?}"),
        }
    }
}

#[doc(hidden)]
impl From<ReadError> for Error {
    fn from(error: ReadError) -> Self {
        match error {
            ReadError::Changed { path } => Self::Changed { path },
            ReadError::Io { path, kind, message } => Self::io(&path)(io::Error::new(kind, message)),
            ReadError::Memory { bytes } => Self::Memory { bytes },
        }
    }
}

#[doc(hidden)]
impl From<FileError> for Error {
    fn from(error: FileError) -> Self {
        Self::from(error.kind).in_file(&error.path)
    }
}

#[doc(hidden)]
impl From<FormatError> for Error {
    fn from(error: FormatError) -> Self {
        pellucid_source::file::Error::from(error).into()
    }
}
