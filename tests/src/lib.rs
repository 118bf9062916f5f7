//! Random graphs, damaged files and load, and the harness that tests pellucid on them.

pub mod dice;
pub mod fuzz;
pub mod graphs;
pub mod heap;
pub mod load;
pub mod seeds;
