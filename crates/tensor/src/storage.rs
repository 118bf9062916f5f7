//! Shared, immutable bytes: owned, or a part of a mapped file.

use std::fs::File;
use std::io::{self, Read};
use std::ops::{Deref, Range};
use std::path::Path;
use std::sync::Arc;

use memmap2::Mmap;

use crate::Element;

/// Smaller files are read, so that nothing depends on them afterwards.
const SMALLEST_MAPPED_FILE: u64 = 8 << 20;

/// Something that owns bytes which never change.
pub trait Storage: Send + Sync + 'static {
    /// All the bytes.
    fn bytes(&self) -> &[u8];

    /// Gives memory back, if the bytes in `range` can be had again when they are next read.
    fn evict(&self, _range: Range<usize>) {}
}

impl<T: Element> Storage for Vec<T> {
    fn bytes(&self) -> &[u8] {
        bytemuck::cast_slice(self)
    }
}

impl Storage for Mmap {
    fn bytes(&self) -> &[u8] {
        self
    }

    #[cfg(unix)]
    #[allow(unsafe_code)]
    fn evict(&self, range: Range<usize>) {
        let advice = memmap2::UncheckedAdvice::DontNeed;
        // SAFETY: the mapping is read-only, so dropped pages come back from the file unchanged.
        // A refusal only leaves them in memory.
        let _ = unsafe { self.unchecked_advise_range(advice, range.start, range.len()) };
    }
}

/// A cheaply cloned range of a [`Storage`], at any alignment.
#[derive(Clone)]
pub struct SharedBytes {
    storage: Arc<dyn Storage>,
    range: Range<usize>,
}

impl SharedBytes {
    /// All the bytes of `storage`.
    pub fn new(storage: impl Storage) -> Self {
        Self { range: 0..storage.bytes().len(), storage: Arc::new(storage) }
    }

    /// The first `len` bytes of a storage that others hold too, if it has that many.
    pub fn prefix(storage: Arc<dyn Storage>, len: usize) -> Option<Self> {
        (len <= storage.bytes().len()).then_some(Self { range: 0..len, storage })
    }

    /// The contents of a file. A large one is mapped, and must not change while they are in use.
    #[allow(unsafe_code)]
    pub fn open(path: &Path) -> io::Result<Self> {
        let mut file = File::open(path)?;
        if file.metadata()?.len() >= SMALLEST_MAPPED_FILE {
            // SAFETY: sound while the file is unchanged, which the documented limits demand.
            return Ok(Self::new(unsafe { Mmap::map(&file) }?));
        }
        let mut bytes = Vec::new();
        file.by_ref().take(SMALLEST_MAPPED_FILE).read_to_end(&mut bytes)?;
        if file.read(&mut [0])? > 0 {
            return Err(io::Error::other("expected a regular file, found a long stream"));
        }
        Ok(Self::new(bytes))
    }

    /// A part of these bytes, or `None` if `range` is not within them.
    pub fn slice(&self, range: Range<usize>) -> Option<Self> {
        self.get(range.clone())?;
        let range = self.range.start + range.start..self.range.start + range.end;
        Some(Self { storage: self.storage.clone(), range })
    }

    /// The part that `part` borrows, or `None` if it lies elsewhere.
    pub fn slice_ref(&self, part: &[u8]) -> Option<Self> {
        let start = part.as_ptr().addr().checked_sub(self.as_ptr().addr())?;
        self.slice(start..start + part.len())
    }

    /// See [`Storage::evict`].
    pub fn evict(&self) {
        self.storage.evict(self.range.clone());
    }
}

impl std::fmt::Debug for SharedBytes {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} bytes", self.range.len())
    }
}

impl Deref for SharedBytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.storage.bytes()[self.range.clone()]
    }
}

impl AsRef<[u8]> for SharedBytes {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

/// Asks that a large vector's capacity be on huge pages, which fill several times faster.
#[allow(unsafe_code)]
#[cfg_attr(not(target_os = "linux"), allow(unused_variables))]
pub fn prefer_huge_pages(bytes: &Vec<u8>) {
    #[cfg(target_os = "linux")]
    if bytes.capacity() >= 4 << 20 {
        // SAFETY: the advice changes no byte, so it may cover whole pages around the vector.
        unsafe {
            let before = bytes.as_ptr().addr() % libc::sysconf(libc::_SC_PAGESIZE) as usize;
            let start = bytes.as_ptr().wrapping_sub(before).cast_mut();
            libc::madvise(start.cast(), before + bytes.capacity(), libc::MADV_HUGEPAGE);
        }
    }
}
