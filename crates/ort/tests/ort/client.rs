//! Calls of the API, and small models.

use std::ffi::CStr;
use std::ptr::{null, null_mut};

pub use ort_sys::ONNXTensorElementDataType::{
    ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT as FLOAT, ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64 as INT64,
    ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING as STRING,
};
pub use ort_sys::OrtErrorCode::*;
pub use ort_sys::*;
use pellucid::{DType, Tensor};
use pellucid_source::{Builder, Declared};
use pellucid_tensor::Symbol;

pub type Outcome<T = ()> = Result<T, (OrtErrorCode, String)>;

/// Calls an entry.
macro_rules! c {
    ($entry:ident($($argument:expr),*)) => {
        // SAFETY: the tests keep the API's contract, but for what the library must check.
        unsafe { (api().$entry)($($argument),*) }
    };
}

/// Calls an entry that returns a status.
macro_rules! call {
    ($entry:ident($($argument:expr),*)) => { outcome(c!($entry($($argument),*))) };
}

/// Calls an entry whose last argument is its result.
macro_rules! try_get {
    ($entry:ident($($argument:expr),*)) => {{
        let mut out = std::mem::MaybeUninit::uninit();
        // SAFETY: an entry that succeeds has written it.
        call!($entry($($argument,)* out.as_mut_ptr())).map(|()| unsafe { out.assume_init() })
    }};
}

macro_rules! get {
    ($($call:tt)*) => { try_get!($($call)*).unwrap() };
}

pub fn api() -> &'static OrtApi {
    // SAFETY: the table is static.
    unsafe { (pellucid_ort::OrtGetApiBase().GetApi)(ORT_API_VERSION).as_ref() }.unwrap()
}

pub fn text(text: *const c_char) -> String {
    // SAFETY: the API's strings end with a NUL.
    unsafe { CStr::from_ptr(text) }.to_str().unwrap().to_owned()
}

pub fn items<T: Copy>(start: *const T, count: usize) -> Vec<T> {
    // SAFETY: the API has said that there are so many.
    (0..count).map(|index| unsafe { start.add(index).read() }).collect()
}

pub fn outcome(OrtStatusPtr(status): OrtStatusPtr) -> Outcome {
    if status.is_null() {
        return Ok(());
    }
    let error = (c!(GetErrorCode(status)), text(c!(GetErrorMessage(status))));
    c!(ReleaseStatus(status));
    Err(error)
}

pub fn invalid<T>(message: &str) -> Outcome<T> {
    Err((ORT_INVALID_ARGUMENT, message.to_owned()))
}

pub fn allocator() -> *mut OrtAllocator {
    get!(GetAllocatorWithDefaultOptions())
}

pub fn cpu() -> *const OrtMemoryInfo {
    get!(AllocatorGetInfo(allocator()))
}

pub fn over(data: *mut [f32], shape: &[i64]) -> *mut OrtValue {
    let (start, bytes) = (data.cast(), 4 * data.len());
    get!(CreateTensorWithDataAsOrtValue(cpu(), start, bytes, shape.as_ptr(), shape.len(), FLOAT))
}

pub fn tensor(data: &[f32], shape: &[i64]) -> *mut OrtValue {
    over(Box::into_raw(data.into()), shape)
}

pub fn elements<T: Copy>(value: *mut OrtValue) -> Vec<T> {
    let count = get!(GetTensorSizeInBytes(value)) / size_of::<T>();
    items(get!(GetTensorMutableData(value)).cast(), count)
}

pub fn load(file: &[u8], options: *const OrtSessionOptions) -> Outcome<*mut OrtSession> {
    let env = get!(CreateEnv(OrtLoggingLevel::ORT_LOGGING_LEVEL_WARNING, c"test".as_ptr()));
    try_get!(CreateSessionFromArray(env, file.as_ptr().cast(), file.len(), options))
}

pub fn session(file: &[u8]) -> *mut OrtSession {
    load(file, null()).unwrap()
}

pub fn run_into(
    session: *mut OrtSession,
    options: *const OrtRunOptions,
    inputs: &[(&CStr, *mut OrtValue)],
    outputs: &[&CStr],
    slots: &mut [*mut OrtValue],
) -> Outcome {
    let (names, values): (Vec<_>, Vec<_>) =
        inputs.iter().map(|(name, value)| (name.as_ptr(), value.cast_const())).unzip();
    let wanted: Vec<_> = outputs.iter().map(|name| name.as_ptr()).collect();
    let (names, wanted, into) = (names.as_ptr(), wanted.as_ptr(), slots.as_mut_ptr());
    call!(Run(session, options, names, values.as_ptr(), values.len(), wanted, slots.len(), into))
}

pub fn run(
    session: *mut OrtSession,
    inputs: &[(&CStr, *mut OrtValue)],
    output: &CStr,
) -> Outcome<*mut OrtValue> {
    let mut slots = [null_mut()];
    run_into(session, null(), inputs, &[output], &mut slots).map(|()| slots[0])
}

/// A graph with the input `x`, an `f32[batch, 2]`.
pub fn graph() -> (Builder, pellucid_source::ValueId) {
    let mut graph = Builder::new(21);
    let shape = Some(vec![Symbol::size("batch").into(), 2usize.into()]);
    let x = graph.input("x", Declared { dtype: Some(DType::F32), shape });
    (graph, x)
}

/// `sum = x + bias` and `product = x * scale`. The bias is the constant `[10, 20]`, which is also
/// the output `constant`. The scale is 3 unless it is fed.
pub fn arithmetic() -> Vec<u8> {
    let (mut graph, x) = graph();
    let bias = graph.value("bias", Some(Tensor::vector(vec![10.0f32, 20.0])));
    let scale = graph.input("scale", Declared { dtype: Some(DType::F32), shape: Some(vec![]) });
    graph.model.graph.inputs[1].default = Some(Tensor::scalar(3.0f32));
    let nodes = [
        ("sum", "Add", vec![x, bias]),
        ("product", "Mul", vec![x, scale]),
        ("constant", "Identity", vec![bias]),
    ];
    for (name, op, inputs) in nodes {
        let output = graph.value(name, None);
        graph.node(op, inputs.into_iter().map(Some), &[output]);
        graph.output(name, output);
    }
    pellucid_onnx::write_model(&graph.model)
}
