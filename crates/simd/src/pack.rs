//! Packing: the right side of a product as panels, each two vectors wide and dense down its rows.

use std::ops::Range;

use crate::buffer::{AllocError, Buffer};
use crate::isa::dispatch;
use crate::matrix::step;
use crate::vector::{MAX_PANEL, Vector, kernel};
use crate::width::{F32, convert, with_width};
use crate::{Isa, Matrix, Width};

/// Where the panels of a matrix lie. Strides count bytes.
#[derive(Clone, Copy)]
pub(crate) struct Panels {
    pub ptr: *const u8,
    pub width: Width,
    pub row_stride: isize,
    pub panel_stride: isize,
}

impl Panels {
    /// Panels of `rows` rows and `panel` columns that follow each other.
    #[inline]
    pub fn dense(ptr: *const u8, width: Width, rows: usize, panel: usize) -> Panels {
        let row_stride = (panel * width.bytes()) as isize;
        Panels { ptr, width, row_stride, panel_stride: row_stride.wrapping_mul(rows as isize) }
    }

    /// The part that starts at `row` of `panel`.
    #[inline(always)]
    pub fn from(self, row: usize, panel: usize) -> Panels {
        Panels { ptr: step(step(self.ptr, row, self.row_stride), panel, self.panel_stride), ..self }
    }

    /// What is likely read after the first `cols` columns have been, up to `row` of `rows`.
    #[inline]
    pub fn following(self, row: usize, rows: usize, cols: usize, isa: Isa) -> *const u8 {
        if row < rows {
            self.from(row, 0)
        } else {
            self.from(0, cols >> isa.panel().trailing_zeros())
        }
        .ptr
    }
}

/// A constant right side of [`MatMul`](crate::MatMul), laid out for its kernels.
#[derive(Debug)]
pub struct PackedMatrix {
    pub(crate) isa: Isa,
    width: Width,
    k: usize,
    n: usize,
    buffer: Buffer,
}

impl PackedMatrix {
    /// Packs the `k` by `n` matrix `b`. A `width` that does not hold its elements rounds them.
    ///
    /// # Safety
    ///
    /// Every element of `b` is readable.
    pub unsafe fn new(
        isa: Isa,
        b: Matrix,
        k: usize,
        n: usize,
        width: Width,
    ) -> Result<PackedMatrix, AllocError> {
        // SAFETY: the caller's promise, and all of it is filled.
        unsafe {
            let mut packed = PackedMatrix::unfilled(isa, k, n, width)?;
            packed.fill(b, 0..k, 0..n);
            Ok(packed)
        }
    }

    /// Room for a matrix that is packed part by part.
    ///
    /// # Safety
    ///
    /// All of it is [filled](Self::fill) before a job reads it.
    pub unsafe fn unfilled(
        isa: Isa,
        k: usize,
        n: usize,
        width: Width,
    ) -> Result<PackedMatrix, AllocError> {
        PackedMatrix::uninit(Isa::best(Some(isa)), 1, k, n, width)
    }

    /// Columns that are filled together number a multiple of this, but for the last.
    pub const COLUMN_UNIT: usize = MAX_PANEL;

    /// Packs `part` as these rows and columns.
    ///
    /// # Safety
    ///
    /// They are within the matrix, and that many elements of `part` are readable.
    pub unsafe fn fill(&mut self, part: Matrix, rows: Range<usize>, cols: Range<usize>) {
        const STAGED_ROWS: usize = 128;
        if rows.is_empty() || cols.is_empty() {
            return;
        }
        let panel = self.isa.panel();
        let mut staged = [0.0; STAGED_ROWS * MAX_PANEL];
        let mut pack = |block: Range<usize>, col: usize| {
            let src = part.from(block.start - rows.start, col - cols.start);
            let dst = self.panels(0).from(block.start, col / panel).ptr.cast_mut();
            let cols = panel.min(cols.end - col);
            // SAFETY: the block lies within `part`, and fits both its panel and `staged`.
            unsafe {
                if self.width == Width::F32 {
                    pack_panel(self.isa, src, block.len(), cols, dst.cast());
                } else {
                    pack_panel(self.isa, src, block.len(), cols, staged.as_mut_ptr());
                    self.narrow(staged.as_ptr(), dst, block.len());
                }
            }
        };
        // Read the source in about the order in which it lies.
        let end = rows.end;
        let blocks = |len| rows.clone().step_by(len).map(move |row| row..end.min(row + len));
        let panels = cols.clone().step_by(panel);
        if part.col_stride == 1 {
            blocks(16).for_each(|block| panels.clone().for_each(|col| pack(block.clone(), col)));
        } else {
            panels.for_each(|col| blocks(STAGED_ROWS).for_each(|block| pack(block, col)));
        }
    }

