//! The core graph of pellucid, its text form and verifier.
//!
//! A node is one [`Op`] and has one value. Fusion does not replace nodes: it puts them in one
//! [`KernelId`], so every value inside a kernel is still there to be tapped.

#![forbid(unsafe_code)]

mod check;
mod domain;
mod dot;
mod encoding;
mod eval;
mod func;
mod graph;
mod infer;
mod op;
mod text;
mod types;
mod verify;

pub use check::{Check, Relation};
pub use domain::Domain;
pub use dot::{dot, escape_dot};
pub use encoding::{Blocks, Channels, Encoded, Encoding, Format, HALVES};
pub use eval::{Contents, EvalError, evaluate};
pub use func::{Func, Math, integer_power};
pub use graph::{Graph, KernelId, Location, Node, NodeId, Program};
pub use infer::TypeError;
pub use op::{
    Activations, Algorithm, Conv, Host, If, Levels, Loop, Op, Pool, Reduction, Span, Update, Window,
};
pub use text::ParseError;
pub use types::{Shape, Type, volume};
pub use verify::{VerifyError, verify};
