//! Blocks of narrow weights as panels, and their way back to `f32`.
//!
//! A panel is its blocks in order. A block is a row of scales, perhaps a row of zero points, and
//! rows of words. A word is 32 bits of one column just as they came, so one load feeds a vector of
//! sums, and packing is only a transposition.

use std::ops::Range;

use super::STEP;
use crate::buffer::{AllocError, Buffer};
use crate::isa::dispatch;
use crate::pack::pack_columns;
use crate::vector::{Lanes, MAX_PANEL, Vector, kernel, prefetch};
use crate::width::{F32, Stored, convert, with_width};
use crate::{Isa, Width, narrowest_of};

/// A `k` by `n` matrix whose columns are cut into blocks. A weight is `(level - zero) * scale`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct BlockShape {
    pub k: usize,
    pub n: usize,
    /// Of a level, which is unsigned: 2, 4 or 8.
    pub bits: usize,
    /// The levels in a block: a multiple of 16. A column's last block is padded.
    pub block: usize,
}

impl BlockShape {
    /// Whether its bits and its blocks are as they must be.
    pub fn has_kernels(&self) -> bool {
        matches!(self.bits, 2 | 4 | 8) && self.block > 0 && self.block.is_multiple_of(STEP)
    }

    /// The blocks in a column.
    pub fn blocks(&self) -> usize {
        self.k.div_ceil(self.block)
    }

    /// The size of a column's levels.
    pub fn column_bytes(&self) -> usize {
        self.blocks() * self.words() * 4
    }

    fn words(&self) -> usize {
        self.block * self.bits / 32
    }
}

/// A constant right side of [`BlockMatMul`](crate::BlockMatMul).
#[derive(Debug)]
pub struct PackedBlocks {
    pub(super) isa: Isa,
    pub(super) shape: BlockShape,
    pub(super) layout: Layout,
    buffer: Buffer,
}

/// Where the parts of a block lie, in bytes.
#[derive(Clone, Copy, Debug)]
pub(super) struct Layout {
    scales: Width,
    /// Without any, each is the middle level.
    pub zeros: Option<Width>,
    zeros_at: usize,
    pub words_at: usize,
    pub block_bytes: usize,
    pub panel_bytes: usize,
}

impl Layout {
    #[inline(always)]
    pub unsafe fn scales<V: Vector>(&self, block: *const u8) -> [V; 2] {
        // SAFETY: the caller vouches for the block and the instruction set.
        unsafe { with_width!(self.scales, W => W::load(block)) }
    }

    #[inline(always)]
    pub unsafe fn zeros<V: Vector>(&self, block: *const u8, width: Width) -> [V; 2] {
        // SAFETY: the caller vouches for the block and the instruction set.
        unsafe { with_width!(width, W => W::load(block.add(self.zeros_at))) }
    }
}

/// The zero point of weights that have none of their own.
pub(super) const fn middle(bits: usize) -> f32 {
    (1 << (bits - 1)) as f32
}

impl PackedBlocks {
    /// [`PackedBlocks::set_levels`] starts at a multiple of this many columns.
    pub const COLUMNS: usize = MAX_PANEL;

