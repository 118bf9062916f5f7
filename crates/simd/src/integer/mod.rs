//! Exact multiplication of 8-bit matrices.
//!
//! The kernel multiplies `u8` by `i8`; the other two types are shifted by 128 along with their zero
//! points. With `x` and `y` for those, `sum (a - x)(b - y) = sum ab - x sum (b - y) - y sum a`.

mod pack;

use std::ops::Range;

use crate::isa::dispatch;
use crate::job::{Grid, product};
use crate::vector::{Vector, kernel, opaque, prefetch};
use crate::{Job, Tile};

use pack::Steps;
pub use pack::{IntMatrix, PackedIntMatrix};

/// The rows of a register tile. A fused dot product needs fewer registers, and takes twice as many.
const ROWS: usize = 4;

/// The job of `out = (a - a_zero) * (b - b_zero)`, in `i32` that wraps.
#[derive(Debug)]
pub struct IntMatMul<'a> {
    a: *const u8,
    a_signed: bool,
    a_zero: i32,
    m: usize,
    b: &'a PackedIntMatrix,
    out: *mut i32,
    grid: Grid,
}

// SAFETY: tasks only read the inputs, and write disjoint tiles.
unsafe impl Sync for IntMatMul<'_> {}

/// A stack of register tiles over one panel. Integers travel as the bits of `f32`.
struct Stack {
    /// Rows of `quads` lanes, up to a whole number of tiles.
    a: *const f32,
    a_zero: i32,
    row_sums: *const f32,
    rows: usize,
    quads: usize,
    first_col: usize,
    cols: usize,
    c: *mut f32,
}

impl<'a> IntMatMul<'a> {
    /// Plans the job for about `threads` threads. `a` is `[m, k]` and `out` is `[m, n]`, both dense.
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
        IntMatMul { a, a_signed, a_zero, m, b, out, grid }
    }

    /// Copies `rows` to `dst` as `u8`, padded with zeros to whole lanes and tiles, and sums them.
    unsafe fn stage(&self, rows: Range<usize>, dst: *mut u8, sums: *mut i32) {
        let (k, stride) = (self.b.k, self.b.k.next_multiple_of(4));
        let flip = if self.a_signed { 128 } else { 0 };
        // SAFETY: the rows are within `a`, and the caller has room for them and their sums.
        unsafe {
            dst.write_bytes(0, rows.len().next_multiple_of(ROWS) * stride);
            sums.write_bytes(0, rows.len().next_multiple_of(ROWS));
            for (i, row) in rows.enumerate().filter(|_| k > 0) {
                let src = std::slice::from_raw_parts(self.a.add(row * k), k);
                let dst = std::slice::from_raw_parts_mut(dst.add(i * stride), k);
                dst.iter_mut().zip(src).for_each(|(to, from)| *to = from ^ flip);
                if !self.b.centred {
                    *sums.add(i) =
                        dst.iter().fold(0i32, |sum, &byte| sum.wrapping_add(byte.into()));
                }
            }
        }
    }

    /// Computes the rows `part` of the stack.
    unsafe fn tiles<V: Vector, const ROWS: usize, const FUSED: bool>(
        &self,
        stack: &Stack,
        part: Range<usize>,
    ) {
        let Stack { a, rows, quads, first_col, cols, c, .. } = *stack;
        let (b, panel) = (self.b, 2 * V::LANES);
        // SAFETY: `a` and the packed buffers are padded to whole tiles; stores stop at the edges.
        unsafe {
            kernel!(V, {
                let weights = b.panels.start::<f32>().add(first_col * quads);
                let (mut ahead, ahead_step) =
                    (weights.add(panel * quads), (2 * panel).div_ceil(rows.div_ceil(ROWS)));
                let steps = if FUSED { Steps::default() } else { b.steps(first_col / panel) };
                let a_zero = V::splat(f32::from_bits(stack.a_zero as u32));
                for first in part.step_by(ROWS) {
                    let mut sums = [[a_zero; 2]; ROWS];
                    for v in 0..2 {
                        let col = first_col + v * V::LANES;
                        let start = V::load(b.sums.start::<f32>().add(col)).mul_i32(a_zero);
                        for row in 0..ROWS {
                            sums[row][v] = start;
                            if !b.centred {
                                let zeros = V::load(b.zeros.start::<f32>().add(col));
                                let sum = V::broadcast(stack.row_sums.add(first + row));
                                sums[row][v] = start.add_i32(zeros.mul_i32(sum));
                            }
                        }
                    }
                    let mut tile = [a; ROWS];
                    for row in 0..ROWS {
                        tile[row] = a.add((first + row) * quads);
                    }
                    for quad in (0..quads).filter(|_| FUSED) {
                        prefetch(ahead);
                        ahead = ahead.wrapping_add(ahead_step.div_ceil(2));
                        let weights = V::load_each::<2>(weights.add(quad * panel), V::LANES);
                        for row in 0..ROWS {
                            let x = V::broadcast(tile[row].add(quad));
                            for v in 0..2 {
                                sums[row][v] = sums[row][v].fused_dot(x, weights[v]);
                            }
                        }
                    }
                    for &quad in steps.doubles {
                        prefetch(ahead);
                        ahead = ahead.wrapping_add(ahead_step);
                        accumulate::<V, ROWS, 2, true>(&mut sums, &tile, weights, quad);
                    }
                    for &quad in steps.singles {
                        accumulate::<V, ROWS, 1, true>(&mut sums, &tile, weights, quad);
                    }
                    for &quad in steps.wide {
                        accumulate::<V, ROWS, 1, false>(&mut sums, &tile, weights, quad);
                    }
                    for row in 0..ROWS {
                        for v in 0..2 {
                            let at = v * V::LANES;
                            if first + row < rows && at < cols {
                                sums[row][v]
                                    .store_up_to(c.add((first + row) * b.n + at), cols - at);
                            }
                        }
                    }
                }
            })
        }
    }
}

