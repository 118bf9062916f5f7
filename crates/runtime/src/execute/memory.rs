//! The memory that one run works in, kept for the next.

use std::cell::Cell;
use std::sync::Arc;

use pellucid_source::LimitError;
use pellucid_tensor::{Storage, TensorView, byte_size, contiguous_strides, copy_strided};
use smallvec::SmallVec;

use super::pool::Share;
use crate::Error;
use crate::schedule::{Address, Buffer, Operand, Register, Schedule};

const ALIGNMENT: usize = 64;

thread_local!(static EXACT: Cell<bool> = const { Cell::new(false) });

/// For tests with guard pages. In the workspaces that `work` makes, each buffer is an allocation
/// of its own, with not a byte to spare.
pub fn with_exact_buffers<T>(work: impl FnOnce() -> T) -> T {
    let (before, result) = (EXACT.replace(true), work());
    EXACT.set(before);
    result
}

/// Zeroed bytes that start on a cache line, and that generated code writes through a pointer.
pub(crate) struct Block {
    _owner: Owner,
    start: *mut u8,
    len: usize,
}

#[expect(dead_code, reason = "the bytes are reached through the block's pointer")]
enum Owner {
    Vector(Vec<u8>),
    Lasting(pellucid_simd::Buffer),
}

// SAFETY: a block owns its bytes. A run writes only those that no one else can be reading: it
// has the block alone, or the bytes lie beyond the part of a cache that is in use.
unsafe impl Send for Block {}
// SAFETY: as above.
unsafe impl Sync for Block {}

impl Block {
    pub fn new(len: usize) -> Result<Self, Error> {
        Self::aligned(len, ALIGNMENT)
    }

    fn aligned(len: usize, alignment: usize) -> Result<Self, Error> {
        let padded = len.saturating_add(alignment - 1);
        let mut bytes =
            bytemuck::try_zeroed_vec::<u8>(padded).map_err(|()| Error::Memory { bytes: len })?;
        let start = bytes.as_mut_ptr().map_addr(|address| address.next_multiple_of(alignment));
        Ok(Self { _owner: Owner::Vector(bytes), start, len })
    }

    /// Slower to get and to give back, but quicker to use.
    fn lasting(len: usize) -> Result<Self, Error> {
        let buffer = pellucid_simd::Buffer::zeroed(&[len]).or(Err(Error::Memory { bytes: len }))?;
        Ok(Self { start: buffer.start(), _owner: Owner::Lasting(buffer), len })
    }

    pub fn start(&self) -> *mut u8 {
        self.start
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn as_slice(&self) -> &[u8] {
        // SAFETY: `len` bytes from `start` lie in the owner, which is never touched itself.
        unsafe { std::slice::from_raw_parts(self.start, self.len) }
    }

    pub fn as_mut_slice(&mut self) -> &mut [u8] {
        // SAFETY: as in `as_slice`, and the borrow is unique.
        unsafe { std::slice::from_raw_parts_mut(self.start, self.len) }
    }
}

// SAFETY: a block never moves its bytes, and gives them out for writing only while it is not shared.
unsafe impl Storage for Block {
    fn bytes(&self) -> &[u8] {
        self.as_slice()
    }
}

pub(crate) struct Workspace {
    pub frame: Vec<i64>,
    /// Counts the changes of symbols. An epoch whose stamp equals it need not be evaluated.
    pub version: u64,
    pub stamps: Vec<u64>,
    /// Those of the launch that is running.
    pub arguments: Vec<i64>,
    /// For each thread.
    pub shares: Vec<Share>,
    /// Where a tapped value is put into plain order.
    pub staging: Vec<u8>,
    /// The last is scratch.
    slots: Vec<Option<Arc<Block>>>,
    held: usize,
    limit: usize,
    exact: bool,
}

type Make = fn(usize) -> Result<Block, Error>;

pub(super) type Sizes = SmallVec<[usize; 6]>;

impl Workspace {
    pub fn new(schedule: &Schedule, limit: usize, threads: usize) -> Self {
        Self {
            frame: schedule.frame.clone(),
            version: 1,
            stamps: vec![0; schedule.epochs.len()],
            arguments: Vec::new(),
            shares: (0..threads).map(|_| Share::default()).collect(),
            staging: Vec::new(),
            slots: vec![None; schedule.slots + 1],
            held: 0,
            limit,
            exact: EXACT.get(),
        }
    }

    pub fn set_symbol(&mut self, register: Register, value: i64) {
        self.version += u64::from(std::mem::replace(&mut self.frame[register], value) != value);
    }

