//! Every kernel against naive code, on each instruction set that this CPU has, between guard pages.

#![cfg(unix)]
#![allow(unsafe_code)]

mod attention;
mod blocks;
mod conv;
mod harness;
mod int_conv;
mod integer;
mod matmul;
mod pool;
mod strip;
mod trees;
