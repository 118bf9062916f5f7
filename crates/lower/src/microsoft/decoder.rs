//! The attention and the rotary embedding of ONNX Runtime's language models.

use crate::nn::attention::{group_size, join_heads, rotate, split_heads};
use crate::prelude::*;

pub(super) const OPERATORS: &[Operator] = &[
    many("GroupQueryAttention", 1, grouped),
    many("MultiHeadAttention", 1, multi_head),
    one("RotaryEmbedding", 1, rotary),
];

/// An input that has the dtype of the first, which is a float no wider than f32.
fn floats<'a>(cx: Cx<'a>, index: usize) -> Result<Option<Value<'a>>> {
    let (first, input) = (cx.input(0)?, cx.optional(index)?);
    let narrow = matches!(first.dtype(), DType::F32 | DType::F16 | DType::BF16);
    let alike = input.is_none_or(|input| input.dtype() == first.dtype());
    ensure(narrow && alike, "f32, f16 or bf16 inputs of one dtype", (first, input))?;
    Ok(input)
}

fn required_floats<'a>(cx: Cx<'a>, index: usize) -> Result<Value<'a>> {
    floats(cx, index)?.map_or_else(|| cx.input(index), Ok)
}

/// `[batch, len, heads * size]` as `[batch, heads, len, size]`.
fn by_head(x: Value, heads: usize) -> Result<Value> {
    split_heads(x, heads)?.move_axis(2, 1)
}

/// Checks that `x` has this shape, which it then has as expressions too. Unlike a reshape, this
/// never copies a cache that has room to grow.
fn checked<'a>(x: Value<'a>, shape: &[Dim; 4]) -> Result<Value<'a>> {
    for (found, expected) in x.shape_n::<4>()?.iter().zip(shape) {
        x.builder.check("a size", found, Relation::Equal, expected)?;
    }
    x.slices(shape.iter().map(|len| Span::new(0, len)).enumerate())
}

/// What attention takes besides its queries, keys and values.
struct Scoring<'a> {
    softcap: Option<f32>,
    /// It broadcasts to `[batch, heads, queries, keys]`.
    bias: Option<Value<'a>>,
    /// The first key that each query sees and the one after its last. Each broadcasts to
    /// `[batch, queries]`.
    span: Option<[Value<'a>; 2]>,
}

/// The operands are `[batch, heads, len, size]`, and the result is `[batch, len, heads * size]`.
fn attend<'a>(cx: Cx<'a>, [q, k, v]: [Value<'a>; 3], scoring: Scoring<'a>) -> Result<Value<'a>> {
    let ([batch, heads, queries, size], [_, shared, keys, _]) = (q.shape_n()?, k.shape_n()?);
    let groups =
        [shared.clone(), group_size(cx.fixed_size(&heads)?, cx.fixed_size(&shared)?)?.into()];
    let mut operands = vec![q.widen()?.split_axis(1, &groups)?];
    operands.extend([k.widen()?.unsqueeze(&[2])?, v.widen()?.unsqueeze(&[2])?]);
    if let Some(bias) = scoring.bias {
        let scores = [batch.clone(), heads, queries.clone(), keys];
        operands.push(bias.widen()?.expand(&scores)?.split_axis(1, &groups)?);
    }
    if let Some(bounds) = scoring.span {
        let shape = [batch, queries];
        let [start, end] = bounds.map(|bound| bound.cast(DType::I32)?.expand(&shape));
        operands.push(cx.stack(&[start?, end?], 2)?.unsqueeze(&[1, 2])?);
    }
    let scale = match cx.float("scale", 0.0)? {
        0.0 => (cx.decided(&size)? as f32).sqrt().recip(),
        scale => scale,
    };
    let op = Op::Attention { scale, softcap: scoring.softcap, zero_nan: false, zero_masked: false };
    let y = cx.emit(op, &operands)?.cast(cx.input(0)?.dtype())?;
    y.move_axis(3, 1)?.merge_axes(2..5)
}

