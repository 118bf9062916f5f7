//! Where in the user's program a node came from, as PyTorch's exporters record it.

use crate::proto;

/// A Python list: the paths of the enclosing modules, then the node's own name.
const SCOPES: &str = "pkg.torch.onnx.name_scopes";
const STACK_TRACE: &str = "pkg.torch.onnx.stack_trace";

fn property(node: &proto::Node, key: &str) -> Option<String> {
    let entry = node.metadata_props.iter().find(|entry| entry.key == key)?;
    Some(String::from_utf8_lossy(&entry.value).into_owned())
}

pub(crate) fn stack_trace(node: &proto::Node) -> Option<String> {
    property(node, STACK_TRACE).filter(|trace| !trace.is_empty())
}

pub(crate) fn module(node: &proto::Node) -> Option<String> {
    let module = match property(node, SCOPES) {
        Some(scopes) => scopes.trim_start_matches("['").rsplit("', '").nth(1)?.to_owned(),
        None => module_in_name(&node.name)?,
    };
    (!module.is_empty()).then_some(module)
}

/// The TorchScript exporter writes names such as `/encoder/layer.0/attention/MatMul`. It repeats a
/// container's name in those of its items: `/layer1/layer1.0/conv1/Conv`.
fn module_in_name(name: &str) -> Option<String> {
    let mut parts: Vec<&str> = Vec::new();
    for part in name.strip_prefix('/')?.rsplit_once('/')?.0.split('/') {
        parts.pop_if(|last| part.strip_prefix(*last).is_some_and(|rest| rest.starts_with('.')));
        parts.push(part);
    }
    Some(parts.join("."))
}

/// The properties from which [`module`] and [`stack_trace`] read those of `node` back.
pub(crate) fn properties(node: &pellucid_source::Node) -> Vec<proto::Entry> {
    let scopes = node.module.as_ref().map(|module| format!("['', '{module}', '{}']", node.name));
    let entries = [(SCOPES, scopes), (STACK_TRACE, node.stack_trace.clone())].into_iter();
    let entry = |(key, value): (&str, Option<String>)| {
        Some(proto::Entry { key: key.to_owned(), value: value?.into() })
    };
    entries.filter_map(entry).collect()
}
