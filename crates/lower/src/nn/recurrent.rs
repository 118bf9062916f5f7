//! Recurrent layers. The inputs of all steps are projected by one product, before the loop.

use super::floats;
use super::quantize::{integer_product, zero_point};
use super::scan::{scan, stack_each};
use crate::prelude::*;

pub(super) const OPERATORS: &[Operator] = &[
    many("RNN", 7, |cx| layer(cx, Kind::Plain, false)),
    many("GRU", 7, |cx| {
        layer(cx, Kind::Gru { reset_after: cx.flag("linear_before_reset", false)? }, false)
    }),
    many("LSTM", 7, |cx| layer(cx, Kind::lstm(cx)?, false)),
];

/// ONNX Runtime's DynamicQuantizeLSTM. Its weights have 8 bits. It quantizes the whole input once,
/// and the hidden state of the whole batch at each step.
pub(crate) fn quantized_lstm(cx: Cx) -> Result<Vec<Value>> {
    layer(cx, Kind::lstm(cx)?, true)
}

#[derive(Clone, Copy)]
enum Kind {
    Plain,
    /// With `reset_after`, the reset gate scales the recurrent product instead of its operand.
    Gru {
        reset_after: bool,
    },
    /// With `coupled`, the forget gate is the complement of the input gate.
    Lstm {
        coupled: bool,
    },
}

impl Kind {
    fn lstm(cx: Cx) -> Result<Self> {
        Ok(Self::Lstm { coupled: cx.flag("input_forget", false)? })
    }

    /// The number of gates and of states, and the default activations.
    fn parts(self) -> (usize, usize, &'static [&'static str]) {
        match self {
            Self::Plain => (1, 1, &["Tanh"]),
            Self::Gru { .. } => (3, 1, &["Sigmoid", "Tanh"]),
            Self::Lstm { .. } => (4, 2, &["Sigmoid", "Tanh", "Tanh"]),
        }
    }
}

type Activation = Box<dyn Fn(Value) -> Result<Value>>;

/// Those of each direction in turn. Each takes the next alpha and beta if it has a use for them.
fn activations(cx: Cx, defaults: &[&str], directions: usize) -> Result<Vec<Activation>> {
    let names: Vec<&str> = match cx.attr::<&[String]>("activations")? {
        None | Some([]) => defaults.repeat(directions),
        Some(names) => names.iter().map(String::as_str).collect(),
    };
    // The default of RNN, which files spell out, lists two even for one direction.
    let fits = [directions, 2].map(|count| count * defaults.len()).contains(&names.len());
    ensure(fits, &format!("{} activations for each direction", defaults.len()), &names)?;
    let parameters = |name| -> Result<_> {
        let mut values = cx.attr::<&[f32]>(name)?.unwrap_or_default().iter().copied();
        Ok(move |default| values.next().unwrap_or(default))
    };
    let (mut alpha, mut beta) = (parameters("activation_alpha")?, parameters("activation_beta")?);
    let activations = names.into_iter().map(|name| -> Result<Activation> {
        let mut with = |a: f32, b: Option<f32>, f: fn(Value, f32, f32) -> Result<Value>| {
            let (a, b) = (alpha(a), b.map_or(0.0, &mut beta));
            Ok::<Activation, _>(Box::new(move |x| f(x, a, b)))
        };
        match name.to_ascii_lowercase().as_str() {
            "sigmoid" => Ok(Box::new(|x| x.sigmoid())),
            "tanh" => Ok(Box::new(|x| x.tanh())),
            "relu" => Ok(Box::new(|x| x.max(0))),
            "softsign" => Ok(Box::new(|x| x.div(x.abs()?.add(1)?))),
            "softplus" => {
                Ok(Box::new(|x| x.abs()?.neg()?.exp()?.math(Math::Log1p)?.add(x.max(0)?)))
            }
            "leakyrelu" => with(0.01, None, |x, a, _| x.less(0)?.select(x.mul(a)?, x)),
            "thresholdedrelu" => with(1.0, None, |x, a, _| x.greater(a)?.select(x, 0)),
            "elu" => with(1.0, None, |x, a, _| x.less(0)?.select(x.math(Math::Expm1)?.mul(a)?, x)),
            "affine" => with(1.0, Some(0.0), |x, a, b| x.mul(a)?.add(b)),
            "scaledtanh" => with(1.0, Some(1.0), |x, a, b| x.mul(b)?.tanh()?.mul(a)),
            "hardsigmoid" => with(0.2, Some(0.5), |x, a, b| x.mul(a)?.add(b)?.clamp(0, 1)),
            _ => Err(invalid("the name of an activation", name)),
        }
    });
    activations.collect()
}

