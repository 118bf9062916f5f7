use itertools::Itertools;
use pellucid_ir::{Blocks, Channels, Encoding, Func, Graph, HALVES, NodeId, Op};
use pellucid_tensor::{DType, Tensor};

use crate::Declined::{Because, NoMatch};
use crate::axes::with_rank;
use crate::constants::{evaluated, materialize, stored, views};
use crate::pass::{only_if, require};
use crate::pattern::{Otherwise, either, map, reshaped};
use crate::weights::is_read_as_weights;
use crate::{Draft, Outcome, Pass};

pub const PASS: Pass = Pass::new(
    "encoded-weights",
    "keeps f16, bf16, 8-bit and 4-bit weights at their own width, where they would be folded to f32",
    rule,
);

const WIDEN: Func = Func::Cast(DType::F32);

fn rule(graph: &Graph, id: NodeId) -> Outcome {
    only_if(graph[id].ty.dtype == DType::F32)?;
    halves(graph, id).otherwise(|| blocks(graph, id)).otherwise(|| integers(graph, id))
}

/// `cast(views(halves))` becomes `views(decode(halves))`.
fn halves(graph: &Graph, id: NodeId) -> Outcome {
    let [x] = map(graph, id, WIDEN)?;
    let halves = stored(graph, x)?;
    only_if(matches!(halves.dtype(), DType::F16 | DType::BF16) && is_read_as_weights(graph, id))?;
    let mut chain = views(graph, x).collect_vec();
    let mut constant = chain.pop().ok_or(NoMatch)?;
    let mut draft = Draft::new(graph);
    // A reshape after other views may not be expressible as strides.
    if chain.len() > 1 {
        constant = draft.constant(materialize(graph, x, 0)?);
        chain.clear();
    }
    let shape = draft.ty(constant).fixed_shape().ok_or(NoMatch)?;
    let encoding = Encoding { format: HALVES, shape, parameters: Vec::new() };
    let decoded = draft.add(Op::Decode(Box::new(encoding)), &[constant])?;
    match chain.first() {
        Some(&view) => draft.finish_with(graph[view].op.clone(), &[decoded]),
        None => Ok(draft.finish(decoded)),
    }
}

/// `(cast(levels) - zero) * scale`, where the zero point and the scale may be left out.
struct Quantized {
    levels: NodeId,
    zero: Option<NodeId>,
    scale: Option<NodeId>,
    shape: Vec<usize>,
}

impl Quantized {
    fn of(graph: &Graph, id: NodeId) -> Outcome<Self> {
        let centered = |x: NodeId| {
            let (cast, zero) = map(graph, x, Func::Sub).map_or((x, None), |[a, b]| (a, Some(b)));
            let [levels] = map(graph, cast, WIDEN)?;
            let bytes = matches!(stored(graph, levels)?.dtype(), DType::U8 | DType::I8);
            only_if(bytes && graph[cast].ty == graph[id].ty).map(|()| (levels, zero))
        };
        let ((levels, zero), scale) = match map(graph, id, Func::Mul) {
            Ok(factors) => either(factors, |x, scale| Ok((centered(x)?, Some(scale))))?,
            Err(_) => (centered(id)?, None),
        };
        Ok(Self { levels, zero, scale, shape: graph[id].ty.fixed_shape().ok_or(NoMatch)? })
    }

    fn channels(&self, graph: &Graph) -> Outcome<Channels> {
        channels(graph, &self.shape, self.zero.into_iter().chain(self.scale))
    }

    /// The zero point and the scale of each channel.
    fn parameters(&self, graph: &Graph, channels: Channels) -> Outcome<[Vec<f32>; 2]> {
        let for_each_channel = |parameter: Option<NodeId>, absent: f32| -> Outcome<Vec<f32>> {
            let tensor = parameter.map_or(Ok(Tensor::scalar(absent)), |id| evaluated(graph, id))?;
            let elements = tensor.elements::<f32>().or(Err(NoMatch))?;
            Ok(elements.iter().copied().cycle().take(channels.count).collect())
        };
        Ok([for_each_channel(self.zero, 0.0)?, for_each_channel(self.scale, 1.0)?])
    }
}

