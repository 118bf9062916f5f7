//! Walking a graph: where values are kept, who sees them, and when they are dropped.

use std::collections::{HashMap, HashSet};

use pellucid_source::{Draws, Graph, Interrupt, Kind, LimitError, Limits, Model, Node, ValueId};
use pellucid_tensor::{KeepSubnormals, Tensor};

use crate::call::Call;
use crate::error::{Error, Result, ensure, invalid};
use crate::{control, operators as table};

/// Sees a node, a value that it outputs, the iterations of the loops around it (outermost first),
/// and the value's contents.
pub type Observer<'a> = dyn FnMut(&Node, ValueId, &[usize], &Tensor) + 'a;

/// Runs a model, or single nodes of it.
#[derive(Clone, Debug)]
pub struct Interpreter<'a> {
    model: &'a Model,
    limits: Limits,
    interrupt: Interrupt,
    draws: Draws,
    iteration: &'a [usize],
}

impl<'a> Interpreter<'a> {
    /// An interpreter with the default limits, which nothing interrupts.
    pub fn new(model: &'a Model) -> Self {
        let (limits, interrupt, draws) = Default::default();
        Self { model, limits, interrupt, draws, iteration: &[] }
    }

    /// Sets the limits. Each array that an operator works in must fit in `run_memory` beside the
    /// run's live values; those arrays take 8 or 16 bytes an element, whatever the dtype.
    #[must_use]
    pub fn limits(self, limits: Limits) -> Self {
        Self { limits, ..self }
    }

    /// Sets what ends a run early. It is checked at each node and each iteration of a loop.
    #[must_use]
    pub fn interrupt(self, interrupt: Interrupt) -> Self {
        Self { interrupt, ..self }
    }

    /// Sets what random operators draw. Every run of one interpreter draws the same.
    #[must_use]
    pub fn draws(self, draws: Draws) -> Self {
        Self { draws, ..self }
    }

    /// Has single nodes evaluated as in this iteration of the loops around them, outermost first.
    #[must_use]
    pub fn within(self, iteration: &'a [usize]) -> Self {
        Self { iteration, ..self }
    }

    /// Like [`eval_operator`], with these settings.
    pub fn eval_operator(
        &self,
        node: &Node,
        inputs: &[Option<Tensor>],
    ) -> Result<Vec<Tensor>, Error> {
        let Self { limits, interrupt, .. } = self;
        let (draws, iteration) = (self.draws, self.iteration);
        let call = Call { node, inputs, limits, interrupt, held: 0, draws, iteration };
        let outputs = table::evaluate(&call).and_then(|outputs| wanted(node, outputs, limits));
        outputs.map_err(|cause| Error::from(cause).at(node))
    }

    /// Runs the graph. `inputs` go by position, and one that is `None` or missing has its default.
    ///
    /// The observer sees each named value that a node outputs, in subgraphs too, once for each time
    /// that it is computed. An output of a node with an expansion is shown as that node's.
    pub fn run(
        &self,
        inputs: &[Option<Tensor>],
        observer: &mut Observer<'_>,
    ) -> Result<Vec<Tensor>, Error> {
        let _subnormals = KeepSubnormals::new();
        Run::new(self, &|_| None, observer).graph(&self.model.graph, inputs)
    }

    /// Evaluates one node from the values that `value_of` knows, or else the model's constants.
    /// Gives one entry for each of the node's outputs, `None` for those that are not wanted.
    pub fn eval_node(
        &self,
        node: &Node,
        value_of: &dyn Fn(ValueId) -> Option<Tensor>,
    ) -> Result<Vec<Option<Tensor>>, Error> {
        let _subnormals = KeepSubnormals::new();
        let mut observer = |_: &Node, _, _: &[usize], _: &Tensor| {};
        let mut run = Run::new(self, value_of, &mut observer);
        run.node(node, &[]).map_err(|error| error.at(node))?;
        Ok(node.outputs.iter().map(|id| run.values.get(id.as_ref()?).cloned()).collect())
    }
}

