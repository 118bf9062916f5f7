//! One call of generated code, with the microkernel that gives it its tiles.

use pellucid_codegen::Fault;
use pellucid_ir::Func;
use pellucid_microkernel::{self as microkernel, Call, Ready, Runner, Weights};
use pellucid_schedule::{Launch, MicrokernelCall, Packable, Packing, Tiles};
use pellucid_simd::{Job, Tile};
use pellucid_source::LimitError;
use std::sync::Arc;

use super::machine::Machine;
use super::tiles::{Epilogue, LEAST_SHARED_WORK, Stop, Workers};
use super::workspace::Workspace;
use crate::error::Error;

/// About how many multiply-adds one expression of generated code costs, for one element.
const EXPRESSION_COST: usize = 2;

/// Columns in a tile, so that its strips stay in the first-level cache.
const WIDEST_TILE: usize = 1024;

pub fn launch(machine: &mut Machine<'_, '_>, launch: &Launch) -> Result<(), Error> {
    let [rows, depth, columns] =
        [launch.rows, launch.depth, launch.columns].map(|x| machine.size(x));
    let (linked, context) = (machine.linked, machine.context);
    let code = &*linked.code[launch.nest];
    if rows == 0 || columns == 0 && !code.nest.reduces_columns {
        return Ok(());
    }
    let packed_now = match &launch.tiles {
        Tiles::Microkernel(call) if linked.ready[call.packing].is_none() => {
            Some(pack(machine, &linked.schedule.packings[call.packing])?)
        }
        _ => None,
    };

    let Workspace { frame, arguments, memory, shares, .. } = &mut *machine.space;
    arguments.clear();
    arguments.extend(launch.arguments.iter().map(|&[a, b]| frame[a].wrapping_add(frame[b])));
    let mut epilogue = Epilogue { code, arguments, width: columns };
    let (pool, interrupt) = (context.pool, context.interrupt);
    let mut workers = Workers { pool, interrupt, memory, shares, flushes: false };
    let outcome = match &launch.tiles {
        Tiles::Microkernel(call) => {
            let MicrokernelCall { packing, operands, result, sizes, bounds, flushes } = &**call;
            workers.flushes = *flushes;
            let ready = packed_now.as_ref().or(linked.ready[*packing].as_ref());
            let ready = ready.ok_or(microkernel::Error::Unsuited)?;
            let (isa, threads, result) =
                (context.isa, context.pool.threads(), result.within(frame));
            let call = Call { frame, operands, result, sizes, bounds: *bounds, isa, threads };
            let mut phases = Phases { workers, epilogue, stop: None };
            // SAFETY: the schedule laid out the call as its microkernel needs, and its checks held.
            let outcome = unsafe { ready.run(&call, &mut phases) };
            outcome.map_err(|error| phases.stop.unwrap_or_else(|| Error::from(error).into()))
        }
        tiles @ (Tiles::Independent | Tiles::Ordered) => {
            if code.nest.columns.is_none() {
                epilogue.width = columns.min(WIDEST_TILE);
            }
            let cost = depth.saturating_mul(code.nest.exprs.len() * EXPRESSION_COST);
            let cost = if matches!(tiles, Tiles::Ordered) { 0 } else { cost };
            let grid = Grid::new(rows, columns, epilogue.width, cost);
            // Nothing interrupts a tile, and a broadcast can make one of any length from no memory.
            let elements = grid.height.saturating_mul(grid.width.max(1)).saturating_mul(depth);
            LimitError::check("run_memory", context.limits.run_memory, elements)?;
            // SAFETY: the schedule made these arguments with the code, for this many rows and columns.
            unsafe { workers.run(&grid, Some(epilogue)) }
        }
    };
    outcome.map_err(|stop| match stop {
        Stop::Fault(fault) => explain(machine, launch, fault),
        Stop::Error(error) => *error,
    })
}

/// Packs weights that are not constants.
fn pack(machine: &Machine<'_, '_>, packing: &Packing) -> Result<Arc<dyn Ready>, Error> {
    let Packable::Computed(operands) = &packing.weights else {
        return Err(Error::internal("constant weights that were not packed"));
    };
    // SAFETY: they are operands of the running step, and are copied at once.
    let copy =
        |operand| machine.to_tensor(&unsafe { machine.operand(operand) }).map(Weights::whole);
    let weights = operands.iter().map(copy).collect::<Result<Vec<_>, _>>()?;
    Ok(packing.microkernel.pack(machine.context.isa, &weights)?)
}

fn explain(machine: &Machine<'_, '_>, launch: &Launch, fault: Fault) -> Error {
    let Fault { expr, operands: [left, right] } = fault;
    match launch.faults.iter().find(|(failing, ..)| *failing == expr) {
        Some(&(_, Func::WrapIndex, handle)) => machine.index_error(handle, left, right),
        division => {
            let handle = division.and_then(|&(.., handle)| handle);
            machine.error(handle, format!("integer division of {left} by zero"))
        }
    }
}

/// Runs the jobs of one call of a microkernel.
struct Phases<'a> {
    workers: Workers<'a>,
    epilogue: Epilogue<'a>,
    stop: Option<Stop>,
}

impl Phases<'_> {
    fn note<T>(&mut self, outcome: Result<T, Stop>) -> Result<T, microkernel::Error> {
        outcome.map_err(|stop| {
            self.stop = Some(stop);
            microkernel::Error::Stopped
        })
    }
}

impl Runner for Phases<'_> {
    fn shared(&mut self, bytes: usize) -> Result<*mut u8, microkernel::Error> {
        let memory = self.workers.memory.shared(bytes);
        self.note(memory.map_err(Stop::from))
    }

    unsafe fn prepare(&mut self, job: &dyn Job) -> Result<(), microkernel::Error> {
        // SAFETY: the caller's promise is the same.
        let outcome = unsafe { self.workers.run(job, None) };
        self.note(outcome)
    }

    unsafe fn finish(&mut self, job: &dyn Job) -> Result<(), microkernel::Error> {
        // SAFETY: the job's output is the call's result, for which the epilogue was scheduled.
        let outcome = unsafe { self.workers.run(job, Some(self.epilogue)) };
        self.note(outcome)
    }
}

/// A nest that has no microkernel, cut into tiles.
struct Grid {
    rows: usize,
    columns: usize,
    height: usize,
    width: usize,
    /// The tiles in a row of tiles.
    across: usize,
    work: usize,
}

impl Grid {
    /// `cost` is the work for one element. With none, a tile has all the rows.
    #[inline]
    fn new(rows: usize, columns: usize, width: usize, cost: usize) -> Self {
        let across = if width == columns { 1 } else { columns.div_ceil(width) };
        let work = rows.saturating_mul(columns).saturating_mul(cost);
        let height = match work < LEAST_SHARED_WORK {
            true => rows,
            false => (LEAST_SHARED_WORK / 2).div_ceil(width.saturating_mul(cost)),
        };
        Self { rows, columns, height, width, across, work }
    }
}

// SAFETY: the tiles are the cells of a grid over the rows and columns, and a task writes nothing.
unsafe impl Job for Grid {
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
