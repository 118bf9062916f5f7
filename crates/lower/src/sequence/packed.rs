//! Sequences that go into a model or come out, in the layout of [`pellucid_tensor::sequence`].

use pellucid_tensor::sequence::{BITS, RANK_PERIOD};

use super::ragged::{self, Ragged};
use crate::build::Builder;
use crate::prelude::*;

fn modulo_period(dim: &Dim) -> Dim {
    dim - dim.div_floor(&RANK_PERIOD.into()) * RANK_PERIOD
}

/// The numbers whose bits are the elements from `start` on.
fn numbers<'a>(packed: Value<'a>, start: usize, count: &Dim) -> Result<Value<'a>> {
    let bits = packed.slice(0, start, count * BITS)?.reshape(&[count.clone(), BITS.into()])?;
    let places = packed.builder.iota(BITS)?;
    bits.cast(DType::I64)?.binary(Func::ShiftLeft, places)?.sum(&[1])?.squeeze(&[1])
}

impl<'a> Sequence<'a> {
    pub fn unpack(packed: Value<'a>) -> Result<Self> {
        let builder = packed.builder;
        if let Some(constant) = packed.known() {
            let items = constant.to_sequence()?.into_iter().map(|item| builder.constant(item));
            return Ok(Self::List(items.collect::<Result<_>>()?, packed.dtype()));
        }
        ensure(packed.rank() == 1, "a sequence", packed)?;
        let len = packed.dim(0)?;
        let count = numbers(packed, 0, &Dim::ONE)?.one_size()?;
        let Some(rank) = builder.decided(&modulo_period(&len))?.checked_sub(1) else {
            builder.check(
                "the length of an empty sequence",
                len + count,
                Relation::Equal,
                RANK_PERIOD,
            )?;
            return Ok(Self::List(Vec::new(), packed.dtype()));
        };
        let entries = &count * (rank + 1);
        let table = numbers(packed, BITS, &entries)?.reshape(&[count, (rank + 1).into()])?;
        let others = table.at(1, 0)?.equal(rank)?.not()?.cast(DType::I64)?.sum(&[0])?.one_size()?;
        builder.check("the tensors of another rank than the first", others, Relation::Equal, 0)?;
        let shapes = table.slice(1, 1, rank)?;
        let starts = ragged::starts(shapes.reduce(Reduction::Product, &[1])?.squeeze(&[1])?)?;
        let total = starts.gather(0, builder.scalar(DType::I64, -1)?)?.one_size()?;
        let elements = packed.slice(0, (entries + 1) * BITS, total)?;
        Ragged::new([elements, shapes, starts], vec![None; rank]).map(Self::Ragged)
    }

    pub fn pack(self, builder: &'a Builder) -> Result<Value<'a>> {
        let count = self.len()?;
        let (table, elements, rank) = match self {
            // Only a list may have tensors of several ranks.
            Self::List(items, dtype) => {
                let row = |item: &Value| [vec![item.rank().into()], item.shape()].concat();
                let table = builder.vector(&items.iter().flat_map(row).collect::<Vec<_>>())?;
                let rank = items.first().map_or(0, |first| first.rank());
                (table, ragged::elements(builder, &items, dtype)?, rank)
            }
            other => {
                let Ragged { tensors: [elements, shapes, _], sizes } = Ragged::of(builder, other)?;
                let ranks = builder.full(DType::I64, &[count.clone(), Dim::ONE], sizes.len())?;
                (builder.concat(&[ranks, shapes], 1)?.flatten()?, elements, sizes.len())
            }
        };
        let tag = count.minimum(&Dim::ONE) * (rank + 1);
        let numbers = builder.concat(&[builder.vector(&[count])?, table], 0)?.unsqueeze(&[1])?;
        let bits = numbers.binary(Func::ShiftRight, builder.iota(BITS)?)?.and(1)?.flatten()?;
        let packed = builder.concat(&[bits.cast(elements.dtype())?, elements], 0)?;
        packed.pad(&[(Dim::ZERO, modulo_period(&(tag - packed.dim(0)?)))], 0)
    }
}
