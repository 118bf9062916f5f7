//! Reading and writing elements at positions that tensors give.

use super::prelude::*;
use super::reduce::vector_norm;
use super::search::count_leading;

pub(super) const RULES: Table = &[
    ("embedding", |c| {
        c.ignore(&["padding_idx"]);
        c.x().and_then(|table| Ok(table.gather(0, within(c.tensor("indices")?, table, 0))))
    }),
    ("embedding_renorm", |c| {
        let (table, indices) = (c.x()?, c.tensor("indices")?.flatten());
        let (rows, most) = (table.gather(0, indices).widen(), c.float("max_norm", 1.0)?);
        let norms = vector_norm(rows, c.float("norm_type", 2.0)?, &[1], true);
        Ok(table.scatter(
            0,
            &[indices],
            rows.unless(norms.gt(most), rows * (most / (norms + 1e-7))),
            "none",
        ))
    }),
    ("embedding_bag _embedding_bag _embedding_bag_forward_only", embedding_bag),
    ("index_select", |c| {
        let (x, axis) = (c.x()?.at_least(1), c.axis("dim", 0)?);
        Ok(x.gather(axis, within(c.tensor("index")?.flatten(), x, axis)))
    }),
    ("gather", |c| {
        let (x, axis, index) = (c.x()?.at_least(1), c.axis("dim", 0)?, c.tensor("index")?);
        // An empty index may have any shape.
        if index.is_empty() {
            return Ok(c.real(0.0).expand_like(index));
        }
        Ok(x.gather_elements(axis, within(index.at_least(1), x, axis)).reshape_like(index))
    }),
    ("take", |c| Ok(c.x()?.flatten().gather(0, c.tensor("index")?))),
    ("take_along_dim", take_along),
    ("scatter", |c| scatter(c, c.text("reduce", "none")?)),
    ("scatter_add", |c| scatter(c, "sum")),
    ("scatter_reduce", |c| scatter(c, c.text("reduce", "")?)),
    ("put", |c| {
        let (x, index, source) = (c.x()?, c.tensor("index")?.flatten(), c.get("source")?.flatten());
        Ok(x.flatten().scatter_elements(0, index, source, accumulation(c)?).reshape_like(x))
    }),
    ("index _unsafe_index", |c| Ok(Indexing::new(c)?.read())),
    ("index_put _unsafe_index_put _index_put_impl", index_put),
    ("index_copy", |c| put_slices(c, c.get("source")?, "none")),
    ("index_add", |c| put_slices(c, c.scaled(c.get("source")?, "alpha")?, "sum")),
    ("index_reduce", |c| put_slices(c, c.get("source")?, c.text("reduce", "")?)),
    ("index_fill", |c| {
        let index = c.tensor("index")?.flatten();
        Ok(c.x()?.at_least(1).scatter(c.axis("dim", 0)?, &[index], c.get("value")?, "none"))
    }),
    ("masked_select", |c| {
        let (x, mask) = (c.x()?, c.tensor("mask")?);
        Ok(x.expand_like(mask).flatten().op("Compress", &[mask.expand_like(x).flatten()], &[]))
    }),
    ("masked_scatter", |c| {
        let mask = c.tensor("mask")?.expand_like(c.x()?);
        let taken = mask.flatten().long().cumsum(0).reshape_like(mask);
        Ok(c.x()?.unless(mask, c.get("source")?.flatten().pad(0, 1, 0, 0).gather(0, taken)))
    }),
    ("max_unpool2d max_unpool3d", |c| {
        c.ignore(&["stride", "padding"]);
        let (x, image) = (c.x()?, c.shape("output_size")?);
        let first = x.rank.saturating_sub(image.len());
        let [values, indices] = [x, c.tensor("indices")?].map(|each| each.merge(first, x.rank));
        let zeros = c.real(0.0).expand(&[x.sizes_of(0..first), image.clone()].concat());
        let planes = zeros.merge(first, x.rank);
        Ok(planes.scatter_elements(first, indices, values, "none").reshape_like(zeros))
    }),
];

/// For operators that refuse a negative index, where ONNX counts from the end: it is moved out of
/// range, so that the run ends.
pub(super) fn within<'a>(index: Value<'a>, x: Value<'a>, axis: usize) -> Value<'a> {
    index.long().unless(index.lt(0), x.size(axis))
}

