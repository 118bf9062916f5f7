//! Two-dimensional convolution of channels-last images.

mod depthwise;
mod direct;
mod dots;
mod line;
mod winograd;

use crate::buffer::{AllocError, Buffer};
use crate::job::{Grid, product};
use crate::matrix::step;
use crate::{Bounds, CompactMatrix, Isa, Job, Matrix, PackedMatrix, Rhs, Tile, Width};

pub use line::winograd_line_tile;
pub use winograd::winograd_tile;

/// All about a convolution that is known before its input is. Pairs are height, then width.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ConvShape {
    /// Of all groups together: a multiple of `groups`.
    pub in_channels: usize,
    /// Of all groups together: a multiple of `groups`.
    pub out_channels: usize,
    pub groups: usize,
    pub kernel: [usize; 2],
    pub strides: [usize; 2],
    pub dilations: [usize; 2],
}

impl ConvShape {
    /// Whether Winograd's algorithm applies: 3x3, with one group and no stride or dilation.
    pub fn suits_winograd(&self) -> bool {
        (self.kernel, self.strides, self.dilations, self.groups) == ([3, 3], [1, 1], [1, 1], 1)
    }

    pub(crate) fn group_inputs(&self) -> usize {
        self.in_channels / self.groups
    }

    pub(crate) fn group_outputs(&self) -> usize {
        self.out_channels / self.groups
    }

    pub(crate) fn taps(&self) -> usize {
        product(&self.kernel)
    }

    /// The multiply-adds of one output element.
    pub(crate) fn depth(&self) -> usize {
        self.taps().saturating_mul(self.group_inputs())
    }
}

/// How a convolution is computed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ConvAlgorithm {
    /// By the definition.
    Direct,
    /// Winograd's F(4x4, 3x3) if `tile` is 4, or else F(2x2, 3x3). It rounds differently: by the
    /// size of a tile's pixels, so that an exact zero may come out as noise of either sign.
    Winograd { tile: usize },
    /// Winograd's algorithm along the [line axis](ConvShape::line_axis), for `tile` outputs at
    /// once, from 4 to 7. Images that are too small for it are computed directly.
    WinogradLine { tile: usize },
    /// By the definition, as dot products: for one group with few output channels.
    Dots,
}

/// A convolution's weights, laid out for its kernels.
#[derive(Debug)]
pub struct PackedConv {
    isa: Isa,
    shape: ConvShape,
    weights: Packed,
}

#[derive(Debug)]
enum Packed {
    /// A matrix for each group, with a row for each tap and input channel.
    Direct(PackedMatrix),
    /// As `Direct`, for one group.
    Compact(CompactMatrix),
    Depthwise(Buffer),
    Winograd(winograd::Transformed),
    Line(line::Transformed),
    Dots(Buffer),
}

