//! Which nodes one loop nest can compute together.

use pellucid_tensor::{DType, Dim};

use crate::{Graph, NodeId, Op, Shape};

/// The index space of a kernel. Each of its nodes has the full shape, or the shape that is left
/// when the reduced axes are 1.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Domain {
    pub shape: Shape,
    /// The axes of its `Reduce`, `Mean`, `Softmax` and `Normalize` nodes, if it has any.
    pub reduced: Option<Vec<usize>>,
    /// The node whose tiles a microkernel computes; the rest of the kernel is its epilogue.
    pub anchor: Option<NodeId>,
}

impl Domain {
    /// The domain of a node on its own, or `None` if it never shares a kernel.
    pub fn of(graph: &Graph, id: NodeId) -> Option<Self> {
        let node = &graph[id];
        let plain = Self { shape: node.ty.shape.clone(), reduced: None, anchor: None };
        Some(match &node.op {
            Op::Map(_) | Op::Gather(_) | Op::Iota(_) => plain,
            Op::Reduce(_, axes) | Op::Mean(axes) | Op::Normalize { axes, .. } => {
                let shape = graph[node.inputs[0]].ty.shape.clone();
                Self { shape, reduced: Some(axes.clone()), anchor: None }
            }
            Op::Softmax(axis) => Self { reduced: Some(vec![*axis]), ..plain },
            Op::MatMul { .. } if node.ty.dtype != DType::F32 => return None,
            Op::MatMul { .. }
            | Op::Quantize
            | Op::Lookup { .. }
            | Op::IntMatMul
            | Op::Conv(_)
            | Op::IntConv(..)
            | Op::IntAdd { .. }
            | Op::Pool(_)
            | Op::Descend { .. }
            | Op::Attention { .. } => Self { anchor: Some(id), ..plain },
            Op::Input(_) | Op::Constant(_) | Op::Decode(_) | Op::Dims(..) | Op::Measure(_) => {
                return None;
            }
            Op::Reshape(_) | Op::Transpose(_) | Op::Slice(_) | Op::Expand(_) => return None,
            Op::Windows { .. } | Op::Concat(_) | Op::Pad(_) | Op::Scatter(_) => return None,
            Op::Splice { .. } => return None,
            Op::Update(_) | Op::Host(_) | Op::If(_) | Op::Loop(_) | Op::Result(_) => return None,
        })
    }

    /// Whether `consumer` can take its operands from registers. Others read whole buffers, so no
    /// operand of theirs may be in their kernel.
    pub fn reads_registers(consumer: &Op) -> bool {
        matches!(
            consumer,
            Op::Map(_) | Op::Reduce(..) | Op::Mean(_) | Op::Softmax(_) | Op::Normalize { .. }
        )
    }

    /// Whether all of its nodes are elementwise.
    pub fn is_plain(&self) -> bool {
        self.reduced.is_none() && self.anchor.is_none()
    }

    /// The full shape with the reduced axes as 1.
    pub fn reduced_shape(&self) -> Shape {
        let mut shape = self.shape.clone();
        self.reduced.iter().flatten().for_each(|&axis| shape[axis] = Dim::ONE);
        shape
    }

    /// The domain of a kernel with the nodes of both, or why there is none.
    pub fn merge(&self, other: &Self) -> Result<Self, &'static str> {
        let (main, extra) = if self.is_plain() { (other, self) } else { (self, other) };
        match (extra.is_plain(), main.anchor, extra.anchor) {
            (true, ..) if extra.shape == main.shape || extra.shape == main.reduced_shape() => {}
            (true, ..) => return Err("their shapes differ"),
            (false, None, None) if main == extra => {}
            (false, None, None) => return Err("they reduce different shapes or axes"),
            (false, Some(_), Some(_)) => return Err("each has a microkernel of its own"),
            (false, ..) => return Err("an epilogue sees one tile, so it cannot reduce"),
        }
        Ok(main.clone())
    }
}
