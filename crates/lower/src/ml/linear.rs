//! Linear models and support vector machines.

use itertools::Itertools;
use pellucid_source::LimitError;

use super::{both_scores, classes, either, floats, samples, transform, transformed, winner};
use crate::prelude::*;

pub(super) const OPERATORS: &[Operator] = &[
    many("LinearClassifier", 1, classify),
    one("LinearRegressor", 1, |cx| {
        let targets = cx.attr::<usize>("targets")?.unwrap_or(1);
        transformed(affine(cx, targets.into())?, transform(cx)?)
    }),
    many("SVMClassifier", 1, classify_by_vectors),
    one("SVMRegressor", 1, regress_by_vectors),
];

/// The samples, and an attribute as `count` rows of as many features.
fn operands<'a>(cx: Cx<'a>, name: &str, count: Dim) -> Result<[Value<'a>; 2]> {
    let (x, flat) = (samples(cx.input(0)?)?.cast(DType::F32)?, floats(cx, name)?);
    ensure(count != Dim::ZERO, &format!("rows in attribute {name:?}"), 0)?;
    let features = flat.dim(0)?.div_floor(&count);
    Ok([x.conform(&[x.dim(0)?, features.clone()])?, flat.reshape(&[count, features])?])
}

fn products(cx: Cx, count: Dim) -> Result<Value> {
    let [x, coefficients] = operands(cx, "coefficients", count)?;
    x.matmul(coefficients.t()?)
}

fn affine(cx: Cx, count: Dim) -> Result<Value> {
    let (y, intercepts) = (products(cx, count.clone())?, floats(cx, "intercepts")?);
    if intercepts.volume() == Dim::ZERO { Ok(y) } else { y.add(intercepts.conform(&[count])?) }
}

fn classify(cx: Cx) -> Result<Vec<Value>> {
    cx.accept(&["multi_class"]);
    let (classes, transform) = (classes(cx, "classlabels_ints")?, transform(cx)?);
    let count = match floats(cx, "intercepts")?.dim(0)? {
        Dim::Const(0) => classes.dim(0)?,
        count => count,
    };
    let scores = affine(cx, count.clone())?;
    if count == Dim::ONE && classes.dim(0)? == 2.into() {
        return Ok(vec![
            either(classes, scores.greater(0)?)?,
            both_scores(scores, true, transform)?,
        ]);
    }
    Ok(vec![winner(classes.conform(&[count])?, scores)?, transformed(scores, transform)?])
}

/// The kernel of each sample and each of `count` support vectors.
fn kernel(cx: Cx, count: usize) -> Result<Value> {
    let [x, vectors] = operands(cx, "support_vectors", count.into())?;
    let [gamma, offset, degree] = match cx.attr::<&[f32]>("kernel_params")? {
        None | Some([]) => [0.0; 3],
        Some(given) => given.try_into().map_err(|_| invalid("three kernel_params", given))?,
    };
    let dot = || x.matmul(vectors.t()?);
    match cx.choice("kernel_type", &["LINEAR", "POLY", "RBF", "SIGMOID"])? {
        "LINEAR" => dot(),
        "POLY" => dot()?.mul(gamma)?.add(offset)?.pow(degree),
        "SIGMOID" => dot()?.mul(gamma)?.add(offset)?.tanh(),
        _ => {
            let difference = x.unsqueeze(&[1])?.sub(vectors)?;
            difference.mul(difference)?.sum(&[2])?.squeeze(&[2])?.mul(-gamma)?.exp()
        }
    }
}

/// What a machine with no support vectors has no use for.
const KERNEL: &[&str] = &["kernel_params", "kernel_type", "support_vectors", "prob_a", "prob_b"];

fn regress_by_vectors(cx: Cx) -> Result<Value> {
    cx.accept(KERNEL);
    let sums = match cx.attr::<usize>("n_supports")?.unwrap_or(0) {
        0 => products(cx, Dim::ONE)?,
        count => kernel(cx, count)?.matmul(floats(cx, "coefficients")?.unsqueeze(&[1])?)?,
    };
    let mut y = sums.add(floats(cx, "rho")?.at(0, 0)?)?;
    if cx.flag("one_class", false)? {
        y = y.greater(0)?.select(cx.scalar(DType::F32, 1)?, -1)?;
    }
    transformed(y, transform(cx)?)
}

