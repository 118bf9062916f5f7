//! Operators on single elements, and Python's on symbolic numbers.

use std::f64::consts::{FRAC_PI_2, LN_2, LN_10, PI};

use super::prelude::*;

pub(super) const ARITHMETIC: Table = &[
    (
        "abs _operator.abs acos acosh asin asinh atan atanh ceil cos cosh erf exp floor log",
        namesake,
    ),
    ("mish neg _operator.neg reciprocal relu sigmoid sign sin sinh sqrt tan tanh", namesake),
    ("torch._sym_sqrt math.sqrt", |c| unary(c, "Sqrt")),
    ("round", |c| if c.dtype.is_float() { unary(c, "Round") } else { c.x() }),
    ("trunc", |c| Ok(truncate(c, c.x()?))),
    ("rsqrt", |c| Ok(c.op("Reciprocal", [unary(c, "Sqrt")?]))),
    ("square", |c| Ok(c.op("Mul", [c.x()?; 2]))),
    ("log2", |c| Ok(c.op("Div", [unary(c, "Log")?, c.real(LN_2)]))),
    ("log10", |c| Ok(c.op("Div", [unary(c, "Log")?, c.real(LN_10)]))),
    ("exp2", |c| Ok(c.op("Pow", [c.real(2.0), c.x()?]))),
    ("log1p", |c| Ok(log1p(c, c.x()?))),
    ("expm1", expm1),
    ("add _operator.add", |c| Ok(c.op("Add", [c.x()?, c.scaled(other(c)?, "alpha")?]))),
    ("sub _operator.sub", |c| Ok(c.op("Sub", [c.x()?, c.scaled(other(c)?, "alpha")?]))),
    ("rsub", |c| Ok(c.op("Sub", [other(c)?, c.scaled(c.x()?, "alpha")?]))),
    ("mul multiply _operator.mul", |c| binary(c, "Mul")),
    ("div divide true_divide _operator.truediv", divide),
    ("floor_divide _operator.floordiv", floor_divide),
    ("remainder _operator.mod", |c| Ok(remainder(c, c.x()?, other(c)?))),
    ("fmod", |c| Ok(fmod(c, c.x()?, other(c)?))),
    ("pow _operator.pow", |c| Ok(c.op("Pow", [c.x()?, c.get(c.either("exponent", "b"))?]))),
    ("maximum torch.sym_max", |c| binary(c, "Max")),
    ("minimum torch.sym_min", |c| binary(c, "Min")),
    ("atan2", atan2),
    ("clamp clip clamp_min clamp_max", clamp),
    ("addcmul", |c| accumulate(c, "Mul")),
    ("addcdiv", |c| accumulate(c, "Div")),
    ("lerp", |c| {
        let x = c.x()?;
        Ok(c.op("Add", [x, c.op("Mul", [c.get("weight")?, c.op("Sub", [c.get("end")?, x])])]))
    }),
    ("hardtanh", |c| {
        Ok(c.op("Clip", [c.x()?, c.get_or("min_val", -1.0)?, c.get_or("max_val", 1.0)?]))
    }),
    ("relu6", |c| Ok(c.op("Clip", [c.x()?, c.real(0.0), c.real(6.0)]))),
    ("hardswish", |c| unary(c, "HardSwish")),
    ("hardsigmoid", |c| Ok(c.op_with("HardSigmoid", [c.x()?], &[("alpha", (1f32 / 6.0).into())]))),
    ("silu", |c| c.x().map(|x| c.op("Mul", [x, c.op("Sigmoid", [x])]))),
    ("gelu", |c| {
        Ok(c.op_with("Gelu", [c.x()?], &[("approximate", c.text("approximate", "none")?.into())]))
    }),
    ("leaky_relu", |c| with_alpha(c, "LeakyRelu", c.x()?, "negative_slope", 0.01)),
    ("celu", |c| with_alpha(c, "Celu", c.x()?, "alpha", 1.0)),
    ("selu", |c| unary(c, "Selu")),
    ("elu", elu),
    ("softplus", softplus),
    ("log_sigmoid", |c| Ok(c.op("Neg", [c.op("Softplus", [unary(c, "Neg")?])]))),
    ("threshold", |c| {
        let x = c.x()?;
        Ok(c.op("Where", [c.op("LessOrEqual", [x, c.get("threshold")?]), c.get("value")?, x]))
    }),
    ("prelu", |c| {
        let (weight, rank) = (c.flatten(c.get("weight")?), c.input()?.rank());
        let weight = c.unsqueeze(weight, &Vec::from_iter(1..rank.saturating_sub(1)));
        Ok(c.op("PRelu", [c.x()?, if rank == 0 { c.squeeze(weight, &[0]) } else { weight }]))
    }),
    ("glu", |c| {
        let with = [("axis", (c.axis("dim", -1)? as i64).into()), ("num_outputs", 2.into())];
        let [value, gate] = c.outputs("Split", [c.x()?], &with);
        Ok(c.op("Mul", [value, c.op("Sigmoid", [gate])]))
    }),
];

