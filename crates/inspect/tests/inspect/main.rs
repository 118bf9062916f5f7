//! Summaries, gaps and merging, and hunts for faults that were planted.

mod gaps;
mod merging;
mod summaries;
