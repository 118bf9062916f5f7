//! Dtypes, tensors, symbolic dimensions and tensor files for pellucid.

mod dim;
mod dtype;
pub mod files;
pub mod sequence;
mod storage;
mod strided;
mod subnormals;
mod tensor;

pub use dim::{Atom, Dim, Symbol};
pub use dtype::{DType, Element};
pub use half::{bf16, f16};
pub use storage::{
    BytesId, Opener, ReadError, SMALLEST_DEFERRED, SharedBytes, Storage, check_reads,
    prefer_huge_pages,
};
pub use strided::{contiguous_strides, copy_strided};
pub use subnormals::{FlushSubnormals, KeepSubnormals};
pub use tensor::{Tensor, TensorError, TensorView, byte_size};
