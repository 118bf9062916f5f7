//! What integer kernels read, and how they write their sums.

use crate::vector::{ROUND, Vector};

/// Dense elements of 8 bits.
#[derive(Clone, Copy, Debug)]
pub struct IntInput {
    pub ptr: *const u8,
    /// Whether they are `i8` rather than `u8`.
    pub signed: bool,
    /// The zero point, which is a value of their type.
    pub zero: i32,
}

impl IntInput {
    /// The bits to flip that make an element unsigned.
    pub(super) fn flip(self) -> u8 {
        if self.signed { 128 } else { 0 }
    }

    /// The zero point after that.
    pub(super) fn unsigned_zero(self) -> u8 {
        self.zero as u8 ^ self.flip()
    }

    /// Loads a vector of elements, or `count` if that is fewer, as floats less the zero point.
    #[inline(always)]
    pub(super) unsafe fn centred<V: Vector>(self, at: usize, count: usize) -> V {
        // SAFETY: the caller vouches for the elements and the instruction set.
        let levels = unsafe { V::load_bytes(self.ptr.add(at), count) };
        let bits = levels.constant(f32::from_bits(ROUND.to_bits() | u32::from(self.flip())));
        levels.xor(bits).sub(levels.constant(ROUND + f32::from(self.unsigned_zero())))
    }
}

/// How a number becomes a byte: it is rounded to even, added to `zero` and clamped to `range`.
#[derive(Clone, Copy, Debug)]
pub struct Levels {
    pub zero: i32,
    pub range: [i32; 2],
}

impl Levels {
    /// Each lane's level, in its low byte.
    #[inline(always)]
    pub(super) fn of<V: Vector>(self, steps: V) -> V {
        let least = steps.constant(self.range[0].wrapping_sub(self.zero) as f32);
        let greatest = steps.constant(self.range[1].wrapping_sub(self.zero) as f32);
        let rounded = steps.at_least(least).at_most(greatest).add(steps.constant(ROUND));
        rounded.add_i32(steps.constant(f32::from_bits(self.zero as u32)))
    }
}

/// Makes the level of `sum * factor + offset`, with a factor and an offset for each column.
#[derive(Clone, Copy, Debug)]
pub struct Scaling {
    pub factors: *const f32,
    pub offsets: *const f32,
    pub levels: Levels,
}

/// A matrix of `i32` sums, or with a scaling, of their levels.
#[derive(Clone, Copy, Debug)]
pub struct IntOutput {
    pub ptr: *mut u8,
    /// In elements.
    pub row_stride: usize,
    pub scaling: Option<Scaling>,
}

/// Up to a vector of an output's columns.
#[derive(Clone, Copy)]
pub(super) struct Columns<V> {
    first: *mut u8,
    row_bytes: usize,
    count: usize,
    scaling: Option<(V, V, Levels)>,
}

impl IntOutput {
    /// # Safety
    ///
    /// The CPU has `V`, and the output has `count` columns from `first`.
    #[inline(always)]
    pub(super) unsafe fn columns<V: Vector>(self, first: usize, count: usize) -> Columns<V> {
        let (mut size, mut scaling) = (size_of::<i32>(), None);
        if let Some(Scaling { factors, offsets, levels }) = self.scaling {
            // SAFETY: the caller's promise.
            scaling = Some(unsafe {
                let factors = V::load_up_to(factors.add(first), count);
                (factors, V::load_up_to(offsets.add(first), count), levels)
            });
            size = 1;
        }
        let first = self.ptr.wrapping_add(first * size);
        Columns { first, row_bytes: self.row_stride * size, count, scaling }
    }
}

impl<V: Vector> Columns<V> {
    /// Whether the output has levels, not sums.
    #[inline(always)]
    pub fn are_scaled(&self) -> bool {
        self.scaling.is_some()
    }

    /// Writes the sums of a row: as `f32` if the columns [are scaled](Self::are_scaled), or else
    /// as `i32`.
    #[inline(always)]
    pub unsafe fn store(&self, row: usize, sums: V) {
        let dst = self.first.wrapping_add(row.wrapping_mul(self.row_bytes));
        // SAFETY: the caller vouches for the row.
        unsafe {
            match self.scaling {
                // Two roundings, so that every instruction set gives the same level.
                Some((factors, offsets, levels)) => {
                    levels.of(sums.mul(factors).add(offsets)).store_bytes(dst, self.count)
                }
                None => sums.store_up_to(dst.cast(), self.count),
            }
        }
    }
}
