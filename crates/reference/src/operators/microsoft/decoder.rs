//! The attention and the rotary embedding of ONNX Runtime's language models.

use std::ops::Range;

use pellucid_tensor::{DType, Tensor};

use super::blocks::narrow_floats;
use crate::call::Call;
use crate::error::{Result, ensure, invalid};
use crate::layout::{divide, plain_index, size};
use crate::number::{rounded, tensor};
use crate::operators::normalization::softmax;
use crate::operators::{Operator, many, one};

const GROUPED: &str = "causal do_rotary kv_num_heads local_window_size num_heads \
    rotary_interleaved scale smooth_softmax softcap";
const ROTARY: &str = "interleaved is_packed_batching num_heads rotary_embedding_dim scale";

pub const OPERATORS: &[Operator] = &[
    many("GroupQueryAttention", 11, GROUPED, grouped),
    many("MultiHeadAttention", 8, "mask_filter_value num_heads scale unidirectional", multi_head),
    one("RotaryEmbedding", 4, ROTARY, rotary),
];

/// Vectors by batch, head and position.
struct Heads {
    shape: [usize; 4],
    values: Vec<f64>,
}

impl Heads {
    /// An input that is laid out so already.
    fn input(call: &Call, index: usize) -> Result<Self> {
        let values = call.floats(call.input_like(index, narrow_floats(call, 0)?)?)?;
        Ok(Self { shape: call.dims(index)?, values })
    }

    /// Some of the `count` heads that lie side by side in each row of an input.
    fn cut(
        call: &Call,
        index: usize,
        count: usize,
        heads: impl Iterator<Item = usize>,
    ) -> Result<Self> {
        let x = call.input_like(index, narrow_floats(call, 0)?)?;
        let [batch, len, ref rest @ ..] = *x.shape() else {
            return Err(invalid!("expected a batch of sequences, found {:?}", x.shape()));
        };
        let width = divide(call.fit(rest, 0)?, count)?;
        ensure!(width > 0, "expected heads with features, found {:?}", x.shape());
        let all = call.move_axis(&x.reshape(&[batch, len, count, width])?, 2, 1)?;
        call.fit(&[count], size_of::<usize>())?;
        let heads: Vec<_> = heads.collect();
        let values = call.floats(&call.along(&all, 1, heads.len(), &|head| heads[head])?)?;
        Ok(Self { shape: [batch, heads.len(), len, width], values })
    }

    fn range(&self, [item, head, position]: [usize; 3]) -> Range<usize> {
        let [_, heads, len, width] = self.shape;
        let start = ((item * heads + head) * len + position) * width;
        start..start + width
    }

    fn vector(&self, at: [usize; 3]) -> &[f64] {
        &self.values[self.range(at)]
    }

    fn vectors(&mut self) -> impl Iterator<Item = ([usize; 3], &mut [f64])> {
        let [_, heads, len, width] = self.shape;
        let at = move |row: usize| [row / len / heads, row / len % heads, row % len];
        self.values.chunks_mut(width.max(1)).enumerate().map(move |(row, vector)| (at(row), vector))
    }

    fn zeros(call: &Call, shape: [usize; 4]) -> Result<Self> {
        Ok(Self { shape, values: call.filled(&shape, 0.0)? })
    }

    fn expect(&self, what: &str, shape: [usize; 4]) -> Result<()> {
        ensure!(self.shape == shape, "expected {what} {shape:?}, found {:?}", self.shape);
        Ok(())
    }

    /// Rounds to the operator's dtype, as a cache does.
    fn stored(mut self, call: &Call) -> Result<Self> {
        let dtype = call.input(0)?.dtype();
        self.values.iter_mut().for_each(|value| *value = rounded(dtype, *value));
        Ok(self)
    }

    fn tensor(&self, call: &Call) -> Result<Tensor> {
        tensor(call.input(0)?.dtype(), &self.shape, &self.values)
    }

    /// With the heads side by side again.
    fn joined(&self, call: &Call) -> Result<Tensor> {
        let [batch, heads, len, width] = self.shape;
        Ok(call.move_axis(&self.tensor(call)?, 1, 2)?.reshape(&[batch, len, heads * width])?)
    }

