//! The API, called as C calls it.

// Calls nest, and each has its own `unsafe`.
#![allow(unsafe_code, unused_unsafe)]

#[macro_use]
mod client;
mod runs;
mod sessions;
mod table;
mod values;
