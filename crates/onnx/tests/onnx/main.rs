//! Models as people have them.

mod external;
mod graphs;
mod protos;
mod refusals;
