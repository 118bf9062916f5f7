//! Arithmetic on the elements of several tensors, and Python's on symbolic numbers.

use std::f64::consts::{FRAC_PI_4, LN_2, PI};

use super::prelude::*;

pub(super) const RULES: Table = &[
    ("add", |c| Ok(c.x()? + c.scaled(other(c)?, "alpha")?)),
    ("sub", |c| Ok(c.x()? - c.scaled(other(c)?, "alpha")?)),
    ("rsub", |c| Ok(other(c)? - c.scaled(c.x()?, "alpha")?)),
    ("mul", |c| Ok(c.x()? * other(c)?)),
    ("div", divide),
    ("floor_divide", floor_divide),
    ("_operator.floordiv", |c| Ok(c.x()?.floor_div(other(c)?))),
    ("remainder", |c| Ok(c.x()?.remainder(other(c)?))),
    ("fmod", |c| Ok(c.x()?.fmod(other(c)?))),
    ("pow float_power", power),
    (
        "ldexp",
        |c| Ok(c.x()?.double() * c.number(2, DType::F64).pow(c.get_as("other", DType::F64)?)),
    ),
    ("maximum", |c| Ok(c.x()?.max(other(c)?))),
    ("minimum", |c| Ok(c.x()?.min(other(c)?))),
    ("fmax", |c| with_both(c, |a, b| a.max(b).unless(a.is_nan(), b).unless(b.is_nan(), a))),
    ("fmin", |c| with_both(c, |a, b| a.min(b).unless(a.is_nan(), b).unless(b.is_nan(), a))),
    ("clamp clamp_min clamp_max", |c| {
        let x = c.x()?;
        let raised = c.optional("min")?.map_or(x, |low| x.max(low));
        Ok(c.optional("max")?.map_or(raised, |high| raised.min(high)))
    }),
    ("addcmul", |c| Ok(c.x()? + c.scaled(c.get("tensor1")?, "value")? * c.get("tensor2")?)),
    ("addcdiv", |c| Ok(c.x()? + c.scaled(c.get("tensor1")?, "value")? / c.get("tensor2")?)),
    ("lerp", |c| Ok(lerp(c.x()?, c.get("end")?, c.get("weight")?))),
    ("atan2", |c| with_both(c, atan2)),
    ("hypot", |c| with_both(c, hypot)),
    ("copysign", |c| with_both(c, Value::copy_sign)),
    ("heaviside", |c| {
        let x = c.x()?;
        Ok(x.gt(0).cast(x.dtype).unless(x.eq(0), c.get("values")?))
    }),
    ("logaddexp", |c| with_both(c, |a, b| log_add_exp(a, b, 1.0))),
    ("logaddexp2", |c| with_both(c, |a, b| log_add_exp(a, b, LN_2))),
    ("xlogy", |c| with_both(c, xlogy)),
    ("special_xlog1py", |c| with_both(c, |x, y| (x * y.log1p()).unless(x.eq(0) & !y.is_nan(), 0))),
    ("nextafter", next_after),
    ("gcd", |c| with_both(c, gcd)),
    ("lcm", |c| with_both(c, |a, b| (a / gcd(a, b).max(1) * b).abs())),
];

/// The second operand, which Python's operators call `b`.
pub(super) fn other(c: Call) -> Result<Value> {
    c.get(c.either("b", "other"))
}

fn with_both<'a>(c: Call<'a>, f: fn(Value<'a>, Value<'a>) -> Value<'a>) -> Result<Value<'a>> {
    Ok(f(c.x()?, other(c)?))
}

fn divide(c: Call) -> Result<Value> {
    match c.text("rounding_mode", "")? {
        "" => Ok(c.x()? / other(c)?),
        "floor" => floor_divide(c),
        "trunc" => {
            let quotient = c.x()? / other(c)?;
            // Unless the divisor is one number, a 16-bit quotient is rounded before it is cut.
            let one_number = c.arg("other").and_then(Arg::value).is_none_or(|divisor| {
                divisor.all_axes().into_iter().all(|axis| divisor.fixed_size(axis) == Some(1))
            });
            Ok(if one_number { quotient } else { quotient.cast(c.result_dtype()) }.trunc())
        }
        mode => Err(unsupported!("it has the rounding mode {mode:?}")),
    }
}

