//! Functions of one element.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI, PI, SQRT_2};

use super::prelude::*;

pub(super) const RULES: Table = &[
    ("abs acos acosh asin asinh atan atanh cos cosh erf exp expm1 log log1p", namesake),
    ("mish neg reciprocal relu sigmoid sin sinh sqrt tan tanh", namesake),
    ("ceil", |c| Ok(c.x()?.ceil())),
    ("floor", |c| Ok(c.x()?.floor())),
    ("trunc", |c| Ok(c.x()?.trunc())),
    ("round", round),
    ("frac", |c| c.x().map(|x| x - x.trunc())),
    ("sign sgn", |c| Ok(c.x()?.sign())),
    ("rsqrt", |c| Ok(c.x()?.sqrt().recip())),
    ("square", |c| Ok(c.x()?.square())),
    ("log2", |c| Ok(logarithm(c.x()?, 2.0))),
    ("log10", |c| Ok(logarithm(c.x()?, 10.0))),
    ("exp2", |c| Ok(c.real(2.0).pow(c.x()?))),
    ("deg2rad", |c| Ok(c.x()? * (PI / 180.0))),
    ("rad2deg", |c| Ok(c.x()? * (180.0 / PI))),
    ("angle", |c| c.x().map(|x| (x.lt(0).cast(x.dtype) * PI).unless(x.is_nan(), x))),
    ("sinc", |c| c.x().map(|x| x * PI).map(|x| (x.sin() / x).unless(x.eq(0), 1))),
    ("erfc", |c| Ok(erfc(c.x()?))),
    ("erfinv", |c| Ok(erfinv(c.x()?))),
    ("special_ndtr", |c| Ok(erfc(c.x()?.double() * -FRAC_1_SQRT_2) * 0.5)),
    ("logit", logit),
    ("frexp", frexp),
    ("nan_to_num", nan_to_num),
    ("hardtanh", |c| Ok(c.x()?.clamp(c.get_or("min_val", -1.0)?, c.get_or("max_val", 1.0)?))),
    ("relu6", |c| Ok(c.x()?.clamp(0, 6))),
    ("hardsigmoid", |c| Ok(hard_sigmoid(c.x()?))),
    ("hardswish", |c| c.x().map(|x| x * hard_sigmoid(x))),
    ("silu", |c| c.x().map(|x| x * x.sigmoid())),
    ("gelu", |c| {
        Ok(c.x()?.op("Gelu", &[], &[("approximate", c.text("approximate", "none")?.into())]))
    }),
    ("leaky_relu", |c| Ok(leaky(c.x()?, c.get_or("negative_slope", 0.01)?))),
    ("rrelu rrelu_with_noise", |c| {
        c.ignore(&["noise"]);
        refuse_training(c.flag("training", false)?)?;
        Ok(leaky(c.x()?, c.real((c.float("lower", 0.125)? + c.float("upper", 1.0 / 3.0)?) / 2.0)))
    }),
    ("_prelu_kernel", |c| Ok(leaky(c.x()?, c.get("weight")?))),
    ("elu", |c| {
        let x = c.x()?;
        c.scaled(
            x.unless(x.lt(0), c.scaled(c.scaled(x, "input_scale")?.expm1(), "alpha")?),
            "scale",
        )
    }),
    ("celu", |c| {
        let (x, alpha) = (c.x()?, c.get_or("alpha", 1.0)?);
        Ok(x.unless(x.lt(0), (x / alpha).expm1() * alpha))
    }),
    ("selu", |c| c.x().map(|x| x.unless(x.lt(0), x.expm1() * SELU_ALPHA) * SELU_SCALE)),
    ("softplus", |c| {
        let scaled = c.scaled(c.x()?, "beta")?;
        let curve = scaled.softplus() / c.get_or("beta", 1.0)?;
        Ok(curve.unless(scaled.gt(c.get_or("threshold", 20.0)?), c.x()?))
    }),
    ("log_sigmoid log_sigmoid_forward", |c| Ok(-(-c.x()?).softplus())),
    ("threshold", |c| {
        let x = c.x()?;
        Ok(x.unless(x.le(c.get("threshold")?), c.get("value")?))
    }),
    ("hardshrink", |c| shrink(c, |x, _| x)),
    ("softshrink", |c| shrink(c, |x, by| x - x.sign() * by)),
];

const SELU_ALPHA: f64 = 1.673_263_242_354_377_2;
const SELU_SCALE: f64 = 1.050_700_987_355_480_5;

/// The ONNX operator of the same name.
fn namesake(c: Call) -> Result<Value> {
    let (initial, rest) = c.name.split_at(1);
    Ok(c.x()?.map(&(initial.to_uppercase() + rest)))
}

