//! Describes a plan for its dumps.

use itertools::Itertools;
use pellucid_etdump::manifest::{Backend, Kernel, Location, Manifest, Node, Port, Rewrite, Value};
use pellucid_schedule::Schedule;
use pellucid_source::{self as source, Handle, ValueId};
use rustc_hash::FxHashMap;

use crate::plan::Plan;

pub(crate) fn describe(plan: &Plan, schedule: &Schedule) -> Manifest {
    let (model, locations) = (&plan.model, &plan.program().locations);
    let nodes = model.nodes();
    let (producers, cookbook) = (producers(&nodes), plan.cookbook());
    let ops: FxHashMap<_, _> = nodes.iter().map(|node| (node.handle, &node.op)).collect();
    let numbers = |handles: &[Handle]| handles.iter().map(|handle| handle.0).collect();

    let node = |node: &&source::Node| Node {
        handle: node.handle.0,
        name: node.name.clone(),
        op: node.op.clone(),
        module: node.module.clone(),
        stack_trace: node.stack_trace.clone(),
        inputs: node.inputs.iter().flatten().map(|id| id.0).collect(),
        outputs: node.outputs.iter().flatten().map(|id| id.0).collect(),
    };
    let value = |(id, value): (u32, &source::Value)| {
        let handle = producers.get(&ValueId(id)).map(|node| node.handle.0);
        let location = match (locations.get(&ValueId(id)), handle) {
            _ if value.name.is_empty() => return None,
            (Some(pellucid_ir::Location::Exact), _) | (_, None) => Location::Exact,
            (Some(&pellucid_ir::Location::Recomputed { pass }), _) => {
                let (pass, reason) = (pass.into(), "what it follows from is gone too".into());
                match cookbook.can_recompute(ValueId(id)) {
                    true => Location::Recomputed { pass },
                    false => Location::Gone { pass, reason },
                }
            }
            (Some(pellucid_ir::Location::Gone { pass, reason }), _) => {
                Location::Gone { pass: (*pass).into(), reason: (*reason).into() }
            }
            (None, _) => Location::Gone {
                pass: "lowering".into(),
                reason: "its branch is never taken".into(),
            },
        };
        Some(Value { id, name: value.name.clone(), handle, location })
    };
    let ports = |ports: &[source::Port]| {
        ports.iter().map(|port| Port { name: port.name.clone(), value: port.value.0 }).collect()
    };
    let kernels = schedule.kernels.iter().map(|kernel| Kernel {
        name: kernel.name.clone(),
        handles: numbers(&kernel.handles),
        ops: kernel.handles.iter().filter_map(|handle| ops.get(handle).copied().cloned()).collect(),
        backend: if kernel.nests.is_empty() { Backend::Host } else { Backend::Cranelift },
        values: kernel.values.iter().map(|id| id.0).collect(),
    });
    let rewrites = plan.rewrites.iter().map(|rewrite| Rewrite {
        number: rewrite.number,
        pass: rewrite.pass.into(),
        handles: numbers(&rewrite.handles),
    });
    Manifest {
        model: model.name.clone(),
        options: plan.options.clone(),
        nodes: nodes.iter().map(node).collect(),
        values: (0..).zip(&model.values).filter_map(value).collect_vec(),
        inputs: ports(&model.graph.inputs),
        outputs: ports(&model.graph.outputs),
        kernels: kernels.collect(),
        rewrites: rewrites.collect(),
    }
}

/// The node that makes each value. A call comes before its body, and so has its outputs.
fn producers<'a>(nodes: &[&'a source::Node]) -> FxHashMap<ValueId, &'a source::Node> {
    nodes
        .iter()
        .rev()
        .flat_map(|&node| node.outputs.iter().flatten().map(move |&id| (id, node)))
        .collect()
}
