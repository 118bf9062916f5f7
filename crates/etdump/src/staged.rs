//! Files that appear under their name only when they are whole.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use tempfile::TempPath;

/// A file that is written under a temporary name, and removed if it is dropped uncommitted.
#[derive(Debug)]
pub struct Staged {
    path: PathBuf,
    temporary: Option<TempPath>,
}

impl Staged {
    pub fn create(path: &Path) -> io::Result<(Self, File)> {
        let path = std::path::absolute(path)?;
        // A rename would replace a device or a pipe, instead of writing to it.
        if path.metadata().is_ok_and(|found| !found.is_file()) {
            let file = File::options().write(true).open(&path)?;
            return Ok((Self { path, temporary: None }, file));
        }
        let (file, temporary) = tempfile::Builder::new()
            .prefix("pellucid-")
            .suffix(".etdp.tmp")
            .make_in(path.parent().unwrap_or(&path), |name| File::create_new(name))?
            .into_parts();
        Ok((Self { path, temporary: Some(temporary) }, file))
    }

    pub fn with_contents(path: &Path, bytes: &[u8]) -> io::Result<Self> {
        let (staged, mut file) = Self::create(path)?;
        file.write_all(bytes)?;
        Ok(staged)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Gives the file its name, if it does not have it yet.
    pub fn commit(&mut self) -> io::Result<()> {
        match self.temporary.take().map(|temporary| temporary.persist(&self.path)) {
            Some(Err(failure)) => {
                self.temporary = Some(failure.path);
                Err(failure.error)
            }
            _ => Ok(()),
        }
    }
}

/// Replaces a file in one step, so that no reader sees a part of it.
pub fn write_atomically(path: &Path, bytes: &[u8]) -> io::Result<()> {
    Staged::with_contents(path, bytes)?.commit()
}
