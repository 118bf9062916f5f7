//! The tensors of one run, under the names by which files hold them.

use std::collections::{HashMap, HashSet};

use pellucid_etdump::{Run, StoredTensor};

/// A value's name, with `@N` for its trip in each loop around it.
pub fn label(name: &str, iteration: &[usize]) -> String {
    iteration.iter().fold(name.to_owned(), |label, trip| format!("{label}@{trip}"))
}

pub struct Labelled<'a> {
    /// Unique in the run.
    pub label: String,
    pub iteration: &'a [usize],
    pub stored: &'a StoredTensor,
}

/// Each tensor of a run once, in the order of the run. Of two values with one name, as sibling
/// subgraphs may have, the later gets `#ID` added.
pub fn labelled(run: &Run) -> Vec<Labelled<'_>> {
    let inner = run.events.iter().flat_map(|e| e.tensors.iter().map(|t| (&e.iteration[..], t)));
    let outputs = run.outputs.iter().map(|stored| (&[][..], stored));
    let (mut owners, mut seen) = (HashMap::new(), HashSet::new());
    let label = |(iteration, stored): (_, &'_ StoredTensor)| {
        let name = match (*owners.entry(stored.name.clone()).or_insert(stored.value), stored.value)
        {
            (Some(owner), Some(id)) if owner != id => format!("{}#{id}", stored.name),
            _ => stored.name.clone(),
        };
        Some(label(&name, iteration)).filter(|label| seen.insert(label.clone()))
    };
    let all: Vec<_> = inner.chain(outputs).collect();
    let labels = all.iter().copied().map(label);
    (labels.zip(&all))
        .filter_map(|(label, &(iteration, stored))| {
            Some(Labelled { label: label?, iteration, stored })
        })
        .collect()
}
