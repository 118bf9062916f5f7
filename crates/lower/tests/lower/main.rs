//! Holds each lowering, compiled and run, to the reference interpreter.

#[path = "../../../reference/tests/reference/damage.rs"]
mod damage;
mod folders;
mod graphs;
mod harness;
#[path = "../../../reference/tests/reference/notation.rs"]
mod notation;
mod operators;
mod table;
