//! Where a value's elements lie, with symbolic sizes and strides.

use std::sync::Arc;

use pellucid_ir::{Encoded, Op, Shape, Type, volume};
use pellucid_microkernel::{Layout, Register, Stored, Weights};
use pellucid_tensor::{DType, Dim, Tensor};

use crate::data::BufferId;

/// Stands for every symbol where a choice wants a size.
const TYPICAL_SIZE: i64 = 64;

pub fn estimate(dim: &Dim) -> u64 {
    dim.eval(&|_| Some(TYPICAL_SIZE)).map_or(u64::MAX, i64::unsigned_abs)
}

#[derive(Clone)]
pub enum Base {
    Buffer(BufferId),
    /// An input or a cache.
    Pointer(Register),
    Constant(Tensor),
    /// f32 weights that are not in memory as such.
    Encoded(Arc<Encoded>),
}

/// A base that is no constant.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Memory {
    Buffer(BufferId),
    Pointer(Register),
}

impl Base {
    pub fn memory(&self) -> Option<Memory> {
        match *self {
            Self::Buffer(buffer) => Some(Memory::Buffer(buffer)),
            Self::Pointer(register) => Some(Memory::Pointer(register)),
            Self::Constant(_) | Self::Encoded(_) => None,
        }
    }
}

pub fn bytes(ty: &Type) -> Dim {
    volume(&ty.shape) * ty.dtype.size()
}

/// The offset and the strides count elements.
#[derive(Clone)]
pub struct View {
    pub base: Base,
    pub dtype: DType,
    pub offset: Dim,
    pub shape: Shape,
    pub strides: Vec<Dim>,
}

/// The strides of dense memory whose axes lie in this order, outermost first.
fn dense_strides(shape: &[Dim], order: impl DoubleEndedIterator<Item = usize>) -> Vec<Dim> {
    let (mut strides, mut stride) = (vec![Dim::ZERO; shape.len()], Dim::ONE);
    for axis in order.rev() {
        strides[axis] = stride.clone();
        // A stride of 0 would pass for a broadcast.
        if shape[axis] != Dim::ZERO {
            stride = stride * &shape[axis];
        }
    }
    strides
}

impl View {
    pub fn dense(base: Base, ty: &Type, layout: Option<&[usize]>) -> Self {
        let strides = match layout {
            Some(order) => dense_strides(&ty.shape, order.iter().copied()),
            None => dense_strides(&ty.shape, 0..ty.rank()),
        };
        Self { base, dtype: ty.dtype, offset: Dim::ZERO, shape: ty.shape.clone(), strides }
    }

    pub fn of(constant: &Tensor) -> Self {
        Self::dense(Base::Constant(constant.clone()), &Type::of(constant), None)
    }

    pub fn ty(&self) -> Type {
        Type::new(self.dtype, self.shape.clone())
    }

    pub fn is_dense(&self, layout: Option<&[usize]>) -> bool {
        let dense = Self::dense(self.base.clone(), &self.ty(), layout).strides;
        (0..dense.len())
            .all(|axis| self.shape[axis] == Dim::ONE || self.strides[axis] == dense[axis])
    }

    /// Whether it is dense in this order, but for equal gaps between the runs of the last axis.
    pub fn is_pitched(&self, order: &[usize]) -> bool {
        let Some((&columns, rows)) = order.split_last() else { return true };
        let pitch = rows.iter().rfind(|&&axis| self.shape[axis] != Dim::ONE);
        let (mut padded, len) = (self.clone(), self.shape[columns].as_usize());
        if let Some(pitch) = pitch.map(|&axis| &self.strides[axis])
            && len.is_some_and(|len| len > 1 && pitch.as_usize() > Some(len))
        {
            padded.shape[columns] = pitch.clone();
        }
        padded.is_dense(Some(order))
    }

    /// Whether its elements lie just where those of another view of its shape do.
    pub fn coincides_with(&self, other: &Self) -> bool {
        self.base.memory().is_some_and(|memory| other.base.memory() == Some(memory))
            && (&self.offset, &self.strides) == (&other.offset, &other.strides)
    }

    /// Whether it is in row-major order from the start of its base.
    pub fn is_plain(&self) -> bool {
        self.offset == Dim::ZERO && self.is_dense(None)
    }

    /// A view of a constant that depends on no symbol, and that is known to lie within it.
    pub fn weights(&self) -> Option<Weights> {
        let stored = match &self.base {
            Base::Constant(tensor) => Stored::Dense(tensor.clone()),
            Base::Encoded(encoded) => Stored::Encoded(Encoded::clone(encoded)),
            Base::Buffer(_) | Base::Pointer(_) => return None,
        };
        let strides = self.strides.iter().map(|stride| stride.as_const()?.try_into().ok());
        let layout = Layout {
            offset: self.offset.as_usize()?,
            shape: self.shape.iter().map(Dim::as_usize).collect::<Option<_>>()?,
            strides: strides.collect::<Option<_>>()?,
        };
        Weights::new(stored, layout)
    }

