//! The memory that buffers lie in.

use pellucid_tensor::Storage;

use crate::error::Error;

/// That of a cache line.
pub const ALIGNMENT: usize = 64;

/// Zeroed bytes that generated code writes through a pointer.
pub struct Block {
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
// has the block alone, or shares it with just the decoder's state, which it has borrowed.
unsafe impl Send for Block {}
// SAFETY: as above.
unsafe impl Sync for Block {}

impl Block {
    pub fn new(len: usize) -> Result<Self, Error> {
        Self::aligned(len, ALIGNMENT)
    }

    pub fn aligned(len: usize, alignment: usize) -> Result<Self, Error> {
        let padded = len.saturating_add(alignment - 1);
        let mut bytes =
            bytemuck::try_zeroed_vec::<u8>(padded).map_err(|()| Error::Memory { bytes: len })?;
        let start = bytes.as_mut_ptr().map_addr(|address| address.next_multiple_of(alignment));
        Ok(Self { _owner: Owner::Vector(bytes), start, len })
    }

    /// Slower to get and to give back, but quicker to use.
    pub fn lasting(len: usize) -> Result<Self, Error> {
        let buffer = pellucid_simd::Buffer::zeroed(&[len]).or(Err(Error::Memory { bytes: len }))?;
        Ok(Self { start: buffer.start(), _owner: Owner::Lasting(buffer), len })
    }

    pub fn start(&self) -> *mut u8 {
        self.start
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `bytes`, and the borrow is unique.
        unsafe { std::slice::from_raw_parts_mut(self.start, self.len) }
    }
}

// SAFETY: a block never moves its bytes, and one that is in a tensor is not written again until
// that tensor is gone.
unsafe impl Storage for Block {
    fn bytes(&self) -> &[u8] {
        // SAFETY: `len` bytes from `start` lie in the owner, which is never touched itself.
        unsafe { std::slice::from_raw_parts(self.start, self.len) }
    }
}
