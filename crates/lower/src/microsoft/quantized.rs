//! What ONNX Runtime's quantizers write. Most dequantize, compute in floats and quantize, which
//! are the steps that the passes find in a model of the quantize-dequantize form.

use super::{plus, scaled_product, wide};
use crate::prelude::*;

pub(super) const OPERATORS: &[Operator] = &[
    one("DequantizeLinear", 1, |cx| same(cx, "DequantizeLinear")),
    many("DynamicQuantizeLSTM", 1, crate::nn::quantized_lstm),
    one("DynamicQuantizeMatMul", 1, dynamic_matmul),
    one("MatMulBnb4", 1, bitsandbytes_matmul),
    one("MatMulIntegerToFloat", 1, matmul_to_float),
    one("NhwcMaxPool", 1, |cx| {
        cx.delegate("MaxPool", &[cx.input(0)?.move_axis(-1, 1)?])?[0].move_axis(1, -1)
    }),
    one("QGemm", 1, gemm),
    one("QLinearAdd", 1, |cx| binary(cx, Func::Add)),
    one("QLinearAveragePool", 1, |cx| pool(cx, "AveragePool")),
    one("QLinearConcat", 1, concat),
    one("QLinearConv", 1, conv),
    one("QLinearGlobalAveragePool", 1, |cx| pool(cx, "GlobalAveragePool")),
    one("QLinearLeakyRelu", 1, |cx| unary(cx, |x| Ok(cx.delegate("LeakyRelu", &[x])?[0]))),
    one("QLinearMul", 1, |cx| binary(cx, Func::Mul)),
    one("QLinearSigmoid", 1, |cx| unary(cx, Value::sigmoid)),
    one("QLinearSoftmax", 1, |cx| unary(cx, |x| softmax(cx, x))),
    one("QLinearWhere", 1, select),
    one("QuantizeLinear", 1, |cx| same(cx, "QuantizeLinear")),
];

fn same<'a>(cx: Cx<'a>, op: &str) -> Result<Value<'a>> {
    Ok(cx.delegate(op, &[Some(cx.input(0)?), Some(cx.input(1)?), cx.optional(2)?])?[0])
}

/// An input that is followed by its one scale and its zero point.
fn dequantize(cx: Cx, index: usize) -> Result<Value> {
    let (scale, zero) = (cx.input(index + 1)?.item()?, cx.optional(index + 2)?);
    let operands = [Some(cx.input(index)?), Some(scale), zero.map(Value::item).transpose()?];
    cx.call("DequantizeLinear", &operands, &[])
}

/// Quantizes by the input `scale` and the zero point after it, to the dtype of the input `like`.
fn quantize<'a>(cx: Cx<'a>, y: Value<'a>, scale: usize, like: usize) -> Result<Value<'a>> {
    let zero = match cx.optional(scale + 1)? {
        Some(zero) => zero.item()?,
        None => cx.scalar(cx.input(like)?.dtype(), 0)?,
    };
    cx.call("QuantizeLinear", &[y, cx.input(scale)?.item()?, zero], &[])
}

fn unary<'a>(cx: Cx<'a>, f: impl FnOnce(Value<'a>) -> Result<Value<'a>>) -> Result<Value<'a>> {
    quantize(cx, f(dequantize(cx, 0)?)?, 3, 0)
}

fn binary(cx: Cx, func: Func) -> Result<Value> {
    quantize(cx, dequantize(cx, 0)?.binary(func, dequantize(cx, 3)?)?, 6, 0)
}

/// Applies a function of images with their channels first, wherever the node has them.
fn by_channel<'a>(
    cx: Cx<'a>,
    x: Value<'a>,
    f: impl FnOnce(Value<'a>) -> Result<Value<'a>>,
) -> Result<Value<'a>> {
    match cx.flag("channels_last", false)? {
        true => f(x.move_axis(-1, 1)?)?.move_axis(1, -1),
        false => f(x),
    }
}

fn pool<'a>(cx: Cx<'a>, op: &str) -> Result<Value<'a>> {
    unary(cx, |x| by_channel(cx, x, |x| Ok(cx.delegate(op, &[x])?[0])))
}

fn conv(cx: Cx) -> Result<Value> {
    let mut operands = (0..9).map(|index| cx.optional(index)).collect::<Result<Vec<_>>>()?;
    by_channel(cx, cx.input(0)?, |x| {
        operands[0] = Some(x);
        Ok(cx.delegate("QLinearConv", &operands)?[0])
    })
}

/// Before opset 13, Softmax takes all the axes from `axis` on as one.
fn softmax<'a>(cx: Cx<'a>, x: Value<'a>) -> Result<Value<'a>> {
    let axis = x.axis(cx.int("axis", -1)?)?;
    match cx.int("opset", 13)? {
        ..13 => x.merge_axes(axis..x.rank())?.softmax(axis)?.reshape(&x.shape()),
        _ => x.softmax(axis),
    }
}

