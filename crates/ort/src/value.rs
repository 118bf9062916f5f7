//! Values: tensors, strings, sequences and maps.

use std::fmt;
use std::sync::Arc;

use ort_sys::{ONNXType, OrtMemoryInfo, OrtValue};
use pellucid::{DType, Kind, Tensor, TensorView};

use crate::allocator::Allocator;
use crate::argument::{Count, List, New, Object, Out};
use crate::memory::CPU;
use crate::session::nth;
use crate::status::{Result, Status, invalid};
use crate::strings::Strings;
use crate::tensor::Dense;
use crate::types::{STRING, TensorInfo, TypeInfo, element_type};

/// Clones share their elements.
#[derive(Clone)]
pub enum Value {
    Tensor(Arc<Dense>),
    Strings(Arc<Strings>),
    /// The type of its items, which it has even when it is empty, and the items.
    Sequence(Arc<(TypeInfo, Vec<Value>)>),
    /// The keys and the values, as two vectors.
    Map(Arc<[Value; 2]>),
}

impl Object for Value {
    type C = OrtValue;
}

impl From<Dense> for Value {
    fn from(tensor: Dense) -> Self {
        Self::Tensor(Arc::new(tensor))
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tensor(tensor) => write!(f, "{}{:?}", tensor.dtype, tensor.shape),
            Self::Strings(_) => f.write_str("strings"),
            Self::Sequence(_) => f.write_str("a sequence"),
            Self::Map(_) => f.write_str("a map"),
        }
    }
}

impl Value {
    /// What an output of this kind stands for.
    pub fn of_output(tensor: &Tensor, kind: &Kind) -> Result<Self> {
        match kind {
            Kind::Sequence => {
                let items = tensor.to_sequence()?;
                let items = items.iter().map(|item| Self::copy_of(item.view()));
                Ok(Self::tensors(element_type(tensor.dtype()), items.collect::<Result<_>>()?))
            }
            Kind::Labels(names) => {
                let positions = tensor.to_f64().into_iter();
                let labels = positions.map(|position| nth(names, position as usize).cloned());
                Ok(Self::strings(tensor.shape(), labels.collect::<Result<_>>()?))
            }
            Kind::MapsByNumber(keys) => {
                Self::maps(Self::copy_of(TensorView::new(&[keys.len()], keys)?)?, tensor)
            }
            Kind::MapsByName(keys) => {
                Self::maps(Self::strings(&[keys.len()], keys.clone()), tensor)
            }
            _ => Self::copy_of(tensor.view()),
        }
    }

    fn copy_of(view: TensorView<'_>) -> Result<Self> {
        Ok(Dense::copy_of(view, Allocator::default())?.into())
    }

    fn strings(shape: &[usize], items: Vec<String>) -> Self {
        Self::Strings(Arc::new(Strings { shape: shape.to_vec(), items }))
    }

    fn tensors(element: i32, items: Vec<Self>) -> Self {
        Self::Sequence(Arc::new((TypeInfo::Tensor(TensorInfo::new(element, None)), items)))
    }

    /// One map for each row of `scores`.
    fn maps(keys: Self, scores: &Tensor) -> Result<Self> {
        let ((key, shape), scores) = (keys.element_and_shape()?, scores.elements::<f32>()?);
        let map = |row| {
            let values = Self::copy_of(TensorView::new(shape, row)?)?;
            Ok(Self::Map(Arc::new([keys.clone(), values])))
        };
        let maps = scores.chunks(shape[0].max(1)).map(map).collect::<Result<_>>()?;
        Ok(Self::Sequence(Arc::new((TypeInfo::map(key, element_type(DType::F32)), maps))))
    }

    pub fn as_tensor(&self) -> Result<&Dense> {
        match self {
            Self::Tensor(tensor) => Ok(tensor),
            _ => Err(invalid!("expected a tensor of numbers, found {self}")),
        }
    }

