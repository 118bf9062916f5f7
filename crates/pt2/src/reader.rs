//! Reads the nodes of an exported graph, one source node for each.

use std::collections::{HashMap, HashSet};

use pellucid_source::{Handle, LimitError, Node, ValueId, domain};
use pellucid_tensor::Tensor;

use crate::alias::{Binding, Memory, ViewCall};
use crate::archive::Weights;
use crate::aten::{Rule, Sharing, values};
use crate::call::{Arg, Output};
use crate::control::HIGHER_ORDER;
use crate::emit::Emitter;
use crate::error::{Result, invalid, unsupported};
use crate::schema::{self, Argument, Item, Symbolic, scalar_type};
use crate::value::Value;

/// Takes a tensor out of a subclass of `Tensor`.
pub(crate) const INNER_TENSOR: &str = "export.access_subclass_inner_tensor.default";

/// A graph that is being read.
pub(crate) struct Scope<'a> {
    pub graph: &'a schema::Graph,
    /// `None` is a result that its operator's rule does not compute.
    names: HashMap<&'a str, Option<Binding<'a>>>,
    /// The names that its nodes and outputs read.
    read: HashSet<&'a str>,
    /// Numbers that follow from where a view lies in PyTorch's memory. They have no values.
    of_layout: HashSet<&'a str>,
    pub depth: usize,
    /// Goes before the names of its values. A branch uses names that its parent has too.
    pub prefix: String,
}

impl<'a> Scope<'a> {
    pub fn new(graph: &'a schema::Graph) -> Self {
        let arguments = graph.nodes.iter().flat_map(schema::Node::arguments).chain(&graph.outputs);
        let read = arguments.flat_map(Argument::names).collect();
        let (names, of_layout, prefix) = Default::default();
        Self { graph, names, read, of_layout, depth: 0, prefix }
    }

    /// A view at a position that data gives has an offset in memory, of which the program asserts
    /// the range. This tells the nodes of such an assertion, which is not checked.
    fn is_of_layout(&self, node: &schema::Node) -> bool {
        let mut names = node.arguments().into_iter().flat_map(Argument::names);
        match node.op() {
            "aten.sym_storage_offset.default" => names
                .filter_map(|name| self.graph.tensor_values.get(name))
                .any(|meta| meta.storage_offset.fixed().is_none()),
            op if op.starts_with("_operator.") || op == "aten._assert_scalar.default" => {
                names.any(|name| self.of_layout.contains(name))
            }
            _ => false,
        }
    }

    pub fn reads(&self, name: &str) -> bool {
        self.read.contains(name)
    }

    pub fn qualified(&self, name: &str) -> String {
        format!("{}{name}", self.prefix)
    }

    pub fn find(&self, name: &str) -> Result<Binding<'a>> {
        let found = self.names.get(name);
        let found =
            found.ok_or_else(|| invalid!("the value {name:?} is used but never defined"))?;
        found.ok_or_else(|| unsupported!("it reads the auxiliary result {name:?}"))
    }

    pub fn define(&mut self, name: &'a str, binding: Option<Binding<'a>>) -> Result<()> {
        match name.is_empty() || self.names.insert(name, binding).is_some() {
            true => Err(invalid!("the name {name:?} is empty or defined twice")),
            false => Ok(()),
        }
    }
}

pub(crate) fn source_node(node: &schema::Node, handle: Handle) -> Node {
    let first_result = || Some((*node.outputs.first()?.names().first()?).to_owned());
    let innermost = node.metadata.nn_module_stack.as_ref().and_then(|s| s.rsplit(';').next());
    let module = innermost.and_then(|entry| entry.split(',').nth(1));
    Node {
        name: node.name.clone().or_else(first_result).unwrap_or_default(),
        domain: domain::TORCH.to_owned(),
        module: module.filter(|path| !path.is_empty()).map(str::to_owned),
        stack_trace: node.metadata.stack_trace.clone(),
        ..Node::new(handle, node.op(), 0, &[], &[])
    }
}

pub(crate) struct Reader<'a> {
    pub emitter: &'a Emitter,
    pub memory: Memory<'a>,
    pub weights: Weights,
    /// The last handle given out.
    handles: u32,
    /// Values that no node defines, and that stand for a subclass of `Tensor`: the path of its
    /// weight, then the attributes that lead to it.
    subclasses: HashMap<ValueId, Vec<&'a str>>,
    /// Values whose rank may turn out to be less than the archive says.
    wavering: HashSet<ValueId>,
}

