//! Sorting, searching and counting.

use pellucid_tensor::Symbol;

use super::binary::lerp;
use super::index::within;
use super::prelude::*;
use super::reduce::kept;

pub(super) const RULES: Table = &[
    ("sort", |c| c.all(sort(c)?)),
    ("argsort", |c| Ok(sort(c)?[1])),
    ("msort", |c| Ok(c.x()?.at_least(1).sort(0, false)[0])),
    ("topk", |c| {
        let with = [
            ("largest", c.flag("largest", true)?.into()),
            ("sorted", c.flag("sorted", true)?.into()),
        ];
        c.all(select(c.x()?, c.axis("dim", -1)?, c.integer("k")?, &with))
    }),
    ("kthvalue", |c| {
        let (axis, with) =
            (c.axis("dim", -1)?, [("largest", 0.into()), ("method", "quickselect".into())]);
        let least = select(c.x()?, axis, c.integer("k")?, &with);
        kept(c, axis, least.map(|each| each.slice(axis, -1, END)))
    }),
    ("median nanmedian", median),
    ("mode", mode),
    ("quantile nanquantile", quantile),
    ("searchsorted", |c| search_sorted(c, "sorted_sequence")),
    ("bucketize", |c| search_sorted(c, "boundaries")),
    ("isin", is_in),
    ("nonzero argwhere", |c| Ok(c.input()?.nonzero().t())),
    ("nonzero_numpy", nonzero_axes),
    ("nonzero_static", |c| {
        let (found, size) = (c.input()?.nonzero().t(), c.integer("size")?);
        Ok(found
            .pad(0, 0, size, c.fixed("fill_value", -1)?)
            .slice(0, 0, size)
            .reshape(&[size, found.size(1)]))
    }),
    ("repeat_interleave", repeat_interleave),
    ("bincount", |c| {
        let x = c.input()?.long();
        let bins = (x.pad(0, 1, 0, -1).reduce_all("ReduceMax").to_int() + 1)
            .max(c.integer_or("minlength", 0)?);
        Ok(tally(x, bins, c.get_or("weights", 1.0)?))
    }),
    ("histc", histogram),
    ("_unique _unique2 unique_dim", unique),
    ("unique_consecutive unique_dim_consecutive", unique_consecutive),
    ("torchvision.nms", |c| {
        let scores = c.get_as("scores", DType::F32)?.at_least(3);
        let others = [scores, c.int(i64::MAX), c.get_as("iou_threshold", DType::F32)?];
        let kept = c.get_as("self", DType::F32)?.at_least(3).op("NonMaxSuppression", &others, &[]);
        Ok(kept.with_dtype(DType::I64).with_rank(2).select(1, 2))
    }),
];

/// On the CPU, PyTorch's sort is stable even where it need not be.
fn sort(c: Call) -> Result<[Value; 2]> {
    c.ignore(&["stable"]);
    Ok(c.input()?.at_least(1).sort(c.axis("dim", -1)?, c.flag("descending", false)?))
}

/// The best `count` values and their indices. Among equal ones it picks those that PyTorch does.
fn select<'a>(x: Value<'a>, axis: usize, count: Int<'a>, with: Attributes) -> [Value<'a>; 2] {
    let with = [with, &[("axis", (axis as i64).into())]].concat();
    let [values, indices] =
        x.at_least(1).outputs("torch.TopK", &[Some(x.emitter.int(count))], &with);
    [values, indices.with_dtype(DType::I64)]
}

/// The first argument and the axis `dim`; without one, all its elements.
fn axis_or_flat(c: Call) -> Result<(Value, usize)> {
    let x = c.input()?;
    Ok(if c.has("dim") { (x.at_least(1), c.axis("dim", 0)?) } else { (x.flatten(), 0) })
}

/// The lower of two middle values. `median` gives the first NaN if there is one.
fn median(c: Call) -> Result<Value> {
    let (x, axis) = axis_or_flat(c)?;
    if !c.has("dim") && c.input()?.is_empty() {
        return Ok(c.real(f64::NAN));
    }
    let numbers = (!x.is_nan()).long().sum(&[axis], true);
    let mut middle = (numbers - 1).max(0) / 2;
    if c.name == "median" {
        middle = middle.unless(numbers.lt(x.size(axis)), numbers);
    }
    kept(c, axis, x.sort(axis, false).map(|sorted| sorted.gather_elements(axis, middle)))
}

