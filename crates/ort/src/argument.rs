//! What C passes, as Rust types. They rest on the API's contract, and last for one call.

use std::ffi::{CStr, CString, c_char, c_void};
use std::mem::MaybeUninit;
use std::path::PathBuf;
use std::ptr::NonNull;

use ort_sys::*;

use crate::status::{Result, invalid};

/// What can be made of an argument that is declared as `C`.
pub trait Argument<C>: Sized {
    /// `None` if it is null, and must not be.
    ///
    /// # Safety
    /// A pointer is null, or points to what the API says it does.
    unsafe fn from_c(passed: MaybeUninit<C>) -> Option<Self>;
}

/// What C knows as a pointer to the opaque type `C`.
pub trait Object: Sized {
    type C;

    fn as_c(&self) -> *const Self::C {
        std::ptr::from_ref(self).cast()
    }

    /// Hands it over, until the caller releases it.
    fn boxed(self) -> *mut Self::C {
        Box::into_raw(Box::new(self)).cast()
    }
}

/// Every `Release*` entry.
pub fn release<T: Object>(_: Option<Box<T>>) -> Result {
    Ok(())
}

/// An argument that has no effect here.
pub struct Unused;

/// Where a result goes.
pub struct Out<T>(NonNull<T>);

impl<T> Out<T> {
    pub fn set(self, value: T) -> Result {
        // SAFETY: the caller gave room for one.
        unsafe { self.0.write(value) };
        Ok(())
    }
}

/// Where a new object goes.
pub struct New<T: Object>(Out<*mut T::C>);

impl<T: Object> New<T> {
    pub fn set(self, object: T) -> Result {
        self.0.set(object.boxed())
    }
}

/// The length that the caller gave for a [`List`] or a [`Room`].
#[derive(Clone, Copy)]
pub struct Count(usize);

impl Count {
    pub fn get(self) -> usize {
        self.0
    }
}

/// An array of the caller's, which may be null if it is empty.
pub struct List<T>(*const T);

impl<T: Copy> List<T> {
    pub fn items(&self, count: Count) -> Result<&[T]> {
        match count.0 {
            0 => Ok(&[]),
            count if self.0.is_null() => Err(invalid!("expected {count} items, found null")),
            // SAFETY: the caller says that it has so many.
            count => Ok(unsafe { std::slice::from_raw_parts(self.0, count) }),
        }
    }

    /// Converts each pointer as if it were an argument.
    pub fn each<A: Argument<T>>(&self, count: Count) -> Result<Vec<A>> {
        let convert = |(index, &item)| {
            // SAFETY: the contract covers the items too.
            let item = unsafe { A::from_c(MaybeUninit::new(item)) };
            item.ok_or_else(|| invalid!("item {index} of a list must not be null"))
        };
        self.items(count)?.iter().enumerate().map(convert).collect()
    }
}

/// An array of the caller's that is to be filled.
pub struct Room<T>(pub *mut T);

impl<T: Copy> Room<T> {
    /// Writes nothing unless all of `items` fit.
    pub fn fill(&self, count: Count, items: &[T]) -> Result {
        let (needed, room) = (items.len(), if self.0.is_null() { 0 } else { count.0 });
        if needed > room {
            return Err(invalid!("expected room for {needed} items, found room for {room}"));
        }
        if needed > 0 {
            // SAFETY: the caller says that there is room for so many.
            unsafe { self.0.copy_from(items.as_ptr(), needed) };
        }
        Ok(())
    }

    /// Writes as many of `items` as fit.
    pub fn fill_up(&self, count: Count, items: &[T]) -> Result {
        self.fill(count, &items[..items.len().min(count.0)])
    }

    /// What it holds before it is filled.
    pub fn as_list(&self) -> List<T> {
        List(self.0)
    }
}

/// A size that the caller passes, and that is replaced by the size needed.
pub struct Capacity(NonNull<usize>);

impl Capacity {
    pub fn replace(self, needed: usize) -> Count {
        // SAFETY: the caller has initialized it.
        Count(unsafe { self.0.replace(needed) })
    }
}

/// C would stop reading at a NUL in any case.
pub fn c_string(text: &str) -> CString {
    CString::new(text.split('\0').next().unwrap_or_default()).unwrap_or_default()
}

