//! Arithmetic, comparisons, logic and casts.

use super::{as_real, float};
use crate::prelude::*;

pub(super) const OPERATORS: &[Operator] = &[
    one("Abs", 6, |cx| cx.input(0)?.abs()),
    one("Acos", 7, |cx| math(cx, Math::Acos)),
    one("Acosh", 9, |cx| math(cx, Math::Acosh)),
    one("Add", 6, |cx| binary(cx, Func::Add)),
    one("And", 1, |cx| binary(cx, Func::And)),
    one("Asin", 7, |cx| math(cx, Math::Asin)),
    one("Asinh", 9, |cx| math(cx, Math::Asinh)),
    one("Atan", 7, |cx| math(cx, Math::Atan)),
    one("Atanh", 9, |cx| math(cx, Math::Atanh)),
    one("BitCast", 26, bit_cast),
    one("BitShift", 11, bit_shift),
    one("BitwiseAnd", 18, |cx| binary(cx, Func::And)),
    one("BitwiseNot", 18, |cx| cx.input(0)?.not()),
    one("BitwiseOr", 18, |cx| binary(cx, Func::Or)),
    one("BitwiseXor", 18, |cx| binary(cx, Func::Xor)),
    one("Cast", 6, |cx| cast(cx, cx.required("to")?)),
    one("CastLike", 15, |cx| cast(cx, cx.input(1)?.dtype())),
    one("Ceil", 6, |cx| rounding(cx, Func::Ceil)),
    one("Clip", 6, clip),
    one("Cos", 7, |cx| math(cx, Math::Cos)),
    one("Cosh", 9, |cx| math(cx, Math::Cosh)),
    one("Div", 6, |cx| binary(cx, Func::Div)),
    many("Dropout", 7, dropout),
    one("Equal", 1, |cx| binary(cx, Func::Equal)),
    one("Erf", 9, |cx| as_real(cx.input(0)?, |x| x.math(Math::Erf))),
    one("Exp", 6, |cx| math(cx, Math::Exp)),
    one("Expm1", 29, |cx| math(cx, Math::Expm1)),
    one("Floor", 6, |cx| rounding(cx, Func::Floor)),
    one("Greater", 1, |cx| cx.input(0)?.greater(cx.input(1)?)),
    one("GreaterOrEqual", 12, |cx| cx.input(0)?.greater_equal(cx.input(1)?)),
    any("Identity", 1, |cx| Ok(vec![cx.data(0)?])),
    one("IsInf", 10, is_inf),
    one("IsNaN", 9, |cx| cx.input(0)?.nan()),
    one("Less", 1, |cx| binary(cx, Func::Less)),
    one("LessOrEqual", 12, |cx| binary(cx, Func::LessEqual)),
    one("Log", 6, |cx| math(cx, Math::Log)),
    one("Log1p", 29, |cx| math(cx, Math::Log1p)),
    one("Max", 6, |cx| fold(cx, Func::Max)?.cast(cx.input(0)?.dtype())),
    one("Mean", 6, |cx| fold(cx, Func::Add)?.div(cx.node.inputs.len())?.cast(cx.input(0)?.dtype())),
    one("Min", 6, |cx| fold(cx, Func::Min)?.cast(cx.input(0)?.dtype())),
    one("Mod", 10, modulo),
    one("Mul", 6, |cx| binary(cx, Func::Mul)),
    one("Neg", 6, |cx| cx.input(0)?.neg()),
    one("Not", 1, |cx| cx.input(0)?.not()),
    one("Or", 1, |cx| binary(cx, Func::Or)),
    one("Pow", 1, power),
    one("Reciprocal", 6, |cx| float(cx)?.rdiv(1)),
    one("Round", 11, |cx| rounding(cx, Func::Round)),
    one("Sign", 9, sign),
    one("Sin", 7, |cx| math(cx, Math::Sin)),
    one("Sinh", 9, |cx| math(cx, Math::Sinh)),
    one("Sqrt", 6, |cx| cx.input(0)?.sqrt()),
    one("Sub", 6, |cx| binary(cx, Func::Sub)),
    one("Sum", 6, |cx| fold(cx, Func::Add)?.cast(cx.input(0)?.dtype())),
    one("Tan", 7, |cx| math(cx, Math::Tan)),
    one("Tanh", 6, |cx| math(cx, Math::Tanh)),
    one("Where", 9, |cx| cx.input(0)?.select(cx.input(1)?, cx.input(2)?)),
    one("Xor", 1, |cx| binary(cx, Func::Xor)),
];

fn math(cx: Cx, math: Math) -> Result<Value> {
    float(cx)?.widened(|x| x.math(math))
}

fn rounding(cx: Cx, func: Func) -> Result<Value> {
    let x = cx.input(0)?;
    if x.dtype().is_integer() { Ok(x) } else { x.unary(func) }
}

fn binary(cx: Cx, func: Func) -> Result<Value> {
    cx.map(func, &cx.inputs::<2>()?)
}

/// Combines all the inputs, widened.
fn fold(cx: Cx, func: Func) -> Result<Value> {
    let first = cx.input(0)?;
    cx.variadic(1)?.into_iter().try_fold(first.widen()?, |so_far, next| {
        ensure(next.dtype() == first.dtype(), "inputs of one dtype", [first, next])?;
        so_far.binary(func, next.widen()?)
    })
}

