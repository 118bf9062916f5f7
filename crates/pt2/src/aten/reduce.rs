//! Reductions, scans and differences.

use super::prelude::*;

/// These compute in the dtype of their argument.
pub(super) const EXACT: Table = &[
    ("amax", |c| reduce(c, "ReduceMax", c.x()?)),
    ("amin", |c| reduce(c, "ReduceMin", c.x()?)),
    ("aminmax", |c| c.all([reduce(c, "ReduceMin", c.x()?)?, reduce(c, "ReduceMax", c.x()?)?])),
    ("any", |c| truth(c, "ReduceMax")),
    ("all", |c| truth(c, "ReduceMin")),
    ("count_nonzero", |c| reduce(c, "ReduceSum", c.input()?.ne(0).long())),
    ("max", |c| extreme(c, "Max")),
    ("min", |c| extreme(c, "Min")),
    ("argmax", |c| position(c, "ArgMax")),
    ("argmin", |c| position(c, "ArgMin")),
    ("cummax", |c| running_extreme(c, Value::ge)),
    ("cummin", |c| running_extreme(c, Value::le)),
    ("diff", difference),
];

pub(super) const RULES: Table = &[
    ("sum", |c| reduce(c, "ReduceSum", summand(c)?)),
    ("mean", |c| reduce(c, "ReduceMean", summand(c)?)),
    ("prod", |c| reduce(c, "ReduceProd", summand(c)?)),
    ("nansum", |c| reduce(c, "ReduceSum", without_nan(c)?)),
    ("nanmean", |c| {
        Ok(reduce(c, "ReduceSum", without_nan(c)?)?
            / reduce(c, "ReduceSum", (!c.input()?.is_nan()).long())?)
    }),
    ("sum_to_size", |c| {
        let (x, shape) = (c.x()?, c.shape("size")?);
        let leading = x.rank.saturating_sub(shape.len());
        let axes =
            x.all_axes().into_iter().filter(|&axis| axis < leading || shape[axis - leading].is(1));
        Ok(x.sum(&Vec::from_iter(axes), true).reshape(&shape))
    }),
    ("trace", |c| Ok(c.x()?.diagonal(0, 0, 1).sum(&[0], false))),
    ("logsumexp", |c| reduce(c, "ReduceLogSumExp", c.x()?)),
    ("var", |c| Ok(moments(c)?[0])),
    ("std", |c| Ok(moments(c)?[0].sqrt())),
    ("var_mean", |c| c.all(moments(c)?)),
    ("std_mean", |c| moments(c).and_then(|[variance, mean]| c.all([variance.sqrt(), mean]))),
    ("linalg_vector_norm norm frobenius_norm", |c| norm(c, c.float(c.either("p", "ord"), 2.0)?)),
    ("linalg_norm linalg_matrix_norm", matrix_norm),
    ("dist", |c| {
        let apart = c.x()? - c.get("other")?;
        Ok(vector_norm(apart, c.float("p", 2.0)?, &apart.all_axes(), false))
    }),
    ("renorm", |c| {
        let (x, most) = (c.x()?, c.float("maxnorm", 1.0)?);
        let norms = vector_norm(x, c.float("p", 2.0)?, &x.axes_but(&[c.axis("dim", 0)?]), true);
        Ok(x.unless(norms.gt(most), x * (most / (norms + 1e-7))))
    }),
    ("cumsum", |c| Ok(summand(c)?.at_least(1).cumsum(c.axis("dim", 0)?))),
    ("cumprod", |c| {
        Ok(summand(c)?.at_least(1).op("CumProd", &[c.int(c.axis("dim", 0)? as i64)], &[]))
    }),
    ("logcumsumexp", |c| along(c, "LogCumSumExp")),
    ("softmax _softmax", |c| along(c, "Softmax")),
    ("log_softmax _log_softmax", |c| along(c, "LogSoftmax")),
    ("_safe_softmax", |c| {
        let masked = c.x()?.at_least(1).amax(&[c.axis("dim", 0)?], true).eq(f64::NEG_INFINITY);
        Ok(along(c, "Softmax")?.unless(masked, 0))
    }),
    ("trapezoid", |c| trapezoids(c).map(|(areas, axis)| areas.sum(&[axis], false))),
    ("cumulative_trapezoid", |c| trapezoids(c).map(|(areas, axis)| areas.cumsum(axis))),
    ("gradient", gradient),
];

/// A `dtype` argument converts the elements before they are combined.
fn summand(c: Call) -> Result<Value> {
    Ok(c.get_as("self", c.result_dtype())?.cast(c.dtype))
}

