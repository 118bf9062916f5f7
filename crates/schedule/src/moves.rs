//! Kernels that stand alone: those that write a buffer in pieces, and products that have no
//! microkernel.

use pellucid_codegen::Expr;
use pellucid_ir::{Func, Reduction};
use pellucid_tensor::Dim;

use crate::builder::Builder;
use crate::data::Tiles;
use crate::nest::NestBuilder;
use crate::view::View;

/// Broadcasts `from` into `to`.
pub fn copy(builder: &mut Builder, from: &View, to: &View) {
    let mut nest = NestBuilder::new(&to.shape, &[]);
    let (value, place) = (nest.load(builder, from), nest.place(builder, to, None));
    let leader = nest.store(place, value);
    let loops = nest.loops_along(leader);
    nest.launch(builder, &loops, Tiles::Independent);
}

/// The same elements in a new buffer of this layout.
pub fn copy_of(builder: &mut Builder, view: &View, layout: Option<&[usize]>) -> View {
    let to = builder.allocate(&view.ty(), layout);
    copy(builder, view, &to);
    to
}

/// The same elements in dense memory of this layout, copied if they are not.
pub fn dense(builder: &mut Builder, view: &View, layout: Option<&[usize]>) -> View {
    if view.is_dense(layout) { view.clone() } else { copy_of(builder, view, layout) }
}

/// Copies the parts one after the other along an axis of the result, from `start` on.
pub fn concat(builder: &mut Builder, parts: &[View], axis: usize, mut start: Dim, result: &View) {
    for part in parts {
        let place = result.narrow(axis, &start, &part.shape[axis]);
        if !part.coincides_with(&place) {
            copy(builder, part, &place);
        }
        start = start + &part.shape[axis];
    }
}

pub fn pad(builder: &mut Builder, data: &View, fill: &View, pads: &[(Dim, Dim)], result: &View) {
    let mut inside = result.clone();
    for (axis, (before, after)) in pads.iter().enumerate() {
        for (start, len) in [(Dim::ZERO, before), (before + &data.shape[axis], after)] {
            if *len != Dim::ZERO {
                copy(builder, fill, &inside.narrow(axis, &start, len));
            }
        }
        inside = inside.narrow(axis, before, &data.shape[axis]);
    }
    copy(builder, data, &inside);
}

/// Changes `table` where it lies, at positions along an axis. The indices broadcast to the updates.
pub fn scatter(
    builder: &mut Builder,
    table: &View,
    axis: usize,
    indices: &View,
    updates: &View,
    reduction: Option<Reduction>,
) {
    // A broadcast index would be taken for one that need be used only once.
    let indices = dense(builder, indices, None);
    let mut nest = NestBuilder::new(&updates.shape, &[]);
    let mut value = nest.load(builder, updates);
    let leader = nest.widest_access();
    let index = nest.load(builder, &indices);
    let row = table.narrow(axis, &Dim::ZERO, &Dim::ONE);
    let place = nest.indexed(builder, table, axis, index, &row, builder.frame.handle);
    if let Some(reduction) = reduction {
        let old = nest.formula.add(Expr::Load(place), table.dtype);
        value = nest.formula.apply(reduction.func(), &[old, value]);
    }
    nest.store(place, value);
    let loops = nest.loops_along(leader);
    nest.launch(builder, &loops, Tiles::Ordered);
}

/// A matrix product as a loop over `[.., m, k, n]` that reduces `k`.
pub fn product(builder: &mut Builder, a: &View, b: &View, result: &View) {
    let inner = result.shape.len() - 1;
    let result = result.with_new_axes(inner, 1);
    let mut shape = result.shape.clone();
    shape[inner] = a.shape[a.shape.len() - 1].clone();
    let mut nest = NestBuilder::new(&shape, &[inner]);
    let right = nest.load(builder, &b.with_new_axes(b.shape.len() - 2, 1));
    let leader = nest.widest_access();
    let left = nest.load(builder, &a.with_new_axes(a.shape.len(), 1));
    let term = nest.formula.apply(Func::Mul, &[left, right]);
    let sum = nest.formula.reduce(Reduction::Sum, term);
    let place = nest.place(builder, &result, None);
    nest.store(place, sum);
    let loops = nest.loops_along(leader);
    nest.launch(builder, &loops, Tiles::Independent);
}
