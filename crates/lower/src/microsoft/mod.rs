//! The domain `com.microsoft`: what ONNX Runtime's quantizers and optimizers write.

mod blocks;
mod decoder;
mod encoder;
mod fused;
mod quantized;

use crate::prelude::*;

pub(crate) const OPERATORS: &[&[Operator]] = &[
    blocks::OPERATORS,
    decoder::OPERATORS,
    encoder::OPERATORS,
    fused::OPERATORS,
    quantized::OPERATORS,
];

/// An input of floats, in f32 if they have 16 bits.
fn wide(cx: Cx, index: usize) -> Result<Value> {
    let x = cx.input(index)?;
    ensure(x.dtype().is_float(), &format!("floats as input {index}"), x)?;
    x.widen()
}

/// `x`, plus the input `index` if there is one.
fn plus<'a>(cx: Cx<'a>, x: Value<'a>, index: usize) -> Result<Value<'a>> {
    match cx.optional(index)? {
        Some(addend) => x.add(addend.widen()?.broadcastable(&x.shape())?),
        None => Ok(x),
    }
}

/// `(a - a_zero) (b - b_zero) * scale` of 8-bit matrices. A zero point may be left out.
fn scaled_product<'a>(
    cx: Cx<'a>,
    [a, b]: [Value<'a>; 2],
    [a_zero, b_zero]: [Option<Value<'a>>; 2],
    scale: Value<'a>,
) -> Result<Value<'a>> {
    let sums = cx.call("MatMulInteger", &[Some(a), Some(b), a_zero, b_zero], &[])?;
    let scale = if scale.volume() == Dim::ONE { scale.item()? } else { scale };
    sums.cast(DType::F32)?.mul(scale.broadcastable(&sums.shape())?)
}
