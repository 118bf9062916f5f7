//! Giving the events and tensors of ExecuTorch's runs the exported program's handles and names.

use std::collections::{HashMap, HashSet};

use itertools::Itertools;
use pellucid_etdump::{Event, Manifest, Run, StoredTensor};

use super::{EtRecord, Method};
use crate::{InspectError, Merged, Result, merge_handles};

pub const DELEGATE_CALL: &str = "DELEGATE_CALL";

/// It encloses the event that names the operator, and has the same tensors.
const OPERATOR_CALL: &str = "OPERATOR_CALL";

pub const KERNEL_PREFIX: &str = "native_call_";

/// What a delegate's inputs have in their names.
const INPUT: &str = "_input_";

/// Whether an event is that of a whole instruction.
fn is_instruction(event: &Event) -> bool {
    let name = &*event.name;
    event.instruction.is_some()
        && (name.starts_with(KERNEL_PREFIX) || [DELEGATE_CALL, OPERATOR_CALL].contains(&name))
}

/// The tensors that an instruction made, without a delegate's inputs.
pub fn results(event: &Event) -> impl Iterator<Item = &StoredTensor> {
    event.tensors.iter().filter(|tensor| tensor.value.is_some() || !tensor.name.contains(INPUT))
}

/// The instructions of a run that share a node, each group with the one that ran last.
pub fn groups(run: &Run) -> Vec<Merged<&Event>> {
    let events =
        run.events.iter().filter(|event| is_instruction(event) && !event.handles.is_empty());
    let events = events.filter(|event| !event.tensors.is_empty());
    let in_order = events.sorted_by_key(|event| (event.instruction, event.name != OPERATOR_CALL));
    merge_handles(in_order.map(|event| (&event.handles, event)))
}

impl EtRecord {
    pub(crate) fn annotate(&self, runs: &mut [Run]) -> Result<()> {
        let unpairable = |why: &str| InspectError::Unpairable(format!("{:?} {why}", self.path));
        if runs.iter().any(|run| run.manifest.is_some()) {
            return Err(unpairable(
                "is for a dump of ExecuTorch's; this one is pellucid's, and needs none",
            ));
        }
        for run in runs.iter_mut().filter(|run| run.events.iter().any(is_instruction)) {
            let method = self.methods.iter().find(|method| method.fits(run));
            let other = || unpairable("is the record of another program than the dump ran");
            method.ok_or_else(other)?.annotate(run);
        }
        Ok(())
    }
}

impl Method {
    /// Whether the delegate calls are in the same places, and most operators are the recorded ones.
    /// ExecuTorch's last passes, which follow the record, may replace some.
    fn fits(&self, run: &Run) -> bool {
        let (mut alike, mut unlike) = (0, 0);
        for (event, at) in run
            .events
            .iter()
            .filter(|e| is_instruction(e))
            .filter_map(|e| Some((e, e.instruction?)))
        {
            if (event.name == DELEGATE_CALL) != self.delegates.contains_key(&at) {
                return false;
            }
            let op = event.name.strip_prefix(KERNEL_PREFIX).and_then(|op| op.split('.').next());
            match (op, self.instructions.get(&at)) {
                (Some(_), Some(origin)) if origin.edge_ops.is_empty() => {}
                (Some(op), Some(origin)) if origin.edge_ops.iter().any(|own| own.contains(op)) => {
                    alike += 1
                }
                (Some(_), _) if !event.tensors.iter().all(|tensor| tensor.shape.is_empty()) => {
                    unlike += 1
                }
                _ => {}
            }
        }
        unlike <= alike.max(1)
    }

    fn annotate(&self, run: &mut Run) {
        for event in &mut run.events {
            let Some(at) = event.instruction else { continue };
            let delegate = self.delegates.get(&at);
            let origin = match is_instruction(event) {
                true => self.instructions.get(&at),
                false => delegate.and_then(|delegate| delegate.events.get(&event.name)),
            };
            event.handles = origin.map(|origin| origin.handles.clone()).unwrap_or_default();
            if let Some(outputs) =
                delegate.and_then(|d| d.outputs).filter(|_| is_instruction(event))
            {
                let inputs = event.tensors.len().saturating_sub(outputs);
                for (index, tensor) in event.tensors.iter_mut().enumerate() {
                    tensor.name = match index.checked_sub(inputs) {
                        Some(output) => format!("instruction_{at}_{output}"),
                        None => format!("instruction_{at}{INPUT}{index}"),
                    };
                }
            }
        }

        let (manifest, mut values) = (&self.program.manifest, HashMap::new());
        let readers =
            manifest.nodes.iter().flat_map(|node| node.inputs.iter().map(|&id| (id, node.handle)));
        let outputs = manifest.outputs.iter().map(|port| (port.value, 0));
        let readers = readers.chain(outputs).into_group_map();
        for group in groups(run) {
            values.extend(self.identify(&group, manifest, &readers));
        }
        let name = |tensor: &mut StoredTensor, id: u32| {
            tensor.value = Some(id);
            tensor.name.clone_from(&manifest.values[id as usize].name);
        };
        for tensor in run.events.iter_mut().flat_map(|event| &mut event.tensors) {
            values.get(&tensor.name).copied().into_iter().for_each(|id| name(tensor, id));
        }
        // Written buffers come first among the outputs, on either side.
        for (tensor, port) in run.outputs.iter_mut().rev().zip(manifest.outputs.iter().rev()) {
            if self.program.fits(port.value, tensor, true) {
                name(tensor, port.value);
            }
        }
        run.exported = Some(manifest.clone());
    }

    /// The value that each tensor of a group's last instruction is, by the tensor's name.
    fn identify(
        &self,
        Merged { handles, output: event }: &Merged<&Event>,
        manifest: &Manifest,
        readers: &HashMap<u32, Vec<u32>>,
    ) -> Vec<(String, u32)> {
        let inside: HashSet<_> = handles.iter().collect();
        let leaves =
            |id: &u32| readers.get(id).is_some_and(|all| all.iter().any(|by| !inside.contains(by)));
        let made = handles
            .iter()
            .filter_map(|&handle| manifest.node(handle))
            .flat_map(|node| &node.outputs);
        let is_one_operator = handles.len() == 1 && event.name != DELEGATE_CALL;
        let mut open = made.copied().filter(|id| is_one_operator || leaves(id)).collect_vec();
        let mut tensors = results(event).collect_vec();
        // Of more values than the instruction has tensors, earlier instructions made the first.
        if open.len() > tensors.len() {
            open.reverse();
            tensors.reverse();
        }
        let mut found = Vec::new();
        for exactly in [true, false] {
            tensors.retain(|tensor| {
                let fitting = open.iter().position(|&id| self.program.fits(id, tensor, exactly));
                found.extend(fitting.map(|at| (tensor.name.clone(), open.remove(at))));
                fitting.is_none()
            });
        }
        found
    }
}
