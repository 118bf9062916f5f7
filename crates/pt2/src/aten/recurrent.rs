//! Recurrent layers.

use super::prelude::*;

/// The lists say which of PyTorch's gates each of ONNX's is.
pub(super) const RULES: Table = &[
    ("lstm", |c| recurrent(c, "LSTM", &[0, 3, 1, 2])),
    ("gru", |c| recurrent(c, "GRU", &[1, 0, 2])),
    ("rnn_tanh rnn_relu", |c| recurrent(c, "RNN", &[0])),
];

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
