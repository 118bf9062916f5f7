//! The operators of quantized programs: PT2E's `quantized_decomposed`, and torchao's.

use super::prelude::*;

pub(super) const RULES: Table = &[
    ("quantized_decomposed.quantize_per_tensor", |c| quantize(c, Blocks::whole(c)?)),
    ("quantized_decomposed.dequantize_per_tensor", |c| dequantize(c, Blocks::whole(c)?)),
    ("quantized_decomposed.quantize_per_channel", |c| quantize(c, Blocks::channels(c)?)),
    ("quantized_decomposed.dequantize_per_channel", |c| dequantize(c, Blocks::channels(c)?)),
    ("quantized_decomposed.quantize_per_token", |c| quantize(c, Blocks::groups(c)?)),
    ("quantized_decomposed.dequantize_per_token", |c| dequantize(c, Blocks::groups(c)?)),
    ("quantized_decomposed.quantize_per_channel_group", |c| quantize(c, Blocks::groups(c)?)),
    ("quantized_decomposed.dequantize_per_channel_group", |c| dequantize(c, Blocks::groups(c)?)),
    ("torchao.quantize_affine", |c| quantize(c, Blocks::listed(c)?)),
    ("torchao.dequantize_affine", |c| dequantize(c, Blocks::listed(c)?)),
    ("fake_quantize_per_tensor_affine", |c| fake_quantize(c, Blocks::whole(c)?)),
    ("fake_quantize_per_channel_affine", |c| fake_quantize(c, Blocks::channels(c)?)),
    ("quantized_decomposed.choose_qparams", |c| choose(c, Blocks::whole(c)?, "ASYMMETRIC")),
    ("quantized_decomposed.choose_qparams_symmetric", |c| {
        choose(c, Blocks::whole(c)?, "SYMMETRIC")
    }),
    ("torchao.choose_qparams_affine", |c| {
        choose(c, Blocks::listed(c)?, c.text("mapping_type", "")?)
    }),
    ("quantized_decomposed.choose_qparams_per_token", |c| {
        let x = c.input()?.widen();
        let scale = x.abs().amax(&[x.last_axis()], true).max(1e-5) / 127;
        c.all([scale, scale.filled(0)])
    }),
    ("quantized_decomposed.choose_qparams_per_token_asymmetric", choose_per_token),
    ("quantized_decomposed._choose_qparams_per_token_asymmetric_impl", choose_per_token),
    ("_int_mm", |c| {
        Ok(c.input()?.op("MatMulInteger", &[c.tensor("mat2")?], &[]).with_dtype(DType::I32))
    }),
    ("_weight_int8pack_mm", |c| {
        let (weights, scales) = (c.get_as("mat2", DType::F32)?, c.tensor("scales")?);
        Ok(c.input()?.widen().matmul((weights * scales.unsqueeze(1)).t()))
    }),
];

/// The first argument, in blocks of elements that share a scale and a zero point.
struct Blocks<'a> {
    /// An axis with several blocks of several elements has become two.
    x: Value<'a>,
    /// The axes within a block.
    within: Vec<usize>,
}

impl<'a> Blocks<'a> {
    fn whole(c: Call<'a>) -> Result<Self> {
        c.input().map(|x| Self { x, within: x.all_axes() })
    }

    fn channels(c: Call<'a>) -> Result<Self> {
        let x = c.input()?;
        Ok(Self { x, within: x.axes_but(&[c.axis("axis", 0)?]) })
    }

    /// Along the last axis, which is one group unless a size is given.
    fn groups(c: Call<'a>) -> Result<Self> {
        let x = c.input()?;
        let last = x.size(x.last_axis());
        let mut sizes = vec![Int::Fixed(1); x.last_axis()];
        sizes.push(c.integer_or("group_size", last)?.min(last));
        Ok(Self::of_sizes(x, &sizes))
    }

    fn listed(c: Call<'a>) -> Result<Self> {
        Ok(Self::of_sizes(c.input()?, &c.shape("block_size")?))
    }

    fn of_sizes(x: Value<'a>, sizes: &[Int<'a>]) -> Self {
        let (mut shape, mut within) = (Vec::new(), Vec::new());
        for (axis, &size) in sizes.iter().enumerate() {
            let count = x.size(axis) / size;
            shape.extend((!count.is(1) || size.is(1)).then_some(count));
            if !size.is(1) {
                within.push(shape.len());
                shape.push(size);
            }
        }
        Self { x: x.reshape(&shape), within }
    }

    fn is_whole(&self) -> bool {
        self.within.len() == self.x.rank
    }

    /// A value for each block, in a shape that broadcasts.
    fn spread(&self, parameter: Value<'a>) -> Value<'a> {
        if self.is_whole() {
            return parameter.reshape(&[]);
        }
        let size = |axis| if self.within.contains(&axis) { 1.into() } else { self.x.size(axis) };
        parameter.reshape(&Vec::from_iter((0..self.x.rank).map(size)))
    }

    /// The least and the greatest of each block, with 0 between them.
    fn extent(&self) -> [Value<'a>; 2] {
        [self.x.amin(&self.within, true).min(0), self.x.amax(&self.within, true).max(0)]
    }
}

fn scale(c: Call, dtype: DType) -> Result<Value> {
    c.get_as(c.either("scales", "scale"), dtype)
}

fn zero_point(c: Call, dtype: DType) -> Result<Option<Value>> {
    let name = c.either("zero_points", "zero_point");
    c.has(name).then(|| c.get_as(name, dtype)).transpose()
}

/// The least and the greatest level, which are by default those of the integers' dtype.
fn levels(c: Call, integers: DType) -> Result<[Value; 2]> {
    let bound = |name, far: f64| match c.has(name) {
        true => c.get_as(name, DType::F64),
        false => Ok(c.number(far, integers).double()),
    };
    Ok([bound("quant_min", f64::NEG_INFINITY)?, bound("quant_max", f64::INFINITY)?])
}

