//! GGUF's block formats, but for those that index a large codebook. The one operand is the bytes.

use std::array::from_fn;

use pellucid_tensor::{DType, f16};

use super::{Encoding, Format, Lengths};

/// A format whose blocks hold `weights` in `bytes`, and the function that decodes one block.
macro_rules! blocks {
    ($name:literal, $weights:literal, $bytes:literal, $block:expr) => {
        Format {
            name: concat!("gguf:", $name),
            lengths: lengths::<$weights, $bytes>,
            decode: |_, operands, start, weights| {
                decode::<$weights, $bytes>(operands[0].bytes(), start, weights, $block)
            },
        }
    };
}

pub(super) const FORMATS: &[Format] = &[
    blocks!("q1_0", 128, 18, |b| {
        fields(&b[2..], 1, 1).map(|bit| if bit == 0 { -half(b, 0) } else { half(b, 0) })
    }),
    blocks!("q2_0", 64, 18, |b| scale(less(fields(&b[2..], 2, 1), 1), [half(b, 0)])),
    blocks!("q4_0", 32, 18, |b| scale(less(nibbles(&b[2..]), 8), [half(b, 0)])),
    blocks!("q4_1", 32, 20, |b| scale(nibbles(&b[4..]), [half(b, 0)]).map(|x| x + half(b, 2))),
    blocks!("q5_0", 32, 22, |b| scale(less(five_bits(&b[2..]), 16), [half(b, 0)])),
    blocks!("q5_1", 32, 24, |b| scale(five_bits(&b[4..]), [half(b, 0)]).map(|x| x + half(b, 2))),
    blocks!("q8_0", 32, 34, |b| scale(signed(&b[2..]), [half(b, 0)])),
    blocks!("q8_1", 32, 36, |b| scale(signed(&b[4..]), [half(b, 0)])),
    blocks!("q2_k", 256, 84, q2_k),
    blocks!("q3_k", 256, 110, q3_k),
    blocks!("q4_k", 256, 144, |b| six_bit_affine(b, fields(&b[16..], 4, 32))),
    blocks!("q5_k", 256, 176, |b| {
        six_bit_affine(b, join(fields(&b[48..], 4, 32), 4, fields(&b[16..], 1, 32)))
    }),
    blocks!("q6_k", 256, 210, |b| {
        let levels = join(fields(b, 4, 64), 4, fields(&b[128..], 2, 32));
        scale(less(levels, 32), scale(signed::<16>(&b[192..]), [half(b, 208)]))
    }),
    blocks!("q8_k", 256, 292, |b| scale(signed(&b[4..]), [f32::from_le_bytes(from_fn(|i| b[i]))])),
    blocks!("iq4_nl", 32, 18, |b| scale(look_up(NON_LINEAR, nibbles(&b[2..])), [half(b, 0)])),
    blocks!("iq4_xs", 256, 136, |b| {
        let scales = less(join::<8>(fields(&b[4..], 4, 1), 4, fields(&b[2..], 2, 1)), 32);
        scale(look_up(NON_LINEAR, fields(&b[8..], 4, 16)), scale(scales, [half(b, 0)]))
    }),
    blocks!("tq1_0", 256, 54, tq1_0),
    blocks!("tq2_0", 256, 66, |b| scale(less(fields(b, 2, 32), 1), [half(b, 64)])),
    blocks!("mxfp4", 32, 17, |b| {
        let halved = libm::ldexpf(1.0, i32::from(b[0]) - 128);
        scale(look_up(TWICE_FP4, nibbles(&b[1..])), [halved])
    }),
    blocks!("nvfp4", 64, 36, |b| {
        let halved: [f32; 4] = from_fn(|i| unsigned_e4m3(b[i]) / 2.0);
        scale(look_up(TWICE_FP4, fields(&b[4..], 4, 8)), halved)
    }),
];

const NON_LINEAR: [i32; 16] =
    [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113];
const TWICE_FP4: [i32; 16] = [0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12];

fn lengths<const WEIGHTS: usize, const BYTES: usize>(
    encoding: &Encoding,
    dtypes: &[DType],
) -> Lengths {
    let whole = encoding.shape.last().is_some_and(|row| row.is_multiple_of(WEIGHTS));
    match (dtypes, &encoding.parameters[..]) {
        ([DType::U8], []) if whole => Ok(vec![(encoding.count() / WEIGHTS).saturating_mul(BYTES)]),
        _ => Err("the bytes of rows of whole blocks"),
    }
}

fn decode<const WEIGHTS: usize, const BYTES: usize>(
    bytes: &[u8],
    start: usize,
    mut weights: &mut [f32],
    decode_block: impl Fn(&[u8]) -> [f32; WEIGHTS],
) {
    let mut skipped = start % WEIGHTS;
    for block in &bytes.as_chunks::<BYTES>().0[start / WEIGHTS..] {
        let len = weights.len().min(WEIGHTS - skipped);
        let Some(part @ [_, ..]) = weights.split_off_mut(..len) else { return };
        part.copy_from_slice(&decode_block(block)[skipped..][..len]);
        skipped = 0;
    }
}

