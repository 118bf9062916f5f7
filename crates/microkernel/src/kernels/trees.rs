//! The way down decision trees.

use pellucid_ir::Op;
use pellucid_simd::{Descent, Forest, Fork, Isa, Key};
use pellucid_tensor::{DType, Element};

use crate::call::{Call, Runner};
use crate::contract::{Candidate, Microkernel, Need, Needs};
use crate::error::Error;
use crate::weights::Weights;

#[derive(Debug, PartialEq)]
pub struct Trees {
    depth: usize,
}

pub enum Packed {
    Narrow(Forest<i32>),
    Wide(Forest<i64>),
}

// SAFETY: the keys and the result are dense, and the forest and its job check every index.
unsafe impl Microkernel for Trees {
    type Packed = Packed;

    fn accept(node: &Candidate<'_>) -> Option<(Self, Needs)> {
        let (&Op::Descend { depth }, [keys, tables @ ..]) = (node.op, node.operands) else {
            return None;
        };
        let operands = [Need::plain(keys)].into_iter().chain(tables.iter().map(|_| Need::Packed));
        Some((Self { depth }, Needs::new(operands.collect(), node.result)))
    }

    fn pack(&self, _: Isa, tables: &[Weights]) -> Result<Packed, Error> {
        match tables.first().map(Weights::dtype) {
            Some(DType::I32) => self.forest(tables).map(Packed::Narrow),
            _ => self.forest(tables).map(Packed::Wide),
        }
    }

    unsafe fn run(
        &self,
        packed: &Packed,
        call: &Call<'_>,
        runner: &mut dyn Runner,
    ) -> Result<(), Error> {
        // SAFETY: the caller's promise is the same, and the keys have the thresholds' dtype.
        unsafe {
            match packed {
                Packed::Narrow(forest) => descend(forest, call, runner),
                Packed::Wide(forest) => descend(forest, call, runner),
            }
        }
    }
}

impl Trees {
    fn forest<K: Key + Element>(&self, tables: &[Weights]) -> Result<Forest<K>, Error> {
        let [thresholds, columns, next, roots] = tables else { return Err(Error::Unsuited) };
        let (thresholds, columns, next) =
            (elements::<K>(thresholds)?, elements::<u32>(columns)?, elements::<u32>(next)?);
        let forks = thresholds.into_iter().zip(columns).zip(next);
        let forks = forks.map(|((threshold, column), next)| Fork { column, next, threshold });
        Forest::new(forks.collect(), &elements(roots)?, self.depth).ok_or(Error::Unsuited)
    }
}

fn elements<T: Element>(table: &Weights) -> Result<Vec<T>, Error> {
    Ok(table.to_tensor()?.elements().or(Err(Error::Unsuited))?.into_owned())
}

unsafe fn descend<K: Key>(
    forest: &Forest<K>,
    call: &Call<'_>,
    runner: &mut dyn Runner,
) -> Result<(), Error> {
    let (keys, out) = (call.operand(0)?, call.result.pointer());
    let job = Descent::new(forest, keys.pointer(), [keys.size(0), keys.size(1)], out, call.threads);
    // SAFETY: the caller vouches for the operands.
    unsafe { runner.finish(&job.ok_or(Error::Unsuited)?) }
}
