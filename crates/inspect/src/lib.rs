//! From "the numbers are wrong" to the node and the rewrite at fault.
//!
//! Everything here works on dumps and source graphs. Where a model has to be compiled and run, the
//! caller does that.

#![forbid(unsafe_code)]

mod bisect;
mod case;
mod command;
mod diff;
mod error;
mod export;
mod gap;
mod handles;
mod inspector;
mod reduce;
mod report;
mod statistics;
mod tables;
#[doc(hidden)]
pub mod text;
mod tolerance;
mod values;

pub use bisect::{Bisection, Culprit, Finding, first_failing};
pub use case::Case;
pub use command::Trial;
pub use diff::{Against, Comparison, DiffOptions, Row, Side, diff, diff_dumps};
pub use error::InspectError;
pub use gap::{Gap, Metric};
pub use handles::{Merged, merge_handles};
pub use inspector::{Block, EventSummary, GoneValue, Inspector, Summary, TensorSummary, Total};
pub use reduce::{Reduction, Suspect, reduce};
pub use statistics::Statistics;
pub use tables::{SortKey, TableOptions};
pub use tolerance::{Tolerance, is_quantizer};

/// How far a long job has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress {
    /// What is being done.
    pub stage: &'static str,
    /// The steps of this stage that are done.
    pub done: usize,
    /// How many there will be, about.
    pub total: usize,
}

impl Progress {
    #[doc(hidden)]
    pub fn new(stage: &'static str, done: usize, total: usize) -> Self {
        Self { stage, done, total: total.max(done) }
    }
}
