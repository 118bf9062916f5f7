//! Building the ONNX nodes of an expansion.

use std::cell::{Cell, RefCell};

use pellucid_source::{Attribute, Builder, Handle, LimitError, Limits, Node, ValueId};
use pellucid_tensor::{DType, Tensor};

use crate::error::Result;
use crate::schema::{SymInt, TensorMeta};

const OPSET: u32 = 23;

/// Stands among a node's inputs for an optional one that is left out.
pub(crate) const OMITTED: ValueId = ValueId(u32::MAX);

pub(crate) type Attributes<'a> = &'a [(&'a str, Attribute)];

/// An integer that is fixed, or a value of type `i64` and rank 0.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Int {
    Fixed(i64),
    Value(ValueId),
}

impl From<i64> for Int {
    fn from(value: i64) -> Self {
        Self::Fixed(value)
    }
}

/// A value, with what the archive says about it.
#[derive(Clone, Copy)]
pub(crate) struct Operand<'a> {
    pub id: ValueId,
    pub dtype: DType,
    /// `None` for a Python number that is known only at run time.
    pub meta: Option<&'a TensorMeta>,
}

impl<'a> Operand<'a> {
    pub fn shape(self) -> &'a [SymInt] {
        self.meta.map_or(&[], |meta| &meta.sizes)
    }

    pub fn rank(self) -> usize {
        self.shape().len()
    }

    pub fn fixed_size(self, axis: usize) -> Option<i64> {
        self.shape().get(axis)?.fixed()
    }
}

pub(crate) struct Emitter {
    /// Its open graph holds the expansion so far.
    pub builder: RefCell<Builder>,
    pub limits: Limits,
    count: Cell<usize>,
}

impl Emitter {
    pub fn new(limits: &Limits) -> Self {
        Self { builder: RefCell::new(Builder::new(OPSET)), limits: *limits, count: Cell::new(0) }
    }

    /// Counts nodes against the limit, beside those that were emitted.
    pub fn charge(&self, nodes: usize) -> Result<()> {
        self.count.set(self.count.get().saturating_add(nodes));
        Ok(LimitError::check("nodes", self.limits.nodes.min(1 << 28), self.count.get())?)
    }

    pub fn take(&self, handle: Handle) -> Vec<Node> {
        self.builder.borrow_mut().take_expansion(handle)
    }

    /// Makes `id` an output of the expansion under `name`, copying it if it cannot be one itself.
    /// `first` is the first id that the expansion made.
    pub fn publish(&self, id: ValueId, name: &str, first: ValueId) -> ValueId {
        let taken = {
            let value = &self.builder.borrow().model[id];
            id < first || value.constant.is_some() || !value.name.is_empty()
        };
        let id = if taken { self.op("Identity", [id]) } else { id };
        name.clone_into(&mut self.builder.borrow_mut().model.values[id.0 as usize].name);
        id
    }

    pub fn next_id(&self) -> ValueId {
        ValueId(self.builder.borrow().model.values.len() as u32)
    }

    pub fn value(&self, name: &str, constant: Option<Tensor>) -> ValueId {
        self.builder.borrow_mut().value(name, constant)
    }

    pub fn node(&self, op: &str, inputs: &[ValueId], with: Attributes, outputs: &[ValueId]) {
        let mut builder = self.builder.borrow_mut();
        let node =
            builder.node(op, inputs.iter().map(|&id| (id != OMITTED).then_some(id)), outputs);
        node.attributes.0.extend(with.iter().map(|(name, value)| ((*name).into(), value.clone())));
        self.count.set(self.count.get().saturating_add(1));
    }

    pub fn outputs<const N: usize>(
        &self,
        op: &str,
        inputs: impl AsRef<[ValueId]>,
        with: Attributes,
    ) -> [ValueId; N] {
        let outputs = std::array::from_fn(|_| self.value("", None));
        self.node(op, inputs.as_ref(), with, &outputs);
        outputs
    }

    pub fn op_with(&self, op: &str, inputs: impl AsRef<[ValueId]>, with: Attributes) -> ValueId {
        self.outputs::<1>(op, inputs, with)[0]
    }

    pub fn op(&self, op: &str, inputs: impl AsRef<[ValueId]>) -> ValueId {
        self.op_with(op, inputs, &[])
    }

    pub fn along(&self, op: &str, inputs: impl AsRef<[ValueId]>, axis: usize) -> ValueId {
        self.op_with(op, inputs, &[("axis", (axis as i64).into())])
    }

    pub fn constant(&self, tensor: Tensor) -> ValueId {
        self.value("", Some(tensor))
    }

    pub fn number(&self, value: f64, dtype: DType) -> ValueId {
        self.constant(Tensor::scalar(value).cast(dtype))
    }

    pub fn cast(&self, x: ValueId, from: DType, to: DType) -> ValueId {
        if from == to { x } else { self.op_with("Cast", [x], &[("to", to.onnx_code().into())]) }
    }

    pub fn scalar(&self, int: impl Into<Int>) -> ValueId {
        match int.into() {
            Int::Fixed(value) => self.constant(Tensor::scalar(value)),
            Int::Value(id) => id,
        }
    }