fn floor_divide(c: Call) -> Result<Value> {
    let (a, b) = (c.x()?, other(c)?);
    let rest = a.fmod(b);
    let quotient = (a - rest) / b - rest.opposes(b);
    if !c.dtype.is_float() {
        return Ok(quotient);
    }
    Ok(quotient.round().unless(quotient.eq(0), c.real(0.0).copy_sign(a / b)).unless(b.eq(0), a / b))
}

fn power(c: Call) -> Result<Value> {
    let (x, name) = (c.x()?, c.either("exponent", "b"));
    // These differ from `pow` at -0 and at minus infinity.
    Ok(match c.arg(name).and_then(Arg::float) {
        Some(0.5) => x.sqrt(),
        Some(-0.5) => x.sqrt().recip(),
        _ => x.pow(c.get(name)?),
    })
}

/// It starts from the nearer end, so that both ends are exact.
pub(super) fn lerp<'a>(start: Value<'a>, end: Value<'a>, weight: Value<'a>) -> Value<'a> {
    let span = end - start;
    (end - span * (1.0 - weight)).unless(weight.abs().lt(0.5), start + weight * span)
}

pub(super) fn atan2<'a>(y: Value<'a>, x: Value<'a>) -> Value<'a> {
    let (rise, run) = (y.abs(), x.abs());
    // 0/0 and inf/inf have no quotient.
    let angle = (rise / run).map("Atan").unless(rise.eq(run), rise.sign() * FRAC_PI_4);
    angle.unless(x.sign_bit(), PI - angle).copy_sign(y)
}

/// No square overflows or vanishes.
pub(super) fn hypot<'a>(a: Value<'a>, b: Value<'a>) -> Value<'a> {
    let [x, y] = [a, b].map(|side| side.double().abs());
    let mut length = (x.square() + y.square()).sqrt();
    if a.dtype == DType::F64 {
        let (long, short) = (x.max(y), x.min(y));
        let extreme = long.gt(1e150) | (long.lt(1e-150) & long.gt(0));
        length = length.unless(extreme, long * ((short / long).square() + 1).sqrt());
    }
    length.unless(a.is_inf() | b.is_inf(), f64::INFINITY).cast(a.dtype)
}

/// `scale` is the natural logarithm of the base.
fn log_add_exp<'a>(a: Value<'a>, b: Value<'a>, scale: f64) -> Value<'a> {
    let correction = ((a - b).abs() * -scale).exp().log1p() / scale;
    (a.max(b) + correction).unless(a.is_inf() & a.eq(b), a)
}

pub(super) fn xlogy<'a>(x: Value<'a>, y: Value<'a>) -> Value<'a> {
    (x * y.log()).unless(x.eq(0) & !y.is_nan(), 0)
}

/// Neighbouring floats of one sign have neighbouring bits.
fn next_after(c: Call) -> Result<Value> {
    let (from, to) = (c.get_as("self", c.result_dtype())?, c.get_as("other", c.result_dtype())?);
    let bits = from.unless(from.eq(0), from.copy_sign(to)).bits();
    let outwards = from.eq(0) | (from.lt(to) ^ from.lt(0));
    let next = outwards.choose(bits + 1, bits - 1).bit_cast(from.dtype);
    Ok(next.unless(from.eq(to), to).unless(from.is_nan() | to.is_nan(), f64::NAN))
}

/// Euclid's algorithm, until it has ended for every element.
fn gcd<'a>(a: Value<'a>, b: Value<'a>) -> Value<'a> {
    let pair = [a.abs().expand_like(b), b.abs().expand_like(a)];
    let [divisor, _] = a.emitter.repeat(pair, |[a, b]| {
        let ended = b.eq(0);
        let rest = a.fmod(b.unless(ended, 1));
        (rest.ne(0).reduce_all("ReduceMax"), [b.unless(ended, a), rest])
    });
    divisor
}
