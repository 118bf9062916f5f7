//! Random graphs, damaged files, limits and load. `SEED` and `COUNT` choose other seeds.

mod fuzz;
mod graphs;
mod load;