/// The algorithm of one job, and the weights that it reads.
#[derive(Clone, Copy, Debug)]
enum Method<'a> {
    Direct(Rhs<'a>),
    Depthwise(&'a Buffer),
    Winograd(&'a winograd::Transformed),
    Line(&'a line::Transformed),
    Dots(&'a Buffer),
}

/// Where weights of `[out_channels, in_channels / groups, height, width]` lie.
#[derive(Clone, Copy)]
struct Weights {
    ptr: *const f32,
    strides: [isize; 4],
}

impl Weights {
    fn at(self, index: [usize; 4]) -> *const f32 {
        (0..4).fold(self.ptr, |ptr, axis| step(ptr, index[axis], self.strides[axis]))
    }
}

impl PackedConv {
    /// Packs `weights` of `[out_channels, in_channels / groups, height, width]`, which have the
    /// element `strides`. `width` must hold them exactly; all but the direct product ignore it.
    /// A shape that `algorithm` does not apply to is computed directly.
    ///
    /// # Safety
    ///
    /// Every weight is readable.
    pub unsafe fn new(
        isa: Isa,
        shape: ConvShape,
        weights: *const f32,
        strides: [isize; 4],
        algorithm: ConvAlgorithm,
        width: Width,
    ) -> Result<PackedConv, AllocError> {
        let ConvShape { in_channels, out_channels, groups, .. } = shape;
        assert!(
            groups > 0 && in_channels % groups == 0 && out_channels % groups == 0,
            "uneven groups"
        );
        let (isa, weights) = (Isa::best(Some(isa)), Weights { ptr: weights, strides });
        // SAFETY: the caller vouches for the weights, and `best` for the instruction set.
        let weights = unsafe {
            match algorithm {
                ConvAlgorithm::Winograd { tile } if shape.suits_winograd() => {
                    Packed::Winograd(winograd::pack(isa, &shape, weights, tile)?)
                }
                ConvAlgorithm::WinogradLine { tile }
                    if shape.line_axis().is_some() && line::TILE_LENGTHS.contains(&tile) =>
                {
                    Packed::Line(line::pack(isa, &shape, weights, tile)?)
                }
                ConvAlgorithm::Dots if groups == 1 && shape.depth() > 0 => {
                    Packed::Dots(dots::pack(isa, &shape, weights)?)
                }
                _ if depthwise::suits(isa, &shape) => {
                    Packed::Depthwise(depthwise::pack(isa, &shape, weights)?)
                }
                _ => Packed::Direct(direct::pack(isa, &shape, weights, width)?),
            }
        };
        Ok(PackedConv { isa, shape, weights })
    }

    /// A convolution of one group, whose matrix has a row for each tap and input channel.
    pub fn compact(shape: ConvShape, matrix: CompactMatrix) -> PackedConv {
        let expected = (1, shape.depth(), shape.out_channels);
        assert!((shape.groups, matrix.k, matrix.n) == expected, "weights of another shape");
        PackedConv { isa: matrix.isa, shape, weights: Packed::Compact(matrix) }
    }

    /// The shape that it was packed for.
    pub fn shape(&self) -> &ConvShape {
        &self.shape
    }

    /// The memory that it holds.
    pub fn bytes(&self) -> usize {
        match &self.weights {
            Packed::Direct(matrix) => matrix.bytes(),
            Packed::Depthwise(buffer) | Packed::Dots(buffer) => buffer.bytes(),
            Packed::Line(weights) => weights.bytes(),
            Packed::Compact(matrix) => matrix.k * matrix.n,
            Packed::Winograd(weights) => weights.bytes(),
        }
    }
}

/// The images of a convolution. Pairs are height, then width.
#[derive(Clone, Copy, Debug)]
pub struct ConvOperands {
    pub batch: usize,
    pub in_size: [usize; 2],
    pub out_size: [usize; 2],
    /// The zeros above and to the left. Those below and to the right follow from `out_size`.
    pub pads: [usize; 2],
    /// `[batch, height, width, in_channels]`, with pixels `in_stride` elements apart.
    pub input: *const f32,
    pub in_stride: usize,
    /// `[out_channels]`, or null for none.
    pub bias: *const f32,
    pub bounds: Bounds,
    /// `[batch, height, width, out_channels]`, with pixels `out_stride` elements apart.
    pub out: *mut f32,
    pub out_stride: usize,
}

impl ConvOperands {
    fn pixels(&self) -> usize {
        product(&[self.batch, self.out_size[0], self.out_size[1]])
    }
}

/// The job of a convolution.
#[derive(Debug)]
pub struct Conv<'a> {
    isa: Isa,
    shape: &'a ConvShape,
    method: Method<'a>,
    operands: ConvOperands,
    /// What this counts is up to each algorithm.
    grid: Grid,
}

// SAFETY: tasks only read the inputs, and write disjoint tiles.
unsafe impl Sync for Conv<'_> {}

impl<'a> Conv<'a> {
    /// Plans the job for about `threads` threads.
    pub fn new(packed: &'a PackedConv, operands: ConvOperands, threads: usize) -> Conv<'a> {
        let PackedConv { isa, ref shape, ref weights } = *packed;
        let method = match weights {
            Packed::Direct(weights) => Method::Direct(Rhs::Packed(weights)),
            Packed::Compact(weights) => Method::Direct(Rhs::Compact(weights)),
            Packed::Depthwise(weights) => Method::Depthwise(weights),
            Packed::Winograd(weights) => Method::Winograd(weights),
            Packed::Line(weights) if weights.pays(shape, &operands) => Method::Line(weights),
            Packed::Line(weights) => Method::Direct(Rhs::Packed(&weights.direct)),
            Packed::Dots(weights) => Method::Dots(weights),
        };
        let grid = match method {
            Method::Direct(_) => direct::grid(isa, shape, &operands, threads),
            Method::Depthwise(_) => depthwise::grid(shape, &operands, threads),
            Method::Line(weights) => line::grid(isa, shape, &operands, weights, threads),
            Method::Dots(_) => dots::grid(shape, &operands, threads),
            Method::Winograd(weights) => {
                winograd::grid(isa, shape, &operands, weights.tile, threads)
            }
        };
        Conv { isa, shape, method, operands, grid }
    }

    /// Whether one pixel's channels are followed at once by the next's.
    fn has_dense_input(&self) -> bool {
        self.operands.in_stride == self.shape.in_channels
    }

    /// A row for each pixel.
    fn output(&self) -> Matrix {
        Matrix::dense(self.operands.out, self.operands.out_stride)
    }

    /// The input's coordinate on `axis` under `tap` of output `index`. In the padding it is past
    /// the end, by wrapping if need be.
    #[inline(always)]
    fn source(&self, axis: usize, index: usize, tap: usize) -> usize {
        let (stride, dilation) = (self.shape.strides[axis], self.shape.dilations[axis]);
        index
            .wrapping_mul(stride)
            .wrapping_add(tap.wrapping_mul(dilation))
            .wrapping_sub(self.operands.pads[axis])
    }

    /// The channels of an input pixel, unless it is padding.
    #[inline(always)]
    fn pixel(&self, image: usize, y: usize, x: usize) -> Option<*const f32> {
        let [height, width] = self.operands.in_size;
        (y < height && x < width).then(|| {
            self.operands
                .input
                .wrapping_add(((image * height + y) * width + x) * self.operands.in_stride)
        })
    }
}

// SAFETY: each task has its own tile of the grid, and writes just that.
unsafe impl Job for Conv<'_> {
    fn tasks(&self) -> usize {
        self.grid.tasks()
    }

    fn scratch_bytes(&self) -> usize {
        match self.method {
            Method::Direct(_) => direct::scratch_bytes(self),
            Method::Depthwise(_) => depthwise::scratch_bytes(self),
            Method::Line(weights) => line::scratch_bytes(self, weights),
            Method::Dots(_) => dots::scratch_bytes(self),
            Method::Winograd(weights) => winograd::scratch_bytes(self, weights.tile),
        }
    }

    fn work(&self) -> usize {
        product(&[self.operands.pixels(), self.shape.out_channels, self.shape.depth()])
    }

    unsafe fn run(&self, task: usize, scratch: *mut u8) -> Tile {
        // SAFETY: the caller's promise is the same.
        unsafe {
            match self.method {
                Method::Direct(weights) => direct::run(self, weights, task, scratch),
                Method::Depthwise(weights) => depthwise::run(self, weights, task, scratch),
                Method::Line(weights) => line::run(self, weights, task, scratch),
                Method::Dots(weights) => dots::run(self, weights, task, scratch),
                Method::Winograd(weights) => winograd::run(self, weights, task, scratch),
            }
        }
    }
}