/// One direction's weights: `[features, gates * size]`.
#[derive(Clone, Copy)]
struct Weights<'a> {
    matrix: Value<'a>,
    /// The scale and the zero point of a matrix of 8 bits.
    quantization: Option<[Value<'a>; 2]>,
}

impl<'a> Weights<'a> {
    fn project(self, cx: Cx<'a>, x: Value<'a>) -> Result<Value<'a>> {
        let Some([scale, zero]) = self.quantization else { return x.matmul(self.matrix) };
        let x = cx.delegate("DynamicQuantizeLinear", &[x])?;
        let sums = integer_product(x[0], x[2], self.matrix, zero_point(self.matrix, Some(zero))?)?;
        sums.cast(DType::F32)?.mul(x[1].mul(scale)?.broadcastable(&sums.shape())?)
    }
}

/// What one direction does at each step.
struct Cell<'a, 'f> {
    cx: Cx<'a>,
    kind: Kind,
    size: usize,
    activations: &'f [Activation],
    clip: Option<f32>,
    weights: Weights<'a>,
    /// The recurrent bias, where it cannot be added with the input's.
    bias: Option<Value<'a>>,
    peepholes: Option<Value<'a>>,
}

impl<'a> Cell<'a, '_> {
    /// The columns of some gates.
    fn gates(&self, x: Value<'a>, first: usize, count: usize) -> Result<Value<'a>> {
        x.slice(-1, Dim::from(self.size) * first, Dim::from(self.size) * count)
    }

    fn activate(&self, which: usize, x: Value<'a>) -> Result<Value<'a>> {
        self.activations[which](self.clip.map_or(Ok(x), |clip| x.clamp(-clip, clip))?)
    }

    /// The next state, given the projected input.
    fn step(&self, input: Value<'a>, state: &[Value<'a>]) -> Result<Vec<Value<'a>>> {
        let hidden = state[0];
        Ok(match self.kind {
            Kind::Plain => {
                vec![self.activate(0, self.weights.project(self.cx, hidden)?.add(input)?)?]
            }
            Kind::Gru { reset_after } => vec![self.gru(input, hidden, reset_after)?],
            Kind::Lstm { coupled } => self.lstm(input, hidden, state[1], coupled)?.into(),
        })
    }

    fn gru(&self, input: Value<'a>, hidden: Value<'a>, reset_after: bool) -> Result<Value<'a>> {
        let mut recurrent = hidden.matmul(self.gates(
            self.weights.matrix,
            0,
            if reset_after { 3 } else { 2 },
        )?)?;
        if let Some(bias) = self.bias {
            recurrent = recurrent.add(bias)?;
        }
        let gate = |index| {
            self.activate(0, self.gates(input, index, 1)?.add(self.gates(recurrent, index, 1)?)?)
        };
        let reset = gate(1)?;
        let recalled = match reset_after {
            true => reset.mul(self.gates(recurrent, 2, 1)?)?,
            false => reset.mul(hidden)?.matmul(self.gates(self.weights.matrix, 2, 1)?)?,
        };
        let candidate = self.activate(1, recalled.add(self.gates(input, 2, 1)?)?)?;
        let update = gate(0)?;
        update.rsub(1)?.mul(candidate)?.add(update.mul(hidden)?)
    }

    fn lstm(
        &self,
        input: Value<'a>,
        hidden: Value<'a>,
        cell: Value<'a>,
        coupled: bool,
    ) -> Result<[Value<'a>; 2]> {
        let sums = self.weights.project(self.cx, hidden)?.add(input)?;
        let gate = |index, cell: Value<'a>| {
            let mut sum = self.gates(sums, index, 1)?;
            if let Some(peepholes) = self.peepholes {
                sum = sum.add(cell.mul(self.gates(peepholes, index, 1)?)?)?;
            }
            self.activate(0, sum)
        };
        let admit = gate(0, cell)?;
        let keep = if coupled { admit.rsub(1)? } else { gate(2, cell)? };
        let candidate = self.activate(1, self.gates(sums, 3, 1)?)?;
        let cell = keep.mul(cell)?.add(admit.mul(candidate)?)?;
        Ok([gate(1, cell)?.mul(self.activations[2](cell)?)?, cell])
    }
}

