//! Refuses, before any work, the files that a command could not or must not write.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use pellucid::Limits;
use pellucid_onnx::test_case;
use pellucid_tensor::files::{self, Staged};
use same_file::is_same_file;

use crate::Result;

/// The files of one command.
#[derive(Default)]
pub struct Paths {
    read: Vec<PathBuf>,
    /// Each with the flag that names it.
    written: Vec<(&'static str, PathBuf)>,
    limits: Limits,
}

impl Paths {
    /// With the limits under which its model is read.
    pub fn within(limits: Limits) -> Self {
        Self { limits, ..Self::default() }
    }

    /// The files that these refer to count too.
    pub fn reads(mut self, paths: impl IntoIterator<Item: AsRef<Path>>) -> Self {
        self.read.extend(paths.into_iter().map(|path| path.as_ref().to_owned()));
        self
    }

    pub fn writes(mut self, flag: &'static str, path: Option<impl AsRef<Path>>) -> Self {
        self.written.extend(path.map(|path| (flag, path.as_ref().to_owned())));
        self
    }

    /// Like [`writes`](Self::writes), for a file whose extension chooses its format.
    pub fn writes_tensors(self, flag: &'static str, path: Option<&PathBuf>) -> Result<Self> {
        if let Some(path) = path {
            files::Format::of(path).map_err(|error| format!("{flag}: {error}"))?;
        }
        Ok(self.writes(flag, path))
    }

    pub fn check(self) -> Result<()> {
        let mut taken = HashMap::new();
        for (flag, path) in &self.written {
            // A device loses nothing, and opening a pipe would end its reader.
            if path.metadata().is_ok_and(|found| !found.is_file() && !found.is_dir()) {
                continue;
            }
            let shown = path.display();
            let target = Staged::create(path).and_then(|_| files::resolve(path));
            let target = target.map_err(|error| format!("{flag}: {shown}: {error}"))?;
            if let Some(other) = taken.insert(target, flag) {
                Err(format!("{shown}: {other} and {flag} need a file each"))?;
            }
        }
        self.check_spares_what_is_read()
    }

    /// Checks a command that writes a backend-test folder, which need not exist, and nothing else.
    pub fn check_writes_test(mut self, flag: &'static str, folder: &Path) -> Result<()> {
        let replaced = test_case::replaceable_files(folder);
        let replaced = replaced.map_err(|error| format!("{flag}: {error}"))?;
        let absolute = std::path::absolute(folder)?;
        let existing = absolute.ancestors().find(|ancestor| ancestor.exists()).unwrap_or(folder);
        Staged::create(&existing.join(".pellucid"))
            .map_err(|error| format!("{flag}: {}: {error}", folder.display()))?;
        self.written.extend(replaced.into_iter().map(|path| (flag, path)));
        self.check_spares_what_is_read()
    }

    fn check_spares_what_is_read(&self) -> Result<()> {
        let existing: Vec<_> = self.written.iter().filter(|(_, path)| path.is_file()).collect();
        if existing.is_empty() {
            return Ok(());
        }
        let read = self.read.iter().flat_map(|path| pellucid::files_read_with(path, &self.limits));
        for read in read.filter(|read| read.is_file()) {
            let is_read = |path| is_same_file(path, &read).unwrap_or(false);
            if let Some((flag, path)) = existing.iter().find(|(_, path)| is_read(path)) {
                Err(format!(
                    "{flag}: will not overwrite {}, which this command reads",
                    path.display()
                ))?;
            }
        }
        Ok(())
    }
}
