//! Batched matrix multiplication.

use std::ops::Range;

use crate::isa::dispatch;
use crate::job::{Grid, product};
use crate::matrix::step;
use crate::microkernel::{DOTS, dots};
use crate::product::{Product, Right, Start, depth_blocks, panel_bytes};
use crate::{CompactMatrix, Isa, Job, Matrix, PackedMatrix, Tile};

/// A batch axis of [`MatMul`]. Strides count elements; zero broadcasts.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct BatchAxis {
    pub len: usize,
    pub a_stride: isize,
    /// Ignored when the right side is packed.
    pub b_stride: isize,
}

/// The right side of [`MatMul`].
#[derive(Clone, Copy, Debug)]
pub enum Rhs<'a> {
    Strided(Matrix),
    /// The same matrix, of `k` by `n`, for the whole batch.
    Packed(&'a PackedMatrix),
    /// As `Packed`.
    Compact(&'a CompactMatrix),
}

impl Rhs<'_> {
    /// The instruction set and the shape that it was packed for.
    #[inline]
    fn packed_for(self) -> Option<(Isa, [usize; 2])> {
        match self {
            Rhs::Strided(_) => None,
            Rhs::Packed(b) => Some((b.isa, [b.k(), b.n()])),
            Rhs::Compact(b) => Some((b.isa, [b.k, b.n])),
        }
    }

    /// A block of matrix `index`, and the panel that is likely read after it.
    #[inline]
    pub(crate) fn block(
        self,
        index: usize,
        rows: &Range<usize>,
        cols: &Range<usize>,
    ) -> (Right, Option<*const u8>) {
        match self {
            Rhs::Strided(b) => (Right::Strided(b.from(rows.start, cols.start)), None),
            Rhs::Packed(b) => {
                let panels = b.panels(index).from(0, cols.start >> b.isa.panel().trailing_zeros());
                let next = panels.following(rows.end, b.k(), cols.len(), b.isa);
                (Right::Panels(panels.from(rows.start, 0)), Some(next))
            }
            Rhs::Compact(b) => (Right::Compact(b, [rows.start, cols.start]), None),
        }
    }
}

/// `out[batch.., m, n] = a[batch.., m, k] * b[batch.., k, n]`, with `out` dense.
#[derive(Clone, Copy, Debug)]
pub struct MatMulOperands<'a> {
    pub batch: &'a [BatchAxis],
    pub m: usize,
    pub k: usize,
    pub n: usize,
    pub a: Matrix,
    pub b: Rhs<'a>,
    pub out: *mut f32,
}

/// The job of multiplying matrices of `f32`.
#[derive(Debug)]
pub struct MatMul<'a> {
    isa: Isa,
    operands: MatMulOperands<'a>,
    grid: Grid,
}

// SAFETY: tasks only read the inputs, and write disjoint tiles.
unsafe impl Sync for MatMul<'_> {}

