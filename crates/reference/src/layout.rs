//! Shapes, and data movement as lists of offsets into a row-major array.

use std::fmt::Display;

use pellucid_tensor::{DType, Tensor};

use crate::call::Call;
use crate::error::{Result, ensure, invalid};
use crate::number::Number;

/// The offset of an element that lies in the padding.
pub const OUTSIDE: usize = usize::MAX;

pub fn size<T: TryInto<usize> + Display + Copy>(value: T) -> Result<usize> {
    value.try_into().map_err(|_| invalid!("expected a size, found {value}"))
}

/// A position among `len`, where negative ones count from the end.
fn position(what: &str, index: i128, len: usize) -> Result<usize> {
    let len = len as i128;
    ensure!((-len..len).contains(&index), "expected an {what} in -{len}..{len}, found {index}");
    Ok(index.rem_euclid(len) as usize)
}

pub fn element_index(index: i64, len: usize) -> Result<usize> {
    position("index", index.into(), len)
}

/// An index that may not count from the end.
pub fn plain_index(index: i64, len: usize) -> Result<usize> {
    let found = usize::try_from(index).ok().filter(|&index| index < len);
    found.ok_or_else(|| invalid!("expected an index in 0..{len}, found {index}"))
}

pub fn axis_index(axis: impl Into<i128>, rank: usize) -> Result<usize> {
    position("axis", axis.into(), rank)
}

/// Distinct axes, in the given order; all of them for `None`.
pub fn axis_list(axes: Option<&[i64]>, rank: usize) -> Result<Vec<usize>> {
    let Some(axes) = axes else { return Ok((0..rank).collect()) };
    let mut seen = vec![false; rank];
    let distinct = |&axis| {
        let axis = axis_index(axis, rank)?;
        ensure!(!std::mem::replace(&mut seen[axis], true), "axis {axis} is named twice");
        Ok(axis)
    };
    axes.iter().map(distinct).collect()
}

/// Row-major strides, for a shape whose size has been checked.
pub fn strides(shape: &[usize]) -> Vec<usize> {
    let mut strides = vec![1; shape.len()];
    for axis in (1..shape.len()).rev() {
        strides[axis - 1] = strides[axis] * shape[axis];
    }
    strides
}

/// The coordinates of a row-major position.
pub fn coordinates(mut position: usize, shape: &[usize]) -> Vec<usize> {
    let mut coordinates = vec![0; shape.len()];
    for (coordinate, len) in coordinates.iter_mut().zip(shape).rev() {
        (position, *coordinate) = (position / len, position % len);
    }
    coordinates
}

/// The number of elements before, along and after an axis.
pub fn around(shape: &[usize], axis: usize) -> [usize; 3] {
    [shape[..axis].iter().product(), shape[axis], shape[axis + 1..].iter().product()]
}

pub fn with_len(shape: &[usize], axis: usize, len: usize) -> Vec<usize> {
    [&shape[..axis], &[len], &shape[axis + 1..]].concat()
}

/// `len / parts`, which must leave nothing over.
pub fn divide(len: usize, parts: usize) -> Result<usize> {
    ensure!(parts > 0 && len.is_multiple_of(parts), "expected a multiple of {parts}, found {len}");
    Ok(len / parts)
}

/// A tensor of a shape that has a 0 in it.
pub fn empty(dtype: DType, shape: &[usize]) -> Result<Tensor> {
    Ok(Tensor::from_bytes(dtype, shape, Vec::new())?)
}

/// The shape to which two broadcast together.
pub fn common_shape(a: &[usize], b: &[usize]) -> Result<Vec<usize>> {
    let (long, short) = if a.len() < b.len() { (b, a) } else { (a, b) };
    let mut shape = long.to_vec();
    for (len, &other) in shape.iter_mut().rev().zip(short.iter().rev()) {
        ensure!(*len == other || *len == 1 || other == 1, "cannot broadcast {a:?} with {b:?}");
        if *len == 1 {
            *len = other;
        }
    }
    Ok(shape)
}

