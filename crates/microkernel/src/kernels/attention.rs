//! Attention whose scores never reach memory.

use pellucid_ir::Op;
use pellucid_simd::{AttentionAxis, AttentionOperands, Isa};
use pellucid_tensor::DType;
use smallvec::SmallVec;

use crate::call::{Call, Placed, Runner};
use crate::contract::{Candidate, Microkernel, Need, Needs};
use crate::error::Error;
use crate::weights::Weights;

#[derive(Debug, PartialEq)]
pub struct Attention {
    scale: f32,
    softcap: Option<f32>,
    zero_nan: bool,
    zero_masked: bool,
}

// SAFETY: the job is given the operands' own sizes and strides.
unsafe impl Microkernel for Attention {
    type Packed = ();

    fn accept(node: &Candidate<'_>) -> Option<(Self, Needs)> {
        let (&Op::Attention { scale, softcap, zero_nan, zero_masked }, [q, k, v, rest @ ..]) =
            (node.op, node.operands)
        else {
            return None;
        };
        let (queries, keys) =
            (&node.result.shape[..node.result.rank() - 1], &k.ty.shape[k.ty.rank() - 2]);
        let mut operands = Vec::from([q, k, v].map(|operand| Need::stacked(operand, node.result)));
        for operand in rest {
            let row = if operand.ty.dtype == DType::I32 { 2.into() } else { keys.clone() };
            operands.push(Need::Strided([queries, &[row]].concat()));
        }
        let needs = Needs { strided_rows: true, ..Needs::new(operands, node.result) };
        Some((Self { scale, softcap, zero_nan, zero_masked }, needs))
    }

    fn pack(&self, _: Isa, _: &[Weights]) -> Result<(), Error> {
        Ok(())
    }

    unsafe fn run(&self, _: &(), call: &Call<'_>, runner: &mut dyn Runner) -> Result<(), Error> {
        let (q, k, v) = (call.operand(0)?, call.operand(1)?, call.operand(2)?);
        let optional =
            |dtype| (3..5).filter_map(|at| call.optional(at)).find(|x| x.dtype() == dtype);
        let (mask, spans, out) = (optional(DType::F32), optional(DType::I32), call.result);
        let rows = out.rank() - 2;
        let axis = |axis| AttentionAxis {
            len: out.size(axis),
            q: q.stride(axis),
            k: k.stride(axis),
            v: v.stride(axis),
            mask: mask.map_or(0, |mask| mask.stride(axis)),
            spans: spans.map_or(0, |spans| spans.stride(axis)),
            out: out.stride(axis),
        };
        let batch: SmallVec<[_; 4]> = (0..rows).map(axis).collect();
        let operands = AttentionOperands {
            batch: &batch,
            s: q.size(rows),
            t: k.size(rows),
            d: q.size(rows + 1),
            dv: out.size(rows + 1),
            q: q.matrix(),
            k: k.matrix(),
            v: v.matrix(),
            mask: mask.map(Placed::matrix),
            spans: spans.map(Placed::matrix),
            out: out.pointer(),
            out_row_stride: out.stride(rows),
            scale: self.scale,
            softcap: self.softcap,
            zero_nan: self.zero_nan,
            zero_masked: self.zero_masked,
        };
        // SAFETY: the caller vouches for the operands.
        unsafe { runner.finish(&pellucid_simd::Attention::new(call.isa, operands, call.threads)) }
    }
}
