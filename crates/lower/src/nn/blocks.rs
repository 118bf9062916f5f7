//! Integers with a scale for each block of an axis, as `DequantizeLinear` has them.

use pellucid_ir::{Blocks, evaluate};

use crate::build::Builder;
use crate::prelude::*;

/// `(levels - zeros) * scales` as at least f32, with a scale for each `size` elements of an axis.
pub(crate) fn dequantize_blocks<'a>(
    levels: Value<'a>,
    scales: Value<'a>,
    zeros: Option<Value<'a>>,
    axis: usize,
    size: usize,
) -> Result<Value<'a>> {
    let (builder, len, mut shape) = (levels.builder, levels.dim(axis)?, levels.shape());
    shape[axis] = len.div_ceil(&size.into());
    let (scales, zeros) = (scales.conform(&shape)?, zeros.map(|x| x.conform(&shape)).transpose()?);
    if let Some(constant) = levels.known()
        && matches!(constant.dtype(), DType::I8 | DType::U8)
        && !constant.is_empty()
        && scales.dtype() != DType::F64
        && size.is_multiple_of(Blocks::STEP)
        && let Some(parameters) = [scales].into_iter().chain(zeros).map(Value::known).collect()
    {
        return encoded(builder, constant, parameters, axis, size);
    }
    let (scales, blocks) = (scales.widen()?, builder.iota(len)?.div(size)?);
    let spread = |parameter: Value<'a>| parameter.cast(scales.dtype())?.gather(axis, blocks);
    let levels = levels.cast(scales.dtype())?;
    zeros.map_or(Ok(levels), |zeros| levels.sub(spread(zeros)?))?.mul(spread(scales)?)
}

/// The same from constants: levels, which are kept in 4 bits if they fit, and their scales and
/// optional zero points.
fn encoded(
    builder: &Builder,
    levels: Tensor,
    parameters: Vec<Tensor>,
    axis: usize,
    size: usize,
) -> Result<Value<'_>> {
    let mut shape = levels.shape().to_vec();
    let (len, inner) = (shape.remove(axis), shape[axis..].iter().product());
    let (blocks, offset) = Blocks::holding(&levels.load()?, len, size);
    let packed = Tensor::derive(vec![levels], move |levels| {
        Result::Ok(blocks.pack(levels[0].bytes(), [len, inner], offset))
    })?;

    let scales =
        Tensor::derive(parameters[..1].to_vec(), move |scales| axis_last(&scales[0], axis))?;
    let (count, mut operands) =
        (scales.len(), vec![builder.constant(packed)?, builder.constant(scales)?]);
    // With none, the encoding's zero point is the middle level.
    if parameters.len() > 1 || offset == 0 {
        operands.push(builder.constant(Tensor::derive(parameters, move |parameters| {
            let given = parameters.get(1).map(|zeros| axis_last(zeros, axis)).transpose()?;
            let zeros = given.map_or_else(|| vec![0.0; count], |zeros| zeros.to_f64());
            Result::Ok(Tensor::vector(
                zeros.iter().map(|&zero| zero as f32 + f32::from(offset)).collect(),
            ))
        })?)?);
    }
    shape.push(len);
    builder.emit(Op::Decode(Box::new(blocks.encoding(shape))), &operands)?.move_axis(-1, axis)
}

fn axis_last(tensor: &Tensor, axis: usize) -> Result<Tensor> {
    let others = (0..tensor.shape().len()).filter(|&other| other != axis);
    let op = Op::Transpose(others.chain([axis]).collect());
    let (ty, _) = op.infer(&[&Type::of(tensor)])?;
    evaluate(&op, &[tensor], &ty)?.ok_or_else(|| invalid("a constant", ty))
}
