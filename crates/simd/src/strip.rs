//! Transcendental functions of strips of elements, for generated code to call.

use crate::isa::dispatch;
use crate::vector::{Vector, kernel};
use crate::{Isa, math};

/// Writes a function of the `n` elements at `src` to `dst`. The pointers need no alignment, and
/// are either equal or do not overlap. An element's result depends on that element alone.
pub type Strip = unsafe extern "C" fn(src: *const f32, dst: *mut f32, n: usize);

macro_rules! functions {
    ($($(#[$doc:meta])* $variant:ident => $name:ident $(beyond $scalar:path)?,)*) => {
        /// A function that is offered as a [`Strip`].
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum Function {
            $($(#[$doc])* $variant,)*
        }

        impl Function {
            /// Every function.
            pub const ALL: &[Function] = &[$(Function::$variant),*];
        }

        /// The routine for `function`.
        pub fn strip(isa: Isa, function: Function) -> Strip {
            match function {
                $(Function::$variant => dispatch!(Isa::best(Some(isa)), V => $name::<V>),)*
            }
        }

        $(unsafe extern "C" fn $name<V: Vector>(src: *const f32, dst: *mut f32, n: usize) {
            // SAFETY: `strip` checked the instruction set, and no access passes `n`.
            unsafe {
                kernel!(V, {
                    $(if !are_moderate_angles::<V>(src, n) {
                        for at in (0..n).step_by(V::LANES) {
                            let angles = V::load_up_to(src.add(at), n - at);
                            mend_large_angles(angles, math::$name(angles), $scalar)
                                .store_up_to(dst.add(at), n - at);
                        }
                        return;
                    })?
                    let mut at = 0;
                    while at + 4 * V::LANES <= n {
                        let vectors = V::load_each::<4>(src.add(at), V::LANES);
                        V::store_each(math::$name(vectors), dst.add(at), V::LANES);
                        at += 4 * V::LANES;
                    }
                    while at < n {
                        let vector = V::load_up_to(src.add(at), n - at);
                        math::$name(vector).store_up_to(dst.add(at), n - at);
                        at += V::LANES;
                    }
                })
            }
        })*
    };
}

functions! {
    /// `e^x`
    Exp => exp,
    /// The natural logarithm.
    Log => log,
    /// The hyperbolic tangent.
    Tanh => tanh,
    /// `1 / (1 + e^-x)`
    Sigmoid => sigmoid,
    /// The error function.
    Erf => erf,
    /// `x * (1 + erf(x / sqrt(2))) / 2`
    Gelu => gelu,
    /// `x * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x^3))) / 2`
    GeluTanh => gelu_tanh,
    /// `x / (1 + e^-x)`
    Silu => silu,
    /// `x * clamp(x + 3, 0, 6) / 6`
    HardSwish => hard_swish,
    /// `e^x - 1`
    Expm1 => expm1,
    /// `ln(1 + x)`
    Log1p => log1p,
    /// The arc tangent.
    Atan => atan,
    /// The sine.
    Sin => sin beyond f64::sin,
    /// The cosine.
    Cos => cos beyond f64::cos,
}

/// The largest angle whose whole turns the vector code takes off exactly.
const fn largest_angle<V: Vector>() -> f32 {
    if V::FUSES { math::LARGEST_ANGLE } else { 1.0 }
}

/// Whether none of the `n` elements at `src` is a larger angle.
#[inline(always)]
unsafe fn are_moderate_angles<V: Vector>(src: *const f32, n: usize) -> bool {
    // SAFETY: the caller vouches for the elements and the instruction set.
    unsafe {
        let mut largest = V::splat(0.0);
        for at in (0..n).step_by(V::LANES) {
            largest = largest.at_least(math::abs(V::load_up_to(src.add(at), n - at)));
        }
        let (zero, one) = (V::splat(0.0), V::splat(1.0));
        V::splat(largest_angle::<V>()).if_less(largest, one, zero).sum() == 0.0
    }
}

/// The `results` of `angles`, with `exact` in place of those of the larger ones.
#[inline(always)]
fn mend_large_angles<V: Vector>(angles: V, results: V, exact: fn(f64) -> f64) -> V {
    let mut lanes = results.lanes();
    for (result, angle) in lanes.iter_mut().zip(angles.lanes()) {
        if angle.abs() > largest_angle::<V>() {
            *result = exact(angle.into()) as f32;
        }
    }
    // SAFETY: `lanes` holds any vector, and `results` proves the instruction set.
    unsafe { V::load(lanes.as_ptr()) }
}
