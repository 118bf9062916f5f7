//! The type of a value: a static dtype and rank, and sizes that may be symbolic.

use std::fmt;

use pellucid_tensor::{DType, Dim, Tensor};

pub type Shape = Vec<Dim>;

/// The number of elements.
pub fn volume(shape: &[Dim]) -> Dim {
    shape.iter().product()
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Type {
    pub dtype: DType,
    pub shape: Shape,
}

impl Type {
    pub fn new(dtype: DType, shape: impl Into<Shape>) -> Self {
        Self { dtype, shape: shape.into() }
    }

    pub fn scalar(dtype: DType) -> Self {
        Self::new(dtype, [])
    }

    pub fn of(tensor: &Tensor) -> Self {
        Self { dtype: tensor.dtype(), shape: tensor.shape().iter().map(|&n| n.into()).collect() }
    }

    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    /// The sizes, if all are constants.
    pub fn fixed_shape(&self) -> Option<Vec<usize>> {
        self.shape.iter().map(Dim::as_usize).collect()
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:?}", self.dtype, self.shape)
    }
}