macro_rules! arguments {
    ($([$($generic:tt)*] $c:ty => $rust:ty = |$passed:ident| $convert:expr;)*) => {$(
        impl<$($generic)*> Argument<$c> for $rust {
            unsafe fn from_c(passed: MaybeUninit<$c>) -> Option<Self> {
                // SAFETY: any bits are a pointer or an integer, and the caller vouches for the rest.
                unsafe {
                    let $passed = passed.assume_init();
                    $convert
                }
            }
        }
    )*};
}

arguments! {
    [] bool => bool = |flag| Some(flag);
    [] i32 => i32 = |number| Some(number);
    [] i64 => i64 = |number| Some(number);
    [] usize => usize = |number| Some(number);
    [] usize => Count = |count| Some(Count(count));
    [] *mut usize => Capacity = |size| NonNull::new(size).map(Capacity);
    [] *mut c_void => *mut c_void = |data| Some(data);
    [] *const c_char => &CStr = |text| (!text.is_null()).then(|| CStr::from_ptr(text));
    [] *const c_char => String = |text| Some(<&CStr>::from_c(MaybeUninit::new(text))?.to_string_lossy().into());
    [] *const os_char => PathBuf = |text| (!text.is_null()).then(|| path(text));
    [] *const c_void => List<u8> = |data| Some(List(data.cast()));
    [] *mut c_void => Room<u8> = |data| Some(Room(data.cast()));
    [] RunAsyncCallbackFn => RunAsyncCallbackFn = |callback| callback.map(Some);
    [] *const OrtEnvCreationOptions => &OrtEnvCreationOptions = |options| options.as_ref();
    [T] *const T => List<T> = |items| Some(List(items));
    [T] *mut T => List<T> = |items| Some(List(items));
    [T] *mut T => Room<T> = |items| Some(Room(items));
    [T] *mut T => Out<T> = |out| NonNull::new(out).map(Out);
    [T: Object] *mut *mut T::C => New<T> = |out| NonNull::new(out).map(Out).map(New);
    [T: Object] *const T::C => &T = |object| object.cast::<T>().as_ref();
    [T: Object] *mut T::C => &T = |object| object.cast::<T>().as_ref();
    [T: Object] *mut T::C => &mut T = |object| object.cast::<T>().as_mut();
    [T: Object] *const T::C => Option<&T> = |object| Some(object.cast::<T>().as_ref());
    [T: Object] *mut T::C => Option<&T> = |object| Some(object.cast::<T>().as_ref());
    [T: Object] *mut T::C => Option<Box<T>> = |object| Some((!object.is_null()).then(|| Box::from_raw(object.cast())));
}

impl<C> Argument<C> for Unused {
    unsafe fn from_c(_: MaybeUninit<C>) -> Option<Self> {
        Some(Self)
    }
}

/// Enums go in and out as numbers, as C may pass any.
macro_rules! enums {
    ($($enum:ty),*) => {$(
        impl Argument<$enum> for i32 {
            unsafe fn from_c(passed: MaybeUninit<$enum>) -> Option<Self> {
                // SAFETY: C passed an `int`.
                Some(unsafe { std::mem::transmute::<MaybeUninit<$enum>, i32>(passed) })
            }
        }

        arguments! { [] *mut $enum => Out<i32> = |out| NonNull::new(out.cast()).map(Out); }
    )*};
}

enums!(
    ExecutionMode,
    GraphOptimizationLevel,
    ONNXTensorElementDataType,
    ONNXType,
    OrtAllocatorType,
    OrtErrorCode,
    OrtMemType,
    OrtMemoryInfoDeviceType
);

/// # Safety
/// `text` ends with a NUL.
unsafe fn path(text: *const os_char) -> PathBuf {
    // SAFETY: the caller's promise.
    let units = unsafe {
        let len = (0..).take_while(|&index| *text.add(index) != 0).count();
        std::slice::from_raw_parts(text.cast(), len)
    };
    #[cfg(unix)]
    return <std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(units).into();
    #[cfg(windows)]
    return <std::ffi::OsString as std::os::windows::ffi::OsStringExt>::from_wide(units).into();
}
