//! One run of a linked schedule, from its inputs to its outputs.

use pellucid_schedule::{CacheId, Input, Output, Register, Schedule, Source};
use pellucid_tensor::{SharedBytes, Symbol, Tensor, TensorView, byte_size};

use super::cache::{Cache, SavedRows};
use super::idle::Workspaces;
use super::machine::{Context, Machine, Watch};
use super::strided::Strided;
use super::workspace::Workspace;
use crate::error::Error;
use crate::link::Linked;

/// A linked schedule, with the memory of its earlier runs.
pub(crate) struct Executable {
    linked: Linked,
    workspaces: Workspaces,
}

/// What one input of the model is given. It has the dtype and the rank that were scheduled.
#[derive(Clone, Copy)]
pub(crate) enum Fed<'a> {
    Dense(TensorView<'a>),
    Cache(&'a Cache),
}

pub(crate) struct Outputs {
    /// An empty one stands for each that is a cache.
    pub tensors: Vec<Tensor>,
    /// Each with its position among the outputs.
    pub caches: Vec<(usize, Cache)>,
}

impl Executable {
    pub fn new(linked: Linked) -> Self {
        Self { linked, workspaces: Workspaces::default() }
    }

    pub fn schedule(&self) -> &Schedule {
        &self.linked.schedule
    }

    /// Those whose values a [`Watch`] is told, in that order.
    pub fn symbols(&self) -> &[(Symbol, Register)] {
        &self.linked.symbols
    }

    /// `inputs` gives each by its position among the model's.
    pub fn run<'a>(
        &self,
        inputs: impl Fn(usize) -> Option<Fed<'a>>,
        context: &Context<'_>,
        watch: Option<&mut dyn Watch>,
    ) -> Result<Outputs, Error> {
        let (linked, schedule) = (&self.linked, self.schedule());
        let mut space = self.workspaces.take().unwrap_or_else(|| {
            Box::new(Workspace::new(schedule, context.limits.run_memory, context.pool.threads()))
        });
        let mut machine = Machine {
            linked,
            schedule,
            context,
            watch,
            space: &mut space,
            caches: vec![None; schedule.caches.len()],
            saved: SavedRows::default(),
            iteration: Vec::new(),
            told: None,
        };
        // Copies of caches that this schedule reads as plain inputs.
        let mut copies = Vec::new();
        for input in &schedule.inputs {
            let fed = inputs(input.index).ok_or_else(|| Error::internal("an input is missing"))?;
            feed(&mut machine, input, fed, &mut copies)?;
        }
        machine.steps(&schedule.steps)?;
        let outputs = outputs(&machine)?;
        if let Some(watch) = &mut machine.watch {
            watch.end(&outputs.tensors, &outputs.caches)?;
        }
        machine.saved.forget();
        drop(machine);
        if context.keep_memory {
            self.workspaces.put_back(space);
        }
        Ok(outputs)
    }
}

#[inline]
fn feed(
    machine: &mut Machine<'_, '_>,
    input: &Input,
    fed: Fed<'_>,
    copies: &mut Vec<Tensor>,
) -> Result<(), Error> {
    match (&input.source, fed) {
        (&Source::Caller(pointer), Fed::Dense(view)) => {
            machine.space.frame[pointer] = view.bytes().as_ptr() as i64;
            machine.bind(&input.shape, view.shape(), None)
        }
        (&Source::Caller(pointer), Fed::Cache(cache)) => {
            let copy = machine.to_tensor(&cache.contents())?;
            machine.space.frame[pointer] = copy.bytes().as_ptr() as i64;
            copies.push(copy);
            machine.bind(&input.shape, &cache.shape, None)
        }
        (&Source::Cache(id), _) => {
            let cache = as_cache(machine, id, fed)?;
            machine.bind(&input.shape, &cache.shape, None)?;
            machine.space.frame[machine.schedule.caches[id].pointer] = cache.start() as i64;
            machine.caches[id] = Some(cache);
            Ok(())
        }
    }
}

/// The cache itself if it is laid out as the schedule expects, or else a copy that is.
fn as_cache(machine: &Machine<'_, '_>, id: CacheId, fed: Fed<'_>) -> Result<Cache, Error> {
    let axis = machine.schedule.caches[id].growth.map(|growth| growth.axis);
    let contents = match fed {
        Fed::Cache(cache) if cache.is_tight_but_for(axis) => return Ok(cache.clone()),
        Fed::Cache(cache) => cache.contents(),
        Fed::Dense(view) => Strided::dense(view.dtype(), view.shape(), view.bytes()),
    };
    machine.space.memory.afford(contents.byte_len())?;
    Cache::new(&contents)
}

#[inline]
fn outputs(machine: &Machine<'_, '_>) -> Result<Outputs, Error> {
    let (schedule, space) = (machine.schedule, &*machine.space);
    let (mut tensors, mut caches) = (Vec::with_capacity(schedule.outputs.len()), Vec::new());
    for output in &schedule.outputs {
        tensors.push(match output {
            Output::Cache(id) => {
                caches.extend(machine.caches[*id].clone().map(|cache| (tensors.len(), cache)));
                Tensor::vector(Vec::<f32>::new())
            }
            Output::Buffer(buffer, operand) => {
                let shape = operand.within(&space.frame).shape();
                let len =
                    byte_size(operand.dtype, &shape).map_err(|why| machine.error(None, why))?;
                let block = space.memory.block(schedule.buffers[*buffer].slot);
                let bytes = block.and_then(|block| SharedBytes::prefix(block, len));
                let bytes = bytes.ok_or_else(|| Error::internal("a short output"))?;
                Tensor::from_shared(operand.dtype, &shape, bytes).map_err(Error::internal)?
            }
        });
    }
    Ok(Outputs { tensors, caches })
}
