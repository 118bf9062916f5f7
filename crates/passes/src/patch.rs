//! The changes that a rule may ask for.

use pellucid_ir::{Func, Graph, KernelId, Node, NodeId, Op, Type};
use pellucid_tensor::{DType, Dim, Tensor};

use crate::{Declined, Outcome};

/// A change to the node that a rule was shown.
#[derive(Debug)]
pub struct Patch(pub(crate) Edit);

#[derive(Debug)]
pub(crate) enum Edit {
    /// Its readers read `with` instead.
    Replace { with: NodeId, new: NewNodes },
    /// A node with several results gets this operation and these operands. It no longer has the
    /// `forwarded` results, which ascend: their readers read an earlier node instead.
    Rebuild { op: Op, inputs: Vec<NodeId>, forwarded: Vec<(usize, NodeId)> },
    /// Nothing reads it.
    Remove,
    /// Its buffer gets this order of axes.
    Layout(Vec<usize>),
    /// It gets a flag, which changes neither its type nor its operands.
    Mark(fn(&mut Node)),
    /// These nodes go into this kernel, which then holds both ends of `edge`.
    Fuse { nodes: Vec<NodeId>, kernel: KernelId, edge: [NodeId; 2] },
}

/// Nodes that go by indices from `first` upwards until they are in the graph.
#[derive(Debug)]
pub(crate) struct NewNodes {
    pub first: usize,
    pub nodes: Vec<(Op, Vec<NodeId>, Type)>,
}

impl Patch {
    /// Replaces the node with an earlier one of the same type.
    pub fn replace_with(earlier: NodeId) -> Self {
        Self(Edit::Replace {
            with: earlier,
            new: NewNodes { first: usize::MAX, nodes: Vec::new() },
        })
    }
}

/// Builds a replacement out of new nodes, without touching the graph.
pub struct Draft<'a> {
    graph: &'a Graph,
    new: NewNodes,
}

impl<'a> Draft<'a> {
    pub fn new(graph: &'a Graph) -> Self {
        Self { graph, new: NewNodes { first: graph.id_bound(), nodes: Vec::new() } }
    }

    /// The type of a node of the graph or of this draft.
    pub fn ty(&self, id: NodeId) -> &Type {
        match id.index().checked_sub(self.new.first) {
            Some(index) => &self.new.nodes[index].2,
            None => &self.graph[id].ty,
        }
    }

    /// Its operands are nodes of this draft, or nodes that run no later than the one replaced.
    pub fn add(&mut self, op: Op, inputs: &[NodeId]) -> Outcome<NodeId> {
        let operands: Vec<_> = inputs.iter().map(|&input| self.ty(input)).collect();
        let inferred = op.infer(&operands);
        let (ty, _) = inferred.or(Err(Declined::Because("the new operands' types do not fit")))?;
        Ok(self.push(op, inputs, ty))
    }

    pub fn constant(&mut self, tensor: Tensor) -> NodeId {
        let ty = Type::of(&tensor);
        self.push(Op::Constant(tensor), &[], ty)
    }

    /// This and the next three add no node where it would change nothing.
    pub fn reshape(&mut self, x: NodeId, shape: &[Dim]) -> Outcome<NodeId> {
        if self.ty(x).shape == shape { Ok(x) } else { self.add(Op::Reshape(shape.into()), &[x]) }
    }

    pub fn expand(&mut self, x: NodeId, shape: &[Dim]) -> Outcome<NodeId> {
        if self.ty(x).shape == shape { Ok(x) } else { self.add(Op::Expand(shape.into()), &[x]) }
    }

    pub fn transpose(&mut self, x: NodeId, permutation: Vec<usize>) -> Outcome<NodeId> {
        if permutation.is_sorted() { Ok(x) } else { self.add(Op::Transpose(permutation), &[x]) }
    }

    pub fn cast(&mut self, x: NodeId, to: DType) -> Outcome<NodeId> {
        if self.ty(x).dtype == to { Ok(x) } else { self.add(Op::Map(Func::Cast(to)), &[x]) }
    }

    fn push(&mut self, op: Op, inputs: &[NodeId], ty: Type) -> NodeId {
        self.new.nodes.push((op, inputs.to_vec(), ty));
        NodeId::new(self.new.first + self.new.nodes.len() - 1)
    }

    /// Replaces the node with `result`, which has the same type.
    pub fn finish(self, result: NodeId) -> Patch {
        Patch(Edit::Replace { with: result, new: self.new })
    }

    /// Replaces the node with one more new one.
    pub fn finish_with(mut self, op: Op, inputs: &[NodeId]) -> Outcome {
        let result = self.add(op, inputs)?;
        Ok(self.finish(result))
    }
}
