//! From "the numbers are wrong" to the node and the rewrite at fault.
//!
//! An [`Inspector`] reads a dump, with no model at hand, and [`diff_dumps`] compares two. A
//! [`Hunt`] works on a model: [`diff`](Hunt::diff) names the node, [`bisect`](Hunt::bisect) the
//! rewrite, and [`reduce`](Hunt::reduce) cuts the model down to a test. Each result displays as
//! the command of that name prints it, and serializes as its `--json`.
//!
//! ```
//! use pellucid::inspect::{Against, Hunt};
//! # std::env::set_current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../..")).unwrap();
//!
//! let model = pellucid::Model::load("examples/digits/model.onnx")?;
//! let image = pellucid::ndarray::Array4::<f32>::ones((1, 1, 8, 8));
//! let mut hunt = Hunt::new(&model, &[("image", &image)])?;
//! let comparison = hunt.diff(&Against::Reference)?;
//! if comparison.first_divergence.is_some() {
//!     println!("{}{}", comparison.verdict, hunt.bisect()?);
//!     hunt.reduce()?.save("reduced")?;
//! }
//! # assert!(comparison.first_divergence.is_none());
//! # Ok::<(), pellucid::Error>(())
//! ```

mod bisect;
mod reduce;

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use pellucid_inspect::Case;
use pellucid_source::Interrupt;

pub use pellucid_inspect::{
    Against, Bisection, Block, Comparison, Culprit, DiffOptions, EventSummary, Finding, Gap,
    GoneValue, InspectError, Inspector, Merged, Metric, Progress, Reduction, Row, Side, SortKey,
    Summary, TableOptions, TensorSummary, Tolerance, Total, diff_dumps, merge_handles,
};

use crate::{
    AsTensor, Error, Graph, Inputs, Level, Model, Options, Result, Run, TensorView, Tracer,
};

/// A search for what makes a model's numbers wrong on some inputs.
#[must_use]
pub struct Hunt<'a> {
    subject: Subject,
    options: DiffOptions,
    progress: Box<dyn FnMut(Progress) + 'a>,
}

impl<'a> Hunt<'a> {
    /// A hunt under the model's own options. A model that fails to compile can be reduced if it
    /// was loaded [lazily](Options::lazy).
    pub fn new(model: &Model, inputs: &Inputs<'_>) -> Result<Self> {
        let (graph, engine) = (model.graph(), model.engine());
        let inputs = graph.bind(inputs, |views| {
            engine.check_inputs(views)?;
            Ok(views.iter().map(|view| view.map(TensorView::to_tensor)).collect())
        })?;
        let (limits, interrupt) = (engine.options().limits, Interrupt::default());
        let case = Case { model: graph.source().clone(), inputs, limits, interrupt };
        let subject = Subject { model: model.clone(), case };
        Ok(Self { subject, options: DiffOptions::default(), progress: Box::new(|_| {}) })
    }

    /// Sets what counts as equal.
    pub fn tolerance(mut self, tolerance: Tolerance) -> Self {
        self.options.tolerance = tolerance;
        self
    }

    /// Adds a measure to each gap of [`diff`](Self::diff).
    pub fn metric(mut self, metric: impl Metric + 'static) -> Self {
        self.options.metrics.push(Arc::new(metric));
        self
    }

    /// Tells `callback` how far the work has come.
    pub fn on_progress(self, callback: impl FnMut(Progress) + 'a) -> Self {
        Self { progress: Box::new(callback), ..self }
    }

    /// Ends the work with an error once any thread sets `flag`.
    pub fn cancel_on(mut self, flag: Arc<AtomicBool>) -> Self {
        self.subject.case.interrupt.cancelled = Some(flag);
        self
    }

    /// Runs the model with every value tapped, and compares each.
    pub fn diff(&mut self, against: &Against) -> Result<Comparison> {
        self.subject.diff(against, &self.options, &mut self.progress)
    }
}

impl fmt::Debug for Hunt<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Hunt");
        fields.field("model", &self.subject.model).field("options", &self.options);
        fields.finish_non_exhaustive()
    }
}

/// A case, compiled in one way.
struct Subject {
    model: Model,
    case: Case,
}

impl Subject {
    fn new(case: Case, options: Options) -> Result<Self> {
        let graph = Graph::from_source(case.model.clone(), &case.limits);
        Ok(Self { model: Model::new(&graph, &options.lazy(true))?, case })
    }

    fn options(&self) -> Options {
        let mut options = Options::new();
        options.engine = self.model.engine().options().clone();
        options
    }

    fn inputs(&self) -> Vec<(&str, &dyn AsTensor)> {
        let ports = self.model.inputs().iter().zip(&self.case.inputs);
        ports.filter_map(|(port, fed)| Some((&*port.name, fed.as_ref()? as _))).collect()
    }

    fn run(&self, run: Run<'_>) -> Result<crate::Tensors> {
        self.case.interrupt.check()?;
        self.model.run_with(&self.inputs(), run.interrupted_by(self.case.interrupt.clone()))
    }

    /// A plain run, then one with every value tapped.
    fn record(&self) -> Result<Inspector> {
        // The times of a first run are mostly those of touching new memory.
        self.run(Run::new())?;
        let mut tracer = Tracer::new(Level::Outputs);
        self.run(Run::traced(&mut tracer))?;
        tracer.set_level(Level::Intermediates);
        self.run(Run::traced(&mut tracer))?;
        Ok(tracer.into_dump()?.into())
    }

    fn diff(
        &self,
        against: &Against,
        options: &DiffOptions,
        progress: &mut dyn FnMut(Progress),
    ) -> Result<Comparison> {
        progress(Progress::new("running with every value tapped", 0, 1));
        Ok(pellucid_inspect::diff(&self.case, &self.record()?, against, options, progress)?)
    }
}

impl From<InspectError> for Error {
    fn from(error: InspectError) -> Self {
        match error {
            InspectError::Dump(error) => error.into(),
            InspectError::Tensors(error) => error.into(),
            InspectError::Interrupted(why) => why.into(),
            InspectError::File { path, error, .. } => Self::io(&path)(error),
            error => Self::Inspect(error),
        }
    }
}

/// Whether an error may be the compiler's fault, and so is a finding.
fn is_fault(error: &Error) -> bool {
    matches!(error, Error::Internal(_) | Error::Node { .. })
}
