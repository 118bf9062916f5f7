//! The domain `ai.onnx.ml`. Scores and labels follow ONNX Runtime where the specification is silent.

mod features;
mod linear;
mod trees;

use std::f64::consts::PI;

use pellucid_tensor::{DType, Tensor};

use super::Operator;
use super::normalization::softmax;
use super::unary::sigmoid;
use crate::call::Call;
use crate::error::{Result, ensure, invalid};
use crate::number::tensor;

pub const FAMILIES: &[&[Operator]] = &[features::OPERATORS, linear::OPERATORS, trees::OPERATORS];

const TRANSFORMS: &[&str] = &["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"];

/// The first input, as rows of features. A vector is one row.
struct Samples {
    count: usize,
    features: usize,
    values: Vec<f64>,
}

impl Samples {
    /// Its elements are first converted to `dtype`.
    fn read(call: &Call, dtype: DType) -> Result<Self> {
        let x = call.input(0)?;
        let [count, features] = if x.shape().len() == 1 { [1, x.len()] } else { call.dims(0)? };
        call.fit(&[count, features.max(1)], size_of::<f64>())?;
        Ok(Self { count, features, values: call.floats(&x.cast(dtype))? })
    }

    /// `width` scores for each sample.
    fn map(
        &self,
        call: &Call,
        dtype: DType,
        width: usize,
        mut scores: impl FnMut(&[f64]) -> Result<Vec<f64>>,
    ) -> Result<Tensor> {
        let mut all = call.buffer(&[self.count, width])?;
        for index in 0..self.count {
            call.interrupt.check()?;
            all.extend(scores(&self.values[index * self.features..][..self.features])?);
        }
        tensor(dtype, &[self.count, width], &all)
    }

    /// A label, and `width` scores, for each sample. `predict` gives the position of the label.
    fn classify(
        &self,
        call: &Call,
        classes: &[i64],
        width: usize,
        predict: impl Fn(&[f64]) -> Result<(usize, Vec<f64>)>,
    ) -> Result<Vec<Tensor>> {
        let mut labels = Vec::new();
        let scores = self.map(call, DType::F32, width, |sample| {
            let (class, scores) = predict(sample)?;
            labels.push(
                *classes
                    .get(class)
                    .ok_or_else(|| invalid!("expected a label for class {class}"))?,
            );
            Ok(scores)
        })?;
        Ok(vec![Tensor::vector(labels), scores])
    }
}

/// A list of floats, or a tensor under that name or a longer one. It is empty if it is left out.
fn numbers(call: &Call, name: &str) -> Result<Vec<f64>> {
    let attributes = &call.node.attributes;
    if let Some(tensor) = attributes.tensor(&format!("{name}_as_tensor"))? {
        return call.floats(tensor);
    }
    match attributes.tensor(name) {
        Ok(Some(tensor)) => call.floats(tensor),
        _ => Ok(attributes.floats(name)?.unwrap_or_default().iter().map(|&x| x.into()).collect()),
    }
}

/// A classifier's labels. Names are known by their positions.
fn classes(call: &Call, numbers: &str) -> Result<Vec<i64>> {
    let names = call.node.attributes.strings("classlabels_strings")?.unwrap_or_default();
    let numbers = call.ints(numbers)?.unwrap_or_default();
    ensure!(names.is_empty() != numbers.is_empty(), "expected one list of labels");
    Ok((0..names.len() as i64).chain(numbers.iter().copied()).collect())
}

/// The position of the first greatest score. NaN beats numbers.
fn best(scores: &[f64]) -> usize {
    super::reduce::extreme(scores, std::cmp::Ordering::Greater, false)
}

/// Winitzki's approximation, which ONNX's own reference uses too.
fn probit(p: f64) -> f64 {
    let log = (4.0 * p * (1.0 - p)).ln();
    let middle = 2.0 / (PI * 0.147) + log / 2.0;
    (2.0 * ((middle * middle - log / 0.147).sqrt() - middle)).sqrt().copysign(p - 0.5)
}

/// Only PROBIT applies to a single score.
fn transformed(transform: &str, scores: Vec<f64>) -> Vec<f64> {
    let mut result = scores.clone();
    match transform {
        "PROBIT" => result = scores.into_iter().map(probit).collect(),
        _ if scores.len() == 1 => {}
        "LOGISTIC" => result = scores.into_iter().map(sigmoid).collect(),
        "SOFTMAX" => softmax(&scores, &mut result),
        "SOFTMAX_ZERO" => {
            let is_zero = |score: &f64| score.abs() <= 1e-7f32.into();
            let others: Vec<_> = scores.iter().copied().filter(|score| !is_zero(score)).collect();
            let mut shares = others.clone();
            softmax(&others, &mut shares);
            let mut shares = shares.into_iter();
            for score in &mut result {
                *score = if is_zero(score) { 0.0 } else { shares.next().unwrap_or(0.0) };
            }
        }
        _ => {}
    }
    result
}

/// The scores of two classes, from that of the second: a probability, or else a margin.
fn both_scores(transform: &str, second: f64, is_probability: bool) -> Vec<f64> {
    let first = if is_probability { 1.0 - second } else { -second };
    match transform {
        "LOGISTIC" => vec![sigmoid(-second), sigmoid(second)],
        "PROBIT" => vec![probit(first), probit(second)],
        _ => vec![first, second],
    }
}
