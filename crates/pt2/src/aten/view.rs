//! Operators whose results may share their argument's memory. A view must not depend on the dtype:
//! see [`crate::alias`].

use super::create::storage_order;
use super::prelude::*;

pub(super) const VIEWS: Table = &[
    ("view _unsafe_view _reshape_alias", |c| {
        c.ignore(&["stride"]);
        if c.has("size") { reshape(c, c.shape("size")?) } else { reinterpret(c) }
    }),
    ("view_as", reshape_as),
    ("resize", |c| {
        let (x, shape) = (c.input()?, c.shape("size")?);
        let added = shape.iter().copied().product::<Int>() - x.numel();
        Ok(x.permute(&storage_order(x)?).flatten().pad(0, 0, added, 0).reshape(&shape))
    }),
    ("unflatten", |c| {
        let (x, axis) = (c.input()?, c.axis("dim", 0)?);
        reshape(c, [x.sizes_of(0..axis), c.shape("sizes")?, x.sizes_of(axis + 1..x.rank)].concat())
    }),
    ("unsqueeze", |c| {
        c.input().and_then(|x| Ok(x.unsqueeze(axis(c.fixed("dim", 0)?, x.rank + 1)?)))
    }),
    ("squeeze", squeeze),
    ("expand broadcast_to", |c| {
        let sizes =
            c.shape("size")?.into_iter().map(|size| if size.is(-1) { 1.into() } else { size });
        Ok(c.input()?.expand(&Vec::from_iter(sizes)))
    }),
    ("expand_as", |c| Ok(c.input()?.expand(&c.tensor("other")?.sizes()))),
    ("permute", |c| Ok(c.input()?.permute(&c.axis_list("dims")?))),
    ("transpose", |c| Ok(c.input()?.swap(c.axis("dim0", 0)?, c.axis("dim1", 0)?))),
    ("swapaxes", |c| Ok(c.input()?.swap(c.axis("axis0", 0)?, c.axis("axis1", 0)?))),
    ("mT mH matrix_H adjoint t", |c| Ok(c.input()?.t())),
    ("numpy_T", |c| c.input().map(|x| x.permute(&Vec::from_iter((0..x.rank).rev())))),
    ("movedim", move_axes),
    ("select", |c| Ok(c.input()?.select(c.axis("dim", 0)?, c.integer("index")?))),
    ("slice", |c| Ok(c.input()?.stepped(c.axis("dim", 0)?, bounds(c)?))),
    ("narrow", |c| {
        let axis = c.axis("dim", 0)?;
        Ok(c.input()?.slice(axis, c.integer("start")?, END).slice(axis, 0, c.integer("length")?))
    }),
    ("split split_with_sizes unsafe_split unsafe_split_with_sizes", |c| {
        let name = c.either("split_sizes", "split_size");
        match c.arg(name) {
            Some(Arg::List(_)) => pieces(c, c.axis("dim", 0)?, c.integers(name)?),
            _ => pieces(c, c.axis("dim", 0)?, std::iter::repeat(c.integer(name)?)),
        }
    }),
    ("chunk unsafe_chunk", |c| {
        let axis = c.axis("dim", 0)?;
        pieces(c, axis, std::iter::repeat(c.input()?.size(axis).div_ceil(c.integer("chunks")?)))
    }),
    ("tensor_split", |c| sections(c, c.axis("dim", 0)?)),
    ("vsplit", |c| sections(c, 0)),
    ("hsplit", |c| sections(c, c.input()?.last_axis().min(1))),
    ("dsplit", |c| sections(c, 2)),
    ("unbind", |c| {
        let (x, axis) = (c.input()?, c.axis("dim", 0)?);
        c.all((0..c.results.len() as i64).map(|index| x.select(axis, index)))
    }),
    ("unfold", unfold),
    ("diagonal", |c| diagonal(c, c.input()?)),
    ("linalg_diagonal", |c| {
        Ok(c.input()?.diagonal(c.fixed("offset", 0)?, c.axis("dim1", -2)?, c.axis("dim2", -1)?))
    }),
    ("as_strided", |c| as_strided(c, c.input()?, c.results[0].meta)),
];

/// The first argument may be a list, each of whose tensors has a result that is a view of it.
pub(super) const VIEWS_OF_EACH: Table = &[
    ("atleast_1d atleast_2d atleast_3d", |c| {
        c.all(c.tensors("self")?.into_iter().map(|x| at_least(x, c.spatial())))
    }),
    ("broadcast_tensors", |c| {
        let tensors = c.tensors("self")?;
        let widest = tensors.iter().copied().reduce(Value::expand_like);
        c.all(tensors.iter().map(|x| x.expand_like(widest.unwrap_or(*x))))
    }),
    ("meshgrid", |c| c.all(grid(c.tensors("self")?, c.text("indexing", "ij")? == "xy")?)),
];

