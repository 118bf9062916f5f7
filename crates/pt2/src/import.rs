//! From the exported program to the source graph: its inputs, its outputs and its state.

use std::collections::{HashMap, HashSet};
use std::mem;

use pellucid_source::{Declared, Graph, Handle, Limits, Model, Node, Port};

use crate::alias::Binding;
use crate::archive::Weights;
use crate::aten::{Rule, decomposes};
use crate::control::HIGHER_ORDER;
use crate::emit::Emitter;
use crate::error::{Result, invalid, unsupported};
use crate::reader::{INNER_TENSOR, Reader, Scope, source_node};
use crate::schema::{self, Argument, InputSpec, Item, OutputSpec, Program};
use crate::value::Value;
use crate::{ErrorKind, guards, sympy};

/// A parameter, a buffer or a constant.
struct Weight<'a> {
    /// Its path in the module, such as `conv1.weight`.
    path: &'a str,
    name: &'a str,
    binding: Binding<'a>,
}

pub(crate) fn model(program: &Program, weights: Weights, limits: &Limits) -> Result<Model> {
    let schema::GraphModule { graph, signature } = &program.graph_module;
    refuse_unknown_operators(graph)?;
    let expected = (graph.inputs.len(), graph.outputs.len());
    let found = (signature.input_specs.len(), signature.output_specs.len());
    if expected != found {
        return Err(invalid!("expected a signature of {expected:?} values, found {found:?}"));
    }

    let emitter = Emitter::new(limits);
    let (mut reader, mut scope) = (Reader::new(&emitter, weights), Scope::new(graph));
    let (mut inputs, mut given, mut weights) = (Vec::new(), Vec::new(), Vec::new());
    for (input, spec) in graph.inputs.iter().zip(&signature.input_specs) {
        for item in input.items() {
            match (spec, item) {
                (InputSpec::CustomObj(_), _) => {
                    return Err(unsupported!("the program has a custom object or a side effect"));
                }
                (_, Item::Constant(tensor)) => given.push(("", emitter.constant(tensor))),
                (InputSpec::Parameter { path }, item) => {
                    let output = reader.described(&item, &scope)?;
                    let binding = reader.weight(path, output)?;
                    scope.define(output.name, Some(binding))?;
                    weights.push(Weight { path, name: output.name, binding });
                }
                (_, item) => {
                    let output = reader.described(&item, &scope)?;
                    let value = reader.declare(output, &mut scope)?;
                    inputs.push(user_port(output.name, value)?);
                    given.push((output.name, value));
                }
            }
        }
    }
    let mut nodes = Vec::new();
    reader.nodes(&mut scope, &mut nodes)?;

    let (mut outputs, mut written) = (Vec::new(), HashMap::new());
    for (output, spec) in graph.outputs.iter().zip(&signature.output_specs) {
        match spec {
            OutputSpec::UserOutput(_) => {
                for (name, value) in reader.returned([output], &scope, &mut nodes)? {
                    outputs.push(user_port(name, value)?);
                }
            }
            OutputSpec::BufferMutation { path } => {
                let new = reader.returned([output], &scope, &mut nodes)?;
                written.extend(new.first().map(|&(_, value)| (path.as_str(), value)));
            }
            // The caller's inputs are never written to.
            OutputSpec::UserInputMutation(_) => {}
            OutputSpec::LossOutput(_) => {
                return Err(unsupported!("the program is one for training"));
            }
        }
    }

    let guards = reader.asserting_node("guards", || guards::check(&emitter, program, &given))?;
    nodes.splice(..0, guards);

    let mut state = Vec::new();
    for weight @ &Weight { path, name, binding } in &weights {
        let last = written.get(path).copied().unwrap_or(reader.memory.contents(binding));
        if last.id != binding.value.id {
            refuse_overlap(weight, &weights, &scope, &reader.weights)?;
            let default = emitter.builder.borrow_mut().model.values[binding.value.id.0 as usize]
                .constant
                .take();
            state.push((outputs.len(), inputs.len()));
            inputs.push(Port { default, ..port(name, binding.value) });
            outputs.push(port(&format!("{name}.next"), Value { id: last.id, ..binding.value }));
        }
    }

    let mut taken = HashSet::new();
    for (position, port) in outputs.iter_mut().enumerate() {
        while !taken.insert(port.name.clone()) {
            port.name = format!("{}.{position}", port.name);
        }
    }
    let model = mem::take(&mut emitter.builder.borrow_mut().model);
    Ok(Model { graph: Graph { inputs, nodes, outputs }, state, ties_named_sizes: true, ..model })
}

fn port(name: &str, value: Value) -> Port {
    let sizes = value.meta.iter().flat_map(|meta| &meta.sizes).map(sympy::size);
    let shape = Vec::from_iter(sizes.chain(value.complex.then(|| 2.into())));
    let shape = Some(shape).filter(|shape| shape.len() == value.rank);
    Port { declared: Declared { dtype: Some(value.dtype), shape }, ..value.port(name) }
}

fn user_port(name: &str, value: Value) -> Result<Port> {
    match value.complex {
        true => Err(unsupported!("{name:?} is a complex input or output (see torch.view_as_real)")),
        false => Ok(port(name, value)),
    }
}

/// Each piece of state is a tensor of its own, so a write to one would not show in another.
fn refuse_overlap(
    written: &Weight,
    all: &[Weight],
    scope: &Scope,
    archive: &Weights,
) -> Result<()> {
    for other in all.iter().filter(|other| other.name != written.name && scope.reads(other.name)) {
        if !written.binding.value.is_empty() && archive.share_storage(written.path, other.path)? {
            let (written, other) = (written.path, other.path);
            return Err(unsupported!(
                "the program writes to {written:?}, whose storage {other:?} shares"
            ));
        }
    }
    Ok(())
}

fn refuse_unknown_operators(graph: &schema::Graph) -> Result<()> {
    let mut found = HashMap::new();
    find_unknown(graph, &mut 0, &mut found);
    let mut nodes = Vec::from_iter(found.values().map(Node::reference));
    nodes.sort_by_key(|node| node.handle);
    let removable =
        Vec::from_iter(nodes.iter().map(|node| node.op.as_str()).filter(|op| decomposes(op)));
    let advice = match removable.is_empty() {
        true => String::new(),
        false => format!(
            "; `run_decompositions()` before saving would remove {}",
            removable.join(", ").escape_debug()
        ),
    };
    if nodes.is_empty() { Ok(()) } else { Err(ErrorKind::Operators { nodes, advice }.into()) }
}

/// Collects the first node of each operator that has no rule, numbering nodes as reading does.
fn find_unknown<'a>(
    graph: &'a schema::Graph,
    handles: &mut u32,
    found: &mut HashMap<&'a str, Node>,
) {
    let first = *handles + 1;
    *handles += graph.nodes.len() as u32;
    for (node, handle) in graph.nodes.iter().zip(first..) {
        let op = node.op();
        if op != INNER_TENSOR && !HIGHER_ORDER.contains(&op) && Rule::find(op).is_none() {
            found.entry(op).or_insert_with(|| source_node(node, Handle(handle)));
        }
        for argument in node.arguments() {
            if let Argument::AsGraph(subgraph) = argument {
                find_unknown(&subgraph.graph, handles, found);
            }
        }
    }
}