    /// Room for `count` matrices, to be filled before use.
    pub(crate) fn uninit(
        isa: Isa,
        count: usize,
        k: usize,
        n: usize,
        width: Width,
    ) -> Result<PackedMatrix, AllocError> {
        let buffer = Buffer::new(&[count, k, n.div_ceil(isa.panel()), isa.panel(), width.bytes()])?;
        Ok(PackedMatrix { isa, width, k, n, buffer })
    }

    /// Stores `rows` dense rows of a panel from `src` at `dst`, in this matrix's width.
    pub(crate) unsafe fn narrow(&self, src: *const f32, dst: *mut u8, rows: usize) {
        let len = rows * self.isa.panel();
        // SAFETY: the caller vouches for both pointers, and `isa` is available.
        unsafe {
            dispatch!(self.isa, V => with_width!(self.width, W => convert::<V, F32, W>(src.cast(), dst, len)))
        }
    }

    /// The panels of matrix `index`.
    #[inline]
    pub(crate) fn panels(&self, index: usize) -> Panels {
        let panel = self.isa.panel();
        let all = Panels::dense(self.buffer.start(), self.width, self.k, panel);
        if index == 0 { all } else { all.from(0, index * self.n.div_ceil(panel)) }
    }

    /// The number of rows.
    pub fn k(&self) -> usize {
        self.k
    }

    /// The number of columns.
    pub fn n(&self) -> usize {
        self.n
    }

    /// How the elements are stored.
    pub fn width(&self) -> Width {
        self.width
    }

    /// The memory that it holds.
    pub fn bytes(&self) -> usize {
        self.buffer.bytes()
    }
}

/// Copies `rows` by `cols` elements of `src` to the panel `dst`, whose other columns become zero.
pub(crate) unsafe fn pack_panel(isa: Isa, src: Matrix, rows: usize, cols: usize, dst: *mut f32) {
    // SAFETY: the caller vouches for the block, the panel and the instruction set.
    unsafe {
        if src.col_stride == 1 {
            dispatch!(isa, V => copy_rows::<V>(src, rows, cols, dst))
        } else {
            let columns: [_; MAX_PANEL] = std::array::from_fn(|col| src.at(0, col));
            pack_columns(isa, &columns[..cols], src.row_stride, rows, dst)
        }
    }
}

/// Loads a row of a panel, with zeros after the first `cols` elements if it has more.
#[inline(always)]
pub(crate) unsafe fn load_row<V: Vector>(src: *const f32, cols: usize) -> [V; 2] {
    // SAFETY: the caller vouches for `cols` elements and the instruction set.
    unsafe {
        if cols > V::LANES {
            [V::load(src), V::load_up_to(src.add(V::LANES), cols - V::LANES)]
        } else {
            [V::load_up_to(src, cols), V::splat(0.0)]
        }
    }
}

unsafe fn copy_rows<V: Vector>(src: Matrix, rows: usize, cols: usize, dst: *mut f32) {
    // SAFETY: as `pack_panel`; no load passes `cols`.
    unsafe {
        kernel!(
            V,
            for row in 0..rows {
                V::store_each(
                    load_row::<V>(src.at(row, 0), cols),
                    dst.add(row * 2 * V::LANES),
                    V::LANES,
                );
            }
        )
    }
}

/// As [`pack_panel`], from columns that start anywhere and go on by `stride`.
pub(crate) unsafe fn pack_columns(
    isa: Isa,
    columns: &[*const f32],
    stride: isize,
    rows: usize,
    dst: *mut f32,
) {
    let panel = isa.panel();
    // SAFETY: the caller vouches for `rows` of each column and of the panel.
    unsafe {
        if columns.len() < panel {
            dst.write_bytes(0, rows * panel);
        }
        let (mut done_rows, mut done_cols) = (0, 0);
        if stride == 1 {
            (done_rows, done_cols) = (rows & !3, columns.len() & !(isa.lanes() - 1));
            dispatch!(isa, V => transpose::<V>(&columns[..done_cols], done_rows, dst));
        }
        for (col, &column) in columns.iter().enumerate() {
            for row in if col < done_cols { done_rows } else { 0 }..rows {
                *dst.add(row * panel + col) = step(column, row, stride).read_unaligned();
            }
        }
    }
}

/// Packs dense columns that number whole vectors, and whose length is a multiple of four.
unsafe fn transpose<V: Vector>(columns: &[*const f32], rows: usize, dst: *mut f32) {
    // SAFETY: as `pack_columns`.
    unsafe {
        kernel!(
            V,
            for (half, columns) in columns.chunks_exact(V::LANES).enumerate() {
                for row in (0..rows).step_by(4) {
                    let vectors = V::load_columns(columns.as_ptr(), row);
                    for j in 0..4 {
                        vectors[j].store(dst.add((2 * (row + j) + half) * V::LANES));
                    }
                }
            }
        )
    }
}
