//! Losses of classification.

use pellucid_tensor::Tensor;

use super::normalization::{channels_first, log_softmax};
use super::{Operator, many, one};
use crate::call::Call;
use crate::error::Result;
use crate::layout::plain_index;
use crate::number::{like, tensor};

pub const OPERATORS: &[Operator] = &[
    one("NegativeLogLikelihoodLoss", 3, "ignore_index reduction", |c| {
        loss(c, &c.floats(c.input(0)?)?)
    }),
    many("SoftmaxCrossEntropyLoss", 3, "ignore_index reduction", cross_entropy),
];

fn cross_entropy(call: &Call) -> Result<Vec<Tensor>> {
    let x = call.float_input(0)?;
    let (_, classes, _) = channels_first(x)?;
    let logs = call.map_lanes(&call.floats(x)?, x.shape(), 1, classes, &mut log_softmax)?;
    Ok(vec![loss(call, &logs)?, like(x, &logs)?])
}

/// `logs` are the logarithms of the probabilities, in the shape of the first input.
fn loss(call: &Call, logs: &[f64]) -> Result<Tensor> {
    let x = call.float_input(0)?;
    let (batch, classes, spatial) = channels_first(x)?;
    let (shape, area) = ([&[batch], spatial].concat(), spatial.iter().product::<usize>());
    call.expect_shape(1, &shape)?;
    let weights = call.shaped_or(2, &[classes], 1.0)?;
    let ignored = call.node.attributes.int("ignore_index")?;
    let (mut losses, mut total_weight) = (call.filled(&shape, 0.0)?, 0.0);
    for (at, target) in call.integers(1)?.into_iter().enumerate() {
        if ignored != Some(target) {
            let class = plain_index(target, classes)?;
            losses[at] = -weights[class] * logs[(at / area * classes + class) * area + at % area];
            total_weight += weights[class];
        }
    }
    let sum: f64 = losses.iter().sum();
    match call.choice("reduction", &["mean", "sum", "none"])? {
        "mean" => tensor(x.dtype(), &[], &[sum / total_weight]),
        "sum" => tensor(x.dtype(), &[], &[sum]),
        _ => tensor(x.dtype(), &shape, &losses),
    }
}
