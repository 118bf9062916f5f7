//! The operators that run subgraphs: If, Loop, Scan and SequenceMap.

use pellucid_source::{Graph, LimitError, Node, Port, domain};
use pellucid_tensor::{DType, Tensor};

use crate::call::{Call, required};
use crate::error::{Cause, Error, Result, ensure, invalid};
use crate::interpreter::Run;
use crate::layout::{axis_index, empty, plain_index};
use crate::operators::sequence::pack;
use crate::operators::{ANY, Signature};

type Outputs = Result<Vec<Tensor>, Error>;

pub struct Control(pub Signature, fn(&mut Run, &Call) -> Outputs);

const SCAN_ATTRIBUTES: &str = "body num_scan_inputs directions scan_input_axes \
    scan_input_directions scan_output_axes scan_output_directions";

const CONTROLS: &[Control] = &[
    Control(Signature::new("If", 1, "then_branch else_branch"), branch),
    Control(Signature::new("Loop", ANY, "body"), repeat),
    Control(Signature::new("Scan", ANY, SCAN_ATTRIBUTES), scan),
    Control(Signature::new("SequenceMap", ANY, "body"), map),
];

pub fn find(node: &Node) -> Option<&'static Control> {
    CONTROLS.iter().find(|control| node.operator() == (domain::ONNX, control.0.name))
}

pub fn keys() -> impl Iterator<Item = (&'static str, &'static str)> {
    CONTROLS.iter().map(|control| (domain::ONNX, control.0.name))
}

impl Control {
    pub fn evaluate(&self, run: &mut Run, call: &Call) -> Outputs {
        self.0.check(call.node, call.inputs)?;
        self.1(run, call)
    }
}

fn subgraph<'a>(call: &Call<'a>, name: &str) -> Result<&'a Graph> {
    required(name, call.node.attributes.graph(name)?)
}

fn inputs_from(call: &Call, first: usize) -> Result<Vec<Tensor>> {
    (first..call.inputs.len()).map(|index| call.input(index).cloned()).collect()
}

fn truth(condition: &Tensor) -> Result<bool> {
    match (condition.dtype(), condition.bytes()) {
        (DType::Bool, [byte]) => Ok(*byte != 0),
        _ => Err(invalid!("expected one bool as the condition, found {condition:?}")),
    }
}

fn branch(run: &mut Run, call: &Call) -> Outputs {
    let name = if truth(call.input(0)?)? { "then_branch" } else { "else_branch" };
    run.graph(subgraph(call, name)?, &[])
}

fn repeat(run: &mut Run, call: &Call) -> Outputs {
    let body = subgraph(call, "body")?;
    let trips = call.scalar_or(0, i128::MAX)?;
    // The state is the condition, then the carried values.
    let mut state = vec![call.optional(1).cloned().unwrap_or(Tensor::scalar(true))];
    state.extend(inputs_from(call, 2)?);
    let mut stacks = Stack::after(body, state.len())?;
    let mut iteration = 0;
    while (iteration as i128) < trips && truth(&state[0])? {
        state.insert(0, Tensor::scalar(iteration as i64));
        state = run.iterate(body, iteration, state)?;
        Stack::push_all(&mut stacks, &mut state, run, call)?;
        iteration += 1;
    }
    state.remove(0);
    for stack in stacks {
        state.push(stack.finish(run)?);
    }
    Ok(state)
}

