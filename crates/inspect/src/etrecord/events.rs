//! What an event of ExecuTorch's is, with or without its record.

use itertools::Itertools;
use pellucid_etdump::manifest::Node;
use pellucid_etdump::{Event, Manifest};

use super::annotate::{DELEGATE_CALL, KERNEL_PREFIX};
use crate::inspector::of_nodes;
use crate::{EventSummary, Role};

/// An event's names, with no times or tensors yet.
pub fn describe(event: &Event, exported: Option<&Manifest>) -> EventSummary {
    let (name, instruction) = (event.name.clone(), event.instruction);
    let encloses = name.ends_with("_CALL") || name.contains("::");
    let role = match &*name {
        _ if event.span.is_none() => Role::Value,
        DELEGATE_CALL => Role::Delegate,
        _ if encloses => Role::Call,
        _ => Role::Kernel,
    };
    let Some(program) = exported.filter(|_| !event.handles.is_empty()) else {
        let op = name.strip_prefix(KERNEL_PREFIX).unwrap_or(&name);
        let op = op.rsplit_once(" #").map_or(op, |(op, _)| op).to_owned();
        let ops = if encloses { Vec::new() } else { vec![op] };
        return EventSummary { name, role, instruction, ops, ..EventSummary::default() };
    };
    let nodes = || event.handles.iter().filter_map(|&handle| program.node(handle));
    let mut summary = EventSummary {
        name,
        role,
        instruction,
        modules: nodes().filter_map(|node| node.module.clone()).unique().collect(),
        sources: nodes().filter_map(source).unique().collect(),
        ..of_nodes(event.handles.clone(), program)
    };
    // What a call adds to its operator is time between kernels.
    summary.bearers.retain(|_| role != Role::Call);
    summary
}

/// The innermost `file:line` of a node's stack trace, outside of PyTorch's own layers if any is.
fn source(node: &Node) -> Option<String> {
    let frames = node.stack_trace.as_deref()?.lines().filter_map(|line| {
        let (file, rest) = line.trim().strip_prefix("File \"")?.split_once("\", line ")?;
        Some((file, rest.split(',').next()?))
    });
    let (file, line) = frames.max_by_key(|(file, _)| !file.contains("torch/nn/"))?;
    Some(format!("{file}:{line}"))
}
