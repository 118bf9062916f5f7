//! Branches and loops whose values may be sequences. One crosses as the tensors of a [`Ragged`].

use std::cell::{Cell, RefCell};

use itertools::izip;

use super::ragged::{Ragged, Sizes, common_sizes};
use crate::build::Builder;
use crate::prelude::*;

/// How a value crosses the edge of a subgraph.
#[derive(Clone, PartialEq)]
enum Crossing {
    Tensor,
    /// A sequence that has had no tensors so far, and so has no rank.
    Empty(DType),
    Ragged(DType, Sizes),
    /// A sequence that gains a tensor of one shape on each iteration, which the loop stacks.
    Scanned,
}

impl Crossing {
    /// How a value leaves the graph that is being built, and its tensors.
    fn leaving<'a>(builder: &'a Builder, data: Data<'a>) -> Result<(Self, Vec<Value<'a>>)> {
        let (mut crossing, tensors) = Self::entering(builder, data)?;
        if let Self::Ragged(_, sizes) = &mut crossing {
            for size in sizes {
                size.take_if(|size| !builder.outlasts_graph(size));
            }
        }
        Ok((crossing, tensors))
    }

    fn entering<'a>(builder: &'a Builder, data: Data<'a>) -> Result<(Self, Vec<Value<'a>>)> {
        let sequence = match data {
            Data::Tensor(value) => return Ok((Self::Tensor, vec![value])),
            Data::Sequence(sequence) => sequence,
        };
        let is_empty = sequence.is_empty();
        let Ragged { tensors, sizes } = Ragged::of(builder, sequence)?;
        let dtype = tensors[0].dtype();
        Ok((if is_empty { Self::Empty(dtype) } else { Self::Ragged(dtype, sizes) }, tensors.into()))
    }

    /// The crossing that serves both.
    fn merge(&self, other: &Self) -> Result<Self> {
        Ok(match (self, other) {
            (Self::Ragged(dtype, a), Self::Ragged(_, b)) => {
                Self::Ragged(*dtype, common_sizes(a, b)?)
            }
            (Self::Empty(_), ragged @ Self::Ragged(..)) => ragged.clone(),
            _ => self.clone(),
        })
    }

    /// Takes the value's tensors from those that crossed.
    fn arrive<'a>(&self, tensors: &mut impl Iterator<Item = Value<'a>>) -> Result<Data<'a>> {
        let mut next = || tensors.next().ok_or_else(|| invalid("a value", format_args!("none")));
        let sequence = match self {
            Self::Tensor => return next().map(Data::Tensor),
            Self::Scanned => Sequence::List(Vec::new(), DType::F32),
            Self::Empty(dtype) => {
                let _unused = [next()?, next()?, next()?];
                Sequence::List(Vec::new(), *dtype)
            }
            Self::Ragged(_, sizes) => {
                Sequence::Ragged(Ragged::new([next()?, next()?, next()?], sizes.clone())?)
            }
        };
        Ok(Data::Sequence(sequence))
    }
}

/// As [`Builder::branch`].
pub(crate) fn branch<'a>(
    condition: Value<'a>,
    build: impl Fn(bool) -> Result<Vec<Data<'a>>>,
) -> Result<Vec<Data<'a>>> {
    let builder = condition.builder;
    if let Some(taken) = builder.taken(condition)? {
        return build(taken);
    }
    let crossings = RefCell::new(Vec::<Crossing>::new());
    let results = builder.branch(condition, |taken| {
        let mut tensors = Vec::new();
        for (index, output) in build(taken)?.into_iter().enumerate() {
            let (crossing, own) = Crossing::leaving(builder, output)?;
            tensors.extend(own);
            let mut crossings = crossings.borrow_mut();
            match crossings.get_mut(index) {
                Some(other) => *other = other.merge(&crossing)?,
                None => crossings.push(crossing),
            }
        }
        Ok(tensors)
    })?;
    let results = &mut results.into_iter();
    crossings.take().iter().map(|crossing| crossing.arrive(results)).collect()
}

/// As [`Step`].
pub(crate) struct Iteration<'a> {
    pub condition: Option<Value<'a>>,
    pub carried: Vec<Data<'a>>,
    pub scanned: Vec<Value<'a>>,
}

