//! Recurrent layers.

use super::prelude::*;

/// The lists say which of PyTorch's gates each of ONNX's is.
pub(super) const RULES: Table = &[
    ("lstm", |c| recurrent(c, "LSTM", &[0, 3, 1, 2])),
    ("gru", |c| recurrent(c, "GRU", &[1, 0, 2])),
    ("rnn_tanh rnn_relu", |c| recurrent(c, "RNN", &[0])),
    ("lstm_cell", lstm_cell),
    ("gru_cell", gru_cell),
    ("rnn_tanh_cell", |c| Ok(c.op("Tanh", [c.op("Add", projections(c, c.get("hx")?)?)]))),
    ("rnn_relu_cell", |c| Ok(c.op("Relu", [c.op("Add", projections(c, c.get("hx")?)?)]))),
];

/// A cell's gates, from its input and from its hidden state.
fn projections(c: &Call, hidden: ValueId) -> Result<[ValueId; 2]> {
    let project = |x, weight, bias| -> Result<_> {
        Ok(c.op_with("Gemm", [x, c.get(weight)?, c.optional(bias)?], &[("transB", 1.into())]))
    };
    Ok([project(c.x()?, "w_ih", "b_ih")?, project(hidden, "w_hh", "b_hh")?])
}

fn gates<const N: usize>(c: &Call, all: ValueId) -> [ValueId; N] {
    c.outputs("Split", [all], &[("axis", 1.into()), ("num_outputs", (N as i64).into())])
}

fn lstm_cell(c: &Call) -> Result<ValueId> {
    let [hidden, cell] = *c.tensors("hx")? else { return Err(invalid!("expected two states")) };
    let [admit, keep, candidate, show] = gates(c, c.op("Add", projections(c, hidden.id)?));
    let gated = |gate, x| c.op("Mul", [c.op("Sigmoid", [gate]), x]);
    let cell = c.op("Add", [gated(keep, cell.id), gated(admit, c.op("Tanh", [candidate]))]);
    c.all([gated(show, c.op("Tanh", [cell])), cell])
}

fn gru_cell(c: &Call) -> Result<ValueId> {
    let hidden = c.get("hx")?;
    let [new, old] = projections(c, hidden)?.map(|all| gates::<3>(c, all));
    let [reset, update] = [0, 1].map(|gate| c.op("Sigmoid", [c.op("Add", [new[gate], old[gate]])]));
    let candidate = c.op("Tanh", [c.op("Add", [new[2], c.op("Mul", [reset, old[2]])])]);
    Ok(c.op("Add", [candidate, c.op("Mul", [update, c.op("Sub", [hidden, candidate])])]))
}

fn recurrent(c: &Call, op: &str, gates: &[i64]) -> Result<ValueId> {
    let (states, parameters) = (c.tensors("hx")?, c.tensors("params")?);
    if c.flag("train", false)? & (c.float("dropout", 0.0)? != 0.0) {
        return Err(unsupported!("it has dropout (call eval() before exporting)"));
    }
    let directions = 1 + usize::from(c.flag("bidirectional", false)?);
    let per_direction = if c.flag("has_biases", true)? { 4 } else { 2 };
    let layers = parameters.chunks_exact(directions * per_direction);
    let hidden = states.first().and_then(|state| state.fixed_size(2));
    let regular = layers.remainder().is_empty()
        && layers.len() as i64 == c.fixed("num_layers", 1)?
        && states.len() == 1 + usize::from(op == "LSTM")
        && states.iter().all(|state| state.fixed_size(2) == hidden);
    let Some(hidden) = hidden.filter(|_| regular) else {
        return Err(unsupported!("it has projections, or parameters that do not fit its layers"));
    };

    let direction = if directions == 2 { "bidirectional" } else { "forward" };
    let mut with = vec![("hidden_size", hidden.into()), ("direction", direction.into())];
    match c.name {
        "gru" => with.push(("linear_before_reset", 1.into())),
        "rnn_relu" => with.push(("activations", vec!["Relu".to_owned(); directions].into())),
        _ => {}
    }
    let reorder = |parameter: &Operand| {
        let row = |gate: i64| hidden.saturating_mul(gate);
        Vec::from_iter(gates.iter().map(|&gate| c.slice(parameter.id, 0, row(gate), row(gate + 1))))
    };
    let order: &[usize] = if c.flag("batch_first", false)? { &[1, 0, 2] } else { &[] };

    let mut x = c.transpose(c.x()?, order);
    let mut finals = vec![Vec::new(); states.len()];
    for (index, layer) in layers.enumerate() {
        let stacked = |which: std::ops::Range<usize>| {
            let rows = layer.chunks(per_direction).map(|parameters| {
                let parts = Vec::from_iter(parameters[which.clone()].iter().flat_map(reorder));
                c.unsqueeze(c.concat(&parts, 0), &[0])
            });
            c.concat(&Vec::from_iter(rows), 0)
        };
        let bias = if per_direction == 4 { stacked(2..4) } else { OMITTED };
        let mut inputs = vec![x, stacked(0..1), stacked(1..2), bias, OMITTED];
        let [start, end] = [index, index + 1].map(|layer| (layer * directions) as i64);
        inputs.extend(states.iter().map(|state| c.slice(state.id, 0, start, end)));
        let outputs = Vec::from_iter((0..=states.len()).map(|_| c.value("", None)));
        c.node(op, &inputs, &with, &outputs);
        finals.iter_mut().zip(&outputs[1..]).for_each(|(all, &state)| all.push(state));

        let width = hidden.saturating_mul(directions as i64);
        let shape = c.list(&[0, 0, width].map(Int::Fixed));
        x = c.op("Reshape", [c.transpose(outputs[0], &[0, 2, 1, 3]), shape]);
        c.charge(0)?;
    }
    c.all([c.transpose(x, order)].into_iter().chain(finals.iter().map(|all| c.concat(all, 0))))
}
