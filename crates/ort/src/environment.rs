//! Environments, and what the library says about itself.

use std::ffi::c_char;
use std::ptr::NonNull;

use ort_sys::{OrtArenaCfg, OrtEnv, OrtEnvCreationOptions, OrtEpDevice};
use ort_sys::{OrtPrepackedWeightsContainer, OrtThreadingOptions};

use crate::allocator::Allocator;
use crate::argument::{New, Object, Out, Room, Unused};
use crate::options::thread_count;
use crate::status::Result;

#[derive(Clone, Copy, Default)]
pub struct Threading {
    pub threads: Option<usize>,
}

impl Object for Threading {
    type C = OrtThreadingOptions;
}

/// Its threading is for the sessions that have given up their own.
pub struct Environment(pub Threading);

impl Object for Environment {
    type C = OrtEnv;
}

pub fn CreateThreadingOptions(out: New<Threading>) -> Result {
    out.set(Threading::default())
}

pub fn SetGlobalIntraOpNumThreads(threading: &mut Threading, count: i32) -> Result {
    threading.threads = thread_count(count);
    Ok(())
}

pub fn CreateEnv(_level: Unused, _id: Unused, out: New<Environment>) -> Result {
    out.set(Environment(Threading::default()))
}

pub fn CreateEnvWithCustomLogger(
    _logger: Unused,
    _state: Unused,
    level: Unused,
    id: Unused,
    out: New<Environment>,
) -> Result {
    CreateEnv(level, id, out)
}

pub fn CreateEnvWithGlobalThreadPools(
    _level: Unused,
    _id: Unused,
    threading: &Threading,
    out: New<Environment>,
) -> Result {
    out.set(Environment(*threading))
}

pub fn CreateEnvWithCustomLoggerAndGlobalThreadPools(
    _logger: Unused,
    _state: Unused,
    _level: Unused,
    _id: Unused,
    threading: &Threading,
    out: New<Environment>,
) -> Result {
    out.set(Environment(*threading))
}

pub fn CreateEnvWithOptions(options: &OrtEnvCreationOptions, out: New<Environment>) -> Result {
    // SAFETY: it is null, or came from `CreateThreadingOptions`.
    let threading = unsafe { options.threading_options.cast::<Threading>().as_ref() };
    out.set(Environment(threading.copied().unwrap_or_default()))
}

pub fn GetBuildInfoString() -> Result<*const c_char> {
    Ok(concat!("pellucid ", env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast())
}

pub fn GetAvailableProviders(out: Out<*mut *mut c_char>, count: Out<i32>) -> Result {
    out.set(Allocator::default().copy(&[c"CPUExecutionProvider".as_ptr()])?.give())?;
    count.set(1)
}

pub fn ReleaseAvailableProviders(providers: Room<*mut c_char>, _: Unused) -> Result {
    drop(Allocator::default().adopt(providers.0.cast()));
    Ok(())
}

/// There are none to choose among.
pub fn GetEpDevices(_: Unused, out: Out<*const *const OrtEpDevice>, count: Out<usize>) -> Result {
    out.set(NonNull::dangling().as_ptr())?;
    count.set(0)
}

// These tune only how ONNX Runtime uses memory, so there is nothing to keep in them.

pub fn CreatePrepackedWeightsContainer(out: Out<*mut OrtPrepackedWeightsContainer>) -> Result {
    out.set(NonNull::dangling().as_ptr())
}

pub fn CreateArenaCfg(
    _most: Unused,
    _strategy: Unused,
    _first: Unused,
    _dead: Unused,
    out: Out<*mut OrtArenaCfg>,
) -> Result {
    out.set(NonNull::dangling().as_ptr())
}

pub fn CreateArenaCfgV2(_: Unused, _: Unused, _: Unused, out: Out<*mut OrtArenaCfg>) -> Result {
    out.set(NonNull::dangling().as_ptr())
}