/// A node's operands, time first and checked against each other.
struct Layer<'a> {
    cx: Cx<'a>,
    kind: Kind,
    quantized: bool,
    size: usize,
    directions: Dim,
    /// `[steps, batch, features]`.
    x: Value<'a>,
    /// Whether each sequence of the batch is still running: `[steps, batch, 1]`.
    running: Option<Value<'a>>,
    /// Whether a sequence has no steps, and so ends in zeros, where that can be: `[batch, 1]`.
    idle: Option<Value<'a>>,
    /// Each is `[directions, batch, size]`.
    initial: Vec<Value<'a>>,
}

impl<'a> Layer<'a> {
    /// One direction's part of an input whose shape is `[directions, shape..]`.
    fn parameter(&self, value: Value<'a>, shape: &[Dim], direction: usize) -> Result<Value<'a>> {
        let whole = [std::slice::from_ref(&self.directions), shape].concat();
        value.conform(&whole)?.at(0, direction)?.widen()
    }

    /// The weights of the input, which are input 1, or of the hidden state, which are input 2.
    fn weights(&self, input: usize, features: Dim, direction: usize) -> Result<Weights<'a>> {
        let (cx, width) = (self.cx, Dim::from(self.size) * self.kind.parts().0);
        if !self.quantized {
            let matrix = self.parameter(cx.input(input)?, &[width, features], direction)?.t()?;
            return Ok(Weights { matrix, quantization: None });
        }
        // There is one scale for each direction, or one for each of its columns.
        let own = |index| {
            let all = cx.input(index)?;
            let columns = (all.rank() > 1).then(|| width.clone());
            self.parameter(all, columns.as_slice(), direction)
        };
        let quantization = Some([own(6 + 2 * input)?, own(7 + 2 * input)?]);
        let matrix = self.parameter(cx.input(input)?, &[features, width], direction)?;
        Ok(Weights { matrix, quantization })
    }

    /// The steps of `x` in the order in which a backward direction takes them, or the reverse.
    fn reversed(&self, x: Value<'a>) -> Result<Value<'a>> {
        match self.cx.optional(4)? {
            // The states that share a scale must be those that share one in ONNX Runtime.
            Some(lengths) if self.quantized => self.cx.call("ReverseSequence", &[x, lengths], &[]),
            _ => x.reverse(&[0]),
        }
    }

    /// The last state of one direction, then its outputs `[steps, batch, size]`.
    fn run(
        &self,
        direction: usize,
        backwards: bool,
        activations: &[Activation],
    ) -> Result<Vec<Value<'a>>> {
        let Self { cx, kind, size, x, .. } = *self;
        let [steps, batch, features] = x.shape_n()?;
        let width = Dim::from(size) * kind.parts().0;
        let vector = |input, len: Dim| {
            cx.optional(input)?.map(|x| self.parameter(x, &[len], direction)).transpose()
        };
        let bias = |half: usize| {
            vector(3, &width * 2)?.map(|x| x.slice(0, &width * half, &width)).transpose()
        };
        let separate_bias = matches!(kind, Kind::Gru { reset_after: true });
        let in_order = |x: Value<'a>| if backwards { self.reversed(x) } else { Ok(x) };

        let mut projected =
            self.weights(1, features, direction)?.project(cx, x.merge_axes(0..2)?)?;
        if let Some(first) = bias(0)? {
            let second = if separate_bias { None } else { bias(1)? };
            projected = projected.add(second.map_or(Ok(first), |second| first.add(second))?)?;
        }
        let projected = projected.split_axis(0, &[steps.clone(), batch])?;
        let sequences = [projected].into_iter().chain(self.running).map(in_order);
        let mut sequences = sequences.collect::<Result<Vec<_>>>()?;
        if let Some(lengths) = cx.optional(4)?.filter(|_| self.quantized) {
            // A sequence has a say in the state's scale until the step after its last.
            sequences
                .push(cx.iota_along(&steps, 0, 3)?.less_equal(lengths.indices()?.along(0, 2)?)?);
        }
        let initial = self.initial.iter().map(|state| state.at(0, direction));
        let initial = initial.collect::<Result<Vec<_>>>()?;

        let mut results = scan(cx, &steps, &sequences, &initial, || {
            let cell = Cell {
                cx,
                kind,
                size,
                activations,
                clip: cx.attr("clip")?,
                weights: self.weights(2, size.into(), direction)?,
                bias: if separate_bias { bias(1)? } else { None },
                peepholes: match kind {
                    Kind::Lstm { .. } => vector(7, Dim::from(size) * 3)?,
                    _ => None,
                },
            };
            Ok(move |elements: &[Value<'a>], state: &[Value<'a>]| {
                let mut seen = state.to_vec();
                if let Some(recent) = elements.get(2) {
                    seen[0] = recent.select(seen[0], 0)?;
                }
                let mut carried = cell.step(elements[0], &seen)?;
                let mut output = carried[0];
                if let Some(running) = elements.get(1) {
                    output = running.select(output, 0)?;
                    for (new, &old) in carried.iter_mut().zip(state) {
                        *new = running.select(*new, old)?;
                    }
                }
                let scanned = cx.wants(0).then_some(output).into_iter().collect();
                Ok(Step { condition: None, carried, scanned })
            })
        })?;
        if let Some(idle) = self.idle {
            for state in &mut results[..initial.len()] {
                *state = idle.select(0, *state)?;
            }
        }
        if let Some(outputs) = results.get_mut(initial.len()) {
            *outputs = in_order(*outputs)?;
        }
        Ok(results)
    }
}

