//! The rewrite driver and the optimization passes of pellucid.
