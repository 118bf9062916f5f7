//! One task of an integer product: stage its rows, multiply them, and finish the sums.

use std::ops::Range;

use super::pack::Multiplier;
use super::stage::{Rows, Staged};
use super::tile::{STACK_ROWS, Stack};
use super::{IntInput, IntOutput, PackedIntMatrix};
use crate::isa::dispatch;
use crate::job::Grid;
use crate::microkernel::tile_panels;
use crate::vector::{MAX_PANEL, Vector, kernel};

/// The scratch starts with a note of which rows are staged, and then has a stack's sums.
const SUMS_AT: usize = 64;
const STAGED_AT: usize = SUMS_AT + 2 * STACK_ROWS * MAX_PANEL * size_of::<i32>();

/// Tiles for `items` products of `m` rows, which staged stay in the second-level cache.
pub(super) fn grid(items: usize, m: usize, b: &PackedIntMatrix, threads: usize) -> Grid {
    let most_rows = ((256 << 10) / b.k.max(1)).clamp(64, 208);
    Grid::with_heights(items, [m, b.n], b.isa.panel(), threads, [b.band(), most_rows])
}

pub(super) fn scratch_bytes(grid: &Grid, b: &PackedIntMatrix) -> usize {
    Staged::bytes(b, grid.rows.longest()).saturating_add(STAGED_AT)
}

pub(super) struct Product<'a> {
    pub a: IntInput,
    pub b: &'a PackedIntMatrix,
    pub out: IntOutput,
    /// The column of the output that the first of `b` gives.
    pub first_col: usize,
}

impl Product<'_> {
    /// Computes a task of the grid, whose rows `source` gives.
    ///
    /// # Safety
    ///
    /// As [`Job::run`](crate::Job::run), for the scratch that [`scratch_bytes`] gives.
    pub unsafe fn run(&self, grid: &Grid, task: usize, source: impl Rows, scratch: *mut u8) {
        let ((_, rows, cols), b) = (grid.task(task), self.b);
        let staged = Staged::at(scratch.wrapping_add(STAGED_AT), b, rows.len());
        let note = task / grid.cols.count + 1;
        // SAFETY: the caller's promise, and `b` was packed for what the CPU has.
        unsafe {
            if scratch.cast::<usize>().replace(note) != note {
                dispatch!(b.isa, V => staged.fill::<V>(source, rows.len(), self.a, b));
            }
            #[cfg(target_arch = "x86_64")]
            let _tiles = (b.multiplier == Multiplier::Tiles).then(|| super::amx::Tiles::take());
            dispatch!(b.isa, V => self.multiply::<V>(staged, rows, cols, scratch.add(SUMS_AT).cast()));
        }
    }

    unsafe fn multiply<V: Vector>(
        &self,
        a: Staged,
        rows: Range<usize>,
        cols: Range<usize>,
        sums: *mut f32,
    ) {
        let (b, a_zero, panel) = (self.b, self.a.unsigned_zero(), 2 * V::LANES);
        let panels = if b.multiplier == Multiplier::Dots { tile_panels::<V>() } else { 1 };
        for first_col in cols.clone().step_by(panels * panel) {
            let some = first_col..cols.end.min(first_col + panels * panel);
            for first in (0..rows.len()).step_by(STACK_ROWS) {
                let (all_rows, stacked) = (rows.len(), first..rows.len().min(first + STACK_ROWS));
                let stack = Stack { a, a_zero, b, rows: stacked, all_rows, first_col, sums };
                // SAFETY: the caller vouches for the tile, whose rows are staged.
                unsafe {
                    match b.multiplier {
                        #[cfg(target_arch = "x86_64")]
                        Multiplier::Tiles => super::amx::multiply(&stack),
                        Multiplier::Pairs => stack.run::<V, false, 1>(),
                        _ if const { tile_panels::<V>() == 2 } && some.len() > panel => {
                            stack.run::<V, true, 2>()
                        }
                        _ => stack.run::<V, true, 1>(),
                    }
                    self.finish::<V>(&stack, rows.start, some.clone());
                }
            }
        }
    }

    /// Writes out a stack's sums, in as long pieces of a row as there are.
    unsafe fn finish<V: Vector>(&self, stack: &Stack, first_row: usize, mut cols: Range<usize>) {
        while !cols.is_empty() {
            // SAFETY: these are columns of the stack.
            cols.start += unsafe {
                match cols.len() / V::LANES {
                    4.. if const { tile_panels::<V>() == 2 } => {
                        self.finish_vectors::<V, 4>(stack, first_row, &cols)
                    }
                    2.. => self.finish_vectors::<V, 2>(stack, first_row, &cols),
                    _ => self.finish_vectors::<V, 1>(stack, first_row, &cols),
                }
            };
        }
    }

    /// Adds the terms of the zero points to the first `N` vectors of `cols`, which are whole unless
    /// there is one, and writes them out. It returns how many columns that is.
    unsafe fn finish_vectors<V: Vector, const N: usize>(
        &self,
        stack: &Stack,
        first_row: usize,
        cols: &Range<usize>,
    ) -> usize {
        let (&Product { b, out, first_col, .. }, centred) = (self, self.b.centred);
        let (rows, row_sums, panel) = (stack.rows.clone(), stack.a.sums, 2 * V::LANES);
        let a_zero = match b.multiplier {
            // Each block has taken off its own.
            Multiplier::Pairs => 0,
            Multiplier::Dots if V::SIGNED_DOT => i32::from(stack.a_zero) - 128,
            _ => stack.a_zero.into(),
        };
        let (col, left, within) = (cols.start, cols.len(), cols.start - stack.first_col);
        let mut src = stack.sums.wrapping_add(within / panel * STACK_ROWS * panel + within % panel);
        // SAFETY: the columns' terms are padded to a whole panel, and the rows are the task's.
        unsafe {
            kernel!(V, {
                let count = if N == 1 { left } else { V::LANES };
                let mut columns = [out.columns::<V>(first_col + col, count); N];
                let mut terms = V::load_each::<N>(b.sums.start::<f32>().add(col), V::LANES);
                let zeros = V::load_each::<N>(b.zeros.start::<f32>().add(col), V::LANES);
                for v in 0..N {
                    columns[v] = out.columns::<V>(first_col + col + v * V::LANES, count);
                    terms[v] = terms[v].mul_i32(V::splat(f32::from_bits(a_zero as u32)));
                }
                for row in rows {
                    let mut sums = terms;
                    for v in 0..N {
                        let at = (v / 2 * STACK_ROWS * 2 + v % 2) * V::LANES;
                        sums[v] = sums[v].add_i32(V::load(src.add(at)));
                    }
                    if !centred {
                        let row_sum = V::broadcast(row_sums.add(row).cast());
                        for v in 0..N {
                            sums[v] = sums[v].add_i32(zeros[v].mul_i32(row_sum));
                        }
                    }
                    for v in 0..N {
                        let sum =
                            if columns[v].are_scaled() { sums[v].to_floats() } else { sums[v] };
                        columns[v].store(first_row.wrapping_add(row), sum);
                    }
                    src = src.wrapping_add(2 * V::LANES);
                }
            })
        }
        N * V::LANES
    }
}
