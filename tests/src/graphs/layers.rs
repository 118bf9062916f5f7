//! Recipes for the layers of neural networks.

use pellucid::DType;

use super::case::Id;
use super::draw::{Draw, Recipe, step};

pub const RECIPES: &[Recipe] = &[
    matmul,
    matmul,
    matmul,
    gemm,
    conv,
    conv,
    conv,
    wide_conv,
    long_conv,
    pool,
    pool,
    channel_norm,
    last_norm,
    attention,
    integer_matmul,
    quantize,
];

/// The reference is slow, so a layer has at most this many multiplications.
const MOST_WORK: usize = 12_000_000;

pub fn affordable(factors: &[usize]) -> Option<()> {
    (factors.iter().product::<usize>() <= MOST_WORK).then_some(())
}

pub fn matmul(d: &mut Draw, x: Id) -> Option<Id> {
    let x = if matches!(d.tensor(x).dtype(), DType::I32 | DType::I64) { x } else { d.float(x)? };
    let ((dtype, shape), n) = (d.type_of(x), d.size());
    affordable(&[d.tensor(x).len(), n])?;
    let (k, batch) = (*shape.last()?, &shape[..shape.len().saturating_sub(2)]);
    let batch: Vec<_> = batch.iter().map(|&size| d.dice.pick(&[size, size, 1])).collect();
    match d.dice.range(0..=9) {
        0 => step!(d, "MatMul"(x, d.weights(dtype, &[k])?)),
        1 => step!(d, "MatMul"(d.weights(dtype, &[n, shape[shape.len().saturating_sub(2)]])?, x)),
        2 => step!(d, "MatMul"(x, step!(d, "Transpose"(d.weights(dtype, &[n, k])?))?)),
        3 | 4 => step!(d, "MatMul"(x, d.operand(dtype, &[&batch[..], &[k, n]].concat()))),
        _ => step!(d, "MatMul"(x, d.weights(dtype, &[k, n])?)),
    }
}

fn gemm(d: &mut Draw, x: Id) -> Option<Id> {
    let (x, dtype, shape) = d.float_of_rank(x, 2)?;
    let (turn_a, turn_b, n) = (d.dice.chance(0.3), d.dice.flag(), d.size());
    affordable(&[d.tensor(x).len(), n])?;
    let [m, k] = if turn_a { [shape[1], shape[0]] } else { [shape[0], shape[1]] };
    let b = d.weights(dtype, &if turn_b { [n, k] } else { [k, n] })?;
    let c = d.maybe(|d| d.broadcast(dtype, &[m, n]));
    let [alpha, beta] = [(); 2].map(|()| d.dice.pick(&[1.0f32, 1.0, 0.5, -1.5]));
    step!(d, "Gemm"(x, b, c) transA = turn_a, transB = turn_b, alpha = alpha, beta = beta)
}

pub struct Window {
    pub kernel: Vec<i64>,
    pub strides: Vec<i64>,
    pub dilations: Vec<i64>,
    pub pads: Vec<i64>,
}

impl Window {
    pub fn draw(d: &mut Draw, axes: usize) -> Self {
        let square = d.dice.chance(0.6);
        let mut each = |choices: &[i64]| {
            let first = d.dice.pick(choices);
            (0..axes).map(|_| if square { first } else { d.dice.pick(choices) }).collect::<Vec<_>>()
        };
        let (kernel, strides) = (each(&[1, 1, 2, 3, 3, 3, 5]), each(&[1, 1, 1, 2, 2, 3]));
        let dilations = each(&[1, 1, 1, 1, 2]);
        let pad = |size: &i64| if square { size / 2 } else { d.dice.range(0..=size - 1) };
        let pads = kernel.iter().chain(&kernel).map(pad).collect();
        Self { kernel, strides, dilations, pads }
    }

    pub fn weight_shape(&self, first: usize, second: usize) -> Vec<usize> {
        [first, second].into_iter().chain(self.kernel.iter().map(|&size| size as usize)).collect()
    }
}

/// A float with a batch, channels, and mostly two more axes.
pub fn image(d: &mut Draw, x: Id) -> Option<(Id, DType, Vec<usize>)> {
    let rank = d.tensor(x).shape().len();
    let rank = if matches!(rank, 3 | 5) && d.dice.flag() { rank } else { 4 };
    d.float_of_rank(x, rank)
}

