//! Products of f32 matrices, with weights in any encoding.

use pellucid_ir::Op;
use pellucid_simd::{BatchAxis, CompactMatrix, Isa, MatMulOperands, PackedMatrix, Rhs, Width};
use pellucid_tensor::Dim;
use smallvec::SmallVec;

use crate::call::{Call, Runner};
use crate::contract::{Candidate, Microkernel, Need, Needs};
use crate::error::Error;
use crate::weights::{Levels, Weights};

/// Weights are read from their file about this many at a time, so that they are never all in
/// memory twice.
const SLAB: usize = 256 << 10;

#[derive(Debug, PartialEq)]
pub struct MatMul {
    narrow: bool,
}

/// The right side.
pub enum Right {
    /// It is an operand of each call.
    Unpacked,
    Panels(PackedMatrix),
    Compact(CompactMatrix),
}

// SAFETY: the job is given the operands' own sizes and strides.
unsafe impl Microkernel for MatMul {
    type Packed = Right;

    fn accept(node: &Candidate<'_>) -> Option<(Self, Needs)> {
        let (&Op::MatMul { narrow, .. }, [a, b]) = (node.op, node.operands) else { return None };
        let one_matrix = b.ty.shape.iter().rev().skip(2).all(|len| *len == Dim::ONE);
        let b =
            if b.is_constant && one_matrix { Need::Packed } else { Need::stacked(b, node.result) };
        Some((Self { narrow }, Needs::new(vec![Need::stacked(a, node.result), b], node.result)))
    }

    fn pack(&self, isa: Isa, weights: &[Weights]) -> Result<Right, Error> {
        let [weights] = weights else { return Ok(Right::Unpacked) };
        let rank = weights.layout().shape.len();
        let weights = weights.with_axes(&[rank - 2, rank - 1]);
        if weights.encoded().is_some() && weights.half_width().is_none() {
            return compact(isa, &weights).map(Right::Compact);
        }
        let widths = match weights.half_width() {
            Some(width) => &[width][..],
            None if self.narrow => &[Width::Bf16, Width::F16, Width::F32],
            None => &[Width::F32],
        };
        let packed = widths.iter().find_map(|&width| panels(isa, &weights, width).transpose());
        packed.ok_or(Error::Unsuited)?.map(Right::Panels)
    }

    unsafe fn run(
        &self,
        right: &Right,
        call: &Call<'_>,
        runner: &mut dyn Runner,
    ) -> Result<(), Error> {
        let (a, b, out) = (call.operand(0)?, call.optional(1), call.result);
        let rows = out.rank() - 2;
        let axis = |axis| BatchAxis {
            len: out.size(axis),
            a_stride: a.stride(axis),
            b_stride: b.map_or(0, |b| b.stride(axis)),
        };
        // Collecting would move the list, which a product of a microsecond notices.
        let mut batch = SmallVec::<[_; 4]>::new();
        (0..rows).for_each(|index| batch.push(axis(index)));
        let operands = MatMulOperands {
            batch: &batch,
            m: out.size(rows),
            k: a.size(rows + 1),
            n: out.size(rows + 1),
            a: a.matrix(),
            b: match right {
                Right::Unpacked => Rhs::Strided(call.operand(1)?.matrix()),
                Right::Panels(panels) => Rhs::Packed(panels),
                Right::Compact(compact) => Rhs::Compact(compact),
            },
            out: out.pointer(),
        };
        // SAFETY: the caller vouches for the operands.
        unsafe { runner.finish(&pellucid_simd::MatMul::new(call.isa, operands, call.threads)) }
    }
}

/// Packs a matrix slab by slab; `None` if `width` would round a weight.
fn panels(isa: Isa, weights: &Weights, width: Width) -> Result<Option<PackedMatrix>, Error> {
    let (weights, known_exact) = (weights.held()?, weights.half_width().is_some());
    let (shape, strides) = (&weights.layout().shape, &weights.layout().strides);
    let outer = usize::from(strides[1].abs() > strides[0].abs());
    let step = (SLAB / shape[1 - outer].max(1) + 1).next_multiple_of(PackedMatrix::COLUMN_UNIT);
    // SAFETY: the slabs below cover the matrix.
    let mut packed = unsafe { PackedMatrix::unfilled(isa, shape[0], shape[1], width) }?;
    for start in (0..shape[outer]).step_by(step) {
        let mut ranges = [0..shape[0], 0..shape[1]];
        ranges[outer] = start..shape[outer].min(start + step);
        let slab = weights.narrow(outer, ranges[outer].clone()).load()?;
        if !known_exact && !width.holds(slab.bytes()) {
            return Ok(None);
        }
        let [rows, columns] = ranges;
        // SAFETY: the slab is these rows and columns of the weights.
        unsafe { packed.fill(slab.matrix()?, rows, columns) };
    }
    Ok(Some(packed))
}

/// A matrix that stays in its encoding.
fn compact(isa: Isa, weights: &Weights) -> Result<CompactMatrix, Error> {
    let (layout, encoded) = (weights.layout(), weights.encoded().ok_or(Error::Unsuited)?.clone());
    let (&[k, n], &[row_stride, col_stride]) = (&layout.shape[..], &layout.strides[..]) else {
        return Err(Error::Unsuited);
    };
    if let Some(Levels { levels, channels }) = weights.levels(1)? {
        let levels = levels.load()?;
        // SAFETY: the levels have `k` rows, and a column for each channel.
        return Ok(unsafe { CompactMatrix::levels(isa, levels.integer_matrix()?, k, &channels) }?);
    }
    // Runs read the operands where they lie, so they leave their file for good, and now.
    encoded.decode(0, &mut []);
    let decode = Box::new(move |start, weights: &mut [f32]| encoded.decode(start, weights));
    Ok(CompactMatrix::encoded(isa, decode, layout.offset, [k, n], [row_stride, col_stride]))
}
