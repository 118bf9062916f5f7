//! The rows of a product's left side, copied into scratch in the order in which tiles read them.

use super::pack::Multiplier;
use super::tile::halves;
use super::{BLOCK, IntInput, PackedIntMatrix};
use crate::job::product;
use crate::vector::{Vector, kernel};

/// Where the rows of a left side come from.
pub(super) trait Rows {
    /// The next `count` rows, as bytes of the input's type that are readable to the end of their
    /// last block. They may be put together in `room`, whose lines are a block longer than that.
    unsafe fn next(&mut self, count: usize, room: Lines) -> Lines;
}

/// Rows of bytes.
#[derive(Clone, Copy)]
pub(super) struct Lines {
    pub first: *mut u8,
    pub pitch: usize,
}

impl Lines {
    #[inline(always)]
    pub fn at(self, line: usize) -> *mut u8 {
        self.first.wrapping_add(line.wrapping_mul(self.pitch))
    }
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
    unsafe fn next(&mut self, count: usize, room: Lines) -> Lines {
        let rows = Lines { first: self.next.cast_mut(), pitch: self.len };
        self.next = rows.at(count);
        if self.end.addr() - self.next.addr() >= self.len.next_multiple_of(BLOCK) - self.len {
            return rows;
        }
        for row in 0..count {
            // SAFETY: the caller vouches for the rows and the room.
            unsafe { room.at(row).copy_from_nonoverlapping(rows.at(row), self.len) };
        }
        room
    }
}

/// A block that starts `n` bytes before the middle of this keeps the first `n` of another.
static KEEP: [[u8; BLOCK]; 2] = [[255; BLOCK], [0; BLOCK]];

/// Rows of whole blocks, in whole bands. Padding may hold anything, as it meets weights of zero or
/// gives sums that are dropped.
#[derive(Clone, Copy)]
pub(super) struct Staged {
    /// `[band, block, row of the band]`. A band is as high as the tallest tile.
    data: *mut [u8; BLOCK],
    band: usize,
    blocks: usize,
    room: Lines,
    /// For each two rows and block, the greatest squared length of what one 16-bit lane sums: the
    /// lower two or the upper two of each quad.
    pub lengths: *mut i32,
    /// For each row, `sum (a - x)`.
    pub sums: *mut i32,
}

impl Staged {
    /// The scratch for so many rows.
    pub fn bytes(b: &PackedIntMatrix, rows: usize) -> usize {
        let rows = rows.next_multiple_of(b.band()) + b.band();
        product(&[rows, b.blocks() + 1, BLOCK + 4])
    }

    pub fn at(scratch: *mut u8, b: &PackedIntMatrix, rows: usize) -> Staged {
        let (band, blocks) = (b.band(), b.blocks());
        let (data, rows) = (scratch.cast::<[u8; BLOCK]>(), rows.next_multiple_of(band));
        let room =
            Lines { first: data.wrapping_add(rows * blocks).cast(), pitch: (blocks + 1) * BLOCK };
        let lengths = room.at(band).cast::<i32>();
        Staged { data, band, blocks, room, lengths, sums: lengths.wrapping_add(rows / 2 * blocks) }
    }

    /// The first block of a row. Each next one is a band further.
    #[inline(always)]
    pub fn row(&self, row: usize) -> *mut [u8; BLOCK] {
        self.row_in(self.band, row)
    }

    /// The same, with no division where the caller has the band as a constant.
    #[inline(always)]
    pub fn row_in(&self, band: usize, row: usize) -> *mut [u8; BLOCK] {
        let within = row % band;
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
        let signs = if V::SIGNED_DOT && b.multiplier == Multiplier::Dots { 128 } else { 0 };
        let Staged { data, band, blocks, room, .. } = self;
        // SAFETY: the caller's promise.
        unsafe {
            kernel!(V, {
                let flip = bytes::<V>(a.flip() ^ signs);
                for first in (0..count).step_by(band) {
                    let rows = band.min(count - first);
                    let (lines, mut block) = (source.next(rows, room), data.add(first * blocks));
                    for start in (0..blocks * BLOCK).step_by(BLOCK) {
                        for row in 0..band {
                            let src = lines.at(row.min(rows - 1)).add(start);
                            for at in (0..BLOCK).step_by(4 * V::LANES) {
                                V::load(src.add(at).cast())
                                    .xor(flip)
                                    .store(block.byte_add(at).cast());
                            }
                            block = block.add(1);
                        }
                    }
                }
            });
            let zero = a.unsigned_zero();
            if !b.centred {
                self.sum_rows::<V>(count, b.k, zero, signs);
            }
            if b.multiplier == Multiplier::Pairs {
                self.measure_rows::<V>(count, b.k, zero);
            }
        }
    }

