//! Pools over regions of interest. Each region is an iteration, since their sizes differ.

use super::filter::Filter;
use super::floats;
use super::sample::Pixels;
use crate::prelude::*;

pub(super) const OPERATORS: &[Operator] =
    &[one("RoiAlign", 10, roi_align), one("MaxRoiPool", 1, max_roi_pool)];

/// Stacks `pool(pixels, index)`, which is `[c, rows, columns]`, for each of `count` regions.
fn each_region<'a>(
    x: Value<'a>,
    count: &Dim,
    pool: impl Fn(&Pixels<'a>, Value<'a>) -> Result<Value<'a>>,
) -> Result<Value<'a>> {
    x.shape_n::<4>()?;
    x.widened(|x| {
        let (pixels, trips) = (Pixels::new(x)?, x.builder.scalar(DType::I64, count)?);
        let results = x.builder.repeat(trips, None, &[], |index, _| {
            Ok(Step { condition: None, carried: Vec::new(), scanned: vec![pool(&pixels, index)?] })
        })?;
        Ok(results[0])
    })
}

/// The index of a region's image. One outside the batch ends the run.
fn image_index<'a>(index: Value<'a>, x: Value) -> Result<Value<'a>> {
    index.cast(DType::I64)?.wrap_index(x.dim(0)?)
}

/// Where a region `[x1, y1, x2, y2]` starts and ends along the rows (0) or the columns (1).
fn ends(corners: Value, axis: usize) -> Result<[Value; 2]> {
    Ok([corners.at(0, 1 - axis)?, corners.at(0, 3 - axis)?])
}

fn roi_align(cx: Cx) -> Result<Value> {
    let ([x, regions], images) = (floats(cx)?, cx.input(2)?.indices()?);
    let [count] = images.shape_n()?;
    let regions = regions.conform(&[count.clone(), 4.into()])?.widen()?;
    let regions = regions.mul(cx.float("spatial_scale", 1.0)?)?;
    let size = |name| cx.attr::<usize>(name).map(|size| size.unwrap_or(1));
    let bins = [size("output_height")?, size("output_width")?];
    let ratio = cx.attr::<usize>("sampling_ratio")?.filter(|&ratio| ratio > 0);
    let average = cx.choice("mode", &["avg", "max"])? == "avg";
    let mode = cx.choice("coordinate_transformation_mode", &["half_pixel", "output_half_pixel"])?;
    let centered = cx.opset() >= 16 && mode == "half_pixel";
    let regions = if centered { regions.sub(0.5)? } else { regions };

    each_region(x, &count, |pixels, index| {
        // The points are [row, column, sample's row, sample's column].
        let (corners, mut taps, mut samples) = (regions.gather(0, index)?, Vec::new(), Dim::ONE);
        for (axis, len) in pixels.image.iter().enumerate() {
            let [start, end] = ends(corners, axis)?;
            let extent = end.sub(start)?;
            let bin = if centered { extent } else { extent.max(1)? }.div(bins[axis])?;
            let per_bin = match ratio {
                Some(ratio) => ratio.into(),
                None => bin.ceil()?.max(0)?.cast(DType::I64)?.one_size()?,
            };
            let steps = |len: Dim, axis| cx.iota_along(len, axis, 4)?.cast(bin.dtype());
            let within = steps(per_bin.clone(), 2 + axis)?.add(0.5)?.mul(bin)?.div(&per_bin)?;
            let at = steps(bins[axis].into(), axis)?.mul(bin)?.add(start)?.add(within)?;
            let outside = at.less(-1)?.or(at.greater(len)?)?;
            taps.push(Filter::Linear.taps(outside.select(len, at.clamp(0, len - 1)?)?)?);
            samples = samples * per_bin;
        }
        let terms = pixels.weighed(image_index(images.gather(0, index)?, x)?, &taps)?;
        let pooled = match average {
            true => terms.sum(&[2, 3, 4])?.div(samples.maximum(&Dim::ONE))?,
            // The operator takes the greatest term of the interpolations, not the greatest sum.
            false => {
                let empty = cx.scalar(DType::I64, samples)?.equal(0)?;
                empty.select(0, terms.reduce(Reduction::Max, &[2, 3, 4])?)?
            }
        };
        pooled.squeeze(&[2, 3, 4])?.move_axis(2, 0)
    })
}

fn max_roi_pool(cx: Cx) -> Result<Value> {
    let [x, regions] = floats(cx)?;
    let (count, bins) = (regions.dim(0)?, cx.required::<Vec<usize>>("pooled_shape")?);
    ensure(bins.len() == 2, "a pooled height and width", &bins)?;
    let regions = regions.conform(&[count.clone(), 5.into()])?.widen()?;
    let scaled = regions.slice(1, 1, 4)?.mul(cx.float("spatial_scale", 1.0)?)?;
    // Ties round away from zero.
    let corners = scaled.less(0)?.select(scaled.sub(0.5)?.ceil()?, scaled.add(0.5)?.floor()?)?;

    each_region(x, &count, |pixels, index| {
        let corners = corners.gather(0, index)?;
        let positions = pixels.image.iter().enumerate().map(|(axis, len)| {
            let [start, end] = ends(corners, axis)?;
            let bin = end.sub(start)?.add(1)?.max(1)?.div(bins[axis])?;
            let steps = cx.iota_along(bins[axis], axis, 3)?.cast(bin.dtype())?;
            let first = steps.mul(bin)?.floor()?.add(start)?.clamp(0, len)?;
            let last = steps.add(1)?.mul(bin)?.ceil()?.add(start)?.clamp(0, len)?.sub(1)?;
            // A shorter bin repeats its last position, and an empty one reads zeros.
            let longest = last.sub(first)?.reduce(Reduction::Max, &[axis])?.add(1)?.max(1)?;
            let offsets = cx.iota(longest.cast(DType::I64)?.one_size()?)?.cast(bin.dtype())?;
            last.less(first)?.select(-1, first.add(offsets)?.min(last)?)
        });
        let positions = positions.collect::<Result<Vec<_>>>()?;
        let image = image_index(regions.at(1, 0)?.gather(0, index)?, x)?;
        pixels.at(image, &positions)?.reduce(Reduction::Max, &[2])?.squeeze(&[2])?.move_axis(2, 0)
    })
}
