//! Joins operations of the core graph to the SIMD jobs that compute them.
//!
//! Each file of `kernels` is one [`Microkernel`]. The scheduler [`choose`]s one for a node and lays
//! out what it [`Needs`], the linker has it pack its [`Weights`], and a run gives it a [`Call`].

#![allow(unsafe_code)]

mod call;
mod chosen;
mod contract;
mod error;
mod kernels;
mod weights;

pub use call::{Call, Frame, Operand, Placed, Register, Runner};
pub use chosen::{Chosen, Ready};
pub use contract::{Candidate, Given, Microkernel, Need, Needs};
pub use error::Error;
pub use kernels::choose;
pub use weights::{Layout, Stored, Weights, WeightsId};
