//! The times of all runs of a session with `enable_profiling`.

use std::sync::{Mutex, MutexGuard, PoisonError};

use pellucid::{Level, Tracer};
use pyo3::prelude::*;

use crate::debug::Inspector;
use crate::error::Result;
use crate::released;

/// It has no tracer once it has ended.
#[pyclass(frozen)]
pub struct Profile(Mutex<Option<Tracer>>);

impl Profile {
    /// Only without the GIL, so that threads which share a session take turns.
    pub fn lock(&self) -> MutexGuard<'_, Option<Tracer>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[pymethods]
impl Profile {
    #[new]
    fn new() -> Self {
        Self(Mutex::new(Some(Tracer::new(Level::Timings))))
    }

    /// What it recorded, if there was a run.
    fn end(&self, py: Python<'_>) -> Result<Option<Inspector>> {
        released(py, || {
            let tracer = self.lock().take().filter(|tracer| tracer.runs() > 0);
            tracer.map(|tracer| Inspector::of(tracer.into_dump()?.into())).transpose()
        })
    }
}
