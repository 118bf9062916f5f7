//! The exported program of a record, and the way to it from the edge graph's handles.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use itertools::Itertools;
use pellucid_etdump::manifest::{self, Port};
use pellucid_etdump::{Location, Manifest, StoredTensor};
use serde::Deserialize;
use serde_json::Value as Json;

use super::Origin;

/// The codes of half, float, double and bfloat16 in the export schema.
const FLOATS: [u32; 4] = [6, 7, 8, 13];

#[derive(Deserialize)]
pub struct Exported {
    graph_module: Module,
}

#[derive(Deserialize)]
struct Module {
    graph: Graph,
}

#[derive(Deserialize)]
struct Graph {
    nodes: Vec<Node>,
    outputs: Json,
    tensor_values: HashMap<String, TensorType>,
}

#[derive(Deserialize)]
struct Node {
    name: Option<String>,
    target: String,
    inputs: Vec<Argument>,
    outputs: Json,
    metadata: HashMap<String, String>,
}

#[derive(Deserialize)]
struct Argument {
    arg: Json,
}

#[derive(Clone, Deserialize)]
struct TensorType {
    dtype: u32,
    /// Each is `{"as_int": N}` or an expression.
    sizes: Vec<Json>,
}

/// A node of an earlier graph that another was made from.
#[derive(Deserialize)]
struct Ancestor {
    name: String,
    target: String,
    graph_id: Option<u64>,
    #[serde(default)]
    from_node: Vec<Ancestor>,
}

/// The tensors that an argument names, in order, but for those of subgraphs.
fn tensors(argument: &Json) -> Vec<&str> {
    match argument {
        Json::Array(items) => items.iter().flat_map(tensors).collect(),
        Json::Object(fields) => match fields.get("name").and_then(Json::as_str) {
            _ if fields.contains_key("graph") => Vec::new(),
            Some(name) => vec![name],
            None => fields.values().flat_map(tensors).collect(),
        },
        _ => Vec::new(),
    }
}

impl Node {
    fn name(&self) -> &str {
        self.name.as_deref().or(tensors(&self.outputs).first().copied()).unwrap_or_default()
    }

    /// Such as `aten.addmm.default`.
    fn op(&self) -> &str {
        self.target.rsplit_once("ops.").map_or(&self.target, |(_, op)| op)
    }

    /// The nodes that it was made from, the latest graph's first.
    fn ancestors(&self) -> Vec<Ancestor> {
        let text = self.metadata.get("from_node");
        let mut all: Vec<Ancestor> =
            text.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
        let mut next = 0;
        while let Some(ancestor) = all.get_mut(next) {
            let earlier = std::mem::take(&mut ancestor.from_node);
            all.extend(earlier);
            next += 1;
        }
        all
    }
}

/// Makes a manifest of nodes whose values go by name.
#[derive(Default)]
struct Builder {
    manifest: Manifest,
    ids: HashMap<String, u32>,
    types: HashMap<u32, TensorType>,
}

impl Builder {
    fn value(&mut self, name: &str) -> u32 {
        *self.ids.entry(name.to_owned()).or_insert_with(|| {
            let (id, location) = (self.manifest.values.len() as u32, Location::Exact);
            self.manifest.values.push(manifest::Value {
                id,
                name: name.to_owned(),
                handle: None,
                location,
            });
            id
        })
    }

    /// Adds a node that does the work of `parts`, and outputs what the last of them does.
    fn node(&mut self, name: &str, op: &str, parts: &[&Node], graph: &Graph) {
        let (handle, last) = (self.manifest.nodes.len() as u32 + 1, parts[parts.len() - 1]);
        let own: HashSet<_> = parts.iter().flat_map(|part| tensors(&part.outputs)).collect();
        let read = parts.iter().flat_map(|part| &part.inputs).flat_map(|input| tensors(&input.arg));
        let inputs = read.filter(|name| !own.contains(name)).map(|name| self.value(name)).collect();
        let outputs = tensors(&last.outputs).into_iter().map(|name| {
            let id = self.value(name);
            self.manifest.values[id as usize].handle = Some(handle);
            self.types.extend(graph.tensor_values.get(name).map(|ty| (id, ty.clone())));
            id
        });
        let outputs = outputs.collect();
        let innermost =
            last.metadata.get("nn_module_stack").and_then(|stack| stack.rsplit(';').next());
        let module =
            innermost.and_then(|entry| entry.split(',').nth(1)).filter(|path| !path.is_empty());
        self.manifest.nodes.push(manifest::Node {
            handle,
            name: name.to_owned(),
            op: op.to_owned(),
            module: module.map(str::to_owned),
            stack_trace: last.metadata.get("stack_trace").cloned(),
            inputs,
            outputs,
        });
    }

