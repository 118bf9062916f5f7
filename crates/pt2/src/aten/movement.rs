//! Operators that only move elements. Views must not depend on the dtype: see [`crate::alias`].

use super::prelude::*;

const END: i64 = i64::MAX;

pub(super) const VIEWS: Table = &[
    ("view _unsafe_view", |c| reshape(c, c.shape("size")?)),
    ("view_as", reshape_as),
    ("unflatten", |c| {
        let (x, axis) = (c.input()?, c.axis("dim", 0)?);
        let (sizes, parts) = (c.sizes(x), c.shape("sizes")?);
        let after = sizes.get(axis + 1..).unwrap_or_default();
        reshape(c, [&sizes[..axis], &parts, after].concat())
    }),
    ("unsqueeze", |c| {
        let x = c.input()?;
        Ok(c.unsqueeze(x.id, &[axis(c.fixed("dim", 0)?, x.rank() + 1)?]))
    }),
    ("squeeze", |c| {
        let x = c.input()?;
        let mut axes = if c.has("dim") { c.axis_list("dim")? } else { Vec::from_iter(0..x.rank()) };
        axes.retain(|&axis| x.fixed_size(axis) == Some(1));
        Ok(c.squeeze(x.id, &axes))
    }),
    ("expand broadcast_to", |c| {
        let keep = |size| if size == Int::Fixed(-1) { Int::Fixed(1) } else { size };
        Ok(c.expand(c.input()?.id, &Vec::from_iter(c.shape("size")?.into_iter().map(keep))))
    }),
    ("expand_as", |c| Ok(c.expand(c.input()?.id, &c.sizes(c.tensor("other")?)))),
    ("permute", |c| Ok(c.transpose(c.input()?.id, &c.axis_list("dims")?))),
    ("transpose swapdims", |c| swap(c, c.axis("dim0", 0)?, c.axis("dim1", 0)?)),
    ("swapaxes", |c| swap(c, c.axis("axis0", 0)?, c.axis("axis1", 0)?)),
    ("mT", |c| c.input().and_then(|x| swap(c, axis(-2, x.rank())?, axis(-1, x.rank())?))),
    ("t numpy_T", |c| Ok(c.op("Transpose", [c.input()?.id]))),
    ("movedim moveaxis", move_axes),
    ("select", |c| Ok(c.select(c.input()?.id, c.axis("dim", 0)?, c.int("index")?))),
    ("slice", |c| Ok(c.stepped(c.input()?.id, c.axis("dim", 0)?, bounds(c)?))),
    ("narrow", |c| {
        let axis = c.axis("dim", 0)?;
        Ok(c.slice(c.slice(c.input()?.id, axis, c.int("start")?, END), axis, 0, c.int("length")?))
    }),
    ("split split_with_sizes unsafe_split", split),
    ("chunk unsafe_chunk", |c| {
        let (size, chunks) = (c.size(c.input()?, c.axis("dim", 0)?), c.int("chunks")?);
        let rounded_up = c.arithmetic("Add", size, c.arithmetic("Sub", chunks, 1));
        pieces(c, std::iter::repeat(c.arithmetic("Div", rounded_up, chunks)))
    }),
    ("unbind", |c| {
        let (x, axis) = (c.input()?, c.axis("dim", 0)?);
        c.all((0..c.results.len() as i64).map(|index| c.select(x.id, axis, index)))
    }),
    ("unfold", unfold),
    ("diagonal", diagonal),
    ("as_strided", as_strided),
];

pub(super) const RESHAPES: Table = &[
    ("reshape", |c| reshape(c, c.shape("shape")?)),
    ("reshape_as", reshape_as),
    ("flatten ravel", |c| {
        let (x, start, end) = (c.input()?, c.axis("start_dim", 0)?, c.axis("end_dim", -1)?);
        let sizes = c.sizes(x);
        let Some(merged) = sizes.get(start..=end) else { return Ok(c.flatten(x.id)) };
        Ok(c.reshape(x.id, &[&sizes[..start], &[c.product(merged)], &sizes[end + 1..]].concat()))
    }),
];

pub(super) const CONVERSIONS: Table = &[
    ("alias detach contiguous lift_fresh resolve_conj resolve_neg", |c| c.x()),
    ("to type_as", |c| {
        c.ignore(&["other"]);
        c.x()
    }),
    ("dropout feature_dropout alpha_dropout feature_alpha_dropout", dropout),
];

