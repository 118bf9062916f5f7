//! Two-dimensional pools.

use pellucid_ir::{Op, Reduction, Window};
use pellucid_simd::{Isa, PoolKind, PoolOperands};
use pellucid_tensor::DType;

use super::conv::CHANNELS_LAST;
use crate::call::{Call, Runner};
use crate::contract::{Candidate, Microkernel, Need, Needs};
use crate::error::Error;
use crate::weights::Weights;

#[derive(Debug, PartialEq)]
pub struct Pool {
    kind: PoolKind,
    windows: [Window; 2],
}

// SAFETY: the job is given the image's and the result's own sizes and pitches.
unsafe impl Microkernel for Pool {
    type Packed = ();

    fn accept(node: &Candidate<'_>) -> Option<(Self, Needs)> {
        let Op::Pool(pool) = node.op else { return None };
        let kind = match (pool.reduction, node.result.dtype) {
            (Reduction::Max, DType::F32) => PoolKind::Max,
            (Reduction::Sum, DType::F32) => PoolKind::Sum,
            (Reduction::Max, DType::U8) => PoolKind::MaxLevel { signed: false },
            (Reduction::Max, DType::I8) => PoolKind::MaxLevel { signed: true },
            _ => return None,
        };
        let needs = Needs {
            order: CHANNELS_LAST.into(),
            pitched: true,
            sizes: pool.pads.to_vec(),
            ..Needs::new(vec![Need::Pitched(CHANNELS_LAST.into())], node.result)
        };
        Some((Self { kind, windows: pool.windows }, needs))
    }

    fn pack(&self, _: Isa, _: &[Weights]) -> Result<(), Error> {
        Ok(())
    }

    unsafe fn run(&self, _: &(), call: &Call<'_>, runner: &mut dyn Runner) -> Result<(), Error> {
        let (image, out) = (call.operand(0)?, call.result);
        let operands = PoolOperands {
            kind: self.kind,
            kernel: self.windows.map(|window| window.size),
            strides: self.windows.map(|window| window.stride),
            dilations: self.windows.map(|window| window.dilation),
            pads: [call.size(0), call.size(1)],
            batch: image.size(0),
            channels: image.size(1),
            in_size: [image.size(2), image.size(3)],
            out_size: [out.size(2), out.size(3)],
            input: image.pointer(),
            in_stride: image.pitch(&CHANNELS_LAST),
            out: out.pointer(),
            out_stride: out.pitch(&CHANNELS_LAST),
        };
        // SAFETY: the caller vouches for the operands.
        unsafe { runner.finish(&pellucid_simd::Pool::new(call.isa, operands, call.threads)) }
    }
}
