//! Weights in f16 or bf16.

use half::slice::HalfFloatSliceExt;
use pellucid_tensor::{DType, TensorView, bf16, f16};

use super::{Encoding, Format, Lengths};

/// Its one operand is the weights.
pub const HALVES: Format = Format { name: "halves", lengths, decode };

fn lengths(encoding: &Encoding, dtypes: &[DType]) -> Lengths {
    match (dtypes, &encoding.parameters[..]) {
        ([DType::F16 | DType::BF16], []) => Ok(vec![encoding.count()]),
        _ => Err("f16 or bf16 weights"),
    }
}

fn decode(_: &Encoding, operands: &[TensorView<'_>], start: usize, weights: &mut [f32]) {
    let bytes = &operands[0].bytes()[2 * start..][..2 * weights.len()];
    match operands[0].dtype() {
        DType::F16 => widen::<f16>(bytes, weights),
        _ => widen::<bf16>(bytes, weights),
    }
}

/// A file's halves may be unaligned, and the quick conversion needs them aligned.
fn widen<T: bytemuck::Pod>(bytes: &[u8], weights: &mut [f32])
where
    [T]: HalfFloatSliceExt,
{
    const CHUNK: usize = 256;
    let mut aligned = [T::zeroed(); CHUNK];
    for (bytes, weights) in bytes.chunks(2 * CHUNK).zip(weights.chunks_mut(CHUNK)) {
        let halves = &mut aligned[..weights.len()];
        bytemuck::cast_slice_mut(halves).copy_from_slice(bytes);
        halves.convert_to_f32_slice(weights);
    }
}
