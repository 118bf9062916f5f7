//! Plans, memory, threads and taps of pellucid.
//!
//! An [`Engine`] lowers and optimizes a model into a [`Plan`]. `schedule` turns the plan's graph
//! into steps over registers and buffers, and `execute` runs those. Taps never change the plan:
//! they ask for another schedule of it, whose kernels have more stores.

#![allow(unsafe_code)]

mod engine;
mod error;
mod execute;
mod inputs;
mod manifest;
mod options;
mod perf;
mod plan;
mod recipes;
mod recompute;
mod recorder;
mod schedule;
mod setting;
mod state;
mod taps;
mod weights;

pub use engine::{Engine, Run};
pub use error::Error;
pub use execute::with_exact_buffers;
pub use inputs::check_inputs;
pub use options::{Options, parse_switch};
pub use pellucid_codegen::Listing;
pub use pellucid_passes::{OptLimit, PASSES, Pass, PassFilter, SwitchError};
pub use pellucid_simd::{Isa, UnknownIsa};
pub use plan::Plan;
pub use recorder::Recorder;
pub use setting::{OptimizeGuard, optimize, set_optimize};
pub use state::State;
pub use taps::{Observer, Tap};

/// Nothing that a lock here guards is left half-changed by a panic in an observer.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