fn classify_by_vectors(cx: Cx) -> Result<Vec<Value>> {
    cx.accept(KERNEL);
    let (classes, transform) = (classes(cx, "classlabels_ints")?, transform(cx)?);
    let (count, rho) = (cx.fixed_size(&classes.dim(0)?)?, floats(cx, "rho")?);
    let sizes: Vec<usize> = cx.attr("vectors_per_class")?.unwrap_or_default();
    if sizes.iter().all(|&size| size == 0) {
        let scores = products(cx, count.into())?.add(rho.at(0, 0)?)?;
        return Ok(vec![winner(classes, scores)?, transformed(scores, transform)?]);
    }
    ensure(sizes.len() == count && count > 1, "vectors for each of several classes", &sizes)?;
    let rho = rho.conform(&[(count * (count - 1) / 2).into()])?;
    let kernels = kernel(cx, sizes.iter().sum())?;
    let margins = kernels.matmul(pair_coefficients(cx, &sizes)?)?.add(rho)?;
    let first_wins = margins.greater(0)?.cast(DType::F32)?;
    let label = winner(classes, against(first_wins, count)?.sum(&[2])?.squeeze(&[2])?)?;
    let (slopes, offsets) = (floats(cx, "prob_a")?, floats(cx, "prob_b")?);
    let scores = if slopes.volume() != Dim::ZERO {
        let (slopes, offsets) = (slopes.conform(&rho.shape())?, offsets.conform(&rho.shape())?);
        let chances = margins.mul(slopes)?.add(offsets)?.neg()?.sigmoid()?;
        let chances = chances.clamp(1e-7f32, 1.0 - 1e-7f32)?;
        transformed(coupled(against(chances, count)?, count)?, transform)?
    } else if count == 2 {
        both_scores(margins, transform != "NONE", transform)?
    } else {
        transformed(margins, transform)?
    };
    Ok(vec![label, scores])
}

/// The pairs of classes, in the order of their classifiers.
fn pairs(count: usize) -> impl Iterator<Item = (usize, usize)> {
    (0..count).flat_map(move |first| (first + 1..count).map(move |second| (first, second)))
}

/// `[vectors, pairs]`. The attribute has a row for each class but a vector's own.
fn pair_coefficients<'a>(cx: Cx<'a>, sizes: &[usize]) -> Result<Value<'a>> {
    let (given, vectors) = (cx.required::<&[f32]>("coefficients")?, sizes.iter().sum::<usize>());
    let fits = given.len() == (sizes.len() - 1) * vectors;
    ensure(fits, "a coefficient for each vector and each other class", given.len())?;
    let bytes = given.len().saturating_mul(sizes.len() * size_of::<f32>() / 2);
    LimitError::check("run_memory", cx.limits.run_memory, bytes)?;
    let owners =
        sizes.iter().enumerate().flat_map(|(class, &size)| std::iter::repeat_n(class, size));
    let rows = owners.enumerate().flat_map(|(vector, class)| {
        pairs(sizes.len()).map(move |(first, second)| match class {
            _ if class == first => given[(second - 1) * vectors + vector],
            _ if class == second => given[first * vectors + vector],
            _ => 0.0,
        })
    });
    cx.constant(Tensor::new(&[vectors, pairs(sizes.len()).count()], rows.collect_vec())?)
}

/// The chance of each class against each, `[samples, count, count]`, from that of the first class
/// of each pair. It is 0 against itself.
fn against(chances: Value, count: usize) -> Result<Value> {
    let builder = chances.builder;
    let mut pair_of = vec![0i64; count * count];
    for (pair, (first, second)) in (0..).zip(pairs(count)) {
        (pair_of[first * count + second], pair_of[second * count + first]) = (pair, pair);
    }
    let chances = chances.gather(1, builder.constant(Tensor::new(&[count, count], pair_of)?)?)?;
    let (own, other) = (builder.iota_along(count, 0, 2)?, builder.iota(count)?);
    own.less(other)?.select(chances, own.equal(other)?.select(0, chances.rsub(1)?)?)
}

/// One probability for each class, by the second method of Wu, Lin and Weng. It stops where LIBSVM
/// does, which is well short of convergence.
fn coupled(chances: Value, count: usize) -> Result<Value> {
    let (builder, lost) = (chances.builder, chances.t()?);
    let diagonal = builder.iota_along(count, 0, 2)?.equal(builder.iota(count)?)?;
    let q = diagonal.select(lost.mul(lost)?.sum(&[2])?, chances.mul(lost)?.neg()?)?;
    let carry = |p| Step { condition: None, carried: vec![p], scanned: Vec::new() };
    let start = builder.full(DType::F32, &[chances.dim(0)?, count.into()], 1.0 / count as f64)?;
    let results = builder.repeat(builder.scalar(DType::I64, 100)?, None, &[start], |_, p| {
        let unsettled = residuals(q, p[0])?.abs()?.greater_equal(0.005 / count as f64)?;
        let unsettled = unsettled.reduce(Reduction::Max, &[1])?;
        let swept = builder.repeat(builder.scalar(DType::I64, count)?, None, p, |class, p| {
            let own = q.gather(1, class)?.gather(1, class)?;
            let change = residuals(q, p[0])?.gather(1, class)?.div(own)?.unsqueeze(&[1])?;
            let moved = p[0].add(builder.iota(count)?.equal(class)?.select(change, 0)?)?;
            Ok(carry(moved.div(change.add(1)?)?))
        })?;
        let again = Some(unsettled.reduce(Reduction::Max, &[0])?);
        Ok(Step { condition: again, ..carry(unsettled.select(swept[0], p[0])?) })
    })?;
    Ok(results[0])
}

/// `p'Qp - Qp` of each sample, which is 0 at the solution.
fn residuals<'a>(q: Value<'a>, p: Value<'a>) -> Result<Value<'a>> {
    let qp = q.mul(p.unsqueeze(&[1])?)?.sum(&[2])?.squeeze(&[2])?;
    qp.mul(p)?.sum(&[1])?.sub(qp)
}
