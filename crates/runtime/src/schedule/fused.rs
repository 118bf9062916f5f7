//! Kernels of elementwise nodes, alone, around reductions, or as a microkernel's epilogue.

use itertools::Itertools;
use pellucid_codegen::{Expr, ExprId};
use pellucid_ir::{Domain, Func, NodeId, Op};
use pellucid_tensor::Dim;
use rustc_hash::FxHashMap;

use super::Tiles;
use super::builder::{Builder, Walk};
use super::compiler::contents;
use super::nest::NestBuilder;
use super::view::View;
use crate::Error;

impl Builder<'_> {
    pub fn fused(&mut self, walk: &mut Walk<'_>, members: &[NodeId]) -> Result<(), Error> {
        let graph = walk.graph;
        let domains = members.iter().filter_map(|&id| Domain::of(graph, id));
        let domain =
            domains.max_by_key(|domain| domain.anchor.is_some() || domain.reduced.is_some());
        let domain = domain.ok_or_else(|| Error::internal("a kernel with no domain"))?;
        let leaves = |id: NodeId| {
            let mut consumers = graph.consumers(id).peekable();
            walk.outputs.contains(&id)
                || consumers.peek().is_none()
                || consumers.any(|other| !members.contains(&other))
        };
        let stored = members.iter().copied().filter(|&id| leaves(id)).collect_vec();
        let mut views: FxHashMap<_, _> = stored
            .iter()
            .map(|&id| (id, self.allocate(&graph[id].ty, graph[id].layout.as_deref())))
            .collect();

        let mut nest =
            NestBuilder::new(&domain.shape, domain.reduced.as_deref().unwrap_or_default());
        let mut exprs = FxHashMap::default();
        let mut anchored = None;
        let (in_microkernel, bounds) =
            domain.anchor.map(|anchor| self.clamping(walk, anchor, &stored)).unwrap_or_default();
        if let (Some(anchor), Some(&last)) = (domain.anchor, in_microkernel.last()) {
            // The microkernel writes where a result will lie, and the epilogue works in place.
            let order = stored.iter().sorted_by_key(|&&id| id != last);
            let (microkernel, raw, order) =
                self.microkernel(walk, anchor, bounds, order.map(|id| &views[id]))?;
            exprs.insert(last, nest.load(self, &raw));
            anchored = Some((microkernel, raw, order));
        }
        for &id in members.iter().filter(|id| !in_microkernel.contains(id)) {
            let expr = self.expression(walk, &mut nest, &exprs, id)?;
            exprs.insert(id, expr);
        }
        let mut writes = 0;
        for &id in &stored {
            let place = nest.place(self, &views[&id], None);
            let in_place = Some(&id) == in_microkernel.last()
                && anchored
                    .as_ref()
                    .is_some_and(|(_, raw, _)| nest.place(self, raw, None) == place);
            if !in_place {
                writes = nest.store(place, exprs[&id]);
            }
        }
        let (loops, tiles) = match anchored {
            Some((microkernel, _, order)) => {
                (nest.loops_of_tiles(&order), Tiles::Microkernel(Box::new(microkernel)))
            }
            None => (
                nest.loops_along(if domain.reduced.is_some() {
                    nest.widest_access()
                } else {
                    writes
                }),
                Tiles::Independent,
            ),
        };

        // The loops are settled, so taps add stores and change nothing else.
        let layout = loops.layout(domain.shape.len());
        for &id in members {
            if self.is_tapped(&graph[id].values) && !stored.contains(&id) {
                let view = self.allocate(&graph[id].ty, Some(&layout));
                let place = nest.place(self, &view, None);
                nest.store(place, exprs[&id]);
                views.insert(id, view);
            }
        }
        nest.launch(self, &loops, tiles)?;
        let kernel = self.end_kernel(walk, members, &stored);
        for id in members.iter().filter(|id| views.contains_key(id)) {
            self.observe(&graph[*id].values, Some(kernel), &views[id]);
        }
        walk.views.extend(stored.iter().filter_map(|id| views.remove_entry(id)));
        Ok(())
    }

    fn expression(
        &mut self,
        walk: &Walk<'_>,
        nest: &mut NestBuilder,
        exprs: &FxHashMap<NodeId, ExprId>,
        id: NodeId,
    ) -> Result<ExprId, Error> {
        let node = &walk.graph[id];
        if let (&Op::Gather(axis), [data, indices]) = (&node.op, &node.inputs[..]) {
            let (data, indices) = (&walk.views[data], &walk.views[indices]);
            let index = nest.load(
                self,
                &indices.with_new_axes(indices.shape.len(), data.shape.len() - axis - 1),
            );
            let mut rest = data.with_new_axes(axis + 1, indices.shape.len());
            rest.shape.remove(axis);
            rest.strides.remove(axis);
            let place = nest.indexed(self, data, axis, index, &rest, node.handle);
            return Ok(nest.formula.add(Expr::Load(place), data.dtype));
        }
        // Knowing that a bound is a number makes clamping to it one instruction.
        let clamps = matches!(node.op, Op::Map(Func::Max | Func::Min));
        let operand = |input: &NodeId| match exprs.get(input) {
            Some(&expr) => expr,
            None => match scalar_bits(&walk.views[input]).filter(|_| clamps) {
                Some(bits) => nest.formula.add(Expr::Constant(bits), walk.views[input].dtype),
                None => nest.load(self, &walk.views[input]),
            },
        };
        let operands = node.inputs.iter().map(operand).collect_vec();
        Ok(match &node.op {
            Op::Iota(_) => nest.index(),
            Op::Map(func) => nest.apply(*func, &operands, node.handle),
            Op::Reduce(reduction, _) => nest.formula.reduce(*reduction, operands[0]),
            Op::Softmax(_) => nest.formula.softmax(operands[0]),
            Op::Normalize { axes, center, epsilon } => {
                let count =
                    nest.size(self, &axes.iter().map(|&axis| &node.ty.shape[axis]).product());
                nest.formula.normalize(operands[0], count, *center, *epsilon)
            }
            op => return Err(Error::internal(format!("{} in a fused kernel", op.name()))),
        })
    }
}

pub(super) fn scalar_bits(view: &View) -> Option<u64> {
    let tensor = view.shape.iter().all(|len| *len == Dim::ONE).then(|| contents(view))??;
    Some(tensor.bytes().iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte)))
}
