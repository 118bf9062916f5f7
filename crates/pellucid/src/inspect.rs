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
//! if comparison.diverges {
//!     println!("{}{}", comparison.verdict, hunt.bisect()?);
//!     hunt.reduce()?.save("reduced")?;
//! }
//! # assert!(!comparison.diverges);
//! # Ok::<(), pellucid::Error>(())
//! ```

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use pellucid_source::Interrupt;

pub use pellucid_inspect::{
    Against, Amplifier, Bisection, Block, Bottleneck, Cause, Comparison, Conditioning, Culprit,
    DiffOptions, EtRecord, EventSummary, Finding, FloatList, Gap, GoneValue, InspectError,
    Inspector, Layer, Merged, Metric, OtherEngine, Output, Overflow, Pinned, Progress, Ranking,
    RecordedRun, Reduction, Role, Row, Side, SortKey, Summary, TableOptions, TensorSummary,
    TimeChange, TimeComparison, Tolerance, Total, Unchecked, Unpaired, WorkSummary, diff_dumps,
    merge_handles,
};

use crate::{Error, Graph, Inputs, Model, Result, Tap};

/// A search for what makes a model's numbers wrong on some inputs.
#[must_use]
pub struct Hunt<'a> {
    hunt: pellucid_inspect::Hunt<'a>,
    graph: Graph,
}

impl<'a> Hunt<'a> {
    /// A hunt under the model's own options. A model that fails to compile can be reduced if it
    /// was loaded [lazily](crate::Options::lazy).
    pub fn new(model: &Model, inputs: &Inputs<'_>) -> Result<Self> {
        let (graph, engine) = (model.graph().clone(), model.engine());
        let hunt = graph.bind(inputs, |views| Ok(pellucid_inspect::Hunt::new(engine, views)?))?;
        Ok(Self { hunt, graph })
    }

    /// Sets what counts as equal.
    pub fn tolerance(mut self, tolerance: Tolerance) -> Self {
        self.hunt.options.tolerance = tolerance;
        self
    }

    /// Adds a measure to each gap of [`diff`](Self::diff).
    pub fn metric(mut self, metric: impl Metric + 'static) -> Self {
        self.hunt.options.metrics.push(Arc::new(metric));
        self
    }

    /// Gives [`diff`](Self::diff) rows only for the values that this or another tap selects. The
    /// outputs are compared in any case.
    pub fn tap(mut self, tap: Tap) -> Self {
        self.hunt.options.taps.push(tap);
        self
    }

    /// Whether [`diff`](Self::diff) against a trusted model ranks the layers by their effect on
    /// the outputs. That compiles the model once for each layer.
    pub fn rank(mut self, enabled: bool) -> Self {
        self.hunt.options.rank = enabled;
        self
    }

    /// Adds another set of inputs for [`diff`](Self::diff). A ranking holds for all the sets.
    pub fn also(mut self, inputs: &Inputs<'_>) -> Result<Self> {
        self.graph.bind(inputs, |views| Ok(self.hunt.add_inputs(views)?))?;
        Ok(self)
    }

    /// Tells `callback` how far the work has come.
    pub fn on_progress(mut self, callback: impl FnMut(Progress) + 'a) -> Self {
        self.hunt.progress = Box::new(callback);
        self
    }

    /// Ends the work with an error once any thread sets `flag`.
    pub fn cancel_on(mut self, flag: Arc<AtomicBool>) -> Self {
        self.hunt.interrupt(&Interrupt { cancelled: Some(flag), deadline: None });
        self
    }

    /// Runs the model with every value tapped, and compares each.
    pub fn diff(&mut self, against: &Against) -> Result<Comparison> {
        Ok(self.hunt.diff(against)?)
    }

    /// Finds the first rewrite after which the outputs differ from those of the unoptimized run,
    /// in about log2(N) compilations. A tolerance of zero finds the first that changes a bit.
    ///
    /// A quantizer turns a change of one bit into a whole step, and an ill-conditioned model into
    /// more. So under the default tolerance, a rewrite of such a model is blamed only if
    /// [`diff`](Self::diff) finds a fault too.
    pub fn bisect(&mut self) -> Result<Bisection> {
        Ok(self.hunt.bisect()?)
    }

    /// Finds the first rewrite after which a shell command fails. It is run with
    /// `PELLUCID_OPT_LIMIT` set, so it may be any program that compiles this model.
    pub fn bisect_command(&mut self, command: &str) -> Result<Bisection> {
        Ok(self.hunt.bisect_command(command)?)
    }

    /// Cuts a model that [`diff`](Self::diff) fails, or that cannot be compiled or run although
    /// the reference runs it, down to a few nodes that fail in the same way.
    pub fn reduce(&mut self) -> Result<Reduction> {
        Ok(self.hunt.reduce()?)
    }

    /// Cuts the model down for as long as a shell command fails, which may run another engine. It
    /// is given a backend-test folder: as `$1` if it mentions that, or else as its last argument.
    pub fn reduce_command(&mut self, command: &str) -> Result<Reduction> {
        Ok(self.hunt.reduce_command(command)?)
    }
}

impl fmt::Debug for Hunt<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Hunt").field("options", &self.hunt.options).finish_non_exhaustive()
    }
}

impl From<&Model> for Against {
    fn from(trusted: &Model) -> Self {
        Self::Model(trusted.engine().clone())
    }
}

impl From<InspectError> for Error {
    fn from(error: InspectError) -> Self {
        match error {
            InspectError::Dump(error) => error.into(),
            InspectError::Tensors(error) => error.into(),
            InspectError::Interrupted(why) => why.into(),
            InspectError::File { path, error, .. } => Self::io(&path)(error),
            InspectError::Engine(error) => error.into(),
            error => Self::Inspect(error),
        }
    }
}
