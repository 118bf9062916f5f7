//! Finding the 8-bit integers behind floats.

use itertools::Itertools;
use pellucid_ir::{Channels, Func, Graph, Levels, NodeId, Op};
use pellucid_tensor::{DType, Dim, Tensor, contiguous_strides};

use crate::Declined::{Because, NoMatch};
use crate::axes::permuted;
use crate::constants::{computed, evaluated, views};
use crate::pass::{only_if, require};
use crate::pattern::{either, map, reshaped, with_number};
use crate::{Draft, Outcome};

/// `(cast(levels) - zero) * scale` with one zero point and one scale, and any views on the way.
pub struct Dequantized {
    pub levels: NodeId,
    /// From the float inwards.
    pub views: Vec<NodeId>,
    pub zero: i16,
    pub scale: f64,
}

impl Dequantized {
    pub fn of(graph: &Graph, id: NodeId) -> Outcome<Self> {
        only_if(graph[id].ty.dtype == DType::F32)?;
        let mut passed = Vec::new();
        let mut beneath = |id: NodeId| {
            let mut chain = views(graph, id).collect_vec();
            let last = chain.pop().unwrap_or(id);
            passed.append(&mut chain);
            last
        };
        let mut undo = |id: NodeId, func, neutral| {
            let id = beneath(id);
            with_number(graph, id, func).unwrap_or((id, neutral))
        };
        let (centred, scale) = undo(id, Func::Mul, 1.0);
        let (cast, zero) = undo(centred, Func::Sub, 0.0);
        let [levels] = map(graph, beneath(cast), Func::Cast(DType::F32))?;
        let zero = whole_level(graph[levels].ty.dtype, zero)?.zero;
        require((scale as f32).is_normal() && scale > 0.0, "its scale is no positive number")?;
        Ok(Self { levels, views: passed, zero, scale })
    }

    /// The levels in the float's shape, and their zero point.
    pub fn operands(&self, graph: &Graph, draft: &mut Draft) -> Outcome<[NodeId; 2]> {
        let zero = Tensor::scalar(self.zero).cast(graph[self.levels].ty.dtype);
        Ok([viewed(graph, draft, self.levels, &self.views)?, draft.constant(zero)])
    }
}

/// The same with a zero point and a scale for each row or for all, which need not be constants.
pub struct DequantizedRows {
    /// The cast of the levels.
    pub cast: NodeId,
    pub zero: Option<NodeId>,
    pub scale: NodeId,
}

impl DequantizedRows {
    /// The node may be a reshape that keeps the rows whole.
    pub fn of(graph: &Graph, id: NodeId) -> Outcome<Self> {
        let scaled = reshaped(graph, id).unwrap_or(id);
        let ty = &graph[scaled].ty;
        only_if(ty.shape.last() == graph[id].ty.shape.last())?;
        let is_by_row = |id: NodeId| graph[id].ty.shape.last().is_none_or(|len| *len == Dim::ONE);
        either(map(graph, scaled, Func::Mul)?, |x, scale| {
            let (cast, zero) = map(graph, x, Func::Sub).map_or((x, None), |[a, b]| (a, Some(b)));
            let [levels] = map(graph, cast, Func::Cast(DType::F32))?;
            only_if(matches!(graph[levels].ty.dtype, DType::U8 | DType::I8))?;
            only_if(graph[cast].ty == *ty && is_by_row(scale) && zero.is_none_or(is_by_row))?;
            Ok(Self { cast, zero, scale })
        })
    }
}

/// For each column of a matrix of encoded weights, the sum of what `operands` decode to.
pub fn column_sums(graph: &Graph, id: NodeId, operands: Vec<Tensor>) -> Outcome<Tensor> {
    let chain = views(graph, id).collect_vec();
    let run = strides(graph, &chain).ok_or(NoMatch)?[1].max(1) as usize;
    let mut sums = vec![0.0; graph[id].ty.shape[1].as_usize().ok_or(NoMatch)?];
    let weights = computed(&graph[chain[chain.len() - 1]], operands)?.load()?;
    let weights = weights.elements::<f32>().or(Err(NoMatch))?;
    for (some, column) in weights.chunks(run).zip((0..sums.len()).cycle()) {
        sums[column] += some.iter().copied().map(f64::from).sum::<f64>();
    }
    Ok(Tensor::vector(sums).cast(DType::F32))
}

