//! Convolution of channels-last images of 8 bits, as a product of patches and weights.

use super::depthwise::{self, Depthwise};
use super::product::{self, Product};
use super::stage::{DenseRows, Rows};
use super::{BLOCK, IntInput, IntMatrix, IntOutput, PackedIntMatrix};
use crate::job::{Grid, product};
use crate::vector::opaque;
use crate::{AllocError, ConvShape, Isa, Job, Tile};

/// An integer convolution's weights and their zero points, laid out for its kernels.
#[derive(Debug)]
pub struct PackedIntConv {
    shape: ConvShape,
    weights: Packed,
}

#[derive(Debug)]
enum Packed {
    /// A matrix for each group, with a row for each tap and input channel.
    Groups(Vec<PackedIntMatrix>),
    Depthwise(Depthwise),
}

impl PackedIntConv {
    /// `weights` are `[out_channels, in_channels / groups, height, width]`, and `i8` if `signed`.
    /// `zeros` has a zero point for each output channel.
    pub fn new(
        isa: Isa,
        shape: ConvShape,
        weights: &[u8],
        signed: bool,
        zeros: &[i32],
    ) -> Result<PackedIntConv, AllocError> {
        let (inputs, outputs, depth) = (shape.group_inputs(), shape.group_outputs(), shape.depth());
        let channels = [inputs, outputs].map(|channels| channels * shape.groups);
        assert!(channels == [shape.in_channels, shape.out_channels], "uneven groups");
        let lengths = [product(&[shape.out_channels, depth]), shape.out_channels];
        assert!([weights.len(), zeros.len()] == lengths, "weights of another shape");
        if depthwise::suits(&shape) {
            let packed = Depthwise::new(Isa::best(Some(isa)), &shape, weights, signed, zeros)?;
            return Ok(PackedIntConv { shape, weights: Packed::Depthwise(packed) });
        }
        let group = |group: usize| {
            let filters = &weights[group * outputs * depth..][..outputs * depth];
            let by_tap = (shape.taps() > 1 && depth > 0).then(|| by_tap(filters, &shape));
            let ptr = by_tap.as_deref().unwrap_or(filters).as_ptr();
            let matrix = IntMatrix { ptr, row_stride: 1, col_stride: depth as isize, signed };
            let zeros = &zeros[group * outputs..][..outputs];
            // SAFETY: there is a filter of `depth` for each column.
            unsafe { PackedIntMatrix::new(isa, matrix, depth, outputs, zeros) }
        };
        // With no outputs there may be any number of groups.
        let groups = (0..if outputs == 0 { 1 } else { shape.groups }).map(group);
        Ok(PackedIntConv { shape, weights: Packed::Groups(groups.collect::<Result<_, _>>()?) })
    }
}

/// The filters with their channels innermost.
fn by_tap(filters: &[u8], shape: &ConvShape) -> Vec<u8> {
    let (mut all, depth) = (vec![0; filters.len()], shape.depth());
    for (from, to) in filters.chunks_exact(depth).zip(all.chunks_exact_mut(depth)) {
        for (tap, to) in to.chunks_exact_mut(shape.group_inputs()).enumerate() {
            let channels = from.chunks_exact(shape.taps());
            to.iter_mut().zip(channels).for_each(|(to, taps)| *to = taps[tap]);
        }
    }
    all
}

/// The images of an integer convolution. Pairs are height, then width.
#[derive(Clone, Copy, Debug)]
pub struct IntConvOperands {
    pub batch: usize,
    pub in_size: [usize; 2],
    pub out_size: [usize; 2],
    /// Above and to the left. Padding has the zero point.
    pub pads: [usize; 2],
    /// `[batch, height, width, in_channels]`
    pub input: IntInput,
    /// A row for each pixel.
    pub out: IntOutput,
}

impl IntConvOperands {
    fn pixels(&self) -> usize {
        product(&[self.batch, self.out_size[0], self.out_size[1]])
    }
}

/// The job of an integer convolution.
#[derive(Debug)]
pub struct IntConv<'a> {
    packed: &'a PackedIntConv,
    operands: IntConvOperands,
    grid: Grid,
}

// SAFETY: tasks only read the inputs, and write disjoint tiles.
unsafe impl Sync for IntConv<'_> {}

impl<'a> IntConv<'a> {
    /// Plans the job for about `threads` threads.
    pub fn new(packed: &'a PackedIntConv, operands: IntConvOperands, threads: usize) -> Self {
        let grid = match &packed.weights {
            Packed::Groups(b) => product::grid(b.len(), operands.pixels(), &b[0], threads),
            Packed::Depthwise(_) => depthwise::grid(&packed.shape, &operands, threads),
        };
        IntConv { packed, operands, grid }
    }
}

