//! Dense row-major tensors, owned and borrowed.

use std::borrow::Cow;
use std::fmt;
use std::ops::Range;

use ndarray::{ArrayBase, ArrayD, ArrayViewD, CowArray, Data, Dimension, IxDyn};
use smallvec::SmallVec;

use crate::storage::HEAD;
use crate::{BytesId, DType, Element, ReadError, SharedBytes, with_element};

/// Why a tensor could not be made or read.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum TensorError {
    /// The data does not fill the shape exactly.
    #[error("{dtype}{shape:?} needs {expected} bytes, found {found}")]
    #[allow(missing_docs)]
    #[non_exhaustive]
    Length { dtype: DType, shape: Vec<usize>, expected: usize, found: usize },
    /// The size in bytes overflows, or the memory cannot be had.
    #[error("{dtype}{shape:?} is too large to hold in memory")]
    #[allow(missing_docs)]
    TooLarge { dtype: DType, shape: Vec<usize> },
    /// The elements are of another type than the one asked for.
    #[error("expected elements of type {expected}, found {found}")]
    #[allow(missing_docs)]
    #[non_exhaustive]
    DType { expected: DType, found: DType },
    /// It was read as a sequence, but is not what [`Tensor::from_sequence`] makes.
    #[error("expected a sequence, found a plain tensor")]
    NotASequence,
}

/// The bytes that a tensor takes. Its nonzero dimensions must multiply without overflow.
pub fn byte_size(dtype: DType, shape: &[usize]) -> Result<usize, TensorError> {
    let bytes = shape.iter().try_fold(dtype.size(), |bytes, &dim| bytes.checked_mul(dim.max(1)));
    match bytes.filter(|&bytes| bytes <= isize::MAX as usize) {
        Some(bytes) => Ok(if shape.contains(&0) { 0 } else { bytes }),
        None => Err(TensorError::TooLarge { dtype, shape: shape.to_vec() }),
    }
}

fn check_length(dtype: DType, shape: &[usize], found: usize) -> Result<(), TensorError> {
    match byte_size(dtype, shape)? {
        expected if expected == found => Ok(()),
        expected => Err(TensorError::Length { dtype, shape: shape.to_vec(), expected, found }),
    }
}

/// An immutable row-major array of any [`DType`]. Clones share their data.
///
/// Tensors are equal when dtype, shape and every bit agree: NaN equals itself, and 0.0 does not
/// equal -0.0.
///
/// ```
/// # use pellucid_tensor::{DType, Tensor};
/// let tensor = Tensor::new(&[2, 2], vec![1i64, 2, 3, 4])?;
/// assert_eq!(tensor.cast(DType::F32).array::<f32>()?[[1, 0]], 3.0);
/// # Ok::<(), pellucid_tensor::TensorError>(())
/// ```
#[derive(Clone)]
pub struct Tensor {
    dtype: DType,
    shape: SmallVec<[usize; 4]>,
    bytes: SharedBytes,
}

impl Tensor {
    /// A tensor of these elements, in row-major order.
    pub fn new<T: Element>(shape: &[usize], elements: Vec<T>) -> Result<Self, TensorError> {
        Self::from_shared(T::DTYPE, shape, SharedBytes::new(elements))
    }

    /// A tensor of these little-endian bytes.
    pub fn from_bytes(dtype: DType, shape: &[usize], bytes: Vec<u8>) -> Result<Self, TensorError> {
        Self::from_shared(dtype, shape, SharedBytes::new(bytes))
    }

    #[doc(hidden)]
    pub fn from_shared(
        dtype: DType,
        shape: &[usize],
        bytes: SharedBytes,
    ) -> Result<Self, TensorError> {
        check_length(dtype, shape, bytes.len())?;
        Ok(Self { dtype, shape: SmallVec::from_slice(shape), bytes })
    }

    /// A tensor of rank 0.
    pub fn scalar<T: Element>(value: T) -> Self {
        Self { dtype: T::DTYPE, shape: SmallVec::new(), bytes: SharedBytes::new(vec![value]) }
    }

    /// A tensor of rank 1.
    pub fn vector<T: Element>(elements: Vec<T>) -> Self {
        let shape = SmallVec::from_slice(&[elements.len()]);
        Self { dtype: T::DTYPE, shape, bytes: SharedBytes::new(elements) }
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The size of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }

