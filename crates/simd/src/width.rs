//! The forms in which packed weights are stored.

use crate::Isa;
use crate::isa::dispatch;
use crate::vector::{MAX_LANES, Vector, kernel};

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
}

/// A [`Width`] as a type. Its methods are unsafe as the loads and stores of [`Vector`] are.
pub(crate) trait Stored {
    const BYTES: usize;
    unsafe fn load<V: Vector>(src: *const u8) -> V;
    unsafe fn store<V: Vector>(vector: V, dst: *mut u8);
}

pub(crate) struct F32;
pub(crate) struct Bf16;
pub(crate) struct F16;

macro_rules! stored {
    ($name:ident, $bytes:literal, $load:ident, $store:path) => {
        impl Stored for $name {
            const BYTES: usize = $bytes;

            #[inline(always)]
            unsafe fn load<V: Vector>(src: *const u8) -> V {
                // SAFETY: the caller's promise is the same.
                unsafe { V::$load(src.cast()) }
            }

            #[inline(always)]
            unsafe fn store<V: Vector>(vector: V, dst: *mut u8) {
                // SAFETY: the caller's promise is the same.
                unsafe { $store(vector, dst.cast()) }
            }
        }
    };
}
stored!(F32, 4, load, Vector::store);
stored!(Bf16, 2, load_bf16, store_bf16);
stored!(F16, 2, load_f16, Vector::store_f16);

#[inline(always)]
unsafe fn store_bf16<V: Vector>(vector: V, dst: *mut u16) {
    let lanes = vector.lanes();
    for i in 0..V::LANES {
        // SAFETY: the caller vouches for a vector's worth.
        unsafe { dst.add(i).write_unaligned((lanes[i].to_bits() >> 16) as u16) };
    }
}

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

/// Converts `len` elements, a whole number of vectors, which both pointers must have.
pub(crate) unsafe fn convert<V: Vector, From: Stored, To: Stored>(
    src: *const u8,
    dst: *mut u8,
    len: usize,
) {
    // SAFETY: the caller vouches for `len` elements and the instruction set.
    unsafe {
        kernel!(
            V,
            for i in 0..len / V::LANES {
                let at = i * V::LANES;
                To::store(From::load::<V>(src.add(at * From::BYTES)), dst.add(at * To::BYTES));
            }
        )
    }
}

/// Whether `W` keeps every bit of the `len` elements at `src`. Stops soon after one that it alters.
unsafe fn is_exact<V: Vector, W: Stored>(src: *const f32, len: usize) -> bool {
    const CHUNK: usize = 1024;
    // SAFETY: loads stay below `len`, and `narrow` holds any vector.
    unsafe {
        kernel!(V, {
            for start in (0..len).step_by(CHUNK) {
                let mut changed = V::splat(0.0);
                for at in (start..len.min(start + CHUNK)).step_by(V::LANES) {
                    let wide = V::load_up_to(src.add(at), len - at);
                    let mut narrow = [0u32; MAX_LANES];
                    W::store(wide, narrow.as_mut_ptr().cast());
                    changed = changed.or(wide.xor(W::load(narrow.as_ptr().cast())));
                }
                if changed.lanes().iter().any(|lane| lane.to_bits() != 0) {
                    return false;
                }
            }
            true
        })
    }
}

/// The narrowest width that keeps every bit of `len` weights.
///
/// # Safety
///
/// `ptr` points to `len` elements, aligned or not.
pub unsafe fn narrowest(ptr: *const f32, len: usize) -> Width {
    // SAFETY: the caller vouches for the elements, and `best` for the instruction set.
    unsafe {
        dispatch!(Isa::best(None), V => {
            if is_exact::<V, Bf16>(ptr, len) {
                Width::Bf16
            } else if is_exact::<V, F16>(ptr, len) {
                Width::F16
            } else {
                Width::F32
            }
        })
    }
}
