//! The reader against programs that PyTorch exported; `../fixtures/export.py` writes them.

mod archives;
mod eager;
mod folders;
mod quantized;
mod state;

use std::path::{Path, PathBuf};

fn fixture(name: &str, extension: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/fixtures/{name}.{extension}"))
}