pub(super) const LOGIC: Table = &[
    ("eq _operator.eq", |c| from_bool(c, compare(c, "Equal")?)),
    ("ne _operator.ne", |c| from_bool(c, c.op("Not", [compare(c, "Equal")?]))),
    ("lt _operator.lt", |c| from_bool(c, compare(c, "Less")?)),
    ("le _operator.le", |c| from_bool(c, compare(c, "LessOrEqual")?)),
    ("gt _operator.gt", |c| from_bool(c, compare(c, "Greater")?)),
    ("ge _operator.ge", |c| from_bool(c, compare(c, "GreaterOrEqual")?)),
    ("logical_not torch.sym_not", |c| from_bool(c, c.op("Not", [c.get_as("self", DType::Bool)?]))),
    ("logical_and", |c| logical(c, "And")),
    ("logical_or", |c| logical(c, "Or")),
    ("logical_xor", |c| logical(c, "Xor")),
    ("bitwise_not", |c| unary(c, &bitwise(c, "Not"))),
    ("bitwise_and __and__ _operator.and_", |c| binary(c, &bitwise(c, "And"))),
    ("bitwise_or __or__ _operator.or_", |c| binary(c, &bitwise(c, "Or"))),
    ("bitwise_xor __xor__", |c| binary(c, &bitwise(c, "Xor"))),
    ("isnan", |c| Ok(c.op("IsNaN", [floating(c)?]))),
    ("isinf", |c| Ok(c.op("IsInf", [floating(c)?]))),
    ("isfinite", |c| {
        let x = floating(c)?;
        Ok(c.op("Not", [c.op("Or", [c.op("IsNaN", [x]), c.op("IsInf", [x])])]))
    }),
    (
        "where",
        |c| Ok(c.op("Where", [c.get_as("condition", DType::Bool)?, c.x()?, c.get("other")?])),
    ),
    ("masked_fill", |c| {
        Ok(c.op("Where", [c.get_as("mask", DType::Bool)?, c.get("value")?, c.x()?]))
    }),
    ("nan_to_num", nan_to_num),
    ("torch.sym_float torch.sym_int math.trunc _operator.pos", |c| c.x()),
    ("math.floor", |c| rounded_number(c, "Floor")),
    ("math.ceil", |c| rounded_number(c, "Ceil")),
    ("item _local_scalar_dense", |c| Ok(c.reshape(c.x()?, &[]))),
    ("sym_size", |c| Ok(c.scalar(c.size(c.input()?, c.axis("dim", 0)?)))),
    ("sym_numel", |c| Ok(c.scalar(c.product(&c.sizes(c.input()?))))),
];

/// The ONNX operator of the same name.
fn namesake(c: &Call) -> Result<ValueId> {
    let (initial, rest) = c.name.trim_start_matches("_operator.").split_at(1);
    match c.name {
        "ceil" | "floor" if !c.dtype.is_float() => c.x(),
        _ => unary(c, &(initial.to_uppercase() + rest)),
    }
}

fn unary(c: &Call, op: &str) -> Result<ValueId> {
    Ok(c.op(op, [c.x()?]))
}

