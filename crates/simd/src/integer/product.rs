//! One task of an integer product: stage its rows, multiply them, and finish the sums.

use std::ops::Range;

use super::pack::Multiplier;
use super::stage::{Rows, Staged};
use super::tile::Stack;
use super::{IntInput, IntOutput, PackedIntMatrix};
use crate::isa::dispatch;
use crate::job::Grid;
use crate::vector::{MAX_PANEL, Vector, kernel};

/// The rows whose sums are in the first-level cache at once. Every band divides it.
const STACK_ROWS: usize = 96;

/// The scratch starts with a note of which rows are staged, and then has a stack's sums.
const SUMS_AT: usize = 64;
const STAGED_AT: usize = SUMS_AT + STACK_ROWS * MAX_PANEL * size_of::<i32>();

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
            for col in cols.clone().step_by(b.isa.panel()) {
                for first in (0..rows.len()).step_by(STACK_ROWS) {
                    let stack = Stack {
                        a: staged,
                        a_zero: self.a.unsigned_zero(),
                        b,
                        rows: first..rows.len().min(first + STACK_ROWS),
                        all_rows: rows.len(),
                        first_col: col,
                        sums: scratch.add(SUMS_AT).cast(),
                    };
                    dispatch!(b.isa, V => {
                        match b.multiplier {
                            #[cfg(target_arch = "x86_64")]
                            Multiplier::Tiles => super::amx::multiply(&stack),
                            Multiplier::Pairs => stack.run::<V, false>(),
                            _ => stack.run::<V, true>(),
                        }
                        self.finish::<V>(&stack, rows.start, col..cols.end.min(col + 2 * V::LANES))
                    });
                }
            }
        }
    }

    /// Adds the terms of the zero points to a stack's sums, and writes them out.
    unsafe fn finish<V: Vector>(&self, stack: &Stack, first_row: usize, cols: Range<usize>) {
        let (&Product { b, out, first_col, .. }, centred) = (self, self.b.centred);
        let (rows, row_sums, sums) = (stack.rows.clone(), stack.a.sums, stack.sums);
        let a_zero = match b.multiplier {
            // Each block has taken off its own.
            Multiplier::Pairs => 0,
            Multiplier::Dots if V::SIGNED_DOT => i32::from(stack.a_zero) - 128,
            _ => stack.a_zero.into(),
        };
        // SAFETY: the columns' terms are padded to a whole panel, and the rows are the task's.
        unsafe {
            kernel!(
                V,
                for col in cols.clone().step_by(V::LANES) {
                    let columns = out.columns::<V>(first_col + col, cols.end - col);
                    let totals = V::load(b.sums.start::<f32>().add(col));
                    let term = totals.mul_i32(V::splat(f32::from_bits(a_zero as u32)));
                    let zeros = V::load(b.zeros.start::<f32>().add(col));
                    let mut src = sums.add(col - cols.start);
                    for row in rows.clone() {
                        let mut sum = V::load(src).add_i32(term);
                        if !centred {
                            sum =
                                sum.add_i32(zeros.mul_i32(V::broadcast(row_sums.add(row).cast())));
                        }
                        let sum = if columns.are_scaled() { sum.to_floats() } else { sum };
                        columns.store(first_row.wrapping_add(row), sum);
                        src = src.wrapping_add(2 * V::LANES);
                    }
                }
            )
        }
    }
}
