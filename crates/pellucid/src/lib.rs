//! A CPU inference engine that you can see through.
