//! Recipes for the long tail of compiled operators.

use pellucid::{DType, Tensor};

use super::case::Id;
use super::draw::{Draw, Recipe, step};
use super::layers::{Window, byte_type, image};
use crate::dice::filled;

pub const RECIPES: &[Recipe] = &[
    conv_transpose,
    integer_conv,
    resize,
    resize,
    blocks,
    einsum,
    recurrent,
    rotary,
    one_hot,
    loss,
    sample,
    gated,
    crop,
];

fn small(d: &Draw, x: Id) -> Option<()> {
    (d.tensor(x).len() <= 5000).then_some(())
}

fn conv_transpose(d: &mut Draw, x: Id) -> Option<Id> {
    let (x, dtype, shape) = image(d, x)?;
    small(d, x)?;
    let (window, outputs) = (Window::draw(d, shape.len() - 2), d.dice.range(1..=5));
    let group = d.dice.pick(&[1, 1, 2]);
    let weights = d.weights(dtype, &window.weight_shape(shape[1], outputs))?;
    let bias = d.maybe(|d| d.operand(dtype, &[outputs * group]));
    let Window { strides, dilations, pads, .. } = window;
    step!(d, "ConvTranspose"(x, weights, bias)
        group = group as i64, strides = strides, dilations = dilations, pads = pads)
}

fn integer_conv(d: &mut Draw, x: Id) -> Option<Id> {
    let ((x, _, shape), dtype, outputs) = (image(d, x)?, byte_type(d), d.dice.range(1..=9));
    small(d, x)?;
    let (x, window) = (d.operand(dtype, &shape), Window::draw(d, shape.len() - 2));
    let w = d.weights(dtype, &window.weight_shape(outputs, shape[1]))?;
    let [x_zero, w_zero, y_zero] = [(); 3].map(|()| d.operand(dtype, &[]));
    let [x_scale, w_scale, y_scale] = [0.02, 0.03, 0.4].map(|scale| d.number(DType::F32, scale));
    let Window { strides, pads, .. } = window;
    match d.dice.flag() {
        true => step!(d, "ConvInteger"(x, w, x_zero, w_zero) strides = strides, pads = pads),
        false => step!(d, "QLinearConv"(x, x_scale, x_zero, w, w_scale, w_zero, y_scale, y_zero)
            strides = strides, pads = pads),
    }
}

fn resize(d: &mut Draw, x: Id) -> Option<Id> {
    let (x, _, shape) = image(d, x)?;
    small(d, x)?;
    let scale = |axis| if axis < 2 { 1.0f32 } else { d.dice.pick(&[2.0, 2.0, 0.5, 1.5, 1.0, 3.0]) };
    let scales = Tensor::vector((0..shape.len()).map(scale).collect());
    let grid = d.dice.word("half_pixel asymmetric align_corners pytorch_half_pixel");
    step!(d, "Resize"(x, None, d.constant(scales)) mode = d.dice.word("nearest linear cubic"),
        coordinate_transformation_mode = grid, nearest_mode = d.dice.word("floor round_prefer_floor"))
}

fn blocks(d: &mut Draw, x: Id) -> Option<Id> {
    let (x, ..) = d.float_of_rank(x, 4)?;
    step!(d, "DepthToSpace"(x) blocksize = 2, mode = d.dice.word("DCR CRD"))
        .or_else(|| step!(d, "SpaceToDepth"(x) blocksize = 2))
}

fn einsum(d: &mut Draw, x: Id) -> Option<Id> {
    let (x, dtype, shape) = d.float_of_rank(x, 3)?;
    small(d, x)?;
    let ([b, i, j], k) = ([shape[0], shape[1], shape[2]], d.dice.range(1..=19));
    let (equation, other) = d.dice.pick(&[
        ("bij,bjk->bik", vec![b, j, k]),
        ("bij,bkj->kib", vec![b, k, j]),
        ("bij,ij->b", vec![i, j]),
        ("...j,jk", vec![j, k]),
        ("bij,k->jk", vec![k]),
    ]);
    step!(d, "Einsum"(x, d.operand(dtype, &other)) equation = equation)
}