fn accumulation(c: Call) -> Result<&'static str> {
    Ok(if c.flag("accumulate", false)? { "add" } else { "none" })
}

fn take_along(c: Call) -> Result<Value> {
    let (x, index) = (c.x()?, c.tensor("indices")?);
    if !c.has("dim") {
        return Ok(x.flatten().gather(0, index.flatten()));
    }
    let axis = c.axis("dim", 0)?;
    let [x, index] = [(x, index), (index, x)].map(|(own, other)| {
        let size = |along| if along == axis { 1.into() } else { other.size(along) };
        own.at_least(1).expand(&Vec::from_iter((0..other.rank).map(size)))
    });
    Ok(x.gather_elements(axis, index))
}

/// Combines `source` into `x` by one of PyTorch's reductions, given how to scatter by ONNX's.
fn combine<'a>(
    c: Call<'a>,
    [mut x, source]: [Value<'a>; 2],
    reduction: &str,
    put: impl Fn(Value<'a>, Value<'a>, &str) -> Value<'a>,
) -> Result<Value<'a>> {
    let (how, neutral) = match reduction {
        "none" => ("none", 0.0),
        "sum" | "add" | "mean" => ("add", 0.0),
        "prod" | "multiply" => ("mul", 1.0),
        "amax" => ("max", if x.dtype == DType::Bool { 0.0 } else { f64::NEG_INFINITY }),
        "amin" => ("min", f64::INFINITY),
        _ => return Err(unsupported!("it has the reduction {reduction:?}")),
    };
    let own = c.flag("include_self", true)?;
    if !own {
        x = put(x, source.filled(neutral), "none");
    }
    let total = put(x, source, how);
    if reduction != "mean" {
        return Ok(total);
    }
    let counts =
        put(c.int(i64::from(own)).expand_like(x), c.int(1).expand_like(source), "add").max(1);
    Ok(if x.dtype.is_float() { total / counts } else { total.floor_div(counts) })
}

fn scatter<'a>(c: Call<'a>, reduction: &str) -> Result<Value<'a>> {
    let (x, axis, index) = (c.x()?, c.axis("dim", 0)?, c.tensor("index")?);
    if index.is_empty() {
        c.ignore(&["value", "src", "include_self"]);
        return Ok(x);
    }
    let x = x.at_least(1);
    let index = within(index.at_least(1), x, axis);
    let source = match c.has("value") {
        true => c.get("value")?.expand_like(index),
        // The source may be larger than the index.
        false => {
            let starts = c.list(&vec![Int::Fixed(0); index.rank]);
            c.get("src")?.at_least(1).op("Slice", &[starts, index.shape()], &[])
        }
    };
    combine(c, [x, source], reduction, |x, new, how| x.scatter_elements(axis, index, new, how))
}

fn put_slices<'a>(c: Call<'a>, source: Value<'a>, reduction: &str) -> Result<Value<'a>> {
    let (x, axis) = (c.x()?.at_least(1), c.axis("dim", 0)?);
    let index = within(c.tensor("index")?.flatten(), x, axis);
    combine(c, [x, source], reduction, |x, new, how| x.scatter(axis, &[index], new, how))
}

fn embedding_bag(c: Call) -> Result<Value> {
    let (table, indices, offsets) =
        (c.x()?, c.tensor("indices")?.long(), c.tensor("offsets")?.long());
    let count = offsets.size(0) - i64::from(c.flag("include_last_offset", false)?);
    // What belongs to no bag goes to one more, which is dropped.
    let positions = indices.positions(0);
    let mut bags = count_leading(offsets, positions, |offset| offset.le(positions)) - 1;
    let padding = c.fixed("padding_idx", -1)?;
    if padding >= 0 || (c.name == "embedding_bag" && c.has("padding_idx")) {
        bags = bags.unless(indices.eq(c.int(padding).remainder(table.size(0))), count);
    }
    let mut rows = table.gather(0, within(indices, table, 0)).widen();
    if let Some(weights) = c.optional("per_sample_weights")? {
        rows = rows * weights.unsqueeze(1);
    }
    let collect = |rows, neutral, how| {
        let empty = Value::like(rows, neutral).expand(&[count + 1, rows.size(1)]);
        empty.scatter(0, &[bags], rows, how).slice(0, 0, count)
    };
    let sizes = || collect(positions.filled(1).unsqueeze(1), 0.0, "add");
    Ok(match c.fixed("mode", 0)? {
        0 => collect(rows, 0.0, "add"),
        1 => collect(rows, 0.0, "add") / sizes().max(1),
        _ => collect(rows, f64::NEG_INFINITY, "max").unless(sizes().eq(0), 0),
    })
}

