//! Reads torch.export archives into pellucid's source graph.
//!
//! Each exported node becomes one source node, whose expansion spells it out in ONNX operators.

#![forbid(unsafe_code)]

mod alias;
mod archive;
mod aten;
mod call;
mod control;
mod emit;
mod guards;
mod import;
mod pickle;
mod python;
mod reader;
mod schema;
mod sympy;
mod value;

use std::path::Path;

use pellucid_source::{Limits, Model, file as error};
use pellucid_tensor::files::FileKind;
use pellucid_tensor::{SharedBytes, check_reads};

pub use aten::operators;
pub use error::{Error, ErrorKind};

/// Whether these are the contents of a `.pt2` file.
pub fn is_archive(bytes: &SharedBytes) -> bool {
    FileKind::of(bytes) == FileKind::TorchExport
}

/// Loads the program that `torch.export.save` wrote.
pub fn load(path: &Path, limits: &Limits) -> Result<Model, Error> {
    let load = || load_bytes(SharedBytes::open(path)?, limits);
    load().map_err(|error| error.in_file(path))
}

/// Like [`load`]. Row-major weights that are stored uncompressed stay slices of `bytes`.
pub fn load_bytes(bytes: SharedBytes, limits: &Limits) -> Result<Model, Error> {
    check_reads(|| {
        let (program, weights) = archive::open(bytes, limits)?;
        import::model(&program, weights, limits)
    })
}
