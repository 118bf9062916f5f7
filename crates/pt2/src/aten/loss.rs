//! Losses, which programs also use as scores.

use std::f64::consts::TAU;

use super::binary::xlogy;
use super::index::within;
use super::linear::distance;
use super::prelude::*;

pub(super) const RULES: Table = &[
    ("l1_loss", |c| reduced(c, error(c)?)),
    ("mse_loss", |c| reduced(c, error(c)?.square())),
    ("smooth_l1_loss", |c| {
        let (error, beta) = (error(c)?, c.float("beta", 1.0)?);
        reduced(c, (error - beta / 2.0).unless(error.lt(beta), error.square() * 0.5 / beta))
    }),
    ("huber_loss", |c| {
        let (error, delta) = (error(c)?, c.float("delta", 1.0)?);
        reduced(c, ((error - delta / 2.0) * delta).unless(error.lt(delta), error.square() * 0.5))
    }),
    ("binary_cross_entropy", |c| {
        const LEAST_LOG: f64 = -100.0;
        let (x, target) = (c.x()?, c.get("target")?);
        let losses = (target - 1) * (-x).log1p().max(LEAST_LOG) - target * x.log().max(LEAST_LOG);
        reduced(c, c.scaled(losses, "weight")?)
    }),
    ("binary_cross_entropy_with_logits", |c| {
        let (x, target) = (c.x()?, c.get("target")?);
        let emphasis = (c.get_or("pos_weight", 1.0)? - 1) * target + 1;
        reduced(c, c.scaled((1.0 - target) * x + emphasis * (-x).softplus(), "weight")?)
    }),
    ("kl_div", |c| {
        let (x, target) = (c.x()?, c.get("target")?);
        match c.flag("log_target", false)? {
            true => reduced(c, target.exp() * (target - x)),
            false => reduced(c, xlogy(target, target) - target * x),
        }
    }),
    ("poisson_nll_loss", |c| {
        let (x, target, epsilon) = (c.x()?, c.get("target")?, c.float("eps", 1e-8)?);
        let losses = if c.flag("log_input", true)? {
            x.exp() - target * x
        } else {
            x - target * (x + epsilon).log()
        };
        let stirling =
            (target * target.log() - target + (target * TAU).log() * 0.5).unless(target.le(1), 0);
        reduced(c, if c.flag("full", false)? { losses + stirling } else { losses })
    }),
    ("soft_margin_loss", |c| reduced(c, (-c.x()? * c.get("target")?).softplus())),
    ("hinge_embedding_loss", |c| {
        let (x, target) = (c.x()?, c.get("target")?);
        reduced(
            c,
            (c.get_or("margin", 1.0)? - x).max(0).unless(target.eq(1), 0)
                + x.unless(target.eq(-1), 0),
        )
    }),
    ("margin_ranking_loss", |c| {
        reduced(
            c,
            (c.get_or("margin", 0.0)? - c.get("target")? * (c.x()? - c.get("input2")?)).max(0),
        )
    }),
    ("cosine_embedding_loss", |c| {
        let (a, b, target) = (c.x()?, c.get("input2")?, c.get("target")?);
        let [aa, bb, ab] =
            [a * a, b * b, a * b].map(|products| products.sum(&[a.last_axis()], false));
        let cosine = ab / ((aa + 1e-12) * (bb + 1e-12)).sqrt();
        let unlike = (cosine - c.get_or("margin", 0.0)?).max(0).unless(target.ne(-1), 0);
        reduced(c, unlike.unless(target.eq(1), 1.0 - cosine))
    }),
    ("triplet_margin_loss", |c| {
        let (anchor, positive, negative) = (c.x()?, c.get("positive")?, c.get("negative")?);
        let mut far = distance(c, anchor, negative)?;
        if c.flag("swap", false)? {
            far = far.min(distance(c, positive, negative)?);
        }
        reduced(c, (distance(c, anchor, positive)? + c.get_or("margin", 1.0)? - far).max(0))
    }),
    ("multi_margin_loss", multi_margin),
    ("multilabel_margin_loss multilabel_margin_loss_forward", multilabel_margin),
    ("nll_loss nll_loss2d nll_loss_nd nll_loss_forward nll_loss2d_forward", |c| {
        likelihood(c, c.x()?)
    }),
    ("cross_entropy_loss", |c| {
        let x = c.x()?;
        likelihood(c, x.along("LogSoftmax", &[], class_axis(x)))
    }),
];

