//! The product of blocks that fit the cache, panel by panel.

use crate::isa::dispatch;
use crate::job::Split;
use crate::microkernel::{Bounds, Stack, TILE_ROWS};
use crate::pack::{Panels, pack_panel};
use crate::vector::{MAX_PANEL, Vector};
use crate::width::{F32, convert, with_width};
use crate::{CompactMatrix, Isa, Matrix, Width};

/// The greatest depth of a block whose right side may have to be packed or widened.
pub(crate) const MAX_DEPTH: usize = 512;

/// Up to this many rows, widening narrow weights in every tile beats doing it once in scratch.
const WIDEN_ROWS: usize = 72;

/// The scratch for one panel of a product of `depth`, cut by [`depth_blocks`].
#[inline]
pub(crate) fn panel_bytes(depth: usize) -> usize {
    depth.min(MAX_DEPTH) * MAX_PANEL * 4
}

/// The blocks of a product of `depth`: at least one, so that an empty sum is written too.
#[inline]
pub(crate) fn depth_blocks(depth: usize) -> impl Iterator<Item = std::ops::Range<usize>> {
    let split = Split::at_most(depth, 16, MAX_DEPTH);
    (0..split.count.max(1)).map(move |index| split.piece(index))
}

/// The right side of a product.
#[derive(Clone, Copy)]
pub(crate) enum Right {
    Panels(Panels),
    Strided(Matrix),
    /// From this row and column on.
    Compact(*const CompactMatrix, [usize; 2]),
}

/// What the sums of a product start from.
#[derive(Clone, Copy)]
pub(crate) enum Start {
    Zero,
    /// The same dense row for every row.
    Row(*const f32),
    /// What the output holds.
    Output,
}

/// `c = start + a * b`, where the rows of `c` are dense.
pub(crate) struct Product {
    pub rows: usize,
    pub cols: usize,
    pub depth: usize,
    pub a: Matrix,
    pub b: Right,
    pub c: *mut f32,
    pub c_stride: isize,
    pub start: Start,
    pub bounds: Bounds,
    /// The packed panel that the next product will begin with, if that is known.
    pub next: Option<*const u8>,
}

impl Product {
    /// # Safety
    ///
    /// The CPU has `isa`, and the operands are valid. Unless `b` is panels of `f32`, `scratch`
    /// has room for a panel of `depth` rows.
    #[inline]
    pub unsafe fn run(&self, isa: Isa, scratch: *mut f32) {
        // SAFETY: the caller's promise is the same.
        unsafe { dispatch!(isa, V => self.run_with::<V>(isa, scratch)) }
    }

    unsafe fn run_with<V: Vector>(&self, isa: Isa, scratch: *mut f32) {
        let Product { rows, depth, .. } = *self;
        let panel = 2 * V::LANES;
        let in_scratch = Panels::dense(scratch.cast(), Width::F32, depth, panel);
        let wide_panels = matches!(self.b, Right::Panels(Panels { width: Width::F32, .. }));
        let mut col = 0;
        while col < self.cols {
            let left = self.cols - col;
            // Rows that fill one tile use each weight once, so it is best read where it lies.
            let in_place = rows <= TILE_ROWS && left >= panel;
            // One or two rows need more panels at once, to have enough sums under way.
            let cols = match rows {
                1 if left >= 4 * panel => 4 * panel,
                1 | 2 if left >= 2 * panel => 2 * panel,
                // So would a last panel of one vector, which therefore joins the one before.
                4.. if wide_panels && left > panel && left <= 3 * V::LANES && rows % 4 == 0 => left,
                _ => left.min(panel),
            };
            let mut stack = self.stack(col, in_scratch, (cols - 1) % V::LANES + 1);
            // SAFETY: these are `cols` columns of the operands, and `scratch` holds a panel.
            unsafe {
                match self.b {
                    Right::Panels(panels) => {
                        let b = panels.from(0, col / panel);
                        let next = if left > cols { Some(b.from(0, 1).ptr) } else { self.next };
                        if let (Some(next), true) = (next, rows > TILE_ROWS) {
                            stack.look_ahead::<V>(Panels { ptr: next, ..b }, rows);
                        }

                        if (left >= panel && rows <= WIDEN_ROWS) || b.width == Width::F32 {
                            stack.b = b;
                        } else {
                            let (dst, len) = (scratch.cast(), depth * panel);
                            with_width!(b.width, W => convert::<V, W, F32>(b.ptr, dst, len));
                        }
                    }
                    Right::Strided(b) if b.col_stride == 1 && in_place => {
                        stack.b.ptr = b.at(0, col).cast();
                        stack.b.row_stride = b.row_stride.wrapping_mul(4);
                        stack.b.panel_stride = 4 * panel as isize;
                    }
                    Right::Strided(b) => {
                        let cols = cols.min(panel);
                        pack_panel(isa, b.from(0, col), depth, cols, scratch);
                        stack.run::<V>(rows, cols);
                        col += cols;
                        continue;
                    }
                    Right::Compact(b, [row, first]) => {
                        let cols = cols.min(panel);
                        (*b).widen(row..row + depth, first + col, scratch);
                        stack.run::<V>(rows, cols);
                        col += cols;
                        continue;
                    }
                }
                stack.run::<V>(rows, cols);
            }
            col += cols;
        }
    }

    #[inline(always)]
    fn stack(&self, col: usize, b: Panels, last_lanes: usize) -> Stack {
        let Product { a, c_stride, depth, bounds, .. } = *self;
        let c = self.c.wrapping_add(col);
        let (start, start_stride) = match self.start {
            Start::Zero => (std::ptr::null(), 0),
            Start::Row(row) => (row.wrapping_add(col), 0),
            Start::Output => (c.cast_const(), c_stride),
        };
        let (ahead, ahead_step) = (a.ptr.cast(), 0);
        Stack {
            a,
            b,
            c,
            c_stride,
            start,
            start_stride,
            depth,
            bounds,
            last_lanes,
            ahead,
            ahead_step,
        }
    }
}

impl Stack {
    /// Picks the tile for `rows` by `cols`. Only `f32` panels may fill an odd number of vectors.
    #[inline(never)]
    unsafe fn run<V: Vector>(&mut self, rows: usize, cols: usize) {
        // SAFETY: each tile has just the vectors that `cols` fills.
        unsafe {
            match (rows, cols.div_ceil(V::LANES)) {
                (_, 1) => self.rows::<V, F32, 1>(rows),
                (_, 2) => with_width!(self.b.width, W => self.rows::<V, W, 2>(rows)),
                (4.., 3) => self.tiles::<V, F32, 4, 3>(rows / 4),
                (1, 4) => with_width!(self.b.width, W => self.tiles::<V, W, 1, 4>(1)),
                (1, _) => with_width!(self.b.width, W => self.tiles::<V, W, 1, 8>(1)),
                _ => with_width!(self.b.width, W => self.tiles::<V, W, 2, 4>(1)),
            }
        }
    }
}
