use std::collections::BTreeSet;

use pellucid_inspect::merge_handles;
use proptest::collection::vec;
use proptest::prelude::*;

fn merged(entries: &[(&[u32], char)]) -> Vec<(Vec<u32>, char)> {
    merge_handles(entries.iter().copied()).into_iter().map(|m| (m.handles, m.output)).collect()
}

#[test]
fn overlapping_sets_merge_and_keep_the_last_output() {
    let chain = merged(&[(&[1, 2], 'A'), (&[2, 3], 'B'), (&[4], 'C')]);
    assert_eq!(chain, [(vec![1, 2, 3], 'B'), (vec![4], 'C')]);
    assert_eq!(merged(&[(&[1, 2, 3], 'A'), (&[2], 'B')]), [(vec![1, 2, 3], 'B')]);
    let bridged = merged(&[(&[1, 2], 'A'), (&[3, 4], 'B'), (&[2, 3], 'C')]);
    assert_eq!(bridged, [(vec![1, 2, 3, 4], 'C')]);
    assert_eq!(merged(&[(&[1, 5], 'A'), (&[3], 'B')]), [(vec![1, 5], 'A'), (vec![3], 'B')]);
}

proptest! {
    #[test]
    fn merging_agrees_with_absorbing_one_entry_at_a_time(sets in vec(vec(0u32..30, 0..4), 0..14)) {
        let mut expected: Vec<(BTreeSet<u32>, usize)> = Vec::new();
        for (index, set) in sets.iter().enumerate() {
            let own: BTreeSet<u32> = set.iter().copied().collect();
            let absorbed = expected.extract_if(.., |(earlier, _)| !earlier.is_disjoint(&own));
            let all = absorbed.flat_map(|(earlier, _)| earlier).chain(own.clone()).collect();
            expected.push((all, index));
        }
        let found = merge_handles(sets.iter().zip(0..)).into_iter().map(|m| (m.handles, m.output));
        let expected = expected.into_iter().map(|(set, last)| (Vec::from_iter(set), last));
        prop_assert_eq!(Vec::from_iter(found), Vec::from_iter(expected));
    }
}
