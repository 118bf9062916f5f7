//! The general form of a sequence: any number of tensors of one rank.

use itertools::Itertools;

use crate::build::{Axis, Builder};
use crate::prelude::*;

/// The sizes that all tensors of a sequence are known to have, and `None` for the others.
pub(super) type Sizes = Vec<Option<Dim>>;

#[derive(Clone)]
pub(crate) struct Ragged<V> {
    /// The elements of one tensor after the other; their shapes, as `[count, rank]`; and the
    /// `count + 1` positions among the elements at which each starts and the last one ends.
    pub(super) tensors: [V; 3],
    pub(super) sizes: Sizes,
}

/// What is known of the tensors of two sequences together.
pub(super) fn common_sizes(a: &Sizes, b: &Sizes) -> Result<Sizes> {
    ensure(a.len() == b.len(), "tensors of one rank in the sequence", [a.len(), b.len()])?;
    Ok(a.iter().zip(b).map(|(a, b)| a.clone().filter(|_| a == b)).collect())
}

/// 0, and then the running totals of some lengths.
pub(super) fn starts(lengths: Value) -> Result<Value> {
    let builder = lengths.builder;
    let (count, zero) =
        (builder.scalar(DType::I64, lengths.dim(0)?)?, builder.scalar(DType::I64, 0)?);
    let totals = builder.repeat(count, None, &[zero], |index, so_far| {
        let total = so_far[0].add(lengths.gather(0, index)?)?;
        Ok(Step { condition: None, carried: vec![total], scanned: vec![total] })
    })?;
    builder.concat(&[zero.flatten()?, totals[1]], 0)
}

/// Shapes as the rows of a matrix.
fn rows<'a>(builder: &'a Builder, shapes: &[Vec<Dim>]) -> Result<Value<'a>> {
    let shape = vec![shapes.len(), shapes.first().map_or(0, Vec::len)];
    builder.emit(Op::Dims(shape, shapes.concat()), &[])
}

/// The elements of some tensors of this dtype, one after the other.
pub(super) fn elements<'a>(
    builder: &'a Builder,
    items: &[Value<'a>],
    dtype: DType,
) -> Result<Value<'a>> {
    match items {
        [] => builder.full(dtype, &[Dim::ZERO], 0),
        _ => builder
            .concat(&items.iter().map(|item| item.flatten()).try_collect::<_, Vec<_>, _>()?, 0),
    }
}

