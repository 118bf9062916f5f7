//! Depthwise convolution of 8-bit images. A piece of one vector of channels at a time is widened to
//! `f32`, in which sums of so few products are exact.

use std::ops::Range;

use super::IntConvOperands;
use crate::buffer::{AllocError, Buffer};
use crate::isa::dispatch;
use crate::job::{Grid, Split, product};
use crate::vector::{MAX_LANES, ROUND, Vector, kernel};
use crate::{ConvShape, Isa, Tile};

/// The sum of so many products stays under the 2^22 that [`ROUND`] takes.
const MOST_TAPS: usize = 64;

/// The pixels that are summed together. The sides of most networks' images are multiples of it.
const RUN: usize = 7;

/// About how many input pixels of a piece fit the first-level cache.
const PIECE: usize = 256;

pub(super) fn suits(shape: &ConvShape) -> bool {
    [shape.in_channels, shape.out_channels] == [shape.groups; 2] && shape.taps() <= MOST_TAPS
}

/// Items are images, and rows their lines. Only a task of one line has less than its width.
pub(super) fn grid(shape: &ConvShape, operands: &IntConvOperands, threads: usize) -> Grid {
    let (items, [height, width]) = (operands.batch, operands.out_size);
    let mut rows = Split::at_most(height, 1, if width > 1024 { 1 } else { 8 / shape.strides[0] });
    rows = rows.shared(1, items, threads);
    let mut cols = Split::into_pieces(width, RUN, 1);
    if rows.longest() == 1 {
        cols = Split::at_most(width, RUN, PIECE).shared(RUN, items * rows.count, threads);
    }
    Grid { items, rows, cols }
}

/// The width of the pieces of a task of so many lines.
fn piece_width(shape: &ConvShape, lines: usize) -> usize {
    (PIECE / product(&[lines.max(1), shape.strides[0], shape.strides[1], RUN])).max(1) * RUN
}

/// The input pixels along an axis that `outputs` read.
fn extent(shape: &ConvShape, axis: usize, outputs: usize) -> usize {
    let window = product(&[shape.kernel[axis] - 1, shape.dilations[axis]]);
    product(&[outputs.saturating_sub(1), shape.strides[axis]])
        .saturating_add(window)
        .saturating_add(1)
}

pub(super) fn scratch_bytes(shape: &ConvShape, grid: &Grid) -> usize {
    let bytes = |lines| {
        let width = piece_width(shape, lines);
        product(&[extent(shape, 0, lines), extent(shape, 1, width), 4 * MAX_LANES])
    };
    (1..=grid.rows.longest()).map(bytes).max().unwrap_or(0)
}

#[derive(Debug)]
pub(super) struct Depthwise {
    isa: Isa,
    /// `[vector of channels, tap, lane]`, less their zero points.
    weights: Buffer,
}

/// Some output pixels of one image, and some of their channels.
struct Piece<'a> {
    shape: &'a ConvShape,
    operands: IntConvOperands,
    image: usize,
    lines: Range<usize>,
    columns: Range<usize>,
    channel: usize,
    /// Their input, a vector for each pixel, in lines of `pitch`.
    widened: *mut f32,
    pitch: usize,
}

impl Depthwise {
    pub fn new(
        isa: Isa,
        shape: &ConvShape,
        levels: &[u8],
        signed: bool,
        zeros: &[i32],
    ) -> Result<Depthwise, AllocError> {
        let (lanes, taps) = (isa.lanes(), shape.taps());
        let weights = Buffer::zeroed(&[shape.groups.div_ceil(lanes), taps, lanes, 4])?;
        for (at, &level) in levels.iter().enumerate() {
            let (channel, tap) = (at / taps, at % taps);
            let level = if signed { i32::from(level as i8) } else { level.into() };
            let place = (channel / lanes * taps + tap) * lanes + channel % lanes;
            // SAFETY: there are `taps` levels for each of the groups.
            unsafe { *weights.start::<f32>().add(place) = (level - zeros[channel]) as f32 };
        }
        Ok(Depthwise { isa, weights })
    }

