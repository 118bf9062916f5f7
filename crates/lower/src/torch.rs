//! What spells out ATen's operators where ONNX has nothing for it.

use crate::prelude::*;

pub(crate) const OPERATORS: &[Operator] = &[many("Assert", 1, assert), host("TopK", 1, top_k)];

/// Ends the run unless its input lies within `min` and `max`, or without those, unless it is true.
/// What follows from the inputs' sizes is checked before any kernel runs.
fn assert(cx: Cx) -> Result<Vec<Value>> {
    let (what, found) = (cx.required::<&str>("what")?, cx.input(0)?.one_dim()?);
    let conditions = match [cx.attr::<i64>("min")?, cx.attr("max")?] {
        [None, None] => [(Relation::True, Some(1)); 2],
        [min, max] => [(Relation::AtLeast, min), (Relation::AtMost, max)],
    };
    for (relation, bound) in conditions {
        bound.map_or(Ok(()), |bound| cx.check(what.to_owned(), &found, relation, bound))?;
    }
    Ok(Vec::new())
}

fn top_k(cx: Cx) -> Result<Vec<Type>> {
    cx.accept(&["largest", "sorted", "method"]);
    let (x, k) = (cx.input(0)?, cx.input(1)?.one_size()?);
    let (axis, mut shape) = (x.axis(cx.int("axis", -1)?)?, x.shape());
    cx.check("k", &k, Relation::AtMost, &shape[axis])?;
    shape[axis] = k;
    Ok(vec![Type::new(x.dtype(), shape.clone()), Type::new(DType::I64, shape)])
}
