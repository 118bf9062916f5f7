//! Strided views of memory.

/// Where the elements of an `f32` matrix lie. Strides count elements, and may be zero or negative.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Matrix {
    /// The first element, which need not be aligned.
    pub ptr: *const f32,
    /// From one row to the next.
    pub row_stride: isize,
    /// From one column to the next.
    pub col_stride: isize,
}

impl Matrix {
    /// A matrix whose rows of `cols` elements follow each other.
    #[inline]
    pub fn dense(ptr: *const f32, cols: usize) -> Matrix {
        Matrix { ptr, row_stride: cols as isize, col_stride: 1 }
    }

    /// The same elements, with rows and columns exchanged.
    #[inline]
    pub fn transposed(self) -> Matrix {
        Matrix { ptr: self.ptr, row_stride: self.col_stride, col_stride: self.row_stride }
    }

    #[inline(always)]
    pub(crate) fn at(self, row: usize, col: usize) -> *const f32 {
        step(step(self.ptr, row, self.row_stride), col, self.col_stride)
    }

    /// The part that starts at `row` and `col`.
    #[inline(always)]
    pub(crate) fn from(self, row: usize, col: usize) -> Matrix {
        Matrix { ptr: self.at(row, col), ..self }
    }
}

/// `ptr`, moved by `count` times `stride` elements.
#[inline(always)]
pub(crate) fn step<T>(ptr: *const T, count: usize, stride: isize) -> *const T {
    ptr.wrapping_offset((count as isize).wrapping_mul(stride))
}
