//! Summaries, gaps and merging, and hunts for faults that were planted.

mod faults;
mod gaps;
mod hunts;
mod merging;
mod others;
mod summaries;
