//! The type of each operation's value, and the conditions under which it stays within its
//! operands. Generated code relies on both for memory safety.

use itertools::Itertools;
use pellucid_tensor::{DType, Dim};

use crate::Relation::{AtLeast, AtMost, Equal, OneOrEqual};
use crate::{Check, Conv, Levels, Op, Reduction, Shape, Span, Type, Window, volume};

/// Operands that an operation is not defined on.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TypeError {
    #[error("expected {expected}, found {}", .found.iter().join(", "))]
    Operands { expected: &'static str, found: Vec<Type> },
    #[error("{0}")]
    Size(Box<Check>),
}

impl Op {
    /// The type of the value, and what is left to check at run time. For [`Op::Result`], the one
    /// operand is that result's type.
    pub fn infer(&self, operands: &[&Type]) -> Result<(Type, Vec<Check>), TypeError> {
        let mut checks = Vec::new();
        let ty = infer(self, operands, &mut checks).map_err(|expected| TypeError::Operands {
            expected,
            found: operands.iter().copied().cloned().collect(),
        })?;
        let doubtful = ty.shape.iter().filter(|dim| dim.bounds().0 < 0);
        checks.extend(doubtful.map(|dim| Check::new("a size", dim, AtLeast, 0)));
        if let Some(failed) = checks.iter().find(|check| check.decided() == Some(false)) {
            return Err(TypeError::Size(Box::new(failed.clone())));
        }
        checks.retain(|check| check.decided().is_none());
        Ok((ty, checks))
    }
}

/// An error is what was expected of the operands.
type Inferred<T> = Result<T, &'static str>;

fn need(condition: bool, expected: &'static str) -> Inferred<()> {
    if condition { Ok(()) } else { Err(expected) }
}

