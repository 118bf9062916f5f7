//! Sizes and other integers, which are folded where they are fixed.

use std::iter::Product;
use std::ops::{Add, Div, Mul, Sub};

use super::Value;

#[derive(Clone, Copy)]
pub(crate) enum Int<'a> {
    Fixed(i64),
    /// An `i64` of rank 0.
    Value(Value<'a>),
}

impl From<i64> for Int<'_> {
    fn from(value: i64) -> Self {
        Self::Fixed(value)
    }
}

impl<'a> Int<'a> {
    pub fn fixed(self) -> Option<i64> {
        if let Self::Fixed(value) = self { Some(value) } else { None }
    }

    pub fn is(self, value: i64) -> bool {
        self.fixed() == Some(value)
    }

    fn combine(self, op: &str, other: Self, fold: fn(i64, i64) -> i64) -> Self {
        match (op, self, other) {
            (_, Self::Fixed(a), Self::Fixed(b)) => Self::Fixed(fold(a, b)),
            ("Add", Self::Fixed(0), same) | ("Mul", Self::Fixed(1), same) => same,
            ("Add" | "Sub", same, Self::Fixed(0)) | ("Mul" | "Div", same, Self::Fixed(1)) => same,
            (_, Self::Value(known), _) | (_, _, Self::Value(known)) => {
                Self::Value(known.emitter.int(self).binary(op, other))
            }
        }
    }

    pub fn max(self, other: impl Into<Self>) -> Self {
        self.combine("Max", other.into(), i64::max)
    }

    pub fn min(self, other: impl Into<Self>) -> Self {
        self.combine("Min", other.into(), i64::min)
    }

    /// For a dividend that is not negative.
    pub fn div_ceil(self, divisor: impl Into<Self> + Copy) -> Self {
        (self + divisor - 1) / divisor
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident $fold:expr;)*) => {$(
        impl<'a, T: Into<Int<'a>>> $trait<T> for Int<'a> {
            type Output = Self;

            fn $method(self, other: T) -> Self {
                self.combine(stringify!($trait), other.into(), $fold)
            }
        }
    )*};
}

// Only a damaged file overflows or divides by 0, and its sizes are refused later.
operators! {
    Add add i64::saturating_add;
    Sub sub i64::saturating_sub;
    Mul mul i64::saturating_mul;
    Div div |a, b| a.checked_div(b).unwrap_or(-1);
}

impl Product for Int<'_> {
    fn product<I: Iterator<Item = Self>>(ints: I) -> Self {
        ints.fold(Self::Fixed(1), Mul::mul)
    }
}
