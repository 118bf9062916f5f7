//! Operators that copy elements to other places.

use super::prelude::*;
use super::view::{as_strided, at_least, bounds, diagonal, dropout, grid};

pub(super) const RULES: Table = &[
    ("clone _to_copy", |c| c.x()),
    ("native_dropout", |c| c.all([dropout(c)?, c.int(1).expand_like(c.input()?)])),
    ("cat", |c| join(c, |x| x, axis(c.fixed("dim", 0)?, c.result_rank())?)),
    ("hstack", |c| join(c, |x| x.at_least(1), c.result_rank().clamp(1, 2) - 1)),
    ("vstack", |c| join(c, |x| x.at_least(2), 0)),
    ("dstack", |c| join(c, |x| at_least(x, 3), 2)),
    ("column_stack", |c| join(c, |x| x.trailed(2), 1)),
    ("stack", |c| Ok(c.stack(&c.get_all("tensors")?, axis(c.fixed("dim", 0)?, c.result_rank())?))),
    ("_chunk_cat", chunk_cat),
    ("block_diag", block_diagonal),
    ("cartesian_prod", |c| {
        let columns =
            Vec::from_iter(grid(c.tensors("self")?, false)?.into_iter().map(Value::flatten));
        Ok(if let [only] = *columns { only } else { c.stack(&columns, 1) })
    }),
    ("combinations", combinations),
    ("repeat tile", |c| {
        let (x, mut repeats) = (c.input()?, c.shape(c.either("dims", "repeats"))?);
        repeats.splice(..0, vec![Int::Fixed(1); x.rank.saturating_sub(repeats.len())]);
        Ok(x.at_least(repeats.len()).op("Tile", &[c.list(&repeats)], &[]))
    }),
    ("flip", |c| Ok(c.axis_list("dims")?.into_iter().fold(c.x()?.at_least(1), Value::flip))),
    ("flipud", |c| Ok(c.x()?.flip(0))),
    ("fliplr", |c| Ok(c.x()?.flip(1))),
    ("rot90", rotate),
    ("roll", roll),
    ("pad", |c| pad(c, "pad", c.text("mode", "constant")?)),
    ("constant_pad_nd", |c| pad(c, "pad", "constant")),
    ("_pad_circular", |c| pad(c, "pad", "circular")),
    ("reflection_pad1d reflection_pad2d reflection_pad3d", |c| pad(c, "padding", "reflect")),
    ("replication_pad1d replication_pad2d replication_pad3d", |c| pad(c, "padding", "replicate")),
    ("tril triu", |c| {
        let with = [("upper", (c.name == "triu").into())];
        Ok(c.x()?.op("Trilu", &[c.int(c.integer_or("diagonal", 0)?)], &with))
    }),
    ("diag", |c| match (c.x()?, c.fixed("diagonal", 0)?) {
        (x @ Value { rank: 1, .. }, offset) => Ok(embed_diagonal(x, offset)),
        (x, offset) => Ok(x.diagonal(offset, 0, 1)),
    }),
    ("diagflat", |c| Ok(embed_diagonal(c.x()?.flatten(), c.fixed("offset", 0)?))),
    ("diag_embed", |c| {
        let y = embed_diagonal(c.x()?, c.fixed("offset", 0)?);
        let ends = vec![axis(c.fixed("dim1", -2)?, y.rank)?, axis(c.fixed("dim2", -1)?, y.rank)?];
        Ok(y.permute(&inverse(&[y.axes_but(&ends), ends].concat())))
    }),
    ("pixel_shuffle", pixel_shuffle),
    ("pixel_unshuffle", pixel_unshuffle),
    ("channel_shuffle native_channel_shuffle", |c| {
        let (x, groups) = (c.input()?, c.integer("groups")?);
        Ok(x.split(1, &[groups, x.size(1) / groups]).swap(1, 2).reshape_like(x))
    }),
    ("slice_scatter", |c| replace_slice(c, c.get("src")?, bounds(c)?)),
    ("select_scatter", |c| {
        let (axis, index) = (c.axis("dim", 0)?, c.integer("index")?);
        Ok(c.x()?.scatter(axis, &[c.int(index)], c.get("src")?, "none"))
    }),
    ("diagonal_scatter", |c| c.x()?.overwrite(|x| diagonal(c, x), c.get("src")?)),
    ("as_strided_scatter", |c| c.x()?.overwrite(|x| as_strided(c, x, None), c.get("src")?)),
];

