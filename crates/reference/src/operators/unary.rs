//! Functions of one element.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI};

use pellucid_tensor::{DType, Tensor};

use super::{Operator, one};
use crate::call::Call;
use crate::error::{Result, ensure};
use crate::number::{Number, by_kind, like, tensor};

pub const OPERATORS: &[Operator] = &[
    one("Abs", 1, "", |c| numeric(c, f64::abs, i128::abs)),
    one("Acos", 1, "", |c| float(c, &f64::acos)),
    one("Acosh", 1, "", |c| float(c, &libm::acosh)),
    one("Asin", 1, "", |c| float(c, &f64::asin)),
    one("Asinh", 1, "", |c| float(c, &libm::asinh)),
    one("Atan", 1, "", |c| float(c, &f64::atan)),
    one("Atanh", 1, "", |c| float(c, &libm::atanh)),
    one("BitCast", 1, "to", bit_cast),
    one("BitwiseNot", 1, "", bitwise_not),
    one("Cast", 1, "to saturate round_mode", |c| cast(c, c.dtype("to", None)?)),
    one("CastLike", 2, "saturate round_mode", |c| cast(c, c.input(1)?.dtype())),
    one("Ceil", 1, "", |c| numeric(c, f64::ceil, |x| x)),
    one("Celu", 1, "alpha", |c| with_alpha(c, 1.0, |x, alpha| elu(x / alpha, 1.0) * alpha)),
    one("Clip", 3, "min max", |c| by_kind!(c.input(0)?.dtype(), clip(c))),
    one("Cos", 1, "", |c| float(c, &f64::cos)),
    one("Cosh", 1, "", |c| float(c, &f64::cosh)),
    one("Elu", 1, "alpha", |c| with_alpha(c, 1.0, elu)),
    one("Erf", 1, "", |c| map(c, c.input(0)?, &libm::erf)),
    one("Exp", 1, "", |c| float(c, &f64::exp)),
    one("Expm1", 1, "", |c| float(c, &f64::exp_m1)),
    one("Floor", 1, "", |c| numeric(c, f64::floor, |x| x)),
    one("GeGLU", 2, "approximate", |c| gated(c, &gelu(c)?)),
    one("Gelu", 1, "approximate", |c| float(c, &gelu(c)?)),
    one("HardSigmoid", 1, "alpha beta", hard_sigmoid),
    one("HardSwish", 1, "", |c| float(c, &|x| x * (x / 6.0 + 0.5).clamp(0.0, 1.0))),
    one("IsInf", 1, "detect_negative detect_positive", is_inf),
    one("IsNaN", 1, "", |c| test(c, &f64::is_nan)),
    one("LeakyRelu", 1, "alpha", |c| with_alpha(c, 0.01, leaky_relu)),
    one("Log", 1, "", |c| float(c, &f64::ln)),
    one("Log1p", 1, "", |c| float(c, &f64::ln_1p)),
    one("Mish", 1, "", |c| float(c, &|x| x * softplus(x).tanh())),
    one("Neg", 1, "", |c| numeric(c, |x| -x, |x| -x)),
    one("Not", 1, "", |c| c.input_of(0, DType::Bool).and_then(|_| test(c, &|x| x == 0.0))),
    one("Reciprocal", 1, "", |c| float(c, &f64::recip)),
    one("Relu", 1, "", |c| numeric(c, |x| x.greater(0.0), |x| x.max(0))),
    one("Round", 1, "", |c| numeric(c, f64::round_ties_even, |x| x)),
    one("Selu", 1, "alpha gamma", selu),
    one("Shrink", 1, "bias lambd", shrink),
    one("Sigmoid", 1, "", |c| float(c, &sigmoid)),
    one("Sign", 1, "", |c| numeric(c, |x| if x == 0.0 { 0.0 } else { x.signum() }, i128::signum)),
    one("Sin", 1, "", |c| float(c, &f64::sin)),
    one("Sinh", 1, "", |c| float(c, &f64::sinh)),
    one("Softplus", 1, "", |c| float(c, &softplus)),
    one("Softsign", 1, "", |c| float(c, &softsign)),
    one("Sqrt", 1, "", |c| float(c, &f64::sqrt)),
    one("SwiGLU", 2, "alpha", |c| c.float("alpha", 1.0).and_then(|a| gated(c, &|x| swish(x, a)))),
    one("Swish", 1, "alpha", |c| with_alpha(c, 1.0, swish)),
    one("Tan", 1, "", |c| float(c, &f64::tan)),
    one("Tanh", 1, "", |c| float(c, &f64::tanh)),
    one("ThresholdedRelu", 1, "alpha", |c| with_alpha(c, 1.0, thresholded_relu)),
];

fn map<T: Number>(call: &Call, x: &Tensor, function: &dyn Fn(T) -> T) -> Result<Tensor> {
    let mut values = call.read(x)?;
    values.iter_mut().for_each(|value| *value = function(*value));
    like(x, &values)
}

fn float(call: &Call, function: &dyn Fn(f64) -> f64) -> Result<Tensor> {
    map(call, call.float_input(0)?, function)
}