const NONE: i64 = 0;
const MEAN: i64 = 1;

fn reduced<'a>(c: Call<'a>, losses: Value<'a>) -> Result<Value<'a>> {
    Ok(match c.fixed("reduction", MEAN)? {
        NONE => losses,
        MEAN => losses.reduce_all("ReduceMean"),
        _ => losses.reduce_all("ReduceSum"),
    })
}

fn error(c: Call) -> Result<Value> {
    Ok((c.x()? - c.get("target")?).abs())
}

fn class_axis(x: Value) -> usize {
    x.last_axis().min(1)
}

/// The target is a class for each sample, or a probability for each class.
fn likelihood<'a>(c: Call<'a>, log_probabilities: Value<'a>) -> Result<Value<'a>> {
    let (x, axis, target) = (log_probabilities, class_axis(log_probabilities), c.tensor("target")?);
    let (smoothing, classes) = (c.float("label_smoothing", 0.0)?, x.size(axis));
    let weights = c.get_or("weight", 1.0)?.expand(&[classes]);
    let costs = -x * weights.lying_along(axis, x.rank);
    let ignored = target.eq(c.integer_or("ignore_index", -100)?);
    if target.dtype.is_float() {
        let shares = x.like(target) * (1.0 - smoothing) + x.like(smoothing) / classes;
        return reduced(c, (costs * shares).sum(&[axis], false));
    }
    let class =
        within(target.unless(ignored, 0), x, axis).reshape(&x.sizes_of(x.axes_but(&[axis])));
    let mut losses = costs.gather_elements(axis, class.unsqueeze(axis)).squeeze(&[axis]);
    if smoothing != 0.0 {
        losses = losses * (1.0 - smoothing) + costs.mean(&[axis], false) * smoothing;
    }
    let losses = losses.unless(ignored, 0);
    let total = weights.gather(0, class).unless(ignored, 0).reduce_all("ReduceSum");
    c.all(match c.fixed("reduction", MEAN)? {
        NONE if x.rank > 1 => [losses, c.real(0.0)],
        MEAN => [losses.reduce_all("ReduceSum") / total, total],
        _ => [losses.reduce_all("ReduceSum"), total],
    })
}

fn multi_margin(c: Call) -> Result<Value> {
    let (x, target) = (c.x()?.at_least(2), c.tensor("target")?);
    let class = within(target.lying_along(0, 2), x, 1);
    let shortfall = (c.get_or("margin", 1.0)? - x.gather_elements(1, class) + x).max(0);
    let mut losses = shortfall.pow(c.get_or("p", 1.0)?).unless(x.positions(1).eq(class), 0);
    if let Some(weights) = c.optional("weight")? {
        losses = losses * weights.flatten().gather(0, class);
    }
    reduced(c, losses.mean(&[1], false))
}

/// A sample's classes are those before the first negative one.
fn multilabel_margin(c: Call) -> Result<Value> {
    let (x, target) = (c.x()?.at_least(2), c.tensor("target")?.at_least(2));
    let listed = target.lt(0).long().cumsum(1).eq(0);
    let classes = target.unless(!listed, 0);
    let chosen = listed.filled(0).scatter_elements(1, classes, listed, "max");
    let shortfall = (1.0 - x.gather_elements(1, classes).unsqueeze(2) + x.unsqueeze(1)).max(0);
    let counted = listed.unsqueeze(2) & !chosen.unsqueeze(1);
    let losses = shortfall.unless(!counted, 0).sum(&[1, 2], false) / x.size(1);
    c.all([reduced(c, losses)?, chosen.reshape_like(c.tensor("target")?)])
}
