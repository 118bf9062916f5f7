//! What prepares a model's features, and what labels its scores.

use pellucid_tensor::{DType, Tensor};

use super::{classes, numbers};
use crate::call::{Call, required};
use crate::error::{Result, ensure, invalid};
use crate::layout::{element_index, size};
use crate::number::{Number, by_kind, like, tensor};
use crate::operators::{ANY, Operator, one};

const ENCODER: &str = "default_float default_int64 default_string default_tensor keys_floats \
    keys_int64s keys_tensor values_floats values_int64s values_tensor";
const IMPUTER: &str =
    "imputed_value_floats imputed_value_int64s replaced_value_float replaced_value_int64";

pub const OPERATORS: &[Operator] = &[
    one("ArrayFeatureExtractor", 2, "", extract),
    one("Binarizer", 1, "threshold", |c| {
        let (x, threshold) = (c.input(0)?, c.float("threshold", 0.0)?);
        like(x, &c.floats(x)?.into_iter().map(|x| f64::from(x > threshold)).collect::<Vec<_>>())
    }),
    one("FeatureVectorizer", ANY, "inputdimensions", vectorize),
    one("Imputer", 1, IMPUTER, |c| by_kind!(c.input(0)?.dtype(), impute(c))),
    one("LabelEncoder", 1, ENCODER, |c| by_kind!(c.input(0)?.dtype(), encode(c))),
    one("Normalizer", 1, "norm", normalize),
    one("OneHotEncoder", 1, "cats_int64s zeros", one_hot),
    one("Scaler", 1, "offset scale", scale),
    one("ZipMap", 1, "classlabels_int64s classlabels_strings", zip),
];

/// A vector as one row.
fn as_rows(x: &Tensor) -> Result<Tensor> {
    ensure!(!x.shape().is_empty(), "expected features, found a scalar");
    Ok(if x.shape().len() == 1 { x.reshape(&[1, x.len()])? } else { x.clone() })
}

fn extract(call: &Call) -> Result<Tensor> {
    let x = as_rows(call.input(0)?)?;
    let axis = x.shape().len() - 1;
    let columns = call.integers(1)?.into_iter().map(|index| element_index(index, x.shape()[axis]));
    let columns = columns.collect::<Result<Vec<_>>>()?;
    call.along(&x, axis, columns.len(), &|index| columns[index])
}

fn vectorize(call: &Call) -> Result<Tensor> {
    let widths = required("inputdimensions", call.ints("inputdimensions")?)?;
    call.input(0)?;
    ensure!(widths.len() == call.inputs.len(), "expected a width for each input, found {widths:?}");
    let mut parts = Vec::new();
    for (index, &width) in widths.iter().enumerate() {
        let x = as_rows(call.input(index)?)?;
        let (rows, columns) = (x.shape()[0], x.shape()[1..].iter().product());
        let x = x.reshape(&[rows, columns])?.cast(DType::F32);
        let from = |axis, index| (axis == 0 || index < columns).then_some(index);
        parts.push(call.remap(&x, &[rows, size(width)?], None, &from)?);
    }
    call.concat(&parts.iter().collect::<Vec<_>>(), 1)
}

/// An entry for each element of `x`, from one for each feature or one for all.
fn per_feature<T: Number>(call: &Call, entries: Tensor, x: &Tensor) -> Result<Vec<T>> {
    let entries = if entries.len() == 1 { entries.reshape(&[])? } else { entries };
    call.read_broadcast(&entries, x.shape())
}

fn scale(call: &Call) -> Result<Tensor> {
    let x = call.input(0)?;
    let parameter = |name| per_feature::<f64>(call, Tensor::vector(numbers(call, name)?), x);
    let (values, offsets, scales) = (call.floats(x)?, parameter("offset")?, parameter("scale")?);
    // A tree may test the result, so it has the bits of two operations in the input's precision.
    let scaled = call.tabulate(x.shape(), |at| match x.dtype() {
        DType::F64 => (values[at] - offsets[at]) * scales[at],
        _ => f64::from(values[at] as f32 - offsets[at] as f32) * scales[at],
    })?;
    tensor(DType::F32, x.shape(), &scaled)
}

fn same<T: Number>(a: T, b: T) -> bool {
    a == b || a.is_unordered() && b.is_unordered()
}