    fn element_and_shape(&self) -> Result<(i32, &[usize])> {
        match self {
            Self::Tensor(tensor) => Ok((element_type(tensor.dtype), &tensor.shape)),
            Self::Strings(strings) => Ok((STRING, &strings.shape)),
            _ => Err(invalid!("expected a tensor, found {self}")),
        }
    }

    fn tensor_info(&self) -> Result<TensorInfo> {
        self.element_and_shape().map(|(element, shape)| TensorInfo::fixed(element, shape))
    }

    fn type_info(&self) -> Result<TypeInfo> {
        Ok(match self {
            Self::Sequence(sequence) => TypeInfo::sequence(sequence.0.clone()),
            Self::Map(map) => {
                TypeInfo::map(map[0].element_and_shape()?.0, map[1].element_and_shape()?.0)
            }
            _ => TypeInfo::Tensor(self.tensor_info()?),
        })
    }

    /// The items of a sequence, or the keys and the values of a map.
    pub fn parts(&self) -> Result<&[Self]> {
        match self {
            Self::Sequence(sequence) => Ok(&sequence.1),
            Self::Map(map) => Ok(&map[..]),
            _ => Err(invalid!("expected a sequence or a map, found {self}")),
        }
    }
}

pub fn CreateValue(
    parts: List<*const OrtValue>,
    count: Count,
    kind: i32,
    out: New<Value>,
) -> Result {
    if kind != ONNXType::ONNX_TYPE_SEQUENCE as i32 {
        return Err(Status::unimplemented("CreateValue for anything but a sequence"));
    }
    let items: Vec<&Value> = parts.each(count)?;
    let first = items.first().ok_or_else(|| invalid!("expected some tensors, found none"))?;
    let dtype = first.as_tensor()?.dtype;
    for item in &items {
        if item.as_tensor()?.dtype != dtype {
            return Err(invalid!("expected only tensors of {dtype}, found {item}"));
        }
    }
    out.set(Value::tensors(element_type(dtype), items.into_iter().cloned().collect()))
}

pub fn GetValueCount(value: &Value, out: Out<usize>) -> Result {
    out.set(value.parts()?.len())
}

/// A tensor is copied, so writing to it leaves the sequence or map alone.
pub fn GetValue(value: &Value, index: i32, allocator: Allocator, out: New<Value>) -> Result {
    let index = usize::try_from(index).map_err(|_| invalid!("expected an index, found {index}"))?;
    out.set(match nth(value.parts()?, index)? {
        Value::Tensor(tensor) => Dense::copy_of(tensor.view()?, allocator)?.into(),
        other => other.clone(),
    })
}

pub fn HasValue(_: &Value, out: Out<i32>) -> Result {
    out.set(1)
}

pub fn IsTensor(value: &Value, out: Out<i32>) -> Result {
    out.set(matches!(value, Value::Tensor(_) | Value::Strings(_)).into())
}

pub fn IsSparseTensor(_: &Value, out: Out<i32>) -> Result {
    out.set(0)
}

pub fn GetValueType(value: &Value, out: Out<ONNXType>) -> Result {
    out.set(value.type_info()?.kind())
}

pub fn GetTypeInfo(value: &Value, out: New<TypeInfo>) -> Result {
    out.set(value.type_info()?)
}

pub fn GetTensorTypeAndShape(value: &Value, out: New<TensorInfo>) -> Result {
    out.set(value.tensor_info()?)
}

pub fn GetTensorElementTypeAndShapeDataReference(
    value: &Value,
    element: Out<i32>,
    sizes: Out<*const i64>,
    rank: Out<usize>,
) -> Result {
    const { assert!(size_of::<usize>() == size_of::<i64>()) };
    let (code, shape) = value.element_and_shape()?;
    element.set(code)?;
    sizes.set(shape.first().map_or(std::ptr::null(), |_| shape.as_ptr().cast()))?;
    rank.set(shape.len())
}

pub fn GetTensorMemoryInfo(value: &Value, out: Out<*const OrtMemoryInfo>) -> Result {
    out.set(if let Value::Tensor(tensor) = value { tensor.memory.as_c() } else { CPU.as_c() })
}
