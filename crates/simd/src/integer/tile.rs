//! The register tile of an integer product. Integers travel as the bits of `f32`.

use std::ops::Range;

use super::pack::{BLOCK_ROWS, SATURATES};
use super::{PackedIntMatrix, QUADS, Staged};
use crate::microkernel::TILE_ROWS;
use crate::vector::{Vector, kernel, opaque, prefetch};

/// A stack of register tiles over one panel.
pub(super) struct Stack<'a> {
    pub a: Staged,
    pub a_zero: u8,
    pub b: &'a PackedIntMatrix,
    pub rows: usize,
    pub first_col: usize,
    pub cols: usize,
    pub c: *mut f32,
}

type Sums<V, const ROWS: usize> = [[V; 2]; ROWS];

/// One block of a tile's rows and of a panel.
#[derive(Clone, Copy)]
struct Block<const ROWS: usize> {
    rows: [*const f32; ROWS],
    weights: *const f32,
    /// What to prefetch meanwhile, and how many bytes of it for every two quads.
    ahead: *const u8,
    ahead_step: usize,
}

impl Stack<'_> {
    /// # Safety
    ///
    /// The CPU has `V`, and its fused dot product if `FUSED`. All that the fields describe is valid.
    pub unsafe fn run<V: Vector, const FUSED: bool>(&self) {
        let rows = self.rows.next_multiple_of(2);
        let whole = rows - rows % TILE_ROWS;
        // SAFETY: the tiles add up to the staged rows.
        unsafe {
            self.tiles::<V, TILE_ROWS, FUSED>(0..whole);
            match rows - whole {
                2 => self.tiles::<V, 2, FUSED>(whole..rows),
                _ => self.tiles::<V, 4, FUSED>(whole..rows),
            }
        }
    }

    unsafe fn tiles<V: Vector, const ROWS: usize, const FUSED: bool>(&self, rows: Range<usize>) {
        let (b, blocks, panel) = (self.b, self.b.blocks(), 2 * V::LANES);
        let first_block = self.first_col / panel * blocks;
        let weights = |index: usize| b.block(first_block + index, panel).cast_const();
        // The tiles take turns to fetch the next panel.
        let share = (BLOCK_ROWS * panel * 4).div_ceil(self.rows.div_ceil(TILE_ROWS));
        // SAFETY: both operands are padded to whole tiles and blocks; stores stop at the edges.
        unsafe {
            kernel!(V, {
                let fetched = rows.start / TILE_ROWS * blocks * share;
                let mut ahead = weights(blocks).cast::<u8>().wrapping_add(fetched);
                for first in rows.step_by(ROWS) {
                    let mut sums = self.start::<V, ROWS, FUSED>(first);
                    for index in 0..blocks {
                        let mut block = Block {
                            rows: [std::ptr::null(); ROWS],
                            weights: weights(index),
                            ahead,
                            ahead_step: share / (QUADS / 2),
                        };
                        ahead = ahead.wrapping_add(share);
                        for row in 0..ROWS {
                            block.rows[row] =
                                self.a.blocks.add((first + row) * blocks + index).cast();
                        }
                        if FUSED {
                            block.accumulate::<V, FUSED_DOT>(&mut sums);
                            continue;
                        }
                        let limit = *b.limits.start::<i32>().add(first_block + index);
                        let mut fits = true;
                        for pair in first / 2..first / 2 + ROWS / 2 {
                            fits &= *self.a.lengths.add(pair * blocks + index) <= limit;
                        }
                        match fits {
                            true => block.add_narrow(&mut sums, self.a_zero),
                            false => block.add_wide(&mut sums, self.a_zero, limit == SATURATES),
                        }
                    }
                    self.store(first, &sums);
                }
            })
        }
    }

    /// The terms of the zero points, but for `x sum b` where each block takes off its own.
    #[inline(always)]
    unsafe fn start<V: Vector, const ROWS: usize, const FUSED: bool>(
        &self,
        first: usize,
    ) -> Sums<V, ROWS> {
        // SAFETY: the columns' terms are padded to a whole panel, and these rows are staged.
        unsafe {
            let mut sums = [[V::splat(0.0); 2]; ROWS];
            for v in 0..2 {
                let col = self.first_col + v * V::LANES;
                for row in 0..ROWS {
                    if FUSED {
                        let totals = V::load(self.b.sums.start::<f32>().add(col));
                        sums[row][v] = totals.mul_i32(V::splat(f32::from_bits(self.a_zero.into())));
                    }
                    if !self.b.centred {
                        let zeros = V::load(self.b.zeros.start::<f32>().add(col));
                        let total = V::broadcast(self.a.sums.add(first + row).cast());
                        sums[row][v] = sums[row][v].add_i32(zeros.mul_i32(total));
                    }
                }
            }
            sums
        }
    }

    #[inline(always)]
    unsafe fn store<V: Vector, const ROWS: usize>(&self, first: usize, sums: &Sums<V, ROWS>) {
        let whole = first + ROWS <= self.rows && self.cols == 2 * V::LANES;
        // SAFETY: no store passes the rows or the columns.
        unsafe {
            for row in 0..ROWS {
                let c = self.c.wrapping_add((first + row).wrapping_mul(self.b.n));
                if whole {
                    V::store_each(sums[row], c, V::LANES);
                } else if first + row < self.rows {
                    for (sum, at) in sums[row].iter().zip((0..self.cols).step_by(V::LANES)) {
                        sum.store_up_to(c.add(at), self.cols - at);
                    }
                }
            }
        }
    }
}

