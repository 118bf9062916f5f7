//! Reductions, the softmax family and matrix products.

use itertools::Itertools;

use super::shape::flatten;
use super::{as_real, axes_argument, finite, scaled};
use crate::prelude::*;

pub(super) const OPERATORS: &[Operator] = &[
    one("ArgMax", 1, |cx| arg(cx, Reduction::Max)),
    one("ArgMin", 1, |cx| arg(cx, Reduction::Min)),
    one("Gemm", 7, gemm),
    one("GroupedMatMul", 29, grouped_matmul),
    one("Hardmax", 1, |cx| along_axis(cx, hardmax)),
    one("LogSoftmax", 1, |cx| along_axis(cx, |x, axis| x.log_softmax(axis))),
    one("MatMul", 1, |cx| cx.input(0)?.matmul(cx.input(1)?)),
    one("ReduceL1", 1, |cx| reduce(cx, |x, axes| x.abs()?.sum(axes))),
    one("ReduceL2", 1, |cx| reduce(cx, |x, axes| as_real(x, |x| x.mul(x)?.sum(axes)?.sqrt()))),
    one("ReduceLogSum", 1, |cx| reduce(cx, |x, axes| as_real(x, |x| x.sum(axes)?.log()))),
    one("ReduceLogSumExp", 1, |cx| reduce(cx, |x, axes| as_real(x, |x| log_sum_exp(x, axes)))),
    one("ReduceMax", 1, |cx| reduce(cx, |x, axes| x.reduce(Reduction::Max, axes))),
    one("ReduceMean", 1, |cx| reduce(cx, |x, axes| x.mean(axes))),
    one("ReduceMin", 1, |cx| reduce(cx, |x, axes| x.reduce(Reduction::Min, axes))),
    one("ReduceProd", 1, |cx| reduce(cx, product)),
    one("ReduceSum", 1, |cx| reduce(cx, |x, axes| x.sum(axes))),
    one("ReduceSumSquare", 1, |cx| reduce(cx, |x, axes| x.mul(x)?.sum(axes))),
    one("Softmax", 1, |cx| along_axis(cx, |x, axis| x.softmax(axis))),
];

fn reduce<'a>(
    cx: Cx<'a>,
    reduction: impl FnOnce(Value<'a>, &[usize]) -> Result<Value<'a>>,
) -> Result<Value<'a>> {
    let x = cx.input(0)?;
    let since = if cx.node.op == "ReduceSum" { 13 } else { 18 };
    let listed = axes_argument(cx, 1, since)?.unwrap_or_default();
    let axes: Vec<_> = match !cx.flag("noop_with_empty_axes", false)? && listed.is_empty() {
        true => (0..x.rank()).collect(),
        false => {
            listed.into_iter().map(|axis| x.axis(axis)).process_results(|x| x.unique().collect())?
        }
    };
    keep_dims(cx, x.widened(|x| reduction(x, &axes))?, &axes)
}

fn keep_dims<'a>(cx: Cx<'a>, reduced: Value<'a>, axes: &[usize]) -> Result<Value<'a>> {
    if cx.flag("keepdims", true)? { Ok(reduced) } else { reduced.squeeze(axes) }
}

/// Each factor adds its rounding error in any order, so floats are multiplied in f64.
fn product<'a>(x: Value<'a>, axes: &[usize]) -> Result<Value<'a>> {
    let wide = if x.dtype().is_float() { x.cast(DType::F64)? } else { x };
    wide.reduce(Reduction::Product, axes)?.cast(x.dtype())
}

fn log_sum_exp<'a>(x: Value<'a>, axes: &[usize]) -> Result<Value<'a>> {
    let peak = x.reduce(Reduction::Max, axes)?;
    let shift = finite(peak)?.select(peak, 0)?;
    x.sub(shift)?.exp()?.sum(axes)?.log()?.add(shift)
}

fn arg(cx: Cx, extreme: Reduction) -> Result<Value> {
    let x = cx.input(0)?;
    let axis = x.axis(cx.int("axis", 0)?)?;
    cx.check("the length of the axis to search", x.dim(axis)?, Relation::AtLeast, 1)?;
    keep_dims(cx, x.widen()?.arg(extreme, axis, cx.flag("select_last_index", false)?)?, &[axis])
}

/// Before opset 13, these operators take all the axes from `axis` on as one.
fn along_axis<'a>(
    cx: Cx<'a>,
    function: impl FnOnce(Value<'a>, usize) -> Result<Value<'a>>,
) -> Result<Value<'a>> {
    let (x, flattens) = (cx.input(0)?, cx.opset() < 13);
    let axis = x.axis(cx.int("axis", if flattens { 1 } else { -1 })?)?;
    match flattens && axis + 1 < x.rank() {
        true => function(flatten(x, axis as i64)?, 1)?.reshape(&x.shape()),
        false => function(x, axis),
    }
}

fn hardmax(x: Value, axis: usize) -> Result<Value> {
    let positions = x.builder.iota_along(x.dim(axis)?, axis, x.rank())?;
    x.widen()?.arg(Reduction::Max, axis, false)?.equal(positions)?.cast(x.dtype())
}

fn gemm(cx: Cx) -> Result<Value> {
    let [mut a, mut b] = cx.inputs()?;
    let ranks = b.rank() == 2 && (a.rank() == 2 || cx.opset() >= 29);
    ensure(ranks && a.dtype() == b.dtype(), "matrices of one dtype", [a, b])?;
    if cx.flag("transA", false)? && a.rank() > 1 {
        a = a.t()?;
    }
    if cx.flag("transB", false)? {
        b = b.t()?;
    }
    let (alpha, beta) = (cx.float("alpha", 1.0)?, cx.float("beta", 1.0)?);
    // Integers are scaled by fractions before they are added, and rounded only then.
    let fractional = a.dtype().is_integer() && (alpha.fract() != 0.0 || beta.fract() != 0.0);
    let term = |x, factor: f32| match Value::dtype(x).is_integer() && factor != 1.0 {
        _ if fractional => scaled(x.cast(DType::F64)?, factor),
        true => x.mul(factor as i64),
        false => scaled(x, factor),
    };
    let mut y = term(a.widen()?.matmul(b.widen()?)?, alpha)?;
    if let Some(c) = cx.optional(2)?.filter(|_| beta != 0.0) {
        y = y.add(term(c.widen()?, beta)?.broadcastable(&y.shape())?)?;
    }
    y.cast(a.dtype())
}

/// Multiplies by every group and then picks, which takes far less memory than picking weights.
fn grouped_matmul(cx: Cx) -> Result<Value> {
    let [x, weights, groups] = cx.inputs()?;
    let weights = if cx.flag("transB", false)? { weights.t()? } else { weights };
    let ([rows, _], [count, _, width]) = (x.shape_n()?, weights.shape_n()?);
    let mut products = x.widen()?.matmul(weights.widen()?)?;
    if let Some(bias) = cx.optional(3)? {
        products =
            products.add(bias.widen()?.conform(&[count.clone(), width])?.unsqueeze(&[1])?)?;
    }
    let groups = groups.indices()?.conform(&[rows.clone(), groups.dim(1)?])?.wrap_index(count)?;
    let picked = groups.mul(&rows)?.add(cx.iota_along(rows, 0, 2)?)?;
    products.merge_axes(0..2)?.gather(0, picked)?.cast(x.dtype())
}
