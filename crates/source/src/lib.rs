//! The source graph of pellucid and its debug handles.
//!
//! It has one node for each node of the user's file, and never changes once it is loaded. Its
//! operators are those of ONNX's [`domain`]s. A call of a function, or an ATen operator, is spelled
//! out in them, in [`Node::expansion`].

mod attribute;
mod builder;
pub mod domain;
mod draws;
pub mod file;
mod graph;
mod interrupt;
mod kind;
mod limits;

pub use attribute::{Attribute, AttributeError, Attributes};
pub use builder::Builder;
pub use draws::Draws;
pub use graph::{Declared, Graph, Handle, Metadata, Model, Node, NodeRef, Port, Value, ValueId};
pub use interrupt::{Interrupt, Interrupted};
pub use kind::Kind;
pub use limits::{InvalidLimit, LimitError, Limits};
