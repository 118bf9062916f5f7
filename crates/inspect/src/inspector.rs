//! Reads a dump, and sums up the runs that are alike.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use itertools::Itertools;
use pellucid_etdump::manifest::{Kernel, Node};
use pellucid_etdump::{Dump, DumpError, Event, Location, Manifest, RUN_EVENT, Run, StoredTensor};
use pellucid_tensor::Tensor;
use pellucid_tensor::files::FileKind;
use xxhash_rust::xxh3::Xxh3Default;

use crate::values::{label, labelled};
use crate::{
    Block, EtRecord, EventSummary, GoneValue, InspectError, Role, Statistics, Summary,
    TensorSummary, bottlenecks, diff, etrecord, handles, times, work,
};

/// A fused kernel's time goes to these operators, if it has any; else evenly to all.
const HEAVY: &[&str] = &["conv", "matmul", "gemm", "linear", "addmm", "attention", "lstm", "gru"];

/// Reads a dump, with no model at hand.
#[derive(Debug)]
pub struct Inspector {
    dump: Dump,
    only: Option<usize>,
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

    /// Whether a file starts as a dump does.
    pub fn is_dump(path: impl AsRef<Path>) -> bool {
        diff::kind(path.as_ref()) == Some(FileKind::Dump)
    }

    /// Opens a dump whose tensors' bytes are in `buffer`.
    pub fn open_with_buffer(
        path: impl AsRef<Path>,
        buffer: impl AsRef<Path>,
    ) -> Result<Self, InspectError> {
        Ok(Self::open(path)?.dump.with_buffer_file(buffer)?.into())
    }

    /// Whether ExecuTorch wrote it.
    pub fn is_of_executorch(&self) -> bool {
        self.dump.runs().iter().any(|run| run.manifest.is_none())
    }

    /// Gives a dump of ExecuTorch's the handles, names and source lines of its program.
    pub fn with_record(mut self, record: &EtRecord) -> Result<Self, InspectError> {
        record.annotate(self.dump.runs_mut()).map(|()| self)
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
        let manifest = self.runs().rev().find_map(|(_, run)| run.model());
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
        let manifest = first.model().map(Arc::as_ref);
        let (mut events, mut positions) = (Vec::new(), HashMap::new());
        for event in first.events.iter().filter(|event| with_tensors || event.span.is_some()) {
            let position = *positions.entry(identity(event)).or_insert_with(|| {
                events.push(describe(event, first));
                events.len() - 1
            });
            for stored in event.tensors.iter().filter(|_| with_tensors) {
                events[position].tensors.push(self.tensor(stored, &event.iteration, manifest)?);
            }
        }

        let runs = runs.iter().map(|&number| &self.dump.runs()[number]).collect_vec();
        let position = |event: &Event| positions.get(&identity(event)).copied();
        let p50_ms = times::account(&mut events, &runs, position);
        work::measure(&mut events, &runs, position);

        let own_ms = |roles: &[Role]| {
            let chosen = events.iter().filter(|event| roles.contains(&event.role));
            chosen.filter_map(|event| event.own_ms).reduce(|sum, ms| sum + ms)
        };
        let outputs = first.outputs.iter().filter(|_| with_tensors);
        let mut block = Block {
            name: first.name.clone(),
            runs: runs.len(),
            first_run,
            p50_ms,
            kernels_ms: own_ms(&[Role::Kernel, Role::Delegate]),
            between_ms: own_ms(&[Role::Between, Role::Call]).unwrap_or(0.0),
            recording_ms: own_ms(&[Role::Recording]).unwrap_or(0.0),
            peaks: first.profile.as_ref().map(|profile| profile.peaks),
            findings: Vec::new(),
            events,
            outputs: outputs.map(|stored| self.tensor(stored, &[], manifest)).try_collect()?,
            operators: Vec::new(),
            modules: Vec::new(),
            module_tree: Vec::new(),
            gone: manifest.map(gone).unwrap_or_default(),
            manifest: first.model().cloned(),
            is_foreign: first.manifest.is_none(),
            profile: first.profile.clone(),
        };
        block.add_totals();
        bottlenecks::explain(&mut block);
        Ok(block)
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
pub(crate) fn describe(event: &Event, run: &Run) -> EventSummary {
    let (name, instruction) = (event.name.clone(), event.instruction);
    let Some(manifest) = &run.manifest else {
        return etrecord::describe(event, run.exported.as_deref());
    };
    let made_by = |tensor: &StoredTensor| manifest.value(tensor.value?)?.handle;
    let handles = match kernel(event, manifest) {
        Some(kernel) => kernel.handles.clone(),
        None => event.tensors.iter().filter_map(made_by).collect(),
    };
    let role = match event.span {
        None => Role::Value,
        Some(_) if instruction.is_none() && name == RUN_EVENT => Role::Call,
        Some(_) => Role::Kernel,
    };
    EventSummary { name, role, instruction, ..of_nodes(handles, manifest) }
}

/// An event that does the work of these nodes.
pub(crate) fn of_nodes(handles: Vec<u32>, manifest: &Manifest) -> EventSummary {
    let nodes = handles.iter().filter_map(|&handle| Some(manifest.node(handle)?.name.clone()));
    EventSummary {
        ops: handles::operators(manifest, &handles),
        nodes: nodes.collect(),
        bearers: bearers(&handles, manifest).iter().map(|node| node.handle).collect(),
        handles,
        ..EventSummary::default()
    }
}

/// The nodes with these handles, without the constants among them.
pub(crate) fn workers<'a>(handles: &[u32], manifest: &'a Manifest) -> Vec<&'a Node> {
    let nodes = handles.iter().filter_map(|&handle| manifest.node(handle));
    preferring(nodes.collect(), |node| node.op != "Constant")
}

/// The nodes that a kernel's time is put down to.
pub(crate) fn bearers<'a>(handles: &[u32], manifest: &'a Manifest) -> Vec<&'a Node> {
    let is_heavy = |node: &&Node| {
        // QuantizeLinear and DequantizeLinear are no linear layers.
        let op = node.op.to_lowercase();
        HEAVY.iter().any(|heavy| op.contains(heavy)) && !op.contains("quantizelinear")
    };
    preferring(workers(handles, manifest), is_heavy)
}

/// The nodes that are `wanted`, or all if none is.
fn preferring(nodes: Vec<&Node>, wanted: impl Fn(&&Node) -> bool) -> Vec<&Node> {
    if nodes.iter().any(&wanted) { nodes.into_iter().filter(wanted).collect() } else { nodes }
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
