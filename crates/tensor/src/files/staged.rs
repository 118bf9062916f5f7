//! The one way in which files are written: whole or not at all.

use std::fs::{self, File};
use std::io::{self, BufWriter, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use same_file::Handle;
use tempfile::{NamedTempFile, TempPath};

/// Linux's own bound on the links in a path.
const MOST_LINKS: usize = 40;

/// A file that takes the place of the one at its path when it is committed, with that one's mode.
/// Until then it has no name, so nothing is left of it however the process ends.
#[derive(Debug)]
pub struct Staged {
    path: PathBuf,
    /// Where the path leads. `None` for a device or a pipe, which is written to directly.
    target: Option<PathBuf>,
    file: BufWriter<File>,
}

/// A whole file under a temporary name, which only has to be renamed.
#[derive(Debug)]
pub struct Ready {
    temporary: TempPath,
    target: PathBuf,
}

impl Staged {
    /// Fails now, if it can be told that the path cannot be written.
    pub fn create(path: &Path) -> io::Result<Self> {
        let path = std::path::absolute(path)?;
        // A rename would replace even a file that may not be written to.
        let (target, file) = match File::options().write(true).open(&path) {
            Ok(device) if !device.metadata()?.is_file() => (None, device),
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
            _ => {
                let target = resolve(&path)?;
                let file = unnamed_in(folder_of(&target))?;
                (Some(target), file)
            }
        };
        Ok(Self { path, target, file: BufWriter::new(file) })
    }

    pub fn with_contents(path: &Path, bytes: &[u8]) -> io::Result<Self> {
        let mut staged = Self::create(path)?;
        staged.write_all(bytes)?;
        Ok(staged)
    }

    /// The path that it was given, made absolute.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Whether both would take the place of one file.
    pub fn collides_with(&self, other: &Self) -> bool {
        self.target.is_some() && self.target == other.target
    }

    /// Gives the file its name. It may be written to, and committed, again.
    pub fn commit(&mut self) -> io::Result<()> {
        commit_together(self.ready()?)
    }

    /// Does all that may fail but the rename. There is none to do if the file has its name already.
    pub fn ready(&mut self) -> io::Result<Option<Ready>> {
        self.file.flush()?;
        let (Some(target), file) = (&self.target, self.file.get_mut()) else { return Ok(None) };
        let earlier = fs::metadata(target).ok();
        if let Some(earlier) = &earlier {
            let own = Handle::from_file(file.try_clone()?)?;
            if Handle::from_path(target).is_ok_and(|found| found == own) {
                return Ok(None);
            }
            take_over(file, earlier)?;
        }
        let temporary = match beside(target, |name| link(file, name)) {
            Ok(linked) => linked.into_temp_path(),
            Err(_) => {
                let (mut copy, name) = beside(target, create_new)?.into_parts();
                file.rewind()?;
                io::copy(file, &mut copy)?;
                earlier.iter().try_for_each(|earlier| take_over(&copy, earlier))?;
                *file = copy;
                name
            }
        };
        Ok(Some(Ready { temporary, target: target.clone() }))
    }
}

impl Write for Staged {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

impl Seek for Staged {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.file.seek(to)
    }
}

/// Renames files that belong together. If one fails, the earlier files are put back.
pub fn commit_together(files: impl IntoIterator<Item = Ready>) -> io::Result<()> {
    let (mut files, mut renamed) = (files.into_iter().peekable(), Vec::new());
    while let Some(Ready { temporary, target }) = files.next() {
        let spare = |_| beside(&target, |name| fs::hard_link(&target, name));
        let earlier = files.peek().map(spare);
        if let Err(failure) = temporary.persist(&target) {
            renamed.into_iter().for_each(put_back);
            return Err(failure.error);
        }
        renamed.extend(earlier.map(|earlier| (earlier, target)));
    }
    Ok(())
}

/// As far as that can be done: the error to report is the one that made it necessary.
fn put_back((earlier, target): (io::Result<NamedTempFile<()>>, PathBuf)) {
    match earlier {
        Ok(earlier) => drop(earlier.persist(target)),
        Err(error) if error.kind() == io::ErrorKind::NotFound => drop(fs::remove_file(target)),
        Err(_) => {}
    }
}

/// Replaces a file in one step, so that no reader sees a part of it.
pub fn write_atomically(path: &Path, bytes: &[u8]) -> io::Result<()> {
    Staged::with_contents(path, bytes)?.commit()
}

/// The file that a write to `path` makes or replaces, at the end of any links. Its folder exists.
pub fn resolve(path: &Path) -> io::Result<PathBuf> {
    let mut path = std::path::absolute(path)?;
    for _ in 0..MOST_LINKS {
        match fs::read_link(&path) {
            Ok(target) => path = folder_of(&path).join(target),
            Err(_) => break,
        }
    }
    let names_a_folder = path.to_string_lossy().ends_with(std::path::is_separator);
    let name = path.file_name().filter(|_| !names_a_folder).ok_or(io::ErrorKind::IsADirectory)?;
    Ok(folder_of(&path).canonicalize()?.join(name))
}

fn folder_of(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

/// Makes a file under a temporary name in the folder of `path`.
fn beside<T>(
    path: &Path,
    make: impl FnMut(&Path) -> io::Result<T>,
) -> io::Result<NamedTempFile<T>> {
    tempfile::Builder::new().prefix(".pellucid-").suffix(".tmp").make_in(folder_of(path), make)
}

fn create_new(path: &Path) -> io::Result<File> {
    File::create_new(path)
}

/// Makes a file fit to replace an earlier one, which a power cut must then not cost us.
fn take_over(file: &File, earlier: &fs::Metadata) -> io::Result<()> {
    #[cfg(unix)]
    {
        use std::os::unix::fs::{MetadataExt, fchown};
        // Only some may give a file away; it is written all the same.
        let _ = fchown(file, None, Some(earlier.gid()));
        let _ = fchown(file, Some(earlier.uid()), None);
    }
    if file.metadata()?.permissions() != earlier.permissions() {
        file.set_permissions(earlier.permissions())?;
    }
    file.sync_data()
}

/// Linux can give such a file a name later. Elsewhere it has to be copied.
fn unnamed_in(folder: &Path) -> io::Result<File> {
    #[cfg(target_os = "linux")]
    {
        use std::os::unix::fs::OpenOptionsExt;
        let mut options = File::options();
        if let Ok(file) = options.read(true).write(true).custom_flags(libc::O_TMPFILE).open(folder)
        {
            return Ok(file);
        }
    }
    tempfile::tempfile_in(folder)
}

#[cfg(target_os = "linux")]
fn link(file: &File, name: &Path) -> io::Result<()> {
    use rustix::fs::{AtFlags, CWD, linkat};
    let own = format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(file));
    Ok(linkat(CWD, own, CWD, name, AtFlags::SYMLINK_FOLLOW)?)
}

#[cfg(not(target_os = "linux"))]
fn link(_: &File, _: &Path) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}