    /// # Safety
    ///
    /// As [`Job::run`](crate::Job::run), for a task of [`grid`].
    pub unsafe fn run(
        &self,
        shape: &ConvShape,
        operands: &IntConvOperands,
        (image, lines, columns): (usize, Range<usize>, Range<usize>),
        scratch: *mut u8,
    ) -> Tile {
        let width = piece_width(shape, lines.len());
        for start in columns.clone().step_by(width) {
            let columns = start..columns.end.min(start + width);
            for channel in (0..shape.groups).step_by(self.isa.lanes()) {
                let piece = Piece {
                    shape,
                    operands: *operands,
                    image,
                    lines: lines.clone(),
                    columns: columns.clone(),
                    channel,
                    widened: scratch.cast(),
                    pitch: extent(shape, 1, columns.len().next_multiple_of(RUN)),
                };
                // SAFETY: the piece lies within the task, for which the scratch is sized.
                unsafe {
                    let weights = self.weights.start::<f32>().add(channel * shape.taps());
                    dispatch!(self.isa, V => {
                        piece.widen::<V>();
                        piece.convolve::<V>(weights)
                    })
                }
            }
        }
        let [height, width] = operands.out_size;
        let pixels = lines.start * width + columns.start..(lines.end - 1) * width + columns.end;
        Tile::new(image * height * width, pixels, 0..shape.groups)
    }
}

impl Piece<'_> {
    unsafe fn widen<V: Vector>(&self) {
        let IntConvOperands { in_size: [height, width], pads, input, .. } = self.operands;
        let &Piece { shape, image, channel, widened, pitch, .. } = self;
        let (channels, lines) = (shape.groups, extent(shape, 0, self.lines.len()));
        let top = (self.lines.start * shape.strides[0]).wrapping_sub(pads[0]);
        let left = self.columns.start * shape.strides[1];
        // The part of a widened line that is no padding.
        let [start, end] = [pads[1], pads[1] + width].map(|x| x.saturating_sub(left).min(pitch));
        // SAFETY: loads stay within the image and its channels, and stores within the piece.
        unsafe {
            kernel!(
                V,
                for line in 0..lines {
                    let (y, dst) = (top.wrapping_add(line), widened.add(line * pitch * V::LANES));
                    let inside = if y < height { start..end } else { 0..0 };
                    let mut x = 0;
                    while x < pitch {
                        if x == inside.start && !inside.is_empty() {
                            let pixel = (image * height + y) * width + left + x - pads[1];
                            let mut at = pixel * channels + channel;
                            for x in inside.clone() {
                                let levels = input.centred::<V>(at, channels - channel);
                                levels.store(dst.add(x.wrapping_mul(V::LANES)));
                                at = at.wrapping_add(channels);
                            }
                            x = inside.end;
                        } else {
                            V::splat(0.0).store(dst.add(x * V::LANES));
                            x += 1;
                        }
                    }
                }
            )
        }
    }

    unsafe fn convolve<V: Vector>(&self, weights: *const f32) {
        let &Piece { shape, image, channel, widened, pitch, .. } = self;
        let IntConvOperands { out_size: [height, width], out, .. } = self.operands;
        let (lines, columns) = (self.lines.clone(), self.columns.clone());
        let [down, across] = [pitch * V::LANES, V::LANES];
        let (kernel, channels) = (shape.kernel, shape.groups);
        let strides = [shape.strides[0].wrapping_mul(down), shape.strides[1] * across];
        let taps = [shape.dilations[0].wrapping_mul(down), shape.dilations[1] * across];
        // SAFETY: the piece is widened for whole runs, and stores stop at its last pixel.
        unsafe {
            kernel!(V, {
                let out = out.columns::<V>(channel, channels - channel);
                for (line, y) in lines.enumerate() {
                    for x in columns.clone().step_by(RUN) {
                        let first =
                            widened.add(line * strides[0] + (x - columns.start) * strides[1]);
                        let (mut sums, mut weights) = ([V::splat(0.0); RUN], weights);
                        for tap_y in 0..kernel[0] {
                            let mut src = first.add(tap_y.wrapping_mul(taps[0]));
                            for _ in 0..kernel[1] {
                                let weight = V::load(weights);
                                for i in 0..RUN {
                                    let pixel = V::load(src.add(i.wrapping_mul(strides[1])));
                                    sums[i] = pixel.mul_add(weight, sums[i]);
                                }
                                (src, weights) = (src.wrapping_add(taps[1]), weights.add(V::LANES));
                            }
                        }
                        let pixel = (image * height + y) * width + x;
                        for i in 0..RUN {
                            if i < columns.end - x {
                                let sum =
                                    if out.are_scaled() { sums[i] } else { integers(sums[i]) };
                                out.store(pixel.wrapping_add(i), sum);
                            }
                        }
                    }
                }
            })
        }
    }
}

/// Whole numbers under 2^22, as `i32`.
#[inline(always)]
fn integers<V: Vector>(floats: V) -> V {
    let less_round = floats.constant(f32::from_bits(ROUND.to_bits().wrapping_neg()));
    floats.add(floats.constant(ROUND)).add_i32(less_round)
}