/// The f16 that starts at a byte.
fn half(block: &[u8], at: usize) -> f32 {
    f16::from_le_bytes([block[at], block[at + 1]]).to_f32()
}

fn signed<const N: usize>(bytes: &[u8]) -> [i32; N] {
    from_fn(|index| (bytes[index] as i8).into())
}

/// Fields of `bits`: the lowest of each byte of a run, then the next of each, run by run.
#[inline(always)]
fn fields<const N: usize>(bytes: &[u8], bits: usize, run: usize) -> [i32; N] {
    let (mut fields, in_a_byte) = ([0; N], 8 / bits);
    for (row, fields) in fields.chunks_mut(run).enumerate() {
        let (bytes, shift) = (&bytes[row / in_a_byte * run..][..run], row % in_a_byte * bits);
        for (field, &byte) in fields.iter_mut().zip(bytes) {
            *field = i32::from(byte >> shift) & ((1 << bits) - 1);
        }
    }
    fields
}

fn nibbles(bytes: &[u8]) -> [i32; 32] {
    fields(bytes, 4, 16)
}

/// The top bits of all 32 come first.
fn five_bits(bytes: &[u8]) -> [i32; 32] {
    join(nibbles(&bytes[4..]), 4, fields(bytes, 1, 1))
}

/// Puts `high` above the `bits` of `low`.
fn join<const N: usize>(low: [i32; N], bits: u32, high: [i32; N]) -> [i32; N] {
    from_fn(|index| high[index] << bits | low[index])
}

fn less<const N: usize>(levels: [i32; N], zero: i32) -> [i32; N] {
    levels.map(|level| level - zero)
}

fn look_up<const N: usize>(table: [i32; 16], nibbles: [i32; N]) -> [i32; N] {
    nibbles.map(|nibble| table[nibble as usize])
}

/// Each scale is for an equal share of the levels.
fn scale<const N: usize, const SCALES: usize>(levels: [i32; N], scales: [f32; SCALES]) -> [f32; N] {
    from_fn(|index| levels[index] as f32 * scales[index / (N / SCALES)])
}

/// Each offset is for an equal share of the weights.
fn lower<const OFFSETS: usize>(weights: [f32; 256], offsets: [f32; OFFSETS]) -> [f32; 256] {
    from_fn(|index| weights[index] - offsets[index / (256 / OFFSETS)])
}

fn q2_k(b: &[u8]) -> [f32; 256] {
    let scales = scale::<16, 1>(fields(b, 4, 16), [half(b, 80)]);
    let offsets = scale::<16, 1>(from_fn(|index| (b[index] >> 4).into()), [half(b, 82)]);
    lower(scale(fields(&b[16..], 2, 32), scales), offsets)
}

fn q3_k(b: &[u8]) -> [f32; 256] {
    let levels = less(join(fields(&b[32..], 2, 32), 2, fields(b, 1, 32)), 4);
    let scales = less(join::<16>(fields(&b[96..], 4, 8), 4, fields(&b[104..], 2, 4)), 32);
    scale(levels, scale(scales, [half(b, 108)]))
}

/// Eight scales and eight offsets of 6 bits share bytes 4 to 16: the first four of each have a
/// byte of their own, whose top bits complete a nibble of the last four bytes.
fn six_bit_affine(b: &[u8], levels: [i32; 256]) -> [f32; 256] {
    let [scales, offsets] = [0, 1].map(|which| {
        let own = &b[4 + 4 * which..];
        let field = |index: usize| match index.checked_sub(4) {
            None => own[index] & 63,
            Some(index) => own[index] >> 6 << 4 | b[12 + index] >> (4 * which) & 15,
        };
        scale::<8, 1>(from_fn(|index| field(index).into()), [half(b, 2 * which)])
    });
    lower(scale(levels, scales), offsets)
}

/// A byte is a fraction of 256, whose digits in base 3 are the levels.
fn tq1_0(b: &[u8]) -> [f32; 256] {
    let runs = [(&b[..32], 5), (&b[32..48], 5), (&b[48..52], 4)];
    let mut fractions = runs.into_iter().flat_map(|(bytes, digits)| {
        let digit = move |digit| bytes.iter().map(move |byte| byte.wrapping_mul(3u8.pow(digit)));
        (0..digits).flat_map(digit)
    });
    let levels = from_fn(|_| fractions.next().map_or(0, |fraction| (i32::from(fraction) * 3) >> 8));
    scale(less(levels, 1), [half(b, 52)])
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