fn infer(op: &Op, operands: &[&Type], checks: &mut Vec<Check>) -> Inferred<Type> {
    let wide_float = |x: &Type| matches!(x.dtype, DType::F32 | DType::F64);
    let placeholder = Type::new(DType::Bool, [Dim::ZERO]);
    Ok(match (op, operands) {
        (Op::Input(ty), []) | (Op::Result(_), &[ty]) => ty.clone(),
        (Op::Constant(tensor), []) => Type::of(tensor),
        (Op::Decode(encoding), _) => {
            let lengths = encoding.lengths(&operands.iter().map(|ty| ty.dtype).collect_vec())?;
            for (ty, len) in operands.iter().zip(lengths) {
                checks.push(Check::new("the number of elements", volume(&ty.shape), Equal, len));
            }
            encoding.ty()
        }
        (Op::Update(update), _) => infer(&update.copying(), operands, checks)?,
        (Op::Dims(shape, dims), []) => {
            let shape: Shape = shape.iter().map(|&n| n.into()).collect();
            need(volume(&shape) == dims.len().into(), "an expression for each element")?;
            Type::new(DType::I64, shape)
        }
        (Op::Iota(len), []) => Type::new(DType::I64, [len.clone()]),
        (Op::Map(func), _) => {
            let dtypes = operands.iter().map(|ty| ty.dtype).collect_vec();
            let dtype = func.result(&dtypes).ok_or("dtypes that the function is defined on")?;
            Type::new(dtype, broadcast(operands.iter().map(|ty| &ty.shape[..]))?)
        }
        (_, [x]) if op.is_view() => Type::new(x.dtype, view(op, &x.shape, checks)?),
        (&Op::Concat(axis), [first, ..]) => {
            let fits = |other: &&Type| {
                let mut pairs = first.shape.iter().zip(&other.shape).enumerate();
                (first.dtype, first.rank()) == (other.dtype, other.rank())
                    && pairs.all(|(index, (a, b))| index == axis || a == b)
            };
            need(axis < first.rank() && operands.iter().all(fits), "types alike but for the axis")?;
            let mut ty = (*first).clone();
            ty.shape[axis] = operands.iter().map(|ty| &ty.shape[axis]).sum();
            ty
        }
        (Op::Pad(pads), [x, fill]) => {
            need(pads.len() == x.rank(), "padding for each axis")?;
            need(**fill == Type::scalar(x.dtype), "a scalar of the data's dtype to fill with")?;
            let sizes = x.shape.iter().zip(pads).map(|(len, pad)| padded(len, pad, checks));
            Type::new(x.dtype, sizes.collect_vec())
        }
        (&Op::Gather(axis), [x, indices]) => {
            need(axis < x.rank(), "data that has the axis")?;
            need(matches!(indices.dtype, DType::I32 | DType::I64), "i32 or i64 indices")?;
            Type::new(x.dtype, [&x.shape[..axis], &indices.shape, &x.shape[axis + 1..]].concat())
        }
        (Op::Scatter(reduction), [x, indices, updates]) => {
            let fits = matches!((&x.shape[..], &indices.shape[..], &updates.shape[..]),
                ([_, m], [k], [rows, columns]) if k == rows && m == columns);
            let dtypes = indices.dtype == DType::I64 && x.dtype == updates.dtype;
            need(fits && dtypes, "data [n, m], i64 indices [k] and updates [k, m]")?;
            need(reduction.is_none_or(|reduction| combines(reduction, x.dtype)), "numbers")?;
            (*x).clone()
        }
        (&Op::Splice { axis, ref length }, [x, indices, updates]) => {
            let ranks = axis < x.rank() && [indices.rank(), updates.rank()] == [x.rank(); 2];
            let fits = |own: usize| match [x, indices, updates].map(|ty| &ty.shape[own]) {
                [_, index, update] if own == axis => index == update,
                [data, index, update] => data == update && (index == update || *index == Dim::ONE),
            };
            let dtypes = indices.dtype == DType::I64 && x.dtype == updates.dtype;
            need(
                ranks && dtypes && (0..x.rank()).all(fits),
                "data, i64 indices and their updates",
            )?;
            checks.push(Check::new("the new length", length, AtLeast, &x.shape[axis]));
            let mut ty = (*x).clone();
            ty.shape[axis] = length.clone();
            ty
        }
        (Op::Reduce(reduction, axes), [x]) => {
            need(combines(*reduction, x.dtype) && !is_half(x), "a dtype that can be reduced")?;
            reduced(x, axes)?
        }
        (Op::Mean(axes), [x]) => {
            need(wide_float(x), "f32 or f64 data")?;
            reduced(x, axes)?
        }
        (&Op::Softmax(axis), [x]) => {
            need(wide_float(x) && axis < x.rank(), "f32 or f64 data that has the axis")?;
            (*x).clone()
        }
        (Op::Normalize { axes, .. }, [x]) => {
            need(wide_float(x) && are_axes(axes, x), "f32 or f64 data that has the axes")?;
            (*x).clone()
        }
        (Op::MatMul { .. }, [a, b]) => {
            let numbers = a.dtype == b.dtype && a.dtype != DType::Bool && !is_half(a);
            need(numbers, "matrices of one dtype that can be reduced")?;
            Type::new(a.dtype, product(&a.shape, &b.shape)?)
        }
        (Op::Quantize, [x, scale, zero]) => {
            let floats = x.dtype == DType::F32 && x.rank() > 0 && **scale == Type::scalar(x.dtype);
            need(
                floats && is_byte(zero) && zero.rank() == 0,
                "f32 data, a scale and a zero point",
            )?;
            Type::new(zero.dtype, x.shape.clone())
        }
        (&Op::Lookup { image }, [x, table]) => {
            need(is_byte(x) && x.rank() > 0 && (!image || x.rank() == 4), "8-bit data")?;
            need(is_byte(table) && table.shape == [Dim::from(256)], "a table of 256 bytes")?;
            Type::new(table.dtype, x.shape.clone())
        }
        (Op::IntMatMul, [a, a_zero, b, b_zero]) => {
            let bytes = is_byte(a) && is_byte(b);
            let zeros = **a_zero == Type::scalar(a.dtype) && b_zero.dtype == b.dtype;
            let columns = b.rank() == 2 && (b_zero.rank() == 0 || b_zero.shape == b.shape[1..]);
            need(bytes && zeros && columns, "8-bit matrices with their zero points")?;
            Type::new(DType::I32, product(&a.shape, &b.shape)?)
        }
        (Op::Conv(conv), [x, weights, bias @ ..]) if bias.len() <= 1 => {
            need(operands.iter().all(|ty| ty.dtype == DType::F32), "f32 operands")?;
            Type::new(DType::F32, convolution(conv, &x.shape, &weights.shape, bias, checks)?)
        }
        (Op::IntConv(conv, levels), [x, x_zero, weights, weights_zero, scaling @ ..]) => {
            let zeros = **x_zero == Type::scalar(x.dtype) && weights_zero.dtype == weights.dtype;
            need(is_byte(x) && is_byte(weights) && zeros, "8-bit operands with their zero points")?;
            let floats = scaling.iter().all(|ty| ty.dtype == DType::F32);
            let scaled = floats && scaling.len() == if levels.is_some() { 2 } else { 0 };
            need(scaled, "f32 factors and offsets if there are levels")?;
            let by_filter = [scaling, &[weights_zero]].concat();
            let shape = convolution(conv, &x.shape, &weights.shape, &by_filter, checks)?;
            Type::new(levels.map_or(Ok(DType::I32), dtype_of)?, shape)
        }
        (&Op::IntAdd { levels, .. }, [a, a_zero, b, b_zero]) => {
            let zeros = **a_zero == Type::scalar(a.dtype) && **b_zero == Type::scalar(b.dtype);
            need(is_byte(a) && is_byte(b) && zeros, "8-bit operands with their zero points")?;
            need(a.rank() == 4 && a.shape == b.shape, "images of one shape")?;
            Type::new(dtype_of(levels)?, a.shape.clone())
        }
        (Op::Pool(pool), [x]) => {
            let takes = x.dtype == DType::F32 || is_byte(x) && pool.reduction == Reduction::Max;
            need(takes && x.rank() == 4, "an image of rank 4, in f32 or for a maximum in 8 bits")?;
            need(matches!(pool.reduction, Reduction::Max | Reduction::Sum), "a maximum or a sum")?;
            pool.windows.into_iter().try_for_each(check_window)?;
            checks.extend(pool.pads.iter().map(|pad| Check::new("padding", pad, AtLeast, 0)));
            Type::new(x.dtype, [&x.shape[..2], &pool.counts].concat())
        }
        (Op::Attention { .. }, [q, k, v, rest @ ..]) => {
            let (mask, spans) = rest.split_at(rest.partition_point(|ty| ty.dtype != DType::I32));
            let floats = [q, k, v].into_iter().chain(mask).all(|ty| ty.dtype == DType::F32);
            need(floats && mask.len() <= 1, "f32 queries, keys, values and at most one mask")?;
            let shape = attention(&q.shape, &k.shape, &v.shape, mask)?;
            let bounds = [&shape[..shape.len() - 1], &[2.into()]].concat();
            let fits = match spans {
                [] => true,
                [spans] => {
                    spans.dtype == DType::I32 && broadcast([&bounds[..], &spans.shape])? == bounds
                }
                _ => false,
            };
            need(fits, "two i32 bounds on the keys of each query")?;
            Type::new(DType::F32, shape)
        }
        (Op::Descend { .. }, [keys, thresholds, columns, next, roots]) => {
            let integers = matches!(keys.dtype, DType::I32 | DType::I64);
            need(integers && keys.rank() == 2 && thresholds.dtype == keys.dtype, "rows of keys")?;
            let links =
                [columns, next, roots].iter().all(|x| (x.dtype, x.rank()) == (DType::U32, 1));
            let alike = thresholds.shape == columns.shape && columns == next;
            need(links && alike, "a threshold, a u32 column and a u32 link for each place")?;
            Type::new(DType::I32, vec![keys.shape[0].clone(), roots.shape[0].clone()])
        }
        (Op::Measure(_), [x]) => {
            need(**x == Type::scalar(DType::I64), "an i64 scalar")?;
            (*x).clone()
        }
        (Op::Host(_), _) => placeholder,
        (Op::If(branch), [condition, arguments @ ..]) => {
            need(**condition == Type::scalar(DType::Bool), "a bool scalar as the condition")?;
            for graph in &branch.branches {
                need(alike(graph.input_types(), arguments.iter().copied()), "a branch's inputs")?;
                let results = alike(graph.output_types(), &branch.results);
                need(results, "branches whose outputs agree in dtype and rank")?;
            }
            placeholder
        }
        (Op::Loop(repeat), [trips, condition, arguments @ ..]) => {
            let (counter, flag) = (Type::scalar(DType::I64), Type::scalar(DType::Bool));
            need(**trips == counter && **condition == flag, "an i64 and a bool scalar")?;
            let inputs = [&counter].into_iter().chain(arguments.iter().copied());
            need(alike(repeat.body.input_types(), inputs), "the body's inputs")?;
            let (carried, scanned) =
                repeat.results.split_at_checked(repeat.carried).ok_or("carried results")?;
            let kept = alike(carried, arguments.iter().copied().take(repeat.carried));
            let slices: Option<Vec<_>> =
                scanned.iter().map(|ty| Some(Type::new(ty.dtype, ty.shape.get(1..)?))).collect();
            let slices = slices.ok_or("a first axis on scanned results")?;
            let outputs = [&flag].into_iter().chain(carried).chain(&slices);
            let outputs = alike(repeat.body.output_types(), outputs);
            need(kept && outputs, "a body that keeps the dtype and rank of its values")?;
            placeholder
        }
        _ => return Err("another number of operands"),
    })
}

