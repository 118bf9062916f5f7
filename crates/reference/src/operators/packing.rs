//! Codes of a few bits, packed into words and blocks.

use pellucid_tensor::{DType, Tensor, f16};

use super::{Operator, one};
use crate::call::{Call, required};
use crate::error::{Cause, Result, ensure, invalid};
use crate::layout::{divide, size, with_len};
use crate::number::tensor;

pub const OPERATORS: &[Operator] = &[
    one("DequantizePacked", 1, "format output_dtype shape", dequantize),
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

/// The elements in a block of each format below.
const BLOCK: usize = 32;

/// Gives one element of a block.
type Decoder = fn(&[u8], usize) -> f32;

/// The name of each format, the bytes in its blocks, and how to read them.
const FORMATS: &[(&str, usize, Decoder)] = &[
    ("gguf:q4_0", 18, |b, i| half(b) * (f32::from(nibble(&b[2..], i)) - 8.0)),
    ("gguf:q4_1", 20, |b, i| half(b) * f32::from(nibble(&b[4..], i)) + half(&b[2..])),
    ("gguf:q5_0", 22, |b, i| half(b) * (five_bits(&b[2..], i) - 16.0)),
    ("gguf:q5_1", 24, |b, i| half(b) * five_bits(&b[4..], i) + half(&b[2..])),
    ("gguf:q8_0", 34, |b, i| half(b) * f32::from(b[2 + i] as i8)),
    ("gguf:q8_1", 36, |b, i| half(b) * f32::from(b[4 + i] as i8)),
    ("gguf:iq4_nl", 18, |b, i| half(b) * level(&NONLINEAR, &b[2..], i)),
    ("gguf:mxfp4", 17, |b, i| libm::ldexpf(level(&TWICE_FP4, &b[1..], i), i32::from(b[0]) - 128)),
];

const NONLINEAR: [i8; 16] =
    [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113];
const TWICE_FP4: [i8; 16] = [0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12];

fn half(bytes: &[u8]) -> f32 {
    f16::from_le_bytes([bytes[0], bytes[1]]).to_f32()
}

/// The low halves of 16 bytes come first, then the high ones.
fn nibble(bytes: &[u8], index: usize) -> u8 {
    bytes[index % 16] >> (index / 16 * 4) & 15
}

/// Four bytes of top bits come before the nibbles.
fn five_bits(bytes: &[u8], index: usize) -> f32 {
    f32::from((bytes[index / 8] >> (index % 8) & 1) << 4 | nibble(&bytes[4..], index))
}

fn level(levels: &[i8; 16], bytes: &[u8], index: usize) -> f32 {
    levels[usize::from(nibble(bytes, index))].into()
}

fn dequantize(call: &Call) -> Result<Tensor> {
    let (x, name) = (call.input_of(0, DType::U8)?, call.text("format")?);
    let format = FORMATS.iter().find(|format| format.0 == name);
    let (_, bytes, decode) =
        format.ok_or_else(|| Cause::Unsupported(format!("the format {name:?}")))?;
    let shape = required("shape", call.ints("shape")?)?.iter().copied().map(size);
    let shape = shape.collect::<Result<Vec<_>>>()?;
    divide(shape.last().copied().unwrap_or(1), BLOCK)?;
    call.expect_shape(0, &[call.fit(&shape, size_of::<f64>())? / BLOCK * bytes])?;
    let element = |at| f64::from(decode(&x.bytes()[at / BLOCK * bytes..], at % BLOCK));
    tensor(call.dtype("output_dtype", Some(DType::F32))?, &shape, &call.tabulate(&shape, element)?)
}
