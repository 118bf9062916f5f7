//! Convolution with so few output channels that they would not fill a vector.
//!
//! Each output is a dot product, with a lane for each element of the patch. The patch is read
//! where it lies, a *stretch* of adjacent elements at a time, unless it reaches the padding or
//! the pixels have gaps.

use std::ops::Range;

use super::{Conv, ConvOperands, ConvShape, Weights, direct};
use crate::buffer::{AllocError, Buffer};
use crate::isa::dispatch;
use crate::job::{Grid, Split, product};
use crate::microkernel::clamp;
use crate::vector::{MAX_LANES, Vector, kernel};
use crate::{Isa, Matrix, Tile};

/// The output channels in a register tile, unless there are only one or two.
const BLOCK: usize = 4;
/// The most pixels in a register tile.
const MOST_PIXELS: usize = 8;

impl ConvShape {
    /// Whether [`ConvAlgorithm::Dots`](super::ConvAlgorithm::Dots) beats the direct algorithm.
    pub fn suits_dots(&self) -> bool {
        // In the time of one instruction on eight lanes: a sum across the lanes, and for the
        // direct algorithm, copying an element of a patch and multiplying by it.
        const SUM: f64 = 12.0;
        const DIRECT: f64 = 1.75;
        let (stretches, len) = self.stretches();
        let outputs = self.out_channels.next_multiple_of(self.block()) as f64;
        let each = product(&[stretches[0], stretches[1], len.div_ceil(8)]) as f64 + SUM;
        let direct = DIRECT * self.depth() as f64;
        self.groups == 1 && (1..=8).contains(&self.out_channels) && outputs * each < direct
    }

    /// How many stretches a patch has down and across, and the elements in each.
    fn stretches(&self) -> ([usize; 2], usize) {
        match self.dilations[1] {
            1 => ([self.kernel[0], 1], self.kernel[1].saturating_mul(self.in_channels)),
            _ => (self.kernel, self.in_channels),
        }
    }

    fn block(&self) -> usize {
        if self.out_channels <= 2 { 1 } else { BLOCK }
    }
}

/// For each block of outputs, stretch and vector of it, lays out a vector for each output.
pub(super) unsafe fn pack(
    isa: Isa,
    shape: &ConvShape,
    weights: Weights,
) -> Result<Buffer, AllocError> {
    let (([down, across], len), block, lanes) = (shape.stretches(), shape.block(), isa.lanes());
    let (vectors, blocks) = (len.div_ceil(lanes), shape.out_channels.div_ceil(block));
    let packed = Buffer::zeroed(&[blocks, down, across, vectors, block, lanes, 4])?;
    for out in 0..shape.out_channels {
        for index in 0..shape.depth() {
            let (tap, channel) = (index / shape.in_channels, index % shape.in_channels);
            let src = weights.at([out, channel, tap / shape.kernel[1], tap % shape.kernel[1]]);
            let vector =
                (out / block * down * across + index / len) * vectors + index % len / lanes;
            let place = (vector * block + out % block) * lanes + index % len % lanes;
            // SAFETY: the caller vouches for the weight, and its place is within the buffer.
            unsafe { *packed.start::<f32>().add(place) = src.read_unaligned() };
        }
    }
    Ok(packed)
}

/// Rows are pixels. The one column is all channels.
pub(super) fn grid(shape: &ConvShape, operands: &ConvOperands, threads: usize) -> Grid {
    const UNIT: usize = 24;
    let rows = Split::at_most(operands.pixels(), UNIT, 32 * UNIT).shared(UNIT, 1, threads);
    Grid { items: 1, rows, cols: Split::into_pieces(shape.out_channels, 1, 1) }
}

pub(super) fn scratch_bytes(conv: &Conv) -> usize {
    product(&[MOST_PIXELS, conv.shape.depth().saturating_add(MAX_LANES), 4])
}

pub(super) unsafe fn run(conv: &Conv, weights: &Buffer, task: usize, scratch: *mut u8) -> Tile {
    let (_, pixels, channels) = conv.grid.task(task);
    let (weights, some, scratch) = (weights.start(), pixels.clone(), scratch.cast());
    // SAFETY: the pixels are this task's, and the scratch holds the patches of a register tile.
    unsafe {
        dispatch!(conv.isa, V => match conv.shape.block() {
            1 => tiles::<V, MOST_PIXELS, 1>(conv, weights, some, scratch),
            _ if V::LANES > 8 => tiles::<V, 6, BLOCK>(conv, weights, some, scratch),
            _ => tiles::<V, 3, BLOCK>(conv, weights, some, scratch),
        })
    }
    Tile::new(0, pixels, channels)
}

/// Where the patches of a register tile lie. Steps count elements.
struct Patches<const PIXELS: usize> {
    starts: [*const f32; PIXELS],
    /// From one stretch to the next, down and across.
    steps: [usize; 2],
}

