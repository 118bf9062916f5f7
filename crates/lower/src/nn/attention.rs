//! Attention and its relatives. It is spelled out, and a pass fuses it where that is possible.

use super::quantize::dtype_attribute;
use super::scan::scan;
use super::{floats, repeat_each};
use crate::prelude::*;

pub(super) const OPERATORS: &[Operator] = &[
    many("Attention", 23, attention),
    many("LinearAttention", 27, linear_attention),
    one("RotaryEmbedding", 23, rotary),
];

/// `[batch, len, heads * size]` as `[batch, len, heads, size]`.
pub(crate) fn split_heads(x: Value, heads: usize) -> Result<Value> {
    let [_, _, width] = x.shape_n()?;
    ensure(heads > 0, "a positive number of heads", heads)?;
    x.split_axis(2, &[heads.into(), width.div_floor(&heads.into())])
}

/// `x` as `[batch, heads, len, size]`. The attribute gives the heads of a tensor of rank 3.
fn by_head<'a>(cx: Cx, x: Value<'a>, attribute: &str) -> Result<Value<'a>> {
    if x.rank() == 3 {
        return split_heads(x, cx.required(attribute)?)?.move_axis(2, 1);
    }
    let [_, found, _, _] = x.shape_n()?;
    if let Some(heads @ 1..) = cx.attr::<usize>(attribute)? {
        cx.check("the number of heads", found, Relation::Equal, heads)?;
    }
    Ok(x)
}

/// Undoes [`by_head`] for a result that has the rank of `like`.
pub(crate) fn join_heads<'a>(y: Value<'a>, like: Value) -> Result<Value<'a>> {
    if like.rank() == 3 { y.move_axis(1, 2)?.merge_axes(2..4) } else { Ok(y) }
}

/// How many of the `many` heads share each of the `few`.
pub(crate) fn group_size(many: usize, few: usize) -> Result<usize> {
    ensure(few > 0 && many.is_multiple_of(few), "heads that divide into groups", [many, few])?;
    Ok(many / few)
}

/// The size as a constant, which the passes need, unless only the run can tell it.
fn constant_if_possible(cx: Cx, size: Dim) -> Result<Dim> {
    Ok(cx.decided_by_sizes(&size)?.map_or(size, Dim::from))
}

/// `x / sqrt(head_size)`.
fn scale_by_default<'a>(cx: Cx<'a>, x: Value<'a>, head_size: &Dim) -> Result<Value<'a>> {
    match cx.decided_by_sizes(head_size)? {
        Some(size) => x.mul((size as f64).sqrt().recip()),
        None => x.div(cx.scalar(x.dtype(), head_size)?.sqrt()?),
    }
}

/// The softmax over the last axis, with zeros for a row that is all minus infinity.
fn safe_softmax(x: Value) -> Result<Value> {
    let sees_a_key = x.equal(f64::NEG_INFINITY)?.not()?.reduce(Reduction::Max, &[-1])?;
    sees_a_key.not()?.select(0, x.softmax(-1)?)
}

