//! What prepares a model's features, and what labels its scores.

use super::{classes, floats, samples};
use crate::prelude::*;

pub(super) const OPERATORS: &[Operator] = &[
    one("ArrayFeatureExtractor", 1, |cx| {
        let [x, indices] = cx.inputs()?;
        let x = if x.rank() == 1 { x.unsqueeze(&[0])? } else { x };
        x.gather(-1, indices.indices()?.flatten()?)
    }),
    one("Binarizer", 1, |cx| {
        let (x, threshold) = (cx.input(0)?, cx.float("threshold", 0.0)?);
        x.cast(DType::F64)?.greater(threshold)?.cast(x.dtype())
    }),
    one("FeatureVectorizer", 1, vectorize),
    one("Imputer", 1, impute),
    one("LabelEncoder", 2, encode),
    one("Normalizer", 1, normalize),
    one("OneHotEncoder", 1, one_hot),
    one("Scaler", 1, scale),
    // The value's kind has the keys.
    one("ZipMap", 1, |cx| {
        let scores = samples(cx.input(0)?)?;
        scores.conform(&[scores.dim(0)?, classes(cx, "classlabels_int64s")?.dim(0)?])
    }),
];

/// A vector with an element for each feature of `x`, or one for all.
fn per_feature<'a>(vector: Value<'a>, x: Value<'a>) -> Result<Value<'a>> {
    let vector = if vector.volume() == Dim::ONE { vector.item()? } else { vector };
    vector.cast(x.dtype())?.broadcastable(&x.shape())
}

fn scale(cx: Cx) -> Result<Value> {
    let x = cx.input(0)?;
    let x = if x.dtype() == DType::F64 { x } else { x.cast(DType::F32)? };
    let (offset, scale) = (floats(cx, "offset")?, floats(cx, "scale")?);
    x.sub(per_feature(offset, x)?)?.mul(per_feature(scale, x)?)?.cast(DType::F32)
}

fn vectorize(cx: Cx) -> Result<Value> {
    let (inputs, widths) = (cx.variadic(0)?, cx.required::<Vec<usize>>("inputdimensions")?);
    ensure(widths.len() == inputs.len(), "a width for each input", &widths)?;
    let fitted = inputs.into_iter().zip(widths).map(|(x, width)| {
        let x = if x.rank() > 2 { x.merge_axes(1..x.rank())? } else { samples(x)? };
        x.cast(DType::F32)?.pad(&[(Dim::ZERO, Dim::from(width) - x.dim(1)?)], 0)
    });
    cx.concat(&fitted.collect::<Result<Vec<_>>>()?, 1)
}

/// Where two tensors are equal, or are both NaN.
fn matches<'a>(a: Value<'a>, b: Value<'a>) -> Result<Value<'a>> {
    if a.dtype().is_float() { a.equal(b)?.or(a.nan()?.and(b.nan()?)?) } else { a.equal(b) }
}

fn impute(cx: Cx) -> Result<Value> {
    let x = cx.input(0)?;
    let real = (
        cx.scalar(x.dtype(), cx.float("replaced_value_float", 0.0)?)?,
        floats(cx, "imputed_value_floats")?,
    );
    let whole = Tensor::vector(cx.attr::<Vec<i64>>("imputed_value_int64s")?.unwrap_or_default());
    let whole = (cx.scalar(x.dtype(), cx.int("replaced_value_int64", 0)?)?, cx.constant(whole)?);
    let (missing, fill) = if x.dtype().is_float() { real } else { whole };
    matches(x, missing)?.select(per_feature(fill, x)?, x)
}

/// The keys or the values of a LabelEncoder, whichever attribute holds them.
fn column(cx: Cx, stem: &str) -> Result<Tensor> {
    let given = [
        cx.attr::<&[f32]>(&format!("{stem}_floats"))?.map(|list| Tensor::vector(list.to_vec())),
        cx.attr::<Vec<i64>>(&format!("{stem}_int64s"))?.map(Tensor::vector),
        cx.attr::<&Tensor>(&format!("{stem}_tensor"))?.cloned(),
    ];
    let missing = || invalid(format!("numbers as the {stem}"), format_args!("none"));
    given.into_iter().flatten().next().ok_or_else(missing)
}

fn encode(cx: Cx) -> Result<Value> {
    cx.accept(&["default_string"]);
    let (x, keys) = (cx.input(0)?, cx.constant(column(cx, "keys")?)?.flatten()?);
    let (count, values) =
        (keys.dim(0)?, cx.constant(column(cx, "values")?)?.conform(&keys.shape())?);
    let defaults = (cx.float("default_float", -0.0)?, cx.int("default_int64", -1)?);
    let default = match cx.attr::<&Tensor>("default_tensor")? {
        Some(tensor) => cx.constant(tensor.cast(values.dtype()))?,
        None if values.dtype().is_float() => cx.scalar(values.dtype(), defaults.0)?,
        None => cx.scalar(values.dtype(), defaults.1)?,
    };
    let found =
        matches(x.unsqueeze(&[-1])?, keys.cast(x.dtype())?)?.select(cx.iota(&count)?, &count)?;
    let first = found.reduce(Reduction::Min, &[-1])?.min(count)?.squeeze(&[-1])?;
    cx.concat(&[values, default.reshape(&[Dim::ONE])?], 0)?.gather(0, first)
}

fn normalize(cx: Cx) -> Result<Value> {
    let x = cx.input(0)?.cast(DType::F32)?;
    let norm = match cx.choice("norm", &["MAX", "L1", "L2"])? {
        "MAX" => x.reduce(Reduction::Max, &[-1])?,
        "L1" => x.abs()?.sum(&[-1])?,
        _ => x.mul(x)?.sum(&[-1])?.sqrt()?,
    };
    norm.equal(0)?.select(x, x.div(norm)?)
}

fn one_hot(cx: Cx) -> Result<Value> {
    let (x, categories) = (cx.input(0)?, Tensor::vector(cx.required::<Vec<i64>>("cats_int64s")?));
    let hot = x.cast(DType::I64)?.unsqueeze(&[-1])?.equal(cx.constant(categories)?)?;
    if !cx.flag("zeros", true)? {
        let known = hot.cast(DType::I64)?.sum(&[-1])?.min(1)?.flatten()?.sum(&[0])?.one_size()?;
        cx.check("the number of unknown categories", x.volume() - known, Relation::Equal, 0)?;
    }
    hot.cast(DType::F32)
}