    /// Puts together again the exported nodes that the edge graph's were made from, for a record
    /// that lacks them. Each one's first output gets its name, as in an exported program.
    fn recover(&mut self, edge: &Graph) {
        let exported = |node: &Node| {
            let is_operator = |ancestor: &Ancestor| {
                !ancestor.target.starts_with('<') && ancestor.target.contains('.')
            };
            let oldest = node.ancestors().into_iter().rfind(is_operator);
            oldest.map_or((node.name().to_owned(), node.op().to_owned()), |old| {
                (old.name, old.target)
            })
        };
        let grouped = edge.nodes.iter().enumerate().into_group_map_by(|(_, node)| exported(node));
        for ((name, op), parts) in
            grouped.into_iter().sorted_by_key(|(_, parts)| parts[parts.len() - 1].0)
        {
            self.node(&name, &op, &parts.into_iter().map(|part| part.1).collect_vec(), edge);
            if let Some(&first) = self.manifest.nodes.last().and_then(|node| node.outputs.first()) {
                self.manifest.values[first as usize].name = name;
            }
        }
    }
}

pub struct Program {
    /// Its handles are the nodes' positions from 1, as when pellucid loads the `.pt2` file.
    pub manifest: Arc<Manifest>,
    types: HashMap<u32, TensorType>,
    /// For each handle of the edge graph, its nodes' operators and the handles of their origins.
    edge: HashMap<i64, Vec<(String, Option<u32>)>>,
}

impl Program {
    /// `graph_id` is that of the exported program among the ancestors of the edge graph's nodes.
    pub fn new(
        method: &str,
        exported: Option<&Exported>,
        graph_id: Option<u64>,
        edge: &Exported,
    ) -> Self {
        let (mut builder, edge) = (Builder::default(), &edge.graph_module.graph);
        let exported = exported.map(|exported| &exported.graph_module.graph);
        match exported {
            Some(graph) => graph
                .nodes
                .iter()
                .for_each(|node| builder.node(node.name(), node.op(), &[node], graph)),
            None => builder.recover(edge),
        }
        for name in tensors(&exported.unwrap_or(edge).outputs) {
            let value = builder.value(name);
            let name = builder.manifest.values[value as usize].name.clone();
            builder.manifest.outputs.push(Port { name, value });
        }
        let Builder { mut manifest, types, .. } = builder;
        manifest.model = method.to_owned();

        let by_name: HashMap<_, _> =
            manifest.nodes.iter().map(|node| (&*node.name, node)).collect();
        let origin = |node: &Node| {
            let ancestors = node.ancestors();
            let in_that_graph =
                ancestors.iter().filter(|old| exported.is_some() && old.graph_id == graph_id);
            // A name alone may be that of another node in another graph.
            let alike = ancestors
                .iter()
                .rev()
                .filter(|old| by_name.get(&*old.name).is_some_and(|n| n.op == old.target));
            let mut names = in_that_graph.chain(alike).map(|old| &*old.name).chain([node.name()]);
            names.find_map(|name| Some(by_name.get(name)?.handle))
        };
        let handle = |node: &Node| node.metadata.get("debug_handle")?.parse().ok();
        let edge = edge
            .nodes
            .iter()
            .filter_map(|node| Some((handle(node)?, (node.op().to_owned(), origin(node)))));
        Self { edge: edge.into_group_map(), manifest: Arc::new(manifest), types }
    }

    pub fn origin(&self, edge_handles: impl IntoIterator<Item = i64>) -> Origin {
        let nodes =
            edge_handles.into_iter().unique().filter_map(|handle| self.edge.get(&handle)).flatten();
        let (edge_ops, handles): (_, Vec<_>) = nodes.cloned().unzip();
        Origin { handles: handles.into_iter().flatten().sorted().dedup().collect(), edge_ops }
    }

    /// Whether a tensor can be this value: exactly, or else but for a view that the runtime spared
    /// itself.
    pub fn fits(&self, value: u32, tensor: &StoredTensor, exactly: bool) -> bool {
        let Some(TensorType { dtype, sizes }) = self.types.get(&value) else { return false };
        let sizes =
            sizes.iter().map(|size| size.get("as_int").and_then(Json::as_u64)).collect_vec();
        let found = || tensor.shape.iter().map(|&size| size as u64);
        let same_shape = sizes.len() == tensor.shape.len()
            && sizes.iter().zip(found()).all(|(size, found)| size.is_none_or(|size| size == found));
        let len = sizes.iter().try_fold(1u64, |len, size| len.checked_mul((*size)?));
        FLOATS.contains(dtype) == tensor.dtype.is_float()
            && (same_shape || !exactly && len.is_none_or(|len| len == found().product::<u64>()))
    }
}
