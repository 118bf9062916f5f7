//! Operators on weights of 2, 4 or 8 bits, in blocks with a scale and a zero point each.

use ndarray::{ArrayViewMut2, Axis};
use pellucid_tensor::{DType, Tensor};

use crate::call::Call;
use crate::error::{Result, ensure, invalid};
use crate::layout::{around, axis_index, element_index, with_len};
use crate::number::{Number, tensor};
use crate::operators::matmul::matrix;
use crate::operators::{Operator, one};

pub const OPERATORS: &[Operator] = &[
    one("GatherBlockQuantized", 4, "bits block_size gather_axis quantize_axis", gather),
    one("MatMulNBits", 6, "K N accuracy_level bits block_size weight_prepacked", matmul),
];

/// The columns of a product whose weights are held in `f64` at a time.
const SLAB: usize = 256;

/// An input of floats that are no wider than `f32`, which is all that these operators take.
pub fn narrow_floats<'a>(call: &Call<'a>, index: usize) -> Result<&'a Tensor> {
    let input = call.float_input(index)?;
    ensure!(input.dtype() != DType::F64, "expected f32, f16 or bf16 as input {index}, found f64");
    Ok(input)
}

/// The attributes `bits` and `block_size`.
fn format(call: &Call, default_block: Option<i64>) -> Result<(usize, usize)> {
    let (bits, block) =
        (call.positive("bits", Some(4))?, call.positive("block_size", default_block)?);
    ensure!(matches!(bits, 2 | 4 | 8), "expected 2, 4 or 8 bits, found {bits}");
    ensure!(block >= 16 && block.is_power_of_two(), "expected blocks of 16, 32 .., found {block}");
    Ok((bits, block))
}

/// Number `index` of the fields that fill these bytes, from their lowest bits up.
fn field(bytes: &[u8], bits: usize, index: usize) -> f64 {
    let in_a_byte = 8 / bits;
    ((usize::from(bytes[index / in_a_byte]) >> (index % in_a_byte * bits)) % (1 << bits)) as f64
}

/// An input with as many elements as `shape`. Older files hold these flat.
fn counted<'a>(call: &Call<'a>, index: usize, shape: &[usize]) -> Result<&'a Tensor> {
    let (input, count) = (call.input(index)?, call.fit(shape, 0)?);
    let found = input.shape();
    ensure!(input.len() == count, "expected {shape:?} elements as input {index}, found {found:?}");
    Ok(input)
}

/// The zero point of each of `[rows, blocks]`, from an input that packs each row's into bytes.
fn packed_zeros(call: &Call, index: usize, bits: usize, shape: [usize; 2]) -> Result<Vec<f64>> {
    if call.optional(index).is_none() {
        return call.filled(&shape, f64::from(1 << (bits - 1)));
    }
    call.input_of(index, DType::U8)?;
    let ([rows, blocks], row_bytes) = (shape, shape[1].div_ceil(8 / bits));
    let bytes = counted(call, index, &[rows, row_bytes])?.bytes();
    call.tabulate(&shape, |at| field(&bytes[at / blocks * row_bytes..], bits, at % blocks))
}

fn matmul(call: &Call) -> Result<Tensor> {
    let (a, (bits, block)) = (narrow_floats(call, 0)?, format(call, None)?);
    let (k, n) = (call.positive("K", None)?, call.positive("N", None)?);
    ensure!(call.optional(4).is_none(), "expected no g_idx, found one");
    ensure!(
        call.int("weight_prepacked", 0)? == 0,
        "expected weights that are not packed for a GPU"
    );
    let rows = a.shape().strip_suffix(&[k]);
    let rows = rows.ok_or_else(|| invalid!("expected rows of {k}, found {:?}", a.shape()))?;
    let (blocks, block_bytes) = (k.div_ceil(block), block / (8 / bits));
    call.input_of(1, DType::U8)?;
    call.input_like(2, a)?;
    let levels = counted(call, 1, &[n, blocks, block_bytes])?.bytes();
    let scales = call.floats(counted(call, 2, &[n, blocks])?)?;
    let zeros = match call.optional(3) {
        Some(zeros) if zeros.dtype() == a.dtype() => {
            call.floats(counted(call, 3, &[n, blocks])?)?
        }
        _ => packed_zeros(call, 3, bits, [n, blocks])?,
    };
    call.optional(5).map(|_| call.input_like(5, a)).transpose()?;
    let (bias, shape) = (call.shaped_or(5, &[n], 0.0)?, [rows, &[n]].concat());
    let (left, mut values) = (call.floats(a)?, call.tabulate(&shape, |at| bias[at % n])?);
    let m = values.len() / n;
    let mut sums = ArrayViewMut2::from_shape((m, n), &mut values)?;
    for (first, sums) in (0..).step_by(SLAB).zip(sums.axis_chunks_iter_mut(Axis(1), SLAB)) {
        call.interrupt.check()?;
        let columns = SLAB.min(n - first);
        let weights = call.tabulate(&[columns, k], |at| {
            let index = (first + at / k) * blocks + at % k / block;
            let level = field(&levels[index * block_bytes..], bits, at % k % block);
            (level - zeros[index]) * scales[index]
        })?;
        f64::add_product(matrix(&left, 0, m, k)?, matrix(&weights, 0, columns, k)?.t(), sums);
    }
    tensor(a.dtype(), &shape, &values)
}

/// Data of `u8` packs its last axis. Data of `i8` is a file's 4-bit integers, one in each element.
fn gather(call: &Call) -> Result<Tensor> {
    let (data, scales, (bits, block)) =
        (call.input(0)?, narrow_floats(call, 2)?, format(call, Some(128))?);
    let (mut shape, packed) = (data.shape().to_vec(), data.dtype() != DType::I8);
    let axis = |name, default| axis_index(call.int(name, default)?, data.shape().len());
    let (gathered, quantized) = (axis("gather_axis", 0)?, axis("quantize_axis", 1)?);
    if packed {
        call.input_of(0, DType::U8)?;
        let valid = gathered == 0 && quantized > 0 && quantized + 1 == shape.len();
        ensure!(valid, "expected to gather from the first axis of bytes that pack the last");
        shape[quantized] = call.fit(&[shape[quantized], 8 / bits], 0)?;
    }
    let ([outer, len, inner], blocks) =
        (around(&shape, quantized), shape[quantized].div_ceil(block));
    let by_block = with_len(&shape, quantized, blocks);
    let factors: Vec<f64> = call.shaped(2, &by_block)?;
    let zeros = if packed {
        packed_zeros(call, 3, bits, [outer, blocks])?
    } else {
        call.optional(3).map(|_| call.input_like(3, data)).transpose()?;
        call.shaped_or(3, &by_block, 0.0)?
    };
    let bytes = data.bytes();
    let weight = |at: usize| {
        let level = if packed { field(bytes, bits, at) } else { f64::from(bytes[at] as i8) };
        let index = (at / inner / len * blocks + at / inner % len / block) * inner + at % inner;
        (level - zeros[index]) * factors[index]
    };
    let (indices, [_, choices, width]) = (call.integers(1)?, around(&shape, gathered));
    ensure!(choices > 0 || indices.is_empty(), "expected a table to gather from, found none");
    let result = [&shape[..gathered], call.input(1)?.shape(), &shape[gathered + 1..]].concat();
    let values = call.tabulate(&result, |at| {
        let (before, index) = (at / width / indices.len(), indices[at / width % indices.len()]);
        let found = element_index(index, choices);
        found.map_or(0.0, |index| weight((before * choices + index) * width + at % width))
    })?;
    tensor(scales.dtype(), &result, &values)
}
