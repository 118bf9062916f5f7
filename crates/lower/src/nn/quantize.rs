//! Linear quantization, and products of 8-bit matrices.

use super::blocks::dequantize_blocks;
use super::floats;
use crate::prelude::*;

pub(super) const OPERATORS: &[Operator] = &[
    one("QuantizeLinear", 10, quantize),
    one("DequantizeLinear", 10, dequantize),
    many("DynamicQuantizeLinear", 11, dynamic_quantize),
    one("MatMulInteger", 10, matmul_integer),
    one("QLinearMatMul", 10, quantized_matmul),
];

/// Rounds, adds the zero point, and lets the cast saturate.
pub(crate) fn to_levels<'a>(
    scaled: Value<'a>,
    zero: Option<Value<'a>>,
    dtype: DType,
) -> Result<Value<'a>> {
    let small = dtype.is_integer() && dtype.size() <= 2;
    ensure(small, "8 or 16-bit integers to quantize to", format_args!("{dtype}"))?;
    let rounded = scaled.widen()?.round()?;
    zero.map_or(Ok(rounded), |zero| rounded.add(zero.cast(rounded.dtype())?))?.cast(dtype)
}

/// A dtype attribute, for which 0 is the same as none.
pub(super) fn dtype_attribute(cx: Cx, name: &str) -> Result<Option<DType>> {
    if cx.int(name, 0)? == 0 { Ok(None) } else { cx.attr(name) }
}

/// A scale or zero point for the tensor, an axis or blocks of an axis, made to broadcast to `x`.
fn spread<'a>(cx: Cx<'a>, parameter: Value<'a>, x: Value<'a>) -> Result<Value<'a>> {
    let (axis, block) = (cx.int("axis", 1)?, cx.attr::<usize>("block_size")?.unwrap_or(0));
    if parameter.volume() == Dim::ONE {
        return parameter.item();
    }
    // A vector has only one axis to mean.
    let axis = if x.rank() == 1 && axis == 1 { 0 } else { x.axis(axis)? };
    let (len, mut shape) = (x.dim(axis)?, x.shape());
    if block == 0 {
        ensure(parameter.rank() == 1, "a scalar or a vector, as there are no blocks", parameter)?;
        return parameter.along(axis, x.rank())?.broadcastable(&shape);
    }
    shape[axis] = len.div_ceil(&block.into());
    parameter.conform(&shape)?.gather(axis, cx.iota(len)?.div(block)?)
}

fn quantize(cx: Cx) -> Result<Value> {
    let [x, scale] = cx.inputs()?;
    // It concerns only 8-bit floats.
    cx.accept(&["saturate"]);
    let zero = cx.optional(2)?.map(|zero| spread(cx, zero, x)).transpose()?;
    // ONNX's uint4 and int4 are held in i8.
    let (named, four_bit) = match cx.int("output_dtype", 0)? {
        21 => (Some(DType::I8), Some([0, 15])),
        22 => (Some(DType::I8), Some([-8, 7])),
        _ => (dtype_attribute(cx, "output_dtype")?, None),
    };
    let dtype = named.or(zero.map(Value::dtype)).unwrap_or(DType::U8);
    ensure(
        zero.is_none_or(|zero| zero.dtype() == dtype),
        "a zero point of the output's dtype",
        zero,
    )?;
    let precision = dtype_attribute(cx, "precision")?.unwrap_or(scale.dtype());
    let precision = if precision.is_float() { precision } else { DType::F64 };
    // A rounding that is skipped could move the result by a whole level.
    let [x, scale] = [x, scale].map(|operand| operand.round_to(precision)?.widen());
    let (x, scale) = (x?, scale?);
    let scaled = x.div(spread(cx, scale, x)?)?.round_to(precision)?;
    let levels = to_levels(scaled, zero, dtype)?;
    four_bit.map_or(Ok(levels), |[least, greatest]| levels.clamp(least, greatest))
}

fn dequantize(cx: Cx) -> Result<Value> {
    let [x, scale] = cx.inputs()?;
    let dtype = dtype_attribute(cx, "output_dtype")?.unwrap_or(scale.dtype());
    let valid = x.dtype().is_integer() && scale.dtype().is_float() && dtype.is_float();
    ensure(valid, "integers to dequantize to floats", [x, scale])?;
    let zero = cx.optional(2)?;
    ensure(
        zero.is_none_or(|zero| zero.dtype() == x.dtype()),
        "a zero point of the data's dtype",
        (x, zero),
    )?;
    if let Some(size @ 1..) = cx.attr::<usize>("block_size")?
        && x.rank() > 1
        && [Some(scale), zero].iter().flatten().all(|parameter| parameter.volume() != Dim::ONE)
    {
        return dequantize_blocks(x, scale, zero, x.axis(cx.int("axis", 1)?)?, size)?.cast(dtype);
    }
    let scale = spread(cx, scale.widen()?, x)?;
    let mut levels = x.cast(scale.dtype())?;
    if let Some(zero) = zero {
        levels = levels.sub(spread(cx, zero.cast(scale.dtype())?, x)?)?;
    }
    levels.mul(scale)?.cast(dtype)
}

