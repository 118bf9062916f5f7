//! Comparing every value of a run with the reference, with another engine, or with another run.

mod dumps;
mod replay;
mod steps;
mod verdict;

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::path::Path;
use std::sync::Arc;

use itertools::Itertools;
use pellucid_etdump::{Location, Manifest, Run};
use pellucid_source::{Limits, ValueId};
use pellucid_tensor::files::{self, FileKind};
use pellucid_tensor::{DType, Opener, Tensor};
use serde::Serialize;

pub use dumps::diff_dumps;
pub(crate) use steps::{Key, Steps, function_body};

use crate::text::{at_most, counted};
use crate::values::{label, labelled};
use crate::{Block, Case, Gap, InspectError, Inspector, Metric, Progress, Tolerance};
use replay::{Local, Replay};
use steps::Step;

pub(crate) type Values = HashMap<Key, Tensor>;

/// What a run is compared with.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub enum Against {
    /// The reference interpreter.
    #[default]
    Reference,
    /// Values from elsewhere, by their names in the model. Any of them may be missing.
    Values(Vec<(String, Tensor)>),
}

impl Against {
    /// The values in an `.npz` or `.safetensors` file, or in a dump.
    pub fn file(path: impl AsRef<Path>) -> Result<Self, InspectError> {
        let path = path.as_ref();
        if Opener::default()
            .open(path)
            .is_ok_and(|bytes| matches!(FileKind::of(&bytes), FileKind::Dump))
        {
            return Ok(Self::Values(Inspector::open(path)?.tensors()?));
        }
        let tensors = files::read(path, Limits::default().zip_expansion)?.into_iter();
        Ok(Self::Values(tensors.map(|(name, t)| (name.unwrap_or_default(), t)).collect()))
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
}

impl fmt::Debug for DiffOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DiffOptions").field("tolerance", &self.tolerance).finish_non_exhaustive()
    }
}

/// One of the two sides of a comparison.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Side {
    /// The run under test.
    Ours,
    /// The values that it is compared with.
    Theirs,
}

/// One value of the model, on both sides.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Row {
    /// Its name, with `@N` for its trip in each loop around it.
    pub value: String,
    /// Those trips, outermost first.
    pub iteration: Vec<usize>,
    /// The node that outputs it, last; before that, the nodes that a fault seen here could be in,
    /// because their own values could not be checked.
    pub handles: Vec<u32>,
    /// The operators of those nodes.
    pub ops: Vec<String>,
    /// The name of the node that outputs it.
    pub node: String,
    /// That node's module.
    pub module: Option<String>,
    /// `exact` or `recomputed`.
    pub location: &'static str,
    /// What this node alone adds: the gap from the reference operator on the same side's inputs.
    /// Against values from elsewhere, it is that of the side that is further off.
    pub local: Option<Gap>,
    /// The gap between the two sides.
    pub accumulated: Option<Gap>,
    /// Whether the difference arises here, and is past the tolerance.
    pub diverges: bool,
    /// The side that the reference operator disagrees with, if the value diverges.
    pub at_fault: Option<Side>,
}

impl Row {
    fn new(value: String, handles: Vec<u32>, manifest: &Manifest, id: Option<u32>) -> Self {
        let node = handles.last().and_then(|&handle| manifest.node(handle));
        let location = id.and_then(|id| manifest.value(id)).map(|value| &value.location);
        Self {
            value,
            ops: crate::handles::operators(manifest, &handles),
            node: node.map(|node| node.name.clone()).unwrap_or_default(),
            module: node.and_then(|node| node.module.clone()),
            location: location.unwrap_or(&Location::Exact).name(),
            handles,
            iteration: Vec::new(),
            local: None,
            accumulated: None,
            diverges: false,
            at_fault: None,
        }
    }
}

/// The result of a comparison. Its JSON is that of `pellucid diff --json`.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Comparison {
    /// In the order of the model.
    pub rows: Vec<Row>,
    /// The first row that diverges.
    pub first_divergence: Option<Row>,
    /// The finding in words.
    pub verdict: String,
    #[serde(skip)]
    pub(crate) block: Block,
}