/// Whether the levels are all those of their dtype, to which a cast saturates anyway.
fn spans(c: Call, integers: DType) -> Result<bool> {
    let ends = match integers {
        DType::I8 => [-128, 127],
        DType::U8 => [0, 255],
        _ => return Ok(false),
    };
    Ok([c.fixed("quant_min", ends[0])?, c.fixed("quant_max", ends[1])?] == ends)
}

/// The levels, still as floats, for a cast to `integers`. PyTorch multiplies by the inverse of the
/// scale. Where it can, this ends as `QuantizeLinear` does, which is the form that passes know.
fn to_levels<'a>(c: Call<'a>, blocks: &Blocks<'a>, integers: DType) -> Result<Value<'a>> {
    let scale = match c.arg(c.either("scales", "scale")) {
        Some(&Arg::Value(scale)) if scale.rank > 0 && !blocks.is_whole() => scale,
        _ => scale(c, DType::F64)?,
    };
    let x = match c.name {
        "torchao.quantize_affine" if scale.dtype != DType::F64 => {
            blocks.x.cast(blocks.x.dtype.max(scale.dtype))
        }
        _ if blocks.is_whole() => blocks.x.widen(),
        _ => blocks.x.widen().cast(scale.dtype.max(DType::F32)),
    };
    let scaled = x * blocks.spread(scale).recip();
    let zero = zero_point(c, x.dtype)?.map_or_else(|| x.like(0), |zero| blocks.spread(zero));
    // These two round after they have added.
    let late = c.name.ends_with("token") || c.name.ends_with("group");
    let [least, most] = levels(c, integers)?;
    let rounded =
        |scaled: Value<'a>| if late { (scaled + zero).round() } else { scaled.round() + zero };
    Ok(match c.arg("zero_point") {
        _ if spans(c, integers)? => rounded(scaled),
        Some(Arg::Int(_)) if !late => rounded(scaled.clamp(least - zero, most - zero)),
        _ => rounded(scaled).clamp(least, most),
    })
}

fn quantize<'a>(c: Call<'a>, blocks: Blocks<'a>) -> Result<Value<'a>> {
    Ok(to_levels(c, &blocks, c.dtype)?.cast(c.dtype).reshape_like(c.input()?))
}

fn fake_quantize<'a>(c: Call<'a>, blocks: Blocks<'a>) -> Result<Value<'a>> {
    let levels = to_levels(c, &blocks, DType::I32)?;
    let zero =
        zero_point(c, levels.dtype)?.map_or_else(|| levels.like(0), |zero| blocks.spread(zero));
    Ok((levels - zero) * blocks.spread(scale(c, levels.dtype)?))
}

fn dequantize<'a>(c: Call<'a>, blocks: Blocks<'a>) -> Result<Value<'a>> {
    c.ignore(&["quant_min", "quant_max", "input_dtype"]);
    let (x, wide) = (blocks.x, c.dtype.max(DType::F32));
    let centred =
        zero_point(c, wide)?.map_or(x.cast(wide), |zero| x.cast(wide) - blocks.spread(zero));
    Ok((centred * blocks.spread(scale(c, wide)?)).reshape_like(c.input()?))
}

/// The scale and the zero point that cover each block.
fn choose<'a>(c: Call<'a>, blocks: Blocks<'a>, mapping: &str) -> Result<Value<'a>> {
    c.ignore(&["scale_dtype", "zero_point_dtype", "keepdim"]);
    let Some(&Arg::DType(integers)) = c.arg(c.either("target_dtype", "dtype")) else {
        return Err(unsupported!("it quantizes to a dtype that is not a plain integer"));
    };
    let ([low, high], [least, most]) = (blocks.extent(), levels(c, integers)?);
    let smallest_normal =
        if low.dtype == DType::F16 { 2f64.powi(-14) } else { f32::MIN_POSITIVE.into() };
    let scale = match mapping {
        "ASYMMETRIC" => (high - low) / (most - least),
        "SYMMETRIC" => high.max(-low) / ((most - least) / 2),
        "SYMMETRIC_NO_CLIPPING_ERR" => (low / least).max(high / most),
        _ => return Err(unsupported!("it has the mapping {mapping:?}")),
    };
    let scale = scale.max(c.float("eps", smallest_normal)?);
    let zero = match mapping {
        "ASYMMETRIC" => (-(low / scale).round() + least).clamp(least, most),
        _ if c.name.starts_with("torchao") => scale.filled(((least + most + 1) / 2).trunc()),
        _ => scale.filled(if integers == DType::U8 { 128 } else { 0 }),
    };
    let counts = match c.has("block_size") {
        true => c
            .input()?
            .sizes()
            .into_iter()
            .zip(c.shape("block_size")?)
            .map(|(all, each)| all / each)
            .collect(),
        false => vec![Int::Fixed(1)],
    };
    c.all([scale, zero].map(|parameter| match counts.len() == c.result_rank() {
        true => parameter.reshape(&counts),
        false => parameter.squeeze(&blocks.within),
    }))
}

/// XNNPACK's choice, whose zero point comes from the end that rounds less.
fn choose_per_token(c: Call) -> Result<Value> {
    let x = c.input()?;
    let [low, high] = Blocks { x, within: vec![x.last_axis()] }.extent();
    let scale = ((high - low) / 255).max(f64::from(f32::EPSILON));
    let (low, high) = (low / scale, high / scale);
    let zero = ((low - 128) + (high + 127)).gt(0).choose(-128.0 - low, 127.0 - high);
    c.all([scale, zero.clamp(-128, 127).round()])
}