fn numeric(call: &Call, float: fn(f64) -> f64, integer: fn(i128) -> i128) -> Result<Tensor> {
    let x = call.input(0)?;
    if x.dtype().is_float() { map(call, x, &float) } else { map(call, x, &integer) }
}

fn with_alpha(call: &Call, default: f32, function: fn(f64, f64) -> f64) -> Result<Tensor> {
    let alpha = call.float("alpha", default)?;
    float(call, &|x| function(x, alpha))
}

fn test(call: &Call, holds: &dyn Fn(f64) -> bool) -> Result<Tensor> {
    let x = call.input(0)?;
    Ok(Tensor::new(x.shape(), call.floats(x)?.into_iter().map(holds).collect())?)
}

fn gated(call: &Call, activation: &dyn Fn(f64) -> f64) -> Result<Tensor> {
    let gate = call.float_input(0)?;
    let mut values: Vec<f64> = call.shaped(1, gate.shape())?;
    values.iter_mut().zip(call.floats(gate)?).for_each(|(value, x)| *value *= activation(x));
    like(gate, &values)
}

pub fn sigmoid(x: f64) -> f64 {
    1.0 / (1.0 + (-x).exp())
}

pub fn swish(x: f64, alpha: f64) -> f64 {
    x * sigmoid(alpha * x)
}

pub fn softplus(x: f64) -> f64 {
    x.greater(0.0) + (-x.abs()).exp().ln_1p()
}

pub fn softsign(x: f64) -> f64 {
    x / (1.0 + x.abs())
}

pub fn elu(x: f64, alpha: f64) -> f64 {
    if x < 0.0 { alpha * x.exp_m1() } else { x }
}

pub fn leaky_relu(x: f64, alpha: f64) -> f64 {
    if x < 0.0 { alpha * x } else { x }
}

pub fn thresholded_relu(x: f64, alpha: f64) -> f64 {
    if x > alpha { x } else { 0.0 }
}

fn gelu(call: &Call) -> Result<fn(f64) -> f64> {
    // Both forms avoid the sum 1 + f(x), which cancels for negative x.
    Ok(match call.choice("approximate", &["none", "tanh"])? {
        "none" => |x| 0.5 * x * libm::erfc(-x * FRAC_1_SQRT_2),
        _ => |x| x * sigmoid(2.0 * FRAC_2_PI.sqrt() * (x + 0.044715 * x * x * x)),
    })
}

fn hard_sigmoid(call: &Call) -> Result<Tensor> {
    let (alpha, beta) = (call.float("alpha", 0.2)?, call.float("beta", 0.5)?);
    float(call, &|x| (alpha * x + beta).clamp(0.0, 1.0))
}

fn selu(call: &Call) -> Result<Tensor> {
    let (alpha, gamma) = if call.node.opset < 6 { (1.6732, 1.0507) } else { (1.6732632, 1.050701) };
    let (alpha, gamma) = (call.float("alpha", alpha)?, call.float("gamma", gamma)?);
    float(call, &|x| gamma * elu(x, alpha))
}

fn shrink(call: &Call) -> Result<Tensor> {
    let (bias, lambda) = (call.float("bias", 0.0)?, call.float("lambd", 0.5)?);
    map(call, call.input(0)?, &|x: f64| match x {
        _ if x < -lambda => x + bias,
        _ if x > lambda => x - bias,
        _ => 0.0,
    })
}

fn is_inf(call: &Call) -> Result<Tensor> {
    let negative = call.flag("detect_negative", true)?;
    let positive = call.flag("detect_positive", true)?;
    test(call, &|x| x.is_infinite() && if x < 0.0 { negative } else { positive })
}

fn clip<T: Number>(call: &Call) -> Result<Tensor> {
    let x = call.input(0)?;
    let (mut low, mut high) = T::bounds(x.dtype());
    if call.node.opset < 11 || call.has("min") || call.has("max") {
        low = T::from_element(call.float("min", f32::MIN)?);
        high = T::from_element(call.float("max", f32::MAX)?);
    }
    let (low, high) = (call.scalar_or(1, low)?, call.scalar_or(2, high)?);
    map(call, x, &|x: T| x.greater(low).lesser(high))
}

fn bitwise_not(call: &Call) -> Result<Tensor> {
    let x = call.input(0)?;
    ensure!(x.dtype().is_integer(), "expected integers, found {}", x.dtype());
    map(call, x, &|x: i128| !x)
}

fn cast(call: &Call, dtype: DType) -> Result<Tensor> {
    let x = call.input(0)?;
    call.fit(x.shape(), dtype.size())?;
    Ok(x.cast(dtype))
}

fn bit_cast(call: &Call) -> Result<Tensor> {
    let (x, to) = (call.input(0)?, call.dtype("to", None)?);
    ensure!(x.dtype().size() == to.size(), "expected a type as wide as {}, found {to}", x.dtype());
    match to {
        DType::Bool => tensor(to, x.shape(), &call.floats(x)?),
        _ => Ok(Tensor::from_shared(to, x.shape(), x.shared_bytes().clone())?),
    }
}
