//! The library routines that generated code calls on strips: wide ones from the SIMD crate where
//! it has them, and plain loops for the rest.

use pellucid_ir::{Func, Math};
use pellucid_simd::{Function, Isa};
use pellucid_tensor::{DType, Element};

/// Its arguments are `(operand, result, count)`, then `selector` if there is one, then the second
/// operand if there is one.
pub struct Routine {
    pub address: usize,
    pub selector: Option<usize>,
}

pub fn routine(isa: Isa, func: Func, dtype: DType) -> Routine {
    let plain = |address: *const ()| Routine { address: address as usize, selector: None };
    let Func::Math(math) = func else {
        return plain(match (func, dtype) {
            (Func::Rem, DType::F32) => remainders::<f32> as _,
            (Func::Rem, _) => remainders::<f64> as _,
            (_, DType::F32) => powers::<f32> as _,
            (_, DType::F64) => powers::<f64> as _,
            (_, DType::I64) => powers::<i64> as _,
            _ => powers::<u64> as _,
        });
    };
    let selector = Math::ALL.iter().position(|&other| other == math);
    match (dtype, wide(math)) {
        (DType::F32, Some(function)) => plain(pellucid_simd::strip(isa, function) as _),
        (DType::F32, None) => Routine { selector, ..plain(unary::<f32> as _) },
        _ => Routine { selector, ..plain(unary::<f64> as _) },
    }
}

fn wide(math: Math) -> Option<Function> {
    Some(match math {
        Math::Exp => Function::Exp,
        Math::Log => Function::Log,
        Math::Tanh => Function::Tanh,
        Math::Sigmoid => Function::Sigmoid,
        Math::Erf => Function::Erf,
        Math::Gelu => Function::Gelu,
        Math::GeluTanh => Function::GeluTanh,
        Math::Silu => Function::Silu,
        Math::HardSwish => Function::HardSwish,
        Math::Expm1 => Function::Expm1,
        Math::Log1p => Function::Log1p,
        Math::Atan => Function::Atan,
        Math::Sin => Function::Sin,
        Math::Cos => Function::Cos,
        _ => return None,
    })
}

/// # Safety
/// Each pointer is valid for `count` elements, at any alignment. So it is for the routines below.
unsafe fn zip<T>(a: *const T, b: *const T, result: *mut T, count: usize, f: impl Fn(T, T) -> T) {
    for i in 0..count {
        // SAFETY: `i` is below `count`.
        unsafe {
            result.add(i).write_unaligned(f(a.add(i).read_unaligned(), b.add(i).read_unaligned()))
        }
    }
}

unsafe extern "C" fn unary<T: Element>(x: *const T, result: *mut T, count: usize, selector: usize) {
    let math = Math::ALL[selector];
    // SAFETY: the caller's promise is the same.
    unsafe { zip(x, x, result, count, |x, _| T::from_f64(math.apply(x.to_f64()))) }
}

unsafe extern "C" fn remainders<T: Element>(
    a: *const T,
    result: *mut T,
    count: usize,
    b: *const T,
) {
    // SAFETY: the caller's promise is the same.
    unsafe { zip(a, b, result, count, |a, b| T::from_f64(a.to_f64() % b.to_f64())) }
}

unsafe extern "C" fn powers<T: Element>(a: *const T, result: *mut T, count: usize, b: *const T) {
    let power = |a: T, b: T| match T::DTYPE.is_float() {
        true => T::from_f64(a.to_f64().powf(b.to_f64())),
        false => T::from_i128(pellucid_ir::integer_power(a.to_i128(), b.to_i128())),
    };
    // SAFETY: the caller's promise is the same.
    unsafe { zip(a, b, result, count, power) }
}
