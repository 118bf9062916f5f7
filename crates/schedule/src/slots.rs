//! The memory plan: buffers whose lives do not overlap share a slot.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};

use crate::data::Buffer;

/// The first and the last time at which a buffer is used, and about how large it is.
#[derive(Clone, Copy)]
pub struct Life {
    pub first: usize,
    pub last: usize,
    pub bytes: u64,
}

/// Gives each buffer the smallest free slot that is large enough, or else the largest, which then
/// grows. `lives` are in order of their beginnings. Returns the number of slots.
pub fn assign(buffers: &mut [Buffer], lives: &[Life]) -> usize {
    let mut sizes: Vec<u64> = Vec::new();
    let mut free = BTreeSet::new();
    let mut taken = BinaryHeap::new();
    for (buffer, life) in buffers.iter_mut().zip(lives) {
        while let Some(&Reverse((last, slot))) = taken.peek()
            && last < life.first
        {
            taken.pop();
            free.insert((sizes[slot], slot));
        }
        // A small buffer that lives long must not keep a large slot from those that need one.
        let fitting =
            free.range((life.bytes, 0)..(life.bytes.saturating_mul(16), usize::MAX)).next();
        let reused = fitting.or(free.range(..(life.bytes, 0)).next_back()).copied();
        buffer.slot = match reused.filter(|_| !buffer.escapes) {
            Some((size, slot)) => {
                free.remove(&(size, slot));
                slot
            }
            None => {
                sizes.push(0);
                sizes.len() - 1
            }
        };
        sizes[buffer.slot] = sizes[buffer.slot].max(life.bytes);
        if !buffer.escapes {
            taken.push(Reverse((life.last, buffer.slot)));
        }
    }
    sizes.len()
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;
    use proptest::prelude::*;

    use super::*;

    /// Each buffer is its first and last time, its bytes and whether it escapes.
    fn slots(buffers: &[(usize, usize, u64, bool)]) -> Vec<usize> {
        let (mut buffers, lives): (Vec<_>, Vec<_>) = buffers
            .iter()
            .map(|&(first, last, bytes, escapes)| {
                (Buffer { pointer: 0, slot: 0, escapes }, Life { first, last, bytes })
            })
            .unzip();
        let count = assign(&mut buffers, &lives);
        assert!(buffers.iter().all(|buffer| buffer.slot < count));
        buffers.iter().map(|buffer| buffer.slot).collect()
    }

    #[test]
    fn a_chain_takes_turns_in_two_slots() {
        let chain = (0..6).map(|time| (time, time + 1, 100, false)).collect_vec();
        assert_eq!(slots(&chain), [0, 1, 0, 1, 0, 1]);
    }

    #[test]
    fn a_small_buffer_leaves_a_large_slot_to_a_large_one() {
        let buffers = [(0, 0, 1000, false), (1, 9, 4, false), (2, 3, 900, false)];
        assert_eq!(slots(&buffers), [0, 1, 0]);
    }

    proptest! {
        #[test]
        fn only_buffers_that_never_meet_share_a_slot(
            drawn in prop::collection::vec((0..20usize, 0..6usize, 0..999u64, any::<bool>()), 0..40)
        ) {
            let lives = drawn.into_iter().map(|(first, span, bytes, escapes)| {
                (first, first + span, bytes, escapes)
            });
            let buffers = lives.sorted().collect_vec();
            let slots = slots(&buffers);
            for (later, buffer) in buffers.iter().enumerate() {
                for earlier in (0..later).filter(|&earlier| slots[earlier] == slots[later]) {
                    let (_, last, _, escapes) = buffers[earlier];
                    prop_assert!(last < buffer.0 && !escapes && !buffer.3);
                }
            }
        }
    }
}
