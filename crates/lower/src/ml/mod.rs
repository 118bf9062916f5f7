//! The domain `ai.onnx.ml`: what scikit-learn, XGBoost and LightGBM are converted to.
//!
//! The specification says little about scores and labels, so they follow ONNX Runtime, which the
//! converters are tested against.

mod ensemble;
mod features;
mod forest;
mod linear;

use std::f64::consts::{PI, SQRT_2};

use crate::prelude::*;

pub(crate) const OPERATORS: &[&[Operator]] =
    &[ensemble::OPERATORS, features::OPERATORS, linear::OPERATORS];

/// The values of `post_transform`, in the order of their numbers.
const TRANSFORMS: &[&str] = &["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"];

/// `[samples, features]`. A vector is one sample.
fn samples(x: Value) -> Result<Value> {
    let x = if x.rank() == 1 { x.unsqueeze(&[0])? } else { x };
    x.shape_n::<2>().map(|_| x)
}

/// A list attribute as a constant; it is empty if it is left out.
fn floats<'a>(cx: Cx<'a>, name: &str) -> Result<Value<'a>> {
    cx.constant(Tensor::vector(cx.attr::<&[f32]>(name)?.unwrap_or_default().to_vec()))
}

/// A classifier's labels. Names are known by their positions.
fn classes<'a>(cx: Cx<'a>, numbers: &str) -> Result<Value<'a>> {
    let names: &[String] = cx.attr("classlabels_strings")?.unwrap_or_default();
    let numbers: Vec<i64> = cx.attr(numbers)?.unwrap_or_default();
    ensure(names.is_empty() != numbers.is_empty(), "one list of labels", (names, &numbers))?;
    let positions = || (0..names.len() as i64).collect();
    cx.constant(Tensor::vector(if names.is_empty() { numbers } else { positions() }))
}

/// The label of each row's first greatest score.
fn winner<'a>(classes: Value<'a>, scores: Value<'a>) -> Result<Value<'a>> {
    classes.gather(0, scores.arg(Reduction::Max, 1, false)?.squeeze(&[1])?)
}

/// The second of two labels where a column of flags is set, and elsewhere the first.
fn either<'a>(classes: Value<'a>, flags: Value<'a>) -> Result<Value<'a>> {
    flags.squeeze(&[1])?.select(classes.at(0, 1)?, classes.at(0, 0)?)
}

fn transform(cx: Cx) -> Result<&'static str> {
    cx.choice("post_transform", TRANSFORMS)
}

/// Transforms rows of scores. Only PROBIT applies to a row of one.
fn transformed<'a>(scores: Value<'a>, transform: &str) -> Result<Value<'a>> {
    match transform {
        "PROBIT" => probit(scores),
        _ if scores.dim(1)? == Dim::ONE => Ok(scores),
        "LOGISTIC" => scores.sigmoid(),
        "SOFTMAX" => scores.softmax(1),
        "SOFTMAX_ZERO" => {
            let is_zero = scores.abs()?.less_equal(1e-7f32)?;
            is_zero.select(0, is_zero.select(f64::NEG_INFINITY, scores)?.softmax(1)?)
        }
        _ => Ok(scores),
    }
}

/// The scores of two classes, from that of the second. It is a probability, or else a margin.
fn both_scores<'a>(second: Value<'a>, is_probability: bool, transform: &str) -> Result<Value<'a>> {
    let complements = is_probability && transform != "LOGISTIC";
    let first = if complements { second.rsub(1)? } else { second.neg()? };
    let both = second.builder.iota(2)?.equal(0)?.select(first, second)?;
    if transform.starts_with("SOFTMAX") { Ok(both) } else { transformed(both, transform) }
}

/// By Winitzki's approximation of the inverse error function, as in ONNX's own reference.
fn probit(p: Value) -> Result<Value> {
    const A: f64 = 0.147;
    let x = p.cast(DType::F64)?.mul(2)?.sub(1)?;
    let log = x.mul(x)?.neg()?.math(Math::Log1p)?;
    let half = log.mul(0.5)?.add(2.0 / (PI * A))?;
    let size = half.mul(half)?.sub(log.div(A)?)?.sqrt()?.sub(half)?.sqrt()?.mul(SQRT_2)?;
    x.less(0)?.select(size.neg()?, size)?.cast(p.dtype())
}
