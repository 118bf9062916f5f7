//! A file that is mapped in place, for hosts that promise never to change it.

#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::ops::Range;
use std::sync::Arc;

use memmap2::Mmap;

use super::deferred::Origin;
use super::{ReadError, SharedBytes, Storage};

struct MappedFile(Arc<Mmap>);

/// # Safety
/// The file is neither changed nor cut short while the result, or any part of it, lives.
pub(super) unsafe fn map(file: &File) -> io::Result<SharedBytes> {
    // SAFETY: the caller's promise.
    let map = Arc::new(unsafe { Mmap::map(file) }?);
    let all = 0..map.len();
    Ok(SharedBytes::defer(Arc::new(MappedFile(map)), all))
}

impl Origin for MappedFile {
    fn read(&self, range: Range<usize>) -> Result<SharedBytes, ReadError> {
        Ok(SharedBytes::new(Pages { map: self.0.clone(), range }))
    }
}

/// A part of the file, which leaves the process's memory when it is dropped.
struct Pages {
    map: Arc<Mmap>,
    range: Range<usize>,
}

// SAFETY: the mapping stays where it is, and the caller of `map` vouches for the contents.
unsafe impl Storage for Pages {
    fn bytes(&self) -> &[u8] {
        &self.map[self.range.clone()]
    }
}

#[cfg(unix)]
impl Drop for Pages {
    fn drop(&mut self) {
        let (advice, range) = (memmap2::UncheckedAdvice::DontNeed, &self.range);
        // SAFETY: the mapping is read-only, so dropped pages come back from the file unchanged.
        // A refusal only leaves them in memory.
        let _ = unsafe { self.map.unchecked_advise_range(advice, range.start, range.len()) };
    }
}