fn is_half(x: &Type) -> bool {
    matches!(x.dtype, DType::F16 | DType::BF16)
}

fn is_byte(x: &Type) -> bool {
    matches!(x.dtype, DType::U8 | DType::I8)
}

fn dtype_of(Levels { dtype, zero, range: [least, greatest] }: Levels) -> Inferred<DType> {
    let all = Levels::new(dtype, zero).map(|all| all.range);
    let fits = all.is_some_and(|[low, high]| [low, least, greatest, high].is_sorted());
    need(fits, "levels that u8 or i8 has").map(|()| dtype)
}

fn combines(reduction: Reduction, dtype: DType) -> bool {
    reduction.func().result(&[dtype, dtype]).is_some()
}

fn are_axes(axes: &[usize], x: &Type) -> bool {
    axes.is_sorted_by(|a, b| a < b) && axes.last().is_none_or(|&last| last < x.rank())
}

fn reduced(x: &Type, axes: &[usize]) -> Inferred<Type> {
    need(are_axes(axes, x), "data that has the axes, in ascending order")?;
    let mut ty = x.clone();
    axes.iter().for_each(|&axis| ty.shape[axis] = Dim::ONE);
    Ok(ty)
}

fn alike<'a>(a: impl IntoIterator<Item = &'a Type>, b: impl IntoIterator<Item = &'a Type>) -> bool {
    let kind = |ty: &Type| (ty.dtype, ty.rank());
    a.into_iter().map(kind).eq(b.into_iter().map(kind))
}

