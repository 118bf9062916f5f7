//! Runs whose outputs feed the next run.

use std::sync::{Mutex, MutexGuard, PoisonError};

use pellucid::Tensors;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::arrays::{Array, Feed, to_array};
use crate::error::Result;
use crate::model::Model;
use crate::released;

#[pyclass(frozen)]
pub struct Decoder {
    model: pellucid::Model,
    /// Locked only without the GIL, so that threads which share it take turns.
    decoder: Mutex<pellucid::Decoder>,
}

type Named<'py> = Vec<(String, Array<'py>)>;

fn named<'py>(py: Python<'py>, tensors: &Tensors) -> Result<Named<'py>> {
    tensors.iter().map(|(name, tensor)| Ok((name.to_owned(), to_array(py, tensor)?))).collect()
}

impl Decoder {
    fn lock(&self) -> MutexGuard<'_, pellucid::Decoder> {
        self.decoder.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[pymethods]
impl Decoder {
    #[new]
    fn new(model: &Model, pairs: Vec<(String, String)>) -> Result<Self> {
        let decoder = model.model.decoder(pairs)?.into();
        Ok(Self { model: model.model.clone(), decoder })
    }

    fn step<'py>(&self, feed: &Bound<'py, PyDict>) -> Result<Named<'py>> {
        let inputs = Feed::new(feed, self.model.inputs())?;
        named(feed.py(), &inputs.lend(|inputs| Ok(self.lock().step(inputs)?))?)
    }

    fn state<'py>(&self, py: Python<'py>) -> Result<Named<'py>> {
        named(py, &released(py, || Ok(self.lock().state()))?)
    }

    fn reset(&self, py: Python<'_>) {
        py.detach(|| self.lock().reset());
    }
}
