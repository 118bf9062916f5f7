//! SIMD microkernels and weight packing.
//!
//! Every heavy operation is a [`Job`]: a small value, made for each run from raw pointers, sizes
//! and element strides, whose tasks each finish one [`Tile`] of the output. Constant weights are
//! packed once beforehand. Transcendental functions are offered on [`strip`]s of elements.
//!
//! Each kernel is written once, over a private `Vector` trait that every [`Isa`] implements.
//! `cargo test` checks every instruction set that the CPU has, `just arm` checks NEON under
//! emulation, and `cargo bench` times single kernels.

#![allow(unsafe_code)]
// Kernels index several register arrays in step, which iterators would only obscure.
#![allow(clippy::needless_range_loop)]

mod attention;
mod blocks;
mod buffer;
mod compact;
mod conv;
mod integer;
mod isa;
mod job;
mod math;
mod matmul;
mod matrix;
mod microkernel;
mod pack;
mod peaks;
mod pool;
mod product;
mod strip;
mod trees;
mod vector;
mod width;

pub use attention::{Attention, AttentionAxis, AttentionOperands};
pub use blocks::{Activations, BlockGather, BlockMatMul, BlockShape, PackedBlocks};
pub use buffer::{AllocError, Buffer};
pub use compact::{CompactMatrix, Decoder};
pub use conv::{
    Conv, ConvAlgorithm, ConvOperands, ConvShape, PackedConv, winograd_line_tile, winograd_tile,
};
pub use integer::{
    IntAdd, IntConv, IntConvOperands, IntInput, IntMatMul, IntMatrix, IntOutput, Levels, Lookup,
    PackedIntConv, PackedIntMatrix, Quantize, Scaling,
};
pub use isa::{Isa, UnknownIsa};
pub use job::{Job, Tile};
pub use matmul::{BatchAxis, MatMul, MatMulOperands, Rhs};
pub use matrix::Matrix;
pub use microkernel::Bounds;
pub use pack::PackedMatrix;
pub use peaks::{float_rate, integer_rate, read_all};
pub use pool::{Pool, PoolKind, PoolOperands};
pub use strip::{Function, Strip, strip};
pub use trees::{Descent, Forest, Fork, Key};
pub use width::{Width, narrowest_of};
