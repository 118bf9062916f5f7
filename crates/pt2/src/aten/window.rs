//! Operators over sliding windows: convolutions, pools, and unfolding.

use pellucid_source::Attribute;

use super::prelude::*;

pub(super) const RULES: Table = &[
    ("conv1d conv2d conv3d", |c| convolution(c, false)),
    ("conv_transpose1d conv_transpose2d conv_transpose3d", |c| convolution(c, true)),
    ("convolution _convolution", |c| {
        c.ignore(&["benchmark", "deterministic", "allow_tf32"]);
        convolution(c, c.flag("transposed", false)?)
    }),
    ("max_pool1d max_pool2d max_pool3d", max_pool),
    ("max_pool1d_with_indices max_pool2d_with_indices max_pool3d_with_indices", max_pool),
    ("avg_pool1d avg_pool2d avg_pool3d", |c| batched(c, c.spatial(), |x| average_pool(c, x))),
    ("adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d", adaptive),
    ("_adaptive_avg_pool2d _adaptive_avg_pool3d", adaptive),
    ("adaptive_max_pool1d adaptive_max_pool2d adaptive_max_pool3d", adaptive),
    ("im2col", |c| batched(c, 2, |x| patches(c, x))),
    ("col2im", |c| {
        let (image, block) = (c.list(&c.shape("output_size")?), c.list(&c.shape("kernel_size")?));
        let with = slides(c, 2)?;
        batched(c, 1, |x| Ok(x.op("Col2Im", &[image, block], &with).with_rank(4)))
    }),
];

pub(super) type Settings = Vec<(&'static str, Attribute)>;

/// Applies `layer` to the first argument, which PyTorch allows to have no batch axis.
fn batched<'a>(
    c: Call<'a>,
    spatial: usize,
    layer: impl FnOnce(Value<'a>) -> Result<Value<'a>>,
) -> Result<Value<'a>> {
    let x = c.x()?;
    if x.rank == spatial + 1 { Ok(layer(x.unsqueeze(0))?.squeeze(&[0])) } else { layer(x) }
}

/// ONNX's convolutions and averages take only floats.
fn real(x: Value) -> Value {
    if x.dtype.is_float() { x } else { x.double() }
}

/// The strides, dilations and padding of a convolution.
pub(super) fn slides(c: Call, spatial: usize) -> Result<Settings> {
    Ok(vec![
        ("strides", c.per_axis("stride", spatial, 1)?.into()),
        ("dilations", c.per_axis("dilation", spatial, 1)?.into()),
        match c.arg("padding") {
            Some(Arg::Text("same")) => ("auto_pad", "SAME_UPPER".into()),
            Some(Arg::Text("valid")) => ("auto_pad", "VALID".into()),
            _ => ("pads", c.per_axis("padding", spatial, 0)?.repeat(2).into()),
        },
    ])
}

fn convolution(c: Call, transposed: bool) -> Result<Value> {
    let (weight, bias) = (real(c.get("weight")?), c.optional("bias")?.map(real));
    let spatial = weight.rank.saturating_sub(2);
    let mut with = slides(c, spatial)?;
    with.push(("group", c.fixed("groups", 1)?.into()));
    let output_padding = c.per_axis("output_padding", spatial, 0)?;
    with.extend(transposed.then(|| ("output_padding", output_padding.into())));
    let op = if transposed { "ConvTranspose" } else { "Conv" };
    batched(c, spatial, |x| Ok(real(x).apply(op, &[Some(weight), bias], &with)))
}

/// A pool's kernel, strides and padding.
pub(super) fn geometry(c: Call) -> Result<[Vec<i64>; 3]> {
    let list = |name, default| c.per_axis(name, c.spatial(), default);
    let stride = if c.fixed_list("stride")?.is_empty() { "kernel_size" } else { "stride" };
    Ok([list("kernel_size", 1)?, list(stride, 1)?, list("padding", 0)?])
}

fn window(c: Call) -> Result<Settings> {
    let [kernel, strides, padding] = geometry(c)?;
    Ok(vec![
        ("kernel_shape", kernel.into()),
        ("strides", strides.into()),
        ("pads", padding.repeat(2).into()),
        ("dilations", c.per_axis("dilation", c.spatial(), 1)?.into()),
        ("ceil_mode", c.flag("ceil_mode", false)?.into()),
    ])
}

fn max_pool(c: Call) -> Result<Value> {
    let (x, with, spatial) = (c.x()?, window(c)?, c.spatial());
    if !c.wants(1) {
        return batched(c, spatial, |x| Ok(x.op("MaxPool", &[], &with)));
    }
    let added: &[usize] = if x.rank == spatial + 1 { &[0] } else { &[] };
    let [values, indices] = x.at_least(spatial + 2).outputs("MaxPool", &[], &with);
    // ONNX counts through the whole tensor, PyTorch through one plane.
    let plane = x.count(x.rank.saturating_sub(spatial)..x.rank);
    c.all([values, indices.with_dtype(DType::I64).fmod(plane)].map(|y| y.squeeze(added)))
}

