//! Convolution with a group for each channel, and so a channel in each lane.
//!
//! Groups of a few channels take a turn for each: the inputs stay in their lanes, and after every
//! turn the sums rotate by one lane within the group.
//!
//! A run of output pixels reads its input through a table of pointers, in which padding points to
//! zeros. So borders need no code of their own.

use super::{Conv, ConvOperands, ConvShape, Weights};
use crate::buffer::{AllocError, Buffer};
use crate::isa::dispatch;
use crate::job::{Grid, Split, product};
use crate::microkernel::{Bounds, clamp};
use crate::vector::{MAX_LANES, Vector, kernel};
use crate::{Isa, Tile};

/// The output pixels in a run. The widths of most networks' images are multiples of it.
const RUN: usize = 7;

/// Whether groups have as many inputs as outputs, and vectors hold whole groups.
pub(super) fn suits(isa: Isa, shape: &ConvShape) -> bool {
    shape.in_channels == shape.out_channels
        && isa.lanes().is_multiple_of(shape.group_inputs())
        && (shape.groups > 1 || shape.in_channels == 1)
}

/// The channel `by` after `channel`, going round its group of `size`, a power of two.
fn rotated(channel: usize, by: usize, size: usize) -> usize {
    channel & !(size - 1) | (channel + by) & (size - 1)
}

/// Lays out a zero for each channel; then, for each vector of channels, one for each turn and tap.
pub(super) unsafe fn pack(
    isa: Isa,
    shape: &ConvShape,
    weights: Weights,
) -> Result<Buffer, AllocError> {
    let (lanes, taps, turns) = (isa.lanes(), shape.taps(), shape.group_inputs());
    let vectors = shape.out_channels.div_ceil(lanes);
    let packed = Buffer::zeroed(&[vectors, shape.depth().saturating_add(1), lanes, 4])?;
    for channel in 0..shape.out_channels {
        for turn in 0..turns {
            let first =
                (vectors + (channel / lanes * turns + turn) * taps) * lanes + channel % lanes;
            for tap in 0..taps {
                let [y, x] = [tap / shape.kernel[1], tap % shape.kernel[1]];
                let src = weights.at([rotated(channel, turn, turns), channel % turns, y, x]);
                // SAFETY: the caller vouches for the weight, and its place is within the buffer.
                unsafe { *packed.start::<f32>().add(first + tap * lanes) = src.read_unaligned() };
            }
        }
    }
    Ok(packed)
}

/// Rows are pixels: whole lines, unless lines are very long. The one column is all channels.
pub(super) fn grid(shape: &ConvShape, operands: &ConvOperands, threads: usize) -> Grid {
    let (most, width) = (8192 / shape.out_channels, operands.out_size[1].max(1));
    let unit = if width <= (4 * most).max(RUN) { width } else { RUN };
    let rows = Split::at_most(operands.pixels(), unit, most).shared(unit, 1, threads);
    Grid { items: 1, rows, cols: Split::into_pieces(shape.out_channels, 1, 1) }
}

pub(super) fn scratch_bytes(conv: &Conv) -> usize {
    product(&[conv.shape.taps(), RUN, size_of::<*const f32>()])
}

pub(super) unsafe fn run(conv: &Conv, weights: &Buffer, task: usize, scratch: *mut u8) -> Tile {
    let (_, pixels, channels) = conv.grid.task(task);
    let (shape, [height, width]) = (conv.shape, conv.operands.out_size);
    let mut at = pixels.start;
    while at < pixels.end {
        let (line, x) = (at / width, at % width);
        let end = width.min(x + pixels.end - at);
        let line = Line {
            conv,
            weights,
            table: scratch.cast(),
            image: line / height,
            y: line % height,
            start: x,
            end,
        };
        // SAFETY: the line is part of this task's tile, and the scratch holds its table.
        unsafe {
            dispatch!(conv.isa, V => match (shape.kernel[1], shape.strides[1], shape.dilations[1]) {
                (3, 1, 1) => line.run::<V, 3, 1>(),
                (3, 2, 1) => line.run::<V, 3, 2>(),
                (5, 1, 1) => line.run::<V, 5, 1>(),
                (5, 2, 1) => line.run::<V, 5, 2>(),
                (7, 1, 1) => line.run::<V, 7, 1>(),
                _ => line.run::<V, 1, 1>(),
            });
        }
        at += end - x;
    }
    Tile::new(0, pixels, channels)
}

/// Part of a line of the output.
struct Line<'a> {
    conv: &'a Conv<'a>,
    weights: &'a Buffer,
    table: *mut *const f32,
    image: usize,
    y: usize,
    start: usize,
    end: usize,
}

