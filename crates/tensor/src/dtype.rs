//! Element types.

use std::fmt;

use half::{bf16, f16};
use serde::{Deserialize, Serialize};

/// The type of a tensor's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum DType {
    /// One byte, 0 or 1.
    Bool,
    /// 8-bit unsigned integer.
    U8,
    /// 8-bit signed integer.
    I8,
    /// 16-bit unsigned integer.
    U16,
    /// 16-bit signed integer.
    I16,
    /// 32-bit unsigned integer.
    U32,
    /// 32-bit signed integer.
    I32,
    /// 64-bit unsigned integer.
    U64,
    /// 64-bit signed integer.
    I64,
    /// IEEE half precision.
    F16,
    /// The upper half of an `f32`.
    BF16,
    /// IEEE single precision.
    F32,
    /// IEEE double precision.
    F64,
}

impl DType {
    /// Every dtype.
    pub const ALL: &'static [DType] = {
        use DType::*;
        &[Bool, U8, I8, U16, I16, U32, I32, U64, I64, F16, BF16, F32, F64]
    };

    /// The bytes in one element.
    pub const fn size(self) -> usize {
        match self {
            Self::Bool | Self::U8 | Self::I8 => 1,
            Self::U16 | Self::I16 | Self::F16 | Self::BF16 => 2,
            Self::U32 | Self::I32 | Self::F32 => 4,
            Self::U64 | Self::I64 | Self::F64 => 8,
        }
    }

    /// Whether this is a floating-point type.
    pub const fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::BF16 | Self::F32 | Self::F64)
    }

    /// Whether it is `F16` or `BF16`.
    pub const fn is_half(self) -> bool {
        matches!(self, Self::F16 | Self::BF16)
    }

    /// Whether this is an integer type; `Bool` is none.
    pub const fn is_integer(self) -> bool {
        !self.is_float() && !matches!(self, Self::Bool)
    }

    /// Whether this is a signed integer type.
    pub const fn is_signed_integer(self) -> bool {
        matches!(self, Self::I8 | Self::I16 | Self::I32 | Self::I64)
    }

    /// The name as Rust spells it, such as `f32`.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Bool => "bool",
            Self::U8 => "u8",
            Self::I8 => "i8",
            Self::U16 => "u16",
            Self::I16 => "i16",
            Self::U32 => "u32",
            Self::I32 => "i32",
            Self::U64 => "u64",
            Self::I64 => "i64",
            Self::F16 => "f16",
            Self::BF16 => "bf16",
            Self::F32 => "f32",
            Self::F64 => "f64",
        }
    }

    /// The dtype with this [`name`](Self::name).
    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|dtype| dtype.name() == name)
    }

    /// The number of this dtype in ONNX's `TensorProto.DataType`.
    pub const fn onnx_code(self) -> i64 {
        match self {
            Self::F32 => 1,
            Self::U8 => 2,
            Self::I8 => 3,
            Self::U16 => 4,
            Self::I16 => 5,
            Self::I32 => 6,
            Self::I64 => 7,
            Self::Bool => 9,
            Self::F16 => 10,
            Self::F64 => 11,
            Self::U32 => 12,
            Self::U64 => 13,
            Self::BF16 => 16,
        }
    }

    /// The dtype with this [`onnx_code`](Self::onnx_code).
    pub fn from_onnx_code(code: i64) -> Option<Self> {
        Self::ALL.iter().copied().find(|dtype| dtype.onnx_code() == code)
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// Evaluates an expression with a type name bound to the Rust type of a [`DType`].
#[macro_export]
macro_rules! with_element {
    ($dtype:expr, $t:ident => $body:expr) => {
        $crate::with_element!(@match $dtype, $t, $body, Bool bool, U8 u8, I8 i8, U16 u16, I16 i16,
            U32 u32, I32 i32, U64 u64, I64 i64, F16 $crate::f16, BF16 $crate::bf16, F32 f32, F64 f64)
    };
    (@match $dtype:expr, $t:ident, $body:expr, $($variant:ident $rust:ty),*) => {
        match $dtype {
            $($crate::DType::$variant => {
                type $t = $rust;
                $body
            })*
            #[allow(unreachable_patterns)]
            _ => unreachable!("every dtype is listed"),
        }
    };
}

mod sealed {
    pub trait Sealed {}
}

/// A Rust type that a tensor can hold.
pub trait Element:
    sealed::Sealed + bytemuck::NoUninit + Default + PartialOrd + fmt::Debug + Send + Sync
{
    /// The matching dtype.
    const DTYPE: DType;

    /// The nearest `f64`.
    fn to_f64(self) -> f64;

    /// The nearest float, or the integer towards zero, saturating, with 0 for NaN.
    fn from_f64(value: f64) -> Self;

    /// An integer's exact value; a float's towards zero.
    #[doc(hidden)]
    fn to_i128(self) -> i128;

    /// The nearest float, or the integer's low bits.
    #[doc(hidden)]
    fn from_i128(value: i128) -> Self;

    /// Reads one element from exactly its bytes, at any alignment.
    #[doc(hidden)]
    fn read(bytes: &[u8]) -> Self;

    /// Borrows bytes as elements, where alignment and contents allow.
    #[doc(hidden)]
    fn borrow(bytes: &[u8]) -> Option<&[Self]>;
}

macro_rules! element {
    ($t:ty, $dtype:ident, $to_f64:expr, $from_f64:expr, $to_i128:expr, $from_i128:expr, $read:expr) => {
        impl sealed::Sealed for $t {}

        impl Element for $t {
            const DTYPE: DType = DType::$dtype;

            #[inline]
            fn to_f64(self) -> f64 {
                $to_f64(self)
            }
            #[inline]
            fn from_f64(value: f64) -> Self {
                $from_f64(value)
            }
            #[inline]
            fn to_i128(self) -> i128 {
                $to_i128(self)
            }
            #[inline]
            fn from_i128(value: i128) -> Self {
                $from_i128(value)
            }
            #[inline]
            fn read(bytes: &[u8]) -> Self {
                $read(bytes)
            }
            fn borrow(bytes: &[u8]) -> Option<&[Self]> {
                bytemuck::checked::try_cast_slice(bytes).ok()
            }
        }
    };
}

macro_rules! primitives {
    ($($t:ty: $dtype:ident),*) => {$(
        element!($t, $dtype, |x| x as f64, |x| x as $t, |x| x as i128, |x| x as $t,
            bytemuck::pod_read_unaligned);
    )*};
}

macro_rules! halves {
    ($($t:ty: $dtype:ident),*) => {$(
        // Through `f32`, as generated code goes. `half` ignores the low bits of an `f64`, and so
        // takes numbers just above a tie for ties.
        element!($t, $dtype, <$t>::to_f64, |x| <$t>::from_f32(x as f32),
            |x| <$t>::to_f64(x) as i128, |x| <$t>::from_f32(x as f32),
            bytemuck::pod_read_unaligned);
    )*};
}

primitives!(u8: U8, i8: I8, u16: U16, i16: I16, u32: U32, i32: I32, u64: U64, i64: I64);
primitives!(f32: F32, f64: F64);
halves!(f16: F16, bf16: BF16);
element!(bool, Bool, f64::from, |x| x != 0.0, i128::from, |x| x != 0, |bytes| bytes != [0]);
