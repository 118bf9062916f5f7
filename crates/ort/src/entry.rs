//! Makes C functions of Rust ones, with the signatures that `ort-sys` declares.

use std::mem::{self, MaybeUninit};
use std::panic::{self, AssertUnwindSafe};
use std::ptr;

use ort_sys::{OrtDeviceMemoryType, OrtErrorCode, OrtHardwareDeviceType, OrtStatusPtr};

use crate::argument::Argument;
use crate::status::{Result, Status, invalid};

/// Stands for one entry of the API.
pub trait Entry {
    const NAME: &str;
}

/// What an entry returns to C.
pub trait Reply {
    type Success;

    fn from_result(result: Result<Self::Success>) -> Self;
}

impl Reply for OrtStatusPtr {
    type Success = ();

    fn from_result(result: Result) -> Self {
        result.map_or_else(Status::into_c, |()| Self::default())
    }
}

/// Entries that have no status to return fail with a neutral value.
macro_rules! plain_replies {
    ($($(<$generic:ident>)? for $type:ty = $failure:expr;)*) => {$(
        impl$(<$generic>)? Reply for $type {
            type Success = Self;

            fn from_result(result: Result<Self>) -> Self {
                result.unwrap_or($failure)
            }
        }
    )*};
}

plain_replies! {
    for () = ();
    for bool = false;
    for u32 = 0;
    for i64 = 0;
    for usize = 0;
    <T> for *const T = ptr::null();
    <T> for *mut T = ptr::null_mut();
    for OrtErrorCode = OrtErrorCode::ORT_OK;
    for OrtHardwareDeviceType = OrtHardwareDeviceType::OrtHardwareDeviceType_CPU;
    for OrtDeviceMemoryType = OrtDeviceMemoryType::OrtDeviceMemoryType_DEFAULT;
}

/// Turns a panic into a status.
pub fn guarded<T>(body: impl FnOnce() -> Result<T>) -> Result<T> {
    panic::catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("a panic");
        Err(Status::new(OrtErrorCode::ORT_FAIL, format!("internal error: {text}")))
    })
}

/// A C function that does nothing, and fails with a status that names it.
pub trait Refusing {
    fn refusing<E: Entry>() -> Self;
}

/// A C function that does nothing, and succeeds.
pub trait Accepting {
    fn accepting() -> Self;
}

/// A C function that converts its arguments to `Arguments`, and calls `F`.
pub trait Calling<F, Arguments> {
    fn calling<E: Entry>(function: F) -> Self;
}

/// Arguments arrive as `MaybeUninit`, as C may pass numbers that no variant of an enum has.
macro_rules! signatures {
    ($(($($c:ident $rust:ident),*))*) => {$(
        impl<R: Reply, $($c),*> Refusing for unsafe extern "system" fn($($c),*) -> R {
            fn refusing<E: Entry>() -> Self {
                extern "system" fn refuse<E: Entry, R: Reply, $($c),*>($(_: MaybeUninit<$c>),*) -> R {
                    R::from_result(Err(Status::unimplemented(E::NAME)))
                }
                // SAFETY: `MaybeUninit<T>` has the ABI of `T`.
                unsafe { mem::transmute::<*const (), Self>(refuse::<E, R, $($c),*> as *const ()) }
            }
        }

        impl<R: Reply<Success = ()>, $($c),*> Accepting for unsafe extern "system" fn($($c),*) -> R {
            fn accepting() -> Self {
                extern "system" fn accept<R: Reply<Success = ()>, $($c),*>($(_: MaybeUninit<$c>),*) -> R {
                    R::from_result(Ok(()))
                }
                // SAFETY: `MaybeUninit<T>` has the ABI of `T`.
                unsafe { mem::transmute::<*const (), Self>(accept::<R, $($c),*> as *const ()) }
            }
        }

        impl<F, R: Reply, $($c, $rust: Argument<$c>),*> Calling<F, ($($rust,)*)>
            for unsafe extern "system" fn($($c),*) -> R
        where
            F: Copy + Fn($($rust),*) -> Result<R::Success>,
        {
            fn calling<E: Entry>(_: F) -> Self {
                unsafe extern "system" fn call<E: Entry, F, R: Reply, $($c, $rust: Argument<$c>),*>(
                    $($c: MaybeUninit<$c>),*
                ) -> R
                where
                    F: Fn($($rust),*) -> Result<R::Success>,
                {
                    const { assert!(size_of::<F>() == 0) };
                    // SAFETY: `calling` was given a copy of this function, which has no bytes.
                    let function: F = unsafe { mem::zeroed() };
                    let _position = &mut 0;
                    // SAFETY: the caller keeps the API's contract.
                    R::from_result(guarded(|| function($(unsafe { convert::<E, _, _>($c, _position) }?),*)))
                }
                let call = call::<E, F, R, $($c, $rust),*> as *const ();
                // SAFETY: `MaybeUninit<T>` has the ABI of `T`.
                unsafe { mem::transmute::<*const (), Self>(call) }
            }
        }
    )*};
}

/// # Safety
/// As for [`Argument::from_c`].
unsafe fn convert<E: Entry, C, A: Argument<C>>(
    passed: MaybeUninit<C>,
    position: &mut usize,
) -> Result<A> {
    *position += 1;
    // SAFETY: the caller's promise.
    let argument = unsafe { A::from_c(passed) };
    argument.ok_or_else(|| invalid!("{}: argument {position} must not be null", E::NAME))
}

signatures! {
    ()
    (C0 A0)
    (C0 A0, C1 A1)
    (C0 A0, C1 A1, C2 A2)
    (C0 A0, C1 A1, C2 A2, C3 A3)
    (C0 A0, C1 A1, C2 A2, C3 A3, C4 A4)
    (C0 A0, C1 A1, C2 A2, C3 A3, C4 A4, C5 A5)
    (C0 A0, C1 A1, C2 A2, C3 A3, C4 A4, C5 A5, C6 A6)
    (C0 A0, C1 A1, C2 A2, C3 A3, C4 A4, C5 A5, C6 A6, C7 A7)
    (C0 A0, C1 A1, C2 A2, C3 A3, C4 A4, C5 A5, C6 A6, C7 A7, C8 A8)
    (C0 A0, C1 A1, C2 A2, C3 A3, C4 A4, C5 A5, C6 A6, C7 A7, C8 A8, C9 A9)
    (C0 A0, C1 A1, C2 A2, C3 A3, C4 A4, C5 A5, C6 A6, C7 A7, C8 A8, C9 A9, C10 A10, C11 A11)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_becomes_a_status() {
        struct Test;
        impl Entry for Test {
            const NAME: &str = "Test";
        }
        fn faulty(index: usize) -> Result {
            panic!("no element {index}")
        }
        let entry: unsafe extern "system" fn(usize) -> OrtStatusPtr =
            Calling::calling::<Test>(faulty);
        // SAFETY: it takes any number, and the status is read before it is released.
        unsafe {
            let status = entry(7).0;
            let message = std::ffi::CStr::from_ptr((crate::API.GetErrorMessage)(status));
            assert_eq!(message, c"internal error: no element 7");
            (crate::API.ReleaseStatus)(status);
        }
    }
}