    /// A matrix whose levels are all zero. `scales` and `zeros` are `[n, blocks]`, and are kept in
    /// 16 bits where that is exact. With no `zeros`, each is `2^(bits - 1)`.
    pub fn new(
        isa: Isa,
        shape: BlockShape,
        scales: &[f32],
        zeros: Option<&[f32]>,
    ) -> Result<PackedBlocks, AllocError> {
        let BlockShape { n, bits, .. } = shape;
        assert!(shape.has_kernels(), "no kernel for {shape:?}");
        let (isa, blocks) = (Isa::best(Some(isa)), shape.blocks());
        let each_block = |numbers: &[f32]| Some(numbers.len()) == n.checked_mul(blocks);
        assert!(each_block(scales) && zeros.is_none_or(each_block), "one for each block");
        let zeros = zeros.filter(|zeros| zeros.iter().any(|&zero| zero != middle(bits)));

        let width = |numbers: &[f32]| narrowest_of(bytemuck::cast_slice(numbers));
        let (panel, scale_width, zero_width) = (isa.panel(), width(scales), zeros.map(width));
        let zeros_at = panel * scale_width.bytes();
        let words_at = zeros_at + panel * zero_width.map_or(0, Width::bytes);
        let block_bytes = words_at + panel * shape.words() * 4;
        let buffer = Buffer::zeroed(&[n.div_ceil(panel), blocks, block_bytes])?;
        let layout = Layout {
            scales: scale_width,
            zeros: zero_width,
            zeros_at,
            words_at,
            block_bytes,
            panel_bytes: blocks * block_bytes,
        };
        let mut packed = PackedBlocks { isa, shape, layout, buffer };
        packed.set_rows(scales, scale_width, 0);
        if let Some((zeros, width)) = zeros.zip(zero_width) {
            packed.set_rows(zeros, width, zeros_at);
        }
        Ok(packed)
    }

    /// Writes the row that lies `at` bytes into each block.
    fn set_rows(&mut self, numbers: &[f32], width: Width, at: usize) {
        let (panel, blocks) = (self.isa.panel(), self.shape.blocks());
        for (index, columns) in numbers.chunks((panel * blocks).max(1)).enumerate() {
            for block in 0..blocks {
                let mut row = [0.0f32; MAX_PANEL];
                row.iter_mut()
                    .zip(columns.chunks(blocks))
                    .for_each(|(to, column)| *to = column[block]);
                let (src, dst) = (row.as_ptr().cast(), self.block(index, block).cast_mut());
                // SAFETY: this is a block of the matrix, which has such a row there.
                unsafe {
                    dispatch!(self.isa, V => with_width!(width, W => convert::<V, F32, W>(src, dst.add(at), panel)))
                }
            }
        }
    }

    /// Sets whole columns from `first` on. Each is [`BlockShape::column_bytes`] long, with its
    /// first level in the lowest bits.
    pub fn set_levels(&mut self, first: usize, levels: &[u8]) {
        let (panel, bytes, words) =
            (self.isa.panel(), self.shape.column_bytes(), self.shape.words());
        if levels.is_empty() {
            return;
        }
        let whole = levels.len().is_multiple_of(bytes) && first.is_multiple_of(Self::COLUMNS);
        assert!(
            whole && first + levels.len() / bytes <= self.shape.n,
            "whole columns of the matrix"
        );
        for (index, some) in (first / panel..).zip(levels.chunks(panel * bytes)) {
            for block in 0..self.shape.blocks() {
                let start =
                    |col: usize| some.as_ptr().wrapping_add(col * bytes + block * words * 4);
                let columns: [_; MAX_PANEL] = std::array::from_fn(|col| start(col).cast());
                // SAFETY: these are one block's words, in `levels` and in the panel.
                unsafe {
                    let dst = self.block(index, block).add(self.layout.words_at).cast_mut();
                    pack_columns(self.isa, &columns[..some.len() / bytes], 1, words, dst.cast());
                }
            }
        }
    }

    #[inline(always)]
    pub(super) fn block(&self, panel: usize, block: usize) -> *const u8 {
        let Layout { panel_bytes, block_bytes, .. } = self.layout;
        self.buffer.start::<u8>().wrapping_add(panel * panel_bytes + block * block_bytes)
    }

    /// The depth for which 8-bit activations have one scale.
    pub(super) fn run(&self) -> usize {
        if self.shape.block.is_multiple_of(2 * STEP) { 2 * STEP } else { STEP }
    }

    /// The runs in a column.
    pub(super) fn runs(&self) -> usize {
        self.shape.blocks() * (self.shape.block / self.run())
    }

