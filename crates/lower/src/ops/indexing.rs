//! Gathering and scattering by indices that are data.

use super::elementwise::floored_remainder;
use crate::prelude::*;

pub(super) const OPERATORS: &[Operator] = &[
    one("Gather", 1, |cx| cx.input(0)?.gather(cx.int("axis", 0)?, cx.input(1)?)),
    one("GatherElements", 11, |cx| cx.input(0)?.gather_elements(cx.int("axis", 0)?, cx.input(1)?)),
    one("GatherND", 11, gather_nd),
    one("Scatter", 9, scatter_elements),
    one("ScatterElements", 11, scatter_elements),
    one("ScatterND", 11, scatter_nd),
    one("TensorScatter", 24, tensor_scatter),
];

/// The data with the batch axes and those that `indices` address as one, and positions along it.
fn rows<'a>(x: Value<'a>, indices: Value<'a>, batch: usize) -> Result<(Value<'a>, Value<'a>)> {
    let (builder, shape, rank) = (x.builder, x.shape(), indices.rank());
    let addressed = batch + builder.fixed_size(&indices.dim(-1)?)?;
    let fits = batch < rank && addressed <= shape.len();
    ensure(fits, "indices that address axes of the data", [x, indices])?;
    let (indices, mut rows) = (indices.indices()?, None);
    for (axis, len) in shape[..addressed].iter().enumerate() {
        let position = if axis < batch {
            builder.check(
                "a batch size of the indices",
                indices.dim(axis)?,
                Relation::Equal,
                len,
            )?;
            builder.iota_along(indices.dim(axis)?, axis, rank - 1)?
        } else {
            indices.at(-1, axis - batch)?.wrap_index(len)?
        };
        rows = Some(rows.map_or(Ok(position), |rows: Value<'a>| rows.mul(len)?.add(position))?);
    }
    let rows = rows.map_or_else(|| builder.scalar(DType::I64, 0), Ok)?;
    Ok((x.merge_axes(0..addressed)?, rows.expand(&indices.shape()[..rank - 1])?))
}

fn gather_nd(cx: Cx) -> Result<Value> {
    let (x, rows) = rows(cx.input(0)?, cx.input(1)?, cx.attr("batch_dims")?.unwrap_or(0))?;
    x.gather(0, rows)
}

fn scatter_nd(cx: Cx) -> Result<Value> {
    let [x, indices, updates] = cx.inputs()?;
    let (table, rows) = rows(x, indices, 0)?;
    scatter(cx, table, rows, updates)?.reshape(&x.shape())
}

fn scatter_elements(cx: Cx) -> Result<Value> {
    let [x, indices, updates] = cx.inputs()?;
    let offsets = x.element_offsets(x.axis(cx.int("axis", 0)?)?, indices)?;
    scatter(cx, x.flatten()?, offsets, updates)?.reshape(&x.shape())
}

fn scatter<'a>(cx: Cx<'a>, x: Value<'a>, rows: Value<'a>, new: Value<'a>) -> Result<Value<'a>> {
    let reduction = cx.choice("reduction", &["none", "add", "mul", "max", "min", "mean"])?;
    let reduction = match (reduction, x.dtype()) {
        ("none", _) => None,
        ("max", _) | ("add", DType::Bool) => Some(Reduction::Max),
        ("min", _) | ("mul", DType::Bool) => Some(Reduction::Min),
        ("add", _) => Some(Reduction::Sum),
        ("mul", _) => Some(Reduction::Product),
        _ => return scatter_mean(x, rows, new),
    };
    x.scatter(rows, new, reduction)
}

/// The mean of each element and its updates. Integers round down.
fn scatter_mean<'a>(x: Value<'a>, rows: Value<'a>, new: Value<'a>) -> Result<Value<'a>> {
    ensure(x.dtype() == new.dtype() && x.dtype() != DType::Bool, "numbers of one dtype", [x, new])?;
    let wide = match x.dtype() {
        dtype if dtype.is_float() => DType::F64,
        dtype if dtype.is_signed_integer() => DType::I64,
        _ => DType::U64,
    };
    let sum = |x: Value<'a>, new| x.scatter(rows, new, Some(Reduction::Sum));
    let ones = |shape: &[Dim]| x.builder.full(wide, shape, 1);
    let counts = sum(ones(&[x.dim(0)?])?, ones(&rows.shape())?)?.along(0, x.rank())?;
    let (own, new) = (x.cast(wide)?, new.cast(wide)?);
    if wide.is_float() {
        return sum(own, new)?.div(counts)?.cast(x.dtype());
    }
    // Quotients and remainders are summed apart, so that nothing overflows.
    let new = new.conform(&[&rows.shape(), &x.shape()[1..]].concat())?;
    let shares = counts.gather(0, rows)?;
    let rest = sum(own.rem(counts)?, new.rem(shares)?)?;
    let carry = rest.sub(floored_remainder(rest, counts)?)?.div(counts)?;
    sum(own.div(counts)?, new.div(shares)?)?.add(carry)?.cast(x.dtype())
}

fn tensor_scatter(cx: Cx) -> Result<Value> {
    let [cache, update] = cx.inputs()?;
    let (axis, mut shape) = (cache.axis(cx.int("axis", -2)?)?, cache.shape());
    ensure(axis > 0, "an axis after the batch", axis)?;
    let (room, len) = (cache.dim(axis)?, update.dim(axis)?);
    cx.check("the update's length", &len, Relation::AtMost, &room)?;
    shape[axis] = len.clone();
    let mut slots = cx.iota(len)?;
    if let Some(first) = cx.optional(2)? {
        slots = first.indices()?.conform(&shape[..1])?.along(0, axis + 1)?.add(slots)?;
    }
    if cx.choice("mode", &["linear", "circular"])? == "circular" {
        slots = slots.rem(room.maximum(&Dim::ONE))?;
    }
    let prefixes =
        cx.iota(volume(&shape[..axis]))?.reshape(&[&shape[..axis], &[Dim::ONE]].concat())?;
    let rows = prefixes.mul(&room)?.add(slots.wrap_index(room)?)?;
    let table = cache.merge_axes(0..axis + 1)?;
    table.scatter(rows, update.conform(&shape)?, None)?.reshape(&cache.shape())
}
