//! Finding the files that hold a model's external data, and no others.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap};
use std::io;
use std::path::{Component, Path, PathBuf};

use pellucid_tensor::files::FileKind;
use pellucid_tensor::{Opener, SharedBytes};

use crate::Error;
use crate::error::invalid;

pub(crate) struct ExternalData {
    opener: Opener,
    folder: Option<PathBuf>,
    /// Where the model's file really is, if it is a symbolic link.
    real_folder: Option<PathBuf>,
    opened: HashMap<PathBuf, SharedBytes>,
    /// The same files, under the names that the model uses.
    pub named: BTreeMap<String, SharedBytes>,
}

impl ExternalData {
    pub fn new(folder: Option<&Path>, opener: &Opener) -> Self {
        // Joining makes the empty path, the parent of a bare file name, the working directory.
        let folder = folder.map(|folder| Path::new(".").join(folder));
        let (opened, named) = Default::default();
        Self { opener: opener.clone(), folder, real_folder: None, opened, named }
    }

    pub fn beside(model: &Path, opener: &Opener) -> Self {
        let real_folder = model.canonicalize().ok().and_then(|path| Some(path.parent()?.into()));
        Self { real_folder, ..Self::new(model.parent(), opener) }
    }

    /// The contents of a file, which is opened only once.
    pub fn open(&mut self, location: &str) -> Result<SharedBytes, Error> {
        let bytes = self.find(location)?;
        self.named.insert(location.to_owned(), bytes.clone());
        Ok(bytes)
    }

    fn find(&mut self, location: &str) -> Result<SharedBytes, Error> {
        let Some(folder) = &self.folder else {
            return Err(invalid!(
                "data is in the file {location:?}, but no folder to find it in is known"
            ));
        };
        let outside =
            || invalid!("expected external data inside the model's folder, found {location:?}");
        let unreadable = |error: io::Error| {
            let text = format!("cannot read external data {:?}: {error}", folder.join(location));
            Error::from(io::Error::new(error.kind(), text))
        };
        let descends = |part| matches!(part, Component::Normal(_) | Component::CurDir);
        if !Path::new(location).components().all(descends) {
            return Err(outside());
        }
        let path = folder.join(location).canonicalize().map_err(unreadable)?;
        let entry = match self.opened.entry(path) {
            Entry::Occupied(entry) => return Ok(entry.get().clone()),
            Entry::Vacant(entry) => entry,
        };
        let (path, real) = (entry.key(), folder.canonicalize().map_err(unreadable)?);
        let mut roots = cache_stores(&real).chain([real.clone()]).chain(self.real_folder.clone());
        if !roots.any(|root| path.starts_with(root)) {
            return Err(outside());
        }
        if !path.is_file() {
            return Err(invalid!("expected external data {location:?} to be a regular file"));
        }
        let bytes = self.opener.open(path).map_err(unreadable)?;
        if let kind @ FileKind::LfsPointer = FileKind::of(&bytes) {
            return Err(invalid!("expected external data in {location:?}, found {kind}"));
        }
        Ok(entry.insert(bytes).clone())
    }
}

/// In a Hugging Face cache, the files under `CACHE/REPOSITORY/snapshots` are links into a folder
/// `blobs` of the repository or of the cache.
fn cache_stores(folder: &Path) -> impl Iterator<Item = PathBuf> {
    let snapshots = folder.ancestors().filter(|ancestor| ancestor.ends_with("snapshots"));
    snapshots.flat_map(|snapshots| snapshots.ancestors().skip(1).take(2)).map(|up| up.join("blobs"))
}
