//! Changing a copy of a model, for an experiment on it.

use std::collections::HashMap;
use std::sync::Arc;

use pellucid_source::{Attribute, Declared, Graph, Model, Node, Port, ValueId};
use pellucid_tensor::{Dim, Tensor};

use crate::Case;

fn subgraphs(node: &mut Node) -> impl Iterator<Item = &mut Graph> {
    node.attributes.0.values_mut().filter_map(|attribute| match attribute {
        Attribute::Graph(graph) => Some(graph),
        _ => None,
    })
}

/// Calls `visit` on a node, then on every node nested in it.
pub fn walk(node: &mut Node, visit: &mut dyn FnMut(&mut Node)) {
    visit(node);
    subgraphs(node).flat_map(|graph| &mut graph.nodes).for_each(|node| walk(node, visit));
    node.expansion.iter_mut().flatten().for_each(|node| walk(node, visit));
}

/// Changes each value that a node reads, itself or in nested nodes.
pub fn map_reads(node: &mut Node, map: &mut dyn FnMut(ValueId) -> ValueId) {
    walk(node, &mut |node| {
        node.inputs.iter_mut().flatten().for_each(|id| *id = map(*id));
        let results = subgraphs(node).flat_map(|graph| &mut graph.outputs);
        results.for_each(|port| port.value = map(port.value));
    });
}

/// Changes each value that a node defines, itself or in nested nodes.
pub fn map_definitions(node: &mut Node, map: &mut dyn FnMut(ValueId) -> ValueId) {
    walk(node, &mut |node| {
        node.outputs.iter_mut().flatten().for_each(|id| *id = map(*id));
        let arguments = subgraphs(node).flat_map(|graph| &mut graph.inputs);
        arguments.for_each(|port| port.value = map(port.value));
    });
}

/// An input or output that has just this tensor's type.
pub fn port(name: String, value: ValueId, tensor: &Tensor) -> Port {
    let shape = tensor.shape().iter().map(|&size| Dim::from(size)).collect();
    let declared = Declared { dtype: Some(tensor.dtype()), shape: Some(shape) };
    Port { name, value, declared, default: None }
}

/// The case in which whatever reads one of these values reads a new input with that tensor.
pub fn pinned(case: &Case, pins: Vec<(ValueId, Tensor)>) -> Case {
    let (mut model, mut inputs) = (Model::clone(&case.model), case.inputs.clone());
    let mut replacements = HashMap::new();
    for (id, tensor) in pins {
        let name = format!("pinned {}", model[id].name);
        let input = model.add_value(&name, None);
        model.graph.inputs.push(port(name, input, &tensor));
        inputs.push(Some(tensor));
        replacements.insert(id, input);
    }
    let mut replace = |id| replacements.get(&id).copied().unwrap_or(id);
    model.graph.nodes.iter_mut().for_each(|node| map_reads(node, &mut replace));
    Case { model: Arc::new(model), inputs, ..case.clone() }
}
