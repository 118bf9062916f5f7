//! A dump in summary: times over runs, totals, and the statistics of tensors.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::sync::Arc;

use itertools::Itertools;
use pellucid_etdump::manifest::{Kernel, Node};
use pellucid_etdump::{
    Dump, DumpError, Event, Location, Manifest, Overflow, RUN_EVENT, Run, StoredTensor,
};
use pellucid_tensor::{DType, Tensor};
use serde::Serialize;
use xxhash_rust::xxh3::Xxh3Default;

use crate::values::{label, labelled};
use crate::{InspectError, Statistics, handles};

/// A fused kernel's time goes to these operators, if it has any; else evenly to all.
const HEAVY: &[&str] = &["conv", "matmul", "gemm", "linear", "addmm", "attention", "lstm", "gru"];

/// Reads a dump, with no model at hand.
#[derive(Debug)]
pub struct Inspector {
    dump: Dump,
    only: Option<usize>,
}

/// All that a dump holds, in summary. Its JSON is that of `pellucid inspect --json`.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Summary {
    /// In the order of their first runs.
    pub blocks: Vec<Block>,
    /// What was left out, if the debug buffer was full.
    pub overflow: Option<Overflow>,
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
    /// The sum of the kernels' medians, which leaves out the time that storing tensors took. A dump
    /// of ExecuTorch's has none.
    pub kernels_ms: Option<f64>,
    /// In the order of the run.
    pub events: Vec<EventSummary>,
    /// The model's outputs.
    pub outputs: Vec<TensorSummary>,
    /// Time by operator, largest first.
    pub operators: Vec<Total>,
    /// Time by module, largest first.
    pub modules: Vec<Total>,
    /// The values that the run has no need of.
    pub gone: Vec<GoneValue>,
    #[serde(skip)]
    pub(crate) manifest: Option<Arc<Manifest>>,
    /// Of the last run: an index into `events`, a start and a duration in milliseconds.
    #[serde(skip)]
    pub(crate) timeline: Vec<(usize, f64, f64)>,
}

/// A kernel over several runs, or a value that no kernel made.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct EventSummary {
    /// The name of the kernel or value.
    pub name: String,
    /// The index of the kernel, or of ExecuTorch's instruction.
    pub instruction: Option<usize>,
    /// The source nodes whose work it does.
    pub handles: Vec<u32>,
    /// Their operators.
    pub ops: Vec<String>,
    /// Their names.
    pub nodes: Vec<String>,
    /// Its time in each run, summed over the trips of loops.
    pub raw_ms: Vec<f64>,
    /// The 10th percentile of those times.
    pub p10_ms: Option<f64>,
    /// Their median.
    pub p50_ms: Option<f64>,
    /// Their 90th percentile.
    pub p90_ms: Option<f64>,
    /// Its median over [`Block::kernels_ms`], or without that, over the median of a run.
    pub share: Option<f64>,
    /// What it computed.
    pub tensors: Vec<TensorSummary>,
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

impl From<Dump> for Inspector {
    fn from(dump: Dump) -> Self {
        Self { dump, only: None }
    }
}