/// The past keys or values, and `new` with the same expressions for its sizes.
fn with_past<'a>(cx: Cx<'a>, index: usize, new: Value<'a>) -> Result<[Value<'a>; 2]> {
    let past = floats(cx, index)?.map_or_else(|| new.slice(2, 0, 0), Ok)?;
    let [batch, heads, _, size] = past.shape_n()?;
    Ok([past, checked(new, &[batch, heads, new.dim(2)?, size])?])
}

/// Rotates `[batch, heads, len, size]` by the angles of `[batch, len]` positions. The cosines are
/// input `tables`, and the sines the next.
fn rotate_at<'a>(
    cx: Cx<'a>,
    x: Value<'a>,
    positions: Value<'a>,
    tables: usize,
    interleaved: bool,
) -> Result<Value<'a>> {
    let (cosines, sines) = (required_floats(cx, tables)?, required_floats(cx, tables + 1)?);
    let shape @ [known, _] = &cosines.shape_n()?;
    let positions = from_start(positions, known)?;
    let angles =
        |table: Value<'a>| table.conform(shape)?.gather(0, positions)?.widen()?.unsqueeze(&[1]);
    rotate(x.widen()?, angles(cosines)?, angles(sines)?, interleaved)
}

/// Integers as indices into `len` elements. A negative one ends the run, like one past the end.
fn from_start<'a>(indices: Value<'a>, len: &Dim) -> Result<Value<'a>> {
    let indices = indices.indices()?;
    indices.less(0)?.select(indices.min(-len - 1)?, indices)?.wrap_index(len)
}

/// Where the new tokens of each sequence of a batch go. Sequences are padded on the right.
struct Places<'a> {
    /// `[batch, 1]`: the tokens that are not padding, the new ones included.
    lengths: Value<'a>,
    /// `[batch, new]`
    positions: Value<'a>,
    /// The positions of the padding that follows the new tokens, and then theirs. Each sequence has
    /// as many as the shortest needs; the excess lands on the last position, before any token does.
    written: Value<'a>,
    /// The length of the batch, with its padding.
    total: Dim,
    /// How many of the `written` are padding.
    slack: Dim,
}

impl<'a> Places<'a> {
    fn read(cx: Cx<'a>, batch: &Dim, new: &Dim) -> Result<Self> {
        let (lasts, total) = (cx.input(5)?, cx.input(6)?);
        ensure(
            [lasts, total].iter().all(|x| x.dtype() == DType::I32),
            "i32 lengths",
            [lasts, total],
        )?;
        let total = total.one_size()?;
        cx.check("the total length", &total, Relation::AtLeast, new)?;
        let lengths = from_start(lasts.reshape(&[batch.clone(), Dim::ONE])?, &total)?.add(1)?;
        let ends = lengths.max(new)?;
        let positions = ends.sub(new)?.add(cx.iota(new)?)?;
        let least = ends.reduce(Reduction::Min, &[0])?.min(&total)?;
        let slack = cx.scalar(DType::I64, &total)?.sub(least)?.one_size()?;
        let padding = ends.add(cx.iota(&slack)?)?.min(&total - 1)?;
        let written = cx.concat(&[padding, positions], 1)?.unsqueeze(&[1, 3])?;
        Ok(Self { lengths, positions, written, total, slack })
    }

    /// Grows a cache to `total` unless it is that long, and writes `new` and the padding after it.
    fn write(&self, [past, new]: [Value<'a>; 2]) -> Result<Value<'a>> {
        let (builder, [batch, heads, held, size]) = (past.builder, past.shape_n()?);
        builder.check("the total length", &self.total, Relation::AtMost, &held + new.dim(2)?)?;
        let zeros =
            builder.full(past.dtype(), &[batch.clone(), heads, self.slack.clone(), size], 0)?;
        let rows = builder.concat(&[zeros, new], 2)?;
        let indices = checked(self.written, &[batch, Dim::ONE, rows.dim(2)?, Dim::ONE])?;
        let op = Op::Splice { axis: 2, length: self.total.maximum(&held) };
        builder.emit(op, &[past, indices, rows])
    }
}

fn grouped<'a>(cx: Cx<'a>) -> Result<Vec<Value<'a>>> {
    let (heads, shared): (usize, usize) = (cx.required("num_heads")?, cx.required("kv_num_heads")?);
    ensure(cx.int("smooth_softmax", 0)? != 1, "a plain softmax", format_args!("smooth_softmax"))?;
    let query = required_floats(cx, 0)?;
    let [mut q, mut k, v] = if floats(cx, 1)?.or(floats(cx, 2)?).is_none() {
        let all = by_head(query, heads + 2 * shared)?;
        [
            all.slice(1, 0, heads)?,
            all.slice(1, heads, shared)?,
            all.slice(1, heads + shared, shared)?,
        ]
    } else {
        [by_head(query, heads)?, by_head(cx.input(1)?, shared)?, by_head(cx.input(2)?, shared)?]
    };
    let [batch, _, new, size] = q.shape_n()?;
    let shape = |len: &Dim| [batch.clone(), shared.into(), len.clone(), size.clone()];
    let v = checked(v, &shape(&new))?;
    k = checked(k, &shape(&new))?;
    let places = Places::read(cx, &batch, &new)?;

