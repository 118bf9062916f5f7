//! A function of bytes, from a table.

use crate::job::{Split, product};
use crate::{Isa, Job, Tile};

/// The job of `out = table[x]`, for two matrices of one shape whose rows are dense.
#[derive(Debug)]
pub struct Lookup<'a> {
    row: Row,
    table: &'a [u8; 256],
    /// `x` and `out`, each with the distance from one row to the next.
    matrices: [(*mut u8, usize); 2],
    rows: Split,
    cols: usize,
}

/// Looks up this many bytes, which both pointers must have.
type Row = unsafe fn(&[u8; 256], *const u8, *mut u8, usize);

// SAFETY: tasks only read the input, and write disjoint tiles.
unsafe impl Sync for Lookup<'_> {}

impl<'a> Lookup<'a> {
    /// Plans the job for about `threads` threads.
    pub fn new(
        isa: Isa,
        table: &'a [u8; 256],
        matrices: [(*mut u8, usize); 2],
        [rows, cols]: [usize; 2],
        threads: usize,
    ) -> Lookup<'a> {
        let row: Row = match Isa::best(Some(isa)) {
            #[cfg(target_arch = "x86_64")]
            Isa::Avx512 | Isa::Amx if is_x86_feature_detected!("avx512vbmi") => by_permutes,
            // Shuffles of 16 entries are no faster than loads.
            _ => one_by_one,
        };
        Lookup { row, table, matrices, rows: Split::into_runs([rows, cols], threads), cols }
    }
}

unsafe fn one_by_one(table: &[u8; 256], x: *const u8, out: *mut u8, len: usize) {
    for at in 0..len {
        // SAFETY: `at` is below `len`.
        unsafe { *out.add(at) = table[usize::from(*x.add(at))] };
    }
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx512bw,avx512vbmi")]
unsafe fn by_permutes(table: &[u8; 256], x: *const u8, out: *mut u8, len: usize) {
    use std::arch::x86_64::*;

    // SAFETY: the quarters are the table's, and the mask keeps each access below `len`.
    unsafe {
        let quarter = |index: usize| _mm512_loadu_epi8(table.as_ptr().add(64 * index).cast());
        let (a, b, c, d) = (quarter(0), quarter(1), quarter(2), quarter(3));
        for at in (0..len).step_by(64) {
            let mask = u64::MAX >> (64 - (len - at).min(64));
            let bytes = _mm512_maskz_loadu_epi8(mask, x.add(at).cast());
            let low = _mm512_permutex2var_epi8(a, bytes, b);
            let high = _mm512_permutex2var_epi8(c, bytes, d);
            let entries = _mm512_mask_blend_epi8(_mm512_movepi8_mask(bytes), low, high);
            _mm512_mask_storeu_epi8(out.add(at).cast(), mask, entries);
        }
    }
}

// SAFETY: the tiles are the pieces of the rows, and a task writes only its own.
unsafe impl Job for Lookup<'_> {
    fn tasks(&self) -> usize {
        self.rows.count
    }

    fn scratch_bytes(&self) -> usize {
        0
    }

    fn work(&self) -> usize {
        product(&[self.rows.count, self.rows.longest(), self.cols, 4])
    }

    unsafe fn run(&self, task: usize, _scratch: *mut u8) -> Tile {
        let rows = self.rows.piece(task);
        let has_gaps = self.matrices.iter().any(|&(_, pitch)| pitch != self.cols);
        let together = if has_gaps { 1 } else { rows.len().max(1) };
        for row in rows.clone().step_by(together) {
            let [x, out] = self.matrices.map(|(start, pitch)| start.wrapping_add(row * pitch));
            // SAFETY: the caller vouches for these rows, and `new` for the instructions.
            unsafe { (self.row)(self.table, x, out, together * self.cols) };
        }
        Tile::new(0, rows, 0..self.cols)
    }
}
