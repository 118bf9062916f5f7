//! Attention as a recurrence over a matrix of state for each head.

use ndarray::{ArrayView1, ArrayViewMut2};
use pellucid_tensor::Tensor;

use super::{Operator, many};
use crate::call::Call;
use crate::error::{Result, ensure};
use crate::layout::{divide, size};
use crate::number::tensor;

const ATTRIBUTES: &str = "chunk_size kv_num_heads q_num_heads v_num_heads scale update_rule";

pub const OPERATORS: &[Operator] = &[many("LinearAttention", 6, ATTRIBUTES, linear_attention)];

/// An input with features for each token and head.
struct Heads {
    values: Vec<f64>,
    count: usize,
    width: usize,
}

impl Heads {
    fn read(call: &Call, index: usize, count: usize) -> Result<Self> {
        let ([batch, len, _], [_, _, features]) = (call.dims(0)?, call.dims(index)?);
        let width = divide(features, count)?;
        ensure!(width > 0, "expected features in input {index}, found none");
        Ok(Self { values: call.shaped(index, &[batch, len, features])?, count, width })
    }

    /// The features of one of `heads` heads, which share these evenly.
    fn of(&self, token: usize, head: usize, heads: usize) -> ArrayView1<'_, f64> {
        let own = head / (heads / self.count);
        self.values[(token * self.count + own) * self.width..][..self.width].into()
    }
}

fn linear_attention(call: &Call) -> Result<Vec<Tensor>> {
    let (dtype, [batch, len, _]) = (call.float_input(0)?.dtype(), call.dims(0)?);
    let rule = call.choice("update_rule", &["gated_delta", "gated", "delta", "linear"])?;
    for (index, needed) in [(4, rule.contains("gated")), (5, rule.contains("delta"))] {
        let expected = if needed { "an" } else { "no" };
        ensure!(
            call.optional(index).is_some() == needed,
            "expected {expected} input {index} for {rule}"
        );
    }
    let q = Heads::read(call, 0, call.positive("q_num_heads", None)?)?;
    let k = Heads::read(call, 1, call.positive("kv_num_heads", None)?)?;
    let heads = Some(size(call.int("v_num_heads", 0)?)?).filter(|&n| n > 0).unwrap_or(k.count);
    let (v, readers) = (Heads::read(call, 2, heads)?, heads.max(q.count));
    divide(heads, k.count)?;
    divide(readers, q.count)?;
    let sharing = divide(readers, heads)?;
    ensure!(q.width == k.width, "expected keys of {} features, found {}", q.width, k.width);
    let decay = call.optional(4).map(|_| Heads::read(call, 4, heads)).transpose()?;
    let rate = call.optional(5).map(|_| Heads::read(call, 5, call.dims::<3>(5)?[2])).transpose()?;
    ensure!(
        decay.as_ref().is_none_or(|decay| [1, k.width].contains(&decay.width))
            && rate.as_ref().is_none_or(|rate| [1, heads].contains(&rate.count)),
        "expected decay and beta for {heads} heads of {} features",
        k.width
    );
    let scale = Some(call.float("scale", 0.0)?).filter(|&scale| scale != 0.0);
    let scale = scale.unwrap_or((k.width as f64).powf(-0.5));

    let state_shape = [batch, heads, k.width, v.width];
    let shape = [batch, len, readers.saturating_mul(v.width)];
    let history_shape = [batch, if call.wants(2) { len } else { 0 }, heads, k.width, v.width];
    let mut states = call.shaped_or(3, &state_shape, 0.0)?;
    let (mut y, mut history) = (call.buffer(&shape)?, call.buffer(&history_shape)?);
    for token in 0..batch * len {
        call.interrupt.check()?;
        for head in 0..heads {
            let state = &mut states[(token / len * heads + head) * k.width * v.width..];
            let mut state = ArrayViewMut2::from_shape((k.width, v.width), state)?;
            if let Some(decay) = &decay {
                let rates = decay.of(token, head, heads).into_iter().cycle();
                state.outer_iter_mut().zip(rates).for_each(|(mut row, rate)| row *= rate.exp());
            }
            let (key, mut value) = (k.of(token, head, heads), v.of(token, head, heads).to_owned());
            if let Some(rate) = &rate {
                value = (value - key.dot(&state)) * rate.of(token, head, heads)[0];
            }
            state.outer_iter_mut().zip(key).for_each(|(mut row, &key)| row.scaled_add(key, &value));
            for reader in head * sharing..(head + 1) * sharing {
                y.extend(q.of(token, reader, readers).dot(&state) * scale);
            }
            if call.wants(2) {
                history.extend(state.iter().copied());
            }
        }
    }
    let state_dtype = call.optional(3).map_or(dtype, Tensor::dtype);
    Ok(vec![
        tensor(dtype, &shape, &y)?,
        tensor(state_dtype, &state_shape, &states)?,
        tensor(state_dtype, &history_shape, &history)?,
    ])
}
