//! Convolution as a product of input patches and weights, gathered a block at a time.

use std::ops::Range;

use super::{Conv, ConvOperands, ConvShape, Weights};
use crate::buffer::{AllocError, Buffer};
use crate::isa::dispatch;
use crate::job::{Grid, Split};
use crate::pack::pack_panel;
use crate::product::{MAX_DEPTH, Product, Start, depth_blocks, panel_bytes};
use crate::vector::{MAX_LANES, Vector, kernel, opaque};
use crate::{Isa, Matrix, PackedMatrix, Rhs, Tile, Width};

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
    let staged = Buffer::on_heap(&[2, shape.depth(), panel, 4])?;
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

fn patch_stride(depth: usize) -> usize {
    depth.next_multiple_of(MAX_LANES) + MAX_LANES
}

pub(super) fn scratch_bytes(conv: &Conv) -> usize {
    bytes_for(conv, conv.grid.rows.longest())
}

/// The scratch for a panel, and for the patches of so many pixels.
fn bytes_for(conv: &Conv, pixels: usize) -> usize {
    let depth = conv.shape.depth().min(MAX_DEPTH);
    let patches = if is_pointwise(conv) { 0 } else { pixels * patch_stride(depth) };
    panel_bytes(depth) + 4 * patches
}

pub(super) unsafe fn run(conv: &Conv, weights: Rhs, task: usize, scratch: *mut u8) -> Tile {
    let (_, pixels, cols) = conv.grid.task(task);
    let (outputs, out) = (conv.shape.group_outputs(), conv.output());
    let (groups, cols) = if conv.shape.groups == 1 { (0..1, cols) } else { (cols, 0..outputs) };
    for group in groups.clone() {
        let dst = out.from(pixels.start, group * outputs + cols.start);
        // SAFETY: this is part of the task's tile, for which the scratch is sized.
        unsafe { compute(conv, weights, group, pixels.clone(), cols.clone(), dst, scratch) };
    }
    Tile::new(0, pixels, groups.start * outputs + cols.start..(groups.end - 1) * outputs + cols.end)
}

/// Writes the channels `cols` of a group, for `pixels`, as the rows of `dst`.
unsafe fn compute(
    conv: &Conv,
    weights: Rhs,
    group: usize,
    pixels: Range<usize>,
    cols: Range<usize>,
    dst: Matrix,
    scratch: *mut u8,
) {
    let (shape, ConvOperands { input, in_stride, bias, bounds, .. }) = (conv.shape, conv.operands);
    let (first_in, all_depth) = (group * shape.group_inputs(), shape.depth());
    let patches = scratch.wrapping_add(panel_bytes(all_depth)).cast();
    let patches = Matrix::dense(patches, patch_stride(all_depth.min(MAX_DEPTH)));
    for depth in depth_blocks(all_depth) {
        let a = if is_pointwise(conv) {
            Matrix::dense(input, in_stride).from(pixels.start, first_in + depth.start)
        } else {
            // SAFETY: the scratch holds this block of patches after its panel.
            unsafe { gather(conv, pixels.clone(), first_in, depth.clone(), patches) };
            patches
        };
        let (b, next) = weights.block(group, &depth, &cols);
        let product = Product {
            rows: pixels.len(),
            cols: cols.len(),
            depth: depth.len(),
            a,
            b,
            c: dst.ptr.cast_mut(),
            c_stride: dst.row_stride,
            start: match depth.start {
                0 if bias.is_null() => Start::Zero,
                0 => Start::Row(bias.wrapping_add(group * shape.group_outputs() + cols.start)),
                _ => Start::Output,
            },
            bounds: bounds.filter(|_| depth.end == all_depth),
            next,
        };
        // SAFETY: the block lies within the operands, and the scratch begins with a panel.
        unsafe { product.run(conv.isa, scratch.cast()) };
    }
}

/// The pixels that [`mend`] computes at once.
const MENDED: usize = 24;

pub(super) fn mending_bytes(conv: &Conv) -> usize {
    bytes_for(conv, MENDED) + 4 * MENDED * conv.grid.cols.longest()
}

