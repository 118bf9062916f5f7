//! Benchmarks of pellucid.
