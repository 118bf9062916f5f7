//! Why a model's file could not be read or written.

use std::path::{Path, PathBuf};
use std::{fmt, io};

use pellucid_tensor::ReadError;
use pellucid_tensor::files::FormatError;

use crate::{LimitError, NodeRef};

/// A fault, with the file and the node where they are known. Its text holds all three.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub struct Error {
    pub path: Option<PathBuf>,
    pub node: Option<Box<NodeRef>>,
    pub kind: ErrorKind,
}

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ErrorKind {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Read(#[from] ReadError),
    #[error("expected {expected}, found {found}")]
    WrongFile { expected: &'static str, found: String },
    /// The file breaks the format's rules.
    #[error("{0}")]
    Invalid(String),
    /// The file is valid, but uses something that is not implemented.
    #[error("{0}, which is not supported")]
    Unsupported(String),
    /// The first node of each operator that is not implemented, and a sentence on what may help.
    #[error("unsupported operators: {}{advice}", list(.nodes))]
    Operators { nodes: Vec<NodeRef>, advice: String },
    #[error(transparent)]
    Limit(#[from] LimitError),
}

fn list(nodes: &[NodeRef]) -> String {
    nodes.iter().map(NodeRef::to_string).collect::<Vec<_>>().join(", ")
}

impl From<FormatError> for ErrorKind {
    fn from(error: FormatError) -> Self {
        match error {
            FormatError::Io(error) => error.into(),
            FormatError::Read(error) => error.into(),
            FormatError::ZipExpansion { allowed, found } => {
                LimitError { name: "zip_expansion", allowed, found }.into()
            }
            error => Self::Invalid(error.to_string()),
        }
    }
}

impl Error {
    pub fn in_file(mut self, path: &Path) -> Self {
        self.path.get_or_insert_with(|| path.to_owned());
        self
    }

    /// The innermost node is the one that is named.
    pub fn at(mut self, node: NodeRef) -> Self {
        self.node.get_or_insert_with(|| Box::new(node));
        self
    }
}

impl<T: Into<ErrorKind>> From<T> for Error {
    fn from(kind: T) -> Self {
        Self { path: None, node: None, kind: kind.into() }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // A failed read names its own file, which may be one of external data.
        if let Some(path) = self.path.as_ref().filter(|_| !matches!(self.kind, ErrorKind::Read(_)))
        {
            write!(f, "{}: ", path.display())?;
        }
        if let Some(node) = &self.node {
            write!(f, "{node}: ")?;
        }
        self.kind.fmt(f)
    }
}

#[macro_export]
macro_rules! invalid {
    ($($text:tt)*) => {
        $crate::file::Error::from($crate::file::ErrorKind::Invalid(format!($($text)*)))
    };
}

#[macro_export]
macro_rules! unsupported {
    ($($text:tt)*) => {
        $crate::file::Error::from($crate::file::ErrorKind::Unsupported(format!($($text)*)))
    };
}

pub use {invalid, unsupported};

pub type Result<T> = std::result::Result<T, Error>;
