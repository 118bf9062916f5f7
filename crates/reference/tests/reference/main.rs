//! Tests of the reference interpreter.

mod damage;
mod graphs;
mod notation;
mod operators;
