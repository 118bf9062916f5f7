//! The options of a session.

use std::collections::BTreeMap;
use std::ffi::{CStr, c_char};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use ort_sys::GraphOptimizationLevel::*;
use ort_sys::OrtSessionOptions;
use pellucid::Tensor;

use crate::argument::{Capacity, New, Object, Out, Room};
use crate::pairs::{AddKeyValuePair, Pairs};
use crate::status::{Result, Status, invalid};
use crate::value::Value;

/// Settings that would change results or files, with the values that do not. The rest are hints.
const REFUSED_SETTINGS: &[(&CStr, &[&CStr])] = &[
    (c"ep.context_enable", &[c"0"]),
    (c"mlas.enable_gemm_fastmath_arm64_bfloat16", &[c"0"]),
    (c"mlas.qnbit.force_fp32", &[c"0"]),
    (c"mlas.use_lut_gemm", &[c"0"]),
    (c"optimization.enable_cast_chain_elimination", &[c"0"]),
    (c"optimization.enable_gelu_approximation", &[c"0"]),
    (c"session.disable_cpu_ep_fallback", &[c"0"]),
    (c"session.disable_quant_qdq", &[c"0"]),
    (c"session.enable_dq_matmulnbits_fusion", &[c"0"]),
    (c"session.enable_quant_qdq_cleanup", &[c"0"]),
    (c"session.model_external_initializers_file_folder_path", &[c""]),
    (c"session.qdq_matmulnbits_accuracy_level", &[c"0", c"1"]),
    (c"session.set_denormal_as_zero", &[c"0"]),
];

#[derive(Clone, Default)]
pub struct SessionOptions {
    pub threads: Option<usize>,
    pub uses_global_threads: bool,
    pub unoptimized: bool,
    pub frees_memory: bool,
    pub dims: BTreeMap<String, usize>,
    pub initializers: BTreeMap<String, Tensor>,
    pub load_cancelled: Arc<AtomicBool>,
    // These have no effect, but can be read back.
    config: Pairs,
    execution_mode: i32,
    lacks_memory_pattern: bool,
}

impl Object for SessionOptions {
    type C = OrtSessionOptions;
}

/// Anything below 1 leaves the choice to pellucid.
pub fn thread_count(count: i32) -> Option<usize> {
    usize::try_from(count).ok().filter(|&count| count > 0)
}

pub fn CreateSessionOptions(out: New<SessionOptions>) -> Result {
    out.set(SessionOptions::default())
}

pub fn CloneSessionOptions(options: &SessionOptions, out: New<SessionOptions>) -> Result {
    let load_cancelled = Arc::new(options.load_cancelled.load(Ordering::Relaxed).into());
    out.set(SessionOptions { load_cancelled, ..options.clone() })
}

pub fn SetIntraOpNumThreads(options: &mut SessionOptions, count: i32) -> Result {
    options.threads = thread_count(count);
    Ok(())
}

pub fn DisablePerSessionThreads(options: &mut SessionOptions) -> Result {
    options.uses_global_threads = true;
    Ok(())
}

pub fn SetSessionGraphOptimizationLevel(options: &mut SessionOptions, level: i32) -> Result {
    let levels =
        [ORT_DISABLE_ALL, ORT_ENABLE_BASIC, ORT_ENABLE_EXTENDED, ORT_ENABLE_LAYOUT, ORT_ENABLE_ALL]
            .map(|level| level as i32);
    if !levels.contains(&level) {
        return Err(invalid!("expected one of the optimization levels {levels:?}, found {level}"));
    }
    options.unoptimized = level == ORT_DISABLE_ALL as i32;
    Ok(())
}

pub fn EnableCpuMemArena(options: &mut SessionOptions) -> Result {
    options.frees_memory = false;
    Ok(())
}

pub fn DisableCpuMemArena(options: &mut SessionOptions) -> Result {
    options.frees_memory = true;
    Ok(())
}

pub fn AddFreeDimensionOverrideByName(
    options: &mut SessionOptions,
    name: String,
    size: i64,
) -> Result {
    let negative = |_| invalid!("dimension {name:?}: expected 0 or more, found {size}");
    options.dims.insert(name.clone(), usize::try_from(size).map_err(negative)?);
    Ok(())
}

pub fn AddInitializer(options: &mut SessionOptions, name: String, value: &Value) -> Result {
    options.initializers.insert(name, value.as_tensor()?.view()?.to_tensor());
    Ok(())
}

/// Another thread calls this while a session is being made.
pub fn SessionOptionsSetLoadCancellationFlag(options: &SessionOptions, cancel: bool) -> Result {
    options.load_cancelled.store(cancel, Ordering::Relaxed);
    Ok(())
}

pub fn AddSessionConfigEntry(options: &mut SessionOptions, key: &CStr, value: &CStr) -> Result {
    if REFUSED_SETTINGS.iter().any(|(name, harmless)| *name == key && !harmless.contains(&value)) {
        return Err(Status::unimplemented(&format!("{value:?} for the setting {key:?}")));
    }
    AddKeyValuePair(&mut options.config, key, value)
}

pub fn HasSessionConfigEntry(options: &SessionOptions, key: &CStr, out: Out<i32>) -> Result {
    out.set(options.config.get(key).is_some().into())
}

/// With no room at all, it only tells the size.
pub fn GetSessionConfigEntry(
    options: &SessionOptions,
    key: &CStr,
    room: Room<c_char>,
    size: Capacity,
) -> Result {
    let missing = || invalid!("the setting {key:?} was not made");
    let text = options.config.get(key).ok_or_else(missing)?.to_bytes_with_nul();
    let count = size.replace(text.len());
    if room.0.is_null() { Ok(()) } else { Room(room.0.cast()).fill(count, text) }
}

pub fn GetSessionOptionsConfigEntries(options: &SessionOptions, out: New<Pairs>) -> Result {
    out.set(options.config.clone())
}

pub fn SetSessionExecutionMode(options: &mut SessionOptions, mode: i32) -> Result {
    if !(0..=1).contains(&mode) {
        return Err(invalid!("expected the execution mode 0 or 1, found {mode}"));
    }
    options.execution_mode = mode;
    Ok(())
}

pub fn GetSessionExecutionMode(options: &SessionOptions, out: Out<i32>) -> Result {
    out.set(options.execution_mode)
}

pub fn EnableMemPattern(options: &mut SessionOptions) -> Result {
    options.lacks_memory_pattern = false;
    Ok(())
}

pub fn DisableMemPattern(options: &mut SessionOptions) -> Result {
    options.lacks_memory_pattern = true;
    Ok(())
}

pub fn GetMemPatternEnabled(options: &SessionOptions, out: Out<i32>) -> Result {
    out.set((!options.lacks_memory_pattern).into())
}
