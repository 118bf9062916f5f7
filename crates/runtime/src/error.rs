//! Why a model could not be compiled or run.

use std::fmt::Display;

use itertools::Itertools;
use pellucid_etdump::DumpError;
use pellucid_source::{Handle, Interrupted, LimitError, Model, NodeRef};
use pellucid_tensor::ReadError;

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// All the nodes whose operators are not supported.
    #[error("unsupported operators: {}", list_operators(.nodes))]
    Unsupported { nodes: Vec<NodeRef> },
    /// A valid node with an attribute that is not supported.
    #[error("{}{message}", .node.as_ref().map(|node| format!("{node}: ")).unwrap_or_default())]
    Refused { node: Option<NodeRef>, message: String },
    /// An option or an environment variable.
    #[error("{name}: {message}")]
    Setting { name: String, message: String },
    #[error("input {name:?}: expected {expected}, found {found}")]
    Input { name: String, expected: String, found: String },
    /// A node that is malformed, or that cannot work on the values that it was given.
    #[error("{}{message}", .node.as_ref().map(|node| format!("{node}: ")).unwrap_or_default())]
    Node { node: Option<NodeRef>, message: String },
    #[error(transparent)]
    Limit(#[from] LimitError),
    #[error("cannot allocate {bytes} bytes")]
    Memory { bytes: usize },
    #[error(transparent)]
    Interrupted(#[from] Interrupted),
    #[error(transparent)]
    Read(#[from] ReadError),
    #[error(transparent)]
    Dump(#[from] DumpError),
    #[error("internal error: {0}")]
    Internal(String),
}

fn list_operators(nodes: &[NodeRef]) -> String {
    let counts = nodes.iter().counts_by(|node| (&node.domain, &node.op));
    let describe = |node: &NodeRef| match counts[&(&node.domain, &node.op)] {
        1 => node.to_string(),
        count => format!("{node} and {} more", count - 1),
    };
    nodes.iter().unique_by(|node| (&node.domain, &node.op)).map(describe).join(", ")
}

impl Error {
    pub(crate) fn at(model: &Model, handle: Option<Handle>, message: impl Display) -> Self {
        let node = model.nodes().into_iter().find(|node| Some(node.handle) == handle);
        Self::Node { node: node.map(|node| node.reference()), message: message.to_string() }
    }

    pub(crate) fn setting(name: &str, message: impl Display) -> Self {
        Self::Setting { name: name.to_owned(), message: message.to_string() }
    }

    pub(crate) fn internal(error: impl Display) -> Self {
        Self::Internal(error.to_string())
    }
}

impl From<pellucid_lower::Error> for Error {
    fn from(error: pellucid_lower::Error) -> Self {
        let node = error.node.map(|node| *node);
        match error.cause {
            pellucid_lower::Cause::Interrupted(why) => Self::Interrupted(why),
            pellucid_lower::Cause::Limit(limit) => Self::Limit(limit),
            cause @ pellucid_lower::Cause::UnknownAttribute(_) => {
                Self::Refused { node, message: cause.to_string() }
            }
            cause => Self::Node { node, message: cause.to_string() },
        }
    }
}

impl From<pellucid_passes::Error> for Error {
    fn from(error: pellucid_passes::Error) -> Self {
        match error {
            pellucid_passes::Error::Interrupted(why) => Self::Interrupted(why),
            error => Self::internal(error),
        }
    }
}

impl From<pellucid_reference::Error> for Error {
    fn from(error: pellucid_reference::Error) -> Self {
        match error.cause {
            pellucid_reference::Cause::Limit(limit) => Self::Limit(limit),
            pellucid_reference::Cause::Memory { bytes } => Self::Memory { bytes },
            pellucid_reference::Cause::Read(error) => Self::Read(*error),
            pellucid_reference::Cause::Interrupted(why) => Self::Interrupted(why),
            cause @ pellucid_reference::Cause::Unsupported(_) => {
                Self::Refused { node: error.node, message: cause.to_string() }
            }
            cause => Self::Node { node: error.node, message: cause.to_string() },
        }
    }
}

impl From<pellucid_microkernel::Error> for Error {
    fn from(error: pellucid_microkernel::Error) -> Self {
        use pellucid_microkernel::Error::{Memory, Read, Stopped, Unsuited};
        match error {
            Memory(error) => Self::Memory { bytes: error.bytes },
            Read(error) => Self::Read(error),
            Unsuited | Stopped => Self::internal(error),
        }
    }
}
