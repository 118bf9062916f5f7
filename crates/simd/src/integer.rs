//! Exact multiplication of 8-bit matrices.
//!
//! The kernel multiplies `u8` by `i8`; the other two types are shifted by 128 along with their zero
//! points. With `x` and `y` for those, `sum (a - x)(b - y) = sum ab - x sum (b - y) - y sum a`.

use crate::buffer::{AllocError, Buffer};
use crate::isa::dispatch;
use crate::job::{Grid, product};
use crate::matrix::step;
use crate::vector::{MAX_PANEL, Vector, kernel, prefetch};
use crate::{Isa, Job, Tile};

/// The rows of a register tile.
const ROWS: usize = 4;

/// Where the elements of an 8-bit matrix lie.
#[derive(Clone, Copy, Debug)]
pub struct IntMatrix {
    pub ptr: *const u8,
    pub row_stride: isize,
    pub col_stride: isize,
    /// Whether the elements are `i8` rather than `u8`.
    pub signed: bool,
}

/// A constant right side of [`IntMatMul`], with its zero points.
#[derive(Debug)]
pub struct PackedIntMatrix {
    isa: Isa,
    k: usize,
    n: usize,
    /// Panels in which each 32-bit lane holds four rows of one column.
    panels: Buffer,
    /// For each column, as `i32`: its zero point, and its sum less the zero points. Both negated.
    zeros: Buffer,
    sums: Buffer,
    /// Whether every element is within -64..=64.
    small: bool,
    /// Whether every zero point is zero.
    centred: bool,
}

impl PackedIntMatrix {
    /// Packs the `k` by `n` matrix `b`. `zero_points` has one for each column, one for all, or
    /// none for zero.
    ///
    /// # Safety
    ///
    /// Every element of `b` is readable.
    pub unsafe fn new(
        isa: Isa,
        b: IntMatrix,
        k: usize,
        n: usize,
        zero_points: &[i32],
    ) -> Result<PackedIntMatrix, AllocError> {
        assert!(zero_points.len() <= 1 || zero_points.len() == n, "one zero point for each column");
        let isa = Isa::best(Some(isa));
        let (panel, quads) = (isa.panel(), k.div_ceil(4));
        let count = n.div_ceil(panel);
        let panels = Buffer::new(&[count, quads, panel, 4])?;
        let (zeros, sums) =
            (Buffer::zeroed(&[count, panel, 4])?, Buffer::zeroed(&[count, panel, 4])?);
        let flip = if b.signed { 0 } else { 128 };
        let (mut small, mut centred) = (true, true);
        for index in 0..count {
            let (first, cols) = (index * panel, panel.min(n - index * panel));
            let (mut totals, mut spread) = ([0i32; MAX_PANEL], [0u8; MAX_PANEL]);
            for quad in 0..quads {
                let mut rows = [[flip; MAX_PANEL]; 4];
                for (row, bytes) in (4 * quad..k).zip(&mut rows) {
                    let src = step(step(b.ptr, row, b.row_stride), first, b.col_stride);
                    // SAFETY: these are `cols` elements of a row of `b`.
                    unsafe {
                        if b.col_stride == 1 {
                            src.copy_to_nonoverlapping(bytes.as_mut_ptr(), cols);
                        } else {
                            (0..cols).for_each(|col| bytes[col] = *step(src, col, b.col_stride));
                        }
                    }
                }
                let mut lanes = [[0u8; 4]; MAX_PANEL];
                for col in 0..panel.min(MAX_PANEL) {
                    for row in 0..4 {
                        let byte = rows[row][col] ^ flip;
                        lanes[col][row] = byte;
                        totals[col] = totals[col].wrapping_add((byte as i8).into());
                        spread[col] = spread[col].max(byte.wrapping_add(64));
                    }
                }
                // SAFETY: this is one row of one panel of the buffer.
                unsafe {
                    panels
                        .start::<[u8; 4]>()
                        .add((index * quads + quad) * panel)
                        .copy_from_nonoverlapping(lanes.as_ptr(), panel)
                };
            }
            small &= spread.iter().all(|&most| most <= 128);
            for (col, total) in (first..first + cols).zip(totals) {
                let zero = zero_points.get(col).or(zero_points.first()).map_or(0, |&zero| zero);
                let zero = zero.wrapping_sub(flip.into());
                centred &= zero == 0;
                // SAFETY: both buffers have an element for each column.
                unsafe {
                    *zeros.start::<i32>().add(col) = zero.wrapping_neg();
                    *sums.start::<i32>().add(col) = zero.wrapping_mul(k as i32).wrapping_sub(total);
                }
            }
        }
        Ok(PackedIntMatrix { isa, k, n, panels, zeros, sums, small, centred })
    }

    /// The number of rows.
    pub fn k(&self) -> usize {
        self.k
    }

    /// The number of columns.
    pub fn n(&self) -> usize {
        self.n
    }

    /// The memory that it holds.
    pub fn bytes(&self) -> usize {
        self.panels.bytes() + self.zeros.bytes() + self.sums.bytes()
    }
}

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
    unsafe fn stage(&self, rows: std::ops::Range<usize>, dst: *mut u8, sums: *mut i32) {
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

    unsafe fn stack<V: Vector, const SMALL: bool>(&self, stack: &Stack) {
        let Stack { a, rows, quads, first_col, cols, c, .. } = *stack;
        let (b, panel) = (self.b, 2 * V::LANES);
        // SAFETY: `a` and the packed buffers are padded to whole tiles; stores stop at the edges.
        unsafe {
            kernel!(V, {
                let weights = b.panels.start::<f32>().add(first_col * quads);
                let (mut ahead, ahead_step) =
                    (weights.add(panel * quads), panel.div_ceil(rows.div_ceil(ROWS)));
                let a_zero = V::splat(f32::from_bits(stack.a_zero as u32));
                for first in (0..rows).step_by(ROWS) {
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
                    for quad in 0..quads {
                        prefetch(ahead);
                        ahead = ahead.wrapping_add(ahead_step);
                        let src = weights.add(quad * panel);
                        let weights = [V::load(src), V::load(src.add(V::LANES))];
                        for row in 0..ROWS {
                            let x = V::broadcast(a.add((first + row) * quads + quad));
                            for v in 0..2 {
                                let sum = sums[row][v];
                                sums[row][v] = if SMALL {
                                    sum.dot_small_bytes(x, weights[v])
                                } else {
                                    sum.dot_bytes(x, weights[v])
                                };
                            }
                        }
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
                dispatch!(self.b.isa, V => match self.b.small {
                    true => self.stack::<V, true>(&stack),
                    false => self.stack::<V, false>(&stack),
                });
            }
        }
        Tile::new(0, rows, cols)
    }
}
