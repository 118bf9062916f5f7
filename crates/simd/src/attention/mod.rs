//! Attention, a block of keys at a time.
//!
//! Scores are computed transposed, as `K * Q^T`, with a query in each lane. So the keys need no
//! packing, and the softmax no sums across lanes.
//!
//! Blocks start at fixed positions and merge pairwise, so the error grows with the logarithm of
//! the number of keys. A hidden key adds an exact zero, and can be skipped. A query's bits therefore
//! depend neither on the other queries nor on how many hidden keys follow its own.

mod exact;
mod softmax;
mod spans;

use std::ops::Range;

use self::exact::Query;
use self::softmax::{Partial, STRIDE, Softmax, scale_row};
use self::spans::hull;
use crate::isa::dispatch;
use crate::job::{Split, product};
use crate::matrix::step;
use crate::pack::{Panels, pack_columns, pack_panel};
use crate::product::{Product, Right, Start};
use crate::vector::MAX_PANEL;
use crate::{Isa, Job, Matrix, Tile, Width};

/// The most queries in a task.
const QUERIES: usize = 256;
/// The keys in a block.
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
    pub spans: isize,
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
    /// `[s, 2]` of `i32`: the first key that each query sees, and the one after its last. The others
    /// have no effect, whatever they hold. A query that sees none gives zeros.
    pub spans: Option<Matrix>,
    /// `[s, dv]`, with dense rows.
    pub out: *mut f32,
    pub out_row_stride: isize,
    pub scale: f32,
    /// Makes each scaled score `cap * tanh(score / cap)`, before the mask is added.
    pub softcap: Option<f32>,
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
}

// SAFETY: tasks only read the inputs, and write disjoint tiles.
unsafe impl Sync for Attention<'_> {}

/// The parts of the scratch memory.
struct Workspace {
    /// Panels of the queries, scaled and transposed.
    queries: *mut f32,
    /// Panels of a block of values.
    values: *mut f32,
    /// One panel, with a row for each key of the block; and the same of the mask.
    scores: *mut f32,
    mask: *mut f32,
    /// A stack of [`Partial`]s that wait to be merged, each for fewer blocks than the one before.
    partials: Partial,
    /// The queries that each of them has room for.
    room: usize,
    spans: *mut Range<usize>,
}

