//! Operators that rearrange elements by a fixed pattern.

use pellucid_tensor::Tensor;

use super::{ANY, Operator, many, one};
use crate::call::Call;
use crate::error::{Result, ensure, invalid};
use crate::layout::{OUTSIDE, axis_list, common_shape, divide, plain_index, size, strides};
use crate::number::tensor;

pub const OPERATORS: &[Operator] = &[
    one("CenterCropPad", 2, "axes", center_crop_pad),
    one("Concat", ANY, "axis", concat),
    one("DepthToSpace", 1, "blocksize mode", depth_to_space),
    one("Expand", 2, "", expand),
    one("Pad", 4, "mode pads value", pad),
    one("ReverseSequence", 2, "batch_axis time_axis", reverse_sequence),
    one("Slice", 5, "starts ends axes", slice),
    one("SpaceToDepth", 1, "blocksize mode", space_to_depth),
    many("Split", 2, "axis split num_outputs", split),
    one("Tile", 2, "", tile),
    one("Transpose", 1, "perm", transpose),
    one("Trilu", 2, "upper", triangle),
];

pub fn expect_len<T>(name: &str, values: &[T], len: usize) -> Result<()> {
    ensure!(values.len() == len, "expected {len} entries in {name}, found {}", values.len());
    Ok(())
}

fn concat(call: &Call) -> Result<Tensor> {
    let axis = if call.node.opset < 4 { 1 } else { call.required_int("axis")? };
    call.concat(&call.variadic()?, call.axis(axis, call.input(0)?)?)
}

fn expand(call: &Call) -> Result<Tensor> {
    let x = call.input(0)?;
    call.broadcast(x, &common_shape(x.shape(), &call.shape_input(1)?)?)
}

fn transpose(call: &Call) -> Result<Tensor> {
    let x = call.input(0)?;
    let rank = x.shape().len();
    let order = match call.ints("perm")? {
        None => (0..rank).rev().collect(),
        order => axis_list(order, rank)?,
    };
    expect_len("perm", &order, rank)?;
    call.permute(x, &order)
}

fn tile(call: &Call) -> Result<Tensor> {
    let (x, repeats) = (call.input(0)?, call.shape_input(1)?);
    let old = x.shape();
    expect_len("repeats", &repeats, old.len())?;
    let shape: Vec<_> = old.iter().zip(repeats).map(|(len, n)| len.saturating_mul(n)).collect();
    call.remap(x, &shape, None, &|axis, index| Some(index % old[axis]))
}

fn split(call: &Call) -> Result<Vec<Tensor>> {
    let x = call.input(0)?;
    let axis = call.axis(0, x)?;
    let (len, count) = (x.shape()[axis], call.node.outputs.len());
    let parts = call.int("num_outputs", count as i64)?;
    ensure!(parts == count as i64, "expected {parts} outputs, found {count}");
    let sizes: Vec<usize> = match call.list("split", 1)? {
        Some(sizes) if !sizes.is_empty() => sizes.into_iter().map(size).collect::<Result<_>>()?,
        _ if call.node.opset < 18 => vec![divide(len, count)?; count],
        _ => {
            let most = len.div_ceil(count.max(1));
            (0..count).map(|part| most.min(len.saturating_sub(part * most))).collect()
        }
    };
    expect_len("split", &sizes, count)?;
    let total = sizes.iter().copied().fold(0, usize::saturating_add);
    ensure!(total == len, "expected parts that add up to {len}, found {sizes:?}");
    let mut end = 0;
    let part = |size| {
        end += size;
        call.along(x, axis, size, &|index| end - size + index)
    };
    sizes.into_iter().map(part).collect()
}

fn slice(call: &Call) -> Result<Tensor> {
    let x = call.input(0)?;
    let (starts, ends) = (call.required_list("starts", 1)?, call.required_list("ends", 2)?);
    let count = starts.len();
    let axes = call.list("axes", 3)?.unwrap_or_else(|| (0..count as i64).collect());
    let steps = call.list("steps", 4)?.unwrap_or_else(|| vec![1; count]);
    for (name, list) in [("ends", &ends), ("axes", &axes), ("steps", &steps)] {
        expect_len(name, list, count)?;
    }
    let mut shape = x.shape().to_vec();
    let mut walks = vec![(0, 1); shape.len()];
    for (entry, axis) in axis_list(Some(&axes), shape.len())?.into_iter().enumerate() {
        let (len, step) = (shape[axis] as i128, i128::from(steps[entry]));
        ensure!(step != 0, "expected a step along axis {axis}, found 0");
        let [start, end] = [starts[entry], ends[entry]].map(i128::from);
        let [start, end] = [start, end].map(|at| if at < 0 { at + len } else { at });
        let (start, end) = match step > 0 {
            true => (start.clamp(0, len), end.clamp(0, len)),
            false => (start.max(0).min(len - 1), end.clamp(-1, len - 1)),
        };
        shape[axis] = size(((end - start + step - step.signum()) / step).max(0))?;
        walks[axis] = (start, step);
    }
    call.remap(x, &shape, None, &|axis, index| {
        Some((walks[axis].0 + index as i128 * walks[axis].1) as usize)
    })
}

