//! `pellucid._native`: the engine's calls, which the Python package wraps.
//!
//! Results that the command line has as JSON cross over as that JSON.

#![cfg(feature = "extension")]

mod arrays;
mod debug;
mod decoder;
mod error;
mod kinds;
mod log;
mod model;
mod overrides;
mod profile;
mod signals;
mod switches;

use pyo3::prelude::*;

use error::Result;

/// Does `work` without the GIL, unless a signal ends it, and then hands what it logged to Python's logging.
fn released<T: Send>(py: Python<'_>, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    log::forwarded(py, || py.detach(|| signals::handled(work)))??
}

fn json(value: &impl serde::Serialize) -> Result<String> {
    Ok(serde_json::to_string(value)
        .map_err(|error| pellucid::Error::Internal(error.to_string()))?)
}

/// Runs the `pellucid` command, and gives its exit status.
#[pyfunction]
fn command(py: Python<'_>, arguments: Vec<std::ffi::OsString>) -> u8 {
    py.detach(|| pellucid_cli::main(arguments))
}

#[pymodule]
mod _native {
    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::command;
    #[pymodule_export]
    use crate::debug::{Comparison, Inspector, bisect, diff};
    #[pymodule_export]
    use crate::decoder::Decoder;
    #[pymodule_export]
    use crate::model::{Cancellation, Model};
    #[pymodule_export]
    use crate::profile::Profile;
    #[pymodule_export]
    use crate::switches::{OptimizeGuard, optimize, passes, set_optimize, set_seed};

    #[pymodule_init]
    fn init(module: &Bound<'_, PyModule>) -> PyResult<()> {
        crate::log::install();
        module.add("__version__", env!("CARGO_PKG_VERSION"))
    }
}
