//! Exact two-dimensional convolutions of 8-bit images, which may quantize their sums.

use pellucid_ir::{Levels, Op, Window};
use pellucid_simd::{self as simd, IntConvOperands, IntOutput, Isa, PackedIntConv, Scaling};
use pellucid_tensor::DType;

use super::conv::{CHANNELS_LAST, shape_of};
use crate::call::{Call, Runner};
use crate::contract::{Candidate, Microkernel, Need, Needs};
use crate::error::Error;
use crate::weights::Weights;

#[derive(Debug, PartialEq)]
pub struct IntConv {
    windows: [Window; 2],
    groups: usize,
    levels: Option<Levels>,
}

pub fn for_kernels(levels: Levels) -> simd::Levels {
    simd::Levels { zero: levels.zero.into(), range: levels.range.map(i32::from) }
}

// SAFETY: the operands are dense, and the job is given their sizes and the result's pitch.
unsafe impl Microkernel for IntConv {
    type Packed = PackedIntConv;

    fn accept(node: &Candidate<'_>) -> Option<(Self, Needs)> {
        let (&Op::IntConv(ref conv, levels), [_, zero, _, _, scaling @ ..]) =
            (node.op, node.operands)
        else {
            return None;
        };
        let mut operands =
            vec![Need::Dense(CHANNELS_LAST.into()), Need::plain(zero), Need::Packed, Need::Packed];
        operands.extend(scaling.iter().map(Need::plain));
        let needs = Needs {
            order: CHANNELS_LAST.into(),
            pitched: true,
            sizes: conv.pads.iter().map(|(before, _)| before.clone()).collect(),
            ..Needs::new(operands, node.result)
        };
        Some((Self { windows: conv.windows, groups: conv.groups, levels }, needs))
    }

    fn pack(&self, isa: Isa, weights: &[Weights]) -> Result<PackedIntConv, Error> {
        let [weights, zeros] = weights else { return Err(Error::Unsuited) };
        let (shape, levels) = (shape_of(weights, self.windows, self.groups), weights.to_tensor()?);
        let signed = levels.dtype() == DType::I8;
        Ok(PackedIntConv::new(isa, shape, levels.bytes(), signed, &zeros.to_integers()?)?)
    }

    unsafe fn run(
        &self,
        packed: &PackedIntConv,
        call: &Call<'_>,
        runner: &mut dyn Runner,
    ) -> Result<(), Error> {
        let (image, out) = (call.operand(0)?, call.result);
        let scaling = match self.levels.map(for_kernels) {
            Some(levels) => {
                let (factors, offsets) = (call.operand(4)?.pointer(), call.operand(5)?.pointer());
                Some(Scaling { factors, offsets, levels })
            }
            None => None,
        };
        // SAFETY: the caller vouches for the operands, of which the zero point is a scalar.
        unsafe {
            let operands = IntConvOperands {
                batch: image.size(0),
                in_size: [image.size(2), image.size(3)],
                out_size: [out.size(2), out.size(3)],
                pads: [call.size(0), call.size(1)],
                input: call.integers(0)?,
                out: IntOutput {
                    ptr: out.pointer(),
                    row_stride: out.pitch(&CHANNELS_LAST),
                    scaling,
                },
            };
            runner.finish(&simd::IntConv::new(packed, operands, call.threads))
        }
    }
}
