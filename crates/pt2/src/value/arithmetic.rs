//! Conversions, arithmetic and reductions. A second operand takes the dtype of the first.

use std::ops::{Add, BitAnd, BitOr, BitXor, Div, Mul, Neg, Not, Sub};

use pellucid_tensor::{DType, Tensor};

use super::{Int, Value};
use crate::emit::Emitter;

/// A tensor or a number.
pub(crate) trait Term<'a>: Copy {
    fn value(self, emitter: &'a Emitter, dtype: DType) -> Value<'a>;
}

impl<'a> Term<'a> for Value<'a> {
    fn value(self, _: &Emitter, dtype: DType) -> Self {
        self.cast(dtype)
    }
}

impl<'a> Term<'a> for f64 {
    fn value(self, emitter: &'a Emitter, dtype: DType) -> Value<'a> {
        emitter.constant(Tensor::scalar(self).cast(dtype))
    }
}

impl<'a> Term<'a> for i64 {
    fn value(self, emitter: &'a Emitter, dtype: DType) -> Value<'a> {
        emitter.constant(Tensor::scalar(self).cast(dtype))
    }
}

impl<'a> Term<'a> for Int<'a> {
    fn value(self, emitter: &'a Emitter, dtype: DType) -> Value<'a> {
        match self {
            Self::Fixed(int) => int.value(emitter, dtype),
            Self::Value(int) => int.cast(dtype),
        }
    }
}

/// Methods that are one ONNX operator.
macro_rules! methods {
    (unary: $($method:ident $op:literal)*) => {$(
        pub fn $method(self) -> Self {
            self.map($op)
        }
    )*};
    (binary: $($method:ident $op:literal)*) => {$(
        pub fn $method(self, other: impl Term<'a>) -> Self {
            self.binary($op, other)
        }
    )*};
    (comparison: $($method:ident $op:literal)*) => {$(
        pub fn $method(self, other: impl Term<'a>) -> Self {
            self.cast(self.dtype.max(DType::U8)).binary($op, other).with_dtype(DType::Bool)
        }
    )*};
    (reduction: $($method:ident $op:literal)*) => {$(
        pub fn $method(self, axes: &[usize], keep: bool) -> Self {
            self.reduce($op, axes, keep)
        }
    )*};
}

impl<'a> Value<'a> {
    methods!(unary: abs "Abs" exp "Exp" expm1 "Expm1" log "Log" log1p "Log1p" sqrt "Sqrt"
        recip "Reciprocal" sigmoid "Sigmoid" tanh "Tanh" sin "Sin" cos "Cos" softplus "Softplus");
    methods!(binary: max "Max" min "Min" pow "Pow");
    methods!(comparison: eq "Equal" lt "Less" le "LessOrEqual" gt "Greater" ge "GreaterOrEqual");
    methods!(reduction: sum "ReduceSum" mean "ReduceMean" amax "ReduceMax" amin "ReduceMin");

    /// Converts as ONNX does, where a float saturates.
    pub fn cast(self, dtype: DType) -> Self {
        if dtype == self.dtype {
            return self;
        }
        Self { id: self.op("Cast", &[], &[("to", dtype.onnx_code().into())]).id, dtype, ..self }
    }

    /// Converts as PyTorch does, where a float becomes a wider integer first, and that wraps.
    pub fn convert(self, dtype: DType) -> Self {
        match dtype {
            DType::I8 | DType::I16 if self.dtype.is_float() => self.cast(DType::I32),
            DType::U8 | DType::U16 | DType::U32 if self.dtype.is_float() => self.cast(DType::I64),
            _ => self,
        }
        .cast(dtype)
    }

    /// 16-bit floats as `f32`.
    pub fn widen(self) -> Self {
        if self.dtype.is_float() { self.cast(self.dtype.max(DType::F32)) } else { self }
    }

    pub fn double(self) -> Self {
        self.cast(DType::F64)
    }

    pub fn long(self) -> Self {
        self.cast(DType::I64)
    }

    pub fn bit_cast(self, dtype: DType) -> Self {
        self.op("BitCast", &[], &[("to", dtype.onnx_code().into())]).with_dtype(dtype)
    }

    /// The bits of a number, as a signed integer of its width.
    pub fn bits(self) -> Self {
        self.bit_cast(
            [DType::I8, DType::I16, DType::I32, DType::I64][self.dtype.size().ilog2() as usize],
        )
    }

    /// `other` in this one's dtype.
    pub fn like(self, other: impl Term<'a>) -> Self {
        other.value(self.emitter, self.dtype)
    }

    pub fn binary(self, op: &str, other: impl Term<'a>) -> Self {
        let other = self.like(other);
        self.op(op, &[other], &[]).with_rank(self.rank.max(other.rank))
    }

    pub fn ne(self, other: impl Term<'a>) -> Self {
        !self.eq(other)
    }

    /// These elements, but `other`'s where `condition` holds.
    pub fn unless(self, condition: Self, other: impl Term<'a>) -> Self {
        condition.choose(self.like(other), self)
    }

    /// `yes` where this is true, and elsewhere `no`.
    pub fn choose(self, yes: Self, no: impl Term<'a>) -> Self {
        let no = yes.like(no);
        let rank = self.rank.max(yes.rank).max(no.rank);
        self.op("Where", &[yes, no], &[]).with_dtype(yes.dtype).with_rank(rank)
    }

    pub fn clamp(self, low: impl Term<'a>, high: impl Term<'a>) -> Self {
        self.max(low).min(high)
    }

    pub fn square(self) -> Self {
        self * self
    }

    fn rounding(self, op: &str) -> Self {
        if self.dtype.is_float() { self.map(op) } else { self }
    }

    pub fn floor(self) -> Self {
        self.rounding("Floor")
    }