    let (interleaved, given) = (cx.flag("rotary_interleaved", false)?, cx.optional(9)?);
    if cx.flag("do_rotary", false)? {
        let mut positions = places.positions;
        if let Some(given) = given {
            // A first prompt counts on from the first position that it is given.
            let given = given.conform(&positions.shape())?.indices()?;
            let first = given.flatten()?.pad(&[(Dim::ZERO, Dim::ONE)], 0)?.at(0, 0)?;
            let is_prompt = cx.scalar(DType::I64, &places.total)?.equal(&new)?;
            positions = is_prompt.select(first.add(positions)?, given)?;
        }
        q = rotate_at(cx, q, positions, 7, interleaved)?;
        k = rotate_at(cx, k, positions, 7, interleaved)?.cast(query.dtype())?;
    } else {
        [7, 8].into_iter().try_for_each(|unused| cx.optional(unused).map(drop))?;
    }
    let (keys, values) = (places.write(with_past(cx, 3, k)?)?, places.write(with_past(cx, 4, v)?)?);
    let held = shape(&keys.dim(2)?);
    let in_use = |cache| checked(cache, &held)?.slice(2, 0, &places.total);

    let (causal, window) = (cx.flag("causal", true)?, cx.int("local_window_size", -1)?);
    ensure(causal || window < 0, "no window unless attention is causal", window)?;
    let after = places.positions.add(1)?;
    let start = if window < 0 { cx.scalar(DType::I64, 0)? } else { after.sub(window)?.max(0)? };
    let end = if causal { after.min(places.lengths)? } else { places.lengths };
    let softcap = Some(cx.float("softcap", 0.0)?).filter(|&cap| cap > 0.0);
    let scoring = Scoring { softcap, bias: floats(cx, 10)?, span: Some([start, end]) };
    Ok(vec![attend(cx, [q, in_use(keys)?, in_use(values)?], scoring)?, keys, values])
}

/// The queries, keys and values of `MultiHeadAttention`, with their bias.
fn projections<'a>(cx: Cx<'a>) -> Result<[Value<'a>; 3]> {
    let (heads, query): (usize, _) = (cx.required("num_heads")?, required_floats(cx, 0)?);
    let packed = |x: Value<'a>, parts: usize, part: usize| {
        let [batch, len, _, _, size] = x.shape_n()?;
        x.conform(&[batch, len, heads.into(), parts.into(), size])?.at(3, part)?.move_axis(2, 1)
    };
    let key = floats(cx, 1)?;
    let ready = key.is_some_and(|key| key.rank() == 4);
    let [q, k, v] = match (key, floats(cx, 2)?) {
        (None, None) => [packed(query, 3, 0)?, packed(query, 3, 1)?, packed(query, 3, 2)?],
        (Some(both), None) => [by_head(query, heads)?, packed(both, 2, 0)?, packed(both, 2, 1)?],
        (Some(key), Some(value)) if ready => [by_head(query, heads)?, key, value],
        (_, Some(value)) => {
            [by_head(query, heads)?, by_head(cx.input(1)?, heads)?, by_head(value, heads)?]
        }
    };
    let ([batch, _, _, size], [_, _, len, value_size]) = (q.shape_n()?, v.shape_n()?);
    let shape = |size: &Dim| [batch.clone(), heads.into(), len.clone(), size.clone()];
    let mut all = [q, checked(k, &shape(&size))?, checked(v, &shape(&value_size))?];
    if let Some(bias) = floats(cx, 3)? {
        let bias = bias.conform(&[(&size * 2 + value_size) * heads])?;
        // Keys and values that come by head are from an earlier step, and have their bias.
        for (part, x) in all.iter_mut().enumerate().take(if ready { 1 } else { 3 }) {
            let own = bias.slice(0, &size * (part * heads), x.dim(3)? * heads)?;
            *x = x.add(own.reshape(&[heads.into(), Dim::ONE, x.dim(3)?])?)?;
        }
    }
    Ok(all)
}

