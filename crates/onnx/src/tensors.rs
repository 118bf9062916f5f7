//! Tensors in each of the ways that the format stores them.

use std::fmt;

use pellucid_source::{LimitError, Limits};
use pellucid_tensor::files::{stored_tensor, zeroed_bytes};
use pellucid_tensor::{DType, SharedBytes, Tensor, byte_size};

use crate::error::{invalid, unsupported};
use crate::external::ExternalData;
use crate::four_bit::{is_four_bit, unpack};
use crate::{Error, proto};

/// The dtype with this code, for the value called `name`.
pub(crate) fn dtype(code: i32, name: &str) -> Result<DType, Error> {
    if is_four_bit(code) {
        return Ok(DType::I8);
    }
    DType::from_onnx_code(code.into()).ok_or_else(|| {
        let found = match code {
            8 => "string",
            14 => "complex64",
            15 => "complex128",
            17 => "float8e4m3fn",
            18 => "float8e4m3fnuz",
            19 => "float8e5m2",
            20 => "float8e5m2fnuz",
            23 => "float4e2m1",
            24 => "float8e8m0",
            25 => "uint2",
            26 => "int2",
            27 => "float6e2m3",
            28 => "float6e3m2",
            _ => return unsupported!("{name:?} has the element type number {code}"),
        };
        unsupported!("{name:?} has the element type {found}")
    })
}

fn faulty(name: &str, fault: impl fmt::Display) -> Error {
    invalid!("tensor {name:?}: {fault}")
}

pub(crate) struct TensorReader {
    file: SharedBytes,
    pub external: ExternalData,
    limits: Limits,
    /// The bytes that sparse tensors have grown to.
    densified: usize,
}

impl TensorReader {
    pub fn new(file: SharedBytes, external: ExternalData, limits: &Limits) -> Self {
        Self { file, external, limits: *limits, densified: 0 }
    }

    fn shape(&self, dims: &[i64], name: &str) -> Result<Vec<usize>, Error> {
        LimitError::check("rank", self.limits.rank, dims.len())?;
        let sizes: Result<_, _> = dims.iter().map(|&dim| usize::try_from(dim)).collect();
        sizes.map_err(|_| faulty(name, format_args!("expected sizes from 0, found {dims:?}")))
    }

    pub fn dense(&mut self, tensor: &proto::Tensor) -> Result<Tensor, Error> {
        let name = &tensor.name;
        let (dtype, shape) = (dtype(tensor.data_type, name)?, self.shape(&tensor.dims, name)?);
        if tensor.segment.is_some() {
            return Err(unsupported!("tensor {name:?} is stored in segments"));
        }
        let size = byte_size(dtype, &shape).map_err(|error| faulty(name, error))?;
        let (count, packed) = (size, is_four_bit(tensor.data_type));
        let size = if packed { count.div_ceil(2) } else { size };
        let float_span = tensor.float_span.as_ref().filter(|_| dtype == DType::F32);
        let bytes = match (&tensor.raw_data, tensor.raw_span.as_ref().or(float_span)) {
            _ if tensor.data_location == proto::EXTERNAL => self.external(tensor, size)?,
            (Some(raw), _) if !raw.is_empty() => SharedBytes::new(raw.to_vec()),
            (_, Some(span)) => self.span(span).ok_or_else(|| faulty(name, "an unknown field"))?,
            _ => typed_field(tensor, dtype),
        };
        if packed {
            let bytes =
                stored_tensor(DType::U8, &[size], bytes).map_err(|error| faulty(name, error))?;
            let numbers =
                unpack(bytes, tensor.data_type, count).map_err(|error| faulty(name, error))?;
            return numbers.reshape(&shape).map_err(|error| faulty(name, error));
        }
        stored_tensor(dtype, &shape, bytes).map_err(|error| faulty(name, error))
    }

    fn span(&self, span: &proto::Span) -> Option<SharedBytes> {
        let end = span.start.checked_add(span.len)?;
        self.file.slice(span.start.try_into().ok()?..end.try_into().ok()?)
    }