/// NumPy's advanced indexing of the first argument.
struct Indexing<'a> {
    /// It has a new axis for each mask of rank 0.
    x: Value<'a>,
    /// The indexed axes, with their indices. A mask has become its coordinates.
    axes: Vec<usize>,
    indices: Vec<Value<'a>>,
}

impl<'a> Indexing<'a> {
    fn new(c: Call<'a>) -> Result<Self> {
        let mut this = Self { x: c.input()?, axes: Vec::new(), indices: Vec::new() };
        let items = c.arg("indices").map(Arg::items).unwrap_or_default();
        LimitError::check("rank", c.limits.rank, items.len())?;
        let mut axis = 0;
        for item in items {
            let indices = match item {
                Arg::None => Vec::new(),
                Arg::Value(mask) if matches!(mask.dtype, DType::Bool | DType::U8) => {
                    this.x = if mask.rank == 0 { this.x.unsqueeze(axis) } else { this.x };
                    let found = mask.at_least(1).nonzero();
                    (0..mask.rank.max(1) as i64).map(|row| found.select(0, row)).collect()
                }
                Arg::Value(index) => vec![index.long()],
                _ => return Err(invalid!("expected tensors as indices")),
            };
            this.axes.extend(axis..axis + indices.len());
            axis += indices.len().max(1);
            this.indices.extend(indices);
            if axis > this.x.rank {
                return Err(invalid!("expected at most {} indices, found more", this.x.rank));
            }
        }
        if this.axes.is_empty() { Err(invalid!("expected an index, found none")) } else { Ok(this) }
    }

    /// The rank that the indices broadcast to.
    fn rank(&self) -> usize {
        self.indices.iter().map(|index| index.rank).max().unwrap_or(0)
    }

    /// Where the indices' axes lie in the result: in place of the indexed axes if those are
    /// adjacent, and otherwise first.
    fn place(&self) -> usize {
        if self.axes.windows(2).all(|pair| pair[1] == pair[0] + 1) { self.axes[0] } else { 0 }
    }

    /// The order of axes that puts the indexed ones together, from `place` on.
    fn order(&self, place: usize) -> Vec<usize> {
        let mut order = self.x.axes_but(&self.axes);
        order.splice(place..place, self.axes.iter().copied());
        order
    }

    fn read(&self) -> Value<'a> {
        if let [index] = *self.indices {
            return self.x.gather(self.axes[0], index);
        }
        let (rank, before) = (self.rank(), self.rank() + self.place());
        let total = rank + self.x.rank - self.axes.len();
        let found = self.x.permute(&self.order(0)).op(
            "GatherND",
            &[self.x.coordinates(&self.indices)],
            &[],
        );
        found
            .with_rank(total)
            .permute(&Vec::from_iter((rank..before).chain(0..rank).chain(before..total)))
    }

    fn write(&self, values: Value<'a>, reduction: &str) -> Value<'a> {
        let (order, total) =
            (self.order(self.place()), self.rank() + self.x.rank - self.axes.len());
        let values = values.squeeze(&Vec::from_iter(0..values.rank.saturating_sub(total)));
        let written =
            self.x.permute(&order).scatter(self.place(), &self.indices, values, reduction);
        written.permute(&inverse(&order))
    }
}

fn index_put(c: Call) -> Result<Value> {
    c.ignore(&["unsafe"]);
    let (x, values, reduction) = (c.input()?, c.get("values")?, accumulation(c)?);
    // `x[mask] = number` needs no size that depends on the data.
    if let Some([Arg::Value(mask)]) = c.arg("indices").map(Arg::items)
        && (mask.dtype, values.rank, reduction) == (DType::Bool, 0, "none")
    {
        return Ok(x.unless(mask.trailed(x.rank), values));
    }
    Ok(Indexing::new(c)?.write(values, reduction).reshape_like(x))
}
