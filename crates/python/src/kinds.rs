//! Inputs and outputs that are not plain tensors, as the Python objects that ONNX Runtime uses.

use pellucid::{DType, Error, Kind, Tensor};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::IntoPyDict;

use crate::arrays::{copy_of, to_array};
use crate::error::{Exception, Result};

/// A list of arrays, as the one array that stands for a sequence.
pub fn pack<'py>(
    name: &str,
    list: &Bound<'py, PyAny>,
    wanted: Option<DType>,
) -> Result<Bound<'py, PyAny>> {
    let refuse = |problem: String| Exception::argument(format!("input {name:?}: {problem}"));
    let items: Vec<Bound<PyAny>> = list
        .extract()
        .map_err(|_| refuse(format!("expected a list of arrays, found {}", list.get_type())))?;
    let items = items.into_iter().map(|item| copy_of(name, item, wanted));
    let items = items.collect::<Result<Vec<_>>>()?;
    let dtype = wanted.or(items.first().map(Tensor::dtype)).unwrap_or(DType::F32);
    let packed = Tensor::from_sequence(dtype, &items).map_err(|error| refuse(error.to_string()))?;
    Ok(to_array(list.py(), &packed)?.into_any())
}

/// An array, a list of arrays, an array of strings, or a list of dictionaries.
pub fn to_object<'py>(py: Python<'py>, tensor: &Tensor, kind: &Kind) -> Result<Bound<'py, PyAny>> {
    Ok(match kind {
        Kind::Sequence => {
            let items = tensor.to_sequence().map_err(Error::from)?;
            let arrays = items.iter().map(|item| to_array(py, item));
            arrays.collect::<PyResult<Vec<_>>>()?.into_bound_py_any(py)?
        }
        Kind::Labels(names) => {
            let names = py.import("numpy")?.call_method1("array", (names, "object"))?;
            names.get_item(to_array(py, tensor)?)?
        }
        Kind::MapsByNumber(keys) => maps(py, keys.clone(), tensor)?,
        Kind::MapsByName(keys) => maps(py, keys.clone(), tensor)?,
        _ => to_array(py, tensor)?.into_any(),
    })
}

fn maps<'py>(
    py: Python<'py>,
    keys: impl IntoPyObjectExt<'py>,
    rows: &Tensor,
) -> PyResult<Bound<'py, PyAny>> {
    let keys: Vec<Bound<PyAny>> = keys.into_bound_py_any(py)?.extract()?;
    let scores = rows.to_f64();
    let maps =
        scores.chunks(keys.len()).map(|row| keys.iter().zip(row.iter().copied()).into_py_dict(py));
    maps.collect::<PyResult<Vec<_>>>()?.into_bound_py_any(py)
}
