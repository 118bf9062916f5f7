//! Convolutions.

use pellucid_ir::{Algorithm, Conv, Window};

use super::quantize::{integer_product, requantize, zero_point};
use super::window::{NO_PAD, Padding, Slide, counts, image_shape, kernel, unfold, windows};
use super::{floats, per_channel};
use crate::prelude::*;

pub(super) const OPERATORS: &[Operator] = &[
    one("Conv", 1, conv),
    one("ConvInteger", 10, conv_integer),
    one("QLinearConv", 10, quantized_conv),
    many("CausalConvWithState", 27, causal_conv),
];

/// The most products of two 9-bit differences whose sum an f32 always holds exactly.
const EXACT_TERMS: usize = (1 << f32::MANTISSA_DIGITS) / (255 * 255);

/// An image `[n, c, spatial..]` and weights `[o, c / groups, kernel..]` that fit each other.
pub(super) struct Convolution<'a> {
    pub x: Value<'a>,
    pub weights: Value<'a>,
    pub slides: Vec<Slide>,
    pub groups: usize,
}

/// The attribute `group`.
pub(super) fn groups(cx: Cx) -> Result<usize> {
    let groups = cx.attr("group")?.unwrap_or(1);
    ensure(groups > 0, "attribute \"group\" to be positive", groups)?;
    Ok(groups)
}

/// The weights with constant sizes, and their windows over the image.
pub(super) fn kernel_windows<'a>(
    cx: Cx,
    weights: Value<'a>,
    image: &[Dim],
) -> Result<(Value<'a>, Vec<Window>)> {
    let (first, second, kernel) = image_shape(weights)?;
    let sizes = match cx.attr::<Vec<usize>>("kernel_shape")? {
        Some(sizes) => sizes,
        None => kernel.iter().map(|size| cx.fixed_size(size)).collect::<Result<_>>()?,
    };
    let shape = [cx.fixed_size(&first)?, cx.fixed_size(&second)?];
    let shape: Vec<Dim> = shape.iter().chain(&sizes).map(|&size| size.into()).collect();
    Ok((weights.conform(&shape)?, windows(cx, &sizes, image)?))
}

impl<'a> Convolution<'a> {
    pub fn read(cx: Cx<'a>, x: Value<'a>, weights: Value<'a>) -> Result<Self> {
        let ((batch, _, image), groups) = (image_shape(x)?, groups(cx)?);
        let (weights, windows) = kernel_windows(cx, weights, &image)?;
        let slides = Padding::read(cx, image.len())?.slides(&windows, &image);
        let divides = weights.dim(0)?.div_exact(&groups.into()).is_some();
        ensure(divides, &format!("filters that divide into {groups} groups"), weights)?;
        cx.check("the number of channels", x.dim(1)?, Relation::Equal, weights.dim(1)? * groups)?;
        let x = x.reshape(&[vec![batch, weights.dim(1)? * groups], image].concat())?;
        Ok(Self { x, weights, slides, groups })
    }

    /// The result, with 16-bit floats in f32.
    pub fn compute(self, bias: Option<Value<'a>>) -> Result<Value<'a>> {
        let (x, weights) = (self.x.widen()?, self.weights.widen()?);
        let bias = bias.map(|bias| bias.conform(&[weights.dim(0)?])?.widen()).transpose()?;
        let mut slides = self.slides.clone();
        match (x.dtype(), &self.slides[..]) {
            (DType::F32, [_]) => {
                Self { x, weights, ..self }.as_image()?.compute(bias)?.squeeze(&[2])
            }
            (DType::F32, [rows, columns]) => {
                let operands: Vec<_> = [x, weights].into_iter().chain(bias).collect();
                x.builder.emit(Op::Conv(self.core(rows, columns)), &operands)
            }
            // The first axis's positions join the batch, and its window joins the channels.
            (DType::F32, [first, ..]) => {
                slides.remove(0);
                let batch = [x.dim(0)?, first.count.clone()];
                let x = unfold(x.move_axis(2, -1)?, &self.slides[..1], 0)?;
                let x = x.move_axis(-1, 2)?.move_axis(-1, 1)?.merge_axes(0..2)?.merge_axes(1..3)?;
                let y = Self { x, weights: weights.merge_axes(1..3)?, slides, ..self };
                y.compute(bias)?.split_axis(0, &batch)?.move_axis(1, 2)
            }
            _ => {
                let axes = slides.len();
                let order = (0..2).chain(2 + axes..2 + 2 * axes).chain(2..2 + axes);
                let patches = unfold(x, &slides, 0)?.transpose(&order.collect::<Vec<_>>())?;
                self.contract(patches, bias)
            }
        }
    }

    /// That of a line, as that of an image of one row.
    fn as_image(&self) -> Result<Self> {
        let single = Slide::new(Window { size: 1, stride: 1, dilation: 1 }, NO_PAD, &Dim::ONE);
        let slides = [single].into_iter().chain(self.slides.iter().cloned()).collect();
        let (x, weights) = (self.x.unsqueeze(&[2])?, self.weights.unsqueeze(&[2])?);
        Ok(Self { x, weights, slides, groups: self.groups })
    }

    fn core(&self, rows: &Slide, columns: &Slide) -> Box<Conv> {
        Box::new(Conv {
            windows: [rows.window, columns.window],
            pads: [rows.pad.clone(), columns.pad.clone()],
            groups: self.groups,
            algorithm: Algorithm::Direct,
            narrow: false,
        })
    }

    /// The result, given the elements `[n, c, kernel.., positions..]` that the windows see.
    pub fn contract(&self, patches: Value<'a>, bias: Option<Value<'a>>) -> Result<Value<'a>> {
        let (batch, filters, counts) = (self.x.dim(0)?, self.weights.dim(0)?, counts(&self.slides));
        let (groups, terms) = (Dim::from(self.groups), self.terms()?);
        let rows = [groups.clone(), filters.div_floor(&groups), terms.clone()];
        let columns = patches.reshape(&[batch.clone(), groups, terms, volume(&counts)])?;
        let y = self.weights.widen()?.reshape(&rows)?.matmul(columns)?;
        let y = y.reshape(&[vec![batch, filters], counts].concat())?;
        bias.map_or(Ok(y), |bias| y.add(per_channel(bias, y)?))
    }

