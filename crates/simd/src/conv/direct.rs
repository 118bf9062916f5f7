//! Convolution as a product of input patches and weights, gathered a block at a time.

use std::ops::Range;

use super::{Conv, ConvOperands, ConvShape, Weights};
use crate::buffer::{AllocError, Buffer};
use crate::isa::dispatch;
use crate::job::{Grid, Split};
use crate::pack::pack_panel;
use crate::product::{MAX_DEPTH, Product, Right, Start, depth_blocks, panel_bytes};
use crate::vector::{MAX_LANES, Vector, kernel};
use crate::{Isa, Matrix, PackedMatrix, Tile, Width};

/// Fills the panel `dst` with `cols` output channels from `first`, a row for each input channel
/// and tap, in that order.
pub(super) unsafe fn stage(
    isa: Isa,
    shape: &ConvShape,
    weights: Weights,
    first: usize,
    cols: usize,
    dst: *mut f32,
) {
    let ([height, width], [col_stride, channel, y, x]) = (shape.kernel, weights.strides);
    let row_stride = if shape.taps() == 1 { channel } else { 1 };
    let src = Matrix { ptr: weights.at([first, 0, 0, 0]), row_stride, col_stride };
    let dense = (width == 1 || x == 1)
        && (height == 1 || y == width as isize)
        && channel == shape.taps() as isize;
    // SAFETY: the caller vouches for these weights, and for a panel of `depth` rows.
    unsafe {
        if dense || shape.taps() == 1 {
            return pack_panel(isa, src, shape.depth(), cols, dst);
        }
        for row in 0..shape.depth() {
            let ptr = weights.at([first, row / shape.taps(), row / width % height, row % width]);
            pack_panel(isa, Matrix { ptr, ..src }, 1, cols, dst.add(row * isa.panel()));
        }
    }
}

pub(super) unsafe fn pack(
    isa: Isa,
    shape: &ConvShape,
    weights: Weights,
    width: Width,
) -> Result<PackedMatrix, AllocError> {
    let (inputs, outputs, taps, panel) =
        (shape.group_inputs(), shape.group_outputs(), shape.taps(), isa.panel());
    let packed = PackedMatrix::uninit(isa, shape.groups, shape.depth(), outputs, width)?;
    let staged = Buffer::new(&[2, shape.depth(), panel, 4])?;
    for group in 0..if shape.depth() == 0 || outputs == 0 { 0 } else { shape.groups } {
        for (index, first) in (0..outputs).step_by(panel).enumerate() {
            // SAFETY: `staged` holds two panels, and `packed` has this one.
            unsafe {
                let mut src = staged.start::<f32>();
                stage(
                    isa,
                    shape,
                    weights,
                    group * outputs + first,
                    panel.min(outputs - first),
                    src,
                );
                if taps > 1 {
                    let by_tap = src.add(shape.depth() * panel);
                    for tap in 0..taps {
                        let rows = Matrix::dense(src.add(tap * panel), taps * panel);
                        pack_panel(isa, rows, inputs, panel, by_tap.add(tap * inputs * panel));
                    }
                    src = by_tap;
                }
                packed.narrow(
                    src,
                    packed.panels(group).from(0, index).ptr.cast_mut(),
                    shape.depth(),
                );
            }
        }
    }
    Ok(packed)
}

/// Rows are pixels. Columns are output channels, or whole groups if there are several.
pub(super) fn grid(isa: Isa, shape: &ConvShape, operands: &ConvOperands, threads: usize) -> Grid {
    if shape.groups == 1 || shape.out_channels == 0 {
        return Grid::for_product(1, [operands.pixels(), shape.out_channels], isa.panel(), threads);
    }
    let rows = Split::at_most(operands.pixels(), 6, 96);
    let cols = Split::at_most(shape.groups, 1, 256 / shape.group_outputs());
    Grid { items: 1, rows, cols: cols.shared(1, rows.count, threads) }
}

/// Whether the input, as it lies, is the matrix of patches.
fn is_pointwise(conv: &Conv) -> bool {
    let ConvOperands { in_size, out_size, pads, .. } = conv.operands;
    (conv.shape.kernel, conv.shape.strides, pads, in_size) == ([1, 1], [1, 1], [0, 0], out_size)
}

pub(super) fn scratch_bytes(conv: &Conv) -> usize {
    let depth = conv.shape.depth().min(MAX_DEPTH);
    let patches = if is_pointwise(conv) { 0 } else { conv.grid.rows.longest() * depth + MAX_LANES };
    panel_bytes(depth) + 4 * patches
}