fn broadcast<'a>(shapes: impl IntoIterator<Item = &'a [Dim]>) -> Inferred<Shape> {
    let mut reversed = Shape::new();
    for (index, dim) in shapes.into_iter().flat_map(|shape| shape.iter().rev().enumerate()) {
        match reversed.get_mut(index) {
            None => reversed.push(dim.clone()),
            Some(size) if *size == Dim::ONE => *size = dim.clone(),
            Some(size) => need(size == dim || *dim == Dim::ONE, "shapes that broadcast")?,
        }
    }
    reversed.reverse();
    Ok(reversed)
}

fn padded(len: &Dim, (before, after): &(Dim, Dim), checks: &mut Vec<Check>) -> Dim {
    checks.extend([before, after].map(|amount| Check::new("padding", amount, AtLeast, 0)));
    len + before + after
}

fn check_window(window: Window) -> Inferred<()> {
    let numbers = [window.size, window.stride, window.dilation];
    let sane = numbers.iter().all(|number| (1..=i32::MAX as usize).contains(number));
    need(sane, "a positive window size, stride and dilation")
}

fn view(op: &Op, from: &[Dim], checks: &mut Vec<Check>) -> Inferred<Shape> {
    Ok(match op {
        Op::Reshape(shape) => {
            checks.push(Check::new("the number of elements", volume(from), Equal, volume(shape)));
            shape.clone()
        }
        Op::Transpose(permutation) => {
            let permutes = permutation.iter().copied().sorted().eq(0..from.len());
            need(permutes, "a permutation of the axes")?;
            permutation.iter().map(|&axis| from[axis].clone()).collect()
        }
        Op::Slice(spans) => {
            need(spans.len() == from.len(), "a span for each axis")?;
            for (span @ Span { start, step, len }, size) in spans.iter().zip(from) {
                if *span == Span::new(0, size) {
                    continue;
                }
                // An empty span may start anywhere.
                let any = len.minimum(&Dim::ONE);
                for end in [start.clone(), start + (len - 1) * step] {
                    checks.push(Check::new("a slice's bound", &end * &any, AtLeast, 0));
                    checks.push(Check::new("a slice's bound", (end + 1) * &any, AtMost, size));
                }
            }
            spans.iter().map(|span| span.len.clone()).collect()
        }
        Op::Expand(shape) => {
            need(shape.len() >= from.len(), "no more axes than the shape to broadcast to")?;
            let pairs = from.iter().rev().zip(shape.iter().rev());
            checks.extend(pairs.map(|(a, b)| Check::new("a size to broadcast", a, OneOrEqual, b)));
            shape.clone()
        }
        Op::Windows { axis, window, count } => {
            check_window(*window)?;
            let len = from.get(*axis).ok_or("data that has the axis")?;
            let fitting = window.count(len).maximum(&Dim::ZERO);
            checks.push(Check::new("the number of windows", count, AtMost, fitting));
            let mut shape = [from, &[window.size.into()]].concat();
            shape[*axis] = count.clone();
            shape
        }
        _ => return Err("a view"),
    })
}

