//! Printing graphs. Nodes are numbered in the order in which they run.

use std::fmt::{self, Display, Formatter};

use itertools::Itertools;
use pellucid_tensor::{Dim, Element, Tensor, with_element};

use crate::{
    Activations, Algorithm, Graph, Levels, Location, Node, NodeId, Op, Program, Span, Window,
};

/// A constant with more elements than this prints as its first `PREFIX`.
const WHOLE: usize = 16;
const PREFIX: usize = 4;

impl Display for Program {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.graph.fmt(f)?;
        for (value, location) in &self.locations {
            match location {
                Location::Exact => {}
                Location::Recomputed { pass } => {
                    writeln!(f, "# value {} is recomputed, since {pass}", value.0)?;
                }
                Location::Gone { pass, reason } => {
                    writeln!(f, "# value {} is gone, since {pass}: {reason}", value.0)?;
                }
            }
        }
        Ok(())
    }
}

impl Display for Graph {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write_graph(f, self, "")
    }
}

fn write_graph(f: &mut Formatter<'_>, graph: &Graph, indent: &str) -> fmt::Result {
    let order = graph.order();
    let mut numbers = vec![0; graph.id_bound()];
    order.iter().enumerate().for_each(|(number, id)| numbers[id.index()] = number);
    let names =
        |ids: &[NodeId]| ids.iter().map(|id| format!("%{}", numbers[id.index()])).join(", ");
    for &id in &order {
        let node = &graph[id];
        write!(f, "{indent}{}", names(&[id]))?;
        if node.op.results().is_none() {
            write!(f, ": {}", node.ty)?;
        }
        write!(f, " = {}", node.op.name())?;
        if !node.inputs.is_empty() {
            write!(f, "({})", names(&node.inputs))?;
        }
        write_parameters(f, &node.op)?;
        for subgraph in node.op.subgraphs() {
            writeln!(f, " {{")?;
            write_graph(f, subgraph, &format!("{indent}  "))?;
            write!(f, "{indent}}}")?;
        }
        write_annotations(f, node)?;
        writeln!(f)?;
    }
    writeln!(f, "{indent}return {}", names(&graph.outputs))?;
    let mut checks = graph.checks.iter().map(|(check, _)| check).unique();
    checks.try_for_each(|check| writeln!(f, "{indent}# {check}"))
}

fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    format!("[{}]", items.into_iter().format(", "))
}

fn flag(name: &str, set: bool) -> String {
    if set { format!(" {name}") } else { String::new() }
}

fn window(window: &Window) -> String {
    format!("({}, {}, {})", window.size, window.stride, window.dilation)
}

fn pads(pads: &[(Dim, Dim)]) -> String {
    list(pads.iter().map(|(before, after)| format!("({before}, {after})")))
}

fn levels(Levels { dtype, zero, range }: Levels) -> String {
    format!(" levels {dtype} zero {zero} range {range:?}")
}

fn span(Span { start, step, len }: &Span) -> String {
    if *step == Dim::ONE { format!("{start}:{len}") } else { format!("{start}:{len}:{step}") }
}

