//! Schedules the nodes of a graph, in order.

use std::collections::{HashMap, HashSet};

use itertools::Itertools;
use pellucid_ir::{Check, Domain, Graph, NodeId, Op, Reduction, Update};
use pellucid_source::Handle;
use pellucid_tensor::{Dim, Tensor};

use crate::builder::Builder;
use crate::data::{Error, Step};
use crate::values::Values;
use crate::view::{Base, View};
use crate::{concat, control, decode, fused, moves};

/// Begins a graph whose inputs have been bound.
pub fn enter(builder: &mut Builder, graph: &Graph) {
    let checks = graph.checks.iter().unique_by(|(check, _)| check);
    builder.frame.known.pending.extend(checks.cloned());
    builder.begin_epoch();
}

/// Ends a graph. Only the checks of `outer` graphs may still wait for a symbol.
pub fn all_checked(builder: &Builder, outer: &[(Check, Option<Handle>)]) -> Result<(), Error> {
    let outer: HashSet<_> = outer.iter().collect();
    match builder.frame.known.pending.iter().find(|check| !outer.contains(check)) {
        Some((check, _)) => Err(Error(format!("a check whose symbols get no value: {check}"))),
        None => Ok(()),
    }
}

pub fn nodes(builder: &mut Builder, values: &mut Values<'_>) -> Result<(), Error> {
    let (graph, order) = (values.graph, values.graph.order());
    let kernels: HashMap<_, Vec<NodeId>> =
        order.iter().filter_map(|&id| Some((graph[id].kernel?, id))).into_group_map();
    for id in order {
        let members =
            graph[id].kernel.map_or(std::slice::from_ref(&id), |kernel| &kernels[&kernel]);
        // A kernel runs at the position of its last node.
        if members.last() != Some(&id) {
            continue;
        }
        builder.advance(members.iter().find_map(|&member| graph[member].handle));
        match Domain::of(graph, id) {
            Some(_) => fused::kernel(builder, values, members)?,
            None => alone(builder, values, id)?,
        }
        values.consume(members);
    }
    Ok(())
}