impl Comparison {
    fn new(rows: Vec<Row>, block: Block, against: &str, notes: &[String]) -> Self {
        let first_divergence = rows.iter().find(|row| row.diverges).cloned();
        let notes = notes.iter().map(|note| format!("{note}\n")).join("");
        let verdict = verdict::verdict(&rows, &block, against) + &notes;
        Self { rows, first_divergence, verdict, block }
    }
}

/// The values of a run by id. An output of the model stands for the value that it is.
pub(crate) fn values_of(inspector: &Inspector, run: &Run) -> Result<Values, InspectError> {
    let outputs = run.outputs.iter().map(|stored| (&[][..], stored));
    let all = labelled(run).into_iter().map(|found| (found.iteration, found.stored)).chain(outputs);
    all.filter_map(|(iteration, stored)| Some((stored.value?, iteration, stored)))
        .map(|(id, at, stored)| Ok(((ValueId(id), at.to_vec()), inspector.dump().read(stored)?)))
        .collect()
}

/// Compares the dump of two runs of `case`: a plain one with its outputs, which gives the times,
/// then one with all values tapped.
pub fn diff(
    case: &Case,
    recorded: &Inspector,
    against: &Against,
    options: &DiffOptions,
    progress: &mut dyn FnMut(Progress),
) -> Result<Comparison, InspectError> {
    let model = &*case.model;
    let (number, run) = recorded.last_with_tensors()?;
    let manifest = run.manifest.clone().unwrap_or_default();
    let (mut ours, mut notes) = (values_of(recorded, run)?, Vec::new());
    for (key, plain) in values_of(recorded, &recorded.dump().runs()[0])? {
        // What the user gets is the plain run's.
        if ours.insert(key.clone(), plain.clone()).is_some_and(|tapped| tapped != plain) {
            notes.push(format!(
                "Tapping changed the output {:?}: that is a fault in the schedule, not in a node.",
                model[key.0].name
            ));
        }
    }
    let steps = Steps::new(model, &ours);
    let theirs = match against {
        Against::Reference => interpreted(case, progress)?,
        Against::Values(values) => {
            notes.extend(remarks(case, values, run));
            by_id(values, run, &ours)?
        }
    };

    let is_exact = |id: ValueId| manifest.value(id.0).is_none_or(|v| v.location == Location::Exact);
    let mut our_replay = Replay::new(case, &steps, &ours, &is_exact, options);
    let mut their_replay = matches!(against, Against::Values(_))
        .then(|| Replay::new(case, &steps, &theirs, &|_| true, options));
    let (mut rows, mut first_drift) = (Vec::new(), None);
    for (index, Step { node, iteration }) in steps.all.iter().enumerate() {
        case.interrupt.check()?;
        progress(Progress::new("checking each node", index, steps.all.len()));
        let mut our_locals = our_replay.step(index);
        let mut their_locals = their_replay.as_mut().map(|r| r.step(index)).unwrap_or_default();
        for &id in node.outputs.iter().flatten() {
            let key = (id, iteration.clone());
            let Some(actual) = ours.get(&key) else { continue };
            let expected = theirs.get(&key);
            let locals = [our_locals.remove(&id), their_locals.remove(&id)];
            let (side, local) = worse(locals).unzip();

            let handles = local.as_ref().map_or(vec![node.handle.0], |local| local.handles.clone());
            let mut row =
                Row::new(label(&model[id].name, iteration), handles, &manifest, Some(id.0));
            row.iteration.clone_from(iteration);
            let pair = expected.map(|expected| (expected.view(), actual.view()));
            row.accumulated = pair.map(|(a, b)| Gap::with_metrics(a, b, &options.metrics));
            let tolerance = options.tolerance;
            row.diverges = match &local {
                // A fault that both sides share is no difference between them.
                Some(local) => !local.right && pair.is_none_or(|(a, b)| !tolerance.accepts(a, b)),
                None => pair.is_some_and(|(a, b)| !tolerance.accepts_accumulated(a, b)),
            };
            if !tolerance.is_default() && pair.is_some_and(|(a, b)| !tolerance.accepts(a, b)) {
                first_drift.get_or_insert(rows.len());
            }
            row.at_fault = side.filter(|_| row.diverges);
            row.local = local.map(|local| local.gap);
            rows.push(row);
        }
    }
    // A tolerance that the user set also binds the error that many nodes add up to.
    if let Some(first) = first_drift.filter(|_| !rows.iter().any(|row| row.diverges)) {
        rows[first].diverges = true;
    }
    case.interrupt.check()?;
    let against = if their_replay.is_some() { "the other values" } else { "the reference" };
    Ok(Comparison::new(rows, recorded.block(number, &[0], true)?, against, &notes))
}

