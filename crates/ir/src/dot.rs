//! Drawing a program with Graphviz.

use std::collections::BTreeMap;
use std::fmt::{self, Formatter};

use itertools::Itertools;
use pellucid_source::{Handle, Model};

use crate::{Graph, NodeId, Op, Program};

/// A label names this many of a node's origins.
const ORIGINS_SHOWN: usize = 3;

/// The program in the DOT language, with a cluster for each kernel and each subgraph.
pub fn dot(program: &Program, source: &Model) -> String {
    let sources = source.nodes().into_iter().map(|node| (node.handle, node)).collect();
    let drawing = Drawing { source, sources };
    let body = fmt::from_fn(|f| drawing.graph(f, &program.graph, "n"));
    format!("digraph pellucid {{\n  node [shape=box, fontname=sans];\n{body}}}\n")
}

/// Text for the inside of a quoted DOT string, in which it stays text.
pub fn escape_dot(text: &str) -> String {
    let visible = text.chars().map(|c| if c.is_control() { '\u{fffd}' } else { c });
    visible.collect::<String>().replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;")
}

struct Drawing<'a> {
    source: &'a Model,
    sources: BTreeMap<Handle, &'a pellucid_source::Node>,
}

impl Drawing<'_> {
    /// Each node's name is `prefix` and its index.
    fn graph(&self, f: &mut Formatter<'_>, graph: &Graph, prefix: &str) -> fmt::Result {
        let name = |id: NodeId| format!("{prefix}{}", id.index());
        let mut kernels = BTreeMap::<_, Vec<_>>::new();
        for id in graph.order() {
            let node = &graph[id];
            let style = match node.op {
                Op::Constant(_) => ", shape=plaintext",
                Op::Input(_) => ", style=rounded",
                _ if node.op.is_view() => ", style=dashed",
                _ => "",
            };
            let border = if graph.is_output(id) { ", peripheries=2" } else { "" };
            writeln!(f, "  {} [label=\"{}\"{style}{border}];", name(id), self.label(graph, id))?;
            for &input in &node.inputs {
                writeln!(f, "  {} -> {};", name(input), name(id))?;
            }
            for (index, subgraph) in node.op.subgraphs().iter().enumerate() {
                let prefix = format!("{}_{index}_", name(id));
                writeln!(
                    f,
                    "  subgraph cluster_{prefix} {{ label=\"{} {index}\";",
                    node.op.name()
                )?;
                self.graph(f, subgraph, &prefix)?;
                writeln!(f, "  }}")?;
                for &output in &subgraph.outputs {
                    writeln!(f, "  {prefix}{} -> {} [style=dotted];", output.index(), name(id))?;
                }
            }
            if let Some(kernel) = node.kernel {
                kernels.entry(kernel.0).or_default().push(name(id));
            }
        }
        kernels.iter().try_for_each(|(kernel, members)| {
            let members = members.join("; ");
            writeln!(f, "  subgraph cluster_{prefix}k{kernel} {{ label=\"kernel\"; {members}; }}")
        })
    }

    fn label(&self, graph: &Graph, id: NodeId) -> String {
        let node = &graph[id];
        let mut lines = vec![format!("{} {}", node.op.name(), node.ty)];
        if node.inputs.is_empty() {
            let value = node.values.first().and_then(|id| self.source.values.get(id.0 as usize));
            lines.extend(value.map(|value| value.name.clone()));
        }
        let origins = node.origins.iter().filter_map(|handle| self.sources.get(handle));
        lines.extend(
            origins.take(ORIGINS_SHOWN).map(|n| format!("{} {} {}", n.handle, n.op, n.name)),
        );
        if node.origins.len() > ORIGINS_SHOWN {
            lines.push(format!("and {} more", node.origins.len() - ORIGINS_SHOWN));
        }
        lines.iter().map(|line| escape_dot(line)).join("\\n")
    }
}
