//! The verdict on the model's outputs, which no allowance for a node's rounding changes.

use std::collections::{HashMap, HashSet};

use itertools::izip;
use pellucid_tensor::{DType, Tensor};

use super::Output;
use super::nodes::{Measures, Scene};
use super::replay::Replay;
use crate::store::{Key, Store};
use crate::tolerance::{coarser, quantizes};
use crate::{Case, Gap, Inspector, Progress, Result};

/// The relative error that steps can make in the floats of an operator that quantizes inside.
const INNER_STEPS: f64 = 0.05;

/// The outputs of a recording's first run. They are what the user gets, so they also replace those
/// of the tapped run among `ours`.
pub fn of_plain_run(
    case: &Case,
    recorded: &Inspector,
    ours: &mut Store,
    notes: &mut Vec<String>,
) -> Result<Vec<Tensor>> {
    let mut outputs = Vec::new();
    for (port, stored) in case.model.graph.outputs.iter().zip(&recorded.dump().runs()[0].outputs) {
        let (key, plain) = ((port.value, Vec::new()), recorded.dump().read(stored)?);
        if ours.get(&key).is_some_and(|tapped| tapped != plain) {
            notes.push(format!(
                "Tapping changed the output {:?}: that is a fault in the schedule, not in a node.",
                port.name
            ));
        }
        ours.hold(key, plain.clone());
        outputs.push(plain);
    }
    Ok(outputs)
}

/// What may have made the sides differ on the way to a value.
#[derive(Clone, Copy)]
struct History {
    /// The coarsest float in which they differed.
    precision: DType,
    /// Whether a quantizer came out otherwise, or may have.
    stepped: bool,
}

impl Scene<'_> {
    /// Compares the outputs that both sides have. `sound` tells that no node is at fault.
    pub fn judge_outputs(
        &self,
        ours: &[Tensor],
        theirs: &[Option<Tensor>],
        measures: &Measures,
        sound: bool,
        progress: &mut dyn FnMut(Progress),
    ) -> Result<Vec<Output>> {
        let (histories, tolerance) = (self.histories(measures), self.options.tolerance);
        let (mut outputs, mut explained) = (Vec::new(), None);
        for (position, port, found, expected) in
            izip!(0.., &self.case.model.graph.outputs, ours, theirs)
        {
            let Some(expected) = expected else { continue };
            let key = (port.value, Vec::new());
            let history = histories.get(&key);
            let precision = history.map_or(found.dtype(), |h| coarser(found.dtype(), h.precision));
            let mut output =
                Output::new((position, &port.name), [expected, found], precision, tolerance);
            let may_be_steps =
                sound && tolerance.is_default() && history.is_some_and(|h| h.stepped);
            if output.diverges && output.accumulated.mismatch.is_none() && may_be_steps {
                if explained.is_none() {
                    explained = Some(self.explained_by_steps(&histories, progress)?);
                }
                output.quantized = explained.as_ref().is_some_and(|keys| keys.contains(&key));
                output.diverges = !output.quantized;
            }
            outputs.push(output);
        }
        Ok(outputs)
    }

    fn histories(&self, measures: &Measures) -> HashMap<Key, History> {
        let mut histories = HashMap::<Key, History>::new();
        for (step, key) in self.steps.values() {
            let measure = measures.get(&key);
            let differs = measure.is_none_or(|measure| measure.gap.differing > 0);
            let unknown = measure.is_none_or(|measure| !measure.given);
            let mut history = History {
                precision: measure.filter(|_| differs).map_or(DType::F64, |measure| measure.dtype),
                stepped: (differs || unknown) && quantizes(step.node),
            };
            history.precision = coarser(DType::F64, history.precision);
            for earlier in step.sources.iter().filter_map(|source| histories.get(source)) {
                history.precision = coarser(history.precision, earlier.precision);
                history.stepped |= earlier.stepped;
            }
            histories.insert(key, history);
        }
        histories
    }

    /// Runs the reference with each quantizer's result replaced by ours. Gives the outputs that
    /// then agree, provided that no quantizer was more than a step from the reference's.
    fn explained_by_steps(
        &self,
        histories: &HashMap<Key, History>,
        progress: &mut dyn FnMut(Progress),
    ) -> Result<HashSet<Key>> {
        let results = self.case.model.graph.outputs.iter().map(|port| (port.value, Vec::new()));
        let quantized = self.steps.values().filter(|(step, _)| quantizes(step.node));
        let pinned: HashSet<Key> = quantized.map(|(_, key)| key).chain(results).collect();
        let given = self.ours.only(|key| pinned.contains(key));
        let (mut replay, mut agreeing) = (Replay::new(self, &given, &|_| true), HashSet::new());
        for (index, step) in self.steps.all.iter().enumerate() {
            self.case.interrupt.check()?;
            progress(Progress::new("following the quantizers", index, self.steps.all.len()));
            for (key, [expected, found]) in replay.advance(index) {
                let (pair, dtype) = ([expected.view(), found.view()], found.dtype());
                let gap = Gap::between(pair[0], pair[1]);
                let precision = histories.get(&key).map_or(dtype, |h| coarser(dtype, h.precision));
                let agrees = match (quantizes(step.node), dtype.is_float()) {
                    (false, _) => self.options.tolerance.accumulated(precision).covers(&gap, pair),
                    (true, true) => gap.relative() <= INNER_STEPS,
                    // One that also outputs its zero point may have rounded that the other way.
                    (true, false) => gap.max_abs <= step.node.outputs.len().min(2) as f64,
                };
                if agrees {
                    agreeing.insert(key);
                } else if quantizes(step.node) {
                    return Ok(HashSet::new());
                }
            }
        }
        given.check()?;
        replay.finish().map(|()| agreeing)
    }
}
