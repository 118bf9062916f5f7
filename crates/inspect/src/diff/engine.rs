//! Capturing every value that another engine computes.
//!
//! The model is handed over a piece at a time, with each value as an output, so that the engine
//! never holds more than a piece's weights and values.

use std::collections::HashSet;

use itertools::Itertools;
use pellucid_source::{Declared, Model, Node, Port, ValueId};
use pellucid_tensor::Tensor;

use super::nodes::Scene;
use crate::error::Cause;
use crate::store::Store;
use crate::{InspectError, Progress, Result, surgery};

/// A piece ends once its weights and values take this many bytes.
const PIECE_BYTES: usize = 48 << 20;

/// The size that is assumed of a value which our run did not tap.
const UNKNOWN_BYTES: usize = 1 << 20;

/// An engine that runs ONNX models, for [`Against::Engine`](crate::Against::Engine).
pub trait OtherEngine: Send + Sync {
    /// Runs the contents of an `.onnx` file, and gives all its outputs in order.
    fn run(&self, model: &[u8], inputs: &[(String, Tensor)]) -> Result<Vec<Tensor>, Cause>;
}

fn made(node: &Node) -> impl Iterator<Item = ValueId> {
    node.outputs.iter().flatten().copied()
}

/// No two engines draw the same numbers, so the other one is given ours.
pub fn is_random(node: &Node) -> bool {
    node.op.starts_with("Random") || ["Bernoulli", "Multinomial"].contains(&&*node.op)
}

pub fn capture(
    engine: &dyn OtherEngine,
    scene: &Scene<'_>,
    progress: &mut dyn FnMut(Progress),
) -> Result<Store> {
    let (model, mut values) = (&scene.case.model, scene.case.input_values());
    let size = |id: ValueId| {
        let constant = model[id].constant.as_ref().map(|tensor| (tensor.dtype(), tensor.shape()));
        let ty = constant.or(scene.ours.type_of(&(id, Vec::new())));
        ty.map_or(UNKNOWN_BYTES, |(dtype, shape)| dtype.size() * shape.iter().product::<usize>())
    };
    let (mut piece, mut bytes, nodes) = (Vec::new(), 0, &model.graph.nodes);
    for (index, node) in nodes.iter().enumerate() {
        let draws = made(node).next().filter(|_| is_random(node));
        match draws.and_then(|id| Some((id, scene.ours.get(&(id, Vec::new()))?))) {
            Some((id, ours)) => values.put((id, Vec::new()), &ours),
            None => piece.push(node.clone()),
        }
        let weights = node.dependencies().into_iter().filter(|&id| model[id].constant.is_some());
        bytes += weights.chain(made(node)).map(size).sum::<usize>();
        if !piece.is_empty() && (bytes >= PIECE_BYTES || index + 1 == nodes.len()) {
            progress(Progress::new("running the other engine", index, nodes.len()));
            scene.case.interrupt.check()?;
            run_piece(engine, model, std::mem::take(&mut piece), &mut values)?;
            bytes = 0;
        }
    }
    Ok(values)
}

fn run_piece(
    engine: &dyn OtherEngine,
    whole: &Model,
    nodes: Vec<Node>,
    values: &mut Store,
) -> Result<()> {
    let name = |id: ValueId| format!("value {}", id.0);
    let outputs = nodes.iter().flat_map(made).collect_vec();
    let own: HashSet<_> = outputs.iter().collect();
    let mut model = Model { values: whole.values.clone(), ..Model::default() };
    let mut inputs = Vec::new();
    for id in nodes.iter().flat_map(Node::dependencies).unique().filter(|id| !own.contains(id)) {
        if let Some(tensor) = values.get(&(id, Vec::new())) {
            model.graph.inputs.push(surgery::port(name(id), id, &tensor));
            inputs.push((name(id), tensor));
        }
    }
    values.check()?;
    let port =
        |&value| Port { name: name(value), value, declared: Declared::default(), default: None };
    (model.graph.outputs, model.graph.nodes) = (outputs.iter().map(port).collect(), nodes);

    let results = engine.run(&pellucid_onnx::write_model(&model), &inputs);
    let results = results.map_err(InspectError::OtherEngine)?;
    if results.len() != outputs.len() {
        let problem = format!("expected {} outputs, found {}", outputs.len(), results.len());
        return Err(InspectError::OtherEngine(problem.into()));
    }
    outputs.into_iter().zip(results).for_each(|(id, tensor)| values.put((id, Vec::new()), &tensor));
    Ok(())
}