fn write_parameters(f: &mut Formatter<'_>, op: &Op) -> fmt::Result {
    match op {
        Op::Input(_) | Op::Quantize | Op::IntMatMul | Op::Scatter(None) => Ok(()),
        Op::Constant(tensor) => write_elements(f, tensor),
        Op::Dims(_, dims) | Op::Reshape(dims) | Op::Expand(dims) => write!(f, " {}", list(dims)),
        Op::Decode(encoding) => {
            write!(f, " {:?} {}", encoding.format.name, list(&encoding.parameters))
        }
        Op::Update(update) => write_parameters(f, &update.copying()),
        Op::Splice { axis, length } => write!(f, " {axis} to {length}"),
        Op::Lookup { image } => f.write_str(if *image { " image" } else { "" }),
        Op::Iota(len) => write!(f, " {len}"),
        Op::Map(func) => func.target().map_or(Ok(()), |dtype| write!(f, " {dtype}")),
        Op::Transpose(permutation) => write!(f, " {}", list(permutation)),
        Op::Slice(spans) => write!(f, " {}", list(spans.iter().map(span))),
        Op::Windows { axis, window: sliding, count } => {
            write!(f, " {axis} {} count {count}", window(sliding))
        }
        Op::Concat(index) | Op::Gather(index) | Op::Softmax(index) | Op::Result(index) => {
            write!(f, " {index}")
        }
        Op::Pad(amounts) => write!(f, " {}", pads(amounts)),
        Op::Scatter(Some(reduction)) => write!(f, " with {}", reduction.name()),
        Op::Reduce(reduction, axes) => write!(f, " {} {}", reduction.name(), list(axes)),
        Op::Mean(axes) => write!(f, " {}", list(axes)),
        Op::Normalize { axes, center, epsilon } => {
            write!(f, " {} epsilon {epsilon:?}{}", list(axes), flag("center", *center))
        }
        Op::MatMul { narrow, activations } => {
            f.write_str(&flag("narrow", *narrow))?;
            f.write_str(match activations {
                Activations::Exact => "",
                Activations::MayQuantize => " may_quantize",
                Activations::Quantized => " quantized",
                Activations::Levels => " levels",
            })
        }
        Op::Conv(conv) => {
            write!(f, " {} pads {}", list(conv.windows.iter().map(window)), pads(&conv.pads))?;
            if conv.groups != 1 {
                write!(f, " groups {}", conv.groups)?;
            }
            match conv.algorithm {
                Algorithm::Direct => {}
                Algorithm::Winograd(tile) => write!(f, " winograd {tile}")?,
                Algorithm::WinogradLine(tile) => write!(f, " line {tile}")?,
                Algorithm::Dots => f.write_str(" dots")?,
            }
            f.write_str(&flag("narrow", conv.narrow))
        }
        Op::IntConv(conv, scaled) => {
            write_parameters(f, &Op::Conv(conv.clone()))?;
            scaled.map_or(Ok(()), |scaled| f.write_str(&levels(scaled)))
        }
        Op::IntAdd { factors, levels: scaled } => write!(f, " {factors:?}{}", levels(*scaled)),
        Op::Pool(pool) => {
            write!(f, " {} {}", pool.reduction.name(), list(pool.windows.iter().map(window)))?;
            write!(f, " pads {} counts {}", list(&pool.pads), list(&pool.counts))
        }
        Op::Attention { scale, softcap, zero_nan, zero_masked } => {
            write!(f, " scale {scale:?}")?;
            softcap.map_or(Ok(()), |cap| write!(f, " softcap {cap:?}"))?;
            write!(f, "{}{}", flag("zero_nan", *zero_nan), flag("zero_masked", *zero_masked))
        }
        Op::Descend { depth } => write!(f, " depth {depth}"),
        Op::Measure(symbol) => write!(f, " {symbol}"),
        Op::Host(host) => write!(f, " {:?} {}", host.node.op, list(&host.results)),
        Op::If(branch) => write!(f, " {}", list(&branch.results)),
        Op::Loop(repeat) => write!(f, " {} carried {}", list(&repeat.results), repeat.carried),
    }
}

fn write_elements(f: &mut Formatter<'_>, tensor: &Tensor) -> fmt::Result {
    let whole = f.alternate() || tensor.len() <= WHOLE;
    let shown = if whole { tensor.len() } else { PREFIX };
    let Ok(shown) = tensor.load_elements(0..shown) else { return f.write_str(" [...]") };
    with_element!(tensor.dtype(), T => {
        let elements = shown.bytes().chunks_exact(size_of::<T>()).map(T::read);
        write!(f, " [{:?}{}]", elements.format(", "), if whole { "" } else { ", ..." })
    })
}

fn write_annotations(f: &mut Formatter<'_>, node: &Node) -> fmt::Result {
    node.handle.map_or(Ok(()), |handle| write!(f, " @{handle}"))?;
    if node.origins != node.handle.as_slice() {
        write!(f, " origins {}", list(&node.origins))?;
    }
    if !node.values.is_empty() {
        write!(f, " values {}", list(node.values.iter().map(|value| value.0)))?;
    }
    node.kernel.map_or(Ok(()), |kernel| write!(f, " kernel {}", kernel.0))?;
    node.layout.as_ref().map_or(Ok(()), |layout| write!(f, " layout {}", list(layout)))?;
    let flags = [("pinned", node.pinned), ("flushes", node.flushes), ("in_concat", node.in_concat)];
    flags.into_iter().try_for_each(|(name, set)| f.write_str(&flag(name, set)))
}