/// Evaluates a node that has neither subgraphs nor an expansion. `inputs` go by position.
///
/// Gives the outputs by position, up to the last one that the node wants.
pub fn eval_operator(
    node: &Node,
    inputs: &[Option<Tensor>],
    limits: &Limits,
) -> Result<Vec<Tensor>, Error> {
    Interpreter::new(&Model::default()).limits(*limits).eval_operator(node, inputs)
}

/// Refuses an attribute or an input that a known operator does not have. It takes no tensors, so it
/// also serves a model whose types are not known before it runs.
pub fn check_signatures(model: &Model) -> Result<(), Error> {
    let mut nodes = Vec::new();
    model.graph.nodes.iter().for_each(|node| node.walk(&mut |node| nodes.push(node)));
    for node in nodes.into_iter().filter(|node| node.expansion.is_none()) {
        let signature = table::find(node).map(|operator| &operator.0);
        let signature = signature.or(control::find(node).map(|control| &control.0));
        let checked = signature.map_or(Ok(()), |known| known.check(node, &node.inputs));
        checked.map_err(|cause| Error::from(cause).at(node))?;
    }
    Ok(())
}

/// The domain and name of each operator that can be interpreted, in order.
pub fn operators() -> Vec<(&'static str, &'static str)> {
    let mut keys: Vec<_> = table::keys().chain(control::keys()).collect();
    keys.sort_unstable();
    keys
}

/// Cuts an operator's outputs down to those that its node asks for.
fn wanted(node: &Node, mut outputs: Vec<Tensor>, limits: &Limits) -> Result<Vec<Tensor>> {
    let count = node.outputs.iter().rposition(Option::is_some).map_or(0, |last| last + 1);
    ensure!(count <= outputs.len(), "expected at most {} outputs, found {count}", outputs.len());
    outputs.truncate(count);
    for output in &outputs {
        LimitError::check("rank", limits.rank, output.shape().len())?;
    }
    Ok(outputs)
}

/// The state of one run.
pub struct Run<'a, 'o> {
    interpreter: &'a Interpreter<'a>,
    given: &'a dyn Fn(ValueId) -> Option<Tensor>,
    observer: &'a mut Observer<'o>,
    values: HashMap<ValueId, Tensor>,
    /// The bytes in `values`, and those that running loops have gathered.
    pub held: usize,
    iterations: Vec<usize>,
    depth: usize,
}

impl<'a, 'o> Run<'a, 'o> {
    fn new(
        interpreter: &'a Interpreter<'a>,
        given: &'a dyn Fn(ValueId) -> Option<Tensor>,
        observer: &'a mut Observer<'o>,
    ) -> Self {
        let (values, iterations) = (HashMap::new(), interpreter.iteration.to_vec());
        Self { interpreter, given, observer, values, held: 0, iterations, depth: 0 }
    }

    /// Runs a graph, and forgets its values.
    pub fn graph(
        &mut self,
        graph: &Graph,
        inputs: &[Option<Tensor>],
    ) -> Result<Vec<Tensor>, Error> {
        let (expected, found) = (graph.inputs.len(), inputs.len());
        ensure!(found <= expected, "expected {expected} inputs for the graph, found {found}");
        for (index, port) in graph.inputs.iter().enumerate() {
            let name = &port.name;
            let input = inputs.get(index).and_then(Option::as_ref).or(port.default.as_ref());
            let input = input.ok_or_else(|| invalid!("expected input {name:?}, found none"))?;
            if let (0, Some(dtype)) = (self.depth, port.declared.dtype) {
                let found = input.dtype();
                ensure!(found == dtype, "expected {dtype} as input {name:?}, found {found}");
            }
            self.set(port.value, input.clone());
        }
        let results: Vec<_> = graph.outputs.iter().map(|port| port.value).collect();
        self.nodes(&graph.nodes, &results, &[])?;
        let outputs = results.iter().map(|&id| self.get(id)).collect::<Result<_>>()?;
        let defined = graph.nodes.iter().flat_map(|node| node.outputs.iter().flatten());
        defined.chain(graph.inputs.iter().map(|port| &port.value)).for_each(|&id| self.forget(id));
        Ok(outputs)
    }

