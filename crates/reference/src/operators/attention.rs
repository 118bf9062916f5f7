//! Attention and rotary position embedding.

use ndarray::ArrayViewMut2;
use pellucid_tensor::{DType, Tensor};

use super::matmul::matrix;
use super::normalization::softmax;
use super::{Operator, many, one};
use crate::call::Call;
use crate::error::{Result, ensure};
use crate::layout::{divide, plain_index, size, with_len};
use crate::number::{Number, tensor};

const ATTENTION: &str = "is_causal kv_num_heads q_num_heads qk_matmul_output_mode scale softcap \
    softmax_precision left_window_size right_window_size";

pub const OPERATORS: &[Operator] = &[
    many("Attention", 7, ATTENTION, attention),
    one("RotaryEmbedding", 4, "interleaved num_heads rotary_embedding_dim", rotary),
];

const MASKED: f64 = f64::NEG_INFINITY;

/// An input as batch, head, position and feature. One of rank 3 is cut into `heads` heads.
fn by_head(call: &Call, index: usize, heads: &str) -> Result<(Tensor, [usize; 4])> {
    let x = call.float_input(index)?;
    let &[batch, len, features] = x.shape() else { return Ok((x.clone(), call.dims(index)?)) };
    let heads = call.positive(heads, None)?;
    let width = divide(features, heads)?;
    let split = call.move_axis(&x.reshape(&[batch, len, heads, width])?, 2, 1)?;
    Ok((split, [batch, heads, len, width]))
}

/// Undoes [`by_head`] for a result that is laid out like the first input.
fn join_heads(call: &Call, shape: [usize; 4], values: &[f64]) -> Result<Tensor> {
    let (x, [batch, heads, len, width]) = (call.input(0)?, shape);
    let y = tensor(x.dtype(), &shape, values)?;
    match x.shape().len() {
        3 => Ok(call.move_axis(&y, 1, 2)?.reshape(&[batch, len, heads * width])?),
        _ => Ok(y),
    }
}

/// What is added to the scores: the mask, and minus infinity for each key that a query cannot see.
fn score_bias(call: &Call, shape: [usize; 4], past: usize) -> Result<Vec<f64>> {
    let [batch, heads, queries, keys] = shape;
    let mask = call.optional(3).cloned().unwrap_or(Tensor::scalar(true));
    // The last axis may stop short of the keys. Before opset 24 it could only broadcast.
    let covered = match mask.shape().last() {
        Some(&len) if call.node.opset >= 24 || len != 1 => len.min(keys),
        _ => keys,
    };
    let given: Vec<f64> = call.read_broadcast(&mask, &with_len(&shape, 3, covered))?;
    let valid = call.optional(6).map(|_| call.shaped::<i128>(6, &[batch])).transpose()?;
    let bound = |name| -> Result<i128> {
        Ok(match call.int(name, -1)? {
            -1 => i128::MAX,
            len => size(len)? as i128,
        })
    };
    let (left, right) = (bound("left_window_size")?, bound("right_window_size")?);
    let right = if call.flag("is_causal", false)? { 0 } else { right };
    call.tabulate(&shape, |at| {
        let (row, key) = (at / keys, at % keys);
        let valid = valid.as_ref().map(|valid| valid[row / queries / heads]);
        let first = valid.map_or(past as i128, |valid| valid.saturating_sub(queries as i128));
        let ahead = (key as i128 - (row % queries) as i128).saturating_sub(first);
        let padding = key >= covered || valid.is_some_and(|valid| key as i128 >= valid);
        match mask.dtype() {
            _ if padding || !(-left..=right).contains(&ahead) => MASKED,
            DType::Bool => given[row * covered + key].ln(),
            _ => given[row * covered + key],
        }
    })
}

