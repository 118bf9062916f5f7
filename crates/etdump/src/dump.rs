//! A dump that was read, and the way to its tensors' bytes.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fmt, io};

use pellucid_source::Draws;
use pellucid_tensor::{DType, Opener, SharedBytes, Tensor, byte_size, copy_strided};
use xxhash_rust::xxh3::xxh3_64;

use crate::profile::{Profile, Work};
use crate::{DEFAULT_BUFFER_NAME, DumpError, Manifest, Overflow, decode};

/// Gives back what a [`DataSink`](crate::DataSink) of one's own stored in a form of its own.
pub trait DataSource: Send + Sync {
    /// The `len` bytes for which the sink returned `offset`.
    fn read(&self, offset: u64, len: usize) -> io::Result<Vec<u8>>;
}

/// A verified ETDump. Tensor bytes are read, and checked, only when they are asked for.
pub struct Dump {
    runs: Vec<Run>,
    overflow: Option<Overflow>,
    buffer: Buffer,
    buffer_path: Option<PathBuf>,
}

enum Buffer {
    Missing(String),
    Bytes(SharedBytes),
    Source(Box<dyn DataSource>),
}

/// One block of a dump: a run of the model, or ExecuTorch's loading of it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Run {
    /// `Execute` for a run.
    pub name: String,
    /// The model; a dump of ExecuTorch's has none.
    #[doc(hidden)]
    pub manifest: Option<Arc<Manifest>>,
    /// The program that a run of ExecuTorch's was exported from, once its record is known.
    #[doc(hidden)]
    pub exported: Option<Arc<Manifest>>,
    /// What its random operators drew, if the model has any.
    pub draws: Option<Draws>,
    /// How its kernels work, if the dump says.
    #[doc(hidden)]
    pub profile: Option<Arc<Profile>>,
    /// In the order of the file.
    pub events: Vec<Event>,
    /// The model's outputs, if they were dumped.
    pub outputs: Vec<StoredTensor>,
}

impl Run {
    /// What the handles and the values of its events refer to.
    #[doc(hidden)]
    pub fn model(&self) -> Option<&Arc<Manifest>> {
        self.manifest.as_ref().or(self.exported.as_ref())
    }

    /// The tensors of all events, then the outputs.
    pub fn tensors(&self) -> impl Iterator<Item = &StoredTensor> {
        self.events.iter().flat_map(|event| &event.tensors).chain(&self.outputs)
    }
}

/// One execution of a kernel with its tensors, a value that no kernel made, or a whole run.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Event {
    /// The name of the kernel or value.
    pub name: String,
    /// The index of the kernel, or of ExecuTorch's instruction.
    pub instruction: Option<usize>,
    /// The exported program's nodes, for an event of ExecuTorch's whose record is known.
    #[doc(hidden)]
    pub handles: Vec<u32>,
    /// The trips of the enclosing loops, outermost first.
    pub iteration: Vec<usize>,
    /// When it ran, if it was timed.
    pub span: Option<Span>,
    /// What a kernel had to do, if the dump says.
    #[doc(hidden)]
    pub work: Option<Arc<Work>>,
    /// What it computed.
    pub tensors: Vec<StoredTensor>,
}

/// A stretch of time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Span {
    /// Nanoseconds from the start of the dump's clock.
    pub start_ns: u64,
    /// Nanoseconds that it lasted.
    pub duration_ns: u64,
}

/// What a dump says about a tensor. [`Dump::read`] gives its elements.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct StoredTensor {
    /// The model's name for the value; in a dump of ExecuTorch's, its position.
    pub name: String,
    /// The id of the source value.
    pub value: Option<u32>,
    /// The type of its elements.
    pub dtype: DType,
    /// The size of each axis.
    pub shape: Vec<usize>,
    pub(crate) place: Place,
}

#[derive(Clone, Debug)]
pub(crate) enum Place {
    LeftOut,
    Inline(Tensor),
    /// `strides` are given only if they are not row-major.
    Buffer {
        offset: u64,
        len: usize,
        strides: Option<Vec<isize>>,
        xxh3: Option<u64>,
    },
}

impl StoredTensor {
    /// Whether its bytes are missing because the sink was full.
    pub fn is_left_out(&self) -> bool {
        matches!(self.place, Place::LeftOut)
    }
}

