//! Comparing every value of a run with the reference, with another engine, or with another run.

mod amplifiers;
mod dumps;
mod engine;
mod executorch;
mod experiments;
mod nodes;
mod npz;
mod others;
mod outputs;
mod replay;
mod result;
mod steps;
mod verdict;

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use pellucid_runtime::{Engine, Tap};
use pellucid_source::Limits;
use pellucid_tensor::files::{self, FileKind};
use pellucid_tensor::{Opener, Tensor};

pub use dumps::diff_dumps;
pub use engine::OtherEngine;
pub(crate) use others::interpreted;
pub use result::{Amplifier, Comparison, Conditioning, Output, Pinned, Row, Side, Unchecked};
pub(crate) use steps::{Step, Steps, function_body};

use crate::subject::Subject;
use crate::{InspectError, Inspector, Metric, Progress, Result, Tolerance};

/// What a run is compared with.
#[derive(Clone, Default)]
#[non_exhaustive]
pub enum Against {
    /// The reference interpreter.
    #[default]
    Reference,
    /// Values from elsewhere, by their names in the model. Any of them may be missing.
    Values(Vec<(String, Tensor)>),
    /// The values in a dump. One of ExecuTorch's needs its record.
    Dump(Arc<Inspector>),
    /// The values that another engine computes for the same model.
    Engine(Arc<dyn OtherEngine>),
    /// A trusted model, whose values are paired with ours by what they mean. `Against::from(&model)`
    /// makes it.
    Model(#[doc(hidden)] Arc<Engine>),
}

impl Against {
    /// The values in an `.npz` or `.safetensors` file, or in a dump.
    pub fn file(path: impl AsRef<Path>) -> Result<Self, InspectError> {
        let path = path.as_ref();
        if Inspector::is_dump(path) {
            return Ok(Self::Dump(Inspector::open(path)?.into()));
        }
        if kind(path) == Some(FileKind::Npz) {
            return Ok(Self::Values(npz::open(path).map_err(|error| error.in_file(path))?));
        }
        let tensors = files::read(path, Limits::default().zip_expansion)?.into_iter();
        Ok(Self::Values(tensors.map(|(name, t)| (name.unwrap_or_default(), t)).collect()))
    }

    /// Whether a file is to be loaded as a model, and not by [`file`](Self::file).
    pub fn is_model(path: impl AsRef<Path>) -> bool {
        matches!(kind(path.as_ref()), Some(FileKind::TorchExport | FileKind::Unknown))
    }
}

pub(crate) fn kind(path: &Path) -> Option<FileKind> {
    Some(FileKind::of(&Opener::default().open(path).ok()?))
}

impl fmt::Debug for Against {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Reference => f.write_str("Reference"),
            Self::Values(values) => f.debug_tuple("Values").field(values).finish(),
            Self::Dump(inspector) => f.debug_tuple("Dump").field(inspector).finish(),
            Self::Engine(_) => f.debug_tuple("Engine").finish_non_exhaustive(),
            Self::Model(_) => f.debug_tuple("Model").finish_non_exhaustive(),
        }
    }
}

/// How a comparison is made.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct DiffOptions {
    /// What counts as equal.
    pub tolerance: Tolerance,
    /// Measures to report beside the built-in ones.
    pub metrics: Vec<Arc<dyn Metric>>,
    /// The values that get a row, if not all. The outputs are compared in any case.
    #[doc(hidden)]
    pub taps: Vec<Tap>,
    /// Whether the layers are ranked, against a trusted model.
    #[doc(hidden)]
    pub rank: bool,
}

impl fmt::Debug for DiffOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DiffOptions").field("tolerance", &self.tolerance).finish_non_exhaustive()
    }
}

impl Subject {
    /// Compares the values and, where no node explains that the outputs differ, finds out what does.
    pub(crate) fn diff(
        &self,
        against: &Against,
        options: &DiffOptions,
        progress: &mut dyn FnMut(Progress),
    ) -> Result<Comparison> {
        progress(Progress::new("running with the values tapped", 0, 1));
        let recorded = self.record(&self.taps_for(&options.taps)?)?;
        let mut compared = self.compare(&recorded, against, options, progress)?;
        if compared.comparison.diverges && compared.comparison.first_divergence.is_none() {
            self.experiment(&mut compared, options.tolerance, progress)?;
        }
        Ok(compared.comparison)
    }

    /// The findings of [`diff`](Self::diff) against the reference, without their explanation.
    pub(crate) fn check(&self, options: &DiffOptions) -> Result<Comparison> {
        let recorded = self.record(&self.taps_for(&options.taps)?)?;
        Ok(self.compare(&recorded, &Against::Reference, options, &mut |_| {})?.comparison)
    }
}
