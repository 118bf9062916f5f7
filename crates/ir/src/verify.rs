//! What must hold of a program before it is compiled.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use pellucid_source::{Handle, ValueId};
use rustc_hash::FxHashSet;

use crate::{Check, Domain, Graph, KernelId, Location, NodeId, Op, Program};

/// A program that breaks a rule of the core graph.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum VerifyError {
    #[error("{op} node{}: {problem}", .handle.map_or(String::new(), |h| format!(" of handle {h}")))]
    Node { op: &'static str, handle: Option<Handle>, problem: String },
    #[error("expected {0}")]
    Graph(&'static str),
    #[error("expected value {} to be {expected}", .value.0)]
    Value { value: ValueId, expected: &'static str },
}

/// Checks all that the scheduler, and so memory safety, relies on:
///
/// - each node has the type that its operation infers, and its graph lists the checks of sizes
///   that this leaves for run time;
/// - operands come before their readers;
/// - a layout orders the axes of a node that has a buffer;
/// - the nodes of a kernel share a domain, and none is read before the kernel runs;
/// - the values whose location is exact are just those that nodes list.
pub fn verify(program: &Program) -> Result<(), VerifyError> {
    verify_graph(&program.graph)?;
    let held = program.graph.exact_values();
    let exact = program.locations.iter().filter(|(_, location)| **location == Location::Exact);
    let exact: BTreeSet<_> = exact.map(|(&value, _)| value).collect();
    let Some(&value) = held.symmetric_difference(&exact).next() else { return Ok(()) };
    let expected = match held.contains(&value) {
        true => "located exactly, since a node lists it",
        false => "listed by a node, since its location is exact",
    };
    Err(VerifyError::Value { value, expected })
}

fn verify_graph(graph: &Graph) -> Result<(), VerifyError> {
    let inputs = graph.ids().filter(|&id| matches!(graph[id].op, Op::Input(_)));
    if !graph.inputs.iter().copied().sorted().eq(inputs) {
        return Err(VerifyError::Graph("the inputs to be the graph's input nodes"));
    }
    if !graph.outputs.iter().all(|&id| graph.contains(id) && graph[id].op.results().is_none()) {
        return Err(VerifyError::Graph("each output to be a value of the graph"));
    }
    let blame = |id: NodeId| {
        move |problem| VerifyError::Node {
            op: graph[id].op.name(),
            handle: graph[id].handle,
            problem,
        }
    };
    let mut kernels = BTreeMap::<KernelId, Vec<NodeId>>::new();
    let checks = graph.checks.iter().map(|(check, _)| check).collect();
    for id in graph.ids() {
        verify_node(graph, id, &checks).map_err(blame(id))?;
        graph[id].op.subgraphs().iter().try_for_each(verify_graph)?;
        if let Some(kernel) = graph[id].kernel {
            kernels.entry(kernel).or_default().push(id);
        }
    }
    // An order that puts every node after its operands exists only if there is no cycle.
    let mut ranks = vec![0; graph.id_bound()];
    graph.order().iter().enumerate().for_each(|(rank, id)| ranks[id.index()] = rank);
    let in_order =
        |id: NodeId| graph[id].inputs.iter().all(|x| ranks[x.index()] < ranks[id.index()]);
    if !graph.ids().all(in_order) {
        return Err(VerifyError::Graph("no cycle"));
    }
    kernels.values().try_for_each(|members| {
        let illegal = |why| format!("its kernel is not legal: {why}");
        verify_kernel(graph, members, &ranks).map_err(illegal).map_err(blame(members[0]))
    })
}

fn verify_node(graph: &Graph, id: NodeId, checks: &FxHashSet<&Check>) -> Result<(), String> {
    let node = &graph[id];
    if !node.inputs.iter().all(|&x| graph.contains(x) && graph[x].position <= node.position) {
        return Err("expected operands that come before it".into());
    }
    let (ty, needed) = graph.infer(&node.op, &node.inputs).map_err(|error| error.to_string())?;
    if ty != node.ty {
        return Err(format!("expected the type {ty}, found {}", node.ty));
    }
    if let Some(missing) = needed.iter().find(|check| !checks.contains(check)) {
        return Err(format!("its graph lacks the check: {missing}"));
    }
    if !node.origins.is_sorted_by(|a, b| a < b) {
        return Err(format!("expected origins that ascend, found {:?}", node.origins));
    }
    match &node.layout {
        Some(layout) if !layout.iter().copied().sorted().eq(0..ty.rank()) => {
            Err(format!("expected a layout that orders the axes of {ty}, found {layout:?}"))
        }
        Some(_) if matches!(node.op, Op::Reshape(_)) => Ok(()),
        Some(_) if node.op.is_view() || matches!(node.op, Op::Input(_) | Op::Constant(_)) => {
            Err("expected no layout, since it has no buffer of its own".into())
        }
        _ => Ok(()),
    }
}

fn verify_kernel(graph: &Graph, members: &[NodeId], ranks: &[usize]) -> Result<(), &'static str> {
    let domains: Option<Vec<_>> = members.iter().map(|&id| Domain::of(graph, id)).collect();
    let domains = domains.ok_or("a node in it never shares a kernel")?;
    let main = domains.iter().find(|domain| !domain.is_plain());
    let main = main.unwrap_or(&domains[0]);
    for domain in domains.iter().filter(|domain| *domain != main) {
        main.merge(domain)?;
    }
    let last = members.iter().map(|id| ranks[id.index()]).max();
    for reader in members.iter().flat_map(|&id| graph.consumers(id)) {
        match graph[reader].kernel == graph[members[0]].kernel {
            true if !Domain::reads_registers(&graph[reader].op) => {
                return Err("a node in it needs a whole buffer of another");
            }
            false if Some(ranks[reader.index()]) < last => {
                return Err("a result is read before the kernel runs");
            }
            _ => {}
        }
    }
    Ok(())
}