/// The second operand, which Python's operators call `b`.
fn other(c: &Call) -> Result<ValueId> {
    c.get(c.either("b", "other"))
}

fn binary(c: &Call, op: &str) -> Result<ValueId> {
    Ok(c.op(op, [c.x()?, other(c)?]))
}

fn with_alpha(c: &Call, op: &str, x: ValueId, name: &str, default: f64) -> Result<ValueId> {
    Ok(c.op_with(op, [x], &[("alpha", (c.float(name, default)? as f32).into())]))
}

fn accumulate(c: &Call, op: &str) -> Result<ValueId> {
    let term = c.op(op, [c.scaled(c.get("tensor1")?, "value")?, c.get("tensor2")?]);
    Ok(c.op("Add", [c.x()?, term]))
}

fn truncate(c: &Call, x: ValueId) -> ValueId {
    if !c.dtype.is_float() {
        return x;
    }
    c.op("Where", [c.op("Less", [x, c.real(0.0)]), c.op("Ceil", [x]), c.op("Floor", [x])])
}

fn rounded_number(c: &Call, op: &str) -> Result<ValueId> {
    Ok(c.cast(c.op(op, [c.get_as("self", DType::F64)?]), DType::F64, c.dtype))
}

/// Near 0, where `1 + x` would round `x` away, it is `2 atanh(x / (2 + x))`.
fn log1p(c: &Call, x: ValueId) -> ValueId {
    let ratio = c.op("Div", [x, c.op("Add", [x, c.real(2.0)])]);
    let near = c.op("Mul", [c.op("Atanh", [ratio]), c.real(2.0)]);
    near_zero(c, x, near, c.op("Log", [c.op("Add", [x, c.real(1.0)])]))
}

/// Near 0 it is `tanh(x / 2) (exp(x) + 1)`.
fn expm1(c: &Call) -> Result<ValueId> {
    let x = c.x()?;
    let (exp, half) = (c.op("Exp", [x]), c.op("Mul", [x, c.real(0.5)]));
    let near = c.op("Mul", [c.op("Tanh", [half]), c.op("Add", [exp, c.real(1.0)])]);
    Ok(near_zero(c, x, near, c.op("Sub", [exp, c.real(1.0)])))
}

fn near_zero(c: &Call, x: ValueId, near: ValueId, far: ValueId) -> ValueId {
    c.op("Where", [c.op("Less", [c.op("Abs", [x]), c.real(0.5)]), near, far])
}

fn divide(c: &Call) -> Result<ValueId> {
    match c.text("rounding_mode", "")? {
        "" => binary(c, "Div"),
        "trunc" => Ok(truncate(c, binary(c, "Div")?)),
        "floor" => floor_divide(c),
        mode => Err(unsupported!("it has the rounding mode {mode:?}")),
    }
}

fn floor_divide(c: &Call) -> Result<ValueId> {
    let (a, b) = (c.x()?, other(c)?);
    let quotient = c.op("Div", [c.op("Sub", [a, remainder(c, a, b)]), b]);
    if !c.dtype.is_float() {
        return Ok(quotient);
    }
    let by_zero = c.op("Equal", [b, c.real(0.0)]);
    Ok(c.op("Where", [by_zero, c.op("Div", [a, b]), c.op("Round", [quotient])]))
}

fn fmod(c: &Call, a: ValueId, b: ValueId) -> ValueId {
    c.op_with("Mod", [a, b], &[("fmod", 1.into())])
}

/// It has the sign of the divisor.
fn remainder(c: &Call, a: ValueId, b: ValueId) -> ValueId {
    if !c.dtype.is_float() {
        return c.op("Mod", [a, b]);
    }
    let rest = fmod(c, a, b);
    let opposite = c.op("Less", [c.op("Mul", [rest, c.op("Sign", [b])]), c.real(0.0)]);
    c.op("Where", [opposite, c.op("Add", [rest, b]), rest])
}

