//! Loops that do nothing but multiply, or read, to find what a core can reach.

use std::hint::black_box;
use std::time::Instant;

use crate::Isa;
use crate::isa::dispatch;
use crate::vector::{Lanes, Vector, kernel};

/// Independent sums, enough to hide the latency of any CPU's multiplier.
const SUMS: usize = 12;
const STEPS: usize = 20_000;

/// The best rate at which `work` does so many operations, in billions a second.
fn rate(operations: usize, work: impl Fn()) -> f64 {
    let seconds = |_| {
        let start = Instant::now();
        work();
        start.elapsed().as_secs_f64()
    };
    operations as f64 / (0..8).map(seconds).fold(f64::INFINITY, f64::min).max(1e-9) / 1e9
}

/// The rate of `step`, which does `operations` in each lane.
fn rate_of<V: Vector>(operations: usize, step: impl Fn(V, V) -> V + Copy) -> f64 {
    // SAFETY: both callers have checked the instruction set.
    rate(STEPS * SUMS * V::LANES * operations, || unsafe {
        kernel!(V, {
            let (mut sums, factor) = (black_box([V::splat(1.0); SUMS]), black_box(V::splat(0.5)));
            for _ in 0..STEPS {
                for sum in &mut sums {
                    *sum = step(*sum, factor).settled();
                }
            }
            black_box(sums);
        })
    })
}

/// Billions of operations on `f32` in a second, on one thread.
pub fn float_rate(isa: Isa) -> f64 {
    dispatch!(Isa::best(Some(isa)), V => {
        rate_of::<V>(2, #[inline(always)] |sum, x| sum.mul_add(x, x))
    })
}

/// Billions of operations in a second, in dot products of bytes on one thread.
pub fn integer_rate(isa: Isa) -> f64 {
    let isa = Isa::best(Some(isa));
    #[cfg(target_arch = "x86_64")]
    if isa == Isa::Amx && crate::integer::amx::is_granted() {
        use crate::integer::amx::{SPIN_OPERATIONS, spin};
        // SAFETY: the tiles are granted.
        return rate(SPIN_OPERATIONS, || unsafe { spin() });
    }
    dispatch!(isa, V => match V::has_fused_dot() {
        // SAFETY: the CPU has the instruction.
        true => rate_of::<V>(8, #[inline(always)] |sum, x| unsafe { sum.fused_dot(x, x) }),
        false => rate_of::<V>(8, #[inline(always)] |sum, x| sum.dot_byte_pairs(sum, x)),
    })
}

/// Reads the elements in several streams at once, as a product reads its weights.
pub fn read_all(isa: Isa, elements: &[f32]) {
    const STREAMS: usize = 4;
    let (start, len) = (elements.as_ptr(), elements.len() / STREAMS);
    // SAFETY: `best` checks the instruction set, and each load lies within its stream.
    dispatch!(Isa::best(Some(isa)), V => unsafe {
        kernel!(V, {
            let mut bits = [V::splat(0.0); STREAMS];
            for vector in 0..len / V::LANES {
                bits = bits.or(V::load_each(start.add(vector * V::LANES), len));
            }
            black_box(bits);
        })
    })
}
