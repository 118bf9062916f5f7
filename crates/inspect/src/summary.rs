//! A dump in summary: times over runs, totals, and the statistics of tensors.

use std::sync::Arc;

use itertools::Itertools;
use pellucid_etdump::profile::{Peaks, Profile};
use pellucid_etdump::{Manifest, Overflow};
use pellucid_tensor::DType;
use serde::Serialize;

use crate::{Bottleneck, Statistics};

/// All that a dump holds, in summary. Its JSON is that of `pellucid inspect --json`.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Summary {
    /// In the order of their first runs.
    pub blocks: Vec<Block>,
    /// What was left out, if the debug buffer was full.
    pub overflow: Option<Overflow>,
}

impl Summary {
    /// The index of the block that best stands for the dump: that of the model's runs, then that
    /// with the most, then the last.
    pub(crate) fn main_block(&self) -> Option<usize> {
        self.blocks.iter().position_max_by_key(|block| (block.name == "Execute", block.runs))
    }
}

/// The runs that have the same events and the same tensors.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Block {
    /// `Execute` for runs of a model.
    pub name: String,
    /// How many runs.
    pub runs: usize,
    /// The number of the first, among those of the dump.
    pub first_run: usize,
    /// The median time of a run.
    pub p50_ms: f64,
    /// The sum of the kernels' medians; `None` if the block has no kernel.
    pub kernels_ms: Option<f64>,
    /// The time between kernels, but for that of recording.
    pub between_ms: f64,
    /// The time between kernels that went into recording tensors.
    pub recording_ms: f64,
    /// What the machine that recorded the runs could reach, if the dump says.
    pub peaks: Option<Peaks>,
    /// Where time may be saved, the costliest first.
    pub findings: Vec<Bottleneck>,
    /// In the order of the run, and then the time between kernels.
    pub events: Vec<EventSummary>,
    /// The model's outputs.
    pub outputs: Vec<TensorSummary>,
    /// Time by operator, largest first.
    pub operators: Vec<Total>,
    /// Time by innermost module, largest first.
    pub modules: Vec<Total>,
    /// Time by module at every depth, each with that of the modules in it, largest first.
    pub module_tree: Vec<Total>,
    /// The values that the run has no need of.
    pub gone: Vec<GoneValue>,
    #[serde(skip)]
    pub(crate) manifest: Option<Arc<Manifest>>,
    /// Whether the runs are ExecuTorch's.
    #[serde(skip)]
    pub(crate) is_foreign: bool,
    #[serde(skip)]
    pub(crate) profile: Option<Arc<Profile>>,
}

/// What an event stands for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Role {
    /// A kernel, or an operator of ExecuTorch's.
    Kernel,
    /// A call of one of ExecuTorch's delegates, which encloses the operators that it reports.
    Delegate,
    /// A whole run, or ExecuTorch's call of an operator.
    Call,
    /// Time between kernels.
    Between,
    /// Time between kernels that went into recording tensors.
    Recording,
    /// A value that no kernel made.
    #[default]
    Value,
}

/// A kernel over several runs, time between kernels, or a value that no kernel made.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct EventSummary {
    /// The name of the kernel or value.
    pub name: String,
    /// What it stands for.
    pub role: Role,
    /// In a dump of ExecuTorch's, the index of the event that encloses it.
    pub parent: Option<usize>,
    /// The index of the kernel, or of ExecuTorch's instruction.
    pub instruction: Option<usize>,
    /// The source nodes whose work it does.
    pub handles: Vec<u32>,
    /// Their operators.
    pub ops: Vec<String>,
    /// Their names.
    pub nodes: Vec<String>,
    /// Their modules, for an event of ExecuTorch's with its record.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub modules: Vec<String>,
    /// Their places in the source, as `file:line`, for such an event.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub sources: Vec<String>,
    /// The handles among which totals divide its time: its products, or else all but constants.
    pub bearers: Vec<u32>,
    /// How often it ran, in the block's first run.
    pub calls: usize,
    /// Its time in each run, summed over the trips of loops. Only what the dump itself timed has
    /// these, as in ExecuTorch's Inspector; the time between kernels has just percentiles.
    pub raw_ms: Vec<f64>,
    /// The 10th percentile of those times.
    pub p10_ms: Option<f64>,
    /// Their median.
    pub p50_ms: Option<f64>,
    /// Their 90th percentile.
    pub p90_ms: Option<f64>,
    /// The median of its time less that of the events that it encloses.
    pub own_ms: Option<f64>,
    /// Its own time over that of all events. Recording is left out of both.
    pub share: Option<f64>,
    /// What a kernel does and how fast, if the dump says.
    #[serde(flatten)]
    pub work: WorkSummary,
    /// What slows it down, in words.
    pub notes: Vec<String>,
    /// What it computed.
    pub tensors: Vec<TensorSummary>,
}

/// A kernel's work in one run, summed over the trips of loops; of several runs, the median.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct WorkSummary {
    /// How it computes.
    pub algorithm: Option<String>,
    /// The types of what it reads, such as `f32[128,384]`, when it first ran.
    pub inputs: Vec<String>,
    /// The types of what it writes.
    pub outputs: Vec<String>,
    /// Whether it had other shapes in other trips or runs.
    pub shapes_vary: bool,
    /// Operations: two for each term of a product, and one for any other on one element.
    pub flops: Option<u64>,
    /// What it must read and write, each element counted once.
    pub bytes: Option<u64>,
    /// Billions of operations in a second.
    pub gflops: Option<f64>,
    /// Gigabytes in a second.
    pub gbps: Option<f64>,
    /// `gflops` as a share of the machine's peak.
    pub of_compute: Option<f64>,
    /// `gbps` as a share of the machine's peak.
    pub of_memory: Option<f64>,
}

impl WorkSummary {
    /// How near it comes to the nearer limit.
    pub(crate) fn efficiency(&self) -> Option<f64> {
        Some(self.of_compute?.max(self.of_memory?))
    }
}

/// A tensor in a dump.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct TensorSummary {
    /// The value's name, with `@N` for its trip in each loop around it.
    pub name: String,
    /// The node that outputs it.
    pub handle: Option<u32>,
    /// The type of its elements.
    pub dtype: DType,
    /// The size of each axis.
    pub shape: Vec<usize>,
    /// `exact` or `recomputed`.
    pub location: &'static str,
    /// Whether its bytes are missing because the debug buffer was full.
    pub left_out: bool,
    /// `None` if it was left out.
    #[serde(flatten)]
    pub statistics: Option<Statistics>,
}

/// The time of all nodes with one operator, or in one module.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Total {
    /// The operator or the module.
    pub name: String,
    /// The sum of the kernels' medians.
    pub p50_ms: f64,
    /// The sum of their shares.
    pub share: f64,
}

/// A value that was optimized away.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct GoneValue {
    /// Its name in the model.
    pub name: String,
    /// The pass that removed it.
    pub pass: String,
    /// Why it could.
    pub reason: String,
}
