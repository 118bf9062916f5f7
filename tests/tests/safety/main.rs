//! Random graphs, damaged files, limits and load. `SEED` and `COUNT` choose other seeds.

mod depth;
mod dumps;
mod external;
mod fuzz;
mod graphs;
mod guards;
mod limits;
mod load;
mod redeploy;
