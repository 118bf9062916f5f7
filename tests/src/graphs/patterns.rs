//! Recipes for what the passes recognize. Each choice is at times slightly off, which makes a
//! look-alike that must be left alone.

use std::f64::consts::{FRAC_1_SQRT_2, PI, SQRT_2};

use pellucid::{DType, Tensor};

use super::case::{Id, Setting};
use super::draw::{Draw, Recipe, step};
use super::{layers, movement};
use crate::dice::filled;

pub const RECIPES: &[Recipe] =
    &[gelu, silu, best_score, norm, norm, attention, attention, block, block, sandwich, branches];

const OFF: f64 = 0.06;

/// `x op number`, or nearly.
fn with(d: &mut Draw, op: &'static str, x: Id, number: f64) -> Option<Id> {
    let factor = if d.dice.chance(OFF) { d.dice.pick(&[1.01, 2.0, -1.0]) } else { 1.0 };
    let number = d.number(d.tensor(x).dtype(), number * factor);
    if matches!(op, "Add" | "Mul") { either(d, op, x, number) } else { step!(d, op(x, number)) }
}

fn either(d: &mut Draw, op: &'static str, a: Id, b: Id) -> Option<Id> {
    if d.dice.flag() { step!(d, op(a, b)) } else { step!(d, op(b, a)) }
}

/// `x`, or another value of its type.
fn again(d: &mut Draw, x: Id) -> Id {
    let (dtype, shape) = d.type_of(x);
    if d.dice.chance(OFF) { d.operand(dtype, &shape) } else { x }
}

fn gelu(d: &mut Draw, x: Id) -> Option<Id> {
    let x = d.float(x)?;
    let curve = match d.dice.range(0..=2) {
        0 => step!(d, "Erf"(with(d, "Div", x, SQRT_2)?))?,
        1 => step!(d, "Erf"(with(d, "Mul", x, FRAC_1_SQRT_2)?))?,
        _ => {
            let cube = match d.dice.flag() {
                true => with(d, "Pow", x, 3.0)?,
                false => step!(d, "Mul"(x, step!(d, "Mul"(x, again(d, x)))?))?,
            };
            let sum = step!(d, "Add"(again(d, x), with(d, "Mul", cube, 0.044715)?))?;
            step!(d, "Tanh"(with(d, "Mul", sum, (2.0 / PI).sqrt())?))?
        }
    };
    let (gate, x) = (with(d, "Add", curve, 1.0)?, again(d, x));
    let [first, second] = d.dice.pick(&[[x, gate], [gate, x]]);
    match d.dice.flag() {
        true => with(d, "Mul", first, 0.5).and_then(|half| either(d, "Mul", half, second)),
        false => either(d, "Mul", x, gate).and_then(|product| with(d, "Mul", product, 0.5)),
    }
}

fn silu(d: &mut Draw, x: Id) -> Option<Id> {
    let x = d.float(x)?;
    let gate = step!(d, "Sigmoid"(again(d, x)))?;
    either(d, "Mul", x, gate)
}

fn best_score(d: &mut Draw, x: Id) -> Option<Id> {
    let x = d.float(x)?;
    let (dtype, mut shape) = d.type_of(x);
    let (axis, spelled) = d.axis(shape.len())?;
    let curve = d.dice.pick(&["Sigmoid", "Sigmoid", "Sigmoid", "Tanh", "Exp", "Neg"]);
    let mut score = step!(d, curve(x))?;
    if d.dice.flag() {
        if !d.dice.chance(OFF) {
            shape[axis] = 1;
        }
        let factor = step!(d, "Sigmoid"(d.operand(dtype, &shape)))?;
        score = either(d, "Mul", score, factor)?;
    }
    if d.dice.flag() {
        score = step!(d, "Sqrt"(score))?;
    }
    let op = d.dice.pick(&["ReduceMax", "ReduceMin"]);
    step!(d, op(score, d.ints(vec![spelled])))
}

