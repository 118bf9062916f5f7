//! A file that is read in parts, and that gives the bytes it had when it was opened or an error.

use std::fs::{File, Metadata};
use std::io;
use std::ops::{DerefMut, Range};
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::SystemTime;

use memmap2::MmapMut;
use xxhash_rust::xxh3::xxh3_64;

use super::deferred::Origin;
use super::{ReadError, SharedBytes, Storage};

/// The bytes that one checksum covers.
const BLOCK: usize = 16 << 10;
/// The bytes that are read at once: few enough to be in the cache when they are summed.
const RUN: usize = 16 * BLOCK;
/// In the place of the checksum of a block that was never read, and of one that holds a tensor.
const UNSEEN: u64 = 0;
const WANTED: u64 = 1;
const CACHE_LINE: usize = 64;
const HUGE_PAGE: usize = 2 << 20;

pub(super) struct CheckedFile {
    path: PathBuf,
    /// An open file outlives its name. Without one, the path is opened for each read.
    held: Option<File>,
    len: usize,
    modified: Option<SystemTime>,
    checksums: Vec<AtomicU64>,
}

impl CheckedFile {
    pub fn new(path: PathBuf, held: Option<File>, metadata: &Metadata) -> io::Result<Self> {
        let len = usize::try_from(metadata.len()).map_err(io::Error::other)?;
        let mut checksums = Vec::new();
        checksums.try_reserve_exact(len.div_ceil(BLOCK))?;
        checksums.resize_with(len.div_ceil(BLOCK), || AtomicU64::new(UNSEEN));
        Ok(Self { path, held, len, modified: metadata.modified().ok(), checksums })
    }

    pub fn len(&self) -> usize {
        self.len
    }

    /// Sums the wanted blocks that were never read. Until then only the file's size and time vouch for
    /// them, and a copy may preserve both.
    pub fn seal(&self) -> Result<(), ReadError> {
        let mut scratch = vec![0; RUN];
        for (run, checksums) in self.checksums.chunks(RUN / BLOCK).enumerate() {
            let wanted = |checksum: &AtomicU64| checksum.load(Ordering::Relaxed) == WANTED;
            if checksums.iter().any(wanted) {
                let start = run * RUN;
                self.fill(start, &mut scratch[..RUN.min(self.len - start)])?;
            }
        }
        Ok(())
    }

    /// Reads whole blocks, from the one that begins at `start`.
    fn fill(&self, start: usize, buffer: &mut [u8]) -> Result<(), ReadError> {
        let path = || self.path.clone();
        match self.read_unchanged(start, buffer) {
            Ok(true) => Ok(()),
            Err(error) if error.kind() != io::ErrorKind::UnexpectedEof => {
                Err(ReadError::Io { path: path(), kind: error.kind(), message: error.to_string() })
            }
            _ => Err(ReadError::Changed { path: path() }),
        }
    }

    /// Whether the bytes that were read are the ones that the file had.
    fn read_unchanged(&self, start: usize, buffer: &mut [u8]) -> io::Result<bool> {
        let file = match &self.held {
            Some(file) => file,
            None => &File::open(&self.path)?,
        };
        let mut first_seen = Vec::new();
        for (offset, run) in (start..).step_by(RUN).zip(buffer.chunks_mut(RUN)) {
            read_exact_at(file, run, offset as u64)?;
            for (checksum, block) in self.checksums[offset / BLOCK..].iter().zip(run.chunks(BLOCK))
            {
                let found = xxh3_64(block).max(WANTED + 1);
                match checksum.load(Ordering::Relaxed) {
                    UNSEEN | WANTED => first_seen.push((checksum, found)),
                    expected if expected == found => {}
                    _ => return Ok(false),
                }
            }
        }
        if !first_seen.is_empty() {
            let now = file.metadata()?;
            if now.len() != self.len as u64 || now.modified().ok() != self.modified {
                return Ok(false);
            }
        }
        first_seen.iter().for_each(|(checksum, found)| checksum.store(*found, Ordering::Relaxed));
        Ok(true)
    }

    /// Reads `blocks` into `memory`, placed so that `wanted` begins a cache line.
    fn read_into(
        &self,
        mut memory: impl Storage + DerefMut<Target = [u8]>,
        blocks: Range<usize>,
        wanted: Range<usize>,
    ) -> Result<SharedBytes, ReadError> {
        let before = wanted.start - blocks.start;
        let padding = (memory.as_ptr().addr() + before).wrapping_neg() % CACHE_LINE;
        self.fill(blocks.start, &mut memory[padding..][..blocks.len()])?;
        Ok(SharedBytes::new(memory).part(padding + before..padding + before + wanted.len()))
    }
}

impl Origin for CheckedFile {
    fn want(&self, range: Range<usize>) {
        for checksum in &self.checksums[range.start / BLOCK..range.end.div_ceil(BLOCK)] {
            checksum.fetch_max(WANTED, Ordering::Relaxed);
        }
    }

    fn read(&self, range: Range<usize>) -> Result<SharedBytes, ReadError> {
        let blocks = range.start / BLOCK * BLOCK..range.end.next_multiple_of(BLOCK).min(self.len);
        let bytes = blocks.len() + CACHE_LINE;
        let exhausted = ReadError::Memory { bytes };
        if bytes < HUGE_PAGE {
            let memory = bytemuck::try_zeroed_vec::<u8>(bytes).or(Err(exhausted))?;
            return self.read_into(memory, blocks, range);
        }
        // Pages of its own go back to the system when they are dropped, which the heap's need not.
        let memory = MmapMut::map_anon(bytes.next_multiple_of(HUGE_PAGE)).or(Err(exhausted))?;
        #[cfg(target_os = "linux")]
        let _ = memory.advise_range(memmap2::Advice::HugePage, 0, bytes / HUGE_PAGE * HUGE_PAGE);
        self.read_into(memory, blocks, range)
    }
}

// SAFETY: these mappings are anonymous, so they change only through a unique reference.
#[allow(unsafe_code)]
unsafe impl Storage for MmapMut {
    fn bytes(&self) -> &[u8] {
        self
    }
}

/// The file's own position is not used: threads share it, and so do processes after a fork.
#[cfg(unix)]
fn read_exact_at(file: &File, buffer: &mut [u8], offset: u64) -> io::Result<()> {
    std::os::unix::fs::FileExt::read_exact_at(file, buffer, offset)
}

#[cfg(windows)]
fn read_exact_at(file: &File, buffer: &mut [u8], offset: u64) -> io::Result<()> {
    match std::os::windows::fs::FileExt::seek_read(file, buffer, offset)? == buffer.len() {
        true => Ok(()),
        false => Err(io::ErrorKind::UnexpectedEof.into()),
    }
}
