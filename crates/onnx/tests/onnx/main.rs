//! Models as people have them.

mod external;
mod fused;
mod graphs;
mod protos;
mod refusals;
mod sequences;
