//! What each step of a schedule does.

use std::time::Instant;

use pellucid_schedule::{
    Address, CacheId, Home, KernelId, Loop, Operand, Receiver, Register, Step, Work,
};
use pellucid_source::{Handle, Node, ValueId};
use pellucid_tensor::{DType, Storage, Symbol, Tensor};
use smallvec::SmallVec;

use super::cache::Cache;
use super::decode::{decode, row_at};
use super::launch::launch;
use super::machine::Machine;
use super::strided::{Sizes, Strided};
use crate::error::Error;

impl Machine<'_, '_> {
    pub fn steps(&mut self, steps: &[Step]) -> Result<(), Error> {
        steps.iter().try_for_each(|step| self.step(step))
    }

    #[inline]
    fn step(&mut self, step: &Step) -> Result<(), Error> {
        match step {
            &Step::Evaluate(epoch) if self.space.stamps[epoch] == self.space.version => Ok(()),
            &Step::Evaluate(epoch) => self.evaluate(epoch),
            &Step::Allocate { buffer, bytes } => {
                self.space.allocate(self.schedule.buffers[buffer], self.size(bytes)).map(drop)
            }
            Step::Kernel { index, work } => self.timed(*index, |this| {
                work.iter().try_for_each(|work| match work {
                    Work::Launch(code) => launch(this, code),
                    Work::Decode(weights) => decode(this, weights),
                })
            }),
            Step::Decode(weights) => decode(self, weights),
            Step::WriteSizes { pointer, sizes } => {
                let target = self.space.frame[*pointer] as *mut i64;
                for (index, &size) in sizes.iter().enumerate() {
                    // SAFETY: the step before allocated an i64 for each size.
                    unsafe { target.add(index).write_unaligned(self.space.frame[size]) };
                }
                Ok(())
            }
            Step::Measure { from, symbol, to, handle } => self.measure(*from, symbol, *to, *handle),
            Step::Grow(cache) => self.grow(*cache),
            Step::SaveRows { table, indices } => self.save_rows(table, indices),
            Step::Observe { values, kernel, tensor } => self.observe(values, *kernel, tensor),
            Step::Host { index, node, inputs, results } => {
                self.timed(*index, |this| this.host(node, inputs, results))
            }
            // SAFETY: it is the step's operand.
            Step::Copy { from, to } => self.receive(to, &unsafe { self.operand(from) }),
            Step::If { condition, branches: [yes, no] } => {
                // SAFETY: the condition is a bool.
                self.steps(if unsafe { self.scalar(*condition) } { yes } else { no })
            }
            Step::Loop(repeat) => self.repeat(repeat),
        }
    }

    #[inline]
    fn timed(
        &mut self,
        kernel: KernelId,
        run: impl FnOnce(&mut Self) -> Result<(), Error>,
    ) -> Result<(), Error> {
        self.check_interrupt()?;
        if let Some(watch) = &mut self.watch
            && self.told.replace(self.space.version) != Some(self.space.version)
        {
            let values = self.linked.symbols.iter().map(|&(_, at)| self.space.frame[at]);
            watch.symbols(&values.collect::<SmallVec<[_; 8]>>());
        }
        let start = self.watch.is_some().then(Instant::now);
        run(self)?;
        if let (Some(watch), Some(start)) = (&mut self.watch, start) {
            watch.kernel(kernel, &self.iteration, start);
        }
        Ok(())
    }

    fn measure(
        &mut self,
        from: Address,
        symbol: &Symbol,
        to: Register,
        handle: Option<Handle>,
    ) -> Result<(), Error> {
        // SAFETY: what is measured is an i64.
        let (value, largest): (i64, _) = (unsafe { self.scalar(from) }, Symbol::LARGEST_SIZE);
        if !symbol.signed && !(0..=largest).contains(&value) {
            return Err(
                self.error(handle, format!("expected a size from 0 to {largest}, found {value}"))
            );
        }
        self.space.set_symbol(to, value);
        Ok(())
    }

