//! Attention, a block of keys at a time, with a running softmax.
//!
//! Scores are computed transposed, as `K * Q^T`, with a query in each lane. So the keys need no
//! packing, and the softmax no sums across lanes.

mod softmax;

use std::ops::Range;

use self::softmax::{Softmax, scale_row};
use crate::isa::dispatch;
use crate::job::{Split, product};
use crate::matrix::step;
use crate::pack::{Panels, pack_columns, pack_panel};
use crate::product::{Product, Right, Start};
use crate::vector::{MAX_PANEL, kernel};
use crate::{Isa, Job, Matrix, Tile, Width};

/// The most queries in a task.
const QUERIES: usize = 256;
/// The most keys in a block.
const KEYS: usize = 256;

/// A batch axis of [`Attention`], with each operand's stride in elements. Zero broadcasts.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct AttentionAxis {
    pub len: usize,
    pub q: isize,
    pub k: isize,
    pub v: isize,
    pub mask: isize,
    pub out: isize,
}

/// `out = softmax(scale * q * k^T + mask) * v`, for each item of a batch.
#[derive(Clone, Copy, Debug)]
pub struct AttentionOperands<'a> {
    /// If `k` and `v` do not move along the last axis, its items share their work.
    pub batch: &'a [AttentionAxis],
    /// The number of queries.
    pub s: usize,
    /// The number of keys.
    pub t: usize,
    pub d: usize,
    pub dv: usize,
    /// `[s, d]`
    pub q: Matrix,
    /// `[t, d]`
    pub k: Matrix,
    /// `[t, dv]`
    pub v: Matrix,
    /// `[s, t]`
    pub mask: Option<Matrix>,
    /// `[s, dv]`, with dense rows.
    pub out: *mut f32,
    pub out_row_stride: isize,
    pub scale: f32,
    /// Whether probabilities that are NaN, as in a row of only `-inf`, count as zero.
    pub zero_nan: bool,
    /// Whether those of a row of only `-inf` do, while other NaN stay.
    pub zero_masked: bool,
}

/// The job of attention. Its tiles count rows through `[batch.., s]`, whatever the strides.
#[derive(Debug)]
pub struct Attention<'a> {
    isa: Isa,
    /// The batch lacks `group`.
    operands: AttentionOperands<'a>,
    /// The axis along which keys and values are shared. Its queries are numbered as one run.
    group: AttentionAxis,
    items: usize,
    queries: Split,
    keys: Split,
}

// SAFETY: tasks only read the inputs, and write disjoint tiles.
unsafe impl Sync for Attention<'_> {}

/// The parts of the scratch memory.
struct Workspace {
    /// Panels of the queries, scaled and transposed.
    queries: *mut f32,
    /// For each query, the values weighted so far.
    weighted: *mut f32,

    /// Panels of a block of values.
    values: *mut f32,
    /// One panel, with a row for each key of the block; and the same of the mask.
    scores: *mut f32,
    mask: *mut f32,
    /// For each query, the greatest score so far and the sum of the weights.
    peaks: *mut f32,
    totals: *mut f32,
}

