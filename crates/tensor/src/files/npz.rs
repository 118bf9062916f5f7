//! NumPy's archive of named arrays.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

use super::{Archive, FileError, FormatError, Tensors, npy};
use crate::{SharedBytes, TensorView};

pub(super) fn read(bytes: SharedBytes, zip_expansion: usize) -> Result<Tensors, FormatError> {
    let mut archive = Archive::new(bytes, zip_expansion)?;
    let members = archive.names().to_vec();
    let read_member = |member: String| {
        let bytes = archive.read_checked(&member)?;
        let tensor = npy::read(&bytes).map_err(|error| error.in_member(&member))?;
        let name = member.strip_suffix(".npy").unwrap_or(&member);
        // `numpy.savez` numbers the arrays that it is given without a name.
        let unnamed = name.strip_prefix("arr_").is_some_and(|rest| rest.parse::<u32>().is_ok());
        Ok(((!unnamed).then(|| name.to_owned()), tensor))
    };
    members.into_iter().map(read_member).collect()
}

/// Writes an `.npz` file of any size, one tensor at a time.
pub struct NpzWriter {
    path: PathBuf,
    zip: ZipWriter<BufWriter<File>>,
}

impl NpzWriter {
    pub fn create(path: &Path) -> Result<Self, FileError> {
        let file = File::create(path).map_err(|error| FormatError::from(error).in_file(path))?;
        Ok(Self { path: path.to_owned(), zip: ZipWriter::new(BufWriter::new(file)) })
    }

    /// Adds a tensor that `numpy.load` gives under `name`. A name may be used once.
    pub fn add(&mut self, name: &str, tensor: TensorView<'_>) -> Result<(), FileError> {
        self.write_member(&format!("{name}.npy"), tensor)
            .map_err(|error| FormatError::from(error).in_member(name).in_file(&self.path))
    }

    fn write_member(&mut self, member: &str, tensor: TensorView<'_>) -> io::Result<()> {
        if member.contains('\0') || member.len() > usize::from(u16::MAX) {
            return Err(io::Error::other("a zip file cannot hold this name"));
        }
        let options = SimpleFileOptions::default()
            .compression_method(CompressionMethod::Stored)
            .large_file(true);
        self.zip.start_file(member, options)?;
        npy::write(&mut self.zip, tensor)
    }

    /// Writes the directory, without which the file cannot be read.
    pub fn finish(self) -> Result<(), FileError> {
        let flushed = self.zip.finish().map_err(io::Error::from).and_then(|mut file| file.flush());
        flushed.map_err(|error| FormatError::from(error).in_file(&self.path))
    }
}
