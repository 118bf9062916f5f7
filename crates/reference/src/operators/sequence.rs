//! Sequences. Each is held as the one tensor that [`Tensor::from_sequence`] makes of it.

use pellucid_tensor::sequence::BITS;
use pellucid_tensor::{DType, Tensor};

use super::{ANY, Operator, one};
use crate::call::Call;
use crate::error::{Result, ensure, invalid};
use crate::layout::{axis_index, size};

pub const OPERATORS: &[Operator] = &[
    one("ConcatFromSequence", 1, "axis new_axis", join),
    one("SequenceAt", 2, "", |c| {
        let mut items = c.input(0)?.to_sequence()?;
        c.input(1)?;
        Ok(items.swap_remove(position(c, 1, items.len(), 0)?))
    }),
    one("SequenceConstruct", ANY, "", |c| {
        pack(c, c.input(0)?.dtype(), &c.variadic()?.into_iter().cloned().collect::<Vec<_>>())
    }),
    one("SequenceEmpty", 0, "dtype", |c| pack(c, c.dtype("dtype", Some(DType::F32))?, &[])),
    one("SequenceErase", 2, "", |c| {
        let mut items = c.input(0)?.to_sequence()?;
        items.remove(position(c, 1, items.len(), 0)?);
        pack(c, c.input(0)?.dtype(), &items)
    }),
    one("SequenceInsert", 3, "", |c| {
        let mut items = c.input(0)?.to_sequence()?;
        items.insert(position(c, 2, items.len(), 1)?, c.input(1)?.clone());
        pack(c, c.input(1)?.dtype(), &items)
    }),
    one("SequenceLength", 1, "", |c| Ok(Tensor::scalar(c.input(0)?.to_sequence()?.len() as i64))),
    one("SplitToSequence", 2, "axis keepdims", split),
];

pub fn pack(call: &Call, dtype: DType, items: &[Tensor]) -> Result<Tensor> {
    let len = items.iter().map(|item| item.len() + BITS * (1 + item.shape().len()));
    call.fit(&[len.fold(0, usize::saturating_add)], dtype.size())?;
    Ok(Tensor::from_sequence(dtype, items)?)
}

/// The input `index` as one of `len + spare` positions, by default the last.
fn position(call: &Call, index: usize, len: usize, spare: usize) -> Result<usize> {
    let (len, end) = (len as i128, (len + spare) as i128);
    let given = call.scalar_or(index, end - 1)?;
    ensure!((-len..end).contains(&given), "expected a position among {len} tensors, found {given}");
    size(if given < 0 { given + len } else { given })
}

fn join(call: &Call) -> Result<Tensor> {
    let mut items = call.input(0)?.to_sequence()?;
    let first = items.first().ok_or_else(|| invalid!("expected tensors to join, found none"))?;
    let (rank, stacks) = (first.shape().len(), call.flag("new_axis", false)?);
    let axis = axis_index(call.required_int("axis")?, rank + usize::from(stacks))?;
    for item in items.iter_mut().filter(|_| stacks) {
        let mut shape = item.shape().to_vec();
        shape.insert(axis.min(shape.len()), 1);
        *item = item.reshape(&shape)?;
    }
    call.concat(&items.iter().collect::<Vec<_>>(), axis)
}

fn split(call: &Call) -> Result<Tensor> {
    let x = call.input(0)?;
    let axis = call.axis(0, x)?;
    let len = x.shape()[axis];
    // One size stands for as many parts as it takes.
    let each = match call.optional(1).map(Tensor::shape) {
        None => Some(1),
        Some([]) => Some(call.shape_input(1)?[0]),
        Some(_) => None,
    };
    let sizes = match each {
        Some(0) => return Err(invalid!("expected a positive size, found 0")),
        Some(each) => call.tabulate(&[len.div_ceil(each)], |part| each.min(len - part * each))?,
        None => call.dims::<1>(1).and(call.shape_input(1))?,
    };
    let total = sizes.iter().copied().fold(0, usize::saturating_add);
    ensure!(total == len, "expected sizes that add up to {len}, found {total}");
    // PyTorch's exporters write `unbind` with a size of 1, and expect the axis to go.
    let drops_axis = each == Some(1) && !call.flag("keepdims", true)?;
    let (mut items, mut start) = (call.buffer(&[sizes.len()])?, 0);
    for size in sizes {
        let part = call.along(x, axis, size, &|index| start + index)?;
        let without_axis = [&x.shape()[..axis], &x.shape()[axis + 1..]].concat();
        items.push(if drops_axis { part.reshape(&without_axis)? } else { part });
        start += size;
    }
    pack(call, x.dtype(), &items)
}