    /// Turns each pair of features by its angle at `position(item, index)`. The cosines are input
    /// `tables`, and the sines the next.
    fn rotate(
        &mut self,
        call: &Call,
        tables: usize,
        interleaved: bool,
        position: impl Fn(usize, usize) -> i64,
    ) -> Result<()> {
        let ([known, half], width) = (call.dims(tables)?, self.shape[3]);
        ensure!(half <= width / 2, "expected at most {} angles, found {half}", width / 2);
        call.expect_shape(tables + 1, &[known, half])?;
        let table = |index| call.floats(call.input_like(index, call.input(0)?)?);
        let (cosines, sines) = (table(tables)?, table(tables + 1)?);
        for ([item, _, index], vector) in self.vectors() {
            let first = plain_index(position(item, index), known)? * half;
            for pair in 0..half {
                let (a, b) =
                    if interleaved { (2 * pair, 2 * pair + 1) } else { (pair, pair + half) };
                let (cos, sin) = (cosines[first + pair], sines[first + pair]);
                (vector[a], vector[b]) =
                    (cos * vector[a] - sin * vector[b], sin * vector[a] + cos * vector[b]);
            }
        }
        Ok(())
    }
}

/// Each query attends to the keys of its `span`, with scores that `adjust` is given scaled.
fn attend(
    call: &Call,
    [q, k, v]: [&Heads; 3],
    span: impl Fn(usize, usize) -> Range<usize>,
    adjust: impl Fn([usize; 3], usize, f64) -> f64,
) -> Result<Tensor> {
    let [batch, heads, queries, width] = q.shape;
    let (sharing, given) = (divide(heads, k.shape[1])?, call.float("scale", 0.0)?);
    let scale = if given == 0.0 { (width as f64).powf(-0.5) } else { given };
    let mut y = Heads::zeros(call, [batch, heads, queries, v.shape[3]])?;
    for (at @ [item, head, query], sums) in y.vectors() {
        call.interrupt.check()?;
        let (keys, shared) = (span(item, query), |key| [item, head / sharing, key]);
        let score = |key| {
            let terms = q.vector(at).iter().zip(k.vector(shared(key))).map(|(a, b)| a * b);
            adjust(at, key, scale * terms.sum::<f64>())
        };
        let scores: Vec<_> = keys.clone().map(score).collect();
        let mut weights = scores.clone();
        softmax(&scores, &mut weights);
        for (key, weight) in keys.zip(weights) {
            sums.iter_mut().zip(v.vector(shared(key))).for_each(|(sum, x)| *sum += weight * x);
        }
    }
    y.joined(call)
}

/// An optional input that is added to the scores, for each query and key.
fn score_bias(
    call: &Call,
    index: usize,
    shape: [usize; 4],
) -> Result<impl Fn([usize; 3], usize) -> f64> {
    let read = |_| call.read_broadcast(call.input_like(index, call.input(0)?)?, &shape);
    let bias = call.optional(index).map(read).transpose()?.map(|values| Heads { shape, values });
    Ok(move |at, key: usize| bias.as_ref().map_or(0.0, |bias| bias.vector(at)[key]))
}

/// The past keys or values that go with `new`, which are none if the input is left out.
fn past(call: &Call, index: usize, new: &Heads) -> Result<Heads> {
    let [batch, heads, _, width] = new.shape;
    if call.optional(index).is_none() {
        return Heads::zeros(call, [batch, heads, 0, width]);
    }
    let past = Heads::input(call, index)?;
    past.expect("a past", [batch, heads, past.shape[2], width])?;
    Ok(past)
}

/// The cache with each item's `new` from its position in `starts`, and zeros from there to `total`.
fn present(
    call: &Call,
    past: &Heads,
    new: &Heads,
    starts: &[usize],
    total: usize,
) -> Result<Heads> {
    let [batch, heads, held, width] = past.shape;
    let mut cache = Heads::zeros(call, [batch, heads, total.max(held), width])?;
    for (at @ [item, head, position], vector) in cache.vectors() {
        match position.checked_sub(starts[item]) {
            Some(index) if index < new.shape[2] => {
                vector.copy_from_slice(new.vector([item, head, index]))
            }
            Some(_) if position < total => {}
            _ => vector.copy_from_slice(past.vector(at)),
        }
    }
    cache.stored(call)
}

