//! The block formats of GGUF, which DequantizePacked decodes in `f32`.

use pellucid_tensor::{DType, Tensor, f16};

use super::{Operator, one};
use crate::call::{Call, required};
use crate::error::{Cause, Result};
use crate::layout::{divide, size};
use crate::number::tensor;

pub const OPERATORS: &[Operator] =
    &[one("DequantizePacked", 1, "format output_dtype shape", dequantize)];

/// Gives one element of a block.
type Decoder = fn(&[u8], usize) -> f32;

/// The name of each format, the elements and the bytes in its blocks, and how to read them.
const FORMATS: &[(&str, usize, usize, Decoder)] = &[
    ("gguf:q1_0", 128, 18, |b, i| if code(&b[2..], 1, 1, i) == 0.0 { -half(b) } else { half(b) }),
    ("gguf:q2_0", 64, 18, |b, i| half(b) * (code(&b[2..], 2, 1, i) - 1.0)),
    ("gguf:q4_0", 32, 18, |b, i| half(b) * (code(&b[2..], 4, 16, i) - 8.0)),
    ("gguf:q4_1", 32, 20, |b, i| half(b) * code(&b[4..], 4, 16, i) + half(&b[2..])),
    ("gguf:q5_0", 32, 22, |b, i| half(b) * (five_bits(&b[2..], i) - 16.0)),
    ("gguf:q5_1", 32, 24, |b, i| half(b) * five_bits(&b[4..], i) + half(&b[2..])),
    ("gguf:q8_0", 32, 34, |b, i| half(b) * signed(b[2 + i])),
    ("gguf:q8_1", 32, 36, |b, i| half(b) * signed(b[4 + i])),
    ("gguf:q2_k", 256, 84, q2_k),
    ("gguf:q3_k", 256, 110, q3_k),
    ("gguf:q4_k", 256, 144, |b, i| affine_k(b, i, code(&b[16..], 4, 32, i))),
    ("gguf:q5_k", 256, 176, q5_k),
    ("gguf:q6_k", 256, 210, q6_k),
    ("gguf:q8_k", 256, 292, |b, i| f32::from_le_bytes([b[0], b[1], b[2], b[3]]) * signed(b[4 + i])),
    ("gguf:iq4_nl", 32, 18, |b, i| half(b) * level(&NONLINEAR, &b[2..], i)),
    ("gguf:iq4_xs", 256, 136, iq4_xs),
    ("gguf:tq1_0", 256, 54, tq1_0),
    ("gguf:tq2_0", 256, 66, |b, i| half(&b[64..]) * (code(b, 2, 32, i) - 1.0)),
    ("gguf:mxfp4", 32, 17, mxfp4),
    ("gguf:nvfp4", 64, 36, nvfp4),
];

const NONLINEAR: [i8; 16] =
    [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113];
const TWICE_FP4: [i8; 16] = [0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12];

fn half(bytes: &[u8]) -> f32 {
    f16::from_le_bytes([bytes[0], bytes[1]]).to_f32()
}

fn signed(byte: u8) -> f32 {
    (byte as i8).into()
}

/// Codes lie in runs of `run` bytes: first the lowest `bits` of each byte, then the next lowest.
fn code(bytes: &[u8], bits: usize, run: usize, index: usize) -> f32 {
    let (row, rows) = (index / run, 8 / bits);
    (bytes[row / rows * run + index % run] >> (row % rows * bits) & ((1 << bits) - 1)).into()
}

fn five_bits(bytes: &[u8], index: usize) -> f32 {
    16.0 * code(bytes, 1, 1, index) + code(&bytes[4..], 4, 16, index)
}

fn level(levels: &[i8; 16], bytes: &[u8], index: usize) -> f32 {
    levels[code(bytes, 4, 16, index) as usize].into()
}

fn mxfp4(block: &[u8], index: usize) -> f32 {
    libm::ldexpf(level(&TWICE_FP4, &block[1..], index), i32::from(block[0]) - 128)
}

