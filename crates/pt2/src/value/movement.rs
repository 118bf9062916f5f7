//! Steps that only move elements.

use pellucid_tensor::DType;

use super::{Int, Term, Value};

/// The end of a slice that takes all the rest.
pub(crate) const END: i64 = i64::MAX;

/// The order of axes that undoes this one.
pub(crate) fn inverse(order: &[usize]) -> Vec<usize> {
    let mut inverse = Vec::from_iter(0..order.len());
    inverse.sort_by_key(|&position| order[position]);
    inverse
}

impl<'a> Value<'a> {
    pub fn reshape(self, shape: &[Int<'a>]) -> Self {
        let with = [("allowzero", 1.into())];
        self.op("Reshape", &[self.emitter.list(shape)], &with).with_rank(shape.len())
    }

    pub fn reshape_like(self, other: Self) -> Self {
        self.reshape(&other.sizes())
    }

    pub fn flatten(self) -> Self {
        if self.rank == 1 {
            return self;
        }
        self.op("Reshape", &[self.emitter.list(&[(-1).into()])], &[]).with_rank(1)
    }

    /// Makes one axis of those from `start` up to `end`.
    pub fn merge(self, start: usize, end: usize) -> Self {
        let [before, after] = [0..start, end..self.rank].map(|axes| self.sizes_of(axes));
        self.reshape(&[before, vec![self.count(start..end)], after].concat())
    }

    /// Makes several axes of one.
    pub fn split(self, axis: usize, sizes: &[Int<'a>]) -> Self {
        let [before, after] = [0..axis, axis + 1..self.rank].map(|axes| self.sizes_of(axes));
        self.reshape(&[&before, sizes, &after].concat())
    }

    /// Broadcasts it against a shape.
    pub fn expand(self, shape: &[Int<'a>]) -> Self {
        self.op("Expand", &[self.emitter.list(shape)], &[]).with_rank(self.rank.max(shape.len()))
    }

    pub fn expand_like(self, other: Self) -> Self {
        self.op("Expand", &[other.shape()], &[]).with_rank(self.rank.max(other.rank))
    }

    /// A tensor of its shape and dtype that holds `fill`.
    pub fn filled(self, fill: impl Term<'a>) -> Self {
        self.like(fill).expand(&self.sizes())
    }

    pub fn unsqueeze(self, axis: usize) -> Self {
        self.unsqueeze_all(axis..axis + 1)
    }

    pub fn unsqueeze_all(self, axes: impl IntoIterator<Item = usize>) -> Self {
        match *Vec::from_iter(axes) {
            [] => self,
            ref axes => self
                .op("Unsqueeze", &[self.emitter.axes(axes)], &[])
                .with_rank(self.rank + axes.len()),
        }
    }

    pub fn squeeze(self, axes: &[usize]) -> Self {
        if axes.is_empty() {
            return self;
        }
        let squeezed = self.op("Squeeze", &[self.emitter.axes(axes)], &[]);
        squeezed.with_rank(self.rank.saturating_sub(axes.len()))
    }

    /// Adds leading axes until it has this rank.
    pub fn at_least(self, rank: usize) -> Self {
        self.unsqueeze_all(0..rank.saturating_sub(self.rank))
    }

    /// Adds trailing axes until it has this rank.
    pub fn trailed(self, rank: usize) -> Self {
        self.unsqueeze_all(self.rank..rank)
    }

    /// Its elements as a vector that lies along `axis` of a tensor of `rank`.
    pub fn lying_along(self, axis: usize, rank: usize) -> Self {
        self.flatten().trailed(rank.saturating_sub(axis))
    }

    /// Each element's index along `axis`, in a shape that broadcasts to this one's.
    pub fn positions(self, axis: usize) -> Self {
        self.emitter.iota(self.size(axis)).lying_along(axis, self.rank)
    }

    pub fn permute(self, order: &[usize]) -> Self {
        if order.iter().copied().eq(0..order.len()) {
            return self;
        }
        let order = Vec::from_iter(order.iter().map(|&axis| axis as i64));
        self.op("Transpose", &[], &[("perm", order.into())])
    }

    pub fn swap(self, a: usize, b: usize) -> Self {
        let swapped = |axis| {
            if axis == a {
                b
            } else if axis == b {
                a
            } else {
                axis
            }
        };
        self.permute(&Vec::from_iter((0..self.rank).map(swapped)))
    }

    /// Swaps the last two axes.
    pub fn t(self) -> Self {
        self.swap(self.rank.saturating_sub(2), self.last_axis())
    }

    pub fn move_axis(self, from: usize, to: usize) -> Self {
        let mut order = self.axes_but(&[from]);
        order.insert(to.min(order.len()), from);
        self.permute(&order)
    }

    pub fn select(self, axis: usize, index: impl Term<'a>) -> Self {
        self.gather(axis, self.emitter.int(index))
    }

    /// The axes of `indices` replace this one.
    pub fn gather(self, axis: usize, indices: Self) -> Self {
        self.along("Gather", &[indices], axis).with_rank(self.last_axis() + indices.rank)
    }

    pub fn gather_elements(self, axis: usize, indices: Self) -> Self {
        self.along("GatherElements", &[indices], axis)
    }

    /// `reduction` is ONNX's: `none`, `add`, `mul`, `max` or `min`.
    pub fn scatter_elements(self, axis: usize, indices: Self, new: Self, reduction: &str) -> Self {
        let with = [("axis", (axis as i64).into()), ("reduction", reduction.into())];
        self.op("ScatterElements", &[indices, self.like(new)], &with)
    }

    /// Writes `new` over what `indices` select on the axes from `axis` on. It moves whole rows and
    /// transposes nothing, so that a cache can be updated where it lies.
    pub fn scatter(self, axis: usize, indices: &[Self], new: Self, reduction: &str) -> Self {
        let rank = axis + indices.iter().map(|index| index.rank).max().unwrap_or(0);
        let leading = (0..axis).map(|a| self.emitter.iota(self.size(a)).lying_along(a, rank));
        let coordinates = Self::coordinates(self, &Vec::from_iter(leading.chain(indices.to_vec())));
        let row = self.sizes_of(axis + indices.len()..self.rank);
        let new = self.like(new).expand(&[coordinates.sizes_of(0..rank), row].concat());
        self.op("ScatterND", &[coordinates, new], &[("reduction", reduction.into())])
    }

    /// The indices, broadcast together and stacked along a last axis.
    pub fn coordinates(self, indices: &[Self]) -> Self {
        let widest = indices.iter().copied().reduce(Self::expand_like).unwrap_or(self);
        let columns = indices.iter().map(|index| index.cast(DType::I64).expand_like(widest));
        self.emitter.stack(&Vec::from_iter(columns), widest.rank)
    }

    pub fn slice(self, axis: usize, start: impl Into<Int<'a>>, end: impl Into<Int<'a>>) -> Self {
        self.stepped(axis, [start.into(), end.into(), 1.into()])
    }

    pub fn stepped(self, axis: usize, start_end_step: [Int<'a>; 3]) -> Self {
        let [start, end, step] = start_end_step.map(|int| self.emitter.list(&[int]));
        self.op("Slice", &[start, end, self.emitter.axes(&[axis]), step], &[])
    }

    pub fn flip(self, axis: usize) -> Self {
        self.stepped(axis, [-1, i64::MIN, -1].map(Int::Fixed))
    }

    /// Pads one axis. A negative amount crops.
    pub fn pad(
        self,
        axis: usize,
        before: impl Into<Int<'a>>,
        after: impl Into<Int<'a>>,
        fill: impl Term<'a>,
    ) -> Self {
        let amounts = self.emitter.list(&[before.into(), after.into()]);
        self.op("Pad", &[amounts, self.like(fill), self.emitter.axes(&[axis])], &[])
    }

    /// The diagonal of two axes, as a new last one.
    pub fn diagonal(self, offset: i64, rows: usize, columns: usize) -> Self {
        let shifted =
            self.slice(if offset < 0 { rows } else { columns }, offset.saturating_abs(), END);
        let width = shifted.size(columns);
        let order = [self.axes_but(&[rows, columns]), vec![rows, columns]].concat();
        let matrices = shifted.slice(rows, 0, width).permute(&order);
        // With no more rows than columns, every (width + 1)th element is on the diagonal.
        let last = self.rank.saturating_sub(2);
        matrices.merge(last, self.rank).stepped(last, [0.into(), END.into(), width + 1])
    }

    /// This tensor with `new` in place of the elements that `view` gives.
    pub fn overwrite<E>(
        self,
        view: impl FnOnce(Self) -> Result<Self, E>,
        new: Self,
    ) -> Result<Self, E> {
        let positions = view(self.emitter.iota(self.numel()).reshape_like(self))?;
        let written =
            self.flatten().scatter_elements(0, positions.flatten(), new.flatten(), "none");
        Ok(written.reshape_like(self))
    }

    /// The coordinates of the elements that are not 0, as `[rank, count]`.
    pub fn nonzero(self) -> Self {
        self.map("NonZero").with_dtype(DType::I64).with_rank(2)
    }
}
