//! Kernels that stand alone: those that write a buffer in pieces, and products that have no
//! microkernel.

use pellucid_codegen::Expr;
use pellucid_ir::{Func, NodeId, Op, Reduction};
use pellucid_tensor::Dim;

use super::Tiles;
use super::builder::{Builder, Walk};
use super::nest::NestBuilder;
use super::view::View;
use crate::Error;

impl Builder<'_> {
    pub fn movement(&mut self, walk: &Walk<'_>, id: NodeId) -> Result<View, Error> {
        let (node, operands) = (&walk.graph[id], walk.operands(id));
        let appended = walk.appended.get(&id);
        let result =
            appended.cloned().unwrap_or_else(|| self.allocate(&node.ty, node.layout.as_deref()));
        match (&node.op, &operands[..]) {
            (&Op::Concat(axis), _) => {
                let mut start = Dim::ZERO;
                for (index, part) in operands.iter().enumerate() {
                    if index > 0 || appended.is_none() {
                        self.copy(part, &result.narrow(axis, &start, &part.shape[axis]))?;
                    }
                    start = start + &part.shape[axis];
                }
            }
            (Op::Pad(pads), [data, fill]) => {
                let mut inside = result.clone();
                for (axis, (before, after)) in pads.iter().enumerate() {
                    for (start, len) in [(Dim::ZERO, before), (before + &data.shape[axis], after)] {
                        if *len != Dim::ZERO {
                            self.copy(fill, &inside.narrow(axis, &start, len))?;
                        }
                    }
                    inside = inside.narrow(axis, before, &data.shape[axis]);
                }
                self.copy(data, &inside)?;
            }
            (&Op::Scatter(reduction), [data, indices, updates]) => {
                self.copy(data, &result)?;
                self.scatter(&result, indices, updates, reduction)?;
            }
            (Op::MatMul { .. }, [a, b]) => self.product(a, b, &result)?,
            (op, _) => return Err(Error::internal(format!("no kernel for {}", op.name()))),
        }
        Ok(result)
    }

    /// Broadcasts `from` into `to`.
    pub fn copy(&mut self, from: &View, to: &View) -> Result<(), Error> {
        let mut nest = NestBuilder::new(&to.shape, &[]);
        let (value, place) = (nest.load(self, from), nest.place(self, to, None));
        let leader = nest.store(place, value);
        let loops = nest.loops_along(leader);
        nest.launch(self, &loops, Tiles::Independent)
    }

    fn scatter(
        &mut self,
        result: &View,
        indices: &View,
        updates: &View,
        reduction: Option<Reduction>,
    ) -> Result<(), Error> {
        // A broadcast index would be taken for one that need be used only once.
        let indices = self.dense(indices, None)?;
        let mut nest = NestBuilder::new(&updates.shape, &[]);
        let mut value = nest.load(self, updates);
        let leader = nest.widest_access();
        let index = nest.load(self, &indices.with_new_axes(1, 1));
        let row = result.narrow(0, &Dim::ZERO, &Dim::ONE);
        let place = nest.indexed(self, result, 0, index, &row, self.handle);
        if let Some(reduction) = reduction {
            let old = nest.formula.add(Expr::Load(place), result.dtype);
            value = nest.formula.apply(reduction.func(), &[old, value]);
        }
        nest.store(place, value);
        let loops = nest.loops_along(leader);
        nest.launch(self, &loops, Tiles::Ordered)
    }

    /// Over `[.., m, k, n]`, reducing `k`.
    fn product(&mut self, a: &View, b: &View, result: &View) -> Result<(), Error> {
        let inner = result.shape.len() - 1;
        let result = result.with_new_axes(inner, 1);
        let mut shape = result.shape.clone();
        shape[inner] = a.shape[a.shape.len() - 1].clone();
        let mut nest = NestBuilder::new(&shape, &[inner]);
        let right = nest.load(self, &b.with_new_axes(b.shape.len() - 2, 1));
        let leader = nest.widest_access();
        let left = nest.load(self, &a.with_new_axes(a.shape.len(), 1));
        let term = nest.formula.apply(Func::Mul, &[left, right]);
        let (sum, place) =
            (nest.formula.reduce(Reduction::Sum, term), nest.place(self, &result, None));
        nest.store(place, sum);
        let loops = nest.loops_along(leader);
        nest.launch(self, &loops, Tiles::Independent)
    }
}
