//! Exact products of 8-bit matrices.

use pellucid_ir::Op;
use pellucid_simd::{Isa, PackedIntMatrix};

use crate::call::{Call, Runner};
use crate::contract::{Candidate, Microkernel, Need, Needs};
use crate::error::Error;
use crate::weights::Weights;

#[derive(Debug, PartialEq)]
pub struct IntMatMul;

// SAFETY: the left side and the result are dense, with as many rows as the job is given.
unsafe impl Microkernel for IntMatMul {
    type Packed = PackedIntMatrix;

    fn accept(node: &Candidate<'_>) -> Option<(Self, Needs)> {
        let (Op::IntMatMul, [a, a_zero, _, _]) = (node.op, node.operands) else { return None };
        let operands = vec![Need::plain(a), Need::plain(a_zero), Need::Packed, Need::Packed];
        Some((Self, Needs::new(operands, node.result)))
    }

    fn pack(&self, isa: Isa, weights: &[Weights]) -> Result<PackedIntMatrix, Error> {
        let [levels, zeros] = weights else { return Err(Error::Unsuited) };
        let (shape, loaded, zeros) = (&levels.layout().shape, levels.load()?, zeros.to_integers()?);
        let matrix = loaded.integer_matrix()?;
        // SAFETY: the matrix is loaded, and has this shape.
        Ok(unsafe { PackedIntMatrix::new(isa, matrix, shape[0], shape[1], &zeros) }?)
    }

    unsafe fn run(
        &self,
        packed: &PackedIntMatrix,
        call: &Call<'_>,
        runner: &mut dyn Runner,
    ) -> Result<(), Error> {
        let (out, threads) = (call.result, call.threads);
        let rows = (0..out.rank() - 1).map(|axis| out.size(axis)).product();
        // SAFETY: the caller vouches for the operands, of which the zero point is a scalar.
        unsafe {
            let a = call.integers(0)?;
            runner.finish(&pellucid_simd::IntMatMul::new(a, rows, packed, out.pointer(), threads))
        }
    }
}
