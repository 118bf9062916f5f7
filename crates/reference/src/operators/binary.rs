//! Functions of two or more elements, with broadcasting.

use std::cmp::Ordering::{self, Equal, Greater, Less};

use pellucid_tensor::{DType, Tensor};

use super::unary::leaky_relu;
use super::{ANY, Operator, one};
use crate::call::Call;
use crate::error::{Result, ensure};
use crate::layout::{axis_index, common_shape};
use crate::number::{Number, by_kind, tensor};

/// How operands were aligned before opset 7.
const LEGACY: &str = "axis broadcast";

pub const OPERATORS: &[Operator] = &[
    one("Add", 2, LEGACY, |c| arithmetic(c, f64::plus, |a, b| Ok(a.plus(b)))),
    one("And", 2, LEGACY, |c| bitwise(c, |a, b| a & b)),
    one("BitShift", 2, "direction", bit_shift),
    one("BitwiseAnd", 2, "", |c| bitwise(c, |a, b| a & b)),
    one("BitwiseOr", 2, "", |c| bitwise(c, |a, b| a | b)),
    one("BitwiseXor", 2, "", |c| bitwise(c, |a, b| a ^ b)),
    one("Div", 2, LEGACY, |c| arithmetic(c, |a, b| a / b, i128::over)),
    one("Equal", 2, LEGACY, |c| compare(c, &[Equal])),
    one("Greater", 2, LEGACY, |c| compare(c, &[Greater])),
    one("GreaterOrEqual", 2, "", |c| compare(c, &[Greater, Equal])),
    one("Less", 2, LEGACY, |c| compare(c, &[Less])),
    one("LessOrEqual", 2, "", |c| compare(c, &[Less, Equal])),
    one("Max", ANY, "", |c| by_kind!(c.input(0)?.dtype(), fold(c, Number::greater, 1))),
    one("Mean", ANY, "", |c| by_kind!(c.input(0)?.dtype(), fold(c, Number::plus, c.inputs.len()))),
    one("Min", ANY, "", |c| by_kind!(c.input(0)?.dtype(), fold(c, Number::lesser, 1))),
    one("Mod", 2, "fmod", modulo),
    one("Mul", 2, LEGACY, |c| arithmetic(c, f64::times, |a, b| Ok(a.times(b)))),
    one("Or", 2, LEGACY, |c| bitwise(c, |a, b| a | b)),
    one("PRelu", 2, "", |c| arithmetic(c, leaky_relu, |x, a| Ok(if x < 0 { x * a } else { x }))),
    one("Pow", 2, LEGACY, power),
    one("Sub", 2, LEGACY, |c| arithmetic(c, f64::minus, |a, b| Ok(a.minus(b)))),
    one("Sum", ANY, "", |c| by_kind!(c.input(0)?.dtype(), fold(c, Number::plus, 1))),
    one("Where", 3, "", select),
    one("Xor", 2, LEGACY, |c| bitwise(c, |a, b| a ^ b)),
];

/// The second operand, reshaped so that broadcasting aligns it as the node's opset does.
fn second_operand(call: &Call) -> Result<Tensor> {
    let (rank, b) = (call.input(0)?.shape().len(), call.input(1)?);
    let mut shape = b.shape().to_vec();
    if call.flag("broadcast", false)? && call.has("axis") {
        shape.resize(shape.len().max(rank - axis_index(call.int("axis", 0)?, rank)?), 1);
    } else if call.node.op == "PRelu" && call.node.opset < 7 && shape.len() == 1 && rank > 1 {
        // One slope for each channel.
        shape.resize(rank - 1, 1);
    }
    Ok(b.reshape(&shape)?)
}

fn zip<T: Number>(call: &Call, dtype: DType, f: &dyn Fn(T, T) -> Result<T>) -> Result<Tensor> {
    let (a, b) = (call.input(0)?, second_operand(call)?);
    let shape = common_shape(a.shape(), b.shape())?;
    let mut values = call.read_broadcast(a, &shape)?;
    for (value, other) in values.iter_mut().zip(call.read_broadcast(&b, &shape)?) {
        *value = f(*value, other)?;
    }
    tensor(dtype, &shape, &values)
}

fn common_dtype(call: &Call) -> Result<DType> {
    Ok(call.input_like(1, call.input(0)?)?.dtype())
}

fn arithmetic(
    call: &Call,
    float: fn(f64, f64) -> f64,
    integer: fn(i128, i128) -> Result<i128>,
) -> Result<Tensor> {
    match common_dtype(call)? {
        dtype if dtype.is_float() => zip(call, dtype, &|a, b| Ok(float(a, b))),
        dtype => zip(call, dtype, &integer),
    }
}

fn bitwise(call: &Call, function: fn(i128, i128) -> i128) -> Result<Tensor> {
    let dtype = common_dtype(call)?;
    ensure!(!dtype.is_float(), "expected integers or bools, found {dtype}");
    zip(call, dtype, &|a, b| Ok(function(a, b)))
}

