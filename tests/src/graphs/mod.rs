//! The differential test: random graphs, compiled under random options, against the reference
//! interpreter.

mod case;
mod check;
mod control;
mod draw;
mod elementwise;
mod halves;
mod judge;
mod layers;
mod movement;
mod patterns;
mod quantized;
mod rare;
mod shrink;

pub use case::Case;
use check::{Setup, Tally};

use crate::heap::{Side, guarded};
use crate::seeds::{caught, try_seeds};

/// Tests the graphs of `count` seeds, and prints what they covered.
pub fn compare(count: u64) {
    let mut tally = Tally::default();
    let failed = try_seeds("graphs", count, |seed| test(seed, &mut tally));
    eprintln!("{tally}");
    failed.assert_none();
}

/// Tests the graph of one seed. A failure is reported on the smallest graph that still shows it.
///
/// Of five seeds, one has guard pages behind its buffers, one before them, and the others have the
/// memory plan that users get.
fn test(seed: u64, tally: &mut Tally) -> Result<(), String> {
    let (case, setup) = (Case::draw(seed), Setup::draw(seed));
    let check = |case: &Case, tally: &mut Tally| {
        caught(|| match seed % 5 {
            0 => guarded(Side::Back, || setup.check(case, tally)),
            1 => guarded(Side::Front, || setup.check(case, tally)),
            _ => setup.check(case, tally),
        })
    };
    let Err(fault) = check(&case, tally) else { return Ok(()) };
    let (case, fault) =
        shrink::shrink(case, fault, |case| check(case, &mut Tally::default()).err());
    Err(format!("{fault}\n{setup:?}\n{case}"))
}
