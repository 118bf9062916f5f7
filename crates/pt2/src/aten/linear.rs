//! Products, distances and attention.

use super::prelude::*;
use super::reduce::vector_norm;

pub(super) const RULES: Table = &[
    ("matmul vdot", |c| product(c, "self", "other")),
    ("mm bmm", |c| product(c, "self", "mat2")),
    ("mv", |c| product(c, "self", "vec")),
    ("dot", |c| product(c, "self", "tensor")),
    ("outer", |c| Ok(c.x()?.unsqueeze(1) * c.get("vec2")?)),
    ("linear", |c| c.shifted(c.x()?.matmul(c.get("weight")?.t()), "bias")),
    ("addmm", |c| add_product(c, product(c, "mat1", "mat2")?)),
    ("addmv", |c| add_product(c, product(c, "mat", "vec")?)),
    ("baddbmm", |c| add_product(c, product(c, "batch1", "batch2")?)),
    ("addbmm", |c| add_product(c, contract(c.get("batch1")?, &[0, 2], c.get("batch2")?, &[0, 1]))),
    ("addr", |c| add_product(c, c.get("vec1")?.unsqueeze(1) * c.get("vec2")?)),
    ("inner", |c| match (c.x()?, c.get("other")?) {
        (a, b) if a.rank == 0 || b.rank == 0 => Ok(a * b),
        (a, b) => Ok(contract(a, &[a.last_axis()], b, &[b.last_axis()])),
    }),
    ("tensordot", |c| {
        let (a, b) = (c.x()?, c.get("other")?);
        Ok(contract(a, &c.axis_list("dims_self")?, b, &c.axes_among("dims_other", b.rank)?))
    }),
    ("linalg_vecdot", |c| {
        let products = c.x()? * c.get("y")?;
        Ok(products.sum(&[axis(c.fixed("dim", -1)?, products.rank)?], false))
    }),
    ("bilinear", |c| {
        let (x, weight) = (c.x()?, c.get("weight")?);
        let halfway =
            contract(x, &[x.last_axis()], weight, &[1]) * c.get("input2")?.unsqueeze(x.last_axis());
        c.shifted(halfway.sum(&[x.rank], false), "bias")
    }),
    ("kron", |c| {
        let rank = c.result_rank();
        let (a, b) = (c.x()?.at_least(rank), c.get("other")?.at_least(rank));
        let pairs =
            a.unsqueeze_all((1..2 * rank).step_by(2)) * b.unsqueeze_all((0..2 * rank).step_by(2));
        Ok(pairs.reshape(&Vec::from_iter((0..rank).map(|axis| a.size(axis) * b.size(axis)))))
    }),
    ("cross linalg_cross", cross),
    ("einsum", einsum),
    ("cosine_similarity", |c| {
        let (a, b) = (c.x()?, c.get("x2")?);
        let [a, b] = [a.expand_like(b), b.expand_like(a)].map(|x| x.at_least(1));
        let (axis, least) = ([axis(c.fixed("dim", 1)?, a.rank)?], c.float("eps", 1e-8)?);
        let [a, b] = [a, b].map(|x| x / vector_norm(x, 2.0, &axis, true).max(least));
        Ok((a * b).sum(&axis, false))
    }),
    ("pairwise_distance", |c| distance(c, c.x()?, c.get("x2")?)),
    ("cdist _cdist_forward", |c| {
        c.ignore(&["compute_mode"]);
        let (a, b) = (c.x()?, c.get("x2")?);
        let apart = a.unsqueeze(a.last_axis()) - b.unsqueeze(axis(-2, b.rank)?);
        Ok(vector_norm(apart, c.float("p", 2.0)?, &[apart.last_axis()], false))
    }),
    ("pdist _pdist_forward", |c| {
        let (x, rows) = (c.x()?, c.iota(c.input()?.size(0)));
        let pairs = rows.gt(rows.unsqueeze(1)).nonzero();
        let pairs = pairs.reshape(&[2.into(), x.size(0) * (x.size(0) - 1) / 2]);
        let [first, second] = [0, 1].map(|side| x.gather(0, pairs.select(0, side)));
        Ok(vector_norm(first - second, c.float("p", 2.0)?, &[1], false))
    }),
    ("scaled_dot_product_attention _scaled_dot_product_flash_attention_for_cpu", attention),
];

fn product<'a>(c: Call<'a>, a: &str, b: &str) -> Result<Value<'a>> {
    Ok(c.get(a)?.matmul(c.get(b)?))
}

fn add_product<'a>(c: Call<'a>, product: Value<'a>) -> Result<Value<'a>> {
    let (x, product) = (c.x()?, c.scaled(product, "alpha")?);
    // With a beta of 0, even NaN in the addend is ignored.
    match c.arg("beta").and_then(Arg::float) {
        Some(0.0) => Ok(product),
        _ => Ok(product + c.scaled(x, "beta")?),
    }
}

