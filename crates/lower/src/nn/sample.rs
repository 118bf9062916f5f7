//! Operators that read an image at coordinates that are data.

use itertools::izip;

use super::conv::Convolution;
use super::filter::{Filter, Taps, in_floats};
use super::floats;
use super::window::{counts, image_shape, kernel};
use crate::prelude::*;

pub(super) const OPERATORS: &[Operator] = &[
    one("GridSample", 16, grid_sample),
    one("AffineGrid", 20, affine_grid),
    one("DeformConv", 19, deform_conv),
];

/// Images with a row for each pixel, in which any position outside reads as zeros.
pub(super) struct Pixels<'a> {
    /// Each spatial axis has one more element, which is 0.
    rows: Value<'a>,
    pub image: Vec<Dim>,
}

impl<'a> Pixels<'a> {
    pub fn new(x: Value<'a>) -> Result<Self> {
        let (_, _, image) = image_shape(x)?;
        let mut pads = vec![(Dim::ZERO, Dim::ONE); image.len()];
        pads.push((Dim::ZERO, Dim::ZERO));
        Ok(Self { rows: x.move_axis(1, -1)?.pad(&pads, 0)?.merge_axes(0..x.rank() - 1)?, image })
    }

    /// The pixels `[points.., taps, c]` at every combination of the taps of the axes, given the
    /// index of each point's image and each axis's float positions `[points.., taps]`.
    pub fn at(&self, batch: Value<'a>, positions: &[Value<'a>]) -> Result<Value<'a>> {
        let mut rows = batch.unsqueeze(&[-1])?;
        for (&positions, len) in izip!(positions, &self.image) {
            let inside = positions.greater_equal(0)?.and(positions.less(len)?)?;
            let indices = inside.select(positions.cast(DType::I64)?, len)?;
            rows = combine(rows.mul(len + 1)?, Func::Add, indices)?;
        }
        self.rows.gather(0, rows)
    }

    /// As [`Self::at`], times the taps' weights.
    pub fn weighed(&self, batch: Value<'a>, taps: &[Taps<'a>]) -> Result<Value<'a>> {
        let pixels = self.at(batch, &taps.iter().map(|taps| taps.positions).collect::<Vec<_>>())?;
        let unit = batch.builder.full(pixels.dtype(), &[Dim::ONE], 1)?;
        let weights = taps.iter().try_fold(unit, |product, taps| {
            combine(product, Func::Mul, taps.weights.cast(pixels.dtype())?)
        });
        pixels.mul(weights?.unsqueeze(&[-1])?)
    }

    /// The interpolated pixels `[n, c, points..]`, for taps `[n, points.., taps]`.
    fn interpolated(&self, batch: Value<'a>, taps: &[Taps<'a>]) -> Result<Value<'a>> {
        self.weighed(batch, taps)?.sum(&[-2])?.squeeze(&[-2])?.move_axis(-1, 1)
    }
}

/// Applies a function to every pair of elements of the two last axes.
fn combine<'a>(a: Value<'a>, func: Func, b: Value<'a>) -> Result<Value<'a>> {
    let pairs = a.unsqueeze(&[-1])?.binary(func, b.unsqueeze(&[-2])?)?;
    pairs.merge_axes(pairs.rank() - 2..pairs.rank())
}

fn grid_sample<'a>(cx: Cx<'a>) -> Result<Value<'a>> {
    let [x, grid] = cx.inputs()?;
    let (batch, _, image) = image_shape(x)?;
    let fits = grid.rank() == x.rank() && grid.dtype().is_float() && !image.is_empty();
    ensure(fits, "an image and a grid of floats of the same rank", [x, grid])?;
    let points = &grid.shape()[1..x.rank() - 1];
    let grid =
        grid.conform(&[std::slice::from_ref(&batch), points, &[image.len().into()]].concat())?;
    let batch = cx.iota_along(batch, 0, x.rank() - 1)?;
    let corners = cx.flag("align_corners", false)?;
    let padding = cx.choice("padding_mode", &["zeros", "border", "reflection"])?;

    // The grid lists the last axis first, and runs from -1 to 1 over `span`, from `start`.
    let range = |len: &Dim| if corners { (0.0, len - 1) } else { (-0.5, len.clone()) };
    let coordinates = |axis: usize| {
        let (start, span) = range(&image[axis]);
        grid.at(-1, image.len() - 1 - axis)?.widen()?.add(1)?.mul(span)?.mul(0.5)?.add(start)
    };
    let padded = |positions: Value<'a>, len: &Dim| match padding {
        "zeros" => Ok(positions),
        "border" => positions.clamp(0, len - 1),
        _ => {
            let (start, span) = range(len);
            let period = (span * 2).maximum(&Dim::ONE);
            let phase = positions.sub(start)?.abs()?.rem(&period)?;
            phase.min(phase.rsub(period)?)?.add(start)
        }
    };
    let filter = match cx.choice("mode", &["linear", "bilinear", "nearest", "cubic", "bicubic"])? {
        "linear" | "bilinear" => Filter::Linear,
        "cubic" | "bicubic" => Filter::Cubic(-0.75),
        _ => {
            let nearest = |(axis, len)| padded(coordinates(axis)?.round()?, len)?.unsqueeze(&[-1]);
            let positions = image.iter().enumerate().map(nearest).collect::<Result<Vec<_>>>()?;
            return Pixels::new(x)?.at(batch, &positions)?.squeeze(&[-2])?.move_axis(-1, 1);
        }
    };
    let taps = image.iter().enumerate().map(|(axis, len)| {
        let taps = filter.taps(coordinates(axis)?)?;
        Ok(Taps { positions: padded(taps.positions, len)?, ..taps })
    });
    let taps = taps.collect::<Result<Vec<_>>>()?;
    in_floats(x, |x| Pixels::new(x)?.interpolated(batch, &taps))
}

