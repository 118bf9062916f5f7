//! A sequence of tensors, packed into one vector of their dtype.
//!
//! So a sequence is fed, returned, tapped, dumped and compared as any tensor is. The vector holds:
//!
//! 1. numbers: how many tensors there are, then the rank and the sizes of each. A number is
//!    [`BITS`] elements that are 0 or 1, the lowest bit first, which every dtype holds exactly;
//! 2. the elements of each tensor in turn;
//! 3. zeros, until its length modulo [`RANK_PERIOD`] is the first tensor's rank plus one, or 0 if
//!    there is none. A plan is compiled for one rank, and is chosen by the sizes of its inputs.

use crate::{DType, Tensor, TensorError, byte_size};

pub const BITS: usize = 32;
pub const RANK_PERIOD: usize = 64;

impl Tensor {
    /// Packs tensors of one dtype and any shapes, for an input that is a sequence.
    ///
    /// ```
    /// # use pellucid_tensor::{DType, Tensor};
    /// let items = [Tensor::vector(vec![1i64, 2]), Tensor::vector(vec![3i64])];
    /// assert_eq!(Tensor::from_sequence(DType::I64, &items)?.to_sequence()?, items);
    /// # Ok::<(), pellucid_tensor::TensorError>(())
    /// ```
    pub fn from_sequence(dtype: DType, items: &[Tensor]) -> Result<Self, TensorError> {
        let mut numbers = vec![items.len()];
        for item in items {
            if item.dtype() != dtype {
                return Err(TensorError::DType { expected: dtype, found: item.dtype() });
            }
            if item.shape().iter().any(|&size| u32::try_from(size).is_err()) {
                return Err(TensorError::TooLarge { dtype, shape: item.shape().to_vec() });
            }
            numbers.push(item.shape().len());
            numbers.extend(item.shape());
        }
        let bits =
            numbers.iter().flat_map(|number| (0..BITS).map(move |bit| number >> bit & 1 == 1));
        let mut bytes = Tensor::vector(bits.collect()).cast(dtype).bytes().to_vec();
        items.iter().for_each(|item| bytes.extend(item.bytes()));
        let tag = items.first().map_or(0, |first| first.shape().len() + 1);
        let len = bytes.len() / dtype.size();
        let len = len + tag.wrapping_sub(len) % RANK_PERIOD;
        bytes.resize(len * dtype.size(), 0);
        Self::from_bytes(dtype, &[len], bytes)
    }

    /// The tensors of an output or a tapped value that is a sequence. They share its memory.
    pub fn to_sequence(&self) -> Result<Vec<Tensor>, TensorError> {
        let mut reader = Reader { packed: self, offset: 0 };
        let mut shapes = Vec::new();
        for _ in 0..reader.number()? {
            let sizes = (0..reader.number()?).map(|_| reader.number());
            shapes.push(sizes.collect::<Result<Vec<_>, _>>()?);
        }
        let items = shapes.iter().map(|shape| reader.tensor(shape)).collect();
        let rest = (self.bytes().len() - reader.offset) / self.dtype().size();
        if rest < RANK_PERIOD { items } else { Err(TensorError::NotASequence) }
    }
}

struct Reader<'a> {
    packed: &'a Tensor,
    /// In bytes.
    offset: usize,
}

impl Reader<'_> {
    fn tensor(&mut self, shape: &[usize]) -> Result<Tensor, TensorError> {
        let (dtype, start) = (self.packed.dtype(), self.offset);
        let end = start + byte_size(dtype, shape)?;
        let bytes =
            self.packed.shared_bytes().slice(start..end).ok_or(TensorError::NotASequence)?;
        self.offset = end;
        Tensor::from_shared(dtype, shape, bytes)
    }

    fn number(&mut self) -> Result<usize, TensorError> {
        self.tensor(&[BITS])?.to_f64().into_iter().try_rfold(0, |number, bit| match bit {
            0.0 | 1.0 => Ok(2 * number + bit as usize),
            _ => Err(TensorError::NotASequence),
        })
    }
}
