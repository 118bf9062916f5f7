//! The text form of a graph.
//!
//! ```text
//! %x: f32[n, 4] = input
//! %half: f32[] = constant [0.5]
//! %y = mul(%x, %half) @1 values [2] kernel 0   # the type may be left out
//! return %y
//! ```
//!
//! `@1` is a node's handle; its origins follow only where they differ from that. A large constant
//! prints as its first elements and `...`, which parses as those elements repeated; `{:#}` prints
//! all. Checks and locations print as comments, and a host node prints without its attributes.

mod names;
mod parse;
mod print;
mod scanner;

pub use scanner::ParseError;
