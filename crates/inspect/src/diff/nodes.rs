//! Checking each node of a recorded run, on our side and on the other.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use pellucid_etdump::{Location, Manifest};
use pellucid_ir::Op;
use pellucid_runtime::{Error, Tap};
use pellucid_source::{Handle, Node, ValueId};
use pellucid_tensor::{DType, Tensor};

use super::engine::is_random;
use super::others::{Other, interpreted};
use super::replay::{Local, Replay};
use super::verdict::REFERENCE;
use super::{Against, Comparison, DiffOptions, Row, Side, Step, Steps, Unchecked};
use super::{amplifiers, function_body, outputs};
use crate::store::{Key, Store};
use crate::subject::Subject;
use crate::tolerance::quantizes;
use crate::values::label;
use crate::{Case, Gap, Inspector, Progress, Result, text};

/// How often progress is told while the other side's thread is waited for.
const HEARTBEAT: Duration = Duration::from_millis(100);

/// A comparison, and what experiments on it need.
pub struct Compared {
    pub comparison: Comparison,
    /// The model's outputs: ours, and those that the other side has.
    pub ours: Vec<Tensor>,
    pub theirs: Vec<Option<Tensor>>,
    /// The other side's values of the amplifiers.
    pub pins: Vec<(ValueId, Tensor)>,
}

/// How far one of our values is from the other side's.
pub struct Measure {
    pub gap: Gap,
    pub dtype: DType,
    /// Whether the other side has it. If not, the reference made it from what that side has.
    pub given: bool,
    /// Whether it is within the tolerance for one node, and within that for many.
    close: bool,
    near: bool,
}

pub type Measures = HashMap<Key, Measure>;

/// What the other side's thread finds.
struct Examined {
    /// The values of the reference, if that is the other side.
    reference: Store,
    locals: HashMap<Key, Local>,
    measures: Measures,
}

/// What both threads work from.
pub struct Scene<'a> {
    pub case: &'a Case,
    pub steps: &'a Steps<'a>,
    pub ours: &'a Store,
    pub options: &'a DiffOptions,
    /// The values that get a row, if not all.
    chosen: Option<BTreeSet<ValueId>>,
}

impl Subject {
    /// What has to be tapped to check the values that `chosen` selects, and the outputs.
    pub(crate) fn taps_for(&self, chosen: &[Tap]) -> Result<Vec<Tap>> {
        let Some(chosen) = self.chosen(chosen)? else { return Ok(vec![Tap::All]) };
        let (model, mut tapped) = (&self.case.model, chosen.clone());
        let results: HashSet<_> = model.graph.outputs.iter().map(|port| port.value).collect();
        for node in model.nodes() {
            let made = || node.outputs.iter().flatten();
            if made().any(|id| chosen.contains(id) || results.contains(id)) {
                tapped.extend(node.dependencies());
            }
            tapped.extend(made().filter(|_| quantizes(node)));
            // Only all the values of a subgraph tell when it ran.
            let mut inner = Vec::new();
            for nested in node.subgraphs().flat_map(|graph| &graph.nodes) {
                nested.walk(&mut |nested| inner.extend(nested.outputs.iter().flatten().copied()));
            }
            if inner.iter().any(|id| chosen.contains(id)) {
                tapped.extend(inner.into_iter().chain(node.dependencies()));
            }
        }
        let made = self.plan()?.selected(&[Tap::All])?;
        Ok(vec![Tap::Values(tapped.intersection(&made).map(|id| id.0).collect())])
    }

    /// The values that some taps select; `None` if there are no taps.
    pub(crate) fn chosen(&self, taps: &[Tap]) -> Result<Option<BTreeSet<ValueId>>> {
        if taps.is_empty() {
            return Ok(None);
        }
        let chosen = self.plan()?.selected(taps)?;
        if chosen.is_empty() {
            let message = "expected a selector that matches a value, found none".into();
            return Err(Error::Setting { name: "tap".into(), message }.into());
        }
        Ok(Some(chosen))
    }

