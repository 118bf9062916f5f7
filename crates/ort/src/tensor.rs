//! Tensors of numbers, in memory that the caller may read and write.

use std::ffi::c_void;

use pellucid::{DType, TensorView};
use pellucid_tensor::byte_size;

use crate::allocator::{Allocator, Block};
use crate::argument::{Count, List, New, Out};
use crate::memory::{CPU, MemoryInfo};
use crate::status::{Result, Status, invalid};
use crate::value::Value;

pub struct Dense {
    pub dtype: DType,
    pub shape: Vec<usize>,
    pub memory: MemoryInfo,
    data: *mut c_void,
    bytes: usize,
    /// `None` where the memory stays the caller's.
    owner: Option<Block>,
}

// SAFETY: the API lets any thread use a value, and has the caller keep writes apart from reads.
unsafe impl Send for Dense {}
// SAFETY: as above.
unsafe impl Sync for Dense {}

impl Dense {
    /// It has no memory yet.
    fn described(element: i32, sizes: &[i64]) -> Result<Self> {
        let dtype = DType::from_onnx_code(element.into()).ok_or_else(|| {
            Status::unimplemented(&format!("inputs whose element type is {element}"))
        })?;
        let shape =
            sizes.iter().map(|&size| usize::try_from(size).ok()).collect::<Option<Vec<_>>>();
        let shape = shape.ok_or_else(|| invalid!("expected no negative size, found {sizes:?}"))?;
        let bytes = byte_size(dtype, &shape)?;
        Ok(Self { dtype, shape, memory: CPU, data: std::ptr::null_mut(), bytes, owner: None })
    }

    fn over(self, data: *mut c_void, len: usize) -> Result<Self> {
        let (len, Self { dtype, shape, bytes, .. }) = (if data.is_null() { 0 } else { len }, &self);
        if len < *bytes {
            return Err(invalid!("{dtype}{shape:?} needs {bytes} bytes, found {len}"));
        }
        Ok(Self { data, ..self })
    }

    /// The caller may write to a value, so it cannot share the memory of a result, which may be
    /// that of a weight.
    pub fn copy_of(view: TensorView<'_>, allocator: Allocator) -> Result<Self> {
        let (block, bytes) = (allocator.copy(view.bytes())?, view.bytes().len());
        let (dtype, shape) = (view.dtype(), view.shape().to_vec());
        Ok(Self { dtype, shape, memory: CPU, data: block.start, bytes, owner: Some(block) })
    }

    pub fn view(&self) -> Result<TensorView<'_>> {
        let bytes = match self.bytes {
            0 => &[],
            // SAFETY: it has so many bytes, which nobody writes during a call that reads them.
            len => unsafe { std::slice::from_raw_parts(self.data.cast(), len) },
        };
        Ok(TensorView::from_bytes(self.dtype, &self.shape, bytes)?)
    }

    /// No view of this memory may be in use.
    pub fn overwrite(&self, bytes: &[u8]) {
        assert_eq!(bytes.len(), self.bytes);
        if !bytes.is_empty() {
            // SAFETY: it has so many bytes, and the caller gave it to be written.
            unsafe { self.data.copy_from(bytes.as_ptr().cast(), bytes.len()) };
        }
    }
}

pub fn CreateTensorAsOrtValue(
    allocator: Allocator,
    sizes: List<i64>,
    rank: Count,
    element: i32,
    out: New<Value>,
) -> Result {
    let tensor = Dense::described(element, sizes.items(rank)?)?;
    let block = allocator.allocate(tensor.bytes)?;
    if tensor.bytes > 0 {
        // SAFETY: the block has so many bytes.
        unsafe { block.start.write_bytes(0, tensor.bytes) };
    }
    out.set(Dense { data: block.start, owner: Some(block), ..tensor }.into())
}

pub fn CreateTensorWithDataAsOrtValue(
    memory: &MemoryInfo,
    data: *mut c_void,
    len: usize,
    sizes: List<i64>,
    rank: Count,
    element: i32,
    out: New<Value>,
) -> Result {
    let tensor = Dense::described(element, sizes.items(rank)?)?.over(data, len)?;
    out.set(Dense { memory: *memory, ..tensor }.into())
}

pub fn CreateTensorWithDataAndDeleterAsOrtValue(
    deleter: Allocator,
    data: *mut c_void,
    len: usize,
    sizes: List<i64>,
    rank: Count,
    element: i32,
    out: New<Value>,
) -> Result {
    let mut tensor = Dense::described(element, sizes.items(rank)?)?.over(data, len)?;
    tensor.owner = Some(deleter.adopt(data));
    out.set(tensor.into())
}

pub fn GetTensorMutableData(value: &Value, out: Out<*mut c_void>) -> Result {
    out.set(value.as_tensor()?.data)
}

pub fn GetTensorData(value: &Value, out: Out<*const c_void>) -> Result {
    out.set(value.as_tensor()?.data)
}

pub fn GetTensorSizeInBytes(value: &Value, out: Out<usize>) -> Result {
    out.set(value.as_tensor()?.bytes)
}

pub fn TensorAt(value: &Value, place: List<i64>, rank: Count, out: Out<*mut c_void>) -> Result {
    let (Dense { dtype, shape, data, .. }, place) = (value.as_tensor()?, place.items(rank)?);
    let step = |offset: usize, (&index, &size): (&i64, &usize)| {
        usize::try_from(index).ok().filter(|&index| index < size).map(|index| offset * size + index)
    };
    let offset = place.iter().zip(shape).try_fold(0, step).filter(|_| place.len() == shape.len());
    let offset =
        offset.ok_or_else(|| invalid!("expected a place in {shape:?}, found {place:?}"))?;
    out.set(data.wrapping_byte_add(offset * dtype.size()))
}
