//! Weights of 2, 4 or 8 bits, with a scale and perhaps a zero point for each block of a row.

use pellucid_tensor::{DType, Element, Tensor, TensorView, with_element};

use super::{Encoding, Format, Lengths};

/// `(level - zero) * scale`. Its operands are the bytes of the levels, float scales and optional
/// zero points. Those are floats, or bytes that are packed as the levels are; without any, each is
/// the middle level. Its parameters are [`Blocks`].
pub(super) const BLOCKS: Format = Format { name: "blocks", lengths, decode };

/// How the last axis is cut up. Levels are unsigned, and fill a byte from its lowest bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Blocks {
    pub bits: usize,
    /// The weights in a block.
    pub size: usize,
    /// The size of a row's levels, which may end in padding.
    pub row_bytes: usize,
}

impl Blocks {
    /// Products have kernels for blocks that are multiples of this.
    pub const STEP: usize = 16;

    /// The blocks of `size` for some i8 or u8 in rows of `len`, which have 4 bits if those fit, and
    /// the offset that makes them unsigned.
    pub fn holding(levels: &Tensor, len: usize, size: usize) -> (Self, u8) {
        let flip = if levels.dtype() == DType::I8 { 128 } else { 0 };
        let unsigned = || levels.bytes().iter().map(|level| level ^ flip);
        let ends = [unsigned().fold(u8::MAX, u8::min), unsigned().fold(0, u8::max)];
        let [least, greatest] = ends.map(|end| i32::from(end) - i32::from(flip));
        let (bits, offset) = match (least, greatest) {
            (-8.., ..8) => (4, 8),
            (0.., ..16) => (4, 0),
            _ => (8, flip),
        };
        // A block that is longer than its row would be mostly padding.
        let size = size.min(len.next_multiple_of(Self::STEP));
        (Self { bits, size, row_bytes: len.next_multiple_of(size) * bits / 8 }, offset)
    }

    /// Levels of `[.., len, inner]`, plus `offset`, as packed rows of `[.., inner, len]`.
    pub fn pack(self, levels: &[u8], [len, inner]: [usize; 2], offset: u8) -> Tensor {
        let Self { bits, row_bytes, .. } = self;
        let mut packed = vec![0; levels.len() / len * row_bytes];
        for (from, to) in levels.chunks(len * inner).zip(packed.chunks_mut(inner * row_bytes)) {
            for (bit, levels) in (0..).step_by(bits).zip(from.chunks(inner)) {
                for (byte, level) in to[bit / 8..].iter_mut().step_by(row_bytes).zip(levels) {
                    *byte |= level.wrapping_add(offset) << (bit % 8);
                }
            }
        }
        Tensor::vector(packed)
    }

    /// Those of an encoding whose format is `blocks`.
    pub fn of(encoding: &Encoding) -> Option<Self> {
        let &[bits @ (2 | 4 | 8), size @ (1..), row_bytes] = &encoding.parameters[..] else {
            return None;
        };
        let fits = encoding.shape.last()?.div_ceil(8 / bits) <= row_bytes;
        (encoding.format == BLOCKS && fits).then_some(Self { bits, size, row_bytes })
    }

    pub fn encoding(self, shape: Vec<usize>) -> Encoding {
        Encoding { format: BLOCKS, shape, parameters: vec![self.bits, self.size, self.row_bytes] }
    }

    /// The zero point of a block of a row that has `count` blocks.
    pub fn zero(
        self,
        zeros: Option<TensorView<'_>>,
        count: usize,
        row: usize,
        block: usize,
    ) -> f32 {
        match zeros {
            None => (1 << (self.bits - 1)) as f32,
            Some(zeros) if zeros.dtype() == DType::U8 => {
                self.level(&zeros.bytes()[row * count.div_ceil(8 / self.bits)..], block)
            }
            Some(zeros) => number(zeros, row * count + block),
        }
    }

    fn level(self, bytes: &[u8], index: usize) -> f32 {
        let bit = index * self.bits;
        ((bytes[bit / 8] >> (bit % 8)) & (u8::MAX >> (8 - self.bits))).into()
    }
}

fn number(numbers: TensorView<'_>, index: usize) -> f32 {
    let size = numbers.dtype().size();
    with_element!(numbers.dtype(), T => T::read(&numbers.bytes()[index * size..][..size]).to_f64() as f32)
}

fn lengths(encoding: &Encoding, dtypes: &[DType]) -> Lengths {
    let expected = "the bytes of 2, 4 or 8-bit levels, with a float scale for each block";
    let blocks = Blocks::of(encoding).ok_or(expected)?;
    let (len, outer) = encoding.shape.split_last().ok_or(expected)?;
    let for_each_row = |each: usize| outer.iter().fold(each, |all, &len| all.saturating_mul(len));
    let count = len.div_ceil(blocks.size);
    let (levels, scales) = (for_each_row(blocks.row_bytes), for_each_row(count));
    match *dtypes {
        [DType::U8, scale] if scale.is_float() => Ok(vec![levels, scales]),
        [DType::U8, scale, zero] if scale.is_float() && zero.is_float() => {
            Ok(vec![levels, scales, scales])
        }
        [DType::U8, scale, DType::U8] if scale.is_float() => {
            Ok(vec![levels, scales, for_each_row(count.div_ceil(8 / blocks.bits))])
        }
        _ => Err(expected),
    }
}

fn decode(
    encoding: &Encoding,
    operands: &[TensorView<'_>],
    mut start: usize,
    mut weights: &mut [f32],
) {
    let (Some(blocks), Some(&len), [levels, scales, zeros @ ..]) =
        (Blocks::of(encoding), encoding.shape.last(), operands)
    else {
        return;
    };
    let count = len.div_ceil(blocks.size);
    while !weights.is_empty() {
        let (row, first) = (start / len, start % len);
        let (block, levels) = (first / blocks.size, &levels.bytes()[row * blocks.row_bytes..]);
        let zero = blocks.zero(zeros.first().copied(), count, row, block);
        let scale = number(*scales, row * count + block);
        let in_block = (blocks.size - first % blocks.size).min(len - first);
        let (some, rest) = weights.split_at_mut(in_block.min(weights.len()));
        for (index, weight) in (first..).zip(some) {
            *weight = (blocks.level(levels, index) - zero) * scale;
        }
        (start, weights) = (start + in_block, rest);
    }
}
