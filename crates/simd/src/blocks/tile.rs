//! The register tile of a product with 8-bit activations. Integers travel as the bits of `f32`.
//!
//! Without a fused dot product, a run is summed in 16 bits, which hold its 16 products of 15 by
//! 127 each. Levels of 8 bits are then taken as two digits of 4.

use std::ops::Range;

use super::quantize::{Run, band_rows};
use super::{PackedBlocks, STEP, WIDE_PANELS};
use crate::vector::{Lanes, ROUND, Vector, kernel, opaque, prefetch};

/// Some quantized rows, times the columns `cols` of `b`, which start a panel.
pub(super) struct Tiles<'a> {
    pub a: *const Run,
    pub rows: usize,
    pub b: &'a PackedBlocks,
    pub cols: Range<usize>,
    /// The start of the first row of the results.
    pub c: *mut f32,
}

type Sums<V, const ROWS: usize, const PANELS: usize> = [[[V; 2]; PANELS]; ROWS];

/// One run of a tile's rows and of its panels.
#[derive(Clone, Copy)]
struct Operands {
    a: *const Run,
    words: *const u8,
    panel_bytes: usize,
    steps: usize,
}

impl Tiles<'_> {
    /// # Safety
    ///
    /// The CPU has `V`, and its fused dot product if `FUSED`. `b` is packed for `V`, has `BITS`,
    /// and is what `a` was quantized for. The rows of `a` and `c` are valid.
    pub unsafe fn run<V: Vector, const BITS: usize, const FUSED: bool>(&self) {
        let (mut col, panel) = (self.cols.start, 2 * V::LANES);
        // SAFETY: the tiles add up to the rows and the columns, and none crosses a band.
        unsafe {
            while self.rows == 1 && col + WIDE_PANELS * panel <= self.cols.end {
                self.tile::<V, BITS, FUSED, 1, WIDE_PANELS>(0, col);
                col += WIDE_PANELS * panel;
            }
            for col in (col..self.cols.end).step_by(panel) {
                let mut row = 0;
                while row < self.rows {
                    row += match self.rows - row {
                        8.. if const { band_rows(V::LANES) == 8 } => {
                            self.tile::<V, BITS, FUSED, 8, 1>(row, col)
                        }
                        4.. => self.tile::<V, BITS, FUSED, 4, 1>(row, col),
                        2.. => self.tile::<V, BITS, FUSED, 2, 1>(row, col),
                        _ => self.tile::<V, BITS, FUSED, 1, 1>(row, col),
                    };
                }
            }
        }
    }

    /// Finishes the tile that starts at `row` and `col`, and returns its height.
    unsafe fn tile<
        V: Vector,
        const BITS: usize,
        const FUSED: bool,
        const ROWS: usize,
        const PANELS: usize,
    >(
        &self,
        row: usize,
        col: usize,
    ) -> usize {
        let (b, layout, band, panel) = (self.b, self.b.layout, band_rows(V::LANES), 2 * V::LANES);
        let (blocks, runs_in_block, run_bytes) =
            (b.shape.blocks(), b.shape.block / b.run(), b.run() * BITS / 8 * panel);
        let mut run = Operands {
            a: self.a.wrapping_add(row / band * blocks * runs_in_block * band + row % band),
            words: std::ptr::null(),
            panel_bytes: layout.panel_bytes,
            steps: b.run() / STEP,
        };
        let mut block = b.block(col / panel, 0);
        // SAFETY: both operands are padded to whole blocks and panels; stores stop at the edge.
        unsafe {
            kernel!(V, {
                let mut sums: Sums<V, ROWS, PANELS> = [[[V::splat(0.0); 2]; PANELS]; ROWS];
                // The integer sums need the registers, so these stay in memory.
                let sums = std::hint::black_box(&mut sums);
                for _ in 0..blocks {
                    run.words = block.add(layout.words_at);
                    for _ in 0..runs_in_block {
                        let dots = run.dots::<V, BITS, FUSED, ROWS, PANELS>();
                        for p in 0..PANELS {
                            let block = block.add(p * layout.panel_bytes);
                            prefetch(block.wrapping_add(PANELS * layout.panel_bytes));
                            let mut terms = [dots[0][p]; ROWS];
                            if let Some(width) = layout.zeros {
                                let zeros = layout.zeros::<V>(block, width);
                                for r in 0..ROWS {
                                    let correction = zeros.constant((*run.a.add(r)).correction);
                                    let dots = dots[r][p].sub(zeros.constant(ROUND));
                                    terms[r] = zeros.mul_add(correction, dots);
                                }
                            } else {
                                for r in 0..ROWS {
                                    let correction = [V::splat((*run.a.add(r)).correction); 2];
                                    terms[r] = dots[r][p].sub(correction);
                                }
                            }
                            let scales = layout.scales::<V>(block);
                            for r in 0..ROWS {
                                let term = terms[r].mul(scales.constant((*run.a.add(r)).scale));
                                sums[r][p] = term.mul_add(scales, sums[r][p]);
                            }
                        }
                        (run.a, run.words) =
                            (run.a.wrapping_add(band_rows(V::LANES)), run.words.add(run_bytes));
                    }
                    block = block.add(layout.block_bytes);
                }
                for r in 0..ROWS {
                    let c = self.c.add((row + r) * b.shape.n);
                    for v in 0..2 * PANELS {
                        let at = col + v * V::LANES;
                        if at < self.cols.end {
                            sums[r][v / 2][v % 2]
                                .canonical()
                                .store_up_to(c.add(at), self.cols.end - at);
                        }
                    }
                }
            })
        }
        ROWS
    }
}