fn impute<T: Number>(call: &Call) -> Result<Tensor> {
    let x = call.input(0)?;
    let (missing, fill) = match x.dtype().is_float() {
        true => (
            Tensor::scalar(call.float("replaced_value_float", 0.0)?),
            Tensor::vector(numbers(call, "imputed_value_floats")?),
        ),
        false => (
            Tensor::scalar(call.int("replaced_value_int64", 0)?),
            Tensor::vector(call.ints("imputed_value_int64s")?.unwrap_or_default().to_vec()),
        ),
    };
    let missing = call.read::<T>(&missing.cast(x.dtype()))?[0];
    let pairs = call.read(x)?.into_iter().zip(per_feature(call, fill, x)?);
    like(x, &pairs.map(|(x, fill)| if same(x, missing) { fill } else { x }).collect::<Vec<T>>())
}

fn encode<T: Number>(call: &Call) -> Result<Tensor> {
    let attributes = &call.node.attributes;
    let column = |stem: &str| -> Result<Tensor> {
        let floats = attributes.floats(&format!("{stem}_floats"))?.map(<[f32]>::to_vec);
        let integers = attributes.ints(&format!("{stem}_int64s"))?.map(<[i64]>::to_vec);
        let list = floats.map(Tensor::vector).or(integers.map(Tensor::vector));
        let found = list.or(attributes.tensor(&format!("{stem}_tensor"))?.cloned());
        found.ok_or_else(|| invalid!("expected numbers as the {stem}, found none"))
    };
    let (x, values) = (call.input(0)?, column("values")?);
    let keys = call.read::<T>(&column("keys")?.cast(x.dtype()))?;
    ensure!(keys.len() == values.len(), "expected {} values, found {}", keys.len(), values.len());
    let default = match attributes.tensor("default_tensor")? {
        Some(tensor) => tensor.reshape(&[])?,
        None if values.dtype().is_float() => Tensor::scalar(call.float("default_float", -0.0)?),
        None => Tensor::scalar(call.int("default_int64", -1)?),
    };
    let position = |x| keys.iter().position(|&key| same(key, x)).unwrap_or(keys.len());
    let offsets: Vec<_> = call.read(x)?.into_iter().map(position).collect();
    call.take(&values, x.shape(), &offsets, Some(&default.cast(values.dtype())))
}

fn normalize(call: &Call) -> Result<Tensor> {
    let x = call.input(0)?.cast(DType::F32);
    let (axis, kind) = (call.axis(-1, &x)?, call.choice("norm", &["MAX", "L1", "L2"])?);
    let values =
        call.map_lanes(&call.floats(&x)?, x.shape(), axis, x.shape()[axis], &mut |row, result| {
            let norm = match kind {
                "MAX" => row.iter().copied().fold(f64::NEG_INFINITY, f64::greater),
                "L1" => row.iter().map(|x| x.abs()).sum(),
                _ => row.iter().map(|x| x * x).sum::<f64>().sqrt(),
            };
            result
                .iter_mut()
                .zip(row)
                .for_each(|(y, x)| *y = if norm == 0.0 { *x } else { x / norm });
        })?;
    like(&x, &values)
}

fn one_hot(call: &Call) -> Result<Tensor> {
    let (x, categories) = (call.input(0)?, required("cats_int64s", call.ints("cats_int64s")?)?);
    let values = x.cast(DType::I64);
    let values = values.elements::<i64>()?;
    if let Some(unknown) = values.iter().find(|value| !categories.contains(value)) {
        ensure!(call.flag("zeros", true)?, "expected a known category, found {unknown}");
    }
    let (shape, count) = ([x.shape(), &[categories.len()]].concat(), categories.len());
    let hot =
        call.tabulate(&shape, |at| f64::from(values[at / count] == categories[at % count]))?;
    tensor(DType::F32, &shape, &hot)
}

/// The value's kind has the keys.
fn zip(call: &Call) -> Result<Tensor> {
    let (scores, keys) = (as_rows(call.input(0)?)?, classes(call, "classlabels_int64s")?.len());
    let shape = scores.shape();
    ensure!(shape[1..] == [keys], "expected rows of {keys} scores, found shape {shape:?}");
    Ok(scores)
}
