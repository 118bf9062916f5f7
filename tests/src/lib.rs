//! Random graphs and damaged files, and the harness that tests pellucid on them.

pub mod dice;
pub mod graphs;
pub mod seeds;
