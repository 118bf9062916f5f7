//! Sums of two quantized images, as a residual connection has them.

use pellucid_ir::{Levels, Op};
use pellucid_simd::Isa;

use super::conv::CHANNELS_LAST;
use super::int_conv::for_kernels;
use crate::call::{Call, Runner};
use crate::contract::{Candidate, Microkernel, Need, Needs};
use crate::error::Error;
use crate::weights::Weights;

#[derive(Debug, PartialEq)]
pub struct IntAdd {
    factors: [f32; 2],
    levels: Levels,
}

// SAFETY: both images and the result are dense in one order, and have the shape that the job is given.
unsafe impl Microkernel for IntAdd {
    type Packed = ();

    fn accept(node: &Candidate<'_>) -> Option<(Self, Needs)> {
        let (&Op::IntAdd { factors, levels }, [_, zero, ..]) = (node.op, node.operands) else {
            return None;
        };
        let term = || [Need::Dense(CHANNELS_LAST.into()), Need::plain(zero)];
        let needs = Needs::new(term().into_iter().chain(term()).collect(), node.result);
        Some((Self { factors, levels }, Needs { order: CHANNELS_LAST.into(), ..needs }))
    }

    fn pack(&self, _: Isa, _: &[Weights]) -> Result<(), Error> {
        Ok(())
    }

    unsafe fn run(&self, _: &(), call: &Call<'_>, runner: &mut dyn Runner) -> Result<(), Error> {
        let (&Call { isa, result: out, threads, .. }, levels) = (call, for_kernels(self.levels));
        let shape = [out.size(0) * out.size(2) * out.size(3), out.size(1)];
        // SAFETY: the caller vouches for the operands, of which the zero points are scalars.
        unsafe {
            let terms =
                [(call.integers(0)?, self.factors[0]), (call.integers(2)?, self.factors[1])];
            let job = pellucid_simd::IntAdd::new(isa, terms, levels, out.pointer(), shape, threads);
            runner.finish(&job)
        }
    }
}