fn average_pool<'a>(c: Call<'a>, x: Value<'a>) -> Result<Value<'a>> {
    let mut with = window(c)?;
    with.push(("count_include_pad", c.flag("count_include_pad", true)?.into()));
    let means = real(x).op("AveragePool", &[], &with);
    if !c.has("divisor_override") {
        return Ok(means);
    }
    // With enough zeros around the image, every window is whole, and so its sum is known.
    let [kernel, strides, padding] = geometry(c)?;
    let padded =
        (2..).zip(padding.iter().zip(&strides)).fold(real(x), |x, (axis, (&pad, &stride))| {
            x.pad(axis, pad, pad.saturating_add(stride), 0)
        });
    let volume: f64 = kernel.iter().map(|&size| size as f64).product();
    let whole = padded.op(
        "AveragePool",
        &[],
        &[("kernel_shape", kernel.into()), ("strides", strides.into())],
    );
    let sums = (2..x.rank).fold(whole, |y, axis| y.slice(axis, 0, means.size(axis))) * volume;
    Ok(if x.dtype.is_float() { sums } else { sums.round() } / c.float("divisor_override", 1.0)?)
}

/// `[n, c, rows, columns]` as `[n, c * kernel, positions]`.
fn patches<'a>(c: Call<'a>, x: Value<'a>) -> Result<Value<'a>> {
    let (kernel, dilation) = (c.per_axis("kernel_size", 2, 1)?, c.per_axis("dilation", 2, 1)?);
    let (padding, stride) = (c.per_axis("padding", 2, 0)?, c.per_axis("stride", 2, 1)?);
    let windows = [1, 0].into_iter().fold(x, |y, index| {
        let (axis, offsets) = (2 + index, c.iota(kernel[index]) * dilation[index]);
        let y = y.pad(axis, padding[index], padding[index], 0);
        let reach = (Int::Fixed(kernel[index]) - 1) * dilation[index];
        y.gather(
            axis,
            offsets.unsqueeze(1) + c.range([0.into(), y.size(axis) - reach, stride[index].into()]),
        )
    });
    Ok(windows.swap(3, 4).merge(4, 6).merge(1, 4))
}

/// The `count` windows of an adaptive pool along an axis of this size: their positions, as
/// `[count, longest]`, and which of those are really theirs. The others repeat the last.
pub(super) fn adaptive_windows<'a>(c: Call<'a>, size: Int<'a>, count: Int<'a>) -> [Value<'a>; 2] {
    let index = c.iota(count).unsqueeze(1);
    let (first, last) = (index * size / count, ((index + 1) * size - 1) / count);
    let positions = first + c.iota(size.div_ceil(count.max(1)) + 1);
    [positions.min(last), positions.le(last)]
}

fn adaptive(c: Call) -> Result<Value> {
    let (x, spatial, greatest) = (c.x()?, c.spatial(), c.name.contains("max"));
    let axes = x.rank.saturating_sub(spatial)..x.rank;
    let counts = c.shape("output_size")?.into_iter().cycle();
    let counts = Vec::from_iter(axes.clone().zip(counts));
    let pool = if greatest { "MaxPool" } else { "AveragePool" };
    let even = counts.iter().map(|&(axis, count)| {
        let (size, count) = (x.fixed_size(axis)?, count.fixed()?);
        (size.checked_rem(count)? == 0).then(|| size / count)
    });
    match even.collect::<Option<Vec<i64>>>() {
        _ if c.wants(1) || !x.dtype.is_float() => {}
        _ if counts.iter().all(|(_, count)| count.is(1)) => {
            return batched(c, spatial, |x| Ok(x.map(&format!("Global{pool}"))));
        }
        Some(kernel) => {
            let with = [("kernel_shape", kernel.clone().into()), ("strides", kernel.into())];
            return batched(c, spatial, |x| Ok(x.op(pool, &[], &with)));
        }
        None => {}
    }
    // The last axis goes first, so that of equal maxima the first in the plane is found.
    let plane = || c.iota(x.count(axes.clone())).reshape(&x.sizes_of(axes.clone())).expand_like(x);
    let (mut y, mut indices) = (x, c.wants(1).then(plane));
    for (axis, count) in counts.into_iter().rev() {
        let [positions, inside] = adaptive_windows(c, x.size(axis), count);
        let (windows, inside) = (y.gather(axis, positions), inside.trailed(x.rank + 1 - axis));
        y = match greatest {
            true => windows.amax(&[axis + 1], false),
            false => {
                windows.unless(!inside, 0).sum(&[axis + 1], false) / inside.long().sum(&[1], false)
            }
        };
        indices = indices.map(|indices| {
            let best = windows.find("ArgMax", axis + 1);
            indices.gather(axis, positions).gather_elements(axis + 1, best).squeeze(&[axis + 1])
        });
    }
    c.all([y].into_iter().chain(indices))
}
