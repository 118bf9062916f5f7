//! Linear quantization, and products of quantized tensors.
//!
//! A rounding to an integer turns the last bit of a float into a whole step, so the floats before
//! one are rounded as their dtype would round them. Sums of 8-bit products are exact in `f64`.

use pellucid_tensor::{DType, Tensor};

use super::conv::{CONV, Convolution};
use super::matmul::Dense;
use super::{Operator, many, one};
use crate::call::Call;
use crate::error::{Result, ensure};
use crate::layout::{axis_index, size, with_len};
use crate::number::{Number, rounded, tensor};

pub const OPERATORS: &[Operator] = &[
    one("ConvInteger", 4, CONV, |c| accumulated(conv(c, [0, 2], [1, 3], 4)?)),
    one("DequantizeLinear", 3, "axis block_size output_dtype", dequantize),
    many("DynamicQuantizeLinear", 1, "", quantize_dynamically),
    one("MatMulInteger", 4, "", |c| accumulated(matmul(c, [0, 2], [1, 3])?)),
    one("QLinearConv", 9, CONV, |c| requantize(c, conv(c, [0, 2], [3, 5], 8)?, [1, 1])),
    one("QLinearMatMul", 8, "", |c| requantize(c, matmul(c, [0, 2], [3, 5])?, [-2, -1])),
    one("QuantizeLinear", 3, "axis block_size output_dtype precision saturate", quantize),
];

/// A scale or a zero point for each element of `shape`. A vector lies along `axis`.
fn parameter(call: &Call, index: usize, shape: &[usize], axis: i64) -> Result<Vec<f64>> {
    let Some(given) = call.optional(index) else { return call.filled(shape, 0.0) };
    if given.len() == 1 {
        return call.filled(shape, call.scalar(index)?);
    }
    let (block, rank) = (size(call.int("block_size", 0)?)?, shape.len());
    if block > 0 {
        let axis = axis_index(axis, rank)?;
        call.expect_shape(index, &with_len(shape, axis, shape[axis].div_ceil(block)))?;
        return call.floats(&call.along(given, axis, shape[axis], &|at| at / block)?);
    }
    match *given.shape() {
        [len] => {
            let column = with_len(&vec![1; rank], axis_index(axis, rank)?, len);
            call.read_broadcast(&given.reshape(&column)?, shape)
        }
        _ => call.read_broadcast(given, shape),
    }
}

/// Rounds, adds the zero points and saturates.
pub fn quantized(
    dtype: DType,
    shape: &[usize],
    mut steps: Vec<f64>,
    zeros: &[f64],
) -> Result<Tensor> {
    ensure!(dtype.is_integer(), "expected to quantize to integers, found {dtype}");
    steps.iter_mut().zip(zeros).for_each(|(step, zero)| *step = step.round_ties_even() + zero);
    tensor(dtype, shape, &steps)
}

fn quantize(call: &Call) -> Result<Tensor> {
    let (x, axis) = (call.input(0)?, call.int("axis", 1)?);
    // ONNX's uint4 and int4 are held in i8.
    let four_bit = match call.int("output_dtype", 0)? {
        21 => Some([0.0, 15.0]),
        22 => Some([-8.0, 7.0]),
        _ => None,
    };
    let default = call.optional(2).map_or(DType::U8, Tensor::dtype);
    let dtype =
        if four_bit.is_some() { DType::I8 } else { call.dtype("output_dtype", Some(default))? };
    let precision = call.dtype("precision", Some(call.input(1)?.dtype()))?;
    let round = |value| if precision.is_float() { rounded(precision, value) } else { value };
    let mut steps = call.floats(x)?;
    for (step, scale) in steps.iter_mut().zip(parameter(call, 1, x.shape(), axis)?) {
        *step = round(round(*step) / round(scale));
    }
    let y = quantized(dtype, x.shape(), steps, &parameter(call, 2, x.shape(), axis)?)?;
    let Some([least, greatest]) = four_bit else { return Ok(y) };
    let saturated: Vec<_> = call.floats(&y)?.iter().map(|y| y.clamp(least, greatest)).collect();
    tensor(dtype, x.shape(), &saturated)
}

/// An integer input less its zero point.
fn centered(call: &Call, [data, zero]: [usize; 2], axis: i64) -> Result<Dense<f64>> {
    let x = call.input(data)?;
    ensure!(x.dtype().is_integer(), "expected integers as input {data}, found {}", x.dtype());
    let mut dense = Dense::read(call, x)?;
    let zeros = parameter(call, zero, x.shape(), axis)?;
    dense.values.iter_mut().zip(zeros).for_each(|(value, zero)| *value -= zero);
    Ok(dense)
}

fn dequantize(call: &Call) -> Result<Tensor> {
    let axis = call.int("axis", 1)?;
    let dtype = call.dtype("output_dtype", Some(call.float_input(1)?.dtype()))?;
    let Dense { shape, mut values } = centered(call, [0, 2], axis)?;
    values.iter_mut().zip(parameter(call, 1, &shape, axis)?).for_each(|(x, scale)| *x *= scale);
    tensor(dtype, &shape, &values)
}

fn quantize_dynamically(call: &Call) -> Result<Vec<Tensor>> {
    let x = call.input_of(0, DType::F32)?;
    let values = call.floats(x)?;
    let low = values.iter().copied().fold(0.0, f64::lesser) as f32;
    let high = values.iter().copied().fold(0.0, f64::greater) as f32;
    let scale = if high == low { 1.0 } else { (high - low) / 255.0 };
    let zero = (-low / scale).round_ties_even() as u8;
    let steps = values.into_iter().map(|value| f64::from(value as f32 / scale)).collect();
    let y = quantized(DType::U8, x.shape(), steps, &call.filled(x.shape(), zero.into())?)?;
    Ok(vec![y, Tensor::scalar(scale), Tensor::scalar(zero)])
}

fn matmul(call: &Call, a: [usize; 2], b: [usize; 2]) -> Result<Dense<f64>> {
    centered(call, a, -2)?.product(call, &centered(call, b, -1)?)
}

fn conv(call: &Call, x: [usize; 2], w: [usize; 2], bias: usize) -> Result<Dense<f64>> {
    let convolution = Convolution::new(call, call.input(x[0])?, call.input(w[0])?)?;
    convolution.apply(call, &centered(call, x, 1)?.values, &centered(call, w, 0)?.values, bias)
}

/// Sums as a 32-bit accumulator holds them.
fn accumulated(sums: Dense<f64>) -> Result<Tensor> {
    Ok(Tensor::new(&sums.shape, sums.values.into_iter().map(|sum| sum as i64 as i32).collect())?)
}

/// `axes` are those of the result along which the two operands' scales lie.
fn requantize(call: &Call, sums: Dense<f64>, axes: [i64; 2]) -> Result<Tensor> {
    let Dense { shape, mut values } = sums;
    let precision = call.float_input(1)?.dtype();
    call.float_input(4)?;
    call.float_input(6)?;
    let scales = parameter(call, 1, &shape, axes[0])?.into_iter();
    let scales = scales.zip(parameter(call, 4, &shape, axes[1])?);
    for ((sum, (a, b)), y) in
        values.iter_mut().zip(scales).zip(parameter(call, 6, &shape, axes[0])?)
    {
        *sum *= rounded(precision, rounded(precision, a * b) / y);
    }
    quantized(call.input(7)?.dtype(), &shape, values, &parameter(call, 7, &shape, axes[0])?)
}
