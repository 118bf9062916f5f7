//! The gradients that core ATen has, for programs that differentiate as they infer.

use super::prelude::*;
use super::window::{adaptive_windows, geometry, slides};

pub(super) const RULES: Table = &[
    ("embedding_dense_backward", embedding),
    ("max_pool2d_with_indices_backward", |c| {
        c.ignore(&["kernel_size", "stride", "padding", "dilation", "ceil_mode"]);
        let x = c.x()?;
        let first = x.rank.saturating_sub(2);
        let [zeros, indices, gradient] = [x.filled(0), c.tensor("indices")?, c.get("grad_output")?]
            .map(|each| each.merge(first, x.rank));
        Ok(zeros.scatter_elements(first, indices, gradient, "add").reshape_like(x))
    }),
    ("avg_pool2d_backward", average_pool),
    ("_adaptive_avg_pool2d_backward", |c| {
        let x = c.x()?;
        Ok((x.rank.saturating_sub(2)..x.rank).fold(c.get("grad_output")?, |gradient, axis| {
            let [positions, inside] = adaptive_windows(c, x.size(axis), gradient.size(axis));
            let shares = gradient.like(inside) / inside.long().sum(&[1], true);
            spread(gradient, axis, x.size(axis), positions, shares)
        }))
    }),
    ("native_layer_norm_backward", |c| {
        c.ignore(&["bias"]);
        let (x, gradient) = (c.get("input")?, c.x()?);
        let first = x.rank.saturating_sub(c.shape("normalized_shape")?.len());
        let (batch, axes) = (Vec::from_iter(0..first), Vec::from_iter(first..x.rank));
        let statistics = [c.get("mean")?, c.get("rstd")?];
        let [input, weight] =
            normalization(x, gradient, c.get_or("weight", 1.0)?, statistics, &axes);
        masked(c, [input, weight.sum(&batch, false), gradient.sum(&batch, false)])
    }),
    ("native_group_norm_backward", |c| {
        let (x, groups, channels) = (c.get("input")?, c.integer("group")?, c.integer("C")?);
        let shape = [c.integer("N")?, groups, channels / groups, c.integer("HxW")?];
        let weight = c.get_or("weight", 1.0)?.expand(&[channels]).reshape(&shape[1..3]).trailed(3);
        let (gradient, statistics) = (c.x()?.reshape(&shape), [c.get("mean")?, c.get("rstd")?]);
        let [input, weight] = normalization(
            x.reshape(&shape),
            gradient,
            weight,
            statistics.map(|each| each.trailed(4)),
            &[2, 3],
        );
        let [weight, bias] = [weight, gradient].map(|each| each.sum(&[0, 3], false).flatten());
        masked(c, [input.reshape_like(x), weight, bias])
    }),
    ("convolution_backward", convolution),
];

/// The archive lists only the gradients that are not `None`.
fn masked<'a>(c: Call<'a>, gradients: [Value<'a>; 3]) -> Result<Value<'a>> {
    let asked =
        c.floats("output_mask")?.into_iter().map(|flag| flag != 0.0 || c.results.len() == 3);
    c.all(
        gradients.into_iter().zip(asked).filter_map(|(gradient, asked)| asked.then_some(gradient)),
    )
}

fn embedding(c: Call) -> Result<Value> {
    let (gradient, indices, count) =
        (c.x()?, c.tensor("indices")?.flatten(), c.integer("num_weights")?);
    let rows = gradient.merge(0, gradient.last_axis());
    let rows = rows.unless(indices.eq(c.integer("padding_idx")?).unsqueeze(1), 0);
    let sum = |rows| {
        c.real(0.0).expand(&[count, Value::size(rows, 1)]).scatter(0, &[indices], rows, "add")
    };
    match c.flag("scale_grad_by_freq", false)? {
        true => Ok(sum(rows) / sum(indices.filled(1).unsqueeze(1)).max(1)),
        false => Ok(sum(rows)),
    }
}

/// Adds each element along an axis, in its shares, to its positions in an axis of this size.
/// Positions and shares are `[count, taps]`.
fn spread<'a>(
    x: Value<'a>,
    axis: usize,
    size: Int<'a>,
    positions: Value<'a>,
    shares: Value<'a>,
) -> Value<'a> {
    let zeros =
        x.like(0).expand(&[x.sizes_of(0..axis), vec![size], x.sizes_of(axis + 1..x.rank)].concat());
    zeros.scatter(
        axis,
        &[positions],
        x.unsqueeze(axis + 1) * shares.trailed(x.rank + 1 - axis),
        "add",
    )
}

