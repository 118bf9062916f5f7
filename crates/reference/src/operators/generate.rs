//! Operators that make a tensor from a description.

use pellucid_source::Attribute;
use pellucid_tensor::Tensor;

use super::{Operator, one};
use crate::call::Call;
use crate::error::{Cause, Result, ensure};
use crate::layout::{around, axis_index, size};
use crate::number::tensor;

const VALUES: &str = "value sparse_value value_int value_ints value_float value_floats";

pub const OPERATORS: &[Operator] = &[
    one("Constant", 0, VALUES, constant),
    one("ConstantOfShape", 1, "value", constant_of_shape),
    one("EyeLike", 1, "dtype k", eye_like),
    one("OneHot", 3, "axis", one_hot),
    one("Range", 3, "stash_type", range),
];

fn constant(call: &Call) -> Result<Tensor> {
    let values: Vec<_> = call.node.attributes.0.values().collect();
    ensure!(values.len() == 1, "expected one attribute, found {}", values.len());
    Ok(match values[0] {
        Attribute::Tensor(value) => value.clone(),
        Attribute::Int(value) => Tensor::scalar(*value),
        Attribute::Float(value) => Tensor::scalar(*value),
        Attribute::Ints(values) => Tensor::vector(values.clone()),
        Attribute::Floats(values) => Tensor::vector(values.clone()),
        _ => return Err(Cause::Unsupported("constants other than numbers".to_owned())),
    })
}

fn constant_of_shape(call: &Call) -> Result<Tensor> {
    let value = call.node.attributes.tensor("value")?.cloned().unwrap_or(Tensor::scalar(0f32));
    call.broadcast(&value.reshape(&[])?, &call.shape_input(0)?)
}

fn eye_like(call: &Call) -> Result<Tensor> {
    let (shape, k) = (call.dims::<2>(0)?, call.int("k", 0)?);
    let diagonal = |at| (at % shape[1]) as i64 - (at / shape[1]) as i64;
    let values = call.tabulate(&shape, |at| f64::from(diagonal(at) == k))?;
    tensor(call.dtype("dtype", Some(call.input(0)?.dtype()))?, &shape, &values)
}

fn one_hot(call: &Call) -> Result<Tensor> {
    let (indices, depth, values) = (call.input(0)?, call.scalar::<i128>(1)?, call.input(2)?);
    ensure!(values.len() == 2, "expected an off and an on value, found {:?}", values.shape());
    let mut shape = indices.shape().to_vec();
    let axis = axis_index(call.int("axis", -1)?, shape.len() + 1)?;
    shape.insert(axis, size(depth)?);
    call.fit(&shape, size_of::<usize>())?;
    let ([_, len, inner], indices) = (around(&shape, axis), call.read::<i128>(indices)?);
    let offsets = call.tabulate(&shape, |at| {
        let (index, class) = (indices[at / inner / len * inner + at % inner], at / inner % len);
        usize::from(
            index == class as i128 || call.node.opset >= 11 && index == class as i128 - depth,
        )
    })?;
    call.take(values, &shape, &offsets, None)
}

fn range(call: &Call) -> Result<Tensor> {
    let dtype = call.variadic()?[0].dtype();
    ensure!(call.scalar::<f64>(2)? != 0.0, "expected a step, found 0");
    if dtype.is_float() {
        let [start, limit, step]: [f64; 3] = [call.scalar(0)?, call.scalar(1)?, call.scalar(2)?];
        let shape = [((limit - start) / step).ceil() as usize];
        return tensor(dtype, &shape, &call.tabulate(&shape, |i| start + i as f64 * step)?);
    }
    let [start, limit, step]: [i128; 3] = [call.scalar(0)?, call.scalar(1)?, call.scalar(2)?];
    let shape = [size(((limit - start + step - step.signum()) / step).max(0))?];
    tensor(dtype, &shape, &call.tabulate(&shape, |i| start + i as i128 * step)?)
}
