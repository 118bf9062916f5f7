//! Jobs, and how their outputs are cut into tiles.

use std::ops::Range;

/// One run of a heavy operation, as tasks that may run in any order on any threads.
///
/// The output is seen as a matrix whose columns are its last axis and whose rows are all the
/// others. The tasks' tiles are disjoint and cover it. No bit of it depends on the number of
/// threads that the job was made for.
///
/// # Safety
///
/// Generated code works on each tile unchecked. So a task writes all of its tile and nothing else
/// but its scratch, and the tiles lie within the output and are disjoint.
pub unsafe trait Job: Sync {
    /// The number of tasks: zero if the output is empty.
    fn tasks(&self) -> usize;

    /// The scratch memory that each thread needs.
    fn scratch_bytes(&self) -> usize;

    /// About how many multiply-adds the whole job takes.
    fn work(&self) -> usize;

    /// Finishes one tile of the output, and tells which.
    ///
    /// # Safety
    ///
    /// `task` is below [`Job::tasks`]. Every element that the job's operands describe is valid,
    /// aligned or not; the output overlaps no input, and nothing else uses this task's tile.
    /// `scratch` is this thread's alone, has [`Job::scratch_bytes`] bytes and is aligned to 64.
    /// Its first 64 bytes were zeroed before the thread's first task of this job, and only the
    /// job has written to it since.
    unsafe fn run(&self, task: usize, scratch: *mut u8) -> Tile;
}

/// A rectangle of a job's output. The ends are exclusive.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tile {
    pub row_start: usize,
    pub row_end: usize,
    pub col_start: usize,
    pub col_end: usize,
}

impl Tile {
    /// The tile of `rows`, counted from `first_row`, and `cols`.
    pub(crate) fn new(first_row: usize, rows: Range<usize>, cols: Range<usize>) -> Tile {
        let (row_start, row_end) = (first_row + rows.start, first_row + rows.end);
        Tile { row_start, row_end, col_start: cols.start, col_end: cols.end }
    }
}

/// The product of `factors`, or `usize::MAX` if that is less.
#[inline]
pub(crate) fn product(factors: &[usize]) -> usize {
    factors.iter().fold(1, |product, &factor| product.saturating_mul(factor))
}

/// The quotient and remainder. Tiny jobs have one task, and would notice a division.
#[inline]
fn split_index(index: usize, len: usize) -> (usize, usize) {
    if index < len { (0, index) } else { (index / len, index % len) }
}

/// `0..len`, cut into `count` pieces that are as even as whole units allow.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Split {
    len: usize,
    unit: usize,
    /// The units in a piece. The first `longer` pieces have one more.
    units: usize,
    longer: usize,
    pub count: usize,
}

impl Split {
    /// Cuts into `count` pieces, or as many as there are units.
    #[inline]
    pub fn into_pieces(len: usize, unit: usize, count: usize) -> Split {
        if count <= 1 {
            return Split { len, unit: len, units: 1, longer: 0, count: len.min(1) };
        }
        let total = len.div_ceil(unit);
        let count = count.min(total);
        Split { len, unit, units: total / count.max(1), longer: total % count.max(1), count }
    }

    /// Cuts into the fewest pieces of at most `most` elements, or of one unit if that is more.
    #[inline]
    pub fn at_most(len: usize, unit: usize, most: usize) -> Split {
        let count = if len <= most { 1 } else { len.div_ceil(unit).div_ceil((most / unit).max(1)) };
        Split::into_pieces(len, unit, count)
    }

    /// Cuts the rows of a dense matrix for an elementwise job.
    pub fn into_runs([rows, cols]: [usize; 2], threads: usize) -> Split {
        let rows = if cols == 0 { 0 } else { rows };
        Split::at_most(rows, 1, (32 << 10) / cols.max(1)).shared(1, 1, threads)
    }

    /// Cuts finer if need be, so that `others` times the count shares well among `threads`.
    #[inline]
    pub fn shared(self, unit: usize, others: usize, threads: usize) -> Split {
        let tasks = self.count.saturating_mul(others);
        if threads <= 1 || tasks == 0 || tasks / 8 >= threads {
            return self;
        }
        // Even the right number of pieces may be of unequal lengths, in a coarser unit.
        let multiple = if tasks.is_multiple_of(threads) { 1 } else { threads };
        Split::into_pieces(self.len, unit, self.count.next_multiple_of(multiple))
    }

    #[inline]
    pub fn piece(&self, index: usize) -> Range<usize> {
        let start = |index: usize| (index * self.units + index.min(self.longer)) * self.unit;
        start(index)..start(index + 1).min(self.len)
    }

    #[inline]
    pub fn pieces(self) -> impl Iterator<Item = Range<usize>> {
        (0..self.count).map(move |index| self.piece(index))
    }

    /// The length of the longest piece.
    pub fn longest(&self) -> usize {
        self.piece(0).len()
    }
}

/// The tiles of a stack of matrices.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Grid {
    pub items: usize,
    pub rows: Split,
    pub cols: Split,
}

impl Grid {
    /// Tiles for `items` products of `m` by `n`, small enough to stay in the second-level cache.
    #[inline(always)]
    pub fn for_product(items: usize, [m, n]: [usize; 2], panel: usize, threads: usize) -> Grid {
        Grid::with_heights(items, [m, n], panel, threads, [12, 144])
    }

    /// The same, with tiles whose height is a multiple of `row_unit`, and at most `most_rows`.
    #[inline(always)]
    pub fn with_heights(
        items: usize,
        [m, n]: [usize; 2],
        panel: usize,
        threads: usize,
        [row_unit, most_rows]: [usize; 2],
    ) -> Grid {
        let mut rows = Split::at_most(m, row_unit, most_rows);
        let mut cols = Split::at_most(n, 4 * panel, if m <= 16 { 2048 } else { 256 });
        // Threads that share rows read each weight once; those that share columns, each input.
        if n >= m {
            let unit = if m <= 2 { 4 * panel } else { panel };
            cols = cols.shared(unit, items.saturating_mul(rows.count), threads);
        }
        rows = rows.shared(row_unit, items.saturating_mul(cols.count), threads);
        Grid { items, rows, cols }
    }

    #[inline]
    pub fn tasks(&self) -> usize {
        product(&[self.items, self.rows.count, self.cols.count])
    }

    /// The item, rows and columns of a task.
    #[inline]
    pub fn task(&self, task: usize) -> (usize, Range<usize>, Range<usize>) {
        let (rest, col) = split_index(task, self.cols.count);
        let (item, row) = split_index(rest, self.rows.count);
        (item, self.rows.piece(row), self.cols.piece(col))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn threads_get_columns_that_differ_by_one_panel_at_most() {
        const PANEL: usize = 32;
        for threads in 2..=4 {
            for n in (128..=2048).step_by(PANEL) {
                let cols = Grid::for_product(1, [128, n], PANEL, threads).cols;
                let shortest = cols.piece(cols.count - 1).len();
                assert!(cols.longest() - shortest <= PANEL, "{n} columns on {threads}: {cols:?}");
            }
        }
    }
}
