//! Graphs for the benchmarks, which are built in Rust and so need no download.

pub mod cost;
pub mod graphs;
mod net;

pub use net::{Net, waves};
