//! Decodes the blocks of GGUF's quantization formats, but for those that index a large codebook.

use super::repeat_each;
use crate::prelude::*;

pub(super) const OPERATORS: &[Operator] = &[one("DequantizePacked", 29, dequantize_packed)];

/// Gives f32 `[blocks, elements]`.
type Decoder = fn(Blocks) -> Result<Value>;

/// Each format's name, the elements and the bytes of one of its blocks, and its decoder.
const FORMATS: &[(&str, usize, usize, Decoder)] = &[
    ("q1_0", 128, 18, |b| b.fields(2, 16, 1, 1)?.equal(0)?.select(b.half(0)?.neg()?, b.half(0)?)),
    ("q2_0", 64, 18, |b| scale(b.fields(2, 16, 2, 1)?.sub(1)?, b.half(0)?)),
    ("q4_0", 32, 18, |b| scale(b.nibbles(2)?.sub(8)?, b.half(0)?)),
    ("q4_1", 32, 20, |b| scale(b.nibbles(4)?, b.half(0)?)?.add(b.half(2)?)),
    ("q5_0", 32, 22, |b| scale(b.five_bits(2)?.sub(16)?, b.half(0)?)),
    ("q5_1", 32, 24, |b| scale(b.five_bits(4)?, b.half(0)?)?.add(b.half(2)?)),
    ("q8_0", 32, 34, |b| scale(b.signed(2, 32)?, b.half(0)?)),
    ("q8_1", 32, 36, |b| scale(b.signed(4, 32)?, b.half(0)?)),
    ("q2_k", 256, 84, q2_k),
    ("q3_k", 256, 110, q3_k),
    ("q4_k", 256, 144, |b| six_bit_affine(b, b.fields(16, 128, 4, 32)?)),
    ("q5_k", 256, 176, |b| {
        six_bit_affine(b, join(b.fields(48, 128, 4, 32)?, b.fields(16, 32, 1, 32)?)?)
    }),
    ("q6_k", 256, 210, |b| {
        let levels = join(b.fields(0, 128, 4, 64)?, b.fields(128, 64, 2, 32)?)?;
        scale(levels.sub(32)?, scale(b.signed(192, 16)?, b.half(208)?)?)
    }),
    ("q8_k", 256, 292, |b| {
        scale(b.signed(4, 256)?, b.word(0, 4)?.unary(Func::Bitcast(DType::F32))?)
    }),
    ("iq4_nl", 32, 18, |b| scale(look_up(&NON_LINEAR, b.nibbles(2)?)?, b.half(0)?)),
    ("iq4_xs", 256, 136, |b| {
        let scales = join(b.fields(4, 4, 4, 1)?, b.fields(2, 2, 2, 1)?)?.sub(32)?;
        scale(look_up(&NON_LINEAR, b.fields(8, 128, 4, 16)?)?, scale(scales, b.half(0)?)?)
    }),
    ("tq1_0", 256, 54, tq1_0),
    ("tq2_0", 256, 66, |b| scale(b.fields(0, 64, 2, 32)?.sub(1)?, b.half(64)?)),
    ("mxfp4", 32, 17, |b| {
        let halved: Vec<_> = (0..256).map(|exponent| 2f64.powi(exponent - 128) as f32).collect();
        scale(look_up(&TWICE_FP4, b.nibbles(1)?)?, look_up(&halved, b.bytes(0, 1)?)?)
    }),
    ("nvfp4", 64, 36, |b| {
        let halved: Vec<_> = (0..=u8::MAX).map(|byte| unsigned_e4m3(byte) / 2.0).collect();
        scale(look_up(&TWICE_FP4, b.fields(4, 32, 4, 8)?)?, look_up(&halved, b.bytes(0, 4)?)?)
    }),
];

const NON_LINEAR: [f32; 16] =
    [-127., -104., -83., -65., -49., -35., -22., -10., 1., 13., 25., 38., 53., 69., 89., 113.];
const TWICE_FP4: [f32; 16] =
    [0., 1., 2., 3., 4., 6., 8., 12., 0., -1., -2., -3., -4., -6., -8., -12.];

fn dequantize_packed(cx: Cx) -> Result<Value> {
    let (x, name) = (cx.input(0)?, cx.required::<&str>("format")?);
    let format = FORMATS.iter().find(|format| name.strip_prefix("gguf:") == Some(format.0));
    let &(_, elements, bytes, decode) =
        format.ok_or_else(|| invalid("a supported format", name))?;
    let shape: Vec<usize> = cx.required("shape")?;
    let whole = shape.last().is_some_and(|len| len.is_multiple_of(elements));
    ensure(whole, &format!("rows of whole blocks of {elements}"), &shape)?;
    let dtype = cx.attr("output_dtype")?.unwrap_or(DType::F32);
    ensure(x.dtype() == DType::U8 && dtype.is_float(), "bytes to decode to floats", x)?;

    let shape: Vec<Dim> = shape.into_iter().map(Dim::from).collect();
    let blocks = [volume(&shape).div_floor(&elements.into()), bytes.into()];
    let blocks = x.conform(&[volume(&blocks)])?.reshape(&blocks)?;
    decode(Blocks(blocks))?.cast(dtype)?.reshape(&shape)
}

/// u8 `[blocks, bytes]`. What is read from it has a row for each block, and integers are i32.
#[derive(Clone, Copy)]
struct Blocks<'a>(Value<'a>);

