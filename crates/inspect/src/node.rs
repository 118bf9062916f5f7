//! A source node, as users are shown it.

use pellucid_source::{Handle, Model, ValueId};
use serde::Serialize;

/// One operator of a model's file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Node {
    /// Its position in the file, from 1, by which dumps and errors name it.
    pub handle: Handle,
    /// Its name, which may be empty or repeated.
    pub name: String,
    /// Such as `Conv` or `aten.linear.default`.
    pub op: String,
    /// The path of the PyTorch module that it came from, where the file has that.
    pub module: Option<String>,
    /// The names of the values that it reads; an empty one was left out.
    pub inputs: Vec<String>,
    /// The names of the values that it makes.
    pub outputs: Vec<String>,
}

impl Node {
    #[doc(hidden)]
    pub fn describe(model: &Model, node: &pellucid_source::Node) -> Self {
        let name = |id: &Option<ValueId>| id.map(|id| model[id].name.clone()).unwrap_or_default();
        Self {
            handle: node.handle,
            name: node.name.clone(),
            op: node.op.clone(),
            module: node.module.clone(),
            inputs: node.inputs.iter().map(name).collect(),
            outputs: node.outputs.iter().map(name).collect(),
        }
    }
}
