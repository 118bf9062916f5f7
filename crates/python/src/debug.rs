//! Dumps, comparisons and bisection.

use std::cell::Cell;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use pellucid::inspect::{
    self, Against, DiffOptions, EtRecord, Hunt, OtherEngine, Summary, Tolerance,
};
use pellucid::{Level, Run, Tensor, Tensors, Tracer};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict};

use crate::arrays::{Array, Feed, to_array};
use crate::error::{Exception, Result};
use crate::model::{Model, taps};
use crate::{json, released};

/// `rtol` and `atol`.
type Bounds = (Option<f64>, Option<f64>);

fn tolerance(bounds: Bounds) -> Tolerance {
    let mut tolerance = Tolerance::default();
    (tolerance.rtol, tolerance.atol) = bounds;
    tolerance
}

#[pyclass(frozen)]
pub struct Inspector {
    inspector: Arc<inspect::Inspector>,
    summary: Summary,
}

impl Inspector {
    pub fn of(inspector: inspect::Inspector) -> Result<Self> {
        Ok(Self { summary: inspector.summary()?, inspector: inspector.into() })
    }
}

#[pymethods]
impl Inspector {
    #[staticmethod]
    fn open(
        py: Python<'_>,
        path: PathBuf,
        buffer: Option<PathBuf>,
        etrecord: Option<PathBuf>,
    ) -> Result<Self> {
        released(py, || {
            let inspector = match buffer {
                Some(buffer) => inspect::Inspector::open_with_buffer(path, buffer)?,
                None => inspect::Inspector::open(path)?,
            };
            Self::of(match etrecord {
                Some(record) => inspector.with_record(&EtRecord::open(record)?)?,
                None => inspector,
            })
        })
    }

    fn is_of_executorch(&self) -> bool {
        self.inspector.is_of_executorch()
    }

    #[staticmethod]
    fn record(
        model: &Model,
        feed: &Bound<'_, PyDict>,
        selectors: Vec<String>,
        runs: usize,
        path: Option<PathBuf>,
    ) -> Result<Self> {
        let level = match selectors.is_empty() {
            true => Level::Timings,
            false => Level::Taps(taps(&selectors)?),
        };
        Feed::new(feed, model.model.inputs())?.lend(|inputs| {
            let mut tracer = Tracer::new(level);
            for _ in 0..runs {
                model.model.run_with(inputs, Run::traced(&mut tracer))?;
            }
            path.map(|path| tracer.save(path)).transpose()?;
            Self::of(tracer.into_dump()?.into())
        })
    }

    fn json(&self) -> Result<String> {
        json(&self.summary)
    }

    fn text(&self) -> String {
        self.summary.to_string()
    }

    fn save_html(&self, path: PathBuf) -> Result<()> {
        Ok(self.summary.save_html(path)?)
    }

    fn save_trace(&self, path: PathBuf) -> Result<()> {
        Ok(self.inspector.save_trace(path)?)
    }

    fn tensors<'py>(&self, py: Python<'py>) -> Result<Vec<(String, Array<'py>)>> {
        let tensors = released(py, || Ok(self.inspector.tensors()?))?;
        tensors.into_iter().map(|(name, tensor)| Ok((name, to_array(py, &tensor)?))).collect()
    }

    fn inputs<'py>(&self, py: Python<'py>, run: usize) -> Result<Vec<(String, Array<'py>)>> {
        let inputs = released(py, || Ok(self.inspector.recorded_run(run)?.inputs))?;
        inputs.into_iter().map(|(name, tensor)| Ok((name, to_array(py, &tensor)?))).collect()
    }

    fn diff(&self, py: Python<'_>, actual: &Self, bounds: Bounds) -> Result<Comparison> {
        let mut options = DiffOptions::default();
        options.tolerance = tolerance(bounds);
        let diff = || Ok(inspect::diff_dumps(&self.inspector, &actual.inspector, &options)?);
        released(py, diff).map(Comparison)
    }
}

#[pyclass(frozen)]
pub struct Comparison(inspect::Comparison);

#[pymethods]
impl Comparison {
    fn json(&self) -> Result<String> {
        json(&self.0)
    }

    fn text(&self) -> String {
        self.0.to_string()
    }

    fn save_html(&self, path: PathBuf) -> Result<()> {
        Ok(self.0.save_html(path)?)
    }
}

