//! Pools: reductions over windows.

use itertools::izip;
use pellucid_ir::Window;

use super::floats;
use super::window::{self, NO_PAD, Padding, Slide, image_shape, unfold};
use crate::build::Operand;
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

/// Windows and padding up to this size cost little, however small the image is.
const SMALL: usize = 16;

struct Pool {
    image: Vec<Dim>,
    /// Their padding includes the overhang of `ceil_mode`.
    slides: Vec<Slide>,
    /// The padding that the node asks for.
    pads: Vec<(Dim, Dim)>,
    /// Each reduces what the one before has left.
    stages: Vec<Stage>,
}

#[derive(Clone, Copy)]
enum Stage {
    /// All axes at once, as views of the image inside a margin.
    Whole,
    /// One axis. It gathers just the elements that lie in the image, so padding takes no memory.
    Clipped(usize),
}

impl Pool {
    fn read(cx: Cx, x: Value) -> Result<Self> {
        let (_, _, image) = image_shape(x)?;
        let windows = window::windows(cx, &cx.required::<Vec<usize>>("kernel_shape")?, &image)?;
        let padding = Padding::read(cx, image.len())?;
        let mut slides = padding.slides(&windows, &image);
        let pads: Vec<_> = slides.iter().map(|slide| slide.pad.clone()).collect();
        if cx.flag("ceil_mode", false)? && !matches!(padding, Padding::Same { .. }) {
            slides = izip!(slides, &image).map(|(slide, len)| slide.rounded_up(len)).collect();
        }
        let mut stages = vec![Stage::Whole];
        for (slide, pad, len) in izip!(&slides, &pads, &image) {
            if !has_thin_margin(cx, slide, pad, len)? {
                stages = (0..image.len()).rev().map(Stage::Clipped).collect();
            }
        }
        Ok(Self { image, slides, pads, stages })
    }

    /// The windows of a stage, and the axes of their elements.
    fn windows<'a>(
        &self,
        stage: Stage,
        x: Value<'a>,
        fill: impl Into<Operand<'a>>,
    ) -> Result<(Value<'a>, Vec<usize>)> {
        let Stage::Clipped(axis) = stage else {
            let axes = (x.rank()..x.rank() + self.image.len()).collect();
            return Ok((unfold(x, &self.slides, fill)?, axes));
        };
        let (slide, len) = (&self.slides[axis], &self.image[axis]);
        let Window { size, dilation, .. } = slide.window;
        let [first, end] = slide.taps_within(x.builder, &Dim::ZERO, len)?;
        let most = len.div_ceil(&dilation.into()).minimum(&size.into());
        let taps = first.unsqueeze(&[1])?.add(x.builder.iota(most)?)?;
        let inside = taps.less(end.unsqueeze(&[1])?)?;
        let indices = taps.mul(dilation)?.add(slide.starts(x.builder)?.unsqueeze(&[1])?)?;
        let elements = x.gather(2 + axis, inside.select(indices, 0)?)?;
        let later_axes: Vec<_> = (2..1 + self.image.len() - axis).collect();
        Ok((inside.unsqueeze(&later_axes)?.select(elements, fill)?, vec![3 + axis]))
    }

    /// Reduces each window. What lies outside the image counts as `fill`.
    fn reduce<'a>(
        &self,
        x: Value<'a>,
        fill: f64,
        reduce: impl Fn(Stage, Value<'a>, &[usize]) -> Result<Value<'a>>,
    ) -> Result<Value<'a>> {
        self.stages.iter().try_fold(x, |x, &stage| {
            let (windows, axes) = self.windows(stage, x, fill)?;
            reduce(stage, windows, &axes)?.squeeze(&axes)
        })
    }

    /// How many elements of each window of a stage lie in the image, or also in the padding.
    fn sizes<'a>(&self, stage: Stage, like: Value<'a>, with_padding: bool) -> Result<Value<'a>> {
        let axes = match stage {
            Stage::Whole => 0..self.image.len(),
            Stage::Clipped(axis) => axis..axis + 1,
        };
        let (mut constant, mut varying) = (Dim::ONE, Vec::new());
        for axis in axes {
            let (slide, len) = (&self.slides[axis], &self.image[axis]);
            let (before, after) = if with_padding { &self.pads[axis] } else { &NO_PAD };
            if (before, after) == (&slide.pad.0, &slide.pad.1) {
                constant = constant * slide.window.size;
            } else {
                let [first, end] = slide.taps_within(like.builder, &-before, &(len + after))?;
                let sizes = end.sub(first)?.max(0)?.cast(like.dtype())?;
                varying.push(sizes.along(2 + axis, like.rank())?);
            }
        }
        varying.into_iter().try_fold(like.builder.scalar(like.dtype(), constant)?, Value::mul)
    }
}

/// Whether the padding of an axis is small, or no longer than the axis.
fn has_thin_margin(cx: Cx, slide: &Slide, asked: &(Dim, Dim), len: &Dim) -> Result<bool> {
    // What depends on the image's size is less than a window.
    let sizes = [&slide.window.extent(), &asked.0, &asked.1];
    if sizes.iter().all(|size| size.as_usize().is_none_or(|size| size <= SMALL)) {
        return Ok(true);
    }
    let excess = (&slide.pad.0 + &slide.pad.1 - len).maximum(&Dim::ZERO);
    Ok(slide.pad == NO_PAD || cx.decided_by_sizes(&excess.minimum(&Dim::ONE))? == Some(0))
}

fn max_pool(cx: Cx) -> Result<Vec<Value>> {
    let x = cx.input(0)?;
    let (pool, column_major) = (Pool::read(cx, x)?, cx.flag("storage_order", false)?);
    if !cx.wants(1) {
        return Ok(vec![
            pool.reduce(x, f64::NEG_INFINITY, |_, x, axes| x.reduce(Reduction::Max, axes))?,
        ]);
    }

    // Each greatest element, and the least of the offsets at which it lies.
    let offsets = cx.iota(x.volume())?;
    let (mut y, mut first) = (x, offsets.reshape(&x.shape())?);
    for &stage in &pool.stages {
        let (windows, axes) = pool.windows(stage, y, f64::NEG_INFINITY)?;
        let greatest = windows.reduce(Reduction::Max, &axes)?;
        let mut found = windows.equal(greatest)?;
        if x.dtype().is_float() {
            found = found.or(windows.nan()?)?;
        }
        let (candidates, _) = pool.windows(stage, first, i64::MAX)?;
        first =
            found.select(candidates, i64::MAX)?.reduce(Reduction::Min, &axes)?.squeeze(&axes)?;
        y = greatest.squeeze(&axes)?;
    }
    // A window may lie wholly in the padding.
    let blind = first.equal(i64::MAX)?;
    let mut first = blind.select(0, first)?;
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
    x.widened(|x| {
        pool.reduce(x, 0.0, |stage, windows, axes| {
            windows.sum(axes)?.div(pool.sizes(stage, windows, with_padding)?)
        })
    })
}

fn lp_pool(cx: Cx) -> Result<Value> {
    let [x] = floats(cx)?;
    let pool = Pool::read(cx, x)?;
    x.widened(|x| pool.reduce(x, 0.0, |_, x, axes| lp_norm(cx, x, axes)))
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
