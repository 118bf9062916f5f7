//! A compiled model, and its runs.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use pellucid::{Error, Graph, Location, Run, Tap};
use pellucid_tensor::SharedBytes;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict};
use serde_json::json;

use crate::arrays::{Array, Feed, to_array};
use crate::error::{Exception, Result};
use crate::overrides::Overrides;
use crate::profile::Profile;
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
    /// What it was read from, before any overrides.
    file: Option<SharedBytes>,
}

impl Model {
    fn new(graph: &Graph, settings: Settings, overrides: Overrides) -> Result<Self> {
        let model = overrides.compile(graph, settings.options()?)?;
        Ok(Self { model, file: graph.file().cloned() })
    }
}

type Files<'py> = Vec<(String, Bound<'py, PyBytes>)>;

#[pymethods]
impl Model {
    #[staticmethod]
    fn load(
        py: Python<'_>,
        path: PathBuf,
        settings: Settings,
        overrides: Overrides,
    ) -> Result<Self> {
        released(py, || {
            let graph = if settings.map_files {
                #[allow(unsafe_code)]
                // SAFETY: whoever sets `map_files` is told that it is this promise.
                unsafe { Graph::load_mapped(&path, &settings.limits()?) }?
            } else if overrides.is_empty() {
                // This reads the weights once, where the other way reads them twice.
                let model = settings.options()?.load(&path)?;
                return Ok(Self { file: model.graph().file().cloned(), model });
            } else {
                Graph::load_with(&path, &settings.limits()?)?
            };
            Self::new(&graph, settings, overrides)
        })
    }

    #[staticmethod]
    fn from_bytes(
        contents: Bound<'_, PyBytes>,
        settings: Settings,
        overrides: Overrides,
    ) -> Result<Self> {
        let bytes = contents.as_bytes();
        released(contents.py(), || {
            Self::new(&Graph::from_bytes_with(bytes, &settings.limits()?)?, settings, overrides)
        })
    }

    /// The contents of its file, and of those with its external data by their relative paths.
    fn files<'py>(&self, py: Python<'py>) -> Result<(Bound<'py, PyBytes>, Files<'py>)> {
        let contents = |bytes: &SharedBytes| -> Result<_> {
            Ok(PyBytes::new(py, &bytes.load().map_err(Error::from)?))
        };
        let graph = self.model.graph();
        let file =
            self.file.as_ref().ok_or_else(|| Error::Internal("a model of no file".into()))?;
        let external = graph.source().external_data.iter();
        let external = external.map(|(path, bytes)| Ok((path.clone(), contents(bytes)?)));
        Ok((contents(file)?, external.collect::<Result<_>>()?))
    }

    fn describe(&self, py: Python<'_>) -> Result<String> {
        released(py, || {
            let (model, graph) = (&self.model, self.model.graph());
            json(&json!({
                "inputs": model.inputs(),
                "outputs": model.outputs(),
                "inferred": model.compile()?.map(|plan| plan.outputs()),
                "unnamed": graph.source().unnamed_sizes,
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
        profile: Option<&Profile>,
    ) -> Result<Vec<Bound<'py, PyAny>>> {
        let outputs = Feed::new(feed, self.model.inputs())?.lend(|inputs| {
            let mut tracer = profile.map(Profile::lock);
            let run = tracer.as_deref_mut().and_then(Option::as_mut).map(Run::traced);
            Ok(match (run, cancellation) {
                (None, None) => self.model.run(inputs),
                (Some(run), None) => self.model.run_with(inputs, run),
                (run, Some(flag)) => self
                    .model
                    .run_with(inputs, run.unwrap_or_else(Run::new).cancel_on(flag.0.clone())),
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
