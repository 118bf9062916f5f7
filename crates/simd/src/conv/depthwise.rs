//! Convolution with a group for each channel, and so a channel in each lane.
//!
//! A run of output pixels reads its input through a table of pointers, in which padding points to
//! zeros. So borders need no code of their own.

use super::{Conv, ConvOperands, ConvShape, Weights};
use crate::buffer::{AllocError, Buffer};
use crate::isa::dispatch;
use crate::job::{Grid, Split, product};
use crate::vector::{Vector, kernel};
use crate::{Isa, Tile};

/// The output pixels in a run. The widths of most networks' images are multiples of it.
const RUN: usize = 7;

/// Lays out a zero for each channel, and then for each vector of channels a vector for each tap.
pub(super) unsafe fn pack(
    isa: Isa,
    shape: &ConvShape,
    weights: Weights,
) -> Result<Buffer, AllocError> {
    let (lanes, taps) = (isa.lanes(), shape.taps());
    let vectors = shape.groups.div_ceil(lanes);
    let packed = Buffer::zeroed(&[vectors, taps.saturating_add(1), lanes, 4])?;
    for channel in 0..shape.groups {
        for tap in 0..taps {
            let src = weights.at([channel, 0, tap / shape.kernel[1], tap % shape.kernel[1]]);
            let at = (vectors + channel / lanes * taps + tap) * lanes + channel % lanes;
            // SAFETY: the caller vouches for the weight, and `at` is within the buffer.
            unsafe { *packed.start::<f32>().add(at) = src.read_unaligned() };
        }
    }
    Ok(packed)
}

/// Rows are pixels: whole lines, unless lines are very long. The one column is all channels.
pub(super) fn grid(shape: &ConvShape, operands: &ConvOperands, threads: usize) -> Grid {
    let (most, width) = (8192 / shape.groups, operands.out_size[1].max(1));
    let unit = if width <= (4 * most).max(RUN) { width } else { RUN };
    let rows = Split::at_most(operands.pixels(), unit, most).shared(unit, 1, threads);
    Grid { items: 1, rows, cols: Split::into_pieces(shape.groups, 1, 1) }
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
        let (conv, channels) = (self.conv, self.conv.shape.groups);
        let ([height, width], [kernel_height, kernel_width]) =
            (conv.operands.out_size, conv.shape.kernel);
        let zeros = self.weights.start::<f32>().cast_const();
        let step = if TAPS == 1 { conv.shape.strides[1] } else { 1 };
        // SAFETY: the table points only to whole pixels or to zeros, and no access passes `channels`.
        unsafe {
            kernel!(
                V,
                for x in (self.start..self.end).step_by(RUN) {
                    let mut entry = self.table;
                    for tap_y in 0..kernel_height {
                        let in_y = conv.source(0, self.y, tap_y);
                        for tap_x in (0..kernel_width).step_by(TAPS) {
                            let mut in_x = conv.source(1, x, tap_x);
                            for _ in 0..(RUN - 1) * STRIDE + TAPS {
                                *entry = conv.pixel(self.image, in_y, in_x).unwrap_or(zeros);
                                (entry, in_x) = (entry.add(1), in_x.wrapping_add(step));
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
                            .add(((self.image * height + self.y) * width + x) * channels),
                        channels,
                        pixels: self.end - x,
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
    channels: usize,
    /// How many to store, at most.
    pixels: usize,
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
            let weights = self.weights.add(channel * self.table_rows * TAPS);
            for row in 0..self.table_rows {
                for tap in 0..TAPS {
                    let weight = V::load(weights.add((row * TAPS + tap) * V::LANES));
                    for pixel in 0..RUN {
                        let src = *self.table.add(row * span + pixel * STRIDE + tap);
                        sums[pixel] =
                            V::load_up_to(src.add(channel), lanes).mul_add(weight, sums[pixel]);
                    }
                }
            }
            for pixel in 0..RUN {
                if pixel < self.pixels {
                    sums[pixel].store_up_to(self.out.add(pixel * self.channels + channel), lanes);
                }
            }
        }
    }
}