    pub fn ceil(self) -> Self {
        self.rounding("Ceil")
    }

    /// Ties go to even.
    pub fn round(self) -> Self {
        self.rounding("Round")
    }

    pub fn trunc(self) -> Self {
        if self.dtype.is_float() { self.floor().unless(self.lt(0), self.ceil()) } else { self }
    }

    /// NaN gives 0.
    pub fn sign(self) -> Self {
        self.gt(0).cast(self.dtype) - self.lt(0)
    }

    pub fn is_nan(self) -> Self {
        if self.dtype.is_float() {
            self.map("IsNaN").with_dtype(DType::Bool)
        } else {
            self.ne(self)
        }
    }

    pub fn is_inf(self) -> Self {
        if self.dtype.is_float() {
            self.map("IsInf").with_dtype(DType::Bool)
        } else {
            self.ne(self)
        }
    }

    pub fn is_finite(self) -> Self {
        !(self.is_nan() | self.is_inf())
    }

    pub fn sign_bit(self) -> Self {
        if self.dtype.is_float() { self.bits().lt(0) } else { self.lt(0) }
    }

    pub fn copy_sign(self, from: Self) -> Self {
        let magnitude = self.abs();
        magnitude.unless(from.sign_bit(), -magnitude)
    }

    /// The remainder with the sign of the dividend.
    pub fn fmod(self, divisor: impl Term<'a>) -> Self {
        let divisor = self.like(divisor);
        self.op("Mod", &[divisor], &[("fmod", 1.into())]).with_rank(self.rank.max(divisor.rank))
    }

    /// The remainder with the sign of the divisor.
    pub fn remainder(self, divisor: impl Term<'a>) -> Self {
        let divisor = self.like(divisor);
        if !self.dtype.is_float() {
            return self.binary("Mod", divisor);
        }
        let rest = self.fmod(divisor);
        rest.unless(rest.opposes(divisor), rest + divisor)
    }

    /// Whether it is not 0, and of the other sign than `other`.
    pub fn opposes(self, other: Self) -> Self {
        self.ne(0) & (self.lt(0) ^ other.lt(0))
    }

    /// Python's `//`, in a form that shape inference follows. It wraps near the least integer.
    pub fn floor_div(self, divisor: impl Term<'a>) -> Self {
        ((self - self.remainder(divisor)) / divisor).round()
    }

    /// `direction` is `LEFT` or `RIGHT`.
    pub fn shift(self, direction: &str, count: impl Term<'a>) -> Self {
        let count = self.like(count);
        let shifted = self.op("BitShift", &[count], &[("direction", direction.into())]);
        shifted.with_rank(self.rank.max(count.rank))
    }

    fn bitwise(self, op: &str) -> String {
        if self.dtype == DType::Bool { op.to_owned() } else { format!("Bitwise{op}") }
    }

    /// Reduces nothing if there are no `axes`.
    pub fn reduce(self, op: &str, axes: &[usize], keep: bool) -> Self {
        if axes.is_empty() {
            return self;
        }
        let reduced = self.op(op, &[self.emitter.axes(axes)], &[("keepdims", keep.into())]);
        reduced.with_rank(self.rank.saturating_sub(if keep { 0 } else { axes.len() }))
    }

    pub fn reduce_all(self, op: &str) -> Self {
        self.reduce(op, &self.all_axes(), false)
    }

    /// `op` is `ArgMax` or `ArgMin`. It finds the first, and keeps the axis.
    pub fn find(self, op: &str, axis: usize) -> Self {
        self.cast(self.dtype.max(DType::U8)).along(op, &[], axis).with_dtype(DType::I64)
    }

    pub fn cumsum(self, axis: usize) -> Self {
        self.op("CumSum", &[self.emitter.int(axis as i64)], &[])
    }

    /// The values and their indices. Equal values keep their order, and NaN is the greatest.
    pub fn sort(self, axis: usize, descending: bool) -> [Self; 2] {
        let with = [("axis", (axis as i64).into()), ("largest", descending.into())];
        let count = self.emitter.list(&[self.size(axis)]);
        let [values, indices] = self.outputs("TopK", &[Some(count)], &with);
        [values, indices.with_dtype(DType::I64)].map(|sorted| Self { meta: self.meta, ..sorted })
    }

    pub fn matmul(self, other: Self) -> Self {
        let rank = match (self.rank, other.rank) {
            (1, rank) | (rank, 1) => rank.saturating_sub(1),
            (left, right) => left.max(right),
        };
        self.binary("MatMul", other).with_rank(rank)
    }
}

macro_rules! operators {
    (arithmetic: $($trait:ident $method:ident)*) => {$(
        impl<'a, T: Term<'a>> $trait<T> for Value<'a> {
            type Output = Self;

            fn $method(self, other: T) -> Self {
                self.binary(stringify!($trait), other)
            }
        }

        impl<'a> $trait<Value<'a>> for f64 {
            type Output = Value<'a>;

            fn $method(self, other: Value<'a>) -> Value<'a> {
                other.like(self).binary(stringify!($trait), other)
            }
        }
    )*};
    (logic: $($trait:ident $method:ident $op:literal)*) => {$(
        impl<'a, T: Term<'a>> $trait<T> for Value<'a> {
            type Output = Self;

            fn $method(self, other: T) -> Self {
                self.binary(&self.bitwise($op), other)
            }
        }
    )*};
}

operators!(arithmetic: Add add Sub sub Mul mul Div div);
operators!(logic: BitAnd bitand "And" BitOr bitor "Or" BitXor bitxor "Xor");

impl Neg for Value<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        self.map("Neg")
    }
}

impl Not for Value<'_> {
    type Output = Self;

    fn not(self) -> Self {
        self.map(&self.bitwise("Not"))
    }
}
