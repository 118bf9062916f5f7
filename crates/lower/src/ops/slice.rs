//! Taking parts of axes, and adding to them.

use itertools::izip;
use pellucid_tensor::Symbol;

use super::{axes_argument, constants};
use crate::build::or_guess;
use crate::prelude::*;

pub(super) const OPERATORS: &[Operator] = &[
    one("CenterCropPad", 18, center_crop_pad),
    one("Concat", 4, |cx| cx.concat(&cx.variadic(0)?, cx.required::<i64>("axis")?)),
    one("Pad", 2, pad),
    one("Slice", 1, slice),
    many("Split", 2, split),
];

/// The axes given, or else the first `count`; there must be that many.
fn listed_axes(x: Value, axes: Option<Vec<i64>>, count: usize) -> Result<Vec<usize>> {
    let axes = axes.unwrap_or_else(|| (0..count as i64).collect());
    ensure(axes.len() == count, &format!("{count} axes"), &axes)?;
    x.axes(&axes)
}

fn slice(cx: Cx) -> Result<Value> {
    let x = cx.input(0)?;
    let axes = axes_argument(cx, 3, 10)?;
    let (starts, ends) = match cx.opset() < 10 {
        true => (constants(cx.required("starts")?), constants(cx.required("ends")?)),
        false => {
            // Bounds may themselves be slices, whose lengths the data decides.
            let [_, starts, ends] = cx.inputs()?;
            let guess = axes.as_ref().map_or(1, Vec::len);
            let read = |x: Value| {
                x.reshape(&[or_guess(cx.fixed_size(&x.volume()), guess)?.into()])?.dims()
            };
            (read(starts)?, read(ends)?)
        }
    };
    let axes = listed_axes(x, axes, starts.len())?;
    let steps = match cx.optional(4)? {
        Some(steps) if steps.never_negative() => steps.dims()?,
        Some(steps) => constants(&steps.fixed_ints()?),
        None => vec![Dim::ONE; starts.len()],
    };
    let alike = ends.len() == starts.len() && steps.len() == starts.len();
    ensure(alike, "as many starts, ends and steps", [&starts, &ends, &steps])?;
    let mut spans = Vec::new();
    for (axis, start, end, step) in izip!(axes, starts, ends, steps) {
        let (len, longest) = (x.dim(axis)?, Symbol::LARGEST_SIZE);
        let step = step.as_const().map_or(step, |step| step.clamp(-longest, longest).into());
        cx.check("a step's magnitude", step.maximum(&-&step), Relation::AtLeast, 1)?;
        let [start, end] = [start, end].map(|bound| cx.abbreviated(position(bound, &len)));
        spans.push((axis, span(&start?, &end?, step, &len)));
    }
    x.slices(spans)
}

/// A bound counted from the start. It may still lie outside the axis.
fn position(bound: Dim, len: &Dim) -> Dim {
    match bound.as_const() {
        Some(Symbol::LARGEST_SIZE..) => len.clone(),
        Some(bound) if bound <= -Symbol::LARGEST_SIZE => (-1).into(),
        _ => len * (-&bound).maximum(&Dim::ZERO).minimum(&Dim::ONE) + bound,
    }
}

fn span(start: &Dim, end: &Dim, step: Dim, len: &Dim) -> Span {
    if step.bounds().0 < 0 {
        let last = len - 1;
        let start = start.maximum(&Dim::ZERO).minimum(&last);
        let distance = (&start - end.maximum(&(-1).into())).maximum(&Dim::ZERO);
        return Span { start, len: distance.div_ceil(&-&step), step };
    }
    // `min(end, len) - max(start, 0)`, in the form that simplifies most often.
    let end = [end, len].map(|end| (end - start).minimum(end));
    let distance = end[0].minimum(&end[1]).maximum(&Dim::ZERO);
    Span { start: start.maximum(&Dim::ZERO), len: distance.div_ceil(&step), step }
}

