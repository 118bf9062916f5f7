//! Lowers source operators to pellucid's core graph, and so infers every shape.
//!
//! An operator is one entry of a table and a function that composes `build::Value`s. Lowering
//! does not optimize, so it also runs with optimization off.

#![forbid(unsafe_code)]

mod build;
mod context;
mod error;
mod microsoft;
mod ml;
mod nn;
mod ops;
mod sequence;
mod table;
mod torch;
mod walk;

pub use error::{Cause, Error};
pub use table::{LAST_OPSET, Support, operators};
pub use walk::{Binding, Lowered, lower, unsupported};

/// What every file of operators uses.
mod prelude {
    pub(crate) use pellucid_ir::{Func, Math, Op, Reduction, Relation, Span, Type, volume};
    pub(crate) use pellucid_tensor::{DType, Dim, Tensor};

    pub(crate) use crate::build::{Step, Value, broadcast_shape};
    pub(crate) use crate::context::Cx;
    pub(crate) use crate::error::{Result, ensure, invalid};
    pub(crate) use crate::sequence::{Data, Sequence};
    pub(crate) use crate::table::{Operator, any, host, many, one};
}