unsafe fn tiles<V: Vector, const PIXELS: usize, const OUTPUTS: usize>(
    conv: &Conv,
    weights: *const f32,
    pixels: Range<usize>,
    scratch: *mut f32,
) {
    let (shape, ConvOperands { in_size, out_size, bias, bounds, out, out_stride, .. }) =
        (conv.shape, conv.operands);
    let (([down, across], len), [last_y, last_x]) =
        (shape.stretches(), shape.kernel.map(|n| n - 1));
    let (channels, block_len) =
        (shape.out_channels, down * across * len.next_multiple_of(V::LANES));
    let in_image = [[shape.dilations[0], in_size[1]], [shape.dilations[1], 1]]
        .map(|[dilation, pixels]| product(&[dilation, pixels, shape.in_channels]));
    // SAFETY: each patch lies within the image or is gathered, and stores stop at `pixels`.
    unsafe {
        kernel!(V, {
            let mut pixel = pixels.start;
            while pixel < pixels.end {
                let (line, x) = (pixel / out_size[1], pixel % out_size[1]);
                let (image, y) = (line / out_size[0], line % out_size[0]);
                let count = PIXELS.min(out_size[1] - x).min(pixels.end - pixel);
                let first = conv.pixel(image, conv.source(0, y, 0), conv.source(1, x, 0));
                let corner = [conv.source(0, y, last_y), conv.source(1, x + count - 1, last_x)];
                let (start, stride, steps) = match first
                    .zip(conv.pixel(image, corner[0], corner[1]))
                {
                    Some((first, _)) if conv.has_dense_input() => {
                        (first, shape.strides[1] * shape.in_channels, in_image)
                    }
                    _ => {
                        let stride = shape.depth() + MAX_LANES;
                        let patches = Matrix::dense(scratch, stride);
                        direct::gather(conv, pixel..pixel + count, 0, 0..shape.depth(), patches);
                        (patches.ptr, stride, [across * len, len])
                    }
                };
                // A tile with fewer pixels repeats its last.
                let mut patches = Patches { starts: [start; PIXELS], steps };
                for i in 1..PIXELS {
                    patches.starts[i] = start.add(i.min(count - 1) * stride);
                }
                for first in (0..channels).step_by(OUTPUTS) {
                    let weights = weights.add(first * block_len);
                    let sums = patches.dots::<V, OUTPUTS>(weights, [down, across], len);
                    for output in 0..OUTPUTS.min(channels - first) {
                        let mut results = [0.0; MAX_LANES];
                        for i in 0..PIXELS {
                            results[i] = sums[i][output];
                        }
                        for at in (0..count).step_by(V::LANES) {
                            let mut some = V::load(results.as_ptr().add(at));
                            if !bias.is_null() {
                                some = some.add(V::broadcast(bias.add(first + output)));
                            }
                            clamp(some, bounds).canonical().store(results.as_mut_ptr().add(at));
                        }
                        for i in 0..count {
                            out.add((pixel + i) * out_stride + first + output)
                                .write_unaligned(results[i]);
                        }
                    }
                }
                pixel += count;
            }
        })
    }
}

impl<const PIXELS: usize> Patches<PIXELS> {
    #[inline(always)]
    unsafe fn dots<V: Vector, const OUTPUTS: usize>(
        &self,
        mut weights: *const f32,
        [down, across]: [usize; 2],
        len: usize,
    ) -> [[f32; OUTPUTS]; PIXELS] {
        let whole = len - len % V::LANES;
        // SAFETY: no load passes a stretch, whose weights fill whole vectors.
        unsafe {
            let mut sums = [[V::splat(0.0); OUTPUTS]; PIXELS];
            for y in 0..down {
                for x in 0..across {
                    let start = y * self.steps[0] + x * self.steps[1];
                    for at in (start..start + whole).step_by(V::LANES) {
                        self.accumulate(&mut sums, &mut weights, at, V::LANES);
                    }
                    if whole < len {
                        self.accumulate(&mut sums, &mut weights, start + whole, len - whole);
                    }
                }
            }
            let mut dots = [[0.0; OUTPUTS]; PIXELS];
            for i in 0..PIXELS {
                for output in 0..OUTPUTS {
                    dots[i][output] = sums[i][output].sum();
                }
            }
            dots
        }
    }

    /// Adds `lanes` elements from `at` of each patch times the weights, and moves past those.
    #[inline(always)]
    unsafe fn accumulate<V: Vector, const OUTPUTS: usize>(
        &self,
        sums: &mut [[V; OUTPUTS]; PIXELS],
        weights: &mut *const f32,
        at: usize,
        lanes: usize,
    ) {
        // SAFETY: the caller vouches for these elements, and for a vector for each output.
        unsafe {
            let mut inputs = [V::splat(0.0); PIXELS];
            for i in 0..PIXELS {
                inputs[i] = V::load_up_to(self.starts[i].add(at), lanes);
            }
            for output in 0..OUTPUTS {
                let weight = V::load(*weights);
                *weights = weights.add(V::LANES);
                for i in 0..PIXELS {
                    sums[i][output] = inputs[i].mul_add(weight, sums[i][output]);
                }
            }
        }
    }
}
