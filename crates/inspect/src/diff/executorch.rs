//! A run of ExecuTorch's as the other side, through its record.

use std::collections::HashMap;

use itertools::Itertools;
use pellucid_etdump::{Event, Manifest, Run, StoredTensor};
use pellucid_source::ValueId;
use pellucid_tensor::Tensor;

use super::nodes::Scene;
use super::others::{Counterpart, Other};
use crate::etrecord::{DELEGATE_CALL, groups, results};
use crate::text::counted;
use crate::{Gap, InspectError, Inspector, Result};

/// The refusal of a dump whose tensors nothing names.
pub fn needs_a_record() -> InspectError {
    InspectError::Unpairable(
        "ExecuTorch's tensors have only the numbers of their instructions, which differ from one \
         program to the next; give each such dump its ETRecord, with --etrecord"
            .into(),
    )
}

/// Of the tensors that an instruction made, the one that is nearest to `target`, in its shape. A
/// record does not say in which order a delegate gives those that have the shape of `likeliest`.
pub fn nearest<'a>(
    inspector: &Inspector,
    event: &'a Event,
    likeliest: &'a StoredTensor,
    target: &Tensor,
) -> Result<(&'a StoredTensor, Tensor)> {
    let read = |stored: &'a StoredTensor| -> Result<_> {
        let tensor = inspector.dump().read(stored)?;
        let tensor = tensor.reshape(target.shape()).unwrap_or(tensor);
        Ok((Gap::between(target.view(), tensor.view()).relative(), stored, tensor))
    };
    let is_rival = |other: &&StoredTensor| {
        event.name == DELEGATE_CALL
            && other.name != likeliest.name
            && other.shape == likeliest.shape
    };
    let mut best = read(likeliest)?;
    for rival in results(event).filter(is_rival) {
        best = std::cmp::min_by(best, read(rival)?, |a, b| a.0.total_cmp(&b.0));
    }
    Ok((best.1, best.2))
}

/// Whether the tensors of two runs may be paired by their names.
pub fn check_pairable(a: &Run, b: &Run) -> Result<()> {
    let instructions = |run: &'_ Run| {
        let made = run.events.iter().filter(|event| !event.tensors.is_empty());
        made.map(|event| (event.instruction, event.name.clone())).collect_vec()
    };
    match (a.model(), b.model()) {
        (Some(_), Some(_)) => Ok(()),
        (None, None) if instructions(a) == instructions(b) => Ok(()),
        _ => Err(needs_a_record()),
    }
}

/// The event that made a tensor of a run of ExecuTorch's.
pub fn maker<'a>(run: &'a Run, stored: &StoredTensor) -> Option<&'a Event> {
    let made_it = |event: &&Event| event.tensors.iter().any(|tensor| tensor.name == stored.name);
    run.events
        .iter()
        .filter(|_| run.manifest.is_none())
        .filter(made_it)
        .min_by_key(|event| event.name == "OPERATOR_CALL")
}

impl Other {
    /// `ours` describes our model, and `run` has been given its record.
    pub fn of_executorch(
        inspector: &Inspector,
        run: &Run,
        scene: &Scene<'_>,
        ours: &Manifest,
    ) -> Result<Self> {
        let program = run.exported.as_deref().ok_or_else(needs_a_record)?;
        let nodes: HashMap<_, _> =
            ours.nodes.iter().rev().map(|node| (&*node.name, node)).collect();
        let made = ours.values.iter().rev().filter(|value| value.handle.is_some());
        let values: HashMap<_, _> = made.map(|value| (&*value.name, ValueId(value.id))).collect();
        let our_node = |handle: u32| {
            let node = program.node(handle)?;
            nodes.get(&*node.name).filter(|own| own.op == node.op).map(|own| own.handle)
        };
        let known = program.nodes.iter().filter(|node| our_node(node.handle).is_some()).count();
        if 2 * known < program.nodes.len() {
            let (all, path) = (program.nodes.len(), "the .pt2 file of the same export");
            let why = format!("the model has {known} of the record's {all} nodes; expected {path}");
            return Err(InspectError::Unpairable(why));
        }

        let mut other = Self { name: "ExecuTorch's run", ..Self::default() };
        let mut unpaired = Vec::new();
        for group in groups(run) {
            let (event, before) = (group.output, other.counterparts.len());
            for stored in results(event).filter(|stored| stored.value.is_some()) {
                let key = values.get(&*stored.name).map(|&id| (id, Vec::new()));
                let Some((ours, key)) = key.as_ref().and_then(|key| scene.ours.get(key)).zip(key)
                else {
                    continue;
                };
                let (stored, tensor) = nearest(inspector, event, stored, &ours)?;
                other.values.put(key.clone(), &tensor);
                let counterpart = Counterpart {
                    name: stored.name.clone(),
                    instruction: event.instruction,
                    op: event.name.clone(),
                    handles: group.handles.iter().filter_map(|&handle| our_node(handle)).collect(),
                };
                other.counterparts.insert(key, counterpart);
            }
            unpaired.extend(event.instruction.filter(|_| other.counterparts.len() == before));
        }
        let ports = scene.case.model.graph.outputs.iter().enumerate();
        for (position, port) in ports {
            let is_it = |stored: &&StoredTensor| values.get(&*stored.name) == Some(&port.value);
            if let Some(stored) = run.outputs.iter().find(is_it) {
                other.outputs.insert(position, inspector.dump().read(stored)?);
            }
        }
        if other.values.is_empty() && other.outputs.is_empty() {
            return Err(InspectError::NoTensors);
        }
        if !unpaired.is_empty() && scene.options.taps.is_empty() {
            let (count, first) =
                (counted(unpaired.len(), "instruction"), unpaired.iter().take(8).join(", "));
            other.notes.push(format!(
                "Not compared: {count} whose tensors are no value of the model: {first}."
            ));
        }
        Ok(other)
    }
}
