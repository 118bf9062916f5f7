//! Runs, and their options.

use std::ffi::{CStr, CString, c_char, c_void};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use ort_sys::{OrtErrorCode, OrtRunOptions, OrtStatusPtr, OrtValue, RunAsyncCallbackFn};
use pellucid::{AsTensor, DType, Kind, Model, Port, Tensor};

use crate::argument::{Count, List, New, Object, Out, Room};
use crate::entry::{Reply, guarded};
use crate::pairs::{self, Pairs};
use crate::session::Session;
use crate::status::{Result, Status, invalid};
use crate::value::Value;

#[derive(Default)]
pub struct RunOptions {
    terminated: Arc<AtomicBool>,
    // These have no effect, but can be read back.
    tag: CString,
    severity: Option<i32>,
    verbosity: i32,
    config: Pairs,
}

impl Object for RunOptions {
    type C = OrtRunOptions;
}

/// All that a run needs, so that another thread can do it.
pub struct Request {
    model: Model,
    terminated: Option<Arc<AtomicBool>>,
    inputs: Vec<(String, Value)>,
    /// With each name, the tensor that it is written into, if the caller gave one.
    outputs: Vec<(String, Option<Value>)>,
}

impl Request {
    pub fn new(
        session: &Session,
        options: Option<&RunOptions>,
        inputs: Vec<(String, Value)>,
        outputs: Vec<(String, Option<Value>)>,
    ) -> Self {
        let terminated = options.map(|options| options.terminated.clone());
        Self { model: session.model.clone(), terminated, inputs, outputs }
    }

    /// A value for each output. If this fails, none of the caller's was written.
    pub fn run(&self) -> Result<Vec<Value>> {
        if self.outputs.is_empty() {
            return Err(invalid!("expected the name of at least one output, found none"));
        }
        let positions = self.outputs.iter().map(|(name, _)| position(self.model.outputs(), name));
        let positions: Vec<usize> = positions.collect::<Result<_>>()?;
        let results = self.compute()?;

        let (mut values, mut writes) = (Vec::new(), Vec::new());
        for ((name, given), position) in self.outputs.iter().zip(positions) {
            let (result, kind) =
                (&results.tensors()[position], &self.model.outputs()[position].kind);
            match given {
                None => values.push(Value::of_output(result, kind)?),
                Some(value @ Value::Tensor(tensor))
                    if kind.is_tensor()
                        && (tensor.dtype, &tensor.shape[..])
                            == (result.dtype(), result.shape()) =>
                {
                    values.push(value.clone());
                    writes.push((tensor, result));
                }
                Some(value) => {
                    let result = Value::of_output(result, kind)?;
                    return Err(invalid!(
                        "output {name:?}: expected room for {result}, found {value}"
                    ));
                }
            }
        }
        writes.into_iter().for_each(|(tensor, result)| tensor.overwrite(result.bytes()));
        Ok(values)
    }

    fn compute(&self) -> Result<pellucid::Tensors> {
        let mut fed: Vec<(&str, Box<dyn AsTensor>)> = Vec::new();
        for (name, value) in &self.inputs {
            let port = &self.model.inputs()[position(self.model.inputs(), name)?];
            match (&port.kind, value) {
                (Kind::Tensor, Value::Tensor(tensor)) => fed.push((name, Box::new(tensor.view()?))),
                (Kind::Sequence, Value::Sequence(_)) => {
                    fed.push((name, Box::new(pack(port, value)?)))
                }
                _ => return Err(invalid!("input {name:?}: expected {port}, found {value}")),
            }
        }
        let inputs: Vec<_> = fed.iter().map(|(name, tensor)| (*name, &**tensor)).collect();
        Ok(match self.terminated.clone() {
            Some(flag) => self.model.run_with(&inputs, pellucid::Run::new().cancel_on(flag)),
            None => self.model.run(&inputs),
        }?)
    }

    /// Runs it, and hands the caller a new value for each output that it gave none for.
    fn run_into(&self, slots: &Room<*mut OrtValue>, count: Count) -> Result {
        let (values, mut filled) = (self.run()?, slots.as_list().items(count)?.to_vec());
        for (slot, value) in filled.iter_mut().zip(values).filter(|(slot, _)| slot.is_null()) {
            *slot = value.boxed();
        }
        slots.fill(count, &filled)
    }
}

fn position(ports: &[Port], name: &str) -> Result<usize> {
    ports.iter().position(|port| port.name == name).ok_or_else(|| {
        let names: Vec<_> = ports.iter().map(|port| &port.name).collect();
        invalid!("expected one of the names {names:?}, found {name:?}")
    })
}

