//! What the benchmarks share. Their graphs are built in Rust, and so need no download.

pub mod cost;
pub mod graphs;
mod net;

pub use net::{Net, waves};

pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}
