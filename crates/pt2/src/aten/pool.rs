//! Pooling and resampling.

use pellucid_source::Attribute;
use pellucid_tensor::Tensor;

use super::prelude::*;

pub(super) const RULES: Table = &[
    ("max_pool1d max_pool2d max_pool3d", max_pool),
    ("max_pool1d_with_indices max_pool2d_with_indices max_pool3d_with_indices", max_pool),
    ("avg_pool1d avg_pool2d avg_pool3d", |c| {
        let mut with = window(c)?;
        with.push(("count_include_pad", c.flag("count_include_pad", true)?.into()));
        batched(c, spatial(c), |x| Ok(c.op_with("AveragePool", [x], &with)))
    }),
    ("adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d", adaptive),
    ("_adaptive_avg_pool2d _adaptive_avg_pool3d", adaptive),
    ("adaptive_max_pool1d adaptive_max_pool2d adaptive_max_pool3d", adaptive),
    ("upsample_nearest1d upsample_nearest2d upsample_nearest3d", |c| {
        nearest(c, "asymmetric", "floor")
    }),
    ("_upsample_nearest_exact1d _upsample_nearest_exact2d _upsample_nearest_exact3d", |c| {
        nearest(c, "half_pixel", "round_prefer_ceil")
    }),
    ("upsample_linear1d upsample_bilinear2d upsample_trilinear3d", |c| interpolate(c, "linear")),
    ("upsample_bicubic2d", |c| interpolate(c, "cubic")),
    ("im2col", |c| batched(c, 2, |x| patches(c, x))),
    ("grid_sampler grid_sampler_2d grid_sampler_3d", |c| {
        let choice = |name, choices: [&str; 3]| {
            let choice = usize::try_from(c.fixed(name, 0)?).ok().and_then(|n| choices.get(n));
            choice.map(|&choice| choice.into()).ok_or_else(|| unsupported!("it has another {name}"))
        };
        let with = [
            ("mode", choice("interpolation_mode", ["linear", "nearest", "cubic"])?),
            ("padding_mode", choice("padding_mode", ["zeros", "border", "reflection"])?),
            ("align_corners", c.flag("align_corners", false)?.into()),
        ];
        Ok(c.op_with("GridSample", [c.x()?, c.get("grid")?], &with))
    }),
];

/// The digit in a name such as `max_pool2d`.
fn spatial(c: &Call) -> usize {
    c.name.chars().find_map(|letter| letter.to_digit(10)).unwrap_or(0) as usize
}

/// A list in which one number stands for all axes, and none for `default`.
pub(super) fn per_axis(c: &Call, name: &str, axes: usize, default: i64) -> Result<Vec<i64>> {
    match *c.fixed_list(name)? {
        [] => Ok(vec![default; axes]),
        [value] => Ok(vec![value; axes]),
        ref values if values.len() == axes => Ok(values.to_vec()),
        ref values => Err(invalid!("expected {axes} numbers in {name:?}, found {}", values.len())),
    }
}

/// Applies `layer` to the first argument, which PyTorch allows to have no batch axis.
pub(super) fn batched(
    c: &Call,
    spatial: usize,
    layer: impl FnOnce(ValueId) -> Result<ValueId>,
) -> Result<ValueId> {
    let added = batch_axis(c, spatial)?;
    Ok(c.squeeze(layer(c.unsqueeze(c.x()?, added))?, added))
}

fn batch_axis(c: &Call, spatial: usize) -> Result<&'static [usize]> {
    Ok(if c.input()?.rank() == spatial + 1 { &[0] } else { &[] })
}

fn window(c: &Call) -> Result<Vec<(&'static str, Attribute)>> {
    let list = |name, default| per_axis(c, name, spatial(c), default);
    let stride = if c.fixed_list("stride")?.is_empty() { "kernel_size" } else { "stride" };
    Ok(vec![
        ("kernel_shape", list("kernel_size", 1)?.into()),
        ("strides", list(stride, 1)?.into()),
        ("pads", list("padding", 0)?.repeat(2).into()),
        ("dilations", list("dilation", 1)?.into()),
        ("ceil_mode", c.flag("ceil_mode", false)?.into()),
    ])
}

fn max_pool(c: &Call) -> Result<ValueId> {
    let (x, with, spatial) = (c.input()?, window(c)?, spatial(c));
    if !c.wants(1) {
        return batched(c, spatial, |x| Ok(c.op_with("MaxPool", [x], &with)));
    }
    let added = batch_axis(c, spatial)?;
    let [values, indices] = c.outputs("MaxPool", [c.unsqueeze(x.id, added)], &with);
    // ONNX counts through the whole tensor, PyTorch through one plane.
    let plane = c.product(&c.sizes(x)[x.rank().saturating_sub(spatial)..]);
    c.all([values, c.op("Mod", [indices, c.scalar(plane)])].map(|y| c.squeeze(y, added)))
}