fn dynamic_quantize(cx: Cx) -> Result<Vec<Value>> {
    let [x] = floats(cx)?;
    let axes: Vec<_> = (0..x.rank()).collect();
    let (low, high) = (x.reduce(Reduction::Min, &axes)?, x.reduce(Reduction::Max, &axes)?);
    let (low, high) = (low.min(0)?, high.max(0)?);
    let scale = high.equal(low)?.select(1, high.sub(low)?.div(255)?)?;
    let zero = to_levels(low.div(scale)?.neg()?, None, DType::U8)?.item()?;
    let scale = scale.item()?;
    Ok(vec![to_levels(x.div(scale)?, Some(zero), DType::U8)?, scale, zero])
}

/// The zero point of an 8-bit tensor, as a scalar if there is only one.
pub(super) fn zero_point<'a>(x: Value<'a>, zero: Option<Value<'a>>) -> Result<Value<'a>> {
    ensure(matches!(x.dtype(), DType::U8 | DType::I8), "8-bit integers", x)?;
    let Some(zero) = zero else { return x.builder.scalar(x.dtype(), 0) };
    ensure(zero.dtype() == x.dtype(), "a zero point of the data's dtype", [x, zero])?;
    if zero.volume() == Dim::ONE { zero.item() } else { Ok(zero) }
}

/// A vector that has an element for each row of a matrix, as a column.
fn by_row(parameter: Value) -> Result<Value> {
    match parameter.rank() {
        _ if parameter.volume() == Dim::ONE => parameter.item(),
        1 => parameter.unsqueeze(&[1]),
        _ => Ok(parameter),
    }
}

/// The i32 product `(a - a_zero) (b - b_zero)`.
pub(super) fn integer_product<'a>(
    a: Value<'a>,
    a_zero: Value<'a>,
    b: Value<'a>,
    b_zero: Value<'a>,
) -> Result<Value<'a>> {
    if let ([rows @ .., _], [k, n]) = (&a.shape()[..], &b.shape()[..])
        && (!rows.is_empty() && a_zero.rank() == 0 && b_zero.rank() <= 1)
    {
        let a = a.conform(&[rows, std::slice::from_ref(k)].concat())?;
        let b_zero = b_zero.expand(&vec![n.clone(); b_zero.rank()])?;
        return a.builder.emit(Op::IntMatMul, &[a, a_zero, b, b_zero]);
    }
    let centered = |x: Value<'a>, zero: Value<'a>| {
        x.cast(DType::I32)?.sub(zero.cast(DType::I32)?.broadcastable(&x.shape())?)
    };
    centered(a, by_row(a_zero)?)?.matmul(centered(b, b_zero)?)
}

/// Quantizes i32 sums, given the scales of the two factors and of the result.
pub(super) fn requantize<'a>(
    sums: Value<'a>,
    [left, right, result]: [Value<'a>; 3],
    zero: Value<'a>,
) -> Result<Value<'a>> {
    let factor = left.widen()?.mul(right.widen()?)?.div(by_row(result)?.widen()?)?;
    let scaled = sums.cast(DType::F32)?.mul(factor.broadcastable(&sums.shape())?)?;
    to_levels(scaled, Some(by_row(zero)?.broadcastable(&sums.shape())?), zero.dtype())
}

fn matmul_integer(cx: Cx) -> Result<Value> {
    let [a, b] = cx.inputs()?;
    integer_product(a, zero_point(a, cx.optional(2)?)?, b, zero_point(b, cx.optional(3)?)?)
}

fn quantized_matmul(cx: Cx) -> Result<Value> {
    let [a, a_scale, a_zero, b, b_scale, b_zero, y_scale, y_zero] = cx.inputs()?;
    let sums = integer_product(a, zero_point(a, Some(a_zero))?, b, zero_point(b, Some(b_zero))?)?;
    let b_scale = if b_scale.volume() == Dim::ONE { b_scale.item()? } else { b_scale };
    requantize(sums, [by_row(a_scale)?, b_scale, y_scale], y_zero)
}
