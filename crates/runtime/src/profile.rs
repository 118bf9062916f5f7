//! Tells a dump how a plan's kernels work, so that their times can be judged.

use std::sync::Arc;

use itertools::Itertools;
use pellucid_etdump::profile::{Class, Declined, Method, Profile, Profiler, Weight, Work};
use pellucid_ir::{Activations, Algorithm, Graph, Node, NodeId, Op};
use pellucid_schedule::{COPY, Kernel};
use pellucid_simd::Isa;
use pellucid_tensor::{DType, Dim, Symbol};

use crate::execute::{Executable, Pool};
use crate::peaks::peaks;
use crate::plan::Plan;
use crate::work::{AtSizes, beneath_views};

/// So many of a kernel's weights are looked at for subnormals.
const SAMPLED: usize = 1 << 16;

pub(crate) struct PlanProfiler {
    pub plan: Arc<Plan>,
    pub executable: Arc<Executable>,
    pub isa: Isa,
    pub pool: Arc<Pool>,
}

impl PlanProfiler {
    /// The graph of a kernel, and the loops and branches around it.
    fn locate(&self, kernel: &Kernel) -> (&Graph, Vec<&Node>) {
        let (mut graph, mut around) = (&self.plan.program().graph, Vec::new());
        for &(id, which) in &kernel.within {
            around.push(&graph[id]);
            graph = &graph[id].op.subgraphs()[which];
        }
        (graph, around)
    }

    fn method(&self, kernel: &Kernel) -> Method {
        let (graph, around) = self.locate(kernel);
        let within = around.iter().filter_map(|node| Some(node.handle?.0)).collect();
        let described = kernel.nodes.iter().filter_map(|&id| Some((id, algorithm(graph, id)?)));
        let main = described.min_by_key(|(_, (_, class))| *class == Class::Other);
        let (id, (algorithm, class)) = match main {
            _ if kernel.name == COPY => {
                return Method {
                    algorithm: COPY.into(),
                    class: Class::Copy,
                    within,
                    ..Method::default()
                };
            }
            Some(main) => main,
            None => return Method { algorithm: "elementwise".into(), within, ..Method::default() },
        };
        let weights = weights(graph, id).map(|weights| beneath_views(graph, weights));
        let varies = |id| graph.constant(id).is_none() && graph.encoded(id).is_none();
        let unflushed = weights.filter(|_| !graph[id].flushes);
        Method {
            algorithm,
            class,
            within,
            varying_weights: weights.is_some_and(varies),
            copies_operand: class != Class::Copy && kernel.nests.len() > 1,
            subnormal_weights: unflushed.and_then(|id| subnormal_share(graph, id)).unwrap_or(0.0),
        }
    }
}

impl Profiler for PlanProfiler {
    fn profile(&self) -> Profile {
        let declined = self.plan.program().declined.iter().map(|(&(pass, handle), &reason)| {
            Declined { pass: pass.into(), handle: handle.0, reason: reason.into() }
        });
        let weights = (0..).zip(&self.plan.model.values).filter_map(|(value, source)| {
            let tensor = source.constant.as_ref().filter(|_| !source.name.is_empty())?;
            let shape = tensor.shape().iter().join(",");
            Some(Weight { value, r#type: format!("{}[{shape}]", tensor.dtype()) })
        });
        Profile {
            peaks: peaks(self.isa, &self.pool),
            methods: self.executable.schedule().kernels.iter().map(|k| self.method(k)).collect(),
            declined: declined.collect(),
            weights: weights.collect(),
        }
    }

    fn work(&self, kernel: usize, values: &[i64]) -> Option<Work> {
        let (kernel, known) =
            (self.executable.schedule().kernels.get(kernel)?, self.executable.symbols());
        let symbols = |symbol: &Symbol| {
            values.get(known.binary_search_by_key(&symbol, |(symbol, _)| symbol).ok()?).copied()
        };
        let sized = AtSizes { graph: self.locate(kernel).0, symbols: &symbols };
        if kernel.name == COPY { sized.copy(kernel.nodes[0]) } else { sized.work(&kernel.nodes) }
    }
}

/// `None` for an elementwise node.
fn algorithm(graph: &Graph, id: NodeId) -> Option<(String, Class)> {
    let node = &graph[id];
    let format = || {
        let encoded = graph.encoded(beneath_views(graph, node.inputs[1]));
        encoded.map(|encoded| format!(" of {}", encoded.encoding.format.name)).unwrap_or_default()
    };
    Some(match &node.op {
        Op::MatMul { activations: Activations::Quantized | Activations::Levels, .. } => {
            (format!("integer matmul{}", format()), Class::IntegerProduct)
        }
        Op::MatMul { .. } if node.ty.dtype != DType::F32 => ("plain matmul".into(), Class::Product),
        Op::MatMul { .. } => (format!("matmul{}", format()), Class::Product),
        Op::IntMatMul => ("integer matmul".into(), Class::IntegerProduct),
        Op::Conv(conv) | Op::IntConv(conv, _) => {
            let kind = match conv.algorithm {
                Algorithm::Winograd(tile) => format!("winograd {tile}x{tile}"),
                Algorithm::WinogradLine(tile) => format!("winograd 1x{tile}"),
                Algorithm::Dots => "dots".into(),
                Algorithm::Direct if conv.groups == 1 => "direct".into(),
                Algorithm::Direct if node.ty.shape[1] == conv.groups.into() => "depthwise".into(),
                Algorithm::Direct => "grouped".into(),
            };
            match node.op {
                Op::Conv(_) => (format!("{kind} conv"), Class::Product),
                // It multiplies in floats.
                _ if kind == "depthwise" => ("integer depthwise conv".into(), Class::Product),
                _ => (format!("integer {kind} conv"), Class::IntegerProduct),
            }
        }
        Op::Attention { .. } => ("attention".into(), Class::Product),
        Op::Map(_) | Op::Iota(_) => return None,
        Op::Concat(_) | Op::Pad(_) | Op::Scatter(None) => (node.op.name().into(), Class::Copy),
        op if op.is_view() => (COPY.into(), Class::Copy),
        op => (op.name().replace('_', " "), Class::Other),
    })
}

/// The operand that would be packed ahead of the run, if it were constant.
fn weights(graph: &Graph, id: NodeId) -> Option<NodeId> {
    let node = &graph[id];
    match node.op {
        Op::MatMul { .. } => {
            let mut stack = graph[node.inputs[1]].ty.shape.iter().rev().skip(2);
            stack.all(|len| *len == Dim::ONE).then_some(node.inputs[1])
        }
        Op::Conv(_) => Some(node.inputs[1]),
        Op::IntMatMul | Op::IntConv(..) => Some(node.inputs[2]),
        _ => None,
    }
}

fn subnormal_share(graph: &Graph, weights: NodeId) -> Option<f64> {
    let tensor = graph.constant(weights).filter(|tensor| tensor.dtype() == DType::F32)?;
    let sample = tensor.load_elements(0..tensor.len().min(SAMPLED)).ok()?;
    let elements = sample.elements::<f32>().ok()?;
    Some(elements.iter().filter(|x| x.is_subnormal()).count() as f64 / elements.len().max(1) as f64)
}
