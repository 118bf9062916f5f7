//! What operations are called.

use pellucid_tensor::DType;

use crate::{Func, Math, Op, Reduction, Update};

/// Defines `name` and its inverse from one list.
macro_rules! names {
    ($type:ident: $($variant:ident $name:literal)* $(; $($pattern:pat => $other:expr),*)?) => {
        impl $type {
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                    $($($pattern => $other,)*)?
                }
            }

            pub(super) fn from_name(name: &str) -> Option<Self> {
                match name {
                    $($name => Some(Self::$variant),)*
                    _ => None,
                }
            }
        }
    };
}

names!(Math: Exp "exp" Expm1 "expm1" Log "log" Log1p "log1p" Tanh "tanh" Sigmoid "sigmoid"
    Erf "erf" Gelu "gelu" GeluTanh "gelu_tanh" Silu "silu" HardSwish "hard_swish"
    Sin "sin" Cos "cos" Tan "tan" Asin "asin" Acos "acos" Atan "atan" Sinh "sinh" Cosh "cosh"
    Asinh "asinh" Acosh "acosh" Atanh "atanh");

names!(Func: Neg "neg" Abs "abs" Sqrt "sqrt" Floor "floor" Ceil "ceil" Round "round" Not "not"
    IsNan "is_nan" Add "add" Sub "sub" Mul "mul" Div "div" Rem "rem" Pow "pow" Max "max" Min "min"
    And "and" Or "or" Xor "xor" ShiftLeft "shift_left" ShiftRight "shift_right" Equal "equal"
    Less "less" LessEqual "less_equal" Select "select" WrapIndex "wrap_index";
    Self::Math(math) => math.name(), Self::Cast(_) => "cast", Self::Narrow(_) => "narrow",
    Self::Bitcast(_) => "bitcast");

names!(Reduction: Sum "sum" Product "product" Max "max" Min "min");

impl Func {
    /// The dtype that it converts to.
    pub(super) fn target(self) -> Option<DType> {
        let (Self::Cast(to) | Self::Narrow(to) | Self::Bitcast(to)) = self else { return None };
        Some(to)
    }
}

impl Op {
    /// One lowercase word; for a `Map`, the name of its function.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Input(_) => "input",
            Self::Constant(_) => "constant",
            Self::Decode(_) => "decode",
            Self::Dims(..) => "dims",
            Self::Iota(_) => "iota",
            Self::Map(func) => func.name(),
            Self::Reshape(_) => "reshape",
            Self::Transpose(_) => "transpose",
            Self::Slice(_) => "slice",
            Self::Expand(_) => "expand",
            Self::Windows { .. } => "windows",
            Self::Concat(_) => "concat",
            Self::Pad(_) => "pad",
            Self::Gather(_) => "gather",
            Self::Scatter(_) => "scatter",
            Self::Update(Update::Append(_)) => "append",
            Self::Update(Update::Rows(_)) => "update_rows",
            Self::Splice { .. } => "splice",
            Self::Reduce(..) => "reduce",
            Self::Mean(_) => "mean",
            Self::Softmax(_) => "softmax",
            Self::Normalize { .. } => "normalize",
            Self::MatMul { .. } => "matmul",
            Self::Quantize => "quantize",
            Self::Lookup { .. } => "lookup",
            Self::IntMatMul => "int_matmul",
            Self::Descend { .. } => "descend",
            Self::IntConv(..) => "int_conv",
            Self::IntAdd { .. } => "int_add",
            Self::Conv(_) => "conv",
            Self::Pool(_) => "pool",
            Self::Attention { .. } => "attention",
            Self::Measure(_) => "measure",
            Self::Host(_) => "host",
            Self::If(_) => "if",
            Self::Loop(_) => "loop",
            Self::Result(_) => "result",
        }
    }
}