    fn external(&mut self, tensor: &proto::Tensor, size: usize) -> Result<SharedBytes, Error> {
        let name = &tensor.name;
        let field = |key| {
            let entry = tensor.external_data.iter().find(|entry| entry.key == key);
            entry.map(|entry| String::from_utf8_lossy(&entry.value))
        };
        let number = |key, default| match field(key) {
            None => Ok(default),
            Some(text) => text.parse::<usize>().map_err(|_| {
                faulty(name, format_args!("expected a number as its {key}, found {text:?}"))
            }),
        };
        let location =
            field("location").ok_or_else(|| faulty(name, "external data with no location"))?;
        let offset = number("offset", 0)?;
        // Some writers give a length of 0 for "as the shape says".
        let length = Some(number("length", size)?).filter(|&length| length > 0).unwrap_or(size);
        let file = self.external.open(&location)?;
        offset.checked_add(length).and_then(|end| file.slice(offset..end)).ok_or_else(|| {
            let expected =
                format_args!("expected {length} bytes at offset {offset} of {location:?}");
            faulty(name, format_args!("{expected}, found a file of {} bytes", file.len()))
        })
    }

    pub fn sparse(&mut self, tensor: &proto::SparseTensor) -> Result<Tensor, Error> {
        let Some(values) = &tensor.values else {
            return Err(invalid!("a sparse tensor has no values"));
        };
        let name = &values.name;
        let (values, shape) = (self.dense(values)?, self.shape(&tensor.dims, name)?);
        let dtype = values.dtype();
        let size = byte_size(dtype, &shape).map_err(|error| faulty(name, error))?;
        self.densified = self.densified.saturating_add(size);
        LimitError::check("run_memory", self.limits.run_memory, self.densified)?;

        let indices = match &tensor.indices {
            Some(indices) => self.dense(indices)?,
            None => Tensor::vector(Vec::<i64>::new()),
        };
        // An index is either a position among all elements, or a coordinate for each axis.
        let count = [size / dtype.size()];
        let bounds = match *indices.shape() {
            [rows] if rows == values.len() => &count[..],
            [rows, rank @ (1..)] if rows == values.len() && rank == shape.len() => &shape,
            ref found => {
                let rows = values.len();
                return Err(faulty(name, format_args!("expected {rows} indices, found {found:?}")));
            }
        };
        let indices = indices.elements::<i64>().map_err(|error| faulty(name, error))?;
        let mut bytes = zeroed_bytes(dtype, &shape).map_err(|error| faulty(name, error))?;
        for (index, value) in indices.chunks(bounds.len()).zip(values.bytes().chunks(dtype.size()))
        {
            let position = index.iter().zip(bounds).try_fold(0, |position, (&at, &bound)| {
                Some(position * bound + usize::try_from(at).ok().filter(|&at| at < bound)?)
            });
            let position = position.ok_or_else(|| {
                faulty(name, format_args!("expected an index within {bounds:?}, found {index:?}"))
            })?;
            bytes[position * value.len()..][..value.len()].copy_from_slice(value);
        }
        Tensor::from_bytes(dtype, &shape, bytes).map_err(|error| faulty(name, error))
    }
}

/// The elements of a tensor that lists them as numbers. Narrow types lie in the low bits of wider
/// ones, 16-bit floats as their bit patterns.
fn typed_field(tensor: &proto::Tensor, dtype: DType) -> SharedBytes {
    fn each<T: Copy, U: pellucid_tensor::Element>(field: &[T], narrow: fn(T) -> U) -> SharedBytes {
        SharedBytes::new(field.iter().copied().map(narrow).collect::<Vec<U>>())
    }
    match dtype {
        DType::F32 => SharedBytes::new(tensor.float_data.clone()),
        DType::F64 => SharedBytes::new(tensor.double_data.clone()),
        DType::I32 => SharedBytes::new(tensor.int32_data.clone()),
        DType::I64 => SharedBytes::new(tensor.int64_data.clone()),
        DType::U64 => SharedBytes::new(tensor.uint64_data.clone()),
        DType::U32 => each(&tensor.uint64_data, |value| value as u32),
        DType::Bool => each(&tensor.int32_data, |value| value != 0),
        _ if dtype.size() == 1 => each(&tensor.int32_data, |value| value as u8),
        _ => each(&tensor.int32_data, |value| value as u16),
    }
}
