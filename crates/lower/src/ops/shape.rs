//! Reading a shape, and giving the same elements another.

use super::axes_argument;
use crate::build::or_guess;
use crate::prelude::*;

pub(super) const OPERATORS: &[Operator] = &[
    one("Expand", 8, expand),
    one("Flatten", 1, |cx| flatten(cx.input(0)?, cx.int("axis", 1)?)),
    one("Reshape", 5, reshape),
    one("Shape", 1, shape),
    one("Size", 1, |cx| cx.emit(Op::Dims(Vec::new(), vec![cx.input(0)?.volume()]), &[])),
    one("Squeeze", 1, squeeze),
    one("Transpose", 1, transpose),
    one("Unsqueeze", 1, unsqueeze),
];

fn expand(cx: Cx) -> Result<Value> {
    let (x, sizes) = (cx.input(0)?, cx.input(1)?.sizes()?);
    let shape = broadcast_shape([&x.shape()[..], &sizes]);
    for (size, result) in sizes.iter().rev().zip(shape.iter().rev()) {
        cx.check("a size to broadcast", size, Relation::OneOrEqual, result)?;
    }
    x.expand(&shape)
}

/// A matrix of the axes before `axis` by the rest.
pub(super) fn flatten(x: Value, axis: i64) -> Result<Value> {
    let shape = x.shape();
    let axis = if axis == shape.len() as i64 { shape.len() } else { x.axis(axis)? };
    x.reshape(&[volume(&shape[..axis]), volume(&shape[axis..])])
}

fn reshape(cx: Cx) -> Result<Value> {
    let [x, target] = cx.inputs()?;
    let (from, copies) = (x.shape(), !cx.flag("allowzero", false)?);
    // An entry that is computed stays an expression only where it cannot turn out to be 0 or -1.
    let readable = |(axis, entry): (usize, Option<Dim>)| {
        let (entry, own) = (entry?, from.get(axis));
        let least = i64::from(copies && own.is_some());
        let is_size = entry.bounds().0 >= least.into() || own == Some(&entry);
        match is_size || entry.as_const().is_some() {
            true => Some(entry),
            false => cx.presume_at_least(&entry, least),
        }
    };
    let mut shape = Vec::new();
    let (mut inferred, mut unread) = (None, Vec::new());
    // Copied sizes cancel, so that -1 can be inferred beside a size of 0.
    let (mut total, mut taken) = (from.clone(), Dim::ONE);
    for (axis, entry) in target.partly()?.into_iter().enumerate().map(readable).enumerate() {
        shape.push(Dim::ONE);
        match entry {
            None => unread.push(axis),
            Some(Dim::Const(0)) if copies => {
                let size = total.get_mut(axis).ok_or_else(|| invalid("a size to copy", x))?;
                std::mem::swap(size, &mut shape[axis]);
            }
            Some(Dim::Const(-1)) if inferred.is_none() => inferred = Some(axis),
            Some(size) => (taken, shape[axis]) = (taken * &size, size),
        }
    }
    if !unread.is_empty() {
        let sizes = resolved_in_the_run(x, target, copies)?;
        for axis in unread {
            shape[axis] = sizes.at(0, axis)?.one_size()?;
            taken = taken * &shape[axis];
        }
    }
    if let Some(axis) = inferred {
        shape[axis] = volume(&total).div_floor(&taken);
    }
    x.reshape(&shape)
}

/// The target of a Reshape with its 0 and -1 replaced by sizes.
fn resolved_in_the_run<'a>(x: Value<'a>, target: Value<'a>, copies: bool) -> Result<Value<'a>> {
    let mut sizes = target.indices()?.flatten()?;
    if copies {
        let mut from = x.shape();
        from.resize(x.builder.fixed_size(&sizes.volume())?, Dim::ZERO);
        sizes = sizes.equal(0)?.select(x.builder.vector(&from)?, sizes)?;
    }
    let inferred = sizes.equal(-1)?;
    let taken = inferred.select(1, sizes)?.reduce(Reduction::Product, &[0])?;
    inferred.select(taken.max(1)?.rdiv(x.volume())?, sizes)
}

fn shape(cx: Cx) -> Result<Value> {
    let shape = cx.input(0)?.shape();
    let rank = shape.len() as i64;
    let bound = |axis: i64| (if axis < 0 { axis + rank } else { axis }).clamp(0, rank) as usize;
    let range = bound(cx.int("start", 0)?)..bound(cx.int("end", rank)?);
    cx.vector(shape.get(range).unwrap_or_default())
}

fn squeeze(cx: Cx) -> Result<Value> {
    let x = cx.input(0)?;
    if let Some(axes) = axes_argument(cx, 1, 13)?.filter(|axes| !axes.is_empty()) {
        return x.squeeze(&axes);
    }
    let mut shape = Vec::new();
    for size in x.shape() {
        let distance = (&size - 1).maximum(&(Dim::ONE - &size));
        if or_guess(cx.decided(&distance.minimum(&Dim::ONE)), 1)? != 0 {
            cx.check("the distance from 1 of a size that is kept", distance, Relation::AtLeast, 1)?;
            shape.push(size);
        }
    }
    x.reshape(&shape)
}

fn transpose(cx: Cx) -> Result<Value> {
    let x = cx.input(0)?;
    let permutation: Option<Vec<usize>> = cx.attr("perm")?;
    x.transpose(&permutation.unwrap_or_else(|| (0..x.rank()).rev().collect()))
}

fn unsqueeze(cx: Cx) -> Result<Value> {
    let axes = axes_argument(cx, 1, 13)?.ok_or_else(|| invalid("axes", format_args!("none")))?;
    cx.input(0)?.unsqueeze(&axes)
}
