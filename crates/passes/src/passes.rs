//! The passes, in the order in which they run.

mod dead_code;
mod elementwise_fusion;
mod epilogue_fusion;
mod kernels;
mod reduction_fusion;

use std::sync::LazyLock;

use crate::Pass;

/// These replace nodes with fewer or cheaper ones, and run repeatedly.
pub(crate) const SIMPLIFY: &[Pass] = &[dead_code::PASS];

/// These choose algorithms and layouts for the nodes that are left.
pub(crate) const CHOOSE: &[Pass] = &[];

/// These group the nodes into kernels.
pub(crate) const FUSE: &[Pass] =
    &[epilogue_fusion::PASS, elementwise_fusion::PASS, reduction_fusion::PASS];

/// Every pass.
pub static PASSES: LazyLock<Vec<Pass>> = LazyLock::new(|| [SIMPLIFY, CHOOSE, FUSE].concat());