/// A node that shares no kernel, and may need none.
fn alone(builder: &mut Builder, values: &mut Values<'_>, id: NodeId) -> Result<(), Error> {
    let node = &values.graph[id];
    let fresh = |builder: &mut Builder| builder.allocate(&node.ty, node.layout.as_deref());
    let view = match &node.op {
        Op::Host(host) => return control::host(builder, values, id, host),
        Op::If(branch) => return control::branch(builder, values, id, branch),
        Op::Loop(repeat) => return control::repeat(builder, values, id, repeat),
        Op::Result(index) => values.results[&node.inputs[0]][*index].clone(),
        Op::Input(_) => values.planned[&id].clone(),
        Op::Constant(tensor) => View::of(tensor),
        Op::Decode(encoding) => decode::node(builder, values, id, encoding),
        Op::Dims(_, dims) => {
            let (view, sizes) = (builder.allocate(&node.ty, None), builder.frame.sizes(dims));
            let [pointer, _] = builder.address(&view);
            builder.steps.push(Step::WriteSizes { pointer, sizes });
            view
        }
        Op::Measure(symbol) => {
            let view = values[node.inputs[0]].clone();
            let (from, to) = (builder.address(&view), builder.frame.bind_symbol(symbol));
            let (symbol, handle) = (symbol.clone(), node.handle);
            builder.steps.push(Step::Measure { from, symbol, to, handle });
            builder.begin_epoch();
            view
        }
        Op::Reshape(_) | Op::Transpose(_) | Op::Slice(_) | Op::Expand(_) | Op::Windows { .. } => {
            let view = values[node.inputs[0]].apply(&node.op, &node.ty.shape);
            view.unwrap_or_else(|| reshaped_copy(builder, values, id))
        }
        &(Op::Concat(axis) | Op::Update(Update::Append(axis))) => {
            let parts = values.operands(id);
            let (result, start, new) = match values.planned.get(&id).cloned() {
                Some(cache) => (cache, parts[0].shape[axis].clone(), &parts[1..]),
                None => (concat::whole(builder, values, id), Dim::ZERO, &parts[..]),
            };
            moves::concat(builder, new, axis, start, &result);
            result
        }
        &Op::Splice { axis, ref length } => {
            let [data, indices, updates] = [0, 1, 2].map(|operand| &values[node.inputs[operand]]);
            let (held, cache) = (&data.shape[axis], values.planned.get(&id));
            let result = cache.cloned().unwrap_or_else(|| fresh(builder));
            if cache.is_none() {
                moves::copy(builder, data, &result.narrow(axis, &Dim::ZERO, held));
            }
            let zero = View::of(&Tensor::scalar(0).cast(data.dtype));
            moves::copy(builder, &zero, &result.narrow(axis, held, &(length - held)));
            moves::scatter(builder, &result, axis, indices, updates, None);
            result
        }
        Op::Pad(pads) => {
            let result = fresh(builder);
            moves::pad(builder, &values[node.inputs[0]], &values[node.inputs[1]], pads, &result);
            result
        }
        &(Op::Scatter(reduction) | Op::Update(Update::Rows(reduction))) => {
            scatter(builder, values, id, reduction)
        }
        Op::MatMul { .. } => {
            let result = fresh(builder);
            moves::product(builder, &values[node.inputs[0]], &values[node.inputs[1]], &result);
            result
        }
        Op::Iota(_)
        | Op::Map(_)
        | Op::Gather(_)
        | Op::Reduce(..)
        | Op::Mean(_)
        | Op::Softmax(_)
        | Op::Normalize { .. }
        | Op::Quantize
        | Op::Lookup { .. }
        | Op::IntMatMul
        | Op::IntConv(..)
        | Op::IntAdd { .. }
        | Op::Conv(_)
        | Op::Pool(_)
        | Op::Descend { .. }
        | Op::Attention { .. } => return Err(Error(format!("{}: no domain", node.op.name()))),
    };
    let kernel = builder.has_work().then(|| values.end_kernel(builder, &[id], &[id]));
    builder.observe(&node.values, kernel, &view);
    values.place(id, view);
    Ok(())
}

/// A reshape that strides cannot express.
fn reshaped_copy(builder: &mut Builder, values: &mut Values<'_>, id: NodeId) -> View {
    let node = &values.graph[id];
    let operand = values[node.inputs[0]].clone();
    if let Some(tensor) = operand.contents() {
        return View::dense(Base::Constant(tensor), &node.ty, None);
    }
    // In another layout, the result must have a view of the operand's shape to be written through.
    let unreshaped = |view: &View| view.apply(&node.op, &operand.shape);
    let laid_out = View::dense(operand.base.clone(), &node.ty, node.layout.as_deref());
    if node.layout.is_some() && unreshaped(&laid_out).is_some() {
        let result = concat::place_for(builder, values, id);
        if let Some(to) = unreshaped(&result) {
            moves::copy(builder, &operand, &to);
            return result;
        }
    }
    View::dense(moves::copy_of(builder, &operand, None).base, &node.ty, None)
}

fn scatter(
    builder: &mut Builder,
    values: &Values<'_>,
    id: NodeId,
    reduction: Option<Reduction>,
) -> View {
    let node = &values.graph[id];
    let [data, indices, updates] = [0, 1, 2].map(|operand| &values[node.inputs[operand]]);
    let in_place = matches!(node.op, Op::Update(_)) && values.may_overwrite(data);
    let table = match in_place {
        true => data.clone(),
        false => moves::copy_of(builder, data, node.layout.as_deref()),
    };
    if table.base.memory().is_some_and(|memory| values.carried.contains(&memory)) {
        let (table, indices) = (builder.operand(&table), builder.operand(indices));
        builder.steps.push(Step::SaveRows { table, indices });
    }
    moves::scatter(builder, &table, 0, &indices.with_new_axes(1, 1), updates, reduction);
    table
}
