//! NumPy arrays as tensors, and back.

use std::cell::LazyCell;
use std::collections::HashMap;

use numpy::{PyArrayDescr, PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use pellucid::{AsTensor, DType, Error, Inputs, Kind, Port, Tensor, TensorView};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyDict;

use crate::error::{Exception, Result};
use crate::{kinds, released};

pub type Array<'py> = Bound<'py, PyUntypedArray>;

/// NumPy's letter for the kind of a dtype. It has no bfloat16.
fn kind(dtype: DType) -> Option<u8> {
    match dtype {
        DType::BF16 => None,
        DType::Bool => Some(b'b'),
        _ if dtype.is_float() => Some(b'f'),
        _ if dtype.is_signed_integer() => Some(b'i'),
        _ => Some(b'u'),
    }
}

fn dtypes(py: Python<'_>) -> PyResult<&'static [(DType, Py<PyArrayDescr>)]> {
    static DTYPES: PyOnceLock<Vec<(DType, Py<PyArrayDescr>)>> = PyOnceLock::new();
    let describe = |&dtype: &DType| {
        let code = format!("{}{}", kind(dtype)? as char, dtype.size());
        Some(PyArrayDescr::new(py, code).map(|descriptor| (dtype, descriptor.unbind())))
    };
    Ok(DTYPES.get_or_try_init(py, || DType::ALL.iter().filter_map(describe).collect())?)
}

/// The descriptor of the arrays that hold this dtype: float32 for bfloat16.
fn descriptor(py: Python<'_>, dtype: DType) -> PyResult<Option<&'static Py<PyArrayDescr>>> {
    let dtype = if dtype == DType::BF16 { DType::F32 } else { dtype };
    Ok(dtypes(py)?.iter().find(|(own, _)| *own == dtype).map(|(_, descriptor)| descriptor))
}

/// The dtype of an array whose elements can be read where they lie.
fn readable(array: &Array<'_>) -> Option<DType> {
    let own = array.dtype();
    let is = |&dtype: &DType| (kind(dtype), dtype.size()) == (Some(own.kind()), own.itemsize());
    let plain = array.is_c_contiguous() && own.is_native_byteorder() != Some(false);
    DType::ALL.iter().copied().find(is).filter(|_| plain)
}

#[allow(unsafe_code)]
fn data(array: &Array<'_>) -> *mut u8 {
    // SAFETY: the pointer is to the array object, which `array` keeps alive.
    unsafe { (*array.as_array_ptr()).fields.data.cast() }
}

struct Fed<'py> {
    name: String,
    array: Array<'py>,
    dtype: DType,
    /// A copy, since another thread may give the array a new shape during a run.
    shape: Vec<usize>,
    /// For a bfloat16 input, which is fed as float32.
    narrowed: Option<Tensor>,
}

impl<'py> Fed<'py> {
    fn new(name: String, value: Bound<'py, PyAny>, wanted: Option<DType>) -> Result<Self> {
        static CONVERT: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
        let py = value.py();
        let array = match value.cast::<PyUntypedArray>() {
            Ok(array) if readable(array).is_some() => array.clone(),
            _ => {
                let wanted = wanted.map(|dtype| descriptor(py, dtype)).transpose()?.flatten();
                let convert = CONVERT.import(py, "pellucid._arrays", "convert")?;
                convert.call1((&name, value, wanted))?.cast_into().map_err(PyErr::from)?
            }
        };
        let Some(dtype) = readable(&array) else {
            let found = array.dtype();
            let message = format!("input {name:?}: expected real numbers, found the dtype {found}");
            return Err(Exception::argument(message));
        };
        let mut fed = Self { name, dtype, shape: array.shape().to_vec(), array, narrowed: None };
        if (wanted, dtype) == (Some(DType::BF16), DType::F32) {
            fed.narrowed = Some(fed.view()?.to_tensor().cast(DType::BF16));
        }
        Ok(fed)
    }

    #[allow(unsafe_code)]
    fn view(&self) -> Result<TensorView<'_>> {
        if let Some(tensor) = &self.narrowed {
            return Ok(tensor.view());
        }
        let bytes = match self.shape.iter().product::<usize>() * self.dtype.size() {
            0 => &[],
            // SAFETY: a contiguous array has this many bytes, and NumPy neither frees nor moves
            // them while `self` refers to it. The caller is told not to write to them in a run.
            length => unsafe { std::slice::from_raw_parts(data(&self.array), length) },
        };
        Ok(TensorView::from_bytes(self.dtype, &self.shape, bytes).map_err(Error::from)?)
    }
}

/// What is fed to an input, as a tensor of its own.
pub fn copy_of(name: &str, value: Bound<'_, PyAny>, wanted: Option<DType>) -> Result<Tensor> {
    Ok(Fed::new(name.to_owned(), value, wanted)?.view()?.to_tensor())
}

/// Arrays by name, which are copied only if they are not row-major arrays already.
pub struct Feed<'py>(Python<'py>, Vec<Fed<'py>>);

impl<'py> Feed<'py> {
    /// Lists and numbers take the dtype of their port.
    pub fn new(arrays: &Bound<'py, PyDict>, ports: &[Port]) -> Result<Self> {
        let by_name: LazyCell<HashMap<_, _>, _> =
            LazyCell::new(|| ports.iter().map(|port| (&port.name, port)).collect());
        let fed = |(position, (name, value)): (usize, (Bound<'py, PyAny>, _))| {
            let name: String = name.extract()?;
            // The port in the same position is nearly always the one.
            let port = ports.get(position).filter(|port| port.name == name);
            let port = port.or_else(|| by_name.get(&name).copied());
            let wanted = port.and_then(|port| port.dtype);
            let is_sequence = port.is_some_and(|port| port.kind == Kind::Sequence);
            let value = if is_sequence { kinds::pack(&name, &value, wanted)? } else { value };
            Fed::new(name, value, wanted)
        };
        Ok(Self(arrays.py(), arrays.iter().enumerate().map(fed).collect::<Result<_>>()?))
    }

    pub fn to_tensors(&self) -> Result<Vec<(String, Tensor)>> {
        self.1.iter().map(|fed| Ok((fed.name.clone(), fed.view()?.to_tensor()))).collect()
    }

    /// Does `work` on them without the GIL.
    pub fn lend<T: Send>(&self, work: impl FnOnce(&Inputs<'_>) -> Result<T> + Send) -> Result<T> {
        let views = self.1.iter().map(|fed| Ok((fed.name.as_str(), fed.view()?)));
        let views = views.collect::<Result<Vec<_>>>()?;
        released(self.0, || {
            work(&Vec::from_iter(views.iter().map(|(name, view)| (*name, view as &dyn AsTensor))))
        })
    }
}

/// A copy that the caller may write to, which the engine's tensors do not allow.
#[allow(unsafe_code)]
pub fn to_array<'py>(py: Python<'py>, tensor: &Tensor) -> PyResult<Array<'py>> {
    static EMPTY: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    if tensor.dtype() == DType::BF16 {
        return to_array(py, &tensor.cast(DType::F32));
    }
    let arguments = (tensor.shape(), descriptor(py, tensor.dtype())?);
    let array: Array = EMPTY.import(py, "numpy", "empty")?.call1(arguments)?.cast_into()?;
    let bytes = tensor.bytes();
    // SAFETY: the array is new and contiguous, and has the tensor's dtype and shape.
    unsafe { data(&array).copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
    Ok(array)
}
