//! Operators that read an image at coordinates which are data.

use pellucid_tensor::{DType, Tensor};

use super::conv::Convolution;
use super::movement::expect_len;
use super::normalization::channels_first;
use super::resize::{cubic_weight, linear_weight};
use super::{Operator, one};
use crate::call::{Call, required};
use crate::error::{Result, ensure};
use crate::layout::{coordinates, divide, plain_index, size};
use crate::number::{Number, rounded, tensor};

const DEFORM: &str = "dilations group kernel_shape offset_group pads strides";
const ALIGN: &str =
    "coordinate_transformation_mode mode output_height output_width sampling_ratio spatial_scale";

pub const OPERATORS: &[Operator] = &[
    one("AffineGrid", 2, "align_corners", affine_grid),
    one("DeformConv", 5, DEFORM, deform_conv),
    one("GridSample", 2, "align_corners mode padding_mode", grid_sample),
    one("MaxRoiPool", 2, "pooled_shape spatial_scale", max_roi_pool),
    one("RoiAlign", 3, ALIGN, roi_align),
];

/// How to read an image between and beyond its pixels.
#[derive(Clone, Copy)]
struct Sampler {
    mode: &'static str,
    padding: &'static str,
    align_corners: bool,
}

const LINEAR: Sampler = Sampler { mode: "linear", padding: "zeros", align_corners: false };

impl Sampler {
    /// The pixel that stands for a whole coordinate.
    fn pixel(self, at: f64, len: usize) -> Option<usize> {
        let last = len.checked_sub(1)? as f64;
        let margin = if self.align_corners { 0.0 } else { 0.5 };
        let span = last + 2.0 * margin;
        let at = match self.padding {
            "zeros" => Some(at).filter(|at| (0.0..=last).contains(at))?,
            "border" => at,
            _ => span - margin - ((at + margin).rem_euclid(2.0 * span) - span).abs(),
        };
        Some((at as usize).min(len - 1))
    }

    /// The offsets in the image that count at a point, with their weights.
    fn taps(self, image: &[usize], point: &[f64]) -> Vec<(usize, f64)> {
        let mut taps = vec![(0, 1.0)];
        for (&len, &at) in image.iter().zip(point) {
            // Infinity stays far outside, and is finite enough to interpolate at.
            let at = at.clamp(-1e15, 1e15);
            let (first, count, weight): (_, u8, fn(f64) -> f64) = match self.mode {
                "nearest" => (at.round_ties_even(), 1, |_| 1.0),
                "cubic" | "bicubic" => (at.floor() - 1.0, 4, |d| cubic_weight(d, -0.75)),
                _ => (at.floor(), 2, linear_weight),
            };
            let near = (0..count).map(|step| first + f64::from(step));
            let near = near.filter_map(|index| Some((self.pixel(index, len)?, weight(index - at))));
            let extend = |(pixel, w)| taps.iter().map(move |tap| (tap.0 * len + pixel, tap.1 * w));
            taps = near.flat_map(extend).collect();
        }
        taps
    }
}

fn blend(plane: &[f64], taps: &[(usize, f64)]) -> f64 {
    taps.iter().fold(0.0, |sum, &(offset, weight)| sum + plane[offset] * weight)
}

fn grid_sample(call: &Call) -> Result<Tensor> {
    let (x, grid) = (call.float_input(0)?, call.float_input(1)?);
    let (batch, channels, image) = channels_first(x)?;
    let rank = image.len();
    let sizes = grid.shape().get(1..rank + 1).unwrap_or_default();
    let points: Vec<f64> = call.shaped(1, &[&[batch], sizes, &[rank]].concat())?;
    let sampler = Sampler {
        mode: call.choice("mode", &["linear", "bilinear", "nearest", "cubic", "bicubic"])?,
        padding: call.choice("padding_mode", &["zeros", "border", "reflection"])?,
        align_corners: call.flag("align_corners", false)?,
    };
    call.fit(&vec![4; rank], size_of::<(usize, f64)>())?;
    // Which pixel is nearest is decided at the grid's own precision.
    let coarse = sampler.mode == "nearest" && grid.dtype() != DType::F64;
    let round = |value| if coarse { rounded(DType::F32, value) } else { value };
    let unnormalize = |(&at, &len): (&f64, &usize)| match sampler.align_corners {
        true => round(round(at + 1.0) / 2.0 * (len as f64 - 1.0)),
        false => round(round(round(at + 1.0) * len as f64) - 1.0) / 2.0,
    };
    let shape = [&[batch, channels], sizes].concat();
    let (pixels, mut values) = (call.floats(x)?, call.filled(&shape, 0.0)?);
    let [area, count] = [image, sizes].map(|shape| shape.iter().product::<usize>());
    ensure!(rank > 0, "expected an image, found shape {:?}", x.shape());
    for (index, point) in points.chunks(rank).enumerate() {
        let point: Vec<_> = point.iter().rev().zip(image).map(unnormalize).collect();
        let taps = sampler.taps(image, &point);
        for plane in (0..channels).map(|channel| index / count * channels + channel) {
            values[plane * count + index % count] = blend(&pixels[plane * area..], &taps);
        }
    }
    tensor(x.dtype(), &shape, &values)
}

