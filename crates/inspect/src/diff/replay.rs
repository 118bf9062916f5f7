//! Local gaps: each reference operator applied to one side's own values.
//!
//! A gap past the default tolerance may still be rounding: a sum that cancels, or a quantizer at
//! the edge between two steps. No fixed bound tells that from a fault, so the operator is asked.
//! Its inputs are moved by a few units in the last place, and the gap is excused if the output
//! moves about as far.

use std::collections::{BTreeSet, HashMap};

use itertools::Itertools;
use pellucid_reference::Interpreter;
use pellucid_source::{Model, ValueId};
use pellucid_tensor::{DType, Tensor};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::steps::{Key, Step, Steps};
use super::{DiffOptions, Values};
use crate::{Case, Gap};

/// Pairs of trials move each element in opposite directions.
const TRIALS: usize = 4;

/// How many times further than a trial a side may be off.
const LEEWAY: f64 = 4.0;

/// The most nodes that a row names as the possible places of a fault.
const LARGEST_GROUP: usize = 32;

pub struct Local {
    pub gap: Gap,
    pub right: bool,
    /// The nodes since the side's last values of its own, this one last.
    pub handles: Vec<u32>,
}

pub struct Replay<'a> {
    model: &'a Model,
    interpreter: Interpreter<'a>,
    steps: &'a Steps<'a>,
    options: &'a DiffOptions,
    given: &'a Values,
    /// Whether the side computed a given value itself, so that checks can start from it.
    is_own: &'a dyn Fn(ValueId) -> bool,
    inputs: Values,
    /// The values that the side did not compute itself, and the steps that made them instead.
    stand_ins: HashMap<Key, (usize, Tensor)>,
    /// For each trial, the outputs of the steps that were evaluated on moved inputs.
    trials: [HashMap<usize, Vec<Option<Tensor>>>; TRIALS],
}

impl<'a> Replay<'a> {
    pub fn new(
        case: &'a Case,
        steps: &'a Steps<'a>,
        given: &'a Values,
        is_own: &'a dyn Fn(ValueId) -> bool,
        options: &'a DiffOptions,
    ) -> Self {
        let (model, interpreter, inputs) = (&*case.model, case.interpreter(), case.input_values());
        let (stand_ins, trials) = Default::default();
        Self { model, interpreter, steps, options, given, is_own, inputs, stand_ins, trials }
    }

    /// Checks the outputs of the next step that the side has. An output is missing from the
    /// result if the node's inputs are not known.
    pub fn step(&mut self, index: usize) -> HashMap<ValueId, Local> {
        let Step { node, iteration } = &self.steps.all[index];
        let mut locals = HashMap::new();
        let outputs = self.evaluate(index, &|key| self.value(key));
        for (position, (id, expected)) in node.outputs.iter().zip(outputs).enumerate() {
            let Some((id, expected)) = id.zip(expected) else { continue };
            let key = (id, iteration.clone());
            let actual = self.given.get(&key);
            if let Some(actual) = actual {
                let (tolerance, metrics) = (self.options.tolerance, &self.options.metrics);
                let gap = Gap::with_metrics(expected.view(), actual.view(), metrics);
                let right = tolerance.accepts(expected.view(), actual.view())
                    || tolerance.is_default() && self.is_rounding(index, position, &expected, &gap);
                locals.insert(id, Local { gap, right, handles: self.handles(index) });
            }
            if actual.is_none() || !(self.is_own)(id) {
                self.stand_ins.insert(key, (index, actual.cloned().unwrap_or(expected)));
            }
        }
        locals
    }

    fn value(&self, key: &Key) -> Option<Tensor> {
        let stand_in = || self.stand_ins.get(key).map(|(_, tensor)| tensor);
        let constant = || self.model.values.get(key.0.0 as usize)?.constant.as_ref();
        let known =
            self.given.get(key).or_else(stand_in).or(self.inputs.get(key)).or_else(constant);
        known.cloned().or_else(|| self.steps.handed_in(key, &|key| self.value(key)))
    }

