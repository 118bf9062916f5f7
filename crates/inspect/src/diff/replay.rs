//! Local gaps: each reference operator applied to one side's own values.
//!
//! A gap past the default tolerance may still be rounding: a sum that cancels, or a quantizer at
//! the edge between two steps. No fixed bound tells that from a fault, so the operator is asked.
//! Its inputs are moved by a few units in the last place, and the gap is excused if the output
//! moves about as far. Where the model lets an operator round an input to 8 bits, so does the trial.

use std::collections::{BTreeSet, HashMap, HashSet};

use itertools::Itertools;
use pellucid_reference::Interpreter;
use pellucid_source::{Model, Node, ValueId};
use pellucid_tensor::Tensor;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::nodes::Scene;
use super::{DiffOptions, Step, Steps};
use crate::store::{Key, Store};
use crate::tolerance::rounding;
use crate::{Gap, Result};

/// Pairs of trials move each element in opposite directions.
const TRIALS: usize = 4;

/// How many times further than a trial a side may be off.
pub const LEEWAY: f64 = 4.0;

/// The same for a node that rounds its input to 8 bits, since the trial then does just that.
const STEPS_LEEWAY: f64 = 2.0;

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
    given: &'a Store,
    /// Whether the side computed a given value itself, so that checks can start from it.
    is_own: &'a dyn Fn(ValueId) -> bool,
    /// The model's inputs, and what the reference made in place of values that are not given.
    stand_ins: Store,
    /// The step that made each value which the side did not compute itself.
    makers: HashMap<Key, usize>,
    trials: [Trial; TRIALS],
}

/// The steps that were evaluated on moved inputs, and their outputs.
#[derive(Default)]
struct Trial {
    done: HashSet<usize>,
    values: Store,
}

impl<'a> Replay<'a> {
    pub fn new(scene: &Scene<'a>, given: &'a Store, is_own: &'a dyn Fn(ValueId) -> bool) -> Self {
        let Scene { case, steps, options, .. } = *scene;
        let (model, interpreter) = (&*case.model, case.interpreter());
        let (stand_ins, (makers, trials)) = (case.input_values(), Default::default());
        Self { model, interpreter, steps, options, given, is_own, stand_ins, makers, trials }
    }

    /// Evaluates the next step. For each output that the side has, it gives the reference's tensor
    /// and the side's, unless the node's inputs are not known.
    pub fn advance(&mut self, index: usize) -> Vec<(Key, [Tensor; 2])> {
        let mut pairs = Vec::new();
        for (key, expected) in self.evaluate(index, &|key| self.value(key)) {
            let actual = self.given.get(&key);
            if actual.is_none() || !(self.is_own)(key.0) {
                self.makers.insert(key.clone(), index);
            }
            match actual {
                Some(actual) => pairs.push((key, [expected, actual])),
                None => self.stand_ins.put(key, &expected),
            }
        }
        pairs
    }

    /// Evaluates the next step, and judges the side's outputs of it.
    pub fn check(&mut self, index: usize) -> Vec<(Key, Local)> {
        let (DiffOptions { tolerance, metrics, .. }, mut locals) = (self.options, Vec::new());
        for (key, [expected, actual]) in self.advance(index) {
            let pair = [expected.view(), actual.view()];
            let gap = Gap::with_metrics(pair[0], pair[1], metrics);
            let right = tolerance.local(expected.dtype()).covers(&gap, pair)
                || tolerance.is_default() && self.is_rounding(index, &key, &expected, &gap);
            locals.push((key, Local { gap, right, handles: self.handles(index) }));
        }
        locals
    }

    /// Tells whether all that was put aside could be stored and read.
    pub fn finish(self) -> Result<()> {
        self.trials.iter().try_for_each(|trial| trial.values.check())?;
        self.stand_ins.check()
    }

    /// The side's value, or what stands in for it.
    pub fn value(&self, key: &Key) -> Option<Tensor> {
        let constant = || self.model.values.get(key.0.0 as usize)?.constant.clone();
        let known = self.given.get(key).or_else(|| self.stand_ins.get(key)).or_else(constant);
        known.or_else(|| self.steps.handed_in(key, &|key| self.value(key)))
    }

