//! Pools over channels-last images. A window skips its padding, so none is stored.

use std::ops::Range;

use crate::isa::dispatch;
use crate::job::{Split, product};
use crate::math::abs;
use crate::vector::{Lanes, Vector, kernel};
use crate::{Isa, Job, Tile};

/// What a pool makes of the pixels in a window.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PoolKind {
    /// NaN if any is, and `-inf` if there is none.
    Max,
    Sum,
    /// The maximum of `u8`, or of `i8` if `signed`. The pointers are to such bytes.
    MaxLevel {
        signed: bool,
    },
}

/// The images and the windows of a pool. Pairs are height, then width.
#[derive(Clone, Copy, Debug)]
pub struct PoolOperands {
    pub kind: PoolKind,
    pub kernel: [usize; 2],
    pub strides: [usize; 2],
    pub dilations: [usize; 2],
    /// Above and to the left. Those below and to the right follow from `out_size`.
    pub pads: [usize; 2],
    pub batch: usize,
    pub channels: usize,
    pub in_size: [usize; 2],
    pub out_size: [usize; 2],
    /// `[batch, height, width, channels]`, with pixels `in_stride` elements apart.
    pub input: *const f32,
    pub in_stride: usize,
    pub out: *mut f32,
    pub out_stride: usize,
}

/// The job of a pool.
#[derive(Debug)]
pub struct Pool {
    isa: Isa,
    operands: PoolOperands,
    pixels: Split,
}

// SAFETY: tasks only read the input, and write disjoint tiles.
unsafe impl Sync for Pool {}

/// The pixels of one window that lie in the image.
#[derive(Clone, Copy)]
struct Window {
    /// Where the first lies in the input.
    first: usize,
    /// How many there are down and across, and the elements between them.
    counts: [usize; 2],
    steps: [usize; 2],
}

impl Pool {
    /// Plans the job for about `threads` threads.
    pub fn new(isa: Isa, operands: PoolOperands, threads: usize) -> Pool {
        let PoolOperands { batch, channels, out_size: [height, width], .. } = operands;
        let pixels = product(&[batch, height, width, channels.min(1)]);
        let pixels = Split::at_most(pixels, 1, 8192 / channels.max(1)).shared(1, 1, threads);
        Pool { isa: Isa::best(Some(isa)), operands, pixels }
    }

    /// Of the taps of output `index` that lie in the image: the first's coordinate, and how many.
    #[inline(always)]
    fn within(&self, axis: usize, index: usize) -> (usize, usize) {
        let PoolOperands { kernel, strides, dilations, pads, in_size, .. } = &self.operands;
        let (start, dilation) = (index.saturating_mul(strides[axis]), dilations[axis]);
        let before = |end: usize| match end.saturating_sub(start) {
            0 => 0,
            distance if distance > (kernel[axis] - 1).saturating_mul(dilation) => kernel[axis],
            distance => distance.div_ceil(dilation),
        };
        let (first, end) = (before(pads[axis]), before(pads[axis].saturating_add(in_size[axis])));
        (start.wrapping_add(first * dilation).wrapping_sub(pads[axis]), end - first)
    }

    /// Calls `visit` with each pixel's window, and where its result lies in the output.
    #[inline(always)]
    fn for_each_window(&self, pixels: Range<usize>, mut visit: impl FnMut(Window, usize)) {
        let PoolOperands { in_size, out_size, in_stride, out_stride, dilations, .. } =
            self.operands;
        let steps = [[dilations[0], in_size[1]], [dilations[1], 1]]
            .map(|[dilation, pixels]| product(&[dilation, pixels, in_stride]));
        let (mut line, mut x) = (pixels.start / out_size[1], pixels.start % out_size[1]);
        let locate = |line: usize| (line / out_size[0], self.within(0, line % out_size[0]));
        let (mut image, (mut top, mut down)) = locate(line);
        for pixel in pixels {
            let (left, across) = self.within(1, x);
            let row = top.wrapping_add(image * in_size[0]);
            let first = row.wrapping_mul(in_size[1]).wrapping_add(left).wrapping_mul(in_stride);
            visit(Window { first, counts: [down, across], steps }, pixel * out_stride);
            x += 1;
            if x == out_size[1] {
                (line, x) = (line + 1, 0);
                (image, (top, down)) = locate(line);
            }
        }
    }