fn without_nan(c: Call) -> Result<Value> {
    Ok(summand(c)?.unless(c.input()?.is_nan(), 0))
}

/// No `dim`, or an empty list, means all axes.
fn axes(c: Call) -> Result<Vec<usize>> {
    let (axes, x) = (c.axis_list("dim")?, c.input()?);
    Ok(if axes.is_empty() || x.rank == 0 { x.all_axes() } else { axes })
}

fn reduce<'a>(c: Call<'a>, op: &str, x: Value<'a>) -> Result<Value<'a>> {
    Ok(x.reduce(op, &axes(c)?, c.flag("keepdim", false)?))
}

/// Gives results whose reduced axis is still there, with it or without as `keepdim` says.
pub(super) fn kept<'a>(c: Call<'a>, axis: usize, results: [Value<'a>; 2]) -> Result<Value<'a>> {
    let keep = c.flag("keepdim", false)?;
    c.all(results.map(|result| if keep { result } else { result.squeeze(&[axis]) }))
}

fn along<'a>(c: Call<'a>, op: &str) -> Result<Value<'a>> {
    Ok(summand(c)?.at_least(1).along(op, &[], c.axis("dim", 0)?))
}

fn truth<'a>(c: Call<'a>, op: &str) -> Result<Value<'a>> {
    let x = c.get_as("self", DType::Bool)?;
    let reduced = reduce(c, op, x)?;
    // Here an empty list means no axis.
    Ok(if c.arg("dim").is_some_and(|dims| dims.items().is_empty()) { x } else { reduced })
}

fn extreme<'a>(c: Call<'a>, op: &str) -> Result<Value<'a>> {
    if c.has("other") {
        return Ok(c.x()?.binary(op, c.get("other")?));
    }
    let values = reduce(c, &format!("Reduce{op}"), c.x()?)?;
    if c.wants(1) { c.all([values, position(c, &format!("Arg{op}"))?]) } else { Ok(values) }
}

fn position<'a>(c: Call<'a>, op: &str) -> Result<Value<'a>> {
    let (x, keep) = (c.input()?, c.flag("keepdim", false)?);
    if !c.has("dim") {
        return Ok(x.flatten().find(op, 0).reshape(&vec![Int::Fixed(1); c.result_rank()]));
    }
    let axis = c.axis("dim", 0)?;
    let found = x.at_least(1).find(op, axis);
    Ok(if keep { found } else { found.squeeze(&[axis]) })
}

/// Each element takes the better of itself and the one a doubling distance before. The later of
/// two equal ones wins, and NaN beats every number.
fn running_extreme<'a>(
    c: Call<'a>,
    holds_up: fn(Value<'a>, Value<'a>) -> Value<'a>,
) -> Result<Value<'a>> {
    let (x, axis) = (c.x()?.at_least(1), c.axis("dim", 0)?);
    let (length, start) = (x.size(axis), [x, x.positions(axis).expand_like(x), c.int(1)]);
    let [values, indices, _] = c.repeat(start, |[values, indices, distance]| {
        let earlier = (c.iota(length) - distance).max(0);
        let rivals = values.gather(axis, earlier);
        let stays = values.is_nan() | holds_up(values, rivals);
        let indices = stays.choose(indices, indices.gather(axis, earlier));
        ((distance * 2).lt(length), [stays.choose(values, rivals), indices, distance * 2])
    });
    c.all([values, indices])
}

/// The variance and the mean.
fn moments(c: Call) -> Result<[Value; 2]> {
    let (x, axes) = (c.x()?, axes(c)?);
    let correction = c.float("correction", c.flag("unbiased", true)?.into())?;
    let squares = reduce(c, "ReduceSum", (x - x.mean(&axes, true)).square())?;
    Ok([squares / (x.like(x.count(axes)) - correction).max(0), reduce(c, "ReduceMean", x)?])
}

pub(super) fn vector_norm<'a>(x: Value<'a>, order: f64, axes: &[usize], keep: bool) -> Value<'a> {
    match order {
        0.0 => x.ne(0).cast(x.dtype).sum(axes, keep),
        _ if axes.is_empty() => x.abs(),
        1.0 => x.abs().sum(axes, keep),
        2.0 => x.reduce("ReduceL2", axes, keep),
        f64::INFINITY => x.abs().amax(axes, keep).max(0),
        f64::NEG_INFINITY => x.abs().amin(axes, keep),
        _ => x.abs().pow(order).sum(axes, keep).pow(order.recip()),
    }
}

