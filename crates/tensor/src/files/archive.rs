//! Reading the members of a zip file, within a bound on how far they expand.

use std::io::{self, BufReader, Read, Seek, SeekFrom};

use zip::read::{ArchiveOffset, Config};
use zip::result::ZipError;
use zip::{CompressionMethod, ZipArchive};

use super::FormatError;
use crate::SharedBytes;

impl From<ZipError> for FormatError {
    fn from(error: ZipError) -> Self {
        Self::unexpected("an intact zip file", format_args!("a fault: {error}"))
    }
}

/// A zip file.
pub struct Archive {
    bytes: SharedBytes,
    zip: ZipArchive<BufReader<Cursor>>,
    names: Vec<String>,
}

impl Archive {
    /// Refuses an archive whose members would take more than `zip_expansion` bytes beside it.
    pub fn new(bytes: SharedBytes, zip_expansion: usize) -> Result<Self, FormatError> {
        let mut zip = open(&bytes)?;
        let (mut expanded, mut packed) = (0u64, 0u64);
        for index in 0..zip.len() {
            let member = zip.by_index_raw(index)?;
            packed = packed.saturating_add(member.compressed_size());
            if member.compression() != CompressionMethod::Stored {
                expanded = expanded.saturating_add(member.size());
            }
        }
        if packed > bytes.len() as u64 {
            return Err(FormatError::unexpected("an intact zip file", "members that overlap"));
        }
        let found = usize::try_from(expanded).unwrap_or(usize::MAX);
        if found > zip_expansion {
            return Err(FormatError::ZipExpansion { allowed: zip_expansion, found });
        }
        Ok(Self { bytes, names: names(&zip)?, zip })
    }

    /// The members' names, in the archive's order.
    pub fn names(&self) -> &[String] {
        &self.names
    }

    /// A member's contents. Those stored uncompressed are neither copied nor looked at.
    pub fn read(&mut self, name: &str) -> Result<SharedBytes, FormatError> {
        self.read_member(name).map_err(|error| error.in_member(name))
    }

    /// Like [`read`](Self::read), but the checksum of an uncompressed member is verified too.
    pub fn read_checked(&mut self, name: &str) -> Result<SharedBytes, FormatError> {
        let bytes = self.read(name)?.load()?;
        let mut member = self.zip.by_name(name)?;
        if member.compression() == CompressionMethod::Stored {
            io::copy(&mut member, &mut io::sink())
                .map_err(|error| FormatError::from(error).in_member(name))?;
        }
        Ok(bytes)
    }

    fn read_member(&mut self, name: &str) -> Result<SharedBytes, FormatError> {
        let member = self.zip.by_name(name)?;
        let size = member.size();
        let bytes = if member.compression() == CompressionMethod::Stored {
            let range = |start: u64| {
                Some(start.try_into().ok()?..start.checked_add(size)?.try_into().ok()?)
            };
            let start = member.data_start().filter(|_| size == member.compressed_size());
            start.and_then(range).and_then(|range| self.bytes.slice(range))
        } else {
            // One byte more shows a wrong size, and reaches the end, where the checksum is tested.
            let mut bytes = Vec::new();
            member.take(size.saturating_add(1)).read_to_end(&mut bytes)?;
            (bytes.len() as u64 == size).then(|| SharedBytes::new(bytes))
        };
        bytes.ok_or_else(|| FormatError::unexpected("a member of its stated size", "another size"))
    }
}

fn open(bytes: &SharedBytes) -> Result<ZipArchive<BufReader<Cursor>>, ZipError> {
    // Left to look for the archive's start, the library can take the second member for the first.
    let config = Config { archive_offset: ArchiveOffset::Known(0) };
    ZipArchive::with_config(config, BufReader::new(Cursor { bytes: bytes.clone(), position: 0 }))
}

fn names(zip: &ZipArchive<impl Read + Seek>) -> Result<Vec<String>, ZipError> {
    zip.file_names().map(|name| Ok(name?.into_owned())).collect()
}

pub(super) fn names_in(bytes: &SharedBytes) -> Result<Vec<String>, ZipError> {
    names(&open(bytes)?)
}

/// Unlike the standard cursor, it loads only what is read of deferred bytes.
struct Cursor {
    bytes: SharedBytes,
    position: u64,
}

impl Read for Cursor {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let start = self.position.min(self.bytes.len() as u64) as usize;
        let len = buffer.len().min(self.bytes.len() - start);
        let part = self.bytes.part(start..start + len).load().map_err(io::Error::other)?;
        buffer[..len].copy_from_slice(&part);
        self.position += len as u64;
        Ok(len)
    }
}

impl Seek for Cursor {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::Current(offset) => self.position.checked_add_signed(offset),
            SeekFrom::End(offset) => (self.bytes.len() as u64).checked_add_signed(offset),
        };
        self.position = position.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}
