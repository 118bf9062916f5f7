//! The tensors and integers that rules compute with. Each method emits ONNX nodes.
//!
//! Nothing here fails: a step that makes no sense is refused when its node is lowered.

mod arithmetic;
mod int;
mod movement;

pub(crate) use arithmetic::Term;
pub(crate) use int::Int;
pub(crate) use movement::{END, inverse};
use pellucid_source::{Declared, Port, ValueId};
use pellucid_tensor::DType;

use crate::emit::{Attributes, Emitter};
use crate::schema::TensorMeta;

#[derive(Clone, Copy)]
pub(crate) struct Value<'a> {
    pub emitter: &'a Emitter,
    pub id: ValueId,
    pub dtype: DType,
    pub rank: usize,
    /// Whether its last axis holds the real and the imaginary parts of a complex tensor.
    pub complex: bool,
    /// What the archive says of it. A Python number and a rule's own values have none.
    pub meta: Option<&'a TensorMeta>,
}

impl<'a> Value<'a> {
    pub fn new(emitter: &'a Emitter, id: ValueId, dtype: DType, rank: usize) -> Self {
        Self { emitter, id, dtype, rank, complex: false, meta: None }
    }

    /// An input or output of a subgraph.
    pub fn port(self, name: &str) -> Port {
        Port { name: name.to_owned(), value: self.id, declared: Declared::default(), default: None }
    }

    /// The results of an operator whose first input this is. They count as having its dtype and
    /// rank, until [`Self::with_dtype`] or [`Self::with_rank`] says otherwise.
    pub fn outputs<const N: usize>(
        self,
        op: &str,
        others: &[Option<Self>],
        with: Attributes,
    ) -> [Self; N] {
        let outputs = std::array::from_fn(|_| self.emitter.fresh(self.dtype, self.rank));
        self.emitter.node(op, &[&[Some(self)], others].concat(), with, &outputs);
        outputs
    }

    /// As [`Self::outputs`], for one.
    pub fn apply(self, op: &str, others: &[Option<Self>], with: Attributes) -> Self {
        self.outputs::<1>(op, others, with)[0]
    }

    /// As [`Self::apply`], with no input left out.
    pub fn op(self, op: &str, others: &[Self], with: Attributes) -> Self {
        self.apply(op, &Vec::from_iter(others.iter().copied().map(Some)), with)
    }

    pub fn map(self, op: &str) -> Self {
        self.op(op, &[], &[])
    }

    pub fn along(self, op: &str, others: &[Self], axis: usize) -> Self {
        self.op(op, others, &[("axis", (axis as i64).into())])
    }

    pub fn with_dtype(self, dtype: DType) -> Self {
        Self { dtype, ..self }
    }

    pub fn with_rank(self, rank: usize) -> Self {
        Self { rank, ..self }
    }

    /// The rank as PyTorch counts it.
    pub fn ndim(self) -> usize {
        self.rank.saturating_sub(self.complex.into())
    }

    pub fn last_axis(self) -> usize {
        self.rank.saturating_sub(1)
    }

    pub fn all_axes(self) -> Vec<usize> {
        (0..self.rank).collect()
    }

    pub fn axes_but(self, left_out: &[usize]) -> Vec<usize> {
        (0..self.rank).filter(|axis| !left_out.contains(axis)).collect()
    }

    pub fn fixed_size(self, axis: usize) -> Option<i64> {
        self.meta?.sizes.get(axis)?.fixed()
    }

    /// Whether the archive says that it has no elements.
    pub fn is_empty(self) -> bool {
        (0..self.rank).any(|axis| self.fixed_size(axis) == Some(0))
    }

    pub fn shape(self) -> Self {
        self.map("Shape").with_dtype(DType::I64).with_rank(1)
    }

    pub fn size(self, axis: usize) -> Int<'a> {
        let measure = || Int::Value(self.shape().select(0, axis as i64));
        self.fixed_size(axis).map_or_else(measure, Int::Fixed)
    }

    pub fn sizes(self) -> Vec<Int<'a>> {
        self.sizes_of(0..self.rank)
    }

    pub fn sizes_of(self, axes: impl IntoIterator<Item = usize>) -> Vec<Int<'a>> {
        axes.into_iter().map(|axis| self.size(axis)).collect()
    }

    /// The product of the sizes of these axes.
    pub fn count(self, axes: impl IntoIterator<Item = usize>) -> Int<'a> {
        self.sizes_of(axes).into_iter().product()
    }

    pub fn numel(self) -> Int<'a> {
        self.count(0..self.rank)
    }

    /// Its one element.
    pub fn to_int(self) -> Int<'a> {
        Int::Value(self.cast(DType::I64).reshape(&[]))
    }
}
