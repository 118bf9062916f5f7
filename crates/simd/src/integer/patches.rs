//! The rows of a convolution's left side, gathered from its image.

use super::stage::{Lines, Rows};
use super::{BLOCK, IntConvOperands};
use crate::ConvShape;
use crate::vector::opaque;

/// What the windows of one group see, pixel after pixel.
pub(super) struct Patches {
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
    /// Those from this output pixel on.
    pub fn new(shape: ConvShape, operands: IntConvOperands, group: usize, pixel: usize) -> Self {
        let [height, width] = operands.out_size;
        let (line, end) = (pixel / width, operands.end(&shape));
        let (image, at) = (line / height, [line % height, pixel % width]);
        Patches { shape, operands, group, inputs: shape.group_inputs(), image, at, end }
    }

    /// The input's coordinate under a tap. In the padding it is past the end, by wrapping if need be.
    #[inline(always)]
    fn source(&self, axis: usize, tap: usize) -> usize {
        let start = self.at[axis].wrapping_mul(self.shape.strides[axis]);
        let reach = tap.wrapping_mul(self.shape.dilations[axis]);
        start.wrapping_add(reach).wrapping_sub(self.operands.pads[axis])
    }

    /// Writes the patches of `count` pixels of a line, whose windows all have the same padding.
    #[inline(always)]
    unsafe fn gather(&self, count: usize, is_inner: bool, mut to: Lines) {
        let ConvShape { kernel, strides, dilations, groups, in_channels, .. } = self.shape;
        let IntConvOperands { in_size: [height, width], input, .. } = self.operands;
        // Then the taps of a row of the kernel are one piece of the input.
        let adjacent = is_inner && groups == 1 && dilations[1] == 1;
        let (pieces, taps) = if adjacent { (1, kernel[1]) } else { (kernel[1], 1) };
        let len = taps * self.inputs;
        for tap_y in 0..kernel[0] {
            for tap_x in 0..pieces {
                let (y, x) = (self.source(0, tap_y), self.source(1, tap_x));
                // SAFETY: the pieces lie within a line of the input, and add up to the depth.
                unsafe {
                    if y < height && x < width {
                        let pixel = (self.image * height + y) * width + x;
                        let first = input.ptr.add(pixel * in_channels + self.group * self.inputs);
                        let pitch = strides[1].wrapping_mul(in_channels);
                        self.copy(Lines { first: first.cast_mut(), pitch }, to, count, len);
                    } else {
                        let zeros = [input.zero as u8; BLOCK];
                        for_each_block(count, len, |line, at| *to.at(line).add(at).cast() = zeros);
                    }
                }
                to.first = to.first.wrapping_add(len);
            }
        }
    }

    /// Copies `count` lines of `len` bytes, and may write on to the end of a block.
    #[inline(always)]
    unsafe fn copy(&self, from: Lines, to: Lines, count: usize, len: usize) {
        // SAFETY: the caller vouches for the lines, and whole blocks are read only within the input.
        unsafe {
            if self.end.addr() - from.at(count - 1).addr() >= len.next_multiple_of(BLOCK) {
                for_each_block(count, len, |line, at| {
                    from.at(line).add(at).copy_to_nonoverlapping(to.at(line).add(at), BLOCK)
                });
            } else {
                (0..count).for_each(|line| from.at(line).copy_to_nonoverlapping(to.at(line), len));
            }
        }
    }
}

/// Calls `visit` with a line and the start of a block, for the first `len` bytes of `count` lines.
#[inline(always)]
fn for_each_block(count: usize, len: usize, visit: impl Fn(usize, usize)) {
    for at in (0..len).step_by(BLOCK) {
        for line in 0..count {
            visit(opaque(line), at);
        }
    }
}

impl Rows for Patches {
    #[inline(always)]
    unsafe fn next(&mut self, count: usize, room: Lines) -> Lines {
        let IntConvOperands { in_size: [_, width], out_size, .. } = self.operands;
        let mut done = 0;
        while done < count {
            // Windows that reach neither side's padding are copied together; the others one by one.
            let (left, right) = (self.source(1, 0), self.source(1, self.shape.kernel[1] - 1));
            let is_inner = left <= right && right < width;
            let alike = if is_inner { (width - right).div_ceil(self.shape.strides[1]) } else { 1 };
            let pixels = alike.min(count - done).min(out_size[1] - self.at[1]);
            // SAFETY: the caller vouches for the pixels and the room.
            unsafe { self.gather(pixels, is_inner, Lines { first: room.at(done), ..room }) };
            (done, self.at[1]) = (done + pixels, self.at[1] + pixels);
            if self.at[1] == out_size[1] {
                self.at = [self.at[0] + 1, 0];
                if self.at[0] == out_size[0] {
                    (self.image, self.at) = (self.image + 1, [0, 0]);
                }
            }
        }
        room
    }
}