fn average_pool(c: Call) -> Result<Value> {
    c.ignore(&["ceil_mode"]);
    let (x, [kernel, strides, padding]) = (c.x()?, geometry(c)?);
    let (with_padding, own_divisor) =
        (c.flag("count_include_pad", true)?, c.optional("divisor_override")?);
    let gradient = c.get("grad_output")? / own_divisor.unwrap_or_else(|| c.real(1.0));
    Ok((x.rank.saturating_sub(2)..x.rank).enumerate().fold(gradient, |gradient, (index, axis)| {
        let (size, starts) =
            (x.size(axis), c.iota(gradient.size(axis)) * strides[index] - padding[index]);
        let positions = starts.unsqueeze(1) + c.iota(kernel[index]);
        let inside = positions.ge(0) & positions.lt(size);
        let counted = if with_padding { positions.lt(size + padding[index]) } else { inside };
        let divisor = if own_divisor.is_some() { c.int(1) } else { counted.long().sum(&[1], true) };
        spread(gradient, axis, size, positions.clamp(0, size - 1), gradient.like(inside) / divisor)
    }))
}

/// The gradient of the input, and the terms of the weight's.
fn normalization<'a>(
    x: Value<'a>,
    gradient: Value<'a>,
    weight: Value<'a>,
    [mean, inverse_deviation]: [Value<'a>; 2],
    axes: &[usize],
) -> [Value<'a>; 2] {
    let (normal, weighed) = ((x - mean) * inverse_deviation, gradient * weight);
    let across = weighed - weighed.mean(axes, true) - normal * (weighed * normal).mean(axes, true);
    [across * inverse_deviation, gradient * normal]
}

/// A transposed convolution is the adjoint of a plain one, which takes `fine` images to `coarse`.
fn convolution(c: Call) -> Result<Value> {
    c.ignore(&["bias_sizes", "output_padding"]);
    let (gradient, x, weight) = (c.x()?, c.get("input")?, c.get("weight")?);
    let (spatial, groups) = (weight.rank.saturating_sub(2), c.fixed("groups", 1)?);
    let transposed = c.flag("transposed", false)?;
    let (fine, coarse) = if transposed { (gradient, x) } else { (x, gradient) };
    let [strides, dilations, padding] = [("stride", 1), ("dilation", 1), ("padding", 0)]
        .map(|(name, default)| c.per_axis(name, spatial, default));
    let (strides, dilations, padding) = (strides?, dilations?, padding?);

    let mut with = slides(c, spatial)?;
    with.push(("group", groups.into()));
    let of_input = if transposed {
        (2..x.rank)
            .fold(gradient.op("Conv", &[weight], &with), |y, axis| y.slice(axis, 0, x.size(axis)))
    } else {
        with.retain(|(name, _)| *name != "pads");
        (2..).zip(&padding).fold(
            gradient.op("ConvTranspose", &[weight], &with),
            |y, (axis, &pad)| {
                y.pad(axis, pad.saturating_neg(), x.size(axis) + pad - y.size(axis), 0)
            },
        )
    };

    // Each element of the kernel sees a strided copy of the fine image.
    let windows = (0..spatial).rev().fold(fine, |y, index| {
        let axis = 2 + index;
        let taps = (c.iota(weight.size(axis)) * dilations[index]).unsqueeze(1);
        let padded = y.pad(axis, padding[index], padding[index], 0);
        padded
            .gather(axis, taps + c.iota(coarse.size(axis)) * strides[index])
            .move_axis(axis + 1, 2 + spatial)
    });
    let windows = windows.merge(2 + spatial, 2 + 2 * spatial).merge(1, 2 + spatial);
    let [rows, columns] = [coarse.merge(2, coarse.rank), windows]
        .map(|each| each.split(1, &[groups.into(), each.size(1) / groups]));
    let of_weight = rows.matmul(columns.t()).sum(&[0], false).reshape_like(weight);
    masked(c, [of_input, of_weight, gradient.sum(&gradient.axes_but(&[1]), false)])
}
