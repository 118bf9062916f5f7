//! Recurrent layers.

use super::prelude::*;

/// The lists say which of PyTorch's gates each of ONNX's is.
pub(super) const RULES: Table = &[
    ("lstm", |c| recurrent(c, "LSTM", &[0, 3, 1, 2])),
    ("gru", |c| recurrent(c, "GRU", &[1, 0, 2])),
    ("rnn_tanh rnn_relu", |c| recurrent(c, "RNN", &[0])),
    ("lstm_cell", lstm_cell),
    ("gru_cell", gru_cell),
    ("rnn_tanh_cell", |c| projections(c, c.get("hx")?).map(|[new, old]| (new + old).tanh())),
    ("rnn_relu_cell", |c| projections(c, c.get("hx")?).map(|[new, old]| (new + old).max(0))),
];

/// A cell's gates, from its input and from its hidden state.
fn projections<'a>(c: Call<'a>, hidden: Value<'a>) -> Result<[Value<'a>; 2]> {
    let project = |x: Value<'a>, weight, bias| c.shifted(x.matmul(c.get(weight)?.t()), bias);
    Ok([project(c.x()?, "w_ih", "b_ih")?, project(hidden, "w_hh", "b_hh")?])
}

fn gates<const N: usize>(all: Value) -> [Value; N] {
    all.outputs("Split", &[], &[("axis", 1.into()), ("num_outputs", (N as i64).into())])
}

fn lstm_cell(c: Call) -> Result<Value> {
    let [hidden, cell] = *c.get_all("hx")? else { return Err(invalid!("expected two states")) };
    let [new, old] = projections(c, hidden)?;
    let [admit, keep, candidate, show] = gates(new + old);
    let cell = keep.sigmoid() * cell + admit.sigmoid() * candidate.tanh();
    c.all([show.sigmoid() * cell.tanh(), cell])
}

fn gru_cell(c: Call) -> Result<Value> {
    let hidden = c.get("hx")?;
    let [new, old] = projections(c, hidden)?.map(gates::<3>);
    let [reset, update] = [0, 1].map(|gate| (new[gate] + old[gate]).sigmoid());
    let candidate = (new[2] + reset * old[2]).tanh();
    Ok(candidate + update * (hidden - candidate))
}

fn recurrent<'a>(c: Call<'a>, op: &str, gates: &[i64]) -> Result<Value<'a>> {
    let (states, parameters) = (c.get_all("hx")?, c.get_all("params")?);
    refuse_training(c.flag("train", false)? & (c.float("dropout", 0.0)? != 0.0))?;
    let directions = 1 + usize::from(c.flag("bidirectional", false)?);
    let per_direction = if c.flag("has_biases", true)? { 4 } else { 2 };
    let layers = parameters.chunks_exact(directions * per_direction);
    let hidden = states.first().and_then(|state| state.fixed_size(2));
    let regular = layers.remainder().is_empty()
        && layers.len() as i64 == c.fixed("num_layers", 1)?
        && states.len() == 1 + usize::from(op == "LSTM")
        && states.iter().all(|state| state.fixed_size(2) == hidden);
    let Some(hidden) = hidden.filter(|_| regular) else {
        return Err(unsupported!("it has projections (`run_decompositions()` would remove it)"));
    };

    let direction = if directions == 2 { "bidirectional" } else { "forward" };
    let mut with = vec![("hidden_size", hidden.into()), ("direction", direction.into())];
    match c.name {
        "gru" => with.push(("linear_before_reset", 1.into())),
        "rnn_relu" => with.push(("activations", vec!["Relu".to_owned(); directions].into())),
        _ => {}
    }
    let reorder = |parameter: &Value<'a>| {
        let row = |gate: i64| hidden.saturating_mul(gate);
        Vec::from_iter(gates.iter().map(|&gate| parameter.slice(0, row(gate), row(gate + 1))))
    };
    let order: &[usize] = if c.flag("batch_first", false)? { &[1, 0, 2] } else { &[] };

    let mut x = c.x()?.permute(order);
    let mut finals = vec![Vec::new(); states.len()];
    for (index, layer) in layers.enumerate() {
        let stacked = |which: std::ops::Range<usize>| {
            let rows = layer.chunks(per_direction).map(|parameters| {
                c.concat(&Vec::from_iter(parameters[which.clone()].iter().flat_map(reorder)), 0)
            });
            Some(c.stack(&Vec::from_iter(rows), 0))
        };
        let bias = if per_direction == 4 { stacked(2..4) } else { None };
        let mut inputs = vec![Some(x), stacked(0..1), stacked(1..2), bias, None];
        let [start, end] = [index, index + 1].map(|layer| (layer * directions) as i64);
        inputs.extend(states.iter().map(|state| Some(state.slice(0, start, end))));
        let ranks = [4, 3, 3].into_iter().take(1 + states.len());
        let outputs = Vec::from_iter(ranks.map(|rank| c.fresh(c.dtype, rank)));
        c.node(op, &inputs, &with, &outputs);
        finals.iter_mut().zip(&outputs[1..]).for_each(|(all, &state)| all.push(state));
        x = outputs[0].swap(1, 2).merge(2, 4);
        c.charge(0)?;
    }
    c.all([x.permute(order)].into_iter().chain(finals.iter().map(|all| c.concat(all, 0))))
}
