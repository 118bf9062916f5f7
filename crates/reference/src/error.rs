//! Why a model could not be interpreted.

use std::fmt;

use pellucid_source::{AttributeError, Interrupted, LimitError, Node, NodeRef};
use pellucid_tensor::{ReadError, TensorError};

/// A failure of the reference interpreter.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub struct Error {
    /// The innermost node that failed; `None` for a fault in the graph's inputs or outputs.
    pub node: Option<NodeRef>,
    /// What went wrong.
    pub cause: Cause,
}

impl Error {
    /// Blames `node`, unless a node inside it is blamed already.
    pub(crate) fn at(mut self, node: &Node) -> Self {
        self.node.get_or_insert_with(|| node.reference());
        self
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.node {
            Some(node) => write!(f, "{node}: {}", self.cause),
            None => self.cause.fmt(f),
        }
    }
}

/// The kind of an [`Error`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Cause {
    /// The operator, attribute or dtype that the interpreter lacks.
    #[error("pellucid does not support {0}")]
    Unsupported(String),
    /// The node or its inputs break the operator's rules.
    #[error("{0}")]
    Invalid(String),
    /// A limit was passed.
    #[error(transparent)]
    Limit(#[from] LimitError),
    /// Memory could not be had.
    #[error("cannot allocate {bytes} bytes")]
    Memory { bytes: usize },
    /// A weight could not be read from its file.
    #[error(transparent)]
    Read(Box<ReadError>),
    /// The run was ended early.
    #[error(transparent)]
    Interrupted(#[from] Interrupted),
}

impl<C: Into<Cause>> From<C> for Error {
    fn from(cause: C) -> Self {
        Self { node: None, cause: cause.into() }
    }
}

impl From<ReadError> for Cause {
    fn from(error: ReadError) -> Self {
        Self::Read(Box::new(error))
    }
}

macro_rules! invalid_from {
    ($($source:ty),*) => {$(
        impl From<$source> for Cause {
            fn from(error: $source) -> Self {
                Self::Invalid(error.to_string())
            }
        }
    )*};
}

invalid_from!(AttributeError, TensorError, ndarray::ShapeError);

pub(crate) type Result<T, E = Cause> = std::result::Result<T, E>;

/// A [`Cause::Invalid`] with a formatted message.
macro_rules! invalid {
    ($($message:tt)*) => { $crate::Cause::Invalid(format!($($message)*)) };
}

/// Returns a [`Cause::Invalid`] unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($message:tt)*) => {
        let holds: bool = $condition;
        if !holds {
            Err($crate::error::invalid!($($message)*))?
        }
    };
}

pub(crate) use {ensure, invalid};