fn attention<'a>(cx: Cx<'a>) -> Result<Vec<Value<'a>>> {
    let ([query, key], value) = (floats(cx)?, cx.input(2)?);
    let q = by_head(cx, query, "q_num_heads")?.widen()?;
    let dtype = q.dtype();
    let (k, v) = (by_head(cx, key, "kv_num_heads")?, by_head(cx, value, "kv_num_heads")?);
    let [batch, heads, queries, size] = q.shape_n()?;
    let heads = constant_if_possible(cx, heads)?;
    let q = q.conform(&[batch.clone(), heads.clone(), queries.clone(), size.clone()])?;
    let (shared, new) = (constant_if_possible(cx, k.dim(1)?)?, k.dim(2)?);
    let (past_key, past_value) = (cx.optional(4)?, cx.optional(5)?);
    let paired = past_key.is_some() == past_value.is_some();
    ensure(paired, "past keys and values together", [past_key, past_value])?;
    let past = past_key.map_or(Ok(Dim::ZERO), |keys| keys.dim(2))?;
    let present = |old: Option<_>, x: Value<'a>, size: Dim| {
        let shape = |len: &Dim| [batch.clone(), shared.clone(), len.clone(), size.clone()];
        let old = old.map(|old| Value::conform(old, &shape(&past))).transpose()?;
        cx.concat(&old.into_iter().chain([x.conform(&shape(&new))?]).collect::<Vec<_>>(), 2)
    };
    let keys = present(past_key, k, size.clone())?;
    let values = present(past_value, v, v.dim(3)?)?;
    let group = heads.div_floor(&shared);
    cx.check("the number of heads of keys", &shared, Relation::AtLeast, 1)?;
    cx.check("the number of heads of queries", &heads, Relation::Equal, &group * &shared)?;
    let for_each_head = |x: Value<'a>| {
        repeat_each(x.cast(dtype)?, &[(1, group.clone())])?.conform(&[
            batch.clone(),
            heads.clone(),
            &past + &new,
            x.dim(3)?,
        ])
    };

    let products = q.matmul(for_each_head(keys)?.t()?)?;
    let scores = match cx.attr::<f32>("scale")? {
        Some(scale) => products.mul(scale)?,
        None => scale_by_default(cx, products, &size)?,
    };
    let cap = cx.float("softcap", 0.0)?;
    let capped = if cap > 0.0 { scores.div(cap)?.tanh()?.mul(cap)? } else { scores };
    let bias = Bias::read(
        cx,
        dtype,
        &[batch.clone(), heads.clone(), queries, &past + &new],
        past.clone(),
    )?;
    let biased = bias.sum.map_or(Ok(capped), |bias| capped.add(bias))?;
    let precision = dtype_attribute(cx, "softmax_precision")?.unwrap_or(dtype);
    let logits = biased.cast(precision)?;
    let weights = if cap > 0.0 { logits.softmax(3) } else { safe_softmax(logits) }?.cast(dtype)?;
    let y = bias.zero_blind_rows(weights.matmul(for_each_head(values)?)?)?;

    let mut outputs = vec![join_heads(y, query)?.cast(query.dtype())?, keys, values];
    let stage = cx.int("qk_matmul_output_mode", 0)?;
    ensure((0..4).contains(&stage), "attribute \"qk_matmul_output_mode\" to lie in 0..4", stage)?;
    if cx.wants(3) {
        let shown = [scores, capped, biased].get(stage as usize).copied();
        outputs.push(shown.map_or_else(|| bias.zero_blind_rows(weights), Ok)?.cast(query.dtype())?);
    }
    Ok(outputs)
}

/// What is added to the scores: minus infinity where a query may not see a key.
struct Bias<'a> {
    sum: Option<Value<'a>>,
    /// Whether some query may be left without any key.
    may_blind: bool,
}

impl<'a> Bias<'a> {
    fn read(cx: Cx<'a>, dtype: DType, scores: &[Dim; 4], past: Dim) -> Result<Self> {
        let [batch, _, queries, keys] = scores;
        let reach = |name| match cx.int(name, -1)? {
            -1 => Ok(None),
            size @ 0.. => Ok(Some(size)),
            size => Err(invalid(format!("attribute {name:?} to be at least -1"), size)),
        };
        let (left, right) = (reach("left_window_size")?, reach("right_window_size")?);
        let right = if cx.flag("is_causal", false)? { Some(0) } else { right };
        let lengths = cx.optional(6)?;
        ensure(
            lengths.is_none() || cx.optional(4)?.is_none(),
            "no lengths beside a past",
            lengths,
        )?;
        let lengths =
            lengths.map(|x| x.conform(std::slice::from_ref(batch))?.along(0, 4)).transpose()?;
        let mask = cx.optional(3)?;

        // Positions are i32, which is vectorized and holds every size.
        let positions = |len, axis| cx.iota_along(len, axis, 2)?.cast(DType::I32);
        let mut visible = Vec::new();
        if let Some(lengths) = lengths {
            visible.push(cx.iota(keys)?.less(lengths)?);
        }
        if left.or(right).is_some() {
            let offset = lengths.map_or_else(|| cx.scalar(DType::I64, past), |x| x.sub(queries))?;
            let own = positions(queries, 0)?.add(offset.cast(DType::I32)?)?;
            let ahead = positions(keys, 1)?.sub(own)?;
            let narrow = |size: i64| size.min(i32::MAX.into());
            visible.extend(left.map(|size| ahead.greater_equal(-narrow(size))).transpose()?);
            visible.extend(right.map(|size| ahead.less_equal(narrow(size))).transpose()?);
        }
        let mut sum = None;
        if let Some(mask) = mask {
            let boolean = mask.dtype() == DType::Bool;
            let (mut mask, fill) =
                if boolean { (mask, 0.0) } else { (mask.cast(dtype)?, f64::NEG_INFINITY) };
            if mask.rank() > 0 && (cx.opset() > 23 || mask.dim(-1)? != Dim::ONE) {
                cx.check(
                    "the mask's length",
                    mask.dim(-1)?,
                    Relation::AtMost,
                    keys.maximum(&Dim::ONE),
                )?;
                mask = mask.pad(&[(Dim::ZERO, keys - mask.dim(-1)?)], fill)?;
            }
            let mask = mask.broadcastable(scores)?;
            if boolean { visible.push(mask) } else { sum = Some(mask) }
        }
        for visible in visible {
            let so_far = sum.map_or_else(|| cx.scalar(dtype, 0), Ok)?;
            sum = Some(visible.select(so_far, f64::NEG_INFINITY)?);
        }
        Ok(Self { sum, may_blind: mask.or(lengths).is_some() || left.is_some() })
    }