    fn grow(&mut self, id: CacheId) -> Result<(), Error> {
        let plan = self.schedule.caches[id];
        let (Some(cache), Some(growth)) = (&mut self.caches[id], plan.growth) else {
            return Err(Error::internal("a cache that cannot grow"));
        };
        let (space, length) = (&mut *self.space, growth.length);
        cache.lengthen(growth.axis, space.frame[length] as usize, |more| {
            space.memory.afford(more)
        })?;
        space.frame[plan.pointer] = cache.start() as i64;
        space.set_symbol(growth.capacity, cache.room[growth.axis] as i64);
        Ok(())
    }

    /// An index out of range is left for the update to report.
    fn save_rows(&mut self, table: &Operand, indices: &Operand) -> Result<(), Error> {
        // SAFETY: it is the step's operand.
        let indices = self.to_tensor(&unsafe { self.operand(indices) })?;
        let table = table.within(&self.space.frame);
        let (rows, row_bytes) = (table.size(0), table.size(1) * table.dtype().size());
        for &index in indices.elements::<i64>().map_err(Error::internal)?.iter() {
            if let Some(row) = row_at(index, rows) {
                self.space.memory.afford(self.saved.byte_len() + row_bytes)?;
                // SAFETY: this is a row of a dense table, in a cache that outlives the run.
                unsafe { self.saved.save(table.pointer::<u8>().add(row * row_bytes), row_bytes) }?;
            }
        }
        Ok(())
    }

    fn observe(
        &mut self,
        values: &[ValueId],
        kernel: Option<KernelId>,
        tensor: &Operand,
    ) -> Result<(), Error> {
        // SAFETY: it is the step's operand.
        let tensor = unsafe { self.operand(tensor) };
        let Some(watch) = &mut self.watch else { return Ok(()) };
        if tensor.in_place().is_none() {
            self.space.memory.afford(tensor.byte_len())?;
        }
        let view = tensor.view(&mut self.space.staging)?;
        values.iter().try_for_each(|&id| watch.exact(id, kernel, &self.iteration, view))
    }

    fn host(
        &mut self,
        node: &Node,
        operands: &[Operand],
        results: &[Receiver],
    ) -> Result<(), Error> {
        // SAFETY: they are the step's operands.
        let mut copies = operands.iter().map(|x| self.to_tensor(&unsafe { self.operand(x) }));
        let inputs = node.inputs.iter().map(|input| input.and_then(|_| copies.next()).transpose());
        let inputs: Vec<Option<Tensor>> = inputs.collect::<Result<_, _>>()?;
        let interpreter = self.context.interpreter().within(&self.iteration);
        let outputs = interpreter.eval_operator(node, &inputs)?;
        let dtypes = outputs.iter().map(Tensor::dtype).take(results.len());
        if !dtypes.eq(results.iter().map(|to| to.dtype)) {
            let message = "its results are not of the dtypes that were inferred";
            return Err(self.error(Some(node.handle), message));
        }
        for (to, output) in results.iter().zip(&outputs) {
            self.receive(to, &Strided::dense(output.dtype(), output.shape(), output.bytes()))?;
        }
        Ok(())
    }
}

/// The slices of a scanned value so far.
#[derive(Default)]
struct Stack {
    slice_shape: Sizes,
    bytes: Vec<u8>,
}

impl Machine<'_, '_> {
    fn repeat(&mut self, repeat: &Loop) -> Result<(), Error> {
        // SAFETY: the count is an i64, and the condition a bool.
        let (trips, mut again): (i64, bool) =
            unsafe { (self.scalar(repeat.trips), self.scalar(repeat.condition)) };
        // The shape of what lies in each home.
        let mut shapes = Vec::new();
        for carried in &repeat.carried {
            // SAFETY: it is the step's operand.
            let initial = unsafe { self.operand(&carried.initial) };
            match &carried.home {
                Home::Buffer { buffer, .. } => self.receive(buffer, &initial)?,
                Home::Cache { cache, .. } => {
                    self.space.memory.afford(initial.byte_len())?;
                    self.caches[*cache] = Some(Cache::new(&initial)?);
                }
            }
            shapes.push(initial.shape);
        }
        let mut stacks: Vec<_> = repeat.scanned.iter().map(|_| Stack::default()).collect();
        let mut count: i64 = 0;
        while again && count < trips {
            self.begin_iteration(repeat, count)?;
            self.iteration.push(count as usize);
            self.steps(&repeat.body)?;
            self.iteration.pop();
            // SAFETY: the body's condition is a bool.
            again = unsafe { self.scalar(repeat.again) };
            self.stack(repeat, count, &mut stacks)?;
            self.carry(repeat, &mut shapes)?;
            count += 1;
        }
        self.end_loop(repeat, count as usize, &shapes, stacks)
    }

