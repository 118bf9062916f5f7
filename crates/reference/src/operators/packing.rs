//! Codes of a few bits, packed into words.

use pellucid_tensor::{DType, Tensor};

use super::{Operator, one};
use crate::call::Call;
use crate::error::{Result, ensure, invalid};
use crate::layout::{size, with_len};
use crate::number::tensor;

pub const OPERATORS: &[Operator] = &[
    one("Pack", 1, "axis bits group_size output_type radix", pack),
    one("Unpack", 2, "axis bits group_size radix", unpack),
];

/// Codes are the digits of groups, and groups follow each other in a stream of bits.
struct Packing {
    radix: i128,
    digits: usize,
    group_bits: usize,
    word_bits: usize,
}

impl Packing {
    fn new(call: &Call, words: DType) -> Result<Self> {
        ensure!(matches!(words, DType::U8 | DType::U32), "expected u8 or u32 words, found {words}");
        let (radix, digits) = if call.has("bits") {
            ensure!(
                !call.has("radix") && !call.has("group_size"),
                "expected either bits or a radix"
            );
            (1 << call.positive("bits", None)?.min(9), 1)
        } else {
            (call.required_int("radix")?, call.positive("group_size", None)?)
        };
        ensure!((2..=256).contains(&radix), "expected 1 to 8 bits, or a radix from 2 to 256");
        let groups = radix.checked_pow(digits.min(64) as u32);
        let groups = groups.ok_or_else(|| invalid!("{digits} digits of {radix} exceed 63 bits"))?;
        let group_bits = (groups - 1).ilog2() as usize + 1;
        Ok(Self { radix: radix.into(), digits, group_bits, word_bits: 8 * words.size() })
    }

    fn words(&self, codes: usize) -> usize {
        codes.div_ceil(self.digits).saturating_mul(self.group_bits).div_ceil(self.word_bits)
    }

    /// For each bit of a group: its place there, its word, and its place in the word.
    fn bits(&self, group: usize) -> impl Iterator<Item = (usize, usize, usize)> {
        let stream = (0..self.group_bits).zip(group * self.group_bits..);
        stream.map(|(bit, at)| (bit, at / self.word_bits, at % self.word_bits))
    }
}

fn pack(call: &Call) -> Result<Tensor> {
    let (x, dtype) = (call.input_of(0, DType::U8)?, call.dtype("output_type", Some(DType::U8))?);
    let (packing, axis, codes) = (Packing::new(call, dtype)?, call.axis(-1, x)?, call.read(x)?);
    let radix = packing.radix;
    ensure!(codes.iter().all(|&code: &i128| code < radix), "expected codes below {radix}");
    let len = packing.words(x.shape()[axis]);
    let words = call.map_lanes(&codes, x.shape(), axis, len, &mut |codes, words| {
        words.fill(0);
        for (group, digits) in codes.chunks(packing.digits).enumerate() {
            let number = digits.iter().rfold(0, |number, digit| number * radix + digit);
            packing
                .bits(group)
                .for_each(|(bit, word, at)| words[word] |= (number >> bit & 1) << at);
        }
    })?;
    tensor::<i128>(dtype, &with_len(x.shape(), axis, len), &words)
}

fn unpack(call: &Call) -> Result<Tensor> {
    let (x, count) = (call.input(0)?, size(call.scalar::<i128>(1)?)?);
    let (packing, axis) = (Packing::new(call, x.dtype())?, call.axis(-1, x)?);
    call.expect_shape(0, &with_len(x.shape(), axis, packing.words(count)))?;
    let codes =
        call.map_lanes(&call.read::<i128>(x)?, x.shape(), axis, count, &mut |words, codes| {
            for (group, digits) in codes.chunks_mut(packing.digits).enumerate() {
                let bits =
                    packing.bits(group).map(|(bit, word, at)| (words[word] >> at & 1) << bit);
                let mut number: i128 = bits.sum();
                for digit in digits {
                    (number, *digit) = (number / packing.radix, (number % packing.radix) as u8);
                }
            }
        })?;
    Ok(Tensor::new(&with_len(x.shape(), axis, count), codes)?)
}
