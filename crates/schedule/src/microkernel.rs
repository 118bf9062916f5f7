//! Lays out the operands and the result of a microkernel as it needs them.

use itertools::Itertools;
use pellucid_ir::{Func, NodeId, Op, Type};
use pellucid_microkernel::{Candidate, Chosen, Given, Need, Needs, choose};
use pellucid_tensor::Dim;

use crate::builder::Builder;
use crate::data::{Error, MicrokernelCall, Packable, Packing, Tiles};
use crate::moves;
use crate::nest::NestBuilder;
use crate::values::Values;
use crate::view::{Base, View};

/// The part of a kernel that its microkernel computes.
pub struct Anchor {
    /// The anchor, then the nodes that clamp it within the microkernel.
    pub nodes: Vec<NodeId>,
    pub call: MicrokernelCall,
    /// Where the last of those nodes is written, for the epilogue to read.
    pub tiles: View,
    /// The order in which tiles count the axes.
    pub order: Vec<usize>,
}

/// `stored` are the kernel's results. The microkernel writes where one of them will lie if it can,
/// and the epilogue then works in place.
pub fn anchor(
    builder: &mut Builder,
    values: &Values<'_>,
    id: NodeId,
    stored: &[(NodeId, View)],
) -> Result<Anchor, Error> {
    let (node, views) = (&values.graph[id], values.operands(id));
    let (microkernel, needs) = accept(&node.op, &views, &node.ty)
        .ok_or_else(|| Error(format!("{}: no microkernel takes it", node.op.name())))?;
    let (nodes, bounds) = match needs.clamps {
        true => clamping(builder, values, id, stored),
        false => (vec![id], None),
    };

    let laid_out = lay_out(builder, microkernel, &needs, &views);
    let own_first = stored.iter().sorted_by_key(|(id, _)| Some(id) != nodes.last());
    let mut results = own_first.map(|(_, view)| view);
    let same_size = |view: &View| view.dtype.size() == node.ty.dtype.size();
    let tiles = match results.find(|view| same_size(view) && suits(view, &needs)) {
        Some(view) => View { dtype: node.ty.dtype, ..view.clone() },
        None => builder.allocate(&node.ty, Some(&needs.order)),
    };
    let call = MicrokernelCall {
        bounds,
        flushes: node.flushes,
        ..call(builder, &needs, &laid_out, &tiles)
    };
    Ok(Anchor { nodes, call, tiles, order: needs.order })
}

/// Computes an operation into a new buffer, with no epilogue, if some microkernel takes it.
pub fn alone(builder: &mut Builder, op: &Op, views: &[View], ty: &Type) -> Option<View> {
    let (microkernel, needs) = accept(op, views, ty)?;
    let laid_out = lay_out(builder, microkernel, &needs, views);
    let (result, nest) =
        (builder.allocate(ty, Some(&needs.order)), NestBuilder::new(&ty.shape, &[]));
    let (call, loops) =
        (call(builder, &needs, &laid_out, &result), nest.loops_of_tiles(&needs.order));
    nest.launch(builder, &loops, Tiles::Microkernel(Box::new(call)));
    Some(result)
}

fn accept(op: &Op, views: &[View], result: &Type) -> Option<(Chosen, Needs)> {
    let types = views.iter().map(View::ty).collect_vec();
    let operands = types.iter().zip(views).map(|(ty, view)| {
        let layout = view.weights().map(|weights| weights.layout().clone());
        let encoding =
            if let Base::Encoded(weights) = &view.base { Some(&weights.encoding) } else { None };
        Given { ty, is_constant: layout.is_some(), encoding, layout }
    });
    choose(&Candidate { op, operands: &operands.collect_vec(), result })
}

/// Adds the microkernel's packing to the schedule, and returns the operands that are not packed.
fn lay_out(
    builder: &mut Builder,
    microkernel: Chosen,
    needs: &Needs,
    views: &[View],
) -> Vec<Option<View>> {
    let (mut laid_out, mut packed) = (Vec::new(), Vec::new());
    for (view, need) in views.iter().zip(&needs.operands) {
        laid_out.push(match need {
            Need::Strided(shape) => Some(view.broadcast(shape)),
            Need::Pitched(order) if view.is_pitched(order) => Some(view.clone()),
            Need::Dense(order) | Need::Pitched(order) => {
                Some(moves::dense(builder, view, Some(order)))
            }
            Need::Packed => {
                packed.push(view);
                None
            }
        });
    }
    let weights = match packed.iter().map(|view| view.weights()).collect() {
        Some(constants) => Packable::Constant(constants),
        None => Packable::Computed(packed.iter().map(|view| builder.operand(view)).collect()),
    };
    builder.schedule.packings.push(Packing { microkernel, weights });
    laid_out
}

/// The call of the microkernel that was laid out last.
fn call(
    builder: &mut Builder,
    needs: &Needs,
    operands: &[Option<View>],
    result: &View,
) -> MicrokernelCall {
    MicrokernelCall {
        packing: builder.schedule.packings.len() - 1,
        operands: operands.iter().map(|view| view.as_ref().map(|x| builder.operand(x))).collect(),
        result: builder.operand(result),
        sizes: builder.frame.sizes(&needs.sizes),
        bounds: None,
        flushes: false,
    }
}

/// Whether the microkernel can write its result there.
fn suits(view: &View, needs: &Needs) -> bool {
    match (needs.strided_rows, needs.order.last()) {
        (true, Some(&columns)) => view.strides[columns] == Dim::ONE,
        _ if needs.pitched => view.is_pitched(&needs.order),
        _ => view.is_dense(Some(&needs.order)),
    }
}

/// A microkernel clamps in wide registers, to the bits that the epilogue would give. Returns the
/// anchor with the `max` and the `min` that are so computed, and their bounds.
fn clamping(
    builder: &Builder,
    values: &Values<'_>,
    anchor: NodeId,
    stored: &[(NodeId, View)],
) -> (Vec<NodeId>, Option<[f32; 2]>) {
    let (mut nodes, mut bounds) = (vec![anchor], [f32::NEG_INFINITY, f32::INFINITY]);
    for (func, bound) in [Func::Max, Func::Min].into_iter().zip(&mut bounds) {
        let unclamped = nodes[nodes.len() - 1];
        let needed = stored.iter().any(|&(id, _)| id == unclamped)
            || builder.is_tapped(&values.graph[unclamped].values);
        if !needed && let Some((clamp, number)) = only_clamp(values, unclamped, func) {
            nodes.push(clamp);
            *bound = number;
        }
    }
    let bounds = (nodes.len() > 1).then_some(bounds);
    (nodes, bounds)
}

/// The node's one reader, if that is `func(node, number)`, and the number.
fn only_clamp(values: &Values<'_>, id: NodeId, func: Func) -> Option<(NodeId, f32)> {
    let reader = values.graph.consumers(id).exactly_one().ok()?;
    let node = &values.graph[reader];
    let (Op::Map(found), &[_, bound]) = (&node.op, &node.inputs[..]) else { return None };
    let bound = f32::from_bits(values.get(bound)?.scalar_bits()? as u32);
    // A microkernel may take a subnormal bound for zero.
    (*found == func && !bound.is_nan() && !bound.is_subnormal()).then_some((reader, bound))
}
