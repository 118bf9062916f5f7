//! Right sides that stay as small as they are stored, and are widened a panel at a time.

use std::fmt;
use std::ops::Range;

use crate::buffer::{AllocError, Buffer};
use crate::isa::dispatch;
use crate::matrix::step;
use crate::pack::pack_columns;
use crate::vector::{MAX_PANEL, Vector, kernel, prefetch};
use crate::{IntMatrix, Isa};

/// Fills its second argument with the weights from a row-major position on.
pub type Decoder = Box<dyn Fn(usize, &mut [f32]) + Send + Sync>;

/// A constant right side of a product. Its results have the bits that f32 weights would give.
pub struct CompactMatrix {
    pub(crate) isa: Isa,
    pub(crate) k: usize,
    pub(crate) n: usize,
    form: Form,
}

enum Form {
    /// Panels of `i8`, and the zero point and the scale of each of their columns.
    Levels { panels: Buffer, zeros: Vec<f32>, scales: Vec<f32> },
    /// The position of the first weight, and the steps to the next row and column.
    Encoded { decode: Decoder, first: usize, strides: [isize; 2] },
}

impl CompactMatrix {
    /// The `k` by `n` matrix `(levels - zero) * scale`. `columns` has the zero point and the scale
    /// of each column.
    ///
    /// # Safety
    ///
    /// Every element of `levels` is readable.
    pub unsafe fn levels(
        isa: Isa,
        levels: IntMatrix,
        k: usize,
        columns: &[(i32, f32)],
    ) -> Result<Self, AllocError> {
        let (isa, n) = (Isa::best(Some(isa)), columns.len());
        let (panel, shift) = (isa.panel(), if levels.signed { 0 } else { 128 });
        let panels = Buffer::zeroed(&[n.div_ceil(panel), k, panel])?;
        for first in (0..n).step_by(panel) {
            for row in 0..k {
                let src = step(step(levels.ptr, row, levels.row_stride), first, levels.col_stride);
                for col in 0..panel.min(n - first) {
                    // SAFETY: this is an element of `levels`, and its place in its panel.
                    unsafe {
                        *panels.start::<u8>().add(first * k + row * panel + col) =
                            *step(src, col, levels.col_stride) ^ shift;
                    }
                }
            }
        }
        let padded = columns.iter().chain(&[(0, 0.0); MAX_PANEL]);
        let (zeros, scales) =
            padded.map(|&(zero, scale)| ((zero - i32::from(shift)) as f32, scale)).unzip();
        Ok(Self { isa, k, n, form: Form::Levels { panels, zeros, scales } })
    }

    /// The `k` by `n` matrix of the weights at `first + row * strides[0] + column * strides[1]`.
    pub fn encoded(
        isa: Isa,
        decode: Decoder,
        first: usize,
        [k, n]: [usize; 2],
        strides: [isize; 2],
    ) -> Self {
        Self { isa: Isa::best(Some(isa)), k, n, form: Form::Encoded { decode, first, strides } }
    }

    /// Writes these rows of the panel that starts at column `first`.
    ///
    /// # Safety
    ///
    /// The rows and the panel are the matrix's, and `dst` has room for them.
    pub(crate) unsafe fn widen(&self, rows: Range<usize>, first: usize, dst: *mut f32) {
        let panel = self.isa.panel();
        match &self.form {
            Form::Levels { panels, zeros, scales } => {
                let src = panels.start::<i8>().wrapping_add(first * self.k + rows.start * panel);
                let (zeros, scales) = (zeros[first..].as_ptr(), scales[first..].as_ptr());
                // SAFETY: the caller's promise, and both lists are padded to a whole panel.
                unsafe { dispatch!(self.isa, V => scale::<V>(src, rows.len(), zeros, scales, dst)) }
            }
            Form::Encoded { decode, first: origin, strides: [row_stride, col_stride] } => {
                const ROWS: usize = 256;
                let position = |row: usize, col: usize| {
                    origin
                        .wrapping_add_signed(row as isize * row_stride + col as isize * col_stride)
                };
                let mut columns = [[0.0; ROWS]; MAX_PANEL];
                let columns = &mut columns[..panel.min(self.n - first)];
                for start in rows.clone().step_by(ROWS) {
                    let len = ROWS.min(rows.end - start);
                    // Weights that are not neighbours in the encoding are decoded one by one.
                    let run = if *row_stride == 1 { len } else { 1 };
                    let mut starts = [std::ptr::null(); MAX_PANEL];
                    for (col, column) in columns.iter_mut().enumerate() {
                        for (index, weights) in column[..len].chunks_mut(run).enumerate() {
                            decode(position(start + index, first + col), weights);
                        }
                        starts[col] = column.as_ptr();
                    }
                    // SAFETY: each column has `len` weights, and the caller vouches for `dst`.
                    unsafe {
                        let dst = dst.add((start - rows.start) * panel);
                        pack_columns(self.isa, &starts[..columns.len()], 1, len, dst);
                    }
                }
            }
        }
    }
}

/// Writes `(level - zero) * scale` for `rows` rows of a panel.
unsafe fn scale<V: Vector>(
    levels: *const i8,
    rows: usize,
    zeros: *const f32,
    scales: *const f32,
    dst: *mut f32,
) {
    /// How many bytes ahead to fetch.
    const AHEAD: usize = 1024;
    // SAFETY: the caller vouches for the rows, the columns and the instruction set.
    unsafe {
        kernel!(V, {
            let zeros = V::load_each::<2>(zeros, V::LANES);
            let scales = V::load_each::<2>(scales, V::LANES);
            for row in 0..rows {
                prefetch(levels.wrapping_add(row * 2 * V::LANES + AHEAD));
                for v in 0..2 {
                    let at = (2 * row + v) * V::LANES;
                    V::load_i8(levels.add(at)).sub(zeros[v]).mul(scales[v]).store(dst.add(at));
                }
            }
        })
    }
}

impl fmt::Debug for CompactMatrix {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "CompactMatrix({} by {})", self.k, self.n)
    }
}
