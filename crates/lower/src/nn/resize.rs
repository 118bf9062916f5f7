//! Resizing, one axis after another. Coordinates are computed in f64.

use itertools::izip;

use super::filter::{Filter, Taps, in_floats};
use super::repeat_each;
use crate::prelude::*;

pub(super) const OPERATORS: &[Operator] = &[one("Resize", 10, resize), one("Upsample", 7, legacy)];

/// Up to this many taps are each a Gather of their own, which makes one elementwise kernel.
const MOST_SEPARATE_TAPS: usize = 4;

/// Below this, an f32 still tells the quarters of a pixel apart.
const EXACT_IN_F32: i32 = 1 << 22;

/// What becomes of one axis.
struct Stretch<'a> {
    axis: usize,
    from: Dim,
    to: Dim,
    /// The scale as a fraction, so that a coordinate that is a tie comes out as one.
    scale: [Value<'a>; 2],
    /// The scale, where it is known to be a whole number.
    factor: Option<usize>,
    /// Where a crop starts and ends, from 0 to 1.
    crop: Option<[Value<'a>; 2]>,
}

struct Method {
    /// `None` takes the nearest element.
    filter: Option<Filter>,
    coordinates: &'static str,
    rounding: &'static str,
    antialias: bool,
    exclude_outside: bool,
    extrapolation: f32,
}

/// Upsample, and Resize in its first version.
fn legacy(cx: Cx) -> Result<Value> {
    let x = cx.input(0)?;
    let scales = match cx.opset() {
        ..9 => cx.constant(Tensor::vector(cx.required::<&[f32]>("scales")?.to_vec()))?,
        _ => cx.input(1)?,
    };
    let mode = cx.choice("mode", &["nearest", "linear", "bilinear"])?;
    let method = Method {
        filter: (mode != "nearest").then_some(Filter::Linear),
        coordinates: "asymmetric",
        rounding: "legacy",
        antialias: false,
        exclude_outside: false,
        extrapolation: 0.0,
    };
    method.apply(x, by_scales(x, &(0..x.rank()).collect::<Vec<_>>(), scales)?)
}

fn resize(cx: Cx) -> Result<Value> {
    if cx.opset() < 11 {
        return legacy(cx);
    }
    let (x, method) = (cx.input(0)?, Method::read(cx)?);
    let axes = match cx.attr::<&[i64]>("axes")? {
        Some(axes) => x.axes(axes)?,
        None => (0..x.rank()).collect(),
    };
    let policy =
        cx.choice("keep_aspect_ratio_policy", &["stretch", "not_larger", "not_smaller"])?;
    let given = |index| cx.optional(index).map(|x| x.filter(|x| x.volume() != Dim::ZERO));
    let mut stretches = match (given(2)?, given(3)?) {
        (Some(scales), None) => by_scales(x, &axes, scales)?,
        (None, Some(sizes)) => by_sizes(x, &axes, &sizes.sizes()?, policy)?,
        found => return Err(invalid("either scales or sizes", found)),
    };
    let region = given(1)?;
    if method.coordinates == "tf_crop_and_resize" {
        let count = axes.len();
        let whole = || cx.constant(Tensor::vector([vec![0.0; count], vec![1.0; count]].concat()));
        let region =
            region.map_or_else(whole, |x| x.conform(&[(2 * count).into()])?.cast(DType::F64))?;
        let known = region.known().map(|region| region.to_f64());
        for (index, stretch) in stretches.iter_mut().enumerate() {
            stretch.crop = Some([region.at(0, index)?, region.at(0, count + index)?]);
            let uncropped =
                known.as_ref().is_some_and(|x| (x[index], x[count + index]) == (0.0, 1.0));
            stretch.factor = stretch.factor.filter(|_| uncropped);
        }
    }
    method.apply(x, stretches)
}

fn by_scales<'a>(x: Value<'a>, axes: &[usize], scales: Value<'a>) -> Result<Vec<Stretch<'a>>> {
    /// A scale that is a multiple of its inverse gives a size that is an expression.
    const DENOMINATOR: i64 = 64;
    let (builder, known) = (x.builder, scales.partly_fixed()?);
    let valid = |scale: &f64| *scale > 0.0 && *scale <= i32::MAX.into();
    let expected = format!("{} positive scales", axes.len());
    ensure(known.len() == axes.len() && known.iter().flatten().all(valid), &expected, &known)?;
    let stretches = izip!(0.., axes, known).map(|(index, &axis, known)| {
        let from = x.dim(axis)?;
        let scale = match known {
            Some(scale) => builder.scalar(DType::F64, scale)?,
            None => scales.at(0, index)?.cast(DType::F64)?,
        };
        let to = match known.map(|scale| (scale * DENOMINATOR as f64, 1.0 / scale)) {
            Some((_, inverse)) if inverse.fract() == 0.0 => {
                from.div_floor(&(inverse as i64).into())
            }
            Some((multiple, _)) if multiple.fract() == 0.0 => {
                (&from * multiple as i64).div_floor(&DENOMINATOR.into())
            }
            // In f32, where 0.7 times 10 is 7.
            _ => scale.mul(&from)?.cast(DType::F32)?.cast(DType::I64)?.one_size()?,
        };
        let factor = known.filter(|scale| scale.fract() == 0.0).map(|scale| scale as usize);
        let scale = [scale, builder.scalar(DType::F64, 1)?];
        Ok(Stretch { axis, from, to, scale, factor, crop: None })
    });
    stretches.collect()
}

fn by_sizes<'a>(
    x: Value<'a>,
    axes: &[usize],
    sizes: &[Dim],
    policy: &str,
) -> Result<Vec<Stretch<'a>>> {
    ensure(sizes.len() == axes.len(), &format!("{} sizes", axes.len()), sizes)?;
    let float = |size: &Dim| x.builder.scalar(DType::F64, size);
    let stretches = izip!(axes, sizes).map(|(&axis, to)| {
        let from = x.dim(axis)?;
        let factor = to.div_exact(&from).and_then(|factor| factor.as_usize());
        let scale = [float(to)?, float(&from)?];
        Ok(Stretch { axis, from, to: to.clone(), scale, factor, crop: None })
    });
    let mut stretches = stretches.collect::<Result<Vec<_>>>()?;
    let Some(first) = stretches.first().filter(|_| policy != "stretch") else {
        return Ok(stretches);
    };
    let [to, from] = stretches[1..].iter().try_fold(first.scale, |[a, b], other| {
        let [c, d] = other.scale;
        let (kept, offered) = (a.div(b)?, c.div(d)?);
        let keep = if policy == "not_larger" { kept.less(offered) } else { offered.less(kept) }?;
        Result::Ok([keep.select(a, c)?, keep.select(b, d)?])
    })?;
    for stretch in &mut stretches {
        stretch.to = to.mul(&stretch.from)?.div(from)?.add(0.5)?.cast(DType::I64)?.one_size()?;
        (stretch.scale, stretch.factor) = ([to, from], None);
    }
    Ok(stretches)
}

