//! Activation functions.

use super::{as_real, float, scaled};
use crate::prelude::*;

pub(super) const OPERATORS: &[Operator] = &[
    one("Celu", 12, celu),
    one("Elu", 6, |cx| real(cx, |x| elu(x, cx.float("alpha", 1.0)?))),
    one("GeGLU", 29, |cx| real(cx, |x| gate(cx, gelu(cx, x)?))),
    one("Gelu", 20, |cx| real(cx, |x| gelu(cx, x))),
    one("HardSigmoid", 6, |cx| {
        real(cx, |x| hard_sigmoid(x, cx.float("alpha", 0.2)?.into(), cx.float("beta", 0.5)?))
    }),
    one("HardSwish", 14, |cx| real(cx, |x| x.mul(hard_sigmoid(x, 1.0 / 6.0, 0.5)?))),
    one("LeakyRelu", 6, |cx| real(cx, |x| x.less(0)?.select(x.mul(cx.float("alpha", 0.01)?)?, x))),
    one("Mish", 18, |cx| real(cx, |x| x.mul(softplus(x)?.tanh()?))),
    one("PRelu", 7, parametric_relu),
    one("Relu", 6, |cx| cx.input(0)?.max(0)),
    one("Selu", 6, |cx| {
        real(cx, |x| elu(x, cx.float("alpha", 1.673_263_2)?)?.mul(cx.float("gamma", 1.050_701)?))
    }),
    one("Shrink", 9, shrink),
    one("Sigmoid", 6, |cx| real(cx, Value::sigmoid)),
    one("Softplus", 1, |cx| real(cx, softplus)),
    one("Softsign", 1, |cx| real(cx, |x| x.div(x.abs()?.add(1)?))),
    one("SwiGLU", 28, |cx| real(cx, |x| gate(cx, swish(cx, x)?))),
    one("Swish", 24, |cx| real(cx, |x| swish(cx, x))),
    one("ThresholdedRelu", 10, |cx| real(cx, |x| x.greater(cx.float("alpha", 1.0)?)?.select(x, 0))),
];

fn real<'a>(cx: Cx<'a>, f: impl FnOnce(Value<'a>) -> Result<Value<'a>>) -> Result<Value<'a>> {
    float(cx)?.widened(f)
}

fn elu(x: Value, alpha: f32) -> Result<Value> {
    x.less(0)?.select(scaled(x.math(Math::Expm1)?, alpha)?, x)
}

fn celu(cx: Cx) -> Result<Value> {
    let alpha = cx.float("alpha", 1.0)?;
    real(cx, |x| x.max(0)?.add(x.div(alpha)?.math(Math::Expm1)?.mul(alpha)?.min(0)?))
}

fn gelu<'a>(cx: Cx<'a>, x: Value<'a>) -> Result<Value<'a>> {
    let exact = cx.choice("approximate", &["none", "tanh"])? == "none";
    x.math(if exact { Math::Gelu } else { Math::GeluTanh })
}

fn swish<'a>(cx: Cx<'a>, x: Value<'a>) -> Result<Value<'a>> {
    match cx.float("alpha", 1.0)? {
        1.0 => x.math(Math::Silu),
        alpha => x.mul(x.mul(alpha)?.sigmoid()?),
    }
}

fn gate<'a>(cx: Cx<'a>, activated: Value<'a>) -> Result<Value<'a>> {
    activated.mul(cx.input(1)?.widen()?.conform(&activated.shape())?)
}

fn hard_sigmoid(x: Value, alpha: f64, beta: f32) -> Result<Value> {
    x.mul(alpha)?.add(beta)?.clamp(0, 1)
}

/// In a form that does not overflow.
fn softplus(x: Value) -> Result<Value> {
    x.max(0)?.add(x.abs()?.neg()?.exp()?.math(Math::Log1p)?)
}

fn parametric_relu(cx: Cx) -> Result<Value> {
    let [x, slope] = cx.inputs()?;
    x.less(0)?.select(x.mul(slope)?, x)
}

fn shrink(cx: Cx) -> Result<Value> {
    let (bias, lambda) = (cx.float("bias", 0.0)?, cx.float("lambd", 0.5)?);
    as_real(cx.input(0)?, |x| {
        x.less(-lambda)?.select(x.add(bias)?, x.greater(lambda)?.select(x.sub(bias)?, 0)?)
    })
}