    /// Whether there is no element.
    pub fn is_empty(&self) -> bool {
        self.shape.contains(&0)
    }

    /// The elements' bytes, which need not be aligned.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    #[doc(hidden)]
    pub fn shared_bytes(&self) -> &SharedBytes {
        &self.bytes
    }

    /// The number of its bytes.
    pub fn byte_len(&self) -> usize {
        self.bytes.len()
    }

    /// What tells its bytes from others without reading them.
    #[doc(hidden)]
    pub fn id(&self) -> BytesId {
        self.bytes.id()
    }

    /// The same tensor in memory. Whatever borrows the elements of a deferred weight reads it in
    /// for good; this does so only for as long as the result lives.
    #[doc(hidden)]
    pub fn load(&self) -> Result<Self, ReadError> {
        Ok(self.with_bytes(self.bytes.load()?))
    }

    /// `bytes` are as many as its own.
    pub(crate) fn with_bytes(&self, bytes: SharedBytes) -> Self {
        Self { dtype: self.dtype, shape: self.shape.clone(), bytes }
    }

    /// Loads a vector of those of its elements that lie in a range of row-major positions.
    #[doc(hidden)]
    pub fn load_elements(&self, positions: Range<usize>) -> Result<Self, ReadError> {
        let end = positions.end.min(self.len());
        let (start, size) = (positions.start.min(end), self.dtype.size());
        let bytes = self.bytes.part(start * size..end * size).load()?;
        Ok(Self { dtype: self.dtype, shape: SmallVec::from_slice(&[end - start]), bytes })
    }

    /// Loads a vector of its first few elements, which costs next to nothing.
    #[doc(hidden)]
    pub fn load_head(&self) -> Result<Self, ReadError> {
        self.load_elements(0..HEAD / self.dtype.size())
    }

    /// Borrows the tensor.
    pub fn view(&self) -> TensorView<'_> {
        TensorView { dtype: self.dtype, shape: &self.shape, bytes: &self.bytes }
    }

    /// The same elements under another shape.
    pub fn reshape(&self, shape: &[usize]) -> Result<Self, TensorError> {
        Self::from_shared(self.dtype, shape, self.bytes.clone())
    }

    /// The elements, copied only if they are unaligned.
    pub fn elements<T: Element>(&self) -> Result<Cow<'_, [T]>, TensorError> {
        self.view().elements()
    }

    /// The elements as an ndarray, copied only if they are unaligned.
    pub fn array<T: Element>(&self) -> Result<CowArray<'_, T, IxDyn>, TensorError> {
        self.view().array()
    }

    /// Every element as the nearest `f64`.
    pub fn to_f64(&self) -> Vec<f64> {
        self.view().to_f64()
    }

    /// Converts each element. Floats round to nearest, 16-bit ones by way of `f32`; integers wrap;
    /// a float becomes the integer towards zero, saturating, and NaN becomes 0.
    pub fn cast(&self, dtype: DType) -> Self {
        if dtype == self.dtype {
            return self.clone();
        }
        let _subnormals = crate::KeepSubnormals::new();
        let bytes = with_element!(self.dtype, From => {
            let elements = self.bytes.chunks_exact(size_of::<From>()).map(From::read);
            with_element!(dtype, To => SharedBytes::new(elements.map(convert).collect::<Vec<To>>()))
        });
        Self { dtype, shape: self.shape.clone(), bytes }
    }
}

fn convert<From: Element, To: Element>(value: From) -> To {
    match From::DTYPE.is_float() {
        true => To::from_f64(value.to_f64()),
        false => To::from_i128(value.to_i128()),
    }
}

impl PartialEq for Tensor {
    fn eq(&self, other: &Self) -> bool {
        self.view() == other.view()
    }
}

impl Eq for Tensor {}

impl std::hash::Hash for Tensor {
    /// Hashes a prefix only, so that weights are not read for it.
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        let prefix = self.bytes.load_prefix(256);
        (self.dtype, self.shape(), prefix.as_deref().ok()).hash(state);
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.load_head() {
            Ok(head) => write_elements(f, self.shape(), head.view()),
            Err(error) => write!(f, "{}{:?} ({error})", self.dtype, self.shape()),
        }
    }
}

