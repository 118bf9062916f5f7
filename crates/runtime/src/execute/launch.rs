//! Calls generated code on one thread or on all, and feeds it tiles.

use std::ffi::c_void;
use std::ops::Range;
use std::sync::OnceLock;

use pellucid_codegen::{Code, Fault};
use pellucid_ir::Func;
use pellucid_simd::{Job, Tile};
use pellucid_source::{Interrupt, Interrupted, LimitError};

use super::Machine;
use super::pool::Share;
use crate::Error;
use crate::schedule::{Launch, Tiles};

/// Multiply-adds below which waking another thread costs more than it saves.
const LEAST_SHARED_WORK: usize = 1 << 17;

/// About how many multiply-adds one expression of generated code costs, for one element.
const EXPRESSION_COST: usize = 2;

/// Columns in a tile, so that its strips stay in the first-level cache.
const WIDEST_TILE: usize = 1024;

/// A nest that has no microkernel, cut into tiles.
struct Grid {
    rows: usize,
    columns: usize,
    height: usize,
    width: usize,
    across: usize,
    work: usize,
}

impl Job for Grid {
    fn tasks(&self) -> usize {
        self.rows.div_ceil(self.height).saturating_mul(self.across)
    }

    fn scratch_bytes(&self) -> usize {
        0
    }

    fn work(&self) -> usize {
        self.work
    }

    unsafe fn run(&self, task: usize, _scratch: *mut u8) -> Tile {
        let (down, across) =
            if self.across == 1 { (task, 0) } else { (task / self.across, task % self.across) };
        let (row_start, col_start) = (down * self.height, across * self.width);
        let (row_end, col_end) =
            (self.rows.min(row_start + self.height), self.columns.min(col_start + self.width));
        Tile { row_start, row_end, col_start, col_end }
    }
}

/// One thread's source of tiles.
struct Feed<'a> {
    job: &'a dyn Job,
    /// The tasks of a thread that works alone.
    alone: Range<usize>,
    /// Otherwise those of all threads. It finishes its own share, then helps with the others'.
    shares: &'a [Share],
    thread: usize,
    scratch: *mut u8,
    tile: Tile,
    /// What may end the run between two tiles, and where it is noted that it did.
    interrupt: Option<(&'a Interrupt, &'a OnceLock<Interrupted>)>,
}