    /// Runs one iteration of a loop's body.
    pub fn iterate(
        &mut self,
        body: &Graph,
        iteration: usize,
        inputs: Vec<Tensor>,
    ) -> Result<Vec<Tensor>, Error> {
        self.interpreter.interrupt.check()?;
        self.iterations.push(iteration);
        let outputs = self.graph(body, &inputs.into_iter().map(Some).collect::<Vec<_>>());
        self.iterations.pop();
        outputs
    }

    /// Runs nodes in order. What they define is dropped after its last use, but for `results`.
    /// The `hidden` values are left for an enclosing node to show.
    fn nodes(
        &mut self,
        nodes: &[Node],
        results: &[ValueId],
        hidden: &[ValueId],
    ) -> Result<(), Error> {
        LimitError::check("nesting", self.interpreter.limits.nesting, self.depth)?;
        self.depth += 1;
        for (node, dead) in nodes.iter().zip(last_uses(nodes, results)) {
            self.node(node, hidden).map_err(|error| error.at(node))?;
            dead.into_iter().for_each(|id| self.forget(id));
        }
        self.depth -= 1;
        Ok(())
    }

    fn node(&mut self, node: &Node, hidden: &[ValueId]) -> Result<(), Error> {
        let Interpreter { limits, interrupt, .. } = self.interpreter;
        interrupt.check()?;
        let results: Vec<_> = node.outputs.iter().flatten().copied().collect();
        if let Some(expansion) = &node.expansion {
            self.nodes(expansion, &results, &[hidden, &results].concat())?;
        } else {
            let inputs = node.inputs.iter().map(|id| id.map(|id| self.get(id)).transpose());
            let inputs = &inputs.collect::<Result<Vec<_>>>()?;
            let (draws, iteration) = (self.interpreter.draws, &self.iterations.clone());
            let call = Call { node, inputs, limits, interrupt, held: self.held, draws, iteration };
            let outputs = match control::find(node) {
                Some(control) => control.evaluate(self, &call)?,
                None => table::evaluate(&call)?,
            };
            for (id, output) in node.outputs.iter().zip(wanted(node, outputs, limits)?) {
                id.iter().for_each(|&id| self.set(id, output.clone()));
            }
            LimitError::check("run_memory", limits.run_memory, self.held)?;
        }
        for id in results {
            let output = self.get(id)?;
            if !self.name(id).is_empty() && !hidden.contains(&id) {
                (self.observer)(node, id, &self.iterations, &output);
            }
        }
        Ok(())
    }

    pub fn is_sequence(&self, id: ValueId) -> bool {
        let value = self.interpreter.model.values.get(id.0 as usize);
        value.is_some_and(|value| value.kind == Kind::Sequence)
    }

    fn name(&self, id: ValueId) -> &str {
        self.interpreter.model.values.get(id.0 as usize).map_or("", |value| &value.name)
    }

    fn get(&self, id: ValueId) -> Result<Tensor> {
        let constant = || self.interpreter.model.values.get(id.0 as usize)?.constant.clone();
        let value = self.values.get(&id).cloned().or_else(|| (self.given)(id)).or_else(constant);
        let missing = || invalid!("expected a value for {:?}, found none", self.name(id));
        Ok(value.ok_or_else(missing)?.load()?)
    }

    fn set(&mut self, id: ValueId, tensor: Tensor) {
        self.forget(id);
        self.held += tensor.byte_len();
        self.values.insert(id, tensor);
    }

    fn forget(&mut self, id: ValueId) {
        self.held -= self.values.remove(&id).map_or(0, |tensor| tensor.byte_len());
    }
}

/// For each node, the values defined among `nodes` that nothing needs after it.
fn last_uses(nodes: &[Node], results: &[ValueId]) -> Vec<Vec<ValueId>> {
    let mut pending: HashSet<_> = nodes.iter().flat_map(|node| &node.outputs).flatten().collect();
    for result in results {
        pending.remove(result);
    }
    let mut uses = vec![Vec::new(); nodes.len()];
    for (node, dead) in nodes.iter().zip(&mut uses).rev() {
        *dead = node.dependencies();
        dead.extend(node.outputs.iter().flatten());
        dead.retain(|id| pending.remove(id));
    }
    uses
}
