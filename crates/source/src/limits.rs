//! What a model may ask of its host, and how a run is ended early.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

/// Bounds on what a file may ask for. The defaults lie far above what real models need.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Limits {
    /// Nodes in a model, with functions expanded: 1,000,000.
    pub nodes: usize,
    /// Axes of a tensor: 32.
    pub rank: usize,
    /// Depth of subgraphs and function calls: 16.
    pub nesting: usize,
    /// Bytes of tensors that one run may hold: 16 GiB.
    pub run_memory: usize,
    /// Bytes that the compressed members of a zip file may expand to: 16 GiB.
    pub zip_expansion: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            nodes: 1_000_000,
            rank: 32,
            nesting: 16,
            run_memory: 16 << 30,
            zip_expansion: 16 << 30,
        }
    }
}

/// One of the [`Limits`] was passed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the limit `{name}` is {allowed}, found {found}")]
#[non_exhaustive]
pub struct LimitError {
    /// The field of [`Limits`].
    pub name: &'static str,
    /// Its value.
    pub allowed: usize,
    /// What was asked for, at least.
    pub found: usize,
}

impl LimitError {
    #[doc(hidden)]
    pub fn check(name: &'static str, allowed: usize, found: usize) -> Result<(), Self> {
        if found > allowed { Err(Self { name, allowed, found }) } else { Ok(()) }
    }
}

/// Why a run ended early.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Interrupted {
    /// Its flag was set.
    #[error("the run was cancelled")]
    Cancelled,
    /// Its time ran out.
    #[error("the run passed its deadline")]
    Deadline,
}

/// What a run looks at between its steps.
#[derive(Clone, Debug, Default)]
pub struct Interrupt {
    pub cancelled: Option<Arc<AtomicBool>>,
    pub deadline: Option<Instant>,
}

impl Interrupt {
    #[inline]
    pub fn check(&self) -> Result<(), Interrupted> {
        if self.cancelled.as_ref().is_some_and(|flag| flag.load(Ordering::Relaxed)) {
            return Err(Interrupted::Cancelled);
        }
        match self.deadline {
            Some(deadline) if Instant::now() >= deadline => Err(Interrupted::Deadline),
            _ => Ok(()),
        }
    }
}
