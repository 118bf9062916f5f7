//! Finding, for each value of a model, the value of the trusted model that means the same.
//!
//! Names mislead, since a quantizer that drops a Relu gives its name to the value before it, and
//! operators do, since they are fused or spelled otherwise. So the numbers decide: a value is paired
//! with the nearest of its shape. The graph breaks near ties, and takes over where a model is so
//! wrong that nothing is near.

use std::collections::HashMap;

use itertools::Itertools;
use pellucid_source::Node;
use pellucid_tensor::{DType, Element, Tensor, with_element};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::traced::{Traced, is_dequantize, is_quantize};
use super::{Unpaired, corresponding};
use crate::diff::Step;
use crate::store::Key;
use crate::tolerance::coarser;
use crate::{InspectError, Progress, Result};

/// The elements by which the distance of two tensors is estimated.
const SAMPLE: usize = 1024;

/// Smaller tensors may be near by chance.
const LEAST_TELLING: usize = 8;

/// The largest relative error at which the numbers alone make a pair.
const NEAR: f64 = 0.5;

/// What the graph suggests is taken if it is at most this many times further than the nearest.
const TIE: f64 = 1.25;

/// The most paired values that one is known to be made from.
const LARGEST_FRONTIER: usize = 8;

pub struct Pairing<'a> {
    pub ours: &'a Traced<'a>,
    pub theirs: &'a Traced<'a>,
    /// From our values, the inputs among them, to the trusted model's.
    pub partners: HashMap<Key, Key>,
    /// Back, to all that mean the same, in the order of our model.
    pub inverse: HashMap<Key, Vec<Key>>,
    /// The nearest paired values that each of ours is made from.
    pub frontiers: HashMap<Key, Vec<Key>>,
    /// The estimated relative error of each of ours that is paired.
    pub errors: HashMap<Key, f64>,
    /// The coarsest float among those.
    pub precision: DType,
}

/// A trusted value, and a sample of its elements.
struct Sketch<'a> {
    key: Key,
    step: &'a Step<'a>,
    sample: Vec<f32>,
}

/// How much the graph speaks for a pair.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Kinship {
    None,
    /// Both are made from values that are paired.
    Cousins,
    /// Their nodes also do the same, or have one name.
    Twins,
}

/// The same elements of all tensors of one size.
fn sample(tensor: &Tensor) -> Vec<f32> {
    let (len, bytes, mut random) = (tensor.len(), tensor.bytes(), StdRng::seed_from_u64(0));
    let places =
        (0..len.min(SAMPLE)).map(|at| if len <= SAMPLE { at } else { random.random_range(0..len) });
    with_element!(tensor.dtype(), T => {
        places.map(|at| T::read(&bytes[at * size_of::<T>()..][..size_of::<T>()]).to_f64() as f32).collect()
    })
}

/// The relative error, which is infinite where a NaN or an infinity is not matched.
fn distance(trusted: &[f32], ours: &[f32]) -> f64 {
    let (mut noise, mut signal) = (0.0, f64::MIN_POSITIVE);
    for (&a, &b) in
        trusted.iter().zip(ours).filter(|(a, b)| a.is_finite() || a.to_bits() != b.to_bits())
    {
        noise += (f64::from(a) - f64::from(b)).powi(2);
        signal += f64::from(a).powi(2);
    }
    let error = (noise / signal).sqrt();
    if error.is_nan() { f64::INFINITY } else { error }
}

/// Whether a node changes only how a value is stored.
fn converts(node: &Node) -> bool {
    is_quantize(node)
        || is_dequantize(node)
        || ["Cast", "CastLike", "Identity"].contains(&&*node.op)
}

impl<'a> Pairing<'a> {
    pub fn new(
        ours: &'a Traced<'a>,
        theirs: &'a Traced<'a>,
        progress: &mut dyn FnMut(Progress),
    ) -> Result<Self> {
        let (partners, inverse, frontiers, errors) = Default::default();
        let mut this =
            Self { ours, theirs, partners, inverse, frontiers, errors, precision: DType::F64 };
        let [our_inputs, their_inputs] = [ours, theirs].map(|side| &side.case.model.graph.inputs);
        for (port, position) in our_inputs.iter().zip(corresponding(our_inputs, their_inputs)) {
            if let Some(position) = position.filter(|_| ours.varying.contains(&port.value)) {
                this.pair(
                    (port.value, Vec::new()),
                    (their_inputs[position].value, Vec::new()),
                    0.0,
                );
            }
        }
        let inputs = this.partners.len();

        let mut by_shape = HashMap::<_, Vec<Sketch>>::new();
        for (step, key) in theirs.candidates() {
            if let Some(tensor) = theirs.real(&key) {
                let alike = by_shape.entry((tensor.shape().to_vec(), key.1.clone())).or_default();
                alike.push(Sketch { key, step, sample: sample(&tensor) });
            }
        }
        let mut candidates = ours.candidates().map(|(_, key)| key).peekable();
        for (index, (step, key)) in ours.steps.values().enumerate() {
            ours.case.interrupt.check()?;
            progress(Progress::new("pairing the values", index, ours.steps.all.len()));
            this.frontiers.insert(key.clone(), this.frontier(step));
            if let Some(tensor) = candidates.next_if_eq(&key).and_then(|key| ours.real(&key))
                && let Some(alike) = by_shape.get(&(tensor.shape().to_vec(), key.1.clone()))
                && let Some((partner, error)) = this.choose(step, &key, &sample(&tensor), alike)
            {
                this.precision = coarser(this.precision, tensor.dtype());
                this.pair(key, partner, error);
            }
        }
        if this.partners.len() == inputs && !by_shape.is_empty() {
            let why = "no value of the model has the shape and the numbers of a trusted one";
            return Err(InspectError::Unpairable(why.into()));
        }
        Ok(this)
    }

