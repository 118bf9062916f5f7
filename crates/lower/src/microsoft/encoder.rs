//! The layers of BERT and its kin, as ONNX Runtime's transformer optimizer fuses them.

use super::{plus, scaled_product, wide};
use crate::prelude::*;

pub(super) const OPERATORS: &[Operator] = &[
    many("Attention", 1, attention),
    many("EmbedLayerNormalization", 1, embed),
    many("QAttention", 1, quantized_attention),
    many("QEmbedLayerNormalization", 1, quantized_embed),
    many("SkipLayerNormalization", 1, |cx| skip_norm(cx, true)),
    many("SkipSimplifiedLayerNormalization", 1, |cx| skip_norm(cx, false)),
];

fn epsilon(cx: Cx) -> Result<f32> {
    cx.float("epsilon", 1e-12)
}

/// Normalizes the last axis, scales it and shifts it.
fn normalize<'a>(
    cx: Cx<'a>,
    x: Value<'a>,
    center: bool,
    gain: Value<'a>,
    shift: Option<Value<'a>>,
) -> Result<Value<'a>> {
    let (axes, row) = (vec![x.axis(-1)?], [x.dim(-1)?]);
    let y = x.apply(Op::Normalize { axes, center, epsilon: epsilon(cx)? })?;
    let y = y.mul(gain.widen()?.conform(&row)?)?;
    shift.map_or(Ok(y), |shift| y.add(shift.widen()?.conform(&row)?))
}

/// Gives the result, the mean, the inverse deviation and the sum that was normalized.
fn skip_norm(cx: Cx, center: bool) -> Result<Vec<Value>> {
    let (shift, bias) = if center { (cx.optional(3)?, 4) } else { (None, 3) };
    let (x, dtype) = (wide(cx, 0)?, cx.input(0)?.dtype());
    // The bias goes first, since it then joins the product that comes before.
    let sum = plus(cx, x, bias)?.add(wide(cx, 1)?.broadcastable(&x.shape())?)?;
    let y = normalize(cx, sum, center, cx.input(2)?, shift)?.cast(dtype)?;
    let mut outputs = vec![y, y, y];
    if cx.wants(1) || cx.wants(2) {
        let mean = sum.mean(&[-1])?;
        let mean = if center { mean } else { cx.full(mean.dtype(), &mean.shape(), 0)? };
        let deviation = sum.sub(mean)?;
        let variance = deviation.mul(deviation)?.mean(&[-1])?;
        outputs[1] = mean.cast(DType::F32)?;
        outputs[2] = variance.add(epsilon(cx)?)?.sqrt()?.rdiv(1)?.cast(DType::F32)?;
    }
    outputs.extend(cx.wants(3).then(|| sum.cast(dtype)).transpose()?);
    Ok(outputs)
}

/// The sum of each token's word, position and segment. `rows` reads the table at an input.
fn embedding_sum<'a>(
    cx: Cx<'a>,
    positions: Option<Value<'a>>,
    rows: impl Fn(usize, Value<'a>) -> Result<Value<'a>>,
) -> Result<Value<'a>> {
    let words = cx.input(0)?;
    let shape @ [_, len] = &words.shape_n()?;
    let positions = positions.map_or_else(|| cx.iota(len), |given| given.broadcastable(shape))?;
    let sum = rows(2, words)?.add(rows(3, positions)?)?;
    match cx.optional(1)? {
        Some(segments) => sum.add(rows(4, segments.conform(shape)?)?),
        None => Ok(sum),
    }
}

/// How many tokens of each sequence the mask keeps, or 0 without a mask.
fn mask_lengths(cx: Cx) -> Result<Value> {
    let shape: [Dim; 2] = cx.input(0)?.shape_n()?;
    match cx.optional(7)? {
        Some(mask) => mask.conform(&shape)?.equal(1)?.cast(DType::I32)?.sum(&[1])?.squeeze(&[1]),
        None => cx.full(DType::I32, &shape[..1], 0),
    }
}

fn table(cx: Cx, index: usize) -> Result<Value> {
    cx.input(index)?.shape_n::<2>()?;
    cx.input(index)
}

