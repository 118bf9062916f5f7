//! Where memory lies, which is always with the CPU.

use std::ffi::c_char;

use ort_sys::OrtMemoryInfoDeviceType::OrtMemoryInfoDeviceType_CPU;
use ort_sys::{OrtAllocatorType, OrtDeviceMemoryType, OrtMemType, OrtMemoryInfo};

use crate::argument::{New, Object, Out, Unused};
use crate::status::{Result, Status};

/// What callers say of their memory is only kept for them to read back.
#[derive(Clone, Copy, PartialEq)]
pub struct MemoryInfo {
    allocator_type: i32,
    memory_type: i32,
}

impl Object for MemoryInfo {
    type C = OrtMemoryInfo;
}

pub static CPU: MemoryInfo = MemoryInfo {
    allocator_type: OrtAllocatorType::OrtDeviceAllocator as i32,
    memory_type: OrtMemType::OrtMemTypeDefault as i32,
};

pub fn CreateCpuMemoryInfo(allocator_type: i32, memory_type: i32, out: New<MemoryInfo>) -> Result {
    out.set(MemoryInfo { allocator_type, memory_type })
}

pub fn CreateMemoryInfo(
    name: String,
    allocator_type: i32,
    _id: Unused,
    memory_type: i32,
    out: New<MemoryInfo>,
) -> Result {
    match name.as_str() {
        "Cpu" => out.set(MemoryInfo { allocator_type, memory_type }),
        _ => Err(Status::unimplemented(&format!("the memory {name:?}, only \"Cpu\""))),
    }
}

#[allow(clippy::too_many_arguments)]
pub fn CreateMemoryInfo_V2(
    name: String,
    device_type: i32,
    _vendor: Unused,
    _id: Unused,
    _memory_type: Unused,
    _alignment: Unused,
    allocator_type: i32,
    out: New<MemoryInfo>,
) -> Result {
    if device_type != OrtMemoryInfoDeviceType_CPU as i32 {
        return Err(Status::unimplemented(&format!("the memory {name:?}, which is no CPU's")));
    }
    out.set(MemoryInfo { allocator_type, ..CPU })
}

pub fn CompareMemoryInfo(first: &MemoryInfo, second: &MemoryInfo, out: Out<i32>) -> Result {
    out.set(if first == second { 0 } else { -1 })
}

pub fn MemoryInfoGetName(_: &MemoryInfo, out: Out<*const c_char>) -> Result {
    out.set(c"Cpu".as_ptr())
}

pub fn MemoryInfoGetId(_: &MemoryInfo, out: Out<i32>) -> Result {
    out.set(0)
}

pub fn MemoryInfoGetMemType(info: &MemoryInfo, out: Out<i32>) -> Result {
    out.set(info.memory_type)
}

pub fn MemoryInfoGetType(info: &MemoryInfo, out: Out<i32>) -> Result {
    out.set(info.allocator_type)
}

pub fn MemoryInfoGetDeviceType(_: &MemoryInfo, out: Out<i32>) -> Result {
    out.set(OrtMemoryInfoDeviceType_CPU as i32)
}

pub fn MemoryInfoGetDeviceMemType(_: &MemoryInfo) -> Result<OrtDeviceMemoryType> {
    Ok(OrtDeviceMemoryType::OrtDeviceMemoryType_DEFAULT)
}

pub fn MemoryInfoGetVendorId(_: &MemoryInfo) -> Result<u32> {
    Ok(0)
}