    fn pair(&mut self, key: Key, partner: Key, error: f64) {
        self.inverse.entry(partner.clone()).or_default().push(key.clone());
        self.errors.insert(key.clone(), error);
        self.partners.insert(key, partner);
    }

    fn frontier(&self, step: &Step<'_>) -> Vec<Key> {
        let through = |source: &Key| match self.partners.contains_key(source) {
            true => vec![source.clone()],
            false => self.frontiers.get(source).cloned().unwrap_or_default(),
        };
        let reads_contents = !["Shape", "Size"].contains(&&*step.node.op);
        let sources = step.sources.iter().filter(|_| reads_contents);
        sources.flat_map(through).unique().take(LARGEST_FRONTIER).collect()
    }

    /// The partner of one of our values among the trusted ones of its shape, and its error.
    fn choose(
        &self,
        step: &Step<'_>,
        key: &Key,
        sample: &[f32],
        alike: &[Sketch],
    ) -> Option<(Key, f64)> {
        let scored = alike.iter().map(|sketch| {
            (distance(&sketch.sample, sample), self.kinship(step, key, sketch), &sketch.key)
        });
        let scored = scored.collect_vec();
        let nearest = |least: Kinship| {
            let kin = scored.iter().filter(|score| score.1 >= least);
            kin.min_by(|a, b| a.0.total_cmp(&b.0)).map(|score| (score.2.clone(), score.0))
        };
        let best = nearest(Kinship::None)?;
        let is_telling = sample.len() >= LEAST_TELLING && !sample.iter().all_equal();
        let is_tied = |kin: &(Key, f64)| kin.1 <= TIE * best.1;
        match (nearest(Kinship::Twins), nearest(Kinship::Cousins)) {
            (Some(twin), _) if is_tied(&twin) || best.1 > NEAR || !is_telling => Some(twin),
            (_, Some(cousin)) if is_tied(&cousin) && cousin.1 <= NEAR => Some(cousin),
            _ => Some(best).filter(|best| is_telling && best.1 <= NEAR),
        }
    }

    fn kinship(&self, step: &Step<'_>, key: &Key, other: &Sketch<'_>) -> Kinship {
        let (node, their_node) = (step.node, other.step.node);
        let origins = || self.frontiers[key].iter().map(|origin| &self.partners[origin]);
        let follows = origins().any(|origin| other.step.sources.contains(origin));
        let position =
            |step: &Step, key: &Key| step.node.outputs.iter().position(|id| *id == Some(key.0));
        let same_name = !node.name.is_empty() && node.name == their_node.name;
        let same_work = node.op == their_node.op
            && (follows || same_name)
            && position(step, key) == position(other.step, &other.key);

        // Directly, or through levels that are not paired themselves.
        let operand = node.input(0).map(|id| self.ours.steps.key(id, &step.iteration));
        let is_copy = converts(node)
            && operand.is_some_and(|operand| {
                self.partners.contains_key(&operand)
                    || self.ours.maker(&operand).is_some_and(|maker| converts(maker.node))
            });
        // A quantizer's range does the work of a Relu or a Clip before it.
        let is_clamp = follows && ["Relu", "Clip"].contains(&&*their_node.op);
        let same_value = is_copy && (origins().contains(&other.key) || is_clamp);

        let [name, their_name] = [(self.ours, key), (self.theirs, &other.key)]
            .map(|(side, key)| &side.case.model[key.0].name);
        match same_work || same_value || name == their_name {
            true => Kinship::Twins,
            false if follows => Kinship::Cousins,
            false => Kinship::None,
        }
    }

    pub fn unpaired(&self) -> Unpaired {
        let lone = |side: &Traced, is_paired: &dyn Fn(&Key) -> bool| {
            let keys = side.candidates().map(|(_, key)| key);
            keys.filter(|key| !is_paired(key)).map(|key| side.label(&key)).collect()
        };
        Unpaired {
            ours: lone(self.ours, &|key| self.partners.contains_key(key)),
            theirs: lone(self.theirs, &|key| self.inverse.contains_key(key)),
        }
    }
}
