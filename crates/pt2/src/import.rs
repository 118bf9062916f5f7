//! From the exported program to the source graph.

use std::collections::{HashMap, HashSet};

use pellucid_source::{
    Attribute, Declared, Graph, Handle, LimitError, Limits, Model, Node, Port, ValueId,
};
use pellucid_tensor::{DType, Tensor};

use crate::alias::{Binding, Memory, ViewCall};
use crate::archive::Weights;
use crate::aten::{Rule, Sharing};
use crate::call::{Arg, Output};
use crate::emit::{Emitter, Operand};
use crate::error::{Result, invalid, unsupported};
use crate::schema::{self, Argument, InputSpec, Symbolic};
use crate::{ErrorKind, sympy};

const NO_GRAD: &str = "higher_order.wrap_with_set_grad_enabled";
const AUTOCAST: &str = "higher_order.wrap_with_autocast";
const COND: &str = "higher_order.cond";

const STATE: &str = "a weight or buffer that would keep state between runs (was eval() called?)";

/// A graph that is being read.
struct Scope<'a> {
    graph: &'a schema::Graph,
    /// `None` is a result that its operator's rule does not compute.
    names: HashMap<&'a str, Option<Binding<'a>>>,
    depth: usize,
    /// Goes before the names of its values. A branch uses names that its parent has too.
    prefix: String,
}

impl<'a> Scope<'a> {
    fn new(graph: &'a schema::Graph, depth: usize) -> Self {
        Self { graph, names: HashMap::new(), depth, prefix: String::new() }
    }

    fn qualified(&self, name: &str) -> String {
        format!("{}{name}", self.prefix)
    }

    fn find(&self, name: &str) -> Result<Binding<'a>> {
        let found = self.names.get(name);
        let found =
            found.ok_or_else(|| invalid!("the value {name:?} is used but never defined"))?;
        found.ok_or_else(|| unsupported!("it reads the auxiliary result {name:?}"))
    }

    fn define(&mut self, name: &'a str, binding: Option<Binding<'a>>) -> Result<()> {
        match name.is_empty() || self.names.insert(name, binding).is_some() {
            true => Err(invalid!("the name {name:?} is empty or defined twice")),
            false => Ok(()),
        }
    }
}

/// The values that an argument names, with the dtype of those that are Python numbers.
fn names(argument: &Argument) -> Vec<(&str, Option<DType>)> {
    match argument {
        Argument::AsTensor(tensor) => vec![(&tensor.name, None)],
        Argument::AsTensors(tensors) => tensors.iter().map(|t| (t.name.as_str(), None)).collect(),
        Argument::AsSymInt(Symbolic::AsName(name)) => vec![(name, Some(DType::I64))],
        Argument::AsSymFloat(Symbolic::AsName(name)) => vec![(name, Some(DType::F64))],
        Argument::AsSymBool(Symbolic::AsName(name)) => vec![(name, Some(DType::Bool))],
        _ => Vec::new(),
    }
}

fn op(node: &schema::Node) -> &str {
    node.target.strip_prefix("torch.ops.").unwrap_or(&node.target)
}

fn subgraphs(node: &schema::Node) -> impl Iterator<Item = &schema::Graph> {
    node.inputs.iter().filter_map(|input| match &input.arg {
        Argument::AsGraph(subgraph) => Some(&subgraph.graph),
        _ => None,
    })
}

fn source_node(node: &schema::Node, handle: Handle) -> Node {
    let first_result = || Some(names(node.outputs.first()?).first()?.0.to_owned());
    let innermost = node.metadata.nn_module_stack.as_ref().and_then(|s| s.rsplit(';').next());
    let module = innermost.and_then(|entry| entry.split(',').nth(1));
    Node {
        name: node.name.clone().or_else(first_result).unwrap_or_default(),
        domain: "torch".to_owned(),
        module: module.filter(|path| !path.is_empty()).map(str::to_owned),
        stack_trace: node.metadata.stack_trace.clone(),
        ..Node::new(handle, op(node), 0, &[], &[])
    }
}

