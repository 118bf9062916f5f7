use pellucid_ir::{Graph, NodeId, Op, Pool, Reduction, Window};
use pellucid_tensor::{DType, Dim};

use crate::Declined::NoMatch;
use crate::constants::splat;
use crate::pass::{only_if, require};
use crate::pattern::is_from_images;
use crate::{Draft, Outcome, Pass};

pub const PASS: Pass = Pass::new(
    "pools",
    "computes a convolutional network's pools in wide vectors, with no padded copy",
    rule,
);

/// Fewer channels would leave most of a vector empty.
const FEWEST_CHANNELS: usize = 8;
/// The microkernel adds one term after another, which is accurate for so many.
const MOST_TAPS: usize = 256;

const SINGLE: Window = Window { size: 1, stride: 1, dilation: 1 };

/// `reduce(windows(pad(x)))` over the one or two axes of an image.
fn rule(graph: &Graph, id: NodeId) -> Outcome {
    let node = &graph[id];
    let (&Op::Reduce(reduction, ref axes), DType::F32) = (&node.op, node.ty.dtype) else {
        return Err(NoMatch);
    };
    let neutral = match reduction {
        Reduction::Max => f64::NEG_INFINITY,
        Reduction::Sum => 0.0,
        _ => return Err(NoMatch),
    };
    let rank = 2 + axes.len();
    only_if(matches!(rank, 3 | 4) && axes.iter().copied().eq(rank..node.ty.rank()))?;

    // A line is an image of one row.
    let (mut x, first) = (node.inputs[0], 2 - axes.len());
    let mut pool =
        Pool { reduction, windows: [SINGLE; 2], pads: [Dim::ZERO; 2], counts: [Dim::ONE; 2] };
    for side in (first..2).rev() {
        let Op::Windows { axis, window, count } = &graph[x].op else { return Err(NoMatch) };
        only_if(*axis == 2 + side - first)?;
        (pool.windows[side], pool.counts[side], x) = (*window, count.clone(), graph[x].inputs[0]);
    }
    if let Op::Pad(pads) = &graph[x].op
        && pads[..2].iter().all(|pad| *pad == (Dim::ZERO, Dim::ZERO))
        && splat(graph, graph[x].inputs[1]) == Ok(neutral)
    {
        (first..).zip(&pads[2..]).for_each(|(side, (before, _))| pool.pads[side] = before.clone());
        x = graph[x].inputs[0];
    }

    let mut shape = graph[x].ty.shape.clone();
    require(is_from_images(graph, x), "its image is not channels-last")?;
    require(shape[1].as_usize() >= Some(FEWEST_CHANNELS), "it has few channels")?;
    let taps = pool.windows[0].size.saturating_mul(pool.windows[1].size);
    require(taps <= MOST_TAPS, "its window is large")?;

    shape.splice(2..2, vec![Dim::ONE; first]);
    let mut draft = Draft::new(graph);
    let image = draft.reshape(x, &shape)?;
    let pooled = draft.add(Op::Pool(Box::new(pool)), &[image])?;
    draft.finish_with(Op::Reshape(node.ty.shape.clone()), &[pooled])
}