fn embed(cx: Cx) -> Result<Vec<Value>> {
    cx.accept(&["mask_index_type"]);
    let dtype = cx.input(2)?.dtype();
    let rows = |index, ids| table(cx, index)?.gather(0, ids)?.widen();
    let sum = embedding_sum(cx, cx.optional(8)?, rows)?;
    let y = normalize(cx, sum, true, cx.input(5)?, Some(cx.input(6)?))?;
    Ok(vec![y.cast(dtype)?, mask_lengths(cx)?, sum.cast(dtype)?])
}

fn quantized_embed<'a>(cx: Cx<'a>) -> Result<Vec<Value<'a>>> {
    // The five tables and vectors are inputs 2 to 6, with scales from 8 and zero points from 13.
    let real = |index: usize, levels: Value<'a>| {
        let parameter = |first: usize| cx.input(first + index - 2)?.item();
        cx.call("DequantizeLinear", &[levels, parameter(8)?, parameter(13)?], &[])
    };
    let sum = embedding_sum(cx, None, |index, ids| real(index, table(cx, index)?.gather(0, ids)?))?;
    let (gain, shift) = (real(5, cx.input(5)?)?, real(6, cx.input(6)?)?);
    Ok(vec![normalize(cx, sum, true, gain, Some(shift))?, mask_lengths(cx)?])
}

fn attention(cx: Cx) -> Result<Vec<Value>> {
    let projected = plus(cx, wide(cx, 0)?.matmul(wide(cx, 1)?)?, 2)?;
    let context = Context { mask: cx.optional(3)?, past: cx.optional(4)?, bias: cx.optional(5)? };
    attend(cx, projected, context, cx.input(0)?.dtype())
}

fn quantized_attention(cx: Cx) -> Result<Vec<Value>> {
    let (zeros, scale) = ([cx.optional(6)?, cx.optional(7)?], wide(cx, 3)?.mul(wide(cx, 4)?)?);
    let projected = plus(cx, scaled_product(cx, cx.inputs()?, zeros, scale)?, 2)?;
    let context = Context { mask: cx.optional(5)?, past: cx.optional(8)?, bias: None };
    attend(cx, projected, context, cx.input(2)?.dtype())
}

/// The optional inputs that both forms of attention have, in other positions.
struct Context<'a> {
    mask: Option<Value<'a>>,
    /// Earlier keys and values: `[2, batch, heads, len, size]`.
    past: Option<Value<'a>>,
    bias: Option<Value<'a>>,
}

/// Self-attention of tokens whose queries, keys and values lie side by side in `projected`.
fn attend<'a>(
    cx: Cx<'a>,
    projected: Value<'a>,
    context: Context<'a>,
    dtype: DType,
) -> Result<Vec<Value<'a>>> {
    // ONNX Runtime has these for GPUs only.
    for name in ["do_rotary", "past_present_share_buffer"] {
        ensure(!cx.flag(name, false)?, &format!("attribute {name:?} to be 0"), 1)?;
    }
    cx.accept(&["rotary_embedding_dim"]);
    let [q, mut k, mut v] = heads(cx, projected)?;
    let [batch, heads, queries, size] = q.shape_n()?;
    if let Some(past) = context.past {
        let shape = [2.into(), batch.clone(), heads.clone(), past.dim(3)?, size.clone()];
        let past = past.conform(&shape)?.widen()?;
        (k, v) = (cx.concat(&[past.at(0, 0)?, k], 2)?, cx.concat(&[past.at(0, 1)?, v], 2)?);
    }
    let scale = match cx.float("scale", 0.0)? {
        0.0 => (cx.fixed_size(&size)? as f64).sqrt().recip(),
        scale => scale.into(),
    };
    let mut scores = q.matmul(k.t()?)?.mul(scale)?;
    if let Some(bias) =
        score_bias(cx, &context, scores.dtype(), [batch, heads, queries, k.dim(2)?])?
    {
        scores = scores.add(bias)?;
    }
    let y = scores.softmax(3)?.matmul(v)?.move_axis(1, 2)?.merge_axes(2..4)?;
    let present = cx.wants(1).then(|| cx.stack(&[k, v], 0)).transpose()?;
    [y].into_iter().chain(present).map(|output| output.cast(dtype)).collect()
}

