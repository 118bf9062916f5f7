//! From decoded messages to the source graph: names become ids, and functions are expanded.

use std::collections::{HashMap, HashSet};

use pellucid_source::{
    Attribute, Builder, Declared, Graph, Handle, Kind, LimitError, Limits, Metadata, Model, Node,
    Port, ValueId,
};
use pellucid_tensor::{Dim, Symbol, Tensor};
use prost::Message;

use crate::error::{invalid, unsupported};
use crate::four_bit::FourBitValues;
use crate::proto::{self, kind};
use crate::tensors::{self, TensorReader};
use crate::{Error, order, origin};

/// Each call copies a function, so this many of its bytes count as one node against the limit.
const BYTES_PER_NODE: usize = 256;
/// For nodes that the loader adds to a model which imports no opset of the default domain.
const FALLBACK_OPSET: u32 = 13;
/// The attributes of the default domain that hold a dtype.
const DTYPE_ATTRIBUTES: &[&str] = &["to", "dtype", "output_dtype", "output_datatype"];

type Opsets<'a> = HashMap<&'a str, u32>;
/// Domain, name and overload.
type FunctionKey<'a> = (&'a str, &'a str, &'a str);

/// The names that a graph or a function's body can see.
#[derive(Default)]
struct Scope<'a> {
    /// `None` is a function's input that the call left out.
    names: HashMap<&'a str, Option<ValueId>>,
    outer: Option<&'a Scope<'a>>,
    call: Option<&'a Call<'a>>,
}

/// A call whose function is being expanded.
struct Call<'a> {
    function: &'a proto::Function,
    caller: &'a Scope<'a>,
    arguments: HashMap<&'a str, &'a proto::Attribute>,
    defaults: HashMap<&'a str, &'a proto::Attribute>,
    opsets: Opsets<'a>,
    /// Keeps the names of its values apart from those of other calls.
    prefix: String,
}

impl<'a> Scope<'a> {
    fn find(&self, name: &str) -> Result<Option<ValueId>, Error> {
        if name.is_empty() {
            return Ok(None);
        }
        let mut scopes = std::iter::successors(Some(self), |scope| scope.outer);
        let found = scopes.find_map(|scope| scope.names.get(name).copied());
        found.ok_or_else(|| invalid!("the value {name:?} is used but never defined"))
    }

    fn define(&mut self, name: &'a str, value: Option<ValueId>) -> Result<(), Error> {
        match self.names.insert(name, value) {
            Some(_) => Err(invalid!("the value {name:?} is defined twice")),
            None => Ok(()),
        }
    }
}

fn domain(name: &str) -> &str {
    if name == "ai.onnx" { "" } else { name }
}

fn opsets(imports: &[proto::OperatorSet]) -> Result<Opsets<'_>, Error> {
    let versions = imports.iter().map(|import| match u32::try_from(import.version) {
        Ok(version) => Ok((domain(&import.domain), version)),
        Err(_) => Err(invalid!("expected an opset's version, found {}", import.version)),
    });
    versions.collect()
}

fn by_name(attributes: &[proto::Attribute]) -> HashMap<&str, &proto::Attribute> {
    attributes.iter().map(|attribute| (attribute.name.as_str(), attribute)).collect()
}

pub(crate) fn model(
    model: &proto::Model,
    graph: &proto::Graph,
    tensors: TensorReader,
    limits: &Limits,
) -> Result<Model, Error> {
    let mut functions = HashMap::new();
    for function in &model.functions {
        let key = (domain(&function.domain), function.name.as_str(), function.overload.as_str());
        if functions.insert(key, function).is_some_and(|other| other != function) {
            return Err(invalid!("the function {:?} is defined twice", function.name));
        }
    }
    let types = graph.input.iter().chain(&graph.output);
    let shapes = types.filter_map(|info| info.value_type.as_ref()?.tensor.as_ref()?.shape.as_ref());
    let symbols = shapes.flat_map(|shape| &shape.dim).filter_map(|dim| dim.dim_param.clone());
    let mut loader = Loader {
        builder: Builder::new(FALLBACK_OPSET),
        tensors,
        four_bit: FourBitValues::default(),
        limits,
        functions,
        opsets: opsets(&model.opset_import)?,
        overridable_initializers: !(1..4).contains(&model.ir_version),
        symbols: symbols.collect(),
        handles: 0,
        weight: 0,
    };
    let (name, metadata) = (graph.name.clone(), metadata(model, graph));
    let graph = loader.graph(graph, &Scope::default(), 0)?;
    let external_data = loader.tensors.external.named;
    let mut model = Model { name, graph, metadata, external_data, ..loader.builder.model };
    model.infer_kinds()?;
    Ok(model)
}

