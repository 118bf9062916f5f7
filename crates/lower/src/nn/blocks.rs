//! Integers with a scale for each block of an axis, as `DequantizeLinear` has them.

use std::ops::RangeInclusive;

use pellucid_ir::{Blocks, evaluate};

use crate::build::Builder;
use crate::prelude::*;

/// Products have kernels for blocks that are multiples of this.
const LEAST_BLOCK: usize = 16;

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
        && size.is_multiple_of(LEAST_BLOCK)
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
    let range = range(&levels.load()?);
    let (bits, offset) = match (*range.start(), *range.end()) {
        (-8.., ..8) => (4, 8),
        (0.., ..16) => (4, 0),
        _ => (8, if levels.dtype() == DType::I8 { 128 } else { 0 }),
    };
    let mut shape = levels.shape().to_vec();
    let (len, inner) = (shape.remove(axis), shape[axis..].iter().product());
    // A block that is longer than its row would be mostly padding.
    let size = size.min(len.next_multiple_of(LEAST_BLOCK));
    let blocks = Blocks { bits, size, row_bytes: len.next_multiple_of(size) * bits / 8 };
    let packed = Tensor::derive(vec![levels], move |levels| {
        Result::Ok(pack(levels[0].bytes(), [len, inner], offset, blocks))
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

/// From the least to the greatest of some i8 or u8.
fn range(levels: &Tensor) -> RangeInclusive<i32> {
    let flip = if levels.dtype() == DType::I8 { 128 } else { 0 };
    let unsigned = || levels.bytes().iter().map(|level| level ^ flip);
    let ends = [unsigned().fold(u8::MAX, u8::min), unsigned().fold(0, u8::max)];
    let [least, greatest] = ends.map(|end| i32::from(end) - i32::from(flip));
    least..=greatest
}

/// Levels of `[.., len, inner]`, plus `offset`, as packed rows of `[.., inner, len]`.
fn pack(levels: &[u8], [len, inner]: [usize; 2], offset: u8, blocks: Blocks) -> Tensor {
    let Blocks { bits, row_bytes, .. } = blocks;
    let mut packed = vec![0; levels.len() / len * row_bytes];
    for (from, to) in levels.chunks(len * inner).zip(packed.chunks_mut(inner * row_bytes)) {
        for (bit, levels) in (0..).step_by(bits).zip(from.chunks(inner)) {
            for (byte, level) in to[bit / 8..].iter_mut().step_by(row_bytes).zip(levels) {
                *byte |= level.wrapping_add(offset) << (bit % 8);
            }
        }
    }
    Tensor::vector(packed)
}
