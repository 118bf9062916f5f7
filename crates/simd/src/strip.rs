//! Transcendental functions of strips of elements, for generated code to call.

use crate::isa::dispatch;
use crate::vector::{Vector, kernel};
use crate::{Isa, math};

/// Writes a function of the `n` elements at `src` to `dst`. The pointers need no alignment, and
/// are either equal or do not overlap. An element's result depends on that element alone.
pub type Strip = unsafe extern "C" fn(src: *const f32, dst: *mut f32, n: usize);

macro_rules! functions {
    ($($(#[$doc:meta])* $variant:ident => $name:ident,)*) => {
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
}