/// Does `work`, which may be long, so that Ctrl-C ends it.
fn hunt<T: Send>(
    model: &Model,
    feed: &Bound<'_, PyDict>,
    bounds: Bounds,
    work: impl FnOnce(Hunt<'_>) -> pellucid::Result<T> + Send,
) -> Result<T> {
    Feed::new(feed, model.model.inputs())?.lend(|inputs| {
        let (raised, cancelled) = (Cell::new(None), Arc::new(AtomicBool::new(false)));
        let look_for_signals = |_| {
            if let Err(error) = Python::attach(|py| py.check_signals()) {
                raised.set(Some(error));
                cancelled.store(true, Ordering::Relaxed);
            }
        };
        let hunt = Hunt::new(&model.model, inputs)?.tolerance(tolerance(bounds));
        let result = work(hunt.cancel_on(cancelled.clone()).on_progress(look_for_signals));
        raised.take().map_or_else(|| Ok(result?), |error| Err(error.into()))
    })
}

/// A function from the bytes of an ONNX file and its inputs to its outputs by name.
struct Callback(Py<PyAny>);

impl OtherEngine for Callback {
    fn run(
        &self,
        model: &[u8],
        inputs: &[(String, Tensor)],
    ) -> std::result::Result<Vec<Tensor>, Box<dyn std::error::Error + Send + Sync>> {
        let outputs = Python::attach(|py| -> PyResult<_> {
            let feed = PyDict::new(py);
            inputs
                .iter()
                .try_for_each(|(name, tensor)| feed.set_item(name, to_array(py, tensor)?))?;
            let outputs = self.0.bind(py).call1((PyBytes::new(py, model), feed))?.cast_into()?;
            Ok(Feed::new(&outputs, &[])?.to_tensors()?)
        });
        Ok(outputs?.into_iter().map(|(_, tensor)| tensor).collect())
    }
}

#[derive(FromPyObject)]
pub enum Other<'py> {
    Model(Bound<'py, Model>),
    Dump(Bound<'py, Inspector>),
    Values(Bound<'py, PyDict>),
    File(PathBuf),
    Engine(Py<PyAny>),
}

impl Other<'_> {
    fn into_against(self) -> Result<Against> {
        Ok(match self {
            Self::Model(trusted) => Against::from(&trusted.get().model),
            Self::Dump(dump) => Against::Dump(dump.get().inspector.clone()),
            Self::Values(arrays) => Against::Values(Feed::new(&arrays, &[])?.to_tensors()?),
            Self::File(path) if Against::is_model(&path) => {
                Against::from(&pellucid::Options::new().lazy(true).load(path)?)
            }
            Self::File(path) => Against::file(path)?,
            Self::Engine(function) => Against::Engine(Arc::new(Callback(function))),
        })
    }
}

/// `feeds` are one or more sets of inputs.
#[pyfunction]
pub fn diff(
    model: &Model,
    feeds: Vec<Bound<'_, PyDict>>,
    against: Option<Other<'_>>,
    bounds: Bounds,
    selectors: Vec<String>,
    rank: bool,
) -> Result<Comparison> {
    let against = against.map_or(Ok(Against::Reference), Other::into_against)?;
    let Some((first, others)) = feeds.split_first() else {
        return Err(Exception::argument("expected one or more sets of inputs, found none"));
    };
    let copied = |feed| Feed::new(feed, model.model.inputs())?.to_tensors().map(Tensors::from_iter);
    let (others, taps) =
        (others.iter().map(copied).collect::<Result<Vec<_>>>()?, taps(&selectors)?);
    let comparison = hunt(model, first, bounds, |hunt| {
        let hunt = others.iter().try_fold(hunt, |hunt, set| hunt.also(&set.as_inputs()))?;
        taps.into_iter().fold(hunt, Hunt::tap).rank(rank).diff(&against)
    });
    comparison.map(Comparison)
}

/// The bisection as JSON and as text.
#[pyfunction]
pub fn bisect(
    model: &Model,
    feed: &Bound<'_, PyDict>,
    command: Option<String>,
    bounds: Bounds,
) -> Result<(String, String)> {
    let bisection = hunt(model, feed, bounds, |mut hunt| match command {
        Some(command) => hunt.bisect_command(&command),
        None => hunt.bisect(),
    })?;
    Ok((json(&bisection)?, bisection.to_string()))
}