/// Collects the first node of each operator that has no rule, numbering nodes as reading does.
fn find_unsupported<'a>(
    graph: &'a schema::Graph,
    handles: &mut u32,
    found: &mut HashMap<&'a str, Node>,
) {
    let first = *handles + 1;
    *handles += graph.nodes.len() as u32;
    for (node, handle) in graph.nodes.iter().zip(first..) {
        if ![NO_GRAD, AUTOCAST, COND].contains(&op(node)) && Rule::find(op(node)).is_none() {
            found.entry(op(node)).or_insert_with(|| source_node(node, Handle(handle)));
        }
        subgraphs(node).for_each(|graph| find_unsupported(graph, handles, found));
    }
}

fn port(name: &str, operand: Operand) -> Port {
    let shape = operand.shape().iter().map(sympy::size).collect();
    let declared = Declared { dtype: Some(operand.dtype), shape: Some(shape) };
    Port { name: name.to_owned(), value: operand.id, declared, default: None }
}

pub(crate) fn model(
    module: &schema::GraphModule,
    mut weights: Weights,
    limits: &Limits,
) -> Result<Model> {
    let schema::GraphModule { graph, signature } = module;
    let mut unsupported = HashMap::new();
    find_unsupported(graph, &mut 0, &mut unsupported);
    if !unsupported.is_empty() {
        let mut nodes: Vec<_> = unsupported.values().map(Node::reference).collect();
        nodes.sort_by_key(|node| node.handle);
        return Err(ErrorKind::Operators(nodes).into());
    }
    let expected = (graph.inputs.len(), graph.outputs.len());
    let found = (signature.input_specs.len(), signature.output_specs.len());
    if expected != found {
        return Err(invalid!("expected a signature of {expected:?} values, found {found:?}"));
    }

    let mut reader =
        Reader { emitter: Emitter::new(limits), memory: Memory::default(), handles: 0 };
    let mut scope = Scope::new(graph, 0);
    let mut inputs = Vec::new();
    for (input, spec) in graph.inputs.iter().zip(&signature.input_specs) {
        let weight = match spec {
            InputSpec::Parameter { path } => Some(weights.tensor(path)?),
            InputSpec::UserInput(_) | InputSpec::ConstantInput(_) => None,
            InputSpec::CustomObj(_) => {
                return Err(unsupported!("the program has a custom object or a side effect"));
            }
        };
        for input in reader.described(input, graph)? {
            let operand = reader.input(input, weight.clone(), &mut scope)?;
            inputs.extend(weight.is_none().then(|| port(input.name, operand)));
        }
    }
    let mut nodes = Vec::new();
    reader.nodes(&mut scope, &mut nodes)?;

    let mut returned = Vec::new();
    for (output, spec) in graph.outputs.iter().zip(&signature.output_specs) {
        match spec.keys().next().map_or("", String::as_str) {
            "user_output" => returned.push(output),
            // The caller's inputs are never written to.
            "user_input_mutation" => {}
            "buffer_mutation" => return Err(unsupported!("the program writes to {STATE}")),
            kind => return Err(unsupported!("the program has an output of the kind {kind:?}")),
        }
    }
    let mut outputs = reader.outputs(returned, &scope, &mut nodes)?;
    let mut taken = HashSet::new();
    for (position, port) in outputs.iter_mut().enumerate() {
        while !taken.insert(port.name.clone()) {
            port.name = format!("{}.{position}", port.name);
        }
    }
    Ok(Model {
        graph: Graph { inputs, nodes, outputs },
        ties_named_sizes: true,
        ..reader.emitter.builder.into_inner().model
    })
}

struct Reader<'a> {
    emitter: Emitter,
    memory: Memory<'a>,
    /// The last handle given out.
    handles: u32,
}

