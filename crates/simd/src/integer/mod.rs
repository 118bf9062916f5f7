//! Exact arithmetic on 8-bit tensors.
//!
//! A product multiplies `u8` by `i8`; the other two types are shifted by 128 along with their zero
//! points. With `x` and `y` for those, `sum (a - x)(b - y) = sum (a - x) b - y sum (a - x)`.
//!
//! Without a fused dot product, sums of 16 bits take a third fewer instructions than those of 32.
//! A block of the depth uses them if the lengths of its `a - x` and its `b` prove, by Cauchy and
//! Schwarz, that they will fit.

mod add;
#[cfg(target_arch = "x86_64")]
pub(crate) mod amx;
mod conv;
mod depthwise;
mod lookup;
mod matmul;
mod operands;
mod pack;
mod patches;
mod product;
mod quantize;
mod stage;
mod tile;

pub use add::IntAdd;
pub use conv::{IntConv, IntConvOperands, PackedIntConv};
pub use lookup::Lookup;
pub use matmul::IntMatMul;
pub use operands::{IntInput, IntOutput, Levels, Scaling};
pub use pack::{IntMatrix, PackedIntMatrix};
pub use quantize::Quantize;

/// The quads in a block. A quad is four steps of the depth, which share a 32-bit lane.
const QUADS: usize = 16;
const BLOCK: usize = 4 * QUADS;

/// The rows of one of AMX's registers.
const TILE_ROWS: usize = 16;
