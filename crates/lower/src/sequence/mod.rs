//! Sequences of tensors. The core graph has none, so each is held as some tensors, in the cheapest
//! form that what is known of it allows.

pub(crate) mod flow;
mod packed;
mod ragged;

use itertools::Itertools;
use ragged::Ragged;

use crate::build::{Axis, Builder};
use crate::prelude::*;

pub(crate) const OPERATORS: &[Operator] = &[
    one("ConcatFromSequence", 11, |cx| {
        first(cx)?.join(&cx, cx.required("axis")?, cx.flag("new_axis", false)?)
    }),
    one("SequenceAt", 11, |cx| first(cx)?.at(cx.input(1)?)),
    any("SequenceConstruct", 11, |cx| list(cx.variadic(0)?, cx.input(0)?.dtype())),
    any("SequenceEmpty", 11, |cx| list(Vec::new(), cx.attr("dtype")?.unwrap_or(DType::F32))),
    any("SequenceErase", 11, |cx| edit(cx, cx.optional(1)?, None)),
    any("SequenceInsert", 11, |cx| edit(cx, cx.optional(2)?, Some(cx.input(1)?))),
    one("SequenceLength", 11, |cx| cx.scalar(DType::I64, first(cx)?.len()?)),
    any("SequenceMap", 17, map),
    any("SplitToSequence", 11, |cx| Ok(vec![Data::Sequence(split(cx)?)])),
];

/// A split into more parts than this is not spelled out part by part.
const LONGEST_LIST: usize = 256;

/// What a source value is lowered to.
#[derive(Clone)]
pub(crate) enum Data<'a> {
    Tensor(Value<'a>),
    Sequence(Sequence<'a>),
}

impl<'a> Data<'a> {
    pub fn tensor(&self) -> Result<Value<'a>> {
        match self {
            Self::Tensor(value) => Ok(*value),
            Self::Sequence(_) => Err(invalid("a tensor", format_args!("a sequence"))),
        }
    }

    pub fn sequence(self) -> Result<Sequence<'a>> {
        match self {
            Self::Tensor(value) => Err(invalid("a sequence", value)),
            Self::Sequence(sequence) => Ok(sequence),
        }
    }
}

pub(crate) type Sequence<'a> = Form<Value<'a>>;

/// The tensors `V` that hold a sequence.
#[derive(Clone)]
pub(crate) enum Form<V> {
    /// A known number of tensors, and their dtype.
    List(Vec<V>, DType),
    /// The positions along an axis, each without that axis.
    Stacked {
        x: V,
        axis: usize,
    },
    /// The stretches of an axis from each start to the next. The last start is the end.
    Parts {
        x: V,
        axis: usize,
        starts: V,
    },
    Ragged(Ragged<V>),
}

impl<V: Copy> Form<V> {
    pub fn map<W>(&self, f: impl Fn(V) -> W) -> Form<W> {
        match *self {
            Self::List(ref items, dtype) => {
                Form::List(items.iter().copied().map(f).collect(), dtype)
            }
            Self::Stacked { x, axis } => Form::Stacked { x: f(x), axis },
            Self::Parts { x, axis, starts } => Form::Parts { x: f(x), axis, starts: f(starts) },
            Self::Ragged(Ragged { tensors, ref sizes }) => {
                Form::Ragged(Ragged { tensors: tensors.map(f), sizes: sizes.clone() })
            }
        }
    }
}

impl<'a> Sequence<'a> {
    fn len(&self) -> Result<Dim> {
        match self {
            Self::List(items, _) => Ok(items.len().into()),
            Self::Stacked { x, axis } => x.dim(*axis),
            Self::Parts { starts, .. } => Ok(starts.dim(0)? - 1),
            Self::Ragged(ragged) => ragged.len(),
        }
    }

    /// Whether it is known to have no tensors, and so no rank.
    fn is_empty(&self) -> bool {
        matches!(self, Self::List(items, _) if items.is_empty())
    }

    /// In a form that any position can be read from.
    fn indexable(self, builder: &'a Builder) -> Result<Self> {
        match &self {
            Self::List(items, _) if items.iter().map(|item| item.ty()).all_equal() => {
                Ok(Self::Stacked { x: builder.stack(items, 0)?, axis: 0 })
            }
            Self::List(..) => Ragged::of(builder, self).map(Self::Ragged),
            _ => Ok(self),
        }
    }