/// A matrix with a scale for each group of a row, or with one for each row and levels of 4 bits.
/// Groups are an axis of their own, which a reshape merges.
fn blocks(graph: &Graph, id: NodeId) -> Outcome {
    let weights = Quantized::of(graph, reshaped(graph, id).unwrap_or(id))?;
    let Some(&[rows, len]) = graph[id].ty.fixed_shape().as_deref() else { return Err(NoMatch) };
    only_if(is_read_as_weights(graph, id))?;
    let channels @ Channels { count, run } = weights.channels(graph)?;
    let in_groups = count * run == rows * len && len.is_multiple_of(run);
    only_if(in_groups && run.is_multiple_of(Blocks::STEP))?;
    let levels = materialize(graph, weights.levels, 0)?;
    let (blocks, offset) = Blocks::holding(&levels.load()?, len, run);
    only_if(run < len || blocks.bits < 8)?;

    let [mut zeros, scales] = weights.parameters(graph, channels)?;
    zeros.iter_mut().for_each(|zero| *zero += f32::from(offset));
    let packed = Tensor::derive(vec![levels], move |levels| {
        Outcome::Ok(blocks.pack(levels[0].bytes(), [len, 1], offset))
    })?;
    let mut draft = Draft::new(graph);
    let mut operands = vec![draft.constant(packed), draft.constant(Tensor::vector(scales))];
    let usual = blocks.zero(None, count, 0, 0);
    if zeros.iter().any(|&zero| zero != usual) {
        operands.push(draft.constant(Tensor::vector(zeros)));
    }
    draft.finish_with(Op::Decode(Box::new(blocks.encoding(vec![rows, len]))), &operands)
}

fn integers(graph: &Graph, id: NodeId) -> Outcome {
    let weights @ Quantized { levels, .. } = Quantized::of(graph, id)?;
    only_if(is_read_as_weights(graph, id))?;
    only_if(!graph.consumers(id).all(|reader| blocks(graph, reader).is_ok()))?;
    let channels = weights.channels(graph)?;
    let [zeros, scales] = weights.parameters(graph, channels)?.map(Tensor::vector);
    let zero_levels = zeros.cast(graph[levels].ty.dtype);
    require(zero_levels.cast(DType::F32) == zeros, "a zero point is no level")?;

    let mut draft = Draft::new(graph);
    let levels = match graph.constant(levels) {
        Some(_) => levels,
        None => draft.constant(materialize(graph, levels, 0)?),
    };
    let operands = [levels, draft.constant(zero_levels), draft.constant(scales)];
    draft.finish_with(Op::Decode(Box::new(channels.encoding(weights.shape))), &operands)
}

/// Each parameter must be one number, or vary along the same neighbouring axes as the other.
fn channels(
    graph: &Graph,
    shape: &[usize],
    parameters: impl Iterator<Item = NodeId>,
) -> Outcome<Channels> {
    only_if(!shape.contains(&0))?;
    let varying = parameters.map(|id| {
        let sizes = with_rank(&graph[id].ty.shape, shape.len());
        sizes.iter().positions(|len| len.as_usize() != Some(1)).collect_vec()
    });
    let varying = varying.filter(|axes| !axes.is_empty()).dedup().at_most_one();
    let varying = varying.or(Err(Because("the zero points and the scales vary differently")))?;
    let Some(axes) = varying else { return Ok(Channels { count: 1, run: shape.iter().product() }) };
    let (first, last) = (axes[0], axes[axes.len() - 1]);
    let skipped = (first..last).any(|axis| shape[axis] > 1 && !axes.contains(&axis));
    require(!skipped, "the scales vary along axes that are no neighbours")?;
    let channels = Channels {
        count: shape[first..=last].iter().product(),
        run: shape[last + 1..].iter().product(),
    };
    require(
        channels.count < shape.iter().product() || channels.count == shape[last],
        "each weight has a scale of its own",
    )?;
    Ok(channels)
}
