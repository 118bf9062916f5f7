//! Plans, memory, threads and taps of pellucid.
//!
//! An [`Engine`] lowers and optimizes a model into a [`Plan`], and has its graph scheduled. `link`
//! gives a schedule its code and its packed weights, and `execute` runs it. Taps never change the
//! plan: they ask for another schedule of it, whose kernels have more stores.

#![allow(unsafe_code)]

mod capture;
mod draws;
mod engine;
mod error;
mod execute;
mod inputs;
mod link;
mod lock;
mod manifest;
mod options;
mod peaks;
mod perf;
mod plan;
mod profile;
mod recipes;
mod recompute;
mod recorder;
mod selector;
mod setting;
mod state;
mod taps;
mod work;

pub use draws::first_draws;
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
pub use selector::Tap;
pub use setting::{OptimizeGuard, optimize, set_optimize, set_optimize_from};
pub use state::State;
pub use taps::Observer;
