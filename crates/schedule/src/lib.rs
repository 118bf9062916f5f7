//! Turns a core graph into a [`Schedule`]: plain data, with no address and no machine code.
//!
//! Its steps work on a frame of registers, each of which holds a size or an address. Sizes are
//! evaluated only when a symbol has changed, and kernels take all that they need from registers, so
//! one schedule serves every size of input. docs/architecture.md has a glossary.

#![forbid(unsafe_code)]

mod attribution;
mod builder;
mod caches;
mod concat;
mod control;
mod data;
mod decode;
mod frame;
mod fused;
mod main_graph;
mod microkernel;
mod moves;
mod nest;
mod print;
mod slots;
mod values;
mod view;
mod walk;

pub use data::*;
pub use main_graph::{Request, schedule};
pub use pellucid_microkernel::{Operand, Register};
