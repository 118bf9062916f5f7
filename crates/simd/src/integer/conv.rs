//! Convolution of channels-last images of 8 bits, as a product of patches and weights.

use super::depthwise::{self, Depthwise};
use super::patches::Patches;
use super::product::{self, Product};
use super::stage::DenseRows;
use super::{IntInput, IntMatrix, IntOutput, PackedIntMatrix};
use crate::job::{Grid, product};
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
    /// Just past the input.
    pub(super) fn end(&self, shape: &ConvShape) -> *const u8 {
        let [height, width] = self.in_size;
        self.input.ptr.wrapping_add(self.batch * height * width * shape.in_channels)
    }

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
        let IntConvOperands { in_size, out_size, pads, input: a, out, .. } = operands;
        let (group, pixels, cols) = grid.task(task);
        let (b, channels) = (&groups[group], shape.in_channels);
        let product = Product { a, b, out, first_col: group * b.n };
        let is_pointwise = (shape.kernel, shape.strides, pads, in_size, shape.groups)
            == ([1, 1], [1, 1], [0, 0], out_size, 1);
        // SAFETY: the caller's promise is the same, and both sources start at the task's pixels.
        unsafe {
            if is_pointwise {
                let next = a.ptr.wrapping_add(pixels.start * channels);
                product.run(
                    grid,
                    task,
                    DenseRows { next, len: channels, end: operands.end(&shape) },
                    scratch,
                );
            } else {
                product.run(
                    grid,
                    task,
                    Patches::new(shape, operands, group, pixels.start),
                    scratch,
                );
            }
        }
        Tile::new(0, pixels, product.first_col + cols.start..product.first_col + cols.end)
    }
}
