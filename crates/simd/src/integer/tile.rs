//! The register tile of an integer product. Integers travel as the bits of `f32`.

use std::ops::Range;

use super::pack::{BLOCK_ROWS, SATURATES};
use super::stage::Staged;
use super::{BLOCK, PackedIntMatrix, QUADS};
use crate::vector::{Vector, kernel, opaque, prefetch};

/// The height of the tallest tile: with a fused dot product and 32 registers, and otherwise.
pub(super) const TALL: usize = 12;
pub(super) const SHORT: usize = 6;

/// The rows whose sums are in the first-level cache at once. Every band divides it.
pub(super) const STACK_ROWS: usize = 96;

/// A stack of tiles over one panel, or two.
pub(super) struct Stack<'a> {
    pub a: Staged,
    pub a_zero: u8,
    pub b: &'a PackedIntMatrix,
    /// Among the staged ones, of which there are `all_rows`.
    pub rows: Range<usize>,
    pub all_rows: usize,
    pub first_col: usize,
    /// Where `sum a b` goes: for each panel, [`STACK_ROWS`] rows of it. With no fused dot product
    /// it is `sum (a - x) b`.
    pub sums: *mut f32,
}

type Sums<V, const ROWS: usize, const PANELS: usize> = [[[V; 2]; PANELS]; ROWS];

/// One block of a tile's rows and of its panels.
#[derive(Clone, Copy)]
struct Block<const ROWS: usize, const PANELS: usize> {
    rows: *const f32,
    weights: *const f32,
    panel_bytes: usize,
    /// An even number of them, which has all that are not padding.
    quads: usize,
    /// What to prefetch meanwhile, and how many bytes of it for every two quads.
    ahead: *const u8,
    ahead_step: usize,
}