    /// Gives no outputs where the reference cannot evaluate the node.
    fn evaluate(&self, index: usize, value: &dyn Fn(&Key) -> Option<Tensor>) -> Vec<(Key, Tensor)> {
        let Step { node, iteration, .. } = &self.steps.all[index];
        let value_of = |id| value(&self.steps.key(id, iteration));
        let interpreter = self.interpreter.clone().within(iteration);
        let outputs = interpreter.eval_node(node, &value_of).unwrap_or_default();
        let outputs = node.outputs.iter().zip(outputs);
        outputs.filter_map(|(id, tensor)| Some((((*id)?, iteration.clone()), tensor?))).collect()
    }

    /// This step, and those that lead to it through stand-ins, as far as `follow` allows.
    fn stretch(&self, index: usize, follow: impl Fn(usize, usize) -> bool) -> BTreeSet<usize> {
        let (mut found, mut pending) = (BTreeSet::from([index]), BTreeSet::from([index]));
        while let Some(next) = pending.pop_last() {
            let Step { node, iteration, .. } = &self.steps.all[next];
            for id in node.dependencies() {
                if let Some(&maker) = self.makers.get(&self.steps.key(id, iteration))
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

    fn is_rounding(&mut self, index: usize, key: &Key, expected: &Tensor, gap: &Gap) -> bool {
        let rounds = rounded_block(self.steps.all[index].node).is_some();
        let leeway = if rounds { STEPS_LEEWAY } else { LEEWAY };
        let explains = |moved: Tensor| {
            let noise = Gap::between(expected.view(), moved.view());
            gap.max_abs <= LEEWAY * noise.max_abs && gap.mse <= leeway * leeway * noise.mse
        };
        gap.mismatch.is_none()
            && (0..TRIALS).any(|trial| self.trial(trial, index).get(key).is_some_and(explains))
    }

    /// Evaluates a step from the side's own values, moving every operand on the way.
    fn trial(&mut self, trial: usize, index: usize) -> &Store {
        for next in self.stretch(index, |maker, _| !self.trials[trial].done.contains(&maker)) {
            let Step { node, iteration, .. } = &self.steps.all[next];
            let first = node.input(0).map(|id| self.steps.key(id, iteration));
            let operand = |key: &Key| {
                let tensor = match self.makers.contains_key(key) {
                    true => self.trials[trial].values.get(key)?,
                    false if self.model[key.0].constant.is_some() => return self.value(key),
                    false => self.value(key)?,
                };
                let moved = moved(&tensor, trial, key.0);
                match rounded_block(node).filter(|_| first.as_ref() == Some(key)) {
                    Some(block) => in_bytes(&moved, block),
                    None => Some(moved),
                }
            };
            for (key, tensor) in self.evaluate(next, &operand) {
                self.trials[trial].values.put(key, &tensor);
            }
            self.trials[trial].done.insert(next);
        }
        &self.trials[trial].values
    }
}

/// The length of the blocks in which a node may round its first input to 8 bits.
fn rounded_block(node: &Node) -> Option<usize> {
    let attribute = |name| node.attributes.int(name).ok().flatten();
    let may_round = node.op == "MatMulNBits" && attribute("accuracy_level") == Some(4);
    usize::try_from(attribute("block_size").filter(|&len| may_round && len > 0)?).ok()
}

/// Rounds each block of each row to 127 steps on either side of zero.
fn in_bytes(tensor: &Tensor, block: usize) -> Option<Tensor> {
    let (mut elements, row) = (tensor.to_f64(), *tensor.shape().last()?);
    for block in elements.chunks_mut(row.max(1)).flat_map(|row| row.chunks_mut(block)) {
        let step = block.iter().fold(f64::MIN_POSITIVE, |most, x| most.max(x.abs())) / 127.0;
        block.iter_mut().for_each(|x| *x = (*x / step).round() * step);
    }
    Some(Tensor::new(tensor.shape(), elements).ok()?.cast(tensor.dtype()))
}

/// Moves floats by a few units in the last place. Whole numbers are taken to be meant exactly.
fn moved(tensor: &Tensor, trial: usize, id: ValueId) -> Tensor {
    if !tensor.dtype().is_float() {
        return tensor.clone();
    }
    let reach = rounding(tensor.dtype());
    let reach = if trial.is_multiple_of(2) { reach } else { -reach };
    let mut random = StdRng::seed_from_u64((u64::from(id.0) << 8) | (trial as u64 / 2));
    let mut elements = tensor.to_f64();
    for x in elements.iter_mut().filter(|x| x.fract() != 0.0) {
        *x *= 1.0 + reach * random.random_range(-1.0..1.0);
    }
    Tensor::new(tensor.shape(), elements).map_or(tensor.clone(), |moved| moved.cast(tensor.dtype()))
}
