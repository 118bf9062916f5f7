//! Reading and writing elements at positions that tensors give.

use super::prelude::*;

pub(super) const RULES: Table = &[
    ("embedding", |c| Ok(c.op("Gather", [c.x()?, c.tensor("indices")?.id]))),
    ("index_select", |c| {
        let index = c.tensor("index")?;
        let index = if index.rank() == 0 { c.flatten(index.id) } else { index.id };
        Ok(c.along("Gather", [c.x()?, index], c.axis("dim", 0)?))
    }),
    ("gather", |c| {
        Ok(c.along("GatherElements", [c.x()?, c.tensor("index")?.id], c.axis("dim", 0)?))
    }),
    ("scatter", |c| match c.text("reduce", "none")? {
        "multiply" => scatter(c, "mul"),
        reduction => scatter(c, reduction),
    }),
    ("scatter_add", |c| scatter(c, "add")),
    ("scatter_reduce", |c| match (c.text("reduce", "")?, c.flag("include_self", true)?) {
        ("sum", true) => scatter(c, "add"),
        ("prod", true) => scatter(c, "mul"),
        ("amax", true) => scatter(c, "max"),
        ("amin", true) => scatter(c, "min"),
        _ => Err(unsupported!("it takes a mean, or leaves out the elements that are there")),
    }),
    ("index _unsafe_index", |c| Indexing::new(c)?.read(c)),
    ("index_put _unsafe_index_put", index_put),
    ("index_copy", |c| put_slices(c, c.get("source")?, "none")),
    ("index_add", |c| put_slices(c, c.scaled(c.get("source")?, "alpha")?, "add")),
    ("nonzero", |c| Ok(c.op("Transpose", [c.op("NonZero", [c.input()?.id])]))),
    ("masked_select", |c| {
        let (x, mask) = (c.x()?, c.tensor("mask")?.id);
        Ok(c.op("Compress", [c.expand_like(x, mask), c.flatten(c.expand_like(mask, x))]))
    }),
];

fn scatter_elements(c: &Call, index: ValueId, source: ValueId, reduction: &str) -> Result<ValueId> {
    let with = [("axis", (c.axis("dim", 0)? as i64).into()), ("reduction", reduction.into())];
    Ok(c.op_with("ScatterElements", [c.x()?, index, source], &with))
}

fn scatter(c: &Call, reduction: &str) -> Result<ValueId> {
    let index = c.tensor("index")?;
    let source = if c.has("value") {
        c.expand_like(c.get("value")?, index.id)
    } else {
        // The source may be larger than the index.
        let starts = c.list(&vec![Int::Fixed(0); index.rank()]);
        c.op("Slice", [c.get("src")?, starts, c.shape_of(index.id)])
    };
    scatter_elements(c, index.id, source, reduction)
}

fn put_slices(c: &Call, source: ValueId, reduction: &str) -> Result<ValueId> {
    let after = c.input()?.rank() - c.axis("dim", 0)?;
    let index = c.unsqueeze(c.flatten(c.tensor("index")?.id), &Vec::from_iter(1..after));
    scatter_elements(c, c.expand_like(index, source), source, reduction)
}

/// NumPy's advanced indexing of the first argument.
struct Indexing<'a> {
    x: Operand<'a>,
    /// The indexed axes, with their indices. A mask has become its coordinates.
    axes: Vec<usize>,
    indices: Vec<ValueId>,
    /// The rank that the indices broadcast to.
    rank: usize,
}

