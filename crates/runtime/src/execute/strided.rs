//! Reading whole tensors from Rust, wherever they lie.

use pellucid_microkernel::Placed;
use pellucid_tensor::{DType, Tensor, TensorView, byte_size, copy_strided};
use smallvec::SmallVec;

use crate::error::Error;

pub type Sizes = SmallVec<[usize; 6]>;

/// A tensor in some memory. Strides count elements.
pub struct Strided<'a> {
    pub dtype: DType,
    pub shape: Sizes,
    strides: SmallVec<[isize; 6]>,
    /// From its lowest element to its highest.
    span: &'a [u8],
    /// The position of its first element in the span.
    first: usize,
}

impl<'a> Strided<'a> {
    /// # Safety
    /// The operand has been computed, and is neither changed nor freed for `'a`.
    pub unsafe fn of(operand: Placed<'_>) -> Self {
        let (dtype, shape, strides) = (operand.dtype(), operand.shape(), operand.strides());
        if shape.contains(&0) {
            return Self { dtype, shape, strides, span: &[], first: 0 };
        }
        let (mut below, mut above) = (0, 0);
        for (len, stride) in shape.iter().zip(&strides) {
            *(if *stride < 0 { &mut below } else { &mut above }) +=
                (len - 1) * stride.unsigned_abs();
        }
        let lowest = operand.pointer::<u8>().wrapping_sub(below * dtype.size());
        // SAFETY: these are the operand's lowest and highest elements, which lie in one buffer.
        let span =
            unsafe { std::slice::from_raw_parts(lowest, (below + above + 1) * dtype.size()) };
        Self { dtype, shape, strides, span, first: below }
    }

    /// The corner of this shape of a row-major tensor of the shape `room`.
    pub fn corner(dtype: DType, shape: &[usize], room: &[usize], bytes: &'a [u8]) -> Self {
        let mut strides = SmallVec::from_elem(1, room.len());
        for axis in (1..room.len()).rev() {
            strides[axis - 1] = (room[axis] as isize).saturating_mul(strides[axis]);
        }
        Self { dtype, shape: shape.into(), strides, span: bytes, first: 0 }
    }

    pub fn dense(dtype: DType, shape: &[usize], bytes: &'a [u8]) -> Self {
        Self::corner(dtype, shape, shape, bytes)
    }

    /// The bytes of its elements, or `usize::MAX` if they are too many to count.
    pub fn byte_len(&self) -> usize {
        byte_size(self.dtype, &self.shape).unwrap_or(usize::MAX)
    }

    /// Its elements where they lie, if that is in row-major order.
    pub fn in_place(&self) -> Option<&'a [u8]> {
        let mut count = 1;
        for (&len, &stride) in self.shape.iter().zip(&self.strides).rev() {
            (len == 1 || stride == count as isize).then_some(())?;
            count = len.saturating_mul(count);
        }
        self.span.get(..count.checked_mul(self.dtype.size())?)
    }

    /// Writes its elements in row-major order to just as many bytes.
    pub fn write(&self, to: &mut [u8]) {
        match self.in_place() {
            Some(bytes) => to.copy_from_slice(bytes),
            None => {
                let Self { dtype, shape, strides, span, first } = self;
                copy_strided(span, dtype.size(), *first, shape, strides, to);
            }
        }
    }

    pub fn append_to(&self, bytes: &mut Vec<u8>) -> Result<(), Error> {
        let (start, len) = (bytes.len(), self.byte_len());
        bytes.try_reserve(len).or(Err(Error::Memory { bytes: start.saturating_add(len) }))?;
        match self.in_place() {
            Some(own) => bytes.extend_from_slice(own),
            None => {
                bytes.resize(start + len, 0);
                self.write(&mut bytes[start..]);
            }
        }
        Ok(())
    }

    /// Its elements where they lie, or else copied to `staging`.
    pub fn view<'v>(&'v self, staging: &'v mut Vec<u8>) -> Result<TensorView<'v>, Error> {
        let bytes = match self.in_place() {
            Some(bytes) => bytes,
            None => {
                staging.clear();
                self.append_to(staging)?;
                staging
            }
        };
        TensorView::from_bytes(self.dtype, &self.shape, bytes).map_err(Error::internal)
    }

    pub fn to_tensor(&self) -> Result<Tensor, Error> {
        let mut bytes = Vec::new();
        self.append_to(&mut bytes)?;
        Tensor::from_bytes(self.dtype, &self.shape, bytes).map_err(Error::internal)
    }
}
