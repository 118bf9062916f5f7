//! Recipes for arithmetic, logic, casts and reductions.

use pellucid::DType;

use super::case::Id;
use super::draw::{Draw, Recipe, step};

pub const RECIPES: &[Recipe] = &[
    common, common, curve, binary, binary, binary, binary, identity, variadic, power, select, bits,
    cast, clip, reduce, reduce, along_axis,
];

pub const CURVES: &str = "Acos Acosh Asin Asinh Atan Atanh Celu Cos Cosh Elu Erf Exp Expm1 Gelu
    HardSigmoid HardSwish LeakyRelu Log Log1p Mish Reciprocal Selu Sigmoid Sin Sinh Softplus
    Softsign Sqrt Swish Tan Tanh Shrink ThresholdedRelu";

fn common(d: &mut Draw, x: Id) -> Option<Id> {
    let x = d.numeric(x)?;
    let op = d.dice.word(match d.tensor(x).dtype() {
        dtype if dtype.is_float() => "Relu Relu Neg Abs Sigmoid Tanh Exp Erf Sqrt Identity Dropout",
        dtype if dtype.is_signed_integer() => "Relu Neg Abs Sign",
        _ => "Abs Sign Identity",
    });
    step!(d, op(x))
}

fn curve(d: &mut Draw, x: Id) -> Option<Id> {
    let x = d.float(x)?;
    let words = d.dice.pick(&[CURVES, CURVES, "Ceil Floor Round Sign IsNaN IsInf"]);
    match d.dice.word(words) {
        "Gelu" => step!(d, "Gelu"(x) approximate = d.dice.word("none tanh")),
        op @ ("Elu" | "Celu" | "LeakyRelu" | "Swish") => {
            step!(d, op(x) alpha = d.dice.pick(&[1.0f32, 0.1, 1.7]))
        }
        op => step!(d, op(x)),
    }
}

/// `x` and a value that broadcasts with it, in either order.
fn pair(d: &mut Draw, x: Id) -> [Id; 2] {
    let (dtype, mut shape) = d.type_of(x);
    if d.tensor(x).len() < 200 && d.dice.chance(0.3) {
        shape.insert(0, 1);
        shape.iter_mut().filter(|size| **size == 1).for_each(|size| *size = d.dice.range(1..=5));
    }
    let other = d.broadcast(dtype, &shape);
    if d.dice.chance(0.7) { [x, other] } else { [other, x] }
}

fn binary(d: &mut Draw, x: Id) -> Option<Id> {
    let x = d.numeric(x)?;
    let [a, b] = pair(d, x);
    match d.dice.word("Add Add Add Add Sub Sub Mul Mul Mul Div Div Max Min Mod PRelu") {
        "Mod" => step!(d, "Mod"(a, b) fmod = d.tensor(x).dtype().is_float() || d.dice.flag()),
        "PRelu" if !d.tensor(x).dtype().is_float() => None,
        op => step!(d, op(a, b)),
    }
}

/// What an optimizer is tempted to drop, though `x + 0` and `x * 0` are not what they seem.
fn identity(d: &mut Draw, x: Id) -> Option<Id> {
    let x = d.numeric(x)?;
    let number = d.dice.pick(&[0.0, -0.0, 1.0, -1.0, 2.0, 0.5, 3.0, f64::INFINITY]);
    let other = if d.dice.chance(0.15) { x } else { d.number(d.tensor(x).dtype(), number) };
    let op = d.dice.word("Add Sub Mul Div Max Min");
    if d.dice.chance(0.7) { step!(d, op(x, other)) } else { step!(d, op(other, x)) }
}

fn variadic(d: &mut Draw, x: Id) -> Option<Id> {
    let x = d.float(x)?;
    let ([a, b], (dtype, shape)) = (pair(d, x), d.type_of(x));
    let op = d.dice.word("Sum Mean Max Min");
    step!(d, op(a, b, d.broadcast(dtype, &shape)))
}

fn power(d: &mut Draw, x: Id) -> Option<Id> {
    let x = if matches!(d.tensor(x).dtype(), DType::I32 | DType::I64) { x } else { d.float(x)? };
    let (dtype, shape) = d.type_of(x);
    let number = d.dice.pick(&[2.0, 2.0, 3.0, 0.5, -0.5, -1.0, 1.0, 0.0, 4.0]);
    let exponent =
        if d.dice.chance(0.7) { d.number(dtype, number) } else { d.broadcast(dtype, &shape) };
    step!(d, "Pow"(x, exponent))
}