    /// Replaces the rows of queries that see no key, which are NaN, by zeros.
    fn zero_blind_rows(&self, x: Value<'a>) -> Result<Value<'a>> {
        let Some(sum) = self.sum.filter(|_| self.may_blind) else { return Ok(x) };
        let greatest = if sum.rank() == 0 { sum } else { sum.reduce(Reduction::Max, &[-1])? };
        greatest.equal(f64::NEG_INFINITY)?.select(0, x)
    }
}

fn rotary<'a>(cx: Cx<'a>) -> Result<Value<'a>> {
    let [input, cosines, sines] = floats(cx)?;
    let x = by_head(cx, input, "num_heads")?;
    let [batch, _, len, size] = x.shape_n()?;
    let rotated = match cx.attr::<usize>("rotary_embedding_dim")? {
        None | Some(0) => size.clone(),
        Some(rotated) => rotated.into(),
    };
    let half = rotated.div_floor(&2.into());
    cx.check("the size to rotate", &rotated, Relation::Equal, &half * 2)?;
    let positions = cx.optional(3)?;
    let for_tokens = |cache: Value<'a>| {
        let cache = positions.map_or(Ok(cache), |positions| cache.gather(0, positions))?;
        let cache = cache.conform(&[cache.dim(0)?, cache.dim(1)?, half.clone()])?;
        cache.broadcastable(&[batch.clone(), len.clone(), half.clone()])?.unsqueeze(&[1])
    };
    let interleaved = cx.flag("interleaved", false)?;
    join_heads(rotate(x, for_tokens(cosines)?, for_tokens(sines)?, interleaved)?, input)
}

/// Turns the first features of `[batch, heads, len, size]`, a pair for each angle. The two members
/// of a pair are neighbours, or as far apart as there are angles.
pub(crate) fn rotate<'a>(
    x: Value<'a>,
    cosines: Value<'a>,
    sines: Value<'a>,
    interleaved: bool,
) -> Result<Value<'a>> {
    let (builder, size, half) = (x.builder, x.dim(3)?, cosines.dim(3)?);
    let (pair, axis, rotated) = match interleaved {
        true => ([half.clone(), 2.into()], 4, half * 2),
        false => ([2.into(), half.clone()], 3, half * 2),
    };
    let pairs = x.slice(3, 0, &rotated)?.split_axis(3, &pair)?;
    let signs =
        builder.constant(Tensor::vector(vec![-1.0, 1.0]).cast(x.dtype()))?.along(axis, 5)?;
    let across = pairs.reverse(&[axis])?.mul(sines.unsqueeze(&[axis])?.mul(signs)?)?;
    let y = pairs.mul(cosines.unsqueeze(&[axis])?)?.add(across)?.merge_axes(3..5)?;
    if rotated == size {
        return Ok(y);
    }
    builder.concat(&[y, x.slice(3, &rotated, &size - &rotated)?], 3)?.reshape(&x.shape())
}

