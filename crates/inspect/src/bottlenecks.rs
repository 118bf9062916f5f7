//! Why a run is slow, in words.

use std::collections::{BTreeMap, HashMap};

use itertools::Itertools;
use pellucid_etdump::manifest::Backend;
use pellucid_etdump::profile::{Class, Declined, Method};
use pellucid_tensor::DType;
use serde::Serialize;

use crate::text::{counted, node, number, percent};
use crate::times::CONTROL;
use crate::{Block, EventSummary, Role};

/// A kernel is far below a limit of which it reaches less than this share.
const FAR_BELOW: f64 = 0.25;

/// A call that takes less is mostly the cost of beginning and ending it.
const BRIEF_MS: f64 = 0.002;

/// The share of a tensor's elements from which subnormals are worth telling.
const MANY_SUBNORMALS: f64 = 0.01;

/// A finding has at least this share of the run at stake.
const LEAST_SHARE: f64 = 0.02;

const MOST_FINDINGS: usize = 5;

/// The passes that make one kernel of a pattern of nodes. The others that fuse end in `-fusion`.
const PATTERNS: &[&str] = &["attention", "gelu", "layer-norm", "rms-norm", "silu"];

/// A kind of reason why time is lost.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Cause {
    /// An operator has no compiled kernel.
    Host,
    /// Weights cannot be packed ahead of the run.
    VaryingWeights,
    /// Elements are moved, and nothing is computed.
    Copy,
    /// The operands hold subnormal numbers.
    Subnormals,
    /// A pass did not fuse some nodes.
    DeclinedFusion,
    /// A kernel is far below both of the machine's limits, for none of the reasons above.
    BelowLimits,
    /// Kernels have too little to do.
    SmallKernels,
    /// Values are passed into, around and out of a loop or a branch.
    ControlFlow,
    /// Sizes are evaluated, memory is allocated and kernels are called.
    BetweenKernels,
}

/// One cause of slowness, over all the events that it explains.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Bottleneck {
    /// Its kind.
    pub cause: Cause,
    /// The costliest of those events by name, and its note.
    pub text: String,
    /// The most that removing the cause could save of a run.
    pub ms: f64,
    /// That time as a share, like an event's.
    pub share: f64,
    /// Indices of the block's events, the costliest first.
    pub events: Vec<usize>,
}

/// One cause, in one event.
struct Note {
    cause: Cause,
    /// Notes of one cause and one topic make one finding.
    topic: String,
    text: String,
    ms: f64,
}

/// Gives the block's events their notes, and the block its findings.
pub(crate) fn explain(block: &mut Block) {
    let clues = Clues::new(block);
    let notes = block.events.iter().map(|event| clues.notes(event)).collect_vec();
    // An event's time is at stake once, under its costliest cause.
    let mut groups = BTreeMap::<_, Vec<(usize, &Note)>>::new();
    for (at, note) in notes.iter().enumerate().filter_map(|(at, notes)| Some((at, notes.first()?)))
    {
        groups.entry((note.cause, &note.topic)).or_default().push((at, note));
    }
    let findings = groups.into_values().map(|group| finding(block, group));
    let findings = findings.filter(|found| found.share >= LEAST_SHARE);
    let mut findings = findings.sorted_by(|a, b| b.ms.total_cmp(&a.ms)).collect_vec();

    // Every run has brief kernels and time between them, which is worth a note only if it adds up.
    let mut matters = vec![false; notes.len()];
    findings.iter().flat_map(|found| &found.events).for_each(|&at| matters[at] = true);
    for ((event, notes), matters) in block.events.iter_mut().zip(notes).zip(matters) {
        let told = notes.into_iter().filter(|note| matters || note.cause <= Cause::BelowLimits);
        event.notes = told.map(|note| note.text).collect();
    }
    findings.truncate(MOST_FINDINGS);
    block.findings = findings;
}

