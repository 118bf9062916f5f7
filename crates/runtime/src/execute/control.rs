//! The steps that handle whole tensors in Rust: control flow, `Host` operations and taps.

use pellucid_source::{Interrupt, Node};
use pellucid_tensor::{Element, Symbol, Tensor, TensorView};

use super::Machine;
use super::memory::Sizes;
use crate::Error;
use crate::schedule::{Address, Loop, Operand, Receiver, Step};

/// A copy of a value, between the iterations of a loop.
#[derive(Default)]
struct Held {
    shape: Sizes,
    bytes: Vec<u8>,
}

impl Machine<'_, '_> {
    pub(super) fn control(&mut self, step: &Step) -> Result<(), Error> {
        match step {
            Step::Measure { from, symbol, to, handle } => {
                let value: i64 = self.scalar(*from);
                if !symbol.signed && !(0..=Symbol::LARGEST_SIZE).contains(&value) {
                    let message = format!(
                        "expected a size from 0 to {}, found {value}",
                        Symbol::LARGEST_SIZE
                    );
                    return Err(self.error(*handle, message));
                }
                self.space.set_symbol(*to, value);
                Ok(())
            }
            Step::Observe { values, kernel, tensor } => {
                let (shape, mut staging) =
                    (self.space.shape(tensor), std::mem::take(&mut self.space.staging));
                // SAFETY: a value is observed right after the step that computes it.
                let view = unsafe { self.space.view(tensor, &shape, &mut staging) }?;
                if let Some(watcher) = &mut self.context.watcher {
                    values
                        .iter()
                        .try_for_each(|&id| watcher.exact(id, *kernel, &self.iteration, view))?;
                }
                self.space.staging = staging;
                Ok(())
            }
            Step::Host { index, node, inputs, results } => {
                self.timed(*index, |this| this.host(node, inputs, results))
            }
            Step::Copy { from, to } => {
                let tensor = self.tensor(from)?;
                self.receive(to, tensor.shape(), tensor.bytes())
            }
            Step::If { condition, branches: [yes, no] } => {
                self.steps(if self.scalar(*condition) { yes } else { no })
            }
            Step::Loop(repeat) => self.repeat(repeat),
            _ => Err(Error::internal("a step that generated code should have run")),
        }
    }

    fn scalar<T: Element>(&self, address: Address) -> T {
        // SAFETY: the schedule reads a scalar of this type only from a live operand that is one.
        T::read(unsafe {
            std::slice::from_raw_parts(self.space.address(address) as *const u8, size_of::<T>())
        })
    }

    fn read<T>(
        &self,
        operand: &Operand,
        take: impl FnOnce(TensorView<'_>) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let (shape, mut staging) = (self.space.shape(operand), Vec::new());
        // SAFETY: the schedule keeps each operand of a step alive until that step.
        take(unsafe { self.space.view(operand, &shape, &mut staging) }?)
    }

    fn tensor(&self, operand: &Operand) -> Result<Tensor, Error> {
        let mut held = Held::default();
        self.append(&mut held, operand)?;
        Tensor::from_bytes(operand.dtype, &held.shape, held.bytes).map_err(Error::internal)
    }

    /// `bytes` are as many as `shape` needs in the receiver's dtype.
    fn receive(&mut self, to: &Receiver, shape: &[usize], bytes: &[u8]) -> Result<(), Error> {
        self.bind(&to.shape, shape, to.handle)?;
        let target = self.space.allocate(self.schedule.buffers[to.buffer], bytes.len())?;
        // SAFETY: the target was just given that many bytes, and the source is no slot.
        unsafe { target.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        Ok(())
    }

    fn host(
        &mut self,
        node: &Node,
        operands: &[Operand],
        results: &[Receiver],
    ) -> Result<(), Error> {
        let mut operands = operands.iter();
        let given = node.inputs.iter().map(|input| input.and_then(|_| operands.next()));
        let inputs = given.map(|operand| operand.map(|operand| self.tensor(operand)).transpose());
        let inputs: Vec<Option<Tensor>> = inputs.collect::<Result<_, _>>()?;
        let (limits, never) = (self.context.limits, Interrupt::default());
        let interrupt = self.context.interrupt.unwrap_or(&never);
        let outputs = pellucid_reference::eval_operator_until(node, &inputs, limits, interrupt)?;
        if !outputs
            .iter()
            .map(Tensor::dtype)
            .take(results.len())
            .eq(results.iter().map(|to| to.dtype))
        {
            return Err(self
                .error(Some(node.handle), "its results are not of the dtypes that were inferred"));
        }
        results
            .iter()
            .zip(&outputs)
            .try_for_each(|(to, output)| self.receive(to, output.shape(), output.bytes()))
    }

    /// Adds an operand's bytes to those held, and takes its shape.
    fn append(&self, held: &mut Held, operand: &Operand) -> Result<(), Error> {
        self.read(operand, |view| {
            let bytes = held.bytes.len() + view.bytes().len();
            self.space.afford(bytes)?;
            held.bytes.try_reserve(view.bytes().len()).map_err(|_| Error::Memory { bytes })?;
            held.bytes.extend_from_slice(view.bytes());
            held.shape = view.shape().into();
            Ok(())
        })
    }

    fn repeat(&mut self, repeat: &Loop) -> Result<(), Error> {
        let (trips, mut more): (i64, bool) =
            (self.scalar(repeat.trips), self.scalar(repeat.condition));
        let mut held: Vec<Held> = repeat.results.iter().map(|_| Held::default()).collect();
        let (carried, scanned) = held.split_at_mut(repeat.initial.len());
        let (next, slices) = repeat.outputs[1..].split_at(carried.len());
        carried
            .iter_mut()
            .zip(&repeat.initial)
            .try_for_each(|(held, operand)| self.append(held, operand))?;
        let mut count = 0;
        while more && count < trips {
            self.context.interrupt.map_or(Ok(()), Interrupt::check)?;
            self.receive(&repeat.inputs[0], &[], &count.to_ne_bytes())?;
            for (to, held) in repeat.inputs[1..].iter().zip(&mut *carried) {
                self.receive(to, &held.shape, &held.bytes)?;
                held.bytes.clear();
            }
            self.iteration.push(count as usize);
            self.steps(&repeat.body)?;
            self.iteration.pop();
            more = self.scalar(repeat.outputs[0].address);
            carried
                .iter_mut()
                .zip(next)
                .try_for_each(|(held, operand)| self.append(held, operand))?;
            for (held, operand) in scanned.iter_mut().zip(slices) {
                let (before, now) = (&held.shape, self.space.shape(operand));
                if count > 0 && *before != now {
                    let message = format!(
                        "expected each iteration to give the shape {before:?}, found {now:?}"
                    );
                    return Err(self.error(repeat.inputs[0].handle, message));
                }
                self.append(held, operand)?;
            }
            count += 1;
        }
        for (held, empty) in scanned.iter_mut().zip(&repeat.empty_shapes) {
            match count {
                0 => held.shape = empty.iter().map(|&x| self.space.frame[x] as usize).collect(),
                _ => held.shape.insert(0, count as usize),
            }
        }
        repeat
            .results
            .iter()
            .zip(&held)
            .try_for_each(|(to, held)| self.receive(to, &held.shape, &held.bytes))
    }
}
