//! Why an archive could not be read.

use std::path::PathBuf;
use std::{fmt, io};

use pellucid_source::{LimitError, NodeRef};
use pellucid_tensor::files::FormatError;

pub(crate) type Result<T> = std::result::Result<T, Error>;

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
    Archive(#[from] FormatError),
    /// The file breaks the format's rules.
    #[error("{0}")]
    Invalid(String),
    /// The file is valid, but uses something that is not implemented.
    #[error("{0}, which is not supported")]
    Unsupported(String),
    /// The first node of each operator that is not implemented.
    #[error("unsupported operators: {}", list(.0))]
    Operators(Vec<NodeRef>),
    #[error(transparent)]
    Limit(#[from] LimitError),
}

fn list(nodes: &[NodeRef]) -> String {
    nodes.iter().map(NodeRef::to_string).collect::<Vec<_>>().join(", ")
}

impl Error {
    /// The innermost node is the one that is named.
    pub(crate) fn at(mut self, node: NodeRef) -> Self {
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
        if let Some(path) = &self.path {
            write!(f, "{}: ", path.display())?;
        }
        if let Some(node) = &self.node {
            write!(f, "{node}: ")?;
        }
        self.kind.fmt(f)
    }
}

macro_rules! invalid {
    ($($text:tt)*) => { $crate::Error::from($crate::ErrorKind::Invalid(format!($($text)*))) };
}

macro_rules! unsupported {
    ($($text:tt)*) => { $crate::Error::from($crate::ErrorKind::Unsupported(format!($($text)*))) };
}

pub(crate) use {invalid, unsupported};