impl Method {
    fn read(cx: Cx) -> Result<Self> {
        const COORDINATES: &[&str] = &[
            "half_pixel",
            "half_pixel_symmetric",
            "pytorch_half_pixel",
            "align_corners",
            "asymmetric",
            "tf_half_pixel_for_nn",
            "tf_crop_and_resize",
        ];
        const ROUNDINGS: &[&str] = &["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"];
        let slope = cx.float("cubic_coeff_a", -0.75)?;
        Ok(Self {
            filter: match cx.choice("mode", &["nearest", "linear", "cubic"])? {
                "nearest" => None,
                "linear" => Some(Filter::Linear),
                _ => Some(Filter::Cubic(slope.into())),
            },
            coordinates: cx.choice("coordinate_transformation_mode", COORDINATES)?,
            rounding: cx.choice("nearest_mode", ROUNDINGS)?,
            antialias: cx.flag("antialias", false)?,
            exclude_outside: cx.flag("exclude_outside", false)?,
            extrapolation: cx.float("extrapolation_value", 0.0)?,
        })
    }

    fn apply<'a>(&self, x: Value<'a>, mut stretches: Vec<Stretch<'a>>) -> Result<Value<'a>> {
        stretches.retain(|stretch| stretch.factor != Some(1));
        // The last axis is the dearest to gather along, so it goes before others have grown.
        stretches.sort_by_key(|stretch| std::cmp::Reverse(stretch.axis));
        let factors = stretches.iter().map(|stretch| Some((stretch.axis, stretch.factor?)));
        if let Some(factors) = factors.collect::<Option<Vec<_>>>().filter(|_| self.repeats()) {
            return repeat_each(x, &factors);
        }
        let coordinates = stretches.iter().map(|stretch| self.coordinates(stretch));
        let coordinates = coordinates.collect::<Result<Vec<_>>>()?;
        let mut axes = izip!(&stretches, coordinates.iter().copied());
        let mut y = match self.filter {
            None => axes.try_fold(x, |x, (stretch, at)| self.nearest(x, stretch, at))?,
            Some(filter) => in_floats(x, |x| {
                axes.try_fold(x, |x, (stretch, at)| self.interpolate(x, filter, stretch, at))
            })?,
        };
        for (stretch, at) in izip!(&stretches, coordinates).filter(|pair| pair.0.crop.is_some()) {
            let outside = at.less(0)?.or(at.greater(&stretch.from - 1)?)?;
            y = outside.along(stretch.axis, y.rank())?.select(self.extrapolation, y)?;
        }
        Ok(y)
    }

