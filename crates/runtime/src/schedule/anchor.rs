//! Prepares the operands of matrix products, convolutions and attention for their microkernels.

use itertools::Itertools;
use pellucid_ir::{Func, NodeId, Op};
use pellucid_simd::Bounds;
use pellucid_tensor::{DType, Dim};

use super::builder::{Builder, Walk};
use super::compiler::contents;
use super::fused::scalar_bits;
use super::view::{Base, View};
use super::{Kind, Microkernel};
use crate::Error;
use crate::weights::Packing;

const CHANNELS_LAST: [usize; 4] = [0, 2, 3, 1];

impl Builder<'_> {
    /// A convolution clamps its results in wide registers, to the bits that its epilogue would
    /// give. Returns the nodes that the microkernel so computes, the anchor first, and its bounds.
    pub fn clamping(
        &self,
        walk: &Walk<'_>,
        anchor: NodeId,
        stored: &[NodeId],
    ) -> (Vec<NodeId>, Bounds) {
        let (graph, mut nodes) = (walk.graph, vec![anchor]);
        let mut bound = |func: Func| {
            let last = nodes[nodes.len() - 1];
            let unseen = !stored.contains(&last) && !self.is_tapped(&graph[last].values);
            let reader = graph.consumers(last).exactly_one().ok()?;
            let clamps = matches!(graph[reader].op, Op::Map(found) if found == func);
            let bits = scalar_bits(walk.views.get(graph[reader].inputs.get(1)?)?)?;
            let bound = f32::from_bits(bits as u32);
            (matches!(graph[anchor].op, Op::Conv(_)) && unseen && clamps && !bound.is_nan())
                .then(|| nodes.push(reader))
                .map(|()| bound)
        };
        let least = bound(Func::Max).unwrap_or(f32::NEG_INFINITY);
        let greatest = bound(Func::Min).unwrap_or(f32::INFINITY);
        let bounds = (nodes.len() > 1).then_some([least, greatest]);
        (nodes, bounds)
    }

    /// Returns the microkernel, what it writes to, and the order in which its tiles count the
    /// axes. It writes to the first of `results` that suits it, or else to a buffer of its own.
    pub fn microkernel<'v>(
        &mut self,
        walk: &Walk<'_>,
        id: NodeId,
        bounds: Bounds,
        mut results: impl Iterator<Item = &'v View>,
    ) -> Result<(Microkernel, View, Vec<usize>), Error> {
        let node = &walk.graph[id];
        let (rank, mut views) = (node.ty.rank(), walk.operands(id));
        let batch = &node.ty.shape[..rank - 2];
        let stacked = |view: &View, matrix: &[Dim]| view.broadcast(&[batch, matrix].concat());
        let own_matrix = |view: &View| stacked(view, &view.shape[view.shape.len() - 2..]);
        let mut order = (0..rank).collect_vec();
        let (kind, weights) = match &node.op {
            &Op::MatMul { narrow } => {
                let mut matrix = views[1].clone();
                let stack = matrix.shape.len() - 2;
                let shared = matrix.shape.drain(..stack).all(|len| len == Dim::ONE);
                matrix.strides.drain(..stack);
                views = views.iter().map(own_matrix).collect();
                (
                    Kind::MatMul,
                    if shared {
                        self.compiler.prepack(&matrix, Packing::Matrix, narrow)?
                    } else {
                        None
                    },
                )
            }
            Op::IntMatMul => {
                views[0] = self.dense(&views[0], None)?;
                views[3] = self.dense(&views[3], None)?;
                let zero_points = contents(&views[3])
                    .map(|zeros| zeros.to_f64().iter().map(|&zero| zero as i32).collect());
                let signed = views[2].dtype == DType::I8;
                let packing =
                    zero_points.map(|zero_points| Packing::Integer { signed, zero_points });
                let weights =
                    packing.map(|packing| self.compiler.prepack(&views[2], packing, false));
                (Kind::IntMatMul, weights.transpose()?.flatten())
            }
            Op::Conv(conv) => {
                order = CHANNELS_LAST.into();
                views[0] = self.dense(&views[0], Some(&order))?;
                if let Some(bias) = views.get_mut(2) {
                    *bias = self.dense(bias, None)?;
                }
                let packing = Packing::Conv {
                    windows: conv.windows,
                    groups: conv.groups,
                    winograd: conv.winograd,
                };
                let weights = self.compiler.prepack(&views[1], packing.clone(), conv.narrow)?;
                (
                    Kind::Conv {
                        packing,
                        pads: conv.pads.each_ref().map(|(before, _)| self.size(before)),
                        bounds,
                    },
                    weights,
                )
            }
            &Op::Attention { scale, zero_nan, zero_masked } => {
                let scores =
                    [&views[0], &views[1]].map(|view| view.shape[view.shape.len() - 2].clone());
                let mask = views.get(3).map(|mask| stacked(mask, &scores));
                views = views[..3].iter().map(own_matrix).chain(mask).collect();
                (Kind::Attention { scale, zero_nan, zero_masked }, None)
            }
            op => return Err(Error::internal(format!("{} has no microkernel", op.name()))),
        };
        let suits = |view: &&View| {
            let laid_out = match kind {
                Kind::Attention { .. } => view.strides[rank - 1] == Dim::ONE,
                _ => view.is_dense(Some(&order)),
            };
            laid_out && view.dtype.size() == node.ty.dtype.size()
        };
        let raw = match results.find(suits) {
            Some(view) => View { dtype: node.ty.dtype, ..view.clone() },
            None => self.allocate(&node.ty, Some(&order)),
        };
        if weights.is_some() {
            // Taking the address of weights that are packed would keep them in memory twice.
            let packed = if matches!(kind, Kind::IntMatMul) { 2 } else { 1 };
            views[packed].base = Base::Pointer(self.register(0));
        }
        let operands = views.iter().chain([&raw]).map(|view| self.operand(view)).collect();
        Ok((Microkernel { kind, operands, weights }, raw, order))
    }
}
