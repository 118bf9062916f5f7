//! The rows of a product's left side, copied into scratch in the order in which tiles read them.

use super::pack::Multiplier;
use super::{BLOCK, IntInput, PackedIntMatrix};
use crate::job::product;
use crate::vector::{Vector, kernel};

/// Where the rows of a left side come from.
pub(super) trait Rows {
    /// The next row, as bytes of the input's type that are readable to the end of their last block.
    /// They may be put together in `line`, which has room for a block more than that.
    unsafe fn next(&mut self, line: *mut u8) -> *const u8;
}

/// The rows of a dense matrix.
pub(super) struct DenseRows {
    pub next: *const u8,
    pub len: usize,
    /// Just past the matrix.
    pub end: *const u8,
}

impl Rows for DenseRows {
    #[inline(always)]
    unsafe fn next(&mut self, line: *mut u8) -> *const u8 {
        let row = self.next;
        self.next = row.wrapping_add(self.len);
        if self.end.addr() - row.addr() >= self.len.next_multiple_of(BLOCK) {
            return row;
        }
        // SAFETY: the caller vouches for the row and the line.
        unsafe { line.copy_from_nonoverlapping(row, self.len) };
        line
    }
}

/// A block that starts `n` bytes before the middle of this keeps the first `n` of another.
static KEEP: [[u8; BLOCK]; 2] = [[255; BLOCK], [0; BLOCK]];

/// Rows of whole blocks, padded with the zero point to a whole number of tiles.
#[derive(Clone, Copy)]
pub(super) struct Staged {
    /// `[band, block, row of the band]`. A band is as high as the tallest tile.
    data: *mut [u8; BLOCK],
    band: usize,
    blocks: usize,
    line: *mut u8,
    /// For each two rows and block, the greatest squared length of what one 16-bit lane sums.
    pub lengths: *mut i32,
    /// For each row, `sum (a - x)`.
    pub sums: *mut i32,
}

impl Staged {
    /// The scratch for so many rows.
    pub fn bytes(b: &PackedIntMatrix, rows: usize) -> usize {
        let rows = rows.next_multiple_of(b.band()) + 2;
        product(&[rows, b.blocks() + 1, BLOCK + 4])
    }

    pub fn at(scratch: *mut u8, b: &PackedIntMatrix, rows: usize) -> Staged {
        let (band, blocks) = (b.band(), b.blocks());
        let (data, rows) = (scratch.cast::<[u8; BLOCK]>(), rows.next_multiple_of(band));
        let line = data.wrapping_add(rows * blocks);
        let lengths = line.wrapping_add(blocks + 1).cast::<i32>();
        let sums = lengths.wrapping_add(rows / 2 * blocks);
        Staged { data, band, blocks, line: line.cast(), lengths, sums }
    }

    /// The first block of a row. Each next one is a band further.
    #[inline(always)]
    pub fn row(&self, row: usize) -> *mut [u8; BLOCK] {
        let within = row % self.band;
        self.data.wrapping_add((row - within) * self.blocks + within)
    }

    /// # Safety
    ///
    /// The CPU has `V`, `source` has `count` rows of the depth of `b`, and there is room for them.
    pub unsafe fn fill<V: Vector>(
        self,
        mut source: impl Rows,
        count: usize,
        a: IntInput,
        b: &PackedIntMatrix,
    ) {
        let (vector, zero) = (4 * V::LANES, a.unsigned_zero());
        let signs = if V::SIGNED_DOT && b.multiplier == Multiplier::Dots { 128 } else { 0 };
        let padded =
            count.next_multiple_of(if b.multiplier == Multiplier::Tiles { self.band } else { 2 });
        let (needs_lengths, needs_sums) = (b.multiplier == Multiplier::Pairs, !b.centred);
        let (Staged { band, blocks, .. }, depth) = (self, b.k);
        // SAFETY: the caller's promise. A mask lies within `KEEP`.
        unsafe {
            kernel!(V, {
                let (flip, zeros) = (bytes::<V>(a.flip()), bytes::<V>(zero));
                let (mut first, mut within) = (self.data, 0);
                for row in 0..padded {
                    let (src, len) = match row < count {
                        true => (source.next(self.line), depth),
                        false => (self.line.cast_const(), 0),
                    };
                    let mut total = V::splat(0.0);
                    for index in 0..blocks {
                        let (start, block) = (index * BLOCK, first.add(index * band + within));
                        let kept = len.saturating_sub(start).min(BLOCK);
                        let mask = KEEP.as_ptr().cast::<u8>().add(BLOCK - kept);
                        for at in (0..BLOCK).step_by(vector) {
                            let mut levels = V::load(src.add(start + at).cast()).xor(flip);
                            if kept < BLOCK {
                                let mask = V::load(mask.add(at).cast());
                                levels = levels.xor(zeros).and(mask).xor(zeros);
                            }
                            if needs_sums {
                                total = total.dot_bytes(levels, bytes(1));
                            }
                            levels.xor(bytes(signs)).store(block.byte_add(at).cast());
                        }
                        if needs_lengths {
                            let length = self.lengths.add(row / 2 * blocks + index);
                            let above = if row % 2 == 0 { 0 } else { *length };
                            *length = squared_length(&*block, zero).max(above);
                        }
                    }
                    if needs_sums {
                        let mut sum = ((blocks * BLOCK) as i32).wrapping_mul(-i32::from(zero));
                        for lane in total.lanes() {
                            sum = sum.wrapping_add(lane.to_bits() as i32);
                        }
                        *self.sums.add(row) = sum;
                    }
                    within += 1;
                    if within == band {
                        (first, within) = (first.add(band * blocks), 0);
                    }
                }
            })
        }
    }
}

/// `value` in each byte.
#[inline(always)]
unsafe fn bytes<V: Vector>(value: u8) -> V {
    // SAFETY: the caller vouches for the instruction set.
    unsafe { V::splat(f32::from_ne_bytes([value; 4])) }
}

/// Of the lower two or the upper two of each quad, whichever is greater.
#[inline(always)]
fn squared_length(block: &[u8; BLOCK], zero: u8) -> i32 {
    let (mut lower, mut upper) = (0i32, 0i32);
    for &quad in block.as_chunks().0 {
        let byte = |shift: u32| (i32::from_le_bytes(quad) >> shift & 255).wrapping_sub(zero.into());
        let square = |shift| byte(shift).wrapping_mul(byte(shift));
        lower = lower.wrapping_add(square(0)).wrapping_add(square(8));
        upper = upper.wrapping_add(square(16)).wrapping_add(square(24));
    }
    lower.max(upper)
}