/// Sums the products over pairs of axes, which broadcast. The other axes of `a` come first.
fn contract<'a>(a: Value<'a>, left: &[usize], b: Value<'a>, right: &[usize]) -> Value<'a> {
    let (rows, columns) = (a.axes_but(left), b.axes_but(right));
    let sizes =
        left.iter().zip(right).map(|(&i, &j)| if a.size(i).is(1) { b.size(j) } else { a.size(i) });
    let inner = Vec::from_iter(sizes);
    let depth = inner.iter().copied().product();
    let matrix = |x: Value<'a>, free: &[usize], summed: &[usize]| {
        x.permute(&[free, summed].concat()).expand(&inner).reshape(&[x.count(free.to_vec()), depth])
    };
    let product = matrix(a, &rows, left).matmul(matrix(b, &columns, right).t());
    product.reshape(&[a.sizes_of(rows), b.sizes_of(columns)].concat())
}

fn cross(c: Call) -> Result<Value> {
    let (a, b) = (c.x()?, c.get("other")?);
    let first_of_three = a.all_axes().into_iter().find(|&axis| a.fixed_size(axis) == Some(3));
    let default = first_of_three.filter(|_| c.name == "cross").map_or(-1, |axis| axis as i64);
    let axis = c.axis("dim", default)?;
    let [next, previous] = [1, 2].map(|turn| (c.iota(3) + turn).fmod(3));
    Ok(a.gather(axis, next) * b.gather(axis, previous)
        - a.gather(axis, previous) * b.gather(axis, next))
}

fn einsum(c: Call) -> Result<Value> {
    // A single operand keeps its dtype, since the result may be a view of it.
    let operands = c.tensors("tensors")?;
    let operands = if operands.len() == 1 { operands } else { c.get_all("tensors")? };
    let (first, rest) =
        operands.split_first().ok_or_else(|| invalid!("expected a tensor, found none"))?;
    let equation = c.text("equation", "")?.replace(' ', "");
    Ok(first.op("Einsum", rest, &[("equation", equation.into())]).with_rank(c.result_rank()))
}

/// Whether an equation with one operand sums over nothing, so that it gives a view.
pub(super) fn only_rearranges(equation: &str) -> bool {
    let mut letters =
        equation.chars().take_while(|&letter| letter != '-').filter(|&letter| letter != ' ');
    !equation.contains(',')
        && match equation.split_once("->") {
            Some((_, kept)) => letters.all(|letter| kept.contains(letter)),
            None => letters.all(|letter| letter == '.' || equation.matches(letter).count() == 1),
        }
}

/// Along the last axis.
pub(super) fn distance<'a>(c: Call<'a>, a: Value<'a>, b: Value<'a>) -> Result<Value<'a>> {
    let apart = (a - b + c.float("eps", 1e-6)?).at_least(1);
    Ok(vector_norm(apart, c.float("p", 2.0)?, &[apart.last_axis()], c.flag("keepdim", false)?))
}

/// ONNX's attention takes `[batch, heads, length, size]`, and broadcasts only the mask.
fn attention<'a>(c: Call<'a>) -> Result<Value<'a>> {
    c.ignore(&["enable_gqa"]);
    refuse_training(c.float("dropout_p", 0.0)? != 0.0)?;
    let operands = [c.get("query")?, c.get("key")?, c.get("value")?];
    let rank = c.result_rank().max(4);
    let heads = rank - 3;
    // An operand's size along an axis of the result.
    let size = |x: Value<'a>, axis: usize| {
        (axis + x.rank).checked_sub(rank).map_or(1.into(), |own| x.size(own))
    };
    let common = |axis| operands.iter().map(|&x| size(x, axis)).find(|size| !size.is(1));
    let leading = Vec::from_iter((0..=heads).map(|axis| common(axis).unwrap_or(1.into())));
    let batched = |x: Value<'a>, rest: [Int<'a>; 3]| {
        let full = x.expand(&[&leading[..heads], &rest].concat());
        if heads == 1 { full } else { full.merge(0, heads) }
    };

    let one = Int::Fixed(1);
    let [query, key, value] = operands;
    let alike = size(key, heads).fixed() == size(value, heads).fixed();
    let [keys, values] = [key, value].map(|x| {
        let (own, x) = (size(x, heads), batched(x, [one; 3]));
        let repeats = [one, one, leading[heads] / own, one, one];
        if alike { x } else { x.unsqueeze(2).expand(&repeats).merge(1, 3) }
    });
    let mut others = vec![keys, values];
    if c.has("attn_mask") {
        let mask = c.tensor("attn_mask")?;
        let mask = if mask.dtype.is_float() { mask.cast(c.dtype) } else { mask };
        // ONNX pads a mask that is shorter than the keys, where PyTorch broadcasts it.
        let wide = [one, one, size(key, rank - 2)];
        others.push(if heads == 1 { mask.expand(&wide) } else { batched(mask, wide) });
    }
    let mut with = vec![("is_causal", c.flag("is_causal", false)?.into())];
    if c.has("scale") {
        with.push(("scale", (c.float("scale", 1.0)? as f32).into()));
    }
    let y = batched(query, [leading[heads], one, one]).op("Attention", &others, &with);
    let y = if heads == 1 { y } else { y.split(0, &leading[..heads]) };
    Ok(y.squeeze(&Vec::from_iter(0..rank - c.result_rank())))
}
