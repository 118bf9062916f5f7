//! Resize and Upsample, one axis at a time.

use pellucid_tensor::Tensor;

use super::movement::expect_len;
use super::reduce::each;
use super::{Operator, one};
use crate::call::Call;
use crate::error::{Result, ensure};
use crate::layout::axis_list;
use crate::number::{Number, tensor};

const RESIZE: &str = "antialias axes coordinate_transformation_mode cubic_coeff_a \
    exclude_outside extrapolation_value keep_aspect_ratio_policy mode nearest_mode";

const TRANSFORMS: &[&str] = &[
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "tf_half_pixel_for_nn",
    "align_corners",
    "asymmetric",
    "tf_crop_and_resize",
];

/// Below this, an `f32` still tells the quarters of a pixel apart.
const EXACT_IN_F32: f64 = (1 << 22) as f64;

pub const OPERATORS: &[Operator] =
    &[one("Resize", 4, RESIZE, resize), one("Upsample", 2, "mode scales", resize)];

/// How one axis is resized.
struct Stretch {
    axis: usize,
    old: usize,
    new: usize,
    /// The scale as a fraction, so that whole coordinates come out whole.
    scale: (f64, f64),
    region: (f64, f64),
}

impl Stretch {
    fn scale(&self) -> f64 {
        self.scale.0 / self.scale.1
    }

    /// Where an output lies in the input, unless that is outside the cropped region.
    fn source(&self, transform: &str, index: usize, nearest: bool) -> Option<f64> {
        let (x, old, new) = (index as f64, self.old as f64, self.new as f64);
        // A scale such as 0.6 is inexact, which must not carry a coordinate across a pixel's edge.
        let unscaled = |x: f64| match x * self.scale.1 / self.scale.0 {
            at if nearest && at < EXACT_IN_F32 => f64::from(at as f32),
            at => at,
        };
        let (start, end) = self.region;
        Some(match transform {
            "align_corners" | "pytorch_half_pixel" if self.new == 1 => 0.0,
            "align_corners" => x * (old - 1.0) / (new - 1.0),
            "asymmetric" => unscaled(x),
            "tf_half_pixel_for_nn" => unscaled(x + 0.5),
            "half_pixel_symmetric" => (old - unscaled(new)) / 2.0 + unscaled(x + 0.5) - 0.5,
            "tf_crop_and_resize" => {
                let (steps, step) = if self.new == 1 { (2.0, 1.0) } else { (new - 1.0, x) };
                let at = start * (old - 1.0) + step * (end - start) * (old - 1.0) / steps;
                Some(at).filter(|at| (0.0..=old - 1.0).contains(at))?
            }
            _ => unscaled(x + 0.5) - 0.5,
        })
    }
}

/// The weight of a sample at this distance under linear interpolation.
pub fn linear_weight(distance: f64) -> f64 {
    (1.0 - distance.abs()).greater(0.0)
}

/// The weight of a sample at this distance under Keys's cubic convolution.
pub fn cubic_weight(distance: f64, a: f64) -> f64 {
    match distance.abs() {
        d if d >= 2.0 => 0.0,
        d if d >= 1.0 => a * (d - 1.0) * (d - 2.0) * (d - 2.0),
        d => ((a + 2.0) * d - (a + 3.0)) * d * d + 1.0,
    }
}

fn stretches(call: &Call, shape: &[usize], crops: bool) -> Result<Vec<Stretch>> {
    let axes = axis_list(call.ints("axes")?, shape.len())?;
    let given = |index| call.optional(index).filter(|input| !input.is_empty());
    let scales = match given(if is_old(call) { 1 } else { 2 }) {
        Some(scales) => Some(call.floats(scales)?),
        None => {
            call.node.attributes.floats("scales")?.map(|s| s.iter().map(|&s| s.into()).collect())
        }
    };
    ensure!(scales.is_some() != given(3).is_some(), "expected either scales or sizes");
    let region = match given(1) {
        Some(_) if crops => call.shaped(1, &[2 * axes.len()])?,
        _ => [vec![0.0; axes.len()], vec![1.0; axes.len()]].concat(),
    };
    let olds = axes.iter().map(|&axis| shape[axis] as f64);
    let sized: Vec<(usize, (f64, f64))> = match scales {
        Some(scales) => {
            expect_len("scales", &scales, axes.len())?;
            ensure!(scales.iter().all(|&s| s > 0.0), "expected positive scales, found {scales:?}");
            // In `f32`, as the scale is: 10 times 0.7 is then 7, as its author meant.
            let new =
                |old: f64, scale: f64| if scale == 1.0 { old } else { (old * scale) as f32 as f64 };
            olds.zip(scales).map(|(old, scale)| (new(old, scale) as usize, (scale, 1.0))).collect()
        }
        None => {
            let sizes = call.shape_input(3)?;
            expect_len("sizes", &sizes, axes.len())?;
            let ratios = sizes.iter().map(|&new| new as f64).zip(olds.clone());
            let by_value = |a: &(f64, f64), b: &(f64, f64)| (a.0 / a.1).total_cmp(&(b.0 / b.1));
            let policies = ["stretch", "not_larger", "not_smaller"];
            let common = match call.choice("keep_aspect_ratio_policy", &policies)? {
                "not_larger" => ratios.clone().min_by(by_value),
                "not_smaller" => ratios.clone().max_by(by_value),
                _ => None,
            };
            match common {
                Some(s) => olds.map(|old| ((old * s.0 / s.1).round() as usize, s)).collect(),
                None => sizes.iter().copied().zip(ratios).collect(),
            }
        }
    };
    let stretch = |(entry, (new, scale))| {
        let axis: usize = axes[entry];
        ensure!(shape[axis] > 0 || new == 0, "cannot resize the empty axis {axis} to {new}");
        let region = (region[entry], region[entry + axes.len()]);
        Ok(Stretch { axis, old: shape[axis], new, scale, region })
    };
    sized.into_iter().enumerate().map(stretch).collect()
}