impl<'a> Reader<'a> {
    /// What the graph says of the values that an argument names.
    fn described(
        &self,
        argument: &'a Argument,
        graph: &'a schema::Graph,
    ) -> Result<Vec<Output<'a>>> {
        let describe = |(name, dtype): (&'a str, Option<DType>)| {
            if let Some(dtype) = dtype {
                return Ok(Output { name, dtype, meta: None });
            }
            let meta = graph.tensor_values.get(name);
            let meta = meta.ok_or_else(|| invalid!("the tensor {name:?} is not described"))?;
            LimitError::check("rank", self.emitter.limits.rank, meta.sizes.len())?;
            if meta.sizes.iter().any(|size| size.fixed().is_some_and(|size| size < 0)) {
                return Err(invalid!("the tensor {name:?} has a negative size"));
            }
            Ok(Output { name, dtype: meta.dtype(name)?, meta: Some(meta) })
        };
        names(argument).into_iter().map(describe).collect()
    }

    fn all_described(
        &self,
        arguments: &'a [Argument],
        graph: &'a schema::Graph,
    ) -> Result<Vec<Output<'a>>> {
        let each = arguments.iter().map(|argument| self.described(argument, graph));
        Ok(each.collect::<Result<Vec<_>>>()?.concat())
    }

    fn input(
        &mut self,
        Output { name, dtype, meta }: Output<'a>,
        weight: Option<Tensor>,
        scope: &mut Scope<'a>,
    ) -> Result<Operand<'a>> {
        let operand = Operand { id: self.emitter.value(name, weight.clone()), dtype, meta };
        let binding = self.memory.fresh(name, operand);
        if let Some(weight) = weight {
            let sizes = weight.shape().iter().map(|&size| Some(size as i64));
            if weight.dtype() != dtype || !sizes.eq(operand.shape().iter().map(|size| size.fixed()))
            {
                let found = format_args!("{}{:?}", weight.dtype(), weight.shape());
                return Err(invalid!("expected {name:?} as the graph describes it, found {found}"));
            }
            self.memory.protect(binding, STATE);
        }
        scope.define(name, Some(binding))?;
        Ok(operand)
    }

    /// The ports for what a graph returns. `None` and other constants are left out.
    fn outputs(
        &mut self,
        returned: impl IntoIterator<Item = &'a Argument>,
        scope: &Scope<'a>,
        nodes: &mut Vec<Node>,
    ) -> Result<Vec<Port>> {
        let mut ports = Vec::new();
        for (name, _) in returned.into_iter().flat_map(names) {
            let first = self.emitter.next_id();
            let mut operand = self.memory.read(scope.find(name)?, &self.emitter)?;
            // A view of something that was written to later is made again, by a node of its own.
            if operand.id >= first {
                operand.id =
                    self.emitter.publish(operand.id, &(scope.qualified(name) + ".final"), first);
                self.handles += 1;
                let node = Node::new(Handle(self.handles), "output", 0, &[], &[operand.id]);
                nodes.push(self.complete(Node { domain: "torch".to_owned(), ..node }, first)?);
            }
            ports.push(port(name, operand));
        }
        Ok(ports)
    }

    fn nodes(&mut self, scope: &mut Scope<'a>, nodes: &mut Vec<Node>) -> Result<()> {
        LimitError::check("nesting", self.emitter.limits.nesting, scope.depth)?;
        self.emitter.charge(scope.graph.nodes.len())?;
        let first = self.handles + 1;
        self.handles += scope.graph.nodes.len() as u32;
        for (exported, handle) in scope.graph.nodes.iter().zip(first..) {
            let node = source_node(exported, Handle(handle));
            let reference = node.reference();
            let node = match op(exported) {
                NO_GRAD | AUTOCAST => self.wrapper(node, exported, scope, nodes),
                COND => self.cond(node, exported, scope),
                _ => self.operator(node, exported, scope),
            };
            nodes.push(node.map_err(|error| error.at(reference))?);
        }
        Ok(())
    }

    /// Gives a node the nodes emitted for it, and as inputs what they read from before `first`.
    fn complete(&self, mut node: Node, first: ValueId) -> Result<Node> {
        self.emitter.charge(0)?;
        let expansion = self.emitter.take(node.handle);
        let read = expansion.iter().flat_map(Node::dependencies).map(Some);
        let mut seen = HashSet::new();
        node.inputs.extend(read);
        node.inputs.retain(|&id| id < Some(first) && seen.insert(id));
        Ok(Node { expansion: Some(expansion), ..node })
    }

    fn argument(&self, argument: &'a Argument, scope: &Scope<'a>) -> Result<Arg<'a>> {
        let value =
            |name: &str| Ok(Arg::Value(self.memory.read(scope.find(name)?, &self.emitter)?));
        let symbolic = |symbolic: &Symbolic| match symbolic {
            Symbolic::AsName(name) => value(name),
            Symbolic::AsInt(value) => Ok(Arg::Int(*value)),
            Symbolic::AsFloat(value) => Ok(Arg::Float(value.0)),
            Symbolic::AsBool(value) => Ok(Arg::Bool(*value)),
        };
        Ok(match argument {
            Argument::AsNone(_) => Arg::None,
            Argument::AsTensor(tensor) => value(&tensor.name)?,
            Argument::AsInt(value) => Arg::Int(*value),
            Argument::AsFloat(value) => Arg::Float(value.0),
            Argument::AsBool(value) => Arg::Bool(*value),
            Argument::AsString(text) => Arg::Text(text),
            Argument::AsSymInt(item) | Argument::AsSymFloat(item) | Argument::AsSymBool(item) => {
                symbolic(item)?
            }
            Argument::AsOptionalTensor(item) => self.argument(item, scope)?,
            Argument::AsInts(items) => Arg::List(items.iter().copied().map(Arg::Int).collect()),
            Argument::AsBools(items) => Arg::List(items.iter().copied().map(Arg::Bool).collect()),
            Argument::AsFloats(items) => Arg::List(items.iter().map(|x| Arg::Float(x.0)).collect()),
            Argument::AsTensors(items) => {
                Arg::List(items.iter().map(|item| value(&item.name)).collect::<Result<_>>()?)
            }
            Argument::AsSymInts(items) | Argument::AsSymFloats(items) => {
                Arg::List(items.iter().map(symbolic).collect::<Result<_>>()?)
            }
            Argument::AsOptionalTensors(items) => Arg::List(
                items.iter().map(|item| self.argument(item, scope)).collect::<Result<_>>()?,
            ),
            Argument::AsGraph(_) | Argument::AsOther(_) => Arg::Other,
        })
    }

    fn operator(
        &mut self,
        mut node: Node,
        exported: &'a schema::Node,
        scope: &mut Scope<'a>,
    ) -> Result<Node> {
        let rule =
            Rule::find(op(exported)).ok_or_else(|| unsupported!("the operator is unknown"))?;
        let first = self.emitter.next_id();
        let mut args = Vec::new();
        for input in &exported.inputs {
            args.push((input.name.as_str(), self.argument(&input.arg, scope)?));
        }
        let operands = args.iter().flat_map(|(_, arg)| arg.items()).filter_map(Arg::operand);
        node.inputs = operands.map(|operand| Some(operand.id)).collect();

        let results = self.all_described(&exported.outputs, scope.graph)?;
        let values = rule.apply(&self.emitter, &args, &results)?;
        let publish = |(&Output { name, dtype, meta }, id)| Operand {
            id: self.emitter.publish(id, &scope.qualified(name), first),
            dtype,
            meta,
        };
        let operands: Vec<_> = results.iter().zip(values).map(publish).collect();
        node.outputs = (0..results.len()).map(|index| Some(operands.get(index)?.id)).collect();

        let source = match exported.inputs.first().map(|input| &input.arg) {
            Some(Argument::AsTensor(tensor)) => Some(scope.find(&tensor.name)?),
            _ => None,
        };
        let bindings = match (rule.sharing(&args, &results), source, operands.as_slice()) {
            (Sharing::Write, Some(target), &[result]) => {
                let name = |storage: &str| format!("{}.{storage}", scope.qualified(&node.name));
                let publish = |id, storage: &str| self.emitter.publish(id, &name(storage), first);
                let whole = self.memory.write(target, result.id, &self.emitter, publish)?;
                node.outputs.extend(whole.map(Some));
                vec![self.memory.same(target, result)]
            }
            (Sharing::Same, Some(source), &[result]) => vec![self.memory.same(source, result)],
            (sharing @ (Sharing::View | Sharing::Unknown), Some(source), _) => {
                if sharing == Sharing::Unknown {
                    self.memory.protect(source, "of which a reshape may be a view or a copy");
                }
                self.memory.views(
                    source,
                    ViewCall { rule, args, results: results.clone() },
                    &operands,
                )
            }
            _ => results.iter().zip(operands).map(|(r, x)| self.memory.fresh(r.name, x)).collect(),
        };
        for (index, result) in results.iter().enumerate() {
            scope.define(result.name, bindings.get(index).copied())?;
        }
        self.complete(node, first)
    }

    /// The scope of a subgraph whose inputs are `operands`.
    fn enter(
        &self,
        graph: &'a schema::Graph,
        operands: &[Binding<'a>],
        outer: &Scope<'a>,
    ) -> Result<Scope<'a>> {
        let inputs: Vec<_> = graph.inputs.iter().flat_map(names).collect();
        if inputs.len() != operands.len() {
            return Err(invalid!("expected {} operands, found {}", inputs.len(), operands.len()));
        }
        let mut scope =
            Scope { prefix: outer.prefix.clone(), ..Scope::new(graph, outer.depth + 1) };
        for ((name, _), &binding) in inputs.into_iter().zip(operands) {
            scope.define(name, Some(binding))?;
        }
        Ok(scope)
    }

    /// A `no_grad` or disabled `autocast` block. Its nodes go before it, into the same graph.
    fn wrapper(
        &mut self,
        mut node: Node,
        exported: &'a schema::Node,
        scope: &mut Scope<'a>,
        nodes: &mut Vec<Node>,
    ) -> Result<Node> {
        let arguments: Vec<_> = exported.inputs.iter().map(|input| &input.arg).collect();
        let (body, operands) = match (op(exported), arguments.as_slice()) {
            (NO_GRAD, [_, Argument::AsGraph(body), operands @ ..])
            | (_, [_, _, Argument::AsBool(false), _, Argument::AsGraph(body), operands @ ..]) => {
                (&body.graph, operands)
            }
            _ => return Err(unsupported!("autocast is enabled")),
        };
        let operands = bindings(operands.iter().copied(), scope)?;
        let mut inner = self.enter(body, &operands, scope)?;
        self.nodes(&mut inner, nodes)?;

        let first = self.emitter.next_id();
        let results = exported.outputs.iter().flat_map(names);
        for ((name, _), (inner_name, _)) in results.zip(body.outputs.iter().flat_map(names)) {
            let mut binding = inner.find(inner_name)?;
            if name != inner_name {
                let mut operand = self.memory.read(binding, &self.emitter)?;
                operand.id = self.emitter.publish(operand.id, &scope.qualified(name), first);
                node.outputs.push(Some(operand.id));
                binding = self.memory.same(binding, operand);
            }
            scope.define(name, Some(binding))?;
        }
        self.complete(node, first)
    }

    fn cond(
        &mut self,
        mut node: Node,
        exported: &'a schema::Node,
        scope: &mut Scope<'a>,
    ) -> Result<Node> {
        let arguments: Vec<_> = exported.inputs.iter().map(|input| &input.arg).collect();
        let [predicate, Argument::AsGraph(then), Argument::AsGraph(otherwise), operands @ ..] =
            arguments.as_slice()
        else {
            return Err(invalid!("expected a predicate, two graphs and their operands"));
        };
        let (first, operands) =
            (self.emitter.next_id(), bindings(operands.iter().copied(), scope)?);
        let mut branches = Vec::new();
        for (name, branch) in [("then_branch", then), ("else_branch", otherwise)] {
            let (mut inner, mut nodes) = (self.enter(&branch.graph, &operands, scope)?, Vec::new());
            inner.prefix = scope.qualified(&branch.name) + ".";
            let writes = self.memory.contents(&operands);
            self.nodes(&mut inner, &mut nodes)?;
            let outputs = self.outputs(&branch.graph.outputs, &inner, &mut nodes)?;
            if self.memory.contents(&operands) != writes {
                return Err(unsupported!("a branch writes to its operand"));
            }
            branches.push((name, Attribute::Graph(Graph { inputs: Vec::new(), nodes, outputs })));
        }
        let predicate = self.argument(predicate, scope)?.operand();
        let predicate = predicate.ok_or_else(|| unsupported!("the predicate is a constant"))?;
        let predicate = self.emitter.cast(predicate.id, predicate.dtype, DType::Bool);

        let mut outputs = Vec::new();
        for Output { name, dtype, meta } in self.all_described(&exported.outputs, scope.graph)? {
            let id = self.emitter.value(&scope.qualified(name), None);
            scope.define(name, Some(self.memory.fresh(name, Operand { id, dtype, meta })))?;
            outputs.push(id);
        }
        self.emitter.node("If", &[predicate], &branches, &outputs);
        node.outputs = outputs.into_iter().map(Some).collect();
        self.complete(node, first)
    }
}

fn bindings<'a>(
    arguments: impl Iterator<Item = &'a Argument>,
    scope: &Scope<'a>,
) -> Result<Vec<Binding<'a>>> {
    arguments.flat_map(names).map(|(name, _)| scope.find(name)).collect()
}
