//! What ONNX Runtime's quantizers write.

use pellucid_tensor::{DType, Tensor};

use super::{add_input, picked, scaled_product};
use crate::call::Call;
use crate::error::{Result, ensure, invalid};
use crate::layout::size;
use crate::number::tensor;
use crate::operators::matmul::Dense;
use crate::operators::quantize::quantized;
use crate::operators::recurrent::{QUANTIZED_LSTM, quantized_lstm};
use crate::operators::{ANY, Operator, many, one};

const AVERAGE: &str =
    "auto_pad ceil_mode channels_last count_include_pad kernel_shape pads strides";
const CONV: &str = "auto_pad channels_last dilations group kernel_shape pads strides";
const MAX: &str = "auto_pad ceil_mode dilations kernel_shape pads strides";

pub const OPERATORS: &[Operator] = &[
    many("DequantizeLinear", 3, "axis", |c| c.delegate("DequantizeLinear", c.inputs)),
    many("DynamicQuantizeLSTM", 12, QUANTIZED_LSTM, quantized_lstm),
    one("DynamicQuantizeMatMul", 5, "", dynamic_matmul),
    one("MatMulBnb4", 3, "K N block_size quant_type training_mode transB", bitsandbytes_matmul),
    one("MatMulIntegerToFloat", 7, "", matmul_to_float),
    one("NhwcMaxPool", 1, MAX, |c| on_images(c, "MaxPool", c.inputs.to_vec(), true)),
    one("QGemm", 9, "alpha transA transB", gemm),
    one("QLinearAdd", 8, "", |c| in_floats(c, "Add", &[0, 3], 6)),
    one("QLinearAveragePool", 5, AVERAGE, |c| in_floats(c, "AveragePool", &[0], 3)),
    one("QLinearConcat", ANY, "axis", |c| {
        in_floats(c, "Concat", &(2..c.inputs.len().max(3)).step_by(3).collect::<Vec<_>>(), 0)
    }),
    one("QLinearConv", 9, CONV, |c| {
        on_images(c, "QLinearConv", c.inputs.to_vec(), c.flag("channels_last", false)?)
    }),
    one("QLinearGlobalAveragePool", 5, "channels_last", |c| {
        in_floats(c, "GlobalAveragePool", &[0], 3)
    }),
    one("QLinearLeakyRelu", 5, "alpha", |c| in_floats(c, "LeakyRelu", &[0], 3)),
    one("QLinearMul", 8, "", |c| in_floats(c, "Mul", &[0, 3], 6)),
    one("QLinearSigmoid", 5, "", |c| in_floats(c, "Sigmoid", &[0], 3)),
    one("QLinearSoftmax", 5, "axis opset", softmax),
    one("QLinearWhere", 9, "", select),
    many("QuantizeLinear", 3, "axis", |c| c.delegate("QuantizeLinear", c.inputs)),
];

/// The real values of an input that is followed by its one scale and its zero point.
fn real(call: &Call, index: usize) -> Result<Tensor> {
    call.scalar::<f64>(index + 1)?;
    call.scalar_or::<f64>(index + 2, 0.0)?;
    call.apply("DequantizeLinear", &picked(call, [index, index + 1, index + 2]), &[])
}

/// `y` by the input `scale` and the zero point after it, or else in the dtype of the input `like`.
fn levels(call: &Call, y: Tensor, scale: usize, like: usize) -> Result<Tensor> {
    call.scalar::<f64>(scale)?;
    let dtype = call.optional(scale + 1).unwrap_or(call.input(like)?).dtype();
    let zero = tensor(dtype, &[], &[call.scalar_or::<i128>(scale + 1, 0)?])?;
    call.apply("QuantizeLinear", &[Some(y), call.optional(scale).cloned(), Some(zero)], &[])
}

/// `op` of inputs whose first is a batch of images.
fn on_images(
    call: &Call,
    op: &str,
    mut inputs: Vec<Option<Tensor>>,
    channels_last: bool,
) -> Result<Tensor> {
    if !channels_last {
        return Ok(call.delegate(op, &inputs)?.swap_remove(0));
    }
    let images = inputs.first().and_then(Option::as_ref).filter(|x| x.shape().len() > 2);
    let images = images.ok_or_else(|| invalid!("expected images as input 0, found none"))?;
    let last = images.shape().len() - 1;
    inputs[0] = Some(call.move_axis(images, last, 1)?);
    call.move_axis(&call.delegate(op, &inputs)?[0], 1, last)
}

/// `op` of the real values of some inputs, quantized by the input `scale`.
fn in_floats(call: &Call, op: &str, operands: &[usize], scale: usize) -> Result<Tensor> {
    let inputs =
        operands.iter().map(|&index| real(call, index).map(Some)).collect::<Result<_>>()?;
    levels(
        call,
        on_images(call, op, inputs, call.flag("channels_last", false)?)?,
        scale,
        operands[0],
    )
}