    /// Compares what [`record`](Self::record) gave.
    pub(crate) fn compare(
        &self,
        recorded: &Arc<Inspector>,
        against: &Against,
        options: &DiffOptions,
        progress: &mut dyn FnMut(Progress),
    ) -> Result<Compared> {
        let (case, (number, run)) = (&self.case, recorded.last_with_tensors()?);
        let manifest = run.manifest.clone().unwrap_or_default();
        let (mut ours, mut notes) = (Store::of_run(recorded, run), Vec::new());
        let results = outputs::of_plain_run(case, recorded, &mut ours, &mut notes)?;
        let steps = Steps::new(&case.model, &ours);
        let chosen = self.chosen(&options.taps)?;
        let scene = Scene { case, steps: &steps, ours: &ours, options, chosen };
        let other = Other::new(against, &scene, run, progress)?;

        let (mut locals, block, mut examined) = thread::scope(|scope| -> Result<_> {
            let (sender, receiver) = mpsc::channel();
            let (scene, theirs) = (&scene, other.as_ref().map(|other| &other.values));
            scope.spawn(move || drop(sender.send(scene.examine(theirs))));
            let locals = scene.check_ours(&manifest, progress)?;
            let block = recorded.block(number, &[0], true)?;
            loop {
                progress(Progress::new("checking the other side", 0, 1));
                match receiver.recv_timeout(HEARTBEAT) {
                    Ok(examined) => return Ok((locals, block, examined?)),
                    Err(mpsc::RecvTimeoutError::Timeout) => {}
                    Err(lost) => return Err(Error::Internal(lost.to_string()).into()),
                }
            }
        })?;

        let hosts = host_nodes(&self.plan()?.program().graph);
        let (mut rows, mut faulty, mut first_drift) = (Vec::new(), HashSet::new(), None);
        for (Step { node, .. }, key) in steps.values().filter(|(_, key)| scene.has_row(key)) {
            let measure = examined.measures.get(&key).filter(|measure| measure.given);
            let both = [locals.remove(&key), examined.locals.remove(&key)];
            let (side, local) = worse(both).unzip();
            let handles = local.as_ref().map_or(vec![node.handle.0], |local| local.handles.clone());
            let name = label(&case.model[key.0].name, &key.1);
            let mut row = Row::new(name, handles, &manifest, Some(key.0.0));
            row.iteration.clone_from(&key.1);
            row.other = measure.map(|_| row.value.clone());
            row.accumulated = measure.map(|measure| measure.gap.clone());
            row.diverges = match &local {
                // A fault that both sides share is no difference between them.
                Some(local) => !local.right && measure.is_none_or(|measure| !measure.close),
                None => measure.is_some_and(|measure| !measure.near),
            };
            row.at_fault = side.filter(|_| row.diverges);
            row.local = local.map(|local| local.gap);
            let shared = shared_code(node, &hosts);
            row.shares_code = shared.is_some();
            row.unchecked = shared.filter(|_| other.is_none() || measure.is_none());
            if other.as_ref().is_some_and(|other| !other.complete(&mut row, &key, &manifest)) {
                continue;
            }
            if !options.tolerance.is_default() && measure.is_some_and(|measure| !measure.close) {
                first_drift.get_or_insert(rows.len());
            }
            faulty.extend(row.diverges.then_some(key));
            rows.push(row);
        }
        // A tolerance that the user set also binds the error that many nodes add up to.
        if let Some(first) = first_drift.filter(|_| faulty.is_empty()) {
            rows[first].diverges = true;
        }

        let values = other.as_ref().map_or(&examined.reference, |other| &other.values);
        let ports = case.model.graph.outputs.iter().enumerate();
        let theirs = ports.map(|(position, port)| {
            let apart = other.as_ref().and_then(|other| other.outputs.get(&position).cloned());
            apart.or_else(|| values.get(&(port.value, Vec::new())))
        });
        let theirs: Vec<_> = theirs.collect();
        let measures = &examined.measures;
        let outputs =
            scene.judge_outputs(&results, &theirs, measures, faulty.is_empty(), progress)?;
        let (amplifiers, pins) = amplifiers::find(&scene, measures, &outputs, &faulty);
        let pins = pins.into_iter().filter_map(|id| Some((id, values.get(&(id, Vec::new()))?)));
        let pins = pins.collect();
        ours.check()?;
        values.check()?;
        case.interrupt.check()?;

        let against = other.as_ref().map_or(REFERENCE, |other| other.name);
        let mut comparison = Comparison::new(rows, outputs, block, against);
        let differs = |key: &Key| measures.get(key).is_some_and(|m| m.given && !m.close);
        let redrawn = steps.values().find(|(step, key)| is_random(step.node) && differs(key));
        if let Some(node) = redrawn.and_then(|(step, _)| manifest.node(step.node.handle.0)) {
            notes
                .push(format!("The other side drew other random numbers at {}.", text::node(node)));
        }
        notes.extend(other.into_iter().flat_map(|other| other.notes));
        (comparison.amplifiers, comparison.notes) = (amplifiers, notes);
        comparison.conclude();
        Ok(Compared { comparison, ours: results, theirs, pins })
    }
}

