//! Runs a schedule.

mod control;
mod launch;
mod memory;
mod microkernel;
mod pool;

use std::sync::Arc;
use std::time::Instant;

pub use memory::with_exact_buffers;
pub(crate) use memory::{Block, Workspace};
use pellucid_ir::Check;
use pellucid_simd::Isa;
use pellucid_source::{Handle, Interrupt, Limits, Model};
use pellucid_tensor::{Dim, SharedBytes, Symbol, Tensor, byte_size};
pub(crate) use pool::Pool;

use crate::inputs::Arguments;
use crate::schedule::{Bind, Growth, Schedule, Step};
use crate::state::Cache;
use crate::taps::Watcher;
use crate::{Error, lock};

/// A growing cache starts with room for at least this many positions.
const LEAST_CAPACITY: usize = 64;

/// What a run is given besides its inputs.
pub(crate) struct Context<'a> {
    pub model: &'a Model,
    pub limits: &'a Limits,
    pub isa: Isa,
    pub pool: &'a Pool,
    pub interrupt: Option<&'a Interrupt>,
    pub watcher: Option<Watcher<'a>>,
    /// For each carried pair, its cache if it grows in place.
    pub caches: Vec<Option<Cache>>,
}

struct Machine<'r, 'a> {
    schedule: &'r Schedule,
    arguments: &'r Arguments<'r>,
    context: &'r mut Context<'a>,
    space: &'r mut Workspace,
    iteration: Vec<usize>,
}

/// The arguments have the dtypes and ranks that the schedule was made for.
pub(crate) fn execute<'r>(
    schedule: &'r Schedule,
    arguments: &'r Arguments<'r>,
    context: &'r mut Context<'_>,
) -> Result<Vec<Tensor>, Error> {
    let idle = lock(&schedule.workspaces).pop();
    let mut space = idle.unwrap_or_else(|| {
        Box::new(Workspace::new(schedule, context.limits.run_memory, context.pool.threads()))
    });
    let outputs =
        Machine { schedule, arguments, context, space: &mut space, iteration: Vec::new() }.run()?;
    lock(&schedule.workspaces).push(space);
    Ok(outputs)
}

impl Machine<'_, '_> {
    fn run(&mut self) -> Result<Vec<Tensor>, Error> {
        let schedule = self.schedule;
        for input in &schedule.inputs {
            let argument = self.arguments[input.index]
                .ok_or_else(|| Error::internal("an input is missing"))?;
            self.bind(&input.shape, argument.shape, None)?;
            self.space.frame[input.pointer] =
                argument.view.map_or(0, |view| view.bytes().as_ptr() as i64);
        }
        self.steps(&schedule.steps)?;
        let mut outputs = Vec::with_capacity(schedule.outputs.len());
        for output in &schedule.outputs {
            let Some((buffer, operand)) = output else {
                outputs.push(Tensor::vector(Vec::<f32>::new()));
                continue;
            };
            let (shape, block) =
                (self.space.shape(operand), self.space.block(schedule.buffers[*buffer].slot));
            let len = byte_size(operand.dtype, &shape).map_err(|error| self.error(None, error))?;
            let bytes = block
                .and_then(|block| SharedBytes::prefix(block, len))
                .ok_or_else(|| Error::internal("a short output"))?;
            outputs
                .push(Tensor::from_shared(operand.dtype, &shape, bytes).map_err(Error::internal)?);
        }
        Ok(outputs)
    }

    #[cold]
    fn error(&self, handle: Option<Handle>, message: impl std::fmt::Display) -> Error {
        Error::at(self.context.model, handle, message)
    }

    fn bind(
        &mut self,
        binds: &[Bind],
        shape: &[usize],
        handle: Option<Handle>,
    ) -> Result<(), Error> {
        let fits = binds.len() == shape.len()
            && binds.iter().zip(shape).all(|(bind, &len)| match *bind {
                Bind::Expect(register) => self.space.frame[register] == len as i64,
                Bind::Set(register) => {
                    self.space.set_symbol(register, len as i64);
                    len <= Symbol::LARGEST_SIZE as usize
                }
            });
        if fits {
            return Ok(());
        }
        let size = |bind: &Bind| match *bind {
            Bind::Expect(register) => self.space.frame[register].to_string(),
            Bind::Set(_) => format!("..={}", Symbol::LARGEST_SIZE),
        };
        let expected = binds.iter().map(size).collect::<Vec<_>>().join(", ");
        Err(self.error(handle, format!("expected the shape [{expected}], found {shape:?}")))
    }

