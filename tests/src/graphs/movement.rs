//! Recipes that move elements, and for arithmetic on shapes.

use pellucid::DType;

use super::case::{Id, Setting};
use super::draw::{Draw, Recipe, step};
use crate::dice::filled;

pub const RECIPES: &[Recipe] = &[
    transpose,
    transpose,
    transpose,
    reshape,
    reshape,
    reshape_like,
    unit_axes,
    slice,
    slice,
    expand,
    concat,
    concat,
    split,
    pad,
    gather,
    gather,
    elements,
    by_coordinates,
    tile,
    from_shape,
    host,
];

pub fn transpose(d: &mut Draw, x: Id) -> Option<Id> {
    let order = d.dice.permutation(d.tensor(x).shape().len().max(1));
    step!(d, "Transpose"(x) perm = order.iter().map(|&axis| axis as i64).collect::<Vec<_>>())
}

/// Splits an axis in two, or merges two.
fn reshape(d: &mut Draw, x: Id) -> Option<Id> {
    let (_, shape) = d.type_of(x);
    let axis = d.dice.index(shape.len())?;
    let mut target: Vec<_> = shape.iter().map(|&size| size as i64).collect();
    if d.dice.chance(0.7) {
        target[..axis].fill(0);
    }
    if axis + 1 < shape.len() && d.dice.flag() {
        target.splice(axis..axis + 2, [-1]);
    } else {
        let factors: Vec<_> = (1..=8).filter(|factor| shape[axis] % factor == 0).collect();
        let factor = d.dice.pick(&factors) as i64;
        target.splice(axis..=axis, if d.dice.flag() { [factor, -1] } else { [-1, factor] });
    }
    step!(d, "Reshape"(x, d.ints(target)))
}

/// Permutes the sizes alone, by way of `Shape`.
fn reshape_like(d: &mut Draw, x: Id) -> Option<Id> {
    let order = d.dice.permutation(d.tensor(x).shape().len());
    let mut target = step!(d, "Gather"(step!(d, "Shape"(x))?, d.sizes(&order)))?;
    // One entry turns out to be 0 or -1.
    if d.dice.chance(0.3) {
        let (axis, mut less) = (d.dice.index(order.len())?, vec![0; order.len()]);
        less[axis] = d.tensor(x).shape()[order[axis]] + d.dice.range(0..=1);
        target = step!(d, "Sub"(target, d.sizes(&less)))?;
    }
    step!(d, "Reshape"(x, target) allowzero = d.dice.flag())
}

fn unit_axes(d: &mut Draw, x: Id) -> Option<Id> {
    let (_, shape) = d.type_of(x);
    let (_, axis) = d.axis(shape.len() + 1)?;
    match shape.iter().position(|&size| size == 1) {
        Some(unit) if d.dice.flag() => step!(d, "Squeeze"(x, d.sizes(&[unit]))),
        _ if d.dice.chance(0.3) => step!(d, "Flatten"(x) axis = axis),
        _ => step!(d, "Unsqueeze"(x, d.ints([axis]))),
    }
}

fn slice(d: &mut Draw, x: Id) -> Option<Id> {
    let (_, shape) = d.type_of(x);
    let (axis, written) = d.axis(shape.len())?;
    let (len, stride) = (shape[axis] as i64, d.dice.pick(&[1, 1, 1, 2, 3, -1, -1, -2]));
    let (low, high) = (d.dice.range(0..=len / 2), d.dice.range(len / 2..=len + 1));
    let low = d.dice.pick(&[low, low, low - len, 0, i64::MIN]);
    let high = d.dice.pick(&[high, high, -1, i64::MAX]);
    let [start, end] = if stride > 0 { [low, high] } else { [high, low] }.map(|bound| {
        let bound = pellucid::Tensor::vector(vec![bound]);
        if d.dice.chance(0.15) { d.input(bound) } else { d.constant(bound) }
    });
    step!(d, "Slice"(x, start, end, d.ints([written]), d.ints([stride])))
}

fn expand(d: &mut Draw, x: Id) -> Option<Id> {
    let (dtype, mut shape) = d.type_of(x);
    (d.tensor(x).len() < 5000).then_some(())?;
    shape.splice(0..0, d.dice.flag().then_some(1));
    shape.iter_mut().for_each(|size| *size = if *size == 1 { d.dice.range(1..=5) } else { 1 });
    let target = match d.dice.flag() {
        true => d.sizes(&shape),
        false => step!(d, "Shape"(d.operand(dtype, &shape)))?,
    };
    step!(d, "Expand"(x, target))
}

fn concat(d: &mut Draw, x: Id) -> Option<Id> {
    let (dtype, shape) = d.type_of(x);
    let (axis, written) = d.axis(shape.len())?;
    let mut parts = vec![Some(x)];
    for _ in 0..d.dice.range(0..=3) {
        let mut shape = shape.clone();
        if d.dice.flag() {
            shape[axis] = d.dice.range(0..=5);
        }
        let position = d.dice.range(0..=parts.len());
        parts.insert(position, Some(d.operand(dtype, &shape)));
    }
    d.add("Concat", parts, vec![("axis", Setting::plain(written))], 1)
}

