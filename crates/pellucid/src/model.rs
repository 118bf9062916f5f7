//! A compiled model.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use pellucid_runtime::Engine;

use crate::{Decoder, Graph, Inputs, NanOrigin, Options, Plan, Port, Result, Run, Tensors};

/// A [`Graph`] compiled to native code.
///
/// Any number of threads may run it at once, and clones share the code and the weights. One
/// compilation serves all sizes of the inputs' named dimensions.
///
/// ```
/// use pellucid::{Model, ndarray::Array4};
/// # std::env::set_current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../..")).unwrap();
///
/// let model = &Model::load("examples/digits/model.onnx")?;
/// std::thread::scope(|scope| {
///     for batch in 1..=3 {
///         let images = Array4::<f32>::zeros((batch, 1, 8, 8));
///         scope.spawn(move || model.run(&[("image", &images)]).unwrap());
///     }
/// });
/// assert_eq!(model.compilations(), 1);
/// # Ok::<(), pellucid::Error>(())
/// ```
#[derive(Clone)]
pub struct Model {
    graph: Graph,
    engine: Arc<Engine>,
    inputs: Arc<[Port]>,
}

impl Model {
    /// Loads and compiles a file with the default [`Options`]; see [`Graph::load`].
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        Options::new().load(path)
    }

    /// Loads and compiles the contents of a file with the default [`Options`].
    pub fn from_bytes(bytes: impl Into<Vec<u8>>) -> Result<Self> {
        Options::new().load_bytes(bytes)
    }

    /// Compiles a graph. The environment variables are read now.
    pub fn new(graph: &Graph, options: &Options) -> Result<Self> {
        let engine = Engine::new(graph.source().clone(), options.for_engine()?)?;
        let ports = graph.source().graph.inputs.iter().zip(engine.declared());
        let inputs =
            ports.map(|(port, declared)| Port::new(graph.source(), port, declared)).collect();
        let model = Self { graph: graph.clone(), engine: Arc::new(engine), inputs };
        if !options.lazy {
            model.compile()?;
        }
        Ok(model)
    }

    /// The graph that it was made from.
    pub fn graph(&self) -> &Graph {
        &self.graph
    }

    #[doc(hidden)]
    pub fn engine(&self) -> &Arc<Engine> {
        &self.engine
    }

    /// The inputs, with the sizes that [`Options::dim`] fixed.
    pub fn inputs(&self) -> &[Port] {
        &self.inputs
    }

    /// The outputs, with the types that the file claims; [`Plan::outputs`] has the inferred ones.
    pub fn outputs(&self) -> &[Port] {
        self.graph.outputs()
    }

    /// Computes every output. Inputs must have exactly the model's dtypes.
    pub fn run(&self, inputs: &Inputs<'_>) -> Result<Tensors> {
        self.graph.bind(inputs, |views| {
            Ok(self.graph.name_outputs(self.engine.run(views, Default::default())?))
        })
    }

    /// Like [`run`](Self::run), but traced, watched or interruptible. The outputs have the same
    /// bits.
    pub fn run_with(&self, inputs: &Inputs<'_>, run: Run<'_>) -> Result<Tensors> {
        Ok(self.graph.name_outputs(run.execute(self, inputs, None)?))
    }

    /// Starts a sequence of runs in which each pair's output becomes the next run's input. The
    /// buffers that a `.pt2` program writes are carried too, with no pair.
    pub fn decoder<O: AsRef<str>, I: AsRef<str>>(
        &self,
        pairs: impl IntoIterator<Item = (O, I)>,
    ) -> Result<Decoder> {
        Decoder::new(self, pairs)
    }

    /// A [`decoder`](Self::decoder) that carries only the buffers that a `.pt2` program writes.
    pub fn stateful(&self) -> Result<Decoder> {
        self.decoder::<&str, &str>([])
    }

    /// Runs the model and finds the first node that makes a NaN or an infinity from finite inputs.
    ///
    /// An infinity that a mask constant brings is no alarm. If it turns into a NaN that reaches
    /// an output, the node where that happens is named.
    ///
    /// ```
    /// use pellucid::{DType, GraphBuilder, Model, Options, Tensor};
    ///
    /// let mut graph = GraphBuilder::new();
    /// let x = graph.input("x", DType::F32, ["n"]);
    /// let root = graph.op("Sqrt", [x]);
    /// let y = graph.op("Exp", [root]);
    /// let model = Model::new(&graph.finish([("y", y)])?, &Options::new())?;
    ///
    /// let origin = model.check_nan(&[("x", &Tensor::vector(vec![4.0f32, -1.0]))])?.unwrap();
    /// assert_eq!(origin.node.op, "Sqrt");
    /// # Ok::<(), pellucid::Error>(())
    /// ```
    pub fn check_nan(&self, inputs: &Inputs<'_>) -> Result<Option<NanOrigin>> {
        self.check_nan_with(inputs, Run::new())
    }

    /// Like [`check_nan`](Self::check_nan), with a run's deadline and flag.
    pub fn check_nan_with(&self, inputs: &Inputs<'_>, run: Run<'_>) -> Result<Option<NanOrigin>> {
        let interrupt = run.into_interrupt()?;
        self.graph.bind(inputs, |views| Ok(NanOrigin::find(&self.engine, views, &interrupt)?))
    }

    /// The plan under this thread's setting, compiled now unless it has been. There is none where
    /// a rank or an axis depends on the inputs themselves; such a model compiles when it is run.
    pub fn compile(&self) -> Result<Option<Plan>> {
        Ok(self.engine.compile()?.map(|plan| Plan::new(self, plan)))
    }

    /// Like [`compile`](Self::compile), with a run's deadline and flag. Load the model with
    /// [`Options::lazy`] to have them bound its first compilation.
    pub fn compile_with(&self, run: Run<'_>) -> Result<Option<Plan>> {
        run.into_interrupt()?.guard(|| self.compile())
    }

    /// The plan that a run on these inputs uses.
    pub fn plan_for(&self, inputs: &Inputs<'_>) -> Result<Plan> {
        self.graph.bind(inputs, |views| Ok(Plan::new(self, self.engine.plan_for(views)?)))
    }

    /// How many plans have been compiled for it.
    pub fn compilations(&self) -> usize {
        self.engine.compilations()
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Model").field("graph", &self.graph).finish_non_exhaustive()
    }
}
