//! Kernels of elementwise nodes, alone, around reductions, or as a microkernel's epilogue.

use itertools::Itertools;
use pellucid_codegen::{Expr, ExprId};
use pellucid_ir::{Domain, Func, NodeId, Op};
use rustc_hash::FxHashMap;

use crate::builder::Builder;
use crate::data::{Error, Tiles};
use crate::microkernel::{Anchor, anchor};
use crate::nest::NestBuilder;
use crate::values::Values;
use crate::view::View;
use crate::{concat, decode};

/// Schedules one kernel whose nodes all have a [`Domain`].
pub fn kernel(
    builder: &mut Builder,
    values: &mut Values<'_>,
    members: &[NodeId],
) -> Result<(), Error> {
    let graph = values.graph;
    let domains = members.iter().filter_map(|&id| Domain::of(graph, id));
    let domain = domains.max_by_key(|domain| !domain.is_plain());
    let domain = domain.ok_or_else(|| Error("a kernel with no domain".into()))?;
    let stored_ids =
        members.iter().copied().filter(|&id| leaves(values, members, id)).collect_vec();
    let allocate = |&id: &NodeId| (id, concat::place_for(builder, values, id));
    let stored = stored_ids.iter().map(allocate).collect_vec();
    let anchor = domain.anchor.map(|id| anchor(builder, values, id, &stored)).transpose()?;

    let mut nest = NestBuilder::new(&domain.shape, domain.reduced.as_deref().unwrap_or_default());
    let exprs = expressions(builder, values, &mut nest, members, anchor.as_ref())?;
    let mut last_store = 0;
    for (id, view) in &stored {
        let place = nest.place(builder, view, None);
        let already_there = anchor.as_ref().is_some_and(|anchor| {
            anchor.nodes.last() == Some(id) && nest.place(builder, &anchor.tiles, None) == place
        });
        if !already_there {
            last_store = nest.store(place, exprs[id]);
        }
    }
    let (loops, tiles) = match (anchor, &domain.reduced) {
        (Some(Anchor { call, order, .. }), _) => {
            (nest.loops_of_tiles(&order), Tiles::Microkernel(Box::new(call)))
        }
        (None, Some(_)) => (nest.loops_along(nest.widest_access()), Tiles::Independent),
        (None, None) => (nest.loops_along(last_store), Tiles::Independent),
    };

    // The loops are settled, so taps add stores and change nothing else.
    let mut views: FxHashMap<_, _> = stored.iter().cloned().collect();
    for &id in members {
        if builder.is_tapped(&graph[id].values) && !stored_ids.contains(&id) {
            let view = builder.allocate(&graph[id].ty, Some(&loops.layout(domain.shape.len())));
            let place = nest.place(builder, &view, None);
            nest.store(place, exprs[&id]);
            views.insert(id, view);
        }
    }
    nest.launch(builder, &loops, tiles);
    let kernel = values.end_kernel(builder, members, &stored_ids);
    for (id, view) in members.iter().filter_map(|id| views.get_key_value(id)) {
        builder.observe(&graph[*id].values, Some(kernel), view);
    }
    stored.into_iter().for_each(|(id, view)| values.place(id, view));
    Ok(())
}

/// Whether a member's value is written to memory. One that nothing reads still is, as the passes
/// alone decide what is dead.
fn leaves(values: &Values<'_>, members: &[NodeId], id: NodeId) -> bool {
    let mut consumers = values.graph.consumers(id).peekable();
    values.is_output(id)
        || consumers.peek().is_none()
        || consumers.any(|consumer| !members.contains(&consumer))
}

/// The expression of each member, but for those that never leave the microkernel.
fn expressions(
    builder: &mut Builder,
    values: &Values<'_>,
    nest: &mut NestBuilder,
    members: &[NodeId],
    anchor: Option<&Anchor>,
) -> Result<FxHashMap<NodeId, ExprId>, Error> {
    let mut exprs = FxHashMap::default();
    let in_microkernel = anchor.map_or(&[][..], |anchor| &anchor.nodes);
    if let (Some(anchor), Some(&last)) = (anchor, in_microkernel.last()) {
        exprs.insert(last, nest.load(builder, &anchor.tiles));
    }
    for &id in members.iter().filter(|id| !in_microkernel.contains(id)) {
        let expr = match values.graph[id].op {
            Op::Gather(axis) => gather(builder, values, nest, id, axis),
            _ => arithmetic(builder, values, nest, &exprs, id)?,
        };
        exprs.insert(id, expr);
    }
    Ok(exprs)
}

fn gather(
    builder: &mut Builder,
    values: &Values<'_>,
    nest: &mut NestBuilder,
    id: NodeId,
    axis: usize,
) -> ExprId {
    if let Some(rows) = decode::gathered_rows(builder, values, id) {
        return nest.load(builder, &rows);
    }
    let node = &values.graph[id];
    let (data, indices): (&View, &View) = (&values[node.inputs[0]], &values[node.inputs[1]]);
    let (index_axes, later_axes) = (indices.shape.len(), data.shape.len() - axis - 1);
    let index = nest.load(builder, &indices.with_new_axes(index_axes, later_axes));
    let mut rest = data.with_new_axes(axis + 1, index_axes);
    rest.shape.remove(axis);
    rest.strides.remove(axis);
    let place = nest.indexed(builder, data, axis, index, &rest, node.handle);
    nest.formula.add(Expr::Load(place), data.dtype)
}

/// `exprs` has the operands that are in the same kernel.
fn arithmetic(
    builder: &mut Builder,
    values: &Values<'_>,
    nest: &mut NestBuilder,
    exprs: &FxHashMap<NodeId, ExprId>,
    id: NodeId,
) -> Result<ExprId, Error> {
    let node = &values.graph[id];
    // Knowing that a bound is a number makes clamping to it one instruction.
    let clamps = matches!(node.op, Op::Map(Func::Max | Func::Min));
    let operand = |input: &NodeId| match exprs.get(input) {
        Some(&expr) => expr,
        None => match clamps.then(|| values[*input].scalar_bits()).flatten() {
            Some(bits) => nest.formula.add(Expr::Constant(bits), values[*input].dtype),
            None => nest.load(builder, &values[*input]),
        },
    };
    let operands = node.inputs.iter().map(operand).collect_vec();
    let mut count = |axes: &[usize]| {
        let shape = &values.graph[node.inputs[0]].ty.shape;
        nest.size(builder, &axes.iter().map(|&axis| &shape[axis]).product())
    };
    Ok(match &node.op {
        Op::Iota(_) => nest.index(),
        Op::Map(func) => nest.apply(*func, &operands, node.handle),
        Op::Reduce(reduction, _) => nest.formula.reduce(*reduction, operands[0]),
        Op::Mean(axes) => {
            let count = count(axes);
            nest.formula.mean(operands[0], count)
        }
        Op::Softmax(_) => nest.formula.softmax(operands[0]),
        Op::Normalize { axes, center, epsilon } => {
            let count = count(axes);
            nest.formula.normalize(operands[0], count, *center, *epsilon)
        }
        op => return Err(Error(format!("{} in a fused kernel", op.name()))),
    })
}