fn attention(call: &Call) -> Result<Vec<Tensor>> {
    let (q, [batch, heads, queries, width]) = by_head(call, 0, "q_num_heads")?;
    let (mut k, [_, shared_heads, fresh, _]) = by_head(call, 1, "kv_num_heads")?;
    let (mut v, [_, _, _, value_width]) = by_head(call, 2, "kv_num_heads")?;
    if call.optional(4).or(call.optional(5)).is_some() {
        ensure!(call.optional(6).is_none(), "expected either a past or valid lengths, found both");
        k = call.concat(&[&call.input(4)?.reshape(&call.dims::<4>(4)?)?, &k], 2)?;
        v = call.concat(&[&call.input(5)?.reshape(&call.dims::<4>(5)?)?, &v], 2)?;
    }
    let keys = k.shape()[2];
    ensure!(
        k.shape() == [batch, shared_heads, keys, width]
            && v.shape() == [batch, shared_heads, keys, value_width],
        "queries {:?}, keys {:?} and values {:?} do not fit together",
        q.shape(),
        k.shape(),
        v.shape()
    );
    let sharing = divide(heads, shared_heads)?;
    let scale =
        if call.has("scale") { call.float("scale", 1.0)? } else { (width as f64).powf(-0.5) };
    let (cap, stage) = (call.float("softcap", 0.0)?, call.int("qk_matmul_output_mode", 0)?);
    ensure!((0..4).contains(&stage), "expected qk_matmul_output_mode in 0..4, found {stage}");
    call.dtype("softmax_precision", Some(q.dtype()))?;

    let (shape, y_shape) = ([batch, heads, queries, keys], [batch, heads, queries, value_width]);
    let bias = score_bias(call, shape, keys - fresh)?;
    let (mut scores, mut y) = (call.filled(&shape, 0.0)?, call.filled(&y_shape, 0.0)?);
    let (qs, ks, vs) = (call.floats(&q)?, call.floats(&k)?, call.floats(&v)?);
    let mut shown = Vec::new();
    for (head, scores) in scores.chunks_mut((queries * keys).max(1)).enumerate() {
        call.interrupt.check()?;
        let mut show = |now, scores: &[f64]| {
            if now == stage && call.wants(3) {
                shown.extend_from_slice(scores);
            }
        };
        f64::add_product(
            matrix(&qs, head, queries, width)?,
            matrix(&ks, head / sharing, keys, width)?.t(),
            ArrayViewMut2::from_shape((queries, keys), scores)?,
        );
        scores.iter_mut().for_each(|score| *score *= scale);
        show(0, scores);
        if cap > 0.0 {
            scores.iter_mut().for_each(|score| *score = cap * (*score / cap).tanh());
        }
        show(1, scores);
        let bias = &bias[head * scores.len()..];
        scores.iter_mut().zip(bias).for_each(|(score, bias)| *score += bias);
        show(2, scores);
        for (row, bias) in scores.chunks_mut(keys).zip(bias.chunks(keys)) {
            let logits = row.to_vec();
            let hidden = |values: &[f64]| values.iter().all(|&value| value == MASKED);
            if hidden(bias) || hidden(&logits) { row.fill(0.0) } else { softmax(&logits, row) }
        }
        if q.dtype() != DType::F64 {
            // A probability that `f32` cannot hold is zero, which an infinite value turns to NaN.
            scores.iter_mut().filter(|p| **p as f32 == 0.0).for_each(|p| *p = 0.0);
        }
        show(3, scores);
        f64::add_product(
            matrix(scores, 0, queries, keys)?,
            matrix(&vs, head / sharing, keys, value_width)?,
            ArrayViewMut2::from_shape(
                (queries, value_width),
                &mut y[head * queries * value_width..],
            )?,
        );
        // A query that sees no key gives zeros, whatever the values are.
        for (query, bias) in bias.chunks(keys).take(queries).enumerate() {
            if bias.iter().all(|&bias| bias == MASKED) {
                y[(head * queries + query) * value_width..][..value_width].fill(0.0);
            }
        }
    }
    let mut outputs = vec![join_heads(call, y_shape, &y)?, k, v];
    if call.wants(3) {
        outputs.push(tensor(q.dtype(), &shape, &shown)?);
    }
    Ok(outputs)
}

fn rotary(call: &Call) -> Result<Tensor> {
    let (x, shape @ [batch, heads, len, width]) = by_head(call, 0, "num_heads")?;
    let rotated = Some(size(call.int("rotary_embedding_dim", 0)?)?).filter(|&n| n > 0);
    let half = divide(rotated.unwrap_or(width), 2)?;
    ensure!(2 * half <= width, "expected to rotate at most {width} features, found {}", 2 * half);
    let angles = |index| -> Result<Vec<f64>> {
        let mut table = call.float_input(index)?.clone();
        if let Some(positions) = call.optional(3) {
            let [known, columns] = call.dims(index)?;
            let rows = call.integers(3)?.into_iter().map(|at| plain_index(at, known));
            let rows = rows.collect::<Result<Vec<_>>>()?;
            table = call.along(&table, 0, rows.len(), &|row| rows[row])?;
            table = table.reshape(&[positions.shape(), &[columns]].concat())?;
        }
        let found = table.shape();
        ensure!(found.last() == Some(&half), "expected {half} angles a position, found {found:?}");
        call.read_broadcast(&table, &[batch, len, half])
    };
    let (cosines, sines, interleaved) = (angles(1)?, angles(2)?, call.flag("interleaved", false)?);
    let mut values = call.floats(&x)?;
    for (row, features) in values.chunks_mut(width.max(1)).enumerate() {
        let first = (row / len / heads * len + row % len) * half;
        for pair in 0..half {
            let (a, b) = if interleaved { (2 * pair, 2 * pair + 1) } else { (pair, pair + half) };
            let (cos, sin) = (cosines[first + pair], sines[first + pair]);
            (features[a], features[b]) =
                (cos * features[a] - sin * features[b], sin * features[a] + cos * features[b]);
        }
    }
    join_heads(call, shape, &values)
}