fn product(a: &[Dim], b: &[Dim]) -> Inferred<Shape> {
    let ([a_batch @ .., m, k], [b_batch @ .., rows, n]) = (a, b) else { return Err("matrices") };
    need(k == rows, "as many columns on the left as rows on the right")?;
    Ok([broadcast([a_batch, b_batch])?, vec![m.clone(), n.clone()]].concat())
}

fn convolution(
    conv: &Conv,
    x: &[Dim],
    weights: &[Dim],
    bias: &[&Type],
    checks: &mut Vec<Check>,
) -> Inferred<Shape> {
    let ([batch, channels, image @ ..], [filters, depth, kernel @ ..]) = (x, weights) else {
        return Err("an image and weights of rank 4");
    };
    need(image.len() == 2, "an image of rank 4")?;
    need(*kernel == conv.windows.map(|window| window.size.into()), "weights of the window's size")?;
    need(conv.groups > 0 && *channels == depth * conv.groups, "weights for the image's channels")?;
    need(filters.div_exact(&conv.groups.into()).is_some(), "filters that divide into the groups")?;
    need(
        bias.iter().all(|bias| bias.shape == weights[..1]),
        "a bias, a zero point or a scale for each filter",
    )?;
    let mut shape = vec![batch.clone(), filters.clone()];
    for ((len, pad), window) in image.iter().zip(&conv.pads).zip(conv.windows) {
        check_window(window)?;
        let len = padded(len, pad, checks);
        // A pointwise window makes an empty image of an empty one.
        if (window.size, window.stride) != (1, 1) {
            checks.push(Check::new("the padded image's size", &len, AtLeast, window.extent()));
        }
        shape.push(window.count(&len));
    }
    Ok(shape)
}

fn attention(q: &[Dim], k: &[Dim], v: &[Dim], mask: &[&Type]) -> Inferred<Shape> {
    let ([batch @ .., s, d], [k_batch @ .., t, k_depth], [v_batch @ .., v_len, e]) = (q, k, v)
    else {
        return Err("matrices");
    };
    need(d == k_depth && t == v_len, "queries [s, d], keys [t, d] and values [t, e]")?;
    need(broadcast([batch, k_batch, v_batch])? == batch, "keys and values for the queries")?;
    let scores = [batch, &[s.clone(), t.clone()]].concat();
    let masked = broadcast(mask.iter().map(|mask| &mask.shape[..]).chain([&scores[..]]))?;
    need(masked == scores, "a mask that broadcasts to the scores")?;
    Ok([batch, &[s.clone(), e.clone()]].concat())
}