/// The queries, keys and values, each as `[batch, heads, len, size]`.
fn heads<'a>(cx: Cx<'a>, projected: Value<'a>) -> Result<[Value<'a>; 3]> {
    let ([_, _, total], heads) = (projected.shape_n()?, cx.required::<usize>("num_heads")?);
    let widths = match cx.attr::<Vec<usize>>("qkv_hidden_sizes")? {
        Some(widths) => widths,
        None => vec![cx.fixed_size(&total)? / 3; 3],
    };
    let divides = |width: &usize| heads > 0 && width.is_multiple_of(heads);
    let fits = widths.len() == 3 && widths.iter().all(divides);
    ensure(fits, &format!("three widths that divide into {heads} heads"), &widths)?;
    cx.check("the weights' width", total, Relation::Equal, widths.iter().sum::<usize>())?;
    let part = |index: usize| {
        let (start, width) = (widths[..index].iter().sum::<usize>(), widths[index]);
        let sizes = [heads.into(), (width / heads).into()];
        projected.slice(2, start, width)?.split_axis(2, &sizes)?.move_axis(2, 1)
    };
    Ok([part(0)?, part(1)?, part(2)?])
}

/// What is added to scores of this shape. The mask's penalty is finite, as in ONNX Runtime, so a
/// query whose keys are all masked still attends to them.
fn score_bias<'a>(
    cx: Cx<'a>,
    context: &Context<'a>,
    dtype: DType,
    shape: [Dim; 4],
) -> Result<Option<Value<'a>>> {
    let [_, _, queries, keys] = &shape;
    let (zero, penalty) = (cx.scalar(dtype, 0)?, cx.float("mask_filter_value", -10000.0)?);
    let visible = context.mask.map(|mask| visible_keys(cx, mask, &shape)).transpose()?;
    let mut sum = visible.map(|visible| visible.select(zero, penalty)).transpose()?;
    if cx.flag("unidirectional", false)? {
        let own = cx.iota_along(queries, 0, 2)?.add(keys - queries)?;
        sum = Some(cx.iota(keys)?.less_equal(own)?.select(sum.unwrap_or(zero), f32::MIN)?);
    }
    if let Some(bias) = context.bias {
        let bias = bias.widen()?.broadcastable(&shape)?;
        sum = Some(sum.map_or(Ok(bias), |sum| sum.add(bias))?);
    }
    Ok(sum)
}

/// A mask has a flag for each key, or for each query and key. Or it has the end of each sequence,
/// and then perhaps the start of each.
fn visible_keys<'a>(cx: Cx<'a>, mask: Value<'a>, shape: &[Dim; 4]) -> Result<Value<'a>> {
    let [batch, _, _, keys] = shape;
    ensure(mask.dtype() == DType::I32, "a mask of i32", mask)?;
    match mask.rank() {
        1 => {
            // With the ends alone, the starts are zeros that are padded on.
            let (len, both) = (mask.dim(0)?, batch * 2);
            cx.check("the mask's length", &len, Relation::AtLeast, batch)?;
            cx.check("the mask's length", &len, Relation::AtMost, &both)?;
            let bounds = mask.pad(&[(Dim::ZERO, both - len)], 0)?;
            let bound = |start: &Dim| bounds.slice(0, start, batch)?.along(0, 4);
            let key = cx.iota(keys)?.cast(DType::I32)?;
            key.less(bound(&Dim::ZERO)?)?.and(key.greater_equal(bound(batch)?)?)
        }
        2 => mask.greater(0)?.unsqueeze(&[1, 2])?.broadcastable(shape),
        3 => mask.greater(0)?.unsqueeze(&[1])?.broadcastable(shape),
        _ => Err(invalid("a mask of rank 1, 2 or 3", mask)),
    }
}
