//! Rounds activations to 8 bits.

use super::pack::middle;
use super::{PackedBlocks, STEP};
use crate::Matrix;
use crate::vector::{ROUND, Vector, kernel};

/// A run of smaller magnitude is scaled as if it had this one, whose reciprocal is finite.
const LEAST_PEAK: f32 = 1e-36;

/// A run of one row's activations.
#[repr(C)]
pub(super) struct Run {
    /// In the order in which masks take the levels out of words.
    pub levels: [i8; 2 * STEP],
    pub scale: f32,
    /// If the weights have zero points, minus the sum of the levels. Otherwise the whole term of
    /// the middle level, and [`ROUND`] with it, to subtract.
    pub correction: f32,
}

/// The rows whose runs are interleaved: those of the tallest tile, for vectors of `lanes`.
pub(super) const fn band_rows(lanes: usize) -> usize {
    if lanes > 8 { 8 } else { 4 }
}

/// Quantizes `count` rows of `a`, to multiply by `b`, as `[band, run, row of the band]`. If they
/// are `whole`, they are the levels already.
pub(super) unsafe fn rows<V: Vector, const BITS: usize>(
    a: Matrix,
    count: usize,
    whole: bool,
    b: &PackedBlocks,
    dst: *mut Run,
) {
    let (k, len, runs, band) = (b.shape.k, b.run(), b.runs(), band_rows(V::LANES));
    let has_zeros = b.layout.zeros.is_some();
    // SAFETY: loads stay below `k`, and the caller vouches for the rows and for `dst`.
    unsafe {
        kernel!(
            V,
            for row in 0..count {
                let dst = dst.add(row / band * runs * band + row % band);
                for run in 0..runs {
                    let (start, mut floats) = (run * len, [0.0; 2 * STEP]);
                    if a.col_stride == 1 && len == floats.len() && start + len <= k {
                        floats = a.at(row, start).cast::<[f32; 2 * STEP]>().read_unaligned();
                    } else {
                        for (col, float) in (start..k.min(start + len)).zip(&mut floats) {
                            *float = a.at(row, col).read_unaligned();
                        }
                    }
                    dst.add(run * band).write(quantize::<BITS>(floats, whole, has_zeros));
                }
            }
        )
    }
}

#[inline(always)]
fn quantize<const BITS: usize>(floats: [f32; 2 * STEP], whole: bool, has_zeros: bool) -> Run {
    // As bits, a NaN is the greatest. So it, or an infinity, reaches every result through the scale.
    let mut peak = LEAST_PEAK.to_bits();
    for float in floats {
        peak = peak.max(float.abs().to_bits());
    }
    let peak = if whole { 127.0 } else { f32::from_bits(peak) };
    let (factor, mut rounded, mut sum) = (127.0 / peak, [0i8; 2 * STEP], 0i32);
    for at in 0..2 * STEP {
        let level = (floats[at] * factor + ROUND).to_bits().wrapping_sub(ROUND.to_bits()) as i32;
        (rounded[at], sum) = (level as i8, sum.wrapping_add(level));
    }
    let (fields, mut levels) = (8 / BITS, [0; 2 * STEP]);
    for at in 0..2 * STEP {
        let (word, field, byte) = (at / 4 / fields, at / 4 % fields, at % 4);
        levels[at] = rounded[(4 * word + byte) * fields + field];
    }
    let scale = if peak.is_finite() { peak / 127.0 } else { f32::NAN };
    let correction = if has_zeros { -(sum as f32) } else { ROUND + middle(BITS) * sum as f32 };
    Run { levels, scale, correction }
}