fn pad(call: &Call) -> Result<Tensor> {
    let (x, pads) = (call.input(0)?, call.required_list("pads", 1)?);
    let mode = call.choice("mode", &["constant", "reflect", "edge", "wrap"])?;
    let axes = axis_list(call.list("axes", 3)?.as_deref(), x.shape().len())?;
    expect_len("pads", &pads, 2 * axes.len())?;
    let mut margins = vec![(0, 0); x.shape().len()];
    for (entry, &axis) in axes.iter().enumerate() {
        margins[axis] = (pads[entry].into(), pads[entry + axes.len()].into());
    }
    let fill = match call.optional(2).filter(|fill| !fill.is_empty()) {
        Some(_) => call.input_like(2, x)?.reshape(&[])?,
        None => tensor(x.dtype(), &[], &[call.float("value", 0.0)?])?,
    };
    padded(call, x, &margins, mode, Some(&fill))
}

/// Negative margins crop, and do so before the others pad.
fn padded(
    call: &Call,
    x: &Tensor,
    margins: &[(i128, i128)],
    mode: &str,
    fill: Option<&Tensor>,
) -> Result<Tensor> {
    let (mut shape, mut kept) = (Vec::new(), Vec::new());
    for (&len, &(before, after)) in x.shape().iter().zip(margins) {
        let (total, rest) =
            (len as i128 + before + after, len as i128 + before.min(0) + after.min(0));
        ensure!(mode == "constant" || rest > 0 || total == 0, "cannot {mode}-pad an empty axis");
        shape.push(size(total)?);
        kept.push(rest);
    }
    call.remap(x, &shape, fill, &|axis, index| {
        let (before, len) = (margins[axis].0, kept[axis]);
        let at = index as i128 - before.max(0);
        let at = match mode {
            "constant" => Some(at).filter(|at| (0..len).contains(at))?,
            "edge" => at.clamp(0, len - 1),
            "wrap" => at.rem_euclid(len),
            _ => len - 1 - (at.rem_euclid((2 * len - 2).max(1)) - (len - 1)).abs(),
        };
        Some((at - before.min(0)) as usize)
    })
}

fn center_crop_pad(call: &Call) -> Result<Tensor> {
    let (x, sizes) = (call.input(0)?, call.shape_input(1)?);
    let axes = axis_list(call.ints("axes")?, x.shape().len())?;
    expect_len("shape", &sizes, axes.len())?;
    let mut margins = vec![(0, 0); x.shape().len()];
    for (axis, len) in axes.into_iter().zip(sizes) {
        let change = len as i128 - x.shape()[axis] as i128;
        margins[axis] = (change / 2, change - change / 2);
    }
    padded(call, x, &margins, "constant", None)
}

fn depth_to_space(call: &Call) -> Result<Tensor> {
    let ([n, c, h, w], block) = (call.dims(0)?, call.positive("blocksize", None)?);
    let depth = divide(divide(c, block)?, block)?;
    let (split, order) = match call.choice("mode", &["DCR", "CRD"])? {
        "DCR" => ([n, block, block, depth, h, w], [0, 3, 4, 1, 5, 2]),
        _ => ([n, depth, block, block, h, w], [0, 1, 4, 2, 5, 3]),
    };
    let moved = call.permute(&call.input(0)?.reshape(&split)?, &order)?;
    Ok(moved.reshape(&[n, depth, h * block, w * block])?)
}

fn space_to_depth(call: &Call) -> Result<Tensor> {
    let ([n, c, h, w], block) = (call.dims(0)?, call.positive("blocksize", None)?);
    let (h, w) = (divide(h, block)?, divide(w, block)?);
    let order = match call.choice("mode", &["DCR", "CRD"])? {
        "DCR" => [0, 3, 5, 1, 2, 4],
        _ => [0, 1, 3, 5, 2, 4],
    };
    let moved = call.permute(&call.input(0)?.reshape(&[n, c, h, block, w, block])?, &order)?;
    Ok(moved.reshape(&[n, c * block * block, h, w])?)
}

fn reverse_sequence(call: &Call) -> Result<Tensor> {
    let x = call.input(0)?;
    let axes = [call.int("batch_axis", 1)?, call.int("time_axis", 0)?];
    let (shape, strides) = (x.shape(), strides(x.shape()));
    let axes = axis_list(Some(&axes), shape.len())?;
    let (batch, time) = (axes[0], axes[1]);
    call.expect_shape(1, &[shape[batch]])?;
    let lengths = call.integers(1)?.into_iter().map(|len| plain_index(len, shape[time] + 1));
    let lengths = lengths.collect::<Result<Vec<_>>>()?;
    let offsets = call.tabulate(shape, |at| {
        let [row, step] = [batch, time].map(|axis| at / strides[axis] % shape[axis]);
        let from = lengths[row].checked_sub(step + 1).unwrap_or(step);
        at - step * strides[time] + from * strides[time]
    })?;
    call.take(x, shape, &offsets, None)
}

fn triangle(call: &Call) -> Result<Tensor> {
    let x = call.input(0)?;
    let &[.., rows, columns] = x.shape() else {
        return Err(invalid!("expected matrices, found shape {:?}", x.shape()));
    };
    let (k, upper) = (call.scalar_or(1, 0i128)?, call.flag("upper", true)?);
    let offsets = call.tabulate(x.shape(), |at| {
        let diagonal = (at % columns) as i128 - (at / columns % rows) as i128;
        if diagonal == k || (diagonal > k) == upper { at } else { OUTSIDE }
    })?;
    call.take(x, x.shape(), &offsets, None)
}
