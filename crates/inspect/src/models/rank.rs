//! Ranking layers by trying each: how much of the outputs' error goes when it is the trusted one?

use std::collections::HashSet;
use std::sync::Arc;

use itertools::Itertools;
use pellucid_source::{Node, ValueId};
use pellucid_tensor::Tensor;

use super::hybrid::{Cone, Splicer};
use super::pairing::Pairing;
use super::ranges::Ranges;
use super::traced::Traced;
use super::{Ends, FloatList, Layer, Ranking, is_product};
use crate::subject::Subject;
use crate::{Case, DiffOptions, InspectError, Progress, Result, first_failing};

/// A layer without weights is tried if the error is this many times larger after it than before.
const JUMP: f64 = 4.0;

/// The squared relative error that a NaN or an infinity in an output counts as.
const LARGEST_ERROR: f64 = 1e6;

/// With no tolerance given, the layers to leave in float remove this share of the error.
const ENOUGH: f64 = 0.5;

/// In a list of no more layers, each is also tried for whether it can be spared.
const LONGEST_PRUNED: usize = 12;

/// One rounding that falls the other way moves an effect by about this share of itself.
const NOISE: f64 = 0.1;

/// Ties are broken for so many places, each among so many layers.
const CONTESTED_PLACES: usize = 8;
const RIVALS: usize = 4;

/// A layer, and the value of ours that it makes.
struct Candidate {
    value: ValueId,
    layer: Layer,
    /// Whether it makes a NaN or an infinity. Several such may hide each other's effect.
    breaks: bool,
}

struct Trials<'a> {
    splicer: Splicer<'a>,
    subjects: &'a [Subject],
    ends: &'a Ends<'a>,
    options: &'a DiffOptions,
}

#[derive(Clone, Copy)]
struct Outcome {
    /// The squared relative errors of all outputs on all sets of inputs.
    error: f64,
    within_tolerance: bool,
    is_finite: bool,
}

pub fn rank(
    pairing: &Pairing<'_>,
    subjects: &[Subject],
    twins: &[Subject],
    ends: &Ends<'_>,
    options: &DiffOptions,
    progress: &mut dyn FnMut(Progress),
) -> Result<Ranking> {
    if ends.expected[0].iter().all(Option::is_none) {
        return Err(InspectError::Unpairable("the models have no output in common".into()));
    }
    let ranges = Ranges::measure(pairing, twins, progress)?;
    let trials = Trials { splicer: Splicer::new(pairing, &ranges), subjects, ends, options };
    let nodes = pairing.ours.case.model.graph.nodes.iter();
    let values = nodes.flat_map(|node| node.outputs.iter().flatten().map(move |&id| (node, id)));
    let mut candidates =
        values.filter_map(|(node, id)| trials.candidate(node, id, &ranges)).collect_vec();

    let (whole, count) = (trials.judge(&subjects[0])?, candidates.len());
    for (index, candidate) in candidates.iter_mut().enumerate().filter(|_| whole.error > 0.0) {
        progress(Progress::new("trying each layer", index, count));
        candidate.layer.effect = 1.0 - trials.with(&[candidate.value])?.error / whole.error;
    }
    candidates.sort_by(|a, b| b.layer.effect.total_cmp(&a.layer.effect));
    trials.break_ties(&mut candidates)?;
    let keep_in_float = trials.shortest_list(&candidates, whole, progress)?;
    let layers = candidates.into_iter().map(|candidate| candidate.layer).collect();
    Ok(Ranking { layers, keep_in_float, overflows: ranges.overflows(pairing) })
}

/// A node's float operands that depend on no input.
fn constants(side: &Traced<'_>, node: &Node) -> Vec<Tensor> {
    let fixed = node.inputs.iter().flatten().filter_map(|&id| side.fixed(id));
    fixed.filter(|tensor| tensor.dtype().is_float()).collect()
}

fn are_equal(a: &[Tensor], b: &[Tensor]) -> bool {
    a.iter().map(Tensor::load).eq(b.iter().map(Tensor::load))
}

