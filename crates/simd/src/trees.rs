//! The way down decision trees whose one test is whether a key exceeds a threshold.

use crate::job::{Grid, Split, product};
use crate::vector::opaque;
use crate::{Job, Tile};

/// The trees that a sample goes down together, so that their loads overlap.
const TOGETHER: usize = 8;

/// Most trees are at least this deep, or none is; so only from here on is an early end looked for.
const USUAL_DEPTH: usize = 8;

/// An integer that tests compare.
pub trait Key: Copy + Ord + Sync + sealed::Sealed {
    const GREATEST: Self;
}

impl Key for i32 {
    const GREATEST: Self = Self::MAX;
}

impl Key for i64 {
    const GREATEST: Self = Self::MAX;
}

/// Unchecked reads rely on [`Key::GREATEST`].
mod sealed {
    pub trait Sealed {}
    impl Sealed for i32 {}
    impl Sealed for i64 {}
}

/// One place in a tree. A leaf is its own `next`, with a threshold that no key exceeds.
#[derive(Clone, Copy, Debug)]
pub struct Fork<K> {
    pub column: u32,
    /// Where the way goes on, or one further if the key is above the threshold.
    pub next: u32,
    pub threshold: K,
}

/// Trees from which no way leads out.
#[derive(Debug)]
pub struct Forest<K> {
    forks: Vec<Fork<K>>,
    /// Padded with the first to a whole number of groups.
    roots: Vec<[u32; TOGETHER]>,
    trees: usize,
    depth: usize,
    /// The columns that its tests read.
    width: usize,
}

impl<K: Key> Forest<K> {
    /// `None` if a root or a link leaves the forks.
    pub fn new(forks: Vec<Fork<K>>, roots: &[u32], depth: usize) -> Option<Self> {
        let furthest =
            |fork: &Fork<K>| fork.next as usize + usize::from(fork.threshold < K::GREATEST);
        let mut reached = forks.iter().map(furthest).chain(roots.iter().map(|&at| at as usize));
        reached.all(|at| at < forks.len()).then_some(())?;
        let width = forks.iter().map(|fork| fork.column as usize + 1).max().unwrap_or(0);
        let group = |some: &[u32]| std::array::from_fn(|tree| *some.get(tree).unwrap_or(&some[0]));
        let (trees, roots) = (roots.len(), roots.chunks(TOGETHER).map(group).collect());
        Some(Self { forks, roots, trees, depth, width })
    }
}

/// The job that finds where each sample ends in each tree.
#[derive(Debug)]
pub struct Descent<'a, K> {
    forest: &'a Forest<K>,
    keys: *const K,
    width: usize,
    out: *mut u32,
    grid: Grid,
}

// SAFETY: tasks only read the inputs, and write disjoint tiles.
unsafe impl<K: Sync> Sync for Descent<'_, K> {}

impl<'a, K: Key> Descent<'a, K> {
    /// `keys` are `[samples, width]` and `out` is `[samples, trees]`, both dense. `None` if the
    /// trees read more columns.
    pub fn new(
        forest: &'a Forest<K>,
        keys: *const K,
        [samples, width]: [usize; 2],
        out: *mut u32,
        threads: usize,
    ) -> Option<Self> {
        let rows = Split::at_most(samples, 1, 64).shared(1, 1, threads);
        let grid = Grid { items: 1, rows, cols: Split::at_most(forest.trees, TOGETHER, 256) };
        (forest.width <= width).then_some(Self { forest, keys, width, out, grid })
    }

    /// # Safety
    ///
    /// `keys` is a sample, and `places` are among the forks.
    #[inline(always)]
    unsafe fn step(&self, keys: *const K, mut places: [usize; TOGETHER]) -> [usize; TOGETHER] {
        for place in &mut places {
            // SAFETY: the forest has checked its links, and the job its columns.
            unsafe {
                let fork = self.forest.forks.get_unchecked(*place);
                let above = fork.threshold < keys.add(fork.column as usize).read_unaligned();
                *place = opaque((fork.next as usize).wrapping_add(above.into()));
            }
        }
        places
    }
}

// SAFETY: each task has its own tile of the grid, and writes just that.
unsafe impl<K: Key> Job for Descent<'_, K> {
    fn tasks(&self) -> usize {
        self.grid.tasks()
    }

    fn scratch_bytes(&self) -> usize {
        0
    }

    fn work(&self) -> usize {
        let Grid { rows, .. } = self.grid;
        product(&[rows.count, rows.longest(), self.forest.trees, self.forest.depth, 16])
    }

    unsafe fn run(&self, task: usize, _scratch: *mut u8) -> Tile {
        let ((_, rows, cols), &Forest { trees, depth, .. }) = (self.grid.task(task), self.forest);
        for first in cols.clone().step_by(TOGETHER) {
            let roots = self.forest.roots[first / TOGETHER].map(|root| root as usize);
            for row in rows.clone() {
                // SAFETY: this is a sample, and these are its results for some of the trees.
                unsafe {
                    let (keys, mut places) = (self.keys.add(row * self.width), roots);
                    for _ in 0..depth.min(USUAL_DEPTH) {
                        places = self.step(keys, places);
                    }
                    for _ in USUAL_DEPTH..depth {
                        let (before, after) = (places, self.step(keys, places));
                        places = after;
                        if (0..TOGETHER).all(|tree| before[tree] == after[tree]) {
                            break;
                        }
                    }
                    for tree in (0..TOGETHER).filter(|tree| first + tree < cols.end) {
                        self.out
                            .add(row * trees + first + tree)
                            .write_unaligned(places[tree] as u32);
                    }
                }
            }
        }
        Tile::new(0, rows, cols)
    }
}
