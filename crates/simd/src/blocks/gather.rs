//! Reads columns of packed blocks, for an embedding that shares them with a product.

use super::PackedBlocks;
use crate::job::product;
use crate::{Job, Tile};

/// Weights are read this many at a time, since the output need not be aligned.
const CHUNK: usize = 256;

/// About how many multiply-adds it costs to read one weight.
const WEIGHT_COST: usize = 32;

/// The job whose row `i` of `out` is column `columns[i]` of a matrix, or zeros if it has no such.
#[derive(Debug)]
pub struct BlockGather<'a> {
    matrix: &'a PackedBlocks,
    columns: *const i64,
    count: usize,
    out: *mut f32,
}

// SAFETY: tasks only read the inputs, and write disjoint rows.
unsafe impl Sync for BlockGather<'_> {}

impl<'a> BlockGather<'a> {
    /// There are `count` columns, and `out` is `[count, k]` and dense.
    pub fn new(matrix: &'a PackedBlocks, columns: *const i64, count: usize, out: *mut f32) -> Self {
        BlockGather { matrix, columns, count, out }
    }
}

// SAFETY: each task writes its own row, and uses no scratch.
unsafe impl Job for BlockGather<'_> {
    fn tasks(&self) -> usize {
        if self.matrix.shape.k == 0 { 0 } else { self.count }
    }

    fn scratch_bytes(&self) -> usize {
        0
    }

    fn work(&self) -> usize {
        product(&[self.count, self.matrix.shape.k, WEIGHT_COST])
    }

    unsafe fn run(&self, task: usize, _scratch: *mut u8) -> Tile {
        let (shape, mut chunk) = (self.matrix.shape, [0.0; CHUNK]);
        // SAFETY: the task is one of the columns.
        let col = unsafe { self.columns.add(task).read_unaligned() } as usize;
        for start in (0..shape.k).step_by(CHUNK) {
            let weights = &mut chunk[..CHUNK.min(shape.k - start)];
            if col < shape.n {
                self.matrix.column(col, start, weights);
            }
            // SAFETY: this is a part of the task's row.
            unsafe {
                let to = self.out.add(task * shape.k + start);
                to.cast::<u8>().copy_from(weights.as_ptr().cast(), size_of_val(weights));
            }
        }
        Tile::new(0, task..task + 1, 0..shape.k)
    }
}
