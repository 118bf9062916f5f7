//! The memory plan: buffers whose lives do not overlap share a slot.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};

use super::Buffer;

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