fn concat(cx: Cx) -> Result<Value> {
    let parts = (2..cx.node.inputs.len()).step_by(3).map(|index| dequantize(cx, index));
    let y = cx.concat(&parts.collect::<Result<Vec<_>>>()?, cx.required::<i64>("axis")?)?;
    quantize(cx, y, 0, 2)
}

fn select(cx: Cx) -> Result<Value> {
    quantize(cx, cx.input(0)?.select(dequantize(cx, 1)?, dequantize(cx, 4)?)?, 7, 1)
}

/// The bias is added to the exact sums, so this is no Gemm of floats.
fn gemm(cx: Cx) -> Result<Value> {
    let operand = |index, transposed| {
        let x = cx.input(index)?;
        x.shape_n::<2>()?;
        if cx.flag(transposed, false)? { x.t() } else { Ok(x) }
    };
    let (a, b) = (operand(0, "transA")?, operand(3, "transB")?);
    let operands = [Some(a), Some(b), cx.optional(2)?, cx.optional(5)?];
    let sums = plus(cx, cx.call("MatMulInteger", &operands, &[])?, 6)?;
    let mut scale = cx.input(1)?.item()?.mul(cx.float("alpha", 1.0)?)?.mul(cx.input(4)?)?;
    scale = scale.broadcastable(&sums.shape())?;
    match cx.optional(7)? {
        Some(y_scale) => {
            let steps = sums.cast(DType::F32)?.mul(scale.div(y_scale.item()?)?)?;
            let zero = cx.input(8)?.item()?;
            crate::nn::to_levels(steps, Some(zero), zero.dtype())
        }
        None => sums.cast(DType::F32)?.mul(scale),
    }
}

fn dynamic_matmul(cx: Cx) -> Result<Value> {
    let a = cx.delegate("DynamicQuantizeLinear", &[cx.input(0)?])?;
    let (zeros, scale) = ([Some(a[2]), cx.optional(3)?], a[1].mul(cx.input(2)?)?);
    plus(cx, scaled_product(cx, [a[0], cx.input(1)?], zeros, scale)?, 4)
}

fn matmul_to_float(cx: Cx) -> Result<Value> {
    let (zeros, scale) = ([cx.optional(4)?, cx.optional(5)?], wide(cx, 2)?.mul(wide(cx, 3)?)?);
    plus(cx, scaled_product(cx, cx.inputs()?, zeros, scale)?, 6)?.cast(cx.input(2)?.dtype())
}

/// The magnitudes of bitsandbytes' FP4, in twelfths. The fourth bit is the sign.
const FP4: [f32; 8] = [0.0, 0.0625, 8.0, 12.0, 4.0, 6.0, 2.0, 3.0];

/// The levels of NormalFloat 4, which are quantiles of the normal distribution.
#[rustfmt::skip]
const NF4: [f32; 16] = [
    -1.0, -0.696_192_8, -0.525_073_05, -0.394_917_5, -0.284_441_38, -0.184_773_43, -0.091_050_036,
    0.0, 0.079_580_3, 0.160_930_2, 0.246_112_3, 0.337_915_24, 0.440_709_83, 0.562_617, 0.722_956_84,
    1.0,
];

/// Weights `[N, K]` of 4 bits, the high half of a byte first, with a scale for each block.
fn bitsandbytes_matmul(cx: Cx) -> Result<Value> {
    cx.accept(&["training_mode"]);
    ensure(cx.flag("transB", true)?, "attribute \"transB\" to be 1", 0)?;
    let levels: Vec<f32> = match cx.required::<i64>("quant_type")? {
        0 => FP4.into_iter().chain(FP4.map(|x| -x)).map(|x| x / 12.0).collect(),
        1 => NF4.into(),
        other => return Err(invalid("attribute \"quant_type\" to be 0 or 1", other)),
    };
    let size = |name| cx.required::<usize>(name).map(Dim::from);
    let (shape, block) = ([size("N")?, size("K")?], size("block_size")?);
    ensure(block != Dim::ZERO, "attribute \"block_size\" to be positive", 0)?;
    let (len, bytes) = (volume(&shape), cx.input(1)?.flatten()?);
    ensure(bytes.dtype() == DType::U8, "bytes as the weights", bytes)?;
    let codes = cx.stack(&[bytes.binary(Func::ShiftRight, 4)?, bytes.and(15)?], 1)?;
    let codes = codes.flatten()?.slice(0, 0, &len)?.cast(DType::I32)?;
    let blocks = len.div_ceil(&block);
    let scales = wide(cx, 2)?.reshape(&[blocks.clone(), Dim::ONE])?.expand(&[blocks, block])?;
    let levels = cx.constant(Tensor::vector(levels))?.cast(scales.dtype())?;
    let weights = levels.gather(0, codes)?.mul(scales.flatten()?.slice(0, 0, len)?)?;
    wide(cx, 0)?.matmul(weights.reshape(&shape)?.t()?)?.cast(cx.input(0)?.dtype())
}
