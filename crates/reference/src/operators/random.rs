//! Random numbers and dropout.
//!
//! Nothing keeps state: each evaluation of a node starts a generator of its own, from a key.

use std::f64::consts::TAU;

use pellucid_source::Node;
use pellucid_tensor::{DType, Tensor};

use super::normalization::softmax;
use super::{Operator, many, one};
use crate::call::{Call, required};
use crate::error::{Result, ensure};
use crate::layout::size;
use crate::number::{like, tensor};

pub const OPERATORS: &[Operator] = &[
    one("Bernoulli", 1, "dtype seed", bernoulli),
    many("Dropout", 3, "is_test ratio seed", dropout),
    one("Multinomial", 1, "dtype sample_size seed", multinomial),
    one("RandomNormal", 0, "dtype mean scale seed shape", normal),
    one("RandomNormalLike", 1, "dtype mean scale seed", normal),
    one("RandomUniform", 0, "dtype high low seed shape", uniform),
    one("RandomUniformLike", 1, "dtype high low seed", uniform),
];

/// Whether the node's results depend on the run's draws. A `Dropout` is taken to be for inference.
pub fn draws_at_random(node: &Node) -> bool {
    let op = node.op.as_str();
    node.domain.is_empty()
        && (op.starts_with("Random") || matches!(op, "Bernoulli" | "Multinomial"))
}

/// One step of SplitMix64: it advances the state, and gives it well mixed.
fn split_mix(state: &mut u64) -> u64 {
    *state = state.wrapping_add(0x9e37_79b9_7f4a_7c15);
    let mixed = (*state ^ *state >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    mixed ^ mixed >> 31
}

/// Numbers in `0.0..1.0`. A node's own seed takes the place of the run's seed and of the node.
fn generator(call: &Call, own_seed: Option<u64>) -> impl FnMut() -> f64 + use<> {
    // The nodes of an expansion share a handle, but not their outputs.
    let output = call.node.outputs.iter().flatten().next().map_or(0, |id| u64::from(id.0));
    let source = own_seed.map_or([call.draws.seed, output], |seed| [seed, u64::MAX]);
    let iteration = call.iteration.iter().map(|&trip| trip as u64);
    let key = source.into_iter().chain([call.draws.run]).chain(iteration);
    let mut state = key.fold(0, |state, part| split_mix(&mut (state ^ part)));
    move || (split_mix(&mut state) >> 11) as f64 / (1u64 << 53) as f64
}

fn seed(call: &Call) -> Result<Option<u64>> {
    Ok(call.node.attributes.float("seed")?.map(|seed| seed.to_bits().into()))
}

/// A tensor like the input if there is one, and else as the attributes describe it.
fn drawn(call: &Call, element: impl FnMut(usize) -> f64) -> Result<Tensor> {
    let (dtype, shape) = match call.optional(0) {
        Some(x) => (x.dtype(), x.shape().to_vec()),
        None => {
            let shape = required("shape", call.ints("shape")?)?;
            (DType::F32, shape.iter().copied().map(size).collect::<Result<_>>()?)
        }
    };
    tensor(call.dtype("dtype", Some(dtype))?, &shape, &call.tabulate(&shape, element)?)
}

fn uniform(call: &Call) -> Result<Tensor> {
    let (low, high) = (call.float("low", 0.0)?, call.float("high", 1.0)?);
    let mut draw = generator(call, seed(call)?);
    drawn(call, |_| low + (high - low) * draw())
}

fn normal(call: &Call) -> Result<Tensor> {
    let (mean, scale) = (call.float("mean", 0.0)?, call.float("scale", 1.0)?);
    let mut draw = generator(call, seed(call)?);
    drawn(call, |_| mean + scale * (-2.0 * (1.0 - draw()).ln()).sqrt() * (TAU * draw()).cos())
}

fn bernoulli(call: &Call) -> Result<Tensor> {
    let (chances, mut draw) = (call.floats(call.float_input(0)?)?, generator(call, seed(call)?));
    drawn(call, |at| f64::from(draw() < chances[at]))
}

fn multinomial(call: &Call) -> Result<Tensor> {
    let (x, [batch, classes]) = (call.float_input(0)?, call.dims(0)?);
    ensure!(classes > 0, "expected classes to draw from, found none");
    let (samples, mut draw) =
        (call.positive("sample_size", Some(1))?, generator(call, seed(call)?));
    let drawn = call.map_lanes(&call.floats(x)?, x.shape(), 1, samples, &mut |logits, drawn| {
        let mut totals = vec![0.0; classes];
        softmax(logits, &mut totals);
        (1..classes).for_each(|class| totals[class] += totals[class - 1]);
        drawn.fill_with(|| {
            let point = draw() * totals[classes - 1];
            totals.partition_point(|&total| total <= point) as i128
        });
    })?;
    tensor(call.dtype("dtype", Some(DType::I32))?, &[batch, samples], &drawn)
}

fn dropout(call: &Call) -> Result<Vec<Tensor>> {
    let x = call.input(0)?;
    let ratio = if call.scalar_or(2, 0i128)? == 0 { 0.0 } else { call.scalar_or(1, 0.5)? };
    ensure!((0.0..1.0).contains(&ratio), "expected a ratio in 0..1, found {ratio}");
    let mut draw = generator(call, call.node.attributes.int("seed")?.map(|seed| seed as u64));
    let mask = call.tabulate(x.shape(), |_| f64::from(draw() >= ratio))?;
    let mut y = x.clone();
    if ratio > 0.0 {
        let kept = call.floats(x)?.into_iter().zip(&mask).map(|(x, keep)| x * keep / (1.0 - ratio));
        y = like(x, &kept.collect::<Vec<_>>())?;
    }
    let mask_dtype = if call.node.opset < 10 { x.dtype() } else { DType::Bool };
    Ok(vec![y, tensor(mask_dtype, x.shape(), &mask)?])
}