    /// The staged bytes become unsigned when `signs` is flipped.
    unsafe fn sum_rows<V: Vector>(self, count: usize, depth: usize, zero: u8, signs: u8) {
        // SAFETY: the rows are staged.
        unsafe {
            kernel!(
                V,
                for row in 0..count {
                    let (first, mut total) = (self.row(row), V::splat(0.0));
                    for index in 0..self.blocks {
                        let (block, mask) = (first.add(index * self.band), mask(depth, index));
                        for at in (0..BLOCK).step_by(4 * V::LANES) {
                            let levels = V::load(block.byte_add(at).cast()).xor(bytes(signs));
                            let ones = V::load(mask.add(at).cast()).and(bytes(1));
                            total = total
                                .dot_halves(V::splat(0.0).dot_byte_pairs(levels, ones), halves(1));
                        }
                    }
                    *self.sums.add(row) =
                        sum_of_lanes(total).wrapping_sub((depth as i32).wrapping_mul(zero.into()));
                }
            )
        }
    }

    unsafe fn measure_rows<V: Vector>(self, count: usize, depth: usize, zero: u8) {
        // SAFETY: the rows are staged, and a band has an even number.
        unsafe {
            kernel!(V, {
                let (less_zero, low, high) =
                    (halves::<V>(-i16::from(zero)), halves(1), halves(256));
                let lower_half = V::splat(f32::from_bits(0xffff));
                for pair in 0..count.div_ceil(2) {
                    let first = self.row(2 * pair);
                    for index in 0..self.blocks {
                        let (mask, mut longest) = (mask(depth, index), 0);
                        for row in 0..2 {
                            let block = first.add(index * self.band + row);
                            let (mut lower, mut both) = (V::splat(0.0), V::splat(0.0));
                            for at in (0..BLOCK).step_by(4 * V::LANES) {
                                let (levels, mask) = (
                                    V::load(block.byte_add(at).cast()),
                                    V::load(mask.add(at).cast()),
                                );
                                let levels = levels.xor(bytes(zero)).and(mask).xor(bytes(zero));
                                for byte in [low, high] {
                                    let centred = less_zero.dot_byte_pairs(levels, byte);
                                    lower = lower.dot_halves(centred.and(lower_half), centred);
                                    both = both.dot_halves(centred, centred);
                                }
                            }
                            let lower = sum_of_lanes(lower);
                            longest = longest.max(lower).max(sum_of_lanes(both) - lower);
                        }
                        *self.lengths.add(pair * self.blocks + index) = longest;
                    }
                }
            })
        }
    }
}

/// The bytes of a block that lie within the depth, as all bits set.
#[inline(always)]
fn mask(depth: usize, block: usize) -> *const u8 {
    KEEP.as_flattened()[BLOCK - (depth - block * BLOCK).min(BLOCK)..].as_ptr()
}

#[inline(always)]
fn sum_of_lanes<V: Vector>(integers: V) -> i32 {
    let (lanes, mut sum) = (integers.lanes(), 0i32);
    for lane in &lanes[..V::LANES] {
        sum = sum.wrapping_add(lane.to_bits() as i32);
    }
    sum
}

/// `value` in each byte.
#[inline(always)]
unsafe fn bytes<V: Vector>(value: u8) -> V {
    // SAFETY: the caller vouches for the instruction set.
    unsafe { V::splat(f32::from_ne_bytes([value; 4])) }
}
