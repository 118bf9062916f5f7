//! The product of blocks that fit the cache, panel by panel.

use crate::isa::dispatch;
use crate::job::Split;
use crate::microkernel::{Ahead, Bounds, Stack, TILE_ROWS, tile_panels};
use crate::pack::{Panels, pack_panel};
use crate::vector::{MAX_PANEL, Vector};
use crate::width::{F32, convert, with_width};
use crate::{CompactMatrix, Isa, Matrix, Width};

/// The greatest depth of a block whose right side may have to be packed or widened.
pub(crate) const MAX_DEPTH: usize = 512;

/// Up to this many rows, widening narrow weights in every tile beats doing it once in scratch.
const fn widening_rows<V: Vector>() -> usize {
    if tile_panels::<V>() == 2 { 32 } else { 72 }
}

/// The scratch for two panels of a product of `depth`, cut by [`depth_blocks`].
#[inline]
pub(crate) fn panel_bytes(depth: usize) -> usize {
    2 * depth.min(MAX_DEPTH) * MAX_PANEL * 4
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
    /// has room for two panels of `depth` rows, or for all if they are fewer.
    #[inline]
    pub unsafe fn run(&self, isa: Isa, scratch: *mut f32) {
        // SAFETY: the caller's promise is the same.
        unsafe { dispatch!(isa, V => self.run_with::<V>(isa, scratch)) }
    }

    unsafe fn run_with<V: Vector>(&self, isa: Isa, scratch: *mut f32) {
        let (mut col, panel) = (0, 2 * V::LANES);
        while col < self.cols {
            let (in_place, left) = (self.in_place::<V>(col), self.cols - col);
            let is_padded_f32 = matches!(self.b, Right::Panels(Panels { width: Width::F32, .. }));
            let cols = match (self.rows, in_place) {
                // One or two rows need more panels at once, to have enough sums under way.
                (1, Some(_)) if left >= 4 * panel => 4 * panel,
                (1 | 2, Some(_)) if left >= 2 * panel => 2 * panel,
                (3.., _) if is_padded_f32 || in_place.is_none() => self.tile_cols::<V>(left),
                _ => left.min(panel),
            };
            // SAFETY: these are `cols` columns of the operands, which fit `scratch` if need be.
            unsafe {
                let b = in_place.unwrap_or_else(|| self.staged::<V>(isa, col, cols, scratch));
                self.stack::<V>(col, cols, b).run::<V>(self.rows, cols);
            }
            col += cols;
        }
    }

    /// How many of the columns that are `left` the next tiles take, from whole panels of `f32`.
    #[inline(always)]
    fn tile_cols<V: Vector>(&self, left: usize) -> usize {
        // A last panel of one vector would wait on its own sums, so it joins the one before.
        let vectors = match (tile_panels::<V>(), left.div_ceil(V::LANES)) {
            (2, 5) => 2,
            (2, _) => 4,
            (_, 3) if self.rows.is_multiple_of(4) => 3,
            _ => 2,
        };
        left.min(vectors * V::LANES)
    }

    /// The right side from `col` on, if it is best read where it lies.
    #[inline(always)]
    fn in_place<V: Vector>(&self, col: usize) -> Option<Panels> {
        let panel = 2 * V::LANES;
        let is_whole = col + panel <= self.cols;
        match self.b {
            Right::Panels(b) => (b.width == Width::F32
                || is_whole && self.rows <= widening_rows::<V>())
            .then(|| b.from(0, col / panel)),
            // Rows that fill one tile use each weight once.
            Right::Strided(b) if b.col_stride == 1 && is_whole && self.rows <= TILE_ROWS => {
                let (row_stride, panel_stride) = (b.row_stride.wrapping_mul(4), 4 * panel as isize);
                Some(Panels {
                    ptr: b.at(0, col).cast(),
                    width: Width::F32,
                    row_stride,
                    panel_stride,
                })
            }
            Right::Strided(_) | Right::Compact(..) => None,
        }
    }

    /// Writes `cols` columns of the right side from `first` to `scratch`, as panels of `f32`.
    #[inline(always)]
    unsafe fn staged<V: Vector>(
        &self,
        isa: Isa,
        first: usize,
        cols: usize,
        scratch: *mut f32,
    ) -> Panels {
        let (depth, panel) = (self.depth, 2 * V::LANES);
        for done in (0..cols).step_by(panel) {
            // SAFETY: the caller vouches for the columns and the scratch.
            unsafe {
                let (col, dst) = (first + done, scratch.add(done * depth));
                match self.b {
                    Right::Panels(b) => with_width!(b.width, W => {
                        convert::<V, W, F32>(b.from(0, col / panel).ptr, dst.cast(), depth * panel)
                    }),
                    Right::Strided(b) => {
                        pack_panel(isa, b.from(0, col), depth, panel.min(cols - done), dst)
                    }
                    Right::Compact(b, [row, at]) => (*b).widen(row..row + depth, at + col, dst),
                }
            }
        }
        Panels::dense(scratch.cast(), Width::F32, depth, panel)
    }

    /// The packed weights that follow `cols` columns from `col`.
    #[inline(always)]
    fn ahead<V: Vector>(&self, col: usize, cols: usize) -> Option<Ahead> {
        let (Right::Panels(b), true) = (self.b, self.rows > TILE_ROWS) else { return None };
        let end = col + cols;
        let ptr = if end < self.cols { b.from(0, end / (2 * V::LANES)).ptr } else { self.next? };
        Some(Ahead::of::<V>(Panels { ptr, ..b }, self.rows, cols))
    }

    #[inline(always)]
    fn stack<V: Vector>(&self, col: usize, cols: usize, b: Panels) -> Stack {
        let Product { a, c_stride, depth, bounds, .. } = *self;
        let c = self.c.wrapping_add(col);
        let (start, start_stride) = match self.start {
            Start::Zero => (std::ptr::null(), 0),
            Start::Row(row) => (row.wrapping_add(col), 0),
            Start::Output => (c.cast_const(), c_stride),
        };
        let ahead = self.ahead::<V>(col, cols).unwrap_or(Ahead::idle(a.ptr.cast()));
        let last_lanes = (cols - 1) % V::LANES + 1;
        Stack { a, b, c, c_stride, start, start_stride, depth, bounds, last_lanes, ahead }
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
                (3.., 3) if const { tile_panels::<V>() == 2 } => self.rows::<V, F32, 3>(rows),
                (3.., 4) if const { tile_panels::<V>() == 2 } => self.rows::<V, F32, 4>(rows),
                (4.., 3) => self.tiles::<V, F32, 4, 3>(rows / 4),
                (1, 4) => with_width!(self.b.width, W => self.tiles::<V, W, 1, 4>(1)),
                (1, _) => with_width!(self.b.width, W => self.tiles::<V, W, 1, 8>(1)),
                _ => with_width!(self.b.width, W => self.tiles::<V, W, 2, 4>(1)),
            }
        }
    }
}
