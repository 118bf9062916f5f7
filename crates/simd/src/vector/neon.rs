//! Vectors of NEON. Each is two registers, so that a register tile fills all 32.

use std::arch::aarch64::*;

use super::{Lanes, Vector};

#[derive(Clone, Copy)]
pub(crate) struct Neon([float32x4_t; 2]);

/// Evaluates `$body` for both halves, with each of the named vectors bound to its half.
macro_rules! halves {
    ($($name:ident = $vector:expr),* => $body:expr) => {
        Neon([{ $(let $name = $vector.0[0];)* $body }, { $(let $name = $vector.0[1];)* $body }])
    };
}

/// As `halves!`, with the lanes taken as `u32`.
macro_rules! bit_halves {
    ($($name:ident = $vector:expr),* => $body:expr) => {
        halves!($($name = $vector),* => {
            $(let $name = vreinterpretq_u32_f32($name);)*
            vreinterpretq_f32_u32($body)
        })
    };
}

intrinsics! {
    #[unsafe] fn load_four(src: *const f32) -> float32x4_t { src.cast::<float32x4_t>().read_unaligned() }
    #[unsafe] fn load_words(src: *const u16) -> [uint16x4_t; 2] {
        src.cast::<[uint16x4_t; 2]>().read_unaligned()
    }
    // Of the `u8` in `a` and the `i8` in `b`: the even bytes', then the odd ones'.
    #[unsafe] fn byte_products(a: float32x4_t, b: float32x4_t) -> [int16x8_t; 2] {
        let (a, b) = (vreinterpretq_u16_f32(a), vreinterpretq_s16_f32(b));
        let a_even = vreinterpretq_s16_u16(vandq_u16(a, vdupq_n_u16(0xff)));
        let a_odd = vreinterpretq_s16_u16(vshrq_n_u16::<8>(a));
        [vmulq_s16(a_even, vshrq_n_s16::<8>(vshlq_n_s16::<8>(b))), vmulq_s16(a_odd, vshrq_n_s16::<8>(b))]
    }
    #[unsafe] fn transpose(rows: *const *const f32, at: usize) -> [float32x4_t; 4] {
        let (a, b) = (load_four((*rows).add(at)), load_four((*rows.add(1)).add(at)));
        let (c, d) = (load_four((*rows.add(2)).add(at)), load_four((*rows.add(3)).add(at)));
        let (ac, bd) = (vzipq_f32(a, c), vzipq_f32(b, d));
        let (low, high) = (vzipq_f32(ac.0, bd.0), vzipq_f32(ac.1, bd.1));
        [low.0, low.1, high.0, high.1]
    }
}

impl Lanes for Neon {
    intrinsics! {
        fn constant(self, value: f32) -> Self { Self::splat(value) }
        fn add(self, other: Self) -> Self { halves!(a = self, b = other => vaddq_f32(a, b)) }
        fn sub(self, other: Self) -> Self { halves!(a = self, b = other => vsubq_f32(a, b)) }
        fn mul(self, other: Self) -> Self { halves!(a = self, b = other => vmulq_f32(a, b)) }
        fn div(self, other: Self) -> Self { halves!(a = self, b = other => vdivq_f32(a, b)) }
        fn mul_add(self, factor: Self, addend: Self) -> Self {
            halves!(a = self, b = factor, c = addend => vfmaq_f32(c, b, a))
        }
        fn if_less(self, other: Self, then: Self, otherwise: Self) -> Self {
            halves!(a = self, b = other, c = then, d = otherwise => vbslq_f32(vcltq_f32(a, b), c, d))
        }

        fn and(self, other: Self) -> Self { bit_halves!(a = self, b = other => vandq_u32(a, b)) }
        fn or(self, other: Self) -> Self { bit_halves!(a = self, b = other => vorrq_u32(a, b)) }
        fn xor(self, other: Self) -> Self { bit_halves!(a = self, b = other => veorq_u32(a, b)) }
        fn shift_left(self, bits: i32) -> Self { bit_halves!(a = self => vshlq_u32(a, vdupq_n_s32(bits))) }
        fn shift_right(self, bits: i32) -> Self { self.shift_left(-bits) }
        fn add_i32(self, other: Self) -> Self { bit_halves!(a = self, b = other => vaddq_u32(a, b)) }
    }
}