fn worse([ours, theirs]: [Option<Local>; 2]) -> Option<(Side, Local)> {
    let badness = |local: &Local| (!local.right, local.gap.relative());
    match (ours, theirs) {
        (Some(ours), Some(theirs)) if !ours.right || badness(&ours) >= badness(&theirs) => {
            Some((Side::Ours, ours))
        }
        (_, Some(theirs)) => Some((Side::Theirs, theirs)),
        (ours, None) => ours.map(|ours| (Side::Ours, ours)),
    }
}

/// The values of the reference interpreter's run.
pub(crate) fn interpreted(
    case: &Case,
    progress: &mut dyn FnMut(Progress),
) -> Result<Values, InspectError> {
    let (mut values, total) = (Values::new(), case.model.nodes().len());
    let outputs = case.interpreter().run(&case.inputs, &mut |_, id, iteration, tensor| {
        values.insert((id, iteration.to_vec()), tensor.clone());
        progress(Progress::new("running the reference", values.len(), total));
    })?;
    values
        .extend(case.model.graph.outputs.iter().map(|port| (port.value, Vec::new())).zip(outputs));
    Ok(values)
}

/// What the user should know of named values before trusting a comparison with them.
fn remarks(case: &Case, named: &[(String, Tensor)], run: &Run) -> Vec<String> {
    let mut remarks = Vec::new();
    for (port, fed) in case.model.graph.inputs.iter().zip(&case.inputs) {
        let theirs = named.iter().find(|(name, _)| *name == port.name);
        if theirs.zip(fed.as_ref()).is_some_and(|((_, theirs), ours)| theirs != ours) {
            remarks.push(format!("The other side had another input {:?}.", port.name));
        }
    }
    let labels = labelled(run).into_iter().map(|value| value.label);
    let known: HashSet<_> =
        labels.chain(case.model.values.iter().map(|v| v.name.clone())).collect();
    let unknown = named.iter().map(|(name, _)| name).filter(|name| !known.contains(*name));
    if let [first, rest @ ..] = &unknown.collect_vec()[..] {
        let count = counted(1 + rest.len(), "name");
        remarks.push(format!("Not compared: {count} that the model lacks, such as {first:?}."));
    }
    remarks
}

/// Finds named values among those of our run.
fn by_id(named: &[(String, Tensor)], run: &Run, ours: &Values) -> Result<Values, InspectError> {
    let by_name: HashMap<&str, &Tensor> = named.iter().map(|(name, t)| (&**name, t)).collect();
    let our_names = labelled(run);
    let found = our_names.iter().filter_map(|value| {
        let key = (ValueId(value.stored.value?), value.iteration.to_vec());
        let tensor = *by_name.get(&*value.label)?;
        // NumPy has no bf16, so its files hold those as f32.
        let widened = (ours.get(&key)?.dtype(), tensor.dtype()) == (DType::BF16, DType::F32);
        Some((key, if widened { tensor.cast(DType::BF16) } else { tensor.clone() }))
    });
    let values: Values = found.collect();
    if values.is_empty() {
        let ours = our_names.iter().map(|value| &value.label);
        return Err(nothing_in_common(ours, named.iter().map(|(name, _)| name)));
    }
    Ok(values)
}

fn nothing_in_common<'a>(
    ours: impl Iterator<Item = &'a String>,
    theirs: impl Iterator<Item = &'a String>,
) -> InspectError {
    let ours = at_most(4, ours.cloned().collect());
    InspectError::NothingInCommon { ours, theirs: at_most(4, theirs.cloned().collect()) }
}
