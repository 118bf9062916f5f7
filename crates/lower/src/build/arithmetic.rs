//! Elementwise functions, reductions and products.

use pellucid_ir::{Activations, Shape};

use super::{Axis, Builder};
use crate::prelude::*;

/// A value, or a number that takes the dtype of the value that it meets.
#[derive(Clone)]
pub(crate) enum Operand<'a> {
    Value(Value<'a>),
    Float(f64),
    Integer(Dim),
}

macro_rules! operands {
    ($($variant:ident: $type:ty),*) => {$(
        impl<'a> From<$type> for Operand<'a> {
            fn from(operand: $type) -> Self {
                Self::$variant(operand.into())
            }
        }
    )*};
}

operands!(Value: Value<'a>, Float: f64, Float: f32);
operands!(Integer: i32, Integer: i64, Integer: usize, Integer: Dim, Integer: &Dim);

/// The shape that these broadcast to, provided that they do.
pub(crate) fn broadcast_shape<'s>(shapes: impl IntoIterator<Item = &'s [Dim]>) -> Shape {
    let mut reversed = Shape::new();
    for (index, dim) in shapes.into_iter().flat_map(|shape| shape.iter().rev().enumerate()) {
        match reversed.get_mut(index) {
            Some(size) => *size = size.broadcast(dim),
            None => reversed.push(dim.clone()),
        }
    }
    reversed.reverse();
    reversed
}

impl Builder {
    /// A number as a scalar of this dtype. A value is left as it is.
    pub fn scalar<'a>(&'a self, dtype: DType, number: impl Into<Operand<'a>>) -> Result<Value<'a>> {
        match number.into() {
            Operand::Value(value) => Ok(value),
            Operand::Float(number) => self.constant(Tensor::scalar(number).cast(dtype)),
            Operand::Integer(Dim::Const(number)) => {
                self.constant(Tensor::scalar(number).cast(dtype))
            }
            Operand::Integer(dim) => self.emit(Op::Dims(Vec::new(), vec![dim]), &[])?.cast(dtype),
        }
    }

    /// A tensor with one number throughout.
    pub fn full<'a>(
        &'a self,
        dtype: DType,
        shape: &[Dim],
        number: impl Into<Operand<'a>>,
    ) -> Result<Value<'a>> {
        self.scalar(dtype, number)?.expand(shape)
    }

    pub fn map(&self, func: Func, operands: &[Value]) -> Result<Value<'_>> {
        let shapes: Vec<_> = operands.iter().map(|operand| operand.shape()).collect();
        let shape = broadcast_shape(shapes.iter().map(Vec::as_slice));
        let operands = operands.iter().map(|operand| operand.broadcastable(&shape));
        self.emit(Op::Map(func), &operands.collect::<Result<Vec<_>>>()?)
    }
}

macro_rules! unary {
    ($($method:ident: $func:expr),* $(,)?) => {$(
        pub fn $method(self) -> Result<Self> {
            self.unary($func)
        }
    )*};
}

macro_rules! binary {
    ($($method:ident: $order:ident $func:ident),* $(,)?) => {$(
        pub fn $method(self, other: impl Into<Operand<'a>>) -> Result<Self> {
            self.$order(Func::$func, other.into())
        }
    )*};
}

impl<'a> Value<'a> {
    unary! {
        neg: Func::Neg, abs: Func::Abs, sqrt: Func::Sqrt, floor: Func::Floor, ceil: Func::Ceil,
        round: Func::Round, not: Func::Not, nan: Func::IsNan, exp: Func::Math(Math::Exp),
        log: Func::Math(Math::Log), tanh: Func::Math(Math::Tanh),
        sigmoid: Func::Math(Math::Sigmoid),
    }

    // `x.rsub(1)` is `1 - x`, and `x.rdiv(1)` is `1 / x`.
    binary! {
        add: binary Add, sub: binary Sub, mul: binary Mul, div: binary Div, rem: binary Rem,
        pow: binary Pow, max: binary Max, min: binary Min, and: binary And, or: binary Or,
        xor: binary Xor, equal: binary Equal, less: binary Less, less_equal: binary LessEqual,
        rsub: swapped Sub, rdiv: swapped Div, greater: swapped Less,
        greater_equal: swapped LessEqual, wrap_index: binary WrapIndex,
    }

    pub fn unary(self, func: Func) -> Result<Self> {
        self.apply(Op::Map(func))
    }

    pub fn math(self, math: Math) -> Result<Self> {
        self.unary(Func::Math(math))
    }

    pub fn binary(self, func: Func, other: impl Into<Operand<'a>>) -> Result<Self> {
        self.builder.map(func, &[self, self.builder.scalar(self.dtype(), other)?])
    }

    fn swapped(self, func: Func, other: Operand<'a>) -> Result<Self> {
        self.builder.map(func, &[self.builder.scalar(self.dtype(), other)?, self])
    }

    pub fn clamp(self, low: impl Into<Operand<'a>>, high: impl Into<Operand<'a>>) -> Result<Self> {
        self.max(low)?.min(high)
    }

    /// This as the condition. At least one of the choices is a value.
    pub fn select(self, yes: impl Into<Operand<'a>>, no: impl Into<Operand<'a>>) -> Result<Self> {
        let (yes, no) = (yes.into(), no.into());
        let dtype = match (&yes, &no) {
            (Operand::Value(value), _) | (_, Operand::Value(value)) => value.dtype(),
            _ => return Err(invalid("a value to select", format_args!("two numbers"))),
        };
        let builder = self.builder;
        builder.map(Func::Select, &[self, builder.scalar(dtype, yes)?, builder.scalar(dtype, no)?])
    }

