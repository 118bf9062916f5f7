//! The arithmetic and the bytes of a kernel, counted from its nodes.

use itertools::Itertools;
use pellucid_etdump::profile::Work;
use pellucid_ir::{Func, Graph, NodeId, Op, Type};
use pellucid_tensor::Symbol;

/// About how many operations an element of a transcendental function takes.
const ROUTINE: f64 = 16.0;

/// A graph at the sizes of one run.
pub(crate) struct AtSizes<'a> {
    pub graph: &'a Graph,
    pub symbols: &'a dyn Fn(&Symbol) -> Option<i64>,
}

/// The first node beneath any views.
pub(crate) fn beneath_views(graph: &Graph, mut id: NodeId) -> NodeId {
    while graph[id].op.is_view() {
        id = graph[id].inputs[0];
    }
    id
}

impl AtSizes<'_> {
    /// That of a kernel which computes these nodes.
    pub fn work(&self, nodes: &[NodeId]) -> Option<Work> {
        let graph = self.graph;
        let inputs = nodes.iter().flat_map(|&id| graph[id].inputs.iter().map(move |&x| (id, x)));
        let inputs =
            inputs.filter(|(_, x)| !nodes.contains(x)).unique_by(|&(_, x)| x).collect_vec();
        let leaves = |&id: &NodeId| {
            graph.is_output(id) || graph.consumers(id).any(|reader| !nodes.contains(&reader))
        };
        let mut outputs = nodes.iter().copied().filter(leaves).collect_vec();
        if let &[host] = nodes
            && graph[host].op.results().is_some()
        {
            outputs = graph.consumers(host).collect();
        }
        let read = inputs.iter().map(|&(reader, x)| self.bytes_read(reader, x));
        let written = outputs.iter().map(|&id| self.bytes_written(id));
        Some(Work {
            inputs: inputs.iter().map(|&(_, x)| self.name(&graph[x].ty)).collect::<Option<_>>()?,
            outputs: outputs.iter().map(|&id| self.name(&graph[id].ty)).collect::<Option<_>>()?,
            flops: nodes.iter().map(|&id| self.operations(id)).sum::<Option<f64>>()? as u64,
            bytes: read.chain(written).sum::<Option<f64>>()? as u64,
        })
    }

    /// That of a kernel which copies a value.
    pub fn copy(&self, id: NodeId) -> Option<Work> {
        let (names, bytes) = (vec![self.name(&self.graph[id].ty)?], 2.0 * self.bytes(id)?);
        Some(Work { inputs: names.clone(), outputs: names, flops: 0, bytes: bytes as u64 })
    }

    fn shape(&self, ty: &Type) -> Option<Vec<f64>> {
        ty.shape.iter().map(|len| Some(len.eval(&self.symbols)? as f64)).collect()
    }

    fn name(&self, ty: &Type) -> Option<String> {
        Some(format!("{}[{}]", ty.dtype, self.shape(ty)?.iter().join(",")))
    }

    fn elements(&self, id: NodeId) -> Option<f64> {
        Some(self.shape(&self.graph[id].ty)?.iter().product())
    }

    fn bytes(&self, id: NodeId) -> Option<f64> {
        Some(self.elements(id)? * self.graph[id].ty.dtype.size() as f64)
    }

    /// Broadcasting adds no bytes, and encoded weights count as they are stored.
    fn bytes_read(&self, reader: NodeId, x: NodeId) -> Option<f64> {
        let (graph, root) = (self.graph, beneath_views(self.graph, x));
        let stored = match graph.encoded(root) {
            Some(_) => graph[root].inputs.iter().map(|&part| self.bytes(part)).sum(),
            None => self.bytes(root),
        };
        let touched = match graph[reader].op {
            _ if graph[reader].inputs[0] != x => x,
            Op::Gather(_) => reader,
            Op::Update(_) | Op::Splice { .. } => return Some(0.0),
            _ => x,
        };
        Some(stored? * (self.elements(touched)? / self.elements(root)?.max(1.0)).min(1.0))
    }

    fn bytes_written(&self, id: NodeId) -> Option<f64> {
        match self.graph[id].op {
            Op::Update(_) | Op::Splice { .. } => self.bytes(*self.graph[id].inputs.last()?),
            _ => self.bytes(id),
        }
    }

    fn operations(&self, id: NodeId) -> Option<f64> {
        let node = &self.graph[id];
        let operand = |index: usize| self.shape(&self.graph[*node.inputs.get(index)?].ty);
        let filter = |index| Some(operand(index)?[1..].iter().product::<f64>());
        let for_each_result = match &node.op {
            Op::MatMul { .. } | Op::IntMatMul => 2.0 * operand(0)?.last()?,
            Op::Conv(_) => 2.0 * filter(1)?,
            Op::IntConv(..) => 2.0 * filter(2)?,
            Op::Attention { .. } => {
                let &[keys, value_size] = operand(2)?.last_chunk()?;
                2.0 * keys * (operand(0)?.last()? + value_size) / value_size.max(1.0)
            }
            Op::Pool(pool) => pool.windows.iter().map(|window| window.size as f64).product(),
            &Op::Descend { depth } => depth as f64,
            Op::Reduce(..) | Op::Mean(_) => return self.elements(node.inputs[0]),
            Op::Map(Func::Math(_) | Func::Pow) | Op::Softmax(_) => ROUTINE,
            Op::Normalize { .. } | Op::Quantize | Op::IntAdd { .. } => 5.0,
            Op::Map(_) | Op::Lookup { .. } => 1.0,
            _ => return Some(0.0),
        };
        Some(for_each_result * self.elements(id)?)
    }
}
