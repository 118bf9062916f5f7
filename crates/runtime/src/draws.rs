//! The draws of a model's runs, one after another.

use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicU64, Ordering};

use pellucid_source::{Draws, Model};

use crate::Error;
use crate::options::seed_variable;

/// The draws of a first run: with this seed, or else with `PELLUCID_SEED`, or else with a new one.
pub fn first_draws(seed: Option<u64>) -> Result<Draws, Error> {
    // Any reader of JSON holds 53 bits exactly.
    let fresh = || RandomState::new().hash_one(std::process::id()) >> (u64::BITS - 53);
    let seed = if seed.is_some() { seed } else { seed_variable()? };
    Ok(Draws { seed: seed.unwrap_or_else(fresh), run: 0 })
}

pub(crate) struct Sequence {
    seed: u64,
    first_run: u64,
    /// How many runs have begun; `None` for a model with no random operator.
    runs: Option<AtomicU64>,
}

impl Sequence {
    pub fn new(model: &Model, seed: Option<u64>, first_run: u64) -> Result<Self, Error> {
        let mut is_random = false;
        for node in &model.graph.nodes {
            node.walk(&mut |node| is_random |= pellucid_reference::draws_at_random(node));
        }
        Ok(Self {
            seed: first_draws(seed)?.seed,
            first_run,
            runs: is_random.then(AtomicU64::default),
        })
    }

    /// The seed, if anything depends on it.
    pub fn seed(&self) -> Option<u64> {
        self.runs.as_ref().map(|_| self.seed)
    }

    pub fn advance(&self) -> Draws {
        let run = self.runs.as_ref().map_or(0, |runs| runs.fetch_add(1, Ordering::Relaxed));
        Draws { seed: self.seed, run: self.first_run.wrapping_add(run) }
    }

    pub fn latest(&self) -> Draws {
        let runs = self.runs.as_ref().map_or(0, |runs| runs.load(Ordering::Relaxed));
        Draws { seed: self.seed, run: self.first_run.wrapping_add(runs.saturating_sub(1)) }
    }
}
