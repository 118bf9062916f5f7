//! Why a model could not be lowered.

use std::fmt::Debug;

use pellucid_ir::EvalError;
use pellucid_ir::TypeError;
use pellucid_source::{AttributeError, Interrupted, LimitError, NodeRef};
use pellucid_tensor::{Dim, ReadError, TensorError};

pub(crate) type Result<T> = std::result::Result<T, Error>;

#[derive(Clone, Debug, thiserror::Error)]
#[error("{}{cause}", .node.as_ref().map(|node| format!("{node}: ")).unwrap_or_default())]
pub struct Error {
    /// The innermost node at fault; none where it is the graph's inputs or outputs.
    pub node: Option<Box<NodeRef>>,
    pub cause: Cause,
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum Cause {
    #[error("the operator is not supported")]
    Operator,
    #[error("attribute {0:?} is not supported")]
    UnknownAttribute(String),
    #[error(transparent)]
    Attribute(#[from] AttributeError),
    #[error("expected {expected}, found {found}")]
    Invalid { expected: String, found: String },
    /// Lowering can succeed with the values, and the sizes, of these inputs of the model fixed.
    #[error("it depends on the values of inputs {values:?} and the sizes of inputs {shapes:?}")]
    Needs { values: Vec<usize>, shapes: Vec<usize> },
    /// Lowering can succeed with a value assumed for this expression of the inputs' sizes.
    #[error("it depends on the value of {0}")]
    Undecided(Dim),
    #[error(transparent)]
    Type(#[from] TypeError),
    #[error(transparent)]
    Eval(#[from] EvalError),
    #[error(transparent)]
    Tensor(#[from] TensorError),
    #[error(transparent)]
    Read(Box<ReadError>),
    #[error(transparent)]
    Limit(#[from] LimitError),
    #[error(transparent)]
    Interrupted(#[from] Interrupted),
}

impl From<ReadError> for Cause {
    fn from(error: ReadError) -> Self {
        Self::Read(Box::new(error))
    }
}

impl<T: Into<Cause>> From<T> for Error {
    fn from(cause: T) -> Self {
        Self { node: None, cause: cause.into() }
    }
}

/// Reads "expected `expected`, found `found`". Pass `format_args!` for text without quotes.
pub(crate) fn invalid(expected: impl Into<String>, found: impl Debug) -> Error {
    Cause::Invalid { expected: expected.into(), found: format!("{found:?}") }.into()
}

pub(crate) fn ensure(condition: bool, expected: &str, found: impl Debug) -> Result<()> {
    if condition { Ok(()) } else { Err(invalid(expected, found)) }
}
