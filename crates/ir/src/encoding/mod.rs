//! The ways in which weights are stored in fewer bits than the f32 that they stand for.
//!
//! An [`Op::Decode`](crate::Op::Decode) of constants is an encoded constant. Products, convolutions
//! and gathers read it as it is stored, so it is never held in f32.

mod blocks;
mod gguf;
mod halves;
mod integers;

use std::hash::{Hash, Hasher};

pub use blocks::Blocks;
pub use halves::HALVES;
pub use integers::Channels;
use pellucid_tensor::{DType, Dim, ReadError, Tensor, TensorView};

use crate::Type;

/// A row for each file of formats.
const FORMATS: &[&[Format]] = &[&[HALVES], &[integers::INTEGERS], &[blocks::BLOCKS], gguf::FORMATS];

/// One way to store weights. Its operands are read flat, whatever their shapes.
#[derive(Clone, Copy)]
pub struct Format {
    pub name: &'static str,
    /// How many elements each operand must have, given their dtypes.
    lengths: fn(&Encoding, &[DType]) -> Lengths,
    /// As [`Encoding::decode`].
    decode: fn(&Encoding, &[TensorView<'_>], usize, &mut [f32]),
}

/// An error is what was expected.
type Lengths = Result<Vec<usize>, &'static str>;

impl Format {
    pub fn named(name: &str) -> Option<Self> {
        FORMATS.iter().copied().flatten().find(|format| format.name == name).copied()
    }
}

/// How some operands spell an f32 tensor.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Encoding {
    pub format: Format,
    pub shape: Vec<usize>,
    /// Each format says what they mean.
    pub parameters: Vec<usize>,
}

impl Encoding {
    pub fn ty(&self) -> Type {
        Type::new(DType::F32, self.shape.iter().copied().map(Dim::from).collect::<Vec<_>>())
    }

    /// The number of weights.
    pub fn count(&self) -> usize {
        self.shape.iter().fold(1, |count, &len| count.saturating_mul(len))
    }

    /// How many elements each operand must have, or what was expected of their dtypes.
    pub fn lengths(&self, dtypes: &[DType]) -> Lengths {
        (self.format.lengths)(self, dtypes)
    }

    /// Fills `weights` with those from `start` on, in row-major order. The operands have the
    /// [`lengths`](Self::lengths) of their dtypes.
    pub fn decode(&self, operands: &[TensorView<'_>], start: usize, weights: &mut [f32]) {
        (self.format.decode)(self, operands, start, weights);
    }
}

/// An encoding with its constant operands.
#[derive(Clone, Debug)]
pub struct Encoded {
    pub encoding: Encoding,
    pub operands: Vec<Tensor>,
}

impl Encoded {
    /// The same weights, with their operands in memory for as long as the result lives.
    pub fn load(&self) -> Result<Self, ReadError> {
        let operands = self.operands.iter().map(Tensor::load).collect::<Result<_, _>>()?;
        Ok(Self { encoding: self.encoding.clone(), operands })
    }

    pub fn decode(&self, start: usize, weights: &mut [f32]) {
        let operands: smallvec::SmallVec<[_; 4]> = self.operands.iter().map(Tensor::view).collect();
        self.encoding.decode(&operands, start, weights);
    }
}

/// Formats go by their names.
impl PartialEq for Format {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Eq for Format {}

impl Hash for Format {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}

impl std::fmt::Debug for Format {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.name.fmt(f)
    }
}