pub(super) const COPIES: Table = &[
    ("clone _to_copy", |c| c.x()),
    ("native_dropout", dropout),
    ("cat concat concatenate", |c| {
        let mut parts = c.tensors("tensors")?;
        // PyTorch skips tensors of the shape [0], whatever the rank of the others.
        parts.retain(|part| part.rank() == c.result_rank() || part.fixed_size(0) != Some(0));
        let parts = Vec::from_iter(parts.iter().map(|part| c.cast(part.id, part.dtype, c.dtype)));
        Ok(c.concat(&parts, axis(c.fixed("dim", 0)?, c.result_rank())?))
    }),
    ("stack", |c| {
        let axis = axis(c.fixed("dim", 0)?, c.result_rank())?;
        let part = |part: Operand| c.unsqueeze(c.cast(part.id, part.dtype, c.dtype), &[axis]);
        Ok(c.concat(&Vec::from_iter(c.tensors("tensors")?.into_iter().map(part)), axis))
    }),
    ("repeat tile", |c| {
        let (x, mut repeats) = (c.input()?, c.shape(c.either("dims", "repeats"))?);
        repeats.splice(..0, vec![Int::Fixed(1); x.rank().saturating_sub(repeats.len())]);
        let x = c.unsqueeze(x.id, &Vec::from_iter(0..repeats.len() - x.rank()));
        Ok(c.op("Tile", [x, c.list(&repeats)]))
    }),
    ("repeat_interleave", repeat_interleave),
    ("flip", |c| {
        let backwards = [-1, i64::MIN, -1].map(Int::Fixed);
        Ok(c.axis_list("dims")?.iter().fold(c.x()?, |x, &axis| c.stepped(x, axis, backwards)))
    }),
    ("roll", roll),
    ("pad", |c| pad(c, "pad", c.text("mode", "constant")?)),
    ("constant_pad_nd", |c| pad(c, "pad", "constant")),
    ("reflection_pad1d reflection_pad2d reflection_pad3d", |c| pad(c, "padding", "reflect")),
    ("replication_pad1d replication_pad2d replication_pad3d", |c| pad(c, "padding", "replicate")),
    ("tril triu", |c| {
        let inputs = [c.x()?, c.scalar(c.int_or("diagonal", 0)?)];
        Ok(c.op_with("Trilu", inputs, &[("upper", (c.name == "triu").into())]))
    }),
    ("pixel_shuffle", |c| {
        let with = [("blocksize", c.fixed("upscale_factor", 1)?.into()), ("mode", "CRD".into())];
        super::pool::batched(c, 2, |x| Ok(c.op_with("DepthToSpace", [x], &with)))
    }),
    ("pixel_unshuffle", pixel_unshuffle),
    ("channel_shuffle", |c| {
        let (x, groups) = (c.input()?, c.int("groups")?);
        let sizes = c.sizes(x);
        let [batch, channels, image @ ..] = sizes.as_slice() else {
            return Err(invalid!("expected at least 2 axes, found {}", x.rank()));
        };
        let grouped = [*batch, groups, c.arithmetic("Div", *channels, groups), c.product(image)];
        Ok(c.reshape(c.transpose(c.reshape(x.id, &grouped), &[0, 2, 1, 3]), &sizes))
    }),
    ("meshgrid", meshgrid),
    ("slice_scatter", |c| overwrite(c, c.get("src")?, bounds(c)?)),
    ("select_scatter", |c| {
        let source = c.unsqueeze(c.get("src")?, &[c.axis("dim", 0)?]);
        overwrite(c, source, [c.int("index")?, END.into(), 1.into()])
    }),
];

fn dropout(c: &Call) -> Result<ValueId> {
    match (c.flag("train", true)?, c.float("p", 0.0)?) {
        (false, _) | (_, 0.0) => c.x(),
        _ => Err(unsupported!("it is in training mode (call eval() before exporting)")),
    }
}

/// PyTorch may know that a size is fixed where the sizes that it is computed from do not show it.
fn reshape(c: &Call, mut shape: Vec<Int>) -> Result<ValueId> {
    for (size, known) in shape.iter_mut().zip(c.results[0].meta.iter().flat_map(|meta| &meta.sizes))
    {
        *size = known.fixed().map_or(*size, Int::Fixed);
    }
    Ok(c.reshape(c.input()?.id, &shape))
}

fn reshape_as(c: &Call) -> Result<ValueId> {
    Ok(c.reshape(c.input()?.id, &c.sizes(c.tensor("other")?)))
}

fn swap(c: &Call, a: usize, b: usize) -> Result<ValueId> {
    let x = c.input()?;
    let mut order = Vec::from_iter(0..x.rank().max(1));
    order.swap(a, b);
    Ok(c.transpose(x.id, &order))
}

fn move_axes(c: &Call) -> Result<ValueId> {
    let (x, sources) = (c.input()?, c.axis_list("source")?);
    let mut order = Vec::from_iter((0..x.rank()).filter(|axis| !sources.contains(axis)));
    let mut moves = Vec::from_iter(c.axis_list("destination")?.into_iter().zip(sources));
    moves.sort_unstable();
    moves.into_iter().for_each(|(to, from)| order.insert(to.min(order.len()), from));
    Ok(c.transpose(x.id, &order))
}

