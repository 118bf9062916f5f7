//! The public API, as a program that embeds pellucid uses it.

mod builder;
mod decoder;
mod errors;
mod fixtures;
mod host_log;
mod model;
mod nan;
mod subnormals;
mod switches;
mod taps;
mod tracer;
mod weights;