fn finding(block: &Block, mut group: Vec<(usize, &Note)>) -> Bottleneck {
    group.sort_by(|a, b| b.1.ms.total_cmp(&a.1.ms));
    let (worst, note) = (&block.events[group[0].0], group[0].1);
    let bearer = worst.bearers.first().and_then(|&handle| block.manifest.as_ref()?.node(handle));
    let subject = match (bearer, worst.instruction) {
        (Some(bearer), _) => node(bearer),
        (None, Some(index)) => format!("Kernel {index}"),
        (None, None) => "The run".to_owned(),
    };
    let others = match group.len() - 1 {
        0 => String::new(),
        count => format!(" The same goes for {}.", counted(count, "other kernel")),
    };
    let ms = group.iter().map(|(_, note)| note.ms).sum();
    Bottleneck {
        cause: note.cause,
        text: format!("{subject} {}.{others}", note.text),
        ms,
        share: block.share(ms),
        events: group.iter().map(|&(at, _)| at).collect(),
    }
}

/// The node whose kernel a fusion would have done away with. An attention ends in a product, which
/// would remain, and the softmax before it would not.
fn left_apart(declined: &Declined, block: &Block) -> Option<u32> {
    let manifest = block.manifest.as_ref()?;
    match &*declined.pass {
        "attention" => manifest.value(*manifest.node(declined.handle)?.inputs.first()?)?.handle,
        _ => Some(declined.handle),
    }
}

/// What a block knows besides its events, by handle.
struct Clues<'a> {
    block: &'a Block,
    declined: HashMap<u32, Vec<&'a Declined>>,
    /// The greatest share of subnormals in a recorded `f32` or `f64` value of each node.
    subnormals: HashMap<u32, f64>,
}

impl<'a> Clues<'a> {
    fn new(block: &'a Block) -> Self {
        let declined = block.profile.iter().flat_map(|profile| &profile.declined);
        let fusions =
            declined.filter(|d| PATTERNS.contains(&&*d.pass) || d.pass.ends_with("-fusion"));
        let declined =
            fusions.filter_map(|declined| Some((left_apart(declined, block)?, declined)));
        let tensors = block.events.iter().flat_map(|event| &event.tensors);
        // Halves are widened before any arithmetic, and then they are normal.
        let subnormals = tensors.filter(|t| t.dtype != DType::F16).filter_map(|tensor| {
            let len = tensor.shape.iter().fold(1.0, |len, &size| len * size as f64).max(1.0);
            Some((tensor.handle?, tensor.statistics.as_ref()?.subnormals as f64 / len))
        });
        Self {
            block,
            declined: declined.into_group_map(),
            subnormals: subnormals.into_grouping_map().max_by(|_, a, b| a.total_cmp(b)),
        }
    }

    /// The costliest first. Each text follows the name of a node.
    fn notes(&self, event: &EventSummary) -> Vec<Note> {
        let ms = event.own_ms.unwrap_or(0.0);
        let whole = |cause, text: &str| {
            let topic = event.ops.join("+");
            vec![Note { cause, topic, text: text.to_owned(), ms }]
        };
        let kernel = event.instruction.and_then(|at| self.block.manifest.as_ref()?.kernels.get(at));
        let method = event.instruction.and_then(|at| self.block.profile.as_ref()?.methods.get(at));
        match (event.role, method) {
            (Role::Between, _) if event.name == CONTROL => whole(
                Cause::ControlFlow,
                "spends time between kernels, copying values into, around and out of a loop or a \
                 branch",
            ),
            (Role::Between, _) => whole(
                Cause::BetweenKernels,
                "spends time between kernels, on sizes, memory, calls and reading the clock",
            ),
            (Role::Kernel, _) if kernel.is_some_and(|k| k.backend == Backend::Host) => whole(
                Cause::Host,
                "is a Host operator: it has no compiled kernel, and runs as plain code on copies \
                 of its inputs",
            ),
            (Role::Kernel, Some(method)) => self.kernel_notes(event, method, ms),
            _ => Vec::new(),
        }
    }

