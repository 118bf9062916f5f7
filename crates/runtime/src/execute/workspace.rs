//! The registers and the memory that one run works in.

use std::cell::Cell;
use std::sync::Arc;

use pellucid_schedule::{Address, Buffer, Register, Schedule};
use pellucid_source::LimitError;

use super::block::Block;
use super::pool::Share;
use crate::error::Error;

thread_local!(static EXACT: Cell<bool> = const { Cell::new(false) });

/// For tests with guard pages. In the workspaces that `work` makes, each buffer is an allocation
/// of its own, with not a byte to spare.
pub fn with_exact_buffers<T>(work: impl FnOnce() -> T) -> T {
    let (before, result) = (EXACT.replace(true), work());
    EXACT.set(before);
    result
}

pub struct Workspace {
    pub frame: Vec<i64>,
    /// Counts the changes of symbols. An epoch whose stamp equals it need not be evaluated.
    pub version: u64,
    pub stamps: Vec<u64>,
    pub memory: Memory,
    /// Those of the launch that is running.
    pub arguments: Vec<i64>,
    /// One for each thread.
    pub shares: Vec<Share>,
    /// Where a tapped value is put into row-major order.
    pub staging: Vec<u8>,
}

impl Workspace {
    pub fn new(schedule: &Schedule, limit: usize, threads: usize) -> Self {
        let slots = (0..schedule.slots).map(|_| Slot::default()).collect();
        let budget = Budget { held: 0, limit, exact: EXACT.get() };
        Self {
            frame: schedule.frame.clone(),
            version: 1,
            stamps: vec![0; schedule.epochs.len()],
            memory: Memory { slots, scratch: Slot::default(), shared: Slot::default(), budget },
            arguments: Vec::new(),
            shares: (0..threads).map(|_| Share::default()).collect(),
            staging: Vec::new(),
        }
    }

    pub fn set_symbol(&mut self, register: Register, value: i64) {
        self.version += u64::from(std::mem::replace(&mut self.frame[register], value) != value);
    }

    #[inline]
    pub fn address<T>(&self, [base, offset]: Address) -> *mut T {
        self.frame[base].wrapping_add(self.frame[offset]) as *mut T
    }

    /// Gives a buffer memory, and sets its register. What it held is lost.
    #[inline]
    pub fn allocate(&mut self, buffer: Buffer, bytes: usize) -> Result<*mut u8, Error> {
        let Memory { slots, budget, .. } = &mut self.memory;
        let slot = &mut slots[buffer.slot];
        // An output's block is used again once the caller has dropped it.
        if buffer.escapes && slot.block.as_mut().is_some_and(|block| Arc::get_mut(block).is_none())
        {
            budget.release(slot);
        }
        let kind = if buffer.escapes { Kind::Output } else { Kind::Buffer };
        let start = budget.reserve(slot, bytes, kind)?;
        self.frame[buffer.pointer] = start as i64;
        Ok(start)
    }
}

pub struct Memory {
    slots: Vec<Slot>,
    scratch: Slot,
    shared: Slot,
    budget: Budget,
}

#[derive(Default)]
struct Slot {
    block: Option<Arc<Block>>,
    /// The most bytes that it has been asked for since [`Memory::take_needed`].
    needed: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Buffer,
    Output,
    Scratch,
}

impl Memory {
    /// Checks that the run may hold this much more.
    pub fn afford(&self, bytes: usize) -> Result<(), Error> {
        Ok(self.budget.afford(bytes)?)
    }

    /// What the threads of a launch divide among them.
    #[inline]
    pub fn scratch(&mut self, bytes: usize) -> Result<*mut u8, Error> {
        self.budget.reserve(&mut self.scratch, bytes, Kind::Scratch)
    }

    /// What a microkernel's first phase leaves for its second.
    pub fn shared(&mut self, bytes: usize) -> Result<*mut u8, Error> {
        self.budget.reserve(&mut self.shared, bytes, Kind::Scratch)
    }

    pub fn block(&self, slot: usize) -> Option<Arc<Block>> {
        self.slots[slot].block.clone()
    }

    pub fn held(&self) -> usize {
        self.budget.held
    }

    /// The bytes that would have been enough since the last call.
    pub fn take_needed(&mut self) -> usize {
        let slots = self.slots.iter_mut().chain([&mut self.scratch, &mut self.shared]);
        slots.map(|slot| std::mem::take(&mut slot.needed)).sum()
    }
}

struct Budget {
    held: usize,
    limit: usize,
    exact: bool,
}

impl Budget {
    fn afford(&self, bytes: usize) -> Result<(), LimitError> {
        LimitError::check("run_memory", self.limit, self.held.saturating_add(bytes))
    }

    #[inline]
    fn reserve(&mut self, slot: &mut Slot, bytes: usize, kind: Kind) -> Result<*mut u8, Error> {
        slot.needed = slot.needed.max(bytes);
        match &slot.block {
            Some(block) if block.len() >= bytes && !self.exact => Ok(block.start()),
            _ => self.replace(slot, bytes, kind),
        }
    }

    /// Returns how many bytes the slot had.
    fn release(&mut self, slot: &mut Slot) -> usize {
        let bytes = slot.block.take().map_or(0, |block| block.len());
        self.held -= bytes;
        bytes
    }

    fn replace(&mut self, slot: &mut Slot, bytes: usize, kind: Kind) -> Result<*mut u8, Error> {
        let old = self.release(slot);
        self.afford(bytes)?;
        // Sizes that creep up from run to run must not cost an allocation each time.
        let roomy = bytes.max(old + old / 4);
        let len = if self.afford(roomy).is_ok() { roomy } else { bytes };
        let block = match kind {
            Kind::Buffer | Kind::Output if self.exact && bytes > 0 => Block::aligned(bytes, 1),
            _ if self.exact => Block::new(bytes),
            Kind::Output => Block::new(len),
            Kind::Buffer | Kind::Scratch => Block::lasting(len),
        }?;
        self.held += block.len();
        Ok(slot.block.insert(Arc::new(block)).start())
    }
}