fn grouped(call: &Call) -> Result<Vec<Tensor>> {
    let (heads, shared) = (call.positive("num_heads", None)?, call.positive("kv_num_heads", None)?);
    ensure!(call.int("smooth_softmax", 0)? != 1, "expected a plain softmax, found smooth_softmax");
    let [batch, len, _] = call.dims(0)?;
    let [mut q, mut k, v] = if call.optional(1).or(call.optional(2)).is_none() {
        let all = heads.saturating_add(shared).saturating_add(shared);
        let part = |some| Heads::cut(call, 0, all, some);
        [part(0..heads)?, part(heads..all - shared)?, part(all - shared..all)?]
    } else {
        let whole =
            |index, count| call.dims::<3>(index).and(Heads::cut(call, index, count, 0..count));
        [whole(0, heads)?, whole(1, shared)?, whole(2, shared)?]
    };
    k.expect("keys", [batch, shared, len, q.shape[3]])?;
    v.expect("values", k.shape)?;
    let (past_keys, past_values) = (past(call, 3, &k)?, past(call, 4, &v)?);
    past_values.expect("past values", past_keys.shape)?;

    call.input_of(6, DType::I32)?;
    call.input_of(5, DType::I32)?;
    let (total, most) = (size(call.scalar::<i128>(6)?)?, past_keys.shape[2] + len);
    ensure!(
        (len..=most).contains(&total),
        "expected a total length in {len}..={most}, found {total}"
    );
    let lengths = call.integers(5)?.into_iter().map(|last| Ok(plain_index(last, total)? + 1));
    let lengths = lengths.collect::<Result<Vec<_>>>()?;
    ensure!(lengths.len() == batch, "expected {batch} lengths, found {}", lengths.len());
    let starts: Vec<_> = lengths.iter().map(|length| length.saturating_sub(len)).collect();

    if call.flag("do_rotary", false)? {
        let given =
            call.optional(9).map(|_| call.expect_shape(9, &[batch, len]).and(call.integers(9)));
        let (given, interleaved) = (given.transpose()?, call.flag("rotary_interleaved", false)?);
        let position = |item: usize, index: usize| match &given {
            None => (starts[item] + index) as i64,
            Some(given) if total == len => given[0].saturating_add(index as i64),
            Some(given) => given[item * len + index],
        };
        q.rotate(call, 7, interleaved, position)?;
        k.rotate(call, 7, interleaved, position)?;
    }
    let keys = present(call, &past_keys, &k, &starts, total)?;
    let values = present(call, &past_values, &v, &starts, total)?;

    let (causal, window) = (call.flag("causal", true)?, call.int("local_window_size", -1)?);
    ensure!(causal || window < 0, "expected no window unless attention is causal, found {window}");
    let span = |item: usize, query: usize| {
        let end = if causal { starts[item] + query + 1 } else { total };
        usize::try_from(window).map_or(0, |window| end.saturating_sub(window))
            ..end.min(lengths[item])
    };
    let (cap, bias) =
        (call.float("softcap", 0.0)?, score_bias(call, 10, [batch, heads, len, total])?);
    let capped = |score: f64| if cap > 0.0 { cap * (score / cap).tanh() } else { score };
    let y =
        attend(call, [&q, &keys, &values], span, |at, key, score| capped(score) + bias(at, key))?;
    Ok(vec![y, keys.tensor(call)?, values.tensor(call)?])
}

/// The queries, keys and values of `MultiHeadAttention`, with their bias.
fn projections(call: &Call) -> Result<[Heads; 3]> {
    let heads = call.positive("num_heads", None)?;
    let whole = |index| call.dims::<3>(index).and(Heads::cut(call, index, heads, 0..heads));
    let packed = |index, parts: usize, part| {
        let [batch, len, _, _, width] = call.dims(index)?;
        call.expect_shape(index, &[batch, len, heads, parts, width])?;
        Heads::cut(call, index, heads * parts, (part..heads * parts).step_by(parts))
    };
    let ready = call.optional(1).is_some_and(|key| key.shape().len() == 4);
    let mut all = match (call.optional(1), call.optional(2)) {
        (None, None) => [packed(0, 3, 0)?, packed(0, 3, 1)?, packed(0, 3, 2)?],
        (_, None) => [whole(0)?, packed(1, 2, 0)?, packed(1, 2, 1)?],
        _ if ready => [whole(0)?, Heads::input(call, 1)?, Heads::input(call, 2)?],
        _ => [whole(0)?, whole(1)?, whole(2)?],
    };
    let ([batch, _, _, width], [.., len, value_width]) = (all[0].shape, all[2].shape);
    all[1].expect("keys", [batch, heads, len, width])?;
    all[2].expect("values", [batch, heads, len, value_width])?;
    if call.optional(3).is_some() {
        call.input_like(3, call.input(0)?)?;
        let bias: Vec<f64> = call.shaped(3, &[call.fit(&[heads, 2 * width + value_width], 0)?])?;
        // Keys and values that come by head are from an earlier step, and have their bias.
        for (part, x) in all.iter_mut().enumerate().take(if ready { 1 } else { 3 }) {
            for ([_, head, _], vector) in x.vectors() {
                let bias = &bias[part * heads * width + head * vector.len()..];
                vector.iter_mut().zip(bias).for_each(|(x, bias)| *x += bias);
            }
        }
    }
    Ok(all)
}

