//! Softmax and the normalizations.

use std::cmp::Ordering;

use pellucid_tensor::{DType, Tensor};

use super::reduce::{Groups, each, extreme, square};
use super::{Operator, many, one};
use crate::call::Call;
use crate::error::{Cause, Result, ensure, invalid};
use crate::layout::{axis_list, divide};
use crate::number::{Number, like, tensor};

pub const OPERATORS: &[Operator] = &[
    many("BatchNormalization", 5, "epsilon momentum spatial is_test training_mode", batch),
    one("GroupNormalization", 3, "epsilon num_groups stash_type", group),
    one("Hardmax", 1, "axis", |c| by_lane(c, hardmax)),
    one("InstanceNormalization", 3, "epsilon", instance),
    one("LRN", 1, "alpha beta bias size", local_response),
    many("LayerNormalization", 3, "axis epsilon stash_type", layer),
    one("LogSoftmax", 1, "axis", |c| by_lane(c, log_softmax)),
    one("LpNormalization", 1, "axis p", lp),
    one("MeanVarianceNormalization", 1, "axes epsilon", mean_variance),
    one("RMSNormalization", 2, "axis epsilon stash_type", root_mean_square),
    one("SimplifiedLayerNormalization", 2, "axis epsilon stash_type", root_mean_square),
    one("Softmax", 1, "axis", |c| by_lane(c, softmax)),
];

/// Before opset 13, a lane spans all axes from `axis` on.
fn by_lane(call: &Call, mut function: fn(&[f64], &mut [f64])) -> Result<Tensor> {
    let x = call.float_input(0)?;
    let flattens = call.node.opset < 13;
    let axis = call.axis(if flattens { 1 } else { -1 }, x)?;
    let mut shape = x.shape().to_vec();
    if flattens {
        let len = shape.drain(axis..).product();
        shape.push(len);
    }
    like(x, &call.map_lanes(&call.floats(x)?, &shape, axis, shape[axis], &mut function)?)
}

pub fn softmax(lane: &[f64], result: &mut [f64]) {
    let high = lane.iter().copied().fold(f64::NEG_INFINITY, f64::greater);
    result.iter_mut().zip(lane).for_each(|(y, x)| *y = (x - high).exp());
    let sum: f64 = result.iter().sum();
    result.iter_mut().for_each(|y| *y /= sum);
}

pub fn log_softmax(lane: &[f64], result: &mut [f64]) {
    // The greatest term is 1. Summing the others apart from it keeps tiny results.
    let top = extreme(lane, Ordering::Greater, false);
    let term = |(i, x): (usize, &f64)| (x - lane[top]).exp() - f64::from(i == top);
    let log_sum = lane.iter().enumerate().map(term).sum::<f64>().ln_1p();
    result.iter_mut().zip(lane).for_each(|(y, x)| *y = x - lane[top] - log_sum);
}

fn hardmax(lane: &[f64], result: &mut [f64]) {
    result.fill(0.0);
    result[extreme(lane, Ordering::Greater, false)] = 1.0;
}

/// The sizes of the batch, the channels and the spatial axes.
pub fn channels_first(x: &Tensor) -> Result<(usize, usize, &[usize])> {
    match x.shape() {
        [batch, channels, spatial @ ..] => Ok((*batch, *channels, spatial)),
        shape => Err(invalid!("expected a batch of channels, found shape {shape:?}")),
    }
}

/// Subtracts each group's mean. Gives the means and the variances.
fn center(groups: &Groups, values: &mut [f64]) -> Result<(Vec<f64>, Vec<f64>)> {
    let mean = groups.mean(values, |x| x)?;
    groups.apply(values, &mean, f64::minus);
    Ok((mean, groups.mean(values, square)?))
}

/// Divides by each group's standard deviation, and gives the reciprocals of those.
fn rescale(
    call: &Call,
    groups: &Groups,
    values: &mut [f64],
    variance: Vec<f64>,
) -> Result<Vec<f64>> {
    let epsilon = call.float("epsilon", 1e-5)?;
    let factors = each(variance, |variance| (variance + epsilon).sqrt().recip());
    groups.apply(values, &factors, f64::times);
    Ok(factors)
}

/// Applies the scale and the bias of inputs 1 and 2, which have an entry for each group.
fn affine(call: &Call, groups: &Groups, values: &mut [f64], shape: &[usize]) -> Result<()> {
    groups.apply(values, &call.shaped(1, shape)?, f64::times);
    groups.apply(values, &call.shaped(2, shape)?, f64::plus);
    Ok(())
}

fn batch(call: &Call) -> Result<Vec<Tensor>> {
    let original = call.float_input(0)?;
    let x = &match original.shape() {
        &[len] => original.reshape(&[len, 1])?,
        _ => original.clone(),
    };
    channels_first(x)?;
    let rank = x.shape().len();
    let kept = if call.flag("spatial", true)? { 1..2 } else { 1..rank };
    let shape = &x.shape()[kept.clone()];
    let groups = Groups::new(call, x, (0..rank).filter(|axis| !kept.contains(axis)))?;
    let (mean, variance) = (call.shaped(3, shape)?, call.shaped(4, shape)?);
    let mut values = call.floats(x)?;
    let mut running = Vec::new();
    if call.flag("training_mode", false)? {
        let momentum = call.float("momentum", 0.9)?;
        let (batch_mean, batch_variance) = center(&groups, &mut values)?;
        for (index, old, new) in [(3, &mean, &batch_mean), (4, &variance, &batch_variance)] {
            let blend = old.iter().zip(new).map(|(o, n)| o * momentum + n * (1.0 - momentum));
            running.push(like(call.input(index)?, &blend.collect::<Vec<_>>())?);
        }
        rescale(call, &groups, &mut values, batch_variance)?;
    } else if (1..5).any(|output| call.wants(output)) {
        return Err(Cause::Unsupported("batch statistics without training_mode".to_owned()));
    } else {
        groups.apply(&mut values, &mean, f64::minus);
        rescale(call, &groups, &mut values, variance)?;
    }
    affine(call, &groups, &mut values, shape)?;
    Ok([vec![like(original, &values)?], running].concat())
}

