//! Operators that pick elements by their values.

use std::cmp::Ordering;

use pellucid_tensor::{DType, Tensor};

use super::{Operator, many, one};
use crate::call::Call;
use crate::error::{Result, ensure};
use crate::layout::{around, plain_index, size, strides, with_len};
use crate::number::{Number, by_kind};

pub const OPERATORS: &[Operator] = &[
    one("Compress", 2, "axis", compress),
    one("NonMaxSuppression", 5, "center_point_box", suppress),
    one("NonZero", 1, "", non_zero),
    many("TopK", 2, "axis k largest sorted", |c| by_kind!(c.input(0)?.dtype(), top_k(c))),
    many("Unique", 1, "axis sorted", |c| by_kind!(c.input(0)?.dtype(), unique(c))),
];

/// A total order, in which NaN is the greatest.
pub fn order<T: Number>(a: T, b: T) -> Ordering {
    a.partial_cmp(&b).unwrap_or_else(|| a.is_unordered().cmp(&b.is_unordered()))
}

fn index_vector(indices: impl IntoIterator<Item = usize>) -> Tensor {
    Tensor::vector(indices.into_iter().map(|index| index as i64).collect())
}

fn nonzero_positions(call: &Call, x: &Tensor) -> Result<Vec<usize>> {
    let values = call.floats(x)?;
    Ok((0..values.len()).filter(|&at| values[at] != 0.0).collect())
}

/// The first input and the attribute `axis`; without one, the input is flattened.
fn along_axis_or_flat(call: &Call) -> Result<(Tensor, usize)> {
    let x = call.input(0)?;
    Ok(if call.has("axis") { (x.clone(), call.axis(0, x)?) } else { (x.reshape(&[x.len()])?, 0) })
}

fn compress(call: &Call) -> Result<Tensor> {
    let (x, axis) = along_axis_or_flat(call)?;
    let chosen = nonzero_positions(call, call.input_of(1, DType::Bool)?)?;
    if let Some(&last) = chosen.last() {
        plain_index(last as i64, x.shape()[axis])?;
    }
    call.along(&x, axis, chosen.len(), &|entry| chosen[entry])
}

fn non_zero(call: &Call) -> Result<Tensor> {
    let x = call.input(0)?;
    let (found, strides) = (nonzero_positions(call, x)?, strides(x.shape()));
    let shape = [strides.len(), found.len()];
    let coordinates = call.tabulate(&shape, |at| {
        let axis = at / found.len();
        (found[at % found.len()] / strides[axis] % x.shape()[axis]) as i64
    })?;
    Ok(Tensor::new(&shape, coordinates)?)
}

/// The result is always sorted, and of equal elements the earlier comes first.
fn top_k<T: Number>(call: &Call) -> Result<Vec<Tensor>> {
    let x = call.input(0)?;
    let (axis, largest) = (call.axis(-1, x)?, call.flag("largest", true)?);
    let k = if call.has("k") { size(call.int("k", 0)?)? } else { size(call.scalar::<i128>(1)?)? };
    rank_lanes(call, axis, k, &|lane: &[T], ranking| {
        let better = |&a: &usize, &b: &usize| {
            let rising = order(lane[a], lane[b]);
            (if largest { rising.reverse() } else { rising }).then(a.cmp(&b))
        };
        ranking.select_nth_unstable_by(k - 1, better);
        ranking[..k].sort_unstable_by(better);
    })
}

/// The values and the indices that `rank` moves to the first `k` places of each lane's indices.
pub fn rank_lanes<T: Number>(
    call: &Call,
    axis: usize,
    k: usize,
    rank: &dyn Fn(&[T], &mut [usize]),
) -> Result<Vec<Tensor>> {
    let x = call.input(0)?;
    let [_, len, inner] = around(x.shape(), axis);
    ensure!(k <= len, "expected k to be at most {len}, found {k}");
    let mut ranking = Vec::new();
    let indices = call.map_lanes(&call.read::<T>(x)?, x.shape(), axis, k, &mut |lane, best| {
        ranking.clear();
        ranking.extend(0..len);
        rank(lane, &mut ranking);
        best.iter_mut().zip(&ranking).for_each(|(best, &index)| *best = index as i64);
    })?;
    let shape = with_len(x.shape(), axis, k);
    let offset = |at: usize| (at / inner / k * len + indices[at] as usize) * inner + at % inner;
    let values = call.take(x, &shape, &call.tabulate(&shape, offset)?, None)?;
    Ok(vec![values, Tensor::new(&shape, indices)?])
}

