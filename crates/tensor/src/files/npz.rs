//! NumPy's archive of named arrays.

use std::io::{self, Seek, Write};

use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

use super::{Archive, FormatError, Tensors, npy};
use crate::{SharedBytes, TensorView};

pub(super) fn read(bytes: SharedBytes, zip_expansion: usize) -> Result<Tensors, FormatError> {
    let mut archive = Archive::new(bytes, zip_expansion)?;
    let members = archive.names().to_vec();
    let read_member = |member: String| {
        let bytes = archive.read_checked(&member)?;
        let tensor = npy::read(&bytes).map_err(|error| error.in_member(&member))?;
        let name = member.strip_suffix(".npy").unwrap_or(&member);
        Ok((Some(name.to_owned()), tensor))
    };
    members.into_iter().map(read_member).collect()
}

/// `numpy.load` gives each tensor under its name, which may be used once.
pub(super) fn write(
    out: impl Write + Seek,
    tensors: &[(&str, TensorView<'_>)],
) -> Result<(), FormatError> {
    let mut zip = ZipWriter::new(out);
    for &(name, tensor) in tensors {
        write_member(&mut zip, &format!("{name}.npy"), tensor)
            .map_err(|error| FormatError::from(error).in_member(name))?;
    }
    zip.finish().map_err(io::Error::from)?;
    Ok(())
}

fn write_member(
    zip: &mut ZipWriter<impl Write + Seek>,
    member: &str,
    tensor: TensorView<'_>,
) -> io::Result<()> {
    if member.contains('\0') || member.len() > usize::from(u16::MAX) {
        return Err(io::Error::other("a zip file cannot hold this name"));
    }
    let options =
        SimpleFileOptions::default().compression_method(CompressionMethod::Stored).large_file(true);
    zip.start_file(member, options)?;
    npy::write(zip, tensor)
}
