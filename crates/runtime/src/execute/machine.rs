//! The state of one run, and what its steps have in common.

use std::fmt::Display;
use std::time::Instant;

use itertools::Itertools;
use pellucid_ir::Check;
use pellucid_reference::Interpreter;
use pellucid_schedule::{Address, Bind, KernelId, Operand, Receiver, Schedule};
use pellucid_simd::Isa;
use pellucid_source::{Draws, Handle, Interrupt, Limits, Model, ValueId};
use pellucid_tensor::{Dim, Element, Symbol, Tensor, TensorView};

use super::cache::{Cache, SavedRows};
use super::pool::Pool;
use super::strided::Strided;
use super::workspace::Workspace;
use crate::error::Error;
use crate::link::Linked;

/// What a run is given besides its inputs.
pub(crate) struct Context<'a> {
    pub model: &'a Model,
    pub limits: &'a Limits,
    pub isa: Isa,
    pub pool: &'a Pool,
    /// Whether the run's memory is kept for the next.
    pub keep_memory: bool,
    pub interrupt: Option<&'a Interrupt>,
    pub draws: Draws,
}

impl<'a> Context<'a> {
    /// The reference, with the run's limits, interrupt and draws.
    pub fn interpreter(&self) -> Interpreter<'a> {
        let interpreter = Interpreter::new(self.model).limits(*self.limits).draws(self.draws);
        interpreter.interrupt(self.interrupt.cloned().unwrap_or_default())
    }
}

/// Is told of kernels and tapped values. `iteration` counts the enclosing loops, outermost first.
pub(crate) trait Watch {
    /// The values of the graph's symbols, for the kernels from now on.
    fn symbols(&mut self, _values: &[i64]) {}

    /// The kernel has just ended.
    fn kernel(&mut self, index: KernelId, iteration: &[usize], start: Instant);

    fn exact(
        &mut self,
        id: ValueId,
        kernel: Option<KernelId>,
        iteration: &[usize],
        tensor: TensorView<'_>,
    ) -> Result<(), Error>;

    /// The run has succeeded. An error from this still leaves a decoder's state as it was.
    fn end(&mut self, outputs: &[Tensor], caches: &[(usize, Cache)]) -> Result<(), Error>;
}

pub struct Machine<'a, 'w> {
    pub linked: &'a Linked,
    pub schedule: &'a Schedule,
    pub context: &'a Context<'a>,
    pub watch: Option<&'a mut (dyn Watch + 'w)>,
    pub space: &'a mut Workspace,
    /// One for each of the schedule's, while it is in use.
    pub caches: Vec<Option<Cache>>,
    pub saved: SavedRows,
    pub iteration: Vec<usize>,
    /// The version of the symbols that the watch was last told.
    pub told: Option<u64>,
}

/// Also on a panic in an observer, a run that did not succeed leaves its caches as they were.
impl Drop for Machine<'_, '_> {
    fn drop(&mut self) {
        // SAFETY: the machine still holds the caches, and no kernel is running.
        unsafe { self.saved.restore() };
    }
}

impl<'a> Machine<'a, '_> {
    #[cold]
    pub fn error(&self, handle: Option<Handle>, message: impl Display) -> Error {
        Error::at(self.context.model, handle, message)
    }

    #[cold]
    pub fn index_error(&self, handle: Option<Handle>, index: i64, size: i64) -> Error {
        let size = i128::from(size);
        self.error(
            handle,
            format!("expected an index from {} to {}, found {index}", -size, size - 1),
        )
    }

    #[inline]
    pub fn check_interrupt(&self) -> Result<(), Error> {
        Ok(self.context.interrupt.map_or(Ok(()), Interrupt::check)?)
    }

    pub fn size(&self, register: usize) -> usize {
        self.space.frame[register] as usize
    }

    /// Gives symbols the sizes of a tensor, and checks its other sizes.
    pub fn bind(
        &mut self,
        binds: &[Bind],
        shape: &[usize],
        handle: Option<Handle>,
    ) -> Result<(), Error> {
        let fits = binds.len() == shape.len()
            && binds.iter().zip(shape).all(|(bind, &len)| match *bind {
                Bind::Expect(register) => self.size(register) == len,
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
        let expected = binds.iter().map(size).join(", ");
        Err(self.error(handle, format!("expected the shape [{expected}], found {shape:?}")))
    }

    /// Tests an epoch's checks, and evaluates its sizes.
    pub fn evaluate(&mut self, index: usize) -> Result<(), Error> {
        let epoch = &self.schedule.epochs[index];
        for (check, handle) in &epoch.checks {
            let found = self.value(&check.found, *handle)?;
            let expected = self.value(&check.expected, *handle)?;
            if !check.relation.holds(found, expected) {
                let failed =
                    Check { found: found.into(), expected: expected.into(), ..check.clone() };
                return Err(self.error(*handle, failed));
            }
        }
        for (register, dim, handle) in &epoch.sizes {
            self.space.frame[*register] = self.value(dim, *handle)?;
        }
        self.space.stamps[index] = self.space.version;
        Ok(())
    }

    fn value(&self, dim: &Dim, handle: Option<Handle>) -> Result<i64, Error> {
        let symbols = &self.schedule.symbols;
        let value = dim.eval(&|symbol| Some(self.space.frame[*symbols.get(symbol)?]));
        value.ok_or_else(|| {
            self.error(handle, format!("expected a size that fits 64 bits, found {dim}"))
        })
    }

    /// # Safety
    /// The running step reads a scalar of this type there.
    pub unsafe fn scalar<T: Element>(&self, address: Address) -> T {
        // SAFETY: the schedule keeps what a step reads alive until that step.
        T::read(unsafe { std::slice::from_raw_parts(self.space.address(address), size_of::<T>()) })
    }

    /// # Safety
    /// It is an operand of the running step, and the result does not outlast that step. The schedule
    /// keeps it alive until then, and apart from all that the step writes.
    pub unsafe fn operand(&self, operand: &Operand) -> Strided<'a> {
        // SAFETY: the caller's promise.
        unsafe { Strided::of(operand.within(&self.space.frame)) }
    }

    /// A copy, within the limit on memory.
    pub fn to_tensor(&self, tensor: &Strided<'_>) -> Result<Tensor, Error> {
        self.space.memory.afford(tensor.byte_len())?;
        tensor.to_tensor()
    }

    /// Copies a tensor that does not lie in the receiver's slot.
    pub fn receive(&mut self, to: &Receiver, from: &Strided<'_>) -> Result<(), Error> {
        self.bind(&to.shape, &from.shape, to.handle)?;
        let len = from.byte_len();
        let target = self.space.allocate(self.schedule.buffers[to.buffer], len)?;
        // SAFETY: the target was just given that many bytes, and is the receiver's alone.
        from.write(unsafe { std::slice::from_raw_parts_mut(target, len) });
        Ok(())
    }
}