fn norm(d: &mut Draw, x: Id) -> Option<Id> {
    let mut x = d.float(x)?;
    let (dtype, shape) = d.type_of(x);
    let (_, axis) = d.axis(shape.len())?;
    let axes = d.dice.pick(&[vec![-1], vec![-1], vec![axis], vec![-2, -1]]);
    let mean = |d: &mut Draw, x: Id| {
        let op = if d.dice.chance(OFF) { "ReduceSum" } else { "ReduceMean" };
        let axes = if d.dice.chance(OFF) { vec![0] } else { axes.clone() };
        step!(d, op(again(d, x), d.ints(axes)) keepdims = !d.dice.chance(OFF))
    };
    if d.dice.chance(0.6) {
        x = step!(d, "Sub"(x, mean(d, x)?))?;
    }
    let squares = if d.dice.flag() { with(d, "Pow", x, 2.0) } else { step!(d, "Mul"(x, x)) }?;
    let (variance, epsilon) = (mean(d, squares)?, d.dice.pick(&[1e-5, 1e-3, 0.25]));
    let radicand = with(d, "Add", variance, epsilon)?;
    let y = match d.dice.range(0..=2) {
        0 => step!(d, "Mul"(x, with(d, "Pow", radicand, -0.5)?)),
        1 => step!(d, "Mul"(step!(d, "Reciprocal"(step!(d, "Sqrt"(radicand))?))?, x)),
        _ => step!(d, "Div"(again(d, x), step!(d, "Sqrt"(radicand))?)),
    }?;
    step!(d, "Mul"(y, d.broadcast(dtype, &shape)))
}

fn attention(d: &mut Draw, x: Id) -> Option<Id> {
    let (mut q, dtype, shape) = d.float_of_rank(x, 4)?;
    let [batch, heads, queries, size] = shape[..] else { return None };
    let (keys, width) = (d.size(), d.size().min(70));
    (batch * heads * keys * queries.max(size).max(width) < 100_000).then_some(())?;
    let group = if heads % 2 == 0 && d.dice.flag() { 2 } else { 1 };
    let [k, v] = [size, width].map(|size| repeated(d, dtype, [batch, heads, keys, size], group));
    let mut k = step!(d, "Transpose"(k?) perm = [0, 1, 3, 2])?;
    if d.dice.chance(0.3) {
        (q, k) = (with(d, "Mul", q, 0.6)?, with(d, "Mul", k, 0.6)?);
    }
    let mut scores = step!(d, "MatMul"(q, k))?;
    if d.dice.chance(0.7) {
        let op = d.dice.word("Mul Div");
        scores = with(d, op, scores, 1.7)?;
    }
    for _ in 0..d.dice.pick(&[0, 1, 1, 2]) {
        let mask = mask(d, dtype, [batch, heads, queries, keys]);
        scores = either(d, "Add", scores, mask)?;
    }
    let axis = if d.dice.chance(OFF) { -2 } else { -1 };
    let mut weights = step!(d, "Softmax"(scores) axis = axis)?;
    if d.dice.chance(0.3) {
        let fill = if d.dice.chance(OFF) { 1.0 } else { 0.0 };
        weights = step!(d, "Where"(step!(d, "IsNaN"(weights))?, d.number(dtype, fill), weights))?;
    }
    step!(d, "MatMul"(weights, v?))
}

/// Keys or values, each head of which is repeated `group` times.
fn repeated(d: &mut Draw, dtype: DType, shape: [usize; 4], group: usize) -> Option<Id> {
    let [batch, heads, len, size] = shape;
    if group == 1 {
        let heads = d.dice.pick(&[heads, heads, heads, 1]);
        return Some(d.operand(dtype, &[batch, heads, len, size]));
    }
    let few = d.operand(dtype, &[batch, heads / group, len, size]);
    let (axis, mut factors) = (if d.dice.chance(OFF) { 1 } else { 2 }, [1; 5]);
    factors[axis] = group;
    let many =
        step!(d, "Expand"(step!(d, "Unsqueeze"(few, d.sizes(&[axis])))?, d.sizes(&factors)))?;
    step!(d, "Reshape"(many, d.ints([0, heads as i64, -1, size as i64])))
}