fn join<'a>(c: Call<'a>, shaped: fn(Value) -> Value, axis: usize) -> Result<Value<'a>> {
    let mut parts = Vec::from_iter(c.get_all("self")?.into_iter().map(shaped));
    // PyTorch skips tensors of the shape [0], whatever the rank of the others.
    parts.retain(|part| part.rank == c.result_rank() || !part.is_empty());
    Ok(c.concat(&parts, axis))
}

fn chunk_cat(c: Call) -> Result<Value> {
    let (parts, chunks) = (c.get_all("tensors")?, c.integer("num_chunks")?);
    let axis = axis(c.fixed("dim", 0)?, parts.first().map_or(0, |part| part.rank))?;
    let chunked = parts.into_iter().map(|x| {
        let length = x.size(axis).div_ceil(chunks);
        let shape =
            [x.sizes_of(0..axis), vec![chunks, length * x.count(axis + 1..x.rank)]].concat();
        x.pad(axis, 0, length * chunks - x.size(axis), 0).reshape(&shape)
    });
    Ok(c.concat(&Vec::from_iter(chunked), axis + 1))
}

fn block_diagonal(c: Call) -> Result<Value> {
    let blocks = Vec::from_iter(c.get_all("tensors")?.into_iter().map(|block| block.at_least(2)));
    let width = blocks.iter().fold(Int::Fixed(0), |width, block| width + block.size(1));
    let mut end = Int::Fixed(0);
    let rows = blocks.into_iter().map(|block| {
        let start = end;
        end = start + block.size(1);
        block.pad(1, start, width - end, 0)
    });
    Ok(c.concat(&Vec::from_iter(rows), 0))
}

/// Extends each combination by each element that may follow its last.
fn combinations(c: Call) -> Result<Value> {
    let (x, length) = (c.input()?, c.fixed("r", 2)?);
    let gap = i64::from(!c.flag("with_replacement", false)?);
    if length == 0 {
        return Ok(x.slice(0, 0, 0));
    }
    c.charge(length.saturating_mul(32).try_into().unwrap_or(usize::MAX))?;
    let all = x.positions(0);
    let indices = (1..length).fold(all.unsqueeze(1), |rows, _| {
        let pairs = all.ge(rows.slice(1, -1, END) + gap).nonzero();
        c.concat(&[rows.gather(0, pairs.select(0, 0)), pairs.select(0, 1).unsqueeze(1)], 1)
    });
    Ok(x.gather(0, indices.reshape(&[c.result_size(0, || indices.size(0)), length.into()])))
}

fn rotate(c: Call) -> Result<Value> {
    let x = c.x()?;
    let [a, b] = c.axis_list("dims")?.try_into().unwrap_or([0, 1]);
    Ok(match c.fixed("k", 1)?.rem_euclid(4) {
        0 => x,
        1 => x.flip(b).swap(a, b),
        2 => x.flip(a).flip(b),
        _ => x.flip(a).swap(a, b),
    })
}

fn roll<'a>(c: Call<'a>) -> Result<Value<'a>> {
    let (x, shifts, axes) = (c.input()?, c.shape("shifts")?, c.axis_list("dims")?);
    let rotate = |x: Value<'a>, axis, size: Int<'a>, shift| match (size - shift, size) {
        (Int::Fixed(cut), Int::Fixed(size)) => {
            let cut = cut.rem_euclid(size.max(1));
            c.concat(&[x.slice(axis, cut, END), x.slice(axis, 0, cut)], axis)
        }
        // Shape inference could not tell that two such slices add up to the whole.
        (cut, _) => x.gather(axis, (c.iota(size) + cut).remainder(size)),
    };
    if let ([shift], []) = (shifts.as_slice(), axes.as_slice()) {
        return Ok(rotate(x.flatten(), 0, x.numel(), *shift).reshape_like(x));
    }
    Ok(axes
        .into_iter()
        .zip(shifts)
        .fold(x, |y, (axis, shift)| rotate(y, axis, x.size(axis), shift)))
}