fn pack(port: &Port, sequence: &Value) -> Result<Tensor> {
    let items = sequence.parts()?.iter().map(|item| Ok(item.as_tensor()?.view()?.to_tensor()));
    let items: Vec<Tensor> = items.collect::<Result<_>>()?;
    let dtype = items.first().map(Tensor::dtype).or(port.dtype).unwrap_or(DType::F32);
    Ok(Tensor::from_sequence(dtype, &items)?)
}

type Names = List<*const c_char>;

fn inputs(
    names: Names,
    values: List<*const OrtValue>,
    count: Count,
) -> Result<Vec<(String, Value)>> {
    let values = values.each::<&Value>(count)?.into_iter().cloned();
    Ok(names.each(count)?.into_iter().zip(values).collect())
}

fn outputs(
    names: Names,
    slots: &Room<*mut OrtValue>,
    count: Count,
) -> Result<Vec<(String, Option<Value>)>> {
    let given = slots.as_list().each::<Option<&Value>>(count)?;
    Ok(names.each(count)?.into_iter().zip(given.into_iter().map(Option::<&_>::cloned)).collect())
}

#[allow(clippy::too_many_arguments)]
pub fn Run(
    session: &Session,
    options: Option<&RunOptions>,
    input_names: Names,
    values: List<*const OrtValue>,
    input_count: Count,
    output_names: Names,
    count: Count,
    slots: Room<*mut OrtValue>,
) -> Result {
    let inputs = inputs(input_names, values, input_count)?;
    let outputs = outputs(output_names, &slots, count)?;
    Request::new(session, options, inputs, outputs).run_into(&slots, count)
}

/// Where a run on another thread reports to.
struct Completion {
    slots: Room<*mut OrtValue>,
    count: Count,
    callback: RunAsyncCallbackFn,
    state: *mut c_void,
}

// SAFETY: the caller expects to be called on another thread, and keeps the slots until then.
unsafe impl Send for Completion {}

impl Completion {
    fn run(self, request: Request) {
        let result = guarded(|| request.run_into(&self.slots, self.count));
        // The callback may release everything, the allocators of these values included.
        drop(request);
        let count = if result.is_ok() { self.count.get() } else { 0 };
        if let Some(callback) = self.callback {
            // SAFETY: this is the call that the caller asked for.
            unsafe { callback(self.state, self.slots.0, count, OrtStatusPtr::from_result(result)) };
        }
    }
}

#[allow(clippy::too_many_arguments)]
pub fn RunAsync(
    session: &Session,
    options: Option<&RunOptions>,
    input_names: Names,
    values: List<*const OrtValue>,
    input_count: Count,
    output_names: Names,
    count: Count,
    slots: Room<*mut OrtValue>,
    callback: RunAsyncCallbackFn,
    state: *mut c_void,
) -> Result {
    let inputs = inputs(input_names, values, input_count)?;
    let request = Request::new(session, options, inputs, outputs(output_names, &slots, count)?);
    let completion = Completion { slots, count, callback, state };
    match std::thread::Builder::new().spawn(move || completion.run(request)) {
        Ok(_) => Ok(()),
        Err(error) => Err(Status::new(OrtErrorCode::ORT_FAIL, format!("no thread: {error}"))),
    }
}

pub fn CreateRunOptions(out: New<RunOptions>) -> Result {
    out.set(RunOptions::default())
}

pub fn RunOptionsSetTerminate(options: &RunOptions) -> Result {
    options.terminated.store(true, Ordering::Relaxed);
    Ok(())
}

pub fn RunOptionsUnsetTerminate(options: &RunOptions) -> Result {
    options.terminated.store(false, Ordering::Relaxed);
    Ok(())
}

pub fn RunOptionsSetRunTag(options: &mut RunOptions, tag: &CStr) -> Result {
    options.tag = tag.into();
    Ok(())
}

pub fn RunOptionsGetRunTag(options: &RunOptions, out: Out<*const c_char>) -> Result {
    out.set(options.tag.as_ptr())
}

pub fn RunOptionsSetRunLogSeverityLevel(options: &mut RunOptions, level: i32) -> Result {
    options.severity = Some(level);
    Ok(())
}

pub fn RunOptionsGetRunLogSeverityLevel(options: &RunOptions, out: Out<i32>) -> Result {
    out.set(options.severity.unwrap_or(-1))
}

pub fn RunOptionsSetRunLogVerbosityLevel(options: &mut RunOptions, level: i32) -> Result {
    options.verbosity = level;
    Ok(())
}

pub fn RunOptionsGetRunLogVerbosityLevel(options: &RunOptions, out: Out<i32>) -> Result {
    out.set(options.verbosity)
}

pub fn AddRunConfigEntry(options: &mut RunOptions, key: &CStr, value: &CStr) -> Result {
    pairs::AddKeyValuePair(&mut options.config, key, value)
}

pub fn GetRunConfigEntry(options: &RunOptions, key: &CStr) -> Result<*const c_char> {
    pairs::GetKeyValue(&options.config, key)
}
