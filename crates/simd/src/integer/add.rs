//! The sum of two quantized tensors, quantized again.

use super::{IntInput, Levels};
use crate::isa::dispatch;
use crate::job::{Split, product};
use crate::vector::{Vector, kernel};
use crate::{Isa, Job, Tile};

/// The job of the levels of `(a - a_zero) * a_factor + (b - b_zero) * b_factor`. All three are
/// dense matrices of one shape.
#[derive(Debug)]
pub struct IntAdd {
    isa: Isa,
    terms: [(IntInput, f32); 2],
    levels: Levels,
    out: *mut u8,
    rows: Split,
    cols: usize,
}

// SAFETY: tasks only read the inputs, and write disjoint tiles.
unsafe impl Sync for IntAdd {}

impl IntAdd {
    /// Plans the job for about `threads` threads.
    pub fn new(
        isa: Isa,
        terms: [(IntInput, f32); 2],
        levels: Levels,
        out: *mut u8,
        [rows, cols]: [usize; 2],
        threads: usize,
    ) -> IntAdd {
        let rows = Split::into_runs([rows, cols], threads);
        IntAdd { isa: Isa::best(Some(isa)), terms, levels, out, rows, cols }
    }

    unsafe fn add<V: Vector>(&self, start: usize, end: usize) {
        let (&IntAdd { terms, levels, out, .. }, whole) = (self, end - (end - start) % V::LANES);
        // SAFETY: the caller vouches for the instruction set, and no access passes `end`.
        unsafe {
            kernel!(V, {
                for at in (start..whole).step_by(V::LANES) {
                    levels.of(sum::<V>(terms, at, V::LANES)).store_bytes(out.add(at), V::LANES);
                }
                let rest = end - whole;
                levels.of(sum::<V>(terms, whole, rest)).store_bytes(out.add(whole), rest);
            })
        }
    }
}

#[inline(always)]
unsafe fn sum<V: Vector>(terms: [(IntInput, f32); 2], at: usize, count: usize) -> V {
    let [(a, a_factor), (b, b_factor)] = terms;
    // SAFETY: the caller vouches for the elements and the instruction set.
    unsafe {
        let left = a.centred::<V>(at, count).mul(V::splat(a_factor));
        left.add(b.centred::<V>(at, count).mul(V::splat(b_factor)))
    }
}

// SAFETY: the tiles are the pieces of the rows, and a task writes only its own.
unsafe impl Job for IntAdd {
    fn tasks(&self) -> usize {
        self.rows.count
    }

    fn scratch_bytes(&self) -> usize {
        0
    }

    fn work(&self) -> usize {
        product(&[self.rows.count, self.rows.longest(), self.cols, 4])
    }

    unsafe fn run(&self, task: usize, _scratch: *mut u8) -> Tile {
        let rows = self.rows.piece(task);
        // SAFETY: the caller's promise is the same.
        unsafe {
            dispatch!(self.isa, V => self.add::<V>(rows.start * self.cols, rows.end * self.cols))
        }
        Tile::new(0, rows, 0..self.cols)
    }
}
