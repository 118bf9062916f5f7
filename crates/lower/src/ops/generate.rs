//! Tensors that are made from a few numbers.

use std::f64::consts::TAU;

use super::rearrange::diagonals;
use crate::prelude::*;

pub(super) const OPERATORS: &[Operator] = &[
    one("BlackmanWindow", 17, |cx| cosine_window(cx, &[0.42, -0.5, 0.08])),
    one("Constant", 1, constant),
    one("ConstantOfShape", 9, constant_of_shape),
    one("EyeLike", 9, eye_like),
    one("HammingWindow", 17, hamming_window),
    one("HannWindow", 17, |cx| cosine_window(cx, &[0.5, -0.5])),
    one("OneHot", 9, one_hot),
    one("Range", 11, range),
];

/// Up to here an f32 holds every integer.
const EXACT_IN_F32: i64 = 1 << f32::MANTISSA_DIGITS;

fn constant(cx: Cx) -> Result<Value> {
    let given = [
        cx.attr::<&Tensor>("value")?.cloned(),
        cx.attr::<f32>("value_float")?.map(Tensor::scalar),
        cx.attr::<&[f32]>("value_floats")?.map(|x| Tensor::vector(x.to_vec())),
        cx.attr::<i64>("value_int")?.map(Tensor::scalar),
        cx.attr::<Vec<i64>>("value_ints")?.map(Tensor::vector),
    ];
    match &given.into_iter().flatten().collect::<Vec<_>>()[..] {
        [tensor] => cx.constant(tensor.clone()),
        _ => Err(invalid("one attribute with numbers", cx.node.attributes.0.keys())),
    }
}

fn constant_of_shape(cx: Cx) -> Result<Value> {
    let value =
        cx.attr::<&Tensor>("value")?.map_or(Ok(Tensor::scalar(0f32)), |x| x.reshape(&[]))?;
    cx.constant(value)?.expand(&cx.input(0)?.sizes()?)
}

fn eye_like(cx: Cx) -> Result<Value> {
    let x = cx.input(0)?;
    x.shape_n::<2>()?;
    diagonals(x)?.equal(cx.int("k", 0)?)?.cast(cx.attr("dtype")?.unwrap_or(x.dtype()))
}

fn hamming_window(cx: Cx) -> Result<Value> {
    let terms = match cx.opset() < 29 {
        true => [25.0 / 46.0, -21.0 / 46.0],
        false => [cx.float("alpha", 0.54)?, -cx.float("beta", 0.46)?].map(f64::from),
    };
    cosine_window(cx, &terms)
}

/// The sum of `terms[k] * cos(k * phase)`.
fn cosine_window<'a>(cx: Cx<'a>, terms: &[f64]) -> Result<Value<'a>> {
    let len = cx.input(0)?.one_size()?;
    let period = if cx.flag("periodic", true)? { len.clone() } else { &len - 1 };
    let phase = cx.iota(len)?.cast(DType::F64)?.mul(TAU)?.div(period)?;
    let mut sum = cx.scalar(DType::F64, terms[0])?;
    for (k, &term) in terms.iter().enumerate().skip(1) {
        sum = sum.add(phase.mul(k)?.math(Math::Cos)?.mul(term)?)?;
    }
    sum.cast(cx.attr("output_datatype")?.unwrap_or(DType::F32))
}

fn one_hot(cx: Cx) -> Result<Value> {
    let [indices, depth, values] = cx.inputs()?;
    let (depth, values) = (depth.cast(DType::I64)?.one_size()?, values.conform(&[2.into()])?);
    let axis = cx.int("axis", -1)?;
    let mut indices = indices.cast(DType::I64)?.unsqueeze(&[axis])?;
    if cx.opset() >= 11 {
        indices = indices.less(0)?.select(indices.add(&depth)?, indices)?;
    }
    let classes = cx.iota_along(depth, indices.axis(axis)?, indices.rank())?;
    indices.equal(classes)?.select(values.at(0, 1)?, values.at(0, 0)?)
}

fn range(cx: Cx) -> Result<Value> {
    let [start, limit, delta] = cx.inputs()?;
    let (dtype, stash) = (start.dtype(), cx.attr("stash_type")?.unwrap_or(DType::F32));
    let alike = limit.dtype() == dtype && delta.dtype() == dtype;
    ensure(alike, "inputs of one dtype", [start, limit, delta])?;
    let working = if matches!(dtype, DType::F16 | DType::BF16) { stash } else { dtype };
    let mut elements = cx.iota(range_length(start, limit, delta)?)?.cast(working)?;
    for (func, operand, neutral) in [(Func::Mul, delta, Dim::ONE), (Func::Add, start, Dim::ZERO)] {
        if operand.whole() != Some(neutral) {
            elements = elements.binary(func, operand.item()?.cast(working)?)?;
        }
    }
    elements.cast(dtype)
}

fn range_length<'a>(start: Value<'a>, limit: Value<'a>, delta: Value<'a>) -> Result<Dim> {
    let (builder, inputs) = (start.builder, [start, limit, delta]);
    let magnitude = |dim: &Dim| dim.maximum(&-dim);
    let [start, limit, delta] = match inputs.map(Value::whole) {
        _ if start.dtype().is_integer() => [start.one_dim()?, limit.one_dim()?, delta.one_dim()?],
        [Some(start), Some(limit), Some(delta)] => {
            let dims = [start, limit, delta];
            for dim in dims.iter().filter(|dim| dim.as_const().is_none()) {
                builder.check(
                    "a size as a float",
                    magnitude(dim),
                    Relation::AtMost,
                    EXACT_IN_F32,
                )?;
            }
            dims
        }
        _ => {
            let [start, limit, delta] = inputs.map(|x| x.cast(DType::F64)?.item());
            let steps = limit?.sub(start?)?.div(delta?)?;
            return steps.ceil()?.max(0)?.cast(DType::I64)?.one_size();
        }
    };
    builder.check("the step's magnitude", magnitude(&delta), Relation::AtLeast, 1)?;
    Ok((limit - start).div_ceil(&delta).maximum(&Dim::ZERO))
}