impl<'a> Attention<'a> {
    /// Plans the job for about `threads` threads.
    pub fn new(isa: Isa, mut operands: AttentionOperands<'a>, threads: usize) -> Attention<'a> {
        let isa = Isa::best(Some(isa));
        let mut group = AttentionAxis { len: 1, ..AttentionAxis::default() };
        if let [outer @ .., last @ AttentionAxis { k: 0, v: 0, .. }] = operands.batch {
            (operands.batch, group) = (outer, *last);
        }
        let items =
            operands.batch.iter().fold(operands.dv.min(1), |n, axis| axis.len.saturating_mul(n));
        let queries = Split::at_most(group.len.saturating_mul(operands.s), isa.panel(), QUERIES)
            .shared(isa.panel(), items, threads);
        Attention {
            isa,
            operands,
            group,
            items,
            queries,
            keys: Split::at_most(operands.t, 12, KEYS),
        }
    }

    /// The elements in each part of the [`Workspace`], all whole cache lines.
    fn workspace_sizes(&self) -> [usize; 7] {
        let AttentionOperands { d, dv, .. } = self.operands;
        let queries = self.queries.longest().next_multiple_of(MAX_PANEL);
        let scores = self.keys.longest() * MAX_PANEL;
        let values = scores.saturating_mul(dv.div_ceil(MAX_PANEL));
        [
            queries.saturating_mul(d),
            queries.saturating_mul(dv),
            values,
            scores,
            scores,
            queries,
            queries,
        ]
    }

    fn workspace(&self, scratch: *mut u8) -> Workspace {
        let mut next = scratch.cast::<f32>();
        let [queries, weighted, values, scores, mask, peaks, totals] =
            self.workspace_sizes().map(|size| {
                next = next.wrapping_add(size);
                next.wrapping_sub(size)
            });
        Workspace { queries, weighted, values, scores, mask, peaks, totals }
    }

    /// The operands of one item of the batch.
    fn item(&self, mut item: usize) -> AttentionOperands<'a> {
        let mut operands = self.operands;
        for axis in operands.batch.iter().rev() {
            let index = item % axis.len;
            item /= axis.len;
            operands.q.ptr = step(operands.q.ptr, index, axis.q);
            operands.k.ptr = step(operands.k.ptr, index, axis.k);
            operands.v.ptr = step(operands.v.ptr, index, axis.v);
            operands.out = step(operands.out, index, axis.out).cast_mut();
            if let Some(mask) = &mut operands.mask {
                mask.ptr = step(mask.ptr, index, axis.mask);
            }
        }
        operands
    }

    /// Where the rows of `queries` start, in a matrix with `group_stride` along the group.
    fn rows(
        &self,
        matrix: Matrix,
        group_stride: isize,
        queries: Range<usize>,
    ) -> impl Iterator<Item = *const f32> {
        let s = self.operands.s;
        let (mut member, mut row) = (queries.start / s, queries.start % s);
        queries.map(move |_| {
            let start = step(matrix.at(row, 0), member, group_stride);
            (member, row) = if row + 1 == s { (member + 1, 0) } else { (member, row + 1) };
            start
        })
    }

    /// Packs `len` elements from the row of each of `queries`, as the columns of the panel `dst`.
    unsafe fn pack_rows(
        &self,
        matrix: Matrix,
        group_stride: isize,
        queries: Range<usize>,
        len: usize,
        dst: *mut f32,
    ) {
        // Repeating a row up to a whole vector keeps the packing in vectors.
        let mut columns = [matrix.ptr; MAX_PANEL];
        let count = queries.len().next_multiple_of(self.isa.lanes());
        columns
            .iter_mut()
            .zip(self.rows(matrix, group_stride, queries))
            .for_each(|(to, row)| *to = row);
        // SAFETY: each column is a row of the matrix, and the caller vouches for `len`.
        unsafe { pack_columns(self.isa, &columns[..count], matrix.col_stride, len, dst) }
    }

    /// Brings the block `keys` into the running sums of `queries`.
    unsafe fn attend(
        &self,
        item: &AttentionOperands,
        queries: Range<usize>,
        keys: Range<usize>,
        space: &Workspace,
    ) {
        let AttentionOperands { d, dv, .. } = *item;
        let (isa, panel) = (self.isa, self.isa.panel());
        let (k, v) = (item.k.from(keys.start, 0), item.v.from(keys.start, 0));
        // SAFETY: all accesses are to these queries and keys, for which `space` is sized.
        unsafe {
            let values = if queries.len() <= panel {
                Right::Strided(v)
            } else {
                for col in (0..dv).step_by(panel) {
                    let dst = space.values.add(col * keys.len());
                    pack_panel(isa, v.from(0, col), keys.len(), panel.min(dv - col), dst);
                }
                Right::Panels(Panels::dense(space.values.cast(), Width::F32, keys.len(), panel))
            };
            for first in (0..queries.len()).step_by(panel) {
                let some = queries.start + first..queries.end.min(queries.start + first + panel);
                let lanes = some.len().next_multiple_of(isa.lanes());
                let scores = Product {
                    rows: keys.len(),
                    cols: lanes,
                    depth: d,
                    a: k,
                    b: Right::Panels(Panels::dense(
                        space.queries.add(first * d).cast(),
                        Width::F32,
                        d,
                        panel,
                    )),
                    c: space.scores,
                    c_stride: panel as isize,
                    start: Start::Zero,
                    bounds: None,
                    next: None,
                };
                scores.run(isa, space.values);
                if let Some(mask) = item.mask {
                    self.pack_rows(
                        mask.from(0, keys.start),
                        self.group.mask,
                        some.clone(),
                        keys.len(),
                        space.mask,
                    );
                }
                let weighted = space.weighted.add(first * dv);
                for lane in (0..lanes).step_by(isa.lanes()) {
                    let softmax = Softmax {
                        scores: space.scores.add(lane),
                        mask: item.mask.map(|_| space.mask.add(lane).cast_const()),
                        keys: keys.len(),
                        peak: space.peaks.add(first + lane),
                        total: space.totals.add(first + lane),
                        weighted: weighted.add(lane * dv),
                        weighted_rows: if keys.start == 0 { 0 } else { some.len() - lane },
                        dv,
                    };
                    dispatch!(isa, V => softmax.run::<V>());
                }
                let sums = Product {
                    rows: some.len(),
                    cols: dv,
                    depth: keys.len(),
                    a: Matrix::dense(space.scores, panel).transposed(),
                    b: values,
                    c: weighted,
                    c_stride: dv as isize,
                    start: if keys.start == 0 { Start::Zero } else { Start::Output },
                    bounds: None,
                    next: None,
                };
                sums.run(isa, space.values);
            }
        }
    }

