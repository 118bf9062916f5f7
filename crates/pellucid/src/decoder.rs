//! Runs whose outputs feed the next run.

use std::fmt;
use std::sync::Arc;

use itertools::Itertools;
use pellucid_runtime::State;

use crate::{Error, Inputs, Model, Result, Run, Tensor, Tensors};

/// A sequence of runs that carries a key-value cache or a recurrent state, from
/// [`Model::decoder`]. A cache grows where it lies, so a step does not copy it.
///
/// ```
/// use pellucid::{DType, GraphBuilder, Model, Options, Tensor};
///
/// let mut graph = GraphBuilder::new();
/// let past = graph.input("past", DType::F32, ["seen"]);
/// let new = graph.input("new", DType::F32, [1]);
/// let present = graph.node("Concat", [past, new]).attribute("axis", 0).output();
/// let sum = graph.op("ReduceSum", [present]);
/// let model = Model::new(&graph.finish([("sum", sum), ("present", present)])?, &Options::new())?;
///
/// let mut decoder = model.decoder([("present", "past")])?;
/// let (nothing, two) = (Tensor::vector(Vec::<f32>::new()), Tensor::vector(vec![2.0f32]));
/// decoder.step(&[("past", &nothing), ("new", &two)])?;
/// let outputs = decoder.step(&[("new", &two)])?;
/// assert_eq!(outputs.get("sum")?.to_f64(), [4.0]);
/// # Ok::<(), pellucid::Error>(())
/// ```
pub struct Decoder {
    model: Model,
    state: State,
    /// For each output of the model, whether a step returns it.
    returned: Vec<bool>,
    names: Arc<[String]>,
}

impl Decoder {
    pub(crate) fn new<O: AsRef<str>, I: AsRef<str>>(
        model: &Model,
        pairs: impl IntoIterator<Item = (O, I)>,
    ) -> Result<Self> {
        let outputs = || model.outputs().iter().map(|port| port.name.as_str());
        let locate = |(output, input): (O, I)| -> Result<_> {
            let position = outputs().position(|name| name == output.as_ref());
            let position = position.ok_or_else(|| Error::name(output.as_ref(), outputs()))?;
            Ok((position, model.graph().input_position(input.as_ref())?))
        };
        let mut pairs: Vec<_> = pairs.into_iter().map(locate).try_collect()?;
        let own = model.graph().source().state.iter().filter(|own| !pairs.contains(own));
        pairs.extend(own.copied().collect_vec());
        let twice_out = pairs.iter().map(|pair| pair.0).duplicates().map(|i| &model.outputs()[i]);
        let twice_in = pairs.iter().map(|pair| pair.1).duplicates().map(|i| &model.inputs()[i]);
        if let Some(port) = twice_out.chain(twice_in).next() {
            let message = format!("expected each name in one pair, found {:?} in two", port.name);
            return Err(Error::Setting { name: "decoder".to_owned(), message });
        }
        let mut returned = vec![true; model.outputs().len()];
        pairs.iter().for_each(|&(output, _)| returned[output] = false);
        let names = kept(outputs(), &returned).map(str::to_owned).collect();
        Ok(Self { model: model.clone(), state: State::new(pairs), returned, names })
    }

    /// Runs the model, and returns the outputs that are not carried. Carried inputs are fed on
    /// the first step, and afterwards only to replace what is carried. A step that fails leaves
    /// the state as it was.
    pub fn step(&mut self, inputs: &Inputs<'_>) -> Result<Tensors> {
        self.step_with(inputs, Run::new())
    }

    /// Like [`step`](Self::step), but traced, watched or interruptible.
    pub fn step_with(&mut self, inputs: &Inputs<'_>, run: Run<'_>) -> Result<Tensors> {
        // A default that is left out would be a constant, in a plan for just the first step.
        let ports = &self.model.graph().source().graph.inputs;
        self.state.begin(|input| ports[input].default.as_ref().map(Tensor::load).transpose())?;
        let outputs = run.execute(&self.model, inputs, Some(&mut self.state))?;
        Ok(Tensors::new(&self.names, kept(outputs, &self.returned).collect()))
    }

    /// A copy of what the next step would be fed, by the inputs' names. It is empty at first.
    pub fn state(&self) -> Tensors {
        let carried = |(pair, &(_, input)): (usize, &(usize, usize))| -> Option<(&str, Tensor)> {
            Some((&self.model.inputs()[input].name, self.state.get(pair)?))
        };
        self.state.pairs().iter().enumerate().filter_map(carried).collect()
    }

    /// Cuts a carried input back to the shape that it had, so that a benchmark can repeat a step.
    /// Returns whether it now has that shape.
    #[doc(hidden)]
    pub fn rewind(&mut self, input: &str, shape: &[usize]) -> bool {
        self.model.graph().input_position(input).is_ok_and(|input| self.state.rewind(input, shape))
    }

    /// Forgets the state, for a new sequence.
    pub fn reset(&mut self) {
        self.state.reset();
    }
}

fn kept<T>(items: impl IntoIterator<Item = T>, keep: &[bool]) -> impl Iterator<Item = T> {
    items.into_iter().zip(keep).filter_map(|(item, &keep)| keep.then_some(item))
}

impl fmt::Debug for Decoder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Decoder").field("model", &self.model).finish_non_exhaustive()
    }
}
