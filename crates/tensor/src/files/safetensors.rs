//! The safetensors format.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::io::{self, Write};

use safetensors::{Dtype, SafeTensorError, SafeTensors, tensor};

use super::{FormatError, Tensors, stored_tensor};
use crate::{DType, SharedBytes, TensorView};

impl From<SafeTensorError> for FormatError {
    fn from(error: SafeTensorError) -> Self {
        match error {
            SafeTensorError::IoError(error) => error.into(),
            error => Self::unexpected(
                "an intact safetensors file",
                format_args!("a fault: {}", error.to_string().escape_debug()),
            ),
        }
    }
}

fn file_dtype(dtype: DType) -> Dtype {
    match dtype {
        DType::Bool => Dtype::BOOL,
        DType::U8 => Dtype::U8,
        DType::I8 => Dtype::I8,
        DType::U16 => Dtype::U16,
        DType::I16 => Dtype::I16,
        DType::U32 => Dtype::U32,
        DType::I32 => Dtype::I32,
        DType::U64 => Dtype::U64,
        DType::I64 => Dtype::I64,
        DType::F16 => Dtype::F16,
        DType::BF16 => Dtype::BF16,
        DType::F32 => Dtype::F32,
        DType::F64 => Dtype::F64,
    }
}

pub(super) fn read(bytes: &SharedBytes) -> Result<Tensors, FormatError> {
    let read_tensor = |view: &tensor::TensorView<'_>| -> Result<_, FormatError> {
        let dtype = DType::ALL.iter().find(|&&dtype| file_dtype(dtype) == view.dtype());
        let expected = "floats of 16 bits or more, integers or booleans";
        let dtype = *dtype.ok_or_else(|| FormatError::unexpected(expected, view.dtype()))?;
        let data = bytes.slice_ref(view.data()).ok_or(SafeTensorError::MetadataIncompleteBuffer)?;
        Ok(stored_tensor(dtype, view.shape(), data)?)
    };
    let mut views = SafeTensors::deserialize(bytes)?.tensors();
    views.sort_by_cached_key(|(name, view)| (view.data().as_ptr(), name.clone()));
    let tensors = views.into_iter().map(|(name, view)| {
        let tensor = read_tensor(&view).map_err(|error| error.in_member(&name))?;
        Ok((Some(name), tensor))
    });
    tensors.collect()
}

/// The library writes only to a path of its own opening, or to a copy in memory.
pub(super) fn write(
    out: &mut impl Write,
    tensors: &[(&str, TensorView<'_>)],
) -> Result<(), FormatError> {
    // With the widest elements first, all are aligned.
    let mut tensors = tensors.to_vec();
    tensors.sort_by_key(|(name, view)| (Reverse(file_dtype(view.dtype())), *name));
    let (mut taken, mut entries, mut end) = (HashSet::from(["__metadata__"]), Vec::new(), 0);
    for &(name, view) in &tensors {
        if !taken.insert(name) {
            return Err(FormatError::unexpected("distinct names", format_args!("{name:?} again")));
        }
        let (dtype, shape) = (file_dtype(view.dtype()), view.shape().to_vec());
        let data_offsets = (end, end + view.bytes().len());
        entries.push((name.to_owned(), tensor::TensorInfo { dtype, shape, data_offsets }));
        end = data_offsets.1;
    }
    let header = tensor::Metadata::new(None, entries)?;
    let mut header = serde_json::to_vec(&header).map_err(io::Error::from)?;
    header.resize(header.len().next_multiple_of(8), b' ');
    out.write_all(&(header.len() as u64).to_le_bytes())?;
    out.write_all(&header)?;
    Ok(tensors.iter().try_for_each(|(_, view)| out.write_all(view.bytes()))?)
}
