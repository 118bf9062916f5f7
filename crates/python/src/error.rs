//! The engine's errors as the exceptions of `pellucid._errors`.

use std::fmt::Display;
use std::io::ErrorKind;

use pellucid::inspect::InspectError;
use pellucid::{DumpError, Error, Interrupted};
use pyo3::prelude::*;

mod class {
    pyo3::import_exception!(pellucid._errors, Cancelled);
    pyo3::import_exception!(pellucid._errors, Fail);
    pyo3::import_exception!(pellucid._errors, InvalidArgument);
    pyo3::import_exception!(pellucid._errors, InvalidModel);
    pyo3::import_exception!(pellucid._errors, NoSuchFile);
    pyo3::import_exception!(pellucid._errors, Unsupported);
}

pub type Result<T> = std::result::Result<T, Exception>;

/// What `?` makes of an error of the engine's or of Python's.
pub struct Exception(PyErr);

impl Exception {
    pub fn argument(message: impl Display) -> Self {
        Self(class::InvalidArgument::new_err(message.to_string()))
    }
}

impl From<Error> for Exception {
    fn from(error: Error) -> Self {
        let raise = match &error {
            _ if is_missing_file(&error) => class::NoSuchFile::new_err,
            Error::Format { .. } => class::InvalidModel::new_err,
            Error::Unsupported { .. } => class::Unsupported::new_err,
            Error::Setting { .. } | Error::Input { .. } | Error::Name { .. } => {
                class::InvalidArgument::new_err
            }
            Error::Interrupted(Interrupted::Cancelled) => class::Cancelled::new_err,
            _ => class::Fail::new_err,
        };
        Self(raise(error.to_string()))
    }
}

fn is_missing_file(error: &Error) -> bool {
    let (Error::Io { error, .. } | Error::Dump(DumpError::File { error, .. })) = error else {
        return false;
    };
    error.kind() == ErrorKind::NotFound
}

impl From<InspectError> for Exception {
    fn from(error: InspectError) -> Self {
        Error::from(error).into()
    }
}

impl From<PyErr> for Exception {
    fn from(error: PyErr) -> Self {
        Self(error)
    }
}

impl From<Exception> for PyErr {
    fn from(exception: Exception) -> Self {
        exception.0
    }
}
