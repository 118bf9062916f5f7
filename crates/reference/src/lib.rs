//! The plain interpreter that pellucid is checked against.
//!
//! It runs the source graph one node at a time, and shares no code with lowering or kernels. An
//! operator computes floats in `f64` and rounds once, to its output's dtype; it computes integers
//! in `i128` and keeps the low bits.
//!
//! Where ONNX leaves a choice:
//!
//! - Integer division by zero and an index out of range are errors.
//! - Casts are those of [`Tensor::cast`](pellucid_tensor::Tensor::cast).
//! - Maxima and minima propagate NaN, and a tie keeps the first operand.
//! - Random operators are a function of the run's [`Draws`](pellucid_source::Draws), their node and
//!   the iteration of the loops around it.

#![forbid(unsafe_code)]

mod call;
mod control;
mod error;
mod interpreter;
mod layout;
mod number;
mod operators;

pub use error::{Cause, Error};
pub use interpreter::{Interpreter, Observer, check_signatures, eval_operator, operators};
pub use operators::draws_at_random;