/// Before opset 11 coordinates are asymmetric, and there is no region.
fn is_old(call: &Call) -> bool {
    call.node.opset < 11 || call.node.op == "Upsample"
}

fn resize(call: &Call) -> Result<Tensor> {
    let x = call.input(0)?;
    let transform = call.choice("coordinate_transformation_mode", TRANSFORMS)?;
    let transform = if is_old(call) { "asymmetric" } else { transform };
    let stretches = stretches(call, x.shape(), transform == "tf_crop_and_resize")?;
    let mode = call.choice("mode", &["nearest", "linear", "bilinear", "cubic"])?;
    let outside = call.float("extrapolation_value", 0.0)?;
    let mut shape = x.shape().to_vec();
    if mode == "nearest" {
        let roundings = ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"];
        let rounding = call.choice("nearest_mode", &roundings)?;
        stretches.iter().for_each(|stretch| shape[stretch.axis] = stretch.new);
        let fill = tensor(x.dtype(), &[], &[outside])?;
        return call.remap(x, &shape, Some(&fill), &|axis, index| match stretches
            .iter()
            .find(|stretch| stretch.axis == axis)
        {
            Some(stretch) => {
                Some(nearest(call, stretch, rounding, stretch.source(transform, index, true)?))
            }
            None => Some(index),
        });
    }
    let filter = Filter::new(call, mode)?;
    let mut values = call.floats(x)?;
    for stretch in &stretches {
        let &Stretch { axis, old, new, .. } = stretch;
        let sources = call.tabulate(&[new], |index| stretch.source(transform, index, false))?;
        if old == new && sources.iter().zip(0..).all(|(at, i)| *at == Some(f64::from(i))) {
            continue;
        }
        let taps = sources.iter().map(|at| at.map(|at| filter.taps(call, stretch, at)).transpose());
        let taps = taps.collect::<Result<Vec<_>>>()?;
        values = call.map_lanes(&values, &shape, axis, new, &mut |lane, result| {
            for (y, taps) in result.iter_mut().zip(&taps) {
                *y = taps.as_ref().map_or(outside, |t| t.iter().map(|&(i, w)| lane[i] * w).sum());
            }
        })?;
        shape[axis] = new;
    }
    if !x.dtype().is_float() {
        values = each(values, f64::round_ties_even);
    }
    tensor(x.dtype(), &shape, &values)
}

fn nearest(call: &Call, stretch: &Stretch, rounding: &str, at: f64) -> usize {
    let index = match rounding {
        _ if is_old(call) && stretch.scale() < 1.0 => at.ceil(),
        _ if is_old(call) => at.floor(),
        "floor" => at.floor(),
        "ceil" => at.ceil(),
        "round_prefer_ceil" => (at + 0.5).floor(),
        _ => (at - 0.5).ceil(),
    };
    (index as usize).min(stretch.old - 1)
}

struct Filter {
    cubic: Option<f64>,
    antialias: bool,
    exclude_outside: bool,
}

impl Filter {
    fn new(call: &Call, mode: &str) -> Result<Self> {
        Ok(Self {
            cubic: (mode == "cubic").then_some(call.float("cubic_coeff_a", -0.75)?),
            antialias: call.flag("antialias", false)?,
            exclude_outside: call.flag("exclude_outside", false)?,
        })
    }

    /// The inputs that count at a coordinate, with weights that add up to 1.
    fn taps(&self, call: &Call, stretch: &Stretch, at: f64) -> Result<Vec<(usize, f64)>> {
        let squeeze = if self.antialias { stretch.scale().min(1.0) } else { 1.0 };
        let radius = if self.cubic.is_some() { 2.0 } else { 1.0 } / squeeze;
        let (first, count) = ((at - radius).ceil(), (2.0 * radius + 1.0) as usize);
        call.fit(&[stretch.new, count], size_of::<(usize, f64)>())?;
        let mut taps = Vec::new();
        for index in (0..count).map(|step| first + step as f64) {
            let distance = (index - at) * squeeze;
            let weight = self.cubic.map_or(linear_weight(distance), |a| cubic_weight(distance, a));
            let inside = (0.0..stretch.old as f64).contains(&index);
            if weight != 0.0 && (inside || !self.exclude_outside) {
                taps.push(((index as usize).min(stretch.old - 1), weight));
            }
        }
        let total: f64 = taps.iter().map(|tap| tap.1).sum();
        Ok(taps.into_iter().map(|(index, weight)| (index, weight / total)).collect())
    }
}
