//! Random graphs, damaged files, limits and load. `SEED` and `COUNT` choose other seeds.

mod depth;
mod dumps;
#[cfg(unix)]
mod external;
mod fuzz;
mod graphs;
#[cfg(unix)]
mod guards;
mod limits;
mod load;
mod redeploy;