impl Scene<'_> {
    fn has_row(&self, key: &Key) -> bool {
        self.ours.contains(key) && self.chosen.as_ref().is_none_or(|ids| ids.contains(&key.0))
    }

    /// The indices of the steps that are checked.
    fn checked_steps(&self) -> impl Iterator<Item = usize> {
        let is_checked =
            |step: &Step| self.chosen.is_none() || step.made().any(|k| self.has_row(&k));
        (0..self.steps.all.len()).filter(move |&index| is_checked(&self.steps.all[index]))
    }

    fn check_ours(
        &self,
        manifest: &Manifest,
        progress: &mut dyn FnMut(Progress),
    ) -> Result<HashMap<Key, Local>> {
        let is_exact =
            |id: ValueId| manifest.value(id.0).is_none_or(|v| v.location == Location::Exact);
        let (mut replay, mut locals) = (Replay::new(self, self.ours, &is_exact), HashMap::new());
        for index in self.checked_steps() {
            self.case.interrupt.check()?;
            progress(Progress::new("checking each node", index, self.steps.all.len()));
            locals.extend(replay.check(index));
        }
        replay.finish().map(|()| locals)
    }

    /// Checks the other side's nodes, or with no other side runs the reference, and measures how
    /// far each value is from ours.
    fn examine(&self, theirs: Option<&Store>) -> Result<Examined> {
        let reference = match theirs {
            Some(_) => Store::default(),
            None => interpreted(self.case, |key| self.ours.contains(key), &mut |_| {})?,
        };
        let values = theirs.unwrap_or(&reference);
        let (mut locals, mut measures) = (HashMap::new(), Measures::new());
        let mut replay = Replay::new(self, values, &|_| true);
        let checked: HashSet<_> = self.checked_steps().collect();
        for (index, step) in self.steps.all.iter().enumerate() {
            self.case.interrupt.check()?;
            if theirs.is_some() && checked.contains(&index) {
                // Another engine's draws are as right as ours.
                locals.extend(replay.check(index).into_iter().filter(|_| !is_random(step.node)));
            }
            for key in step.made().filter(|key| self.ours.contains(key)) {
                if let Some((expected, found)) = replay.value(&key).zip(self.ours.get(&key)) {
                    let measure = self.measure(&expected, &found, values.contains(&key));
                    measures.insert(key, measure);
                }
            }
        }
        replay.finish()?;
        Ok(Examined { reference, locals, measures })
    }

    fn measure(&self, expected: &Tensor, found: &Tensor, given: bool) -> Measure {
        let (pair, dtype) = ([expected.view(), found.view()], found.dtype());
        let DiffOptions { tolerance, metrics, .. } = self.options;
        let gap = Gap::with_metrics(pair[0], pair[1], metrics);
        let close = tolerance.local(dtype).covers(&gap, pair);
        let near = close || tolerance.accumulated(dtype).covers(&gap, pair);
        Measure { gap, dtype, given, close, near }
    }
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

/// The nodes for which the compiled model calls an operator of the reference's.
fn host_nodes(graph: &pellucid_ir::Graph) -> HashSet<Handle> {
    let mut hosts = HashSet::new();
    for op in graph.ids().map(|id| &graph[id].op) {
        if let Op::Host(host) = op {
            hosts.insert(host.node.handle);
        }
        hosts.extend(op.subgraphs().iter().flat_map(host_nodes));
    }
    hosts
}

fn shared_code(node: &Node, hosts: &HashSet<Handle>) -> Option<Unchecked> {
    let is_spelled_out = node.expansion.is_some() && function_body(node).is_none();
    let host = hosts.contains(&node.handle).then_some(Unchecked::Host);
    host.or(is_spelled_out.then_some(Unchecked::Expansion))
}