impl Inspector {
    /// Opens a dump, and finds its debug buffer as [`Dump::open`] does.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, InspectError> {
        let path = path.as_ref();
        let dump = Dump::open(path).map_err(|error| match error {
            DumpError::Malformed(why) => DumpError::Malformed(format!("{path:?}: {why}")),
            error => error,
        });
        Ok(dump?.into())
    }

    /// Opens a dump whose tensors' bytes are in `buffer`.
    pub fn open_with_buffer(
        path: impl AsRef<Path>,
        buffer: impl AsRef<Path>,
    ) -> Result<Self, InspectError> {
        Ok(Self::open(path)?.dump.with_buffer_file(buffer)?.into())
    }

    /// Looks at one run only. Runs are numbered from 0.
    pub fn only_run(self, number: usize) -> Result<Self, InspectError> {
        match self.dump.runs().len() {
            found if number < found => Ok(Self { only: Some(number), ..self }),
            found => Err(InspectError::NoSuchRun { wanted: number, found }),
        }
    }

    /// The dump, event by event.
    pub fn dump(&self) -> &Dump {
        &self.dump
    }

    pub(crate) fn runs(&self) -> impl DoubleEndedIterator<Item = (usize, &Run)> {
        let runs = self.dump.runs().iter().enumerate();
        runs.filter(|(number, _)| self.only.is_none_or(|only| only == *number))
    }

    /// The last run that has tensors.
    pub(crate) fn last_with_tensors(&self) -> Result<(usize, &Run), InspectError> {
        self.runs().rfind(|(_, run)| run.tensors().next().is_some()).ok_or(InspectError::NoTensors)
    }

    /// The tensors of the last run that has any, by name, but for those that were left out.
    pub fn tensors(&self) -> Result<Vec<(String, Tensor)>, InspectError> {
        let run = self.last_with_tensors()?.1;
        // Outputs mostly repeat other tensors, but they end the buffer, so they tell a short one.
        for output in run.outputs.iter().filter(|output| !output.is_left_out()) {
            self.dump.read(output)?;
        }
        let all = labelled(run).into_iter();
        let held = all.filter(|tensor| !tensor.stored.is_left_out());
        held.map(|tensor| Ok((tensor.label, self.dump.read(tensor.stored)?))).collect()
    }

    /// The operators of the nodes with these handles, as the last run's model has them.
    pub fn operators(&self, handles: &[u32]) -> Vec<String> {
        let manifest = self.runs().rev().find_map(|(_, run)| run.manifest.as_deref());
        manifest.map_or_else(Vec::new, |manifest| handles::operators(manifest, handles))
    }

    /// Times and tensors. Every tensor is read and checked.
    pub fn summary(&self) -> Result<Summary, InspectError> {
        self.summarize(true)
    }

    /// Times alone, for which no debug buffer is needed.
    pub fn timings(&self) -> Result<Summary, InspectError> {
        self.summarize(false)
    }

    fn summarize(&self, with_tensors: bool) -> Result<Summary, InspectError> {
        let mut groups = HashMap::<_, Vec<usize>>::new();
        for (number, run) in self.runs() {
            let mut contents = Xxh3Default::new();
            for stored in run.tensors().filter(|_| with_tensors) {
                contents.update(format!("{:?}", (&stored.name, &stored.shape)).as_bytes());
                if !stored.is_left_out() {
                    contents.update(self.dump.read(stored)?.bytes());
                }
            }
            let events = run.events.iter().filter(|event| event.span.is_some());
            let events = events.map(identity).unique().collect_vec();
            let plan = run.manifest.as_ref().map(Arc::as_ptr);
            groups.entry((&run.name, plan, events, contents.digest())).or_default().push(number);
        }
        let blocks =
            groups.into_values().sorted().map(|runs| self.block(runs[0], &runs, with_tensors));
        Ok(Summary { blocks: blocks.try_collect()?, overflow: self.dump.overflow() })
    }

    /// Summarizes the events of one run, with their times in `runs`.
    pub(crate) fn block(
        &self,
        first_run: usize,
        runs: &[usize],
        with_tensors: bool,
    ) -> Result<Block, InspectError> {
        let first = &self.dump.runs()[first_run];
        let manifest = first.manifest.as_deref();
        let (mut events, mut positions) = (Vec::new(), HashMap::new());
        for event in first.events.iter().filter(|event| with_tensors || event.span.is_some()) {
            let position = *positions.entry(identity(event)).or_insert_with(|| {
                events.push(describe(event, manifest));
                events.len() - 1
            });
            for stored in event.tensors.iter().filter(|_| with_tensors) {
                events[position].tensors.push(self.tensor(stored, &event.iteration, manifest)?);
            }
        }

        let (mut timeline, mut whole) = (Vec::new(), Vec::new());
        for (count, &number) in runs.iter().enumerate() {
            timeline.clear();
            for event in &self.dump.runs()[number].events {
                let Some((span, &position)) = event.span.zip(positions.get(&identity(event)))
                else {
                    continue;
                };
                let [start, ms] = [span.start_ns, span.duration_ns].map(|ns| ns as f64 / 1e6);
                events[position].raw_ms.resize(count + 1, 0.0);
                events[position].raw_ms[count] += ms;
                timeline.push((position, start, ms));
            }
            let start = timeline.iter().map(|span| span.1).fold(f64::INFINITY, f64::min);
            whole.push(timeline.iter().map(|span| span.1 - start + span.2).fold(0.0, f64::max));
            timeline.iter_mut().for_each(|span| span.1 -= start);
        }
        let p50_ms = percentile(&whole, 0.5).unwrap_or(0.0);
        for event in &mut events {
            [event.p10_ms, event.p50_ms, event.p90_ms] =
                [0.1, 0.5, 0.9].map(|rank| percentile(&event.raw_ms, rank));
        }
        // Our runs store tensors between kernels, and ExecuTorch's events enclose each other.
        let is_kernel = |event: &EventSummary| event.name != RUN_EVENT;
        let kernels = events.iter().filter(|event| is_kernel(event)).filter_map(|e| e.p50_ms);
        let kernels_ms = manifest.map(|_| kernels.fold(0.0, |sum, ms| sum + ms));
        let total_ms = kernels_ms.unwrap_or(p50_ms);
        for event in events.iter_mut().filter(|event| is_kernel(event)) {
            event.share = event.p50_ms.map(|ms| share(ms, total_ms));
        }

        let outputs = first.outputs.iter().filter(|_| with_tensors);
        let [operators, modules] = totals(&events, manifest, total_ms);
        Ok(Block {
            name: first.name.clone(),
            runs: runs.len(),
            first_run,
            p50_ms,
            kernels_ms,
            events,
            outputs: outputs.map(|stored| self.tensor(stored, &[], manifest)).try_collect()?,
            operators,
            modules,
            gone: manifest.map(gone).unwrap_or_default(),
            manifest: first.manifest.clone(),
            timeline,
        })
    }

    fn tensor(
        &self,
        stored: &StoredTensor,
        iteration: &[usize],
        manifest: Option<&Manifest>,
    ) -> Result<TensorSummary, InspectError> {
        let value = manifest.zip(stored.value).and_then(|(manifest, id)| manifest.value(id));
        let tensor = (!stored.is_left_out()).then(|| self.dump.read(stored)).transpose()?;
        Ok(TensorSummary {
            name: label(&stored.name, iteration),
            handle: value.and_then(|value| value.handle),
            dtype: stored.dtype,
            shape: stored.shape.clone(),
            location: value.map_or(&Location::Exact, |value| &value.location).name(),
            left_out: stored.is_left_out(),
            statistics: tensor.map(|tensor| Statistics::of(tensor.view())),
        })
    }
}

