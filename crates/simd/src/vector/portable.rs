//! Vectors as plain arrays, for the compiler to vectorize as it can.

use half::f16;

use super::{Lanes, Vector};

#[derive(Clone, Copy)]
pub(crate) struct Portable([f32; 4]);

/// The vector whose lane `$i` is `$lane`.
macro_rules! lanes {
    ($i:ident => $lane:expr) => {
        lanes!($i in 0 1 2 3 => $lane)
    };
    ($i:ident in $($index:literal)* => $lane:expr) => {
        Portable([$({ let $i = $index; $lane }),*])
    };
}

/// Defines methods that combine two vectors lane by lane, as `f32` or as bits.
macro_rules! binary {
    (f32: $($name:ident $op:tt),*) => {$(
        #[inline(always)]
        fn $name(self, other: Self) -> Self {
            lanes!(i => self.0[i] $op other.0[i])
        }
    )*};
    (bits: $($name:ident $op:path),*) => {$(
        #[inline(always)]
        fn $name(self, other: Self) -> Self {
            lanes!(i => f32::from_bits($op(self.0[i].to_bits(), other.0[i].to_bits())))
        }
    )*};
}

impl Lanes for Portable {
    #[inline(always)]
    fn constant(self, value: f32) -> Self {
        Self([value; 4])
    }

    binary!(f32: add +, sub -, mul *, div /);
    binary!(bits: and std::ops::BitAnd::bitand, or std::ops::BitOr::bitor, xor std::ops::BitXor::bitxor);
    binary!(bits: add_i32 u32::wrapping_add);

    #[inline(always)]
    fn mul_add(self, factor: Self, addend: Self) -> Self {
        self.mul(factor).add(addend)
    }

    #[inline(always)]
    fn if_less(self, other: Self, then: Self, otherwise: Self) -> Self {
        lanes!(i => if self.0[i] < other.0[i] { then.0[i] } else { otherwise.0[i] })
    }

    #[inline(always)]
    fn shift_left(self, bits: i32) -> Self {
        lanes!(i => f32::from_bits(self.0[i].to_bits() << bits))
    }

    #[inline(always)]
    fn shift_right(self, bits: i32) -> Self {
        lanes!(i => f32::from_bits(self.0[i].to_bits() >> bits))
    }
}

impl Vector for Portable {
    const LANES: usize = 4;
    const FUSES: bool = false;

    #[inline(never)]
    unsafe fn enter<R>(body: impl FnOnce() -> R) -> R {
        body()
    }

    binary!(bits: mul_i32 u32::wrapping_mul);

    #[inline(always)]
    fn canonical(self) -> Self {
        lanes!(i => if self.0[i].is_nan() { f32::from_bits(u32::MAX) } else { self.0[i] })
    }

    #[inline(always)]
    unsafe fn splat(value: f32) -> Self {
        Self([value; 4])
    }

    #[inline(always)]
    unsafe fn load(src: *const f32) -> Self {
        // SAFETY: the caller vouches for the pointer.
        Self(unsafe { src.cast::<[f32; 4]>().read_unaligned() })
    }

    #[inline(always)]
    unsafe fn load_f16(src: *const u16) -> Self {
        // SAFETY: the caller vouches for the pointer.
        let words = unsafe { src.cast::<[u16; 4]>().read_unaligned() };
        lanes!(i => f16::from_bits(words[i]).to_f32_const())
    }

    #[inline(always)]
    unsafe fn load_columns(rows: *const *const f32, at: usize) -> [Self; 4] {
        // SAFETY: the caller vouches for four elements of four rows.
        let rows = [0, 1, 2, 3].map(|i| unsafe { Self::load((*rows.add(i)).add(at)) });
        [0, 1, 2, 3].map(|j| lanes!(i => rows[i].0[j]))
    }

    #[inline(always)]
    unsafe fn store(self, dst: *mut f32) {
        // SAFETY: the caller vouches for the pointer.
        unsafe { dst.cast::<[f32; 4]>().write_unaligned(self.0) }
    }

    #[inline(always)]
    unsafe fn store_f16(self, dst: *mut u16) {
        let words = self.0.map(|lane| f16::from_f32_const(lane).to_bits());
        // SAFETY: the caller vouches for the pointer.
        unsafe { dst.cast::<[u16; 4]>().write_unaligned(words) }
    }

    #[inline(always)]
    fn dot_bytes(self, a: Self, b: Self) -> Self {
        let dot = |a: f32, b: f32| {
            let (a, b) = (a.to_ne_bytes(), b.to_ne_bytes());
            (0..4).fold(0i32, |sum, j| sum.wrapping_add(i32::from(a[j]) * i32::from(b[j] as i8)))
        };
        self.add_i32(lanes!(i => f32::from_bits(dot(a.0[i], b.0[i]) as u32)))
    }

    #[inline(always)]
    fn dot_byte_pairs(self, a: Self, b: Self) -> Self {
        let dot =
            |a: i16, b: i16| ((a & 255) * (b << 8 >> 8)).wrapping_add((a >> 8 & 255) * (b >> 8));
        self.zip_halves(a.zip_halves(b, dot), i16::wrapping_add)
    }

    #[inline(always)]
    fn dot_halves(self, a: Self, b: Self) -> Self {
        let dot = |a: i32, b: i32| {
            ((a << 16 >> 16) * (b << 16 >> 16)).wrapping_add((a >> 16) * (b >> 16))
        };
        self.add_i32(lanes!(i => f32::from_bits(dot(a.0[i].to_bits() as i32, b.0[i].to_bits() as i32) as u32)))
    }

    #[inline(always)]
    fn mul_halves(self, other: Self) -> Self {
        self.zip_halves(other, i16::wrapping_mul)
    }
}

impl Portable {
    /// Combines each `i16` of two vectors.
    #[inline(always)]
    fn zip_halves(self, other: Self, combine: impl Fn(i16, i16) -> i16) -> Self {
        let half = |i: usize, shift: u32| {
            let [a, b] = [self.0[i], other.0[i]].map(|lane| (lane.to_bits() >> shift) as i16);
            u32::from(combine(a, b) as u16) << shift
        };
        lanes!(i => f32::from_bits(half(i, 0) | half(i, 16)))
    }
}
