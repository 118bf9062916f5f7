//! Operators that make tensors, or replace all of one's elements.

use std::f64::consts::TAU;

use super::prelude::*;

pub(super) const RULES: Table = &[
    // Whatever `empty` holds may be zeros.
    ("zeros new_zeros empty new_empty empty_strided new_empty_strided empty_permuted", |c| {
        c.ignore(&["stride", "physical_layout"]);
        sized(c, c.real(0.0))
    }),
    ("ones new_ones", |c| sized(c, c.real(1.0))),
    ("full new_full", |c| sized(c, c.get("fill_value")?)),
    ("zeros_like empty_like zero", |c| like(c, c.real(0.0))),
    ("ones_like", |c| like(c, c.real(1.0))),
    ("full_like", |c| like(c, c.get("fill_value")?)),
    ("fill", |c| like(c, c.get("value")?)),
    ("fill_diagonal", fill_diagonal),
    ("copy", |c| {
        let (source, rank) = (c.get("src")?, c.input()?.rank);
        like(c, source.squeeze(&Vec::from_iter(0..source.rank.saturating_sub(rank))))
    }),
    ("scalar_tensor", |c| c.x()),
    ("arange", arange),
    ("linspace", linspace),
    ("logspace", |c| Ok(c.number(c.float("base", 10.0)?, DType::F64).pow(logspace_exponents(c)?))),
    ("eye", |c| {
        Ok(c.iota(c.integer("n")?).unsqueeze(1).eq(c.iota(c.integer(c.either("m", "n"))?)))
    }),
    ("tril_indices triu_indices", |c| {
        let above = c.iota(c.integer("col")?) - c.iota(c.integer("row")?).unsqueeze(1);
        let offset = c.integer_or("offset", 0)?;
        let found =
            if c.name == "tril_indices" { above.le(offset) } else { above.ge(offset) }.nonzero();
        Ok(found.reshape(&[2.into(), c.result_size(1, || found.size(1))]))
    }),
    ("one_hot", |c| {
        let (x, mut classes) = (c.input()?, c.integer_or("num_classes", -1)?);
        if classes.is(-1) {
            classes = x.reduce_all("ReduceMax").to_int() + 1;
        }
        c.assert(
            "the rule that each class is below num_classes and not negative",
            x.ge(0) & x.lt(classes),
        );
        Ok(x.unsqueeze(x.rank).eq(c.iota(classes)))
    }),
    ("hann_window", |c| cosine_window(c, [0.5, 0.5, 0.0])),
    ("hamming_window", |c| {
        cosine_window(c, [c.float("alpha", 0.54)?, c.float("beta", 0.46)?, 0.0])
    }),
    ("blackman_window", |c| cosine_window(c, [0.42, 0.5, 0.08])),
    ("bartlett_window", |c| window(c, |turn| 1.0 - (turn * 2 - 1).abs())),
    ("rand rand_like", |c| {
        let uniform = draw(c, "RandomUniformLike")?.cast(c.dtype);
        // Rounding must not reach the open end.
        Ok(uniform.unless(uniform.eq(1), 0))
    }),
    ("randn randn_like", |c| draw(c, "RandomNormalLike")),
    ("randint randint_like", |c| {
        let (low, high) = (c.integer_or("low", 0)?, c.integer("high")?);
        Ok((draw(c, "RandomUniformLike")? * (high - low)).long() + low)
    }),
    ("randperm", |c| {
        let keys = c.number(0, DType::F64).expand(&[c.integer("n")?]).map("RandomUniformLike");
        Ok(keys.sort(0, false)[1])
    }),
    ("sym_size", |c| Ok(c.int(c.input()?.size(c.axis("dim", 0)?)))),
    ("sym_numel", |c| c.input().map(|x| c.int(x.count(0..x.ndim())))),
    ("sym_stride", |c| {
        let (x, axis) = (c.input()?, c.axis("dim", 0)?);
        let order = storage_order(x)?;
        Ok(c.int(x.count(order.into_iter().skip_while(|&other| other != axis).skip(1))))
    }),
    ("sym_storage_offset", |c| {
        let offset = c.input()?.meta.and_then(|meta| meta.storage_offset.fixed());
        Ok(c.int(offset.ok_or_else(|| unsupported!("the offset is not fixed"))?))
    }),
    ("sym_is_contiguous", |c| {
        let contiguous = c.input()?.meta.and_then(|meta| meta.contiguous());
        let contiguous = contiguous.filter(|_| !c.has("memory_format"));
        Ok(c.real(contiguous.ok_or_else(|| unsupported!("the layout is not known"))?.into()))
    }),
];

