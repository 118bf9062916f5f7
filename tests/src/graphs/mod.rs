//! The differential test: random graphs, compiled under random options, against the reference
//! interpreter.

mod case;
mod check;
mod control;
mod draw;
mod elementwise;
mod judge;
mod layers;
mod movement;
mod patterns;
mod rare;
mod shrink;

pub use case::Case;
pub use check::{Setup, Tally};

use crate::seeds::caught;

/// Tests the graph of one seed. A failure is reported on the smallest graph that still shows it.
pub fn test(seed: u64, tally: &mut Tally) -> Result<(), String> {
    let (case, setup) = (Case::draw(seed), Setup::draw(seed));
    let Err(fault) = caught(|| setup.check(&case, tally)) else { return Ok(()) };
    let fails = |case: &Case| caught(|| setup.check(case, &mut Tally::default())).err();
    let (case, fault) = shrink::shrink(case, fault, fails);
    Err(format!("{fault}\n{setup:?}\n{case}"))
}