fn mask(d: &mut Draw, dtype: DType, scores: [usize; 4]) -> Id {
    let shape = scores.map(|size| d.dice.pick(&[size, size, 1]));
    let hidden = d.dice.pick(&[f64::NEG_INFINITY, f64::NEG_INFINITY, f32::MIN.into(), -1e4, 1.0]);
    let share = d.dice.pick(&[0.0, 0.3, 0.9]);
    let mask = filled(dtype, &shape, || if d.dice.chance(share) { hidden } else { 0.0 });
    d.leaf(mask)
}

/// A convolution or a product with what can be folded into it, or run as its epilogue.
fn block(d: &mut Draw, x: Id) -> Option<Id> {
    let is_conv = d.dice.chance(0.6);
    let mut y = if is_conv {
        let (mut x, dtype, _) = d.float_of_rank(x, 4)?;
        if d.dice.chance(0.3) {
            let pads: Vec<_> = (0..8).map(|axis| d.dice.range(0..=axis % 4 / 2 * 2)).collect();
            let fill = if d.dice.chance(OFF) { 1.0 } else { 0.0 };
            x = step!(d, "Pad"(x, d.ints(pads), d.number(dtype, fill)))?;
        }
        layers::conv(d, x)?
    } else {
        d.float(x).and_then(|x| layers::matmul(d, x))?
    };
    let (dtype, shape) = d.type_of(y);
    let channels = if is_conv { vec![shape[1], 1, 1] } else { vec![*shape.last()?] };
    for _ in 0..d.dice.range(1..=4) {
        let (op, curve) = (d.dice.word("Add Add Sub Mul Div"), d.dice.word("Relu HardSwish Gelu"));
        y = match d.dice.range(0..=4) {
            0 if is_conv => layers::batch_norm(d, y),
            0 | 1 => step!(d, op(y, d.weights(dtype, &channels)?)),
            2 => step!(d, op(y, d.broadcast(dtype, &shape))),
            3 => step!(d, op(d.operand(dtype, &shape), y)),
            _ => step!(d, curve(y)),
        }?;
    }
    if d.dice.chance(0.3) { movement::transpose(d, y) } else { Some(y) }
}

/// Convolutions and pools side by side, joined along the channels, as detectors have them.
fn branches(d: &mut Draw, _: Id) -> Option<Id> {
    let shape =
        [d.dice.range(1..=2), d.dice.range(1..=9), d.dice.range(1..=7), d.dice.range(1..=7)];
    let image = d.data(DType::F32, &shape);
    let layer = |d: &mut Draw, x: Id| {
        let (channels, side) = (d.tensor(x).shape()[1], d.dice.pick(&[1, 3]));
        let (filters, groups) = d.dice.pick(&[(8, 1), (19, 1), (channels, channels)]);
        let weights = d.weights(DType::F32, &[filters, channels / groups, side, side])?;
        step!(d, "Conv"(x, weights) pads = [side as i64 / 2; 4], group = groups as i64)
    };
    let image = d.input(image);
    let mut parts = vec![layer(d, image)?];
    for _ in 0..d.dice.range(1..=3) {
        let (x, pool) = (d.dice.pick(&parts), d.dice.word("MaxPool AveragePool"));
        parts.push(match d.dice.range(0..=3) {
            0 => step!(d, pool(x) kernel_shape = [3, 2], pads = [1, 0, 1, 1]),
            1 => step!(d, "Relu"(layer(d, x)?)),
            2 => {
                let fewer = step!(d, "MaxPool"(x) kernel_shape = [shape[2] as i64, 1])?;
                let scales = d.constant(Tensor::vector(vec![1.0, 1.0, shape[2] as f32, 1.0]));
                step!(d, "Resize"(fewer, None, scales))
            }
            _ => layer(d, x),
        }?);
    }
    let axis = vec![("axis", Setting::plain(1))];
    let joined = d.add("Concat", parts.into_iter().map(Some).collect(), axis, 1)?;
    layer(d, joined)
}

/// Arithmetic between two transposes, which may cancel.
fn sandwich(d: &mut Draw, x: Id) -> Option<Id> {
    let x = d.float(x).and_then(|x| movement::transpose(d, x))?;
    let (dtype, shape) = d.type_of(x);
    let y = step!(d, "Tanh"(step!(d, "Add"(x, d.broadcast(dtype, &shape)))?))?;
    movement::transpose(d, y)
}
