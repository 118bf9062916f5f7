//! How views move axes about.

use itertools::Itertools;
use pellucid_tensor::Dim;

/// Adjacent axes of a reshape's operand, and the axes of its result that hold the same elements.
/// Axes of size 1 are in no block.
#[derive(Debug, Default, PartialEq)]
pub struct Block {
    pub from: Vec<usize>,
    pub to: Vec<usize>,
}

/// The smallest blocks of a reshape, if the expressions show them.
pub fn blocks(from: &[Dim], to: &[Dim]) -> Option<Vec<Block>> {
    let (mut sources, mut targets) = (long_axes(from), long_axes(to));
    let mut blocks = Vec::new();
    while let Some(first) = sources.next() {
        let mut block = Block { from: vec![first], to: Vec::new() };
        let (mut given, mut taken) = (from[first].clone(), Dim::ONE);
        while given != taken {
            let needs_more = taken != Dim::ONE && given.div_exact(&taken).is_none();
            if let Some(axis) = needs_more.then(|| sources.next()).flatten() {
                given = given * &from[axis];
                block.from.push(axis);
            } else {
                let axis = targets.next()?;
                taken = taken * &to[axis];
                block.to.push(axis);
            }
        }
        if given == Dim::Overflow {
            return None;
        }
        blocks.push(block);
    }
    targets.next().is_none().then_some(blocks)
}

fn long_axes(shape: &[Dim]) -> impl Iterator<Item = usize> {
    shape.iter().positions(|size| *size != Dim::ONE)
}

/// The items at these indices.
pub fn permuted<T: Clone>(items: &[T], permutation: &[usize]) -> Vec<T> {
    permutation.iter().map(|&index| items[index].clone()).collect()
}

pub fn inverse(permutation: &[usize]) -> Vec<usize> {
    (0..permutation.len()).sorted_by_key(|&index| permutation[index]).collect()
}

/// The shape with leading axes of size 1, up to this rank.
pub fn with_rank(shape: &[Dim], rank: usize) -> Vec<Dim> {
    [&vec![Dim::ONE; rank.saturating_sub(shape.len())], shape].concat()
}

/// The order in memory of a reshape's axes, given that of its operand's; `None` if it is a copy.
pub fn reshaped_order(order: &[usize], from: &[Dim], to: &[Dim]) -> Option<Vec<usize>> {
    let long = order.iter().copied().filter(|&axis| from[axis] != Dim::ONE).collect_vec();
    let mut placed = Vec::new();
    for block in blocks(from, to)? {
        placed.push((long.windows(block.from.len()).position(|run| run == block.from)?, block.to));
    }
    let mut moved = placed.into_iter().sorted().flat_map(|(_, axes)| axes);
    // Axes of size 1 may go anywhere, so they keep their places.
    (0..to.len()).map(|axis| if to[axis] == Dim::ONE { Some(axis) } else { moved.next() }).collect()
}

/// Whether the two orders put the elements in the same places.
pub fn same_order(shape: &[Dim], a: &[usize], b: &[usize]) -> bool {
    let long = |&&axis: &&usize| shape[axis] != Dim::ONE;
    a.len() == b.len() && a.iter().filter(long).eq(b.iter().filter(long))
}