/// `[n, c, rows, columns]` as `[n, c * kernel, positions]`.
fn patches(c: &Call, x: ValueId) -> Result<ValueId> {
    let list = |name, default| per_axis(c, name, 2, default);
    let (kernel, dilation) = (list("kernel_size", 1)?, list("dilation", 1)?);
    let (padding, stride) = (list("padding", 0)?, list("stride", 1)?);
    let pads = Vec::from_iter([0, 0, padding[0], padding[1]].repeat(2).into_iter().map(Int::Fixed));
    let mut y = c.op("Pad", [x, c.list(&pads)]);
    for index in [1, 0] {
        let steps =
            |end: Int, step: i64| c.op("Range", [c.scalar(0), c.scalar(end), c.scalar(step)]);
        let reach = c.arithmetic("Mul", c.arithmetic("Sub", kernel[index], 1), dilation[index]);
        let starts = steps(c.arithmetic("Sub", c.measure(y, 2 + index), reach), stride[index]);
        let offsets = c.unsqueeze(steps(c.arithmetic("Add", reach, 1), dilation[index]), &[1]);
        y = c.along("Gather", [y, c.op("Add", [offsets, starts])], 2 + index);
    }
    let y = c.transpose(y, &[0, 1, 2, 4, 3, 5]);
    let size = |axes: &[usize]| c.product(&Vec::from_iter(axes.iter().map(|&a| c.measure(y, a))));
    Ok(c.reshape(y, &[size(&[0]), size(&[1, 2, 3]), size(&[4, 5])]))
}

fn adaptive(c: &Call) -> Result<ValueId> {
    let (x, spatial) = (c.input()?, spatial(c));
    let (pool, reduce) = match c.name.contains("max") {
        true => ("MaxPool", "ReduceMax"),
        false => ("AveragePool", "ReduceMean"),
    };
    let axes = Vec::from_iter(x.rank().saturating_sub(spatial)..x.rank());
    let counts = per_axis(c, "output_size", spatial, 1)?;
    if counts.iter().all(|&count| count == 1) {
        return batched(c, spatial, |x| Ok(c.op(&format!("Global{pool}"), [x])));
    }
    let even = axes.iter().zip(&counts).map(|(&axis, &count)| {
        x.fixed_size(axis)
            .filter(|size| size.checked_rem(count) == Some(0))
            .map(|size| size / count)
    });
    if let Some(kernel) = even.collect::<Option<Vec<i64>>>() {
        let with = [("kernel_shape", kernel.clone().into()), ("strides", kernel.into())];
        return batched(c, spatial, |x| Ok(c.op_with(pool, [x], &with)));
    }
    // Windows differ in size, so each is reduced by itself, an axis at a time.
    axes.into_iter().zip(counts).try_fold(x.id, |y, (axis, count)| {
        let size = c.size(x, axis);
        let window = |index: i64| {
            let start = c.arithmetic("Div", c.arithmetic("Mul", index, size), count);
            let end = c.arithmetic("Add", c.arithmetic("Mul", index + 1, size), count - 1);
            let window = c.slice(y, axis, start, c.arithmetic("Div", end, count));
            c.charge(0).map(|()| c.reduce(reduce, window, &[axis], true))
        };
        c.charge(count.try_into().unwrap_or(usize::MAX))?;
        Ok(c.concat(&(0..count).map(window).collect::<Result<Vec<_>>>()?, axis))
    })
}

fn nearest(c: &Call, coordinates: &str, rounding: &str) -> Result<ValueId> {
    resize(c, coordinates, ("nearest_mode", rounding.into()))
}

fn interpolate(c: &Call, mode: &str) -> Result<ValueId> {
    let coordinates = if c.flag("align_corners", false)? { "align_corners" } else { "half_pixel" };
    resize(c, coordinates, ("mode", mode.into()))
}

fn resize(c: &Call, coordinates: &str, mode: (&str, Attribute)) -> Result<ValueId> {
    let (x, factors) = (c.input()?, c.floats("scale_factors")?);
    let with = [mode, ("coordinate_transformation_mode", coordinates.into())];
    let sizes = c.sizes(x);
    let (kept, resized) = sizes.split_at(x.rank().min(2));
    let resized = if factors.is_empty() {
        c.shape("output_size")?
    } else if coordinates == "align_corners" {
        // The factors then give only the sizes, where ONNX would use them unrounded.
        let scale = |(&size, factor)| {
            let size = c.cast(c.scalar(size), DType::I64, DType::F64);
            let size = c.op("Mul", [size, c.number(factor, DType::F64)]);
            Int::Value(c.cast(size, DType::F64, DType::I64))
        };
        resized.iter().zip(factors).map(scale).collect()
    } else {
        // Sizes are rounded down, so a factor that `f32` cannot hold must err upwards.
        let narrow = |factor: f64| match factor as f32 {
            near if f64::from(near) < factor => near.next_up(),
            near => near,
        };
        let scales = [1.0, 1.0].into_iter().chain(factors.into_iter().map(narrow));
        return Ok(c.op_with(
            "Resize",
            [x.id, OMITTED, c.constant(Tensor::vector(scales.collect()))],
            &with,
        ));
    };
    Ok(c.op_with("Resize", [x.id, OMITTED, OMITTED, c.list(&[kept, &resized].concat())], &with))
}