fn pad<'a>(c: Call<'a>, name: &str, mode: &str) -> Result<Value<'a>> {
    let (x, amounts, fill) = (c.x()?, c.integers(name)?, c.optional("value")?);
    let mode = match mode {
        "constant" | "reflect" => mode,
        "replicate" => "edge",
        "circular" => "wrap",
        _ => return Err(unsupported!("it has the mode {mode:?}")),
    };
    let (rank, found) = (x.rank, amounts.len());
    if found > 2 * rank || found % 2 != 0 {
        return Err(invalid!("expected at most {rank} pairs of pads, found {found} numbers"));
    }
    let may_crop = amounts.iter().any(|amount| amount.fixed().is_none_or(|amount| amount < 0));
    if may_crop && matches!(mode, "reflect" | "edge") {
        // These read the elements that are cropped, where ONNX crops first.
        return Ok((0..rank).rev().zip(amounts.chunks(2)).fold(x, |y, (axis, pair)| {
            let (size, last) = (x.size(axis), c.int(x.size(axis) - 1));
            let at = c.iota(size + pair[0] + pair[1]) - pair[0];
            y.gather(
                axis,
                if mode == "edge" { at.clamp(0, last) } else { last - (last - at.abs()).abs() },
            )
        }));
    }
    // PyTorch lists a pair for each axis from the last; ONNX all beginnings, then all ends.
    let amount = |side, axis| *amounts.get(2 * (rank - 1 - axis) + side).unwrap_or(&Int::Fixed(0));
    let pads = Vec::from_iter((0..2 * rank).map(|index| amount(index / rank, index % rank)));
    Ok(x.apply("Pad", &[Some(c.list(&pads)), fill], &[("mode", mode.into())]))
}

/// The last axis as a diagonal of a square of zeros.
fn embed_diagonal(x: Value, offset: i64) -> Value {
    let (last, shift) = (x.last_axis(), offset.saturating_abs());
    let row = if offset < 0 { x.pad(last, 0, shift, 0) } else { x.pad(last, shift, 0, 0) };
    let columns = row.positions(last);
    (columns - columns.unsqueeze(1)).eq(offset).choose(row.unsqueeze(last), 0)
}

/// The sizes of the leading axes, and of the channels, the rows and the columns.
fn image_sizes(x: Value) -> Result<(Vec<Int>, [Int; 3])> {
    match x.sizes().split_last_chunk() {
        Some((leading, &image)) => Ok((leading.to_vec(), image)),
        None => Err(invalid!("expected at least 3 axes, found {}", x.rank)),
    }
}

fn pixel_shuffle(c: Call) -> Result<Value> {
    let (x, factor) = (c.input()?, c.integer("upscale_factor")?);
    let (leading, [channels, height, width]) = image_sizes(x)?;
    let (batch, channels) = (x.count(0..leading.len()), channels / (factor * factor));
    let blocks = x.reshape(&[batch, channels, factor, factor, height, width]);
    let shape = [leading, vec![channels, height * factor, width * factor]].concat();
    Ok(blocks.permute(&[0, 1, 4, 2, 5, 3]).reshape(&shape))
}

fn pixel_unshuffle(c: Call) -> Result<Value> {
    let (x, factor) = (c.input()?, c.integer("downscale_factor")?);
    let (leading, [channels, height, width]) = image_sizes(x)?;
    let (batch, height, width) = (x.count(0..leading.len()), height / factor, width / factor);
    let blocks = x.reshape(&[batch, channels, height, factor, width, factor]);
    let shape = [leading, vec![channels * factor * factor, height, width]].concat();
    Ok(blocks.permute(&[0, 1, 3, 5, 2, 4]).reshape(&shape))
}

/// The first argument, with `source` in place of a slice along `dim`.
fn replace_slice<'a>(c: Call<'a>, source: Value<'a>, bounds: [Int<'a>; 3]) -> Result<Value<'a>> {
    let (x, axis, [start, _, step]) = (c.x()?, c.axis("dim", 0)?, bounds);
    if x.meta.zip(source.meta).is_some_and(|(whole, part)| whole.sizes == part.sizes) {
        return Ok(source);
    }
    // A scatter can work in place, but along the last axis it moves one element at a time.
    if step.is(1) && axis == x.last_axis() {
        let before = x.slice(axis, 0, start);
        let after = x.slice(axis, before.size(axis) + source.size(axis), END);
        return Ok(c.concat(&[before, source, after], axis));
    }
    Ok(x.scatter(axis, &[c.iota(x.size(axis)).stepped(0, bounds)], source, "none"))
}