fn round(c: Call) -> Result<Value> {
    let (x, decimals) = (c.x()?, c.float("decimals", 0.0)?);
    let power = 10f64.powf(decimals.abs());
    Ok(match decimals {
        _ if decimals == 0.0 || !x.dtype.is_float() => x.round(),
        0.0.. => (x * power).round() / power,
        _ => (x / power).round() * power,
    })
}

/// Exact for the powers of the base, since programs take its floor or ceiling.
pub(crate) fn logarithm(x: Value, base: f64) -> Value {
    let y = x.double().log() / base.ln();
    if x.dtype != DType::F64 {
        return y;
    }
    y.unless(x.like(base).pow(y.round()).eq(x), y.round())
}

/// `1 - erf(x)` cancels for large `x`, where GELU, which is `t erfc(-t / sqrt 2) / 2`, does not.
fn erfc(x: Value) -> Value {
    /// From here on the result is 0, even in `f64`.
    const VANISHED: f64 = 30.0;
    let t = x.double().min(VANISHED) * -SQRT_2;
    (1.0 - x.double().map("Erf")).unless(x.gt(0.5), t.map("Gelu") * 2.0 / t)
}

/// Winitzki's approximation, which is good to 3 digits, then Newton's method.
fn erfinv(x: Value) -> Value {
    const A: f64 = 0.147;
    let size = x.double().abs();
    let log = (-size.square()).log1p();
    let middle = log / 2.0 + 2.0 / (PI * A);
    let guess = ((middle.square() - log / A).sqrt() - middle).sqrt();
    let root = (0..3).fold(guess, |y, _| {
        let miss = (y.map("Erf") - size).unless(size.gt(0.5), (1.0 - size) - erfc(y));
        y - miss * y.square().exp() / FRAC_2_SQRT_PI
    });
    root.unless(size.eq(1), f64::INFINITY).copy_sign(x)
}

fn logit(c: Call) -> Result<Value> {
    let (mut x, low) = (c.x()?, c.float("eps", -1.0)?);
    if low >= 0.0 {
        x = x.min(1.0 - c.real(low)).unless(x.lt(low), low);
    }
    Ok((x / (1.0 - x)).log())
}

/// Reads the fields of an `f64`.
fn frexp(c: Call) -> Result<Value> {
    const FRACTION_BITS: i64 = 52;
    /// The exponent field of a number from 0.5 up to 1.
    const HALF: i64 = 1022;
    /// A power of two that makes every subnormal number normal.
    const LIFT: i64 = 64;
    let x = c.x()?.double();
    let subnormal = x.abs().lt(f64::MIN_POSITIVE);
    let bits = x.unless(subnormal, x * (LIFT as f64).exp2()).bits();
    let exponent = (bits.shift("RIGHT", FRACTION_BITS) & 0x7ff) - HALF;
    let mantissa = (bits - exponent.shift("LEFT", FRACTION_BITS)).bit_cast(DType::F64);
    let special = x.eq(0) | !x.is_finite();
    c.all([
        mantissa.unless(special, x),
        exponent.unless(subnormal, exponent - LIFT).unless(special, 0),
    ])
}

fn nan_to_num(c: Call) -> Result<Value> {
    use pellucid_tensor::{bf16, f16};
    let x = c.x()?;
    let largest = match c.result_dtype() {
        DType::F16 => f16::MAX.into(),
        DType::BF16 => bf16::MAX.into(),
        DType::F32 => f32::MAX.into(),
        DType::F64 => f64::MAX,
        _ => {
            c.ignore(&["nan", "posinf", "neginf"]);
            return Ok(x);
        }
    };
    Ok(x.unless(x.is_nan(), c.get_or("nan", 0.0)?)
        .unless(x.eq(f64::INFINITY), c.get_or("posinf", largest)?)
        .unless(x.eq(f64::NEG_INFINITY), c.get_or("neginf", -largest)?))
}

fn hard_sigmoid(x: Value) -> Value {
    (x * (1.0 / 6.0) + 0.5).clamp(0, 1)
}

pub(super) fn leaky<'a>(x: Value<'a>, slope: Value<'a>) -> Value<'a> {
    x.unless(x.lt(0), x * slope)
}

fn shrink<'a>(c: Call<'a>, outside: fn(Value<'a>, Value<'a>) -> Value<'a>) -> Result<Value<'a>> {
    let (x, bound) = (c.x()?, c.get_or("lambd", 0.5)?.cast(c.result_dtype()).widen());
    Ok(outside(x, bound).unless(x.abs().le(bound), 0))
}
