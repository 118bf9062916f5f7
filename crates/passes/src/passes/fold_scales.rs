use pellucid_ir::{Func, Graph, NodeId, Op};
use pellucid_tensor::{DType, Dim, Tensor};

use crate::Declined::NoMatch;
use crate::axes::with_rank;
use crate::constants::{is_finite, materialize, stored};
use crate::pass::{only_if, require};
use crate::pattern::{either, has_one_reader, map, operands};
use crate::{Draft, Outcome, Pass};

pub const PASS: Pass = Pass::new(
    "fold-scales",
    "folds batch norm, and other constants for each channel, into a convolution or matmul",
    rule,
);

/// Larger weights of a matmul are not copied for what its epilogue does almost for nothing.
const LARGEST_MATRIX: usize = 1 << 16;

/// A convolution or matmul with constant weights, and the bias that is added to it.
struct Layer {
    id: NodeId,
    bias: Option<NodeId>,
    /// The axis of its result that counts the channels.
    axis: usize,
    channels: usize,
}

fn rule(graph: &Graph, id: NodeId) -> Outcome {
    only_if(graph[id].ty.dtype == DType::F32)?;
    match graph[id].op {
        Op::Map(func @ (Func::Add | Func::Mul)) => {
            either(operands(graph, id)?, |x, constant| fold(graph, id, func, x, constant))
        }
        Op::Map(func @ (Func::Sub | Func::Div)) => {
            let [x, constant] = operands(graph, id)?;
            fold(graph, id, func, x, constant)
        }
        _ => Err(NoMatch),
    }
}

fn fold(graph: &Graph, id: NodeId, func: Func, x: NodeId, constant: NodeId) -> Outcome {
    stored(graph, constant)?;
    let layer = Layer::of(graph, x)?;
    let node = &graph[layer.id];
    let (is_conv, scales) = (matches!(node.op, Op::Conv(_)), matches!(func, Func::Mul | Func::Div));
    only_if(graph[id].ty == node.ty && (is_conv || scales || layer.bias.is_some()))?;
    let numbers = layer.for_each_channel(graph, constant)?;
    let private = has_one_reader(graph, x) && has_one_reader(graph, layer.id);
    require(private, "the result is also needed as it is")?;
    let apply = move |value: f32, number: f32| match func {
        Func::Add => value + number,
        Func::Sub => value - number,
        Func::Mul => value * number,
        _ => value / number,
    };

    let mut draft = Draft::new(graph);
    let mut inputs = vec![node.inputs[0], node.inputs[1]];
    if scales {
        let small = stored(graph, inputs[1])?.len() <= LARGEST_MATRIX;
        require(is_conv || small, "the epilogue scales for less than a copy of the weights")?;
        require(numbers.iter().all(|number| number.is_normal()), "a factor is zero or not finite")?;
        let weights = materialize(graph, inputs[1], 0)?;
        let run = if is_conv { (weights.len() / layer.channels).max(1) } else { 1 };
        let numbers = numbers.clone();
        inputs[1] = draft.constant(Tensor::derive(vec![weights], move |weights| {
            let mut elements = weights[0].elements::<f32>().or(Err(NoMatch))?.into_owned();
            for (run, &number) in elements.chunks_mut(run).zip(numbers.iter().cycle()) {
                run.iter_mut().for_each(|weight| *weight = apply(*weight, number));
            }
            finite(weights[0].shape(), elements)
        })?);
    }
    let bias = match layer.bias {
        Some(bias) if is_conv => Some(elements(graph, bias, layer.channels)?),
        Some(bias) => Some(layer.for_each_channel(graph, bias)?),
        None => (!scales).then(|| vec![-0.0; layer.channels]),
    };
    let bias = bias.map(|bias| bias.into_iter().zip(numbers).map(|(b, n)| apply(b, n)).collect());
    let bias = bias.map(|bias| finite(&[layer.channels], bias)).transpose()?;
    let bias = bias.map(|bias| draft.constant(bias));

    inputs.extend(bias.filter(|_| is_conv));
    let product = draft.add(node.op.clone(), &inputs)?;
    match bias.filter(|_| !is_conv) {
        Some(bias) => draft.finish_with(Op::Map(Func::Add), &[product, bias]),
        None => Ok(draft.finish(product)),
    }
}

fn finite(shape: &[usize], elements: Vec<f32>) -> Outcome<Tensor> {
    let tensor = Tensor::new(shape, elements).or(Err(NoMatch))?;
    require(is_finite(&tensor), "a weight would not be finite").map(|()| tensor)
}

impl Layer {
    fn of(graph: &Graph, id: NodeId) -> Outcome<Self> {
        let is_matmul = |id: NodeId| only_if(matches!(graph[id].op, Op::MatMul { .. }));
        let last = graph[id].ty.rank().saturating_sub(1);
        let (id, bias, axis) = match graph[id].op {
            Op::Conv(_) => (id, graph[id].inputs.get(2).copied(), 1),
            Op::MatMul { .. } => (id, None, last),
            _ => either(map(graph, id, Func::Add)?, |x, b| {
                is_matmul(x).map(|()| (x, Some(b), last))
            })?,
        };
        let weights = stored(graph, graph[id].inputs[1])?;
        let channels = graph[id].ty.shape.get(axis).and_then(Dim::as_usize).ok_or(NoMatch)?;
        only_if((1..=weights.len()).contains(&channels))?;
        Ok(Self { id, bias, axis, channels })
    }

    /// The elements of a constant that varies along the channels alone.
    fn for_each_channel(&self, graph: &Graph, constant: NodeId) -> Outcome<Vec<f32>> {
        let shape = with_rank(&graph[constant].ty.shape, graph[self.id].ty.rank());
        let mut others = shape.iter().enumerate().filter(|&(axis, _)| axis != self.axis);
        require(others.all(|(_, size)| *size == Dim::ONE), "a constant varies within a channel")?;
        elements(graph, constant, self.channels)
    }
}

/// The elements of a constant that has `len` of them, or just one.
fn elements(graph: &Graph, constant: NodeId, len: usize) -> Outcome<Vec<f32>> {
    let tensor = materialize(graph, constant, len)?;
    Ok(tensor.elements::<f32>().or(Err(NoMatch))?.iter().copied().cycle().take(len).collect())
}
