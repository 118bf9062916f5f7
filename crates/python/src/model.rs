//! A compiled model, and its runs.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use pellucid::{Error, Location, Run, Tap};
use pellucid_tensor::SharedBytes;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict};
use serde_json::json;

use crate::arrays::{Array, Feed, to_array};
use crate::error::{Exception, Result};
use crate::switches::Settings;
use crate::{json, kinds, released};

#[derive(Default)]
#[pyclass(frozen)]
pub struct Cancellation(Arc<AtomicBool>);

#[pymethods]
impl Cancellation {
    #[new]
    fn new() -> Self {
        Self::default()
    }

    #[getter]
    fn get_requested(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }

    #[setter]
    fn set_requested(&self, requested: bool) {
        self.0.store(requested, Ordering::Relaxed);
    }
}

pub fn taps(selectors: &[String]) -> Result<Vec<Tap>> {
    selectors.iter().map(|selector| selector.parse().map_err(Exception::argument)).collect()
}

#[pyclass(frozen)]
pub struct Model {
    pub model: pellucid::Model,
}

type Files<'py> = Vec<(String, Bound<'py, PyBytes>)>;

#[pymethods]
impl Model {
    #[staticmethod]
    fn load(py: Python<'_>, path: PathBuf, settings: Settings) -> Result<Self> {
        released(py, || {
            if !settings.map_files {
                return Ok(Self { model: settings.options()?.load(&path)? });
            }
            #[allow(unsafe_code)]
            // SAFETY: whoever sets `map_files` is told that it is this promise.
            let graph = unsafe { pellucid::Graph::load_mapped(&path, &settings.limits()?) }?;
            Ok(Self { model: pellucid::Model::new(&graph, &settings.options()?)? })
        })
    }

    #[staticmethod]
    fn from_bytes(contents: Bound<'_, PyBytes>, settings: Settings) -> Result<Self> {
        let bytes = contents.as_bytes();
        let model = released(contents.py(), || Ok(settings.options()?.load_bytes(bytes)?))?;
        Ok(Self { model })
    }

    /// The contents of its file, and of those with its external data by their relative paths.
    fn files<'py>(&self, py: Python<'py>) -> Result<(Bound<'py, PyBytes>, Files<'py>)> {
        let contents = |bytes: &SharedBytes| -> Result<_> {
            Ok(PyBytes::new(py, &bytes.load().map_err(Error::from)?))
        };
        let graph = self.model.graph();
        let file = graph.file().ok_or_else(|| Error::Internal("a model of no file".into()))?;
        let external = graph.source().external_data.iter();
        let external = external.map(|(path, bytes)| Ok((path.clone(), contents(bytes)?)));
        Ok((contents(file)?, external.collect::<Result<_>>()?))
    }

    fn describe(&self, py: Python<'_>) -> Result<String> {
        released(py, || {
            let (model, graph) = (&self.model, self.model.graph());
            let untyped =
                model.outputs().iter().any(|port| port.dtype.is_none() || port.shape.is_none());
            let plan = if untyped { model.compile()? } else { None };
            json(&json!({
                "inputs": model.inputs(),
                "outputs": plan.map_or_else(|| model.outputs().to_vec(), |plan| plan.outputs()),
                "name": graph.name(),
                "metadata": graph.source().metadata,
            }))
        })
    }

    fn compilations(&self) -> usize {
        self.model.compilations()
    }

    /// The outputs in these positions.
    fn run<'py>(
        &self,
        positions: Vec<usize>,
        feed: &Bound<'py, PyDict>,
        cancellation: Option<&Cancellation>,
    ) -> Result<Vec<Bound<'py, PyAny>>> {
        let outputs = Feed::new(feed, self.model.inputs())?.lend(|inputs| {
            Ok(match cancellation {
                Some(flag) => self.model.run_with(inputs, Run::new().cancel_on(flag.0.clone())),
                None => self.model.run(inputs),
            }?)
        })?;
        let array = |position: usize| {
            let tensor = outputs.tensors().get(position);
            let tensor = tensor.ok_or_else(|| Error::Internal(format!("no output {position}")))?;
            kinds::to_object(feed.py(), tensor, &self.model.outputs()[position].kind)
        };
        positions.into_iter().map(array).collect()
    }

    /// The name of each selected value, whether it is exact, and its elements.
    fn tap<'py>(
        &self,
        feed: &Bound<'py, PyDict>,
        selectors: Vec<String>,
    ) -> Result<Vec<(String, bool, Array<'py>)>> {
        let (taps, mut values) = (taps(&selectors)?, Vec::new());
        Feed::new(feed, self.model.inputs())?.lend(|inputs| {
            let run = Run::watched(&taps, |value| {
                let trips = value.iteration.iter().map(|trip| format!("@{trip}"));
                let name = value.name.to_owned() + &trips.collect::<String>();
                values.push((name, *value.location == Location::Exact, value.tensor.to_tensor()));
            });
            Ok(self.model.run_with(inputs, run)?)
        })?;
        let convert = |(name, exact, tensor)| Ok((name, exact, to_array(feed.py(), &tensor)?));
        values.into_iter().map(convert).collect()
    }

    /// The origin as JSON and as text.
    fn check_nan(&self, feed: &Bound<'_, PyDict>) -> Result<Option<(String, String)>> {
        let feed = Feed::new(feed, self.model.inputs())?;
        let origin = feed.lend(|inputs| Ok(self.model.check_nan(inputs)?))?;
        origin.map(|origin| Ok((json(&origin)?, origin.to_string()))).transpose()
    }
}