impl Trials<'_> {
    /// The layer that ends in an output of `node`, if replacing it could change anything.
    fn candidate(&self, node: &Node, value: ValueId, ranges: &Ranges) -> Option<Candidate> {
        let Pairing { ours, theirs, errors, frontiers, .. } = self.splicer.pairing;
        let partner = self.splicer.joint(value)?;
        let Cone { nodes, sources } = self.splicer.cone(value);
        let makes_floats = |node: &&Node| {
            let mut made = node.outputs.iter().flatten();
            made.any(|id| {
                theirs.varying.contains(id) && theirs.dtype(*id).is_some_and(|d| d.is_float())
            })
        };
        let nodes = nodes.into_iter().map(|position| &theirs.case.model.graph.nodes[position]);
        let nodes = nodes.filter(makes_floats).collect_vec();

        let error = |id: &ValueId| errors[&(*id, Vec::new())];
        let (before, after) = (sources.values().map(error).fold(0.0, f64::max), error(&value));
        let jumps = before.is_finite() && after > JUMP * before && after > 1e-5;
        let has_weights =
            |node: &&Node| is_product(node) || constants(theirs, node).iter().any(|t| t.len() > 1);
        let is_same = matches!(nodes[..], [own] if own.op == node.op
            && ours.dtype(value) == theirs.dtype(partner)
            && are_equal(&constants(theirs, own), &constants(ours, node)));
        let frees_pairs = || !self.splicer.needless_pairs(&HashSet::from([value])).is_empty();
        // The Relu that a quantizer's range stands for is no layer.
        let is_layer =
            !nodes.is_empty() && (node.op != "DequantizeLinear" || nodes.iter().any(has_weights));
        if !is_layer || !(jumps || nodes.iter().any(has_weights) && !is_same || frees_pairs()) {
            return None;
        }

        let follows = |id: &&ValueId| {
            frontiers.get(&(**id, Vec::new())).is_some_and(|f| *f == [(value, Vec::new())])
        };
        let dequantized =
            ranges.clipped.keys().filter(follows).filter(|id| !ours.grids.contains_key(id));
        let around = sources.values().chain([&value]).chain(dequantized);
        let layer = Layer {
            nodes: nodes
                .iter()
                .map(|node| node.name.clone())
                .filter(|name| !name.is_empty())
                .collect(),
            handles: nodes.iter().map(|node| node.handle.0).collect(),
            ops: nodes.iter().map(|node| node.op.clone()).collect(),
            value: ours.case.model[value].name.clone(),
            effect: 0.0,
            clipped: around.filter_map(|id| ranges.clipped.get(id).copied()).fold(0.0, f64::max),
        };
        Some(Candidate { value, layer, breaks: jumps && after.is_infinite() })
    }

    /// Tries the model with the trusted layers in the place of those that make these values.
    fn with(&self, values: &[ValueId]) -> Result<Outcome> {
        let model = Arc::new(self.splicer.hybrid(&values.iter().copied().collect()));
        let first = &self.subjects[0];
        self.judge(&Subject::new(Case { model, ..first.case.clone() }, first.options())?)
    }

    fn judge(&self, model: &Subject) -> Result<Outcome> {
        let mut outcome = Outcome { error: 0.0, within_tolerance: true, is_finite: true };
        for (set, subject) in self.subjects.iter().enumerate() {
            let found = model.with_inputs(subject.case.inputs.clone()).run()?;
            for output in self.ends.compare(set, &found, self.options) {
                outcome.error += output.accumulated.unmasked_relative().powi(2).min(LARGEST_ERROR);
                outcome.within_tolerance &= !output.diverges;
                outcome.is_finite &= output.accumulated.mismatch.is_none();
            }
        }
        Ok(outcome)
    }

    /// Effects overlap, so of layers that are as good alone, the one that adds most to those before
    /// goes first. It shares their mean effect with those that it passes.
    fn break_ties(&self, ranked: &mut [Candidate]) -> Result<()> {
        for place in 1..ranked.len().min(CONTESTED_PLACES) {
            let (before, rest) = ranked.split_at_mut(place);
            let least = (1.0 - NOISE) * rest[0].layer.effect;
            let tied = rest
                .iter()
                .take(RIVALS)
                .take_while(|rival| rival.layer.effect > least)
                .collect_vec();
            if tied.len() < 2 {
                continue;
            }
            let error_with = |rival| {
                let values = before.iter().chain([rival]).map(|each: &Candidate| each.value);
                self.with(&values.collect_vec()).map(|outcome| outcome.error)
            };
            let errors: Vec<_> = tied.into_iter().map(error_with).try_collect()?;
            let best = errors.into_iter().position_min_by(f64::total_cmp).unwrap_or(0);
            let moved = &mut rest[..=best];
            let mean = moved.iter().map(|each| each.layer.effect).sum::<f64>() / moved.len() as f64;
            moved.iter_mut().for_each(|each| each.layer.effect = mean);
            moved.rotate_right(1);
        }
        Ok(())
    }

    /// The fewest of the first layers that are enough together, less those that can be spared.
    fn shortest_list(
        &self,
        ranked: &[Candidate],
        whole: Outcome,
        progress: &mut dyn FnMut(Progress),
    ) -> Result<FloatList> {
        let by_tolerance = !self.options.tolerance.is_default();
        let is_enough = |outcome: Outcome| {
            outcome.within_tolerance
                || !by_tolerance
                    && outcome.is_finite
                    && outcome.error <= (1.0 - ENOUGH) * whole.error
        };
        let outcome = |list: &[&Candidate]| match list {
            [] => Ok(whole),
            _ => self.with(&list.iter().map(|candidate| candidate.value).collect_vec()),
        };
        let mut list = ranked.iter().sorted_by_key(|candidate| !candidate.breaks).collect_vec();
        let enough = is_enough(whole) || is_enough(outcome(&list)?);
        if is_enough(whole) {
            list.clear();
        } else if enough {
            let suffices = &mut |count: usize| outcome(&list[..count]).map(is_enough);
            let count = first_failing(list.len(), suffices, progress)?;
            list.truncate(count);
            for spared in (0..count - 1).rev().filter(|_| count <= LONGEST_PRUNED) {
                let rest = [&list[..spared], &list[spared + 1..]].concat();
                if is_enough(outcome(&rest)?) {
                    list = rest;
                }
            }
        }
        let effect =
            if whole.error > 0.0 { 1.0 - outcome(&list)?.error / whole.error } else { 0.0 };
        let nodes =
            list.iter().flat_map(|candidate| &candidate.layer.nodes).unique().cloned().collect();
        Ok(FloatList { nodes, layers: list.len(), effect, enough })
    }
}
