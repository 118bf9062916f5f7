//! RNN, GRU and LSTM.

use ndarray::{Array1, ArrayView1, ArrayView2, Axis, Slice};
use pellucid_tensor::{DType, Tensor};

use super::matmul::matrix;
use super::movement::expect_len;
use super::unary::{elu, leaky_relu, sigmoid, softplus, softsign, thresholded_relu};
use super::{Operator, many};
use crate::call::Call;
use crate::error::{Cause, Result, ensure};
use crate::layout::plain_index;
use crate::number::{Number, tensor};

macro_rules! attributes {
    ($own:literal) => {
        concat!(
            "activation_alpha activation_beta activations clip direction hidden_size layout \
             output_sequence ",
            $own
        )
    };
}

pub const OPERATORS: &[Operator] = &[
    many("GRU", 6, attributes!("linear_before_reset"), |c| unroll(c, &GRU)),
    many("LSTM", 8, attributes!("input_forget"), |c| unroll(c, &LSTM)),
    many("RNN", 6, attributes!(""), |c| unroll(c, &RNN)),
];

pub const QUANTIZED_LSTM: &str = attributes!("input_forget");

/// ONNX Runtime's DynamicQuantizeLSTM: an LSTM whose products see their operands in 8 bits.
pub fn quantized_lstm(call: &Call) -> Result<Vec<Tensor>> {
    call.input_of(0, DType::F32)?;
    let mut inputs: Vec<_> = (0..8).map(|index| call.optional(index).cloned()).collect();
    for (index, scale) in [(1, 8), (2, 10)] {
        let shape @ [directions, _, columns] = call.dims(index)?;
        let parameter = |index| -> Result<Vec<f64>> {
            let given = call.input(index)?;
            let columns = if given.shape().len() == 1 { 1 } else { columns };
            call.read_broadcast(&given.reshape(&[directions, 1, columns])?, &shape)
        };
        let (levels, scales, zeros) =
            (call.shaped::<f64>(index, &shape)?, parameter(scale)?, parameter(scale + 1)?);
        let weights = call.tabulate(&shape, |at| (levels[at] - zeros[at]) * scales[at])?;
        inputs[index] = Some(call.move_axis(&Tensor::new(&shape, weights)?, 2, 1)?);
    }
    unroll(&Call { inputs: &inputs, ..*call }, &Kind { quantizes: true, ..LSTM })
}

/// What is left of some values after DynamicQuantizeLinear.
fn through_bytes(call: &Call, values: &[f64]) -> Result<Vec<f64>> {
    let x = Some(tensor(DType::F32, &[values.len()], values)?);
    let outputs = call.delegate("DynamicQuantizeLinear", &[x])?;
    let [scale, zero] = [1, 2].map(|index| outputs[index].to_f64()[0]);
    Ok(call.floats(&outputs[0])?.into_iter().map(|level| (level - zero) * scale).collect())
}

type Vector = Array1<f64>;
type Activation = Box<dyn Fn(f64) -> f64>;

struct Kind {
    gates: usize,
    activations: &'static [&'static str],
    /// The hidden state comes first.
    states: usize,
    /// Advances the states, given the input's share of every gate.
    step: fn(&Cell, Vector, &mut [Vector]),
    /// Whether the whole input, and the batch's hidden state at each step, are quantized.
    quantizes: bool,
}

const RNN: Kind = Kind { gates: 1, activations: &["Tanh"], states: 1, step: rnn, quantizes: false };
const GRU: Kind =
    Kind { gates: 3, activations: &["Sigmoid", "Tanh"], states: 1, step: gru, quantizes: false };
const LSTM: Kind = Kind {
    gates: 4,
    activations: &["Sigmoid", "Tanh", "Tanh"],
    states: 2,
    step: lstm,
    quantizes: false,
};

/// The parameters of one direction.
struct Cell<'a> {
    hidden: usize,
    recurrence: ArrayView2<'a, f64>,
    recurrent_bias: ArrayView1<'a, f64>,
    peepholes: ArrayView2<'a, f64>,
    activations: &'a [Activation],
    clip: f64,
    linear_before_reset: bool,
    input_forget: bool,
}