fn select(d: &mut Draw, x: Id) -> Option<Id> {
    let (dtype, shape) = d.type_of(x);
    let [a, b] = pair(d, x);
    let op = d.dice.word(match dtype {
        DType::Bool => "And Or Xor Equal",
        _ => "Equal Less LessOrEqual Greater GreaterOrEqual",
    });
    let mut condition = match d.dice.chance(0.7) {
        true => step!(d, op(a, b))?,
        false => d.broadcast(DType::Bool, &shape),
    };
    if d.dice.chance(0.3) {
        let op = d.dice.word("And Or Xor");
        condition = step!(d, op(step!(d, "Not"(condition))?, d.broadcast(DType::Bool, &shape)))?;
    }
    let [a, b] = pair(d, x);
    step!(d, "Where"(condition, a, b))
}

fn bits(d: &mut Draw, x: Id) -> Option<Id> {
    let (dtype, shape) = d.type_of(x);
    dtype.is_integer().then_some(())?;
    let [a, b] = pair(d, x);
    match d.dice.word("BitwiseAnd BitwiseOr BitwiseXor BitwiseNot BitShift BitCast") {
        "BitwiseNot" => step!(d, "BitwiseNot"(x)),
        "BitCast" => {
            let to = d.dice.pick(DType::ALL);
            to.is_integer().then(|| step!(d, "BitCast"(x) to = to.onnx_code()))?
        }
        "BitShift" => {
            let amounts = d.dice.uniform(dtype, &shape, 0.0..=9.0 * dtype.size() as f64);
            step!(d, "BitShift"(x, d.leaf(amounts)) direction = d.dice.word("LEFT RIGHT"))
        }
        op => step!(d, op(a, b)),
    }
}

fn cast(d: &mut Draw, x: Id) -> Option<Id> {
    let (from, to) = (d.tensor(x).dtype(), d.dice.pick(DType::ALL));
    let y = match d.dice.chance(0.9) {
        true => d.cast(x, to)?,
        false => step!(d, "CastLike"(x, d.operand(to, &[])))?,
    };
    if d.dice.flag() { d.cast(y, from) } else { Some(y) }
}

fn clip(d: &mut Draw, x: Id) -> Option<Id> {
    let x = d.numeric(x)?;
    let dtype = d.tensor(x).dtype();
    step!(d, "Clip"(x, d.maybe(|d| d.number(dtype, -1.0)), d.maybe(|d| d.number(dtype, 1.5))))
}

fn reduce(d: &mut Draw, x: Id) -> Option<Id> {
    let x = d.numeric(x)?;
    let (dtype, shape) = d.type_of(x);
    let op = d.dice.word(match dtype.is_float() {
        true => {
            "ReduceSum ReduceSum ReduceMean ReduceMean ReduceMax ReduceMax ReduceMin ReduceProd
             ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceSumSquare"
        }
        false => "ReduceSum ReduceMax ReduceMin ReduceProd",
    });
    let rank = shape.len() as i64;
    let axes: Vec<_> = (-rank..0).filter(|_| d.dice.chance(0.4)).collect();
    let axes = if d.dice.chance(0.3) { vec![-1] } else { axes };
    let keep = d.dice.chance(0.7);
    let y = step!(d, op(x, d.ints(axes)) keepdims = keep)?;
    let op = d.dice.word("Sub Mul Add Max");
    if keep && d.dice.flag() { step!(d, op(x, y)) } else { Some(y) }
}

fn along_axis(d: &mut Draw, x: Id) -> Option<Id> {
    let (_, axis) = d.axis(d.tensor(x).shape().len())?;
    match d.dice.word("Softmax Softmax Softmax LogSoftmax Hardmax ArgMax ArgMin LpNormalization") {
        op @ ("ArgMax" | "ArgMin") => {
            let (keep, last) = (d.dice.flag(), d.dice.flag());
            step!(d, op(d.numeric(x)?) axis = axis, keepdims = keep, select_last_index = last)
        }
        op => step!(d, op(d.float(x)?) axis = axis),
    }
}