fn split(cx: Cx) -> Result<Vec<Value>> {
    let (x, axis) = (cx.input(0)?, cx.int("axis", 0)?);
    let (len, count) = (x.dim(axis)?, cx.node.outputs.len());
    let sizes = match cx.opset() < 13 {
        true => cx.attr("split")?.map(constants),
        false => cx.optional(1)?.map(Value::sizes).transpose()?,
    };
    let sizes = sizes.filter(|sizes| !sizes.is_empty());
    let declared = cx.attr("num_outputs")?.unwrap_or(count);
    let sizes = sizes.unwrap_or_else(|| {
        let mut sizes = vec![len.div_ceil(&count.into()); count];
        if let ([earlier @ .., last], 18..) = (&mut sizes[..], cx.opset()) {
            *last = &len - earlier.iter().sum::<Dim>();
        }
        sizes
    });
    ensure(declared == count, &format!("{declared} outputs"), count)?;
    ensure(sizes.len() == count, "a size for each output", &sizes)?;
    cx.check("the sum of the parts' sizes", sizes.iter().sum::<Dim>(), Relation::Equal, len)?;
    let mut start = Dim::ZERO;
    let parts = sizes.iter().map(|size| {
        let part = x.slice(axis, &start, size);
        start = &start + size;
        part
    });
    parts.collect()
}

fn pad(cx: Cx) -> Result<Value> {
    let mut x = cx.input(0)?;
    let (amounts, fill) = match cx.opset() < 11 {
        true => {
            (constants(cx.required("pads")?), Some(cx.scalar(x.dtype(), cx.float("value", 0.0)?)?))
        }
        false => (cx.input(1)?.dims()?, cx.optional(2)?),
    };
    let axes = cx.optional(3)?.map(Value::fixed_ints).transpose()?;
    let count = axes.as_ref().map_or(x.rank(), Vec::len);
    ensure(amounts.len() == 2 * count, "two amounts for each axis", &amounts)?;
    let mut pads = vec![(Dim::ZERO, Dim::ZERO); x.rank()];
    for (index, axis) in listed_axes(x, axes, count)?.into_iter().enumerate() {
        pads[axis] = (amounts[index].clone(), amounts[count + index].clone());
    }
    match (cx.choice("mode", &["constant", "reflect", "edge", "wrap"])?, fill) {
        ("constant", Some(fill)) if fill.volume() != Dim::ZERO => x.pad(&pads, fill.item()?),
        ("constant", _) => x.pad(&pads, 0),
        (mode, _) => {
            for (axis, (before, after)) in pads.iter().enumerate() {
                x = pad_from_within(x, axis, before, after, mode)?;
            }
            Ok(x)
        }
    }
}

/// Crops by the negative amounts, then pads with elements of what is left.
fn pad_from_within<'a>(
    x: Value<'a>,
    axis: usize,
    before: &Dim,
    after: &Dim,
    mode: &str,
) -> Result<Value<'a>> {
    let total = x.dim(axis)? + before + after;
    let [front, back] = [before, after].map(|amount| (-amount).maximum(&Dim::ZERO));
    let len = x.dim(axis)? - &front - back;
    let x = x.slice(axis, &front, &len)?;
    if total == len {
        return Ok(x);
    }
    let positions = x.builder.iota(total)?.sub(before + front)?;
    let positions = match mode {
        "edge" => positions.clamp(0, len - 1)?,
        "wrap" => positions.rem(len.maximum(&Dim::ONE))?,
        _ => {
            let period = (len * 2 - 2).maximum(&Dim::ONE);
            let phase = positions.abs()?.rem(&period)?;
            phase.min(phase.rsub(period)?)?
        }
    };
    x.gather(axis, positions)
}

fn center_crop_pad(cx: Cx) -> Result<Value> {
    let (x, sizes) = (cx.input(0)?, cx.input(1)?.sizes()?);
    let mut pads = vec![(Dim::ZERO, Dim::ZERO); x.rank()];
    let half = |amount: Dim| amount.maximum(&Dim::ZERO).div_floor(&2.into());
    for (axis, size) in listed_axes(x, cx.attr("axes")?, sizes.len())?.into_iter().zip(sizes) {
        let growth = size - x.dim(axis)?;
        let before = half(growth.clone()) - half(-&growth);
        pads[axis] = (before.clone(), growth - before);
    }
    x.pad(&pads, 0)
}
