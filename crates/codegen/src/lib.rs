//! Compiles pellucid's loop IR to native code with Cranelift.
//!
//! A [`Nest`] says what to compute at each point of an index space: rows, depth and columns.
//!
//! | module | its job |
//! | --- | --- |
//! | `stages` | orders the work on one row into *sweeps*, each a loop along the columns |
//! | `emit` | the kernel's function, and its loops over tiles, rows and depth |
//! | `sweep` | one sweep, vectorized and unrolled |
//! | `sums` | keeps the rounding error of a long sum from growing with its length |
//! | `lanes`, `casts`, `memory` | arithmetic, loads and stores, four elements at a time |
//!
//! What one sweep leaves for another lies in a *strip*: a row of scratch memory.

#![allow(unsafe_code)]

mod casts;
mod emit;
mod flow;
mod jit;
mod lanes;
mod memory;
mod nest;
mod routines;
mod stages;
mod sums;
mod sweep;

pub use jit::{Code, CodegenError, Entry, Fault, Jit, Listing, NextTile};
pub use nest::{Access, AccessId, Expr, ExprId, Formula, Nest, Place, Size};
