//! Vectors of AVX-512.

use std::arch::x86_64::*;

use super::{Lanes, Vector};

#[derive(Clone, Copy)]
pub(crate) struct Avx512(__m512);

impl Avx512 {
    intrinsics! {
        fn bits(self) -> __m512i { _mm512_castps_si512(self.0) }
        #[unsafe] fn from_bits(bits: __m512i) -> Self { Self(_mm512_castsi512_ps(bits)) }
        // Four elements from each fourth row.
        #[unsafe] fn quads(rows: *const *const f32, at: usize) -> __m512 {
            let low = _mm256_loadu2_m128((*rows.add(4)).add(at), (*rows).add(at));
            let high = _mm256_loadu2_m128((*rows.add(12)).add(at), (*rows.add(8)).add(at));
            _mm512_insertf32x8::<1>(_mm512_castps256_ps512(low), high)
        }
    }
}

impl Lanes for Avx512 {
    intrinsics! {
        fn constant(self, value: f32) -> Self { Self::splat(value) }
        fn add(self, other: Self) -> Self { Self(_mm512_add_ps(self.0, other.0)) }
        fn sub(self, other: Self) -> Self { Self(_mm512_sub_ps(self.0, other.0)) }
        fn mul(self, other: Self) -> Self { Self(_mm512_mul_ps(self.0, other.0)) }
        fn div(self, other: Self) -> Self { Self(_mm512_div_ps(self.0, other.0)) }
        fn mul_add(self, factor: Self, addend: Self) -> Self {
            Self(_mm512_fmadd_ps(self.0, factor.0, addend.0))
        }
        fn at_least(self, floor: Self) -> Self { Self(_mm512_max_ps(floor.0, self.0)) }
        fn at_most(self, ceiling: Self) -> Self { Self(_mm512_min_ps(ceiling.0, self.0)) }
        fn if_less(self, other: Self, then: Self, otherwise: Self) -> Self {
            let less = _mm512_cmp_ps_mask::<_CMP_LT_OQ>(self.0, other.0);
            Self(_mm512_mask_blend_ps(less, otherwise.0, then.0))
        }

        fn and(self, other: Self) -> Self { Self(_mm512_and_ps(self.0, other.0)) }
        fn or(self, other: Self) -> Self { Self(_mm512_or_ps(self.0, other.0)) }
        fn xor(self, other: Self) -> Self { Self(_mm512_xor_ps(self.0, other.0)) }
        fn shift_left(self, bits: i32) -> Self {
            Self::from_bits(_mm512_sllv_epi32(self.bits(), _mm512_set1_epi32(bits)))
        }
        fn shift_right(self, bits: i32) -> Self {
            Self::from_bits(_mm512_srlv_epi32(self.bits(), _mm512_set1_epi32(bits)))
        }
        fn add_i32(self, other: Self) -> Self {
            Self::from_bits(_mm512_add_epi32(self.bits(), other.bits()))
        }
    }
}

impl Vector for Avx512 {
    const LANES: usize = 16;

    #[inline(never)]
    #[target_feature(enable = "avx512f,avx512bw,avx512dq")]
    unsafe fn enter<R>(body: impl FnOnce() -> R) -> R {
        body()
    }

    fn has_fused_dot() -> bool {
        std::is_x86_feature_detected!("avx512vnni")
    }

