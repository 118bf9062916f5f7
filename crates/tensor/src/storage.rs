//! Shared, immutable bytes: in memory, or deferred until they are asked for.
//!
//! Most weights are read once, to be packed. Deferring them keeps a model from holding each in two
//! forms, without the hazards of a mapped file.

mod checked;
mod computed;
mod deferred;
mod mapped;
mod opener;

use std::fs::File;
use std::io::{self, Read};
use std::ops::{Deref, Range};
use std::path::Path;
use std::sync::Arc;

pub use deferred::{ReadError, check_reads};
pub use opener::Opener;

use crate::Element;
use deferred::{Deferred, Origin};

/// A tensor of fewer bytes is not worth deferring.
pub const SMALLEST_DEFERRED: usize = 16 << 10;

/// The first bytes of a derived tensor, which are held since they are often all that is asked for.
pub(crate) const HEAD: usize = 4 << 10;

/// What is no regular file, such as a pipe, may never end.
const LONGEST_STREAM: u64 = 8 << 20;

/// Something that owns bytes which never change.
///
/// # Safety
/// Every call of [`bytes`](Self::bytes) gives the same address, length and contents for as long as
/// the storage is shared. Generated code reads them by an address that was taken once.
#[allow(unsafe_code)]
pub unsafe trait Storage: Send + Sync + 'static {
    /// All the bytes.
    fn bytes(&self) -> &[u8];
}

// SAFETY: a shared vector neither moves nor changes its elements.
#[allow(unsafe_code)]
unsafe impl<T: Element> Storage for Vec<T> {
    fn bytes(&self) -> &[u8] {
        bytemuck::cast_slice(self)
    }
}

/// A cheaply cloned range of bytes, at any alignment.
///
/// Dereferencing deferred bytes reads them in for good, at an address that stays while any clone
/// lives. If that fails they appear as zeros, and the enclosing [`check_reads`] fails.
/// [`load`](Self::load) reads them for a while only.
#[derive(Clone)]
pub struct SharedBytes {
    owner: Owner,
    /// Within the storage, or the origin of what is deferred.
    range: Range<usize>,
}

#[derive(Clone)]
enum Owner {
    Memory(Arc<dyn Storage>),
    Deferred(Arc<Deferred>),
}

/// Tells bytes apart without reading them. It is theirs alone while any clone of them lives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct BytesId {
    owner: usize,
    start: usize,
    end: usize,
}

impl SharedBytes {
    /// All the bytes of `storage`.
    pub fn new(storage: impl Storage) -> Self {
        let storage = Arc::new(storage);
        Self { range: 0..storage.bytes().len(), owner: Owner::Memory(storage) }
    }

    /// The first `len` bytes of a storage that others hold too, if it has that many.
    pub fn prefix(storage: Arc<dyn Storage>, len: usize) -> Option<Self> {
        let fits = len <= storage.bytes().len();
        fits.then_some(Self { range: 0..len, owner: Owner::Memory(storage) })
    }

    fn defer(origin: Arc<dyn Origin>, range: Range<usize>) -> Self {
        Self { owner: Owner::Deferred(Arc::new(Deferred::new(origin))), range }
    }

    /// The contents of a file, all read now. An [`Opener`] defers those of a large one.
    pub fn open(path: &Path) -> io::Result<Self> {
        Self::read_whole(File::open(path)?)
    }

    fn read_whole(file: File) -> io::Result<Self> {
        let len = file.metadata()?.len();
        let mut bytes = Vec::new();
        bytes.try_reserve_exact(usize::try_from(len).unwrap_or(usize::MAX))?;
        prefer_huge_pages(&bytes);
        let most = len.max(LONGEST_STREAM);
        if file.take(most + 1).read_to_end(&mut bytes)? as u64 > most {
            return Err(io::Error::other("expected a regular file, found a long stream"));
        }
        Ok(Self::new(bytes))
    }

    /// How many there are. This reads none.
    pub fn len(&self) -> usize {
        self.range.len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.range.is_empty()
    }

    /// What tells them from other bytes.
    pub fn id(&self) -> BytesId {
        let owner = match &self.owner {
            Owner::Memory(storage) => Arc::as_ptr(storage).addr(),
            Owner::Deferred(deferred) => Arc::as_ptr(&deferred.origin).addr(),
        };
        BytesId { owner, start: self.range.start, end: self.range.end }
    }

    /// Whether they take memory now.
    pub fn is_resident(&self) -> bool {
        match &self.owner {
            Owner::Memory(_) => true,
            Owner::Deferred(deferred) => deferred.kept().is_some(),
        }
    }

    /// The same bytes in memory. Deferred ones are read for as long as the result lives.
    pub fn load(&self) -> Result<Self, ReadError> {
        match &self.owner {
            Owner::Memory(_) => Ok(self.clone()),
            Owner::Deferred(deferred) => deferred.load(self.range.clone()),
        }
    }

    /// See [`Origin::want`].
    pub(crate) fn want(&self) {
        if let Owner::Deferred(deferred) = &self.owner {
            deferred.origin.want(self.range.clone());
        }
    }

    /// Loads the first `len` bytes, or all if there are fewer.
    pub fn load_prefix(&self, len: usize) -> Result<Self, ReadError> {
        self.part(0..len.min(self.len())).load()
    }

    /// A part of these bytes, or `None` if `range` is not within them. This reads none.
    pub fn slice(&self, range: Range<usize>) -> Option<Self> {
        (range.start <= range.end && range.end <= self.len()).then(|| self.part(range))
    }

    /// `part` lies within these bytes.
    pub(crate) fn part(&self, part: Range<usize>) -> Self {
        let range = self.range.start + part.start..self.range.start + part.end;
        let owner = match &self.owner {
            Owner::Deferred(deferred) if range != self.range => {
                Owner::Deferred(Arc::new(deferred.part(part)))
            }
            owner => owner.clone(),
        };
        Self { owner, range }
    }

    /// The part that `part` borrows, or `None` if it lies elsewhere.
    pub fn slice_ref(&self, part: &[u8]) -> Option<Self> {
        let start = part.as_ptr().addr().checked_sub(self.as_ptr().addr())?;
        self.slice(start..start + part.len())
    }
}

impl std::fmt::Debug for SharedBytes {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} bytes", self.len())
    }
}

impl Deref for SharedBytes {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match &self.owner {
            Owner::Memory(storage) => &storage.bytes()[self.range.clone()],
            Owner::Deferred(deferred) => deferred.keep(self.range.clone()),
        }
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