impl Vector for Neon {
    const LANES: usize = 8;
    const SIGNED_DOT: bool = true;

    #[inline(never)]
    unsafe fn enter<R>(body: impl FnOnce() -> R) -> R {
        body()
    }

    fn has_fused_dot() -> bool {
        std::arch::is_aarch64_feature_detected!("dotprod")
    }

    intrinsics! {
        #[unsafe] fn fused_dot(self, a: Self, b: Self) -> Self {
            halves!(sums = self, a = a, b = b => signed_dot(sums, a, b))
        }
        fn to_floats(self) -> Self { halves!(a = self => vcvtq_f32_s32(vreinterpretq_s32_f32(a))) }
        #[unsafe] fn splat(value: f32) -> Self { Self([vdupq_n_f32(value); 2]) }
        #[unsafe] fn load(src: *const f32) -> Self { Self([load_four(src), load_four(src.add(4))]) }
        #[unsafe] fn load_f16(src: *const u16) -> Self {
            Self(load_words(src).map(|words| vcvt_f32_f16(vreinterpret_f16_u16(words))))
        }
        #[unsafe] fn load_columns(rows: *const *const f32, at: usize) -> [Self; 4] {
            let (low, high) = (transpose(rows, at), transpose(rows.add(4), at));
            std::array::from_fn(|j| Self([low[j], high[j]]))
        }
        #[unsafe] fn store(self, dst: *mut f32) { dst.cast::<[float32x4_t; 2]>().write_unaligned(self.0) }
        #[unsafe] fn store_f16(self, dst: *mut u16) {
            let words = self.0.map(|half| vreinterpret_u16_f16(vcvt_f16_f32(half)));
            dst.cast::<[uint16x4_t; 2]>().write_unaligned(words)
        }

        fn canonical(self) -> Self {
            halves!(a = self => vreinterpretq_f32_u32(vornq_u32(vreinterpretq_u32_f32(a), vceqq_f32(a, a))))
        }
        fn mul_i32(self, other: Self) -> Self { bit_halves!(a = self, b = other => vmulq_u32(a, b)) }
        fn dot_bytes(self, a: Self, b: Self) -> Self {
            halves!(sum = self, a = a, b = b => {
                let [even, odd] = byte_products(a, b);
                vreinterpretq_f32_s32(vpadalq_s16(vpadalq_s16(vreinterpretq_s32_f32(sum), even), odd))
            })
        }
        fn dot_byte_pairs(self, a: Self, b: Self) -> Self {
            halves!(sum = self, a = a, b = b => {
                let [even, odd] = byte_products(a, b);
                vreinterpretq_f32_s16(vaddq_s16(vaddq_s16(vreinterpretq_s16_f32(sum), even), odd))
            })
        }
        fn dot_halves(self, a: Self, b: Self) -> Self {
            self.add_i32(halves!(a = a, b = b => {
                let (a, b) = (vreinterpretq_s16_f32(a), vreinterpretq_s16_f32(b));
                let low = vmull_s16(vget_low_s16(a), vget_low_s16(b));
                vreinterpretq_f32_s32(vpaddq_s32(low, vmull_high_s16(a, b)))
            }))
        }
        fn mul_halves(self, other: Self) -> Self {
            halves!(a = self, b = other => {
                vreinterpretq_f32_s16(vmulq_s16(vreinterpretq_s16_f32(a), vreinterpretq_s16_f32(b)))
            })
        }
    }
}

/// The intrinsic would not be inlined into kernels, which are compiled for CPUs without it too.
#[inline(always)]
unsafe fn signed_dot(mut sums: float32x4_t, a: float32x4_t, b: float32x4_t) -> float32x4_t {
    // SAFETY: the caller vouches for the extension, and the instruction touches only its registers.
    unsafe {
        std::arch::asm!(
            ".arch_extension dotprod",
            "sdot {:v}.4s, {:v}.16b, {:v}.16b", inout(vreg) sums, in(vreg) a, in(vreg) b,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    sums
}
