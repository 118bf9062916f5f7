//! Losses of classifiers.

use super::floats;
use super::window::image_shape;
use crate::prelude::*;

pub(super) const OPERATORS: &[Operator] = &[
    one("NegativeLogLikelihoodLoss", 12, |cx| {
        let [log_probabilities] = floats(cx)?;
        log_probabilities.widened(|x| loss(cx, x))
    }),
    many("SoftmaxCrossEntropyLoss", 12, |cx| {
        let [scores] = floats(cx)?;
        let log_probabilities = scores.widen()?.log_softmax(1)?;
        let outputs = [loss(cx, log_probabilities)?, log_probabilities];
        outputs.iter().map(|output| output.cast(scores.dtype())).collect()
    }),
];

fn loss<'a>(cx: Cx<'a>, log_probabilities: Value<'a>) -> Result<Value<'a>> {
    let (batch, classes, rest) = image_shape(log_probabilities)?;
    let (dtype, shape) = (log_probabilities.dtype(), [vec![batch], rest].concat());
    let targets = cx.input(1)?.conform(&shape)?.indices()?;
    let ignored = cx.attr::<i64>("ignore_index")?.map(|index| targets.equal(index)).transpose()?;
    let unless_ignored = |x: Value<'a>| ignored.map_or(Ok(x), |ignored| ignored.select(0, x));

    let targets = unless_ignored(targets)?;
    let weights = match cx.optional(2)? {
        Some(weights) => weights.conform(&[classes])?.gather(0, targets)?.cast(dtype)?,
        None => cx.full(dtype, &shape, 1)?,
    };
    let picked = log_probabilities.gather_elements(1, targets.unsqueeze(&[1])?)?.squeeze(&[1])?;
    let losses = unless_ignored(picked.neg()?.mul(weights)?)?;
    let axes: Vec<_> = (0..shape.len()).collect();
    match cx.choice("reduction", &["mean", "sum", "none"])? {
        "mean" => losses.sum(&axes)?.div(unless_ignored(weights)?.sum(&axes)?)?.item(),
        "sum" => losses.sum(&axes)?.item(),
        _ => Ok(losses),
    }
}