    fn steps(&mut self, steps: &[Step]) -> Result<(), Error> {
        for step in steps {
            match step {
                &Step::Evaluate(epoch) => {
                    if self.space.stamps[epoch] != self.space.version {
                        self.evaluate(epoch)?;
                    }
                }
                &Step::Allocate { buffer, bytes } => {
                    let bytes = self.space.frame[bytes] as usize;
                    self.space.allocate(self.schedule.buffers[buffer], bytes)?;
                }
                Step::Kernel { index, launches } => {
                    self.timed(*index, |this| {
                        launches.iter().try_for_each(|launch| this.launch(launch))
                    })?;
                }
                Step::WriteSizes { pointer, sizes } => {
                    let target = self.space.frame[*pointer] as *mut i64;
                    for (index, &size) in sizes.iter().enumerate() {
                        // SAFETY: the step before allocated an i64 for each size.
                        unsafe { target.add(index).write(self.space.frame[size]) };
                    }
                }
                Step::Grow => {
                    self.schedule.growths.iter().try_for_each(|growth| self.grow(growth))?
                }
                step => self.control(step)?,
            }
        }
        Ok(())
    }

    #[inline]
    fn timed(
        &mut self,
        kernel: usize,
        run: impl FnOnce(&mut Self) -> Result<(), Error>,
    ) -> Result<(), Error> {
        self.context.interrupt.map_or(Ok(()), Interrupt::check)?;
        let start = self.context.watcher.as_ref().map(|_| Instant::now());
        run(self)?;
        if let (Some(watcher), Some(start)) = (&mut self.context.watcher, start) {
            watcher.kernel(kernel, &self.iteration, start);
        }
        Ok(())
    }

    fn evaluate(&mut self, index: usize) -> Result<(), Error> {
        let epoch = &self.schedule.epochs[index];
        let value = |this: &Self, dim: &Dim, handle| {
            let value = dim.eval(&|symbol| {
                this.schedule.symbols.get(symbol).map(|&register| this.space.frame[register])
            });
            value.ok_or_else(|| {
                this.error(handle, format!("expected a size that fits 64 bits, found {dim}"))
            })
        };
        for (check, handle) in &epoch.checks {
            let (found, expected) =
                (value(self, &check.found, *handle)?, value(self, &check.expected, *handle)?);
            if !check.relation.holds(found, expected) {
                return Err(
                    self.error(*handle, Check::new(check.what, found, check.relation, expected))
                );
            }
        }
        for (register, dim, handle) in &epoch.sizes {
            self.space.frame[*register] = value(self, dim, *handle)?;
        }
        self.space.stamps[index] = self.space.version;
        Ok(())
    }

    /// Moves a cache only when it is full, to twice the room.
    fn grow(&mut self, growth: &Growth) -> Result<(), Error> {
        let (axis, length) = (growth.axis, self.space.frame[growth.length] as usize);
        let past =
            self.arguments[growth.input].ok_or_else(|| Error::internal("an input is missing"))?;
        let mut cache = match self.context.caches[growth.pair].take() {
            Some(cache) if cache.capacity >= length => cache,
            old => {
                let mut room = past.shape.to_vec();
                room[axis] = length.saturating_mul(2).max(LEAST_CAPACITY);
                let bytes = byte_size(past.dtype, &room).unwrap_or(usize::MAX);
                self.space.afford(bytes)?;
                let mut block = Block::new(bytes)?;
                let position = past.shape[axis + 1..].iter().product::<usize>() * past.dtype.size();
                let (source, pitch) = match &old {
                    Some(old) => (old.block.as_slice(), old.capacity * position),
                    None => (
                        past.view.map_or(&[][..], |view| view.bytes()),
                        past.shape[axis] * position,
                    ),
                };
                let used = past.shape[axis] * position;
                if used > 0 {
                    let rows = block
                        .as_mut_slice()
                        .chunks_exact_mut(room[axis] * position)
                        .zip(source.chunks_exact(pitch));
                    rows.for_each(|(to, from)| to[..used].copy_from_slice(&from[..used]));
                }
                Cache {
                    block: Arc::new(block),
                    dtype: past.dtype,
                    capacity: room[axis],
                    shape: room,
                    axis,
                }
            }
        };
        cache.shape[axis] = length;
        self.space.frame[growth.pointer] = cache.block.start() as i64;
        self.space.set_symbol(growth.capacity, cache.capacity as i64);
        self.context.caches[growth.pair] = Some(cache);
        Ok(())
    }
}
