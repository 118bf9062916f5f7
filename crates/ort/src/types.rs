//! The types of inputs, outputs and values.

use std::ffi::{CStr, CString, c_char};
use std::ptr;

use ort_sys::{ONNXTensorElementDataType as ElementType, ONNXType, OrtMapTypeInfo};
use ort_sys::{OrtOptionalTypeInfo, OrtSequenceTypeInfo, OrtTensorTypeAndShapeInfo, OrtTypeInfo};
use pellucid::{DType, Dim, Kind, Port};

use crate::argument::{Count, List, New, Object, Out, Room, c_string};
use crate::status::{Result, invalid};

pub const STRING: i32 = ElementType::ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING as i32;

pub fn element_type(dtype: DType) -> i32 {
    dtype.onnx_code() as i32
}

#[derive(Clone)]
pub enum TypeInfo {
    Tensor(TensorInfo),
    Sequence(SequenceInfo),
    Map(MapInfo),
}

#[derive(Clone, Default)]
pub struct TensorInfo {
    element: i32,
    has_shape: bool,
    /// -1 where a size is not fixed.
    sizes: Vec<i64>,
    /// One for each size, and empty where it has no name.
    names: Vec<CString>,
}

#[derive(Clone)]
pub struct SequenceInfo(Box<TypeInfo>);

#[derive(Clone)]
pub struct MapInfo {
    key: i32,
    value: i32,
}

impl Object for TypeInfo {
    type C = OrtTypeInfo;
}

impl Object for TensorInfo {
    type C = OrtTensorTypeAndShapeInfo;
}

impl Object for SequenceInfo {
    type C = OrtSequenceTypeInfo;
}

impl Object for MapInfo {
    type C = OrtMapTypeInfo;
}

impl TensorInfo {
    pub fn new(element: i32, dims: Option<&[Dim]>) -> Self {
        let describe = |dim: &Dim| match dim {
            Dim::Fixed(size) => (*size as i64, CString::default()),
            Dim::Named(name) => (-1, c_string(name)),
            _ => (-1, CString::default()),
        };
        let (sizes, names) = dims.into_iter().flatten().map(describe).unzip();
        Self { element, has_shape: dims.is_some(), sizes, names }
    }

    pub fn fixed(element: i32, shape: &[usize]) -> Self {
        Self::new(element, Some(&shape.iter().copied().map(Dim::Fixed).collect::<Vec<_>>()))
    }
}

impl TypeInfo {
    pub fn of_port(port: &Port) -> Self {
        let element = port.dtype.map_or(0, element_type);
        let tensor = |element| Self::Tensor(TensorInfo::new(element, port.shape.as_deref()));
        let maps = |key| Self::sequence(Self::map(key, element_type(DType::F32)));
        match port.kind {
            Kind::Sequence => Self::sequence(tensor(element)),
            Kind::Labels(_) => tensor(STRING),
            Kind::MapsByNumber(_) => maps(element_type(DType::I64)),
            Kind::MapsByName(_) => maps(STRING),
            _ => tensor(element),
        }
    }

    pub fn sequence(item: Self) -> Self {
        Self::Sequence(SequenceInfo(Box::new(item)))
    }

    pub fn map(key: i32, value: i32) -> Self {
        Self::Map(MapInfo { key, value })
    }

    pub fn kind(&self) -> ONNXType {
        match self {
            Self::Tensor(_) => ONNXType::ONNX_TYPE_TENSOR,
            Self::Sequence(_) => ONNXType::ONNX_TYPE_SEQUENCE,
            Self::Map(_) => ONNXType::ONNX_TYPE_MAP,
        }
    }
}

pub fn GetOnnxTypeFromTypeInfo(info: &TypeInfo, out: Out<ONNXType>) -> Result {
    out.set(info.kind())
}

pub fn GetDenotationFromTypeInfo(_: &TypeInfo, out: Out<*const c_char>, len: Out<usize>) -> Result {
    out.set(c"".as_ptr())?;
    len.set(0)
}

pub fn CastTypeInfoToTensorInfo(
    info: &TypeInfo,
    out: Out<*const OrtTensorTypeAndShapeInfo>,
) -> Result {
    out.set(if let TypeInfo::Tensor(info) = info { info.as_c() } else { ptr::null() })
}

pub fn CastTypeInfoToSequenceTypeInfo(
    info: &TypeInfo,
    out: Out<*const OrtSequenceTypeInfo>,
) -> Result {
    out.set(if let TypeInfo::Sequence(info) = info { info.as_c() } else { ptr::null() })
}

pub fn CastTypeInfoToMapTypeInfo(info: &TypeInfo, out: Out<*const OrtMapTypeInfo>) -> Result {
    out.set(if let TypeInfo::Map(info) = info { info.as_c() } else { ptr::null() })
}

pub fn CastTypeInfoToOptionalTypeInfo(
    _: &TypeInfo,
    out: Out<*const OrtOptionalTypeInfo>,
) -> Result {
    out.set(ptr::null())
}

pub fn GetSequenceElementType(info: &SequenceInfo, out: New<TypeInfo>) -> Result {
    out.set((*info.0).clone())
}

pub fn GetMapKeyType(info: &MapInfo, out: Out<i32>) -> Result {
    out.set(info.key)
}

pub fn GetMapValueType(info: &MapInfo, out: New<TypeInfo>) -> Result {
    out.set(TypeInfo::Tensor(TensorInfo::new(info.value, None)))
}

pub fn CreateTensorTypeAndShapeInfo(out: New<TensorInfo>) -> Result {
    out.set(TensorInfo::default())
}

pub fn SetTensorElementType(info: &mut TensorInfo, element: i32) -> Result {
    info.element = element;
    Ok(())
}

pub fn SetDimensions(info: &mut TensorInfo, sizes: List<i64>, rank: Count) -> Result {
    (info.sizes, info.has_shape) = (sizes.items(rank)?.to_vec(), true);
    info.names.resize(rank.get(), CString::default());
    Ok(())
}

pub fn SetSymbolicDimensions(
    info: &mut TensorInfo,
    names: List<*const c_char>,
    count: Count,
) -> Result {
    let rank = count.get().max(info.sizes.len());
    info.names = names.each::<&CStr>(count)?.into_iter().map(CString::from).collect();
    info.names.resize(rank, CString::default());
    info.sizes.resize(rank, -1);
    info.has_shape = true;
    Ok(())
}

pub fn GetTensorElementType(info: &TensorInfo, out: Out<i32>) -> Result {
    out.set(info.element)
}

pub fn TensorTypeAndShape_HasShape(info: &TensorInfo) -> Result<bool> {
    Ok(info.has_shape)
}

pub fn GetDimensionsCount(info: &TensorInfo, out: Out<usize>) -> Result {
    out.set(info.sizes.len())
}

pub fn GetDimensions(info: &TensorInfo, room: Room<i64>, count: Count) -> Result {
    room.fill_up(count, &info.sizes)
}

pub fn GetSymbolicDimensions(info: &TensorInfo, room: Room<*const c_char>, count: Count) -> Result {
    room.fill_up(count, &info.names.iter().map(|name| name.as_ptr()).collect::<Vec<_>>())
}

/// It is -1 where a size is not fixed.
pub fn GetTensorShapeElementCount(info: &TensorInfo, out: Out<usize>) -> Result {
    if info.sizes.iter().any(|&size| size < 0) {
        return out.set(usize::MAX);
    }
    let count = info.sizes.iter().try_fold(1usize, |count, &size| count.checked_mul(size as usize));
    out.set(count.ok_or_else(|| invalid!("{:?} has too many elements to count", info.sizes))?)
}
