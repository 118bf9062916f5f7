//! Tests across the crates of pellucid.