impl Dump {
    /// Opens a dump. Its debug buffer is looked for under the name that the dump records, or else
    /// as `debug_output.bin` beside it. A missing one is an error only once a tensor is read.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, DumpError> {
        let path = path.as_ref();
        let (mut dump, name) =
            Self::decode(&SharedBytes::open(path).map_err(DumpError::at(path))?)?;
        let name = name.unwrap_or_else(|| DEFAULT_BUFFER_NAME.into());
        let recorded = path.parent().unwrap_or(path).join(&name);
        let beside = name.file_name().map(|name| path.with_file_name(name));
        // Only a regular file will do: a dump must not make its reader wait on a pipe.
        let found = [Some(&recorded), beside.as_ref()].into_iter().flatten().find(|p| p.is_file());
        dump.buffer_path = found.cloned();
        dump.buffer = match found.map(|found| open_buffer(found)) {
            Some(Ok(bytes)) => Buffer::Bytes(bytes),
            Some(Err(error)) => Buffer::Missing(error.to_string()),
            None => Buffer::Missing(format!("there is no file {recorded:?}")),
        };
        Ok(dump)
    }

    /// Reads a dump from memory, with no debug buffer yet.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, DumpError> {
        Ok(Self::decode(bytes)?.0)
    }

    fn decode(bytes: &[u8]) -> Result<(Self, Option<PathBuf>), DumpError> {
        let decode::Decoded { runs, overflow, buffer: name } = decode::dump(bytes)?;
        let buffer = Buffer::Missing("none was given".to_owned());
        Ok((Self { runs, overflow, buffer, buffer_path: None }, name))
    }

    /// Takes tensors from these bytes.
    #[must_use]
    pub fn with_buffer(self, bytes: Vec<u8>) -> Self {
        Self { buffer: Buffer::Bytes(SharedBytes::new(bytes)), ..self }
    }

    /// Takes tensors from this file.
    pub fn with_buffer_file(self, path: impl AsRef<Path>) -> Result<Self, DumpError> {
        Ok(Self { buffer: Buffer::Bytes(open_buffer(path.as_ref())?), ..self })
    }

    /// Takes tensors from a source of one's own.
    #[must_use]
    pub fn with_source(self, source: impl DataSource + 'static) -> Self {
        Self { buffer: Buffer::Source(Box::new(source)), ..self }
    }

    /// Where [`open`](Self::open) found the debug buffer.
    #[doc(hidden)]
    pub fn buffer_path(&self) -> Option<&Path> {
        self.buffer_path.as_deref()
    }

    /// The blocks, in the order they were recorded.
    pub fn runs(&self) -> &[Run] {
        &self.runs
    }

    #[doc(hidden)]
    pub fn runs_mut(&mut self) -> &mut [Run] {
        &mut self.runs
    }

    /// What was left out, if the sink was ever full.
    pub fn overflow(&self) -> Option<Overflow> {
        self.overflow
    }

    /// A tensor's elements, in row-major order. Bytes that are missing, or that are not the ones
    /// that were written, are an error.
    pub fn read(&self, tensor: &StoredTensor) -> Result<Tensor, DumpError> {
        let StoredTensor { name, dtype, shape, .. } = tensor;
        let mismatch = |problem: String| DumpError::Mismatch { tensor: name.clone(), problem };
        let (offset, len, strides, xxh3) = match &tensor.place {
            Place::LeftOut => return Err(DumpError::LeftOut { tensor: name.clone() }),
            Place::Inline(tensor) => return Ok(tensor.clone()),
            Place::Buffer { offset, len, strides, xxh3 } => (*offset, *len, strides, *xxh3),
        };
        let mut bytes = match &self.buffer {
            Buffer::Missing(why) => return Err(DumpError::MissingBuffer(why.clone())),
            Buffer::Bytes(all) => usize::try_from(offset)
                .ok()
                .and_then(|start| all.slice(start..start.checked_add(len)?))
                .ok_or_else(|| {
                    let size = all.len();
                    mismatch(format!("has {len} bytes at {offset}, and the buffer ends at {size}"))
                })?
                .load()
                .map_err(|error| mismatch(format!("cannot be read: {error}")))?,
            Buffer::Source(source) => SharedBytes::new(
                source.read(offset, len).map_err(|e| mismatch(format!("cannot be read: {e}")))?,
            ),
        };
        if bytes.len() != len || xxh3.is_some_and(|expected| xxh3_64(&bytes) != expected) {
            let problem = "fails its checksum; the buffer is damaged, or that of another dump";
            return Err(mismatch(problem.to_owned()));
        }
        let unfit = |error| mismatch(format!("cannot be read: {error}"));
        if let Some(strides) = strides {
            let mut dense = vec![0u8; byte_size(*dtype, shape).map_err(unfit)?];
            copy_strided(&bytes, dtype.size(), 0, shape, strides, &mut dense)
                .ok_or_else(|| mismatch(format!("has the strides {strides:?}, which leave it")))?;
            bytes = SharedBytes::new(dense);
        }
        Tensor::from_shared(*dtype, shape, bytes).map_err(unfit)
    }
}

/// A large buffer is not sealed, since that would read it all: tensors have checksums of their own.
fn open_buffer(path: &Path) -> Result<SharedBytes, DumpError> {
    Opener::default().open(path).map_err(DumpError::at(path))
}

impl fmt::Debug for Dump {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Dump").field("runs", &self.runs.len()).finish_non_exhaustive()
    }
}