impl Call<'_> {
    /// For each position in `shape`, the sum over the axes of `step(axis, coordinate)`. One step
    /// that is [`OUTSIDE`] makes the sum so.
    pub fn offsets(
        &self,
        shape: &[usize],
        step: &dyn Fn(usize, usize) -> usize,
    ) -> Result<Vec<usize>> {
        if self.fit(shape, size_of::<usize>())? == 0 {
            return Ok(Vec::new());
        }
        let single = (0..shape.len()).filter(|&axis| shape[axis] == 1);
        let mut offsets = vec![single.map(|axis| step(axis, 0)).fold(0, usize::saturating_add)];
        for (axis, &len) in shape.iter().enumerate().filter(|(_, len)| **len > 1) {
            let steps = self.tabulate(&[len], |index| step(axis, index))?;
            let mut longer = self.buffer(&[offsets.len(), len])?;
            for base in offsets {
                longer.extend(steps.iter().map(|step| step.saturating_add(base)));
            }
            offsets = longer;
        }
        Ok(offsets)
    }

    pub fn strided(&self, shape: &[usize], strides: &[usize]) -> Result<Vec<usize>> {
        self.offsets(shape, &|axis, index| index * strides[axis])
    }

    /// For each position in `to`, the offset in `from` that is broadcast to it.
    pub fn broadcast_offsets(&self, from: &[usize], to: &[usize]) -> Result<Vec<usize>> {
        ensure!(common_shape(from, to)? == to, "cannot broadcast {from:?} to {to:?}");
        let mut steps = vec![0; to.len() - from.len()];
        steps.extend(strides(from).iter().zip(from).map(|(&s, &len)| if len == 1 { 0 } else { s }));
        self.strided(to, &steps)
    }

    /// The elements of `source` at `offsets`; those [`OUTSIDE`] are the one of `fill`, or zero.
    pub fn take(
        &self,
        source: &Tensor,
        shape: &[usize],
        offsets: &[usize],
        fill: Option<&Tensor>,
    ) -> Result<Tensor> {
        fn copy<const N: usize>(source: &[u8], offsets: &[usize], fill: &[u8], to: &mut [u8]) {
            let (source, fill) = (source.as_chunks().0, fill.first_chunk().unwrap_or(&[0; N]));
            for (element, &offset) in to.as_chunks_mut::<N>().0.iter_mut().zip(offsets) {
                *element = *source.get(offset).unwrap_or(fill);
            }
        }
        let size = source.dtype().size();
        let copy = [copy::<1>, copy::<2>, copy::<4>, copy::<8>][size.ilog2() as usize];
        let mut bytes = self.filled(&[offsets.len(), size], 0)?;
        copy(source.bytes(), offsets, fill.map_or(&[], Tensor::bytes), &mut bytes);
        Ok(Tensor::from_bytes(source.dtype(), shape, bytes)?)
    }

    /// A tensor whose coordinate `i` on each axis is `source`'s coordinate `from(axis, i)`.
    pub fn remap(
        &self,
        source: &Tensor,
        shape: &[usize],
        fill: Option<&Tensor>,
        from: &dyn Fn(usize, usize) -> Option<usize>,
    ) -> Result<Tensor> {
        let strides = strides(source.shape());
        let step = |axis, index| from(axis, index).map_or(OUTSIDE, |index| index * strides[axis]);
        self.take(source, shape, &self.offsets(shape, &step)?, fill)
    }

    pub fn broadcast(&self, source: &Tensor, shape: &[usize]) -> Result<Tensor> {
        if source.shape() == shape {
            return Ok(source.clone());
        }
        self.take(source, shape, &self.broadcast_offsets(source.shape(), shape)?, None)
    }

    pub fn read_broadcast<T: Number>(&self, source: &Tensor, shape: &[usize]) -> Result<Vec<T>> {
        self.read(&self.broadcast(source, shape)?)
    }

    /// `order` must be a permutation of the axes.
    pub fn permute(&self, source: &Tensor, order: &[usize]) -> Result<Tensor> {
        if order.is_sorted() {
            return Ok(source.clone());
        }
        let reorder = |values: &[usize]| order.iter().map(|&axis| values[axis]).collect::<Vec<_>>();
        let shape = reorder(source.shape());
        let offsets = self.strided(&shape, &reorder(&strides(source.shape())))?;
        self.take(source, &shape, &offsets, None)
    }

    /// Moves one axis, keeping the order of the others.
    pub fn move_axis(&self, source: &Tensor, from: usize, to: usize) -> Result<Tensor> {
        let mut order: Vec<_> = (0..source.shape().len()).filter(|&axis| axis != from).collect();
        order.insert(to, from);
        self.permute(source, &order)
    }

    /// `len` slices along an axis, of which number `i` is `source`'s number `from(i)`.
    pub fn along(
        &self,
        source: &Tensor,
        axis: usize,
        len: usize,
        from: &dyn Fn(usize) -> usize,
    ) -> Result<Tensor> {
        let shape = with_len(source.shape(), axis, len);
        self.remap(source, &shape, None, &|a, i| Some(if a == axis { from(i) } else { i }))
    }

    /// Joins one or more tensors along an axis of the first.
    pub fn concat(&self, parts: &[&Tensor], axis: usize) -> Result<Tensor> {
        let (dtype, first) = (parts[0].dtype(), parts[0].shape());
        let mut len = 0usize;
        for part in parts {
            let found = part.shape();
            ensure!(
                part.dtype() == dtype
                    && found.len() == first.len()
                    && with_len(found, axis, first[axis]) == first,
                "cannot join {dtype}{first:?} and {}{found:?} along axis {axis}",
                part.dtype()
            );
            len = len.saturating_add(found[axis]);
        }
        let shape = with_len(first, axis, len);
        let mut bytes = self.buffer(&[self.fit(&shape, dtype.size())?, dtype.size()])?;
        let rows = if shape.contains(&0) { 0 } else { around(first, axis)[0] };
        for row in 0..rows {
            for part in parts {
                let width = part.bytes().len() / rows;
                bytes.extend_from_slice(&part.bytes()[row * width..][..width]);
            }
        }
        Ok(Tensor::from_bytes(dtype, &shape, bytes)?)
    }

    /// Maps each lane of `values` along `axis` to a lane of `len` elements.
    pub fn map_lanes<T: Copy, U: Copy + Default>(
        &self,
        values: &[T],
        shape: &[usize],
        axis: usize,
        len: usize,
        map: &mut dyn FnMut(&[T], &mut [U]),
    ) -> Result<Vec<U>> {
        let [outer, old_len, inner] = around(shape, axis);
        let mut result = self.filled(&[outer, len, inner], U::default())?;
        if result.is_empty() {
            return Ok(result);
        }
        let (mut lane, mut mapped) = (Vec::new(), vec![U::default(); len]);
        for (block, target) in result.chunks_mut(len * inner).enumerate() {
            for column in 0..inner {
                self.interrupt.check()?;
                lane.clear();
                lane.extend((0..old_len).map(|i| values[(block * old_len + i) * inner + column]));
                map(&lane, &mut mapped);
                target[column..].iter_mut().step_by(inner).zip(&mapped).for_each(|(t, m)| *t = *m);
            }
        }
        Ok(result)
    }
}