fn metadata(model: &proto::Model, graph: &proto::Graph) -> Metadata {
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    let mut metadata = Metadata::default();
    metadata.producer = text(&model.producer_name);
    metadata.domain = text(&model.domain);
    metadata.version = model.model_version;
    metadata.description = text(&model.doc_string);
    metadata.graph_description = text(&graph.doc_string);
    let properties = model.metadata_props.iter();
    metadata.properties = properties.map(|entry| (entry.key.clone(), text(&entry.value))).collect();
    metadata
}

struct Loader<'a> {
    builder: Builder,
    tensors: TensorReader,
    four_bit: FourBitValues,
    limits: &'a Limits,
    functions: HashMap<FunctionKey<'a>, &'a proto::Function>,
    opsets: Opsets<'a>,
    /// Before IR version 4, every initializer had to be listed as an input.
    overridable_initializers: bool,
    /// The names of sizes that are taken.
    symbols: HashSet<String>,
    /// The last handle given out.
    handles: u32,
    /// What counts against the limit on nodes.
    weight: usize,
}

impl Loader<'_> {
    fn charge(&mut self, nodes: usize) -> Result<(), LimitError> {
        self.weight = self.weight.saturating_add(nodes);
        LimitError::check("nodes", self.limits.nodes.min(u32::MAX as usize), self.weight)
    }

    fn value(&mut self, name: &str, constant: Option<Tensor>, scope: &Scope) -> ValueId {
        let prefix = scope.call.map_or("", |call| &call.prefix);
        self.builder.value(&format!("{prefix}{name}"), constant)
    }

    fn graph(&mut self, graph: &proto::Graph, outer: &Scope, depth: usize) -> Result<Graph, Error> {
        let mut scope = Scope { names: HashMap::new(), outer: Some(outer), call: outer.call };
        let mut initializers = Vec::new();
        for tensor in &graph.initializer {
            let read = self.tensors.dense(tensor);
            let read = read.map_err(|error| self.at_reader(error, graph, &tensor.name))?;
            initializers.push((tensor.name.as_str(), read));
        }
        for tensor in &graph.sparse_initializer {
            let name = tensor.values.as_ref().map_or("", |values| &values.name);
            initializers.push((name, self.tensors.sparse(tensor)?));
        }

        let initialized: HashSet<_> = initializers.iter().map(|(name, _)| *name).collect();
        let (mut inputs, mut positions) = (Vec::new(), HashMap::new());
        for info in &graph.input {
            if self.overridable_initializers || !initialized.contains(info.name.as_str()) {
                let value = self.value(&info.name, None, &scope);
                scope.define(&info.name, Some(value))?;
                positions.insert(info.name.as_str(), inputs.len());
                let port = self.port(info, value);
                inputs.push(port.map_err(|error| self.at_reader(error, graph, &info.name))?);
            }
        }
        for (name, tensor) in initializers {
            match positions.remove(name) {
                Some(position) => inputs[position].default = Some(tensor),
                None => {
                    let value = self.value(name, Some(tensor), &scope);
                    scope.define(name, Some(value))?;
                }
            }
        }

        let declared = graph.input.iter().filter_map(|info| {
            Some((&info.name, info.value_type.as_ref()?.tensor.as_ref()?.elem_type))
        });
        for (name, code) in graph.initializer.iter().map(|x| (&x.name, x.data_type)).chain(declared)
        {
            scope.find(name)?.into_iter().for_each(|value| self.four_bit.note(value, code));
        }

        let nodes = self.nodes(&graph.node, &mut scope, HashMap::new(), depth)?;
        let mut outputs = Vec::new();
        for info in &graph.output {
            let value = scope.find(&info.name)?;
            let value = value.ok_or_else(|| invalid!("the output {:?} has no value", info.name))?;
            // An output's kind and type follow from its node, whatever the file says.
            let declared = self.declared(&info.name, info.value_type.as_ref()).unwrap_or_default();
            outputs.push(Port { name: info.name.clone(), value, declared, default: None });
        }
        Ok(Graph { inputs, nodes, outputs })
    }

    /// Names the first node that reads `name`, in a graph whose nodes have no handles yet.
    fn at_reader(&self, error: Error, graph: &proto::Graph, name: &str) -> Error {
        let mut nodes = graph.node.iter().zip(self.handles.saturating_add(1)..=u32::MAX);
        match nodes.find(|(node, _)| node.input.iter().any(|input| input == name)) {
            Some((node, handle)) => error.at(bare_node(node, Handle(handle)).reference()),
            None => error,
        }
    }

    fn port(&mut self, info: &proto::ValueInfo, value: ValueId) -> Result<Port, Error> {
        if info.value_type.as_ref().is_some_and(|ty| ty.sequence.is_some()) {
            self.builder.model.values[value.0 as usize].kind = Kind::Sequence;
        }
        let declared = self.declared(&info.name, info.value_type.as_ref())?;
        Ok(Port { name: info.name.clone(), value, declared, default: None })
    }

    fn declared(&mut self, name: &str, declared: Option<&proto::Type>) -> Result<Declared, Error> {
        let Some(declared) = declared else { return Ok(Declared::default()) };
        if let Some(sequence) = &declared.sequence {
            let items = sequence.elem_type.as_deref();
            if items.is_some_and(|items| items.sequence.is_some()) {
                return Err(unsupported!("{name:?} is a sequence of sequences"));
            }
            // Its tensors may differ in shape, and the one that they are packed in has another.
            return Ok(Declared { shape: None, ..self.declared(name, items)? });
        }
        let others = [
            (&declared.map, "a map"),
            (&declared.optional, "an optional"),
            (&declared.sparse_tensor, "a sparse tensor"),
            (&declared.opaque, "an opaque value"),
        ];
        if let Some((_, kind)) = others.iter().find(|(field, _)| field.is_some()) {
            return Err(unsupported!("{name:?} is {kind}"));
        }
        let Some(tensor) = &declared.tensor else { return Ok(Declared::default()) };
        let dtype = (tensor.elem_type != 0).then(|| tensors::dtype(tensor.elem_type, name));
        let dtype = dtype.transpose()?;
        let Some(shape) = &tensor.shape else { return Ok(Declared { dtype, shape: None }) };
        LimitError::check("rank", self.limits.rank, shape.dim.len())?;
        let dims = shape.dim.iter().enumerate().map(|(axis, dim)| self.dim(dim, name, axis));
        Ok(Declared { dtype, shape: Some(dims.collect()) })
    }

    fn dim(&mut self, dim: &proto::Dimension, value: &str, axis: usize) -> Dim {
        match (dim.dim_value, dim.dim_param.as_deref()) {
            (Some(size @ 0..), _) => size.into(),
            // Converters write these for "unknown", and two such sizes need not be equal.
            (_, None | Some("" | "?" | "-1" | "None")) => {
                let mut name = format!("{value}_dim{axis}");
                while !self.symbols.insert(name.clone()) {
                    name = format!("{name}_{}", self.symbols.len());
                }
                self.builder.model.unnamed_sizes.push(name.clone());
                Symbol::size(&name).into()
            }
            (_, Some(name)) => Symbol::size(name).into(),
        }
    }

    /// The nodes of a graph or a body, sorted. The names in `results` get the ids given there.
    fn nodes<'s>(
        &mut self,
        protos: &'s [proto::Node],
        scope: &mut Scope<'s>,
        results: HashMap<&str, ValueId>,
        depth: usize,
    ) -> Result<Vec<Node>, Error> {
        LimitError::check("nesting", self.limits.nesting, depth)?;
        self.charge(protos.len())?;
        // All outputs are named first, since a file need not list its nodes in order.
        let mut nodes = Vec::with_capacity(protos.len());
        for proto in protos {
            self.handles += 1;
            let mut node = bare_node(proto, Handle(self.handles));
            for name in &proto.output {
                let value = (!name.is_empty()).then(|| {
                    results
                        .get(name.as_str())
                        .copied()
                        .unwrap_or_else(|| self.value(name, None, scope))
                });
                if value.is_some() {
                    scope.define(name, value).map_err(|error| error.at(node.reference()))?;
                }
                if let Some((value, constant)) =
                    value.zip(proto.attribute.iter().find_map(|x| x.t.as_ref()))
                {
                    self.four_bit.note(value, constant.data_type);
                }
                node.outputs.push(value);
            }
            nodes.push(node);
        }
        for (node, proto) in nodes.iter_mut().zip(protos) {
            self.complete(node, proto, scope, depth).map_err(|error| error.at(node.reference()))?;
        }
        order::sort(nodes)
    }

    fn complete(
        &mut self,
        node: &mut Node,
        proto: &proto::Node,
        scope: &Scope,
        depth: usize,
    ) -> Result<(), Error> {
        node.inputs = proto.input.iter().map(|name| scope.find(name)).collect::<Result<_, _>>()?;
        (node.module, node.stack_trace) = (origin::module(proto), origin::stack_trace(proto));
        let domain = domain(&proto.domain);
        let opset = scope.call.and_then(|call| call.opsets.get(domain));
        // ONNX Runtime's tools do not always import the domains that they add operators of.
        let unimported = if domain.is_empty() { 0 } else { 1 };
        node.opset = opset.or(self.opsets.get(domain)).copied().unwrap_or(unimported);
        let key = (domain, proto.op_type.as_str(), proto.overload.as_str());
        if let Some(function) = self.functions.get(&key).copied() {
            node.expansion = Some(self.expand(node, proto, function, scope, depth + 1)?);
            return Ok(());
        }
        if node.opset == 0 && domain.is_empty() {
            return Err(invalid!(
                "the model imports no opset of the default domain; is it truncated?"
            ));
        }
        for attribute in &proto.attribute {
            let Some(value) = self.attribute(attribute, scope, depth)? else { continue };
            let name = match attribute.name.as_str() {
                "sparse_value" if node.op == "Constant" => "value",
                name => name,
            };
            if let Attribute::Int(code @ 1..) = value
                && domain.is_empty()
                && DTYPE_ATTRIBUTES.contains(&name)
            {
                tensors::dtype(code.try_into().unwrap_or(i32::MAX), name)?;
            }
            if node.attributes.0.insert(name.to_owned(), value).is_some() {
                return Err(invalid!("the attribute {name:?} is given twice"));
            }
        }
        self.four_bit.admit(node)?;
        Ok(())
    }

    /// `None` for a reference to a function's attribute that has no value.
    fn attribute(
        &mut self,
        attribute: &proto::Attribute,
        scope: &Scope,
        depth: usize,
    ) -> Result<Option<Attribute>, Error> {
        let reference = attribute.ref_attr_name.as_str();
        if reference.is_empty() {
            return self.literal(attribute, scope, depth).map(Some);
        }
        let Some(call) = scope.call else {
            return Err(invalid!("the attribute {reference:?} is referred to outside a function"));
        };
        if let Some(argument) = call.arguments.get(reference) {
            self.charge(argument.encoded_len() / BYTES_PER_NODE)?;
            if let Some(value) = self.attribute(argument, call.caller, depth)? {
                return Ok(Some(value));
            }
        }
        let Some(default) = call.defaults.get(reference) else { return Ok(None) };
        self.charge(default.encoded_len() / BYTES_PER_NODE)?;
        self.literal(default, scope, depth).map(Some)
    }

    fn literal(
        &mut self,
        attribute: &proto::Attribute,
        scope: &Scope,
        depth: usize,
    ) -> Result<Attribute, Error> {
        let name = &attribute.name;
        let missing = || invalid!("the attribute {name:?} has no value");
        let text = |bytes: &[u8]| {
            let text = String::from_utf8(bytes.to_vec());
            text.map_err(|_| invalid!("expected the attribute {name:?} to be UTF-8 text"))
        };
        Ok(match attribute_kind(attribute) {
            kind::UNDEFINED => return Err(missing()),
            kind::FLOAT => attribute.f.unwrap_or_default().into(),
            kind::INT => attribute.i.unwrap_or_default().into(),
            kind::STRING => text(attribute.s.as_deref().unwrap_or_default())?.into(),
            kind::FLOATS => attribute.floats.clone().into(),
            kind::INTS => attribute.ints.clone().into(),
            kind::STRINGS => Attribute::Strings(
                attribute.strings.iter().map(|bytes| text(bytes)).collect::<Result<_, _>>()?,
            ),
            kind::TENSOR => self.tensors.dense(attribute.t.as_ref().ok_or_else(missing)?)?.into(),
            kind::SPARSE_TENSOR => {
                self.tensors.sparse(attribute.sparse_tensor.as_ref().ok_or_else(missing)?)?.into()
            }
            kind::GRAPH => {
                let graph = attribute.g.as_ref().ok_or_else(missing)?;
                Attribute::Graph(self.graph(graph, scope, depth + 1)?)
            }
            _ => {
                return Err(unsupported!(
                    "the attribute {name:?} is a type, or a list of tensors or graphs"
                ));
            }
        })
    }

    /// The body of `function`, reading the inputs of `node` and defining its outputs.
    fn expand(
        &mut self,
        node: &Node,
        proto: &proto::Node,
        function: &proto::Function,
        caller: &Scope,
        depth: usize,
    ) -> Result<Vec<Node>, Error> {
        let mut calls = std::iter::successors(caller.call, |call| call.caller.call);
        if calls.any(|call| std::ptr::eq(call.function, function)) {
            return Err(invalid!("the function {:?} calls itself", function.name));
        }
        let expected = (function.input.len(), function.output.len());
        let found = (node.inputs.len(), node.outputs.len());
        if found.0 > expected.0 || found.1 > expected.1 {
            return Err(invalid!(
                "expected (inputs, outputs) of at most {expected:?}, found {found:?}"
            ));
        }
        self.charge(function.encoded_len() / BYTES_PER_NODE)?;
        let call = Call {
            function,
            caller,
            arguments: by_name(&proto.attribute),
            defaults: by_name(&function.attribute_defaults),
            opsets: opsets(&function.opset_import)?,
            prefix: format!("{:.64}_{}/", function.name, node.handle),
        };
        let mut scope = Scope { call: Some(&call), ..Scope::default() };
        for (index, name) in function.input.iter().enumerate() {
            scope.define(name, node.input(index))?;
        }
        let outputs = function.output.iter().zip(&node.outputs);
        let wanted: Vec<_> = outputs.filter_map(|(name, &id)| Some((name.as_str(), id?))).collect();
        let results = wanted.iter().copied().collect();
        let mut nodes = self.nodes(&function.node, &mut scope, results, depth)?;

        // A function may return one of its inputs, or one value twice.
        let opset = call.opsets.get("").or(self.opsets.get(""));
        self.builder.opset = opset.copied().unwrap_or(FALLBACK_OPSET);
        for (name, output) in wanted {
            let value = scope.find(name)?;
            let value = value.ok_or_else(|| invalid!("the output {name:?} has no value"))?;
            if value != output {
                self.builder.node("Identity", [Some(value)], &[output]);
            }
        }
        nodes.extend(self.builder.take_expansion(node.handle));
        Ok(nodes)
    }
}

fn bare_node(proto: &proto::Node, handle: Handle) -> Node {
    let node = Node::new(handle, &proto.op_type, 0, &[], &[]);
    Node { name: proto.name.clone(), domain: domain(&proto.domain).to_owned(), ..node }
}

/// The oldest files do not say which field holds an attribute's value.
fn attribute_kind(attribute: &proto::Attribute) -> i32 {
    let fields = [
        (attribute.kind != kind::UNDEFINED, attribute.kind),
        (attribute.f.is_some(), kind::FLOAT),
        (attribute.i.is_some(), kind::INT),
        (attribute.s.is_some(), kind::STRING),
        (attribute.t.is_some(), kind::TENSOR),
        (attribute.g.is_some(), kind::GRAPH),
        (!attribute.floats.is_empty(), kind::FLOATS),
        (!attribute.ints.is_empty(), kind::INTS),
        (!attribute.strings.is_empty(), kind::STRINGS),
    ];
    fields.iter().find(|(present, _)| *present).map_or(kind::UNDEFINED, |&(_, kind)| kind)
}