fn multi_head(call: &Call) -> Result<Vec<Tensor>> {
    let [q, k, v] = projections(call)?;
    let (past_keys, past_values) = (past(call, 6, &k)?, past(call, 7, &v)?);
    let ([batch, heads, queries, _], held, new) = (q.shape, past_keys.shape[2], k.shape[2]);
    past_values.expect("past values", [batch, heads, held, v.shape[3]])?;
    let (starts, total) = (call.filled(&[batch], held)?, held + new);
    let keys = present(call, &past_keys, &k, &starts, total)?;
    let values = present(call, &past_values, &v, &starts, total)?;

    let causal = call.flag("unidirectional", false)? && queries > 1;
    ensure!(
        !causal || queries == new,
        "expected a new key for each of {queries} queries, found {new}"
    );
    let span = |_, query: usize| 0..if causal { held + query + 1 } else { total };
    let (rank, mask) = match call.optional(4) {
        Some(mask) => (mask.shape().len(), call.integers(4)?),
        None => (0, Vec::new()),
    };
    match rank {
        0 if mask.is_empty() => {}
        1 => call.expect_shape(4, &[batch])?,
        2 => call.expect_shape(4, &[batch, total])?,
        _ => call.expect_shape(4, &[batch, queries, total])?,
    }
    let padding = |[item, _, query]: [usize; 3], key: usize| match rank {
        0 => false,
        1 => key as i64 >= mask[item],
        2 => mask[item * total + key] <= 0,
        _ => mask[(item * queries + query) * total + key] <= 0,
    };
    let filter = call.float("mask_filter_value", -10000.0)?;
    let bias = score_bias(call, 5, [batch, heads, queries, total])?;
    let adjust =
        |at, key, score| score + bias(at, key) + if padding(at, key) { filter } else { 0.0 };
    Ok(vec![
        attend(call, [&q, &keys, &values], span, adjust)?,
        keys.tensor(call)?,
        values.tensor(call)?,
    ])
}

fn rotary(call: &Call) -> Result<Tensor> {
    ensure!(!call.flag("is_packed_batching", false)?, "expected a batch that is not ragged");
    let ([_, half], rotated) = (call.dims(2)?, size(call.int("rotary_embedding_dim", 0)?)?);
    let by_head = call.input(0)?.shape().len() == 4;
    let mut x = if by_head {
        Heads::input(call, 0)?
    } else {
        let heads = match size(call.int("num_heads", 0)?)? {
            0 => divide(call.dims::<3>(0)?[2], half.saturating_mul(2))?,
            heads => heads,
        };
        call.dims::<3>(0).and(Heads::cut(call, 0, heads, 0..heads))?
    };
    let ([batch, _, len, width], given) = (x.shape, call.integers(1)?);
    let rotated = if rotated == 0 { width } else { rotated };
    ensure!(
        half.saturating_mul(2) == rotated,
        "expected {rotated} features to turn, found {half} angles"
    );
    let offset = call.input(1)?.shape().len() < 2 && given.len() == 1;
    if !offset {
        call.expect_shape(1, &[batch, len])?;
    }
    let position = |item: usize, index: usize| match offset {
        true => given[0].saturating_add(index as i64),
        false => given[item * len + index],
    };
    x.rotate(call, 2, call.flag("interleaved", false)?, position)?;
    if by_head { x.tensor(call) } else { x.joined(call) }
}