/// The least of the most frequent values, and the last of its places once they are sorted.
fn mode(c: Call) -> Result<Value> {
    let (x, axis) = (c.x()?.at_least(1), c.axis("dim", -1)?);
    let with = [("largest", 0.into()), ("method", "sort".into())];
    let sorted = select(x, axis, x.size(axis), &with);
    let lines = sorted[0].move_axis(axis, x.last_axis());
    let starts = count_leading(lines, lines, |other| other.lt(lines));
    let repeats = (lines.positions(x.last_axis()) - starts).unless(lines.is_nan(), 0);
    let best = repeats.move_axis(x.last_axis(), axis).find("ArgMax", axis);
    kept(c, axis, sorted.map(|each| each.gather_elements(axis, best)))
}

fn quantile(c: Call) -> Result<Value> {
    let ((x, axis), levels) = (axis_or_flat(c)?, c.get("q")?);
    let last = x.last_axis();
    let [sorted, _] = x.move_axis(axis, last).sort(last, false);
    let numbers = (!sorted.is_nan()).long().sum(&[last], true);
    let mut ranks = levels.flatten() * (numbers - 1).max(0);
    if c.name == "quantile" {
        ranks = ranks.unless(numbers.lt(x.size(axis)), x.size(axis) - 1);
    }
    let at = |ranks| sorted.gather_elements(last, Value::long(ranks));
    let (below, above) = (at(ranks.floor()), at(ranks.ceil()));
    let found = match c.text("interpolation", "linear")? {
        "linear" => lerp(below, above, ranks - ranks.floor()),
        "midpoint" => lerp(below, above, c.real(0.5)),
        "lower" => below,
        "higher" => above,
        "nearest" => at(ranks.round()),
        other => return Err(unsupported!("it has the interpolation {other:?}")),
    };
    let (input, mut shape) = (c.input()?, levels.sizes());
    for other in input.all_axes() {
        if c.has("dim") && other != axis {
            shape.push(input.size(other));
        } else if c.flag("keepdim", false)? {
            shape.push(1.into());
        }
    }
    c.ignore(&["keepdim"]);
    Ok(found.move_axis(last, 0).reshape(&shape))
}

/// For each element of `like`, how many leading elements of the last axis of `sorted` pass a test
/// that they all pass before any fails. It is a binary search, one step for each bit of the count.
pub(super) fn count_leading<'a>(
    sorted: Value<'a>,
    like: Value<'a>,
    passes: impl Fn(Value<'a>) -> Value<'a>,
) -> Value<'a> {
    let (last, length) = (sorted.last_axis(), sorted.size(sorted.last_axis()));
    let bits =
        length.fixed().unwrap_or(Symbol::LARGEST_SIZE).checked_ilog2().map_or(0, |top| top + 1);
    // A count is the index of its last element here, and there is one even if nothing is sorted.
    let padded = sorted.pad(last, 1, 0, 0);
    (0..bits).rev().fold(sorted.emitter.int(0).expand_like(like), |count, bit| {
        let further = (count + (1i64 << bit)).min(length);
        let probe = if last == 0 {
            padded.gather(0, further)
        } else {
            padded.gather_elements(last, further)
        };
        count.unless(passes(probe), further)
    })
}

fn search_sorted<'a>(c: Call<'a>, name: &str) -> Result<Value<'a>> {
    let [mut sorted, x] = c.promoted(name, "self")?;
    if c.has("sorter") {
        sorted = sorted.gather_elements(sorted.last_axis(), c.tensor("sorter")?);
    }
    let right = c.flag("right", false)? | (c.text("side", "")? == "right");
    Ok(count_leading(sorted, x, |bound| !if right { bound.gt(x) } else { bound.ge(x) }))
}

