//! Writing a source graph as an ONNX file.

use std::collections::{BTreeMap, HashMap, HashSet};

use bytes::Bytes;
use pellucid_source::{Attribute, Declared, Graph, Kind, Model, Node, Port, ValueId};
use pellucid_tensor::{Dim, Tensor};
use prost::Message;

use crate::origin;
use crate::proto::{self, kind};

/// The first version in which nodes have metadata.
const IR_VERSION: i64 = 10;
/// For a model with no node of the default domain.
const DEFAULT_OPSET: u32 = 21;

/// The contents of a `.pb` file.
pub fn write_tensor(name: &str, tensor: &Tensor) -> Vec<u8> {
    tensor_proto(name, tensor).encode_to_vec()
}

/// The contents of a `.pb` file for a sequence.
pub(crate) fn write_sequence(name: &str, items: &[Tensor]) -> Vec<u8> {
    let tensor_values = items.iter().map(|item| tensor_proto("", item)).collect();
    proto::Sequence { name: name.to_owned(), elem_type: proto::TENSORS, tensor_values }
        .encode_to_vec()
}

/// The contents of an `.onnx` file, weights included. A node with an expansion is written as that.
/// Missing and repeated names are replaced. ONNX's checker wants a dtype and a rank declared for
/// the main graph's inputs and outputs.
pub fn write_model(model: &Model) -> Vec<u8> {
    let mut writer = Writer {
        model,
        names: HashMap::new(),
        value_names: Names::default(),
        node_names: Names::default(),
        opsets: BTreeMap::new(),
        initializers: Vec::new(),
        sequences: Vec::new(),
    };
    for port in model.graph.inputs.iter().chain(&model.graph.outputs) {
        if writer.value_names.0.insert(port.name.clone()) && model[port.value].constant.is_none() {
            writer.names.entry(port.value).or_insert_with(|| port.name.clone());
        }
    }
    let mut graph = writer.graph(&model.graph, true);
    graph.initializer.append(&mut writer.initializers);
    graph.node.splice(..0, writer.sequences);
    if !model.name.is_empty() {
        graph.name.clone_from(&model.name);
    }
    writer.opsets.entry("").or_insert(DEFAULT_OPSET);
    let import = |(domain, version): (&str, u32)| proto::OperatorSet {
        domain: domain.to_owned(),
        version: version.into(),
    };
    let model = proto::Model {
        ir_version: IR_VERSION,
        producer_name: "pellucid".into(),
        graph: Some(graph),
        opset_import: writer.opsets.into_iter().map(import).collect(),
        ..Default::default()
    };
    model.encode_to_vec()
}

#[derive(Default)]
struct Names(HashSet<String>);

impl Names {
    fn unique(&mut self, wanted: &str) -> String {
        let mut name = wanted.to_owned();
        while name.is_empty() || !self.0.insert(name.clone()) {
            name = format!("{name}_{}", self.0.len());
        }
        name
    }
}

struct Writer<'a> {
    model: &'a Model,
    names: HashMap<ValueId, String>,
    value_names: Names,
    node_names: Names,
    opsets: BTreeMap<&'a str, u32>,
    /// The constants that are used anywhere. They all go into the main graph.
    initializers: Vec<proto::Tensor>,
    /// The nodes that make constant sequences, which no initializer can be.
    sequences: Vec<proto::Node>,
}

impl<'a> Writer<'a> {
    fn name(&mut self, id: ValueId) -> String {
        if let Some(name) = self.names.get(&id) {
            return name.clone();
        }
        let value = &self.model[id];
        let name = self.value_names.unique(&value.name);
        match (&value.constant, &value.kind) {
            (Some(packed), Kind::Sequence) => self.sequence(&name, packed),
            (Some(data), _) => self.initializers.push(tensor_proto(&name, data)),
            (None, _) => {}
        }
        self.names.insert(id, name.clone());
        name
    }

    fn sequence(&mut self, name: &str, packed: &Tensor) {
        let mut node = proto::Node { output: vec![name.to_owned()], ..Default::default() };
        for item in packed.to_sequence().unwrap_or_default() {
            let name = self.value_names.unique(name);
            self.initializers.push(tensor_proto(&name, &item));
            node.input.push(name);
        }
        node.op_type = "SequenceConstruct".to_owned();
        if node.input.is_empty() {
            let (name, i) = ("dtype".to_owned(), Some(packed.dtype().onnx_code()));
            node.attribute.push(proto::Attribute {
                name,
                kind: kind::INT,
                i,
                ..Default::default()
            });
            node.op_type = "SequenceEmpty".to_owned();
        }
        self.sequences.push(node);
    }

