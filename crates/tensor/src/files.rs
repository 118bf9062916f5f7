//! Tensor files: `.npy`, `.npz` and `.safetensors`, and what readers of other files share.

mod archive;
mod kind;
mod npy;
mod npz;
mod safetensors;
mod staged;

use std::io;
use std::path::{Path, PathBuf};

pub use archive::Archive;
pub use kind::FileKind;
pub use staged::{Ready, Staged, commit_together, resolve, write_atomically};

use crate::{DType, ReadError, SMALLEST_DEFERRED, SharedBytes, Tensor, TensorError, TensorView};

/// Why a tensor file could not be read or written.
#[derive(Debug, thiserror::Error)]
#[error("{}: {kind}", path.display())]
#[non_exhaustive]
pub struct FileError {
    /// The file.
    pub path: PathBuf,
    /// What was wrong.
    pub kind: FormatError,
}

/// What was wrong with a tensor file or an archive.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum FormatError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Read(#[from] ReadError),
    #[error(transparent)]
    Tensor(#[from] TensorError),
    #[error("expected {expected}, found {found}")]
    Unexpected { expected: &'static str, found: String },
    #[error("the limit `zip_expansion` is {allowed}, found {found}")]
    ZipExpansion { allowed: usize, found: usize },
    #[error("in {name:?}: {error}")]
    Member { name: String, error: Box<FormatError> },
}

impl FormatError {
    pub fn unexpected(expected: &'static str, found: impl ToString) -> Self {
        Self::Unexpected { expected, found: found.to_string() }
    }

    pub fn in_member(self, name: &str) -> Self {
        Self::Member { name: name.to_owned(), error: Box::new(self) }
    }

    pub fn in_file(self, path: &Path) -> FileError {
        FileError { path: path.to_owned(), kind: self }
    }
}

/// A file's tensors in its own order, with names where it gives them.
pub type Tensors = Vec<(Option<String>, Tensor)>;

/// Reads a tensor file, whose format is told by its contents. Compressed members may expand to
/// `zip_expansion` bytes in all.
pub fn read(path: &Path, zip_expansion: usize) -> Result<Tensors, FileError> {
    let bytes = SharedBytes::open(path).map_err(FormatError::from);
    bytes.and_then(|bytes| read_bytes(bytes, zip_expansion)).map_err(|error| error.in_file(path))
}

/// Like [`read`], from a file's contents.
pub fn read_bytes(bytes: SharedBytes, zip_expansion: usize) -> Result<Tensors, FormatError> {
    match FileKind::of(&bytes) {
        FileKind::Npy => Ok(vec![(None, npy::read(&bytes)?)]),
        FileKind::Npz => npz::read(bytes, zip_expansion),
        FileKind::Safetensors => safetensors::read(&bytes),
        other => Err(FormatError::unexpected("an .npy, .npz or .safetensors file", other)),
    }
}

/// A format that tensors are written in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Npy,
    Npz,
    Safetensors,
}

impl Format {
    /// The one that a path's extension names.
    pub fn of(path: &Path) -> Result<Self, FileError> {
        match path.extension().unwrap_or_default().to_string_lossy().to_lowercase().as_str() {
            "npy" => Ok(Self::Npy),
            "npz" => Ok(Self::Npz),
            "safetensors" => Ok(Self::Safetensors),
            found => {
                let expected = "the extension npz, npy or safetensors";
                Err(FormatError::unexpected(expected, format_args!("{found:?}")).in_file(path))
            }
        }
    }

    /// The same, if it can hold this many tensors.
    pub fn holding(path: &Path, count: usize) -> Result<Self, FileError> {
        match Self::of(path)? {
            Self::Npy if count != 1 => {
                Err(FormatError::unexpected("one tensor for an .npy file", count).in_file(path))
            }
            format => Ok(format),
        }
    }
}

/// Writes tensors in the format that the path's extension names; an `.npy` file holds exactly
/// one. NumPy has no `bf16`, so its formats get those as `f32`.
pub fn write<'a>(
    path: &Path,
    tensors: impl IntoIterator<Item = (&'a str, TensorView<'a>)>,
) -> Result<(), FileError> {
    let tensors: Vec<_> = tensors.into_iter().collect();
    let format = Format::holding(path, tensors.len())?;
    let write = || -> Result<(), FormatError> {
        let mut file = Staged::create(path)?;
        match format {
            Format::Npy => npy::write(&mut file, tensors[0].1)?,
            Format::Npz => npz::write(&mut file, &tensors)?,
            Format::Safetensors => safetensors::write(&mut file, &tensors)?,
        }
        Ok(file.commit()?)
    };
    write().map_err(|error| error.in_file(path))
}

/// A tensor of a file's little-endian bytes. They stay uncopied, unless they are booleans other
/// than 0 and 1, or too few to defer.
pub fn stored_tensor(
    dtype: DType,
    shape: &[usize],
    bytes: SharedBytes,
) -> Result<Tensor, TensorError> {
    if bytes.len() < SMALLEST_DEFERRED && !bytes.is_resident() {
        return stored_tensor(dtype, shape, SharedBytes::new(bytes.to_vec()));
    }
    if dtype == DType::Bool && bytes.iter().any(|&byte| byte > 1) {
        return Tensor::new(shape, bytes.iter().map(|&byte| byte != 0).collect());
    }
    bytes.want();
    Tensor::from_shared(dtype, shape, bytes)
}

/// A tensor of the elements of `storage` at `offset + index . strides`, uncopied where they lie
/// in row-major order.
pub fn strided_tensor(
    dtype: DType,
    shape: &[usize],
    storage: &SharedBytes,
    offset: usize,
    strides: &[isize],
) -> Result<Tensor, FormatError> {
    let outside = || {
        let found = format!("{dtype}{shape:?} with strides {strides:?} from element {offset}");
        let found = format_args!("{found} in {} bytes", storage.len());
        FormatError::unexpected("a tensor that lies within its data", found)
    };
    let size = crate::byte_size(dtype, shape)?;
    if size == 0 {
        return Ok(Tensor::from_bytes(dtype, shape, Vec::new())?);
    }
    let dense = crate::contiguous_strides(shape);
    if strides.len() == shape.len()
        && (0..shape.len()).all(|axis| shape[axis] == 1 || strides[axis] == dense[axis])
    {
        let start = offset.checked_mul(dtype.size());
        let bytes = start.and_then(|start| storage.slice(start..start.checked_add(size)?));
        return Ok(stored_tensor(dtype, shape, bytes.ok_or_else(outside)?)?);
    }
    let mut bytes = zeroed_bytes(dtype, shape)?;
    crate::copy_strided(&storage.load()?, dtype.size(), offset, shape, strides, &mut bytes)
        .ok_or_else(outside)?;
    Ok(stored_tensor(dtype, shape, SharedBytes::new(bytes))?)
}

/// The bytes of a tensor of zeros. Memory that cannot be had is an error, not an abort.
pub fn zeroed_bytes(dtype: DType, shape: &[usize]) -> Result<Vec<u8>, TensorError> {
    bytemuck::try_zeroed_vec(crate::byte_size(dtype, shape)?)
        .map_err(|()| TensorError::TooLarge { dtype, shape: shape.to_vec() })
}
