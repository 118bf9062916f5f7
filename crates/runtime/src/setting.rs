//! The calling thread's default for optimization.

use std::cell::Cell;
use std::marker::PhantomData;
use std::panic::Location;

use pellucid_log::graph_debug;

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
    replace(Some(enabled), Location::caller());
}

fn replace(setting: Option<bool>, caller: &Location<'_>) -> Option<bool> {
    let (old, previous) = (optimize(), SETTING.replace(setting));
    let (new, file, line) = (optimize(), caller.file(), caller.line());
    graph_debug!("executor", "set_optimize: {old} -> {new} at {file}:{line}");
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
    caller: &'static Location<'static>,
    /// The setting is this thread's, so the guard stays on it.
    not_send: PhantomData<*const ()>,
}

impl OptimizeGuard {
    /// Sets whether this thread optimizes, until the guard is dropped.
    #[track_caller]
    pub fn new(enabled: bool) -> Self {
        let caller = Location::caller();
        Self { previous: replace(Some(enabled), caller), caller, not_send: PhantomData }
    }
}

impl Drop for OptimizeGuard {
    fn drop(&mut self) {
        replace(self.previous, self.caller);
    }
}
