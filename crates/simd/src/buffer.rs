//! Aligned memory for packed weights.

use std::{alloc::Layout, ptr::NonNull};

/// Memory for packed weights could not be had.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("cannot allocate {bytes} bytes for packed weights")]
pub struct AllocError {
    /// The size asked for, or `usize::MAX` if it overflows.
    pub bytes: usize,
}

const HUGE_PAGE: usize = 2 << 20;

/// Uninitialized bytes, aligned to a cache line.
#[derive(Debug)]
pub(crate) struct Buffer {
    start: NonNull<u8>,
    layout: Layout,
}

// SAFETY: a buffer owns its bytes, and is written only before it is shared.
unsafe impl Send for Buffer {}
// SAFETY: as above.
unsafe impl Sync for Buffer {}

impl Buffer {
    /// Allocates as many bytes as the product of `factors`.
    pub fn new(factors: &[usize]) -> Result<Buffer, AllocError> {
        let bytes = crate::job::product(factors);
        let align = if bytes >= HUGE_PAGE { HUGE_PAGE } else { 64 };
        let layout = Layout::from_size_align(bytes.max(1), align).or(Err(AllocError { bytes }))?;
        // SAFETY: the size is not zero.
        let start =
            NonNull::new(unsafe { std::alloc::alloc(layout) }).ok_or(AllocError { bytes })?;
        #[cfg(target_os = "linux")]
        if align == HUGE_PAGE {
            // SAFETY: the range is ours, and the advice changes no contents.
            unsafe { libc::madvise(start.as_ptr().cast(), bytes, libc::MADV_HUGEPAGE) };
        }
        Ok(Buffer { start, layout })
    }

    /// As [`Buffer::new`], filled with zeros.
    pub fn zeroed(factors: &[usize]) -> Result<Buffer, AllocError> {
        let buffer = Buffer::new(factors)?;
        // SAFETY: these are the bytes just allocated.
        unsafe { buffer.start.write_bytes(0, buffer.bytes()) };
        Ok(buffer)
    }

    pub fn start<T>(&self) -> *mut T {
        self.start.as_ptr().cast()
    }

    pub fn bytes(&self) -> usize {
        self.layout.size()
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // SAFETY: `new` allocated this with the same layout.
        unsafe { std::alloc::dealloc(self.start.as_ptr(), self.layout) }
    }
}