fn norm(c: Call, order: f64) -> Result<Value> {
    Ok(vector_norm(c.x()?, order, &axes(c)?, c.flag("keepdim", false)?))
}

/// `linalg.norm` takes two axes as a matrix, where it is given an order.
fn matrix_norm(c: Call) -> Result<Value> {
    let (x, keep) = (c.x()?, c.flag("keepdim", false)?);
    let axes = match c.name {
        "linalg_matrix_norm" if !c.has("dim") => vec![axis(-2, x.rank)?, x.last_axis()],
        _ => axes(c)?,
    };
    let (rows, columns, order) = match (&axes[..], c.arg("ord")) {
        (_, None | Some(Arg::Text("fro"))) => return Ok(vector_norm(x, 2.0, &axes, keep)),
        (&[rows, columns], Some(order)) => (rows, columns, order.float().unwrap_or(2.0)),
        _ => return norm(c, c.float("ord", 2.0)?),
    };
    let (summed, compared) = match order.abs() {
        1.0 => (rows, columns),
        f64::INFINITY => (columns, rows),
        _ => return Err(unsupported!("the norm takes a singular value decomposition")),
    };
    let op = if order > 0.0 { "ReduceMax" } else { "ReduceMin" };
    let found = x.abs().sum(&[summed], true).reduce(op, &[compared], true);
    Ok(if keep { found } else { found.squeeze(&axes) })
}

/// Each element but the last, and each but the first.
fn neighbours(x: Value, axis: usize) -> [Value; 2] {
    [x.slice(axis, 0, -1), x.slice(axis, 1, END)]
}

fn difference(c: Call) -> Result<Value> {
    let (axis, times) = (c.axis("dim", -1)?, c.fixed("n", 1)?);
    c.charge(times.saturating_mul(4).try_into().unwrap_or(usize::MAX))?;
    let parts = [c.optional("prepend")?, Some(c.x()?), c.optional("append")?];
    let whole = c.concat(&Vec::from_iter(parts.into_iter().flatten()), axis);
    let differences = (0..times).fold(whole, |x, _| {
        let [earlier, later] = neighbours(x, axis);
        if x.dtype == DType::Bool { later ^ earlier } else { later - earlier }
    });
    if times == 0 { c.x() } else { Ok(differences) }
}

/// The areas between neighbours, and their axis.
fn trapezoids(c: Call) -> Result<(Value, usize)> {
    let (y, axis) = (c.x()?, c.axis("dim", -1)?);
    let widths = match c.optional("x")? {
        None => c.get_or("dx", 1.0)?,
        Some(x) => {
            let x = if x.rank == 1 { x.lying_along(axis, y.rank) } else { x.at_least(y.rank) };
            let [earlier, later] = neighbours(x, axis);
            later - earlier
        }
    };
    let [earlier, later] = neighbours(y, axis);
    Ok(((earlier + later) * widths / 2, axis))
}

/// The slope of the parabola through each element and its neighbours. At the ends it is that of
/// the nearest line, or with `edge_order=2` of the nearest parabola.
fn gradient(c: Call) -> Result<Value> {
    let (y, spacings, order) = (c.x()?, c.get_all("spacing")?, c.fixed("edge_order", 1)?);
    let axes = if c.has("dim") { c.axis_list("dim")? } else { y.all_axes() };
    c.all(axes.into_iter().enumerate().map(|(index, axis)| {
        let spacing =
            spacings.get(index).or(spacings.first()).copied().unwrap_or_else(|| c.real(1.0));
        let widths = match spacing.rank {
            0 => spacing.expand(&[y.size(axis) - 1]),
            _ => spacing.slice(0, 1, END) - spacing.slice(0, 0, -1),
        };
        let (widths, [earlier, later]) = (widths.lying_along(axis, y.rank), neighbours(y, axis));
        let (widths, slopes) = (widths.at_least(y.rank), (later - earlier) / widths);
        let ([left, right], [before, after]) = (neighbours(widths, axis), neighbours(slopes, axis));
        let bend = (after - before) / (left + right);
        let [first, last] = [(0, 1, -1.0), (-1, END, 1.0)].map(|(start, end, side)| {
            let [slope, bend, width] =
                [slopes, bend, widths].map(|each| each.slice(axis, start, end));
            if order == 2 { slope + bend * width * side } else { slope }
        });
        c.concat(&[first, before + bend * left, last], axis)
    }))
}