fn split(d: &mut Draw, x: Id) -> Option<Id> {
    let (_, shape) = d.type_of(x);
    let (axis, written) = d.axis(shape.len())?;
    let first = d.dice.range(0..=shape[axis]);
    let y = match d.dice.flag() {
        true => step!(d, "Split"[2](x, d.sizes(&[first, shape[axis] - first])) axis = written)?,
        false => step!(d, "Split"[2](x) axis = written, num_outputs = 2)?,
    };
    Some(y + d.dice.range(0..=1))
}

fn pad(d: &mut Draw, x: Id) -> Option<Id> {
    let (dtype, shape) = d.type_of(x);
    let mode = d.dice.word("constant constant constant reflect edge wrap");
    let amounts = if mode == "constant" { [0, 0, 0, 1, 2, -1] } else { [0, 0, 0, 0, 1, 2] };
    let pads: Vec<_> = (0..2 * shape.len()).map(|_| d.dice.pick(&amounts)).collect();
    step!(d, "Pad"(x, d.ints(pads), d.maybe(|d| d.operand(dtype, &[]))) mode = mode)
}

fn gather(d: &mut Draw, x: Id) -> Option<Id> {
    let (_, shape) = d.type_of(x);
    let (axis, written) = d.axis(shape.len())?;
    let count = d.size().min(4 * shape[axis]);
    let picked = d.dice.pick(&[vec![], vec![count], vec![2, count]]);
    let dtype = d.dice.pick(&[DType::I64, DType::I64, DType::I32]);
    step!(d, "Gather"(x, d.indices(dtype, &picked, shape[axis])?) axis = written)
}

fn reduction(d: &mut Draw, dtype: DType) -> &'static str {
    d.dice.word(if dtype == DType::Bool { "none" } else { "none none add mul max min" })
}

fn elements(d: &mut Draw, x: Id) -> Option<Id> {
    let (dtype, shape) = d.type_of(x);
    let (axis, written) = d.axis(shape.len())?;
    let mut picked = shape.clone();
    picked[axis] = d.dice.range(1..=4);
    let indices = d.indices(DType::I64, &picked, shape[axis])?;
    if d.dice.flag() {
        return step!(d, "GatherElements"(x, indices) axis = written);
    }
    let updates = d.operand(dtype, &picked);
    step!(d, "ScatterElements"(x, indices, updates) axis = written, reduction = reduction(d, dtype))
}

fn by_coordinates(d: &mut Draw, x: Id) -> Option<Id> {
    let (dtype, shape) = d.type_of(x);
    let (depth, count) = (d.dice.index(shape.len())? + 1, d.dice.range(1..=5));
    let indices = d.indices(DType::I64, &[count, depth], *shape[..depth].iter().min()?)?;
    if d.dice.flag() {
        return step!(d, "GatherND"(x, indices));
    }
    let updates = d.operand(dtype, &[&[count], &shape[depth..]].concat());
    step!(d, "ScatterND"(x, indices, updates) reduction = reduction(d, dtype))
}

fn tile(d: &mut Draw, x: Id) -> Option<Id> {
    let (_, shape) = d.type_of(x);
    if d.dice.flag() {
        let diagonal = filled(DType::I64, &[], || d.dice.range(-3..=3));
        return step!(d, "Trilu"(x, d.leaf(diagonal)) upper = d.dice.flag());
    }
    let repeats: Vec<_> = shape.iter().map(|_| d.dice.pick(&[1, 1, 1, 2, 3])).collect();
    step!(d, "Tile"(x, d.ints(repeats)))
}

/// Positions and masks, as exporters compute them from a size.
fn from_shape(d: &mut Draw, x: Id) -> Option<Id> {
    let (dtype, _) = d.type_of(x);
    let shape = step!(d, "Shape"(x))?;
    let made = match d.dice.range(0..=2) {
        0 => step!(d, "ConstantOfShape"(shape) value = d.dice.tensor(dtype, &[1], false))?,
        1 => step!(d, "Size"(x))?,
        _ => {
            let len = step!(d, "Gather"(shape, d.number(DType::I64, -1.0)))?;
            let start = d.dice.range(-3..=3).into();
            let start = d.number(DType::I64, start);
            step!(d, "Range"(start, step!(d, "Add"(len, start))?, d.number(DType::I64, 1.0)))?
        }
    };
    let op = if dtype == DType::Bool { "Xor" } else { "Add" };
    step!(d, op(x, d.cast(made, dtype)?))
}

/// Operators that are not compiled, some of whose sizes come from the data.
fn host(d: &mut Draw, x: Id) -> Option<Id> {
    let x = d.float(x)?;
    let (_, shape) = d.type_of(x);
    let (axis, written) = d.axis(shape.len())?;
    match d.dice.range(0..=3) {
        0 => step!(d, "CumSum"(x, d.number(DType::I64, written as f64))),
        1 => step!(d, "TopK"[2](x, d.sizes(&[shape[axis].div_ceil(2)])) axis = written),
        2 => step!(d, "Compress"(x, d.operand(DType::Bool, &[shape[axis]])) axis = written),
        _ => {
            // Later steps rely on the count, so the edge is not where f32 underflows.
            let lowered = step!(d, "Sub"(x, d.number(d.type_of(x).0, 0.3)))?;
            step!(d, "NonZero"(step!(d, "Relu"(lowered))?))
        }
    }
}