    pub fn cast(self, dtype: DType) -> Result<Self> {
        if self.dtype() == dtype { Ok(self) } else { self.unary(Func::Cast(dtype)) }
    }

    /// A cast whose rounding to a 16-bit float no pass skips.
    pub fn round_to(self, dtype: DType) -> Result<Self> {
        if dtype.is_half() { self.unary(Func::Narrow(dtype)) } else { self.cast(dtype) }
    }

    /// In f32 if it is a 16-bit float.
    pub fn widen(self) -> Result<Self> {
        if self.dtype().is_half() { self.cast(DType::F32) } else { Ok(self) }
    }

    /// Computes on the [widened](Self::widen) value, and rounds once to this dtype.
    pub fn widened(self, compute: impl FnOnce(Self) -> Result<Self>) -> Result<Self> {
        compute(self.widen()?)?.cast(self.dtype())
    }

    /// Keeps the axes, as size 1; so do the reductions below.
    pub fn reduce(self, reduction: Reduction, axes: &[impl Axis]) -> Result<Self> {
        let mut axes = self.axes(axes)?;
        axes.sort_unstable();
        match axes.is_empty() {
            true => Ok(self),
            false => self.widened(|x| x.apply(Op::Reduce(reduction, axes))),
        }
    }

    pub fn sum(self, axes: &[impl Axis]) -> Result<Self> {
        self.reduce(Reduction::Sum, axes)
    }

    /// That of integers is rounded towards zero, and does not wrap on the way.
    pub fn mean(self, axes: &[impl Axis]) -> Result<Self> {
        let (mut axes, shape) = (self.axes(axes)?, self.shape());
        axes.sort_unstable();
        let count: Dim = axes.iter().map(|&axis| &shape[axis]).product();
        match self.dtype() {
            _ if axes.is_empty() => Ok(self),
            dtype if dtype.is_float() => self.widened(|x| x.apply(Op::Mean(axes))),
            DType::I64 | DType::U64 => self.mean_of_longs(&axes, &count),
            dtype => self.indices()?.sum(&axes)?.div(count)?.cast(dtype),
        }
    }

    /// No dtype holds the sum of 64-bit integers, so quotients and remainders are summed apart.
    fn mean_of_longs(self, axes: &[usize], count: &Dim) -> Result<Self> {
        let remainders = self.rem(count)?.sum(axes)?;
        let whole = self.div(count)?.sum(axes)?.add(remainders.div(count)?)?;
        // The mean is `whole + left / count`, which is nearer to zero where their signs differ.
        let left = remainders.rem(count)?;
        let too_high = whole.greater(0)?.and(left.less(0)?)?.cast(self.dtype())?;
        let too_low = whole.less(0)?.and(left.greater(0)?)?.cast(self.dtype())?;
        whole.sub(too_high)?.add(too_low)
    }

    /// The i64 position of the first, or the last, greatest or least element. NaN beats numbers.
    pub fn arg(self, extreme: Reduction, axis: impl Axis, last: bool) -> Result<Self> {
        let (axis, len) = (self.axis(axis)?, self.dim(axis)?);
        let mut found = self.equal(self.reduce(extreme, &[axis])?)?;
        if self.dtype().is_float() {
            found = found.or(self.nan()?)?;
        }
        let positions = self.builder.iota_along(&len, axis, self.rank())?;
        match last {
            true => found.select(positions, 0)?.reduce(Reduction::Max, &[axis]),
            false => found.select(positions, len)?.reduce(Reduction::Min, &[axis]),
        }
    }

    pub fn softmax(self, axis: impl Axis) -> Result<Self> {
        self.widened(|x| x.apply(Op::Softmax(x.axis(axis)?)))
    }

    pub fn log_softmax(self, axis: impl Axis) -> Result<Self> {
        self.widened(|x| {
            let shifted = x.sub(x.reduce(Reduction::Max, &[axis])?)?;
            // The greatest term is 1. Summing the others apart from it keeps tiny results.
            let greatest = shifted.equal(0)?;
            let ties = greatest.cast(x.dtype())?.sum(&[axis])?.sub(1)?;
            let others = greatest.select(0, shifted.exp()?)?.sum(&[axis])?;
            shifted.sub(others.add(ties)?.math(Math::Log1p)?)
        })
    }

    /// The product as NumPy's `matmul`: leading axes broadcast, and either may be a vector.
    pub fn matmul(self, other: Self) -> Result<Self> {
        ensure(self.dtype() == other.dtype(), "operands of one dtype", [self, other])?;
        match (&self.shape()[..], &other.shape()[..]) {
            ([], _) | (_, []) => Err(invalid("vectors or matrices", [self, other])),
            (_, [_]) => self.matmul(other.unsqueeze(&[1])?)?.squeeze(&[-1]),
            ([_], _) => self.unsqueeze(&[0])?.matmul(other)?.squeeze(&[-2]),
            ([left @ .., m, columns], [right @ .., rows, n]) => {
                let k = self.builder.agree("the rows of the right matrix", rows, columns)?;
                let batch = broadcast_shape([left, right]);
                let operand = |x: Self, leading: &[Dim], matrix: [Dim; 2]| {
                    let x = x.widen()?.reshape(&[leading, &matrix].concat())?;
                    x.broadcastable(&[&batch[..], &matrix].concat())
                };
                let a = operand(self, left, [m.clone(), k.clone()])?;
                let b = operand(other, right, [k, n.clone()])?;
                let op = Op::MatMul { narrow: false, activations: Activations::Exact };
                self.builder.emit(op, &[a, b])?.cast(self.dtype())
            }
        }
    }
}