    fn kernel_notes(&self, event: &EventSummary, method: &Method, ms: f64) -> Vec<Note> {
        let (work, mut notes) = (&event.work, Vec::new());
        let efficiency = work.efficiency().unwrap_or(1.0).min(1.0);
        let lost = ms * (1.0 - efficiency);
        let note = |cause, text: String, ms| Note { cause, topic: String::new(), text, ms };
        if method.class == Class::Copy {
            let megabytes = number(work.bytes.unwrap_or(0) as f64 / 1e6);
            let text = format!("is a copy or a change of layout, which moves {megabytes} MB");
            return vec![note(Cause::Copy, text, ms)];
        }
        if method.varying_weights {
            let text =
                "has weights that are not constant, so they cannot be packed ahead of the run";
            notes.push(note(Cause::VaryingWeights, text.to_owned(), lost));
        }
        if let Some(text) = self.subnormals(event, method) {
            // Some CPUs take no longer for them.
            let slowed = efficiency < 2.0 * FAR_BELOW;
            notes.push(note(Cause::Subnormals, text, if slowed { lost } else { 0.0 }));
        }
        if notes.is_empty() && efficiency < FAR_BELOW {
            notes.extend(Self::below_limits(event, lost));
        }
        // A pass over memory is what a copy costs, and what fusing two kernels saves.
        let traffic = ms * work.of_memory.unwrap_or(0.0).min(1.0);
        if method.copies_operand {
            let text = "begins with a copy of an operand, for a change of layout".to_owned();
            notes.push(note(Cause::Copy, text, traffic.min(lost)));
        }
        let declined =
            event.handles.iter().filter_map(|handle| self.declined.get(handle)).flatten();
        let declined = declined.filter(|declined| self.stayed_apart(declined, event));
        for declined in declined.filter(|_| method.class == Class::Other).unique_by(|d| &d.pass) {
            let Declined { pass, reason, .. } = declined;
            let text = format!("was not fused: the pass {pass} declined, because {reason}");
            let stake = if PATTERNS.contains(&&**pass) { ms } else { traffic };
            notes.push(Note { topic: text.clone(), ..note(Cause::DeclinedFusion, text, stake) });
        }
        notes.sort_by(|a, b| b.ms.total_cmp(&a.ms));
        notes
    }

    /// Where one pass declined to fuse a node with those that it reads, a later one may have done so.
    fn stayed_apart(&self, declined: &Declined, event: &EventSummary) -> bool {
        let Some(manifest) = &self.block.manifest else { return false };
        let inputs = manifest.node(declined.handle).into_iter().flat_map(|node| &node.inputs);
        let mut makers = inputs.filter_map(|&id| manifest.node(manifest.value(id)?.handle?));
        PATTERNS.contains(&&*declined.pass)
            || makers.any(|maker| maker.op != "Constant" && !event.handles.contains(&maker.handle))
    }

    fn subnormals(&self, event: &EventSummary, method: &Method) -> Option<String> {
        let manifest = self.block.manifest.as_ref()?;
        let nodes = event.handles.iter().filter_map(|&handle| manifest.node(handle));
        let makers =
            nodes.flat_map(|node| &node.inputs).filter_map(|&id| manifest.value(id)?.handle);
        let values =
            makers.chain(event.handles.iter().copied()).flat_map(|h| self.subnormals.get(&h));
        let shares = [
            (method.subnormal_weights, "its weights"),
            (values.copied().fold(0.0, f64::max), "a value"),
        ];
        let (share, what) = shares.into_iter().find(|(share, _)| *share >= MANY_SUBNORMALS)?;
        Some(format!("has subnormals in {} of {what}, which slows many CPUs", percent(share)))
    }

    fn below_limits(event: &EventSummary, ms: f64) -> Option<Note> {
        let work = &event.work;
        if event.own_ms? < BRIEF_MS * event.calls as f64 {
            let text = "has too little work in a call to come near either limit".to_owned();
            return Some(Note { cause: Cause::SmallKernels, topic: String::new(), text, ms });
        }
        let topic = work.algorithm.clone()?;
        let text = format!(
            "is far below both limits: {:.1} GFLOP/s is {} of this machine's arithmetic, and {:.1} \
             GB/s is {} of its memory ({topic}, on {})",
            work.gflops?,
            percent(work.of_compute?),
            work.gbps?,
            percent(work.of_memory?),
            work.inputs.iter().take(2).join(" and "),
        );
        Some(Note { cause: Cause::BelowLimits, topic, text, ms })
    }
}
