//! The types of the operators that the reference interpreter computes. It checks the rest of
//! their arguments when it runs.

use super::constants;
use crate::prelude::*;

pub(super) const OPERATORS: &[Operator] = &[
    host("Bernoulli", 15, random_like),
    host("Compress", 9, compress),
    host("CumProd", 26, cumulative),
    host("CumSum", 11, cumulative),
    host("DFT", 17, fourier),
    host("Det", 11, determinant),
    host("LogCumSumExp", 29, log_cum_sum_exp),
    host("MelWeightMatrix", 17, mel_weights),
    host("Multinomial", 7, multinomial),
    host("NonMaxSuppression", 10, non_max_suppression),
    host("NonZero", 9, non_zero),
    host("RandomNormal", 1, |cx| random(cx, ["mean", "scale"], false)),
    host("RandomNormalLike", 1, |cx| random(cx, ["mean", "scale"], true)),
    host("RandomUniform", 1, |cx| random(cx, ["low", "high"], false)),
    host("RandomUniformLike", 1, |cx| random(cx, ["low", "high"], true)),
    host("STFT", 17, short_time_fourier),
    host("TfIdfVectorizer", 9, count_grams),
    host("TopK", 1, top_k),
    host("Unique", 11, unique),
];

/// The type of `x` with `len` elements along an axis, or in all if there is no attribute `axis`.
fn selected(cx: Cx, x: Value, len: Dim) -> Result<Type> {
    match cx.attr("axis")? {
        Some(axis) => resized(x, axis, len),
        None => Ok(Type::new(x.dtype(), [len])),
    }
}

fn resized(x: Value, axis: i64, len: Dim) -> Result<Type> {
    let mut ty = x.ty();
    ty.shape[x.axis(axis)?] = len;
    Ok(ty)
}

fn compress(cx: Cx) -> Result<Vec<Type>> {
    let [x, _] = cx.inputs()?;
    Ok(vec![selected(cx, x, cx.fresh_size())?])
}

fn cumulative(cx: Cx) -> Result<Vec<Type>> {
    cx.accept(&["exclusive", "reverse"]);
    let [x, _] = cx.inputs()?;
    Ok(vec![x.ty()])
}

fn log_cum_sum_exp(cx: Cx) -> Result<Vec<Type>> {
    let x = cx.input(0)?;
    x.axis(cx.int("axis", 0)?)?;
    Ok(vec![x.ty()])
}

fn determinant(cx: Cx) -> Result<Vec<Type>> {
    let x = cx.input(0)?;
    cx.check("the number of columns", x.dim(-1)?, Relation::Equal, x.dim(-2)?)?;
    Ok(vec![Type::new(x.dtype(), &x.shape()[..x.rank() - 2])])
}

/// The frequencies that a real signal's spectrum does not repeat.
fn one_side(len: &Dim) -> Dim {
    len.div_floor(&2.into()) + 1
}

fn fourier(cx: Cx) -> Result<Vec<Type>> {
    let x = cx.input(0)?;
    let axis = match cx.optional(2)? {
        _ if cx.opset() < 20 => cx.int("axis", 1)?,
        Some(axis) => axis.item()?.fixed_ints()?[0],
        None => -2,
    };
    ensure(x.axis(axis)? + 1 < x.rank(), "an axis of the signal", axis)?;
    let (inverse, one_sided) = (cx.flag("inverse", false)?, cx.flag("onesided", false)?);
    let len = match cx.optional(1)? {
        Some(len) => len.one_size()?,
        None if inverse && one_sided => (x.dim(axis)? - 1) * 2,
        None => x.dim(axis)?,
    };
    let mut ty = resized(x, axis, if one_sided && !inverse { one_side(&len) } else { len })?;
    ty.shape[x.rank() - 1] = if inverse && one_sided { 1 } else { 2 }.into();
    Ok(vec![ty])
}