pub fn conv(d: &mut Draw, x: Id) -> Option<Id> {
    let (x, dtype, shape) = image(d, x)?;
    let (window, channels) = (Window::draw(d, shape.len() - 2), shape[1]);
    let groups = d.dice.pick(&[1, 1, 1, 2, 3, channels.max(1), channels.max(1)]);
    let groups = if channels % groups == 0 { groups } else { 1 };
    let outputs = if groups == 1 { d.size() } else { groups * d.dice.pick(&[1, 1, 1, 2, 5]) };
    let weights = window.weight_shape(outputs, channels / groups);
    affordable(&[&weights[..], &shape[..1], &shape[2..]].concat())?;
    let weights = d.weights(dtype, &weights)?;
    let bias = if d.dice.flag() { d.weights(dtype, &[outputs]) } else { None };
    let (Window { strides, dilations, pads, .. }, group) = (window, groups as i64);
    if d.dice.chance(0.15) {
        let same = d.dice.word("SAME_UPPER SAME_LOWER VALID");
        return step!(d, "Conv"(x, weights, bias) group = group, strides = strides, auto_pad = same);
    }
    step!(d, "Conv"(x, weights, bias) group = group, strides = strides, dilations = dilations, pads = pads)
}

/// A 3x3 convolution with enough channels for Winograd's algorithm.
fn wide_conv(d: &mut Draw, _: Id) -> Option<Id> {
    (d.large || d.dice.chance(0.3)).then_some(())?;
    let side = if d.large { 26 } else { 9 };
    let [inputs, outputs] = [(); 2].map(|()| d.dice.range(17..=66));
    let shape = [d.dice.range(1..=2), inputs, d.dice.range(3..=side), d.dice.range(3..=side)];
    affordable(&[&shape[..], &[outputs, 9]].concat())?;
    let x = d.data(DType::F32, &shape);
    let (weights, pad) = (d.weights(DType::F32, &[outputs, inputs, 3, 3])?, d.dice.range(0..=2));
    step!(d, "Conv"(d.input(x), weights, d.weights(DType::F32, &[outputs])) pads = [pad; 4])
}

/// A 1-D convolution that is long enough for Winograd's algorithm, or has few outputs.
fn long_conv(d: &mut Draw, _: Id) -> Option<Id> {
    (d.large || d.dice.chance(0.3)).then_some(())?;
    let (inputs, outputs) = (d.dice.range(28..=50), d.dice.pick(&[1, 4, 45, 64]));
    let (taps, dilation) = (d.dice.range(3..=11), d.dice.pick(&[1, 1, 3]));
    let shape = [d.dice.range(1..=2), inputs, d.dice.range(40..=if d.large { 400 } else { 70 })];
    affordable(&[&shape[..], &[outputs, taps]].concat())?;
    let x = d.data(DType::F32, &shape);
    let (weights, pad) = (d.weights(DType::F32, &[outputs, inputs, taps])?, d.dice.range(0..=9));
    step!(d, "Conv"(d.input(x), weights, d.weights(DType::F32, &[outputs]))
        pads = [pad; 2], dilations = [dilation])
}

fn pool(d: &mut Draw, x: Id) -> Option<Id> {
    let (x, _, shape) = image(d, x)?;
    let Window { mut kernel, mut strides, dilations, mut pads } = Window::draw(d, shape.len() - 2);
    let mut ceil = d.dice.chance(0.3);
    // A window that is mostly padding.
    if !d.large && d.dice.chance(0.2) {
        let (axis, size) = (d.dice.index(kernel.len())?, d.dice.range(17..=70));
        (kernel[axis], strides[axis], ceil) = (size, d.dice.pick(&[1, 7, size]), d.dice.flag());
        (pads[axis], pads[kernel.len() + axis]) = (d.dice.range(0..=size - 1), size / 2);
    }
    if d.dice.chance(0.15) {
        let (op, padding) = (d.dice.word("MaxPool AveragePool"), d.dice.word("SAME_LOWER VALID"));
        return step!(d, op(x) kernel_shape = kernel, strides = strides, auto_pad = padding, ceil_mode = ceil);
    }
    match d
        .dice
        .word("MaxPool MaxPool AveragePool LpPool GlobalAveragePool GlobalMaxPool GlobalLpPool")
    {
        "MaxPool" => step!(d, "MaxPool"[d.dice.pick(&[1, 1, 1, 2])](x)
            kernel_shape = kernel, strides = strides, dilations = dilations, pads = pads, ceil_mode = ceil),
        "AveragePool" => step!(d, "AveragePool"(x) kernel_shape = kernel, strides = strides,
            pads = pads, ceil_mode = ceil, count_include_pad = d.dice.flag()),
        "LpPool" => step!(d, "LpPool"(x) kernel_shape = kernel, strides = strides, pads = pads),
        op => step!(d, op(x)),
    }
}

pub fn batch_norm(d: &mut Draw, x: Id) -> Option<Id> {
    let (dtype, shape) = d.type_of(x);
    let channels = [*shape.get(1)?];
    let [scale, bias, mean] = [(); 3].map(|()| d.weights(dtype, &channels));
    step!(d, "BatchNormalization"(x, scale?, bias?, mean?, d.positive(dtype, &channels)))
}

