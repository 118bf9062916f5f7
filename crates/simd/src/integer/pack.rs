//! Packing of 8-bit weights, and the bounds within which their products sum in 16 bits.

use super::tile::{SHORT, TALL};
use super::{BLOCK, QUADS, TILE_ROWS};
use crate::Isa;
use crate::buffer::{AllocError, Buffer};
use crate::isa::dispatch;
use crate::matrix::step;
use crate::vector::{Lanes, MAX_PANEL, Vector, kernel};

/// Where the elements of an 8-bit matrix lie.
#[derive(Clone, Copy, Debug)]
pub struct IntMatrix {
    pub ptr: *const u8,
    pub row_stride: isize,
    pub col_stride: isize,
    /// Whether the elements are `i8` rather than `u8`.
    pub signed: bool,
}

/// What multiplies a packed matrix.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Multiplier {
    /// Instructions that multiply pairs of bytes, or of 16-bit halves.
    Pairs,
    /// A fused dot product of quads.
    Dots,
    /// AMX.
    #[cfg_attr(not(target_arch = "x86_64"), allow(dead_code))]
    Tiles,
}

impl Multiplier {
    fn of(isa: Isa, depth: usize) -> Self {
        match (isa, depth) {
            // Loading and storing tiles takes longer than vectors do for half a block.
            #[cfg(target_arch = "x86_64")]
            (Isa::Amx, 33..) if super::amx::is_granted() => Self::Tiles,
            _ if dispatch!(isa, V => V::has_fused_dot()) => Self::Dots,
            _ => Self::Pairs,
        }
    }
}

/// A constant right side of [`IntMatMul`](crate::IntMatMul), with its zero points.
#[derive(Debug)]
pub struct PackedIntMatrix {
    pub(super) isa: Isa,
    pub(super) multiplier: Multiplier,
    pub(super) k: usize,
    pub(super) n: usize,
    /// Panels of blocks. A block has a row for each quad of `i8`, and then one of their sums, as
    /// an `i16` for each half of a lane.
    panels: Buffer,
    /// For each block, as `i32`: the greatest squared length of `a - x` whose sums fit 16 bits.
    pub(super) limits: Buffer,
    /// For each column, as `i32`: its zero point, and its sum. Both negated.
    pub(super) zeros: Buffer,
    pub(super) sums: Buffer,
    /// Whether every zero point is zero.
    pub(super) centred: bool,
}

pub(super) const BLOCK_ROWS: usize = QUADS + 1;

/// The limit of a block in which even two products may not fit 16 bits.
pub(super) const SATURATES: i32 = -1;

impl PackedIntMatrix {
    /// Packs the `k` by `n` matrix `b`. `zero_points` has one for each column, one for all, or
    /// none for zero.
    ///
    /// # Safety
    ///
    /// Every element of `b` is readable.
    pub unsafe fn new(
        isa: Isa,
        b: IntMatrix,
        k: usize,
        n: usize,
        zero_points: &[i32],
    ) -> Result<PackedIntMatrix, AllocError> {
        assert!(zero_points.len() <= 1 || zero_points.len() == n, "one zero point for each column");
        let isa = Isa::best(Some(isa));
        let (panel, blocks) = (isa.panel(), k.div_ceil(BLOCK));
        let count = n.div_ceil(panel);
        let mut packed = PackedIntMatrix {
            isa,
            multiplier: Multiplier::of(isa, k),
            k,
            n,
            panels: Buffer::new(&[count, blocks, BLOCK_ROWS, panel, 4])?,
            limits: Buffer::new(&[count, blocks, 4])?,
            zeros: Buffer::zeroed(&[count, panel, 4])?,
            sums: Buffer::zeroed(&[count, panel, 4])?,
            centred: true,
        };
        for index in 0..count * blocks {
            // SAFETY: this is a block of `b`, and each buffer has room for its part of it.
            unsafe {
                dispatch!(isa, V => {
                    packed.fill::<V>(b, index);
                    packed.measure::<V>(index)
                })
            }
        }
        for col in 0..n {
            let zero = zero_points.get(col).or(zero_points.first()).map_or(0, |&zero| zero);
            let zero = zero.wrapping_sub(if b.signed { 0 } else { 128 });
            packed.centred &= zero == 0;
            // SAFETY: there is room for each column.
            unsafe { *packed.zeros.start::<i32>().add(col) = zero.wrapping_neg() };
        }
        Ok(packed)
    }

    /// The blocks in a panel.
    pub(super) fn blocks(&self) -> usize {
        self.k.div_ceil(BLOCK)
    }

    /// The rows of the tallest tile that multiplies it.
    pub(super) fn band(&self) -> usize {
        match self.multiplier {
            Multiplier::Tiles => TILE_ROWS,
            Multiplier::Dots if self.isa.lanes() > 8 => TALL,
            _ => SHORT,
        }
    }

