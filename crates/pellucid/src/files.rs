//! What a front end asks before it writes a file.

use std::path::{Path, PathBuf};

use pellucid_etdump::Dump;
use pellucid_tensor::Opener;
use pellucid_tensor::files::FileKind;

use crate::{Graph, Limits};

/// A file and those that it refers to: a model's external data, or a dump's debug buffer. What
/// cannot be read refers to nothing.
pub fn files_read_with(path: &Path, limits: &Limits) -> Vec<PathBuf> {
    let opener = Opener::default();
    // A pipe can be read only once.
    let contents = path.is_file().then(|| opener.open(path).ok()).flatten();
    let referred = match contents.map(|contents| FileKind::of(&contents)) {
        Some(FileKind::Dump) => {
            Dump::open(path).iter().filter_map(Dump::buffer_path).map(Path::to_owned).collect()
        }
        Some(FileKind::Unknown) => {
            let _ = Graph::open(path, &opener, limits);
            opener.paths()
        }
        _ => Vec::new(),
    };
    [vec![path.to_owned()], referred].concat()
}
