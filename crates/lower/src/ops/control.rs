//! Control flow.

use itertools::izip;
use pellucid_source::{Graph, ValueId};

use crate::prelude::*;
use crate::sequence::flow::{self, Iteration};

pub(super) const OPERATORS: &[Operator] =
    &[any("If", 1, branch), any("Loop", 1, repeat), many("Scan", 8, scan)];

fn branch(cx: Cx) -> Result<Vec<Data>> {
    let (yes, no) = (cx.required("then_branch")?, cx.required("else_branch")?);
    flow::branch(cx.input(0)?, |taken| cx.walk.data_graph(if taken { yes } else { no }, Vec::new()))
}

/// A body's outputs: first `carried` values, then those to stack.
fn step<'a>(outputs: &[Value<'a>], carried: usize) -> Result<Step<'a>> {
    let few = || invalid(format!("a body that gives {carried} carried values"), outputs);
    let (carried, scanned) = outputs.split_at_checked(carried).ok_or_else(few)?;
    Ok(Step { condition: None, carried: carried.to_vec(), scanned: scanned.to_vec() })
}

fn repeat(cx: Cx) -> Result<Vec<Data>> {
    let body: &Graph = cx.required("body")?;
    let carried =
        (2..cx.node.inputs.len()).map(|index| cx.data(index)).collect::<Result<Vec<_>>>()?;
    let (limit, condition) = (cx.optional(0)?, cx.optional(1)?);
    let trips = limit.map_or_else(|| cx.scalar(DType::I64, i64::MAX), Ok)?;
    flow::repeat(
        trips,
        condition,
        &carried,
        |index| only_appends(body, index),
        |iteration, carried| {
            let mut first = [iteration, cx.scalar(DType::Bool, 1)?];
            // Some files declare the first two as vectors of one element.
            for (input, port) in first.iter_mut().zip(&body.inputs) {
                if port.declared.shape.as_ref().is_some_and(|shape| shape.len() == 1) {
                    *input = input.flatten()?;
                }
            }
            let (count, inputs) =
                (carried.len(), first.map(Data::Tensor).into_iter().chain(carried));
            let mut carried = cx.walk.data_graph(body, inputs.collect())?;
            let expected = format!("a body that gives a condition and {count} carried values");
            ensure(carried.len() > count, &expected, carried.len())?;
            let scanned =
                carried.split_off(1 + count).iter().map(Data::tensor).collect::<Result<_>>()?;
            // As in ONNX Runtime, the body can end the loop even where the node has no condition.
            Ok(Iteration { condition: Some(carried.remove(0).tensor()?), carried, scanned })
        },
    )
}

/// Whether all that a Loop's body does with a carried sequence is to append one tensor to it.
fn only_appends(body: &Graph, carried: usize) -> bool {
    let (Some(old), Some(new)) = (body.inputs.get(2 + carried), body.outputs.get(1 + carried))
    else {
        return false;
    };
    let readers =
        |id: ValueId| body.nodes.iter().filter(move |node| node.dependencies().contains(&id));
    let returns = |id: ValueId| body.outputs.iter().filter(|port| port.value == id).count();
    let [append] = readers(old.value).collect::<Vec<_>>()[..] else { return false };
    append.operator() == (pellucid_source::domain::ONNX, "SequenceInsert")
        && append.input(2).is_none()
        && append.outputs == [Some(new.value)]
        && readers(new.value).next().is_none()
        && [old.value, new.value].map(returns) == [0, 1]
}