impl<'a> Reader<'a> {
    pub fn new(emitter: &'a Emitter, weights: Weights) -> Self {
        let (memory, subclasses, wavering) = Default::default();
        Self { emitter, memory, weights, handles: 0, subclasses, wavering }
    }

    /// What the graph says of a named value.
    pub fn described(&self, item: &Item<'a>, scope: &Scope<'a>) -> Result<Output<'a>> {
        let name = item.name().ok_or_else(|| invalid!("expected a name, found a constant"))?;
        let wanted = scope.reads(name);
        if let &Item::Number(_, dtype) = item {
            return Ok(Output { name, dtype, complex: false, meta: None, wanted });
        }
        let meta = scope.graph.tensor_values.get(name);
        let meta = meta.ok_or_else(|| invalid!("the tensor {name:?} is not described"))?;
        LimitError::check("rank", self.emitter.limits.rank, meta.sizes.len())?;
        if meta.sizes.iter().any(|size| size.fixed().is_some_and(|size| size < 0)) {
            return Err(invalid!("the tensor {name:?} has a negative size"));
        }
        Ok(Output {
            name,
            dtype: meta.dtype(name)?,
            complex: meta.is_complex(),
            meta: Some(meta),
            wanted,
        })
    }

    /// What the graph says of the values that these arguments name.
    pub fn all_described(
        &self,
        arguments: &'a [Argument],
        scope: &Scope<'a>,
    ) -> Result<Vec<Output<'a>>> {
        let named = arguments.iter().flat_map(Argument::items).filter(|item| item.name().is_some());
        named.map(|item| self.described(&item, scope)).collect()
    }

    /// A named value with a storage of its own, which a graph or a node is yet to define.
    pub fn declare(&mut self, output: Output<'a>, scope: &mut Scope<'a>) -> Result<Value<'a>> {
        let id = self.emitter.builder.borrow_mut().value(&scope.qualified(output.name), None);
        let value = output.held_by(self.emitter, id);
        scope.define(output.name, Some(self.memory.fresh(output.name, value)))?;
        Ok(value)
    }

    pub fn weight(&mut self, path: &'a str, output: Output<'a>) -> Result<Binding<'a>> {
        let tensor = self.weights.tensor(path)?;
        let value = self.stored(output.name, output, tensor, vec![path])?;
        Ok(self.memory.fresh(output.name, value))
    }

    /// The value of a weight or of a part of one. Without a tensor, it is a subclass.
    fn stored(
        &mut self,
        name: &str,
        output: Output<'a>,
        tensor: Option<Tensor>,
        path: Vec<&'a str>,
    ) -> Result<Value<'a>> {
        let Some(tensor) = tensor else {
            let value = output.held_by(self.emitter, self.emitter.fresh(output.dtype, 0).id);
            self.subclasses.insert(value.id, path);
            return Ok(value);
        };
        let sizes = (0..output.ndim())
            .map(|axis| output.fixed_size(axis))
            .chain(output.complex.then_some(Some(2)));
        if tensor.dtype() != output.dtype
            || !tensor.shape().iter().map(|&size| Some(size as i64)).eq(sizes)
        {
            let (name, found) =
                (output.name, format_args!("{}{:?}", tensor.dtype(), tensor.shape()));
            return Err(invalid!("expected {name:?} as the graph describes it, found {found}"));
        }
        let id = self.emitter.builder.borrow_mut().value(name, Some(tensor));
        Ok(output.held_by(self.emitter, id))
    }

    /// What a tensor holds now.
    pub fn read(&self, binding: Binding<'a>) -> Result<Value<'a>> {
        match self.subclasses.get(&binding.value.id) {
            Some(path) => Err(unsupported!("the weight {:?} is pickled", path.join("."))),
            None => self.memory.read(binding),
        }
    }

    /// What a graph returns, with names. A constant keeps its place among the others.
    pub fn returned(
        &mut self,
        arguments: impl IntoIterator<Item = &'a Argument>,
        scope: &Scope<'a>,
        nodes: &mut Vec<Node>,
    ) -> Result<Vec<(&'a str, Value<'a>)>> {
        let mut returned = Vec::new();
        for item in arguments.into_iter().flat_map(Argument::items) {
            let name = match item {
                Item::Tensor(name) | Item::Number(name, _) => name,
                Item::Constant(tensor) => {
                    returned.push(("constant", self.emitter.constant(tensor)));
                    continue;
                }
            };
            let (emitter, first) = (self.emitter, self.emitter.begin(Handle(self.handles + 1)));
            let mut value = self.read(scope.find(name)?)?;
            // A view of something that was written to later is made again, by a node of its own.
            if value.id >= first {
                value = emitter.publish(value, &(scope.qualified(name) + ".final"), first);
                nodes.push(self.added_node("output", &[value.id], first)?);
            }
            returned.push((name, value));
        }
        Ok(returned)
    }

    /// A node that the archive does not have, of what `emit` emits, if that asserts anything.
    pub fn asserting_node(
        &mut self,
        op: &str,
        emit: impl FnOnce() -> Result<()>,
    ) -> Result<Option<Node>> {
        let first = self.emitter.begin(Handle(self.handles + 1));
        emit()?;
        let node = self.added_node(op, &[], first)?;
        Ok(node.expansion.iter().flatten().any(|part| part.domain == domain::TORCH).then_some(node))
    }

    fn added_node(&mut self, op: &str, outputs: &[ValueId], first: ValueId) -> Result<Node> {
        self.handles += 1;
        let node = Node::new(Handle(self.handles), op, 0, &[], outputs);
        self.complete(Node { domain: domain::TORCH.to_owned(), ..node }, first)
    }

    pub fn nodes(&mut self, scope: &mut Scope<'a>, nodes: &mut Vec<Node>) -> Result<()> {
        LimitError::check("nesting", self.emitter.limits.nesting, scope.depth)?;
        self.emitter.charge(scope.graph.nodes.len())?;
        let first = self.handles + 1;
        self.handles += scope.graph.nodes.len() as u32;
        for (exported, handle) in scope.graph.nodes.iter().zip(first..) {
            let node = source_node(exported, Handle(handle));
            let reference = node.reference();
            let node = match exported.op() {
                op if HIGHER_ORDER.contains(&op) => self.higher_order(node, exported, scope, nodes),
                INNER_TENSOR => self.inner_tensor(node, exported, scope),
                _ => self.operator(node, exported, scope),
            };
            nodes.push(node.map_err(|error| error.at(reference))?);
        }
        Ok(())
    }

    /// Gives a node the nodes emitted for it, and as inputs what they read from before `first`.
    pub fn complete(&self, mut node: Node, first: ValueId) -> Result<Node> {
        self.emitter.charge(0)?;
        let expansion = self.emitter.take();
        let read = expansion.iter().flat_map(Node::dependencies).map(Some);
        let mut seen = HashSet::new();
        node.inputs.extend(read);
        node.inputs.retain(|&id| id < Some(first) && seen.insert(id));
        Ok(Node { expansion: Some(expansion), ..node })
    }

    fn argument(&self, argument: &'a Argument, scope: &Scope<'a>) -> Result<Arg<'a>> {
        let value = |name: &str| Ok(Arg::Value(self.read(scope.find(name)?)?));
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
            Argument::AsScalarType(number) => scalar_type(*number).map_or(Arg::Other, Arg::DType),
            Argument::AsComplex { real, imag } => Arg::Value(Value {
                complex: true,
                ..self.emitter.constant(Tensor::vector(vec![real.0, imag.0]))
            }),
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
            Argument::AsSymInts(items)
            | Argument::AsSymFloats(items)
            | Argument::AsSymBools(items) => {
                Arg::List(items.iter().map(symbolic).collect::<Result<_>>()?)
            }
            Argument::AsOptionalTensors(items) => Arg::List(
                items.iter().map(|item| self.argument(item, scope)).collect::<Result<_>>()?,
            ),
            Argument::AsGraph(_) | Argument::AsOther(_) => Arg::Other,
        })
    }

    fn inner_tensor(
        &mut self,
        mut node: Node,
        exported: &'a schema::Node,
        scope: &mut Scope<'a>,
    ) -> Result<Node> {
        let (first, results) =
            (self.emitter.begin(node.handle), self.all_described(&exported.outputs, scope)?);
        let (
            [Argument::AsTensor(outer), Argument::AsString(attribute)],
            &[output @ Output { meta: Some(meta), .. }],
        ) = (&exported.arguments()[..], &results[..])
        else {
            return Err(invalid!("expected a tensor, an attribute and one result"));
        };
        let path = self.subclasses.get(&scope.find(&outer.name)?.value.id);
        let path =
            path.ok_or_else(|| unsupported!("it reads a subclass of Tensor that is no weight"))?;
        let path = [path, &[attribute.as_str()][..]].concat();
        LimitError::check("nesting", self.emitter.limits.nesting, path.len())?;
        let tensor = self.weights.inner(path[0], &path[1..], meta)?;
        let mut value = self.stored("", output, tensor, path)?;
        if !self.subclasses.contains_key(&value.id) {
            value = self.emitter.publish(value, &scope.qualified(output.name), first);
            node.outputs.push(Some(value.id));
        }
        let binding = self.memory.fresh(output.name, value);
        self.memory.protect(binding, "a part of a pickled weight");
        scope.define(output.name, Some(binding))?;
        self.complete(node, first)
    }

    fn operator(
        &mut self,
        mut node: Node,
        exported: &'a schema::Node,
        scope: &mut Scope<'a>,
    ) -> Result<Node> {
        let rule =
            Rule::find(exported.op()).ok_or_else(|| unsupported!("the operator is unknown"))?;
        let (emitter, first) = (self.emitter, self.emitter.begin(node.handle));
        let results = self.all_described(&exported.outputs, scope)?;
        if scope.is_of_layout(exported) {
            scope.of_layout.extend(results.iter().map(|result| result.name));
            results.iter().try_for_each(|result| scope.define(result.name, None))?;
            return self.complete(node, first);
        }
        let mut args = Vec::new();
        for input in &exported.inputs {
            args.push((input.name.as_str(), self.argument(&input.arg, scope)?));
        }
        node.inputs = values(&args).map(|x| Some(x.id)).collect();
        let wavering = Vec::from_iter(values(&args).filter(|x| self.wavering.contains(&x.id)));
        if !rule.takes_any_rank() {
            wavering.iter().for_each(|&x| require_rank(x));
        }

        let outcome = rule.apply(emitter, &args, &results)?;
        let publish = |(result, value): (&Output<'a>, Value<'a>)| {
            let value =
                emitter.publish(value.convert(result.dtype), &scope.qualified(result.name), first);
            result.held_by(emitter, value.id)
        };
        let values = Vec::from_iter(results.iter().zip(outcome.results).map(publish));
        node.outputs = (0..results.len()).map(|index| Some(values.get(index)?.id)).collect();
        if outcome.wavers || (rule.takes_any_rank() && !rule.sets_rank() && !wavering.is_empty()) {
            self.wavering.extend(values.iter().map(|value| value.id));
        }

        // The tensors that the argument at a position names.
        let sources = |position: usize| -> Result<Vec<Binding<'a>>> {
            let names =
                exported.inputs.get(position).map(|input| input.arg.names()).unwrap_or_default();
            names.into_iter().map(|name| scope.find(name)).collect()
        };
        let prefix = scope.qualified(&node.name);
        let publish =
            |value, storage: &str| emitter.publish(value, &format!("{prefix}.{storage}"), first);
        for (position, new) in outcome.updates {
            for target in sources(position)? {
                let new = publish(new.convert(target.value.dtype), args[position].0);
                node.outputs.push(Some(new.id));
                node.outputs.extend(self.memory.write(target, new, publish)?.map(Some));
            }
        }
        let sharing = rule.sharing(&args, &results);
        let sources = sharing.argument().map(sources).transpose()?.unwrap_or_default();
        let bindings = match (sharing, &sources[..], &values[..]) {
            (Sharing::Write(_), &[target], &[result]) => {
                node.outputs.extend(self.memory.write(target, result, publish)?.map(Some));
                vec![self.memory.same(target, result)]
            }
            (Sharing::Write(_), ..) => return Err(unsupported!("it writes to several tensors")),
            (Sharing::Same(_), &[source], &[result]) => vec![self.memory.same(source, result)],
            (Sharing::View(source) | Sharing::Opaque(source, _), [only, ..], _) => {
                if let Sharing::Opaque(_, reason) = sharing {
                    self.memory.protect(*only, reason);
                }
                let pairs = Vec::from_iter(sources.iter().copied().cycle().zip(values));
                self.memory.views(ViewCall { rule, args, source, results: results.clone() }, &pairs)
            }
            _ => results.iter().zip(values).map(|(r, x)| self.memory.fresh(r.name, x)).collect(),
        };
        for (index, result) in results.iter().enumerate() {
            scope.define(result.name, bindings.get(index).copied())?;
        }
        self.complete(node, first)
    }
}

/// Ends the run if `squeeze` took more axes from it than the archive says.
fn require_rank(x: Value) {
    let rank = x.shape().size(0);
    x.emitter.assert_within(
        "the rank after a squeeze of dynamic sizes",
        rank,
        Some(x.rank as i64),
        None,
    );
}