    fn at(self, position: Value<'a>) -> Result<Value<'a>> {
        let position = position.indices()?.item()?;
        match self {
            Self::List(items, dtype) => match position.known() {
                Some(_) => Ok(items[fixed_position(position.fixed_ints()?[0], items.len(), 0)?]),
                None => Self::List(items, dtype).indexable(position.builder)?.at(position),
            },
            Self::Stacked { x, axis } => x.gather(axis, position),
            Self::Parts { x, axis, starts } => {
                let position = position.wrap_index(starts.dim(0)? - 1)?;
                let start = starts.gather(0, position)?;
                let len = starts.gather(0, position.add(1)?)?.sub(start)?;
                x.slice(axis, start.one_size()?, len.one_size()?)
            }
            Self::Ragged(ragged) => ragged.at(position),
        }
    }

    fn followed_by(self, builder: &'a Builder, rest: Self) -> Result<Self> {
        if self.is_empty() {
            return Ok(rest);
        }
        let len = self.len()?;
        Ragged::of(builder, self)?.splice(&len, 0, rest).map(Self::Ragged)
    }

    /// Its tensors joined along one of their axes or, if it `stacks`, along a new one.
    fn join(self, builder: &'a Builder, along: i64, stacks: bool) -> Result<Value<'a>> {
        builder.check("the number of tensors to join", self.len()?, Relation::AtLeast, 1)?;
        match self {
            Self::List(items, _) if stacks => builder.stack(&items, along),
            Self::List(items, _) => builder.concat(&items, along),
            Self::Stacked { x, axis } if stacks => x.move_axis(axis, along),
            Self::Stacked { x, axis } => {
                let along = along.among(x.rank() - 1)?;
                x.move_axis(axis, along)?.merge_axes(along..along + 2)
            }
            Self::Parts { x, axis, .. } if !stacks && x.axis(along)? == axis => Ok(x),
            other => Ragged::of(builder, other)?.join(along, stacks),
        }
    }
}

fn first(cx: Cx) -> Result<Sequence> {
    cx.data(0)?.sequence()
}

fn list(items: Vec<Value>, dtype: DType) -> Result<Vec<Data>> {
    let other = items.iter().find(|item| item.dtype() != dtype);
    ensure(other.is_none(), &format!("tensors of {dtype} in the sequence"), other)?;
    Ok(vec![Data::Sequence(Sequence::List(items, dtype))])
}

/// One of `len + spare` positions. A negative one counts from `len`.
fn fixed_position(given: i64, len: usize, spare: usize) -> Result<usize> {
    let valid = (-(len as i64)..(len + spare) as i64).contains(&given);
    ensure(valid, &format!("a position among {len} tensors"), given)?;
    Ok(if given < 0 { given + len as i64 } else { given } as usize)
}

/// Inserts the `new` tensor, or else erases one. The position is by default the last.
fn edit<'a>(
    cx: Cx<'a>,
    position: Option<Value<'a>>,
    new: Option<Value<'a>>,
) -> Result<Vec<Data<'a>>> {
    let (sequence, spare) = (first(cx)?, usize::from(new.is_some()));
    let position = position.map(|position| position.indices()?.item()).transpose()?;
    let len = sequence.len()?;
    let at = match position {
        Some(given) => given.less(0)?.select(given.add(&len)?, given)?.one_dim()?,
        None => &len + spare - 1,
    };
    cx.check("the position", &at, Relation::AtLeast, 0)?;
    cx.check("the position", &at, Relation::AtMost, &len + spare - 1)?;
    let added = Sequence::List(new.into_iter().collect(), new.map_or(DType::F32, Value::dtype));
    match (sequence, at.as_usize()) {
        (empty, _) if empty.is_empty() && new.is_some() => Ok(vec![Data::Sequence(added)]),
        (Sequence::List(mut items, dtype), Some(at)) => {
            items.splice(at..at + 1 - spare, new);
            list(items, dtype)
        }
        (sequence, _) => {
            let edited = Ragged::of(&cx, sequence)?.splice(&at, 1 - spare, added)?;
            Ok(vec![Data::Sequence(Sequence::Ragged(edited))])
        }
    }
}

