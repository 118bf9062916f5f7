//! Vectors of AVX2, with FMA and F16C.

use std::arch::x86_64::*;

use super::{Lanes, Vector};

#[derive(Clone, Copy)]
pub(crate) struct Avx2(__m256);

impl Avx2 {
    intrinsics! {
        fn bits(self) -> __m256i { _mm256_castps_si256(self.0) }
        #[unsafe] fn from_bits(bits: __m256i) -> Self { Self(_mm256_castsi256_ps(bits)) }
        #[unsafe] fn first(count: usize) -> __m256i {
            _mm256_cmpgt_epi32(_mm256_set1_epi32(count as i32), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7))
        }
        // Four elements from each fourth row.
        #[unsafe] fn quads(rows: *const *const f32, at: usize) -> __m256 {
            _mm256_loadu2_m128((*rows.add(4)).add(at), (*rows).add(at))
        }
    }
}

impl Lanes for Avx2 {
    intrinsics! {
        fn constant(self, value: f32) -> Self { Self::splat(value) }
        fn add(self, other: Self) -> Self { Self(_mm256_add_ps(self.0, other.0)) }
        fn sub(self, other: Self) -> Self { Self(_mm256_sub_ps(self.0, other.0)) }
        fn mul(self, other: Self) -> Self { Self(_mm256_mul_ps(self.0, other.0)) }
        fn div(self, other: Self) -> Self { Self(_mm256_div_ps(self.0, other.0)) }
        fn mul_add(self, factor: Self, addend: Self) -> Self {
            Self(_mm256_fmadd_ps(self.0, factor.0, addend.0))
        }
        fn at_least(self, floor: Self) -> Self { Self(_mm256_max_ps(floor.0, self.0)) }
        fn at_most(self, ceiling: Self) -> Self { Self(_mm256_min_ps(ceiling.0, self.0)) }
        fn if_less(self, other: Self, then: Self, otherwise: Self) -> Self {
            let less = _mm256_cmp_ps::<_CMP_LT_OQ>(self.0, other.0);
            Self(_mm256_blendv_ps(otherwise.0, then.0, less))
        }

        fn and(self, other: Self) -> Self { Self(_mm256_and_ps(self.0, other.0)) }
        fn or(self, other: Self) -> Self { Self(_mm256_or_ps(self.0, other.0)) }
        fn xor(self, other: Self) -> Self { Self(_mm256_xor_ps(self.0, other.0)) }
        fn shift_left(self, bits: i32) -> Self {
            Self::from_bits(_mm256_sllv_epi32(self.bits(), _mm256_set1_epi32(bits)))
        }
        fn shift_right(self, bits: i32) -> Self {
            Self::from_bits(_mm256_srlv_epi32(self.bits(), _mm256_set1_epi32(bits)))
        }
        fn add_i32(self, other: Self) -> Self {
            Self::from_bits(_mm256_add_epi32(self.bits(), other.bits()))
        }
    }
}

impl Vector for Avx2 {
    const LANES: usize = 8;

    #[inline(never)]
    #[target_feature(enable = "avx2,fma,f16c")]
    unsafe fn enter<R>(body: impl FnOnce() -> R) -> R {
        body()
    }