// SAFETY: each task has its own tile of the grid, and writes just that.
unsafe impl Job for IntConv<'_> {
    fn tasks(&self) -> usize {
        self.grid.tasks()
    }

    fn scratch_bytes(&self) -> usize {
        match &self.packed.weights {
            Packed::Groups(b) => product::scratch_bytes(&self.grid, &b[0]),
            Packed::Depthwise(_) => depthwise::scratch_bytes(&self.packed.shape, &self.grid),
        }
    }

    fn work(&self) -> usize {
        let shape = &self.packed.shape;
        product(&[self.operands.pixels(), shape.out_channels, shape.depth()])
    }

    unsafe fn run(&self, task: usize, scratch: *mut u8) -> Tile {
        let (shape, operands, grid) = (self.packed.shape, self.operands, &self.grid);
        let groups = match &self.packed.weights {
            Packed::Groups(groups) => groups,
            // SAFETY: the caller's promise is the same.
            Packed::Depthwise(weights) => unsafe {
                return weights.run(&shape, &operands, grid.task(task), scratch);
            },
        };
        let IntConvOperands { batch, in_size, out_size, pads, input: a, out } = operands;
        let (group, pixels, cols) = grid.task(task);
        let (b, channels) = (&groups[group], shape.in_channels);
        let product = Product { a, b, out, first_col: group * b.n };
        let end = a.ptr.wrapping_add(batch * in_size[0] * in_size[1] * channels);
        let is_pointwise = (shape.kernel, shape.strides, pads, in_size, shape.groups)
            == ([1, 1], [1, 1], [0, 0], out_size, 1);
        // SAFETY: the caller's promise is the same, and both sources start at the task's pixels.
        unsafe {
            if is_pointwise {
                let next = a.ptr.wrapping_add(pixels.start * channels);
                product.run(grid, task, DenseRows { next, len: channels, end }, scratch);
            } else {
                let (line, x) = (pixels.start / out_size[1], pixels.start % out_size[1]);
                let (image, at) = (line / out_size[0], [line % out_size[0], x]);
                let inputs = shape.group_inputs();
                let patches = Patches { shape, operands, group, inputs, image, at, end };
                product.run(grid, task, patches, scratch);
            }
        }
        Tile::new(0, pixels, product.first_col + cols.start..product.first_col + cols.end)
    }
}

/// What the windows of one group see, pixel after pixel.
struct Patches {
    shape: ConvShape,
    operands: IntConvOperands,
    group: usize,
    /// The channels of a group.
    inputs: usize,
    image: usize,
    /// The next output pixel.
    at: [usize; 2],
    /// Just past the input.
    end: *const u8,
}

impl Patches {
    /// The input's coordinate under a tap. In the padding it is past the end, by wrapping if need be.
    #[inline(always)]
    fn source(&self, axis: usize, tap: usize) -> usize {
        let start = self.at[axis].wrapping_mul(self.shape.strides[axis]);
        let reach = tap.wrapping_mul(self.shape.dilations[axis]);
        start.wrapping_add(reach).wrapping_sub(self.operands.pads[axis])
    }

    /// Writes `len` bytes of the input, or of padding, and perhaps on to the end of a block.
    #[inline(always)]
    unsafe fn copy(&self, src: Option<*const u8>, dst: *mut u8, len: usize) {
        // SAFETY: the caller vouches for `len` bytes of both, and for a block more of `dst`.
        unsafe {
            match src {
                Some(src) if self.end.addr() - src.addr() >= len.wrapping_add(BLOCK) => {
                    let mut at = 0;
                    while at < len {
                        src.add(at).copy_to_nonoverlapping(dst.add(at), BLOCK);
                        at = opaque(at.wrapping_add(BLOCK));
                    }
                }
                Some(src) => src.copy_to_nonoverlapping(dst, len),
                None => dst.write_bytes(self.operands.input.zero as u8, len),
            }
        }
    }
}

impl Rows for Patches {
    #[inline(always)]
    unsafe fn next(&mut self, line: *mut u8) -> *const u8 {
        let ConvShape { kernel, dilations, groups, in_channels, .. } = self.shape;
        let IntConvOperands { in_size: [height, width], out_size, input, .. } = self.operands;
        let (left, right) = (self.source(1, 0), self.source(1, kernel[1] - 1));
        // Then the taps of a row of the kernel are one piece of the input.
        let adjacent = groups == 1 && dilations[1] == 1 && left <= right && right < width;
        let (pieces, taps) = if adjacent { (1, kernel[1]) } else { (kernel[1], 1) };
        let (mut dst, len) = (line, taps * self.inputs);
        for tap_y in 0..kernel[0] {
            let y = self.source(0, tap_y);
            for tap_x in 0..pieces {
                let x = self.source(1, tap_x);
                let src = (y < height && x < width).then(|| {
                    let pixel = (self.image * height + y) * width + x;
                    input.ptr.wrapping_add(pixel * in_channels + self.group * self.inputs)
                });
                // SAFETY: the piece lies within a line of the input, and all add up to the depth.
                unsafe { self.copy(src, dst, len) };
                dst = dst.wrapping_add(len);
            }
        }
        self.at[1] += 1;
        if self.at[1] == out_size[1] {
            self.at = [self.at[0] + 1, 0];
            if self.at[0] == out_size[0] {
                (self.image, self.at) = (self.image + 1, [0, 0]);
            }
        }
        line
    }
}