fn map(run: &mut Run, call: &Call) -> Outputs {
    let (body, count) =
        (subgraph(call, "body")?, call.input(0)?.to_sequence().map_err(Cause::from)?.len());
    let mut columns = Vec::new();
    for (input, id) in inputs_from(call, 0)?.into_iter().zip(&call.node.inputs) {
        let column = match id.is_some_and(|id| run.is_sequence(id)) {
            true => input.to_sequence().map_err(Cause::from)?,
            false => vec![input; count],
        };
        ensure!(column.len() == count, "expected {count} tensors to map, found {}", column.len());
        columns.push(column);
    }
    let (mut results, held) = (vec![Vec::new(); body.outputs.len()], run.held);
    for index in 0..count {
        let inputs = columns.iter().map(|column| column[index].clone()).collect();
        for (items, item) in results.iter_mut().zip(run.iterate(body, index, inputs)?) {
            run.held += item.bytes().len();
            items.push(item);
        }
    }
    run.held = held;
    let packed = results.iter().zip(&body.outputs).map(|(items, port)| {
        let dtype = items.first().map(Tensor::dtype).or(port.declared.dtype);
        pack(call, dtype.unwrap_or(DType::F32), items)
    });
    Ok(packed.collect::<Result<_>>()?)
}

fn scan(run: &mut Run, call: &Call) -> Outputs {
    let batched = call.node.opset < 9;
    let mut state = inputs_from(call, batched.into())?;
    let (count, found) = (call.positive("num_scan_inputs", None)?, state.len());
    ensure!(count <= found, "expected {count} inputs to scan, found {found}");
    let mut scanned = state.split_off(found - count);
    if batched {
        return scan_batches(run, call, &state, &scanned);
    }
    for (input, axis) in scanned.iter_mut().zip(each(call, "scan_input_axes", count)?) {
        *input = call.move_axis(input, axis_index(axis, input.shape().len())?, 0)?;
    }
    let directions = each(call, "scan_input_directions", count)?;
    let steps = common_len(&scanned)?;
    let (mut outputs, stacked) = scan_rows(run, call, state, &scanned, &directions, steps)?;
    let axes = each(call, "scan_output_axes", stacked.len())?;
    let directions = each(call, "scan_output_directions", stacked.len())?;
    for ((output, axis), direction) in stacked.iter().zip(axes).zip(directions) {
        let output = call.along(output, 0, steps, &|step| directed(step, steps, direction))?;
        outputs.push(call.move_axis(&output, 0, axis_index(axis, output.shape().len())?)?);
    }
    Ok(outputs)
}

/// Opset 8 scans each row of a batch, for a length of its own.
fn scan_batches(run: &mut Run, call: &Call, state: &[Tensor], scanned: &[Tensor]) -> Outputs {
    let batch = common_len(&[state, scanned].concat())?;
    let directions = each(call, "directions", scanned.len())?;
    let lengths = call.optional(0).map(|_| call.expect_shape(0, &[batch]).and(call.integers(0)));
    let lengths = lengths.transpose()?;
    let mut stacks = Stack::after(subgraph(call, "body")?, 0)?;
    for index in 0..batch {
        let rows = |all: &[Tensor]| all.iter().map(|t| row(t, index)).collect::<Result<Vec<_>>>();
        let scanned = rows(scanned)?;
        let longest = common_len(&scanned)?;
        let steps = lengths.as_ref().map_or(Ok(longest), |n| plain_index(n[index], longest + 1))?;
        call.interrupt.check()?;
        let (mut outputs, stacked) =
            scan_rows(run, call, rows(state)?, &scanned, &directions, steps)?;
        for output in stacked {
            let shape = [&[longest], &output.shape()[1..]].concat();
            let from = |axis, index| (axis > 0 || index < steps).then_some(index);
            outputs.push(call.remap(&output, &shape, None, &from)?);
        }
        Stack::push_all(&mut stacks, &mut outputs, run, call)?;
    }
    Ok(stacks.into_iter().map(|stack| stack.finish(run)).collect::<Result<_>>()?)
}

/// Scans along the first axis. Gives the last state, and the stacked outputs.
fn scan_rows(
    run: &mut Run,
    call: &Call,
    mut state: Vec<Tensor>,
    scanned: &[Tensor],
    directions: &[i64],
    steps: usize,
) -> Result<(Vec<Tensor>, Vec<Tensor>), Error> {
    let body = subgraph(call, "body")?;
    let mut stacks = Stack::after(body, state.len())?;
    for step in 0..steps {
        for (input, &direction) in scanned.iter().zip(directions) {
            state.push(row(input, directed(step, steps, direction))?);
        }
        state = run.iterate(body, step, state)?;
        Stack::push_all(&mut stacks, &mut state, run, call)?;
    }
    Ok((state, stacks.into_iter().map(|stack| stack.finish(run)).collect::<Result<_>>()?))
}