    unsafe fn reduce<V: Vector, const MAX: bool>(&self, pixels: Range<usize>) {
        let PoolOperands { channels, input, out, .. } = self.operands;
        let (many, whole) = (channels - channels % (4 * V::LANES), channels - channels % V::LANES);
        // SAFETY: windows hold only pixels of the image, and no access passes `channels`.
        unsafe {
            kernel!(V, {
                self.for_each_window(
                    pixels,
                    #[inline(always)]
                    |window, to| {
                        for at in (0..many).step_by(4 * V::LANES) {
                            let results = window.reduce::<V, 4, MAX>(input, at, V::LANES);
                            V::store_each(results, out.add(to + at), V::LANES);
                        }
                        for at in (many..whole).step_by(V::LANES) {
                            window.reduce::<V, 1, MAX>(input, at, V::LANES)[0]
                                .store(out.add(to + at));
                        }
                        if let rest @ 1.. = channels - whole {
                            let [results] = window.reduce::<V, 1, MAX>(input, whole, rest);
                            results.store_first(out.add(to + whole), rest);
                        }
                    },
                )
            })
        }
    }

    unsafe fn max_levels<V: Vector>(&self, pixels: Range<usize>, signed: bool) {
        const MANY: usize = 32;
        let PoolOperands { channels, input, out, .. } = self.operands;
        let (input, out, flip) = (input.cast(), out.cast::<u8>(), if signed { 128 } else { 0 });
        let many = channels - channels % MANY;
        // SAFETY: as above.
        unsafe {
            kernel!(V, {
                self.for_each_window(
                    pixels,
                    #[inline(always)]
                    |window, to| {
                        for at in (0..many).step_by(MANY) {
                            *out.add(to + at).cast() = window.max_levels::<MANY>(input, at, flip);
                        }
                        for at in many..channels {
                            *out.add(to + at).cast() = window.max_levels::<1>(input, at, flip);
                        }
                    },
                )
            })
        }
    }
}

impl Window {
    /// The greatest of `N` channels from `at`, which `flip` makes unsigned.
    #[inline(always)]
    unsafe fn max_levels<const N: usize>(self, input: *const u8, at: usize, flip: u8) -> [u8; N] {
        let mut greatest = [0; N];
        for y in 0..self.counts[0] {
            for x in 0..self.counts[1] {
                let place = self.first + y * self.steps[0] + x * self.steps[1] + at;
                // SAFETY: the caller vouches for these channels of the window's pixels.
                let levels = unsafe { *input.add(place).cast::<[u8; N]>() };
                for i in 0..N {
                    greatest[i] = greatest[i].max(levels[i] ^ flip);
                }
            }
        }
        for level in &mut greatest {
            *level ^= flip;
        }
        greatest
    }

    /// Reduces `N` vectors of channels from `at`, each of which has `lanes`.
    #[inline(always)]
    unsafe fn reduce<V: Vector, const N: usize, const MAX: bool>(
        self,
        input: *const f32,
        at: usize,
        lanes: usize,
    ) -> [V; N] {
        // SAFETY: the caller vouches for these channels of the window's pixels.
        unsafe {
            let mut sums = [V::splat(0.0); N];
            let mut greatest = [V::splat(f32::NEG_INFINITY); N];
            for y in 0..self.counts[0] {
                for x in 0..self.counts[1] {
                    let src = input.add(self.first + y * self.steps[0] + x * self.steps[1] + at);
                    for i in 0..N {
                        let value = V::load_up_to(src.add(i * V::LANES), lanes);
                        // A maximum passes over NaN, so there the sum of magnitudes tells of one.
                        sums[i] = sums[i].add(if MAX { abs(value) } else { value });
                        greatest[i] = greatest[i].at_least(value);
                    }
                }
            }
            let mut results =
                if MAX { sums.constant(-1.0).if_less(sums, greatest, sums) } else { sums };
            for result in &mut results {
                *result = result.canonical();
            }
            results
        }
    }
}

// SAFETY: the tiles are the pieces of the pixels, and a task writes only its own.
unsafe impl Job for Pool {
    fn tasks(&self) -> usize {
        self.pixels.count
    }

    fn scratch_bytes(&self) -> usize {
        0
    }

    fn work(&self) -> usize {
        let PoolOperands { batch, channels, out_size: [height, width], kernel, .. } = self.operands;
        product(&[batch, height, width, channels, kernel[0], kernel[1], 2])
    }

    unsafe fn run(&self, task: usize, _scratch: *mut u8) -> Tile {
        let pixels = self.pixels.piece(task);
        // SAFETY: the caller's promise is the same.
        unsafe {
            dispatch!(self.isa, V => match self.operands.kind {
                PoolKind::Max => self.reduce::<V, true>(pixels.clone()),
                PoolKind::Sum => self.reduce::<V, false>(pixels.clone()),
                PoolKind::MaxLevel { signed } => self.max_levels::<V>(pixels.clone(), signed),
            })
        }
        Tile::new(0, pixels, 0..self.operands.channels)
    }
}