/// What the executions of one kernel have in common.
fn identity(event: &Event) -> (&str, Option<usize>, Option<u32>) {
    let alone = event.tensors.first().filter(|_| event.instruction.is_none());
    (&event.name, event.instruction, alone.and_then(|tensor| tensor.value))
}

pub(crate) fn kernel<'a>(event: &Event, manifest: &'a Manifest) -> Option<&'a Kernel> {
    manifest.kernels.get(event.instruction?)
}

/// An event's names, with no times or tensors yet.
pub(crate) fn describe(event: &Event, manifest: Option<&Manifest>) -> EventSummary {
    let (name, instruction) = (event.name.clone(), event.instruction);
    let Some(manifest) = manifest else {
        // ExecuTorch's other events enclose those of its operators.
        let encloses = name.ends_with("_CALL") || name.contains("::");
        let op = name.strip_prefix("native_call_").unwrap_or(&name);
        let op = op.rsplit_once(" #").map_or(op, |(op, _)| op).to_owned();
        let ops = if encloses { Vec::new() } else { vec![op] };
        return EventSummary { name, instruction, ops, ..EventSummary::default() };
    };
    let made_by = |tensor: &StoredTensor| manifest.value(tensor.value?)?.handle;
    let handles = match kernel(event, manifest) {
        Some(kernel) => kernel.handles.clone(),
        None => event.tensors.iter().filter_map(made_by).collect(),
    };
    let ops = handles::operators(manifest, &handles);
    let nodes = handles.iter().filter_map(|&handle| Some(manifest.node(handle)?.name.clone()));
    let nodes = nodes.collect();
    EventSummary { name, instruction, handles, ops, nodes, ..EventSummary::default() }
}