pub(super) unsafe fn run(
    conv: &Conv,
    weights: &PackedMatrix,
    task: usize,
    scratch: *mut u8,
) -> Tile {
    let (shape, ConvOperands { input, bias, out, .. }) = (conv.shape, conv.operands);
    let (_, pixels, cols) = conv.grid.task(task);
    let (outputs, all_depth) = (shape.group_outputs(), shape.depth());
    let (groups, cols) = if shape.groups == 1 { (0..1, cols) } else { (cols, 0..outputs) };
    let patches = scratch.wrapping_add(panel_bytes(all_depth)).cast::<f32>();
    for group in groups.clone() {
        let (first_in, first_out) = (group * shape.group_inputs(), group * outputs + cols.start);
        let panels = weights.panels(group).from(0, cols.start / conv.isa.panel());
        for depth in depth_blocks(all_depth) {
            let a = if is_pointwise(conv) {
                Matrix::dense(input, shape.in_channels).from(pixels.start, first_in + depth.start)
            } else {
                // SAFETY: the scratch holds this block of patches after its panel.
                unsafe {
                    dispatch!(conv.isa, V => gather::<V>(conv, pixels.clone(), first_in, depth.clone(), patches))
                };
                Matrix::dense(patches, depth.len())
            };
            let product = Product {
                rows: pixels.len(),
                cols: cols.len(),
                depth: depth.len(),
                a,
                b: Right::Panels(panels.from(depth.start, 0)),
                c: out.wrapping_add(pixels.start * shape.out_channels + first_out),
                c_stride: shape.out_channels as isize,
                start: match depth.start {
                    0 if bias.is_null() => Start::Zero,
                    0 => Start::Row(bias.wrapping_add(first_out)),
                    _ => Start::Output,
                },
                next: Some(panels.following(depth.end, all_depth, cols.len(), conv.isa)),
            };
            // SAFETY: the block lies within the operands, and the scratch begins with a panel.
            unsafe { product.run(conv.isa, scratch.cast()) };
        }
    }
    Tile::new(0, pixels, groups.start * outputs + cols.start..(groups.end - 1) * outputs + cols.end)
}

/// Writes the part `depth` of each pixel's patch, over the channels from `first_in`, as the dense
/// rows of `dst`. It may write a vector more.
unsafe fn gather<V: Vector>(
    conv: &Conv,
    pixels: Range<usize>,
    first_in: usize,
    depth: Range<usize>,
    mut dst: *mut f32,
) {
    if depth.is_empty() {
        return;
    }
    let (shape, [height, width]) = (conv.shape, conv.operands.out_size);
    let (inputs, kernel_width, in_width) =
        (shape.group_inputs(), shape.kernel[1], conv.operands.in_size[1]);
    let first_tap = depth.start / inputs;
    let start = (first_tap / kernel_width, first_tap % kernel_width, depth.start % inputs);
    // Then the taps of a row of the kernel are one run of the input.
    let adjacent = shape.groups == 1 && shape.dilations[1] == 1;
    let (mut image, mut y, mut x) =
        (pixels.start / width / height, pixels.start / width % height, pixels.start % width);
    // SAFETY: each run lies within a row of the input, and the runs add up to `depth`.
    unsafe {
        kernel!(
            V,
            for _ in pixels {
                let (mut tap_y, mut tap_x, mut channel) = start;
                let mut left = depth.len();
                while left > 0 {
                    let in_x = conv.source(1, x, tap_x);
                    let src = conv.pixel(image, conv.source(0, y, tap_y), in_x);
                    let taps = if adjacent && src.is_some() {
                        (kernel_width - tap_x).min(in_width - in_x)
                    } else {
                        1
                    };
                    let len = left.min(taps * inputs - channel);
                    for at in (0..len).step_by(V::LANES) {
                        match src {
                            Some(src) => V::load_up_to(src.add(first_in + channel + at), len - at),
                            None => V::splat(0.0),
                        }
                        .store(dst.add(at));
                    }
                    (dst, left, channel, tap_x) = (dst.add(len), left - len, 0, tap_x + taps);
                    if tap_x == kernel_width {
                        (tap_y, tap_x) = (tap_y + 1, 0);
                    }
                }
                x += 1;
                if x == width {
                    (image, y, x) =
                        if y + 1 == height { (image + 1, 0, 0) } else { (image, y + 1, 0) };
                }
            }
        )
    }
}