fn channel_norm(d: &mut Draw, x: Id) -> Option<Id> {
    let (x, dtype, shape) = image(d, x)?;
    let [scale, bias] = [(); 2].map(|()| d.weights(dtype, &shape[1..2]));
    match d.dice.range(0..=4) {
        0 => step!(d, "InstanceNormalization"(x, scale?, bias?)),
        1 => step!(d, "GroupNormalization"(x, scale?, bias?) num_groups = d.dice.range(1..=3)),
        2 => step!(d, "LRN"(x) size = d.dice.range(1..=5)),
        _ => batch_norm(d, x),
    }
}

fn last_norm(d: &mut Draw, x: Id) -> Option<Id> {
    let x = d.float(x)?;
    let (dtype, shape) = d.type_of(x);
    let (axis, _) = d.axis(shape.len())?;
    let axis = if d.dice.flag() { shape.len() - 1 } else { axis };
    let [scale, bias] = [(); 2].map(|()| d.weights(dtype, &shape[axis..]));
    match d.dice.pick(&[0, 1, 1, 3]) {
        0 => step!(d, "RMSNormalization"(x, scale?) axis = axis as i64),
        count => step!(d, "LayerNormalization"[count](x, scale?, bias) axis = axis as i64),
    }
}

fn attention(d: &mut Draw, x: Id) -> Option<Id> {
    let (q, dtype, shape) = d.float_of_rank(x, 4)?;
    let [batch, heads, queries, size] = shape[..] else { return None };
    let shared = d.dice.pick(&[heads, heads, 1, heads.div_ceil(2)]);
    let (new, width) = (d.size(), d.size().min(70));
    let past = d.dice.chance(0.3).then(|| d.size());
    let keys = new + past.unwrap_or(0);
    affordable(&[batch, heads, queries, keys, (size + width).max(40)])?;
    let mut cache = |len, size| d.operand(dtype, &[batch, shared, len, size]);
    let (k, v) = (cache(new, size), cache(new, width));
    let (old_k, old_v) = past.map(|len| (cache(len, size), cache(len, width))).unzip();
    let mask_type = d.dice.pick(&[dtype, DType::Bool]);
    let mask = d.maybe(|d| d.operand(mask_type, &[queries, keys]));
    step!(d, "Attention"[if past.is_some() { 3 } else { 1 }](q, k, v, mask, old_k, old_v)
        is_causal = d.dice.chance(0.3), softcap = d.dice.pick(&[0.0f32, 0.0, 0.0, 3.0]))
}

pub fn byte_type(d: &mut Draw) -> DType {
    d.dice.pick(&[DType::U8, DType::I8])
}

/// A product of bytes, as dynamic and static quantizers write it.
fn integer_matmul(d: &mut Draw, x: Id) -> Option<Id> {
    let x = d.cast(x, DType::F32)?;
    let (k, n) = (*d.tensor(x).shape().last()?, d.size());
    affordable(&[d.tensor(x).len(), n, 8])?;
    let (a_type, b_type) = (byte_type(d), byte_type(d));
    let (a, a_scale, a_zero) = if d.dice.flag() {
        step!(d, "DynamicQuantizeLinear"[3](x)).map(|a| (a, a + 1, a + 2))?
    } else {
        let (scale, zero) = (d.number(DType::F32, 0.013), d.operand(a_type, &[]));
        (step!(d, "QuantizeLinear"(x, scale, zero))?, scale, zero)
    };
    let columns = d.dice.pick(&[vec![], vec![n]]);
    let (b, b_zero) = (d.weights(b_type, &[k, n])?, d.weights(b_type, &columns)?);
    let b_scale = d.positive(DType::F32, &columns);
    if d.dice.chance(0.3) {
        let (scale, zero) = (d.number(DType::F32, 7.0), d.operand(d.tensor(a).dtype(), &[]));
        return step!(d, "QLinearMatMul"(a, a_scale, a_zero, b, b_scale, b_zero, scale, zero));
    }
    let sums = step!(d, "MatMulInteger"(a, b, d.maybe(|_| a_zero), d.maybe(|_| b_zero)))?;
    step!(d, "Mul"(d.float(sums)?, step!(d, "Mul"(a_scale, b_scale))?))
}

fn quantize(d: &mut Draw, x: Id) -> Option<Id> {
    let (x, dtype) = (d.cast(x, DType::F32)?, byte_type(d));
    let (_, shape) = d.type_of(x);
    let (axis, written) = d.axis(shape.len())?;
    let along = d.dice.pick(&[vec![], vec![shape[axis]]]);
    let (scale, zero) = (d.positive(DType::F32, &along), d.weights(dtype, &along)?);
    let levels = step!(d, "QuantizeLinear"(x, scale, zero) axis = written)?;
    step!(d, "DequantizeLinear"(levels, scale, zero) axis = written)
}
