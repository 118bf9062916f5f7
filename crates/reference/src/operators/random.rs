//! Random numbers and dropout. The same node always draws the same numbers.

use std::f64::consts::TAU;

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

/// Numbers in `0.0..1.0`, from SplitMix64.
fn generator(seed: u64) -> impl FnMut() -> f64 {
    let mut state = seed;
    move || {
        state = state.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (state ^ state >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        ((mixed ^ mixed >> 31) >> 11) as f64 / (1u64 << 53) as f64
    }
}

fn seed(call: &Call) -> Result<u64> {
    Ok(call.float("seed", call.node.handle.0 as f32)?.to_bits())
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
    let mut draw = generator(seed(call)?);
    drawn(call, |_| low + (high - low) * draw())
}

fn normal(call: &Call) -> Result<Tensor> {
    let (mean, scale) = (call.float("mean", 0.0)?, call.float("scale", 1.0)?);
    let mut draw = generator(seed(call)?);
    drawn(call, |_| mean + scale * (-2.0 * (1.0 - draw()).ln()).sqrt() * (TAU * draw()).cos())
}

fn bernoulli(call: &Call) -> Result<Tensor> {
    let (chances, mut draw) = (call.floats(call.float_input(0)?)?, generator(seed(call)?));
    drawn(call, |at| f64::from(draw() < chances[at]))
}

fn multinomial(call: &Call) -> Result<Tensor> {
    let (x, [batch, classes]) = (call.float_input(0)?, call.dims(0)?);
    ensure!(classes > 0, "expected classes to draw from, found none");
    let (samples, mut draw) = (call.positive("sample_size", Some(1))?, generator(seed(call)?));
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
    let mut draw = generator(call.int("seed", call.node.handle.0.into())? as u64);
    let mask = call.tabulate(x.shape(), |_| f64::from(draw() >= ratio))?;
    let mut y = x.clone();
    if ratio > 0.0 {
        let kept = call.floats(x)?.into_iter().zip(&mask).map(|(x, keep)| x * keep / (1.0 - ratio));
        y = like(x, &kept.collect::<Vec<_>>())?;
    }
    let mask_dtype = if call.node.opset < 10 { x.dtype() } else { DType::Bool };
    Ok(vec![y, tensor(mask_dtype, x.shape(), &mask)?])
}