/// The axes of a tensor without gaps, from the outermost in PyTorch's memory.
pub(super) fn storage_order(x: Value) -> Result<Vec<usize>> {
    let order = x.meta.and_then(|meta| meta.dense_order());
    order.ok_or_else(|| unsupported!("its argument has gaps or overlaps in its storage"))
}

fn sized<'a>(c: Call<'a>, fill: Value<'a>) -> Result<Value<'a>> {
    // The `new_` forms take only a dtype from it.
    c.ignore(&["self"]);
    Ok(fill.expand(&c.shape("size")?))
}

fn like<'a>(c: Call<'a>, fill: Value<'a>) -> Result<Value<'a>> {
    Ok(fill.expand(&c.input()?.sizes()))
}

fn draw<'a>(c: Call<'a>, op: &str) -> Result<Value<'a>> {
    let zero = c.number(0, DType::F64);
    Ok(if c.has("size") { sized(c, zero) } else { like(c, zero) }?.map(op))
}

/// The length follows from the arguments as they are, and the elements from them as converted.
fn arange(c: Call) -> Result<Value> {
    let fractional = |name| match c.arg(name) {
        Some(Arg::Value(x)) => x.dtype.is_float(),
        other => matches!(other, Some(Arg::Float(_) | Arg::Bool(_))),
    };
    if !["start", "end", "step"].map(fractional).contains(&true) {
        return Ok(c.range([
            c.integer_or("start", 0)?,
            c.integer("end")?,
            c.integer_or("step", 1)?,
        ]));
    }
    let get = |name, default| match c.has(name) {
        true => c.get_as(name, DType::F64),
        false => Ok(c.number(default, DType::F64)),
    };
    let (start, end, step) = (get("start", 0)?, get("end", 0)?, get("step", 1)?);
    let positions = c.iota(c.result_size(0, || ((end - start) / step).ceil().to_int()));
    Ok(if c.dtype.is_float() { positions.double() } else { positions } * step + start)
}

fn ends(c: Call, dtype: DType) -> Result<[Value; 2]> {
    Ok([c.get_as("start", dtype)?.double(), c.get_as("end", dtype)?.double()])
}

/// Each half counts from its own end, so that both ends are exact.
fn spaced<'a>([start, end]: [Value<'a>; 2], steps: Int<'a>) -> Value<'a> {
    let (positions, gaps) = (start.emitter.iota(steps), (steps - 1).max(1));
    let (step, index) = ((end - start) / gaps, positions.double());
    let early = positions.lt((steps / 2).max(1));
    early.choose(start + step * index, end - step * (index.like(gaps) - index))
}

fn linspace(c: Call) -> Result<Value> {
    Ok(spaced(ends(c, c.dtype)?, c.integer("steps")?))
}

fn logspace_exponents(c: Call) -> Result<Value> {
    let steps = c.integer("steps")?;
    Ok(spaced(ends(c, if steps.is(1) { DType::F64 } else { c.dtype })?, steps))
}

/// With `wrap`, the diagonal of a tall matrix starts again after a row that it leaves out.
fn fill_diagonal(c: Call) -> Result<Value> {
    let x = c.x()?;
    let mut rows = x.positions(0);
    if c.flag("wrap", false)? && x.rank == 2 {
        rows = rows.fmod(x.size(1) + 1);
    }
    let on = (1..x.rank).map(|axis| x.positions(axis).eq(rows)).reduce(|a, b| a & b);
    let on = on.ok_or_else(|| invalid!("expected at least 2 axes, found {}", x.rank))?;
    Ok(x.unless(on, c.get("fill_value")?))
}

/// `shape` is given how far along the window each element is, from 0 to 1.
fn window<'a>(c: Call<'a>, shape: impl Fn(Value<'a>) -> Value<'a>) -> Result<Value<'a>> {
    let length = c.integer("window_length")?;
    let turn = c.iota(length).double() / (length - i64::from(!c.flag("periodic", true)?));
    Ok(shape(turn).unless(c.int(length).eq(1), 1))
}

/// The terms have alternating signs.
fn cosine_window(c: Call, [a, b, d]: [f64; 3]) -> Result<Value> {
    window(c, |turn| a - (turn * TAU).cos() * b + (turn * (2.0 * TAU)).cos() * d)
}
