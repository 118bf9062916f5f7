//! The inference part of ONNX Runtime's C API, on pellucid. `docs/c.md` is its manual.
//!
//! Each entry is a plain function under the API's own name for it. `entry` makes a C function of
//! it, `argument` converts what C passes, and `table` lists them all.

#![allow(unsafe_code, non_snake_case)]

mod allocator;
mod argument;
mod binding;
mod entry;
mod environment;
mod memory;
mod metadata;
mod options;
mod pairs;
mod run;
mod session;
mod status;
mod strings;
mod table;
mod tensor;
mod types;
mod value;

use std::ffi::{c_char, c_int};
use std::sync::LazyLock;

use ort_sys::{ORT_API_VERSION, OrtApi, OrtApiBase, OrtSessionOptions, OrtStatusPtr};

static API: LazyLock<OrtApi> = LazyLock::new(table::api);

/// Where every client starts.
#[unsafe(no_mangle)]
pub extern "system" fn OrtGetApiBase() -> &'static OrtApiBase {
    &OrtApiBase { GetApi, GetVersionString }
}

/// The one other symbol that clients link against. The CPU is the provider in any case.
///
/// # Safety
/// `options` is null, or came from `CreateSessionOptions` and is not in use.
#[unsafe(no_mangle)]
pub unsafe extern "system" fn OrtSessionOptionsAppendExecutionProvider_CPU(
    options: *mut OrtSessionOptions,
    use_arena: c_int,
) -> OrtStatusPtr {
    let choose = if use_arena == 0 { API.DisableCpuMemArena } else { API.EnableCpuMemArena };
    // SAFETY: the caller's promise.
    unsafe { choose(options) }
}

/// Each version only appends entries, so one table serves all.
extern "system" fn GetApi(version: u32) -> *const OrtApi {
    if (1..=ORT_API_VERSION).contains(&version) { &*API } else { std::ptr::null() }
}

/// Clients take the middle number for the API's version.
extern "system" fn GetVersionString() -> *const c_char {
    const { assert!(ORT_API_VERSION == 31) };
    c"1.31.0".as_ptr()
}