    fn graph(&mut self, graph: &'a Graph, main: bool) -> proto::Graph {
        let mut written = proto::Graph { name: "graph".to_owned(), ..Default::default() };
        for port in &graph.inputs {
            let name = self.name(port.value);
            written.initializer.extend(port.default.iter().map(|data| tensor_proto(&name, data)));
            written.input.push(value_info(name, port, &self.model[port.value].kind));
        }
        self.nodes(&graph.nodes, &mut written.node);

        let computed = graph.nodes.iter().flat_map(|node| node.outputs.iter().flatten());
        let mut computed: HashSet<_> = computed.collect();
        let mut returned = HashSet::new();
        for port in &graph.outputs {
            let source = self.name(port.value);
            let name = match main {
                true => port.name.clone(),
                // Each output of a subgraph must be a value of its own that it computes.
                false if computed.remove(&port.value) => source.clone(),
                false => self.value_names.unique(&source),
            };
            if returned.insert(name.clone()) && name != source {
                let (input, output) = (vec![source], vec![name.clone()]);
                let op_type = "Identity".to_owned();
                written.node.push(proto::Node { input, output, op_type, ..Default::default() });
            }
            written.output.push(value_info(name, port, &self.model[port.value].kind));
        }
        written
    }

    fn nodes(&mut self, nodes: &'a [Node], written: &mut Vec<proto::Node>) {
        for node in nodes {
            match &node.expansion {
                Some(expansion) => self.nodes(expansion, written),
                None => written.push(self.node(node)),
            }
        }
    }

    fn node(&mut self, node: &'a Node) -> proto::Node {
        let opset = self.opsets.entry(&node.domain).or_default();
        *opset = node.opset.max(*opset);
        let mut names = |ids: &[Option<ValueId>]| {
            ids.iter().map(|id| id.map(|id| self.name(id)).unwrap_or_default()).collect()
        };
        let (input, output) = (names(&node.inputs), names(&node.outputs));
        let name = (!node.name.is_empty()).then(|| self.node_names.unique(&node.name));
        let attributes = node.attributes.0.iter();
        proto::Node {
            input,
            output,
            name: name.unwrap_or_default(),
            op_type: node.op.clone(),
            attribute: attributes.map(|(name, value)| self.attribute(name, value)).collect(),
            domain: node.domain.clone(),
            overload: String::new(),
            metadata_props: origin::properties(node),
        }
    }

    fn attribute(&mut self, name: &str, value: &'a Attribute) -> proto::Attribute {
        let mut to = proto::Attribute { name: name.to_owned(), ..Default::default() };
        match value {
            Attribute::Int(value) => (to.kind, to.i) = (kind::INT, Some(*value)),
            Attribute::Float(value) => (to.kind, to.f) = (kind::FLOAT, Some(*value)),
            Attribute::String(text) => (to.kind, to.s) = (kind::STRING, Some(text.clone().into())),
            Attribute::Ints(values) => (to.kind, to.ints) = (kind::INTS, values.clone()),
            Attribute::Floats(values) => (to.kind, to.floats) = (kind::FLOATS, values.clone()),
            Attribute::Strings(texts) => {
                to.kind = kind::STRINGS;
                to.strings = texts.iter().cloned().map(Bytes::from).collect();
            }
            Attribute::Tensor(tensor) => {
                (to.kind, to.t) = (kind::TENSOR, Some(tensor_proto("", tensor).into()));
            }
            Attribute::Graph(graph) => {
                (to.kind, to.g) = (kind::GRAPH, Some(self.graph(graph, false).into()));
            }
        }
        to
    }
}

fn tensor_proto(name: &str, tensor: &Tensor) -> proto::Tensor {
    proto::Tensor {
        name: name.to_owned(),
        dims: tensor.shape().iter().map(|&size| size as i64).collect(),
        data_type: tensor.dtype().onnx_code() as i32,
        // A weight that cannot be read is left without data, which no reader accepts.
        raw_data: tensor.shared_bytes().load().ok().map(Bytes::from_owner),
        ..Default::default()
    }
}

fn value_info(name: String, port: &Port, kind: &Kind) -> proto::ValueInfo {
    let Declared { dtype, shape } = &port.declared;
    let dimension = |dim: &Dim| proto::Dimension {
        dim_value: dim.as_const(),
        dim_param: dim.as_symbol().map(|symbol| symbol.name.to_string()),
    };
    let tensor = dtype.map(|dtype| proto::TensorType {
        elem_type: dtype.onnx_code() as i32,
        shape: shape
            .as_ref()
            .filter(|_| kind.is_tensor())
            .map(|dims| proto::Shape { dim: dims.iter().map(dimension).collect() }),
    });
    let value_type =
        tensor.map(|tensor| proto::Type { tensor: Some(tensor), ..Default::default() });
    let value_type = match kind {
        Kind::Tensor => value_type,
        Kind::Sequence => {
            let sequence = proto::SequenceType { elem_type: value_type.map(Box::new) };
            Some(proto::Type { sequence: Some(sequence.into()), ..Default::default() })
        }
        _ => None,
    };
    proto::ValueInfo { name, value_type }
}
