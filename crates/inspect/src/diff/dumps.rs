//! Comparing two dumps, without the model.

use std::collections::{HashMap, HashSet};

use itertools::Itertools;
use pellucid_etdump::{Manifest, Run, StoredTensor};
use pellucid_tensor::Tensor;
use petgraph::graphmap::DiGraphMap;
use petgraph::visit::{Dfs, DfsPostOrder, Reversed, Walker};

use super::others::nothing_in_common;
use super::{Comparison, DiffOptions, Output, Row, executorch};
use crate::inspector::describe;
use crate::text::counted;
use crate::tolerance::{is_half_of, is_quantizer};
use crate::values::{Labelled, labelled};
use crate::{Gap, InspectError, Inspector, merge_handles};

/// Behind a quantizer that rounded the other way, values differ by about a step of it, so only a
/// relative error above this is a finding.
const QUANTIZATION_NOISE: f64 = 0.25;

/// The relative error that steps make in the floats of the first operator that quantizes inside.
const FIRST_STEPS: f64 = 0.03;

/// Compares the values that two dumps both hold, with `reference` as the one to be trusted. Of
/// each dump, the last run that has tensors counts.
pub fn diff_dumps(
    reference: &Inspector,
    actual: &Inspector,
    options: &DiffOptions,
) -> Result<Comparison, InspectError> {
    let ((_, their_run), (number, run)) =
        (reference.last_with_tensors()?, actual.last_with_tensors()?);
    executorch::check_pairable(their_run, run)?;
    let manifest = run.model().cloned().unwrap_or_default();
    let [ours, theirs] = [run, their_run].map(|run| {
        // With a record, a tensor that is no value has only its instruction's number.
        let is_named = |stored: &StoredTensor| run.exported.is_none() || stored.value.is_some();
        let held = labelled(run).into_iter().filter(|found| !found.stored.is_left_out());
        held.filter(|found| is_named(found.stored)).collect_vec()
    });
    let by_label: HashMap<_, _> = theirs.iter().map(|found| (&found.label, found.stored)).collect();
    let shared = ours.iter().filter_map(|ours| Some((ours, *by_label.get(&ours.label)?)));
    let maker = |found: &Labelled<'_>| manifest.value(found.stored.value?)?.handle;
    let shared = in_model_order(shared.collect(), &manifest);
    if shared.is_empty() {
        let [ours, theirs] = [&ours, &theirs].map(|all| all.iter().map(|found| &found.label));
        return Err(nothing_in_common(ours, theirs));
    }

    let compared: HashSet<u32> = shared.iter().filter_map(|(ours, _)| maker(ours)).collect();
    let groups = groups([their_run, run], &compared);
    let graph = dependencies(&manifest);
    let mut rounded = Dfs::empty(Reversed(&graph));
    let (mut rows, mut outputs) = (Vec::new(), Vec::new());
    for (ours, theirs) in shared {
        let (mut expected, mut found) =
            (reference.dump().read(theirs)?, actual.dump().read(ours.stored)?);
        let [their_maker, our_maker] = [(their_run, theirs), (run, ours.stored)]
            .map(|(run, stored)| executorch::maker(run, stored));
        if let Some(event) = their_maker.filter(|_| their_run.exported.is_some()) {
            expected = executorch::nearest(reference, event, theirs, &found)?.1;
        }
        if let Some(event) = our_maker.filter(|_| run.exported.is_some()) {
            found = executorch::nearest(actual, event, ours.stored, &expected)?.1;
        }
        let precision = if is_half_of(expected.dtype(), found.dtype()) {
            expected.dtype()
        } else {
            found.dtype()
        };
        let widened =
            |tensor: &Tensor, other: &Tensor| match is_half_of(tensor.dtype(), other.dtype()) {
                true => tensor.cast(other.dtype()),
                false => tensor.clone(),
            };
        let (expected, found) = (widened(&expected, &found), widened(&found, &expected));
        let (expected, found) = (expected.view(), found.view());
        let handles =
            maker(ours).map(|handle| groups.get(&handle).cloned().unwrap_or(vec![handle]));
        let handles = handles.unwrap_or_default();
        let mut row = Row::new(ours.label.clone(), handles, &manifest, ours.stored.value);
        row.iteration = ours.iteration.to_vec();
        match our_maker.or(their_maker) {
            Some(event) if run.model().is_none() => row.ops = describe(event, run).ops,
            Some(event) => {
                (row.instruction, row.other_ops) = (event.instruction, vec![event.name.clone()])
            }
            None => {}
        }
        let gap = Gap::with_metrics(expected, found, &options.metrics);
        let beyond = !options.tolerance.accumulated(precision).covers(&gap, [expected, found]);
        (row.other, row.diverges) = (Some(ours.label.clone()), beyond);
        if let Some(handle) = maker(ours).filter(|_| row.diverges && options.tolerance.is_default())
        {
            let quantizes = row.ops.last().is_some_and(|op| is_quantizer(op));
            let is_steps = match found.dtype().is_float() {
                true => gap.relative() <= FIRST_STEPS,
                false => gap.max_abs <= 1.0,
            };
            if quantizes && is_steps {
                rounded.move_to(handle);
                while rounded.next(Reversed(&graph)).is_some() {}
                row.diverges = false;
            } else if rounded.discovered.contains(&handle) {
                row.diverges = gap.relative() > QUANTIZATION_NOISE;
            }
        }
        let is_this = |output: &StoredTensor| {
            output.name == ours.label || output.value.is_some() && output.value == ours.stored.value
        };
        outputs.extend(run.outputs.iter().positions(is_this).map(|position| Output {
            value: run.outputs[position].name.clone(),
            accumulated: gap.clone(),
            diverges: row.diverges,
            quantized: beyond && !row.diverges,
            position,
            precision,
        }));
        rows.push(Row { accumulated: Some(gap), ..row });
    }
    let overflows = [("first", reference), ("second", actual)].into_iter();
    let notes = overflows.filter_map(|(which, inspector)| {
        let count = counted(inspector.dump().overflow()?.tensors, "tensor");
        Some(format!("Not compared: {count} that the {which} dump had no room for."))
    });
    let block = actual.block(number, &[number], true)?;
    let mut comparison = Comparison::new(rows, outputs, block, "the first dump");
    comparison.notes = notes.collect();
    comparison.conclude();
    Ok(comparison)
}

