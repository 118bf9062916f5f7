//! Operators that make tensors, or replace all of one's elements.

use super::prelude::*;

pub(super) const RULES: Table = &[
    // Whatever `empty` holds may be zeros.
    ("zeros new_zeros empty new_empty", |c| filled(c, c.real(0.0))),
    ("empty_strided empty_permuted", |c| {
        c.ignore(&["stride", "physical_layout"]);
        filled(c, c.real(0.0))
    }),
    ("ones new_ones", |c| filled(c, c.real(1.0))),
    ("full new_full", |c| filled(c, c.get("fill_value")?)),
    ("zeros_like empty_like zero", |c| like(c, c.real(0.0))),
    ("ones_like", |c| like(c, c.real(1.0))),
    ("full_like", |c| like(c, c.get("fill_value")?)),
    ("fill", |c| like(c, c.get("value")?)),
    ("copy", |c| like(c, c.get("src")?)),
    ("scalar_tensor", |c| c.x()),
    ("arange", arange),
    ("linspace", linspace),
    ("eye", |c| {
        let (rows, columns) = (c.iota(c.int("n")?), c.iota(c.int(c.either("m", "n"))?));
        Ok(c.cast(c.op("Equal", [c.unsqueeze(rows, &[1]), columns]), DType::Bool, c.dtype))
    }),
    ("one_hot", |c| {
        let (x, classes) = (c.input()?, c.int("num_classes")?);
        if classes == Int::Fixed(-1) {
            return Err(unsupported!("the number of classes depends on the data"));
        }
        let hot = c.op("Equal", [c.unsqueeze(x.id, &[x.rank()]), c.iota(classes)]);
        Ok(c.cast(hot, DType::Bool, c.dtype))
    }),
];

fn filled(c: &Call, value: ValueId) -> Result<ValueId> {
    // The `new_` forms take only a dtype from it.
    c.ignore(&["self"]);
    Ok(c.expand(value, &c.shape("size")?))
}

fn like(c: &Call, value: ValueId) -> Result<ValueId> {
    Ok(c.expand(value, &c.sizes(c.input()?)))
}

fn arange(c: &Call) -> Result<ValueId> {
    let fractional = |name| match c.arg(name) {
        Some(Arg::Value(x)) => x.dtype.is_float(),
        other => matches!(other, Some(Arg::Float(_))),
    };
    let dtype = if ["start", "end", "step"].map(fractional).contains(&true) {
        DType::F64
    } else {
        DType::I64
    };
    let get = |name, default| match c.has(name) {
        true => c.get_as(name, dtype),
        false => Ok(c.number(default, dtype)),
    };
    let range = c.op("Range", [get("start", 0.0)?, c.get_as("end", dtype)?, get("step", 1.0)?]);
    Ok(c.cast(range, dtype, c.dtype))
}

fn linspace(c: &Call) -> Result<ValueId> {
    let wide = |x| c.cast(x, DType::I64, DType::F64);
    let (start, end, steps) =
        (c.get_as("start", DType::F64)?, c.get_as("end", DType::F64)?, c.int("steps")?);
    let gaps = c.op("Max", [c.scalar(c.arithmetic("Sub", steps, 1)), c.scalar(1)]);
    let distance = c.op("Mul", [wide(c.iota(steps)), c.op("Sub", [end, start])]);
    Ok(c.cast(c.op("Add", [start, c.op("Div", [distance, wide(gaps)])]), DType::F64, c.dtype))
}