fn recurrent(d: &mut Draw, x: Id) -> Option<Id> {
    let (x, dtype, shape) = d.float_of_rank(x, 3)?;
    (shape[0] <= 9).then(|| small(d, x))??;
    let (op, gates) = d.dice.pick(&[("RNN", 1), ("GRU", 3), ("LSTM", 4)]);
    let (direction, ways) = d.dice.pick(&[("forward", 1), ("reverse", 1), ("bidirectional", 2)]);
    let hidden = d.dice.range(1..=9);
    let w = d.weights(dtype, &[ways, gates * hidden, shape[2]])?;
    let r = d.weights(dtype, &[ways, gates * hidden, hidden])?;
    let bias = d.maybe(|d| d.operand(dtype, &[ways, 2 * gates * hidden]));
    let lengths = filled(DType::I32, &shape[1..2], || d.dice.range(1..=shape[0].max(1) as i32));
    let lengths = d.maybe(|d| d.leaf(lengths));
    let first = d.maybe(|d| d.operand(dtype, &[ways, shape[1], hidden]));
    step!(d, op[2](x, w, r, bias, lengths, first) hidden_size = hidden as i64, direction = direction)
}

fn rotary(d: &mut Draw, x: Id) -> Option<Id> {
    let (x, dtype, shape) = d.float_of_rank(x, 4)?;
    let half = shape[3] / 2;
    let [cosines, sines] = [(); 2].map(|()| d.weights(dtype, &[11, half]));
    let positions = filled(DType::I64, &[shape[0], shape[2]], || d.dice.range(0..=10));
    step!(d, "RotaryEmbedding"(x, cosines?, sines?, d.leaf(positions))
        interleaved = d.dice.flag(), rotary_embedding_dim = 2 * half as i64)
}

fn one_hot(d: &mut Draw, x: Id) -> Option<Id> {
    small(d, x)?;
    let (dtype, shape) = d.type_of(x);
    let (indices, (_, axis)) = (d.indices(DType::I64, &shape, 7)?, d.axis(shape.len() + 1)?);
    step!(d, "OneHot"(indices, d.number(DType::I64, 5.0), d.operand(dtype, &[2])) axis = axis)
}

fn loss(d: &mut Draw, x: Id) -> Option<Id> {
    let x = d.float(x)?;
    let (_, mut shape) = d.type_of(x);
    let last = shape.get(1)?.checked_sub(1)? as i64;
    shape.remove(1);
    let labels = filled(DType::I64, &shape, || d.dice.range(0..=last));
    let op = d.dice.word("NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss");
    step!(d, op(x, d.leaf(labels)) reduction = d.dice.word("none sum mean"))
}

fn sample(d: &mut Draw, x: Id) -> Option<Id> {
    let (x, dtype, shape) = d.float_of_rank(x, 4)?;
    small(d, x)?;
    let grid = d.dice.uniform(dtype, &[shape[0], 3, 5, 2], -1.3..=1.3);
    step!(d, "GridSample"(x, d.leaf(grid)) mode = d.dice.word("linear cubic"),
        padding_mode = d.dice.word("zeros border reflection"), align_corners = d.dice.flag())
}

fn gated(d: &mut Draw, x: Id) -> Option<Id> {
    let x = d.float(x)?;
    let ((dtype, shape), op) = (d.type_of(x), d.dice.word("SwiGLU GeGLU"));
    step!(d, op(x, d.operand(dtype, &shape)))
}

fn crop(d: &mut Draw, x: Id) -> Option<Id> {
    let (_, shape) = d.type_of(x);
    if let [time, batch, ..] = shape[..]
        && d.dice.flag()
    {
        let lengths = filled(DType::I64, &[batch], || d.dice.range(0..=time as i64));
        return step!(d, "ReverseSequence"(x, d.leaf(lengths)));
    }
    let target: Vec<_> = shape.iter().map(|size| d.dice.range(size / 2..=size + 2)).collect();
    step!(d, "CenterCropPad"(x, d.sizes(&target)))
}
