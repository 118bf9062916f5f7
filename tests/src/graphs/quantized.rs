//! Recipes for what quantizers write, in the quantize-dequantize form and as operators.

use pellucid::DType;

use super::case::Id;
use super::draw::{Draw, Recipe, step};
use super::layers::{Window, affordable, image};

pub const RECIPES: &[Recipe] = &[conv, conv, conv, conv_operator, matmul, activation];

/// The levels of a tensor or of weights, their scales and their zero points.
type Quantized = [Id; 3];

fn bytes(d: &mut Draw, dtype: DType, shape: &[usize]) -> Id {
    let range = if dtype == DType::U8 { 0.0..=255.0 } else { -128.0..=127.0 };
    let tensor = d.dice.uniform(dtype, shape, range);
    d.constant(tensor)
}

/// A scale and a zero point.
fn parameters(d: &mut Draw) -> [Id; 2] {
    let (scale, dtype) =
        (d.dice.pick(&[0.013, 0.05, 0.125, 0.9]), d.dice.pick(&[DType::U8, DType::I8]));
    let zero = if d.dice.flag() { bytes(d, dtype, &[]) } else { d.number(dtype, 0.0) };
    [d.number(DType::F32, scale), zero]
}

fn quantize_by(d: &mut Draw, x: Id, [scale, zero]: [Id; 2]) -> Option<Quantized> {
    let x = d.cast(x, DType::F32)?;
    Some([step!(d, "QuantizeLinear"(x, scale, zero))?, scale, zero])
}

fn quantize(d: &mut Draw, x: Id) -> Option<Quantized> {
    let parameters = parameters(d);
    quantize_by(d, x, parameters)
}

fn dequantize(d: &mut Draw, [levels, scale, zero]: Quantized, axis: i64) -> Option<Id> {
    step!(d, "DequantizeLinear"(levels, scale, zero) axis = axis)
}

/// With one scale, or one for each index of `axis`.
fn weights(d: &mut Draw, shape: &[usize], axis: usize) -> Quantized {
    let dtype = d.dice.pick(&[DType::I8, DType::I8, DType::U8]);
    let each = if d.dice.flag() { &shape[axis..=axis] } else { &[] };
    let scales = d.dice.uniform(DType::F32, each, 0.001..=0.01);
    let none = d.dice.uniform(dtype, each, 0.0..=0.0);
    let zeros = if d.dice.flag() { bytes(d, dtype, each) } else { d.constant(none) };
    [bytes(d, dtype, shape), d.constant(scales), zeros]
}

/// A quantized image, the weights of a convolution of it, and its window and groups.
fn layer(d: &mut Draw, x: Id) -> Option<(Quantized, Quantized, Window, i64)> {
    let (x, _, shape) = image(d, x)?;
    let (window, channels) = (Window::draw(d, shape.len() - 2), shape[1]);
    let groups = d.dice.pick(&[1, 1, 2, channels.max(1)]);
    let groups = if channels % groups == 0 { groups } else { 1 };
    let outputs = groups * if groups == channels { 1 } else { d.dice.pick(&[1, 8, 19, 40]) };
    let filters = window.weight_shape(outputs, channels / groups);
    affordable(&[&filters[..], &shape[..1], &shape[2..]].concat())?;
    Some((quantize(d, x)?, weights(d, &filters, 0), window, groups as i64))
}