    /// The number of products in each element of the result.
    fn terms(&self) -> Result<Dim> {
        Ok(self.weights.dim(1)? * volume(&kernel(&self.slides)))
    }

    /// The exact i32 result on 8-bit operands. The weights may have a zero point for each filter.
    fn integers(self, x_zero: Option<Value<'a>>, w_zero: Option<Value<'a>>) -> Result<Value<'a>> {
        let (x, weights, axes) = (self.x, self.weights, self.slides.len());
        let (x_zero, w_zero) = (zero_point(x, x_zero)?.item()?, zero_point(weights, w_zero)?);
        if axes == 1 {
            return self.as_image()?.integers(Some(x_zero), Some(w_zero))?.squeeze(&[2]);
        }
        if let ([rows, columns], Some(shape)) = (&self.slides[..], weights.ty().fixed_shape())
            && let conv = self.core(rows, columns)
            && conv.suits_integers(shape[0], shape[1])
        {
            let operands = [x, x_zero, weights, w_zero.expand(&[shape[0].into()])?];
            return x.builder.emit(Op::IntConv(conv, None), &operands);
        }
        if self.groups == 1 {
            let rows = unfold(x, &self.slides, x_zero)?.move_axis(1, -1)?;
            let rows = rows.reshape(&[x.dim(0)? * volume(&counts(&self.slides)), self.terms()?])?;
            let columns = weights.move_axis(1, -1)?.merge_axes(1..2 + axes)?.t()?;
            let y = integer_product(rows, x_zero, columns, w_zero)?;
            let y = y.split_axis(0, &[vec![x.dim(0)?], counts(&self.slides)].concat())?;
            return y.move_axis(-1, 1);
        }
        let exact = self.terms()?.never_exceeds(&EXACT_TERMS.into());
        let dtype = if exact { DType::F32 } else { DType::I32 };
        let w_zero = w_zero.along(0, weights.rank())?.broadcastable(&weights.shape())?;
        let x = x.cast(dtype)?.sub(x_zero.cast(dtype)?)?;
        let weights = weights.cast(dtype)?.sub(w_zero.cast(dtype)?)?;
        Self { x, weights, ..self }.compute(None)?.cast(DType::I32)
    }
}

fn conv(cx: Cx) -> Result<Value> {
    let [x, weights] = floats(cx)?;
    Convolution::read(cx, x, weights)?.compute(cx.optional(2)?)?.cast(x.dtype())
}

fn conv_integer(cx: Cx) -> Result<Value> {
    let [x, weights] = cx.inputs()?;
    Convolution::read(cx, x, weights)?.integers(cx.optional(2)?, cx.optional(3)?)
}

fn quantized_conv(cx: Cx) -> Result<Value> {
    let [x, x_scale, x_zero, weights, w_scale, w_zero, y_scale, y_zero] = cx.inputs()?;
    let mut sums = Convolution::read(cx, x, weights)?.integers(Some(x_zero), Some(w_zero))?;
    if let Some(bias) = cx.optional(8)? {
        sums = sums.add(per_channel(bias, sums)?)?;
    }
    requantize(sums, [x_scale.item()?, w_scale.along(1, sums.rank())?, y_scale], y_zero)
}

fn causal_conv(cx: Cx) -> Result<Vec<Value>> {
    let [x, weights] = floats(cx)?;
    let [batch, _, len] = x.shape_n()?;
    let (groups, size) = (cx.fixed_size(&weights.dim(0)?)?, cx.fixed_size(&weights.dim(2)?)?);
    let window = Window { size, stride: 1, dilation: cx.attr("dilation")?.unwrap_or(1) };
    let weights = weights.conform(&[groups.into(), Dim::ONE, size.into()])?;
    let history = window.extent() - 1;
    let state = [batch.clone(), groups.into(), history.clone()];
    let past =
        cx.optional(3)?.map_or_else(|| cx.full(x.dtype(), &state, 0), |x| x.conform(&state))?;
    let all = cx.concat(&[past, x.conform(&[batch, groups.into(), len.clone()])?], 2)?;

    // A convolution needs one position, even where the input is empty.
    let spare = len.maximum(&Dim::ONE) - &len;
    let slides = vec![Slide::new(window, (Dim::ZERO, spare), &all.dim(2)?)];
    let mut y = Convolution { x: all, weights, slides, groups }.compute(cx.optional(2)?)?;
    if cx.choice("activation", &["none", "silu", "swish"])? != "none" {
        y = y.math(Math::Silu)?;
    }
    Ok(vec![y.cast(x.dtype())?.slice(2, 0, &len)?, all.slice(2, len, history)?])
}