    intrinsics! {
        #[unsafe] fn splat(value: f32) -> Self { Self(_mm256_set1_ps(value)) }
        #[unsafe] fn load(src: *const f32) -> Self { Self(_mm256_loadu_ps(src)) }
        #[unsafe] fn load_f16(src: *const u16) -> Self {
            Self(_mm256_cvtph_ps(_mm_loadu_si128(src.cast())))
        }
        #[unsafe] fn load_i8(src: *const i8) -> Self {
            Self(_mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(_mm_loadl_epi64(src.cast()))))
        }
        #[unsafe] fn load_columns(rows: *const *const f32, at: usize) -> [Self; 4] {
            let (a, b) = (Self::quads(rows, at), Self::quads(rows.add(1), at));
            let (c, d) = (Self::quads(rows.add(2), at), Self::quads(rows.add(3), at));
            let (ab_low, ab_high) = (_mm256_unpacklo_ps(a, b), _mm256_unpackhi_ps(a, b));
            let (cd_low, cd_high) = (_mm256_unpacklo_ps(c, d), _mm256_unpackhi_ps(c, d));
            [
                Self(_mm256_shuffle_ps::<0x44>(ab_low, cd_low)),
                Self(_mm256_shuffle_ps::<0xee>(ab_low, cd_low)),
                Self(_mm256_shuffle_ps::<0x44>(ab_high, cd_high)),
                Self(_mm256_shuffle_ps::<0xee>(ab_high, cd_high)),
            ]
        }
        #[unsafe] fn store(self, dst: *mut f32) { _mm256_storeu_ps(dst, self.0) }
        #[unsafe] fn store_f16(self, dst: *mut u16) {
            _mm_storeu_si128(dst.cast(), _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(self.0))
        }
        #[unsafe] fn load_first(src: *const f32, count: usize) -> Self {
            Self(_mm256_maskload_ps(src, Self::first(count)))
        }
        #[unsafe] fn store_first(self, dst: *mut f32, count: usize) {
            _mm256_maskstore_ps(dst, Self::first(count), self.0)
        }

        #[unsafe] fn load_bytes(src: *const u8, count: usize) -> Self {
            let bytes = match count >= 8 {
                true => src.cast::<i64>().read_unaligned(),
                false => (0..count).fold(0, |word, i| word | i64::from(*src.add(i)) << (8 * i)),
            };
            Self::from_bits(_mm256_cvtepu8_epi32(_mm_cvtsi64_si128(bytes)))
        }
        #[unsafe] fn store_bytes(self, dst: *mut u8, count: usize) {
            let quads = _mm256_shuffle_epi8(self.bits(), _mm256_set1_epi32(0x0c08_0400));
            let both = _mm256_permutevar8x32_epi32(quads, _mm256_set1_epi64x(4 << 32));
            let bytes = _mm_cvtsi128_si64(_mm256_castsi256_si128(both));
            match count >= 8 {
                true => dst.cast::<i64>().write_unaligned(bytes),
                false => (0..count).for_each(|i| *dst.add(i) = (bytes >> (8 * i)) as u8),
            }
        }

        fn to_floats(self) -> Self { Self(_mm256_cvtepi32_ps(self.bits())) }
        fn permute(self, from: Self) -> Self { Self(_mm256_permutevar8x32_ps(self.0, from.bits())) }
        fn settled(self) -> Self { Self(opaque(self.0)) }
        fn canonical(self) -> Self { self.or(Self(_mm256_cmp_ps::<_CMP_UNORD_Q>(self.0, self.0))) }
        fn mul_i32(self, other: Self) -> Self {
            Self::from_bits(_mm256_mullo_epi32(self.bits(), other.bits()))
        }
        fn dot_bytes(self, a: Self, b: Self) -> Self {
            let (a, b) = (a.bits(), b.bits());
            let a_even = _mm256_and_si256(a, _mm256_set1_epi16(0xff));
            let b_even = _mm256_srai_epi16::<8>(_mm256_slli_epi16::<8>(b));
            let even = _mm256_madd_epi16(a_even, b_even);
            let odd = _mm256_madd_epi16(_mm256_srli_epi16::<8>(a), _mm256_srai_epi16::<8>(b));
            self.add_i32(Self::from_bits(even)).add_i32(Self::from_bits(odd))
        }
        fn dot_byte_pairs(self, a: Self, b: Self) -> Self {
            Self::from_bits(_mm256_add_epi16(self.bits(), _mm256_maddubs_epi16(a.bits(), b.bits())))
        }
        fn dot_halves(self, a: Self, b: Self) -> Self {
            self.add_i32(Self::from_bits(_mm256_madd_epi16(a.bits(), b.bits())))
        }
        fn mul_halves(self, other: Self) -> Self {
            Self::from_bits(_mm256_mullo_epi16(self.bits(), other.bits()))
        }
    }
}

#[inline]
#[target_feature(enable = "avx")]
fn opaque(mut vector: __m256) -> __m256 {
    // SAFETY: there is no instruction.
    unsafe {
        std::arch::asm!("/* {} */", inout(ymm_reg) vector, options(pure, nomem, nostack, preserves_flags));
    }
    vector
}