/// Interpolates between neighbours, as NumPy does.
fn percentile(values: &[f64], rank: f64) -> Option<f64> {
    let sorted = values.iter().copied().sorted_by(f64::total_cmp).collect_vec();
    let at = rank * sorted.len().checked_sub(1)? as f64;
    let (low, high) = (sorted[at.floor() as usize], sorted[at.ceil() as usize]);
    Some(low + (high - low) * at.fract())
}

fn share(ms: f64, whole: f64) -> f64 {
    if whole > 0.0 { ms / whole } else { 0.0 }
}

/// The nodes with these handles, without the constants among them.
pub(crate) fn workers<'a>(handles: &[u32], manifest: &'a Manifest) -> Vec<&'a Node> {
    let nodes = handles.iter().filter_map(|&handle| manifest.node(handle));
    preferring(nodes.collect(), |node| node.op != "Constant")
}

/// The nodes that a kernel's time is put down to.
pub(crate) fn bearers<'a>(handles: &[u32], manifest: &'a Manifest) -> Vec<&'a Node> {
    let is_heavy = |node: &&Node| HEAVY.iter().any(|op| node.op.to_lowercase().contains(op));
    preferring(workers(handles, manifest), is_heavy)
}

/// The nodes that are `wanted`, or all if none is.
fn preferring(nodes: Vec<&Node>, wanted: impl Fn(&&Node) -> bool) -> Vec<&Node> {
    if nodes.iter().any(&wanted) { nodes.into_iter().filter(wanted).collect() } else { nodes }
}

/// By operator, and by module.
fn totals(events: &[EventSummary], manifest: Option<&Manifest>, whole: f64) -> [Vec<Total>; 2] {
    let [mut operators, mut modules] = [const { BTreeMap::<&str, f64>::new() }; 2];
    for event in events.iter().filter(|event| event.name != RUN_EVENT) {
        let Some(ms) = event.p50_ms else { continue };
        let nodes = manifest.map(|manifest| bearers(&event.handles, manifest)).unwrap_or_default();
        for node in &nodes {
            let part = ms / nodes.len() as f64;
            *operators.entry(&node.op).or_default() += part;
            node.module.iter().for_each(|module| *modules.entry(module).or_default() += part);
        }
        if let (None, [op]) = (manifest, &event.ops[..]) {
            *operators.entry(op).or_default() += ms;
        }
    }
    [operators, modules].map(|times| {
        let total = |(name, p50_ms): (&str, f64)| Total {
            name: name.to_owned(),
            p50_ms,
            share: share(p50_ms, whole),
        };
        times.into_iter().map(total).sorted_by(|a, b| b.p50_ms.total_cmp(&a.p50_ms)).collect()
    })
}

fn gone(manifest: &Manifest) -> Vec<GoneValue> {
    let made = manifest.values.iter().filter(|v| v.handle.is_some() && !v.name.is_empty());
    made.filter_map(|value| match value.location.clone() {
        Location::Gone { pass, reason } => {
            Some(GoneValue { name: value.name.clone(), pass, reason })
        }
        _ => None,
    })
    .collect()
}
