//! Debug handles: merging the sets that overlap.

use std::collections::{BTreeMap, HashMap};

use petgraph::unionfind::UnionFind;

/// Entries whose handles overlap, as one.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Merged<T> {
    /// The handles of all of them, in ascending order.
    pub handles: Vec<u32>,
    /// The output of the one that ran last.
    pub output: T,
}

/// Merges entries that share a handle, transitively. Entries are given in the order in which they
/// ran, and come back in the order in which their last ones ran.
pub fn merge_handles<H: AsRef<[u32]>, T>(
    entries: impl IntoIterator<Item = (H, T)>,
) -> Vec<Merged<T>> {
    let entries: Vec<(H, T)> = entries.into_iter().collect();
    let mut sets = UnionFind::new(entries.len());
    let mut first_with = HashMap::new();
    for (index, (handles, _)) in entries.iter().enumerate() {
        for &handle in handles.as_ref() {
            sets.union(*first_with.entry(handle).or_insert(index), index);
        }
    }
    let mut groups = BTreeMap::new();
    for (index, (handles, output)) in entries.into_iter().enumerate().rev() {
        let last = (index, Merged { handles: Vec::new(), output });
        groups.entry(sets.find_mut(index)).or_insert(last).1.handles.extend(handles.as_ref());
    }
    let in_order: BTreeMap<usize, Merged<T>> = groups.into_values().collect();
    let tidied = |mut merged: Merged<T>| {
        merged.handles.sort_unstable();
        merged.handles.dedup();
        merged
    };
    in_order.into_values().map(tidied).collect()
}

/// The operator of each handle that the manifest knows.
pub(crate) fn operators(manifest: &pellucid_etdump::Manifest, handles: &[u32]) -> Vec<String> {
    handles.iter().filter_map(|&handle| Some(manifest.node(handle)?.op.clone())).collect()
}