fn atan2(c: &Call) -> Result<ValueId> {
    let (y, x, zero) = (c.x()?, other(c)?, c.real(0.0));
    // The reciprocal shows the sign of a zero.
    let negative = |v| c.op("Less", [c.op("Add", [v, c.op("Reciprocal", [v])]), zero]);
    let (rise, run) = (c.op("Abs", [y]), c.op("Abs", [x]));
    let angle = c.op("Atan", [c.op("Div", [rise, run])]);
    // 0/0 and inf/inf have no quotient.
    let diagonal = c.op("Where", [c.op("Equal", [rise, zero]), zero, c.real(FRAC_PI_2 / 2.0)]);
    let angle = c.op("Where", [c.op("Equal", [rise, run]), diagonal, angle]);
    let angle = c.op("Where", [negative(x), c.op("Sub", [c.real(PI), angle]), angle]);
    Ok(c.op("Where", [negative(y), c.op("Neg", [angle]), angle]))
}

fn clamp(c: &Call) -> Result<ValueId> {
    let (x, low, high) = (c.x()?, c.optional("min")?, c.optional("max")?);
    if !["min", "max"].iter().any(|name| matches!(c.arg(name), Some(Arg::Value(_)))) {
        return Ok(c.op("Clip", [x, low, high]));
    }
    let bound = |x, op, bound| if bound == OMITTED { x } else { c.op(op, [x, bound]) };
    Ok(bound(bound(x, "Max", low), "Min", high))
}

fn elu(c: &Call) -> Result<ValueId> {
    let x = c.x()?;
    let inner = c.scaled(x, "input_scale")?;
    let mut y = with_alpha(c, "Elu", inner, "alpha", 1.0)?;
    if inner != x {
        y = c.op("Where", [c.op("Greater", [x, c.real(0.0)]), x, y]);
    }
    c.scaled(y, "scale")
}

fn softplus(c: &Call) -> Result<ValueId> {
    let x = c.x()?;
    let scaled = c.scaled(x, "beta")?;
    let curve = c.op("Div", [c.op("Softplus", [scaled]), c.get_or("beta", 1.0)?]);
    Ok(c.op("Where", [c.op("Greater", [scaled, c.get_or("threshold", 20.0)?]), x, curve]))
}

/// An in-place comparison keeps the type of its operand.
fn from_bool(c: &Call, x: ValueId) -> Result<ValueId> {
    Ok(c.cast(x, DType::Bool, c.dtype))
}

fn compare(c: &Call, op: &str) -> Result<ValueId> {
    let other = c.either("b", "other");
    let dtype = c.promoted("self", other)?.max(DType::U8);
    Ok(c.op(op, [c.get_as("self", dtype)?, c.get_as(other, dtype)?]))
}

fn logical(c: &Call, op: &str) -> Result<ValueId> {
    from_bool(c, c.op(op, [c.get_as("self", DType::Bool)?, c.get_as("other", DType::Bool)?]))
}

fn bitwise(c: &Call, op: &str) -> String {
    if c.dtype == DType::Bool { op.to_owned() } else { format!("Bitwise{op}") }
}

fn floating(c: &Call) -> Result<ValueId> {
    let dtype = c.input()?.dtype;
    c.get_as("self", if dtype.is_float() { dtype } else { DType::F32 })
}

fn largest_float(dtype: DType) -> Option<f64> {
    use pellucid_tensor::{bf16, f16};
    Some(match dtype {
        DType::F16 => f16::MAX.into(),
        DType::BF16 => bf16::MAX.into(),
        DType::F32 => f32::MAX.into(),
        DType::F64 => f64::MAX,
        _ => return None,
    })
}

fn nan_to_num(c: &Call) -> Result<ValueId> {
    let x = c.x()?;
    let Some(largest) = largest_float(c.dtype) else { return Ok(x) };
    let is = |value| c.op("Equal", [x, c.real(value)]);
    let y = c.op("Where", [c.op("IsNaN", [x]), c.get_or("nan", 0.0)?, x]);
    let y = c.op("Where", [is(f64::INFINITY), c.get_or("posinf", largest)?, y]);
    Ok(c.op("Where", [is(f64::NEG_INFINITY), c.get_or("neginf", -largest)?, y]))
}
