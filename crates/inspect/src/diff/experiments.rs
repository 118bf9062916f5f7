//! Further runs that tell why outputs differ, when no node is at fault.

use std::sync::Arc;

use itertools::Itertools;
use pellucid_source::{Model, ValueId};
use pellucid_tensor::{Element, Tensor, with_element};
use xxhash_rust::xxh3::xxh3_64;

use super::nodes::Compared;
use super::replay::LEEWAY;
use super::{Conditioning, Output, Pinned};
use crate::subject::Subject;
use crate::{Case, Gap, Progress, Result, Tolerance, surgery};

/// A changed model may be one that cannot run, as when a pinned value was a size.
fn unless_it_fails<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.fault().is_some() => Ok(None),
        result => result.map(Some),
    }
}

impl Subject {
    pub(crate) fn experiment(
        &self,
        compared: &mut Compared,
        tolerance: Tolerance,
        progress: &mut dyn FnMut(Progress),
    ) -> Result<()> {
        let Compared { comparison, ours, theirs, pins } = compared;
        if !pins.is_empty() {
            progress(Progress::new("pinning the amplifiers", 0, 1));
            let pinned = self.pin(std::mem::take(pins), &comparison.outputs, theirs, tolerance);
            comparison.pinned = unless_it_fails(pinned)?;
        }
        progress(Progress::new("moving the last place", 0, 1));
        let apart = comparison.outputs.iter().filter(|output| output.diverges);
        let apart = apart.map(|output| (output.position, &output.accumulated)).collect_vec();
        comparison.conditioning = self.conditioning(ours, &apart)?;
        comparison.conclude();
        Ok(())
    }

    fn pin(
        &self,
        pins: Vec<(ValueId, Tensor)>,
        outputs: &[Output],
        theirs: &[Option<Tensor>],
        tolerance: Tolerance,
    ) -> Result<Pinned> {
        let values = pins.iter().map(|(id, _)| self.case.model[*id].name.clone()).collect();
        let found = Self::new(surgery::pinned(&self.case, pins), self.options())?.run()?;
        let again = |Output { value, position, precision, .. }: &Output| {
            let pair = [theirs[*position].as_ref()?, &found[*position]];
            Some(Output::new((*position, value), pair, *precision, tolerance))
        };
        let outputs = outputs.iter().filter(|o| !o.quantized).filter_map(again).collect_vec();
        Ok(Pinned { values, agrees: outputs.iter().all(|output| !output.diverges), outputs })
    }

    /// Whether one unit in the last place moves this run's `outputs` as far as these gaps, each of
    /// which comes with its output's position. `None` if the model has no number to move.
    pub(crate) fn conditioning(
        &self,
        outputs: &[Tensor],
        apart: &[(usize, &Gap)],
    ) -> Result<Option<Conditioning>> {
        let mut found: Option<Conditioning> = None;
        for up in [true, false] {
            let Some((moved, subject)) = self.nudged(up)? else { break };
            let Some(results) = unless_it_fails(subject.run())? else { continue };
            let noise =
                |position: usize| Gap::between(outputs[position].view(), results[position].view());
            let errors = apart.iter().map(|&(at, gap)| (noise(at).relative(), gap.relative()));
            let errors = errors.collect_vec();
            let error = errors.iter().map(|pair| pair.0).fold(0.0, f64::max);
            let ill_conditioned = errors.iter().all(|&(noise, gap)| LEEWAY * noise >= gap);
            if ill_conditioned || found.as_ref().is_none_or(|found| error > found.error) {
                let reach =
                    apart.iter().zip(errors).map(|(output, pair)| (output.0, LEEWAY * pair.0));
                found =
                    Some(Conditioning { moved, error, ill_conditioned, reach: reach.collect() });
            }
            if ill_conditioned {
                break;
            }
        }
        Ok(found)
    }

    /// This subject with its inputs moved, or if that changes none, its weights.
    fn nudged(&self, up: bool) -> Result<Option<(&'static str, Self)>> {
        let inputs = self.case.inputs.iter().map(|input| Some(nudge(input.as_ref()?, up)));
        let inputs = inputs.collect_vec();
        if inputs != self.case.inputs {
            return Ok(Some(("inputs", self.with_inputs(inputs))));
        }
        let (mut model, mut changed) = (Model::clone(&self.case.model), false);
        // A lone number is mostly an exponent, a scale or a bound, and is meant exactly.
        let weights = model.values.iter_mut().flat_map(|value| &mut value.constant);
        for weights in weights.filter(|weights| weights.len() > 1) {
            let loaded = weights.load()?;
            let moved = nudge(&loaded, up);
            changed |= moved != loaded;
            *weights = moved;
        }
        let case = Case { model: Arc::new(model), ..self.case.clone() };
        changed.then(|| Ok(("weights", Self::new(case, self.options())?))).transpose()
    }
}

/// Moves each float to a neighbour. Whole numbers are meant exactly, and equal numbers stay equal.
fn nudge(tensor: &Tensor, up: bool) -> Tensor {
    if !tensor.dtype().is_float() {
        return tensor.clone();
    }
    let mut bytes = tensor.bytes().to_vec();
    with_element!(tensor.dtype(), T => {
        for element in bytes.chunks_exact_mut(size_of::<T>()) {
            let number = T::read(element).to_f64();
            if number.is_finite() && number.fract() != 0.0 {
                let step = if (xxh3_64(element) & 1 == 0) == up { 1 } else { -1 };
                let bits = element.iter().rev().fold(0u64, |bits, &byte| bits << 8 | u64::from(byte));
                let moved = bits.wrapping_add_signed(step).to_le_bytes();
                element.copy_from_slice(&moved[..size_of::<T>()]);
            }
        }
    });
    Tensor::from_bytes(tensor.dtype(), tensor.shape(), bytes).unwrap_or_else(|_| tensor.clone())
}
