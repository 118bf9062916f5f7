//! Compiles pellucid's loop IR to native code with Cranelift.
//!
//! A [`Nest`] says what to compute at each point of an index space. `stages` orders that into
//! sweeps along a row, `emit` writes the loops, and `lanes` the arithmetic, four elements at a time.

#![allow(unsafe_code)]

mod casts;
mod emit;
mod jit;
mod lanes;
mod memory;
mod nest;
mod routines;
mod stages;
mod sweep;

pub use jit::{Code, CodegenError, Entry, Fault, Jit, Listing, NextTile};
pub use nest::{Access, AccessId, Expr, ExprId, Formula, Nest, Place, Size};
