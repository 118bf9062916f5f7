//! From "the numbers are wrong" to the node and the rewrite at fault.
//!
//! An [`Inspector`] reads a dump. A [`Hunt`] compiles and runs a model as often as it needs to.

#![forbid(unsafe_code)]

mod bisect;
mod bottlenecks;
mod case;
mod command;
mod diff;
mod error;
mod etrecord;
mod export;
mod gap;
mod handles;
mod hunt;
mod inspector;
mod models;
mod nan;
mod node;
mod recorded;
mod reduce;
mod report;
mod statistics;
mod store;
mod subject;
mod summary;
mod surgery;
mod tables;
#[doc(hidden)]
pub mod text;
mod time_diff;
mod times;
mod tolerance;
mod totals;
mod values;
mod work;

pub use bisect::{Bisection, Culprit, Finding, first_failing};
pub use bottlenecks::{Bottleneck, Cause};
pub use case::Case;
pub use diff::{
    Against, Amplifier, Comparison, Conditioning, DiffOptions, OtherEngine, Output, Pinned, Row,
    Side, Unchecked, diff_dumps,
};
pub use error::InspectError;
pub use etrecord::EtRecord;
pub use gap::{Gap, Metric};
pub use handles::{Merged, merge_handles};
pub use hunt::Hunt;
pub use inspector::Inspector;
pub use models::{FloatList, Layer, Overflow, Ranking, Unpaired};
pub use nan::NanOrigin;
pub use node::Node;
pub use recorded::RecordedRun;
pub use reduce::Reduction;
pub use statistics::Statistics;
pub use summary::{
    Block, EventSummary, GoneValue, Role, Summary, TensorSummary, Total, WorkSummary,
};
pub use tables::{SortKey, TableOptions};
pub use time_diff::{TimeChange, TimeComparison};
pub use tolerance::Tolerance;

type Result<T, E = InspectError> = std::result::Result<T, E>;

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
    pub(crate) fn new(stage: &'static str, done: usize, total: usize) -> Self {
        Self { stage, done, total: total.max(done) }
    }
}