fn multi_head<'a>(cx: Cx<'a>) -> Result<Vec<Value<'a>>> {
    let [q, k, v] = projections(cx)?;
    let present = |index, new| match floats(cx, index)? {
        Some(_) => cx.concat(&with_past(cx, index, new)?, 2),
        None => Ok(new),
    };
    let (keys, values) = (present(6, k)?, present(7, v)?);
    let ([batch, heads, queries, _], total) = (q.shape_n()?, keys.dim(2)?);
    let shape = |x: Value| Result::Ok([batch.clone(), heads.clone(), total.clone(), x.dim(3)?]);

    let mut span = None;
    if cx.flag("unidirectional", false)? {
        let several = (&queries - 1).minimum(&Dim::ONE).maximum(&Dim::ZERO);
        cx.check(
            "the number of new keys",
            k.dim(2)? * &several,
            Relation::Equal,
            &queries * several,
        )?;
        span = Some([cx.scalar(DType::I64, 0)?, cx.iota(&queries)?.add(&total - &queries + 1)?]);
    }
    let (mut bias, filter) =
        (floats(cx, 5)?.map(Value::widen).transpose()?, cx.float("mask_filter_value", -10000.0)?);
    if let Some(mask) = cx.optional(4)?.map(Value::indices).transpose()? {
        let (batch, total) = (batch.clone(), total.clone());
        let shown = match mask.rank() {
            1 => cx.iota(total)?.less(mask.conform(&[batch])?.along(0, 4)?)?,
            2 => mask.conform(&[batch, total])?.unsqueeze(&[1, 2])?.greater(0)?,
            _ => mask.conform(&[batch, queries, total])?.unsqueeze(&[1])?.greater(0)?,
        };
        let padding = shown.select(cx.scalar(DType::F32, 0)?, filter)?;
        bias = Some(bias.map_or(Ok(padding), |bias| bias.add(padding))?);
    }
    let operands = [q, checked(keys, &shape(k)?)?, checked(values, &shape(v)?)?];
    Ok(vec![attend(cx, operands, Scoring { softcap: None, bias, span })?, keys, values])
}

fn rotary<'a>(cx: Cx<'a>) -> Result<Value<'a>> {
    // ONNX Runtime ignores it too.
    cx.accept(&["scale"]);
    ensure(!cx.flag("is_packed_batching", false)?, "a padded batch", format_args!("a ragged one"))?;
    let (input, given) = (required_floats(cx, 0)?, cx.input(1)?.indices()?);
    let turned = required_floats(cx, 2)?.dim(1)? * 2;
    let x = match cx.attr::<usize>("num_heads")?.unwrap_or(0) {
        _ if input.rank() == 4 => input,
        0 => by_head(input, cx.decided(&input.dim(2)?.div_floor(&turned.maximum(&Dim::ONE)))?)?,
        heads => by_head(input, heads)?,
    };
    let [batch, _, len, size] = x.shape_n()?;
    let named = cx.attr::<usize>("rotary_embedding_dim")?.filter(|&named| named > 0);
    cx.check("the size to rotate", named.map_or(size, Dim::from), Relation::Equal, turned)?;
    let positions = match given.rank() {
        0 | 1 => given.item()?.add(cx.iota_along(len, 1, 2)?)?,
        _ => given.conform(&[batch, len])?,
    };
    let y = rotate_at(cx, x, positions, 2, cx.flag("interleaved", false)?)?;
    join_heads(y.cast(input.dtype())?, input)
}
