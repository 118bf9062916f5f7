//! Sessions: loading a model, and asking for its inputs and outputs.

use std::ffi::c_char;
use std::path::PathBuf;

use ort_sys::{OrtErrorCode, OrtMemoryInfo, OrtSession};
use pellucid::{Dim, Error, Graph, Model, Options, Port, Run};

use crate::allocator::Allocator;
use crate::argument::{Count, List, New, Object, Out, Room, Unused};
use crate::environment::Environment;
use crate::memory::CPU;
use crate::options::SessionOptions;
use crate::status::{Result, Status, invalid};
use crate::types::TypeInfo;

pub struct Session {
    pub model: Model,
    inputs: Vec<Port>,
    /// The inputs that have defaults.
    initializers: Vec<Port>,
    outputs: Vec<Port>,
}

impl Object for Session {
    type C = OrtSession;
}

impl Session {
    fn new(
        environment: &Environment,
        mut graph: Graph,
        given: Option<&SessionOptions>,
    ) -> Result<Self> {
        let default = SessionOptions::default();
        let given = given.unwrap_or(&default);
        if !given.initializers.is_empty() {
            graph = graph.with_initializers(|name, _| given.initializers.get(name).cloned())?;
        }
        let model = Model::new(&graph, &options(environment, given, &graph))?;
        let cancellable = Run::new().cancel_on(given.load_cancelled.clone());
        let plan = model.compile_with(cancellable).map_err(|error| match error {
            Error::Interrupted(_) => {
                Status::new(OrtErrorCode::ORT_MODEL_LOAD_CANCELED, "the load was cancelled")
            }
            error => error.into(),
        })?;

        let untyped = |port: &Port| port.dtype.is_none() || port.shape.is_none();
        let outputs = match plan {
            Some(plan) if !given.dims.is_empty() || model.outputs().iter().any(untyped) => {
                plan.outputs()
            }
            _ => model.outputs().to_vec(),
        };
        let (initializers, inputs) = model.inputs().iter().cloned().partition(|port| port.optional);
        Ok(Self { model, inputs, initializers, outputs })
    }
}

/// What the caller left alone is left to the `PELLUCID_*` variables.
fn options(environment: &Environment, given: &SessionOptions, graph: &Graph) -> Options {
    let mut options = Options::new().lazy(true).keep_memory(!given.frees_memory);
    let threads = if given.uses_global_threads { environment.0.threads } else { given.threads };
    if let Some(threads) = threads {
        options = options.threads(threads);
    }
    if given.unoptimized {
        options = options.optimize(false);
    }
    // One set of options serves many models, so a name that this one lacks is no error.
    let dims: Vec<&Dim> = graph.inputs().iter().flat_map(|port| &port.shape).flatten().collect();
    let known = given.dims.iter().filter(|(name, _)| dims.contains(&&Dim::from(name.as_str())));
    known.fold(options, |options, (name, &size)| options.dim(name, size))
}

pub fn CreateSession(
    environment: &Environment,
    path: PathBuf,
    options: Option<&SessionOptions>,
    out: New<Session>,
) -> Result {
    out.set(Session::new(environment, Graph::load(path)?, options)?)
}

pub fn CreateSessionFromArray(
    environment: &Environment,
    bytes: List<u8>,
    len: Count,
    options: Option<&SessionOptions>,
    out: New<Session>,
) -> Result {
    out.set(Session::new(environment, Graph::from_bytes(bytes.items(len)?)?, options)?)
}

pub fn CreateSessionWithPrepackedWeightsContainer(
    environment: &Environment,
    path: PathBuf,
    options: Option<&SessionOptions>,
    _container: Unused,
    out: New<Session>,
) -> Result {
    CreateSession(environment, path, options, out)
}

pub fn CreateSessionFromArrayWithPrepackedWeightsContainer(
    environment: &Environment,
    bytes: List<u8>,
    len: Count,
    options: Option<&SessionOptions>,
    _container: Unused,
    out: New<Session>,
) -> Result {
    CreateSessionFromArray(environment, bytes, len, options, out)
}

pub fn nth<T>(items: &[T], index: usize) -> Result<&T> {
    let count = items.len();
    items.get(index).ok_or_else(|| invalid!("expected an index below {count}, found {index}"))
}

macro_rules! ports {
    ($($ports:ident: $count:ident, $name:ident, $type:ident;)*) => {$(
        pub fn $count(session: &Session, out: Out<usize>) -> Result {
            out.set(session.$ports.len())
        }

        pub fn $name(session: &Session, index: usize, allocator: Allocator, out: Out<*mut c_char>) -> Result {
            allocator.give_text(&nth(&session.$ports, index)?.name, out)
        }

        pub fn $type(session: &Session, index: usize, out: New<TypeInfo>) -> Result {
            out.set(TypeInfo::of_port(nth(&session.$ports, index)?))
        }
    )*};
}

ports! {
    inputs: SessionGetInputCount, SessionGetInputName, SessionGetInputTypeInfo;
    outputs: SessionGetOutputCount, SessionGetOutputName, SessionGetOutputTypeInfo;
    initializers:
        SessionGetOverridableInitializerCount,
        SessionGetOverridableInitializerName,
        SessionGetOverridableInitializerTypeInfo;
}

pub fn SessionGetMemoryInfoForInputs(
    session: &Session,
    room: Room<*const OrtMemoryInfo>,
    count: Count,
) -> Result {
    room.fill(count, &vec![CPU.as_c(); session.inputs.len()])
}

pub fn SessionGetMemoryInfoForOutputs(
    session: &Session,
    room: Room<*const OrtMemoryInfo>,
    count: Count,
) -> Result {
    room.fill(count, &vec![CPU.as_c(); session.outputs.len()])
}

/// The empty name says that profiling was off, as it always is.
pub fn SessionEndProfiling(_: &Session, allocator: Allocator, out: Out<*mut c_char>) -> Result {
    allocator.give_text("", out)
}