fn unique<T: Number>(call: &Call) -> Result<Vec<Tensor>> {
    let (x, axis) = along_axis_or_flat(call)?;
    let len = x.shape()[axis];
    let values = call.read::<T>(&call.move_axis(&x, axis, 0)?)?;
    let width = values.len() / len.max(1);
    let slice = |index: usize| &values[index * width..][..width];
    let compare = |&a: &usize, &b: &usize| {
        let mut orders = slice(a).iter().zip(slice(b)).map(|(&a, &b)| order(a, b));
        orders.find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
    };
    let mut sorted = call.tabulate(&[len], |index| index)?;
    sorted.sort_by(compare);
    let mut classes: Vec<_> = sorted.chunk_by(|a, b| compare(a, b).is_eq()).collect();
    if !call.flag("sorted", true)? {
        classes.sort_unstable_by_key(|members| members[0]);
    }
    let mut class_of = vec![0; len];
    for (class, members) in classes.iter().enumerate() {
        members.iter().for_each(|&member| class_of[member] = class);
    }
    Ok(vec![
        call.along(&x, axis, classes.len(), &|class| classes[class][0])?,
        index_vector(classes.iter().map(|members| members[0])),
        index_vector(class_of),
        index_vector(classes.iter().map(|members| members.len())),
    ])
}

/// A box, as its lower and upper end on each of two axes.
type Extent = [(f32, f32); 2];

/// Intersection over union. It is in `f32`, like the threshold that it may equal.
fn overlap(a: Extent, b: Extent) -> f32 {
    let area = |extent: Extent| extent.iter().map(|(low, high)| (high - low).max(0.0)).product();
    let shared: f32 = area([0, 1].map(|i| (a[i].0.max(b[i].0), a[i].1.min(b[i].1))));
    if shared > 0.0 { shared / (area(a) + area(b) - shared) } else { 0.0 }
}

fn suppress(call: &Call) -> Result<Tensor> {
    let [batch, classes, count] = call.dims(1)?;
    let centered = call.flag("center_point_box", false)?;
    let extent = |numbers: &[f64]| {
        [0, 1].map(|axis| match (numbers[axis] as f32, numbers[axis + 2] as f32) {
            (center, len) if centered => (center - len / 2.0, center + len / 2.0),
            (a, b) => (a.min(b), a.max(b)),
        })
    };
    let boxes: Vec<Extent> = call.shaped(0, &[batch, count, 4])?.chunks(4).map(extent).collect();
    let (most, most_overlap) = (call.scalar_or(2, 0i128)?, call.scalar_or(3, 0.0)? as f32);
    let least_score: Option<f64> = call.optional(4).map(|_| call.scalar(4)).transpose()?;
    let mut selected = Vec::new();
    for (row, scores) in call.floats(call.input(1)?)?.chunks(count.max(1)).enumerate() {
        let boxes = &boxes[row / classes * count..];
        let passes = |&index: &usize| least_score.is_none_or(|least| scores[index] > least);
        let mut candidates: Vec<_> = (0..count).filter(passes).collect();
        candidates.sort_by(|&a, &b| order(scores[b], scores[a]));
        let mut kept = Vec::new();
        for index in candidates {
            call.interrupt.check()?;
            if kept.len() as i128 >= most {
                break;
            }
            if !kept.iter().any(|&other| overlap(other, boxes[index]) > most_overlap) {
                kept.push(boxes[index]);
                selected.extend([row / classes, row % classes, index]);
            }
        }
    }
    let shape = [selected.len() / 3, 3];
    Ok(index_vector(selected).reshape(&shape)?)
}