fn affine_grid(call: &Call) -> Result<Tensor> {
    let (theta, sizes) = (call.float_input(0)?, call.shape_input(1)?);
    ensure!(matches!(sizes.len(), 4 | 5), "expected 4 or 5 sizes, found {sizes:?}");
    let (image, rank) = (&sizes[2..], sizes.len() - 2);
    let matrices: Vec<f64> = call.shaped(0, &[sizes[0], rank, rank + 1])?;
    let align_corners = call.flag("align_corners", false)?;
    let normalize = |(index, &len): (usize, &usize)| match align_corners {
        true => 2.0 * index as f64 / (len as f64 - 1.0).max(1.0) - 1.0,
        false => (2 * index + 1) as f64 / len as f64 - 1.0,
    };
    let shape = [&sizes[..1], image, &[rank]].concat();
    let area = call.fit(image, 1)?;
    let values = call.tabulate(&shape, |at| {
        let row = &matrices[(at / rank / area * rank + at % rank) * (rank + 1)..];
        let point = coordinates(at / rank, image).into_iter().zip(image).map(normalize);
        point.rev().chain([1.0]).zip(row).map(|(x, factor)| x * factor).sum::<f64>()
    })?;
    tensor(theta.dtype(), &shape, &values)
}

fn deform_conv(call: &Call) -> Result<Tensor> {
    let (x, w) = (call.float_input(0)?, call.float_input(1)?);
    let conv = Convolution::new(call, x, w)?;
    let (window, groups) = (&conv.window, call.positive("offset_group", Some(1))?);
    let ([taps, area, positions], rank) = (window.counts(), window.image.len());
    let depth = divide(conv.channels, groups)?;
    call.fit(&vec![2; rank], size_of::<(usize, f64)>())?;
    let field = |per_tap: usize| {
        let planes = groups.saturating_mul(taps).saturating_mul(per_tap);
        [&[conv.batch, planes], &*window.positions].concat()
    };
    let shifts: Vec<f64> = call.shaped(2, &field(rank))?;
    let (mask, pixels) = (call.shaped_or(4, &field(1), 1.0)?, call.floats(x)?);
    let y = conv.sum(call, &call.floats(w)?, 3, &|tap, columns| {
        call.interrupt.check()?;
        columns.resize(conv.batch * conv.channels * positions, 0.0);
        let within = coordinates(tap, &window.kernel);
        for index in 0..conv.batch * groups * positions {
            let (group, position) = (index / positions, index % positions);
            let (field, place) = (group * taps + tap, coordinates(position, &window.positions));
            let shifted = |axis: usize| {
                let shift = shifts[(field * rank + axis) * positions + position];
                window.slides[axis].source(place[axis], within[axis]) as f64 + shift
            };
            let near = LINEAR.taps(&window.image, &(0..rank).map(shifted).collect::<Vec<_>>());
            for plane in group * depth..(group + 1) * depth {
                columns[plane * positions + position] =
                    blend(&pixels[plane * area..], &near) * mask[field * positions + position];
            }
        }
        Ok(())
    })?;
    tensor(x.dtype(), &y.shape, &y.values)
}