    /// Writes the row of a query whose probabilities all count as zero. NaN in `v` still shows.
    unsafe fn write_ignored(item: &AttentionOperands, out: *mut f32) {
        for col in 0..item.dv {
            // SAFETY: these are elements of `v`, and of the output's row.
            unsafe {
                let terms = (0..item.t).map(|key| 0.0 * item.v.at(key, col).read_unaligned());
                out.add(col).write_unaligned(terms.fold(0.0, |sum, term| sum + term));
            }
        }
    }
}

impl Job for Attention<'_> {
    fn tasks(&self) -> usize {
        self.items.saturating_mul(self.queries.count)
    }

    fn scratch_bytes(&self) -> usize {
        self.workspace_sizes().into_iter().fold(0, usize::saturating_add).saturating_mul(4)
    }

    fn work(&self) -> usize {
        let AttentionOperands { s, t, d, dv, .. } = self.operands;
        // A vector of queries takes as long as one.
        let queries = self.group.len.saturating_mul(s).max(self.isa.lanes());
        product(&[self.items, queries, t, d.saturating_add(dv)])
    }

    unsafe fn run(&self, task: usize, scratch: *mut u8) -> Tile {
        let (index, queries) =
            (task / self.queries.count, self.queries.piece(task % self.queries.count));
        let (item, space, panel) = (self.item(index), self.workspace(scratch), self.isa.panel());
        let out = Matrix { ptr: item.out, row_stride: item.out_row_stride, col_stride: 1 };
        // SAFETY: the queries are this task's, and `space` is sized for the longest such run.
        unsafe {
            for first in queries.clone().step_by(panel) {
                let dst = space.queries.add((first - queries.start) * item.d);
                self.pack_rows(
                    item.q,
                    self.group.q,
                    first..queries.end.min(first + panel),
                    item.d,
                    dst,
                );
                dispatch!(self.isa, V => kernel!(V, scale_row::<V>(dst, item.scale, dst, item.d * panel)));
            }
            for i in 0..queries.len().next_multiple_of(panel) {
                (*space.peaks.add(i), *space.totals.add(i)) = (f32::MIN, 0.0);
            }
            for keys in self.keys.pieces() {
                self.attend(&item, queries.clone(), keys, &space);
            }
            for (i, out) in self.rows(out, self.group.out, queries.clone()).enumerate() {
                let total = *space.totals.add(i);
                let masked = total == 0.0 && (item.zero_nan || item.zero_masked);
                if item.t == 0 || masked || (item.zero_nan && total.is_nan()) {
                    Self::write_ignored(&item, out.cast_mut());
                } else {
                    let src = space.weighted.add(i * item.dv);
                    dispatch!(self.isa, V => kernel!(V, scale_row::<V>(src, 1.0 / total, out.cast_mut(), item.dv)));
                }
            }
        }
        Tile::new(index * self.group.len * item.s, queries, 0..item.dv)
    }
}