impl Cell<'_> {
    fn rows(&self, gate: usize) -> Slice {
        Slice::from(gate * self.hidden..(gate + 1) * self.hidden)
    }

    /// The state's share of a gate.
    fn recur(&self, gate: usize, state: &Vector) -> Vector {
        let (rows, axis) = (self.rows(gate), Axis(0));
        self.recurrence.slice_axis(axis, rows).dot(state)
            + self.recurrent_bias.slice_axis(axis, rows)
    }

    /// Adds the input's share of a gate to `rest`, and activates the sum.
    fn gate(&self, gate: usize, activation: usize, input: &Vector, rest: Vector) -> Vector {
        let sum = rest + input.slice_axis(Axis(0), self.rows(gate));
        sum.mapv(|x| self.activations[activation](x.greater(-self.clip).lesser(self.clip)))
    }
}

fn rnn(cell: &Cell, input: Vector, states: &mut [Vector]) {
    states[0] = cell.gate(0, 0, &input, cell.recur(0, &states[0]));
}

fn gru(cell: &Cell, input: Vector, states: &mut [Vector]) {
    let h = &states[0];
    let [update, reset] = [0, 1].map(|gate| cell.gate(gate, 0, &input, cell.recur(gate, h)));
    let recalled = match cell.linear_before_reset {
        true => reset * cell.recur(2, h),
        false => cell.recur(2, &(reset * h)),
    };
    states[0] = (1.0 - &update) * cell.gate(2, 1, &input, recalled) + update * h;
}

fn lstm(cell: &Cell, input: Vector, states: &mut [Vector]) {
    let (h, c) = (&states[0], &states[1]);
    let gate = |gate: usize, c: &Vector| {
        let peephole = c * &cell.peepholes.row(gate);
        cell.gate(gate, 0, &input, cell.recur(gate, h) + peephole)
    };
    let admit = gate(0, c);
    let forget = if cell.input_forget { 1.0 - &admit } else { gate(2, c) };
    let c = forget * c + admit * cell.gate(3, 1, &input, cell.recur(3, h));
    states[0] = gate(1, &c) * c.mapv(&cell.activations[2]);
    states[1] = c;
}

/// The activations of all directions. Each takes the next alpha and beta only if it has one.
fn activations(call: &Call, kind: &Kind, directions: usize) -> Result<Vec<Activation>> {
    let attributes = &call.node.attributes;
    let mut names = match attributes.strings("activations")? {
        Some(names) => names.iter().map(String::as_str).collect(),
        None => kind.activations.repeat(directions),
    };
    // The schema's default for RNN has two entries, whatever the direction.
    if kind.gates == 1 && names.len() == 2 {
        names.truncate(directions);
    }
    expect_len("activations", &names, kind.activations.len() * directions)?;
    let mut alphas = attributes.floats("activation_alpha")?.unwrap_or_default().iter();
    let mut betas = attributes.floats("activation_beta")?.unwrap_or_default().iter();
    let activation = |name: &str| {
        let (function, alpha, beta): (fn(f64, f64, f64) -> f64, _, _) = match &*name.to_lowercase()
        {
            "relu" => (|x, _, _| x.greater(0.0), None, None),
            "tanh" => (|x, _, _| x.tanh(), None, None),
            "sigmoid" => (|x, _, _| sigmoid(x), None, None),
            "softsign" => (|x, _, _| softsign(x), None, None),
            "softplus" => (|x, _, _| softplus(x), None, None),
            "elu" => (|x, a, _| elu(x, a), Some(1.0), None),
            "leakyrelu" => (|x, a, _| leaky_relu(x, a), Some(0.01), None),
            "thresholdedrelu" => (|x, a, _| thresholded_relu(x, a), Some(1.0), None),
            "affine" => (|x, a, b| a * x + b, Some(1.0), Some(0.0)),
            "scaledtanh" => (|x, a, b| a * (b * x).tanh(), Some(1.0), Some(1.0)),
            "hardsigmoid" => (|x, a, b| (a * x + b).clamp(0.0, 1.0), Some(0.2), Some(0.5)),
            _ => return Err(Cause::Unsupported(format!("the activation {name:?}"))),
        };
        let alpha = alpha.map_or(0.0, |default| *alphas.next().unwrap_or(&default));
        let beta = beta.map_or(0.0, |default| *betas.next().unwrap_or(&default));
        Ok(Box::new(move |x| function(x, alpha.into(), beta.into())) as Activation)
    };
    names.into_iter().map(activation).collect()
}

