//! Lowers source operators to pellucid's core graph.