/// As [`Builder::repeat`]. `appends` tells whether the body only appends one tensor to a carried
/// sequence. The body is built again whenever it shows that less is known of a sequence.
pub(crate) fn repeat<'a>(
    trips: Value<'a>,
    condition: Option<Value<'a>>,
    carried: &[Data<'a>],
    appends: impl Fn(usize) -> bool,
    body: impl Fn(Value<'a>, Vec<Data<'a>>) -> Result<Iteration<'a>>,
) -> Result<Vec<Data<'a>>> {
    let builder = trips.builder;
    let entering = carried.iter().map(|data| Crossing::entering(builder, data.clone()));
    let (first, tensors): (Vec<_>, Vec<_>) = entering.collect::<Result<_>>()?;
    let hoped = first.iter().enumerate().map(|(index, crossing)| match crossing {
        Crossing::Empty(_) | Crossing::Ragged(..) if appends(index) => Crossing::Scanned,
        _ => crossing.clone(),
    });
    let mut crossings: Vec<_> = hoped.collect();
    loop {
        let (initial, revised) = (initial(&crossings, &first, &tensors)?, Cell::new(None));
        let results = builder.repeat(trips, condition, &initial, |index, inputs| {
            let inputs = &mut inputs.iter().copied();
            let inputs = crossings.iter().map(|crossing| crossing.arrive(inputs));
            let (step, needed) =
                leave(builder, body(index, inputs.collect::<Result<_>>()?)?, &crossings, &first)?;
            if needed != crossings {
                revised.set(Some(needed));
                return Err(invalid("sequences that keep their form", format_args!("others")));
            }
            Ok(step)
        });
        match revised.take() {
            Some(needed) => crossings = needed,
            None => return finish(builder, results?, &crossings, carried),
        }
    }
}

/// The tensors that a loop starts with. An empty sequence takes the dtype and rank of what it gets.
fn initial<'a>(
    crossings: &[Crossing],
    first: &[Crossing],
    tensors: &[Vec<Value<'a>>],
) -> Result<Vec<Value<'a>>> {
    let mut initial = Vec::new();
    for (crossing, first, own) in izip!(crossings, first, tensors) {
        match (crossing, first) {
            (Crossing::Scanned, _) => {}
            (Crossing::Ragged(dtype, sizes), Crossing::Empty(_)) => {
                initial.extend(
                    Ragged::new([own[0].cast(*dtype)?, own[1], own[2]], sizes.clone())?.tensors,
                );
            }
            _ => initial.extend(own),
        }
    }
    Ok(initial)
}

/// The tensors that an iteration gives, and the crossings that its values need. What is appended
/// comes after what the body scans itself.
fn leave<'a>(
    builder: &'a Builder,
    Iteration { condition, carried, scanned }: Iteration<'a>,
    crossings: &[Crossing],
    first: &[Crossing],
) -> Result<(Step<'a>, Vec<Crossing>)> {
    let (mut step, mut needed) = (Step { condition, carried: Vec::new(), scanned }, Vec::new());
    for (output, crossing, first) in izip!(carried, crossings, first) {
        if let (Crossing::Scanned, Data::Sequence(Sequence::List(items, _))) = (crossing, &output)
            && let [item] = items[..]
            && item.shape().iter().all(|size| builder.outlasts_graph(size))
        {
            step.scanned.push(item);
            needed.push(Crossing::Scanned);
            continue;
        }
        let (own, tensors) = Crossing::leaving(builder, output)?;
        step.carried.extend(tensors);
        needed.push(if *crossing == Crossing::Scanned { first } else { crossing }.merge(&own)?);
    }
    Ok((step, needed))
}

/// A loop's outputs, from the tensors that it gave.
fn finish<'a>(
    builder: &'a Builder,
    mut results: Vec<Value<'a>>,
    crossings: &[Crossing],
    initial: &[Data<'a>],
) -> Result<Vec<Data<'a>>> {
    let count = crossings.iter().filter(|&crossing| *crossing == Crossing::Scanned).count();
    let mut appended = results.split_off(results.len() - count).into_iter();
    let (mut results, mut outputs) = (results.into_iter(), Vec::new());
    for (crossing, initial) in crossings.iter().zip(initial) {
        outputs.push(match (*crossing == Crossing::Scanned).then(|| appended.next()).flatten() {
            Some(x) => {
                let rest = Sequence::Stacked { x, axis: 0 };
                Data::Sequence(initial.clone().sequence()?.followed_by(builder, rest)?)
            }
            None => crossing.arrive(&mut results)?,
        });
    }
    Ok(outputs.into_iter().chain(results.map(Data::Tensor)).collect())
}
