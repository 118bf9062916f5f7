//! Feeds the tiles of a job to generated code, on one thread or on all.

use std::ffi::c_void;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::OnceLock;

use pellucid_codegen::{Code, Fault};
use pellucid_simd::{Job, Tile};
use pellucid_source::Interrupt;
use pellucid_tensor::FlushSubnormals;

use super::block::ALIGNMENT;
use super::pool::{Panic, Pool, Share};
use super::workspace::Memory;
use crate::error::Error;

/// Multiply-adds below which waking another thread costs more than it saves.
pub const LEAST_SHARED_WORK: usize = 1 << 17;

/// Why a job was not finished.
pub enum Stop {
    /// Generated code met an index out of range or a division by zero.
    Fault(Fault),
    Error(Box<Error>),
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Error(Box::new(error))
    }
}

impl From<Panic> for Stop {
    fn from(panic: Panic) -> Self {
        let formatted = panic.downcast_ref::<String>().map(String::as_str);
        let message = formatted.or(panic.downcast_ref().copied()).unwrap_or("a panic");
        Error::internal(format!("a kernel panicked: {message}")).into()
    }
}

/// Generated code, as it is called on each tile.
#[derive(Clone, Copy)]
pub struct Epilogue<'a> {
    pub code: &'a Code,
    pub arguments: &'a [i64],
    /// The most columns of a tile.
    pub width: usize,
}

/// What works on the jobs of one run.
pub struct Workers<'a> {
    pub pool: &'a Pool,
    pub interrupt: Option<&'a Interrupt>,
    pub memory: &'a mut Memory,
    pub shares: &'a mut [Share],
    /// Whether a job's tasks take subnormal numbers for zero.
    pub flushes: bool,
}

impl Workers<'_> {
    /// # Safety
    /// All that the job's operands describe is valid. The epilogue's arguments are those that its
    /// code was scheduled with, and it was scheduled for the job's output.
    pub unsafe fn run(
        &mut self,
        job: &dyn Job,
        epilogue: Option<Epilogue<'_>>,
    ) -> Result<(), Stop> {
        let tasks = job.tasks();
        let shared = tasks > 1 && job.work() >= LEAST_SHARED_WORK;
        let threads = if shared { self.pool.threads() } else { 1 };
        // Each thread's scratch is the code's and then the job's, which is at least a cache line.
        let for_code = epilogue.map_or(0, |epilogue| epilogue.code.scratch_bytes(epilogue.width));
        let for_job = job.scratch_bytes().max(1).checked_next_multiple_of(ALIGNMENT);
        let each = for_code.saturating_add(for_job.unwrap_or(usize::MAX));
        let scratch = self.memory.scratch(each.saturating_mul(threads))?.expose_provenance();

        let (interrupt, flushes) = (self.interrupt, self.flushes);
        let work = |thread: usize, tasks: Tasks<'_>| {
            let own = std::ptr::with_exposed_provenance_mut::<u8>(scratch + thread * each);
            let (scratch, tile) = (own.wrapping_add(for_code), Tile::default());
            // SAFETY: the caller's promise, and the scratch was just sized.
            unsafe {
                Feed { job, tasks, scratch, tile, interrupt, flushes, stop: None }
                    .drain(epilogue, own)
            }
        };
        if threads == 1 {
            return work(0, Tasks::All(0..tasks));
        }
        Share::divide(self.shares, tasks);
        let (shares, first_stop) = (&*self.shares, OnceLock::new());
        self.pool.run(&|thread| {
            if let Err(stop) = work(thread, Tasks::Shared { shares, thread }) {
                first_stop.get_or_init(|| stop);
            }
        })?;
        first_stop.into_inner().map_or(Ok(()), Err)
    }
}

enum Tasks<'a> {
    All(Range<usize>),
    /// A thread finishes its own share, then helps with the others'.
    Shared {
        shares: &'a [Share],
        thread: usize,
    },
}

impl Tasks<'_> {
    fn claim(&mut self) -> Option<usize> {
        match self {
            Self::All(tasks) => tasks.next(),
            Self::Shared { shares, thread } => {
                let (others, own) = shares.split_at(*thread);
                own.iter().chain(others).find_map(Share::claim)
            }
        }
    }
}

/// One thread's source of tiles.
struct Feed<'a> {
    job: &'a dyn Job,
    tasks: Tasks<'a>,
    /// The job's.
    scratch: *mut u8,
    /// The latest.
    tile: Tile,
    interrupt: Option<&'a Interrupt>,
    flushes: bool,
    stop: Option<Stop>,
}

impl Feed<'_> {
    /// # Safety
    /// As [`Workers::run`], and both scratches are this thread's and large enough.
    unsafe fn drain(
        mut self,
        epilogue: Option<Epilogue<'_>>,
        code_scratch: *mut u8,
    ) -> Result<(), Stop> {
        // SAFETY: the caller's promise. A job may remember what it packed in its first line.
        unsafe {
            self.scratch.write_bytes(0, ALIGNMENT);
            let feed = (&raw mut self).cast();
            match epilogue {
                None => while !next_tile(feed).is_null() {},
                Some(Epilogue { code, arguments, .. }) => {
                    if (code.entry)(arguments.as_ptr(), code_scratch, next_tile, feed) != 0 {
                        return Err(Stop::Fault(code_scratch.cast::<Fault>().read()));
                    }
                }
            }
        }
        self.stop.map_or(Ok(()), Err)
    }
}

/// A [`NextTile`](pellucid_codegen::NextTile). Generated code cannot unwind, so no panic leaves it.
unsafe extern "C" fn next_tile(feed: *mut c_void) -> *const Tile {
    // SAFETY: generated code passes back the feed that `drain` gave it.
    let feed = unsafe { &mut *feed.cast::<Feed<'_>>() };
    let Some(task) = feed.tasks.claim() else { return std::ptr::null() };
    let compute = || {
        feed.interrupt.map_or(Ok(()), Interrupt::check).map_err(Error::from)?;
        let _flush = feed.flushes.then(FlushSubnormals::new);
        // SAFETY: each task is claimed once, and `drain` was promised the rest.
        Ok(unsafe { feed.job.run(task, feed.scratch) })
    };
    match catch_unwind(AssertUnwindSafe(compute)).unwrap_or_else(|panic| Err(Stop::from(panic))) {
        Ok(tile) => {
            feed.tile = tile;
            &raw const feed.tile
        }
        Err(stop) => {
            feed.stop = Some(stop);
            std::ptr::null()
        }
    }
}
