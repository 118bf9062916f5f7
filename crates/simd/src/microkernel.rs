//! The register tile in which nearly all multiply-adds happen.
//!
//! Each output is one chain of multiply-adds in the order of the depth. So no bit depends on how
//! the rows, the columns or the depth are cut.

use crate::Matrix;

use crate::pack::Panels;
use crate::vector::{Vector, kernel, opaque, prefetch};
use crate::width::Stored;

/// The rows of a full register tile.
pub(crate) const TILE_ROWS: usize = 6;

/// The rows of a tile of one panel on AVX-512. Twelve are slower: their pointers do not fit the
/// general registers.
const TALL_ROWS: usize = 8;

/// The panels of the widest tile. With AVX-512's registers it has two, for the fewest loads in
/// each multiply-add: that is a seventh faster than the tall tile.
pub(crate) const fn tile_panels<V: Vector>() -> usize {
    if V::LANES > 8 { 2 } else { 1 }
}

const fn tile_rows<V: Vector>(vectors: usize) -> usize {
    if V::LANES > 8 && vectors == 2 { TALL_ROWS } else { TILE_ROWS }
}

/// The least and the greatest value to store, neither of them NaN. A NaN result stays one.
pub type Bounds = Option<[f32; 2]>;

#[inline(always)]
pub(crate) fn clamp<V: Vector>(x: V, bounds: Bounds) -> V {
    match bounds {
        Some([least, greatest]) => x.at_least(x.constant(least)).at_most(x.constant(greatest)),
        None => x,
    }
}

/// `c = start + a * b`, for a stack of register tiles.
#[derive(Clone, Copy)]
pub(crate) struct Stack {
    pub a: Matrix,
    pub b: Panels,
    pub c: *mut f32,
    pub c_stride: isize,
    /// Rows that are dense, or null for zeros.
    pub start: *const f32,
    pub start_stride: isize,
    pub depth: usize,
    pub bounds: Bounds,
    /// The columns of `c` in the last vector. Those of `b` are all read.
    pub last_lanes: usize,
    pub ahead: Ahead,
}

/// What to prefetch while multiplying.
#[derive(Clone, Copy)]
pub(crate) struct Ahead {
    ptr: *const u8,
    /// The bytes between prefetches.
    step: usize,
    panel_stride: isize,
}

impl Ahead {
    /// Stays at what is in the cache anyway.
    #[inline(always)]
    pub fn idle(ptr: *const u8) -> Ahead {
        Ahead { ptr, step: 0, panel_stride: 0 }
    }

    /// Spreads the prefetching of `next` over the tiles of `rows` by `cols`.
    #[inline(always)]
    pub fn of<V: Vector>(next: Panels, rows: usize, cols: usize) -> Ahead {
        let vectors = cols.div_ceil(V::LANES);
        let prefetches = prefetches::<V>(vectors) * rows.div_ceil(tile_rows::<V>(vectors));
        let step = (4 * next.row_stride as usize).div_ceil(prefetches);
        Ahead { ptr: next.ptr, step, panel_stride: next.panel_stride }
    }

    /// The share of four steps of the depth.
    #[inline(always)]
    fn fetch<V: Vector>(&mut self, vectors: usize) {
        for _ in 0..prefetches::<V>(vectors) {
            prefetch(self.ptr);
            if vectors == 4 {
                prefetch(self.ptr.wrapping_offset(self.panel_stride));
            }
            self.ptr = self.ptr.wrapping_add(self.step);
        }
    }
}

