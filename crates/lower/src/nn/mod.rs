//! The layers of neural networks.

pub(crate) mod attention;
pub(crate) mod blocks;
mod conv;
mod filter;
mod fold;
mod gguf;
mod loss;
mod norm;
mod pool;
mod quantize;
mod recurrent;
mod region;
mod resize;
mod sample;
mod scan;
mod window;

pub(crate) use quantize::to_levels;
pub(crate) use recurrent::quantized_lstm;

use crate::prelude::*;

pub(crate) const OPERATORS: &[&[Operator]] = &[
    attention::OPERATORS,
    conv::OPERATORS,
    fold::OPERATORS,
    gguf::OPERATORS,
    loss::OPERATORS,
    norm::OPERATORS,
    pool::OPERATORS,
    quantize::OPERATORS,
    recurrent::OPERATORS,
    region::OPERATORS,
    resize::OPERATORS,
    sample::OPERATORS,
];

/// The first `N` inputs, which are floats of one dtype.
fn floats<const N: usize>(cx: Cx) -> Result<[Value; N]> {
    let (inputs, dtype) = (cx.inputs()?, cx.input(0)?.dtype());
    let alike = inputs.iter().all(|input| input.dtype() == dtype);
    ensure(dtype.is_float() && alike, "floats of one dtype", inputs)?;
    Ok(inputs)
}

/// A vector with an element for each channel of `x`, in its dtype and along its second axis.
fn per_channel<'a>(vector: Value<'a>, x: Value) -> Result<Value<'a>> {
    vector.conform(&[x.dim(1)?])?.cast(x.dtype())?.along(1, x.rank())
}

/// Repeats each element in place, given some distinct axes and a count for each.
fn repeat_each<'a>(x: Value<'a>, counts: &[(usize, impl Into<Dim> + Clone)]) -> Result<Value<'a>> {
    let (mut spaced, mut expanded, mut merged) = (Vec::new(), Vec::new(), x.shape());
    for (axis, size) in merged.iter_mut().enumerate() {
        spaced.push(size.clone());
        expanded.push(size.clone());
        let count = counts.iter().find(|pair| pair.0 == axis).map(|pair| pair.1.clone().into());
        if let Some(count) = count.filter(|count| *count != Dim::ONE) {
            *size = &*size * &count;
            spaced.push(Dim::ONE);
            expanded.push(count);
        }
    }
    x.reshape(&spaced)?.expand(&expanded)?.reshape(&merged)
}
