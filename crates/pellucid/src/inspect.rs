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

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

pub use pellucid_inspect::{
    Against, Bisection, Block, Comparison, Culprit, DiffOptions, EventSummary, Finding, Gap,
    GoneValue, InspectError, Inspector, Merged, Metric, Progress, Reduction, Row, Side, SortKey,
    Summary, TableOptions, TensorSummary, Tolerance, Total, diff_dumps, merge_handles,
};

use crate::{Error, Inputs, Model, Result};

/// A search for what makes a model's numbers wrong on some inputs.
#[must_use]
pub struct Hunt<'a>(pellucid_inspect::Hunt<'a>);

impl<'a> Hunt<'a> {
    /// A hunt under the model's own options. A model that fails to compile can be reduced if it
    /// was loaded [lazily](crate::Options::lazy).
    pub fn new(model: &Model, inputs: &Inputs<'_>) -> Result<Self> {
        model
            .graph()
            .bind(inputs, |views| Ok(Self(pellucid_inspect::Hunt::new(model.engine(), views)?)))
    }

    /// Sets what counts as equal.
    pub fn tolerance(mut self, tolerance: Tolerance) -> Self {
        self.0.options.tolerance = tolerance;
        self
    }

    /// Adds a measure to each gap of [`diff`](Self::diff).
    pub fn metric(mut self, metric: impl Metric + 'static) -> Self {
        self.0.options.metrics.push(Arc::new(metric));
        self
    }

    /// Tells `callback` how far the work has come.
    pub fn on_progress(mut self, callback: impl FnMut(Progress) + 'a) -> Self {
        self.0.progress = Box::new(callback);
        self
    }

    /// Ends the work with an error once any thread sets `flag`.
    pub fn cancel_on(mut self, flag: Arc<AtomicBool>) -> Self {
        self.0.interrupt().cancelled = Some(flag);
        self
    }

    /// Runs the model with every value tapped, and compares each.
    pub fn diff(&mut self, against: &Against) -> Result<Comparison> {
        Ok(self.0.diff(against)?)
    }

    /// Finds the first rewrite after which the outputs differ from those of the unoptimized run,
    /// in about log2(N) compilations. A tolerance of zero finds the first that changes a bit.
    ///
    /// A quantizer turns a change of one bit into a whole step. So under the default tolerance, the
    /// outputs of a model that has one differ only if [`diff`](Self::diff) blames a node too.
    pub fn bisect(&mut self) -> Result<Bisection> {
        Ok(self.0.bisect()?)
    }

    /// Finds the first rewrite after which a shell command fails. It is run with
    /// `PELLUCID_OPT_LIMIT` set, so it may be any program that compiles this model.
    pub fn bisect_command(&mut self, command: &str) -> Result<Bisection> {
        Ok(self.0.bisect_command(command)?)
    }

    /// Cuts a model that [`diff`](Self::diff) fails, or that cannot be compiled or run although
    /// the reference runs it, down to a few nodes that fail in the same way.
    pub fn reduce(&mut self) -> Result<Reduction> {
        Ok(self.0.reduce()?)
    }

    /// Cuts the model down for as long as a shell command fails, which may run another engine. It
    /// is given a backend-test folder: as `$1` if it mentions that, or else as its last argument.
    pub fn reduce_command(&mut self, command: &str) -> Result<Reduction> {
        Ok(self.0.reduce_command(command)?)
    }
}

impl fmt::Debug for Hunt<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Hunt").field("options", &self.0.options).finish_non_exhaustive()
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