fn linear_attention<'a>(cx: Cx<'a>) -> Result<Vec<Value<'a>>> {
    let [query, key, value] = floats(cx)?;
    // It is a hint that changes no result.
    cx.accept(&["chunk_size"]);
    let [batch, len, _] = query.shape_n()?;
    let (q_heads, k_heads) = (cx.required("q_num_heads")?, cx.required("kv_num_heads")?);
    let v_heads = cx.attr("v_num_heads")?.filter(|&heads| heads > 0);
    let valid = v_heads.is_none() || q_heads == k_heads;
    ensure(valid, "as many heads of queries as of keys", [q_heads, k_heads])?;
    let heads = v_heads.unwrap_or(k_heads);
    let (readers, writers) = (group_size(q_heads, k_heads)?, group_size(heads, k_heads)?);

    // Each sequence is [len, batch, heads, rows, columns], to meet a state [.., keys, values].
    let sequence = |x: Value<'a>, heads| {
        let x = x.conform(&[batch.clone(), len.clone(), x.dim(2)?])?.widen()?;
        split_heads(x, heads)?.move_axis(1, 0)?.unsqueeze(&[3])
    };
    let q = sequence(query, q_heads)?;
    let size = q.dim(4)?;
    let by_key =
        |rows: usize| [len.clone(), batch.clone(), k_heads.into(), rows.into(), size.clone()];
    let q = repeat_each(q.reshape(&by_key(readers))?, &[(2, writers)])?;
    let k = repeat_each(sequence(key, k_heads)?.conform(&by_key(1))?, &[(2, writers)])?;
    let v = sequence(value, heads)?;
    let shape = [batch.clone(), heads.into(), size.clone(), v.dim(4)?];
    let mut sequences = vec![q, k, v];

    let rule = cx.choice("update_rule", &["gated_delta", "gated", "delta", "linear"])?;
    let (decay, rate) = (cx.optional(4)?, cx.optional(5)?);
    let matches =
        (decay.is_some(), rate.is_some()) == (rule.contains("gated"), rule.contains("delta"));
    ensure(matches, &format!("the decay and beta of the rule {rule:?}"), [decay, rate])?;
    let column = |rows: Dim| [len.clone(), batch.clone(), heads.into(), rows, Dim::ONE];
    if let Some(decay) = decay {
        sequences.push(sequence(decay, heads)?.exp()?.t()?.broadcastable(&column(size.clone()))?);
    }
    if let Some(rate) = rate {
        sequences.push(sequence(rate, 1)?.move_axis(4, 2)?.broadcastable(&column(Dim::ONE))?);
    }
    let past =
        cx.optional(3)?.map_or_else(|| cx.full(query.dtype(), &shape, 0), |x| x.conform(&shape))?;

    let step = |elements: &[Value<'a>], state: &[Value<'a>]| {
        let (q, k, mut update, mut state) = (elements[0], elements[1], elements[2], state[0]);
        if decay.is_some() {
            state = state.mul(elements[3])?;
        }
        if rate.is_some() {
            update = update.sub(k.matmul(state)?)?.mul(elements[elements.len() - 1])?;
        }
        let state = state.add(k.t()?.mul(update)?)?;
        let scanned = [q.matmul(state)?].into_iter().chain(cx.wants(2).then_some(state)).collect();
        Ok(Step { condition: None, carried: vec![state], scanned })
    };
    let results = scan(cx, &len, &sequences, &[past.widen()?.cast(q.dtype())?], || Ok(step))?;
    let y = results[1].move_axis(1, 0)?.merge_axes(2..5)?;
    let y = match cx.float("scale", 0.0)? {
        0.0 => scale_by_default(cx, y, &size)?,
        scale => y.mul(scale)?,
    };
    let y = y.cast(query.dtype())?;
    let states = results.get(2).map(|states| states.move_axis(1, 0)?.cast(past.dtype()));
    [Ok(y), results[0].cast(past.dtype())].into_iter().chain(states).collect()
}