pub(super) const RESHAPES: Table = &[
    ("reshape", |c| reshape(c, c.shape("shape")?)),
    ("reshape_as", reshape_as),
    ("flatten ravel", |c| {
        Ok(c.input()?.at_least(1).merge(c.axis("start_dim", 0)?, c.axis("end_dim", -1)? + 1))
    }),
];

pub(super) const CONVERSIONS: Table = &[
    ("alias detach contiguous lift_fresh resolve_conj resolve_neg", |c| c.x()),
    ("positive real conj _conj conj_physical _conj_physical", |c| c.x()),
    ("to type_as", |c| {
        c.ignore(&["other"]);
        c.x()
    }),
    ("dropout feature_dropout alpha_dropout feature_alpha_dropout", dropout),
];

pub(super) fn dropout(c: Call) -> Result<Value> {
    refuse_training(c.flag("train", true)? & (c.float("p", 0.0)? != 0.0))?;
    c.x()
}

/// PyTorch may know that a size is fixed where the sizes that it is computed from do not show it.
fn reshape<'a>(c: Call<'a>, shape: Vec<Int<'a>>) -> Result<Value<'a>> {
    let sizes = shape.into_iter().enumerate().map(|(axis, size)| c.result_size(axis, || size));
    Ok(c.input()?.reshape(&Vec::from_iter(sizes)))
}

fn reshape_as(c: Call) -> Result<Value> {
    Ok(c.input()?.reshape_like(c.tensor("other")?))
}

/// The same bytes as another dtype, least significant first.
fn reinterpret(c: Call) -> Result<Value> {
    let unsigned =
        |bytes: usize| [DType::U8, DType::U16, DType::U32, DType::U64][bytes.ilog2() as usize];
    let (x, to) = (c.input()?, c.dtype);
    let (old, new, last) = (x.dtype.size(), to.size(), x.last_axis());
    let parts = (old.max(new) / old.min(new)) as i64;
    let offsets = || c.iota(parts) * (8 * old.min(new) as i64);
    let bits = || x.bit_cast(unsigned(old));
    Ok(match old.cmp(&new) {
        std::cmp::Ordering::Equal => x,
        std::cmp::Ordering::Greater => {
            let pieces = bits().unsqueeze(x.rank).shift("RIGHT", offsets());
            pieces.cast(unsigned(new)).merge(last, x.rank + 1)
        }
        std::cmp::Ordering::Less => {
            let pieces = bits().split(last, &[x.size(last) / parts, parts.into()]);
            pieces.cast(unsigned(new)).shift("LEFT", offsets()).sum(&[x.rank], false)
        }
    }
    .bit_cast(to))
}

fn squeezed_axes(c: Call) -> Result<Vec<usize>> {
    let x = c.input()?;
    let listed = if c.has("dim") { c.axis_list("dim")? } else { x.all_axes() };
    Ok(x.all_axes().into_iter().filter(|axis| listed.contains(axis)).collect())
}

/// An axis whose size follows from the inputs' goes if that turns out to be 1, as in PyTorch,
/// although the archive keeps it. One whose size comes from data stays, as no plan could tell.
fn squeeze(c: Call) -> Result<Value> {
    let x = c.input()?;
    let mut y = x;
    for axis in squeezed_axes(c)?.into_iter().rev() {
        let size = x.meta.and_then(|meta| meta.sizes.get(axis));
        match size.map(|size| (size.fixed(), size.example())) {
            Some((Some(1), _)) => y = y.squeeze(&[axis]),
            Some((None, Some(_))) => {
                c.waver();
                y = c.branch(c.int(x.size(axis)).eq(1), |one| {
                    if one { y.squeeze(&[axis]) } else { y.map("Identity") }
                });
            }
            _ => {}
        }
    }
    Ok(y)
}

fn move_axes(c: Call) -> Result<Value> {
    let (x, sources) = (c.input()?, c.axis_list("source")?);
    let mut order = x.axes_but(&sources);
    let mut moves = Vec::from_iter(c.axis_list("destination")?.into_iter().zip(sources));
    moves.sort_unstable();
    moves.into_iter().for_each(|(to, from)| order.insert(to.min(order.len()), from));
    Ok(x.permute(&order))
}

pub(super) fn bounds(c: Call) -> Result<[Int; 3]> {
    Ok([c.integer_or("start", 0)?, c.integer_or("end", END)?, c.integer_or("step", 1)?])
}