fn instance(call: &Call) -> Result<Tensor> {
    let channels = channels_first(call.input(0)?)?.1;
    grouped(call, channels.max(1), channels)
}

fn group(call: &Call) -> Result<Tensor> {
    let count = call.positive("num_groups", None)?;
    grouped(
        call,
        count,
        if call.node.opset < 21 { count } else { channels_first(call.input(0)?)?.1 },
    )
}

/// Normalizes `count` groups of channels, and scales them in `scales` groups.
fn grouped(call: &Call, count: usize, scales: usize) -> Result<Tensor> {
    let x = call.float_input(0)?;
    let (batch, channels, spatial) = channels_first(x)?;
    if x.is_empty() {
        divide(channels, count)?;
        [1, 2].into_iter().try_for_each(|index| call.expect_shape(index, &[scales]))?;
        return Ok(x.clone());
    }
    let split = |parts| -> Result<Tensor> {
        let members = divide(channels, parts)? * spatial.iter().product::<usize>();
        Ok(x.reshape(&[batch, parts, members])?)
    };
    let (normalized, scaled) = (split(count)?, split(scales)?);
    let groups = Groups::new(call, &normalized, [2])?;
    let mut values = call.floats(x)?;
    let (_, variance) = center(&groups, &mut values)?;
    rescale(call, &groups, &mut values, variance)?;
    affine(call, &Groups::new(call, &scaled, [0, 2])?, &mut values, &[scales])?;
    like(x, &values)
}

/// Combines each element with that of an input which is broadcast to `x`.
fn combine(call: &Call, index: usize, values: &mut [f64], f: fn(f64, f64) -> f64) -> Result<()> {
    let others = call.read_broadcast(call.input(index)?, call.input(0)?.shape())?;
    values.iter_mut().zip(others).for_each(|(value, other)| *value = f(*value, other));
    Ok(())
}

fn layer(call: &Call) -> Result<Vec<Tensor>> {
    let x = call.float_input(0)?;
    let groups = Groups::new(call, x, call.axis(-1, x)?..x.shape().len())?;
    let mut values = call.floats(x)?;
    let (mean, variance) = center(&groups, &mut values)?;
    let factors = rescale(call, &groups, &mut values, variance)?;
    combine(call, 1, &mut values, f64::times)?;
    if call.optional(2).is_some() {
        combine(call, 2, &mut values, f64::plus)?;
    }
    let stash = call.dtype("stash_type", Some(DType::F32))?;
    let statistic = |values: &[f64]| tensor(stash, &groups.shape, values);
    Ok(vec![like(x, &values)?, statistic(&mean)?, statistic(&factors)?])
}

fn root_mean_square(call: &Call) -> Result<Tensor> {
    let x = call.float_input(0)?;
    let groups = Groups::new(call, x, call.axis(-1, x)?..x.shape().len())?;
    let mut values = call.floats(x)?;
    let mean_square = groups.mean(&values, square)?;
    rescale(call, &groups, &mut values, mean_square)?;
    combine(call, 1, &mut values, f64::times)?;
    tensor(call.float_input(1)?.dtype(), x.shape(), &values)
}

fn mean_variance(call: &Call) -> Result<Tensor> {
    let x = call.float_input(0)?;
    let axes = Some(call.ints("axes")?.unwrap_or(&[0, 2, 3])).filter(|axes| !axes.is_empty());
    let groups = Groups::new(call, x, axis_list(axes, x.shape().len())?)?;
    let epsilon = call.float("epsilon", 1e-9)?;
    let mut values = call.floats(x)?;
    let (_, variance) = center(&groups, &mut values)?;
    groups.apply(&mut values, &variance, |x, variance| x / (variance.sqrt() + epsilon));
    like(x, &values)
}

fn lp(call: &Call) -> Result<Tensor> {
    let (x, p) = (call.float_input(0)?, call.int("p", 2)?);
    ensure!(p == 1 || p == 2, "expected p to be 1 or 2, found {p}");
    let groups = Groups::new(call, x, [call.axis(-1, x)?])?;
    let mut values = call.floats(x)?;
    let norms = match p {
        1 => groups.sum(&values, f64::abs)?,
        _ => each(groups.sum(&values, square)?, f64::sqrt),
    };
    groups.apply(&mut values, &norms, |x, norm| if norm == 0.0 { 0.0 } else { x / norm });
    like(x, &values)
}

fn local_response(call: &Call) -> Result<Tensor> {
    let x = call.float_input(0)?;
    let (channels, size) = (channels_first(x)?.1, call.positive("size", None)?);
    let alpha = call.float("alpha", 1e-4)? / size as f64;
    let (beta, bias) = (call.float("beta", 0.75)?, call.float("bias", 1.0)?);
    let values =
        call.map_lanes(&call.floats(x)?, x.shape(), 1, channels, &mut |lane, result| {
            for (channel, y) in result.iter_mut().enumerate() {
                let near =
                    channel.saturating_sub((size - 1) / 2)..channels.min(channel + size / 2 + 1);
                let energy: f64 = lane[near].iter().map(|x| x * x).sum();
                *y = lane[channel] / (bias + alpha * energy).powf(beta);
            }
        })?;
    like(x, &values)
}
