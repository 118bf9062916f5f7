//! The forms in which packed weights are stored.

use crate::Isa;
use crate::isa::dispatch;
use crate::pack::load_row;
use crate::vector::{Lanes, MAX_LANES, Vector, kernel};

/// How packed weights are stored. Kernels widen them to `f32`, so exact weights give the same bits
/// at every width.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Width {
    F32,
    Bf16,
    F16,
}

impl Width {
    /// The size of one weight.
    pub fn bytes(self) -> usize {
        if self == Width::F32 { 4 } else { 2 }
    }

    /// Whether it keeps every bit of the `f32` weights in these bytes.
    pub fn holds(self, bytes: &[u8]) -> bool {
        let (weights, len) = (bytes.as_ptr().cast(), bytes.len() / size_of::<f32>());
        // SAFETY: the bytes hold this many elements, and `best` vouches for the instruction set.
        unsafe {
            dispatch!(Isa::best(None), V => match self {
                Width::F32 => true,
                Width::Bf16 => is_exact::<V, Bf16>(weights, len),
                Width::F16 => is_exact::<V, F16>(weights, len),
            })
        }
    }
}

/// A [`Width`] as a type: how it holds a row of a panel. Unsafe as [`Vector`]'s loads and stores.
pub(crate) trait Stored {
    const BYTES: usize;
    unsafe fn load<V: Vector>(src: *const u8) -> [V; 2];
    unsafe fn store<V: Vector>(row: [V; 2], dst: *mut u8);
}

pub(crate) struct F32;
/// Each lane holds the first vector's element in its low half and the second's in its high half.
pub(crate) struct Bf16;
pub(crate) struct F16;

const HIGH_HALF: f32 = f32::from_bits(0xffff_0000);

macro_rules! stored {
    ($name:ident, $bytes:literal, |$src:ident| $load:expr, |$row:ident, $dst:ident| $store:expr) => {
        impl Stored for $name {
            const BYTES: usize = $bytes;

            #[inline(always)]
            unsafe fn load<V: Vector>($src: *const u8) -> [V; 2] {
                // SAFETY: the caller vouches for the row and the instruction set.
                unsafe { $load }
            }

            #[inline(always)]
            unsafe fn store<V: Vector>($row: [V; 2], $dst: *mut u8) {
                // SAFETY: the caller vouches for the row.
                unsafe { $store }
            }
        }
    };
}
stored!(F32, 4, |src| V::load_each(src.cast(), V::LANES), |row, dst| V::store_each(
    row,
    dst.cast(),
    V::LANES
));
stored!(
    Bf16,
    2,
    |src| {
        let both = V::load(src.cast());
        [both.shift_left(16), both.and(both.constant(HIGH_HALF))]
    },
    |row, dst| row[0].shift_right(16).or(row[1].and(V::splat(HIGH_HALF))).store(dst.cast())
);
stored!(
    F16,
    2,
    |src| [V::load_f16(src.cast()), V::load_f16(src.add(2 * V::LANES).cast())],
    |row, dst| {
        row[0].store_f16(dst.cast());
        row[1].store_f16(dst.add(2 * V::LANES).cast())
    }
);

/// Evaluates `$body` with `$W` naming the [`Stored`] type of `$width`.
macro_rules! with_width {
    ($width:expr, $W:ident => $body:expr) => {
        match $width {
            $crate::Width::F32 => {
                type $W = $crate::width::F32;
                $body
            }
            $crate::Width::Bf16 => {
                type $W = $crate::width::Bf16;
                $body
            }
            $crate::Width::F16 => {
                type $W = $crate::width::F16;
                $body
            }
        }
    };
}
pub(crate) use with_width;

/// Converts `len` elements, whole rows of a panel, which both pointers must have.
pub(crate) unsafe fn convert<V: Vector, From: Stored, To: Stored>(
    src: *const u8,
    dst: *mut u8,
    len: usize,
) {
    // SAFETY: the caller vouches for `len` elements and the instruction set.
    unsafe {
        kernel!(
            V,
            for i in 0..len / (2 * V::LANES) {
                let at = i * 2 * V::LANES;
                To::store(From::load::<V>(src.add(at * From::BYTES)), dst.add(at * To::BYTES));
            }
        )
    }
}

/// Whether `W` keeps every bit of the `len` elements at `src`. Stops soon after one that it alters.
unsafe fn is_exact<V: Vector, W: Stored>(src: *const f32, len: usize) -> bool {
    const CHUNK: usize = 1024;
    // SAFETY: loads stay below `len`, and `narrow` holds any row of 16-bit elements.
    unsafe {
        kernel!(V, {
            for start in (0..len).step_by(CHUNK) {
                let mut changed = [V::splat(0.0); 2];
                for at in (start..len.min(start + CHUNK)).step_by(2 * V::LANES) {
                    let wide = load_row(src.add(at), len - at);
                    let mut narrow = [0u32; MAX_LANES];
                    W::store::<V>(wide, narrow.as_mut_ptr().cast());
                    changed = changed.or(wide.xor(W::load(narrow.as_ptr().cast())));
                }
                let changed = changed[0].or(changed[1]);
                if changed.lanes().iter().any(|lane| lane.to_bits() != 0) {
                    return false;
                }
            }
            true
        })
    }
}

/// The narrowest width that keeps every bit of the `f32` weights in these bytes.
pub fn narrowest_of(bytes: &[u8]) -> Width {
    [Width::Bf16, Width::F16].into_iter().find(|width| width.holds(bytes)).unwrap_or(Width::F32)
}