fn softmax(call: &Call) -> Result<Tensor> {
    let x = real(call, 0)?;
    let axis = call.axis(-1, &x)?;
    let mut shape = x.shape().to_vec();
    if call.int("opset", 13)? < 13 {
        let len = shape.drain(axis..).product();
        shape.push(len);
    }
    let y =
        call.apply("Softmax", &[Some(x.reshape(&shape)?)], &[("axis", (axis as i64).into())])?;
    levels(call, y.reshape(x.shape())?, 3, 0)
}

fn select(call: &Call) -> Result<Tensor> {
    let inputs = [call.input(0)?.clone(), real(call, 1)?, real(call, 4)?].map(Some);
    levels(call, call.apply("Where", &inputs, &[])?, 7, 1)
}

fn gemm(call: &Call) -> Result<Tensor> {
    let matrix = |index, transposed| -> Result<_> {
        call.dims::<2>(index)?;
        Ok(Some(call.move_axis(call.input(index)?, call.flag(transposed, false)?.into(), 0)?))
    };
    let [a_zero, b_zero] = picked(call, [2, 5]);
    let operands = [matrix(0, "transA")?, matrix(3, "transB")?, a_zero, b_zero];
    let mut y = Dense::read(call, &call.apply("MatMulInteger", &operands, &[])?)?;
    add_input(call, &mut y, 6)?;
    // The factor is made in f32, since its last bit can move a result by a whole step.
    let a_scale = (call.float("alpha", 1.0)? * call.scalar::<f64>(1)?) as f32;
    let y_scale = call.scalar_or::<f64>(7, 1.0)? as f32;
    let b_scales = call.read_broadcast::<f64>(call.float_input(4)?, &y.shape)?;
    for (sum, b_scale) in y.values.iter_mut().zip(b_scales) {
        *sum = f64::from(*sum as f32 * (a_scale * b_scale as f32 / y_scale));
    }
    if call.optional(7).is_none() {
        return tensor(DType::F32, &y.shape, &y.values);
    }
    let zeros = call.filled(&y.shape, call.scalar(8)?)?;
    quantized(call.input(8)?.dtype(), &y.shape, y.values, &zeros)
}

fn dynamic_matmul(call: &Call) -> Result<Tensor> {
    let a = call.delegate("DynamicQuantizeLinear", &picked(call, [0]))?;
    let [b, b_zero] = picked(call, [1, 3]);
    let operands = [Some(a[0].clone()), b, Some(a[2].clone()), b_zero];
    let mut y = scaled_product(call, &operands, [&a[1], call.input_of(2, DType::F32)?])?;
    add_input(call, &mut y, 4)?;
    tensor(DType::F32, &y.shape, &y.values)
}

fn matmul_to_float(call: &Call) -> Result<Tensor> {
    let scales = [call.float_input(2)?, call.float_input(3)?];
    let mut y = scaled_product(call, &picked(call, [0, 1, 4, 5]), scales)?;
    add_input(call, &mut y, 6)?;
    tensor(scales[0].dtype(), &y.shape, &y.values)
}

/// A code of bitsandbytes' FP4: a sign, two bits that choose a pair of levels, and one more.
fn fp4(code: u8) -> f64 {
    let pair = [[0.0, 1.0 / 192.0], [2.0 / 3.0, 1.0], [1.0 / 3.0, 0.5], [1.0 / 6.0, 0.25]];
    let magnitude = pair[usize::from(code >> 1 & 3)][usize::from(code & 1)];
    if code < 8 { magnitude } else { -magnitude }
}

fn nf4(code: u8) -> f64 {
    let below = [0.091050036, 0.18477343, 0.28444138, 0.3949175, 0.52507305, 0.6961928, 1.0];
    let above =
        [0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1.0];
    match usize::from(code) {
        code @ ..7 => -below[6 - code],
        7 => 0.0,
        code => above[code - 8],
    }
}

fn bitsandbytes_matmul(call: &Call) -> Result<Tensor> {
    ensure!(call.flag("transB", true)?, "expected transB to be 1, found 0");
    let level = match call.required_int("quant_type")? {
        0 => fp4,
        1 => nf4,
        other => return Err(invalid!("expected quant_type to be 0 or 1, found {other}")),
    };
    let (rows, columns) = (size(call.required_int("K")?)?, size(call.required_int("N")?)?);
    let (len, block) = (call.fit(&[rows, columns], 1)?, call.positive("block_size", None)?);
    let (bytes, scales) =
        (call.input_of(1, DType::U8)?.bytes(), call.floats(call.float_input(2)?)?);
    let (expected, found) = ([len.div_ceil(2), len.div_ceil(block)], [bytes.len(), scales.len()]);
    ensure!(found == expected, "expected {expected:?} bytes and scales, found {found:?}");
    let values = call.tabulate(&[rows, columns], |at| {
        let stored = at % columns * rows + at / columns;
        let byte = bytes[stored / 2];
        level(if stored % 2 == 0 { byte >> 4 } else { byte & 15 }) * scales[stored / block]
    })?;
    let x = call.float_input(0)?;
    let y = Dense::read(call, x)?.product(call, &Dense { shape: vec![rows, columns], values })?;
    tensor(x.dtype(), &y.shape, &y.values)
}