fn cast(cx: Cx, dtype: DType) -> Result<Value> {
    // These apply to 8-bit floats only.
    cx.accept(&["saturate", "round_mode"]);
    let x = cx.input(0)?;
    if dtype == x.dtype() { Ok(x) } else { x.round_to(dtype) }
}

fn bit_cast(cx: Cx) -> Result<Value> {
    let (x, to): (_, DType) = (cx.input(0)?, cx.required("to")?);
    ensure(x.dtype().size() == to.size(), &format!("elements as wide as {to}"), x)?;
    match x.dtype() == to || x.dtype() == DType::Bool || to == DType::Bool {
        true => x.cast(to),
        false => x.unary(Func::Bitcast(to)),
    }
}

fn bit_shift(cx: Cx) -> Result<Value> {
    cx.required::<&str>("direction")?;
    let left = cx.choice("direction", &["LEFT", "RIGHT"])? == "LEFT";
    binary(cx, if left { Func::ShiftLeft } else { Func::ShiftRight })
}

fn clip(cx: Cx) -> Result<Value> {
    let mut x = cx.input(0)?;
    if cx.opset() < 11 {
        return x.clamp(cx.float("min", f32::MIN)?, cx.float("max", f32::MAX)?);
    }
    for (index, func) in [(1, Func::Max), (2, Func::Min)] {
        if let Some(bound) = cx.optional(index)? {
            x = x.binary(func, bound.item()?)?;
        }
    }
    Ok(x)
}

fn dropout(cx: Cx) -> Result<Vec<Value>> {
    cx.accept(if cx.opset() < 12 { &["ratio"] } else { &["seed"] });
    let (x, ratio) = (cx.input(0)?, cx.optional(1)?);
    let is_zero = |value: Value| Result::Ok(value.fixed()?.to_f64() == [0.0]);
    let training = !cx.optional(2)?.map_or(Ok(true), is_zero)?;
    if training && !ratio.map_or(Ok(false), is_zero)? {
        return Err(invalid("inference", format_args!("training mode, which drops at random")));
    }
    let dtype = if cx.opset() < 10 { x.dtype() } else { DType::Bool };
    Ok(if cx.wants(1) { vec![x, cx.full(dtype, &x.shape(), 1)?] } else { vec![x] })
}

fn is_inf(cx: Cx) -> Result<Value> {
    let x = cx.input(0)?;
    match (cx.flag("detect_negative", true)?, cx.flag("detect_positive", true)?) {
        _ if !x.dtype().is_float() => cx.full(DType::Bool, &x.shape(), 0),
        (true, true) => x.abs()?.equal(f64::INFINITY),
        (true, false) => x.equal(f64::NEG_INFINITY),
        (false, true) => x.equal(f64::INFINITY),
        (false, false) => cx.full(DType::Bool, &x.shape(), 0),
    }
}

fn modulo(cx: Cx) -> Result<Value> {
    let [a, b] = cx.inputs()?;
    let signed = a.dtype().is_float() || a.dtype().is_signed_integer();
    match cx.flag("fmod", false)? || !signed || (a.never_negative() && b.never_negative()) {
        true => a.rem(b),
        false => floored_remainder(a, b),
    }
}

/// The remainder with the sign of the divisor.
pub(super) fn floored_remainder<'a>(a: Value<'a>, b: Value<'a>) -> Result<Value<'a>> {
    let (remainder, negative) = (a.rem(b)?, b.less(0)?);
    let moved = remainder.less(0)?.xor(negative)?.select(remainder.add(b)?, remainder)?;
    let zero = a.builder.scalar(a.dtype(), 0)?;
    let zero = if a.dtype().is_float() { negative.select(-0.0, zero)? } else { zero };
    remainder.equal(0)?.select(zero, moved)
}

fn power(cx: Cx) -> Result<Value> {
    let [base, exponent] = cx.inputs()?;
    let common = match (base.dtype(), exponent.dtype()) {
        (a, b) if a == b => a,
        (a, DType::U64) if a.is_integer() => DType::U64,
        (a, b) if a.is_integer() && b.is_integer() => DType::I64,
        (_, b) if b.is_integer() && !fits_f32(exponent) => return whole_power(base, exponent),
        (DType::F16 | DType::BF16 | DType::F32, b) if b != DType::F64 => DType::F32,
        _ => DType::F64,
    };
    base.cast(common)?.pow(exponent.cast(common)?)?.cast(base.dtype())
}

/// Whether an f32 is certain to hold each of these integers.
fn fits_f32(integers: Value) -> bool {
    let is_small = |x: &f64| x.abs() <= f64::from(1 << f32::MANTISSA_DIGITS);
    integers.dtype().size() <= 2
        || integers.known().is_some_and(|x| x.to_f64().iter().all(is_small))
}

/// A float to an integer power. Even an f64 loses the exponent's last bit, which gives the sign.
fn whole_power<'a>(base: Value<'a>, exponent: Value<'a>) -> Result<Value<'a>> {
    let wide = base.cast(DType::F64)?;
    let magnitude = wide.abs()?.pow(exponent.cast(DType::F64)?)?;
    let has_minus = wide.unary(Func::Bitcast(DType::I64))?.less(0)?;
    let is_negative = has_minus.and(exponent.and(1)?.equal(1)?)?;
    is_negative.select(magnitude.neg()?, magnitude)?.cast(base.dtype())
}

fn sign(cx: Cx) -> Result<Value> {
    let x = cx.input(0)?;
    x.greater(0)?.select(1, x.less(0)?.select(-1, x)?)
}
