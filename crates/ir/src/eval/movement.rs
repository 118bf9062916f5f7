//! Data movement, on the elements' bytes.

use pellucid_tensor::{DType, Tensor, TensorError, byte_size, contiguous_strides, copy_strided};

use super::{EvalError, Result, positions};
use crate::Window;

/// An empty vector with room for a tensor, and that tensor's length in bytes.
fn room(dtype: DType, shape: &[usize]) -> Result<(Vec<u8>, usize)> {
    let (mut bytes, len) = (Vec::new(), byte_size(dtype, shape)?);
    let too_large = |_| TensorError::TooLarge { dtype, shape: shape.to_vec() };
    bytes.try_reserve_exact(len).map_err(too_large)?;
    Ok((bytes, len))
}

fn strided(x: &Tensor, offset: usize, shape: &[usize], strides: &[isize]) -> Result<Tensor> {
    let (mut bytes, len) = room(x.dtype(), shape)?;
    bytes.resize(len, 0);
    copy_strided(x.bytes(), x.dtype().size(), offset, shape, strides, &mut bytes)
        .ok_or(EvalError::Operands)?;
    Ok(Tensor::from_bytes(x.dtype(), shape, bytes)?)
}

pub fn transpose(x: &Tensor, permutation: &[usize]) -> Result<Tensor> {
    let strides = contiguous_strides(x.shape());
    let (shape, strides): (Vec<_>, Vec<_>) =
        permutation.iter().map(|&axis| (x.shape()[axis], strides[axis])).unzip();
    if permutation.is_sorted() { Ok(x.clone()) } else { strided(x, 0, &shape, &strides) }
}

pub fn slice(x: &Tensor, starts: &[i64], steps: &[i64], shape: &[usize]) -> Result<Tensor> {
    let strides = contiguous_strides(x.shape());
    let scale = |by: &[i64]| -> Vec<isize> {
        strides.iter().zip(by).map(|(stride, &by)| stride.saturating_mul(by as isize)).collect()
    };
    let offset = scale(starts).into_iter().fold(0, isize::saturating_add);
    strided(x, offset as usize, shape, &scale(steps))
}

pub fn expand(x: &Tensor, shape: &[usize]) -> Result<Tensor> {
    if byte_size(x.dtype(), shape)? == x.bytes().len() {
        return Ok(x.reshape(shape)?);
    }
    let mut strides = vec![0; shape.len()];
    let own = contiguous_strides(x.shape()).into_iter().zip(x.shape()).rev();
    for (stride, (own, &len)) in strides.iter_mut().rev().zip(own) {
        *stride = if len == 1 { 0 } else { own };
    }
    strided(x, 0, shape, &strides)
}

pub fn windows(x: &Tensor, axis: usize, window: Window, shape: &[usize]) -> Result<Tensor> {
    let mut strides = contiguous_strides(x.shape());
    strides.push(strides[axis].saturating_mul(window.dilation as isize));
    strides[axis] = strides[axis].saturating_mul(window.stride as isize);
    strided(x, 0, shape, &strides)
}

pub fn concat(parts: &[&Tensor], axis: usize, dtype: DType, shape: &[usize]) -> Result<Tensor> {
    let (mut bytes, _) = room(dtype, shape)?;
    let rows: usize = shape[..axis].iter().product();
    for row in 0..rows {
        for part in parts {
            let width = part.bytes().len() / rows;
            bytes.extend_from_slice(&part.bytes()[row * width..][..width]);
        }
    }
    Ok(Tensor::from_bytes(dtype, shape, bytes)?)
}

pub fn pad(x: &Tensor, fill: &Tensor, before: &[i64], shape: &[usize]) -> Result<Tensor> {
    if x.is_empty() {
        return expand(fill, shape);
    }
    let mut x = x.clone();
    for axis in 0..shape.len() {
        let with = |len| [&x.shape()[..axis], &[len], &x.shape()[axis + 1..]].concat();
        let before = before[axis] as usize;
        let (after, padded) = (shape[axis] - x.shape()[axis] - before, with(shape[axis]));
        let (before, after) = (expand(fill, &with(before))?, expand(fill, &with(after))?);
        x = concat(&[&before, &x, &after], axis, x.dtype(), &padded)?;
    }
    Ok(x)
}

pub fn gather(x: &Tensor, axis: usize, indices: &Tensor, shape: &[usize]) -> Result<Tensor> {
    let positions = positions(indices, x.shape()[axis])?;
    let width = byte_size(x.dtype(), &x.shape()[axis + 1..])?;
    let (mut bytes, _) = room(x.dtype(), shape)?;
    for block in x.bytes().chunks_exact(width * x.shape()[axis]) {
        positions.iter().for_each(|row| bytes.extend_from_slice(&block[row * width..][..width]));
    }
    Ok(Tensor::from_bytes(x.dtype(), shape, bytes)?)
}

pub fn scatter(x: &Tensor, indices: &Tensor, updates: &Tensor) -> Result<Tensor> {
    let (mut bytes, width) = (x.bytes().to_vec(), byte_size(x.dtype(), &x.shape()[1..])?);
    let rows = positions(indices, x.shape()[0])?;
    for (row, update) in rows.into_iter().zip(updates.bytes().chunks_exact(width)) {
        bytes[row * width..][..width].copy_from_slice(update);
    }
    Ok(Tensor::from_bytes(x.dtype(), x.shape(), bytes)?)
}

pub fn select(condition: &Tensor, yes: &Tensor, no: &Tensor) -> Result<Tensor> {
    let (mut bytes, size) = (no.bytes().to_vec(), no.dtype().size());
    let pairs = bytes.chunks_exact_mut(size).zip(yes.bytes().chunks_exact(size));
    for ((element, yes), _) in pairs.zip(condition.bytes()).filter(|(_, flag)| **flag != 0) {
        element.copy_from_slice(yes);
    }
    Ok(Tensor::from_bytes(no.dtype(), no.shape(), bytes)?)
}