/// Each 16 elements have a scale in the 8-bit float E4M3, whose sign is ignored and whose NaN is 0.
fn nvfp4(block: &[u8], index: usize) -> f32 {
    let byte = block[index / 16];
    let (exponent, fraction) = (i32::from(byte >> 3 & 15), f32::from(byte & 7) / 8.0);
    let scale = match exponent {
        _ if byte == 0x7f => 0.0,
        0 => libm::ldexpf(fraction, -6),
        _ => libm::ldexpf(1.0 + fraction, exponent - 7),
    };
    scale * f32::from(TWICE_FP4[code(&block[4..], 4, 8, index) as usize]) / 2.0
}

fn iq4_xs(block: &[u8], index: usize) -> f32 {
    let scale = code(&block[4..], 4, 1, index / 32) + 16.0 * code(&block[2..], 2, 1, index / 32);
    half(block) * (scale - 32.0) * level(&NONLINEAR, &block[8..], index)
}

/// A byte is a fraction of 256 with five digits in base 3. Runs of 32, 16 and 4 bytes give the
/// first digit of each of their bytes, then the second.
fn tq1_0(block: &[u8], index: usize) -> f32 {
    let (first_byte, run, within) = match index {
        ..160 => (0, 32, index),
        160..240 => (32, 16, index - 160),
        _ => (48, 4, index - 240),
    };
    let digits =
        usize::from(block[first_byte + within % run]) * 3usize.pow(1 + (within / run) as u32);
    half(&block[52..]) * ((digits / 256 % 3) as f32 - 1.0)
}

fn q2_k(block: &[u8], index: usize) -> f32 {
    let [scale, least] = [0, 1].map(|part| code(block, 4, 1, index / 16 * 2 + part));
    half(&block[80..]) * scale * code(&block[16..], 2, 32, index) - half(&block[82..]) * least
}

fn q3_k(block: &[u8], index: usize) -> f32 {
    let scale = code(&block[96..], 4, 8, index / 16) + 16.0 * code(&block[104..], 2, 4, index / 16);
    let steps = code(&block[32..], 2, 32, index) + 4.0 * code(block, 1, 32, index);
    half(&block[108..]) * (scale - 32.0) * (steps - 4.0)
}

/// Each 32 elements have a scale and a minimum of six bits, which share twelve bytes.
fn affine_k(block: &[u8], index: usize, steps: f32) -> f32 {
    let (fields, group) = (&block[4..], index / 32);
    let [scale, least] = [0, 4].map(|part| match group {
        ..4 => fields[group + part] & 63,
        _ => fields[group + 4] >> part & 15 | fields[group - 4 + part] >> 6 << 4,
    });
    half(block) * f32::from(scale) * steps - half(&block[2..]) * f32::from(least)
}

fn q5_k(block: &[u8], index: usize) -> f32 {
    let steps = code(&block[48..], 4, 32, index) + 16.0 * code(&block[16..], 1, 32, index);
    affine_k(block, index, steps)
}

fn q6_k(block: &[u8], index: usize) -> f32 {
    let steps = code(block, 4, 64, index) + 16.0 * code(&block[128..], 2, 32, index);
    half(&block[208..]) * signed(block[192 + index / 16]) * (steps - 32.0)
}

fn dequantize(call: &Call) -> Result<Tensor> {
    let (x, name) = (call.input_of(0, DType::U8)?, call.text("format")?);
    let Some(&(_, len, bytes, decode)) = FORMATS.iter().find(|format| format.0 == name) else {
        return Err(Cause::Unsupported(format!("the format {name:?}")));
    };
    let shape = required("shape", call.ints("shape")?)?.iter().copied().map(size);
    let shape = shape.collect::<Result<Vec<_>>>()?;
    divide(shape.last().copied().unwrap_or(1), len)?;
    call.expect_shape(0, &[call.fit(&shape, size_of::<f64>())? / len * bytes])?;
    let element = |at| f64::from(decode(&x.bytes()[at / len * bytes..], at % len));
    tensor(call.dtype("output_dtype", Some(DType::F32))?, &shape, &call.tabulate(&shape, element)?)
}