    /// A tensor of rank 1.
    pub fn list(&self, ints: &[Int]) -> ValueId {
        let fixed = |int: &Int| if let Int::Fixed(value) = int { Some(*value) } else { None };
        if let Some(values) = ints.iter().map(fixed).collect() {
            return self.constant(Tensor::vector::<i64>(values));
        }
        let part = |&int: &Int| match int {
            Int::Fixed(_) => self.list(&[int]),
            Int::Value(id) => self.unsqueeze(id, &[0]),
        };
        self.concat(&ints.iter().map(part).collect::<Vec<_>>(), 0)
    }

    pub fn axes(&self, axes: &[usize]) -> ValueId {
        self.constant(Tensor::vector(axes.iter().map(|&axis| axis as i64).collect()))
    }

    /// `op` is Add, Sub, Mul or Div.
    pub fn arithmetic(&self, op: &str, a: impl Into<Int>, b: impl Into<Int>) -> Int {
        let (a, b) = (a.into(), b.into());
        let folded = match (op, a, b) {
            ("Add", Int::Fixed(a), Int::Fixed(b)) => a.checked_add(b),
            ("Sub", Int::Fixed(a), Int::Fixed(b)) => a.checked_sub(b),
            ("Mul", Int::Fixed(a), Int::Fixed(b)) => a.checked_mul(b),
            ("Div", Int::Fixed(a), Int::Fixed(b)) => a.checked_div(b),
            ("Add", Int::Fixed(0), other) | ("Mul", Int::Fixed(1), other) => return other,
            _ => None,
        };
        folded.map_or_else(|| Int::Value(self.op(op, [self.scalar(a), self.scalar(b)])), Int::Fixed)
    }

    pub fn product(&self, ints: &[Int]) -> Int {
        ints.iter().fold(1.into(), |product, &int| self.arithmetic("Mul", product, int))
    }

    pub fn shape_of(&self, x: ValueId) -> ValueId {
        self.op("Shape", [x])
    }

    pub fn measure(&self, x: ValueId, axis: usize) -> Int {
        Int::Value(self.select(self.shape_of(x), 0, axis as i64))
    }

    pub fn size(&self, x: Operand, axis: usize) -> Int {
        x.fixed_size(axis).map_or_else(|| self.measure(x.id, axis), Int::Fixed)
    }

    pub fn sizes(&self, x: Operand) -> Vec<Int> {
        (0..x.rank()).map(|axis| self.size(x, axis)).collect()
    }

    /// `0, 1, ...` up to `count`.
    pub fn iota(&self, count: Int) -> ValueId {
        self.op("Range", [self.scalar(0), self.scalar(count), self.scalar(1)])
    }

    pub fn reshape_to(&self, x: ValueId, shape: ValueId) -> ValueId {
        self.op_with("Reshape", [x, shape], &[("allowzero", 1.into())])
    }

    pub fn reshape(&self, x: ValueId, shape: &[Int]) -> ValueId {
        self.reshape_to(x, self.list(shape))
    }

    pub fn flatten(&self, x: ValueId) -> ValueId {
        self.op("Reshape", [x, self.list(&[(-1).into()])])
    }

    pub fn expand(&self, x: ValueId, shape: &[Int]) -> ValueId {
        self.op("Expand", [x, self.list(shape)])
    }

    pub fn expand_like(&self, x: ValueId, other: ValueId) -> ValueId {
        self.op("Expand", [x, self.shape_of(other)])
    }

    pub fn unsqueeze(&self, x: ValueId, axes: &[usize]) -> ValueId {
        if axes.is_empty() { x } else { self.op("Unsqueeze", [x, self.axes(axes)]) }
    }

    pub fn squeeze(&self, x: ValueId, axes: &[usize]) -> ValueId {
        if axes.is_empty() { x } else { self.op("Squeeze", [x, self.axes(axes)]) }
    }

    pub fn transpose(&self, x: ValueId, order: &[usize]) -> ValueId {
        if order.iter().copied().eq(0..order.len()) {
            return x;
        }
        let order: Vec<i64> = order.iter().map(|&axis| axis as i64).collect();
        self.op_with("Transpose", [x], &[("perm", order.into())])
    }

    pub fn concat(&self, parts: &[ValueId], axis: usize) -> ValueId {
        if let [only] = parts { *only } else { self.along("Concat", parts, axis) }
    }

    pub fn select(&self, x: ValueId, axis: usize, index: impl Into<Int>) -> ValueId {
        self.along("Gather", [x, self.scalar(index)], axis)
    }

    pub fn slice(
        &self,
        x: ValueId,
        axis: usize,
        start: impl Into<Int>,
        end: impl Into<Int>,
    ) -> ValueId {
        self.stepped(x, axis, [start.into(), end.into(), 1.into()])
    }

    pub fn stepped(&self, x: ValueId, axis: usize, start_end_step: [Int; 3]) -> ValueId {
        let [start, end, step] = start_end_step.map(|int| self.list(&[int]));
        self.op("Slice", [x, start, end, self.axes(&[axis]), step])
    }

    /// Reduces nothing if there are no `axes`.
    pub fn reduce(&self, op: &str, x: ValueId, axes: &[usize], keep: bool) -> ValueId {
        match axes {
            [] => x,
            _ => self.op_with(op, [x, self.axes(axes)], &[("keepdims", keep.into())]),
        }
    }
}
