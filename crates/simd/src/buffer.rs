//! Aligned memory for packed weights and for a run's buffers.

use std::{alloc::Layout, ptr::NonNull};

use crate::job::product;

/// Memory for packed weights could not be had.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("cannot allocate {bytes} bytes for packed weights")]
pub struct AllocError {
    /// The size asked for, or `usize::MAX` if it overflows.
    pub bytes: usize,
}

/// Bytes that are aligned to a cache line, and on huge pages if they are many.
#[derive(Debug)]
pub struct Buffer {
    start: NonNull<u8>,
    bytes: usize,
    /// `None` for bytes that are mapped on huge pages.
    heap: Option<Layout>,
}

// SAFETY: a buffer owns its bytes, and gives only a raw pointer to them.
unsafe impl Send for Buffer {}
// SAFETY: as above.
unsafe impl Sync for Buffer {}

impl Buffer {
    /// Allocates as many uninitialized bytes as the product of `factors`, to keep.
    pub(crate) fn new(factors: &[usize]) -> Result<Buffer, AllocError> {
        #[cfg(target_os = "linux")]
        if let bytes @ huge::LEAST.. = product(factors) {
            return Ok(Buffer {
                start: huge::take(bytes).ok_or(AllocError { bytes })?,
                bytes,
                heap: None,
            });
        }
        Buffer::on_heap(factors)
    }

    /// As [`Buffer::new`], for bytes that are few or soon freed.
    pub(crate) fn on_heap(factors: &[usize]) -> Result<Buffer, AllocError> {
        let bytes = product(factors);
        let layout = Layout::from_size_align(bytes.max(1), 64).or(Err(AllocError { bytes }))?;
        // SAFETY: the size is not zero.
        let start =
            NonNull::new(unsafe { std::alloc::alloc(layout) }).ok_or(AllocError { bytes })?;
        Ok(Buffer { start, bytes, heap: Some(layout) })
    }

    /// Allocates as many zeros as the product of `factors`, to keep.
    pub fn zeroed(factors: &[usize]) -> Result<Buffer, AllocError> {
        let buffer = Buffer::new(factors)?;
        if buffer.heap.is_some() {
            // SAFETY: these are the bytes just allocated. Mapped ones are zeros already.
            unsafe { buffer.start.write_bytes(0, buffer.bytes) };
        }
        Ok(buffer)
    }

    pub fn start<T>(&self) -> *mut T {
        self.start.as_ptr().cast()
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if let Some(layout) = self.heap {
            // SAFETY: `on_heap` allocated this with the same layout.
            unsafe { std::alloc::dealloc(self.start(), layout) }
        } else {
            #[cfg(target_os = "linux")]
            // SAFETY: `huge::take` gave these pages to this buffer alone.
            unsafe {
                libc::munmap(self.start(), self.bytes)
            };
        }
    }
}

/// Memory fills and streams faster on huge pages, but most buffers are smaller than one. So they
/// are cut one after another from a large mapping, and each unmaps its own part.
#[cfg(target_os = "linux")]
mod huge {
    use std::ptr::{self, NonNull};
    use std::sync::{Mutex, PoisonError};

    /// The smallest buffer that is worth it.
    pub const LEAST: usize = 128 << 10;
    const MAPPING: usize = 64 << 20;

    /// The addresses of the latest mapping that no buffer has taken.
    static UNUSED: Mutex<std::ops::Range<usize>> = Mutex::new(0..0);

    pub fn take(bytes: usize) -> Option<NonNull<u8>> {
        let mut unused = UNUSED.lock().unwrap_or_else(PoisonError::into_inner);
        // SAFETY: these calls touch only a new mapping, and pages that no buffer has.
        unsafe {
            let bytes =
                bytes.checked_next_multiple_of(libc::sysconf(libc::_SC_PAGESIZE) as usize)?;
            if unused.len() < bytes {
                let (len, flags) = (bytes.max(MAPPING), libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
                let start = libc::mmap(
                    ptr::null_mut(),
                    len,
                    libc::PROT_READ | libc::PROT_WRITE,
                    flags,
                    -1,
                    0,
                );
                if start == libc::MAP_FAILED {
                    return None;
                }
                libc::madvise(start, len, libc::MADV_HUGEPAGE);
                libc::munmap(ptr::with_exposed_provenance_mut(unused.start), unused.len());
                *unused = start.expose_provenance()..start.addr() + len;
            }
            unused.start += bytes;
            NonNull::new(ptr::with_exposed_provenance_mut(unused.start - bytes))
        }
    }
}