    #[inline]
    pub fn address(&self, [base, offset]: Address) -> i64 {
        self.frame[base].wrapping_add(self.frame[offset])
    }

    pub fn shape(&self, operand: &Operand) -> Sizes {
        operand.shape.iter().map(|&register| self.frame[register] as usize).collect()
    }

    pub fn strides(&self, operand: &Operand) -> SmallVec<[isize; 6]> {
        operand.strides.iter().map(|&register| self.frame[register] as isize).collect()
    }

    /// Checks that the run may hold this much more.
    pub fn afford(&self, bytes: usize) -> Result<(), LimitError> {
        LimitError::check("run_memory", self.limit, self.held.saturating_add(bytes))
    }

    #[inline]
    pub fn allocate(&mut self, buffer: Buffer, bytes: usize) -> Result<*mut u8, Error> {
        // An output's block is used again once the caller has dropped it.
        let kept = buffer.escapes
            && self.slots[buffer.slot].as_mut().is_some_and(|block| Arc::get_mut(block).is_none());
        let make = if buffer.escapes { Block::new } else { Block::lasting };
        let start = self.reserve(buffer.slot, bytes, kept, make)?;
        self.frame[buffer.pointer] = start as i64;
        Ok(start)
    }

    #[inline]
    pub fn scratch(&mut self, bytes: usize) -> Result<*mut u8, Error> {
        self.reserve(self.slots.len() - 1, bytes, false, Block::lasting)
    }

    #[inline]
    fn reserve(
        &mut self,
        slot: usize,
        bytes: usize,
        replace: bool,
        make: Make,
    ) -> Result<*mut u8, Error> {
        match &self.slots[slot] {
            Some(block) if block.len >= bytes && !replace && !self.exact => Ok(block.start),
            _ => self.replace(slot, bytes, make),
        }
    }

    fn replace(&mut self, slot: usize, bytes: usize, make: Make) -> Result<*mut u8, Error> {
        let old = self.slots[slot].take().map_or(0, |block| block.len);
        self.held -= old;
        self.afford(bytes)?;
        // Sizes that creep up from run to run must not cost an allocation each time.
        let roomy = bytes.max(old + old / 4);
        let block = match self.exact {
            true if slot + 1 < self.slots.len() && bytes > 0 => Block::aligned(bytes, 1),
            true => Block::new(bytes),
            false if old < bytes && self.afford(roomy).is_ok() => make(roomy),
            false => make(bytes),
        }?;
        self.held += block.len;
        Ok(self.slots[slot].insert(Arc::new(block)).start)
    }

    pub fn block(&self, slot: usize) -> Option<Arc<Block>> {
        self.slots[slot].clone()
    }

    /// The elements of an operand in plain order: where they lie, or else copied to `staging`.
    ///
    /// # Safety
    /// The operand is one of this run's that has been computed, and whose buffer is alive.
    pub unsafe fn view<'v>(
        &'v self,
        operand: &Operand,
        shape: &'v [usize],
        staging: &'v mut Vec<u8>,
    ) -> Result<TensorView<'v>, Error> {
        let (size, strides) = (operand.dtype.size(), self.strides(operand));
        let len = byte_size(operand.dtype, shape).unwrap_or(usize::MAX);
        let view =
            |bytes| TensorView::from_bytes(operand.dtype, shape, bytes).map_err(Error::internal);
        if len == 0 {
            return view(&[]);
        }
        let reaches = shape.iter().zip(&strides).map(|(&len, stride)| (len as isize - 1) * stride);
        let (below, above) = reaches
            .fold((0, 0), |(below, above), reach| (below - reach.min(0), above + reach.max(0)));
        let lowest =
            (self.address(operand.address) as *const u8).wrapping_sub(below as usize * size);
        // SAFETY: these are the operand's lowest and highest elements, which lie in one buffer.
        let span =
            unsafe { std::slice::from_raw_parts(lowest, (below + above + 1) as usize * size) };
        let mut axes = shape.iter().zip(strides.iter().zip(contiguous_strides(shape)));
        if axes.all(|(&len, (&own, plain))| len == 1 || own == plain) {
            return view(span);
        }
        self.afford(len)?;
        staging
            .try_reserve(len.saturating_sub(staging.len()))
            .map_err(|_| Error::Memory { bytes: len })?;
        staging.resize(len.max(staging.len()), 0);
        copy_strided(span, size, below as usize, shape, &strides, &mut staging[..len]);
        view(&staging[..len])
    }
}
