//! Which keys each query has to look at.

use std::ops::Range;

use super::{Attention, AttentionOperands};
use crate::Matrix;
use crate::isa::dispatch;
use crate::matrix::step;
use crate::vector::{Vector, kernel};

/// A key whose score is this far below another's weighs exactly zero, however the blocks merge.
const NEGLIGIBLE: f32 = 4096.0;

/// The elements of a mask that are tested at once.
const CHUNK: usize = 16;

/// The sum of a block of values up to this size is finite.
const LARGEST_VALUE: f32 = 1e30;

impl AttentionOperands<'_> {
    /// The keys that a row of [`AttentionOperands::spans`] names, or all of them.
    pub(super) unsafe fn span(&self, row: Option<*const f32>) -> Range<usize> {
        let Some((row, spans)) = row.zip(self.spans) else { return 0..self.t };
        let [start, end] = [row, step(row, 1, spans.col_stride)].map(|bound| {
            // SAFETY: the caller vouches for the row.
            let bound = unsafe { bound.cast::<i32>().read_unaligned() };
            usize::try_from(bound).unwrap_or(0).min(self.t)
        });
        start..end.max(start)
    }
}

impl Attention<'_> {
    /// Fills in the span of each of `queries`. `scaled` is their panels, times the scale.
    pub(super) unsafe fn find_spans(
        &self,
        item: &AttentionOperands,
        queries: Range<usize>,
        scaled: Matrix,
        spans: &mut [Range<usize>],
    ) {
        let mut given = item.spans.map(|spans| self.rows(spans, self.group.spans, queries.clone()));
        // SAFETY: all are rows of the operands, at keys below `t`.
        unsafe {
            spans.fill_with(|| item.span(given.as_mut().and_then(Iterator::next)));
            let Some(mask) = item.mask.filter(|_| item.t > 0) else { return };
            let rows = || self.rows(mask, self.group.mask, queries.clone());
            let at = |row, key| step::<f32>(row, key, mask.col_stride).read_unaligned();

            // A mask is added, so a key that it hides still counts if its score is huge or its
            // value is not finite. Ruling that out pays only if many keys are hidden.
            let quartiles = [item.t / 4, item.t - 1 - item.t / 4];
            if !rows().any(|row| quartiles.iter().any(|&key| at(row, key) < -NEGLIGIBLE)) {
                return;
            }
            let panels = queries.len().next_multiple_of(self.isa.panel());
            let [q, k, v] = [
                (scaled, panels, item.d),
                (item.k, item.t, item.d),
                (item.v, item.t, item.dv),
            ]
            .map(|(matrix, rows, cols)| dispatch!(self.isa, V => largest::<V>(matrix, rows, cols)));
            let hidden = -(4.0 * q * k * item.d as f32 + 2.0 * NEGLIGIBLE);
            if !(hidden.is_finite() && v <= LARGEST_VALUE) {
                return;
            }
            for (row, span) in rows().zip(spans) {
                let shown = |&key: &usize| at(row, key) >= hidden || at(row, key).is_nan();
                let mut near = span.clone();
                if mask.col_stride == 1 {
                    let all_hidden = |key: usize| {
                        let chunk = row.add(key).cast::<[f32; CHUNK]>().read_unaligned();
                        chunk.iter().fold(true, |all, &x| all & (x < hidden))
                    };
                    while near.len() >= CHUNK && all_hidden(near.start) {
                        near.start += CHUNK;
                    }
                    while near.len() >= CHUNK && all_hidden(near.end - CHUNK) {
                        near.end -= CHUNK;
                    }
                }
                if let Some((first, last)) = near.clone().find(shown).zip(near.rfind(shown))
                    && at(row, first).max(at(row, last)) > -NEGLIGIBLE
                {
                    *span = first..last + 1;
                }
            }
        }
    }
}

/// The greatest magnitude in a matrix, or NaN if it has one.
unsafe fn largest<V: Vector>(matrix: Matrix, rows: usize, cols: usize) -> f32 {
    let (matrix, rows, cols) = match matrix.row_stride {
        1 => (matrix.transposed(), cols, rows),
        _ => (matrix, rows, cols),
    };
    // SAFETY: the caller vouches for the elements and the instruction set.
    unsafe {
        kernel!(V, {
            let size = |at: *const f32| at.read_unaligned().abs().to_bits();
            let mut largest = 0;
            for row in (0..rows).map(|row| matrix.at(row, 0)) {
                largest = match matrix.col_stride {
                    1 => (0..cols).map(|col| size(row.add(col))).fold(largest, u32::max),
                    by => (0..cols).map(|col| size(step(row, col, by))).fold(largest, u32::max),
                };
            }
            f32::from_bits(largest)
        })
    }
}

/// The least range that holds all the keys of `spans`.
pub(super) fn hull(spans: &[Range<usize>]) -> Range<usize> {
    let spans = spans.iter().filter(|span| !span.is_empty()).cloned();
    spans.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).unwrap_or(0..0)
}
