//! Gathers and scatters.

use pellucid_tensor::Tensor;

use super::{Operator, one};
use crate::call::Call;
use crate::error::{Result, ensure, invalid};
use crate::layout::{around, element_index, plain_index, size, strides, with_len};
use crate::number::{Number, by_kind, like};

pub const OPERATORS: &[Operator] = &[
    one("Gather", 2, "axis", gather),
    one("GatherElements", 2, "axis", |c| gather_at(c, element_offsets(c)?)),
    one("GatherND", 2, "batch_dims", |c| gather_at(c, slice_offsets(c)?)),
    one("Scatter", 3, "axis", |c| scatter_at(c, element_offsets(c)?)),
    one("ScatterElements", 3, "axis reduction", |c| scatter_at(c, element_offsets(c)?)),
    one("ScatterND", 3, "reduction", |c| scatter_at(c, slice_offsets(c)?)),
    one("TensorScatter", 3, "axis mode", |c| scatter_at(c, cache_offsets(c)?)),
];

/// An array of offsets into the first input.
struct Places {
    shape: Vec<usize>,
    offsets: Vec<usize>,
    /// The input that a scatter writes there.
    updates: usize,
}

fn indices(call: &Call, len: usize) -> Result<Vec<usize>> {
    call.integers(1)?.into_iter().map(|index| element_index(index, len)).collect()
}

fn gather(call: &Call) -> Result<Tensor> {
    let x = call.input(0)?;
    let (axis, old) = (call.axis(0, x)?, x.shape());
    let indices = indices(call, old[axis])?;
    let shape = [&old[..axis], call.input(1)?.shape(), &old[axis + 1..]].concat();
    Ok(call.along(x, axis, indices.len(), &|entry| indices[entry])?.reshape(&shape)?)
}

fn element_offsets(call: &Call) -> Result<Places> {
    let (x, shape) = (call.input(0)?, call.input(1)?.shape());
    let (axis, old) = (call.axis(0, x)?, x.shape());
    ensure!(
        shape.len() == old.len() && (0..old.len()).all(|a| a == axis || shape[a] <= old[a]),
        "expected indices that fit within {old:?}, found shape {shape:?}"
    );
    let strides = strides(old);
    let mut offsets = call.strided(shape, &with_len(&strides, axis, 0))?;
    for (offset, index) in offsets.iter_mut().zip(indices(call, old[axis])?) {
        *offset += index * strides[axis];
    }
    Ok(Places { shape: shape.to_vec(), offsets, updates: 2 })
}

fn slice_offsets(call: &Call) -> Result<Places> {
    let (old, given) = (call.input(0)?.shape(), call.input(1)?.shape());
    let batch = size(call.int("batch_dims", 0)?)?;
    let misfit = || invalid!("cannot index {old:?} by {given:?} with {batch} batch axes");
    let (&depth, outer) = given.split_last().ok_or_else(misfit)?;
    let inner = old.get(batch.saturating_add(depth)..).ok_or_else(misfit)?;
    if outer.get(..batch) != Some(&old[..batch]) {
        return Err(misfit());
    }
    let shape = [outer, inner].concat();
    let (strides, indices) = (strides(old), call.integers(1)?);
    let slice_len: usize = inner.iter().product();
    let steps = [&strides[..batch], &vec![0; outer.len() - batch], &strides[batch + depth..]];
    let mut offsets = call.strided(&shape, &steps.concat())?;
    let mut slices = offsets.chunks_mut(slice_len.max(1));
    for tuple in indices.chunks(depth.max(1)) {
        let mut start = 0;
        for (axis, &index) in (batch..).zip(tuple) {
            start += element_index(index, old[axis])? * strides[axis];
        }
        slices.next().into_iter().flatten().for_each(|offset| *offset += start);
    }
    Ok(Places { shape, offsets, updates: 2 })
}

fn cache_offsets(call: &Call) -> Result<Places> {
    let (cache, shape) = (call.input(0)?, call.input(1)?.shape());
    let (axis, old) = (call.axis(-2, cache)?, cache.shape());
    let [_, capacity, inner] = around(old, axis);
    let len = shape.get(axis).copied().unwrap_or(0);
    ensure!(axis > 0 && len <= capacity, "cannot write {shape:?} into axis {axis} of {old:?}");
    call.expect_shape(1, &with_len(old, axis, len))?;
    let circular = call.choice("mode", &["linear", "circular"])? == "circular";
    let starts: Vec<i128> = call.shaped_or(2, &old[..1], 0)?;
    let starts = starts.into_iter().map(|start| match circular {
        true => Ok(start.rem_euclid(capacity.max(1) as i128) as usize),
        false => plain_index(start as i64, capacity - len + 1),
    });
    let starts = starts.collect::<Result<Vec<_>>>()?;
    let batch_stride = strides(shape)[0];
    let offsets = call.tabulate(shape, |at| {
        let step = (starts[at / batch_stride] + at / inner % len) % capacity;
        (at / inner / len * capacity + step) * inner + at % inner
    })?;
    Ok(Places { shape: shape.to_vec(), offsets, updates: 1 })
}

fn gather_at(call: &Call, places: Places) -> Result<Tensor> {
    call.take(call.input(0)?, &places.shape, &places.offsets, None)
}

fn scatter_at(call: &Call, places: Places) -> Result<Tensor> {
    let x = call.input(0)?;
    let updates = call.input_like(places.updates, x)?;
    call.expect_shape(places.updates, &places.shape)?;
    match call.choice("reduction", &["none", "add", "mul", "max", "min", "mean"])? {
        "none" => overwrite(call, x, updates, &places.offsets),
        reduction => by_kind!(x.dtype(), accumulate(call, x, updates, &places.offsets, reduction)),
    }
}

/// Of several updates to one place, the last stays.
pub fn overwrite(call: &Call, x: &Tensor, updates: &Tensor, offsets: &[usize]) -> Result<Tensor> {
    let size = x.dtype().size();
    let mut bytes = call.buffer(&[x.bytes().len()])?;
    bytes.extend_from_slice(x.bytes());
    for (update, offset) in updates.bytes().chunks(size).zip(offsets) {
        bytes[offset * size..][..size].copy_from_slice(update);
    }
    Ok(Tensor::from_bytes(x.dtype(), x.shape(), bytes)?)
}

fn accumulate<T: Number>(
    call: &Call,
    x: &Tensor,
    updates: &Tensor,
    offsets: &[usize],
    reduction: &str,
) -> Result<Tensor> {
    let combine = match reduction {
        "mul" => T::times,
        "max" => T::greater,
        "min" => T::lesser,
        _ => T::plus,
    };
    let mut values = call.read::<T>(x)?;
    for (update, &offset) in call.read(updates)?.into_iter().zip(offsets) {
        values[offset] = combine(values[offset], update);
    }
    if reduction == "mean" {
        let mut counts = call.filled(x.shape(), T::ONE)?;
        offsets.iter().for_each(|&offset| counts[offset] = counts[offset].plus(T::ONE));
        for (value, count) in values.iter_mut().zip(counts) {
            let mean = value.over(count)?;
            // Integer means round down.
            let rounded_up = !x.dtype().is_float() && mean.times(count) > *value;
            *value = if rounded_up { mean.minus(T::ONE) } else { mean };
        }
    }
    like(x, &values)
}
