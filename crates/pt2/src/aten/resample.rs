//! Resampling images, by the arithmetic of ATen's CPU kernels. ONNX's `Resize` computes its sizes
//! and coordinates in other precisions, and so picks other pixels.

use super::prelude::*;

/// These keep the dtype, since they only pick elements.
pub(super) const NEAREST: Table = &[
    ("upsample_nearest1d upsample_nearest2d upsample_nearest3d", nearest),
    ("_upsample_nearest_exact1d _upsample_nearest_exact2d _upsample_nearest_exact3d", nearest),
];

pub(super) const RULES: Table = &[
    ("upsample_linear1d upsample_bilinear2d upsample_trilinear3d", |c| {
        interpolate(c, Filter::Linear)
    }),
    ("upsample_bicubic2d", |c| interpolate(c, Filter::Cubic(-0.75))),
    ("_upsample_bilinear2d_aa", |c| interpolate(c, Filter::Linear)),
    ("_upsample_bicubic2d_aa", |c| interpolate(c, Filter::Cubic(-0.5))),
    ("grid_sampler grid_sampler_2d grid_sampler_3d", grid_sample),
    ("affine_grid_generator", |c| {
        let (size, with) =
            (c.shape("size")?, [("align_corners", c.flag("align_corners", false)?.into())]);
        let (theta, axes) = (c.x()?, size.len().saturating_sub(2) as i64);
        // An axis of one pixel has the coordinate 0, even between aligned corners.
        let lengths = c.list(&Vec::from_iter(size.iter().skip(2).rev().copied())).pad(0, 0, 1, 0);
        let theta = theta.unless(lengths.eq(1).reshape(&[(axes + 1).into()]), 0);
        Ok(theta.op("AffineGrid", &[c.list(&size)], &with).with_rank(size.len()))
    }),
];

/// What becomes of one axis.
#[derive(Clone, Copy)]
struct Stretch<'a> {
    axis: usize,
    from: Int<'a>,
    to: Int<'a>,
    /// The program's factor, which then sets the coordinates, whatever the sizes were rounded to.
    factor: Option<f64>,
}

/// The last axis first, which is the dearest to gather along once others have grown.
fn stretches(c: Call) -> Result<Vec<Stretch>> {
    let (x, sizes, mut factors) =
        (c.input()?, c.integers("output_size")?, c.floats("scale_factors")?);
    let names =
        if c.spatial() == 1 { &["scales"][..] } else { &["scales_d", "scales_h", "scales_w"] };
    for name in names.iter().skip(names.len().saturating_sub(c.spatial())) {
        factors.push(c.float(name, 0.0)?);
    }
    let stretch = |index: usize| {
        let (axis, factor) =
            (2 + index, factors.get(index).copied().filter(|&factor| factor > 0.0));
        let from = x.size(axis);
        let to = match (sizes.get(index), factor) {
            (Some(&size), _) => size,
            (None, Some(factor)) => c.result_size(axis, || scaled_size(c, from, factor)),
            (None, None) => return Err(invalid!("expected a size or a factor for each axis")),
        };
        Ok(Stretch { axis, from, to, factor })
    };
    (0..c.spatial()).rev().map(stretch).collect()
}

/// The floor of the product in `f64`, in a form that shape inference follows where that is exact.
fn scaled_size<'a>(c: Call<'a>, size: Int<'a>, factor: f64) -> Int<'a> {
    const DENOMINATOR: i64 = 64;
    match (factor, factor * DENOMINATOR as f64) {
        _ if factor.fract() == 0.0 => size * factor as i64,
        (_, numerator) if numerator.fract() == 0.0 => size * numerator as i64 / DENOMINATOR,
        _ => (c.number(size, DType::F64) * factor).to_int(),
    }
}

