//! Products of 8-bit matrices.

use super::product::{self, Product};
use super::stage::DenseRows;
use super::{IntInput, IntOutput, PackedIntMatrix};
use crate::job::{Grid, product};
use crate::{Job, Tile};

/// The job of `out = (a - a_zero) * (b - b_zero)`, in `i32` that wraps.
#[derive(Debug)]
pub struct IntMatMul<'a> {
    a: IntInput,
    m: usize,
    b: &'a PackedIntMatrix,
    out: IntOutput,
    grid: Grid,
}

// SAFETY: tasks only read the inputs, and write disjoint tiles.
unsafe impl Sync for IntMatMul<'_> {}

impl<'a> IntMatMul<'a> {
    /// Plans the job for about `threads` threads. `a` is `[m, k]` and `out` is `[m, n]`, both dense.
    pub fn new(
        a: IntInput,
        m: usize,
        b: &'a PackedIntMatrix,
        out: *mut i32,
        threads: usize,
    ) -> IntMatMul<'a> {
        let out = IntOutput { ptr: out.cast(), row_stride: b.n, scaling: None };
        IntMatMul { a, m, b, out, grid: product::grid(1, m, b, threads) }
    }
}

// SAFETY: each task has its own tile of the grid, and writes just that.
unsafe impl Job for IntMatMul<'_> {
    fn tasks(&self) -> usize {
        self.grid.tasks()
    }

    fn scratch_bytes(&self) -> usize {
        product::scratch_bytes(&self.grid, self.b)
    }

    fn work(&self) -> usize {
        product(&[self.m, self.b.k, self.b.n])
    }

    unsafe fn run(&self, task: usize, scratch: *mut u8) -> Tile {
        let (&IntMatMul { a, m, b, out, .. }, (_, rows, cols)) = (self, self.grid.task(task));
        let [next, end] = [rows.start, m].map(|row| a.ptr.wrapping_add(row * b.k));
        let source = DenseRows { next, len: b.k, end };
        // SAFETY: the caller's promise is the same.
        unsafe { Product { a, b, out, first_col: 0 }.run(&self.grid, task, source, scratch) };
        Tile::new(0, rows, cols)
    }
}