fn bounds(c: &Call) -> Result<[Int; 3]> {
    Ok([c.int_or("start", 0)?, c.int_or("end", END)?, c.int_or("step", 1)?])
}

fn split(c: &Call) -> Result<ValueId> {
    let name = c.either("split_sizes", "split_size");
    match c.arg(name) {
        Some(Arg::List(_)) => pieces(c, c.ints(name)?.into_iter()),
        _ => pieces(c, std::iter::repeat(c.int(name)?)),
    }
}

/// One slice for each result. The last may be shorter than its length.
fn pieces(c: &Call, lengths: impl Iterator<Item = Int>) -> Result<ValueId> {
    let (x, axis, mut end) = (c.input()?, c.axis("dim", 0)?, Int::Fixed(0));
    c.all(lengths.take(c.results.len()).map(|length| {
        let start = end;
        end = c.arithmetic("Add", start, length);
        c.slice(x.id, axis, start, end)
    }))
}

fn unfold(c: &Call) -> Result<ValueId> {
    let (x, axis, size) = (c.input()?, c.axis("dimension", 0)?, c.int("size")?);
    let end = c.arithmetic("Add", c.arithmetic("Sub", c.size(x, axis), size), 1);
    let starts = c.op("Range", [c.scalar(0), c.scalar(end), c.scalar(c.int("step")?)]);
    let positions = c.op("Add", [c.unsqueeze(starts, &[1]), c.iota(size)]);
    let order = (0..=x.rank()).filter(|&other| other != axis + 1).chain([axis + 1]);
    Ok(c.transpose(c.along("Gather", [x.id, positions], axis), &Vec::from_iter(order)))
}

fn diagonal(c: &Call) -> Result<ValueId> {
    let (x, offset) = (c.input()?, c.fixed("offset", 0)?);
    let (rows, columns) = (c.axis("dim1", 0)?, c.axis("dim2", 1)?);
    let shifted =
        c.slice(x.id, if offset < 0 { rows } else { columns }, offset.saturating_abs(), END);
    let mut order = Vec::from_iter((0..x.rank()).filter(|axis| ![rows, columns].contains(axis)));
    let mut shape = Vec::from_iter(order.iter().map(|&axis| c.size(x, axis)));
    order.extend([rows, columns]);
    // With no more rows than columns, every (width + 1)th element of a matrix is on its diagonal.
    let width = c.measure(shifted, columns);
    let cut = c.slice(shifted, rows, 0, width);
    shape.push(c.arithmetic("Mul", c.measure(cut, rows), width));
    let steps = [0.into(), END.into(), c.arithmetic("Add", width, 1)];
    Ok(c.stepped(c.reshape(c.transpose(cut, &order), &shape), shape.len() - 1, steps))
}

fn as_strided(c: &Call) -> Result<ValueId> {
    let (x, sizes, strides) = (c.input()?, c.shape("size")?, c.shape("stride")?);
    let (Some(from), Some(to)) = (x.meta, c.results[0].meta) else {
        return Err(invalid!("expected tensors"));
    };
    let offset = c.int_or("storage_offset", 0)?;
    let mut axes = from.sizes.iter().zip(from.strides.iter().zip(&to.strides));
    if (&from.sizes, &from.storage_offset) == (&to.sizes, &to.storage_offset)
        && axes.all(|(size, (a, b))| size.fixed() == Some(1) || a == b)
    {
        return Ok(x.id);
    }
    if from.contiguous() != Some(true) || from.storage_offset.fixed() != Some(0) {
        return Err(unsupported!("its argument is not row-major from the start of its storage"));
    }
    let mut positions = c.scalar(offset);
    for (axis, (size, stride)) in sizes.into_iter().zip(strides).enumerate() {
        let steps = c.op("Mul", [c.iota(size), c.scalar(stride)]);
        positions = c.op("Add", [c.unsqueeze(positions, &[axis]), steps]);
    }
    Ok(c.op("Gather", [c.flatten(x.id), positions]))
}

fn repeat_interleave(c: &Call) -> Result<ValueId> {
    c.ignore(&["output_size"]);
    let (input, repeats) = (c.input()?, c.int("repeats")?);
    let (x, axis, mut sizes) = match c.has("dim") && input.rank() > 0 {
        true => (input.id, c.axis("dim", 0)?, c.sizes(input)),
        false => (c.flatten(input.id), 0, vec![c.product(&c.sizes(input))]),
    };
    let mut spread = sizes.clone();
    spread.insert(axis + 1, repeats);
    sizes[axis] = c.arithmetic("Mul", sizes[axis], repeats);
    Ok(c.reshape(c.expand(c.unsqueeze(x, &[axis + 1]), &spread), &sizes))
}