fn short_time_fourier(cx: Cx) -> Result<Vec<Type>> {
    let (x, step) = (cx.input(0)?, cx.input(1)?.one_size()?);
    let (batch, samples) = (x.dim(0)?, x.dim(1)?);
    let frame = match (cx.optional(2)?, cx.optional(3)?) {
        (_, Some(frame)) => frame.one_size()?,
        (Some(window), None) => window.dim(0)?,
        (None, None) => samples.clone(),
    };
    let frames = (samples - &frame).div_floor(&step) + 1;
    let bins = if cx.flag("onesided", true)? { one_side(&frame) } else { frame };
    Ok(vec![Type::new(x.dtype(), [batch, frames, bins, 2.into()])])
}

fn mel_weights(cx: Cx) -> Result<Vec<Type>> {
    let [bins, len, _, _, _] = cx.inputs()?;
    let dtype = cx.attr("output_datatype")?.unwrap_or(DType::F32);
    Ok(vec![Type::new(dtype, [one_side(&len.one_size()?), bins.one_size()?])])
}

fn multinomial(cx: Cx) -> Result<Vec<Type>> {
    cx.accept(&["seed"]);
    let ([batch, _], samples) = (cx.input(0)?.shape_n()?, cx.int("sample_size", 1)?);
    Ok(vec![Type::new(cx.attr("dtype")?.unwrap_or(DType::I32), [batch, samples.into()])])
}

fn non_max_suppression(cx: Cx) -> Result<Vec<Type>> {
    cx.accept(&["center_point_box"]);
    cx.inputs::<2>()?;
    cx.optional(4)?;
    Ok(vec![Type::new(DType::I64, [cx.fresh_size(), 3.into()])])
}

fn non_zero(cx: Cx) -> Result<Vec<Type>> {
    Ok(vec![Type::new(DType::I64, [cx.input(0)?.rank().into(), cx.fresh_size()])])
}

fn random(cx: Cx, parameters: [&str; 2], like: bool) -> Result<Vec<Type>> {
    cx.accept(&parameters);
    if like {
        return random_like(cx);
    }
    cx.accept(&["seed"]);
    Ok(vec![Type::new(cx.attr("dtype")?.unwrap_or(DType::F32), constants(cx.required("shape")?))])
}

fn random_like(cx: Cx) -> Result<Vec<Type>> {
    cx.accept(&["seed"]);
    let x = cx.input(0)?;
    Ok(vec![Type::new(cx.attr("dtype")?.unwrap_or(x.dtype()), x.shape())])
}

fn count_grams(cx: Cx) -> Result<Vec<Type>> {
    cx.accept(&["min_gram_length", "max_gram_length", "max_skip_count", "mode", "weights"]);
    cx.accept(&["ngram_counts", "pool_int64s"]);
    let last = cx.required::<Vec<usize>>("ngram_indexes")?.into_iter().max();
    let shape = resized(cx.input(0)?, -1, last.map_or(0, |last| last + 1).into())?.shape;
    Ok(vec![Type::new(DType::F32, shape)])
}

fn top_k(cx: Cx) -> Result<Vec<Type>> {
    cx.accept(&["largest", "sorted"]);
    let (x, axis) = (cx.input(0)?, cx.int("axis", -1)?);
    let k = if cx.opset() < 10 {
        cx.required::<usize>("k")?.into()
    } else {
        cx.input(1)?.one_size()?
    };
    cx.check("k", &k, Relation::AtMost, x.dim(axis)?)?;
    let values = resized(x, axis, k)?;
    Ok(vec![values.clone(), Type::new(DType::I64, values.shape)])
}

fn unique(cx: Cx) -> Result<Vec<Type>> {
    cx.accept(&["sorted"]);
    let (x, count) = (cx.input(0)?, cx.fresh_size());
    let len = cx.attr::<i64>("axis")?.map_or(Ok(x.volume()), |axis| x.dim(axis))?;
    let list = |len: &Dim| Type::new(DType::I64, [len.clone()]);
    Ok(vec![selected(cx, x, count.clone())?, list(&count), list(&len), list(&count)])
}
