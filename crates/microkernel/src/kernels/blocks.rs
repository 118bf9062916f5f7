//! Products with weights in blocks of 2 to 8 bits, and gathers from them.

use pellucid_ir::{Activations, Blocks, Encoded, Op};
use pellucid_simd::{
    self as simd, BlockGather, BlockMatMul, BlockShape, Isa, Matrix, PackedBlocks,
};
use pellucid_tensor::{DType, Tensor};

use crate::call::{Call, Runner};
use crate::contract::{Candidate, Given, Microkernel, Need, Needs};
use crate::error::Error;
use crate::weights::Weights;

/// Levels are read from their file about this many bytes at a time.
const SLAB: usize = 1 << 20;

/// A product's one size is a position in this.
const FORMS: [simd::Activations; 3] =
    [simd::Activations::F32, simd::Activations::I8, simd::Activations::Levels];

/// It is the same for every node, so that an embedding and the product that is tied to it share
/// their weights. What differs comes with each call.
#[derive(Debug, PartialEq)]
pub struct BlockQuantized;

/// That of a constant whose rows are whole blocks, which the kernels can take.
fn shape(encoding: &pellucid_ir::Encoding) -> Option<BlockShape> {
    let (Blocks { bits, size, row_bytes }, &[n, k]) = (Blocks::of(encoding)?, &encoding.shape[..])
    else {
        return None;
    };
    let shape = BlockShape { k, n, bits, block: size };
    (shape.has_kernels() && shape.column_bytes() == row_bytes).then_some(shape)
}

/// Whether the operand is just the transpose of such a constant.
fn is_columns(operand: &Given<'_>) -> bool {
    let Some((shape, layout)) = operand.encoding.and_then(shape).zip(operand.layout.as_ref())
    else {
        return false;
    };
    layout.offset == 0
        && layout.shape == [shape.k, shape.n]
        && layout.strides == [1, shape.k as isize]
}

// SAFETY: the operands and the result are dense, and the job is given their sizes. A gather checks
// its indices.
unsafe impl Microkernel for BlockQuantized {
    type Packed = PackedBlocks;

    /// A gather is offered the transpose of its table, as a product would have it.
    fn accept(node: &Candidate<'_>) -> Option<(Self, Needs)> {
        let (operands, sizes) = match (node.op, node.operands) {
            (&Op::MatMul { activations, .. }, [a, b]) if is_columns(b) => {
                let form: usize = match activations {
                    Activations::Exact | Activations::MayQuantize => 0,
                    Activations::Quantized => 1,
                    Activations::Levels => 2,
                };
                (vec![Need::plain(a), Need::Packed], vec![form.into()])
            }
            (Op::Gather(0), [table, rows]) if is_columns(table) && rows.ty.dtype == DType::I64 => {
                (vec![Need::Packed, Need::plain(rows)], Vec::new())
            }
            _ => return None,
        };
        Some((Self, Needs { sizes, ..Needs::new(operands, node.result) }))
    }

    fn pack(&self, isa: Isa, weights: &[Weights]) -> Result<PackedBlocks, Error> {
        let Encoded { encoding, operands } =
            weights.first().and_then(Weights::encoded).ok_or(Error::Unsuited)?;
        let (Some(shape), Some(blocks), [levels, scales, zeros @ ..]) =
            (shape(encoding), Blocks::of(encoding), &operands[..])
        else {
            return Err(Error::Unsuited);
        };
        let (scales, count) = (scales.load()?.cast(DType::F32), shape.blocks());
        let scales = scales.elements().or(Err(Error::Unsuited))?;
        let zeros = zeros.first().map(Tensor::load).transpose()?.map(|zeros| {
            let zero = |at: usize| blocks.zero(Some(zeros.view()), count, at / count, at % count);
            (0..scales.len()).map(zero).collect::<Vec<_>>()
        });
        let mut packed = PackedBlocks::new(isa, shape, &scales, zeros.as_deref())?;
        let columns = SLAB.div_ceil(blocks.row_bytes).next_multiple_of(PackedBlocks::COLUMNS);
        for first in (0..shape.n).step_by(columns) {
            let slab = first * blocks.row_bytes..(first + columns) * blocks.row_bytes;
            packed.set_levels(first, levels.load_elements(slab)?.bytes());
        }
        Ok(packed)
    }

    unsafe fn run(
        &self,
        b: &PackedBlocks,
        call: &Call<'_>,
        runner: &mut dyn Runner,
    ) -> Result<(), Error> {
        let out = call.result;
        let m = (0..out.rank() - 1).map(|axis| out.size(axis)).product();
        let Some(a) = call.optional(0) else {
            let job = BlockGather::new(b, call.operand(1)?.pointer(), m, out.pointer());
            // SAFETY: the caller vouches for the operands.
            return unsafe { runner.finish(&job) };
        };
        let a = Matrix::dense(a.pointer(), b.shape().k);
        let activations = FORMS[call.size(0)];
        // SAFETY: as above.
        unsafe {
            runner.finish(&BlockMatMul::new(a, m, activations, b, out.pointer(), call.threads))
        }
    }
}