fn is_in(c: Call) -> Result<Value> {
    c.ignore(&["assume_unique"]);
    let [x, tests] = c.promoted("self", c.either("test_elements", "test_element"))?;
    let [sorted, _] = Value { meta: None, ..tests.reshape(&[tests.numel()]) }.sort(0, false);
    let count = count_leading(sorted, x, |test| test.le(x));
    let found = sorted.pad(0, 1, 0, 0).gather(0, count).eq(x) & count.gt(0);
    Ok(if c.flag("invert", false)? { !found } else { found })
}

/// A vector of coordinates for each axis.
pub(super) fn nonzero_axes(c: Call) -> Result<Value> {
    let found = c.input()?.at_least(1).nonzero();
    c.all((0..c.results.len() as i64).map(|axis| found.select(0, axis)))
}

fn repeat_interleave(c: Call) -> Result<Value> {
    let alone = c.arg("repeats").zip(c.arg("self")).is_some_and(|(a, b)| std::ptr::eq(a, b));
    let (x, axis) = axis_or_flat(c)?;
    let size = x.size(axis);
    if let Ok(repeats) = c.integer("repeats") {
        c.ignore(&["output_size"]);
        let mut spread = x.sizes();
        spread.insert(axis + 1, repeats);
        return Ok(x.unsqueeze(axis + 1).expand(&spread).merge(axis, axis + 2));
    }
    let repeats = c.tensor("repeats")?.long().expand(&[size]);
    c.assert("the rule that no count is negative", repeats.ge(0));
    let sum = repeats.sum(&[0], false);
    let total = c.integer_or("output_size", sum.to_int())?;
    c.assert("the rule that output_size is the sum of the counts", sum.eq(total));
    let positions = c.iota(total);
    let ends = repeats.cumsum(0);
    let sources = count_leading(ends, positions, |end| end.le(positions));
    Ok(if alone { sources } else { x.gather(axis, sources) })
}

/// The sum of the weights in each bin.
fn tally<'a>(bins: Value<'a>, count: Int<'a>, weights: Value<'a>) -> Value<'a> {
    let zeros = weights.like(0).expand(&[count]);
    zeros.scatter_elements(0, within(bins, zeros, 0), weights.expand_like(bins), "add")
}

fn histogram(c: Call) -> Result<Value> {
    let (x, bins) = (c.x()?.flatten().widen(), c.integer_or("bins", 100)?);
    let (low, high) = (c.float("min", 0.0)?, c.float("max", 0.0)?);
    let (mut least, mut most) = (x.like(low), x.like(high));
    if low == high && !c.input()?.is_empty() {
        (least, most) = (x.reduce_all("ReduceMin"), x.reduce_all("ReduceMax"));
    }
    let flat = least.eq(most);
    let (least, most) = (least - flat, most + flat);
    let places = ((x - least) * bins / (most - least)).long().clamp(0, bins - 1);
    Ok(tally(places, bins, (x.ge(least) & x.le(most)).long()))
}

/// The values, the index of each element's value, and the counts. They are always sorted.
fn unique(c: Call) -> Result<Value> {
    c.ignore(&["sorted", "return_inverse", "return_counts"]);
    let (x, axis) = axis_or_flat(c)?;
    let [values, _, inverse, counts] = x.outputs("Unique", &[], &[("axis", (axis as i64).into())]);
    let [inverse, counts] = [inverse, counts].map(|list| list.with_dtype(DType::I64).with_rank(1));
    c.all([values, if c.has("dim") { inverse } else { inverse.reshape_like(c.input()?) }, counts])
}

fn unique_consecutive(c: Call) -> Result<Value> {
    c.ignore(&["return_inverse", "return_counts"]);
    let (x, axis) = axis_or_flat(c)?;
    let changes = x.slice(axis, 1, END).ne(x.slice(axis, 0, -1)).amax(&x.axes_but(&[axis]), false);
    let starts = changes.pad(0, 1, 0, 1).slice(0, 0, x.size(axis));
    let (values, inverse) = (x.along("Compress", &[starts], axis), starts.long().cumsum(0) - 1);
    let counts = tally(inverse, values.size(axis), c.int(1));
    c.all([values, if c.has("dim") { inverse } else { inverse.reshape_like(c.input()?) }, counts])
}
