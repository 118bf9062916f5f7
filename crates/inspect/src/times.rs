//! Accounts for all of a run's time: each event's own, and what lies between kernels.

use std::collections::BTreeMap;

use itertools::{EitherOrBoth, Itertools};
use pellucid_etdump::{Event, RUN_EVENT, Run, Span};

use crate::inspector::of_nodes;
use crate::{EventSummary, Role};

pub(crate) const BETWEEN: &str = "between kernels";
pub(crate) const CONTROL: &str = "control flow";
const RECORDING: &str = "recording tensors";

/// What a run was doing between two kernels.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Pause {
    /// Passing values into, around or out of a loop or a branch, whose handle the dump may have.
    Control(Option<u32>),
    Other,
    Recording,
}

/// Gives the events their times in these runs, and adds events for the time between kernels.
/// `position` finds the summary of an event. Returns the median time of a run.
pub(crate) fn account(
    events: &mut Vec<EventSummary>,
    runs: &[&Run],
    position: impl Fn(&Event) -> Option<usize>,
) -> f64 {
    let (mut whole, mut pauses) = (Vec::new(), BTreeMap::<Pause, Vec<f64>>::new());
    for (count, run) in runs.iter().enumerate() {
        for event in &run.events {
            let Some((span, at)) = event.span.zip(position(event)) else { continue };
            events[at].raw_ms.resize(runs.len(), 0.0);
            events[at].raw_ms[count] += milliseconds(span.duration_ns);
            events[at].calls += usize::from(count == 0);
        }
        let spans = run.events.iter().filter_map(|event| event.span);
        let start = spans.clone().map(|span| span.start_ns).min().unwrap_or(0);
        let end = spans.map(end_of).max().unwrap_or(0);
        whole.push(milliseconds(end - start));
        if run.manifest.is_some() {
            for (pause, ns) in pauses_in(run, start, end).filter(|&(_, ns)| ns > 0) {
                let times = pauses.entry(pause).or_insert_with(|| vec![0.0; runs.len()]);
                times[count] += milliseconds(ns);
            }
        }
    }
    match runs.first().and_then(|run| run.manifest.as_deref()) {
        Some(manifest) => events.extend(pauses.into_iter().map(|(pause, raw_ms)| {
            let (name, role, handle) = match pause {
                Pause::Control(handle) => (CONTROL, Role::Between, handle),
                Pause::Other => (BETWEEN, Role::Between, None),
                Pause::Recording => (RECORDING, Role::Recording, None),
            };
            let nodes = of_nodes(handle.into_iter().collect(), manifest);
            EventSummary { name: name.to_owned(), role, raw_ms, ..nodes }
        })),
        None => nest(events),
    }
    summarize(events, runs.iter().all(|run| run.manifest.is_some()));
    percentile(&whole, 0.5).unwrap_or(0.0)
}

/// The nanoseconds before each kernel of one of our own runs, and after the last.
fn pauses_in(run: &Run, start: u64, end: u64) -> impl Iterator<Item = (Pause, u64)> {
    let (mut clock, mut previous, mut recorded) = (start, None, false);
    let events = run.events.iter().filter(|e| e.instruction.is_some() || e.name != RUN_EVENT);
    events.map(Some).chain([None]).filter_map(move |next| {
        let (from, to) = match next.map(|event| event.span) {
            Some(Some(span)) => (span.start_ns, end_of(span)),
            Some(None) => {
                recorded = true;
                return None;
            }
            None => (end, end),
        };
        let pause = if recorded { Pause::Recording } else { crossing(run, [previous, next]) };
        let ns = from.saturating_sub(clock);
        (clock, previous) = (to, next);
        recorded = next.is_some_and(|kernel| !kernel.tensors.is_empty());
        Some((pause, ns))
    })
}

/// Whether a run enters, repeats or leaves a subgraph from one kernel to the next.
fn crossing(run: &Run, kernels: [Option<&Event>; 2]) -> Pause {
    let method = |kernel: Option<&Event>| run.profile.as_ref()?.methods.get(kernel?.instruction?);
    let [from, to] = kernels.map(|kernel| method(kernel).map_or(&[][..], |method| &method.within));
    let differing = from.iter().zip_longest(to).find_map(|pair| match pair {
        EitherOrBoth::Both(left, entered) if left == entered => None,
        pair => Some(*pair.into_left()),
    });
    let [before, after] = kernels.map(|kernel| kernel.map_or(&[][..], |event| &event.iteration));
    match differing {
        Some(handle) => Pause::Control(Some(handle)),
        None if before != after => Pause::Control(from.last().copied()),
        None => Pause::Other,
    }
}

/// ExecuTorch writes an event when it ends, so each comes before the calls that enclose it. Those
/// of an instruction have its number; the clocks of delegates are too coarse to tell by.
fn nest(events: &mut [EventSummary]) {
    let (mut method, mut instruction) = (None, None::<usize>);
    for at in (0..events.len()).rev() {
        let call = instruction.filter(|&call| events[call].instruction == events[at].instruction);
        let event = &mut events[at];
        match event.role {
            Role::Kernel => event.parent = call.or(method),
            Role::Call if event.name.contains("::") => {
                // Loading a method encloses its `init`, and nothing else encloses a method.
                event.parent = method.filter(|_| event.name == "Method::init");
                (method, instruction) = (Some(at), None);
            }
            Role::Call | Role::Delegate => (event.parent, instruction) = (method, Some(at)),
            _ => {}
        }
    }
}

/// With `paused`, the time between kernels has events of its own, and a run has none left.
fn summarize(events: &mut [EventSummary], paused: bool) {
    let mut own = events.iter().map(|event| event.raw_ms.clone()).collect_vec();
    for (event, parent) in events.iter().filter_map(|event| Some((event, event.parent?))) {
        own[parent].iter_mut().zip(&event.raw_ms).for_each(|(own, ms)| *own = (*own - ms).max(0.0));
    }
    for (event, own) in events.iter_mut().zip(own) {
        [event.p10_ms, event.p50_ms, event.p90_ms] =
            [0.1, 0.5, 0.9].map(|rank| percentile(&event.raw_ms, rank));
        event.own_ms = percentile(&own, 0.5).filter(|_| !(paused && event.role == Role::Call));
        if matches!(event.role, Role::Between | Role::Recording) {
            event.raw_ms.clear();
        }
    }
}

/// Interpolates between neighbours, as NumPy does.
pub(crate) fn percentile(values: &[f64], rank: f64) -> Option<f64> {
    let sorted = values.iter().copied().sorted_by(f64::total_cmp).collect_vec();
    let at = rank * sorted.len().checked_sub(1)? as f64;
    let (low, high) = (sorted[at.floor() as usize], sorted[at.ceil() as usize]);
    Some(low + (high - low) * at.fract())
}

fn end_of(span: Span) -> u64 {
    span.start_ns.saturating_add(span.duration_ns)
}

fn milliseconds(ns: u64) -> f64 {
    ns as f64 / 1e6
}
