//! Small codes packed into words. A group of codes is the digits of one number, and the numbers'
//! bits follow each other, least significant first.

use crate::prelude::*;

pub(super) const OPERATORS: &[Operator] = &[one("Pack", 29, pack), one("Unpack", 29, unpack)];

/// A number written as `count` digits.
#[derive(Clone, Copy)]
struct Digits {
    radix: i64,
    count: usize,
}

impl Digits {
    fn bits(count: usize) -> Self {
        Self { radix: 2, count }
    }

    fn of_word(dtype: DType) -> Result<Self> {
        ensure(matches!(dtype, DType::U8 | DType::U32), "u8 or u32 words", dtype)?;
        Ok(Self::bits(8 * dtype.size()))
    }

    /// A group as codes, and as bits.
    fn of_group(cx: Cx) -> Result<[Self; 2]> {
        let given: (Option<usize>, _, _) =
            (cx.attr("bits")?, cx.attr("radix")?, cx.attr("group_size")?);
        let codes = match given {
            (Some(bits @ 1..=8), None, None) => Self { radix: 1 << bits, count: 1 },
            (None, Some(radix @ 2..=256), Some(count @ 1..)) => Self { radix, count },
            _ => return Err(invalid("1 to 8 bits, or a radix up to 256 and a group size", given)),
        };
        let values = codes.radix.checked_pow(codes.count as u32);
        let values = values.ok_or_else(|| invalid("a group that fits an i64", given))?;
        Ok([codes, Self::bits((values - 1).ilog2() as usize + 1)])
    }

    /// The numbers that `len` digits take.
    fn numbers(self, len: &Dim) -> Dim {
        len.div_ceil(&self.count.into())
    }

    fn weights(self, x: Value) -> Result<Value> {
        let weights = (0..self.count as u32).map(|place| self.radix.pow(place));
        x.builder.constant(Tensor::vector(weights.collect()))
    }

    /// The numbers that the digits along the last axis spell, with zeros after the end.
    fn join(self, x: Value) -> Result<Value> {
        let (len, count) = (x.dim(-1)?, Dim::from(self.count));
        let numbers = self.numbers(&len);
        let x = x.pad(&[(Dim::ZERO, &numbers * &count - len)], 0)?;
        x.split_axis(-1, &[numbers, count])?.mul(self.weights(x)?)?.sum(&[-1])?.squeeze(&[-1])
    }

    /// The first `len` digits of the numbers along the last axis.
    fn spell(self, x: Value, len: Dim) -> Result<Value> {
        x.builder.check("the packed length", x.dim(-1)?, Relation::Equal, self.numbers(&len))?;
        let digits = x.unsqueeze(&[-1])?.div(self.weights(x)?)?.rem(self.radix)?;
        digits.merge_axes(x.rank() - 1..x.rank() + 1)?.slice(-1, 0, len)
    }
}

fn pack(cx: Cx) -> Result<Value> {
    let (x, axis, [codes, bits]) = (cx.input(0)?, cx.int("axis", -1)?, Digits::of_group(cx)?);
    let dtype = cx.attr("output_type")?.unwrap_or(DType::U8);
    let groups = codes.join(x.move_axis(axis, -1)?.indices()?)?;
    let stream = bits.spell(groups, groups.dim(-1)? * bits.count)?;
    Digits::of_word(dtype)?.join(stream)?.cast(dtype)?.move_axis(-1, axis)
}

fn unpack(cx: Cx) -> Result<Value> {
    let (x, axis, [codes, bits]) = (cx.input(0)?, cx.int("axis", -1)?, Digits::of_group(cx)?);
    let (count, words) = (cx.input(1)?.one_size()?, x.move_axis(axis, -1)?.indices()?);
    let stream = Digits::of_word(x.dtype())?.spell(words, codes.numbers(&count) * bits.count)?;
    codes.spell(bits.join(stream)?, count)?.cast(DType::U8)?.move_axis(-1, axis)
}
