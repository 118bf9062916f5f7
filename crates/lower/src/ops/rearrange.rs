//! Repeating, reordering and masking elements in fixed patterns.

use crate::prelude::*;

pub(super) const OPERATORS: &[Operator] = &[
    one("DepthToSpace", 1, depth_to_space),
    one("ReverseSequence", 10, reverse_sequence),
    one("SpaceToDepth", 1, space_to_depth),
    one("Tile", 6, tile),
    one("Trilu", 14, triangle),
];

/// The side of a block, and whether a block's elements are adjacent channels.
fn block(cx: Cx) -> Result<(Dim, bool)> {
    let side: usize = cx.required("blocksize")?;
    ensure(side > 0, "a positive block size", side)?;
    Ok((side.into(), cx.choice("mode", &["DCR", "CRD"])? == "CRD"))
}

fn depth_to_space(cx: Cx) -> Result<Value> {
    let (x, (side, adjacent)) = (cx.input(0)?, block(cx)?);
    let [batch, channels, height, width] = x.shape_n()?;
    let depth = channels.div_floor(&(&side * &side));
    let shape = [batch, depth.clone(), height * &side, width * &side];
    let blocks = match adjacent {
        true => x.split_axis(1, &[depth, side.clone(), side])?.transpose(&[0, 1, 4, 2, 5, 3]),
        false => x.split_axis(1, &[side.clone(), side, depth])?.transpose(&[0, 3, 4, 1, 5, 2]),
    };
    blocks?.reshape(&shape)
}

fn space_to_depth(cx: Cx) -> Result<Value> {
    let (mut x, (side, adjacent)) = (cx.input(0)?, block(cx)?);
    let [_, _, height, width] = x.shape_n()?;
    for (axis, len) in [(3, width), (2, height)] {
        x = x.split_axis(axis, &[len.div_floor(&side), side.clone()])?;
    }
    x.transpose(if adjacent { &[0, 1, 3, 5, 2, 4] } else { &[0, 3, 5, 1, 2, 4] })?.merge_axes(1..4)
}

fn reverse_sequence(cx: Cx) -> Result<Value> {
    let [x, lengths] = cx.inputs()?;
    let axes = [cx.int("time_axis", 0)?, cx.int("batch_axis", 1)?];
    ensure(matches!(axes, [0, 1] | [1, 0]), "the first two axes as time and batch", axes)?;
    let [time, batch] = axes.map(|axis| axis as usize);
    let (steps, rows) = (x.dim(time)?, x.dim(batch)?);
    let lengths = lengths.indices()?.conform(std::slice::from_ref(&rows))?.along(batch, 2)?;
    let step = cx.iota_along(&steps, time, 2)?;
    let mirrored = lengths.sub(1)?.sub(step)?;
    let step = step.less(lengths)?.select(mirrored, step)?.wrap_index(steps)?;
    let row = cx.iota_along(rows, batch, 2)?;
    let (outer, inner) = if time == 0 { (step, row) } else { (row, step) };
    x.merge_axes(0..2)?.gather(0, outer.mul(x.dim(1)?)?.add(inner)?)
}

fn tile(cx: Cx) -> Result<Value> {
    let (x, repeats) = (cx.input(0)?, cx.input(1)?.sizes()?);
    ensure(repeats.len() == x.rank(), "a number of repeats for each axis", &repeats)?;
    let (mut spread, mut repeated, mut tiled) = (Vec::new(), Vec::new(), Vec::new());
    for (len, times) in x.shape().into_iter().zip(repeats) {
        tiled.push(&len * &times);
        if times != Dim::ONE {
            spread.push(Dim::ONE);
            repeated.push(times);
        }
        spread.push(len.clone());
        repeated.push(len);
    }
    x.reshape(&spread)?.expand(&repeated)?.reshape(&tiled)
}

/// For each element of the last two axes, the number of its diagonal.
pub(super) fn diagonals(x: Value) -> Result<Value> {
    x.builder.iota(x.dim(-1)?)?.sub(x.builder.iota_along(x.dim(-2)?, 0, 2)?)
}

fn triangle(cx: Cx) -> Result<Value> {
    let x = cx.input(0)?;
    let k = cx.optional(1)?.map_or_else(|| cx.scalar(DType::I64, 0), Value::item)?;
    let kept = match cx.flag("upper", true)? {
        true => diagonals(x)?.greater_equal(k)?,
        false => diagonals(x)?.less_equal(k)?,
    };
    kept.select(x, 0)
}
