//! Opening the files of one model or dump.

use std::cell::RefCell;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use super::checked::CheckedFile;
use super::{ReadError, SharedBytes, mapped};

/// Files are read whole until they come to this many bytes, so that a small model never needs its
/// files again.
const MOST_READ_WHOLE: u64 = 8 << 20;
/// Files that are kept open. A model may have one for each weight, and descriptors are scarce.
const MOST_HELD: usize = 64;

/// Opens files so that nothing done to them later can change their bytes. Those of large files
/// are deferred, and reading them fails if they have changed. Clones are the same opener.
#[derive(Clone, Default)]
pub struct Opener {
    maps: bool,
    opened: Rc<RefCell<Opened>>,
}

#[derive(Default)]
struct Opened {
    paths: Vec<PathBuf>,
    read_whole: u64,
    checked: Vec<Arc<CheckedFile>>,
}

#[allow(unsafe_code)]
impl Opener {
    /// An opener that maps large files in place.
    ///
    /// # Safety
    /// No file that it opens is changed or cut short while any of its bytes are in use.
    pub unsafe fn mapping() -> Self {
        Self { maps: true, ..Self::default() }
    }

    /// The contents of a file.
    pub fn open(&self, path: &Path) -> io::Result<SharedBytes> {
        let file = File::open(path)?;
        let (metadata, mut opened) = (file.metadata()?, self.opened.borrow_mut());
        opened.paths.push(path.to_owned());
        if !metadata.is_file() || opened.read_whole + metadata.len() < MOST_READ_WHOLE {
            opened.read_whole += metadata.len();
            return SharedBytes::read_whole(file);
        }
        if self.maps {
            // SAFETY: the caller of `mapping` has promised it.
            return unsafe { mapped::map(&file) };
        }
        let held = (opened.checked.len() < MOST_HELD).then_some(file);
        let file = Arc::new(CheckedFile::new(std::path::absolute(path)?, held, &metadata)?);
        opened.checked.push(file.clone());
        let all = 0..file.len();
        Ok(SharedBytes::defer(file, all))
    }

    /// The files that it has opened.
    pub fn paths(&self) -> Vec<PathBuf> {
        self.opened.borrow().paths.clone()
    }

    /// Reads through the tensors that were not read yet, so that from now on a change is noticed even
    /// if it keeps a file's size and time, and a new time alone does no harm.
    pub fn seal(&self) -> Result<(), ReadError> {
        self.opened.borrow().checked.iter().try_for_each(|file| file.seal())
    }
}
