//! What the numbers of random operators follow from.

use serde::{Deserialize, Serialize};

/// Which numbers the random operators of a run draw. Runs with equal `Draws` draw the same ones,
/// compiled or interpreted, whatever is tapped.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Draws {
    /// The seed of the operators that have none of their own.
    pub seed: u64,
    /// How many runs of the model came before.
    pub run: u64,
}
