//! Floats as 8-bit levels.

use super::Levels;
use crate::isa::dispatch;
use crate::job::{Split, product};
use crate::vector::{Vector, kernel};
use crate::{Isa, Job, Tile};

/// The job of the levels of `x / scale`, where a NaN gives 0. Both are dense matrices of one shape.
#[derive(Debug)]
pub struct Quantize {
    isa: Isa,
    x: *const f32,
    scale: f32,
    levels: Levels,
    out: *mut u8,
    rows: Split,
    cols: usize,
}

// SAFETY: tasks only read the input, and write disjoint tiles.
unsafe impl Sync for Quantize {}

impl Quantize {
    /// Plans the job for about `threads` threads.
    pub fn new(
        isa: Isa,
        (x, scale): (*const f32, f32),
        levels: Levels,
        out: *mut u8,
        [rows, cols]: [usize; 2],
        threads: usize,
    ) -> Quantize {
        let rows = Split::into_runs([rows, cols], threads);
        Quantize { isa: Isa::best(Some(isa)), x, scale, levels, out, rows, cols }
    }

    unsafe fn quantize<V: Vector>(&self, start: usize, end: usize) {
        let &Quantize { x, scale, levels, out, .. } = self;
        // SAFETY: the caller vouches for the instruction set, and no access passes `end`.
        unsafe {
            kernel!(V, {
                let (lowest, of_nan) = (V::splat(-1024.0), V::splat(-levels.zero as f32));
                for at in (start..end).step_by(V::LANES) {
                    let steps =
                        V::load_up_to(x.add(at), end - at).div(V::splat(scale)).at_least(lowest);
                    let steps = V::splat(f32::MIN).if_less(steps, steps, of_nan);
                    levels.of(steps).store_bytes(out.add(at), end - at);
                }
            })
        }
    }
}

// SAFETY: the tiles are the pieces of the rows, and a task writes only its own.
unsafe impl Job for Quantize {
    fn tasks(&self) -> usize {
        self.rows.count
    }

    fn scratch_bytes(&self) -> usize {
        0
    }

    fn work(&self) -> usize {
        product(&[self.rows.count, self.rows.longest(), self.cols, 8])
    }

    unsafe fn run(&self, task: usize, _scratch: *mut u8) -> Tile {
        let rows = self.rows.piece(task);
        // SAFETY: the caller's promise is the same.
        unsafe {
            dispatch!(self.isa, V => self.quantize::<V>(rows.start * self.cols, rows.end * self.cols))
        }
        Tile::new(0, rows, 0..self.cols)
    }
}
