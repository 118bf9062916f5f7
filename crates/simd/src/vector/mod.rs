//! The operations that kernels are written in, and their form in each instruction set.

/// Defines methods whose bodies are intrinsics of the instruction set at hand.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
macro_rules! intrinsics {
    ($($(#[$unsafe:ident])? fn $name:ident $(<const $n:ident: usize>)? ($($args:tt)*) $(-> $ret:ty)? $body:block)*) => {$(
        #[inline(always)]
        #[allow(unused_unsafe)]
        $($unsafe)? fn $name $(<const $n: usize>)? ($($args)*) $(-> $ret)? {
            // SAFETY: the CPU has the instruction set, since a vector of it exists or the caller
            // of an unsafe method says so. That caller also vouches for any pointer.
            unsafe { $body }
        }
    )*};
}

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
#[cfg(target_arch = "aarch64")]
mod neon;
mod portable;

#[cfg(target_arch = "aarch64")]
pub(crate) use neon::Neon;
pub(crate) use portable::Portable;
#[cfg(target_arch = "x86_64")]
pub(crate) use {avx2::Avx2, avx512::Avx512};

/// The most lanes of any vector.
pub(crate) const MAX_LANES: usize = 16;
/// The most columns of any panel.
pub(crate) const MAX_PANEL: usize = 2 * MAX_LANES;

/// Adding this rounds a float to an integer, which is then its low bits. Adding its bits to an
/// integer below 2^22 makes the float that is their sum.
pub(crate) const ROUND: f32 = 12_582_912.0;

/// Arithmetic on 32-bit lanes, taken as `f32` unless a method says otherwise.
pub(crate) trait Lanes: Copy {
    /// `value` in every lane, with `self` only as the proof that the CPU can.
    fn constant(self, value: f32) -> Self;

    fn add(self, other: Self) -> Self;
    fn sub(self, other: Self) -> Self;
    fn mul(self, other: Self) -> Self;
    fn div(self, other: Self) -> Self;
    /// `self * factor + addend`, rounded once where the instruction set can.
    fn mul_add(self, factor: Self, addend: Self) -> Self;
    /// `if self < other { then } else { otherwise }`.
    fn if_less(self, other: Self, then: Self, otherwise: Self) -> Self;

    fn and(self, other: Self) -> Self;
    fn or(self, other: Self) -> Self;
    fn xor(self, other: Self) -> Self;
    fn shift_left(self, bits: i32) -> Self;
    /// Fills with zeros.
    fn shift_right(self, bits: i32) -> Self;
    fn add_i32(self, other: Self) -> Self;

    /// The greater, or `self` if either is NaN.
    #[inline(always)]
    fn at_least(self, floor: Self) -> Self {
        self.if_less(floor, floor, self)
    }

    /// The lesser, or `self` if either is NaN.
    #[inline(always)]
    fn at_most(self, ceiling: Self) -> Self {
        ceiling.if_less(self, ceiling, self)
    }
}

/// Defines methods that apply to each vector of an array in turn.
macro_rules! interleaved {
    ($($name:ident($($arg:ident),*)),*) => {$(
        #[inline(always)]
        fn $name(mut self, $($arg: Self),*) -> Self {
            for i in 0..N {
                self[i] = self[i].$name($($arg[i]),*);
            }
            self
        }
    )*};
}

/// Several vectors in step, so that the latency of one's long chain hides behind the others.
impl<V: Lanes, const N: usize> Lanes for [V; N] {
    #[inline(always)]
    fn constant(self, value: f32) -> Self {
        [self[0].constant(value); N]
    }

    #[inline(always)]
    fn shift_left(mut self, bits: i32) -> Self {
        for i in 0..N {
            self[i] = self[i].shift_left(bits);
        }
        self
    }

    #[inline(always)]
    fn shift_right(mut self, bits: i32) -> Self {
        for i in 0..N {
            self[i] = self[i].shift_right(bits);
        }
        self
    }

    interleaved!(
        add(a),
        sub(a),
        mul(a),
        div(a),
        mul_add(a, b),
        if_less(a, b, c),
        at_least(a),
        at_most(a)
    );
    interleaved!(and(a), or(a), xor(a), add_i32(a));
}

/// The lanes of one register.
///
/// Making one is unsafe, because the CPU must have the instruction set; holding one is the proof
/// that makes the arithmetic safe. Pointers need no alignment, and must be valid for the lanes
/// that a method touches. Code is only fast when inlined into [`kernel!`].
pub(crate) trait Vector: Lanes {
    const LANES: usize;
    /// Whether [`Lanes::mul_add`] rounds once.
    const FUSES: bool = true;
    /// Whether [`Vector::fused_dot`] takes both its operands as `i8`.
    const SIGNED_DOT: bool = false;

    /// Calls `body` in a function of its own that is compiled for this instruction set.
    unsafe fn enter<R>(body: impl FnOnce() -> R) -> R;

    unsafe fn splat(value: f32) -> Self;
    unsafe fn load(src: *const f32) -> Self;
    unsafe fn load_f16(src: *const u16) -> Self;

    /// Transposes: lane `i` of result `j` is `rows[i][at + j]`.
    unsafe fn load_columns(rows: *const *const f32, at: usize) -> [Self; 4];
    unsafe fn store(self, dst: *mut f32);
    unsafe fn store_f16(self, dst: *mut u16);

    /// Sets all the bits of each NaN. Which of two NaN an instruction keeps depends on the order
    /// of its operands, which is the compiler's choice and differs from one tile's shape to another.
    fn canonical(self) -> Self;

    fn mul_i32(self, other: Self) -> Self;
    /// Adds to each `i32` the dot product of the lane's four `u8` in `a` and four `i8` in `b`.
    fn dot_bytes(self, a: Self, b: Self) -> Self;

    /// Adds to each `i16`, wrapping, the dot product of its two `u8` in `a` and two `i8` in `b`,
    /// which must fit one.
    fn dot_byte_pairs(self, a: Self, b: Self) -> Self;
    /// Adds to each `i32` the dot product of the lane's two `i16` in `a` and in `b`.
    fn dot_halves(self, a: Self, b: Self) -> Self;
    /// The low bits of the product of each `i16`.
    fn mul_halves(self, other: Self) -> Self;

    /// Itself, hidden from the optimizer, which would otherwise regroup a chain of integer sums
    /// into more partial sums than there are registers.
    #[inline(always)]
    fn settled(self) -> Self {
        self
    }

    /// Whether this CPU has one instruction for [`Vector::dot_bytes`].
    fn has_fused_dot() -> bool {
        false
    }

    /// That instruction. Unsafe unless [`Vector::has_fused_dot`].
    #[inline(always)]
    unsafe fn fused_dot(self, a: Self, b: Self) -> Self {
        self.dot_bytes(a, b)
    }

    /// Loads a vector of `i8`, as `f32`.
    #[inline(always)]
    unsafe fn load_i8(src: *const i8) -> Self {
        let mut lanes = [0.0; MAX_LANES];
        // SAFETY: the caller vouches for the elements, and `lanes` holds any vector.
        unsafe {
            for i in 0..Self::LANES {
                lanes[i] = (*src.add(i)).into();
            }
            Self::load(lanes.as_ptr())
        }
    }

    /// Loads a vector of `u8` as `i32`, or `count` of them if that is fewer.
    #[inline(always)]
    unsafe fn load_bytes(src: *const u8, count: usize) -> Self {
        let (mut bytes, mut lanes) = ([0; MAX_LANES], [0u32; MAX_LANES]);
        // SAFETY: the caller vouches for the elements, and the arrays hold any vector.
        unsafe {
            match count >= Self::LANES {
                true => src.copy_to_nonoverlapping(bytes.as_mut_ptr(), Self::LANES),
                false => src.copy_to_nonoverlapping(bytes.as_mut_ptr(), count),
            }
            for i in 0..Self::LANES {
                lanes[i] = bytes[i].into();
            }
            Self::load(lanes.as_ptr().cast())
        }
    }

    /// Stores the low byte of each lane, or of the first `count` if that is fewer.
    #[inline(always)]
    unsafe fn store_bytes(self, dst: *mut u8, count: usize) {
        let bytes = self.lanes().map(|lane| lane.to_bits() as u8);
        // SAFETY: the caller vouches for the elements.
        unsafe {
            match count >= Self::LANES {
                true => dst.copy_from_nonoverlapping(bytes.as_ptr(), Self::LANES),
                false => dst.copy_from_nonoverlapping(bytes.as_ptr(), count),
            }
        }
    }

    /// Each `i32`, as the nearest `f32`.
    #[inline(always)]
    fn to_floats(self) -> Self {
        let lanes = self.lanes().map(|lane| lane.to_bits() as i32 as f32);
        // SAFETY: `lanes` holds any vector, and `self` proves the instruction set.
        unsafe { Self::load(lanes.as_ptr()) }
    }

    /// Lane `i` of the result is the lane that the integer in lane `i` of `from` names.
    #[inline(always)]
    fn permute(self, from: Self) -> Self {
        let (old, mut new) = (self.lanes(), from.lanes());
        for lane in &mut new[..Self::LANES] {
            *lane = old[lane.to_bits() as usize % Self::LANES];
        }
        // SAFETY: `new` holds any vector, and `self` proves the instruction set.
        unsafe { Self::load(new.as_ptr()) }
    }

    /// Loads `count <= LANES` lanes, and zeros the rest.
    #[inline(always)]
    unsafe fn load_first(src: *const f32, count: usize) -> Self {
        let mut lanes = [0.0; MAX_LANES];
        // SAFETY: the caller vouches for `count` elements, and `lanes` holds any vector.
        unsafe {
            src.cast::<u8>().copy_to_nonoverlapping(lanes.as_mut_ptr().cast(), 4 * count);
            Self::load(lanes.as_ptr())
        }
    }

    /// Stores `count <= LANES` lanes.
    #[inline(always)]
    unsafe fn store_first(self, dst: *mut f32, count: usize) {
        // SAFETY: the caller vouches for `count` elements.
        unsafe {
            dst.cast::<u8>().copy_from_nonoverlapping(self.lanes().as_ptr().cast(), 4 * count)
        }
    }

    /// Loads a whole vector, or `count` lanes if that is fewer.
    #[inline(always)]
    unsafe fn load_up_to(src: *const f32, count: usize) -> Self {
        // SAFETY: the caller vouches for these lanes.
        unsafe { if count >= Self::LANES { Self::load(src) } else { Self::load_first(src, count) } }
    }

    /// Stores the whole vector, or `count` lanes if that is fewer.
    #[inline(always)]
    unsafe fn store_up_to(self, dst: *mut f32, count: usize) {
        // SAFETY: the caller vouches for these lanes.
        unsafe { if count >= Self::LANES { self.store(dst) } else { self.store_first(dst, count) } }
    }

    /// Loads `N` vectors that lie `stride` elements apart.
    #[inline(always)]
    unsafe fn load_each<const N: usize>(src: *const f32, stride: usize) -> [Self; N] {
        // SAFETY: the caller vouches for each vector.
        unsafe {
            let mut vectors = [Self::splat(0.0); N];
            for i in 0..N {
                vectors[i] = Self::load(src.add(i * stride));
            }
            vectors
        }
    }

    /// Stores `vectors`, `stride` elements apart.
    #[inline(always)]
    unsafe fn store_each<const N: usize>(vectors: [Self; N], dst: *mut f32, stride: usize) {
        for i in 0..N {
            // SAFETY: the caller vouches for each vector.
            unsafe { vectors[i].store(dst.add(i * stride)) };
        }
    }

    /// Loads one element into every lane.
    #[inline(always)]
    unsafe fn broadcast(src: *const f32) -> Self {
        // SAFETY: the caller vouches for the element and the instruction set.
        unsafe { Self::splat(src.read_unaligned()) }
    }

    /// The lanes, followed by zeros.
    #[inline(always)]
    fn lanes(self) -> [f32; MAX_LANES] {
        let mut lanes = [0.0; MAX_LANES];
        // SAFETY: `lanes` holds any vector.
        unsafe { self.store(lanes.as_mut_ptr()) };
        lanes
    }

    /// The sum of the lanes.
    #[inline(always)]
    fn sum(self) -> f32 {
        let mut lanes = self.lanes();
        for level in 1..=Self::LANES.ilog2() {
            let half = Self::LANES >> level;
            for i in 0..half {
                lanes[i] += lanes[i + half];
            }
        }
        lanes[0]
    }
}

/// Runs `$body` as a function compiled for the instruction set of `$V`. Unsafe as `V::enter`.
macro_rules! kernel {
    ($V:ty, $body:expr) => {
        <$V as $crate::vector::Vector>::enter(
            #[inline(always)]
            move || $body,
        )
    };
}
pub(crate) use kernel;

/// Hints that `address`, which need not be valid, will soon be read.
#[inline(always)]
pub(crate) fn prefetch<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 has SSE, and a prefetch never faults.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(address.cast());
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a prefetch never faults, and changes no register or memory.
    unsafe {
        std::arch::asm!("prfm pldl2keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
    let _ = address;
}

/// Hides `offset` from the optimizer. Loops over it then keep a base and an index, rather than
/// become an addition for each row or a call to `memcpy`.
#[inline(always)]
pub(crate) fn opaque(#[allow(unused_mut)] mut offset: usize) -> usize {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: there is no instruction.
    unsafe {
        std::arch::asm!("/* {} */", inout(reg) offset, options(pure, nomem, nostack, preserves_flags))
    };
    offset
}
