//! Runs a linked schedule.

mod block;
mod cache;
mod decode;
mod executable;
mod fork;
mod idle;
mod launch;
mod machine;
mod pool;
mod steps;
mod strided;
#[cfg(test)]
mod tests;
mod tiles;
mod workspace;

pub(crate) use cache::Cache;
pub(crate) use executable::{Executable, Fed, Outputs};
pub(crate) use machine::{Context, Watch};
pub(crate) use pool::Pool;
pub use workspace::with_exact_buffers;
