//! A model as its file has it, before anything is compiled.

use std::collections::HashMap;
use std::fmt;
use std::path::Path;
use std::sync::Arc;

use pellucid_reference::Interpreter;
use pellucid_tensor::{Opener, SharedBytes};
use smallvec::SmallVec;

use crate::{DType, Error, Inputs, Limits, Node, Port, Result, Run, Tensor, TensorView, Tensors};

/// The nodes and weights of a model, not yet compiled. Clones share them.
///
/// [`Model::new`](crate::Model::new) compiles one, as often as wanted and under any options.
///
/// ```
/// # std::env::set_current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../..")).unwrap();
/// let graph = pellucid::Graph::load("examples/digits/model.onnx")?;
/// assert_eq!(graph.inputs()[0].to_string(), "f32[batch, 1, 8, 8]");
/// assert_eq!(graph.nodes()[0].op, "Conv");
/// # Ok::<(), pellucid::Error>(())
/// ```
#[derive(Clone)]
pub struct Graph(Arc<Shared>);

struct Shared {
    source: Arc<pellucid_source::Model>,
    /// The contents of the file that it was read from.
    file: Option<SharedBytes>,
    limits: Limits,
    inputs: Vec<Port>,
    outputs: Vec<Port>,
    positions: HashMap<String, usize>,
    output_names: Arc<[String]>,
}