    intrinsics! {
        #[unsafe] fn fused_dot(self, a: Self, b: Self) -> Self { Self(vnni_dot(self.0, a.0, b.0)) }
        #[unsafe] fn splat(value: f32) -> Self { Self(_mm512_set1_ps(value)) }
        #[unsafe] fn load(src: *const f32) -> Self { Self(_mm512_loadu_ps(src)) }
        #[unsafe] fn load_f16(src: *const u16) -> Self {
            Self(_mm512_cvtph_ps(_mm256_loadu_si256(src.cast())))
        }
        #[unsafe] fn load_i8(src: *const i8) -> Self {
            Self(_mm512_cvtepi32_ps(_mm512_cvtepi8_epi32(_mm_loadu_si128(src.cast()))))
        }
        #[unsafe] fn load_columns(rows: *const *const f32, at: usize) -> [Self; 4] {
            let (a, b) = (Self::quads(rows, at), Self::quads(rows.add(1), at));
            let (c, d) = (Self::quads(rows.add(2), at), Self::quads(rows.add(3), at));
            let (ab_low, ab_high) = (_mm512_unpacklo_ps(a, b), _mm512_unpackhi_ps(a, b));
            let (cd_low, cd_high) = (_mm512_unpacklo_ps(c, d), _mm512_unpackhi_ps(c, d));
            [
                Self(_mm512_shuffle_ps::<0x44>(ab_low, cd_low)),
                Self(_mm512_shuffle_ps::<0xee>(ab_low, cd_low)),
                Self(_mm512_shuffle_ps::<0x44>(ab_high, cd_high)),
                Self(_mm512_shuffle_ps::<0xee>(ab_high, cd_high)),
            ]
        }
        #[unsafe] fn store(self, dst: *mut f32) { _mm512_storeu_ps(dst, self.0) }
        #[unsafe] fn store_f16(self, dst: *mut u16) {
            _mm256_storeu_si256(dst.cast(), _mm512_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(self.0))
        }
        #[unsafe] fn load_first(src: *const f32, count: usize) -> Self {
            Self(_mm512_maskz_loadu_ps(((1u32 << count) - 1) as u16, src))
        }
        #[unsafe] fn store_first(self, dst: *mut f32, count: usize) {
            _mm512_mask_storeu_ps(dst, ((1u32 << count) - 1) as u16, self.0)
        }

        #[unsafe] fn load_bytes(src: *const u8, count: usize) -> Self {
            let bytes = match count >= 16 {
                true => _mm_loadu_si128(src.cast()),
                false => _mm512_castsi512_si128(_mm512_maskz_loadu_epi8((1 << count) - 1, src.cast())),
            };
            Self::from_bits(_mm512_cvtepu8_epi32(bytes))
        }
        #[unsafe] fn store_bytes(self, dst: *mut u8, count: usize) {
            match count >= 16 {
                true => _mm_storeu_si128(dst.cast(), _mm512_cvtepi32_epi8(self.bits())),
                false => _mm512_mask_cvtepi32_storeu_epi8(dst.cast(), (1 << count) - 1, self.bits()),
            }
        }

        fn to_floats(self) -> Self { Self(_mm512_cvtepi32_ps(self.bits())) }
        fn permute(self, from: Self) -> Self { Self(_mm512_permutexvar_ps(from.bits(), self.0)) }
        fn settled(self) -> Self { Self(opaque(self.0)) }
        fn canonical(self) -> Self {
            let is_nan = _mm512_cmp_ps_mask::<_CMP_UNORD_Q>(self.0, self.0);
            Self::from_bits(_mm512_mask_set1_epi32(self.bits(), is_nan, -1))
        }
        fn mul_i32(self, other: Self) -> Self {
            Self::from_bits(_mm512_mullo_epi32(self.bits(), other.bits()))
        }
        fn dot_bytes(self, a: Self, b: Self) -> Self {
            let (a, b) = (a.bits(), b.bits());
            let a_even = _mm512_and_si512(a, _mm512_set1_epi16(0xff));
            let b_even = _mm512_srai_epi16::<8>(_mm512_slli_epi16::<8>(b));
            let even = _mm512_madd_epi16(a_even, b_even);
            let odd = _mm512_madd_epi16(_mm512_srli_epi16::<8>(a), _mm512_srai_epi16::<8>(b));
            self.add_i32(Self::from_bits(even)).add_i32(Self::from_bits(odd))
        }
        fn dot_byte_pairs(self, a: Self, b: Self) -> Self {
            Self::from_bits(_mm512_add_epi16(self.bits(), _mm512_maddubs_epi16(a.bits(), b.bits())))
        }
        fn dot_halves(self, a: Self, b: Self) -> Self {
            self.add_i32(Self::from_bits(_mm512_madd_epi16(a.bits(), b.bits())))
        }
        fn mul_halves(self, other: Self) -> Self {
            Self::from_bits(_mm512_mullo_epi16(self.bits(), other.bits()))
        }
    }
}

/// The intrinsic would not be inlined into kernels, which are compiled for CPUs without VNNI too.
#[inline]
#[target_feature(enable = "avx512f")]
unsafe fn vnni_dot(mut sums: __m512, a: __m512, b: __m512) -> __m512 {
    // SAFETY: the caller vouches for VNNI, and the instruction touches only its registers.
    unsafe {
        std::arch::asm!(
            "vpdpbusd {}, {}, {}", inout(zmm_reg) sums, in(zmm_reg) a, in(zmm_reg) b,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    sums
}

#[inline]
#[target_feature(enable = "avx512f")]
fn opaque(mut vector: __m512) -> __m512 {
    // SAFETY: there is no instruction.
    unsafe {
        std::arch::asm!("/* {} */", inout(zmm_reg) vector, options(pure, nomem, nostack, preserves_flags));
    }
    vector
}
