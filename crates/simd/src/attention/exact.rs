//! Results that are not finite, as the plain formula gives them.
//!
//! The kernel's weights reach zero sooner than probabilities do, and zero times an infinity is NaN.

use std::ops::Range;

use super::AttentionOperands;
use crate::Matrix;
use crate::matrix::step;

/// Where the rows of one query start, and the keys that it sees.
pub(super) struct Query {
    pub q: *const f32,
    pub mask: Option<*const f32>,
    pub keys: Range<usize>,
    pub out: *mut f32,
}

impl Query {
    /// Computes again, in `f64`, each of its results that is not finite. `sums` has `dv` elements.
    pub unsafe fn mend(&self, item: &AttentionOperands, sums: &mut [f64]) {
        // SAFETY: the caller vouches for the query's rows and keys.
        let read = |at: *const f32| f64::from(unsafe { at.read_unaligned() });
        let q = Matrix { ptr: self.q, ..item.q };
        let score = |key: usize| {
            let terms = (0..item.d).map(|col| read(q.at(0, col)) * read(item.k.at(key, col)));
            // It overflows where an operator in `f32` would.
            let score = f64::from((terms.sum::<f64>() * f64::from(item.scale)) as f32);
            let capped =
                item.softcap.map(f64::from).map_or(score, |cap| cap * (score / cap).tanh());
            let mask = self.mask.zip(item.mask);
            capped + mask.map_or(0.0, |(row, mask)| read(step(row, key, mask.col_stride)))
        };
        let scores = || self.keys.clone().map(score);
        // There is no peak if every probability is NaN.
        let peak = scores().try_fold(f64::NEG_INFINITY, |peak, score| {
            (score < f64::INFINITY).then(|| peak.max(score))
        });
        let masked = peak == Some(f64::NEG_INFINITY);
        let peak = peak.filter(|_| !masked);
        if peak.is_some() || item.zero_nan || (masked && item.zero_masked) {
            let total: f64 = peak.map_or(0.0, |peak| scores().map(|x| (x - peak).exp()).sum());
            sums.fill(0.0);
            for key in self.keys.clone() {
                let probability = peak.map_or(0.0, |peak| (score(key) - peak).exp() / total) as f32;
                for (col, sum) in sums.iter_mut().enumerate() {
                    *sum += f64::from(probability) * read(item.v.at(key, col));
                }
            }
        } else {
            sums.fill(f64::NAN);
        }
        for (col, &sum) in sums.iter().enumerate() {
            let out = self.out.wrapping_add(col);
            if !read(out).is_finite() {
                // SAFETY: this is an element of the query's row.
                unsafe { out.write_unaligned(sum as f32) };
            }
        }
    }
}