fn layer(cx: Cx, kind: Kind, quantized: bool) -> Result<Vec<Value>> {
    let ([input], [_, weights, recurrent]) = (floats(cx)?, cx.inputs()?);
    if !quantized {
        floats::<3>(cx)?;
    }
    // Quantized weights are stored transposed.
    let features = |weights: Value| weights.dim(if quantized { 1 } else { 2 });
    let backwards: &[bool] =
        match cx.choice("direction", &["forward", "reverse", "bidirectional"])? {
            "forward" => &[false],
            "reverse" => &[true],
            _ => &[false, true],
        };
    let batch_first = cx.flag("layout", false)?;
    let batch_second = |x| if batch_first { Value::move_axis(x, 0, 1) } else { Ok(x) };
    let x = batch_second(input)?.widen()?;
    let [steps, batch, _] = x.shape_n()?;
    let x = x.conform(&[steps.clone(), batch.clone(), features(weights)?])?;
    let size = cx.attr("hidden_size")?.map_or_else(|| cx.fixed_size(&features(recurrent)?), Ok)?;
    let ((_, states, defaults), directions) = (kind.parts(), Dim::from(backwards.len()));

    let shape = [directions.clone(), batch.clone(), size.into()];
    let initial = (5..5 + states).map(|index| match cx.optional(index)? {
        Some(state) => batch_second(state)?.conform(&shape)?.widen(),
        None => cx.full(x.dtype(), &shape, 0),
    });
    let initial = initial.collect::<Result<_>>()?;
    let lengths = cx.optional(4)?.map(|x| x.conform(&[batch])?.indices()?.along(0, 2));
    let (running, idle) = match lengths.transpose()? {
        Some(lengths) => {
            let lengths = lengths.wrap_index(&steps + 1)?;
            (Some(cx.iota_along(steps, 0, 3)?.less(lengths)?), Some(lengths.equal(0)?))
        }
        None if steps.bounds().0 > 0 => (None, None),
        None => (None, Some(cx.scalar(DType::I64, steps)?.equal(0)?)),
    };
    let layer = Layer { cx, kind, quantized, size, directions, x, running, idle, initial };

    let activations = activations(cx, defaults, backwards.len())?;
    let runs = itertools::izip!(0.., backwards, activations.chunks(defaults.len()));
    let runs = runs.map(|(direction, &backwards, own)| layer.run(direction, backwards, own));
    let mut results = stack_each(cx, &runs.collect::<Result<Vec<_>>>()?, -3)?;
    // Where the outputs of the steps are not wanted, a state stands in their place.
    results.insert(0, *results.get(states).unwrap_or(&results[0]));
    let results = results[..=states].iter().map(|result| match batch_first {
        true => result.move_axis(-2, 0)?.cast(input.dtype()),
        false => result.cast(input.dtype()),
    });
    results.collect()
}