fn compare(call: &Call, accepted: &[Ordering]) -> Result<Tensor> {
    fn ordered<T: Number>(call: &Call, accepted: &[Ordering]) -> Result<Tensor> {
        zip(call, DType::Bool, &|a: T, b| {
            Ok(T::from_element(a.partial_cmp(&b).is_some_and(|order| accepted.contains(&order))))
        })
    }
    by_kind!(common_dtype(call)?, ordered(call, accepted))
}

fn bit_shift(call: &Call) -> Result<Tensor> {
    // Shifting by 64 empties every dtype, and leaves only the sign in 128 bits.
    fn amount(bits: i128) -> i128 {
        if (0..64).contains(&bits) { bits } else { 64 }
    }
    call.text("direction")?;
    match call.choice("direction", &["LEFT", "RIGHT"])? {
        "LEFT" => bitwise(call, |x, bits| x << amount(bits)),
        _ => bitwise(call, |x, bits| x >> amount(bits)),
    }
}

fn modulo(call: &Call) -> Result<Tensor> {
    fn remainder(a: i128, b: i128) -> Result<i128> {
        Ok(a - a.over(b)? * b)
    }
    fn floored(a: f64, b: f64) -> f64 {
        match a % b {
            0.0 => 0f64.copysign(b),
            rest if (rest < 0.0) != (b < 0.0) => rest + b,
            rest => rest,
        }
    }
    match call.flag("fmod", false)? {
        true => arithmetic(call, |a, b| a % b, remainder),
        false => arithmetic(call, floored, |a, b| remainder(remainder(a, b)? + b, b)),
    }
}

fn power(call: &Call) -> Result<Tensor> {
    let (base, exponent) = (call.input(0)?.dtype(), call.input(1)?.dtype());
    match (base.is_float(), exponent.is_float()) {
        // Norms square every element, and a product is far faster than `powf`.
        (_, true) => zip(call, base, &|x: f64, y| Ok(if y == 2.0 { x * x } else { x.powf(y) })),
        (true, false) => whole_power(call),
        (false, false) => zip(call, base, &integer_power),
    }
}

/// A float to an integer power, which is odd or even however large it is.
fn whole_power(call: &Call) -> Result<Tensor> {
    let (base, exponent) = (call.input(0)?, second_operand(call)?);
    let shape = common_shape(base.shape(), exponent.shape())?;
    let mut values: Vec<f64> = call.read_broadcast(base, &shape)?;
    for (x, n) in values.iter_mut().zip(call.read_broadcast::<i128>(&exponent, &shape)?) {
        *x = x.abs().powf(n as f64).copysign(if n % 2 == 0 { 1.0 } else { *x });
    }
    tensor(base.dtype(), &shape, &values)
}

fn integer_power(base: i128, exponent: i128) -> Result<i128> {
    let mut factor = if exponent < 0 { 1.over(base)? } else { base };
    let (mut result, mut bits) = (1i128, exponent.unsigned_abs());
    while bits > 0 {
        if bits & 1 == 1 {
            result = result.times(factor);
        }
        (factor, bits) = (factor.times(factor), bits >> 1);
    }
    Ok(result)
}

fn fold<T: Number>(call: &Call, combine: fn(T, T) -> T, divisor: usize) -> Result<Tensor> {
    let inputs = call.variadic()?;
    let shape = inputs.iter().try_fold(Vec::new(), |all, x| common_shape(&all, x.shape()))?;
    let mut values = call.read_broadcast(inputs[0], &shape)?;
    for input in &inputs[1..] {
        let others = call.read_broadcast(input, &shape)?;
        values.iter_mut().zip(others).for_each(|(value, other)| *value = combine(*value, other));
    }
    for value in &mut values {
        *value = value.over(T::from_element(divisor as u64))?;
    }
    tensor(inputs[0].dtype(), &shape, &values)
}

fn select(call: &Call) -> Result<Tensor> {
    let (condition, a) = (call.input_of(0, DType::Bool)?, call.input(1)?);
    let b = call.input_like(2, a)?;
    let shape = common_shape(condition.shape(), &common_shape(a.shape(), b.shape())?)?;
    let both = call.concat(&[&a.reshape(&[a.len()])?, &b.reshape(&[b.len()])?], 0)?;
    let mut offsets = call.broadcast_offsets(a.shape(), &shape)?;
    let others = call.broadcast_offsets(b.shape(), &shape)?;
    let condition = call.broadcast(condition, &shape)?;
    for ((offset, other), &holds) in offsets.iter_mut().zip(others).zip(condition.bytes()) {
        if holds == 0 {
            *offset = a.len() + other;
        }
    }
    call.take(&both, &shape, &offsets, None)
}
