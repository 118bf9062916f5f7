//! Dumps, comparisons and bisection.

use std::cell::Cell;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use pellucid::inspect::{self, Against, DiffOptions, Hunt, Summary, Tolerance};
use pellucid::{Error, Level, Run, Tracer};
use pellucid_etdump::Dump;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::arrays::{Array, Feed, to_array};
use crate::error::Result;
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
    inspector: inspect::Inspector,
    summary: Summary,
}

impl Inspector {
    fn of(inspector: inspect::Inspector) -> Result<Self> {
        Ok(Self { summary: inspector.summary()?, inspector })
    }
}

#[pymethods]
impl Inspector {
    #[staticmethod]
    fn open(py: Python<'_>, path: PathBuf, buffer: Option<PathBuf>) -> Result<Self> {
        released(py, || match buffer {
            Some(buffer) => Self::of(inspect::Inspector::open_with_buffer(path, buffer)?),
            None => Self::of(inspect::Inspector::open(path)?),
        })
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
            let dump = Dump::from_bytes(&tracer.to_bytes()?).map_err(Error::from)?;
            Self::of(dump.with_buffer(tracer.into_sink().into_bytes()).into())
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
    work: impl FnOnce(&mut Hunt<'_>) -> pellucid::Result<T> + Send,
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
        let result = work(&mut hunt.cancel_on(cancelled.clone()).on_progress(look_for_signals));
        raised.take().map_or_else(|| Ok(result?), |error| Err(error.into()))
    })
}

#[derive(FromPyObject)]
pub enum Values<'py> {
    Given(Bound<'py, PyDict>),
    File(PathBuf),
}

#[pyfunction]
pub fn diff(
    model: &Model,
    feed: &Bound<'_, PyDict>,
    against: Option<Values<'_>>,
    bounds: Bounds,
) -> Result<Comparison> {
    let against = match against {
        None => Against::Reference,
        Some(Values::Given(arrays)) => Against::Values(Feed::new(&arrays, &[])?.to_tensors()?),
        Some(Values::File(path)) => Against::file(path)?,
    };
    hunt(model, feed, bounds, |hunt| hunt.diff(&against)).map(Comparison)
}

/// The bisection as JSON and as text.
#[pyfunction]
pub fn bisect(
    model: &Model,
    feed: &Bound<'_, PyDict>,
    command: Option<String>,
    bounds: Bounds,
) -> Result<(String, String)> {
    let bisection = hunt(model, feed, bounds, |hunt| match command {
        Some(command) => hunt.bisect_command(&command),
        None => hunt.bisect(),
    })?;
    Ok((json(&bisection)?, bisection.to_string()))
}
