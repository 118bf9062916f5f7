//! Tests of the reference interpreter.

mod graphs;
mod notation;
mod operators;
