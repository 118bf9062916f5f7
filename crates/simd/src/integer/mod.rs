//! Exact multiplication of 8-bit matrices.
//!
//! The kernel multiplies `u8` by `i8`; the other two types are shifted by 128 along with their zero
//! points. With `x` and `y` for those, `sum (a - x)(b - y) = sum (a - x) b - y sum (a - x)`.
//!
//! Sums of 16 bits take a third fewer instructions than those of 32. A block of the depth uses them
//! if the lengths of its `a - x` and its `b` prove, by Cauchy and Schwarz, that they will fit.

mod pack;
mod tile;

use std::ops::Range;

use crate::isa::dispatch;
use crate::job::{Grid, product};
use crate::vector::{Vector, kernel};
use crate::{Job, Tile};

pub use pack::{IntMatrix, PackedIntMatrix};
use tile::Stack;

/// The quads in a block. A quad is four steps of the depth, which share a 32-bit lane.
const QUADS: usize = 16;
const BLOCK: usize = 4 * QUADS;

/// The job of `out = (a - a_zero) * (b - b_zero)`, in `i32` that wraps.
#[derive(Debug)]
pub struct IntMatMul<'a> {
    a: *const u8,
    /// What makes `a` unsigned.
    flip: u8,
    /// The zero point after that.
    a_zero: u8,
    m: usize,
    b: &'a PackedIntMatrix,
    out: *mut i32,
    grid: Grid,
}

// SAFETY: tasks only read the inputs, and write disjoint tiles.
unsafe impl Sync for IntMatMul<'_> {}

/// An even number of rows of `a`, in scratch.
#[derive(Clone, Copy)]
struct Staged {
    /// Rows of whole blocks of `u8`, padded with the zero point.
    blocks: *mut [u8; BLOCK],
    /// For each two rows and block, the greatest squared length of what one 16-bit lane sums.
    lengths: *mut i32,
    /// For each row, `sum (a - x)`.
    sums: *mut i32,
}

impl<'a> IntMatMul<'a> {
    /// Plans the job for about `threads` threads. `a` is `[m, k]` and `out` is `[m, n]`, both dense.
    /// `a_zero` is a value of the type of `a`.
    pub fn new(
        a: *const u8,
        a_signed: bool,
        a_zero: i32,
        m: usize,
        b: &'a PackedIntMatrix,
        out: *mut i32,
        threads: usize,
    ) -> IntMatMul<'a> {
        let grid = Grid::for_product(1, [m, b.n], b.isa.panel(), threads);
        let flip = if a_signed { 128 } else { 0 };
        IntMatMul { a, flip, a_zero: a_zero as u8 ^ flip, m, b, out, grid }
    }

    unsafe fn stage<V: Vector>(&self, rows: Range<usize>, to: Staged) {
        let (k, blocks, flip, zero) = (self.b.k, self.b.blocks(), self.flip, self.a_zero);
        let (needs_lengths, needs_sums) = (!V::has_fused_dot(), !self.b.centred);
        // SAFETY: the rows are within `a`, and the caller has room for all that they give.
        unsafe {
            kernel!(
                V,
                for row in 0..rows.len().next_multiple_of(2) {
                    let dst = std::slice::from_raw_parts_mut(to.blocks.add(row * blocks), blocks);
                    let len = if row < rows.len() { k } else { 0 };
                    let (own, padding) = dst.as_flattened_mut().split_at_mut(len);
                    let src = self.a.wrapping_add((rows.start + row) * k);
                    own.iter_mut().enumerate().for_each(|(at, byte)| *byte = *src.add(at) ^ flip);
                    padding.fill(zero);
                    if needs_sums {
                        let terms = own.iter().map(|&byte| i32::from(byte) - i32::from(zero));
                        *to.sums.add(row) = terms.fold(0, i32::wrapping_add);
                    }
                    for (index, block) in dst.iter().enumerate().filter(|_| needs_lengths) {
                        let length = to.lengths.add(row / 2 * blocks + index);
                        let above = if row % 2 == 0 { 0 } else { *length };
                        *length = squared_length(block, zero).max(above);
                    }
                }
            )
        }
    }
}

/// Of the lower two or the upper two of each quad, whichever is greater.
#[inline(always)]
fn squared_length(block: &[u8; BLOCK], zero: u8) -> i32 {
    let (mut lower, mut upper) = (0i32, 0i32);
    for &quad in block.as_chunks().0 {
        let byte = |shift: u32| (i32::from_le_bytes(quad) >> shift & 255).wrapping_sub(zero.into());
        let square = |shift| byte(shift).wrapping_mul(byte(shift));
        lower = lower.wrapping_add(square(0)).wrapping_add(square(8));
        upper = upper.wrapping_add(square(16)).wrapping_add(square(24));
    }
    lower.max(upper)
}

// SAFETY: each task has its own tile of the grid, and writes just that.
unsafe impl Job for IntMatMul<'_> {
    fn tasks(&self) -> usize {
        self.grid.tasks()
    }

    fn scratch_bytes(&self) -> usize {
        let rows = self.grid.rows.longest().next_multiple_of(2);
        product(&[rows, self.b.blocks() + 1, BLOCK + 4]).saturating_add(64)
    }

    fn work(&self) -> usize {
        product(&[self.m, self.b.k, self.b.n])
    }

    unsafe fn run(&self, task: usize, scratch: *mut u8) -> Tile {
        let (_, rows, cols) = self.grid.task(task);
        let (b, panel) = (self.b, self.b.isa.panel());
        let count = rows.len().next_multiple_of(2) * b.blocks();
        // SAFETY: the scratch holds a note of which rows are staged, and then those.
        unsafe {
            let blocks = scratch.add(64).cast::<[u8; BLOCK]>();
            let lengths = blocks.add(count).cast::<i32>();
            let a = Staged { blocks, lengths, sums: lengths.add(count / 2) };
            if scratch.cast::<usize>().replace(rows.end) != rows.end {
                dispatch!(b.isa, V => self.stage::<V>(rows.clone(), a));
            }
            for first_col in cols.clone().step_by(panel) {
                let stack = Stack {
                    a,
                    a_zero: self.a_zero,
                    b,
                    rows: rows.len(),
                    first_col,
                    cols: panel.min(cols.end - first_col),
                    c: self.out.add(rows.start * b.n + first_col).cast(),
                };
                dispatch!(b.isa, V => match V::has_fused_dot() {
                    true => stack.run::<V, true>(),
                    false => stack.run::<V, false>(),
                });
            }
        }
        Tile::new(0, rows, cols)
    }
}
