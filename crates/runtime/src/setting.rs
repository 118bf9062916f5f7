//! The calling thread's default for optimization.

use std::cell::Cell;
use std::fmt::Display;
use std::marker::PhantomData;
use std::panic::Location;

use pellucid_log::graph_debug;

use crate::PASSES;
use crate::options::optimize_variable;

thread_local! {
    /// `None` until it is set, so that the environment decides.
    static SETTING: Cell<Option<bool>> = const { Cell::new(None) };
}

pub(crate) fn thread_setting() -> Option<bool> {
    SETTING.get()
}

/// Whether this thread optimizes models whose options leave it open: what [`set_optimize`] last
/// set, or else `PELLUCID_OPTIMIZE`, or else true.
pub fn optimize() -> bool {
    thread_setting().or_else(|| optimize_variable().ok()?).unwrap_or(true)
}

/// Sets what [`optimize`] returns on this thread. A loaded model follows at its next run.
#[track_caller]
pub fn set_optimize(enabled: bool) {
    set_optimize_from(enabled, line_of(Location::caller()));
}

/// The same, for a caller in another language, whose file and line the log names.
pub fn set_optimize_from(enabled: bool, caller: impl Display) {
    replace(Some(enabled), caller);
}

fn line_of(location: &Location<'_>) -> String {
    format!("{}:{}", location.file(), location.line())
}

fn replace(setting: Option<bool>, caller: impl Display) -> Option<bool> {
    // No model may have been loaded yet. Loading one reports a malformed variable.
    let _ = pellucid_log::read_environment(PASSES.iter().map(|pass| pass.name));
    let (old, previous) = (optimize(), SETTING.replace(setting));
    graph_debug!("executor", "set_optimize: {old} -> {} at {caller}", optimize());
    previous
}

/// Calls [`set_optimize`], and undoes that when it is dropped, by a panic too.
///
/// ```
/// # use pellucid_runtime::{OptimizeGuard, optimize, set_optimize};
/// set_optimize(true);
/// let guard = OptimizeGuard::new(false);
/// assert!(!optimize());
/// drop(guard);
/// assert!(optimize());
/// ```
#[derive(Debug)]
#[must_use = "the setting is restored as soon as the guard is dropped"]
pub struct OptimizeGuard {
    previous: Option<bool>,
    caller: String,
    /// The setting is this thread's, so the guard stays on it.
    not_send: PhantomData<*const ()>,
}

impl OptimizeGuard {
    /// Sets whether this thread optimizes, until the guard is dropped.
    #[track_caller]
    pub fn new(enabled: bool) -> Self {
        Self::from_caller(enabled, line_of(Location::caller()))
    }

    #[doc(hidden)]
    pub fn from_caller(enabled: bool, caller: String) -> Self {
        Self { previous: replace(Some(enabled), &caller), caller, not_send: PhantomData }
    }
}

impl Drop for OptimizeGuard {
    fn drop(&mut self) {
        replace(self.previous, &self.caller);
    }
}