/// Sorts values by their nodes, since those that are recomputed may come late in a run. The nodes
/// of subgraphs follow all others, so such values stay after the one before them.
fn in_model_order<'a, T>(
    values: Vec<(&'a Labelled<'a>, T)>,
    manifest: &Manifest,
) -> Vec<(&'a Labelled<'a>, T)> {
    let ranks: HashMap<u32, usize> = dependency_order(manifest).into_iter().zip(0..).collect();
    let maker = |id| ranks.get(&manifest.value(id)?.handle?);
    let last_outer = manifest.outputs.iter().filter_map(|port| maker(port.value)).max();
    let mut place = None;
    let placed = values.into_iter().map(|value| {
        let rank = value.0.stored.value.and_then(maker);
        place = if rank <= last_outer { rank } else { place };
        (place, value)
    });
    placed.sorted_by_key(|(place, _)| *place).map(|(_, value)| value).collect()
}

/// An edge from each node to each that it reads.
fn dependencies(manifest: &Manifest) -> DiGraphMap<u32, ()> {
    let mut graph = DiGraphMap::new();
    for node in &manifest.nodes {
        let makers = node.inputs.iter().filter_map(|&id| manifest.value(id)?.handle);
        graph.add_node(node.handle);
        graph.extend(makers.map(|maker| (node.handle, maker)));
    }
    graph
}

/// The order of the file, unless that has a node before one that it reads.
fn dependency_order(manifest: &Manifest) -> Vec<u32> {
    let graph = dependencies(manifest);
    let (mut walk, mut order) = (DfsPostOrder::empty(&graph), Vec::new());
    for node in &manifest.nodes {
        walk.move_to(node.handle);
        order.extend((&mut walk).iter(&graph));
    }
    order
}

/// Merges the kernels that overlap between the two sides. Gives, for each node that is compared,
/// the nodes before it in its group that have no comparison of their own, and then itself.
fn groups(runs: [&Run; 2], compared: &HashSet<u32>) -> HashMap<u32, Vec<u32>> {
    let kernels = runs.into_iter().flat_map(|run| &run.manifest).flat_map(|plan| &plan.kernels);
    let instructions = runs.into_iter().flat_map(|run| &run.events).map(|event| &event.handles);
    let all =
        kernels.map(|kernel| &kernel.handles).chain(instructions.filter(|all| !all.is_empty()));
    let mut groups = HashMap::new();
    for merged in merge_handles(all.map(|handles| (handles, ()))) {
        let mut unchecked = Vec::new();
        for handle in merged.handles {
            unchecked.push(handle);
            if compared.contains(&handle) {
                groups.insert(handle, std::mem::take(&mut unchecked));
            }
        }
    }
    groups
}
