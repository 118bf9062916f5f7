//! Inputs and outputs that stay bound from one run to the next.

use std::ffi::c_char;
use std::sync::{Mutex, MutexGuard, PoisonError};

use ort_sys::{OrtIoBinding, OrtValue};

use crate::allocator::Allocator;
use crate::argument::{New, Object, Out};
use crate::memory::MemoryInfo;
use crate::run::{Request, RunOptions};
use crate::session::Session;
use crate::status::{Result, invalid};
use crate::value::Value;

#[derive(Default)]
pub struct Binding {
    inputs: Vec<(String, Value)>,
    /// An output that is bound to no value gets a new one from each run.
    outputs: Vec<(String, Option<Value>)>,
    /// Those of the last run, by the outputs' positions.
    results: Mutex<Vec<Option<Value>>>,
}

impl Object for Binding {
    type C = OrtIoBinding;
}

impl Binding {
    fn results(&self) -> MutexGuard<'_, Vec<Option<Value>>> {
        self.results.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn bind_output(&mut self, name: String, value: Option<Value>) -> Result {
        let position = bind(&mut self.outputs, name, value.clone());
        let mut results = self.results();
        results.resize(self.outputs.len(), None);
        results[position] = value;
        Ok(())
    }
}

/// A name that is bound again keeps its position.
fn bind<T>(bound: &mut Vec<(String, T)>, name: String, value: T) -> usize {
    let position = bound.iter().position(|(other, _)| *other == name);
    match position {
        Some(position) => bound[position].1 = value,
        None => bound.push((name, value)),
    }
    position.unwrap_or(bound.len() - 1)
}

pub fn CreateIoBinding(_: &Session, out: New<Binding>) -> Result {
    out.set(Binding::default())
}

pub fn BindInput(binding: &mut Binding, name: String, value: &Value) -> Result {
    bind(&mut binding.inputs, name, value.clone());
    Ok(())
}

pub fn BindOutput(binding: &mut Binding, name: String, value: &Value) -> Result {
    binding.bind_output(name, Some(value.clone()))
}

pub fn BindOutputToDevice(binding: &mut Binding, name: String, _: &MemoryInfo) -> Result {
    binding.bind_output(name, None)
}

pub fn ClearBoundInputs(binding: &mut Binding) -> Result {
    binding.inputs.clear();
    Ok(())
}

pub fn ClearBoundOutputs(binding: &mut Binding) -> Result {
    binding.outputs.clear();
    binding.results().clear();
    Ok(())
}

pub fn RunWithBinding(
    session: &Session,
    options: Option<&RunOptions>,
    binding: &Binding,
) -> Result {
    let request = Request::new(session, options, binding.inputs.clone(), binding.outputs.clone());
    *binding.results() = request.run()?.into_iter().map(Some).collect();
    Ok(())
}

/// The names follow each other with nothing between them.
pub fn GetBoundOutputNames(
    binding: &Binding,
    allocator: Allocator,
    text: Out<*mut c_char>,
    lengths: Out<*mut usize>,
    count: Out<usize>,
) -> Result {
    let names = binding.outputs.iter().map(|(name, _)| name.as_str());
    let joined = allocator.copy(names.clone().collect::<String>().as_bytes())?;
    lengths.set(allocator.copy(&names.map(str::len).collect::<Vec<_>>())?.give())?;
    text.set(joined.give())?;
    count.set(binding.outputs.len())
}

pub fn GetBoundOutputValues(
    binding: &Binding,
    allocator: Allocator,
    out: Out<*mut *mut OrtValue>,
    count: Out<usize>,
) -> Result {
    let values: Option<Vec<Value>> = binding.results().iter().cloned().collect();
    let values = values.ok_or_else(|| invalid!("an output has no value before a run"))?;
    let slots: *mut *mut OrtValue = allocator.allocate(values.len() * size_of::<usize>())?.give();
    count.set(values.len())?;
    for (index, value) in values.into_iter().enumerate() {
        // SAFETY: there is a slot for each.
        unsafe { slots.add(index).write_unaligned(value.boxed()) };
    }
    out.set(slots)
}