impl<'a> Blocks<'a> {
    fn bytes(self, start: usize, len: usize) -> Result<Value<'a>> {
        self.0.slice(1, start, len)?.cast(DType::I32)
    }

    fn signed(self, start: usize, len: usize) -> Result<Value<'a>> {
        self.0.slice(1, start, len)?.unary(Func::Bitcast(DType::I8))
    }

    /// A little-endian integer.
    fn word(self, start: usize, len: usize) -> Result<Value<'a>> {
        let mut lower = (start..start + len - 1).rev();
        lower.try_fold(self.bytes(start + len - 1, 1)?, |x, at| x.mul(256)?.or(self.bytes(at, 1)?))
    }

    /// An f16, as f32.
    fn half(self, start: usize) -> Result<Value<'a>> {
        self.word(start, 2)?.cast(DType::U16)?.unary(Func::Bitcast(DType::F16))?.widen()
    }

    /// Fields of `bits`: the lowest of each byte of a run, then the next of each, run by run.
    fn fields(self, start: usize, len: usize, bits: i32, run: usize) -> Result<Value<'a>> {
        let runs = self.bytes(start, len)?.split_axis(1, &[len / run, 1, run].map(Dim::from))?;
        let shifts = Tensor::vector((0..8 / bits).map(|field| field * bits).collect());
        let shifts = self.0.builder.constant(shifts)?.along(0, 2)?;
        runs.binary(Func::ShiftRight, shifts)?.and((1 << bits) - 1)?.merge_axes(1..4)
    }

    /// 32 fields of 4 bits.
    fn nibbles(self, start: usize) -> Result<Value<'a>> {
        self.fields(start, 16, 4, 16)
    }

    /// 32 fields of 5 bits, whose top bits come first.
    fn five_bits(self, start: usize) -> Result<Value<'a>> {
        join(self.nibbles(start + 4)?, self.fields(start, 4, 1, 1)?)
    }
}

/// Puts more bits above four.
fn join<'a>(low: Value<'a>, high: Value<'a>) -> Result<Value<'a>> {
    high.mul(16)?.or(low)
}

fn look_up<'a>(table: &[f32], indices: Value<'a>) -> Result<Value<'a>> {
    indices.builder.constant(Tensor::vector(table.to_vec()))?.gather(0, indices)
}

/// Gives each of `parts` to an equal share of a block's elements.
fn share<'a>(parts: Value<'a>, elements: Value) -> Result<Value<'a>> {
    let count = parts.builder.fixed_size(&elements.dim(1)?.div_floor(&parts.dim(1)?))?;
    repeat_each(parts, &[(1, count)])
}

fn scale<'a>(levels: Value<'a>, scales: Value<'a>) -> Result<Value<'a>> {
    levels.cast(DType::F32)?.mul(share(scales, levels)?)
}

fn q2_k(b: Blocks) -> Result<Value> {
    let (levels, both) = (b.fields(16, 64, 2, 32)?, b.bytes(0, 16)?);
    let offsets = scale(both.binary(Func::ShiftRight, 4)?, b.half(82)?)?;
    scale(levels, scale(both.and(15)?, b.half(80)?)?)?.sub(share(offsets, levels)?)
}

fn q3_k(b: Blocks) -> Result<Value> {
    let levels = b.fields(0, 32, 1, 32)?.mul(4)?.or(b.fields(32, 64, 2, 32)?)?.sub(4)?;
    let scales = join(b.fields(96, 8, 4, 8)?, b.fields(104, 4, 2, 4)?)?.sub(32)?;
    scale(levels, scale(scales, b.half(108)?)?)
}

/// Eight scales and eight offsets of 6 bits share bytes 4 to 16: the first four of each have a
/// byte of their own, whose top bits complete a nibble of the last four bytes.
fn six_bit_affine<'a>(b: Blocks<'a>, levels: Value<'a>) -> Result<Value<'a>> {
    let factors = |which: usize| {
        let (own, low) =
            (b.bytes(4 + 4 * which, 4)?, b.fields(12, 4, 4, 4)?.slice(1, 4 * which, 4)?);
        let halves = [own.and(63)?, join(low, own.binary(Func::ShiftRight, 6)?)?];
        scale(levels.builder.concat(&halves, 1)?, b.half(2 * which)?)
    };
    scale(levels, factors(0)?)?.sub(share(factors(1)?, levels)?)
}

/// A byte is a fraction of 256, whose digits in base 3 are the levels.
fn tq1_0(b: Blocks) -> Result<Value> {
    let runs = [(0, 32, 5), (32, 16, 5), (48, 4, 4)];
    let digits = runs.into_iter().flat_map(|(start, len, digits)| {
        (0..digits).map(move |digit| b.bytes(start, len)?.mul(3i32.pow(digit))?.and(255))
    });
    let fractions = b.0.builder.concat(&digits.collect::<Result<Vec<_>>>()?, 1)?;
    scale(fractions.mul(3)?.binary(Func::ShiftRight, 8)?.sub(1)?, b.half(52)?)
}

/// An 8-bit float whose sign is ignored, with 0 for its NaN.
fn unsigned_e4m3(byte: u8) -> f32 {
    let (exponent, mantissa) = (i32::from(byte >> 3 & 15), f32::from(byte & 7));
    match exponent {
        _ if byte == 127 => 0.0,
        0 => mantissa / 512.0,
        _ => (8.0 + mantissa) * 2f32.powi(exponent - 10),
    }
}