fn unroll(call: &Call, kind: &Kind) -> Result<Vec<Tensor>> {
    let x = call.float_input(0)?;
    let batch_first = call.flag("layout", false)?;
    let time_major = |t: &Tensor| call.move_axis(t, batch_first.into(), 0);
    let [first, second, features] = call.dims(0)?;
    let (steps, batch) = if batch_first { (second, first) } else { (first, second) };
    let direction = call.choice("direction", &["forward", "reverse", "bidirectional"])?;
    let directions = if direction == "bidirectional" { 2 } else { 1 };
    let [_, _, hidden] = call.dims(2)?;
    let named = call.positive("hidden_size", Some(hidden as i64))?;
    ensure!(named == hidden, "expected hidden_size {hidden}, found {named}");
    let rows = hidden.saturating_mul(kind.gates);
    let recurrence = call.shaped(2, &[directions, rows, hidden])?;
    let weights = call.shaped(1, &[directions, rows, features])?;
    let biases = call.shaped_or(3, &[directions, 2 * rows], 0.0)?;
    let peepholes = call.shaped_or(7, &[directions, 3 * hidden], 0.0)?;
    let lengths = call.shaped_or(4, &[batch], steps as i128)?;
    let activations = activations(call, kind, directions)?;
    let state_shape = [directions, batch, hidden];
    let given_shape = if batch_first { [batch, directions, hidden] } else { state_shape };
    let initial = |index| match call.optional(index) {
        Some(state) => {
            call.expect_shape(index, &given_shape).and_then(|()| call.floats(&time_major(state)?))
        }
        None => call.filled(&state_shape, 0.0),
    };
    let mut states = (5..5 + kind.states).map(initial).collect::<Result<Vec<_>>>()?;
    let shape = [steps, directions, batch, hidden];
    let (mut inputs, mut outputs) = (call.floats(&time_major(x)?)?, call.filled(&shape, 0.0)?);
    if kind.quantizes {
        inputs = through_bytes(call, &inputs)?;
    }
    let lengths = lengths.into_iter().map(|len| plain_index(len as i64, steps + 1));
    let lengths = lengths.collect::<Result<Vec<_>>>()?;
    for pass in 0..directions {
        let (weights, biases) =
            (matrix(&weights, pass, rows, features)?, matrix(&biases, pass, 2, rows)?);
        let cell = Cell {
            hidden,
            recurrence: matrix(&recurrence, pass, rows, hidden)?,
            recurrent_bias: biases.row(1),
            peepholes: matrix(&peepholes, pass, 3, hidden)?,
            activations: &activations[pass * kind.activations.len()..],
            clip: call.float("clip", f32::INFINITY)?,
            linear_before_reset: call.flag("linear_before_reset", false)?,
            input_forget: call.flag("input_forget", false)?,
        };
        let place = |row: usize| (pass * batch + row) * hidden..(pass * batch + row + 1) * hidden;
        for step in 0..lengths.iter().copied().max().unwrap_or(0) {
            call.interrupt.check()?;
            // A sequence that has just ended still has a say in the scale.
            let recent: Vec<_> = (0..batch).filter(|&row| step <= lengths[row]).collect();
            let mut seen: Vec<_> =
                recent.iter().flat_map(|&row| &states[0][place(row)]).copied().collect();
            if kind.quantizes {
                seen = through_bytes(call, &seen)?;
            }
            let states_seen = recent.iter().zip(seen.chunks(hidden));
            for (&row, seen) in states_seen.filter(|&(&row, _)| step < lengths[row]) {
                let backwards = pass == 1 || direction == "reverse";
                let time = if backwards { lengths[row] - 1 - step } else { step };
                let input =
                    ArrayView1::from(&inputs[(time * batch + row) * features..][..features]);
                let others = states[1..].iter().map(|state| &state[place(row)]);
                let mut state: Vec<Vector> =
                    [seen].into_iter().chain(others).map(|state| state.to_vec().into()).collect();
                (kind.step)(&cell, weights.dot(&input) + biases.row(0), &mut state);
                let output = &mut outputs[time * directions * batch * hidden..][place(row)];
                output.iter_mut().zip(&state[0]).for_each(|(y, h)| *y = *h);
                for (all, new) in states.iter_mut().zip(state) {
                    all[place(row)].iter_mut().zip(new).for_each(|(old, new)| *old = new);
                }
            }
        }
        // A sequence of no steps ends in zeros, like its padding.
        for row in (0..batch).filter(|&row| lengths[row] == 0) {
            states.iter_mut().for_each(|state| state[place(row)].fill(0.0));
        }
    }
    let y = call.move_axis(&tensor(x.dtype(), &shape, &outputs)?, 2 * usize::from(batch_first), 0);
    let lasts = states.iter().map(|state| time_major(&tensor(x.dtype(), &state_shape, state)?));
    [y].into_iter().chain(lasts).collect()
}