impl Workspace {
    fn partial(&self, level: usize) -> Partial {
        self.partials.from(level * self.room)
    }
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
        Attention { isa, operands, group, items, queries }
    }

    /// The queries that the [`Workspace`] has room for.
    fn room(&self) -> usize {
        self.queries.longest().next_multiple_of(MAX_PANEL)
    }

    /// The elements in each part of the [`Workspace`], all whole cache lines.
    fn workspace_sizes(&self) -> [usize; 8] {
        let AttentionOperands { t, d, dv, .. } = self.operands;
        let scores = t.min(KEYS).next_multiple_of(STRIDE) * MAX_PANEL;
        let values = scores.saturating_mul(dv.div_ceil(MAX_PANEL));
        let levels = t.div_ceil(KEYS).max(1).ilog2() as usize + 1;
        let (queries, rows) = (self.room(), levels * self.room());
        let spans = queries * size_of::<Range<usize>>() / size_of::<f32>();
        [
            queries.saturating_mul(d),
            values,
            scores,
            scores,
            rows,
            rows,
            rows.saturating_mul(dv),
            spans,
        ]
    }

    fn workspace(&self, scratch: *mut u8) -> Workspace {
        let mut next = scratch.cast::<f32>();
        let [queries, values, scores, mask, peaks, totals, weighted, spans] =
            self.workspace_sizes().map(|size| {
                next = next.wrapping_add(size);
                next.wrapping_sub(size)
            });
        let partials = Partial { peaks, totals, weighted, dv: self.operands.dv };
        Workspace {
            queries,
            values,
            scores,
            mask,
            partials,
            room: self.room(),
            spans: spans.cast(),
        }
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
            if let Some(spans) = &mut operands.spans {
                spans.ptr = step(spans.ptr, index, axis.spans);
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

    /// Fills `partial` with the attention of `queries` over one block of keys.
    unsafe fn attend_to_block(
        &self,
        item: &AttentionOperands,
        queries: Range<usize>,
        spans: &[Range<usize>],
        block: usize,
        partial: Partial,
        space: &Workspace,
    ) {
        let AttentionOperands { d, dv, .. } = *item;
        let (isa, panel) = (self.isa, self.isa.panel());
        let seen_by = |spans: &[Range<usize>]| {
            let Range { start, end } = hull(spans);
            (start - start % STRIDE).max(block * KEYS)..end.min((block + 1) * KEYS)
        };
        let all = seen_by(spans);
        // SAFETY: all accesses are to these queries and keys, for which `space` is sized.
        unsafe {
            let packed = (queries.len() > panel).then(|| {
                for col in (0..dv).step_by(panel) {
                    let (src, dst) =
                        (item.v.from(all.start, col), space.values.add(col * all.len()));
                    pack_panel(isa, src, all.len(), panel.min(dv - col), dst);
                }
                Panels::dense(space.values.cast(), Width::F32, all.len(), panel)
            });
            for (first, spans) in (0..).step_by(panel).zip(spans.chunks(panel)) {
                let (keys, partial) = (seen_by(spans), partial.from(first));
                if keys.is_empty() {
                    partial.clear(spans.len());
                    continue;
                }
                let lanes = spans.len().next_multiple_of(isa.lanes());
                let scaled =
                    Panels::dense(space.queries.add(first * d).cast(), Width::F32, d, panel);
                let scores = Product {
                    rows: keys.len(),
                    cols: lanes,
                    depth: d,
                    a: item.k.from(keys.start, 0),
                    b: Right::Panels(scaled),
                    c: space.scores,
                    c_stride: panel as isize,
                    start: Start::Zero,
                    bounds: None,
                    next: None,
                };
                scores.run(isa, space.values);
                if let Some(mask) = item.mask {
                    let some = queries.start + first..queries.start + first + spans.len();
                    let mask = mask.from(0, keys.start);
                    self.pack_rows(mask, self.group.mask, some, keys.len(), space.mask);
                }
                for lane in (0..lanes).step_by(isa.lanes()) {
                    let softmax = Softmax {
                        scores: space.scores.add(lane),
                        mask: item.mask.map(|_| space.mask.add(lane).cast_const()),
                        softcap: item.softcap,
                        keys: keys.clone(),
                        spans: &spans[lane..],
                        partial: partial.from(lane),
                    };
                    dispatch!(isa, V => softmax.run::<V>());
                }
                let sums = Product {
                    rows: spans.len(),
                    cols: dv,
                    depth: keys.len(),
                    a: Matrix::dense(space.scores, panel).transposed(),
                    b: match packed {
                        Some(values) => Right::Panels(values.from(keys.start - all.start, 0)),
                        None => Right::Strided(item.v.from(keys.start, 0)),
                    },
                    c: partial.weighted,
                    c_stride: dv as isize,
                    start: Start::Zero,
                    bounds: None,
                    next: None,
                };
                sums.run(isa, space.values);
            }
        }
    }

    /// Writes the results of `queries`, and tells whether they are all finite.
    unsafe fn attend(
        &self,
        item: &AttentionOperands,
        queries: Range<usize>,
        space: &Workspace,
    ) -> bool {
        let (isa, panel, count) = (self.isa, self.isa.panel(), queries.len());
        // SAFETY: the queries are of one task, and `space` is sized for the longest such run.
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
                dispatch!(isa, V => scale_row::<V>(dst, item.scale, dst, item.d * panel));
            }
            let spans = std::slice::from_raw_parts_mut(space.spans, count);
            self.find_spans(item, queries.clone(), Matrix::dense(space.queries, item.d), spans);

            let blocks = hull(spans).end.div_ceil(KEYS).max(1);
            for block in 0..blocks {
                // As in counting: there is a partial for each bit that is set, and carries merge.
                let top = block.count_ones() as usize;
                self.attend_to_block(
                    item,
                    queries.clone(),
                    spans,
                    block,
                    space.partial(top),
                    space,
                );
                let merges = if block + 1 == blocks { top } else { block.trailing_ones() as usize };
                for level in (top - merges..top).rev() {
                    dispatch!(isa, V => space.partial(level).merge::<V>(space.partial(level + 1), count));
                }
            }

            let mut finite = true;
            for (i, out) in self.rows(item.out(), self.group.out, queries).enumerate() {
                let Partial { totals, weighted, .. } = space.partials.from(i);
                let ignored = item.zero_nan || item.zero_masked || spans[i].is_empty();
                let factor = if ignored && *totals == 0.0 { 1.0 } else { 1.0 / *totals };
                finite &=
                    dispatch!(isa, V => scale_row::<V>(weighted, factor, out.cast_mut(), item.dv));
            }
            finite
        }
    }

    /// Puts right the results of a query, if some are not finite.
    unsafe fn mend(&self, item: &AttentionOperands, query: usize, space: &Workspace) {
        let s = item.s;
        let row = |matrix: Matrix, stride| step(matrix.at(query % s, 0), query / s, stride);
        let out = row(item.out(), self.group.out).cast_mut();
        // SAFETY: these are the query's rows, and the partials have room for 32 rows of `dv`.
        unsafe {
            // Alone, it reads no value that only its neighbours see.
            if (0..item.dv).all(|col| out.add(col).read_unaligned().is_finite())
                || (item.spans.is_some() && self.attend(item, query..query + 1, space))
            {
                return;
            }
            let query = Query {
                q: row(item.q, self.group.q),
                mask: item.mask.map(|mask| row(mask, self.group.mask)),
                keys: item.span(item.spans.map(|spans| row(spans, self.group.spans))),
                out,
            };
            query.mend(
                item,
                std::slice::from_raw_parts_mut(space.partials.weighted.cast(), item.dv),
            );
        }
    }
}

impl AttentionOperands<'_> {
    fn out(&self) -> Matrix {
        Matrix { ptr: self.out, row_stride: self.out_row_stride, col_stride: 1 }
    }
}

// SAFETY: each task has its own tile of the grid, and writes just that.
unsafe impl Job for Attention<'_> {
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
        let (item, space) = (self.item(index), self.workspace(scratch));
        // SAFETY: the queries are this task's, and the caller vouches for the rest.
        unsafe {
            if !self.attend(&item, queries.clone(), &space) {
                queries.clone().for_each(|query| self.mend(&item, query, &space));
            }
        }
        Tile::new(index * self.group.len * item.s, queries, 0..item.dv)
    }
}
