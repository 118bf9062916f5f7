//! Cutting a failing model down to a few nodes that still fail.

mod cutter;
mod judges;

use std::collections::HashMap;
use std::fmt;
use std::path::Path;
use std::sync::Arc;

use itertools::Itertools;
use pellucid_source::{Node, NodeRef};
use serde::Serialize;

use crate::diff::interpreted;
use crate::store::Store;
use crate::text::{at_most, counted, field};
use crate::{Case, InspectError, Inspector, Progress, Result, Tolerance};
use cutter::{Cutter, Recording};

/// What is left of a failing model. Its JSON is that of `pellucid reduce --json`.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Reduction {
    /// The nodes that are left, with their handles in the original model.
    pub nodes: Vec<NodeRef>,
    /// How many there were.
    pub original_nodes: usize,
    /// How often the check was made.
    pub trials: usize,
    #[serde(skip)]
    case: Case,
    #[serde(skip)]
    tolerance: Tolerance,
}

impl Reduction {
    /// Writes an ONNX backend-test folder: the model, its inputs, and the reference's outputs.
    pub fn save(&self, folder: impl AsRef<Path>) -> Result<(), InspectError> {
        self.case.save(folder.as_ref(), self.tolerance)
    }
}

impl fmt::Display for Reduction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (left, Self { original_nodes, trials, .. }) = (self.nodes.len(), self);
        let trials = counted(*trials, "trial");
        writeln!(f, "The failure needs {left} of the {original_nodes} nodes ({trials}).")?;
        let nodes = self.nodes.iter().map(NodeRef::to_string).collect();
        f.write_str(&field("nodes", at_most(20, nodes)))
    }
}

/// Where a failure is known to show.
#[derive(Clone, Debug, Default)]
struct Suspect {
    handle: Option<u32>,
    /// The trips of the loops around that node.
    iteration: Vec<usize>,
}

/// Removes nodes from `whole` for as long as `fails` holds, and then goes on inside the subgraphs
/// that are left. A value that a removed node made becomes an input, with its contents in
/// `recorded`, or without that, in the reference's run.
fn reduce(
    whole: &Case,
    recorded: Option<&Arc<Inspector>>,
    suspect: &Suspect,
    tolerance: Tolerance,
    fails: &mut dyn FnMut(&Case) -> Result<bool>,
    progress: &mut dyn FnMut(Progress),
) -> Result<Reduction> {
    let values = match recorded {
        Some(recorded) => Store::of_run(recorded, recorded.last_with_tensors()?.1),
        None => interpreted(whole, |_| true, progress)?,
    };
    let recording = Recording::new(whole, values);
    let mut trials = 0;
    let mut fails = |case: &Case| {
        whole.interrupt.check()?;
        trials += 1;
        fails(case)
    };

    let (mut candidates, mut smallest) = (vec![Cutter::main(&recording)?], None);
    while let Some(cutter) = candidates.pop() {
        if let Some(kept) = shrink(&cutter, suspect.handle, &mut fails, progress)? {
            smallest = cutter.cut(&kept);
            candidates = cutter.subgraphs(&kept, &suspect.iteration);
            candidates.reverse();
        }
    }
    recording.values.check()?;
    let case = smallest.ok_or(InspectError::NothingToReduce)?;
    let nodes = case.model.nodes().into_iter().map(Node::reference).collect();
    Ok(Reduction { nodes, original_nodes: whole.model.nodes().len(), trials, case, tolerance })
}

/// Nodes that fail, and of which none can be spared; `None` if even all of them pass.
fn shrink(
    cutter: &Cutter<'_>,
    suspect: Option<u32>,
    fails: &mut dyn FnMut(&Case) -> Result<bool>,
    progress: &mut dyn FnMut(Progress),
) -> Result<Option<Vec<usize>>> {
    let (count, mut verdicts) = (cutter.nodes.len(), HashMap::new());
    let mut still_fails = |kept: &[usize]| -> Result<bool> {
        if !verdicts.contains_key(kept) {
            let verdict = cutter.cut(kept).as_ref().map_or(Ok(false), &mut *fails)?;
            verdicts.insert(kept.to_vec(), verdict);
        }
        Ok(verdicts[kept])
    };

    // Small neighbourhoods of the suspect are cheap to try, and usually enough.
    let near = suspect.map(|handle| cutter.ancestors(handle)).unwrap_or_default();
    let sizes = (0..usize::BITS).map(|bit| 1 << bit).take_while(|size| size / 2 < near.len());
    let starts = sizes.map(|size| near.iter().copied().take(size).sorted().collect_vec());
    let mut kept = Vec::new();
    for start in starts.chain([(0..count).collect()]) {
        progress(Progress::new("removing nodes", 0, count));
        if still_fails(&start)? {
            kept = start;
            break;
        }
    }

    let mut chunk = kept.len().div_ceil(2);
    while chunk > 0 {
        let (before, mut end) = (kept.len(), kept.len());
        while end > 0 {
            progress(Progress::new("removing nodes", count - kept.len(), count));
            let start = end.saturating_sub(chunk);
            let rest = [&kept[..start], &kept[end..]].concat();
            if still_fails(&rest)? {
                kept = rest;
            }
            end = start;
        }
        // Removing one node may free another that was already tried.
        chunk = if chunk == 1 { usize::from(kept.len() < before) } else { chunk.div_ceil(2) };
    }
    Ok((!kept.is_empty()).then_some(kept))
}
