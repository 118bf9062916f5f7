//! Allocators: the default one, and those that callers bring.

use std::alloc::{self, Layout};
use std::ffi::{c_char, c_void};
use std::mem::{ManuallyDrop, MaybeUninit};
use std::ptr::{self, NonNull};

use ort_sys::{ORT_API_VERSION, OrtAllocator, OrtErrorCode, OrtMemoryInfo};

use crate::argument::{Argument, Object, Out, Unused, c_string};
use crate::memory::{CPU, MemoryInfo};
use crate::status::{Result, Status, invalid};

/// Also the size of the header in which a block of the default allocator has its layout.
const ALIGNMENT: usize = 64;

static DEFAULT: OrtAllocator = OrtAllocator {
    version: ORT_API_VERSION,
    Alloc: Some(allocate),
    Free: Some(free),
    Info: Some(info),
    Reserve: Some(reserve),
    GetStats: None,
    AllocOnStream: None,
    Shrink: None,
};

extern "system" fn allocate(this: *mut OrtAllocator, size: usize) -> *mut c_void {
    reserve(this, size)
}

extern "system" fn reserve(_: *const OrtAllocator, size: usize) -> *mut c_void {
    let layout = Layout::from_size_align(size.saturating_add(ALIGNMENT), ALIGNMENT);
    // SAFETY: the block is at least as large as its header, which has room for a layout.
    let block = layout.ok().and_then(|layout| unsafe {
        let header = NonNull::new(alloc::alloc(layout))?;
        header.cast().write(layout);
        Some(header.add(ALIGNMENT))
    });
    block.map_or(ptr::null_mut(), |block| block.as_ptr().cast())
}

unsafe extern "system" fn free(_: *mut OrtAllocator, block: *mut c_void) {
    if !block.is_null() {
        // SAFETY: the caller had the block from `reserve`.
        unsafe {
            let header = block.cast::<u8>().sub(ALIGNMENT);
            alloc::dealloc(header, header.cast::<Layout>().read());
        }
    }
}

extern "system" fn info(_: *const OrtAllocator) -> *const OrtMemoryInfo {
    CPU.as_c()
}

/// Only its first fields are read, and through the pointer, as older headers declare fewer.
#[derive(Clone, Copy)]
pub struct Allocator(NonNull<OrtAllocator>);

impl Argument<*mut OrtAllocator> for Allocator {
    unsafe fn from_c(passed: MaybeUninit<*mut OrtAllocator>) -> Option<Self> {
        // SAFETY: any bits are a pointer.
        NonNull::new(unsafe { passed.assume_init() }).map(Self)
    }
}

impl Argument<*const OrtAllocator> for Allocator {
    unsafe fn from_c(passed: MaybeUninit<*const OrtAllocator>) -> Option<Self> {
        // SAFETY: any bits are a pointer.
        NonNull::new(unsafe { passed.assume_init() }.cast_mut()).map(Self)
    }
}

impl Default for Allocator {
    fn default() -> Self {
        Self(NonNull::from(&DEFAULT))
    }
}

impl Allocator {
    /// Memory that is not initialized. For no bytes it is null, as ONNX Runtime's is.
    pub fn allocate(self, size: usize) -> Result<Block> {
        if size == 0 {
            return Ok(self.adopt(ptr::null_mut()));
        }
        let this = self.0.as_ptr();
        // SAFETY: the allocator is alive, and is passed to its own function.
        let start = unsafe { (*this).Alloc.map(|allocate| allocate(this, size)) };
        let start = start.filter(|start| !start.is_null()).ok_or_else(|| {
            Status::new(OrtErrorCode::ORT_FAIL, format!("cannot allocate {size} bytes"))
        })?;
        Ok(self.adopt(start))
    }

    /// `start` is null, or the caller gives it up to this allocator.
    pub fn adopt(self, start: *mut c_void) -> Block {
        Block { start, allocator: self }
    }

    pub fn copy<T: Copy>(self, items: &[T]) -> Result<Block> {
        let block = self.allocate(size_of_val(items))?;
        if !items.is_empty() {
            // SAFETY: the block has just that size.
            unsafe { block.start.copy_from(items.as_ptr().cast(), size_of_val(items)) };
        }
        Ok(block)
    }

    pub fn copy_text(self, text: &str) -> Result<Block> {
        self.copy(c_string(text).as_bytes_with_nul())
    }

    pub fn give_text(self, text: &str, out: Out<*mut c_char>) -> Result {
        out.set(self.copy_text(text)?.give())
    }
}

/// Memory that goes back to its allocator, unless it is given to the caller.
pub struct Block {
    pub start: *mut c_void,
    allocator: Allocator,
}

impl Block {
    pub fn give<T>(self) -> *mut T {
        ManuallyDrop::new(self).start.cast()
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        let this = self.allocator.0.as_ptr();
        if !self.start.is_null() {
            // SAFETY: the block is this allocator's, which the API has outlive it.
            unsafe { (*this).Free.map(|free| free(this, self.start)) };
        }
    }
}

pub fn GetAllocatorWithDefaultOptions(out: Out<*mut OrtAllocator>) -> Result {
    out.set(Allocator::default().0.as_ptr())
}

/// All are the default one, so a tensor may outlive the allocator that it was made with.
pub fn CreateAllocator(_session: Unused, _: &MemoryInfo, out: Out<*mut OrtAllocator>) -> Result {
    GetAllocatorWithDefaultOptions(out)
}

pub use CreateAllocator as GetSharedAllocator;

pub fn AllocatorAlloc(allocator: Allocator, size: usize, out: Out<*mut c_void>) -> Result {
    out.set(allocator.allocate(size)?.give())
}

pub fn AllocatorFree(allocator: Allocator, start: *mut c_void) -> Result {
    drop(allocator.adopt(start));
    Ok(())
}

pub fn AllocatorGetInfo(allocator: Allocator, out: Out<*const OrtMemoryInfo>) -> Result {
    let this = allocator.0.as_ptr();
    // SAFETY: the allocator is alive, and is passed to its own function.
    let info = unsafe { (*this).Info.map(|info| info(this)) };
    out.set(info.ok_or_else(|| invalid!("expected an allocator with `Info`, found null there"))?)
}