impl Stack {
    /// Does `rows` rows of `VECTORS` vectors, in tiles of about equal height.
    ///
    /// # Safety
    ///
    /// The CPU has `V`, `b` is stored as `W`, and all that the fields describe is valid.
    #[inline(always)]
    pub unsafe fn rows<V: Vector, W: Stored, const VECTORS: usize>(&mut self, mut rows: usize) {
        // A tile of under four rows waits on its own sums, so borrow from the last full one.
        if const { tile_rows::<V>(VECTORS) == TALL_ROWS } {
            let borrowed = usize::from(matches!(rows % TALL_ROWS, 1..=3));
            if let tall @ 1.. = (rows / TALL_ROWS).saturating_sub(borrowed) {
                // SAFETY: these are the first of `rows`.
                unsafe { self.tiles::<V, W, TALL_ROWS, VECTORS>(tall) };
                rows -= tall * TALL_ROWS;
            }
        }
        let (full, rest) = match (rows / TILE_ROWS, rows % TILE_ROWS) {
            (full @ 1.., rest @ 1..=3) => (full - 1, [(rest + 7) / 2, (rest + 6) / 2]),
            (full, rest) => (full, [rest, 0]),
        };
        // SAFETY: the tiles add up to `rows`.
        unsafe {
            if full > 0 {
                self.tiles::<V, W, TILE_ROWS, VECTORS>(full);
            }
            for rows in rest {
                match rows {
                    0 => {}
                    1 => self.tiles::<V, W, 1, VECTORS>(1),
                    2 => self.tiles::<V, W, 2, VECTORS>(1),
                    3 => self.tiles::<V, W, 3, VECTORS>(1),
                    4 => self.tiles::<V, W, 4, VECTORS>(1),
                    _ => self.tiles::<V, W, 5, VECTORS>(1),
                }
            }
        }
    }

    /// Does `count` tiles, and moves down past them. Unsafe as [`Stack::rows`].
    pub unsafe fn tiles<V: Vector, W: Stored, const ROWS: usize, const VECTORS: usize>(
        &mut self,
        count: usize,
    ) {
        let dense = self.b.row_stride == dense_row::<V, W>();
        // SAFETY: the caller vouches for these rows.
        unsafe {
            // Strides that are constants save a tenth of the instructions in the tiles that matter.
            if const { (ROWS >= 4 && VECTORS >= 2) || VECTORS == 8 }
                && dense
                && self.a.col_stride == 1
            {
                kernel!(
                    V,
                    self.descend::<V, W, ROWS, VECTORS>(
                        count,
                        Some([self.a.row_stride, 1, dense_row::<V, W>()])
                    )
                )
            } else if const { ROWS >= 4 && matches!(VECTORS, 2 | 4) && W::BYTES == 4 }
                && dense
                && [self.a.row_stride, self.a.col_stride] == [1, 2 * V::LANES as isize]
            {
                kernel!(
                    V,
                    self.descend::<V, W, ROWS, VECTORS>(
                        count,
                        Some([1, 2 * V::LANES as isize, dense_row::<V, W>()])
                    )
                )
            } else {
                kernel!(V, self.descend::<V, W, ROWS, VECTORS>(count, None))
            }
        }
    }

    /// [`Stack::tiles`]. `fixed` has the two strides of `a` and the row stride of `b`, of which
    /// the last two are constants.
    #[inline(always)]
    unsafe fn descend<V: Vector, W: Stored, const ROWS: usize, const VECTORS: usize>(
        &mut self,
        count: usize,
        fixed: Option<[isize; 3]>,
    ) {
        let mut stack = *self;
        for _ in 0..count {
            // SAFETY: the caller vouches for these rows.
            unsafe { stack.tile::<V, W, ROWS, VECTORS>(fixed) };
        }
        (self.a.ptr, self.c, self.start, self.ahead) =
            (stack.a.ptr, stack.c, stack.start, stack.ahead);
    }

