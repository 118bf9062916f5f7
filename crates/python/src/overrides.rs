//! Weights and sizes that options give in the place of a file's own.
//!
//! As in ONNX Runtime, one set of options may serve several models: each takes the names it has.

use std::collections::HashMap;

use pellucid::{DType, Dim, Graph, Model, Options, Tensor};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::arrays::Feed;
use crate::error::Result;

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

    pub fn compile(self, graph: &Graph, mut options: Options) -> Result<Model> {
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
        // NumPy has no bfloat16 of its own.
        let given = |name: &str, dtype| {
            initializers.get(name).map(|given| match (dtype, given.dtype()) {
                (DType::BF16, DType::F32) => given.cast(dtype),
                _ => given.clone(),
            })
        };
        Ok(Model::new(&graph.with_initializers(given)?, &options)?)
    }
}
