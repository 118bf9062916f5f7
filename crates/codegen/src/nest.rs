//! The loop IR.

use pellucid_ir::{Func, Math, Reduction};
use pellucid_tensor::DType;
use rustc_hash::FxHashMap;

/// An integer that is compiled in, or read from the kernel's arguments.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Size {
    Fixed(i64),
    Argument(usize),
}

impl Size {
    /// The stride of adjacent elements.
    pub(crate) fn dense(dtype: DType) -> Self {
        Self::Fixed(dtype.size() as i64)
    }
}

/// An address that is linear in the loop indices. Strides are in bytes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Access {
    pub base: Size,
    pub rows: Vec<Size>,
    pub depth: Vec<Size>,
    pub column: Size,
}

impl Access {
    /// Whether it moves with the depth.
    pub(crate) fn has_depth(&self) -> bool {
        self.depth.iter().any(|&stride| stride != Size::Fixed(0))
    }
}

pub type AccessId = usize;
pub type ExprId = usize;

/// Where an element lies: at an access, plus an i64 count of bytes that depends on data.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Place {
    pub access: AccessId,
    pub offset: Option<ExprId>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Expr {
    /// The bits of an element.
    Constant(u64),
    /// The access's address as an i64, which need not point anywhere: an index or a size.
    Address(AccessId),
    Load(Place),
    Apply(Func, Vec<ExprId>),
    /// Over the depth axes, and over the columns if the nest reduces them.
    Reduce(Reduction, ExprId),
}

/// Expressions, each once, operands first.
#[derive(Clone, Debug, Default)]
pub struct Formula {
    exprs: Vec<(Expr, DType)>,
    known: FxHashMap<(Expr, DType), ExprId>,
}

impl Formula {
    pub fn add(&mut self, expr: Expr, dtype: DType) -> ExprId {
        *self.known.entry((expr, dtype)).or_insert_with_key(|key| {
            self.exprs.push(key.clone());
            self.exprs.len() - 1
        })
    }

    pub fn dtype(&self, id: ExprId) -> DType {
        self.exprs[id].1
    }

    pub fn cast(&mut self, id: ExprId, to: DType) -> ExprId {
        let from = self.dtype(id);
        if from == to {
            return id;
        }
        let through_f32 = (is_half(from) || is_half(to)) && from != DType::F32 && to != DType::F32;
        let id = if through_f32 { self.cast(id, DType::F32) } else { id };
        self.add(Expr::Apply(Func::Cast(to), vec![id]), to)
    }

    /// Applies a function whose operands the core graph has checked. What the machine cannot do
    /// in their dtype is done in a wider one, and rounded back.
    pub fn apply(&mut self, func: Func, operands: &[ExprId]) -> ExprId {
        let dtypes: Vec<_> = operands.iter().map(|&id| self.dtype(id)).collect();
        let dtype = dtypes[dtypes.len() - 1];
        let result = func.result(&dtypes).unwrap_or(dtype);
        let wider = match func {
            Func::Cast(to) | Func::Narrow(to) => return self.cast(operands[0], to),
            Func::Select | Func::Bitcast(_) => dtype,
            _ if is_half(dtype) => DType::F32,
            Func::Pow | Func::Div | Func::Rem | Func::ShiftLeft | Func::ShiftRight
                if dtype.is_integer() =>
            {
                if dtype.is_signed_integer() {
                    DType::I64
                } else {
                    DType::U64
                }
            }
            _ => dtype,
        };
        if wider == dtype {
            return self.add(Expr::Apply(func, operands.to_vec()), result);
        }
        let operands: Vec<_> = operands.iter().map(|&id| self.cast(id, wider)).collect();
        let wide = self.apply(func, &operands);
        self.cast(wide, result)
    }

    pub fn reduce(&mut self, reduction: Reduction, operand: ExprId) -> ExprId {
        self.add(Expr::Reduce(reduction, operand), self.dtype(operand))
    }

    /// `exp(x - max) / sum`.
    pub fn softmax(&mut self, x: ExprId) -> ExprId {
        let max = self.reduce(Reduction::Max, x);
        let shifted = self.apply(Func::Sub, &[x, max]);
        let exp = self.apply(Func::Math(Math::Exp), &[shifted]);
        let sum = self.reduce(Reduction::Sum, exp);
        self.scale_by_inverse(exp, sum)
    }

    /// As `Op::Mean`, over `count` elements.
    pub fn mean(&mut self, x: ExprId, count: ExprId) -> ExprId {
        // Extremes of the bits tell whether all are equal, in one instruction each.
        let dtype = self.dtype(x);
        let integer = if dtype == DType::F64 { DType::I64 } else { DType::I32 };
        let bits = self.apply(Func::Bitcast(integer), &[x]);
        let least = self.reduce(Reduction::Min, bits);
        let greatest = self.reduce(Reduction::Max, bits);
        let is_flat = self.apply(Func::Equal, &[least, greatest]);
        let element = self.apply(Func::Bitcast(dtype), &[least]);
        let rounded = self.sum_over(x, count);
        self.apply(Func::Select, &[is_flat, element, rounded])
    }

