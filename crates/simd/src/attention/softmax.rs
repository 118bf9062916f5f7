//! The running softmax of attention.

use crate::math::exp2;
use crate::vector::{Lanes, Vector, kernel};

/// One step of the running softmax, for a vector of queries.
#[derive(Clone, Copy)]
pub(super) struct Softmax {
    /// Half a panel, which the weights replace.
    pub scores: *mut f32,
    pub mask: Option<*const f32>,
    pub keys: usize,
    /// Starts at the least finite number, so that scores of `-inf` always weigh zero.
    pub peak: *mut f32,
    pub total: *mut f32,
    /// The sums so far, which shrink when the peak rises.
    pub weighted: *mut f32,
    pub weighted_rows: usize,
    pub dv: usize,
}

#[inline(always)]
fn weight<V: Lanes>(score: V, peak: V) -> V {
    exp2(score.sub(peak).mul(score.constant(std::f32::consts::LOG2_E)))
}

impl Softmax {
    /// Adds the mask to the scores of `N` keys from `key`, and returns them.
    #[inline(always)]
    unsafe fn masked<V: Vector, const N: usize>(self, key: usize) -> [V; N] {
        let stride = 2 * V::LANES;
        // SAFETY: the caller vouches for these keys.
        unsafe {
            let mut scores = V::load_each(self.scores.add(key * stride), stride);
            if let Some(mask) = self.mask {
                scores = scores.add(V::load_each(mask.add(key * stride), stride));
                V::store_each(scores, self.scores.add(key * stride), stride);
            }
            scores
        }
    }

    pub unsafe fn run<V: Vector>(self) {
        let Softmax { scores, keys, dv, .. } = self;
        let stride = 2 * V::LANES;
        // SAFETY: the caller vouches for the instruction set and all that the fields describe.
        unsafe {
            kernel!(V, {
                let old_peak = V::load(self.peak);
                let (mut peaks, whole) = ([old_peak; 4], keys & !3);
                for key in (0..whole).step_by(4) {
                    peaks = peaks.at_least(self.masked::<V, 4>(key));
                }
                let mut peak = peaks[0].at_least(peaks[1]).at_least(peaks[2].at_least(peaks[3]));
                for key in whole..keys {
                    peak = peak.at_least(self.masked::<V, 1>(key)[0]);
                }
                let mut total = V::splat(0.0);
                for key in (0..whole).step_by(4) {
                    let scores = scores.add(key * stride);
                    let weights = weight(V::load_each(scores, stride), [peak; 4]);
                    V::store_each(weights, scores, stride);
                    total = total.add(weights[0].add(weights[1]).add(weights[2].add(weights[3])));
                }
                for key in whole..keys {
                    let weight = weight(V::load(scores.add(key * stride)), peak);
                    weight.store(scores.add(key * stride));
                    total = total.add(weight);
                }
                let shrink = weight(old_peak, peak);
                V::load(self.total).mul_add(shrink, total).store(self.total);
                peak.store(self.peak);
                let shrink = shrink.lanes();
                for row in 0..self.weighted_rows.min(V::LANES) {
                    let sums = self.weighted.add(row * dv);
                    scale_row::<V>(sums, shrink[row], sums, dv);
                }
            })
        }
    }
}

#[inline(always)]
pub(super) unsafe fn scale_row<V: Vector>(src: *const f32, factor: f32, dst: *mut f32, len: usize) {
    for at in (0..len).step_by(V::LANES) {
        // SAFETY: the caller vouches for `len` elements and the instruction set.
        unsafe {
            V::load_up_to(src.add(at), len - at)
                .mul(V::splat(factor))
                .store_up_to(dst.add(at), len - at)
        }
    }
}