fn scan(cx: Cx) -> Result<Vec<Value>> {
    let inputs = cx.variadic(usize::from(cx.opset() < 9))?;
    let count: usize = cx.required("num_scan_inputs")?;
    ensure((1..=inputs.len()).contains(&count), "some of the inputs to be scanned", count)?;
    let (states, sequences) = inputs.split_at(inputs.len() - count);
    if cx.opset() < 9 {
        return scan_batches(cx, states, sequences);
    }
    let axes = settings(cx, "scan_input_axes", count)?;
    let sequences = sequences.iter().zip(axes).map(|(x, axis)| x.move_axis(axis, 0));
    let sequences = sequences.collect::<Result<Vec<_>>>()?;
    let mut outputs = scan_first_axis(cx, states, &sequences, "scan_input_directions")?;
    let stacked = &mut outputs[states.len()..];
    let axes = settings(cx, "scan_output_axes", stacked.len())?;
    let directions = settings(cx, "scan_output_directions", stacked.len())?;
    for (output, axis, direction) in izip!(stacked, axes, directions) {
        *output = directed(*output, direction)?.move_axis(0, axis)?;
    }
    Ok(outputs)
}

/// An attribute with a number for each of `count` tensors, by default 0.
fn settings(cx: Cx, name: &str, count: usize) -> Result<Vec<i64>> {
    let list = cx.attr(name)?.unwrap_or_else(|| vec![0; count]);
    ensure(list.len() == count, &format!("{count} entries in attribute {name:?}"), &list)?;
    Ok(list)
}

fn directed(x: Value, direction: i64) -> Result<Value> {
    ensure(matches!(direction, 0 | 1), "a direction of 0 or 1", direction)?;
    if direction == 1 { x.reverse(&[0]) } else { Ok(x) }
}

/// The first size of tensors that must agree in it.
fn common_length(cx: Cx, tensors: &[Value]) -> Result<Dim> {
    let agree = |len, x: &Value| cx.agree("the length to scan", &x.dim(0)?, &len);
    tensors.iter().try_fold(tensors[0].dim(0)?, agree)
}

fn rows_at<'a>(tensors: &[Value<'a>], index: Value<'a>) -> Result<Vec<Value<'a>>> {
    tensors.iter().map(|x| x.gather(0, index)).collect()
}

fn scan_first_axis<'a>(
    cx: Cx<'a>,
    states: &[Value<'a>],
    sequences: &[Value<'a>],
    directions: &str,
) -> Result<Vec<Value<'a>>> {
    let (body, trips) =
        (cx.required("body")?, cx.scalar(DType::I64, common_length(cx, sequences)?)?);
    let directions = settings(cx, directions, sequences.len())?;
    let sequences = sequences.iter().zip(directions).map(|(&x, direction)| directed(x, direction));
    let sequences = sequences.collect::<Result<Vec<_>>>()?;
    cx.repeat(trips, None, states, |iteration, states| {
        let inputs = [states, &rows_at(&sequences, iteration)?].concat();
        step(&cx.walk.graph(body, &inputs)?, states.len())
    })
}

/// In opset 8 everything has a batch axis, and each sequence a length of its own.
fn scan_batches<'a>(
    cx: Cx<'a>,
    states: &[Value<'a>],
    sequences: &[Value<'a>],
) -> Result<Vec<Value<'a>>> {
    let (lengths, longest) = (cx.optional(0)?, sequences[0].dim(1)?);
    let batch = cx.scalar(DType::I64, common_length(cx, &[states, sequences].concat())?)?;
    cx.repeat(batch, None, &[], |row, _| {
        let len = lengths.map_or(Ok(longest.clone()), |x| x.gather(0, row)?.one_size())?;
        let sequences = rows_at(sequences, row)?.into_iter().map(|x| x.slice(0, 0, &len));
        let sequences = sequences.collect::<Result<Vec<_>>>()?;
        let mut outputs = scan_first_axis(cx, &rows_at(states, row)?, &sequences, "directions")?;
        for output in &mut outputs[states.len()..] {
            let mut pads = vec![(Dim::ZERO, Dim::ZERO); output.rank()];
            pads[0].1 = &longest - &len;
            *output = output.pad(&pads, 0)?;
        }
        step(&outputs, 0)
    })
}