impl<'a> Stretch<'a> {
    /// The distance in the input between two pixels of the result.
    fn step(self, c: Call<'a>, dtype: DType, corners: bool) -> Value<'a> {
        match self.factor {
            _ if corners => {
                (c.number(self.from - 1, dtype) / (self.to - 1)).unless(c.int(self.to).le(1), 0)
            }
            Some(factor) => c.number(factor.recip(), dtype),
            None => c.number(self.from, dtype) / self.to,
        }
    }

    fn keeps_size(self, c: Call<'a>) -> Value<'a> {
        c.int(self.from).eq(self.to)
    }

    fn always_keeps_size(self) -> bool {
        self.from.fixed().is_some_and(|from| self.to.is(from))
    }

    /// The factor, if it is a whole number so small that rounding moves no pixel.
    fn repeats(self) -> Option<i64> {
        let sizes =
            self.from.fixed().zip(self.to.fixed()).map(|(from, to)| to as f64 / from as f64);
        let factor =
            self.factor.or(sizes).filter(|&factor| sizes.is_none_or(|ratio| ratio == factor))?;
        (factor.fract() == 0.0 && (1.0..=8.0).contains(&factor)).then_some(factor as i64)
    }

    /// The nearest indices within the input.
    fn indices(self, positions: Value<'a>) -> Value<'a> {
        positions.cast(DType::I32).clamp(0, self.from - 1)
    }
}

/// `step * (index + 0.5) - 0.5`, rounded once, as the compiler of PyTorch's kernels fuses it.
fn centred<'a>(step: Value<'a>, index: Value<'a>) -> Value<'a> {
    (step.double() * (index.double() + 0.5) - 0.5).cast(step.dtype)
}

/// Whether PyTorch takes its kernel for channels-last images, which has arithmetic of its own. It
/// does so for small images too.
fn by_pixel_kernel<'a>(c: Call<'a>, stretches: &[Stretch<'a>]) -> Result<Value<'a>> {
    const SMALL: i64 = 128;
    let x = c.input()?;
    let channels_last = stretches.len() > 1 && x.meta.is_some_and(TensorMeta::channels_last);
    let chosen = c.int(x.size(1)).gt(3) & i64::from(channels_last);
    Ok(if let [columns, rows] = stretches {
        chosen | c.int(rows.to + columns.to).le(SMALL)
    } else {
        chosen
    })
}

fn nearest(c: Call) -> Result<Value> {
    let (x, stretches, exact) = (c.x()?, stretches(c)?, c.name.contains("exact"));
    let by_pixel = by_pixel_kernel(c, &stretches)?;
    let repeats = stretches.iter().rev().map(|stretch| stretch.repeats().map(|count| count as f32));
    if let Some(repeats) = [Some(1.0); 2].into_iter().chain(repeats).collect::<Option<Vec<f32>>>()
        && stretches.iter().all(|stretch| stretch.to.fixed().is_some() || !c.has("output_size"))
    {
        let with = [
            ("coordinate_transformation_mode", "asymmetric".into()),
            ("nearest_mode", "floor".into()),
        ];
        return Ok(x.apply("Resize", &[None, Some(c.constant(Tensor::vector(repeats)))], &with));
    }
    Ok(stretches.into_iter().fold(x, |y, stretch| {
        let index = c.iota(stretch.to);
        let [step, narrow] =
            [x.dtype.max(DType::F32), DType::F32].map(|dtype| stretch.step(c, dtype, false));
        let (generic, special) = match exact {
            true => (
                centred(step, index).max(0).double() + 0.5,
                narrow.double() * (index.double() + 0.5),
            ),
            false => {
                let doubled = c.int(stretch.from * 2).eq(stretch.to);
                (
                    step * index,
                    (narrow * index)
                        .unless(doubled, index / 2)
                        .unless(stretch.keeps_size(c), index),
                )
            }
        };
        y.gather(stretch.axis, stretch.indices(by_pixel.choose(special.cast(DType::F32), generic)))
    }))
}

#[derive(Clone, Copy)]
enum Filter {
    Linear,
    /// Keys's, with its slope at a distance of 1.
    Cubic(f64),
}

impl Filter {
    fn radius(self) -> i64 {
        if matches!(self, Self::Linear) { 1 } else { 2 }
    }

    fn weight(self, distance: Value) -> Value {
        let d = distance.abs();
        let Self::Cubic(a) = self else { return (1.0 - d).max(0) };
        let near = (d * (a + 2.0) - (a + 3.0)) * d * d + 1;
        (((d - 5) * d + 8) * d * a - 4.0 * a).unless(d.lt(1), near).unless(d.ge(2), 0)
    }
}

/// The pixels that make each one of the result, and their weights, as `[count, taps]`.
struct Taps<'a> {
    indices: Value<'a>,
    weights: Value<'a>,
}

impl<'a> Taps<'a> {
    fn plain(
        c: Call<'a>,
        stretch: Stretch<'a>,
        step: Value<'a>,
        filter: Filter,
        corners: bool,
    ) -> Self {
        let index = c.iota(stretch.to).unsqueeze(1);
        let mut at = if corners { step * index } else { centred(step, index) };
        if let Filter::Linear = filter {
            at = at.max(0).unless(stretch.keeps_size(c), index);
        }
        let (floor, radius) = (at.floor().min(stretch.from - 1), filter.radius());
        let offsets = at.like(c.iota(2 * radius) + (1 - radius));
        Self {
            indices: stretch.indices(floor + offsets),
            weights: filter.weight(offsets - (at - floor).min(1)),
        }
    }

    /// The filter is widened to the step, and cut off at the edges.
    fn antialiased(c: Call<'a>, stretch: Stretch<'a>, step: Value<'a>, filter: Filter) -> Self {
        let width = step.max(1);
        let (centre, support) =
            (step * (step.like(c.iota(stretch.to)) + 0.5).unsqueeze(1), width * filter.radius());
        let first = (centre - support + 0.5).trunc().max(0);
        let end = (centre + support + 0.5).trunc().min(stretch.from);
        let positions = first + c.iota(support.ceil().to_int() * 2 + 1);
        let weights =
            filter.weight((positions - centre + 0.5) / width).unless(positions.ge(end), 0);
        let total = weights.sum(&[1], true);
        Self {
            indices: stretch.indices(positions),
            weights: weights / total.unless(total.eq(0), 1),
        }
    }

    /// Each tap is a gather of its own, which makes one elementwise kernel.
    fn apply_few(&self, x: Value<'a>, axis: usize, taps: i64) -> Value<'a> {
        let term = |tap| {
            x.gather(axis, self.indices.select(1, tap))
                * self.weights.select(1, tap).lying_along(axis, x.rank)
        };
        (1..taps).fold(term(0), |sum, tap| sum + term(tap))
    }

    fn apply(&self, x: Value<'a>, axis: usize) -> Value<'a> {
        let weights = self.weights.trailed((x.rank + 1).saturating_sub(axis));
        (x.gather(axis, self.indices) * weights).sum(&[axis + 1], false)
    }

    /// Bytes are weighed in 16-bit fixed point, and rounded after each axis.
    fn apply_to_bytes(&self, x: Value<'a>, axis: usize, merge_edges: bool) -> Value<'a> {
        const MOST_BITS: i64 = 22;
        let (c, indices, mut weights) = (x.emitter, self.indices, self.weights);
        if merge_edges {
            let same = indices.unsqueeze(2).eq(indices.unsqueeze(1));
            let first = same.find("ArgMax", 2).squeeze(&[2]).eq(indices.positions(1));
            weights = first.choose(same.choose(weights.unsqueeze(1), 0).sum(&[2], false), 0);
        }
        let scaled = weights.reduce_all("ReduceMax") * c.int(2).shift("LEFT", c.iota(MOST_BITS));
        let bits = (scaled + 0.5).lt(1i64 << 15).long().sum(&[0], false);
        let one = c.number(1, DType::I32).shift("LEFT", bits);
        let weights = (weights * one + weights.like(0.5).copy_sign(weights)).cast(DType::I32);
        let sums = Self { indices, weights }.apply(x.cast(DType::I32), axis);
        (sums + one / 2).shift("RIGHT", bits).clamp(0, 255).cast(DType::U8)
    }
}

fn interpolate(c: Call, filter: Filter) -> Result<Value> {
    let (x, corners, antialias) =
        (c.x()?, c.flag("align_corners", false)?, c.name.ends_with("_aa"));
    let bytes = x.dtype == DType::U8;
    // These kernels leave out an axis that keeps its size, whatever its factor.
    let skips = antialias || bytes;
    Ok(stretches(c)?.into_iter().fold(x, |y, stretch| {
        if stretch.always_keeps_size() && (skips || matches!(filter, Filter::Linear)) {
            return y;
        }
        let mut step = stretch.step(c, if bytes { DType::F64 } else { c.dtype }, corners);
        if skips {
            step = step.unless(stretch.keeps_size(c), 1);
        }
        let taps = match antialias {
            true => Taps::antialiased(c, stretch, step, filter),
            false => Taps::plain(c, stretch, step, filter, corners),
        };
        match (bytes, antialias) {
            (true, _) => taps.apply_to_bytes(y, stretch.axis, !antialias),
            (false, true) => taps.apply(y, stretch.axis),
            (false, false) => taps.apply_few(y, stretch.axis, 2 * filter.radius()),
        }
    }))
}

/// PyTorch pads a coordinate before it picks or weighs pixels, and ONNX afterwards. That differs
/// on ties, and for coordinates that are not finite.
fn grid_sample(c: Call) -> Result<Value> {
    let choice = |name, choices: [&'static str; 3]| {
        let choice = usize::try_from(c.fixed(name, 0)?).ok().and_then(|n| choices.get(n));
        choice.copied().ok_or_else(|| unsupported!("it has another {name}"))
    };
    let mode = choice("interpolation_mode", ["linear", "nearest", "cubic"])?;
    let mut padding = choice("padding_mode", ["zeros", "border", "reflection"])?;
    let (x, mut grid, mut corners) = (c.x()?, c.get("grid")?, c.flag("align_corners", false)?);
    if mode != "cubic" && padding == "border" {
        grid = grid.clamp(-1, 1).unless(grid.is_nan(), -1);
    }
    if mode == "nearest" {
        let sizes = grid.like(c.list(&x.sizes_of((2..x.rank).rev())));
        let (low, span) = if corners { (0.0, sizes - 1) } else { (-0.5, sizes) };
        let mut at = (((grid + 1).double() * (span / 2)) + low).cast(grid.dtype);
        if padding == "reflection" {
            let phase = (at - low).abs().fmod(span * 2);
            at = (phase.min(span * 2 - phase) + low).unless(phase.is_nan(), 0);
        }
        if padding != "zeros" {
            at = at.clamp(0, sizes - 1);
        }
        // The centre of the pixel, which no rounding takes to another.
        (grid, padding, corners) = ((at.round() * 2 + 1) / sizes - 1, "zeros", false);
    }
    let with = [
        ("mode", mode.into()),
        ("padding_mode", padding.into()),
        ("align_corners", corners.into()),
    ];
    Ok(x.op("GridSample", &[grid], &with))
}
