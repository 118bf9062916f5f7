//! Operators on weights of 2, 4 or 8 bits, in blocks with a scale and a zero point each.

use pellucid_ir::{Activations, Blocks};

use crate::nn::blocks::dequantize_blocks;
use crate::prelude::*;

pub(super) const OPERATORS: &[Operator] =
    &[one("GatherBlockQuantized", 1, gather), one("MatMulNBits", 1, matmul)];

/// The `accuracy_level` that lets activations be rounded to 8 bits.
const INT8_ACCURACY: i64 = 4;

/// The attribute `bits`, once it and the size of a block are checked.
fn bits(cx: Cx, block: usize) -> Result<usize> {
    let bits = cx.attr("bits")?.unwrap_or(4);
    ensure(matches!(bits, 2 | 4 | 8), "2, 4 or 8 bits", bits)?;
    ensure(block >= 16 && block.is_power_of_two(), "blocks of 16, 32, 64 and so on", block)?;
    Ok(bits)
}

/// The scales, which both operators have as their third input.
fn scales(cx: Cx) -> Result<Value> {
    let scales = cx.input(2)?;
    let narrow = matches!(scales.dtype(), DType::F32 | DType::F16 | DType::BF16);
    ensure(narrow, "f32, f16 or bf16 scales", scales).map(|()| scales)
}

fn decode<'a>(
    cx: Cx<'a>,
    levels: Value<'a>,
    blocks: Blocks,
    shape: Vec<usize>,
) -> Result<Value<'a>> {
    // An embedding reads the weights that it is tied to through a reshape.
    let operands = [levels, scales(cx)?].into_iter().chain(cx.optional(3)?);
    let operands: Vec<_> = operands.map(Value::unreshaped).collect();
    cx.emit(Op::Decode(Box::new(blocks.encoding(shape))), &operands)
}

fn matmul(cx: Cx) -> Result<Value> {
    let (a, dtype, zeros, bias) =
        (cx.input(0)?, scales(cx)?.dtype(), cx.optional(3)?, cx.optional(5)?);
    let floats = [Some(a), zeros.filter(|zeros| zeros.dtype() != DType::U8), bias];
    ensure(
        floats.iter().flatten().all(|x| x.dtype() == dtype),
        "floats of the scales' dtype",
        floats,
    )?;
    ensure(cx.optional(4)?.is_none(), "no g_idx", cx.optional(4)?)?;
    let prepacked = cx.int("weight_prepacked", 0)?;
    ensure(prepacked == 0, "weights that are not packed for a GPU", prepacked)?;
    let (k, n, size): (usize, usize, usize) =
        (cx.required("K")?, cx.required("N")?, cx.required("block_size")?);
    ensure(k > 0 && n > 0, "a positive K and N", [k, n])?;
    let bits = bits(cx, size)?;
    let blocks = Blocks { bits, size, row_bytes: k.next_multiple_of(size) * bits / 8 };
    let weights = decode(cx, cx.input(1)?, blocks, vec![n, k])?.t()?;

    let rows = &a.shape()[..a.axis(-1)?];
    let left = a.widen()?.conform(&[rows, &[k.into()]].concat())?;
    let left = if rows.is_empty() { left.unsqueeze(&[0])? } else { left };
    let activations = match cx.int("accuracy_level", 0)? {
        INT8_ACCURACY => Activations::MayQuantize,
        _ => Activations::Exact,
    };
    let y = cx.emit(Op::MatMul { narrow: false, activations }, &[left, weights])?;
    let y = y.reshape(&[rows, &[n.into()]].concat())?;
    bias.map_or(Ok(y), |bias| y.add(bias.conform(&[n.into()])?.widen()?))?.cast(dtype)
}

/// Data of u8 packs its last axis. Data of i8 is a file's 4-bit integers, one in each element.
fn gather(cx: Cx) -> Result<Value> {
    let ([data, indices], scales, zeros) = (cx.inputs()?, scales(cx)?, cx.optional(3)?);
    ensure(
        zeros.is_none_or(|zeros| zeros.dtype() == data.dtype()),
        "zero points of the data's dtype",
        zeros,
    )?;
    let (size, axis) =
        (cx.attr("block_size")?.unwrap_or(128), data.axis(cx.int("gather_axis", 0)?)?);
    let (bits, quantized) = (bits(cx, size)?, data.axis(cx.int("quantize_axis", 1)?)?);
    let table = if data.dtype() == DType::I8 {
        dequantize_blocks(data, scales, zeros, quantized, size)?
    } else {
        let valid = axis == 0 && quantized > 0 && quantized + 1 == data.rank();
        ensure(
            valid,
            "to gather from the first axis of bytes that pack the last",
            [axis, quantized],
        )?;
        let mut shape =
            data.shape().iter().map(|len| cx.decided(len)).collect::<Result<Vec<_>>>()?;
        let blocks = Blocks { bits, size, row_bytes: shape[quantized] };
        shape[quantized] = blocks.row_bytes.saturating_mul(8 / bits);
        cx.check("the scales' rank", scales.rank(), Relation::Equal, data.rank())?;
        decode(cx, data, blocks, shape)?
    };

    // Unlike Gather's, an index that is out of range gives zeros.
    let (len, indices) = (table.dim(axis)?, indices.indices()?);
    let clamped = indices.clamp(-&len, &len - 1)?;
    let trailing: Vec<_> = (indices.rank()..).take(table.rank() - 1 - axis).collect();
    let in_range = clamped.equal(indices)?.unsqueeze(&trailing)?;
    in_range.select(table.gather(axis, clamped)?, 0)?.cast(scales.dtype())
}