    /// Gives no outputs where the reference cannot evaluate the node.
    fn evaluate(
        &self,
        index: usize,
        value: &dyn Fn(&Key) -> Option<Tensor>,
    ) -> Vec<Option<Tensor>> {
        let Step { node, iteration } = &self.steps.all[index];
        let value_of = |id| value(&self.steps.key(id, iteration));
        self.interpreter.eval_node(node, &value_of).unwrap_or_default()
    }

    /// This step, and those that lead to it through stand-ins, as far as `follow` allows.
    fn stretch(&self, index: usize, follow: impl Fn(usize, usize) -> bool) -> BTreeSet<usize> {
        let (mut found, mut pending) = (BTreeSet::from([index]), BTreeSet::from([index]));
        while let Some(next) = pending.pop_last() {
            let Step { node, iteration } = &self.steps.all[next];
            for id in node.dependencies() {
                if let Some(&(maker, _)) = self.stand_ins.get(&self.steps.key(id, iteration))
                    && follow(maker, found.len())
                    && found.insert(maker)
                {
                    pending.insert(maker);
                }
            }
        }
        found
    }

    fn handles(&self, index: usize) -> Vec<u32> {
        let node = |index: usize| self.steps.all[index].node;
        let follow = |maker, found| found < LARGEST_GROUP && !node(maker).inputs.is_empty();
        let latest_first = self.stretch(index, follow).into_iter().rev();
        let mut handles = latest_first.map(|index| node(index).handle.0).unique().collect_vec();
        handles.reverse();
        handles
    }

    fn is_rounding(&mut self, index: usize, position: usize, expected: &Tensor, gap: &Gap) -> bool {
        gap.mismatch.is_none()
            && (0..TRIALS).any(|trial| {
                let moved = self.trial(trial, index).get(position).cloned().flatten();
                moved.map(|moved| Gap::between(expected.view(), moved.view())).is_some_and(
                    |noise| {
                        gap.max_abs <= LEEWAY * noise.max_abs
                            && gap.mse <= LEEWAY * LEEWAY * noise.mse
                    },
                )
            })
    }

    /// Evaluates a step from the side's own values, moving every operand on the way.
    fn trial(&mut self, trial: usize, index: usize) -> &[Option<Tensor>] {
        for next in self.stretch(index, |maker, _| !self.trials[trial].contains_key(&maker)) {
            let operand = |key: &Key| {
                let tensor = match self.stand_ins.get(key) {
                    Some((maker, _)) => {
                        let made = &self.steps.all[*maker].node.outputs;
                        let position = made.iter().position(|id| *id == Some(key.0))?;
                        self.trials[trial].get(maker)?.get(position)?.clone()?
                    }
                    None if self.model[key.0].constant.is_some() => return self.value(key),
                    None => self.value(key)?,
                };
                Some(moved(&tensor, trial, key.0))
            };
            let outputs = self.evaluate(next, &operand);
            self.trials[trial].insert(next, outputs);
        }
        &self.trials[trial][&index]
    }
}

/// Moves floats by a few units in the last place. Whole numbers are taken to be meant exactly.
fn moved(tensor: &Tensor, trial: usize, id: ValueId) -> Tensor {
    let reach = match tensor.dtype() {
        DType::F64 => 16.0 * f64::EPSILON,
        DType::F32 => 16.0 * f64::from(f32::EPSILON),
        DType::F16 => 1.0 / 1024.0,
        DType::BF16 => 1.0 / 128.0,
        _ => return tensor.clone(),
    };
    let reach = if trial.is_multiple_of(2) { reach } else { -reach };
    let mut random = StdRng::seed_from_u64((u64::from(id.0) << 8) | (trial as u64 / 2));
    let mut elements = tensor.to_f64();
    for x in elements.iter_mut().filter(|x| x.fract() != 0.0) {
        *x *= 1.0 + reach * random.random_range(-1.0..1.0);
    }
    Tensor::new(tensor.shape(), elements).map_or(tensor.clone(), |moved| moved.cast(tensor.dtype()))
}