impl Operands {
    /// The dot products of the levels, plus [`ROUND`], as `f32`.
    #[inline(always)]
    unsafe fn dots<
        V: Vector,
        const BITS: usize,
        const FUSED: bool,
        const ROWS: usize,
        const PANELS: usize,
    >(
        self,
    ) -> Sums<V, ROWS, PANELS> {
        // SAFETY: the caller vouches for the run and the instruction set.
        unsafe {
            let mut dots = [[[V::splat(ROUND); 2]; PANELS]; ROWS];
            if FUSED {
                self.accumulate::<V, BITS, FUSED, ROWS, PANELS>(&mut dots, 0);
                return dots;
            }
            for digit in 0..BITS.div_ceil(4) {
                let mut narrow = [[[V::splat(0.0); 2]; PANELS]; ROWS];
                self.accumulate::<V, BITS, FUSED, ROWS, PANELS>(&mut narrow, 4 * digit);
                let place = V::splat(f32::from_bits(0x1_0001 << (4 * digit)));
                for r in 0..ROWS {
                    for v in 0..2 * PANELS {
                        let dot = &mut dots[r][v / 2][v % 2];
                        *dot = dot.dot_halves(narrow[r][v / 2][v % 2], place);
                    }
                }
            }
            dots
        }
    }

    /// Adds the products with each level, or with its digit that starts at bit `shift`.
    #[inline(always)]
    unsafe fn accumulate<
        V: Vector,
        const BITS: usize,
        const FUSED: bool,
        const ROWS: usize,
        const PANELS: usize,
    >(
        mut self,
        sums: &mut Sums<V, ROWS, PANELS>,
        shift: usize,
    ) {
        let (fields, row_bytes) = (8 / BITS, 2 * V::LANES * 4);
        let digit_bits = if FUSED { BITS } else { BITS.min(4) };
        // SAFETY: these are the words and the levels of the run.
        unsafe {
            let mask = [V::splat(f32::from_bits(0x0101_0101 * ((1 << digit_bits) - 1))); 2];
            let mut levels = self.a.cast::<f32>();
            for _ in 0..opaque(self.steps) {
                for _ in 0..STEP * BITS / 32 {
                    for p in 0..PANELS {
                        let words = self.words.add(p * self.panel_bytes);
                        for line in (0..row_bytes).step_by(64) {
                            prefetch(words.wrapping_add(PANELS * self.panel_bytes + line));
                        }
                        let words = V::load_each::<2>(words.cast(), V::LANES);
                        for field in 0..fields {
                            let weights =
                                words.shift_right((field * BITS + shift) as i32).and(mask);
                            for r in 0..ROWS {
                                let x =
                                    V::broadcast(levels.byte_add(r * size_of::<Run>()).add(field));
                                for v in 0..2 {
                                    let sum = &mut sums[r][p][v];
                                    *sum = match FUSED {
                                        true => sum.fused_dot(weights[v], x),
                                        false => sum.dot_byte_pairs(weights[v], x).settled(),
                                    };
                                }
                            }
                        }
                    }
                    (self.words, levels) = (self.words.add(row_bytes), levels.add(fields));
                }
            }
        }
    }
}
