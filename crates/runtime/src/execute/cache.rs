//! Tensors that a decoder or a loop updates where they lie.

use std::sync::Arc;

use pellucid_tensor::{DType, Storage, byte_size};

use super::block::Block;
use super::strided::{Sizes, Strided};
use crate::error::Error;

/// A cache that grows has room for at least this many positions.
const LEAST_CAPACITY: usize = 64;

/// Clones share their memory. A decoder's state keeps one, which a failed run leaves as it was:
/// appending writes only beyond its shape, and [`SavedRows`] undoes the rest.
#[derive(Clone)]
pub(crate) struct Cache {
    block: Arc<Block>,
    pub dtype: DType,
    pub shape: Sizes,
    /// The shape that the block has room for. It differs from `shape` along one axis at most.
    pub room: Sizes,
}

impl Cache {
    /// A copy of a tensor, with no room to spare.
    pub fn new(tensor: &Strided<'_>) -> Result<Self, Error> {
        let mut block = Block::new(tensor.byte_len())?;
        tensor.write(block.bytes_mut());
        let (dtype, shape) = (tensor.dtype, tensor.shape.clone());
        Ok(Self { block: Arc::new(block), dtype, room: shape.clone(), shape })
    }

    pub fn contents(&self) -> Strided<'_> {
        Strided::corner(self.dtype, &self.shape, &self.room, self.block.bytes())
    }

    pub fn start(&self) -> *mut u8 {
        self.block.start()
    }

    pub fn shares_memory(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.block, &other.block)
    }

    /// Whether it has no spare room but along this axis.
    pub fn is_tight_but_for(&self, axis: Option<usize>) -> bool {
        (0..self.shape.len()).all(|own| Some(own) == axis || self.shape[own] == self.room[own])
    }

    /// Takes this shape if that only drops the end of the axis that has spare room.
    pub fn shorten(&mut self, shape: &[usize]) -> bool {
        let fits = |axis: usize| {
            let (new, old) = (shape[axis], self.shape[axis]);
            new == old || (new < old && self.is_tight_but_for(Some(axis)))
        };
        let possible = shape.len() == self.shape.len() && (0..shape.len()).all(fits);
        let changed = shape.iter().zip(&self.shape).filter(|(new, old)| new != old).count();
        if possible && changed <= 1 {
            self.shape.copy_from_slice(shape);
        }
        self.shape[..] == *shape
    }

    /// Makes an axis longer. Only when it is full does it move, to twice the room; `afford` is
    /// first asked for those bytes.
    pub fn lengthen(
        &mut self,
        axis: usize,
        length: usize,
        afford: impl FnOnce(usize) -> Result<(), Error>,
    ) -> Result<(), Error> {
        if length > self.room[axis] {
            let mut room = self.shape.clone();
            room[axis] = length.saturating_mul(2).max(LEAST_CAPACITY);
            let bytes = byte_size(self.dtype, &room).unwrap_or(usize::MAX);
            afford(bytes)?;
            let mut block = Block::new(bytes)?;
            // Each index of the outer axes has one run of bytes, which starts a pitch after the last.
            let position = room[axis + 1..].iter().product::<usize>() * self.dtype.size();
            let [used, old_pitch, new_pitch] =
                [&self.shape, &self.room, &room].map(|shape| shape[axis] * position);
            if used > 0 {
                let old_runs = self.block.bytes().chunks_exact(old_pitch);
                for (to, from) in block.bytes_mut().chunks_exact_mut(new_pitch).zip(old_runs) {
                    to[..used].copy_from_slice(&from[..used]);
                }
            }
            (self.block, self.room) = (Arc::new(block), room);
        }
        self.shape[axis] = length;
        Ok(())
    }
}

/// What rows of a decoder's caches held before a run overwrote them.
#[derive(Default)]
pub struct SavedRows {
    /// Where each lies, and its length.
    places: Vec<(*mut u8, usize)>,
    bytes: Vec<u8>,
}

impl SavedRows {
    /// # Safety
    /// The row is readable, and stays so until it is restored or forgotten.
    pub unsafe fn save(&mut self, row: *mut u8, len: usize) -> Result<(), Error> {
        self.bytes.try_reserve(len).or(Err(Error::Memory { bytes: len }))?;
        // SAFETY: the caller's promise.
        self.bytes.extend_from_slice(unsafe { std::slice::from_raw_parts(row, len) });
        self.places.push((row, len));
        Ok(())
    }

    pub fn byte_len(&self) -> usize {
        self.bytes.len()
    }

    /// Writes the rows back, the earliest last.
    ///
    /// # Safety
    /// Nothing else is using them.
    pub unsafe fn restore(&mut self) {
        while let Some((row, len)) = self.places.pop() {
            let start = self.bytes.len() - len;
            // SAFETY: `save` was promised that the row stays, and the caller that it is free.
            unsafe { row.copy_from_nonoverlapping(self.bytes[start..].as_ptr(), len) };
            self.bytes.truncate(start);
        }
    }

    pub fn forget(&mut self) {
        self.places.clear();
        self.bytes.clear();
    }
}
