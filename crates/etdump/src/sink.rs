//! Where tensor bytes go.

use std::fmt;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use pellucid_tensor::files::Staged;
use pellucid_tensor::prefer_huge_pages;

use crate::DumpError;

/// What ExecuTorch's buffer sink aligns to.
const ALIGNMENT: usize = 64;

/// Past this size, a [`MemorySink`] only doubles.
const LONGEST_STEP: usize = 1 << 30;

/// Why a sink did not take a tensor.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum SinkError {
    /// There is no room. The run goes on, and the dump marks the tensor as left out.
    #[error("the sink is full")]
    Full,
    /// Storing failed. The run ends with an error.
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// Takes the bytes of tensors while a model runs. The dump itself holds only their offsets.
///
/// A sink may store the bytes in any form. To read them back, give the dump the original bytes
/// or a [`DataSource`](crate::DataSource) that undoes the form.
pub trait DataSink {
    /// Stores one tensor's bytes, and returns the offset at which a reader finds them.
    fn write(&mut self, bytes: &[u8]) -> Result<u64, SinkError>;

    /// The bytes used so far.
    fn used_bytes(&self) -> u64;

    /// What offsets are multiples of, from which the size that a full sink needed is told.
    fn alignment(&self) -> u64 {
        1
    }

    /// The debug buffer, if the sink keeps it in memory unchanged. It is then saved with the dump.
    fn bytes(&self) -> Option<&[u8]> {
        None
    }

    /// Makes what was written readable; called whenever a dump is made. Returns the debug buffer's
    /// file, if there is one that holds the bytes unchanged. More writes may follow.
    fn flush(&mut self) -> io::Result<Option<PathBuf>> {
        Ok(None)
    }

    /// The file that `flush` would commit, so that it can be committed together with its dump.
    #[doc(hidden)]
    fn staged(&mut self) -> io::Result<Option<&mut Staged>> {
        Ok(None)
    }
}

macro_rules! forward {
    ($pointer:ty) => {
        impl<S: DataSink + ?Sized> DataSink for $pointer {
            fn write(&mut self, bytes: &[u8]) -> Result<u64, SinkError> {
                (**self).write(bytes)
            }
            fn used_bytes(&self) -> u64 {
                (**self).used_bytes()
            }
            fn alignment(&self) -> u64 {
                (**self).alignment()
            }
            fn bytes(&self) -> Option<&[u8]> {
                (**self).bytes()
            }
            fn flush(&mut self) -> io::Result<Option<PathBuf>> {
                (**self).flush()
            }
            fn staged(&mut self) -> io::Result<Option<&mut Staged>> {
                (**self).staged()
            }
        }
    };
}

forward!(Box<S>);
forward!(&mut S);

/// The default sink: memory that grows as needed.
#[derive(Default)]
pub struct MemorySink(Vec<u8>);

impl MemorySink {
    /// Forgets the contents and keeps the memory, for another writer.
    pub fn clear(&mut self) {
        self.0.clear();
    }

    /// The debug buffer.
    pub fn into_bytes(self) -> Vec<u8> {
        self.0
    }

    /// Filling new memory costs more than the run itself unless it is on huge pages, and moving it
    /// splits those. So the steps are long; pages that are never written cost nothing.
    fn grow(&mut self, more: usize) -> io::Result<()> {
        let ample = more.max(self.0.len().saturating_mul(7).min(LONGEST_STEP));
        self.0.try_reserve(ample).or_else(|_| self.0.try_reserve_exact(more))?;
        prefer_huge_pages(&self.0);
        Ok(())
    }
}

impl DataSink for MemorySink {
    fn write(&mut self, bytes: &[u8]) -> Result<u64, SinkError> {
        let offset = self.0.len().next_multiple_of(ALIGNMENT);
        if offset + bytes.len() > self.0.capacity() {
            self.grow(offset + bytes.len() - self.0.len())?;
        }
        self.0.resize(offset, 0);
        self.0.extend_from_slice(bytes);
        Ok(offset as u64)
    }

    fn used_bytes(&self) -> u64 {
        self.0.len() as u64
    }

    fn alignment(&self) -> u64 {
        ALIGNMENT as u64
    }

    fn bytes(&self) -> Option<&[u8]> {
        Some(&self.0)
    }
}

impl fmt::Debug for MemorySink {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MemorySink").field("used_bytes", &self.used_bytes()).finish()
    }
}

