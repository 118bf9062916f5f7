//! How a model is compiled and run.

use std::path::Path;

use pellucid_tensor::Opener;
use serde::Serialize;

use crate::inspect::RecordedRun;
use crate::{Graph, Isa, Limits, Model, OptLimit, PassFilter, Result};

/// Settings for a [`Model`]. What is set here beats the thread's
/// [`set_optimize`](crate::set_optimize), which beats the `PELLUCID_*` environment variables.
///
/// ```
/// # std::env::set_current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../.."))?;
/// let model = pellucid::Options::new()
///     .threads(1)
///     .dim("batch", 1)
///     .passes("-epilogue-fusion".parse()?)
///     .load("examples/digits/model.onnx")?;
/// assert_eq!(model.inputs()[0].to_string(), "f32[1, 1, 8, 8]");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Options {
    /// Its limits are not used: see `limits`.
    engine: pellucid_runtime::Options,
    limits: Option<Limits>,
    pub(crate) lazy: bool,
}

impl Options {
    /// Options that leave everything to the thread's setting and the environment.
    pub fn new() -> Self {
        Self::default()
    }

    /// Whether the graph is rewritten at all, as `PELLUCID_OPTIMIZE`. Either way it runs as
    /// native code.
    pub fn optimize(mut self, enabled: bool) -> Self {
        self.engine.optimize = Some(enabled);
        self
    }

    /// Which [`passes`] run, as `PELLUCID_PASSES`.
    pub fn passes(mut self, passes: PassFilter) -> Self {
        self.engine.passes = Some(passes);
        self
    }

    /// How many rewrites are made, as `PELLUCID_OPT_LIMIT`.
    pub fn opt_limit(mut self, limit: OptLimit) -> Self {
        self.engine.limit = Some(limit);
        self
    }

    /// How many threads work on one run, the caller's included, as `PELLUCID_THREADS`. The
    /// outputs do not depend on it.
    pub fn threads(mut self, count: usize) -> Self {
        self.engine.threads = Some(count);
        self
    }

    /// The widest instruction set for microkernels, as `PELLUCID_ISA`.
    pub fn isa(mut self, isa: Isa) -> Self {
        self.engine.isa = Some(isa);
        self
    }

    /// Fixes a named dimension of the inputs, which may make the code faster.
    pub fn dim(mut self, name: impl Into<String>, size: usize) -> Self {
        self.engine.dims.push((name.into(), size));
        self
    }

    /// Bounds on what the file and its runs may ask for, in the place of `PELLUCID_LIMITS`.
    ///
    /// ```
    /// # std::env::set_current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../..")).unwrap();
    /// let mut limits = pellucid::Limits::default();
    /// limits.nodes = 5;
    /// let refused = pellucid::Options::new().limits(limits).load("examples/digits/model.onnx");
    /// assert!(matches!(refused, Err(pellucid::Error::Limit(error)) if error.name == "nodes"));
    /// ```
    pub fn limits(mut self, limits: Limits) -> Self {
        self.limits = Some(limits);
        self
    }

    /// The seed of random operators that have none of their own, so that the sequence of runs
    /// repeats. Each run still draws other numbers than the last. By default it is
    /// `PELLUCID_SEED`, or else new for each model.
    pub fn seed(mut self, seed: u64) -> Self {
        self.engine.seed = Some(seed);
        self
    }

    /// Compiles and draws as a recorded run did, but for what these options or the environment
    /// already say. On its inputs, the first run then has that run's bits.
    pub fn repeating(mut self, run: &RecordedRun) -> Result<Self> {
        run.fill(&mut self.engine)?;
        Ok(self)
    }

    /// Whether the memory of a run is kept for the next, as it is by default. It is given back in
    /// any case once runs are small again, or the model is idle.
    pub fn keep_memory(mut self, enabled: bool) -> Self {
        self.engine.keep_memory = Some(enabled);
        self
    }

    /// Whether kernels are named in a map for Linux `perf`, as `PELLUCID_PERF_MAP`.
    pub fn perf_map(mut self, enabled: bool) -> Self {
        self.engine.perf_map = Some(enabled);
        self
    }

    /// Whether compilation is put off from loading to the first run or [`Model::compile`].
    pub fn lazy(mut self, enabled: bool) -> Self {
        self.lazy = enabled;
        self
    }

    /// Adds a pass, so that tests can plant a fault.
    #[doc(hidden)]
    pub fn extra_pass(mut self, pass: pellucid_runtime::Pass) -> Self {
        self.engine.extra_passes.push(pass);
        self
    }

    pub(crate) fn limits_in_force(&self) -> Result<Limits> {
        Ok(self.limits.map_or_else(Limits::from_environment, Ok)?)
    }

    pub(crate) fn for_engine(&self) -> Result<pellucid_runtime::Options> {
        Ok(pellucid_runtime::Options { limits: self.limits_in_force()?, ..self.engine.clone() })
    }

    /// Loads and compiles a file; see [`Graph::load`].
    pub fn load(&self, path: impl AsRef<Path>) -> Result<Model> {
        let opener = Opener::default();
        let model =
            Model::new(&Graph::open(path.as_ref(), &opener, &self.limits_in_force()?)?, self)?;
        // Compiling has read most of the weights, so little is left for this to read.
        opener.seal()?;
        Ok(model)
    }

    /// Loads and compiles the contents of a file; see [`Graph::from_bytes`].
    pub fn load_bytes(&self, bytes: impl Into<Vec<u8>>) -> Result<Model> {
        Model::new(&Graph::from_bytes_with(bytes, &self.limits_in_force()?)?, self)
    }
}

/// An optimization that can be switched off or limited.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Pass {
    /// What a [`PassFilter`], an [`OptLimit`] and `PELLUCID_LOG` call it.
    pub name: &'static str,
    /// What it does.
    pub description: &'static str,
}

/// Every pass, in the order in which they run.
pub fn passes() -> Vec<Pass> {
    let passes = pellucid_runtime::PASSES.iter();
    passes.map(|pass| Pass { name: pass.name, description: pass.description }).collect()
}