fn split(cx: Cx) -> Result<Sequence> {
    let x = cx.input(0)?;
    let (axis, keeps_axis) = (x.axis(cx.int("axis", 0)?)?, cx.flag("keepdims", true)?);
    let len = x.dim(axis)?;
    let each = match cx.optional(1)?.map(Value::indices).transpose()? {
        None => Dim::ONE,
        // PyTorch's exporters write `unbind` with a size of 1, and expect the axis to go.
        Some(size) if size.rank() == 0 && !keeps_axis => size.fixed_ints()?[0].into(),
        Some(size) if size.rank() == 0 => size.one_size()?,
        Some(sizes) => return split_by_sizes(x, axis, sizes),
    };
    cx.check("the size of a part", &each, Relation::AtLeast, 1)?;
    if each == Dim::ONE {
        return Ok(Sequence::Stacked {
            x: if keeps_axis { x.unsqueeze(&[axis + 1])? } else { x },
            axis,
        });
    }
    let count = len.div_ceil(&each.maximum(&Dim::ONE));
    let Some(count @ ..=LONGEST_LIST) = count.as_usize() else {
        let starts = cx.iota(count + 1)?.mul(each)?.min(len)?;
        return Ok(Sequence::Parts { x, axis, starts });
    };
    let part = |index| x.slice(axis, &each * index, each.minimum(&(&len - &each * index)));
    Ok(Sequence::List((0..count).map(part).collect::<Result<_>>()?, x.dtype()))
}

fn split_by_sizes<'a>(x: Value<'a>, axis: usize, sizes: Value<'a>) -> Result<Sequence<'a>> {
    let ([count], builder) = (sizes.shape_n()?, x.builder);
    let check_sum = |sum| builder.check("the sum of the sizes", sum, Relation::Equal, x.dim(axis)?);
    // As TorchScript writes `repeat_interleave`, whose parts must be known to have one element.
    if sizes.repeated() == Some(Dim::ONE) {
        check_sum(count)?;
        return Ok(Sequence::Stacked { x: x.unsqueeze(&[axis + 1])?, axis });
    }
    if count.as_usize().is_none_or(|count| count > LONGEST_LIST) {
        check_sum(sizes.abs()?.sum(&[0])?.one_size()?)?;
        check_sum(sizes.sum(&[0])?.one_size()?)?;
        return Ok(Sequence::Parts { x, axis, starts: ragged::starts(sizes)? });
    }
    let (mut items, mut start) = (Vec::new(), Dim::ZERO);
    for size in sizes.sizes()? {
        items.push(x.slice(axis, &start, &size)?);
        start = builder.abbreviated(start + size)?;
    }
    check_sum(start)?;
    Ok(Sequence::List(items, x.dtype()))
}

fn map(cx: Cx) -> Result<Vec<Data>> {
    let (body, len): (&pellucid_source::Graph, _) = (cx.required("body")?, first(cx)?.len()?);
    let empty = |port: &pellucid_source::Port| {
        Data::Sequence(Sequence::List(Vec::new(), port.declared.dtype.unwrap_or(DType::F32)))
    };
    let results: Vec<_> = body.outputs.iter().map(empty).collect();
    let mut inputs =
        (0..cx.node.inputs.len()).map(|index| cx.data(index)).collect::<Result<Vec<_>>>()?;
    for input in &mut inputs {
        let Data::Sequence(sequence) = input else { continue };
        cx.check("the number of tensors to map", sequence.len()?, Relation::Equal, &len)?;
        if !sequence.is_empty() {
            *sequence = sequence.clone().indexable(&cx)?;
        }
    }
    if inputs.iter().any(|input| matches!(input, Data::Sequence(sequence) if sequence.is_empty())) {
        return Ok(results);
    }
    flow::repeat(
        cx.scalar(DType::I64, len)?,
        None,
        &results,
        |_| true,
        |index, results| {
            let items = inputs.iter().cloned().map(|input| match input {
                Data::Tensor(value) => Ok(value),
                Data::Sequence(sequence) => sequence.at(index),
            });
            let outputs = cx.walk.graph(body, &items.collect::<Result<Vec<_>>>()?)?;
            let carried = results.into_iter().zip(outputs).map(|(so_far, output)| {
                let new = Sequence::List(vec![output], output.dtype());
                so_far.sequence()?.followed_by(&cx, new).map(Data::Sequence)
            });
            let carried = carried.collect::<Result<_>>()?;
            Ok(flow::Iteration { condition: None, carried, scanned: Vec::new() })
        },
    )
}
