//! The functions that a `Map` applies to each element.

use pellucid_tensor::DType;

/// A function of one float that is a library routine, not an instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Math {
    Exp,
    Expm1,
    Log,
    Log1p,
    Tanh,
    Sigmoid,
    Erf,
    Gelu,
    GeluTanh,
    Silu,
    HardSwish,
    Sin,
    Cos,
    Tan,
    Asin,
    Acos,
    Atan,
    Sinh,
    Cosh,
    Asinh,
    Acosh,
    Atanh,
}

impl Math {
    pub const ALL: [Math; 22] = {
        use Math::*;
        [
            Exp, Expm1, Log, Log1p, Tanh, Sigmoid, Erf, Gelu, GeluTanh, Silu, HardSwish, Sin, Cos,
            Tan, Asin, Acos, Atan, Sinh, Cosh, Asinh, Acosh, Atanh,
        ]
    };

    pub fn apply(self, x: f64) -> f64 {
        use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};
        match self {
            Self::Exp => x.exp(),
            Self::Expm1 => x.exp_m1(),
            Self::Log => x.ln(),
            Self::Log1p => x.ln_1p(),
            Self::Tanh => x.tanh(),
            Self::Sigmoid => 1.0 / (1.0 + (-x).exp()),
            Self::Erf => libm::erf(x),
            Self::Gelu => 0.5 * x * libm::erfc(-x * FRAC_1_SQRT_2),
            Self::GeluTanh => {
                let inner = FRAC_2_SQRT_PI * FRAC_1_SQRT_2 * (x + 0.044715 * x * x * x);
                x * Self::Sigmoid.apply(2.0 * inner)
            }
            Self::Silu => x * Self::Sigmoid.apply(x),
            Self::HardSwish => x * (x / 6.0 + 0.5).clamp(0.0, 1.0),
            Self::Sin => x.sin(),
            Self::Cos => x.cos(),
            Self::Tan => x.tan(),
            Self::Asin => x.asin(),
            Self::Acos => x.acos(),
            Self::Atan => x.atan(),
            Self::Sinh => x.sinh(),
            Self::Cosh => x.cosh(),
            Self::Asinh => libm::asinh(x),
            Self::Acosh => libm::acosh(x),
            Self::Atanh => libm::atanh(x),
        }
    }
}

/// Operands have one dtype, unless said otherwise. Floats follow IEEE and round to their dtype
/// after each function; integers wrap.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Func {
    Neg,
    Abs,
    Sqrt,
    Floor,
    Ceil,
    /// To the nearest integer, ties to even.
    Round,
    /// Bitwise on integers, logical on bools; so are `And`, `Or` and `Xor`.
    Not,
    IsNan,
    Math(Math),
    /// As `Tensor::cast`.
    Cast(DType),
    /// A `Cast` to f16 or bf16 that the model itself asks for, so no pass skips its rounding.
    Narrow(DType),
    /// The same bits as another dtype of the same size; neither is bool.
    Bitcast(DType),
    Add,
    Sub,
    Mul,
    /// Integers round towards zero, and a divisor of 0 ends the run with an error.
    Div,
    /// The remainder of `Div`: it has the sign of the dividend.
    Rem,
    /// An integer to a negative power is 0, but for bases 1 and -1.
    Pow,
    /// NaN if either is; on a tie the first. So is `Min`.
    Max,
    Min,
    And,
    Or,
    Xor,
    /// The count is taken as unsigned, and one of the width or more shifts every bit out.
    ShiftLeft,
    /// Fills with the sign if there is one.
    ShiftRight,
    Equal,
    Less,
    LessEqual,
    /// `(condition: bool, if_true, if_false)`.
    Select,
    /// `(index: i64, size: i64)`: adds the size to a negative index. One outside `-size..size`
    /// ends the run with an error.
    WrapIndex,
}

impl Func {
    pub fn arity(self) -> usize {
        use Func::*;
        match self {
            Neg | Abs | Sqrt | Floor | Ceil | Round | Not | IsNan => 1,
            Math(_) | Cast(_) | Narrow(_) | Bitcast(_) => 1,
            Select => 3,
            _ => 2,
        }
    }

    /// The dtype of the result, if it is defined on these operands.
    pub fn result(self, operands: &[DType]) -> Option<DType> {
        use Func::*;
        let (&dtype, rest) = operands.split_last()?;
        let alike = match (self, rest) {
            (Select, &[condition, other]) => condition == DType::Bool && other == dtype,
            _ => rest.iter().all(|&other| other == dtype),
        };
        let defined = match self {
            Neg | Abs | Add | Sub | Mul | Div | Rem | Pow => dtype != DType::Bool,
            Sqrt | Floor | Ceil | Round | IsNan | Math(_) => dtype.is_float(),
            Not | And | Or | Xor => !dtype.is_float(),
            ShiftLeft | ShiftRight => dtype.is_integer(),
            Bitcast(to) => to.size() == dtype.size() && to != DType::Bool && dtype != DType::Bool,
            Narrow(to) => to.is_half(),
            WrapIndex => dtype == DType::I64,
            Cast(_) | Max | Min | Equal | Less | LessEqual | Select => true,
        };
        (alike && defined && operands.len() == self.arity()).then_some(match self {
            IsNan | Equal | Less | LessEqual => DType::Bool,
            Cast(to) | Narrow(to) | Bitcast(to) => to,
            _ => dtype,
        })
    }
}

/// [`Func::Pow`] of two integers of up to 64 bits. The low 64 bits of the result count.
pub fn integer_power(base: i128, exponent: i128) -> i128 {
    if exponent < 0 && base.abs() != 1 {
        return 0;
    }
    let (high, low) = ((exponent.abs() >> 32) as u32, exponent.unsigned_abs() as u32);
    let big = base.wrapping_pow(high).wrapping_pow(1 << 16).wrapping_pow(1 << 16);
    big.wrapping_mul(base.wrapping_pow(low))
}
