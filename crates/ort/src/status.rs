//! Errors, as the API's statuses.

use std::ffi::{CString, c_char};
use std::io::ErrorKind;

use ort_sys::OrtErrorCode::{self, *};
use ort_sys::{OrtStatus, OrtStatusPtr};
use pellucid::{Error, TensorError};

use crate::argument::{Object, c_string};

pub type Result<T = ()> = std::result::Result<T, Status>;

pub struct Status {
    code: OrtErrorCode,
    message: CString,
}

impl Object for Status {
    type C = OrtStatus;
}

macro_rules! invalid {
    ($($format:tt)+) => {
        $crate::status::Status::new(ort_sys::OrtErrorCode::ORT_INVALID_ARGUMENT, format!($($format)+))
    };
}
pub(crate) use invalid;

impl Status {
    pub fn new(code: OrtErrorCode, message: impl AsRef<str>) -> Self {
        Self { code, message: c_string(&message.as_ref().replace('\0', "\\0")) }
    }

    pub fn unimplemented(what: &str) -> Self {
        Self::new(ORT_NOT_IMPLEMENTED, format!("pellucid does not implement {what}"))
    }

    pub fn into_c(self) -> OrtStatusPtr {
        OrtStatusPtr(self.boxed())
    }
}

impl From<Error> for Status {
    fn from(error: Error) -> Self {
        let code = match &error {
            Error::Io { error, .. } if error.kind() == ErrorKind::NotFound => ORT_NO_SUCHFILE,
            Error::Format { .. } => ORT_INVALID_PROTOBUF,
            Error::Unsupported { .. } => ORT_NOT_IMPLEMENTED,
            Error::Setting { .. } | Error::Input { .. } | Error::Name { .. } | Error::Tensor(_) => {
                ORT_INVALID_ARGUMENT
            }
            _ => ORT_FAIL,
        };
        Self::new(code, error.to_string())
    }
}

impl From<TensorError> for Status {
    fn from(error: TensorError) -> Self {
        Error::from(error).into()
    }
}

pub fn CreateStatus(code: i32, message: String) -> Result {
    #[rustfmt::skip]
    let known = [
        ORT_OK, ORT_FAIL, ORT_INVALID_ARGUMENT, ORT_NO_SUCHFILE, ORT_NO_MODEL, ORT_ENGINE_ERROR,
        ORT_RUNTIME_EXCEPTION, ORT_INVALID_PROTOBUF, ORT_MODEL_LOADED, ORT_NOT_IMPLEMENTED,
        ORT_INVALID_GRAPH, ORT_EP_FAIL, ORT_MODEL_LOAD_CANCELED, ORT_MODEL_REQUIRES_COMPILATION,
        ORT_NOT_FOUND, ORT_DEVICE_RESET,
    ];
    let code = known.into_iter().find(|&known| known as i32 == code);
    Err(Status::new(code.unwrap_or(ORT_FAIL), message))
}

pub fn GetErrorCode(status: Option<&Status>) -> Result<OrtErrorCode> {
    Ok(status.map_or(ORT_OK, |status| status.code))
}

pub fn GetErrorMessage(status: Option<&Status>) -> Result<*const c_char> {
    Ok(status.map_or(c"", |status| &status.message).as_ptr())
}
