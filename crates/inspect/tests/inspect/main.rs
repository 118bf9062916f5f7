//! Summaries, gaps and merging, and hunts for faults that were planted.

mod draws;
mod faults;
mod findings;
mod gaps;
mod hunts;
mod merging;
mod models;
mod others;
mod outputs;
mod summaries;