fn roll(c: &Call) -> Result<ValueId> {
    let (x, shifts, axes) = (c.input()?, c.shape("shifts")?, c.axis_list("dims")?);
    let rotate = |x, axis, size, shift| match (c.arithmetic("Sub", size, shift), size) {
        (Int::Fixed(cut), Int::Fixed(size)) => {
            let cut = cut.rem_euclid(size.max(1));
            c.concat(&[c.slice(x, axis, cut, END), c.slice(x, axis, 0, cut)], axis)
        }
        // Shape inference could not tell that two such slices add up to the whole.
        (cut, _) => {
            let positions = c.op("Add", [c.iota(size), c.scalar(cut)]);
            c.along("Gather", [x, c.op("Mod", [positions, c.scalar(size)])], axis)
        }
    };
    if let ([shift], []) = (shifts.as_slice(), axes.as_slice()) {
        let sizes = c.sizes(x);
        return Ok(c.reshape(rotate(c.flatten(x.id), 0, c.product(&sizes), *shift), &sizes));
    }
    let moves = axes.into_iter().zip(shifts);
    Ok(moves.fold(x.id, |y, (axis, shift)| rotate(y, axis, c.size(x, axis), shift)))
}

fn pad(c: &Call, name: &str, mode: &str) -> Result<ValueId> {
    let (rank, amounts) = (c.input()?.rank(), c.ints(name)?);
    let mode = match mode {
        "constant" | "reflect" => mode,
        "replicate" => "edge",
        "circular" => "wrap",
        _ => return Err(unsupported!("it has the mode {mode:?}")),
    };
    if amounts.len() > 2 * rank || amounts.len() % 2 != 0 {
        return Err(invalid!("expected at most {rank} pairs of pads, found {}", amounts.len()));
    }
    // PyTorch lists a pair for each axis from the last; ONNX all beginnings, then all ends.
    let amount = |side, axis| *amounts.get(2 * (rank - 1 - axis) + side).unwrap_or(&Int::Fixed(0));
    let pads = Vec::from_iter((0..2 * rank).map(|index| amount(index / rank, index % rank)));
    Ok(c.op_with("Pad", [c.x()?, c.list(&pads), c.optional("value")?], &[("mode", mode.into())]))
}

fn pixel_unshuffle(c: &Call) -> Result<ValueId> {
    let (x, factor) = (c.input()?, c.int("downscale_factor")?);
    let sizes = c.sizes(x);
    let [batch @ .., channels, height, width] = sizes.as_slice() else {
        return Err(invalid!("expected at least 3 axes, found {}", x.rank()));
    };
    let [height, width] = [height, width].map(|&size| c.arithmetic("Div", size, factor));
    let planes = c.arithmetic("Mul", c.product(batch), *channels);
    let blocks = c.reshape(x.id, &[planes, height, factor, width, factor]);
    let shape = [batch, &[c.product(&[*channels, factor, factor]), height, width]].concat();
    Ok(c.reshape(c.transpose(blocks, &[0, 2, 4, 1, 3]), &shape))
}

fn meshgrid(c: &Call) -> Result<ValueId> {
    let lines = c.tensors("tensors")?;
    if lines.len() != c.result_rank() {
        return Err(invalid!("expected {} tensors, found {}", c.result_rank(), lines.len()));
    }
    // Swapping two axes is its own inverse, so this also maps an axis to its tensor.
    let mut axes = Vec::from_iter(0..lines.len());
    if c.text("indexing", "ij")? == "xy" && lines.len() > 1 {
        axes.swap(0, 1);
    }
    let shape = Vec::from_iter(axes.iter().map(|&line| c.product(&c.sizes(lines[line]))));
    c.all(lines.iter().zip(&axes).map(|(line, &axis)| {
        c.expand(c.unsqueeze(c.flatten(line.id), &Vec::from_iter(1..lines.len() - axis)), &shape)
    }))
}

/// The first argument, with `source` in place of a slice along `dim`.
fn overwrite(c: &Call, source: ValueId, bounds @ [start, _, step]: [Int; 3]) -> Result<ValueId> {
    let (x, axis) = (c.input()?, c.axis("dim", 0)?);
    if step == Int::Fixed(1) {
        let before = c.slice(x.id, axis, 0, start);
        let end = c.arithmetic("Add", c.measure(before, axis), c.measure(source, axis));
        return Ok(c.concat(&[before, source, c.slice(x.id, axis, end, END)], axis));
    }
    let positions = c.stepped(c.iota(c.size(x, axis)), 0, bounds);
    let positions = c.unsqueeze(positions, &Vec::from_iter(1..x.rank() - axis));
    Ok(c.along("ScatterElements", [x.id, c.expand_like(positions, source), source], axis))
}