impl Line<'_> {
    /// A row of the table serves `TAPS` adjacent taps. With one, any kernel can be computed.
    unsafe fn run<V: Vector, const TAPS: usize, const STRIDE: usize>(&self) {
        let (conv, channels) = (self.conv, self.conv.shape.out_channels);
        let ([height, width], [kernel_height, kernel_width]) =
            (conv.operands.out_size, conv.shape.kernel);
        let ConvOperands { in_stride, out_stride, .. } = conv.operands;
        let zeros = self.weights.start::<f32>().cast_const();
        let turns = conv.shape.group_inputs();
        let rotation: [u32; MAX_LANES] = std::array::from_fn(|lane| rotated(lane, 1, turns) as u32);

        // SAFETY: the table points only to whole pixels or to zeros, and no access passes `channels`.
        unsafe {
            kernel!(
                V,
                for x in (self.start..self.end).step_by(RUN) {
                    let (mut entry, step) =
                        (self.table, if TAPS == 1 { conv.shape.strides[1] } else { 1 });
                    for tap_y in 0..kernel_height {
                        let line = conv.pixel(self.image, conv.source(0, self.y, tap_y), 0);
                        let (line, len) =
                            line.map_or((zeros, 0), |line| (line, conv.operands.in_size[1]));
                        for tap_x in (0..kernel_width).step_by(TAPS) {
                            let mut in_x = conv.source(1, x, tap_x);
                            let mut pixel = line.wrapping_add(in_x.wrapping_mul(in_stride));
                            for _ in 0..(RUN - 1) * STRIDE + TAPS {
                                *entry = if in_x < len { pixel } else { zeros };
                                (entry, in_x) = (entry.add(1), in_x.wrapping_add(step));
                                pixel = pixel.wrapping_add(step.wrapping_mul(in_stride));
                            }
                        }
                    }
                    let run = Run {
                        table: self.table,
                        table_rows: kernel_height * kernel_width / TAPS,
                        weights: zeros.add(channels.next_multiple_of(V::LANES)),
                        bias: if conv.operands.bias.is_null() { zeros } else { conv.operands.bias },
                        out: conv
                            .operands
                            .out
                            .add(((self.image * height + self.y) * width + x) * out_stride),
                        bounds: conv.operands.bounds,
                        out_stride,
                        pixels: self.end - x,
                        turns,
                        rotation: rotation.as_ptr().cast(),
                    };
                    let whole = channels - channels % V::LANES;
                    for channel in (0..whole).step_by(V::LANES) {
                        run.vector::<V, TAPS, STRIDE>(channel, V::LANES);
                    }
                    if whole < channels {
                        run.vector::<V, TAPS, STRIDE>(whole, channels % V::LANES);
                    }
                }
            )
        }
    }
}

struct Run {
    table: *const *const f32,
    table_rows: usize,
    weights: *const f32,
    bias: *const f32,
    out: *mut f32,
    bounds: Bounds,
    out_stride: usize,
    /// How many to store, at most.
    pixels: usize,
    turns: usize,
    /// The permutation of the sums after a turn.
    rotation: *const f32,
}

impl Run {
    /// Computes `lanes` channels from `channel`.
    #[inline(always)]
    unsafe fn vector<V: Vector, const TAPS: usize, const STRIDE: usize>(
        &self,
        channel: usize,
        lanes: usize,
    ) {
        let span = (RUN - 1) * STRIDE + TAPS;
        // SAFETY: the caller vouches for these channels of all that the fields describe.
        unsafe {
            let mut sums = [V::load_up_to(self.bias.add(channel), lanes); RUN];
            let mut weights = self.weights.add(channel * self.turns * self.table_rows * TAPS);
            for _ in 0..self.turns {
                for row in 0..self.table_rows {
                    for tap in 0..TAPS {
                        let weight = V::load(weights);
                        weights = weights.add(V::LANES);
                        for pixel in 0..RUN {
                            let src = *self.table.add(row * span + pixel * STRIDE + tap);
                            sums[pixel] =
                                V::load_up_to(src.add(channel), lanes).mul_add(weight, sums[pixel]);
                        }
                    }
                }
                if self.turns == 1 {
                    break;
                }
                for sum in &mut sums {
                    *sum = sum.permute(V::load(self.rotation));
                }
            }
            if self.bounds.is_some() {
                for sum in &mut sums {
                    *sum = clamp(*sum, self.bounds);
                }
            }
            for pixel in 0..RUN {
                if pixel < self.pixels {
                    sums[pixel].store_up_to(self.out.add(pixel * self.out_stride + channel), lanes);
                }
            }
        }
    }
}