/// The levels of an 8-bit dtype around a zero point, which must be one of them.
pub fn whole_level(dtype: DType, zero: f64) -> Outcome<Levels> {
    Levels::new(dtype, zero as i16).filter(|levels| f64::from(levels.zero) == zero).ok_or(NoMatch)
}

/// Applies to `x` the views of a chain, which runs from the outermost inwards.
pub fn viewed(graph: &Graph, draft: &mut Draft, x: NodeId, chain: &[NodeId]) -> Outcome<NodeId> {
    chain.iter().rev().try_fold(x, |x, &view| draft.add(graph[view].op.clone(), &[x]))
}

/// Weights whose format is `integers`, with a zero point and a scale for each index of one axis.
pub struct IntegerWeights {
    /// From the weights inwards, to the node that decodes them.
    chain: Vec<NodeId>,
    zeros: Tensor,
    pub scales: Vec<f64>,
}

impl IntegerWeights {
    pub fn of(graph: &Graph, id: NodeId, axis: usize) -> Outcome<Self> {
        let chain = views(graph, id).collect_vec();
        let decoder = &graph[chain[chain.len() - 1]];
        let (Op::Decode(encoding), &[_, zeros, scales]) = (&decoder.op, &decoder.inputs[..]) else {
            return Err(NoMatch);
        };
        let channels = Channels::of(encoding).ok_or(NoMatch)?;
        let len = graph[id].ty.shape[axis].as_usize().ok_or(NoMatch)?;
        let along_axis = || {
            let stride = strides(graph, &chain).map(|strides| strides[axis]);
            channels.count == len && stride == Some(channels.run as isize)
        };
        if channels.count > 1 && !along_axis() {
            return Err(Because("its weights' scales vary within an output's sum"));
        }
        let for_each_index = |id| -> Outcome<Vec<f64>> {
            Ok(evaluated(graph, id)?.to_f64().into_iter().cycle().take(len).collect())
        };
        let zeros = Tensor::vector(for_each_index(zeros)?).cast(graph[zeros].ty.dtype);
        Ok(Self { chain, zeros, scales: for_each_index(scales)? })
    }

    /// The levels in the weights' shape, and their zero points.
    pub fn operands(&self, graph: &Graph, draft: &mut Draft) -> Outcome<[NodeId; 2]> {
        let (&decoder, views) = self.chain.split_last().ok_or(NoMatch)?;
        let levels = draft.reshape(graph[decoder].inputs[0], &graph[decoder].ty.shape)?;
        Ok([viewed(graph, draft, levels, views)?, draft.constant(self.zeros.clone())])
    }
}

/// Those of a chain's first node within its last, if it only transposes, and adds or drops axes of 1.
fn strides(graph: &Graph, chain: &[NodeId]) -> Option<Vec<isize>> {
    let mut shape = graph[*chain.last()?].ty.fixed_shape()?;
    let mut strides = contiguous_strides(&shape);
    for &view in chain.iter().rev().skip(1) {
        let next = graph[view].ty.fixed_shape()?;
        strides = match &graph[view].op {
            Op::Transpose(permutation) => permuted(&strides, permutation),
            Op::Reshape(_) => {
                let mut kept = shape.iter().zip(&strides).filter(|&(&len, _)| len != 1);
                let stride = |len: &usize| match len {
                    1 => Some(0),
                    _ => kept.next().filter(|(kept, _)| *kept == len).map(|(_, &stride)| stride),
                };
                next.iter().map(stride).collect::<Option<_>>()?
            }
            _ => return None,
        };
        shape = next;
    }
    Some(strides)
}
