//! The operators of general array programming.

mod activation;
mod control;
mod einsum;
mod elementwise;
mod generate;
mod indexing;
mod long_tail;
mod packing;
mod rearrange;
mod reduce;
mod shape;
mod slice;

use crate::prelude::*;

pub(crate) const OPERATORS: &[&[Operator]] = &[
    activation::OPERATORS,
    control::OPERATORS,
    einsum::OPERATORS,
    elementwise::OPERATORS,
    generate::OPERATORS,
    indexing::OPERATORS,
    long_tail::OPERATORS,
    packing::OPERATORS,
    rearrange::OPERATORS,
    reduce::OPERATORS,
    shape::OPERATORS,
    slice::OPERATORS,
];

/// The first input, which holds floats.
fn float(cx: Cx) -> Result<Value> {
    let x = cx.input(0)?;
    ensure(x.dtype().is_float(), "floats", x).map(|()| x)
}

/// Computes in a float type that holds `x` well, and converts back once.
fn as_real<'a>(
    x: Value<'a>,
    compute: impl FnOnce(Value<'a>) -> Result<Value<'a>>,
) -> Result<Value<'a>> {
    let real = if x.dtype().is_float() { x.widen()? } else { x.cast(DType::F64)? };
    compute(real)?.cast(x.dtype())
}

/// The list `axes`: an attribute before opset `since`, and from then on an input.
fn axes_argument(cx: Cx, input: usize, since: u32) -> Result<Option<Vec<i64>>> {
    match cx.opset() < since {
        true => cx.attr("axes"),
        false => cx.optional(input)?.map(Value::fixed_ints).transpose(),
    }
}

/// Whether `x` is neither infinite nor NaN.
fn finite(x: Value) -> Result<Value> {
    x.abs()?.less(f64::INFINITY)
}

fn scaled(x: Value, factor: f32) -> Result<Value> {
    if factor == 1.0 { Ok(x) } else { as_real(x, |x| x.mul(factor)) }
}

fn constants(numbers: &[i64]) -> Vec<Dim> {
    numbers.iter().map(|&number| number.into()).collect()
}