fn directed(step: usize, steps: usize, direction: i64) -> usize {
    if direction == 0 { step } else { steps - 1 - step }
}

/// An attribute with an entry for each of `count` tensors, 0 by default.
fn each(call: &Call, name: &str, count: usize) -> Result<Vec<i64>> {
    let values = call.ints(name)?.map_or(vec![0; count], <[i64]>::to_vec);
    ensure!(values.len() == count, "expected {count} entries in {name}, found {}", values.len());
    Ok(values)
}

/// The length that all these tensors have along their first axis.
fn common_len(tensors: &[Tensor]) -> Result<usize> {
    let shapes: Vec<_> = tensors.iter().map(Tensor::shape).collect();
    let len = shapes[0].first().filter(|&len| shapes.iter().all(|s| s.first() == Some(len)));
    len.copied().ok_or_else(|| invalid!("expected one length to scan, found shapes {shapes:?}"))
}

fn row(tensor: &Tensor, index: usize) -> Result<Tensor> {
    let width = tensor.bytes().len() / tensor.shape()[0];
    let bytes = tensor.bytes()[index * width..][..width].to_vec();
    Ok(Tensor::from_bytes(tensor.dtype(), &tensor.shape()[1..], bytes)?)
}

/// The values that one output of a body has had, one after the other.
struct Stack<'a> {
    port: &'a Port,
    row_type: Option<(DType, Vec<usize>)>,
    rows: usize,
    bytes: Vec<u8>,
}

impl<'a> Stack<'a> {
    /// A stack for each output of `body` after the `carried` ones.
    fn after(body: &'a Graph, carried: usize) -> Result<Vec<Self>> {
        let found = body.outputs.len();
        ensure!(carried <= found, "expected at least {carried} outputs of the body, found {found}");
        let stack = |port| Self { port, row_type: None, rows: 0, bytes: Vec::new() };
        Ok(body.outputs[carried..].iter().map(stack).collect())
    }

    /// Moves the last of a body's `outputs` onto their stacks.
    fn push_all(
        stacks: &mut [Self],
        outputs: &mut Vec<Tensor>,
        run: &mut Run,
        call: &Call,
    ) -> Result<()> {
        let rows = outputs.split_off(outputs.len() - stacks.len());
        for (stack, row) in stacks.iter_mut().zip(rows) {
            let (dtype, shape) = stack.row_type.get_or_insert((row.dtype(), row.shape().to_vec()));
            ensure!(
                *dtype == row.dtype() && shape == row.shape(),
                "expected {dtype}{shape:?} from every iteration, found {}{:?}",
                row.dtype(),
                row.shape()
            );
            run.held += row.bytes().len();
            LimitError::check("run_memory", call.limits.run_memory, run.held)?;
            stack.bytes.extend_from_slice(row.bytes());
            stack.rows += 1;
        }
        Ok(())
    }

    fn finish(self, run: &mut Run) -> Result<Tensor> {
        run.held -= self.bytes.len();
        if let Some((dtype, shape)) = self.row_type {
            return Ok(Tensor::from_bytes(dtype, &[&[self.rows], &*shape].concat(), self.bytes)?);
        }
        // With no iteration to go by, the declared type decides, and unknown sizes are 0.
        let Port { name, declared, .. } = self.port;
        let unknown = || Cause::Unsupported(format!("no iterations with {name:?} of unknown type"));
        let sizes = declared.shape.iter().flatten();
        let sizes = sizes.map(|dim| dim.as_usize().unwrap_or(0));
        empty(
            declared.dtype.ok_or_else(unknown)?,
            &[0].into_iter().chain(sizes).collect::<Vec<_>>(),
        )
    }
}
