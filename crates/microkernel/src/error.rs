//! Why a microkernel could not pack or run.

use pellucid_simd::AllocError;
use pellucid_tensor::ReadError;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Memory(#[from] AllocError),
    #[error(transparent)]
    Read(#[from] ReadError),
    /// A fault of the scheduler's.
    #[error("operands that do not suit their microkernel")]
    Unsuited,
    /// The [`Runner`](crate::Runner) knows why.
    #[error("the run was stopped")]
    Stopped,
}