    #[inline(always)]
    unsafe fn tile<V: Vector, W: Stored, const ROWS: usize, const VECTORS: usize>(
        &mut self,
        fixed: Option<[isize; 3]>,
    ) {
        let [row_stride, col_stride, b_stride] =
            fixed.unwrap_or([self.a.row_stride, self.a.col_stride, self.b.row_stride]);
        // SAFETY: every access is to the tile's rows, its columns and `depth`.
        unsafe {
            let mut sums = [[V::splat(0.0); VECTORS]; ROWS];
            if !self.start.is_null() {
                for row in &mut sums {
                    for v in 0..VECTORS {
                        row[v] = V::load_up_to(
                            self.start.add(v * V::LANES),
                            self.lanes::<V>(v, VECTORS),
                        );
                    }
                    self.start = self.start.wrapping_offset(self.start_stride);
                }
            }
            let mut rows = [self.a.ptr; ROWS];
            for row in &mut rows {
                (*row, self.a.ptr) = (self.a.ptr, self.a.ptr.wrapping_offset(row_stride));
            }
            let (mut at, mut b) = (0, Panels { row_stride: b_stride, ..self.b });
            let mut ahead = self.ahead;
            for _ in 0..self.depth / 4 {
                if VECTORS <= 3 || ROWS > 2 {
                    ahead.fetch::<V>(VECTORS);
                }
                for step in 0..4 {
                    accumulate::<V, W, ROWS, VECTORS>(&mut sums, &rows, at, b);
                    (at, b) = (at.wrapping_add(col_stride), b.from(1, 0));
                    if step == 3 || fixed.is_none() {
                        at = opaque(at as usize) as isize;
                    }
                }
            }
            for _ in 0..self.depth % 4 {
                accumulate::<V, W, ROWS, VECTORS>(&mut sums, &rows, at, b);
                (at, b) = (at.wrapping_add(col_stride), b.from(1, 0));
            }
            self.ahead = ahead;
            if self.bounds.is_some() {
                for sum in sums.as_flattened_mut() {
                    *sum = clamp(*sum, self.bounds);
                }
            }
            for row in sums {
                for v in 0..VECTORS {
                    row[v]
                        .canonical()
                        .store_up_to(self.c.add(v * V::LANES), self.lanes::<V>(v, VECTORS));
                }
                self.c = self.c.wrapping_offset(self.c_stride);
            }
        }
    }

    #[inline(always)]
    fn lanes<V: Vector>(&self, vector: usize, vectors: usize) -> usize {
        if vector + 1 == vectors { self.last_lanes } else { V::LANES }
    }
}

/// The prefetches of each panel in four steps of the depth: enough for a few tiles to touch each
/// of its lines.
const fn prefetches<V: Vector>(vectors: usize) -> usize {
    if V::LANES > 8 && vectors < 4 { 4 } else { 2 }
}

/// The bytes in a row of a dense panel.
const fn dense_row<V: Vector, W: Stored>() -> isize {
    (2 * V::LANES * W::BYTES) as isize
}

/// Adds element `at` of each of `rows` times the first row of `b`.
#[inline(always)]
unsafe fn accumulate<V: Vector, W: Stored, const ROWS: usize, const VECTORS: usize>(
    sums: &mut [[V; VECTORS]; ROWS],
    rows: &[*const f32; ROWS],
    at: isize,
    b: Panels,
) {
    // SAFETY: the caller vouches for that column and that row.
    unsafe {
        let mut weights = [V::splat(0.0); VECTORS];
        for v in 0..VECTORS {
            weights[v] = W::load(b.from(0, v / 2).ptr)[v % 2];
        }
        for row in 0..ROWS {
            let x = V::broadcast(rows[row].offset(at));
            for v in 0..VECTORS {
                sums[row][v] = x.mul_add(weights[v], sums[row][v]);
            }
        }
    }
}

/// How many dot products [`dots`] takes at once.
pub(crate) const DOTS: usize = 8;

/// The dot products of `x` with each of `rows`, all dense and `len` long.
pub(crate) unsafe fn dots<V: Vector>(
    x: *const f32,
    rows: &[*const f32; DOTS],
    len: usize,
) -> [f32; DOTS] {
    // SAFETY: no load passes `len`, and the caller vouches for the instruction set.
    unsafe {
        kernel!(V, {
            let mut sums = [V::splat(0.0); DOTS];
            for at in (0..len).step_by(V::LANES) {
                let x = V::load_up_to(x.add(at), len - at);
                for i in 0..DOTS {
                    sums[i] = x.mul_add(V::load_up_to(rows[i].add(at), len - at), sums[i]);
                }
            }
            let mut dots = [0.0; DOTS];
            for i in 0..DOTS {
                dots[i] = sums[i].sum();
            }
            dots
        })
    }
}
