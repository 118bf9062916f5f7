//! Weights and sizes that options give in the place of a file's own.
//!
//! As in ONNX Runtime, one set of options may serve several models: each takes the names it has.

use std::collections::HashMap;

use pellucid::{DType, Dim, Graph, Limits, Model, Options, Tensor};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::arrays::Feed;
use crate::error::{Exception, Result};

#[derive(FromPyObject)]
pub struct Overrides(
    #[pyo3(from_py_with = tensors)] HashMap<String, Tensor>,
    HashMap<String, usize>,
);

fn tensors(arrays: &Bound<'_, PyAny>) -> PyResult<HashMap<String, Tensor>> {
    Ok(Feed::new(arrays.cast::<PyDict>()?, &[])?.to_tensors()?.into_iter().collect())
}

impl Overrides {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty() && self.1.is_empty()
    }

    pub fn compile(self, graph: &Graph, limits: &Limits, mut options: Options) -> Result<Model> {
        let Self(initializers, mut sizes) = self;
        for dim in graph.inputs().iter().flat_map(|port| port.shape.iter().flatten()) {
            if let Dim::Named(name) = dim
                && let Some(size) = sizes.remove(name)
            {
                options = options.dim(name, size);
            }
        }
        if initializers.is_empty() {
            return Ok(Model::new(graph, &options)?);
        }
        let mut source = pellucid_source::Model::clone(graph.source());
        let constants = source.values.iter_mut().map(|value| (&value.name, &mut value.constant));
        let defaults = source.graph.inputs.iter_mut().map(|port| (&port.name, &mut port.default));
        for (name, held) in constants.chain(defaults) {
            if let (Some(held), Some(given)) = (held, initializers.get(name)) {
                *held = replacement(name, held, given)?;
            }
        }
        Ok(Model::new(&Graph::from_source(source, limits), &options)?)
    }
}

fn replacement(name: &str, held: &Tensor, given: &Tensor) -> Result<Tensor> {
    let given = match (held.dtype(), given.dtype()) {
        (DType::BF16, DType::F32) => given.cast(DType::BF16),
        _ => given.clone(),
    };
    let [expected, found] = [held, &given].map(|t| format!("{}{:?}", t.dtype().name(), t.shape()));
    if expected != found {
        let message = format!("initializer {name:?}: expected {expected}, found {found}");
        return Err(Exception::argument(message));
    }
    Ok(given)
}
