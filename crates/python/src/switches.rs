//! What decides how a model is compiled.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};

use pellucid::{Error, Limits, Options};
use pyo3::prelude::*;

use crate::error::{Exception, Result};
use crate::{json, log};

/// What `set_seed` last set.
static SEED: Mutex<Option<u64>> = Mutex::new(None);

/// The fields of `SessionOptions` that reach the engine.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct Settings {
    threads: usize,
    optimize: Option<bool>,
    passes: Option<String>,
    opt_limit: Option<String>,
    dims: BTreeMap<String, usize>,
    /// As `PELLUCID_LIMITS` has them.
    limits: String,
    keep_memory: bool,
    pub map_files: bool,
}

impl Settings {
    pub fn limits(&self) -> Result<Limits> {
        let limits = Limits::from_environment().and_then(|all| all.with("limits", &self.limits));
        Ok(limits.map_err(Error::from)?)
    }

    pub fn options(self) -> Result<Options> {
        let wrong = |name| move |error| Exception::argument(format_args!("{name}: {error}"));
        let mut options = Options::new().limits(self.limits()?).keep_memory(self.keep_memory);
        if let Some(seed) = *SEED.lock().unwrap_or_else(PoisonError::into_inner) {
            options = options.seed(seed);
        }
        if self.threads > 0 {
            options = options.threads(self.threads);
        }
        if let Some(enabled) = self.optimize {
            options = options.optimize(enabled);
        }
        if let Some(passes) = self.passes {
            options = options.passes(passes.parse().map_err(wrong("passes"))?);
        }
        if let Some(limit) = self.opt_limit {
            options = options.opt_limit(limit.parse().map_err(wrong("opt_limit"))?);
        }
        Ok(self.dims.into_iter().fold(options, |options, (name, size)| options.dim(name, size)))
    }
}

/// Whether this thread optimizes: what `set_optimize` last set, or else `PELLUCID_OPTIMIZE`.
#[pyfunction]
pub fn optimize() -> bool {
    pellucid::optimize()
}

/// Turns optimization on or off for this thread. A session follows at its next run.
#[pyfunction]
pub fn set_optimize(py: Python<'_>, enabled: bool) -> PyResult<()> {
    let caller = caller(py)?;
    log::forwarded(py, || pellucid::set_optimize_from(enabled, caller))
}

/// The file and line of the user's code that has called into this package.
fn caller(py: Python<'_>) -> PyResult<String> {
    let Ok(mut frame) = py.import("sys")?.call_method0("_getframe") else {
        return Ok("no line of Python".into());
    };
    loop {
        let module = frame.getattr("f_globals")?.call_method1("get", ("__name__",))?.to_string();
        let outer = frame.getattr("f_back")?;
        if outer.is_none() || !(module == "contextlib" || module.starts_with("pellucid.")) {
            let file = frame.getattr("f_code")?.getattr("co_filename")?;
            return Ok(format!("{file}:{}", frame.getattr("f_lineno")?));
        }
        frame = outer;
    }
}

/// Seeds the random operators of the sessions made from now on, so that their sequences of runs
/// repeat. `None` leaves it to `PELLUCID_SEED` again.
#[pyfunction]
pub fn set_seed(seed: Option<i128>) {
    *SEED.lock().unwrap_or_else(PoisonError::into_inner) = seed.map(|seed| seed as u64);
}

#[pyfunction]
pub fn passes() -> Result<String> {
    json(&pellucid::passes())
}

#[pyclass(unsendable)]
pub struct OptimizeGuard(Option<pellucid::OptimizeGuard>);

#[pymethods]
impl OptimizeGuard {
    #[new]
    fn new(py: Python<'_>, enabled: bool) -> PyResult<Self> {
        let caller = caller(py)?;
        log::forwarded(py, || Self(Some(pellucid::OptimizeGuard::from_caller(enabled, caller))))
    }

    fn restore(&mut self, py: Python<'_>) -> PyResult<()> {
        log::forwarded(py, || self.0 = None)
    }
}