    fn begin_iteration(&mut self, repeat: &Loop, count: i64) -> Result<(), Error> {
        self.check_interrupt()?;
        self.receive(&repeat.counter, &Strided::dense(DType::I64, &[], &count.to_ne_bytes()))?;
        for carried in &repeat.carried {
            if let Home::Cache { cache, shape } = &carried.home {
                let sizes = self.caches[*cache].as_ref().map(|cache| cache.shape.clone());
                self.bind(shape, &sizes.unwrap_or_default(), carried.result.handle)?;
            }
        }
        Ok(())
    }

    fn stack(&mut self, repeat: &Loop, count: i64, stacks: &mut [Stack]) -> Result<(), Error> {
        for (scanned, stack) in repeat.scanned.iter().zip(stacks) {
            // SAFETY: the body has just computed it.
            let slice = unsafe { self.operand(&scanned.slice) };
            let (before, now) = (&stack.slice_shape, &slice.shape);
            if count > 0 && before != now {
                let message =
                    format!("expected each iteration to give the shape {before:?}, found {now:?}");
                return Err(self.error(scanned.result.handle, message));
            }
            self.space.memory.afford(stack.bytes.len().saturating_add(slice.byte_len()))?;
            slice.append_to(&mut stack.bytes)?;
            stack.slice_shape = slice.shape;
        }
        Ok(())
    }

    /// Copies to its home each carried value that the body left elsewhere.
    fn carry(&mut self, repeat: &Loop, shapes: &mut [Sizes]) -> Result<(), Error> {
        // Receiving one may change the symbols by which the next is found, so all are found first.
        let mut moves = SmallVec::<[_; 4]>::new();
        for (carried, shape) in repeat.carried.iter().zip(shapes) {
            if let Home::Buffer { buffer, next: Some(next) } = &carried.home {
                // SAFETY: the body has just computed it, and it lies in no home.
                let next = unsafe { self.operand(next) };
                shape.clone_from(&next.shape);
                moves.push((buffer, next));
            }
        }
        moves.iter().try_for_each(|(home, next)| self.receive(home, next))
    }

    fn end_loop(
        &mut self,
        repeat: &Loop,
        count: usize,
        shapes: &[Sizes],
        stacks: Vec<Stack>,
    ) -> Result<(), Error> {
        for (carried, shape) in repeat.carried.iter().zip(shapes) {
            match &carried.home {
                Home::Buffer { buffer, .. } => {
                    let home = self.space.memory.block(self.schedule.buffers[buffer.buffer].slot);
                    let home = home.ok_or_else(|| Error::internal("a home with no memory"))?;
                    self.receive(
                        &carried.result,
                        &Strided::dense(buffer.dtype, shape, home.bytes()),
                    )?;
                }
                Home::Cache { cache, .. } => {
                    let cache = self.caches[*cache].take();
                    let cache = cache.ok_or_else(|| Error::internal("a cache with no memory"))?;
                    self.receive(&carried.result, &cache.contents())?;
                }
            }
        }
        for (scanned, stack) in repeat.scanned.iter().zip(stacks) {
            let shape: Sizes = match count {
                0 => scanned.empty_shape.iter().map(|&size| self.size(size)).collect(),
                _ => [count].into_iter().chain(stack.slice_shape).collect(),
            };
            let result = &scanned.result;
            self.receive(result, &Strided::dense(result.dtype, &shape, &stack.bytes))?;
        }
        Ok(())
    }
}
