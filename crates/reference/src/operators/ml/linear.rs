//! Linear models and support vector machines.

use pellucid_tensor::{DType, Tensor};

use super::{Samples, TRANSFORMS, best, both_scores, classes, numbers, transformed};
use crate::call::Call;
use crate::error::{Result, ensure, invalid};
use crate::layout::size;
use crate::operators::unary::sigmoid;
use crate::operators::{Operator, many, one};

const LINEAR: &str =
    "classlabels_ints classlabels_strings coefficients intercepts multi_class post_transform";
const CLASSIFIER: &str = "classlabels_ints classlabels_strings coefficients kernel_params \
    kernel_type post_transform prob_a prob_b rho support_vectors vectors_per_class";
const REGRESSOR: &str = "coefficients kernel_params kernel_type n_supports one_class \
    post_transform rho support_vectors";

pub const OPERATORS: &[Operator] = &[
    many("LinearClassifier", 1, LINEAR, classify),
    one("LinearRegressor", 1, "coefficients intercepts post_transform targets", regress),
    many("SVMClassifier", 1, CLASSIFIER, classify_by_vectors),
    one("SVMRegressor", 1, REGRESSOR, regress_by_vectors),
];

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

/// An attribute that has this many entries.
fn sized(call: &Call, name: &str, len: usize) -> Result<Vec<f64>> {
    let values = numbers(call, name)?;
    ensure!(values.len() == len, "expected {len} entries in {name}, found {}", values.len());
    Ok(values)
}

/// An attribute as `count` vectors with an entry for each feature.
fn vectors(call: &Call, name: &str, count: usize, x: &Samples) -> Result<Vec<Vec<f64>>> {
    ensure!(count > 0 && x.features > 0, "expected vectors of features in {name}, found none");
    let values = sized(call, name, count.saturating_mul(x.features))?;
    Ok(values.chunks(x.features).map(<[f64]>::to_vec).collect())
}

/// The function from a sample to `count` scores.
fn affine(call: &Call, count: usize, x: &Samples) -> Result<impl Fn(&[f64]) -> Vec<f64> + use<>> {
    let rows = vectors(call, "coefficients", count, x)?;
    let intercepts = match numbers(call, "intercepts")?.is_empty() {
        true => vec![0.0; count],
        false => sized(call, "intercepts", count)?,
    };
    Ok(move |sample: &[f64]| {
        rows.iter().zip(&intercepts).map(|(row, b)| dot(row, sample) + b).collect()
    })
}

fn regress(call: &Call) -> Result<Tensor> {
    let (x, targets) = (Samples::read(call, DType::F32)?, call.positive("targets", Some(1))?);
    let (scores, transform) =
        (affine(call, targets, &x)?, call.choice("post_transform", TRANSFORMS)?);
    x.map(call, DType::F32, targets, |sample| Ok(transformed(transform, scores(sample))))
}

fn classify(call: &Call) -> Result<Vec<Tensor>> {
    let (x, classes) = (Samples::read(call, DType::F32)?, classes(call, "classlabels_ints")?);
    let binary = classes.len() == 2 && numbers(call, "intercepts")?.len() == 1;
    let scores = affine(call, if binary { 1 } else { classes.len() }, &x)?;
    let transform = call.choice("post_transform", TRANSFORMS)?;
    x.classify(call, &classes, classes.len(), |sample| {
        Ok(match scores(sample) {
            scores if binary => ((scores[0] > 0.0).into(), both_scores(transform, scores[0], true)),
            scores => (best(&scores), transformed(transform, scores)),
        })
    })
}

/// The function from a sample to its kernel with each of `count` support vectors.
fn kernel(call: &Call, count: usize, x: &Samples) -> Result<impl Fn(&[f64]) -> Vec<f64> + use<>> {
    let vectors = vectors(call, "support_vectors", count, x)?;
    let kind = call.choice("kernel_type", &["LINEAR", "POLY", "RBF", "SIGMOID"])?;
    let [gamma, offset, degree] = match numbers(call, "kernel_params")?[..] {
        [] => [0.0; 3],
        [gamma, offset, degree] => [gamma, offset, degree],
        ref found => return Err(invalid!("expected three kernel_params, found {found:?}")),
    };
    let one = move |a: &[f64], b: &[f64]| match kind {
        "LINEAR" => dot(a, b),
        "POLY" => (gamma * dot(a, b) + offset).powf(degree),
        "RBF" => (-gamma * a.iter().zip(b).map(|(a, b)| (a - b).powi(2)).sum::<f64>()).exp(),
        _ => (gamma * dot(a, b) + offset).tanh(),
    };
    Ok(move |sample: &[f64]| vectors.iter().map(|vector| one(sample, vector)).collect())
}