impl<T: Element, S: Data<Elem = T>, D: Dimension> From<ArrayBase<S, D>> for Tensor {
    fn from(array: ArrayBase<S, D>) -> Self {
        let elements = match array.as_slice() {
            Some(elements) => elements.to_vec(),
            None => array.iter().copied().collect(),
        };
        let shape = SmallVec::from_slice(array.shape());
        Self { dtype: T::DTYPE, shape, bytes: SharedBytes::new(elements) }
    }
}

/// A borrowed [`Tensor`].
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct TensorView<'a> {
    dtype: DType,
    shape: &'a [usize],
    bytes: &'a [u8],
}

impl<'a> TensorView<'a> {
    /// A view of these elements, in row-major order.
    pub fn new<T: Element>(shape: &'a [usize], elements: &'a [T]) -> Result<Self, TensorError> {
        Self::from_bytes(T::DTYPE, shape, bytemuck::cast_slice(elements))
    }

    /// A view of these little-endian bytes, at any alignment.
    pub fn from_bytes(
        dtype: DType,
        shape: &'a [usize],
        bytes: &'a [u8],
    ) -> Result<Self, TensorError> {
        check_length(dtype, shape, bytes.len())?;
        Ok(Self { dtype, shape, bytes })
    }

    /// The type of the elements.
    pub fn dtype(self) -> DType {
        self.dtype
    }

    /// The size of each axis.
    pub fn shape(self) -> &'a [usize] {
        self.shape
    }

    /// The number of elements.
    pub fn len(self) -> usize {
        self.shape.iter().product()
    }

    /// Whether there is no element.
    pub fn is_empty(self) -> bool {
        self.bytes.is_empty()
    }

    /// The elements' bytes, which need not be aligned.
    pub fn bytes(self) -> &'a [u8] {
        self.bytes
    }

    /// The elements, copied only if they are unaligned.
    pub fn elements<T: Element>(self) -> Result<Cow<'a, [T]>, TensorError> {
        if T::DTYPE != self.dtype {
            return Err(TensorError::DType { expected: T::DTYPE, found: self.dtype });
        }
        Ok(match T::borrow(self.bytes) {
            Some(elements) => Cow::Borrowed(elements),
            None => self.bytes.chunks_exact(size_of::<T>()).map(T::read).collect(),
        })
    }

    /// The elements as an ndarray, copied only if they are unaligned.
    pub fn array<T: Element>(self) -> Result<CowArray<'a, T, IxDyn>, TensorError> {
        let array = match self.elements()? {
            Cow::Borrowed(elements) => ArrayViewD::from_shape(self.shape, elements).map(Into::into),
            Cow::Owned(elements) => ArrayD::from_shape_vec(self.shape, elements).map(Into::into),
        };
        array.map_err(|_| TensorError::TooLarge { dtype: self.dtype, shape: self.shape.to_vec() })
    }

    /// Every element as the nearest `f64`.
    pub fn to_f64(self) -> Vec<f64> {
        with_element!(self.dtype, T => {
            self.bytes.chunks_exact(size_of::<T>()).map(|bytes| T::read(bytes).to_f64()).collect()
        })
    }

    /// Copies the elements.
    pub fn to_tensor(self) -> Tensor {
        let bytes = SharedBytes::new(self.bytes.to_vec());
        Tensor { dtype: self.dtype, shape: SmallVec::from_slice(self.shape), bytes }
    }
}

impl fmt::Debug for TensorView<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_elements(f, self.shape, *self)
    }
}

/// Writes a tensor's type and its first elements, which `head` has.
fn write_elements(
    f: &mut fmt::Formatter<'_>,
    shape: &[usize],
    head: TensorView<'_>,
) -> fmt::Result {
    const SHOWN: usize = 16;
    write!(f, "{}{shape:?} ", head.dtype)?;
    let mut list = f.debug_list();
    with_element!(head.dtype, T => {
        list.entries(head.bytes.chunks_exact(size_of::<T>()).take(SHOWN).map(T::read))
    });
    if head.len() > SHOWN { list.finish_non_exhaustive() } else { list.finish() }
}