impl Stack<'_> {
    /// The tiles of `height` take turns to fetch the panel that is `panels` further. This is where
    /// the one that starts at `row` begins, and the bytes that it fetches for each block.
    #[inline(always)]
    pub fn share_of_next(&self, panels: usize, row: usize, height: usize) -> (*const u8, usize) {
        let (blocks, panel) = (self.b.blocks(), self.b.isa.panel());
        let share = (BLOCK_ROWS * panel * 4).div_ceil(self.all_rows.div_ceil(height));
        let next = self.b.block((self.first_col / panel + panels) * blocks, panel).cast::<u8>();
        (next.wrapping_add(row / height * blocks * share), share)
    }

    /// # Safety
    ///
    /// The CPU has `V`, and its fused dot product if `FUSED`. All that the fields describe is valid.
    pub unsafe fn run<V: Vector, const FUSED: bool, const PANELS: usize>(&self) {
        let mut rows = self.rows.start..self.rows.end.next_multiple_of(2);
        // SAFETY: the tiles add up to the staged rows, and none crosses a band.
        unsafe {
            if const { FUSED && V::LANES > 8 && PANELS == 1 } {
                self.tiles::<V, TALL, FUSED, PANELS>(&mut rows);
            }
            self.tiles::<V, SHORT, FUSED, PANELS>(&mut rows);
            self.tiles::<V, 4, FUSED, PANELS>(&mut rows);
            self.tiles::<V, 2, FUSED, PANELS>(&mut rows);
        }
    }

    /// Takes as many whole tiles as there are from the start of `left`.
    #[inline(always)]
    unsafe fn tiles<V: Vector, const ROWS: usize, const FUSED: bool, const PANELS: usize>(
        &self,
        left: &mut Range<usize>,
    ) {
        const { assert!(FUSED || PANELS == 1) };
        let rows = left.start..left.end - left.len() % ROWS;
        if rows.is_empty() {
            return;
        }
        left.start = rows.end;
        let (b, blocks, panel) = (self.b, self.b.blocks(), 2 * V::LANES);
        let first_block = self.first_col / panel * blocks;
        let height = if FUSED && V::LANES > 8 { TALL / PANELS } else { SHORT };
        let (mut ahead, share) = self.share_of_next(PANELS, rows.start, height);
        // SAFETY: both operands are padded to whole tiles and blocks, and so are the sums.
        unsafe {
            kernel!(
                V,
                for first in rows.step_by(ROWS) {
                    let band = if FUSED && V::LANES > 8 { TALL } else { SHORT };
                    let mut a = self.a.row_in(band, first);
                    let mut sums = [[[V::splat(0.0); 2]; PANELS]; ROWS];
                    for index in 0..blocks {
                        let block = Block::<ROWS, PANELS> {
                            rows: a.cast(),
                            weights: b.block(first_block + index, panel),
                            panel_bytes: blocks * BLOCK_ROWS * 2 * V::LANES * 4,
                            quads: (b.k - index * BLOCK).min(BLOCK).div_ceil(8) * 2,
                            ahead,
                            ahead_step: share / (QUADS / 2),
                        };
                        (a, ahead) = (a.wrapping_add(band), ahead.wrapping_add(share));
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
                    let dst = self.sums.add((first - self.rows.start) * panel);
                    for row in 0..ROWS {
                        for p in 0..PANELS {
                            let dst = dst.add((p * STACK_ROWS + row) * 2 * V::LANES);
                            V::store_each(sums[row][p], dst, V::LANES);
                        }
                    }
                }
            )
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
pub(super) unsafe fn halves<V: Vector>(value: i16) -> V {
    // SAFETY: the caller vouches for the instruction set.
    unsafe { V::splat(f32::from_bits(u32::from(value as u16) * 0x1_0001)) }
}

impl<const ROWS: usize, const PANELS: usize> Block<ROWS, PANELS> {
    /// The sums of the weights that each 16-bit lane takes.
    #[inline(always)]
    unsafe fn totals<V: Vector>(&self) -> [V; 2] {
        // SAFETY: they follow the block's quads.
        unsafe { V::load_each(self.weights.add(QUADS * 2 * V::LANES), V::LANES) }
    }

    /// Adds `sum (a - x) b`, given that each half of it fits 16 bits. On the way it may wrap.
    #[inline(always)]
    unsafe fn add_narrow<V: Vector>(self, sums: &mut Sums<V, ROWS, PANELS>, a_zero: u8) {
        // SAFETY: the caller vouches for the block and the instruction set.
        unsafe {
            let ([low, high], zero) = (self.totals::<V>(), halves(-i16::from(a_zero)));
            let mut narrow = [[[low.mul_halves(zero), high.mul_halves(zero)]; PANELS]; ROWS];
            self.accumulate::<V, NARROW_SUMS>(&mut narrow);
            for row in 0..ROWS {
                for v in 0..2 {
                    sums[row][0][v] = sums[row][0][v].dot_halves(narrow[row][0][v], halves(1));
                }
            }
        }
    }

    /// Adds `sum (a - x) b`, whatever it is. Being a call, it keeps `sums` out of the registers.
    #[inline(always)]
    unsafe fn add_wide<V: Vector>(
        self,
        sums: &mut Sums<V, ROWS, PANELS>,
        a_zero: u8,
        saturates: bool,
    ) {
        // SAFETY: the caller vouches for the block and the instruction set.
        unsafe {
            kernel!(V, {
                let (mut wide, totals) = (*sums, self.totals::<V>());
                for row in &mut wide {
                    for v in 0..2 {
                        row[0][v] = row[0][v].dot_halves(totals[v], halves(-i16::from(a_zero)));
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
    unsafe fn accumulate<V: Vector, const WAY: u8>(mut self, sums: &mut Sums<V, ROWS, PANELS>) {
        let mut first = 0;
        // SAFETY: these are the block's quads, and the caller vouches for the way.
        unsafe {
            while first < self.quads {
                for p in 0..PANELS {
                    prefetch(self.ahead.wrapping_add(p * self.panel_bytes));
                }
                self.ahead = self.ahead.wrapping_add(self.ahead_step);
                for step in 0..2 {
                    let mut weights = [[V::splat(0.0); 2]; PANELS];
                    for p in 0..PANELS {
                        weights[p] =
                            V::load_each(self.weights.byte_add(p * self.panel_bytes), V::LANES);
                    }
                    self.weights = self.weights.add(2 * V::LANES);
                    for row in 0..ROWS {
                        let x = V::broadcast(self.rows.add(row * QUADS + step).add(first));
                        for v in 0..2 * PANELS {
                            let (sum, weight) = (sums[row][v / 2][v % 2], weights[v / 2][v % 2]);
                            sums[row][v / 2][v % 2] = match WAY {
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
