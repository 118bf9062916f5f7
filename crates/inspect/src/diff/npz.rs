//! An `.npz` of every value of a run, which may be larger than memory should be.

use std::path::Path;

use pellucid_source::Limits;
use pellucid_tensor::files::{Archive, FormatError, read_bytes};
use pellucid_tensor::{Opener, Tensor};

/// Checks each array, and leaves in the file those that lie there as they would in memory.
pub fn open(path: &Path) -> Result<Vec<(String, Tensor)>, FormatError> {
    let expansion = Limits::default().zip_expansion;
    let mut archive = Archive::new(Opener::default().open(path)?, expansion)?;
    let mut arrays = Vec::new();
    for member in archive.names().to_vec() {
        let bytes = archive.read_checked(&member)?;
        let tensors = read_bytes(bytes.clone(), expansion);
        for (_, tensor) in tensors.map_err(|error| error.in_member(&member))? {
            let data = bytes.len().saturating_sub(tensor.byte_len())..bytes.len();
            let in_file = archive.read(&member)?.slice(data);
            let tensor = match in_file.filter(|_| bytes.ends_with(tensor.bytes())) {
                Some(data) => Tensor::from_shared(tensor.dtype(), tensor.shape(), data)?,
                None => tensor,
            };
            arrays.push((member.strip_suffix(".npy").unwrap_or(&member).to_owned(), tensor));
        }
    }
    Ok(arrays)
}
