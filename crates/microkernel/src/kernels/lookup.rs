//! A function of 8-bit levels, from a table.

use pellucid_ir::Op;
use pellucid_simd::Isa;

use super::conv::CHANNELS_LAST;
use crate::call::{Call, Runner};
use crate::contract::{Candidate, Microkernel, Need, Needs};
use crate::error::Error;
use crate::weights::Weights;

#[derive(Debug, PartialEq)]
pub struct Lookup {
    order: Vec<usize>,
}

// SAFETY: the levels and the result are pitched in one order, and the job is given both pitches.
unsafe impl Microkernel for Lookup {
    type Packed = [u8; 256];

    fn accept(node: &Candidate<'_>) -> Option<(Self, Needs)> {
        let &Op::Lookup { image } = node.op else { return None };
        let order: Vec<_> =
            if image { CHANNELS_LAST.into() } else { (0..node.result.rank()).collect() };
        let needs = Needs::new(vec![Need::Pitched(order.clone()), Need::Packed], node.result);
        Some((Self { order: order.clone() }, Needs { order, pitched: true, ..needs }))
    }

    fn pack(&self, _: Isa, weights: &[Weights]) -> Result<[u8; 256], Error> {
        let [table] = weights else { return Err(Error::Unsuited) };
        table.to_tensor()?.bytes().try_into().or(Err(Error::Unsuited))
    }

    unsafe fn run(
        &self,
        table: &[u8; 256],
        call: &Call<'_>,
        runner: &mut dyn Runner,
    ) -> Result<(), Error> {
        let (&columns, rows) = self.order.split_last().ok_or(Error::Unsuited)?;
        let (x, out) = (call.operand(0)?, call.result);
        let shape = [rows.iter().map(|&axis| out.size(axis)).product(), out.size(columns)];
        let [x, out] = [x, out].map(|placed| (placed.pointer(), placed.pitch(&self.order)));
        let job = pellucid_simd::Lookup::new(call.isa, table, [x, out], shape, call.threads);
        // SAFETY: the caller vouches for the operands.
        unsafe { runner.finish(&job) }
    }
}