fn affine_grid(cx: Cx) -> Result<Value> {
    let ([theta], sizes) = (floats(cx)?, cx.input(1)?.sizes()?);
    ensure(matches!(sizes.len(), 4 | 5), "the 4 or 5 sizes of an image", &sizes)?;
    let (batch, image, axes) = (&sizes[..1], &sizes[2..], sizes.len() - 2);
    let corners = cx.flag("align_corners", false)?;
    let theta = theta.conform(&[batch, &[axes.into(), (axes + 1).into()]].concat())?;
    let shape = [batch, &vec![Dim::ONE; axes], &[axes.into()]].concat();
    theta.widened(|theta| {
        let column = |index: usize| theta.at(2, index)?.reshape(&shape);
        izip!(0.., image).try_fold(column(axes)?, |sum, (axis, len)| {
            let twice = cx.iota_along(len, axis, axes + 1)?.mul(2)?;
            let coordinates = match corners {
                true => twice.cast(theta.dtype())?.div((len - 1).maximum(&Dim::ONE))?,
                false => twice.add(1)?.cast(theta.dtype())?.div(len)?,
            };
            sum.add(column(axes - 1 - axis)?.mul(coordinates.sub(1)?)?)
        })
    })
}

fn deform_conv<'a>(cx: Cx<'a>) -> Result<Value<'a>> {
    let [x, weights, offsets] = floats(cx)?;
    let conv = Convolution::read(cx, x, weights)?;
    let (batch, channels, image) = image_shape(conv.x)?;
    let (kernel, counts, axes) = (kernel(&conv.slides), counts(&conv.slides), image.len());

    // Each group of channels that shares its offsets is an image of its own.
    let groups = Dim::from(cx.attr::<usize>("offset_group")?.unwrap_or(1));
    let images = conv.x.widen()?.split_axis(1, &[groups.clone(), channels.div_floor(&groups)])?;
    let by_image = |x: Value<'a>, components: usize| {
        let listed = [batch.clone(), &groups * volume(&kernel) * components];
        let shape = [&[&batch * &groups], &kernel[..], &[components.into()], &counts].concat();
        x.conform(&[&listed[..], &counts].concat())?.widen()?.reshape(&shape)
    };
    let offsets = by_image(offsets, axes)?;
    let taps = conv.slides.iter().enumerate().map(|(axis, slide)| {
        let within =
            cx.iota_along(slide.window.size, axis, 2 * axes)?.mul(slide.window.dilation)?;
        let starts =
            cx.iota_along(&slide.count, axes + axis, 2 * axes)?.mul(slide.window.stride)?;
        let regular = starts.sub(&slide.pad.0)?.add(within)?.cast(offsets.dtype())?;
        Filter::Linear.taps(offsets.at(1 + axes, axis)?.add(regular)?)
    });
    let taps = taps.collect::<Result<Vec<_>>>()?;
    let which = cx.iota_along(&batch * &groups, 0, 1 + 2 * axes)?;
    let mut patches = Pixels::new(images.merge_axes(0..2)?)?.interpolated(which, &taps)?;
    if let Some(mask) = cx.optional(4)? {
        patches = patches.mul(by_image(mask, 1)?.move_axis(1 + axes, 1)?)?;
    }
    conv.contract(patches, cx.optional(3)?)?.cast(x.dtype())
}