impl<'a> Indexing<'a> {
    fn new(c: &Call<'_, 'a>) -> Result<Self> {
        let mut this = Self { x: c.input()?, axes: Vec::new(), indices: Vec::new(), rank: 0 };
        let mut axis = 0;
        for item in c.arg("indices").map(Arg::items).unwrap_or_default() {
            let (indices, rank) = match item {
                Arg::None => (Vec::new(), 0),
                Arg::Value(mask) if matches!(mask.dtype, DType::Bool | DType::U8) => {
                    if mask.rank() == 0 {
                        return Err(unsupported!("it is indexed by a mask of rank 0"));
                    }
                    let found = c.op("NonZero", [mask.id]);
                    ((0..mask.rank() as i64).map(|row| c.select(found, 0, row)).collect(), 1)
                }
                Arg::Value(index) => {
                    (vec![c.cast(index.id, index.dtype, DType::I64)], index.rank())
                }
                _ => return Err(invalid!("expected tensors as indices")),
            };
            this.axes.extend(axis..axis + indices.len());
            axis += indices.len().max(1);
            this.indices.extend(indices);
            this.rank = this.rank.max(rank);
            if axis > this.x.rank() {
                return Err(invalid!("expected at most {} indices, found more", this.x.rank()));
            }
        }
        if this.axes.is_empty() { Err(invalid!("expected an index, found none")) } else { Ok(this) }
    }

    /// The order of axes that puts the indexed ones first.
    fn to_front(&self) -> Vec<usize> {
        let rest = (0..self.x.rank()).filter(|axis| !self.axes.contains(axis));
        self.axes.iter().copied().chain(rest).collect()
    }

    /// The indices, broadcast together and stacked along a last axis.
    fn coordinates(&self, c: &Call) -> ValueId {
        let widest = self.indices[1..].iter().fold(self.indices[0], |a, &b| c.expand_like(a, b));
        let column = |&index: &ValueId| c.unsqueeze(c.expand_like(index, widest), &[self.rank]);
        c.concat(&Vec::from_iter(self.indices.iter().map(column)), self.rank)
    }

    /// The order that takes the indices' axes from the front to where PyTorch has them: in place
    /// of the indexed axes if those are adjacent.
    fn to_result(&self) -> Vec<usize> {
        let adjacent = self.axes.windows(2).all(|pair| pair[1] == pair[0] + 1);
        let before = self.rank + if adjacent { self.axes[0] } else { 0 };
        let rank = self.rank + self.x.rank() - self.axes.len();
        (self.rank..before).chain(0..self.rank).chain(before..rank).collect()
    }

    fn read(&self, c: &Call) -> Result<ValueId> {
        if let [index] = *self.indices {
            return Ok(c.along("Gather", [self.x.id, index], self.axes[0]));
        }
        let x = c.transpose(self.x.id, &self.to_front());
        Ok(c.transpose(c.op("GatherND", [x, self.coordinates(c)]), &self.to_result()))
    }
}

fn inverse(order: &[usize]) -> Vec<usize> {
    let mut inverse = Vec::from_iter(0..order.len());
    inverse.sort_by_key(|&position| order[position]);
    inverse
}

fn index_put(c: &Call) -> Result<ValueId> {
    let (x, values, accumulate) = (c.input()?, c.tensor("values")?, c.flag("accumulate", false)?);
    // `x[mask] = number` needs no size that depends on the data.
    if let Some([Arg::Value(mask)]) = c.arg("indices").map(Arg::items)
        && (mask.dtype, values.rank(), accumulate) == (DType::Bool, 0, false)
    {
        let mask = c.unsqueeze(mask.id, &Vec::from_iter(mask.rank()..x.rank()));
        return Ok(c.op("Where", [mask, c.get("values")?, x.id]));
    }
    let indexing = Indexing::new(c)?;
    let (to_front, to_result) = (indexing.to_front(), indexing.to_result());
    let surplus = Vec::from_iter(0..values.rank().saturating_sub(to_result.len()));
    let values = c.expand_like(c.squeeze(c.get("values")?, &surplus), indexing.read(c)?);
    let values = c.transpose(values, &inverse(&to_result));
    let inputs = [c.transpose(x.id, &to_front), indexing.coordinates(c), values];
    let with = [("reduction", if accumulate { "add" } else { "none" }.into())];
    Ok(c.transpose(c.op_with("ScatterND", inputs, &with), &inverse(&to_front)))
}