fn first_rho(call: &Call) -> Result<f64> {
    numbers(call, "rho")?.first().copied().ok_or_else(|| invalid!("expected rho, found none"))
}

fn regress_by_vectors(call: &Call) -> Result<Tensor> {
    let (x, count) = (Samples::read(call, DType::F32)?, size(call.int("n_supports", 0)?)?);
    let kernel = (count > 0).then(|| kernel(call, count, &x)).transpose()?;
    let coefficients = sized(call, "coefficients", if count > 0 { count } else { x.features })?;
    let (rho, one_class) = (first_rho(call)?, call.flag("one_class", false)?);
    let transform = call.choice("post_transform", TRANSFORMS)?;
    x.map(call, DType::F32, 1, |sample| {
        let terms = kernel.as_ref().map_or_else(|| sample.to_vec(), |kernel| kernel(sample));
        let score = dot(&terms, &coefficients) + rho;
        let sign = if score > 0.0 { 1.0 } else { -1.0 };
        Ok(transformed(transform, vec![if one_class { sign } else { score }]))
    })
}

fn classify_by_vectors(call: &Call) -> Result<Vec<Tensor>> {
    let (x, classes) = (Samples::read(call, DType::F32)?, classes(call, "classlabels_ints")?);
    let (count, transform) = (classes.len(), call.choice("post_transform", TRANSFORMS)?);
    let mut ends = vec![0usize];
    for &len in call.ints("vectors_per_class")?.unwrap_or_default() {
        ends.push(size(len)?.saturating_add(ends[ends.len() - 1]));
    }
    let total = ends[ends.len() - 1];
    if total == 0 {
        let (scores, rho) = (affine(call, count, &x)?, first_rho(call)?);
        return x.classify(call, &classes, count, |sample| {
            let scores: Vec<_> = scores(sample).into_iter().map(|score| score + rho).collect();
            Ok((best(&scores), transformed(transform, scores)))
        });
    }
    ensure!(count > 1 && ends.len() == count + 1, "expected vectors for each of several classes");
    let (kernel, pairs) = (kernel(call, total, &x)?, count * (count - 1) / 2);
    let (rho, coefficients) =
        (sized(call, "rho", pairs)?, sized(call, "coefficients", (count - 1) * total)?);
    let calibration = match numbers(call, "prob_a")?.is_empty() {
        true => None,
        false => Some((sized(call, "prob_a", pairs)?, sized(call, "prob_b", pairs)?)),
    };
    let width = if calibration.is_some() || count == 2 { count } else { pairs };
    x.classify(call, &classes, width, |sample| {
        let kernels = kernel(sample);
        let share = |class: usize, row: usize| {
            dot(&kernels[ends[class]..ends[class + 1]], &coefficients[row * total + ends[class]..])
        };
        let (mut margins, mut votes) = (Vec::new(), vec![0.0; count]);
        let mut chances = vec![vec![0.0; count]; count];
        for (i, j) in (0..count).flat_map(|i| (i + 1..count).map(move |j| (i, j))) {
            let pair = margins.len();
            let margin = share(i, j - 1) + share(j, i) + rho[pair];
            margins.push(margin);
            votes[if margin > 0.0 { i } else { j }] += 1.0;
            if let Some((slopes, offsets)) = &calibration {
                let chance = sigmoid(-(margin * slopes[pair] + offsets[pair]));
                chances[i][j] = chance.clamp(1e-7, 1.0 - 1e-7);
                chances[j][i] = 1.0 - chances[i][j];
            }
        }
        let scores = match calibration {
            Some(_) => transformed(transform, coupled(&chances)),
            None if count == 2 => both_scores(transform, margins[0], transform != "NONE"),
            None => transformed(transform, margins),
        };
        Ok((best(&votes), scores))
    })
}

/// Minimizes `p'Qp` over probabilities `p`, one coordinate at a time, as far as LIBSVM does.
fn coupled(chances: &[Vec<f64>]) -> Vec<f64> {
    let count = chances.len();
    let entry = |i: usize, j: usize| match i == j {
        true => chances.iter().map(|row| row[i] * row[i]).sum(),
        false => -chances[i][j] * chances[j][i],
    };
    let q: Vec<Vec<f64>> = (0..count).map(|i| (0..count).map(|j| entry(i, j)).collect()).collect();
    let gap = |p: &[f64], class: usize| {
        q.iter().zip(p).map(|(row, own)| own * dot(row, p)).sum::<f64>() - dot(&q[class], p)
    };
    let mut p = vec![1.0 / count as f64; count];
    for _ in 0..100 {
        if !(0..count).any(|class| gap(&p, class).abs() >= 0.005 / count as f64) {
            break;
        }
        for class in 0..count {
            let change = gap(&p, class) / q[class][class];
            p[class] += change;
            p.iter_mut().for_each(|p| *p /= 1.0 + change);
        }
    }
    p
}