    /// The elements of a view of a dense constant. A broadcast is left to be written at run time,
    /// under its limit on memory.
    pub fn contents(&self) -> Option<Tensor> {
        let Base::Constant(tensor) = &self.base else { return None };
        let layout = self.weights()?.layout().clone();
        if volume(&self.shape).as_usize()? > tensor.len() {
            return None;
        }
        let copy = move |loaded: &[Tensor]| {
            let view = Weights::new(Stored::Dense(loaded[0].clone()), layout.clone());
            view.ok_or(pellucid_microkernel::Error::Unsuited)?.to_tensor()
        };
        Tensor::derive(vec![tensor.clone()], copy).ok()
    }

    /// The bits of a constant of one element.
    pub fn scalar_bits(&self) -> Option<u64> {
        let tensor = self.shape.iter().all(|len| *len == Dim::ONE).then(|| self.contents())??;
        Some(tensor.bytes().iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte)))
    }

    /// The view that a view operation gives, unless it is a reshape that strides cannot express.
    pub fn apply(&self, op: &Op, shape: &[Dim]) -> Option<Self> {
        let mut view = Self { shape: shape.to_vec(), ..self.clone() };
        match op {
            Op::Transpose(permutation) => {
                view.strides = permutation.iter().map(|&axis| self.strides[axis].clone()).collect();
            }
            Op::Slice(spans) => {
                for (span, stride) in spans.iter().zip(&mut view.strides) {
                    view.offset = &view.offset + &span.start * &*stride;
                    *stride = &*stride * &span.step;
                }
            }
            Op::Windows { axis, window, .. } => {
                view.strides[*axis] = &self.strides[*axis] * window.stride;
                view.strides.push(&self.strides[*axis] * window.dilation);
            }
            Op::Expand(_) => return Some(self.broadcast(shape)),
            _ => view.strides = self.reshaped_strides(shape)?,
        }
        Some(view)
    }

    /// Axes of size 1 get a stride of 0.
    pub fn broadcast(&self, shape: &[Dim]) -> Self {
        let mut strides = vec![Dim::ZERO; shape.len()];
        let own = self.shape.iter().zip(&self.strides).rev();
        for ((len, stride), (wanted, to)) in own.zip(shape.iter().zip(&mut strides).rev()) {
            *to = match len {
                _ if *len == Dim::ONE => continue,
                _ if len == wanted => stride.clone(),
                _ => stride * (len - 1).minimum(&Dim::ONE),
            };
        }
        Self { shape: shape.to_vec(), strides, ..self.clone() }
    }

    /// The same elements with `count` axes of size 1 put in before `axis`.
    pub fn with_new_axes(&self, axis: usize, count: usize) -> Self {
        let mut view = self.clone();
        view.shape.splice(axis..axis, vec![Dim::ONE; count]);
        view.strides.splice(axis..axis, vec![Dim::ZERO; count]);
        view
    }

    /// `len` elements along `axis`, from `start`.
    pub fn narrow(&self, axis: usize, start: &Dim, len: &Dim) -> Self {
        let mut view = self.clone();
        view.offset = &self.offset + start * &self.strides[axis];
        view.shape[axis] = len.clone();
        view
    }

    fn reshaped_strides(&self, shape: &[Dim]) -> Option<Vec<Dim>> {
        if volume(&self.shape) == Dim::ZERO {
            return Some(dense_strides(shape, 0..shape.len()));
        }
        // Runs of axes that are evenly spaced, innermost first, each as a length and a stride.
        let mut runs: Vec<(Dim, Dim)> = Vec::new();
        for (len, stride) in
            self.shape.iter().zip(&self.strides).rev().filter(|(len, _)| **len != Dim::ONE)
        {
            match runs.last_mut() {
                Some((run, inner)) if &*run * &*inner == *stride => *run = &*run * len,
                _ => runs.push((len.clone(), stride.clone())),
            }
        }
        let mut strides = vec![Dim::ZERO; shape.len()];
        let (mut run, mut covered) = (0, Dim::ONE);
        for (len, stride) in shape.iter().zip(&mut strides).rev() {
            if run + 1 < runs.len() && covered == runs[run].0 {
                (run, covered) = (run + 1, Dim::ONE);
            }
            *stride = runs.get(run).map_or(Dim::ONE, |(_, inner)| inner.clone()) * &covered;
            if *len != Dim::ZERO {
                covered = covered * len;
            }
        }
        // The outermost run takes whatever is left: that the totals agree is checked at run time.
        (run + 1 >= runs.len()).then_some(strides)
    }
}