/// A convolution, and perhaps an activation, a pool and a residual, each between quantizers.
fn conv(d: &mut Draw, x: Id) -> Option<Id> {
    let (x, weights, Window { strides, dilations, pads, .. }, groups) = layer(d, x)?;
    let (x, weights) = (dequantize(d, x, 1)?, dequantize(d, weights, 0)?);
    let channels = d.tensor(weights).shape()[0];
    let bias = d.dice.uniform(DType::F32, &[channels], -2.0..=2.0);
    let bias = d.maybe(|d| d.constant(bias));
    let mut y = step!(d, "Conv"(x, weights, bias) strides = strides, dilations = dilations, pads = pads, group = groups)?;
    match d.dice.range(0..=4) {
        0 => return Some(y),
        1 => y = step!(d, "Relu"(y))?,
        2 => y = step!(d, "Clip"(y, d.number(DType::F32, -1.0), d.number(DType::F32, 6.0)))?,
        _ => {}
    }
    let mut levels = quantize(d, y)?;
    if d.dice.flag() {
        levels = activated(d, levels)?;
    }
    if d.dice.flag() {
        let (Window { kernel, strides, pads, .. }, y) =
            (Window::draw(d, d.tensor(y).shape().len() - 2), dequantize(d, levels, 1)?);
        let pooled = step!(d, "MaxPool"(y) kernel_shape = kernel, strides = strides, pads = pads)?;
        levels = quantize_by(d, pooled, [levels[1], levels[2]])?;
    }
    if d.dice.flag() {
        let shape = d.tensor(levels[0]).shape().to_vec();
        let skip = d.operand(DType::F32, &shape);
        let skip = quantize(d, skip)?;
        let sum = step!(d, "Add"(dequantize(d, levels, 1)?, dequantize(d, skip, 1)?))?;
        levels = quantize(d, sum)?;
    }
    dequantize(d, levels, 1)
}

/// A function of the levels, perhaps as a gate on them, and perhaps joined to them.
fn activated(d: &mut Draw, x: Quantized) -> Option<Quantized> {
    let x = dequantize(d, x, 0)?;
    let y = match d.dice.range(0..=2) {
        0 => step!(d, "Sigmoid"(x))?,
        1 => step!(d, "Tanh"(x))?,
        _ => step!(d, "HardSwish"(x))?,
    };
    let mut levels = quantize(d, y)?;
    if d.dice.flag() {
        let gated = step!(d, "Mul"(x, dequantize(d, levels, 0)?))?;
        levels = quantize(d, gated)?;
    }
    if d.dice.flag() {
        let axis = i64::from(d.tensor(x).shape().len() > 1);
        let both = step!(d, "Concat"(x, dequantize(d, levels, 0)?) axis = axis)?;
        levels = quantize(d, both)?;
    }
    Some(levels)
}

fn activation(d: &mut Draw, x: Id) -> Option<Id> {
    let x = quantize(d, x)?;
    let y = activated(d, x)?;
    dequantize(d, y, 0)
}

fn conv_operator(d: &mut Draw, x: Id) -> Option<Id> {
    let ([x, x_scale, x_zero], [w, w_scale, w_zero], window, groups) = layer(d, x)?;
    let (Window { strides, dilations, pads, .. }, [scale, zero]) = (window, parameters(d));
    if d.dice.flag() {
        return step!(d, "ConvInteger"(x, w, x_zero, w_zero) strides = strides, dilations = dilations, pads = pads, group = groups);
    }
    let bias = d.dice.uniform(DType::I32, &d.case.values[w].tensor.shape()[..1], -900.0..=900.0);
    let bias = d.maybe(|d| d.constant(bias));
    step!(d, "QLinearConv"(x, x_scale, x_zero, w, w_scale, w_zero, scale, zero, bias) strides = strides, dilations = dilations, pads = pads, group = groups)
}

fn matmul(d: &mut Draw, x: Id) -> Option<Id> {
    let (k, n, transposed) = (*d.tensor(x).shape().last()?, d.size(), d.dice.flag());
    affordable(&[d.tensor(x).len(), n])?;
    let (x, axis) = (quantize(d, x)?, usize::from(!transposed));
    let weights = weights(d, &if transposed { [n, k] } else { [k, n] }, axis);
    let weights = dequantize(d, weights, axis as i64)?;
    let weights = if transposed { step!(d, "Transpose"(weights))? } else { weights };
    step!(d, "MatMul"(dequantize(d, x, 0)?, weights))
}
