//! Pools: reductions over windows.

use itertools::izip;
use pellucid_ir::Window;

use super::floats;
use super::window::{self, NO_PAD, Padding, Slide, image_shape, unfold};
use crate::prelude::*;

pub(super) const OPERATORS: &[Operator] = &[
    many("MaxPool", 1, max_pool),
    one("AveragePool", 1, average_pool),
    one("LpPool", 2, lp_pool),
    one("GlobalMaxPool", 1, |cx| global(cx, |x, axes| x.reduce(Reduction::Max, axes))),
    one("GlobalAveragePool", 1, |cx| global(cx, |x, axes| x.mean(axes))),
    one("GlobalLpPool", 2, |cx| global(cx, |x, axes| lp_norm(cx, x, axes))),
    one("MaxUnpool", 9, max_unpool),
    one("LRN", 1, local_response),
];

struct Pool {
    image: Vec<Dim>,
    /// Their padding includes the overhang of `ceil_mode`.
    slides: Vec<Slide>,
    /// The padding that the node asks for.
    pads: Vec<(Dim, Dim)>,
    /// The axes of a window's elements, once unfolded.
    axes: Vec<usize>,
}

impl Pool {
    fn read(cx: Cx, x: Value) -> Result<Self> {
        let (_, _, image) = image_shape(x)?;
        let windows = window::windows(cx, &cx.required::<Vec<usize>>("kernel_shape")?, &image)?;
        let padding = Padding::read(cx, image.len())?;
        let mut slides = padding.slides(&windows, &image);
        let pads = slides.iter().map(|slide| slide.pad.clone()).collect();
        if cx.flag("ceil_mode", false)? && matches!(padding, Padding::Explicit(_)) {
            slides = izip!(slides, &image).map(|(slide, len)| slide.rounded_up(len)).collect();
        }
        Ok(Self { axes: (x.rank()..x.rank() + image.len()).collect(), image, slides, pads })
    }

    /// How many elements of each window lie in the image, or also in the padding.
    fn sizes<'a>(&self, like: Value<'a>, with_padding: bool) -> Result<Value<'a>> {
        let (mut shape, mut slides) = (vec![Dim::ONE; 2], self.slides.clone());
        for (slide, len, (before, after)) in izip!(&mut slides, &self.image, &self.pads) {
            shape.push(if with_padding { len + before + after } else { len.clone() });
            if with_padding {
                slide.pad = (Dim::ZERO, &slide.pad.1 - after);
            }
        }
        match slides.iter().all(|slide| slide.pad == NO_PAD) {
            true => like.builder.scalar(like.dtype(), volume(&window::kernel(&slides))),
            false => {
                unfold(like.builder.full(like.dtype(), &shape, 1)?, &slides, 0)?.sum(&self.axes)
            }
        }
    }
}

fn max_pool(cx: Cx) -> Result<Vec<Value>> {
    let x = cx.input(0)?;
    let (pool, column_major) = (Pool::read(cx, x)?, cx.flag("storage_order", false)?);
    let windows = unfold(x, &pool.slides, f64::NEG_INFINITY)?;
    let greatest = windows.reduce(Reduction::Max, &pool.axes)?;
    let y = greatest.squeeze(&pool.axes)?;
    if !cx.wants(1) {
        return Ok(vec![y]);
    }

    let mut found = windows.equal(greatest)?;
    if x.dtype().is_float() {
        found = found.or(windows.nan()?)?;
    }
    let offsets = cx.iota(x.volume())?;
    let candidates = unfold(offsets.reshape(&x.shape())?, &pool.slides, i64::MAX)?;
    let first = found.select(candidates, i64::MAX)?.reduce(Reduction::Min, &pool.axes)?;
    // A window may lie wholly in the padding.
    let blind = first.squeeze(&pool.axes)?.equal(i64::MAX)?;
    let mut first = blind.select(0, first.squeeze(&pool.axes)?)?;
    if column_major {
        let order: Vec<_> = (0..2).chain((2..x.rank()).rev()).collect();
        let stored = order.iter().map(|&axis| x.dim(axis)).collect::<Result<Vec<_>>>()?;
        first = offsets.reshape(&stored)?.transpose(&order)?.flatten()?.gather(0, first)?;
    }
    Ok(vec![y, blind.select(-1, first)?])
}

fn average_pool(cx: Cx) -> Result<Value> {
    let [x] = floats(cx)?;
    let (pool, with_padding) = (Pool::read(cx, x)?, cx.flag("count_include_pad", false)?);
    let means = x.widened(|x| {
        let sizes = pool.sizes(x, with_padding)?;
        unfold(x, &pool.slides, 0)?.sum(&pool.axes)?.div(sizes)
    });
    means?.squeeze(&pool.axes)
}

fn lp_pool(cx: Cx) -> Result<Value> {
    let [x] = floats(cx)?;
    let pool = Pool::read(cx, x)?;
    lp_norm(cx, unfold(x, &pool.slides, 0)?, &pool.axes)?.squeeze(&pool.axes)
}

/// The norm of the order in attribute `p`, keeping the axes.
pub(super) fn lp_norm<'a>(cx: Cx, x: Value<'a>, axes: &[usize]) -> Result<Value<'a>> {
    let p = cx.int("p", 2)?;
    ensure(p > 0, "attribute \"p\" to be positive", p)?;
    x.widened(|x| match p {
        1 => x.abs()?.sum(axes),
        2 => x.mul(x)?.sum(axes)?.sqrt(),
        _ => x.abs()?.pow(p)?.sum(axes)?.pow(1.0 / p as f64),
    })
}

fn global<'a>(
    cx: Cx<'a>,
    reduce: impl FnOnce(Value<'a>, &[usize]) -> Result<Value<'a>>,
) -> Result<Value<'a>> {
    let [x] = floats(cx)?;
    let (_, _, image) = image_shape(x)?;
    reduce(x, &(2..2 + image.len()).collect::<Vec<_>>())
}

fn max_unpool(cx: Cx) -> Result<Value> {
    let [x, indices] = cx.inputs()?;
    let (batch, channels, image) = image_shape(x)?;
    let windows = window::windows(cx, &cx.required::<Vec<usize>>("kernel_shape")?, &image)?;
    let sizes = izip!(image.iter(), windows, window::pads(cx, image.len())?);
    let sizes = sizes.map(|(len, window, pad)| window::covered(window, len) - pad.0 - pad.1);
    let shape = match cx.optional(2)? {
        Some(shape) => shape.conform(&[x.rank().into()])?.sizes()?,
        None => [batch, channels].into_iter().chain(sizes).collect(),
    };
    cx.full(x.dtype(), &[volume(&shape)], 0)?.scatter(indices, x, None)?.reshape(&shape)
}

fn local_response(cx: Cx) -> Result<Value> {
    let [x] = floats(cx)?;
    let (alpha, beta) = (cx.float("alpha", 1e-4)?, cx.float("beta", 0.75)?);
    let window = Window { size: cx.required("size")?, stride: 1, dilation: 1 };
    let slides = Padding::Same { upper: true }.slides(&[window], &[x.dim(1)?]);
    x.widened(|x| {
        let squares = unfold(x.mul(x)?.move_axis(1, -1)?, &slides, 0)?.move_axis(-2, 1)?;
        let energy = squares.sum(&[-1])?.mul(f64::from(alpha) / window.size as f64)?;
        let divisor = energy.add(cx.float("bias", 1.0)?)?.pow(beta)?;
        x.unsqueeze(&[-1])?.div(divisor)?.squeeze(&[-1])
    })
}
