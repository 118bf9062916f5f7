//! The domain `com.microsoft`: what ONNX Runtime's quantizers and optimizers write.

mod blocks;
mod decoder;
mod encoder;
mod fused;
mod quantized;

use pellucid_tensor::Tensor;

use super::Operator;
use super::matmul::Dense;
use crate::call::Call;
use crate::error::Result;

pub const FAMILIES: &[&[Operator]] = &[
    blocks::OPERATORS,
    decoder::OPERATORS,
    encoder::OPERATORS,
    fused::OPERATORS,
    quantized::OPERATORS,
];

/// The inputs at these positions.
fn picked<const N: usize>(call: &Call, indices: [usize; N]) -> [Option<Tensor>; N] {
    indices.map(|index| call.optional(index).cloned())
}

/// Adds the input `index`, if there is one.
fn add_input(call: &Call, y: &mut Dense<f64>, index: usize) -> Result<()> {
    if let Some(addend) = call.optional(index) {
        let addends = call.read_broadcast::<f64>(addend, &y.shape)?;
        y.values.iter_mut().zip(addends).for_each(|(y, addend)| *y += addend);
    }
    Ok(())
}

/// The product of two 8-bit matrices less their zero points, times two scales.
fn scaled_product(
    call: &Call,
    matrices_and_zeros: &[Option<Tensor>; 4],
    scales: [&Tensor; 2],
) -> Result<Dense<f64>> {
    let mut y = Dense::<f64>::read(call, &call.apply("MatMulInteger", matrices_and_zeros, &[])?)?;
    for scale in scales {
        let scale = if scale.len() == 1 { &scale.reshape(&[])? } else { scale };
        let factors = call.read_broadcast::<f64>(scale, &y.shape)?;
        y.values.iter_mut().zip(factors).for_each(|(y, factor)| *y *= factor);
    }
    Ok(y)
}