impl<'a> Ragged<Value<'a>> {
    /// From tensors whose sizes are no longer known to agree, as after a branch or in a loop.
    pub(super) fn new([elements, shapes, starts]: [Value<'a>; 3], sizes: Sizes) -> Result<Self> {
        let count = shapes.dim(0)?;
        let starts = starts.reshape(&[&count + 1])?;
        Ok(Self {
            tensors: [elements, shapes.reshape(&[count, sizes.len().into()])?, starts],
            sizes,
        })
    }

    /// An empty list comes out with rank 0.
    pub(super) fn of(builder: &'a Builder, sequence: Sequence<'a>) -> Result<Self> {
        let known = |shape: &[Dim]| shape.iter().cloned().map(Some).collect_vec();
        match sequence {
            Sequence::List(items, dtype) => {
                let shapes = items.iter().map(|item| item.shape()).collect_vec();
                let mut sizes = shapes.first().map(|shape| known(shape)).unwrap_or_default();
                let mut starts = vec![Dim::ZERO];
                for (index, shape) in shapes.iter().enumerate() {
                    sizes = common_sizes(&sizes, &known(shape))?;
                    starts.push(builder.abbreviated(&starts[index] + volume(shape))?);
                }
                let elements = elements(builder, &items, dtype)?;
                Self::new([elements, rows(builder, &shapes)?, builder.vector(&starts)?], sizes)
            }
            Sequence::Stacked { x, axis } => {
                let (x, count) = (x.move_axis(axis, 0)?, x.dim(axis)?);
                let shape = &x.shape()[1..];
                let starts = builder.iota(&count + 1)?.mul(volume(shape))?;
                let shapes = builder.vector(shape)?.expand(&[count, shape.len().into()])?;
                Self::new([x.flatten()?, shapes, starts], known(shape))
            }
            Sequence::Parts { x, axis, starts } => Self::of_parts(x, axis, starts),
            Sequence::Ragged(ragged) => Ok(ragged),
        }
    }

    fn of_parts(x: Value<'a>, axis: usize, bounds: Value<'a>) -> Result<Self> {
        let (builder, shape, count) = (x.builder, x.shape(), bounds.dim(0)? - 1);
        let lengths = bounds.slice(0, 1, &count)?.sub(bounds.slice(0, 0, &count)?)?;
        let on_axis = builder.iota(shape.len())?.equal(axis)?;
        let shapes = on_axis.select(lengths.unsqueeze(&[1])?, builder.vector(&shape)?)?;
        let starts = bounds.mul(volume(&shape[..axis]) * volume(&shape[axis + 1..]))?;
        let parts = Sequence::Parts { x, axis, starts: bounds };
        let elements = match axis {
            0 => x.flatten()?,
            _ => fill(builder, x.dtype(), &[x.volume()], &count, |index| {
                parts.clone().at(index)?.flatten()
            })?,
        };
        let sizes = shape.into_iter().enumerate().map(|(own, size)| (own != axis).then_some(size));
        Self::new([elements, shapes, starts], sizes.collect())
    }

    pub(super) fn len(&self) -> Result<Dim> {
        self.tensors[1].dim(0)
    }

    pub(super) fn at(&self, position: Value<'a>) -> Result<Value<'a>> {
        let [elements, shapes, starts] = self.tensors;
        let position = position.wrap_index(self.len()?)?;
        let sizes = self.sizes.iter().enumerate().map(|(axis, known)| match known {
            Some(size) => Ok(size.clone()),
            None => shapes.at(1, axis)?.gather(0, position)?.one_size(),
        });
        let shape = sizes.collect::<Result<Vec<_>>>()?;
        elements.slice(0, starts.gather(0, position)?.one_size()?, volume(&shape))?.reshape(&shape)
    }

    /// Replaces `removed` tensors, from position `at` on, by those of `added`.
    pub(super) fn splice(self, at: &Dim, removed: usize, added: Sequence<'a>) -> Result<Self> {
        let ([elements, shapes, starts], count) = (self.tensors, self.len()?);
        let builder = elements.builder;
        let start_of = |position: &Dim| match *position == count {
            true => elements.dim(0),
            false => starts.gather(0, builder.scalar(DType::I64, position)?)?.one_size(),
        };
        let after = at + removed;
        let from = start_of(at)?;
        let to = if removed == 0 { from.clone() } else { start_of(&after)? };
        let (mut middle, mut growth, mut sizes) = ([None; 3], &from - &to, self.sizes);
        if !added.is_empty() {
            let added = Self::of(builder, added)?;
            let [elements, shapes, starts] = added.tensors;
            sizes = common_sizes(&sizes, &added.sizes)?;
            growth = growth + elements.dim(0)?;
            middle = [elements, shapes, starts.slice(0, 0, added.len()?)?.add(&from)?].map(Some);
        }
        let tail = |x: Value<'a>, start: &Dim| x.slice(0, start, x.dim(0)? - start);
        let joined = |parts: [Option<Value<'a>>; 3]| {
            let is_empty = |part: &Value| part.shape()[0] == Dim::ZERO;
            let mut kept = parts.into_iter().flatten().filter(|part| !is_empty(part)).collect_vec();
            kept.extend(parts[0].filter(|_| kept.is_empty()));
            builder.concat(&kept, 0)
        };
        let tensors = [
            joined([Some(elements.slice(0, 0, &from)?), middle[0], Some(tail(elements, &to)?)])?,
            joined([Some(shapes.slice(0, 0, at)?), middle[1], Some(tail(shapes, &after)?)])?,
            joined([
                Some(starts.slice(0, 0, at)?),
                middle[2],
                Some(tail(starts, &after)?.add(growth)?),
            ])?,
        ];
        Self::new(tensors, sizes)
    }

    /// The size that all the tensors must have along an axis.
    fn shared_size(&self, axis: usize) -> Result<Dim> {
        if let Some(size) = &self.sizes[axis] {
            return Ok(size.clone());
        }
        let column = self.tensors[1].at(1, axis)?;
        let extreme = |reduction| column.reduce(reduction, &[0])?.one_size();
        let (least, greatest) = (extreme(Reduction::Min)?, extreme(Reduction::Max)?);
        column.builder.agree("a size of the tensors to join", &greatest, &least)
    }

    pub(super) fn join(self, along: i64, stacks: bool) -> Result<Value<'a>> {
        let ([elements, shapes, _], rank) = (self.tensors, self.sizes.len());
        let along = along.among(rank + usize::from(stacks))?;
        // The result's shape, with the axis to join along in front.
        let mut shape = vec![match stacks {
            true => self.len()?,
            false => shapes.at(1, along)?.sum(&[0])?.one_size()?,
        }];
        for axis in (0..rank).filter(|&axis| stacks || axis != along) {
            shape.push(self.shared_size(axis)?);
        }
        let in_front = match stacks || along == 0 {
            true => elements.reshape(&shape)?,
            false => fill(elements.builder, elements.dtype(), &shape, &self.len()?, |index| {
                self.at(index)?.move_axis(along, 0)
            })?,
        };
        in_front.move_axis(0, along)
    }
}

/// A tensor whose rows are those of `count` parts, one after the other.
fn fill<'a>(
    builder: &'a Builder,
    dtype: DType,
    shape: &[Dim],
    count: &Dim,
    part: impl Fn(Value<'a>) -> Result<Value<'a>>,
) -> Result<Value<'a>> {
    let initial = [builder.full(dtype, shape, 0)?, builder.scalar(DType::I64, 0)?];
    let results =
        builder.repeat(builder.scalar(DType::I64, count)?, None, &initial, |index, state| {
            let (whole, done, part) = (state[0], state[1], part(index)?);
            let whole = whole.scatter(builder.iota(part.dim(0)?)?.add(done)?, part, None)?;
            let carried = vec![whole, done.add(part.dim(0)?)?];
            Ok(Step { condition: None, carried, scanned: Vec::new() })
        })?;
    Ok(results[0])
}
