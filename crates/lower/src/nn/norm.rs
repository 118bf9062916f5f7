//! Normalizations.

use super::pool::lp_norm;
use super::window::image_shape;
use super::{floats, per_channel};
use crate::prelude::*;

pub(super) const OPERATORS: &[Operator] = &[
    many("BatchNormalization", 7, batch_norm),
    one("InstanceNormalization", 6, instance_norm),
    one("GroupNormalization", 18, group_norm),
    // ONNX Runtime put these two into the default domain before ONNX had them.
    many("LayerNormalization", 1, layer_norm),
    one("SimplifiedLayerNormalization", 1, rms_norm),
    one("RMSNormalization", 23, rms_norm),
    one("LpNormalization", 1, lp_normalize),
    one("MeanVarianceNormalization", 9, standardize),
];

fn epsilon(cx: Cx) -> Result<f32> {
    cx.float("epsilon", 1e-5)
}

fn stash_type(cx: Cx) -> Result<DType> {
    let dtype = cx.attr("stash_type")?.unwrap_or(DType::F32);
    ensure(dtype.is_float(), "attribute \"stash_type\" to be a float type", dtype)?;
    Ok(dtype)
}

/// `x` in f32, or in f64 if that is its dtype or the node's `stash_type`.
fn stashed<'a>(cx: Cx, x: Value<'a>) -> Result<Value<'a>> {
    if stash_type(cx)? == DType::F64 { x.cast(DType::F64) } else { x.widen() }
}

/// Normalizes over the axes from `first` on.
fn normalize<'a>(cx: Cx, x: Value<'a>, first: usize, center: bool) -> Result<Value<'a>> {
    x.apply(Op::Normalize { axes: (first..x.rank()).collect(), center, epsilon: epsilon(cx)? })
}

/// The mean and the variance, keeping the axes.
fn moments<'a>(x: Value<'a>, axes: &[usize]) -> Result<[Value<'a>; 2]> {
    let mean = x.mean(axes)?;
    let deviation = x.sub(mean)?;
    Ok([mean, deviation.mul(deviation)?.mean(axes)?])
}

fn batch_norm(cx: Cx) -> Result<Vec<Value>> {
    let ([x], [_, gain, bias, mean, variance]) = (floats(cx)?, cx.inputs()?);
    let (wide, momentum) = (x.widen()?, cx.float("momentum", 0.9)?);
    let spatial = cx.flag("spatial", true)?;
    let fit = |parameter| match x.rank() {
        0 | 1 => Value::item(parameter)?.cast(wide.dtype()),
        _ if spatial => per_channel(parameter, wide),
        _ => parameter.conform(&x.shape()[1..])?.cast(wide.dtype()),
    };
    let mut statistics = [fit(mean)?, fit(variance)?];
    let mut running = Vec::new();
    if cx.flag("training_mode", false)? {
        let current = moments(wide, &(0..x.rank()).filter(|&axis| axis != 1).collect::<Vec<_>>())?;
        for (old, new) in statistics.into_iter().zip(current) {
            let blend = old.mul(momentum)?.add(new.mul(1.0 - momentum)?)?;
            running.push(blend.flatten()?.cast(mean.dtype())?);
        }
        statistics = current;
    }
    let [mean, variance] = statistics;
    let scale = fit(gain)?.div(variance.add(epsilon(cx)?)?.sqrt()?)?;
    let shift = fit(bias)?.sub(mean.mul(scale)?)?;
    // Scaling `x` and the mean apart saves a step, but takes one infinity from another.
    let y = match shift.known().is_some_and(|shift| shift.to_f64().iter().all(|x| x.is_finite())) {
        true => wide.mul(scale)?.add(shift)?,
        false => wide.sub(mean)?.mul(scale)?.add(fit(bias)?)?,
    };
    Ok([vec![y.cast(x.dtype())?], running].concat())
}

fn instance_norm(cx: Cx) -> Result<Value> {
    let [x, gain, bias] = floats(cx)?;
    x.widened(|x| {
        let (gain, bias) = (per_channel(gain, x)?, per_channel(bias, x)?);
        normalize(cx, x, 2, true)?.mul(gain)?.add(bias)
    })
}

fn group_norm(cx: Cx) -> Result<Value> {
    let [x, gain, bias] = floats(cx)?;
    let ((_, channels, image), groups) = (image_shape(x)?, cx.required::<usize>("num_groups")?);
    let size = channels.div_floor(&groups.into());
    let grouped = stashed(cx, x.split_axis(1, &[groups.into(), size.clone()])?)?;
    // Before opset 21 the parameters are those of a whole group.
    let size = if cx.opset() < 21 { Dim::ONE } else { size };
    let shape = [vec![groups.into(), size], vec![Dim::ONE; image.len()]].concat();
    let (gain, bias) = (gain.reshape(&shape)?, bias.reshape(&shape)?);
    normalize(cx, grouped, 2, true)?.cast(x.dtype())?.mul(gain)?.add(bias)?.reshape(&x.shape())
}

fn layer_norm(cx: Cx) -> Result<Vec<Value>> {
    let [x, gain] = floats(cx)?;
    let (first, wide, shape) = (x.axis(cx.int("axis", -1)?)?, stashed(cx, x)?, x.shape());
    let gain = gain.broadcastable(&shape)?;
    let mut y = normalize(cx, wide, first, true)?.cast(x.dtype())?.mul(gain)?;
    if let Some(bias) = cx.optional(2)? {
        y = y.add(bias.broadcastable(&shape)?)?;
    }
    if !cx.wants(1) && !cx.wants(2) {
        return Ok(vec![y]);
    }
    let [mean, variance] = moments(wide, &(first..x.rank()).collect::<Vec<_>>())?;
    let inverse_deviation = variance.add(epsilon(cx)?)?.sqrt()?.rdiv(1)?;
    Ok(vec![y, mean.cast(stash_type(cx)?)?, inverse_deviation.cast(stash_type(cx)?)?])
}

fn rms_norm(cx: Cx) -> Result<Value> {
    let ([x], gain) = (floats(cx)?, cx.input(1)?);
    let (first, gain) = (x.axis(cx.int("axis", -1)?)?, gain.broadcastable(&x.shape())?);
    normalize(cx, stashed(cx, x)?, first, false)?.cast(gain.dtype())?.mul(gain)
}

fn lp_normalize(cx: Cx) -> Result<Value> {
    let [x] = floats(cx)?;
    // There is no epsilon to hide a square that is too small for f32.
    let wide = x.cast(DType::F64)?;
    let norm = lp_norm(cx, wide, &[x.axis(cx.int("axis", -1)?)?])?;
    norm.equal(0)?.select(0, wide.div(norm)?)?.cast(x.dtype())
}

fn standardize(cx: Cx) -> Result<Value> {
    let [x] = floats(cx)?;
    let axes = match cx.attr::<&[i64]>("axes")?.unwrap_or(&[0, 2, 3]) {
        [] => (0..x.rank()).collect(),
        axes => x.axes(axes)?,
    };
    x.widened(|x| {
        let [mean, variance] = moments(x, &axes)?;
        x.sub(mean)?.div(variance.sqrt()?.add(cx.float("epsilon", 1e-9)?)?)
    })
}