    fn sum_over(&mut self, x: ExprId, count: ExprId) -> ExprId {
        let (sum, count) = (self.reduce(Reduction::Sum, x), self.cast(count, self.dtype(x)));
        self.apply(Func::Div, &[sum, count])
    }

    fn mean_square(&mut self, x: ExprId, count: ExprId) -> ExprId {
        let square = self.apply(Func::Mul, &[x, x]);
        self.sum_over(square, count)
    }

    /// As `Op::Normalize`, over `count` elements.
    pub fn normalize(&mut self, x: ExprId, count: ExprId, center: bool, epsilon: f32) -> ExprId {
        let (x, variance) =
            if center { self.center(x, count) } else { (x, self.mean_square(x, count)) };
        let epsilon = self.float(epsilon, self.dtype(x));
        let variance = self.apply(Func::Add, &[variance, epsilon]);
        let deviation = self.apply(Func::Sqrt, &[variance]);
        self.scale_by_inverse(x, deviation)
    }

    /// `x - mean(x)` and the variance, by the corrected two-pass algorithm: the second sweep also
    /// finds the mean's rounding error, which matters where the data lies far from zero.
    fn center(&mut self, x: ExprId, count: ExprId) -> (ExprId, ExprId) {
        let mean = self.mean(x, count);
        let roughly_centered = self.apply(Func::Sub, &[x, mean]);
        let error = self.sum_over(roughly_centered, count);
        let mean_square = self.mean_square(roughly_centered, count);
        let error_squared = self.apply(Func::Mul, &[error, error]);
        let variance = self.apply(Func::Sub, &[mean_square, error_squared]);
        let zero = self.float(0.0, self.dtype(x));
        (
            self.apply(Func::Sub, &[roughly_centered, error]),
            self.apply(Func::Max, &[variance, zero]),
        )
    }

    /// One division for each row, not for each element.
    fn scale_by_inverse(&mut self, x: ExprId, divisor: ExprId) -> ExprId {
        let one = self.float(1.0, self.dtype(x));
        let inverse = self.apply(Func::Div, &[one, divisor]);
        self.apply(Func::Mul, &[x, inverse])
    }

    fn float(&mut self, value: f32, dtype: DType) -> ExprId {
        let wide = dtype == DType::F64;
        let bits = if wide { f64::from(value).to_bits() } else { value.to_bits().into() };
        self.add(Expr::Constant(bits), dtype)
    }

    pub fn len(&self) -> usize {
        self.exprs.len()
    }

    pub fn is_empty(&self) -> bool {
        self.exprs.is_empty()
    }

    pub fn into_exprs(self) -> Vec<(Expr, DType)> {
        self.exprs
    }
}

pub(crate) fn is_half(dtype: DType) -> bool {
    matches!(dtype, DType::F16 | DType::BF16)
}

/// One loop nest: rows, then depth, then columns. It is run on tiles, each a range of the
/// flattened rows and a range of the columns. Depth is always reduced, so no tile splits it.
///
/// The order of a reduction follows from the axes alone. More stores change no bit.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Nest {
    pub rows: Vec<Size>,
    pub depth: Vec<Size>,
    /// The number of columns where every tile has them all; `None` where tiles may split them.
    pub columns: Option<Size>,
    pub reduces_columns: bool,
    pub accesses: Vec<Access>,
    pub exprs: Vec<(Expr, DType)>,
    /// At each point all of them are computed before any is stored, so one may overwrite an operand.
    pub stores: Vec<(Place, ExprId)>,
}

impl Nest {
    pub(crate) fn dtype(&self, id: ExprId) -> DType {
        self.exprs[id].1
    }

    pub(crate) fn reduction(&self, id: ExprId) -> Option<Reduction> {
        if let Expr::Reduce(reduction, _) = self.exprs[id].0 { Some(reduction) } else { None }
    }

    pub(crate) fn is_float_sum(&self, id: ExprId) -> bool {
        self.reduction(id) == Some(Reduction::Sum) && self.dtype(id).is_float()
    }

    pub(crate) fn operands(&self, id: ExprId) -> &[ExprId] {
        match &self.exprs[id].0 {
            Expr::Constant(_) | Expr::Address(_) => &[],
            Expr::Load(place) => place.offset.as_slice(),
            Expr::Apply(_, operands) => operands,
            Expr::Reduce(_, operand) => std::slice::from_ref(operand),
        }
    }
}
