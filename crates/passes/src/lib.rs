//! The rewrite driver and the optimization passes of pellucid.
//!
//! A [`Pass`] looks at one node and returns a [`Patch`], or the reason it declines. Only
//! [`optimize`] changes the graph, so no pass can forget a switch, a log line or a debug handle.

#![forbid(unsafe_code)]

mod apply;
mod axes;
mod constants;
mod driver;
mod liveness;
mod pass;
mod passes;
mod patch;
mod pattern;
mod quantized;
mod sensitivity;
mod switches;
mod weights;

pub use driver::{Error, Rewrite, optimize};
pub use pass::{Declined, Outcome, Pass};
pub use passes::PASSES;
pub use patch::{Draft, Patch};
pub use switches::{OptLimit, PassFilter, SwitchError, Switches, without_trailing_comma};