/// Adds the products of `N` quads from `first`. They are `SMALL` if their sums fit 16 bits.
#[inline(always)]
unsafe fn accumulate<V: Vector, const ROWS: usize, const N: usize, const SMALL: bool>(
    sums: &mut [[V; 2]; ROWS],
    rows: &[*const f32; ROWS],
    panel: *const f32,
    first: u32,
) {
    let first = opaque(first as usize);
    // SAFETY: the caller vouches for these quads of the rows and the panel.
    unsafe {
        let src = panel.add(first * 2 * V::LANES);
        let weights: [[V; N]; 2] =
            [V::load_each(src, 2 * V::LANES), V::load_each(src.add(V::LANES), 2 * V::LANES)];
        for row in 0..ROWS {
            let mut x = weights[0];
            for i in 0..N {
                x[i] = V::broadcast(rows[row].add(first + i));
            }
            for v in 0..2 {
                let sum = sums[row][v];
                sums[row][v] = if SMALL {
                    sum.dot_small_bytes(x, weights[v])
                } else {
                    sum.dot_bytes(x[0], weights[v][0])
                };
            }
        }
    }
}

impl Job for IntMatMul<'_> {
    fn tasks(&self) -> usize {
        self.grid.tasks()
    }

    fn scratch_bytes(&self) -> usize {
        let rows = self.grid.rows.longest().next_multiple_of(ROWS);
        product(&[rows, self.b.k.div_ceil(4) + 1, 4]).saturating_add(64)
    }

    fn work(&self) -> usize {
        product(&[self.m, self.b.k, self.b.n])
    }

    unsafe fn run(&self, task: usize, scratch: *mut u8) -> Tile {
        let (_, rows, cols) = self.grid.task(task);
        let (panel, quads) = (self.b.isa.panel(), self.b.k.div_ceil(4));
        // SAFETY: the scratch holds a note of the rows staged, their sums and the rows themselves.
        unsafe {
            let (staged_end, row_sums) = (scratch.cast::<usize>(), scratch.add(64).cast::<f32>());
            let a = row_sums.add(rows.len().next_multiple_of(ROWS));
            if staged_end.replace(rows.end) != rows.end {
                self.stage(rows.clone(), a.cast(), row_sums.cast());
            }
            for first_col in cols.clone().step_by(panel) {
                let stack = Stack {
                    a,
                    a_zero: self.a_zero.wrapping_add(if self.a_signed { 128 } else { 0 }),
                    row_sums,
                    rows: rows.len(),
                    quads,
                    first_col,
                    cols: panel.min(cols.end - first_col),
                    c: self.out.add(rows.start * self.b.n + first_col).cast(),
                };
                dispatch!(self.b.isa, V => if V::has_fused_dot() {
                    let tall = stack.rows - stack.rows % (2 * ROWS);
                    self.tiles::<V, { 2 * ROWS }, true>(&stack, 0..tall);
                    self.tiles::<V, ROWS, true>(&stack, tall..stack.rows);
                } else {
                    self.tiles::<V, ROWS, false>(&stack, 0..stack.rows);
                });
            }
        }
        Tile::new(0, rows, cols)
    }
}
