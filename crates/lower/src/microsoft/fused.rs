//! Products, convolutions and activations that ONNX Runtime's graph optimizer fuses.

use pellucid_source::Attribute;

use super::{plus, wide};
use crate::prelude::*;

pub(super) const OPERATORS: &[Operator] = &[
    one("BiasGelu", 1, |cx| gelu(cx, Math::Gelu)),
    one("FastGelu", 1, |cx| gelu(cx, Math::GeluTanh)),
    one("FusedConv", 1, conv),
    one("FusedGemm", 1, gemm),
    one("FusedMatMul", 1, matmul),
    one("Gelu", 1, |cx| rounded(cx, wide(cx, 0)?.math(Math::Gelu)?)),
    one("QuickGelu", 1, |cx| {
        cx.call("Swish", &[cx.input(0)?], &[("alpha", cx.float("alpha", 1.702)?.into())])
    }),
    one("TransposeMatMul", 1, matmul),
];

/// A result in the dtype of the first input.
fn rounded<'a>(cx: Cx<'a>, y: Value<'a>) -> Result<Value<'a>> {
    y.cast(cx.input(0)?.dtype())
}

fn gelu(cx: Cx, form: Math) -> Result<Value> {
    rounded(cx, plus(cx, wide(cx, 0)?, 1)?.math(form)?)
}

/// The activation that the attribute names. One that is given no parameter has its default.
fn activate<'a>(cx: Cx<'a>, x: Value<'a>, parameters: [Option<f32>; 3]) -> Result<Value<'a>> {
    let Some(name) = cx.attr::<&str>("activation")? else { return Ok(x) };
    match (name, parameters) {
        ("Clip", [Some(low), Some(high), _]) => x.clamp(low, high),
        ("ScaledTanh", [Some(alpha), Some(beta), _]) => x.mul(beta)?.tanh()?.mul(alpha),
        ("ParametricSoftplus", [Some(alpha), Some(beta), _]) => {
            cx.call("Softplus", &[x.mul(beta)?], &[])?.mul(alpha)
        }
        (
            "Elu" | "HardSigmoid" | "HardSwish" | "LeakyRelu" | "Relu" | "Selu" | "Sigmoid"
            | "Softplus" | "Softsign" | "Tanh" | "ThresholdedRelu",
            _,
        ) => {
            let named = ["alpha", "beta", "gamma"].into_iter().zip(parameters);
            let attributes =
                named.filter_map(|(name, value)| Some((name, Attribute::from(value?))));
            cx.call(name, &[x], &attributes.collect::<Vec<_>>())
        }
        _ => Err(invalid("an activation with its parameters", (name, parameters))),
    }
}

/// The first two inputs, and the third if there is one.
fn factors_and_bias(cx: Cx<'_>) -> Result<[Option<Value<'_>>; 3]> {
    Ok([Some(wide(cx, 0)?), Some(wide(cx, 1)?), cx.optional(2)?.map(Value::widen).transpose()?])
}

fn conv(cx: Cx) -> Result<Value> {
    let y = plus(cx, cx.delegate("Conv", &factors_and_bias(cx)?)?[0], 3)?;
    let parameters: &[f32] = cx.attr("activation_params")?.unwrap_or_default();
    rounded(cx, activate(cx, y, [0, 1, 2].map(|index| parameters.get(index).copied()))?)
}

fn gemm(cx: Cx) -> Result<Value> {
    let y = cx.delegate("Gemm", &factors_and_bias(cx)?)?[0];
    let parameters =
        [cx.attr("activation_alpha")?, cx.attr("activation_beta")?, cx.attr("activation_gamma")?];
    rounded(cx, activate(cx, y, parameters)?)
}

fn matmul(cx: Cx) -> Result<Value> {
    let operand = |index, batch, matrix| {
        let mut x = wide(cx, index)?;
        if cx.flag(batch, false)? {
            ensure(x.rank() > 2, "a batch axis to transpose", x)?;
            x = x.move_axis(0, -2)?;
        }
        // A vector is its own transpose.
        if cx.flag(matrix, false)? && x.rank() > 1 { x.t() } else { Ok(x) }
    };
    let y = operand(0, "transBatchA", "transA")?.matmul(operand(1, "transBatchB", "transB")?)?;
    let alpha = cx.float("alpha", 1.0)?;
    rounded(cx, if alpha == 1.0 { y } else { y.mul(alpha)? })
}