/// Computes again each NaN that another algorithm has left in its tile. There is one group.
pub(super) unsafe fn mend(
    conv: &Conv,
    weights: &PackedMatrix,
    pixels: Range<usize>,
    cols: Range<usize>,
    scratch: *mut u8,
) {
    let fresh = Matrix::dense(scratch.wrapping_add(bytes_for(conv, MENDED)).cast(), cols.len());
    for first in pixels.clone().step_by(MENDED) {
        let (some, out) = (first..pixels.end.min(first + MENDED), conv.output());
        let places = (0..some.len()).flat_map(|row| (0..cols.len()).map(move |col| (row, col)));
        let place = |(row, col)| out.at(first + row, cols.start + col).cast_mut();
        // SAFETY: these are elements of the caller's tile, and the scratch has room for as many.
        unsafe {
            let mut spoilt = places.filter(|&at| place(at).read_unaligned().is_nan()).peekable();
            if spoilt.peek().is_some() {
                compute(conv, Rhs::Packed(weights), 0, some, cols.clone(), fresh, scratch);
                spoilt.for_each(|at| place(at).write_unaligned(*fresh.at(at.0, at.1)));
            }
        }
    }
}

/// Writes the part `depth` of the patches of `pixels`, over the channels from `first_in`, as the
/// rows of `dst`. Each row needs room for a vector more.
pub(super) unsafe fn gather(
    conv: &Conv,
    pixels: Range<usize>,
    first_in: usize,
    depth: Range<usize>,
    dst: Matrix,
) {
    if depth.is_empty() {
        return;
    }
    let (shape, [height, width]) = (conv.shape, conv.operands.out_size);
    let (inputs, kernel_width, in_width) =
        (shape.group_inputs(), shape.kernel[1], conv.operands.in_size[1]);
    let first_tap = depth.start / inputs;
    // Then the taps of a row of the kernel are one piece of the input.
    let adjacent = shape.groups == 1 && shape.dilations[1] == 1 && conv.has_dense_input();
    let mut pixel = pixels.start;
    while pixel < pixels.end {
        let (image, y, x) = (pixel / width / height, pixel / width % height, pixel % width);
        // Patches that reach neither side's padding are copied together; the others one by one.
        let (left, right) = (conv.source(1, x, 0), conv.source(1, x, kernel_width - 1));
        let inner = if left <= right && right < in_width {
            (in_width - right).div_ceil(shape.strides[1].max(1))
        } else {
            1
        };
        let count = inner.min(width - x).min(pixels.end - pixel);
        let (mut tap_y, mut tap_x) = (first_tap / kernel_width, first_tap % kernel_width);
        let (mut done, mut channel) = (0, depth.start % inputs);
        while done < depth.len() {
            let in_x = conv.source(1, x, tap_x);
            let src = conv.pixel(image, conv.source(0, y, tap_y), in_x);
            let taps = if adjacent && src.is_some() {
                (kernel_width - tap_x).min(in_width - in_x)
            } else {
                1
            };
            let len = (depth.len() - done).min(taps * inputs - channel);
            let stride = shape.strides[1].wrapping_mul(conv.operands.in_stride);
            let src = src.map(|src| Matrix::dense(src.wrapping_add(first_in + channel), stride));
            // SAFETY: each piece lies within a line of the input, and they add up to `depth`.
            unsafe {
                dispatch!(conv.isa, V => copy::<V>(src, dst.from(pixel - pixels.start, done), count, len))
            };
            (done, channel, tap_x) = (done + len, 0, tap_x + taps);
            if tap_x == kernel_width {
                (tap_y, tap_x) = (tap_y + 1, 0);
            }
        }
        pixel += count;
    }
}

/// Copies `rows` dense rows of `len`, or zeros, and writes on to the end of a vector.
unsafe fn copy<V: Vector>(src: Option<Matrix>, dst: Matrix, rows: usize, len: usize) {
    let (whole, rest) = (len - len % V::LANES, len % V::LANES);
    // SAFETY: the caller vouches for those rows and the instruction set.
    unsafe {
        kernel!(
            V,
            for row in 0..rows {
                let dst = dst.at(row, 0).cast_mut();
                let Some(src) = src.map(|src| src.at(row, 0)) else {
                    dst.write_bytes(0, len);
                    continue;
                };
                let mut at = 0;
                while at < whole {
                    V::load(src.add(at)).store(dst.add(at));
                    at = opaque(at + V::LANES);
                }
                if rest > 0 {
                    V::load_first(src.add(whole), rest).store(dst.add(whole));
                }
            }
        )
    }
}
