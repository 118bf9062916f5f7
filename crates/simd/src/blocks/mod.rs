//! Products with weights of 2, 4 or 8 bits, in blocks that each have a scale and a zero point.
//!
//! The weights stay that narrow in memory. With `f32` activations a piece of them at a time is
//! widened in scratch, and the result has the bits of a product with `f32` weights. With 8-bit
//! activations the sums within a run of the depth are exact integers, and the runs are added in
//! order. Either way, a row's bits depend on no other row.

mod gather;
mod pack;
mod quantize;
mod tile;

use std::ops::Range;

use crate::isa::dispatch;
use crate::job::{Grid, product};
use crate::microkernel::tile_panels;
use crate::pack::Panels;
use crate::product::{MAX_DEPTH, Product, Right, Start, panel_bytes};
use crate::vector::Vector;
use crate::{Job, Matrix, Tile, Width};

pub use gather::BlockGather;
pub use pack::{BlockShape, PackedBlocks};
use quantize::{Run, band_rows};
use tile::Tiles;

/// The depth that kernels take at a time. Every block is a multiple of it.
const STEP: usize = 16;

/// The panels that one or two rows take at once, to have enough sums and streams under way.
const WIDE_PANELS: usize = 4;

/// Evaluates `$body` with `$BITS` as a constant.
macro_rules! with_bits {
    ($bits:expr, $BITS:ident => $body:expr) => {
        match $bits {
            2 => {
                const $BITS: usize = 2;
                $body
            }
            4 => {
                const $BITS: usize = 4;
                $body
            }
            _ => {
                const $BITS: usize = 8;
                $body
            }
        }
    };
}

/// The form in which a [`BlockMatMul`] multiplies its left side.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Activations {
    F32,
    /// Rounded to multiples of 1/127 of the greatest magnitude in each 32 of a row, or in each 16
    /// if the blocks do not divide by 32. A row with an infinity gives NaN.
    I8,
    /// Integers from -128 to 127, which are multiplied as they are.
    Levels,
}

/// The job of `out = a * b`, where `a` is `[m, k]` and `out` is `[m, n]` and dense.
#[derive(Debug)]
pub struct BlockMatMul<'a> {
    a: Matrix,
    m: usize,
    activations: Activations,
    b: &'a PackedBlocks,
    out: *mut f32,
    grid: Grid,
}

// SAFETY: tasks only read the inputs, and write disjoint tiles.
unsafe impl Sync for BlockMatMul<'_> {}

impl<'a> BlockMatMul<'a> {
    /// Plans the job for about `threads` threads.
    pub fn new(
        a: Matrix,
        m: usize,
        activations: Activations,
        b: &'a PackedBlocks,
        out: *mut f32,
        threads: usize,
    ) -> BlockMatMul<'a> {
        let grid = Grid::for_product(1, [m, b.shape.n], b.isa.panel(), threads);
        BlockMatMul { a, m, activations, b, out, grid }
    }

    unsafe fn with_floats<V: Vector, const BITS: usize>(
        &self,
        rows: Range<usize>,
        cols: Range<usize>,
        scratch: *mut f32,
    ) {
        let (BlockShape { k, n, .. }, panel) = (self.b.shape, 2 * V::LANES);
        let (panels, most) =
            if rows.len() <= 2 { (WIDE_PANELS, 2 * STEP) } else { (tile_panels::<V>(), MAX_DEPTH) };
        for col in cols.clone().step_by(panels * panel) {
            let width = (panels * panel).min(cols.end - col);
            for start in (0..k.max(1)).step_by(most) {
                let depth = most.min(k - start);
                let widened = Panels::dense(scratch.cast(), Width::F32, most, panel);
                let product = Product {
                    rows: rows.len(),
                    cols: width,
                    depth,
                    a: self.a.from(rows.start, start),
                    b: Right::Panels(widened),
                    c: self.out.wrapping_add(rows.start * n + col),
                    c_stride: n as isize,
                    start: if start == 0 { Start::Zero } else { Start::Output },
                    bounds: None,
                    next: None,
                };
                // SAFETY: the scratch holds these panels, and the piece lies within the operands.
                unsafe {
                    let first = col / panel;
                    let some = first..first + width.div_ceil(panel);
                    self.b.widen::<V, BITS>(some, start..start + depth, scratch, most * panel);
                    product.run(self.b.isa, scratch);
                }
            }
        }
    }

    unsafe fn with_integers<V: Vector, const BITS: usize>(
        &self,
        rows: Range<usize>,
        cols: Range<usize>,
        scratch: *mut u8,
    ) {
        let (b, n) = (self.b, self.b.shape.n);
        // SAFETY: the scratch holds a note of which rows are quantized, and then those.
        unsafe {
            let a = scratch.add(64).cast::<Run>();
            if scratch.cast::<usize>().replace(rows.end) != rows.end {
                let whole = self.activations == Activations::Levels;
                quantize::rows::<V, BITS>(self.a.from(rows.start, 0), rows.len(), whole, b, a);
            }
            let tiles = Tiles { a, rows: rows.len(), b, cols, c: self.out.add(rows.start * n) };
            // The constant spares the instruction sets that never fuse a copy of every kernel.
            // Narrow levels are the same numbers as `u8` and as `i8`.
            match const { V::LANES > 8 || V::SIGNED_DOT && BITS < 8 } && V::has_fused_dot() {
                true => tiles.run::<V, BITS, true>(),
                false => tiles.run::<V, BITS, false>(),
            }
        }
    }
}

// SAFETY: each task has its own tile of the grid, and writes just that.
unsafe impl Job for BlockMatMul<'_> {
    fn tasks(&self) -> usize {
        self.grid.tasks()
    }

    fn scratch_bytes(&self) -> usize {
        let rows = self.grid.rows.longest().next_multiple_of(band_rows(self.b.isa.lanes()));
        match self.activations {
            Activations::F32 => panel_bytes(MAX_DEPTH),
            Activations::I8 | Activations::Levels => {
                product(&[rows, self.b.runs(), size_of::<Run>()]).saturating_add(64)
            }
        }
    }

    fn work(&self) -> usize {
        product(&[self.m, self.b.shape.k, self.b.shape.n])
    }

    unsafe fn run(&self, task: usize, scratch: *mut u8) -> Tile {
        let (_, rows, cols) = self.grid.task(task);
        let tile = Tile::new(0, rows.clone(), cols.clone());
        // SAFETY: the tile lies within the operands, for which the caller vouches.
        unsafe {
            dispatch!(self.b.isa, V => with_bits!(self.b.shape.bits, BITS => match self.activations {
                Activations::F32 => self.with_floats::<V, BITS>(rows, cols, scratch.cast()),
                _ => self.with_integers::<V, BITS>(rows, cols, scratch),
            }))
        }
        tile
    }
}