impl Graph {
    /// Reads an `.onnx` file with the external data beside it, or a `.pt2` file. The format is
    /// told by the contents.
    ///
    /// Nothing that is done to the files afterwards changes a result. Large weights stay in them
    /// until a compilation or a tap needs them, and that ends in [`Error::Changed`] if they were
    /// overwritten meanwhile. Deleting a file, or renaming another over it, does no harm.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        Self::load_with(path, &Limits::from_environment()?)
    }

    /// Like [`load`](Self::load), within other limits.
    pub fn load_with(path: impl AsRef<Path>, limits: &Limits) -> Result<Self> {
        let opener = Opener::default();
        let graph = Self::open(path.as_ref(), &opener, limits)?;
        opener.seal()?;
        Ok(graph)
    }

    /// Like [`load_with`](Self::load_with), but large files are mapped in place. Processes then
    /// share the weights that are not packed, and rows of a table that are never read take no memory.
    ///
    /// # Safety
    /// Neither the file nor its external data may be changed or cut short while the graph, or a
    /// model or tensor from it, is in use.
    #[allow(unsafe_code)]
    pub unsafe fn load_mapped(path: impl AsRef<Path>, limits: &Limits) -> Result<Self> {
        // SAFETY: the caller's promise.
        Self::open(path.as_ref(), &unsafe { Opener::mapping() }, limits)
    }

    /// The caller seals the opener.
    pub(crate) fn open(path: &Path, opener: &Opener, limits: &Limits) -> Result<Self> {
        let bytes = opener.open(path).map_err(Error::io(path))?;
        let source = match pellucid_pt2::is_archive(&bytes) {
            true => pellucid_pt2::load_bytes(bytes.clone(), limits),
            false => pellucid_onnx::load_opened(bytes.clone(), path, opener, limits),
        };
        Ok(Self::new(source.map_err(|error| error.in_file(path))?.into(), Some(bytes), limits))
    }

    /// Reads the contents of a file that has no external data.
    pub fn from_bytes(bytes: impl Into<Vec<u8>>) -> Result<Self> {
        Self::from_bytes_with(bytes, &Limits::from_environment()?)
    }

    /// Like [`from_bytes`](Self::from_bytes), within other limits.
    pub fn from_bytes_with(bytes: impl Into<Vec<u8>>, limits: &Limits) -> Result<Self> {
        let bytes = SharedBytes::new(bytes.into());
        let source = match pellucid_pt2::is_archive(&bytes) {
            true => pellucid_pt2::load_bytes(bytes.clone(), limits)?,
            false => pellucid_onnx::load_bytes(bytes.clone(), None, limits)?,
        };
        Ok(Self::new(source.into(), Some(bytes), limits))
    }

    #[doc(hidden)]
    pub fn from_source(source: impl Into<Arc<pellucid_source::Model>>, limits: &Limits) -> Self {
        Self::new(source.into(), None, limits)
    }

    /// With what `given` has for an initializer's name and dtype in that one's place.
    #[doc(hidden)]
    pub fn with_initializers(&self, given: impl Fn(&str, DType) -> Option<Tensor>) -> Result<Self> {
        let mut source = self.source().as_ref().clone();
        let constants = source.values.iter_mut().map(|value| (&value.name, &mut value.constant));
        let defaults = source.graph.inputs.iter_mut().map(|port| (&port.name, &mut port.default));
        for (name, held) in constants.chain(defaults) {
            let Some(held) = held else { continue };
            let Some(given) = given(name, held.dtype()) else { continue };
            if (held.dtype(), held.shape()) != (given.dtype(), given.shape()) {
                let [expected, found] =
                    [&*held, &given].map(|x| format!("{}{:?}", x.dtype(), x.shape()));
                let message = format!("expected {expected}, found {found}");
                return Err(Error::Setting { name: format!("initializer {name:?}"), message });
            }
            *held = given;
        }
        Ok(Self::from_source(source, &self.0.limits))
    }

    fn new(
        source: Arc<pellucid_source::Model>,
        file: Option<SharedBytes>,
        limits: &Limits,
    ) -> Self {
        let describe = |ports: &[pellucid_source::Port]| -> Vec<Port> {
            ports.iter().map(|port| Port::new(&source, port, &port.declared)).collect()
        };
        let (inputs, outputs) = (describe(&source.graph.inputs), describe(&source.graph.outputs));
        let positions = inputs.iter().map(|port| port.name.clone()).zip(0..).collect();
        let output_names = outputs.iter().map(|port| port.name.clone()).collect();
        Self(Arc::new(Shared {
            source,
            file,
            limits: *limits,
            inputs,
            outputs,
            positions,
            output_names,
        }))
    }

    #[doc(hidden)]
    pub fn source(&self) -> &Arc<pellucid_source::Model> {
        &self.0.source
    }

    #[doc(hidden)]
    pub fn file(&self) -> Option<&SharedBytes> {
        self.0.file.as_ref()
    }

    /// The name in the file.
    pub fn name(&self) -> &str {
        &self.source().name
    }

    /// The inputs, in the file's order.
    pub fn inputs(&self) -> &[Port] {
        &self.0.inputs
    }

    /// The outputs, with the types that the file claims for them.
    pub fn outputs(&self) -> &[Port] {
        &self.0.outputs
    }

    /// Every node, those of subgraphs too, in order of handle.
    pub fn nodes(&self) -> Vec<Node> {
        self.source().nodes().into_iter().map(|node| Node::describe(self.source(), node)).collect()
    }

    /// The contents of an `.onnx` file of this graph, weights included. Those that can no longer
    /// be read, because their file was overwritten, are left without data, which no reader accepts.
    pub fn to_onnx(&self) -> Vec<u8> {
        pellucid_onnx::write_model(self.source())
    }

    /// Runs the reference interpreter: one node at a time, in `f64`, and slowly. It shares no code
    /// with the compiler, so it tells what the result should be.
    pub fn interpret(&self, inputs: &Inputs<'_>) -> Result<Tensors> {
        self.interpret_with(inputs, Run::new())
    }

    /// Like [`interpret`](Self::interpret), with a run's deadline, flag and draws. Without those,
    /// it draws as the first run of a new model does. The interpreter has no kernels, so the run
    /// can be neither traced nor watched.
    pub fn interpret_with(&self, inputs: &Inputs<'_>, run: Run<'_>) -> Result<Tensors> {
        let draws = run.draws.map_or_else(|| pellucid_runtime::first_draws(None), Ok)?;
        let interrupt = run.into_interrupt()?;
        let (source, limits) = (self.source(), self.0.limits);
        let inputs: Vec<_> = self.bind(inputs, |views| {
            pellucid_runtime::check_inputs(source, views, &limits)?;
            Ok(views.iter().map(|view| view.map(TensorView::to_tensor)).collect())
        })?;
        let interpreter = Interpreter::new(source).limits(limits).interrupt(interrupt).draws(draws);
        let outputs = interpreter.run(&inputs, &mut |_, _, _, _| {});
        Ok(self.name_outputs(outputs.map_err(pellucid_runtime::Error::from)?))
    }

    pub(crate) fn name_outputs(&self, outputs: Vec<Tensor>) -> Tensors {
        Tensors::new(&self.0.output_names, outputs)
    }

    pub(crate) fn input_position(&self, name: &str) -> Result<usize> {
        self.0.positions.get(name).copied().ok_or_else(|| {
            let names: Vec<_> = self.inputs().iter().map(|port| &port.name).collect();
            let (expected, found) = (format!("one of the names {names:?}"), format!("{name:?}"));
            Error::Input { name: name.to_owned(), expected, found }
        })
    }

    /// Calls `then` with the inputs by position. A few that are in order and row-major cost
    /// neither an allocation nor a hash.
    #[inline]
    pub(crate) fn bind<T>(
        &self,
        inputs: &Inputs<'_>,
        then: impl FnOnce(&[Option<TensorView<'_>>]) -> Result<T>,
    ) -> Result<T> {
        let ports = self.inputs();
        let mut copies = Vec::new();
        let mut views = SmallVec::<[Option<TensorView<'_>>; 4]>::from_elem(None, ports.len());
        for (index, &(name, tensor)) in inputs.iter().enumerate() {
            let position = match ports.get(index) {
                Some(port) if port.name == name => index,
                _ => self.input_position(name)?,
            };
            if views[position].is_some() || copies.iter().any(|&(fed, _)| fed == position) {
                let (expected, found) = ("one tensor".to_owned(), "two".to_owned());
                return Err(Error::Input { name: name.to_owned(), expected, found });
            }
            views[position] = tensor.in_place();
            if views[position].is_none() {
                copies.push((position, tensor.in_a_copy()));
            }
        }
        for (position, copy) in &copies {
            views[*position] = Some(copy.view());
        }
        then(&views)
    }
}

impl fmt::Debug for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Graph");
        fields.field("inputs", &self.inputs()).field("outputs", &self.outputs());
        fields.finish_non_exhaustive()
    }
}
