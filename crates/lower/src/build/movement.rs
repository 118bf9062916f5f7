//! Views and data movement.

use pellucid_ir::{Shape, Window};

use super::arithmetic::Operand;
use super::{Axis, Builder, distinct_axes};
use crate::prelude::*;

impl Builder {
    /// Checks that two sizes are equal, and gives the simpler.
    pub fn agree(&self, what: &'static str, found: &Dim, expected: &Dim) -> Result<Dim> {
        self.check(what, found, Relation::Equal, expected)?;
        let complexity = |dim: &&Dim| (dim.as_const().is_none(), dim.as_symbol().is_none());
        Ok(std::cmp::min_by_key(expected, found, complexity).clone())
    }

    pub fn concat<'a>(&'a self, parts: &[Value<'a>], axis: impl Axis) -> Result<Value<'a>> {
        let [first, rest @ ..] = parts else { return Err(invalid("tensors to join", parts)) };
        let (axis, mut shape) = (first.axis(axis)?, first.shape());
        for part in rest {
            ensure(part.rank() == shape.len(), "tensors of one rank", [first, part])?;
            for (index, dim) in part.shape().iter().enumerate().filter(|(i, _)| *i != axis) {
                shape[index] = self.agree("a size beside the joined axis", dim, &shape[index])?;
            }
        }
        let parts = parts.iter().map(|part| {
            shape[axis] = part.dim(axis)?;
            part.reshape(&shape)
        });
        match &parts.collect::<Result<Vec<_>>>()?[..] {
            [only] => Ok(*only),
            parts => self.emit(Op::Concat(axis), parts),
        }
    }

    /// Joins along a new axis.
    pub fn stack<'a>(&'a self, parts: &[Value<'a>], axis: impl Axis) -> Result<Value<'a>> {
        let parts = parts.iter().map(|part| part.unsqueeze(&[axis]));
        self.concat(&parts.collect::<Result<Vec<_>>>()?, axis)
    }
}

impl<'a> Value<'a> {
    /// Checks only the number of elements.
    pub fn reshape(self, shape: &[Dim]) -> Result<Self> {
        if self.shape() == shape { Ok(self) } else { self.apply(Op::Reshape(shape.to_vec())) }
    }

    /// Checks that it has this shape, which it then has as expressions too.
    pub fn conform(self, shape: &[Dim]) -> Result<Self> {
        if self.rank() != shape.len() {
            return Err(invalid(format!("a tensor of shape {shape:?}"), self));
        }
        for (found, expected) in self.shape().iter().zip(shape) {
            self.builder.check("a size", found, Relation::Equal, expected)?;
        }
        self.reshape(shape)
    }

    /// Its one element, with rank 0.
    pub fn item(self) -> Result<Self> {
        self.reshape(&[])
    }

    /// Its elements as a vector.
    pub fn flatten(self) -> Result<Self> {
        self.reshape(&[self.volume()])
    }

    /// Its elements along `axis` of a tensor of `rank` whose other sizes are 1.
    pub fn along(self, axis: usize, rank: usize) -> Result<Self> {
        let mut shape = vec![Dim::ONE; rank];
        shape[axis.among(rank)?] = self.volume();
        self.reshape(&shape)
    }

    /// Replaces an axis by several.
    pub fn split_axis(self, axis: impl Axis, sizes: &[Dim]) -> Result<Self> {
        let (axis, shape) = (self.axis(axis)?, self.shape());
        self.builder.check("the size to divide", &shape[axis], Relation::Equal, volume(sizes))?;
        self.reshape(&[&shape[..axis], sizes, &shape[axis + 1..]].concat())
    }

    /// Replaces a range of axes by one.
    pub fn merge_axes(self, axes: std::ops::Range<usize>) -> Result<Self> {
        let shape = self.shape();
        let merged = shape.get(axes.clone());
        let merged = merged.ok_or_else(|| invalid(format!("a tensor with axes {axes:?}"), self))?;
        self.reshape(&[&shape[..axes.start], &[volume(merged)], &shape[axes.end..]].concat())
    }

    /// The axes are those of the result.
    pub fn unsqueeze(self, axes: &[impl Axis]) -> Result<Self> {
        let rank = self.rank() + axes.len();
        pellucid_source::LimitError::check("rank", 2 * self.builder.limits.rank, rank)?;
        let (mut axes, mut shape) = (distinct_axes(axes, rank)?, self.shape());
        axes.sort_unstable();
        axes.into_iter().for_each(|axis| shape.insert(axis, Dim::ONE));
        self.reshape(&shape)
    }

    pub fn squeeze(self, axes: &[impl Axis]) -> Result<Self> {
        let (mut axes, mut shape) = (self.axes(axes)?, self.shape());
        axes.sort_unstable();
        for axis in axes.into_iter().rev() {
            self.builder.check("the size to squeeze", shape.remove(axis), Relation::Equal, 1)?;
        }
        self.reshape(&shape)
    }

    pub fn transpose(self, permutation: &[usize]) -> Result<Self> {
        match permutation.iter().copied().eq(0..self.rank()) {
            true => Ok(self),
            false => self.apply(Op::Transpose(permutation.to_vec())),
        }
    }

    pub fn move_axis(self, from: impl Axis, to: impl Axis) -> Result<Self> {
        let mut permutation: Vec<_> = (0..self.rank()).collect();
        let moved = permutation.remove(self.axis(from)?);
        permutation.insert(self.axis(to)?, moved);
        self.transpose(&permutation)
    }

    /// Swaps the last two axes.
    pub fn t(self) -> Result<Self> {
        self.move_axis(-1, -2)
    }

    /// Broadcasts to exactly this shape.
    pub fn expand(self, shape: &[Dim]) -> Result<Self> {
        if self.shape() == shape { Ok(self) } else { self.apply(Op::Expand(shape.to_vec())) }
    }

    /// Expands only those sizes that are neither the constant 1 nor already those of `shape`.
    pub fn broadcastable(self, shape: &[Dim]) -> Result<Self> {
        let mut own: Shape = self.shape();
        if own.len() > shape.len() {
            return Err(invalid(format!("a tensor that broadcasts to {shape:?}"), self));
        }
        let pairs = own.iter_mut().rev().zip(shape.iter().rev());
        pairs.filter(|(own, _)| **own != Dim::ONE).for_each(|(own, size)| *own = size.clone());
        self.expand(&own)
    }

    /// Takes a span of some axes, and the whole of the rest.
    pub fn slices(self, spans: impl IntoIterator<Item = (usize, Span)>) -> Result<Self> {
        let whole: Vec<_> = self.shape().into_iter().map(|len| Span::new(0, len)).collect();
        let mut taken = whole.clone();
        for (axis, span) in spans {
            taken[self.axis(axis)?] = span;
        }
        if taken == whole { Ok(self) } else { self.apply(Op::Slice(taken)) }
    }

    pub fn slice(
        self,
        axis: impl Axis,
        start: impl Into<Dim>,
        len: impl Into<Dim>,
    ) -> Result<Self> {
        self.slices([(self.axis(axis)?, Span::new(start, len))])
    }

    /// One position of an axis, without that axis.
    pub fn at(self, axis: impl Axis, position: impl Into<Dim>) -> Result<Self> {
        self.slice(axis, position, 1)?.squeeze(&[axis])
    }

    pub fn reverse(self, axes: &[impl Axis]) -> Result<Self> {
        let shape = self.shape();
        let backwards = |len: &Dim| Span { start: len - 1, step: (-1).into(), len: len.clone() };
        self.slices(self.axes(axes)?.into_iter().map(|axis| (axis, backwards(&shape[axis]))))
    }

    /// As [`Op::Windows`].
    pub fn windows(self, axis: impl Axis, window: Window, count: Dim) -> Result<Self> {
        self.apply(Op::Windows { axis: self.axis(axis)?, window, count })
    }

    /// Pads the last axes, before and after. A negative amount crops.
    pub fn pad(self, pads: &[(Dim, Dim)], fill: impl Into<Operand<'a>>) -> Result<Self> {
        let shape = self.shape();
        let first = shape.len().checked_sub(pads.len());
        let first = first.ok_or_else(|| invalid(format!("{} axes to pad", pads.len()), self))?;
        let positive = |amount: &Dim| amount.maximum(&Dim::ZERO);
        let mut added = vec![(Dim::ZERO, Dim::ZERO); first];
        added.extend(pads.iter().map(|(before, after)| (positive(before), positive(after))));
        let padded = match added.iter().all(|pad| *pad == (Dim::ZERO, Dim::ZERO)) {
            true => self,
            false => {
                let fill = self.builder.scalar(self.dtype(), fill)?;
                self.builder.emit(Op::Pad(added), &[self, fill])?
            }
        };
        padded.slices((first..).zip(pads).map(|(axis, (before, after))| {
            (axis, Span::new(positive(before) - before, &shape[axis] + before + after))
        }))
    }

    /// The indices' axes replace this one. Negative indices count from the end.
    pub fn gather(self, axis: impl Axis, indices: Self) -> Result<Self> {
        self.builder.emit(Op::Gather(self.axis(axis)?), &[self, indices])
    }

    /// The elements at the indices along `axis`, and at the indices' own position along the rest.
    pub fn gather_elements(self, axis: impl Axis, indices: Self) -> Result<Self> {
        self.flatten()?.gather(0, self.element_offsets(self.axis(axis)?, indices)?)
    }

    /// The positions among all elements of those that [`Self::gather_elements`] takes.
    pub fn element_offsets(self, axis: usize, indices: Self) -> Result<Self> {
        ensure(self.rank() == indices.rank(), "data and indices of one rank", [self, indices])?;
        let shape = self.shape();
        let scaled = |x: Self, axis: usize| match volume(&shape[axis + 1..]) {
            Dim::Const(1) => Ok(x),
            stride => x.mul(stride),
        };
        let mut offsets = scaled(indices.indices()?.wrap_index(self.dim(axis)?)?, axis)?;
        for (other, len) in indices.shape().into_iter().enumerate().filter(|(i, _)| *i != axis) {
            self.builder.check("a size of the indices", &len, Relation::AtMost, &shape[other])?;
            if len != Dim::ONE {
                let positions = self.builder.iota_along(len, other, shape.len())?;
                offsets = offsets.add(scaled(positions, other)?)?;
            }
        }
        Ok(offsets)
    }

    /// As [`Op::Scatter`], on the first axis: `updates` has the indices' axes in its place.
    pub fn scatter(self, indices: Self, updates: Self, how: Option<Reduction>) -> Result<Self> {
        let (rows, shape) = (self.dim(0)?, self.shape());
        let updates = updates.conform(&[&indices.shape(), &shape[1..]].concat())?;
        let width = volume(&shape[1..]);
        let updates = updates.reshape(&[indices.volume(), width.clone()])?;
        let operands = [self.reshape(&[rows, width])?, indices.indices()?.flatten()?, updates];
        self.builder.emit(Op::Scatter(how), &operands)?.reshape(&shape)
    }

    /// Integers as i64.
    pub fn indices(self) -> Result<Self> {
        ensure(self.dtype().is_integer(), "integers", self)?;
        self.cast(DType::I64)
    }
}
