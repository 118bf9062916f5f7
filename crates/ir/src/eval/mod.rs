//! Computes nodes ahead of the run: whole tensors from constants, and small ones as expressions.

mod contents;
mod movement;
mod numbers;

pub use contents::Contents;
use pellucid_tensor::{Dim, Tensor, TensorError};

use crate::{Op, Type};

/// Why a node has no value. The run would fail there too.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum EvalError {
    #[error("an integer is divided by zero")]
    DivisionByZero,
    #[error("expected an index into {size} elements, found {index}")]
    Index { index: i64, size: i64 },
    #[error("expected operands that fit the operation")]
    Operands,
    #[error(transparent)]
    Tensor(#[from] TensorError),
}

type Result<T> = std::result::Result<T, EvalError>;

/// The value of a node of type `ty`, which [`Op::infer`] gave for these operands. It is `None`
/// where that depends on a symbol, and for operations on images, attention, trees, `Quantize`,
/// `Lookup`, `Splice`, `Host` and control flow.
///
/// It allocates a small multiple of the operands' and the result's sizes, which the caller bounds.
pub fn evaluate(op: &Op, operands: &[&Tensor], ty: &Type) -> Result<Option<Tensor>> {
    let Some(shape) = &ty.fixed_shape() else { return Ok(None) };
    let constants = |dims: &mut dyn Iterator<Item = &Dim>| -> Option<Vec<i64>> {
        dims.map(Dim::as_const).collect()
    };
    Ok(Some(match (op, operands) {
        (Op::Constant(tensor), _) => tensor.clone(),
        (Op::Input(_) | Op::Conv(_) | Op::Pool(_) | Op::Attention { .. } | Op::Measure(_), _)
        | (Op::Quantize | Op::IntConv(..) | Op::IntAdd { .. } | Op::Descend { .. }, _)
        | (Op::Lookup { .. }, _)
        | (Op::Splice { .. } | Op::Host(_) | Op::If(_) | Op::Loop(_) | Op::Result(_), _) => {
            return Ok(None);
        }
        (Op::Update(update), _) => return evaluate(&update.copying(), operands, ty),
        _ if shape.contains(&0) => Tensor::from_bytes(ty.dtype, shape, Vec::new())?,
        (Op::Dims(_, dims), _) => {
            let Some(elements) = constants(&mut dims.iter()) else { return Ok(None) };
            Tensor::new(shape, elements)?
        }
        (Op::Decode(encoding), _) => {
            let mut weights = vec![0.0; encoding.count()];
            let operands: Vec<_> = operands.iter().map(|operand| operand.view()).collect();
            encoding.decode(&operands, 0, &mut weights);
            Tensor::new(shape, weights)?
        }
        (Op::Iota(_), _) => Tensor::vector((0..shape[0] as i64).collect()),
        (Op::Reshape(_), [x]) => x.reshape(shape)?,
        (Op::Transpose(permutation), [x]) => movement::transpose(x, permutation)?,
        (Op::Slice(spans), [x]) => {
            let starts = constants(&mut spans.iter().map(|span| &span.start));
            let steps = constants(&mut spans.iter().map(|span| &span.step));
            let Some((starts, steps)) = starts.zip(steps) else { return Ok(None) };
            movement::slice(x, &starts, &steps, shape)?
        }
        (Op::Expand(_), [x]) => movement::expand(x, shape)?,
        (&Op::Windows { axis, window, .. }, [x]) => movement::windows(x, axis, window, shape)?,
        (&Op::Concat(axis), _) => movement::concat(operands, axis, ty.dtype, shape)?,
        (Op::Pad(pads), [x, fill]) => {
            let Some(before) = constants(&mut pads.iter().map(|pad| &pad.0)) else {
                return Ok(None);
            };
            movement::pad(x, fill, &before, shape)?
        }
        (&Op::Gather(axis), [x, indices]) => movement::gather(x, axis, indices, shape)?,
        (Op::Scatter(None), [x, indices, updates]) => movement::scatter(x, indices, updates)?,
        _ => numbers::evaluate(op, operands, ty.dtype, shape)?,
    }))
}

fn wrap_index(index: i64, size: i64) -> Result<i64> {
    let wrapped = if index < 0 { index.saturating_add(size) } else { index };
    if (0..size).contains(&wrapped) { Ok(wrapped) } else { Err(EvalError::Index { index, size }) }
}

/// The positions that indices select among `size`.
fn positions(indices: &Tensor, size: usize) -> Result<Vec<usize>> {
    let indices = indices.cast(pellucid_tensor::DType::I64);
    indices.elements()?.iter().map(|&i| Ok(wrap_index(i, size as i64)? as usize)).collect()
}

#[cfg(test)]
mod tests;