fn roi_align(call: &Call) -> Result<Tensor> {
    let (x, [batch, channels, height, width]) = (call.float_input(0)?, call.dims(0)?);
    let ([count], images) = (call.dims(2)?, call.integers(2)?);
    let regions: Vec<f64> = call.shaped(1, &[count, 4])?;
    let bins = [call.positive("output_height", Some(1))?, call.positive("output_width", Some(1))?];
    let transforms = ["half_pixel", "output_half_pixel"];
    let transform = call.choice("coordinate_transformation_mode", &transforms)?;
    let half_pixel = call.node.opset >= 16 && transform == "half_pixel";
    let average = call.choice("mode", &["avg", "max"])? == "avg";
    let (ratio, scale) = (call.int("sampling_ratio", 0)?, call.float("spatial_scale", 1.0)?);
    let shape = [count, channels, bins[0], bins[1]];
    let (pixels, mut values) = (call.floats(x)?, call.filled(&shape, 0.0)?);
    let (image, cells) = ([height, width], bins[0] * bins[1]);
    for (index, result) in values.chunks_mut((channels * cells).max(1)).enumerate() {
        let first_plane = plain_index(images[index], batch)? * channels;
        let corner =
            |entry: usize| regions[4 * index + entry] * scale - 0.5 * f64::from(half_pixel);
        let start = [corner(1), corner(0)];
        let extent = [corner(3) - start[0], corner(2) - start[1]];
        let step = [0, 1]
            .map(|a| if half_pixel { extent[a] } else { extent[a].max(1.0) } / bins[a] as f64);
        let samples = step.map(|s| if ratio > 0 { ratio as usize } else { s.ceil() as usize });
        for cell in 0..cells {
            call.interrupt.check()?;
            let taps = call.tabulate(&samples, |sample| {
                let (cell, sample) = (coordinates(cell, &bins), coordinates(sample, &samples));
                let within =
                    |a: usize| cell[a] as f64 + (sample[a] as f64 + 0.5) / samples[a] as f64;
                let point = [0, 1].map(|a| start[a] + step[a] * within(a));
                match (0..2).all(|a| (-1.0..=image[a] as f64).contains(&point[a])) {
                    true => {
                        let inside = [0, 1].map(|a| point[a].min(image[a] as f64 - 1.0).max(0.0));
                        Sampler { padding: "border", ..LINEAR }.taps(&image, &inside)
                    }
                    false => Vec::new(),
                }
            })?;
            for channel in 0..channels {
                let plane = &pixels[(first_plane + channel) * height * width..];
                // The maximum is over the weighted corners, not over the blended samples.
                let peak = |taps: &Vec<(usize, f64)>| {
                    taps.iter().map(|&(at, w)| plane[at] * w).reduce(f64::greater).unwrap_or(0.0)
                };
                result[channel * cells + cell] = match average {
                    true => taps.iter().map(|t| blend(plane, t) / taps.len() as f64).sum(),
                    false => taps.iter().map(peak).reduce(f64::greater).unwrap_or(0.0),
                };
            }
        }
    }
    tensor(x.dtype(), &shape, &values)
}

fn max_roi_pool(call: &Call) -> Result<Tensor> {
    let (x, [batch, channels, height, width]) = (call.float_input(0)?, call.dims(0)?);
    let [count, _] = call.dims(1)?;
    let regions: Vec<f64> = call.shaped(1, &[count, 5])?;
    let bins = required("pooled_shape", call.ints("pooled_shape")?)?;
    expect_len("pooled_shape", bins, 2)?;
    let (bins, scale) = ([size(bins[0])?, size(bins[1])?], call.float("spatial_scale", 1.0)?);
    let images = regions.chunks(5).map(|region| plain_index(region[0] as i64, batch));
    let (images, pixels) = (images.collect::<Result<Vec<_>>>()?, call.floats(x)?);
    let shape = [count, channels, bins[0], bins[1]];
    let values = call.tabulate(&shape, |at| {
        let place = coordinates(at, &shape);
        let corner = |entry: usize| (regions[5 * place[0] + entry] * scale).round();
        let [rows, columns] = [(0, 2, height), (1, 1, width)].map(|(axis, entry, len)| {
            let extent = (corner(entry + 2) - corner(entry) + 1.0).max(1.0);
            let edge = |bin: usize| corner(entry) + bin as f64 * extent / bins[axis] as f64;
            edge(place[2 + axis]) as usize..len.min(edge(place[2 + axis] + 1).ceil() as usize)
        });
        let plane = &pixels[(images[place[0]] * channels + place[1]) * height * width..];
        let window = rows.flat_map(|row| columns.clone().map(move |c| plane[row * width + c]));
        window.reduce(f64::greater).unwrap_or(0.0)
    })?;
    tensor(x.dtype(), &shape, &values)
}
