//! Operators that read or change a shape, and leave the elements alone.

use pellucid_source::LimitError;
use pellucid_tensor::{DType, Tensor, byte_size};

use super::{Operator, one};
use crate::call::Call;
use crate::error::{Result, ensure, invalid};
use crate::layout::{axis_list, size};

pub const OPERATORS: &[Operator] = &[
    one("Flatten", 1, "axis", flatten),
    one("Identity", 1, "", |c| c.input(0).cloned()),
    one("Reshape", 2, "shape allowzero", reshape),
    one("Shape", 1, "start end", shape),
    one("Size", 1, "", |c| Ok(Tensor::scalar(c.input(0)?.len() as i64))),
    one("Squeeze", 2, "axes", squeeze),
    one("Unsqueeze", 2, "axes", unsqueeze),
];

fn flatten(call: &Call) -> Result<Tensor> {
    let x = call.input(0)?;
    let rank = x.shape().len();
    let axis = if call.int("axis", 1)? == rank as i64 { rank } else { call.axis(1, x)? };
    let (outer, inner) = x.shape().split_at(axis);
    Ok(x.reshape(&[outer.iter().product(), inner.iter().product()])?)
}

fn reshape(call: &Call) -> Result<Tensor> {
    let (x, wanted) = (call.input(0)?, call.required_list("shape", 1)?);
    LimitError::check("rank", call.limits.rank, wanted.len())?;
    let misfit = || invalid!("cannot reshape {:?} to {wanted:?}", x.shape());
    let copies_zero = !call.flag("allowzero", false)?;
    let inferred = wanted.iter().position(|&len| len == -1);
    let sizes = wanted.iter().enumerate().map(|(axis, &len)| match len {
        0 if copies_zero => x.shape().get(axis).copied().ok_or_else(misfit),
        _ if inferred == Some(axis) => Ok(1),
        _ => size(len).map_err(|_| misfit()),
    });
    let mut shape = sizes.collect::<Result<Vec<_>>>()?;
    if let Some(axis) = inferred {
        shape[axis] = x.len().checked_div(byte_size(DType::U8, &shape)?).ok_or_else(misfit)?;
    }
    x.reshape(&shape).map_err(|_| misfit())
}

fn shape(call: &Call) -> Result<Tensor> {
    let shape = call.input(0)?.shape();
    let rank = shape.len() as i64;
    let bound = |axis: i64| (if axis < 0 { axis + rank } else { axis }).clamp(0, rank) as usize;
    let sizes = shape.get(bound(call.int("start", 0)?)..bound(call.int("end", rank)?));
    Ok(Tensor::vector(sizes.unwrap_or_default().iter().map(|&len| len as i64).collect()))
}

fn squeeze(call: &Call) -> Result<Tensor> {
    let x = call.input(0)?;
    let old = x.shape();
    let axes = match call.list("axes", 1)? {
        Some(axes) if !axes.is_empty() => axis_list(Some(&axes), old.len())?,
        _ => (0..old.len()).filter(|&axis| old[axis] == 1).collect(),
    };
    ensure!(axes.iter().all(|&axis| old[axis] == 1), "cannot squeeze axes {axes:?} of {old:?}");
    let kept = (0..old.len()).filter(|axis| !axes.contains(axis));
    Ok(x.reshape(&kept.map(|axis| old[axis]).collect::<Vec<_>>())?)
}

fn unsqueeze(call: &Call) -> Result<Tensor> {
    let (x, axes) = (call.input(0)?, call.required_list("axes", 1)?);
    let rank = x.shape().len() + axes.len();
    LimitError::check("rank", call.limits.rank, rank)?;
    let mut axes = axis_list(Some(&axes), rank)?;
    axes.sort_unstable();
    let mut shape = x.shape().to_vec();
    axes.into_iter().for_each(|axis| shape.insert(axis, 1));
    Ok(x.reshape(&shape)?)
}
