//! Finding the nodes at which the difference between two sides grows.
//!
//! A value that is nothing but rounding, such as the mean of a normalized row, has a huge relative
//! error that harms no one. So an error counts only as far as it lasts: no more than the least
//! error along the way to an output. And a node is an amplifier only if its lasting error is well
//! above all those before it.

use std::collections::{HashMap, HashSet};

use itertools::Itertools;
use pellucid_source::ValueId;
use pellucid_tensor::DType;

use super::nodes::{Measure, Measures, Scene};
use super::{Amplifier, Output, Step};
use crate::store::Key;
use crate::tolerance::{last_place, rounding};
use crate::values::label;

/// An amplifier's output has this many times the error of its inputs.
const LEAST_GAIN: f64 = 8.0;

/// Its lasting error is this many times the largest before it.
const LEAST_GROWTH: f64 = 2.0;

const MOST_AMPLIFIERS: usize = 20;

/// Operators whose floats are whole numbers.
const ROUNDINGS: [&str; 4] = ["round", "floor", "ceil", "sign"];

/// What has happened on the way to a value.
#[derive(Clone, Copy, Default)]
struct Trail {
    /// Its error, or if that is not known, that of what it is made from.
    error: f64,
    /// The largest lasting error, its own included.
    peak: f64,
    /// Whether a rounding or a comparison flipped.
    flipped: bool,
}

struct Candidate {
    amplifier: Amplifier,
    step: usize,
    growth: f64,
    stands_out: bool,
}

fn error(measure: &Measure) -> f64 {
    match measure.gap.mismatch {
        Some(_) => f64::INFINITY,
        None if measure.dtype.is_float() => measure.gap.unmasked_relative(),
        None => measure.gap.differing_share().sqrt(),
    }
}

/// The amplifiers, and the values outside of subgraphs that prove them when they are pinned. The
/// nodes of `faulty` values make their errors, and so are none.
pub fn find(
    scene: &Scene<'_>,
    measures: &Measures,
    outputs: &[Output],
    faulty: &HashSet<Key>,
) -> (Vec<Amplifier>, Vec<ValueId>) {
    let disagree = outputs.iter().any(|output| output.diverges);
    let ports = &scene.case.model.graph.outputs;
    let ends = outputs.iter().filter(|output| output.diverges || !disagree);
    let ends = ends.map(|output| (ports[output.position].value, Vec::new()));
    let all = candidates(scene, measures, &lasting_errors(scene, measures, ends), faulty);

    let mut chosen = all.iter().filter(|candidate| candidate.stands_out).collect_vec();
    if chosen.is_empty() && disagree && faulty.is_empty() {
        chosen.extend(all.iter().max_by(|a, b| a.growth.total_cmp(&b.growth)));
    }
    chosen.sort_by(|a, b| b.amplifier.gain.total_cmp(&a.amplifier.gain));
    let chosen = chosen.into_iter().unique_by(|candidate| &candidate.amplifier.handles);
    let chosen = chosen.take(MOST_AMPLIFIERS).collect_vec();

    let outer =
        |candidate: &&Candidate| scene.steps.all[candidate.step..].iter().find(|s| !s.nested);
    let pins = chosen.iter().filter_map(outer).flat_map(Step::made).map(|key| key.0).unique();
    // An output would agree for no other reason than that it was pinned.
    let pins = pins.filter(|&id| ports.iter().all(|port| port.value != id)).collect();
    (chosen.iter().map(|candidate| candidate.amplifier.clone()).collect(), pins)
}

/// For each value, how much of its error is left at the narrowest place of the widest way to an end.
fn lasting_errors(
    scene: &Scene<'_>,
    measures: &Measures,
    ends: impl Iterator<Item = Key>,
) -> HashMap<Key, f64> {
    let mut lasting: HashMap<Key, f64> = ends.map(|key| (key, f64::INFINITY)).collect();
    for step in scene.steps.all.iter().rev() {
        let mut widest = 0f64;
        for key in step.made() {
            if let Some(width) = lasting.get_mut(&key) {
                *width = width.min(measures.get(&key).map_or(f64::INFINITY, error));
                widest = widest.max(*width);
            }
        }
        for source in &step.sources {
            let width = lasting.entry(source.clone()).or_default();
            *width = width.max(widest);
        }
    }
    lasting
}

/// Each value whose error lasts.
fn candidates(
    scene: &Scene<'_>,
    measures: &Measures,
    lasting: &HashMap<Key, f64>,
    faulty: &HashSet<Key>,
) -> Vec<Candidate> {
    let (mut trails, mut candidates) = (HashMap::<Key, Trail>::new(), Vec::new());
    for (index, step) in scene.steps.all.iter().enumerate() {
        let before = step.sources.iter().filter_map(|source| trails.get(source));
        let before = before.fold(Trail::default(), |a, b| Trail {
            error: a.error.max(b.error),
            peak: a.peak.max(b.peak),
            flipped: a.flipped || b.flipped,
        });
        let operand = step.node.input(0).map(|id| scene.steps.key(id, &step.iteration));
        let float_read = operand.and_then(|key| Some(measures.get(&key)?.dtype));
        let float_read = float_read.filter(|dtype| dtype.is_float());
        for key in step.made() {
            let Some(measure) = measures.get(&key) else {
                trails.insert(key, before);
                continue;
            };
            let (own, lasts) = (error(measure), lasting.get(&key).copied().unwrap_or(0.0));
            let op = step.node.op.to_lowercase();
            let rounds = op.split('.').any(|word| ROUNDINGS.contains(&word));
            let is_discrete = !measure.dtype.is_float();
            let flips = float_read.is_some() && (is_discrete || rounds) && own > 0.0;
            let dtype = if is_discrete { float_read.unwrap_or(DType::F32) } else { measure.dtype };
            let growth = lasts / before.peak.max(rounding(dtype));
            let gain = own / before.error.max(last_place(dtype));
            if lasts > 0.0 && before.peak.is_finite() && !gain.is_nan() && !faulty.contains(&key) {
                let is_first_flip = flips && !before.flipped && lasts > rounding(dtype);
                let amplifier = Amplifier {
                    value: label(&scene.case.model[key.0].name, &key.1),
                    handles: vec![step.node.handle.0],
                    ops: vec![step.node.op.clone()],
                    gain,
                    input_error: before.error,
                    output_error: own,
                    flips: (flips && own.is_finite()).then_some(measure.gap.differing),
                };
                let stands_out = is_first_flip || gain >= LEAST_GAIN && growth >= LEAST_GROWTH;
                let stands_out = stands_out && lasts >= LEAST_GAIN * rounding(dtype);
                candidates.push(Candidate { amplifier, step: index, growth, stands_out });
            }
            let flipped = before.flipped || flips && lasts > 0.0;
            trails.insert(key, Trail { error: own, peak: before.peak.max(lasts), flipped });
        }
    }
    candidates
}
