//! The softmax of one block of keys, and the merging of blocks.

use std::ops::Range;

use crate::math::{exp2, tanh};
use crate::vector::{Lanes, MAX_LANES, Vector, kernel};

/// The keys that are weighed at once. A key's weight joins the total that its position modulo this
/// picks, so leaving out whole strides of hidden keys changes no bit.
pub(super) const STRIDE: usize = 4;

/// Attention over some of the keys, for each query of a task.
#[derive(Clone, Copy)]
pub(super) struct Partial {
    /// The greatest score. It is at least [`f32::MIN`], so that a score of `-inf` weighs zero.
    pub peaks: *mut f32,
    /// The sum of the weights, `exp(score - peak)`.
    pub totals: *mut f32,
    /// Rows of `dv`: the sum of the values times their weights.
    pub weighted: *mut f32,
    pub dv: usize,
}

#[inline(always)]
fn weight<V: Lanes>(score: V, peak: V) -> V {
    exp2(score.sub(peak).mul(score.constant(std::f32::consts::LOG2_E)))
}

impl Partial {
    /// The part that starts at `query`.
    pub fn from(self, query: usize) -> Partial {
        Partial {
            peaks: self.peaks.wrapping_add(query),
            totals: self.totals.wrapping_add(query),
            weighted: self.weighted.wrapping_add(query * self.dv),
            dv: self.dv,
        }
    }

    /// Makes it that of no keys, which changes no bit of what it is merged with.
    pub unsafe fn clear(self, queries: usize) {
        // SAFETY: the caller vouches for these queries.
        unsafe {
            std::slice::from_raw_parts_mut(self.peaks, queries).fill(f32::MIN);
            self.totals.write_bytes(0, queries);
            self.weighted.write_bytes(0, queries * self.dv);
        }
    }

    /// Takes in the keys of `later`.
    pub unsafe fn merge<V: Vector>(self, later: Partial, queries: usize) {
        let dv = self.dv;
        // SAFETY: the caller vouches for these queries and the instruction set.
        unsafe {
            kernel!(
                V,
                for first in (0..queries).step_by(V::LANES) {
                    let (a, b) = (self.from(first), later.from(first));
                    let count = V::LANES.min(queries - first);
                    let peaks = [V::load_up_to(a.peaks, count), V::load_up_to(b.peaks, count)];
                    let peak = peaks[0].at_least(peaks[1]);
                    let [a_share, b_share] = weight(peaks, [peak; 2]);
                    let total = V::load_up_to(a.totals, count).mul(a_share);
                    V::load_up_to(b.totals, count).mul_add(b_share, total).store(a.totals);
                    peak.store(a.peaks);
                    let (a_share, b_share) = (a_share.lanes(), b_share.lanes());
                    for row in 0..count {
                        let (a_share, b_share) = (V::splat(a_share[row]), V::splat(b_share[row]));
                        for col in (0..dv).step_by(V::LANES) {
                            let (at, left) = (row * dv + col, dv - col);
                            let sum = V::load_up_to(a.weighted.add(at), left).mul(a_share);
                            let sum = V::load_up_to(b.weighted.add(at), left).mul_add(b_share, sum);
                            sum.store_up_to(a.weighted.add(at), left);
                        }
                    }
                }
            )
        }
    }
}

/// Turns the scores of a vector of queries into weights.
pub(super) struct Softmax<'a> {
    /// Half a panel, with a row for each of `keys` and room for a whole [`STRIDE`] more.
    pub scores: *mut f32,
    pub mask: Option<*const f32>,
    pub softcap: Option<f32>,
    /// They start at a multiple of [`STRIDE`].
    pub keys: Range<usize>,
    /// The keys that each query sees.
    pub spans: &'a [Range<usize>],
    /// Where the peaks and totals go.
    pub partial: Partial,
}

impl Softmax<'_> {
    pub unsafe fn run<V: Vector>(&self) {
        let Softmax { scores, mask, softcap, partial, .. } = *self;
        let len = self.keys.len();
        let (mut starts, mut ends) = ([0.0; MAX_LANES], [0.0; MAX_LANES]);
        let mut seen_by_all = 0..len;
        for (lane, span) in self.spans.iter().take(V::LANES).enumerate() {
            let [start, end] =
                [span.start, span.end].map(|key| key.saturating_sub(self.keys.start).min(len));
            (starts[lane], ends[lane]) = (start as f32, end as f32);
            seen_by_all = seen_by_all.start.max(start)..seen_by_all.end.min(end);
        }
        // SAFETY: the caller vouches for the instruction set and all that the fields describe.
        unsafe {
            kernel!(V, {
                let (starts, ends) = (V::load(starts.as_ptr()), V::load(ends.as_ptr()));
                let (hidden, row) = (V::splat(f32::NEG_INFINITY), 2 * V::LANES);
                let mut peaks = [V::splat(f32::MIN); STRIDE];
                for key in (0..len).step_by(STRIDE) {
                    let mut some: [V; STRIDE] = V::load_each(scores.add(key * row), row);
                    if let Some(cap) = softcap {
                        some = tanh(some.div(some.constant(cap))).mul(some.constant(cap));
                    }
                    if let Some(mask) = mask {
                        some = some.add(V::load_each(mask.add(key * row), row));
                    }
                    if key < seen_by_all.start || key + STRIDE > seen_by_all.end {
                        for i in 0..STRIDE {
                            let at = V::splat((key + i) as f32);
                            some[i] = at.if_less(starts, hidden, at.if_less(ends, some[i], hidden));
                        }
                    }
                    V::store_each(some, scores.add(key * row), row);
                    peaks = peaks.at_least(some);
                }
                let peak = peaks[0].at_least(peaks[1]).at_least(peaks[2].at_least(peaks[3]));
                let mut totals = [V::splat(0.0); STRIDE];
                for key in (0..len).step_by(STRIDE) {
                    let weights = weight(V::load_each(scores.add(key * row), row), [peak; STRIDE]);
                    V::store_each(weights, scores.add(key * row), row);
                    totals = totals.add(weights);
                }
                totals[0].add(totals[1]).add(totals[2].add(totals[3])).store(partial.totals);
                peak.store(partial.peaks);
            })
        }
    }
}

/// Writes `src` times `factor`, and tells whether all of that is finite. A zero in `src` loses its
/// sign, which hidden keys may have changed.
pub(super) unsafe fn scale_row<V: Vector>(
    src: *const f32,
    factor: f32,
    dst: *mut f32,
    len: usize,
) -> bool {
    // SAFETY: the caller vouches for `len` elements and the instruction set.
    unsafe {
        kernel!(V, {
            let zero = V::splat(0.0);
            let mut nan_unless_finite = zero;
            for at in (0..len).step_by(V::LANES) {
                let scaled = V::load_up_to(src.add(at), len - at).mul_add(V::splat(factor), zero);
                scaled.store_up_to(dst.add(at), len - at);
                nan_unless_finite = nan_unless_finite.or(scaled.sub(scaled));
            }
            nan_unless_finite.sum() == 0.0
        })
    }
}