    /// Where a block starts, counted through all the panels.
    #[inline(always)]
    pub(super) fn block(&self, index: usize, panel: usize) -> *mut f32 {
        self.panels.start::<f32>().wrapping_add(index * BLOCK_ROWS * panel)
    }

    /// Writes the quads of a block.
    unsafe fn fill<V: Vector>(&self, b: IntMatrix, index: usize) {
        let (panel, flip) = (2 * V::LANES, if b.signed { 0 } else { 128 });
        let (first_row, first) = (index % self.blocks() * BLOCK, index / self.blocks() * panel);
        let cols = panel.min(self.n - first);
        // SAFETY: these are elements of `b`, and quads of this block.
        unsafe {
            if b.row_stride == 1 && cols == panel && first_row + BLOCK <= self.k {
                let src = step(b.ptr.add(first_row), first, b.col_stride);
                return transpose::<V>(src, b.col_stride, flip, self.block(index, panel));
            }
            kernel!(
                V,
                for quad in 0..QUADS {
                    let mut rows = [[flip; MAX_PANEL]; 4];
                    for (row, bytes) in (first_row + 4 * quad..self.k).zip(&mut rows) {
                        let src = step(step(b.ptr, row, b.row_stride), first, b.col_stride);
                        if b.col_stride == 1 && cols == panel {
                            src.copy_to_nonoverlapping(bytes.as_mut_ptr(), 2 * V::LANES);
                        } else {
                            (0..cols).for_each(|col| bytes[col] = *step(src, col, b.col_stride));
                        }
                    }
                    let dst = self.block(index, panel).cast::<u32>().add(quad * panel);
                    for col in 0..2 * V::LANES {
                        let lane = [rows[0][col], rows[1][col], rows[2][col], rows[3][col]];
                        *dst.add(col) = u32::from_ne_bytes(lane) ^ u32::from_ne_bytes([flip; 4]);
                    }
                }
            )
        }
    }

    /// Writes the sums and the limit of a block whose quads are written, and adds to the columns'.
    unsafe fn measure<V: Vector>(&self, index: usize) {
        let (panel, halves) = (2 * V::LANES, 4 * V::LANES);
        // SAFETY: these are the rows of this block, its limit, and the columns of its panel.
        unsafe {
            kernel!(V, {
                let block = self.block(index, panel).cast::<i16>();
                let (mut totals, mut lengths) = ([0i16; 2 * MAX_PANEL], [0i32; 2 * MAX_PANEL]);
                let mut greatest_pair = 0;
                for quad in 0..QUADS {
                    for half in 0..4 * V::LANES {
                        let pair = *block.add(quad * halves + half);
                        let (low, high) = (pair << 8 >> 8, pair >> 8);
                        totals[half] += low + high;
                        lengths[half] += i32::from(low * low) + i32::from(high * high);
                        greatest_pair = greatest_pair.max((low + high).abs());
                    }
                }
                block.add(QUADS * halves).copy_from_nonoverlapping(totals.as_ptr(), halves);
                let longest = lengths.into_iter().fold(1, i32::max);
                // 255 times 128 is the most that fits.
                let limit = if greatest_pair > 128 { SATURATES } else { ((1 << 30) - 1) / longest };
                *self.limits.start::<i32>().add(index) = limit;
                for col in 0..panel {
                    let sum = self.sums.start::<i32>().add(index / self.blocks() * panel + col);
                    *sum = (*sum).wrapping_sub((totals[2 * col] + totals[2 * col + 1]).into());
                }
            })
        }
    }

    /// The number of rows.
    pub fn k(&self) -> usize {
        self.k
    }

    /// The number of columns.
    pub fn n(&self) -> usize {
        self.n
    }

    /// The memory that it holds.
    pub fn bytes(&self) -> usize {
        [&self.panels, &self.limits, &self.zeros, &self.sums].map(Buffer::bytes).iter().sum()
    }
}

/// Writes a whole block whose columns are dense, and lie `col_stride` apart.
unsafe fn transpose<V: Vector>(src: *const u8, col_stride: isize, flip: u8, dst: *mut f32) {
    let columns: [*const f32; MAX_PANEL] =
        std::array::from_fn(|col| step(src, col, col_stride).cast());
    // SAFETY: the caller vouches for the block's columns, for `dst` and for the instruction set.
    unsafe {
        kernel!(
            V,
            for first in (0..QUADS).step_by(4) {
                for col in [0, V::LANES] {
                    let quads = V::load_columns(columns.as_ptr().add(col), first);
                    let quads = quads.xor([V::splat(f32::from_ne_bytes([flip; 4])); 4]);
                    V::store_each(quads, dst.add(first * 2 * V::LANES + col), 2 * V::LANES);
                }
            }
        )
    }
}