/// One slice for each result. The last may be shorter than its length.
fn pieces<'a>(
    c: Call<'a>,
    axis: usize,
    lengths: impl IntoIterator<Item = Int<'a>>,
) -> Result<Value<'a>> {
    let (x, mut end) = (c.input()?, Int::Fixed(0));
    c.all(lengths.into_iter().take(c.results.len()).map(|length| {
        let start = end;
        end = start + length;
        x.slice(axis, start, end)
    }))
}

/// NumPy's split: at the given indices, or into parts of which the first may be longer by 1.
fn sections(c: Call, axis: usize) -> Result<Value> {
    const EITHER: &str = "tensor_indices_or_sections";
    let (x, results) = (c.input()?, c.results.len() as i64);
    let listed = c.arg(EITHER).and_then(Arg::value).filter(|list| list.rank > 0);
    if listed.is_none() && !c.has("indices") {
        let (size, count) = (x.size(axis), c.integer(c.either("sections", EITHER))?);
        if count.fixed().is_none() {
            c.assert_within("the number of sections", count, Some(results), Some(results));
        }
        let longer = size - size / count * count;
        return pieces(c, axis, (0..).map(|index| size / count + (longer - index).max(0).min(1)));
    }
    let indices = match listed {
        Some(list) => (0..results - 1).map(|cut| list.select(0, cut).to_int()).collect(),
        None => c.integers("indices")?,
    };
    let cuts = [vec![0.into()], indices, vec![END.into()]].concat();
    c.all(cuts.windows(2).map(|ends| x.slice(axis, ends[0], ends[1])))
}

fn unfold(c: Call) -> Result<Value> {
    let (x, axis, size) = (c.input()?, c.axis("dimension", 0)?, c.integer("size")?);
    let step = c.integer("step")?;
    if x.rank == 0 {
        return Ok(x.flatten().slice(0, 0, size));
    }
    let starts = c.range([0.into(), x.size(axis) - size + 1, step]);
    Ok(x.gather(axis, starts.unsqueeze(1) + c.iota(size)).move_axis(axis + 1, x.rank))
}

pub(super) fn diagonal<'a>(c: Call<'a>, x: Value<'a>) -> Result<Value<'a>> {
    Ok(x.diagonal(c.fixed("offset", 0)?, c.axis("dim1", 0)?, c.axis("dim2", 1)?))
}

/// `x` has the layout of the first argument. It sees only the part of the storage that is its own.
pub(super) fn as_strided<'a>(
    c: Call<'a>,
    x: Value<'a>,
    to: Option<&TensorMeta>,
) -> Result<Value<'a>> {
    let (sizes, strides) = (c.shape("size")?, c.shape("stride")?);
    let from = c.input()?.meta.ok_or_else(|| invalid!("expected a tensor, found a number"))?;
    let own = from.storage_offset.fixed();
    let offset = match (c.has("storage_offset"), own) {
        _ if to.is_some_and(|to| from.same_elements(to)) => return Ok(x),
        (false, _) => Int::Fixed(0),
        (true, Some(own)) => c.integer("storage_offset")? - own,
        (true, None) => return Err(unsupported!("its argument's offset is not fixed")),
    };
    c.assert_within("the offset within the argument", offset, Some(0), None);
    let steps = sizes.into_iter().zip(strides).map(|(size, stride)| c.iota(size) * stride);
    let positions =
        steps.fold(c.int(offset), |so_far, steps| so_far.unsqueeze(so_far.rank) + steps);
    Ok(x.permute(&storage_order(c.input()?)?).flatten().gather(0, positions))
}

pub(super) fn at_least(x: Value, rank: usize) -> Value {
    x.at_least(rank.min(2)).trailed(rank)
}

/// Each vector along an axis of its own. With `swapped`, the first two change places.
pub(super) fn grid(lines: Vec<Value>, swapped: bool) -> Result<Vec<Value>> {
    let Some(first) = lines.first() else { return Ok(lines) };
    LimitError::check("rank", first.emitter.limits.rank, lines.len())?;
    // Swapping two axes is its own inverse, so this also maps an axis to its tensor.
    let mut axes = Vec::from_iter(0..lines.len());
    if swapped && lines.len() > 1 {
        axes.swap(0, 1);
    }
    let shape = Vec::from_iter(axes.iter().map(|&line| lines[line].numel()));
    Ok(lines
        .iter()
        .zip(axes)
        .map(|(line, axis)| line.lying_along(axis, lines.len()).expand(&shape))
        .collect())
}