unsafe extern "C" fn next_tile(feed: *mut c_void) -> *const Tile {
    // SAFETY: generated code passes back the feed that `work` gave it.
    let feed = unsafe { &mut *feed.cast::<Feed<'_>>() };
    if let Some((interrupt, noted)) = feed.interrupt
        && let Err(why) = interrupt.check()
    {
        noted.get_or_init(|| why);
        return std::ptr::null();
    }
    let (others, own) = feed.shares.split_at(feed.thread);
    let Some(task) = feed.alone.next().or_else(|| own.iter().chain(others).find_map(Share::claim))
    else {
        return std::ptr::null();
    };
    // SAFETY: each task is claimed once, and `run_job` laid out the scratch. The job's operands
    // are live buffers of the sizes that the graph's types and checks guarantee.
    feed.tile = unsafe { feed.job.run(task, feed.scratch) };
    &raw const feed.tile
}

/// # Safety
/// `arguments` are those that `code` was compiled for. `scratch` is this thread's, with room for
/// the code's and, `split` bytes on, for the job's.
unsafe fn work(
    code: &Code,
    arguments: &[i64],
    scratch: *mut u8,
    split: usize,
    mut feed: Feed<'_>,
) -> Option<Fault> {
    // SAFETY: the caller's promise. A job may remember what it packed in its first line.
    unsafe {
        feed.scratch = scratch.add(split);
        feed.scratch.write_bytes(0, 64);
        let status = (code.entry)(arguments.as_ptr(), scratch, next_tile, (&raw mut feed).cast());
        (status != 0).then(|| scratch.cast::<Fault>().read())
    }
}

impl Machine<'_, '_> {
    pub(super) fn launch(&mut self, launch: &Launch) -> Result<(), Error> {
        let [rows, depth, columns] =
            [launch.rows, launch.depth, launch.columns].map(|size| self.space.frame[size] as usize);
        let nest = &launch.code.nest;
        if rows == 0 || columns == 0 && !nest.reduces_columns {
            return Ok(());
        }
        if let Tiles::Microkernel(microkernel) = &launch.tiles {
            return self.microkernel(launch, microkernel, columns);
        }
        let width = if nest.columns.is_some() { columns } else { columns.min(WIDEST_TILE) };
        let across = if width == columns { 1 } else { columns.div_ceil(width) };
        let cost = depth.saturating_mul(nest.exprs.len() * EXPRESSION_COST);
        let work = match launch.tiles {
            Tiles::Independent => rows.saturating_mul(columns).saturating_mul(cost),
            _ => 0,
        };
        let height = match work < LEAST_SHARED_WORK {
            true => rows,
            false => (LEAST_SHARED_WORK / 2).div_ceil(width.saturating_mul(cost)),
        };
        // Nothing interrupts a tile, and a broadcast can make one of any length from no memory.
        let elements = height.saturating_mul(width.max(1)).saturating_mul(depth);
        LimitError::check("run_memory", self.context.limits.run_memory, elements)?;
        self.run_job(launch, &Grid { rows, columns, height, width, across, work }, width)
    }

    /// No tile of `job` has more than `width` columns.
    pub(super) fn run_job(
        &mut self,
        launch: &Launch,
        job: &dyn Job,
        width: usize,
    ) -> Result<(), Error> {
        let (code, tasks, pool) = (&*launch.code, job.tasks(), self.context.pool);
        let threads = if tasks > 1 && job.work() >= LEAST_SHARED_WORK { pool.threads() } else { 1 };
        let split = code.scratch_bytes(width);
        let each = split.saturating_add(job.scratch_bytes() | 63).saturating_add(1);
        let scratch = self.space.scratch(each.saturating_mul(threads))? as usize;
        let space = &mut *self.space;
        space.arguments.clear();
        space.arguments.extend(
            launch.arguments.iter().map(|&[a, b]| space.frame[a].wrapping_add(space.frame[b])),
        );

        let (arguments, interrupted) = (&space.arguments[..], OnceLock::new());
        let interrupt = self.context.interrupt.map(|interrupt| (interrupt, &interrupted));
        let on_thread = |thread: usize, alone, shares| {
            let feed = Feed {
                job,
                alone,
                shares,
                thread,
                scratch: std::ptr::null_mut(),
                tile: Tile::default(),
                interrupt,
            };
            // SAFETY: the schedule made these arguments with the code; the scratch was just sized.
            unsafe { work(code, arguments, (scratch + thread * each) as *mut u8, split, feed) }
        };
        let fault = if threads == 1 {
            on_thread(0, 0..tasks, &[])
        } else {
            Share::divide(&mut space.shares, tasks);
            let (shares, fault) = (&space.shares[..], OnceLock::new());
            pool.run(&|thread| {
                if let Some(found) = on_thread(thread, 0..0, shares) {
                    fault.get_or_init(|| found);
                }
            });
            fault.into_inner()
        };
        interrupted.into_inner().map_or(Ok(()), Err)?;
        fault.map_or(Ok(()), |fault| Err(self.explain(launch, fault)))
    }

    fn explain(&self, launch: &Launch, Fault { expr, operands: [a, b] }: Fault) -> Error {
        match launch.faults.iter().find(|fault| fault.0 == expr) {
            Some(&(_, Func::WrapIndex, handle)) => self.error(
                handle,
                format!(
                    "expected an index from {} to {}, found {a}",
                    -i128::from(b),
                    i128::from(b) - 1
                ),
            ),
            other => self
                .error(other.and_then(|fault| fault.2), format!("integer division of {a} by zero")),
        }
    }
}