/// Memory of a fixed size, in which each tensor is aligned to 64 bytes. It never allocates during
/// a run.
pub struct BufferSink {
    /// Padding up to an aligned address, then the tensors.
    memory: Vec<u8>,
    start: usize,
    size: usize,
}

impl BufferSink {
    /// A sink of `size` bytes. Fails if the memory cannot be had.
    pub fn new(size: usize) -> Result<Self, DumpError> {
        let mut memory = Vec::<u8>::new();
        memory
            .try_reserve_exact(size.saturating_add(ALIGNMENT))
            .map_err(|error| DumpError::Sink(error.into()))?;
        prefer_huge_pages(&memory);
        let start = memory.as_ptr().addr().wrapping_neg() % ALIGNMENT;
        memory.resize(start, 0);
        Ok(Self { memory, start, size })
    }

    /// Forgets the contents and keeps the memory, for another writer.
    pub fn clear(&mut self) {
        self.memory.truncate(self.start);
    }
}

impl DataSink for BufferSink {
    fn write(&mut self, bytes: &[u8]) -> Result<u64, SinkError> {
        let offset = (self.memory.len() - self.start).next_multiple_of(ALIGNMENT);
        if offset + bytes.len() > self.size {
            return Err(SinkError::Full);
        }
        self.memory.resize(self.start + offset, 0);
        self.memory.extend_from_slice(bytes);
        Ok(offset as u64)
    }

    fn used_bytes(&self) -> u64 {
        (self.memory.len() - self.start) as u64
    }

    fn alignment(&self) -> u64 {
        ALIGNMENT as u64
    }

    fn bytes(&self) -> Option<&[u8]> {
        Some(&self.memory[self.start..])
    }
}

impl fmt::Debug for BufferSink {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("BufferSink");
        fields.field("size", &self.size).field("used_bytes", &self.used_bytes()).finish()
    }
}

/// Streams to a file, without padding, so that memory does not grow with the bytes dumped.
///
/// The file gets its name when the first dump is made; until then an earlier file of that name
/// stays as it was.
#[derive(Debug)]
pub struct FileSink {
    staged: Staged,
    used: u64,
    cap: u64,
    /// Whether it was ever given a tensor, even one that it had no room for.
    asked: bool,
    /// After a failed write the file's length is unknown, so no later offset could be trusted.
    failure: Option<(io::ErrorKind, String)>,
}

impl FileSink {
    /// A sink that writes to `path`.
    pub fn create(path: impl AsRef<Path>) -> Result<Self, DumpError> {
        let path = path.as_ref();
        let staged = Staged::create(path).map_err(DumpError::at(path))?;
        Ok(Self { staged, used: 0, cap: u64::MAX, asked: false, failure: None })
    }

    /// Makes the sink full at `bytes`.
    #[must_use]
    pub fn with_cap(self, bytes: u64) -> Self {
        Self { cap: bytes, ..self }
    }

    fn attempt(&mut self, action: impl FnOnce(&mut Self) -> io::Result<()>) -> io::Result<()> {
        if self.failure.is_none()
            && let Err(error) = action(self)
        {
            let message = format!("{}: {error}", self.staged.path().display());
            self.failure = Some((error.kind(), message));
        }
        self.failure.clone().map_or(Ok(()), |(kind, message)| Err(io::Error::new(kind, message)))
    }
}

impl DataSink for FileSink {
    fn write(&mut self, bytes: &[u8]) -> Result<u64, SinkError> {
        let offset = self.used;
        self.asked = true;
        if offset + bytes.len() as u64 > self.cap {
            return Err(SinkError::Full);
        }
        self.attempt(|sink| sink.staged.write_all(bytes))?;
        self.used += bytes.len() as u64;
        Ok(offset)
    }

    fn used_bytes(&self) -> u64 {
        self.used
    }

    fn flush(&mut self) -> io::Result<Option<PathBuf>> {
        if self.staged()?.is_none() {
            return Ok(None);
        }
        self.attempt(|sink| sink.staged.commit())?;
        Ok(Some(self.staged.path().to_owned()))
    }

    fn staged(&mut self) -> io::Result<Option<&mut Staged>> {
        self.attempt(|sink| sink.staged.flush())?;
        // An unused sink must not replace the debug buffer of another dump.
        Ok(self.asked.then_some(&mut self.staged))
    }
}