/// The ways to multiply a quad, the quickest first.
const FUSED_DOT: u8 = 0;
const NARROW_SUMS: u8 = 1;
const NARROW_PAIRS: u8 = 2;
const WIDE_PAIRS: u8 = 3;

/// `value` in each 16 bits.
#[inline(always)]
unsafe fn halves<V: Vector>(value: i16) -> V {
    // SAFETY: the caller vouches for the instruction set.
    unsafe { V::splat(f32::from_bits(u32::from(value as u16) * 0x1_0001)) }
}

impl<const ROWS: usize> Block<ROWS> {
    /// The sums of the weights that each 16-bit lane takes.
    #[inline(always)]
    unsafe fn totals<V: Vector>(&self) -> [V; 2] {
        // SAFETY: they follow the block's quads.
        unsafe { V::load_each(self.weights.add(QUADS * 2 * V::LANES), V::LANES) }
    }

    /// Adds `sum (a - x) b`, given that each half of it fits 16 bits. On the way it may wrap.
    #[inline(always)]
    unsafe fn add_narrow<V: Vector>(self, sums: &mut Sums<V, ROWS>, a_zero: u8) {
        // SAFETY: the caller vouches for the block and the instruction set.
        unsafe {
            let ([low, high], zero) = (self.totals::<V>(), halves(-i16::from(a_zero)));
            let mut narrow = [[low.mul_halves(zero), high.mul_halves(zero)]; ROWS];
            self.accumulate::<V, NARROW_SUMS>(&mut narrow);
            for row in 0..ROWS {
                for v in 0..2 {
                    sums[row][v] = sums[row][v].dot_halves(narrow[row][v], halves(1));
                }
            }
        }
    }

    /// Adds `sum (a - x) b`, whatever it is. Being a call, it keeps `sums` out of the registers.
    #[inline(always)]
    unsafe fn add_wide<V: Vector>(self, sums: &mut Sums<V, ROWS>, a_zero: u8, saturates: bool) {
        // SAFETY: the caller vouches for the block and the instruction set.
        unsafe {
            kernel!(V, {
                let (mut wide, totals) = (*sums, self.totals::<V>());
                for row in &mut wide {
                    for v in 0..2 {
                        row[v] = row[v].dot_halves(totals[v], halves(-i16::from(a_zero)));
                    }
                }
                match saturates {
                    true => self.accumulate::<V, WIDE_PAIRS>(&mut wide),
                    false => self.accumulate::<V, NARROW_PAIRS>(&mut wide),
                }
                *sums = wide;
            })
        }
    }

    #[inline(always)]
    unsafe fn accumulate<V: Vector, const WAY: u8>(mut self, sums: &mut Sums<V, ROWS>) {
        let mut first = 0;
        // SAFETY: these are the block's quads, and the caller vouches for the way.
        unsafe {
            while first < QUADS {
                prefetch(self.ahead);
                self.ahead = self.ahead.wrapping_add(self.ahead_step);
                for step in 0..2 {
                    let weights = V::load_each::<2>(self.weights, V::LANES);
                    self.weights = self.weights.add(2 * V::LANES);
                    for row in 0..ROWS {
                        let x = V::broadcast(self.rows[row].add(first).add(step));
                        for v in 0..2 {
                            let (sum, weight) = (sums[row][v], weights[v]);
                            sums[row][v] = match WAY {
                                FUSED_DOT => sum.fused_dot(x, weight),
                                NARROW_SUMS => sum.dot_byte_pairs(x, weight),
                                NARROW_PAIRS => sum.dot_halves(
                                    halves::<V>(0).dot_byte_pairs(x, weight),
                                    halves(1),
                                ),
                                _ => sum.dot_bytes(x, weight),
                            };
                        }
                    }
                }
                first = opaque(first.wrapping_add(2));
            }
        }
    }
}
