//! Reductions, scans and sorting.

use super::prelude::*;

pub(super) const RULES: Table = &[
    ("sum", |c| reduce(c, "ReduceSum", c.x()?)),
    ("mean", |c| reduce(c, "ReduceMean", c.x()?)),
    ("prod", |c| reduce(c, "ReduceProd", c.x()?)),
    ("amax", |c| reduce(c, "ReduceMax", c.x()?)),
    ("amin", |c| reduce(c, "ReduceMin", c.x()?)),
    ("logsumexp", |c| reduce(c, "ReduceLogSumExp", c.x()?)),
    ("any", |c| truth(c, "ReduceMax")),
    ("all", |c| truth(c, "ReduceMin")),
    ("max", |c| extreme(c, "Max")),
    ("min", |c| extreme(c, "Min")),
    ("argmax", |c| position(c, "ArgMax")),
    ("argmin", |c| position(c, "ArgMin")),
    ("var", |c| Ok(variance(c)?.0)),
    ("std", |c| Ok(c.op("Sqrt", [variance(c)?.0]))),
    ("var_mean", |c| c.all(<[_; 2]>::from(variance(c)?))),
    ("linalg_vector_norm norm", norm),
    ("cumsum", |c| Ok(c.op("CumSum", [c.x()?, c.scalar(c.axis("dim", 0)? as i64)]))),
    ("diff", difference),
    ("softmax _softmax", |c| Ok(c.along("Softmax", [c.x()?], c.axis("dim", 0)?))),
    ("log_softmax _log_softmax", |c| Ok(c.along("LogSoftmax", [c.x()?], c.axis("dim", 0)?))),
    ("_safe_softmax", |c| {
        let (x, axis) = (c.x()?, c.axis("dim", 0)?);
        let masked =
            c.op("Equal", [c.reduce("ReduceMax", x, &[axis], true), c.real(f64::NEG_INFINITY)]);
        Ok(c.op("Where", [masked, c.real(0.0), c.along("Softmax", [x], axis)]))
    }),
    ("topk", |c| c.all(top(c, c.int("k")?, c.flag("largest", true)?)?)),
    ("sort", |c| c.all(sort(c)?)),
    ("torchvision.nms.default", |c| {
        let boxes = c.unsqueeze(c.get_as("self", DType::F32)?, &[0]);
        let scores = c.unsqueeze(c.get_as("scores", DType::F32)?, &[0, 1]);
        let overlap = c.get_as("iou_threshold", DType::F32)?;
        Ok(c.select(c.op("NonMaxSuppression", [boxes, scores, c.scalar(i64::MAX), overlap]), 1, 2))
    }),
    ("argsort", |c| Ok(sort(c)?[1])),
];

/// No `dim`, or an empty list, means all axes.
fn axes(c: &Call) -> Result<Vec<usize>> {
    let (axes, rank) = (c.axis_list("dim")?, c.input()?.rank());
    Ok(if axes.is_empty() || rank == 0 { Vec::from_iter(0..rank) } else { axes })
}

fn reduce(c: &Call, op: &str, x: ValueId) -> Result<ValueId> {
    Ok(c.reduce(op, x, &axes(c)?, c.flag("keepdim", false)?))
}

fn truth(c: &Call, op: &str) -> Result<ValueId> {
    let x = c.get_as("self", DType::Bool)?;
    let reduced = reduce(c, op, x)?;
    // Here an empty list means no axis.
    let none = c.arg("dim").is_some_and(|dims| dims.items().is_empty());
    Ok(c.cast(if none { x } else { reduced }, DType::Bool, c.dtype))
}

fn extreme(c: &Call, op: &str) -> Result<ValueId> {
    if c.has("other") {
        return Ok(c.op(op, [c.x()?, c.get("other")?]));
    }
    let values = reduce(c, &format!("Reduce{op}"), c.x()?)?;
    if c.wants(1) { c.all([values, position(c, &format!("Arg{op}"))?]) } else { Ok(values) }
}

fn position(c: &Call, op: &str) -> Result<ValueId> {
    let (input, keep) = (c.input()?, c.flag("keepdim", false)?);
    let x = c.get_as("self", input.dtype.max(DType::U8))?;
    if c.has("dim") && input.rank() > 0 {
        let with = [("axis", (c.axis("dim", 0)? as i64).into()), ("keepdims", keep.into())];
        return Ok(c.op_with(op, [x], &with));
    }
    Ok(c.reshape(c.op(op, [c.flatten(x)]), &vec![Int::Fixed(1); c.result_rank()]))
}

/// The variance and the mean.
fn variance(c: &Call) -> Result<(ValueId, ValueId)> {
    let wide = c.dtype.max(DType::F32);
    let (input, x, axes) = (c.input()?, c.get_as("self", wide)?, axes(c)?);
    let correction = c.float("correction", c.flag("unbiased", true)?.into())?;
    let centred = c.op("Sub", [x, c.reduce("ReduceMean", x, &axes, true)]);
    let squares = reduce(c, "ReduceSum", c.op("Mul", [centred; 2]))?;
    let count = c.product(&Vec::from_iter(axes.iter().map(|&axis| c.size(input, axis))));
    let count =
        c.op("Sub", [c.cast(c.scalar(count), DType::I64, wide), c.number(correction, wide)]);
    let variance = c.op("Div", [squares, c.op("Relu", [count])]);
    Ok((c.cast(variance, wide, c.dtype), c.cast(reduce(c, "ReduceMean", x)?, wide, c.dtype)))
}

fn norm(c: &Call) -> Result<ValueId> {
    let order = c.float(c.either("p", "ord"), 2.0)?;
    let x = c.x()?;
    let magnitude = || c.op("Abs", [x]);
    match order {
        2.0 if c.input()?.rank() > 0 => reduce(c, "ReduceL2", x),
        1.0 => reduce(c, "ReduceSum", magnitude()),
        0.0 => reduce(c, "ReduceSum", c.cast(c.get_as("self", DType::Bool)?, DType::Bool, c.dtype)),
        f64::INFINITY => reduce(c, "ReduceMax", magnitude()),
        f64::NEG_INFINITY => reduce(c, "ReduceMin", magnitude()),
        _ => {
            let sum = reduce(c, "ReduceSum", c.op("Pow", [magnitude(), c.real(order)]))?;
            Ok(c.op("Pow", [sum, c.real(order.recip())]))
        }
    }
}

fn difference(c: &Call) -> Result<ValueId> {
    let (axis, times) = (c.axis("dim", -1)?, c.fixed("n", 1)?);
    c.charge(times.try_into().unwrap_or(usize::MAX))?;
    let mut parts = vec![c.optional("prepend")?, c.x()?, c.optional("append")?];
    parts.retain(|&part| part != OMITTED);
    let op = if c.dtype == DType::Bool { "Xor" } else { "Sub" };
    let step = |x, _| c.op(op, [c.slice(x, axis, 1, i64::MAX), c.slice(x, axis, 0, -1)]);
    if times == 0 { c.x() } else { Ok((0..times).fold(c.concat(&parts, axis), step)) }
}

fn top(c: &Call, count: Int, largest: bool) -> Result<[ValueId; 2]> {
    let with = [("axis", (c.axis("dim", -1)? as i64).into()), ("largest", largest.into())];
    Ok(c.outputs("TopK", [c.input()?.id, c.list(&[count])], &with))
}

fn sort(c: &Call) -> Result<[ValueId; 2]> {
    top(c, c.size(c.input()?, c.axis("dim", -1)?), c.flag("descending", false)?)
}
