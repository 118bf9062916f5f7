//! Models as people have them.

mod external;
mod four_bit;
mod fused;
mod graphs;
mod protos;
mod refusals;
mod sequences;