impl<'a> MatMul<'a> {
    /// Plans the job for about `threads` threads. A packed right side brings its own `isa`.
    #[inline(always)]
    pub fn new(isa: Isa, operands: MatMulOperands<'a>, threads: usize) -> MatMul<'a> {
        let MatMulOperands { mut batch, mut m, k, n, mut a, b, out } = operands;
        let (isa, packed) = match b.packed_for() {
            Some((isa, _)) => (isa, true),
            None => (Isa::best(Some(isa)), false),
        };
        // Batch axes that share the right side are just more rows, if the left lies evenly.
        while let [outer @ .., axis] = batch {
            if axis.len != 1 {
                let span = a.row_stride.wrapping_mul(m as isize);
                if !(packed || axis.b_stride == 0) || (m != 1 && axis.a_stride != span) {
                    break;
                }
                if m == 1 {
                    a.row_stride = axis.a_stride;
                }
                m = m.saturating_mul(axis.len);
            }
            batch = outer;
        }
        let items = batch.iter().fold(1, |items, axis| axis.len.saturating_mul(items));
        let grid = Grid::for_product(items, [m, n], isa.panel(), threads);
        MatMul { isa, operands: MatMulOperands { batch, m, k, n, a, b, out }, grid }
    }

    /// Fills `out` with the dot products of the dense rows of `few` and `many`, which number
    /// `counts`. It has `strides` along those two.
    unsafe fn dots(
        &self,
        [few, many]: [Matrix; 2],
        counts: [usize; 2],
        out: *mut f32,
        strides: [usize; 2],
    ) {
        for first in (0..counts[1]).step_by(DOTS) {
            let rows = std::array::from_fn(|j| many.at((first + j).min(counts[1] - 1), 0));
            for i in 0..counts[0] {
                // SAFETY: the rows are the operands', and the results lie within the tile.
                unsafe {
                    let dots =
                        dispatch!(self.isa, V => dots::<V>(few.at(i, 0), &rows, self.operands.k));
                    for (j, dot) in (first..counts[1]).zip(dots) {
                        out.add(i * strides[0] + j * strides[1]).write_unaligned(dot);
                    }
                }
            }
        }
    }

    /// Multiplies `rows` rows of `a` by the columns `cols` of `b`, into `c`.
    #[inline]
    unsafe fn multiply(
        &self,
        a: Matrix,
        b: Rhs,
        rows: usize,
        cols: Range<usize>,
        c: *mut f32,
        scratch: *mut f32,
    ) {
        let MatMulOperands { m, k, n, .. } = self.operands;
        // Packing would cost as much as a thin product. The choice must not look at the tile.
        if let Rhs::Strided(b) = b
            && a.col_stride == 1
            && b.row_stride == 1
            && m.min(n) <= 3
            && k >= 16
        {
            let b = b.from(0, cols.start).transposed();
            // SAFETY: both are dense along `k`, and the caller vouches for the tile.
            return unsafe {
                if m <= n {
                    self.dots([a, b], [rows, cols.len()], c, [n, 1])
                } else {
                    self.dots([b, a], [cols.len(), rows], c, [1, n])
                }
            };
        }
        for depth in depth_blocks(k) {
            let (b, next) = b.block(0, &depth, &cols);
            let product = Product {
                rows,
                cols: cols.len(),
                depth: depth.len(),
                a: a.from(0, depth.start),
                b,
                c,
                c_stride: n as isize,
                start: if depth.start == 0 { Start::Zero } else { Start::Output },
                bounds: None,
                next,
            };
            // SAFETY: the block lies within the operands, and `scratch` holds its panel.
            unsafe { product.run(self.isa, scratch) };
        }
    }
}

// SAFETY: each task has its own tile of the grid, and writes just that.
unsafe impl Job for MatMul<'_> {
    #[inline]
    fn tasks(&self) -> usize {
        self.grid.tasks()
    }

    #[inline]
    fn scratch_bytes(&self) -> usize {
        panel_bytes(self.operands.k)
    }

    #[inline]
    fn work(&self) -> usize {
        product(&[self.grid.items, self.operands.m, self.operands.k, self.operands.n])
    }

    unsafe fn run(&self, task: usize, scratch: *mut u8) -> Tile {
        let MatMulOperands { batch, m, k, n, mut a, mut b, out } = self.operands;
        assert!(
            b.packed_for().is_none_or(|(_, shape)| shape == [k, n]),
            "packed for another shape"
        );
        let (item, rows, cols) = self.grid.task(task);
        let mut rest = item;
        for axis in batch.iter().rev() {
            a.ptr = step(a.ptr, rest % axis.len, axis.a_stride);
            if let Rhs::Strided(b) = &mut b {
                b.ptr = step(b.ptr, rest % axis.len, axis.b_stride);
            }
            rest /= axis.len;
        }
        let tile = Tile::new(item * m, rows.clone(), cols.clone());
        // SAFETY: the tile lies within the operands, for which the caller vouches.
        unsafe {
            let c = out.add(tile.row_start * n + cols.start);
            self.multiply(a.from(rows.start, 0), b, rows.len(), cols, c, scratch.cast());
        }
        tile
    }
}