    /// Writes whole steps of some panels as dense panels of `f32`, `stride` elements apart.
    pub(super) unsafe fn widen<V: Vector, const BITS: usize>(
        &self,
        panels: Range<usize>,
        depth: Range<usize>,
        dst: *mut f32,
        stride: usize,
    ) {
        let (layout, size) = (self.layout, self.shape.block);
        let ahead = panels.len() * layout.panel_bytes;
        let (first_block, first_level) = (depth.start / size, depth.start % size);
        // SAFETY: the caller vouches for the piece, `dst` and the instruction set.
        unsafe {
            kernel!(
                V,
                for (index, panel) in panels.enumerate() {
                    let (mut block, mut level) = (self.block(panel, first_block), first_level);
                    let (mut dst, row) = (dst.add(index * stride), 2 * V::LANES);
                    for _ in 0..depth.len().div_ceil(STEP) {
                        prefetch(block.wrapping_add(ahead));
                        let scales = layout.scales::<V>(block);
                        let zeros = match layout.zeros {
                            Some(width) => layout.zeros(block, width),
                            None => [V::splat(middle(BITS)); 2],
                        };
                        let words =
                            block.add(layout.words_at).cast::<f32>().add(level * BITS / 32 * row);
                        for word in 0..STEP * BITS / 32 {
                            for line in (0..row).step_by(16) {
                                prefetch(words.add(word * row + line).wrapping_byte_add(ahead));
                            }
                            let word = V::load_each::<2>(words.add(word * row), V::LANES);
                            for field in 0..32 / BITS {
                                let weights =
                                    field_of::<V, BITS>(word, field).sub(zeros).mul(scales);
                                V::store_each(weights, dst, V::LANES);
                                dst = dst.add(row);
                            }
                        }
                        level += STEP;
                        if level == size {
                            (block, level) = (block.add(layout.block_bytes), 0);
                        }
                    }
                }
            )
        }
    }

    /// Writes the weights of one column, from row `start` on.
    pub(super) fn column(&self, col: usize, start: usize, mut weights: &mut [f32]) {
        let (BlockShape { k, n, bits, block: size }, panel) = (self.shape, self.isa.panel());
        assert!(col < n && start <= k && weights.len() <= k - start, "a part of a column");
        let (layout, lane, mut row) = (self.layout, col % panel, start);
        while !weights.is_empty() {
            let (block, first) = (self.block(col / panel, row / size), row % size);
            let (some, rest) = weights.split_at_mut(weights.len().min(size - first));
            // SAFETY: these weights are within the matrix, and so is their block.
            unsafe {
                let [scale, zero] = dispatch!(self.isa, V => kernel!(V, {
                    let zeros = match layout.zeros {
                        Some(width) => layout.zeros(block, width),
                        None => [V::splat(middle(bits)); 2],
                    };
                    let (half, lane) = (lane / V::LANES, lane % V::LANES);
                    [layout.scales::<V>(block)[half].lanes()[lane], zeros[half].lanes()[lane]]
                }));
                let words = block.add(layout.words_at).cast::<u32>().add(lane);
                for (bit, weight) in (first * bits..).step_by(bits).zip(&mut *some) {
                    let level = *words.add(bit / 32 * panel) >> (bit % 32) & ((1 << bits) - 1);
                    *weight = (level as f32 - zero) * scale;
                }
            }
            (row, weights) = (row + some.len(), rest);
        }
    }

    pub fn shape(&self) -> BlockShape {
        self.shape
    }

    /// The memory that it holds.
    pub fn bytes(&self) -> usize {
        self.buffer.bytes()
    }
}

/// A level of each word, as `f32`. It becomes the mantissa of a power of two whose last place
/// there is 1, so only the upper half of a word needs a shift.
#[inline(always)]
fn field_of<V: Lanes, const BITS: usize>(words: [V; 2], field: usize) -> [V; 2] {
    let (words, at) = match field * BITS {
        at @ 16.. => (words.shift_right(16), at - 16),
        at => (words, at),
    };
    let power = words.constant((1 << (23 - at)) as f32);
    words.and(words.constant(f32::from_bits(((1 << BITS) - 1) << at))).or(power).sub(power)
}