    /// Whether a whole scale just repeats each element.
    fn repeats(&self) -> bool {
        let aligned = match self.coordinates {
            "asymmetric" | "tf_half_pixel_for_nn" => matches!(self.rounding, "floor" | "legacy"),
            mode => mode.contains("half_pixel") && self.rounding.starts_with("round"),
        };
        self.filter.is_none() && aligned
    }

    /// Where each element of the result lies in the input.
    fn coordinates<'a>(&self, stretch: &Stretch<'a>) -> Result<Value<'a>> {
        let Stretch { from, to, scale: [times, over], crop, .. } = stretch;
        let builder = times.builder;
        let index = builder.iota(to)?.cast(DType::F64)?;
        // A scale such as 0.6 is inexact, which must not carry a coordinate across a pixel's edge.
        let unscaled = |x: Value<'a>| match x.mul(*over)?.div(*times)? {
            at if self.filter.is_some() => Ok(at),
            at => at.less(EXACT_IN_F32)?.select(at.cast(DType::F32)?.cast(DType::F64)?, at),
        };
        let centered = || unscaled(index.add(0.5)?)?.sub(0.5);
        let single = || builder.scalar(DType::I64, to)?.equal(1);
        let intervals = (to - 1).maximum(&Dim::ONE);
        match (self.coordinates, *crop) {
            (_, Some([start, end])) => {
                let extent = end.sub(start)?;
                let spread = index.mul(extent)?.mul(from - 1)?.div(intervals)?;
                single()?.select(extent.mul(from - 1)?.div(2)?, spread)?.add(start.mul(from - 1)?)
            }
            ("asymmetric", _) => unscaled(index),
            ("tf_half_pixel_for_nn", _) => unscaled(index.add(0.5)?),
            ("align_corners", _) => index.mul(from - 1)?.div(intervals),
            ("pytorch_half_pixel", _) => single()?.select(0, centered()?),
            ("half_pixel_symmetric", _) => {
                centered()?.add(unscaled(builder.scalar(DType::F64, to)?)?.rsub(from)?.div(2)?)
            }
            _ => centered(),
        }
    }

    fn nearest<'a>(&self, x: Value<'a>, stretch: &Stretch<'a>, at: Value<'a>) -> Result<Value<'a>> {
        let positions = match self.rounding {
            "round_prefer_floor" => at.sub(0.5)?.ceil()?,
            "round_prefer_ceil" => at.add(0.5)?.floor()?,
            "floor" => at.floor()?,
            "ceil" => at.ceil()?,
            _ => stretch.scale[0].less(stretch.scale[1])?.select(at.ceil()?, at.floor()?)?,
        };
        x.gather(stretch.axis, stretch.indices(positions)?)
    }

    fn interpolate<'a>(
        &self,
        x: Value<'a>,
        filter: Filter,
        stretch: &Stretch<'a>,
        at: Value<'a>,
    ) -> Result<Value<'a>> {
        let Taps { positions, mut weights } = match self.antialias {
            false => filter.taps(at)?,
            true => {
                let [times, over] = stretch.scale;
                // An empty result has no scale.
                let width = times.equal(0)?.select(1, over.div(times)?.max(1)?)?;
                let radius = width.mul(filter.radius())?.ceil()?.cast(DType::I64)?.one_size()?;
                filter.taps_within(at, &radius, |distance| distance.div(width))?
            }
        };
        if self.exclude_outside {
            let outside = positions.less(0)?.or(positions.greater_equal(&stretch.from)?)?;
            weights = outside.select(0, weights)?;
        }
        if self.antialias || self.exclude_outside {
            let total = weights.sum(&[1])?;
            weights = weights.div(total.equal(0)?.select(1, total)?)?;
        }

        let (axis, indices, weights) =
            (stretch.axis, stretch.indices(positions)?, weights.cast(x.dtype())?);
        let none_is_zero = weights.known().is_some_and(|weights| !weights.to_f64().contains(&0.0));
        let weighed = |indices: Value<'a>, weights: Value<'a>| {
            let shape = [weights.shape(), vec![Dim::ONE; x.rank() - axis - 1]].concat();
            let weights = weights.reshape(&shape)?;
            let terms = x.gather(axis, indices)?.mul(weights)?;
            // An element with no weight has no say, even if it is NaN or infinite.
            if none_is_zero { Ok(terms) } else { weights.equal(0)?.select(-0.0, terms) }
        };
        let Some(taps @ 1..=MOST_SEPARATE_TAPS) = indices.dim(1)?.as_usize() else {
            return weighed(indices, weights)?.sum(&[axis + 1])?.squeeze(&[axis + 1]);
        };
        let term = |tap| weighed(indices.at(1, tap)?, weights.at(1, tap)?);
        (1..taps).try_fold(term(0)?, |sum, tap| sum.add(term(tap)?))
    }
}

impl<'a> Stretch<'a> {
    /// The nearest indices within the input.
    fn indices(&self, positions: Value<'a>) -> Result<Value<'a>> {
        positions.clamp(0, &self.from - 1)?.cast(DType::I32)
    }
}
