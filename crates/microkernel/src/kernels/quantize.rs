//! Floats as 8-bit levels.

use pellucid_ir::Op;
use pellucid_simd::{Isa, Levels};

use crate::call::{Call, Runner};
use crate::contract::{Candidate, Microkernel, Need, Needs};
use crate::error::Error;
use crate::weights::Weights;

#[derive(Debug, PartialEq)]
pub struct Quantize;

// SAFETY: the floats and the result are dense, and have the shape that the job is given.
unsafe impl Microkernel for Quantize {
    type Packed = ();

    fn accept(node: &Candidate<'_>) -> Option<(Self, Needs)> {
        let operands = || node.operands.iter().map(Need::plain).collect();
        (*node.op == Op::Quantize).then(|| (Self, Needs::new(operands(), node.result)))
    }

    fn pack(&self, _: Isa, _: &[Weights]) -> Result<(), Error> {
        Ok(())
    }

    unsafe fn run(&self, _: &(), call: &Call<'_>, runner: &mut dyn Runner) -> Result<(), Error> {
        let (&Call { isa, result: out, threads, .. }, last) = (call, call.result.rank() - 1);
        let shape = [(0..last).map(|axis| out.size(axis)).product(), out.size(last)];
        // SAFETY: the caller vouches for the operands, of which the last two are scalars.
        unsafe {
            let x = (
                call.operand(0)?.pointer::<f32>().cast_const(),
                call.operand(1)?.pointer::<f32>().read_unaligned(),
            );
            let (zero, signed) = call.operand(2)?.level();
            let levels = Levels { zero, range: if signed { [-128, 127] } else { [0, 255] } };
            runner.finish(&pellucid_simd::Quantize::new(
                isa,
                x,
                levels,
                out.pointer(),
                shape,
                threads,
            ))
        }
    }
}
