//! What a microkernel is given at run time.

use pellucid_simd::{Bounds, IntInput, Isa, Job, Matrix};
use pellucid_tensor::DType;
use smallvec::SmallVec;

use crate::error::Error;

/// An index into a run's [`Frame`].
pub type Register = usize;

/// The sizes and addresses of one run.
pub type Frame = [i64];

/// A strided tensor, by the registers that say where it lies. Strides count elements.
#[derive(Clone, Debug)]
pub struct Operand {
    pub dtype: DType,
    /// Their sum is the address of the first element.
    pub address: [Register; 2],
    pub shape: Vec<Register>,
    pub strides: Vec<Register>,
}

impl Operand {
    #[inline]
    pub fn within<'a>(&'a self, frame: &'a Frame) -> Placed<'a> {
        Placed { operand: self, frame }
    }
}

/// An operand as it lies in one run.
#[derive(Clone, Copy)]
pub struct Placed<'a> {
    operand: &'a Operand,
    frame: &'a Frame,
}

impl Placed<'_> {
    #[inline]
    pub fn dtype(self) -> DType {
        self.operand.dtype
    }

    #[inline]
    pub fn rank(self) -> usize {
        self.operand.shape.len()
    }

    #[inline]
    pub fn size(self, axis: usize) -> usize {
        self.frame[self.operand.shape[axis]] as usize
    }

    #[inline]
    pub fn stride(self, axis: usize) -> isize {
        self.frame[self.operand.strides[axis]] as isize
    }

    #[inline(always)]
    pub fn shape(self) -> SmallVec<[usize; 6]> {
        let mut shape = SmallVec::new();
        (0..self.rank()).for_each(|axis| shape.push(self.size(axis)));
        shape
    }

    #[inline]
    pub fn strides(self) -> SmallVec<[isize; 6]> {
        (0..self.rank()).map(|axis| self.stride(axis)).collect()
    }

    #[inline]
    pub fn pointer<T>(self) -> *mut T {
        let [base, offset] = self.operand.address;
        self.frame[base].wrapping_add(self.frame[offset]) as *mut T
    }

    /// From one run of the innermost axis to the next, where it is [`Pitched`](crate::Need::Pitched)
    /// in this order.
    #[inline]
    pub fn pitch(self, order: &[usize]) -> usize {
        let Some((&columns, rows)) = order.split_last() else { return 1 };
        let moves = rows.iter().rfind(|&&axis| self.size(axis) > 1);
        moves.map_or(self.size(columns), |&axis| self.stride(axis) as usize)
    }

    /// The last two axes.
    #[inline]
    pub fn matrix(self) -> Matrix {
        let (row_stride, col_stride) = (self.stride(self.rank() - 2), self.stride(self.rank() - 1));
        Matrix { ptr: self.pointer(), row_stride, col_stride }
    }

    /// The first element of an operand of u8 or i8, and whether it is i8.
    ///
    /// # Safety
    ///
    /// It has one, and is alive.
    #[inline]
    pub unsafe fn level(self) -> (i32, bool) {
        // SAFETY: the caller's promise.
        let (byte, signed) = (unsafe { *self.pointer::<u8>() }, self.dtype() == DType::I8);
        (if signed { (byte as i8).into() } else { byte.into() }, signed)
    }
}

/// One run of a microkernel.
pub struct Call<'a> {
    pub frame: &'a Frame,
    /// The node's, with `None` for each that was packed.
    pub operands: &'a [Option<Operand>],
    pub result: Placed<'a>,
    pub sizes: &'a [Register],
    /// What to clamp the result to, if the microkernel [`clamps`](crate::Needs::clamps).
    pub bounds: Bounds,
    pub isa: Isa,
    pub threads: usize,
}

impl<'a> Call<'a> {
    #[inline]
    pub fn optional(&self, index: usize) -> Option<Placed<'a>> {
        Some(self.operands.get(index)?.as_ref()?.within(self.frame))
    }

    #[inline]
    pub fn operand(&self, index: usize) -> Result<Placed<'a>, Error> {
        self.optional(index).ok_or(Error::Unsuited)
    }

    /// A dense operand of u8 or i8, whose zero point is the next.
    ///
    /// # Safety
    ///
    /// That one is a scalar of the same dtype, and is alive.
    #[inline]
    pub unsafe fn integers(&self, index: usize) -> Result<IntInput, Error> {
        // SAFETY: the caller's promise.
        let (zero, signed) = unsafe { self.operand(index + 1)?.level() };
        Ok(IntInput { ptr: self.operand(index)?.pointer(), signed, zero })
    }

    /// One of the [`sizes`](crate::Needs::sizes) that the microkernel asked for.
    #[inline]
    pub fn size(&self, index: usize) -> usize {
        self.frame[self.sizes[index]] as usize
    }
}

/// The threads and the scratch memory of a run.
pub trait Runner {
    /// Memory that all threads share until the call ends, aligned to 64. It is given once a call.
    fn shared(&mut self, bytes: usize) -> Result<*mut u8, Error>;

    /// Runs a first phase to its end, such as one that quantizes the activations once for all.
    ///
    /// # Safety
    ///
    /// All that the job's operands describe is valid.
    unsafe fn prepare(&mut self, job: &dyn Job) -> Result<(), Error>;

    /// Runs the job that gives the result, and the kernel's epilogue on each of its tiles.
    ///
    /// # Safety
    ///
    /// As for `prepare`, and the job's output is the call's result.
    unsafe fn finish(&mut self, job: &dyn Job) -> Result<(), Error>;
}
