//! Winograd's convolution for 3x3 kernels.
//!
//! Weights and overlapping tiles of the input are each transformed to `N` by `N` points. A product
//! over the channels at each point, transformed back, gives `N - 2` by `N - 2` outputs.
//!
//! The transforms mix a tile's pixels, so a NaN, an infinity or a huge number that marks missing
//! data would spoil outputs that do not depend on it. Such a tile is computed again, directly.

use std::ops::Range;

use super::{Conv, ConvOperands, ConvShape, Weights, direct};
use crate::buffer::{AllocError, Buffer};
use crate::isa::dispatch;
use crate::job::{Grid, Split, product};
use crate::microkernel::clamp;
use crate::product::{Product, Right, Start};
use crate::vector::{Vector, kernel};
use crate::{Isa, Matrix, PackedMatrix, Tile, Width};

/// The most tiles that are transformed at once.
const TILES: usize = 56;
/// The most output channels that are transformed back at once.
const CHANNELS: usize = 64;

/// The Winograd tile, 4 or 2, that is fastest for a 3x3 convolution, or `None` if the direct
/// algorithm is. Sizes of the output that are not yet known are taken to be moderate.
pub fn winograd_tile(
    in_ch: usize,
    out_ch: usize,
    out_h: Option<usize>,
    out_w: Option<usize>,
) -> Option<usize> {
    // Costs are in the time of one multiply-add.
    const WEIGHT_FETCH: f64 = 14.0;
    const TRANSFORM: f64 = 10.0;
    let (height, width) = (out_h.unwrap_or(28), out_w.unwrap_or(28));
    let (pairs, channels) = (in_ch as f64 * out_ch as f64, in_ch as f64 + out_ch as f64);
    let cost = |tile: usize| {
        let tiles = height.div_ceil(tile) as f64 * width.div_ceil(tile) as f64;
        let transforms = if tile == 1 { 0.0 } else { TRANSFORM * tiles * (channels + 16.0) };
        ((tile + 2) * (tile + 2)) as f64 * (pairs * tiles.max(WEIGHT_FETCH) + transforms)
    };
    let best = if cost(4) < cost(2) { 4 } else { 2 };
    (cost(best) < 0.9 * cost(1)).then_some(best)
}

/// A matrix for each point.
#[derive(Debug)]
pub(super) struct Transformed {
    pub matrices: PackedMatrix,
    /// The side of a tile of the output.
    pub tile: usize,
    /// The weights as they were, in panels as [`direct::stage`] fills them.
    plain: Buffer,
    /// A pixel of padding, or a bias of nothing.
    zeros: Buffer,
}

impl Transformed {
    pub fn bytes(&self) -> usize {
        self.matrices.bytes() + self.plain.bytes()
    }
}

pub(super) unsafe fn pack(
    isa: Isa,
    shape: &ConvShape,
    weights: Weights,
    tile: usize,
) -> Result<Transformed, AllocError> {
    let (inputs, outputs, panel) = (shape.in_channels, shape.out_channels, isa.panel());
    let tile = if tile == 4 { 4 } else { 2 };
    let matrices = PackedMatrix::uninit(isa, (tile + 2) * (tile + 2), inputs, outputs, Width::F32)?;
    let plain = Buffer::new(&[outputs.div_ceil(panel), shape.depth(), panel, 4])?;
    for (index, first) in (0..outputs).step_by(panel).enumerate() {
        // SAFETY: `plain` and each matrix have panel `index`.
        unsafe {
            let staged = plain.start::<f32>().add(first * shape.depth());
            direct::stage(isa, shape, weights, first, panel.min(outputs - first), staged);
            dispatch!(isa, V => match tile {
                4 => transform_weights::<V, 6>(staged, &matrices, index),
                _ => transform_weights::<V, 4>(staged, &matrices, index),
            });
        }
    }
    Ok(Transformed { matrices, tile, plain, zeros: Buffer::zeroed(&[inputs.max(outputs), 4])? })
}

unsafe fn transform_weights<V: Vector, const N: usize>(
    staged: *const f32,
    matrices: &PackedMatrix,
    index: usize,
) {
    let panel = 2 * V::LANES;
    // SAFETY: as in `pack`.
    unsafe {
        kernel!(
            V,
            for i in 0..N {
                // One row of points at a time, so that few streams are written at once.
                let mut dst = [std::ptr::null_mut::<f32>(); N];
                for j in 0..N {
                    dst[j] = matrices.panels(i * N + j).from(0, index).ptr.cast_mut().cast();
                }
                for vector in 0..2 * matrices.k() {
                    let src = staged.add(vector / 2 * 9 * panel + vector % 2 * V::LANES);
                    let mut row = [V::splat(0.0); 3];
                    for x in 0..3 {
                        let column = [
                            V::load(src.add(x * panel)),
                            V::load(src.add((3 + x) * panel)),
                            V::load(src.add((6 + x) * panel)),
                        ];
                        row[x] = weight_point::<V, N>(column, i);
                    }
                    for j in 0..N {
                        weight_point::<V, N>(row, j).store(dst[j].add(vector * V::LANES));
                    }
                }
            }
        )
    }
}

/// Point `i` of three weights. The points are 0, 1, -1, then 2 and -2 if `N` is 6, and infinity.
#[inline(always)]
fn weight_point<V: Vector, const N: usize>(g: [V; 3], i: usize) -> V {
    const FOUR: [[f32; 3]; 4] =
        [[1.0, 0.0, 0.0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0.0, 0.0, 1.0]];
    const SIX: [[f32; 3]; 6] = [
        [0.25, 0.0, 0.0],
        [-1.0 / 6.0, -1.0 / 6.0, -1.0 / 6.0],
        [-1.0 / 6.0, 1.0 / 6.0, -1.0 / 6.0],
        [1.0 / 24.0, 1.0 / 12.0, 1.0 / 6.0],
        [1.0 / 24.0, -1.0 / 12.0, 1.0 / 6.0],
        [0.0, 0.0, 1.0],
    ];
    let [a, b, c] = if N == 4 { FOUR[i] } else { SIX[i] };
    plus(plus(g[0].mul(g[0].constant(a)), b, g[1]), c, g[2])
}

/// `x + factor * y`
#[inline(always)]
fn plus<V: Vector>(x: V, factor: f32, y: V) -> V {
    y.mul_add(y.constant(factor), x)
}

/// The `N` points of as many inputs.
#[inline(always)]
fn input_points<V: Vector, const N: usize>(d: [V; 6]) -> [V; 6] {
    if N == 4 {
        return [d[0].sub(d[2]), d[1].add(d[2]), d[2].sub(d[1]), d[1].sub(d[3]), d[4], d[5]];
    }
    let (even, odd) = (plus(d[4], -4.0, d[2]), plus(d[3], -4.0, d[1]));
    let (even_2, odd_2) = (d[4].sub(d[2]), d[3].sub(d[1]));
    let (first, last) = (plus(even_2, -4.0, d[2].sub(d[0])), plus(d[5].sub(d[3]), -4.0, odd_2));
    [first, even.add(odd), even.sub(odd), plus(even_2, 2.0, odd_2), plus(even_2, -2.0, odd_2), last]
}

/// The `N - 2` outputs of `N` points.
#[inline(always)]
fn outputs_of<V: Vector, const N: usize>(m: [V; 6]) -> [V; 4] {
    let (even, odd) = (m[1].add(m[2]), m[1].sub(m[2]));
    if N == 4 {
        return [m[0].add(even), odd.sub(m[3]), m[4], m[5]];
    }
    let (even_2, odd_2) = (m[3].add(m[4]), m[3].sub(m[4]));
    [
        m[0].add(even).add(even_2),
        plus(odd, 2.0, odd_2),
        plus(even, 4.0, even_2),
        plus(odd, 8.0, odd_2).add(m[5]),
    ]
}

/// Rows are lines of tiles, through the whole batch. Columns are output channels.
pub(super) fn grid(
    isa: Isa,
    shape: &ConvShape,
    operands: &ConvOperands,
    tile: usize,
    threads: usize,
) -> Grid {
    let [down, across] = operands.out_size.map(|size| size.div_ceil(tile));
    let lines = product(&[operands.batch, down, across.min(1)]);
    let mut rows = Split::at_most(lines, 1, TILES / across.max(1));
    // Sharing columns repeats the input's transform; sharing rows, the fetching of weights.
    if shape.out_channels / threads.max(1) < CHANNELS
        && lines.saturating_mul(across) / threads.max(1) >= 20
    {
        rows = rows.shared(1, 1, threads);
    }
    let cols = Split::at_most(shape.out_channels, isa.panel(), 512);
    Grid { items: 1, rows, cols: cols.shared(isa.panel(), rows.count, threads) }
}

/// From one point's `channels` of each tile to the next's. An odd number of cache lines keeps the
/// points of a tile in different sets.
fn point_stride(conv: &Conv, tile: usize, channels: usize) -> usize {
    let tiles = conv.grid.rows.longest().saturating_mul(conv.operands.out_size[1].div_ceil(tile));
    ((tiles.min(TILES) * channels.div_ceil(16)) | 1) * 16
}

pub(super) fn scratch_bytes(conv: &Conv, tile: usize) -> usize {
    let point =
        point_stride(conv, tile, conv.shape.in_channels) + point_stride(conv, tile, CHANNELS);
    product(&[tile + 2, tile + 2, point, 4])
}

/// The points of some tiles, in scratch: a matrix for each, with a row for each tile.
#[derive(Clone, Copy)]
struct Points {
    ptr: *mut f32,
    point_stride: usize,
    tile_stride: usize,
}

pub(super) unsafe fn run(
    conv: &Conv,
    weights: &Transformed,
    task: usize,
    scratch: *mut u8,
) -> Tile {
    let (_, lines, cols) = conv.grid.task(task);
    let (isa, tile, depth, [height, width]) =
        (conv.isa, weights.tile, conv.shape.in_channels, conv.operands.out_size);
    let (count, down, across) =
        ((tile + 2) * (tile + 2), height.div_ceil(tile), width.div_ceil(tile));
    let points = |ptr, channels| Points {
        ptr,
        point_stride: point_stride(conv, tile, channels),
        tile_stride: channels.next_multiple_of(16),
    };
    let inputs = points(scratch.cast::<f32>(), depth);
    let outputs = points(inputs.ptr.wrapping_add(count * inputs.point_stride), CHANNELS);
    let panels = |point, col| weights.matrices.panels(point).from(0, col / isa.panel());
    for tiles in Split::at_most(lines.len() * across, 1, TILES).pieces() {
        let tiles = lines.start * across + tiles.start..lines.start * across + tiles.end;
        let block = Block {
            conv,
            plain: weights.plain.start(),
            zeros: weights.zeros.start(),
            tiles: tiles.clone(),
        };
        // SAFETY: the tiles and channels are this task's, and the scratch is sized for them.
        unsafe {
            dispatch!(isa, V => if tile == 4 { block.read::<V, 6>(inputs) } else { block.read::<V, 4>(inputs) });
            for first in cols.clone().step_by(CHANNELS) {
                let some = first..cols.end.min(first + CHANNELS);
                for point in 0..count {
                    let next = if point + 1 < count {
                        panels(point + 1, first)
                    } else {
                        panels(0, some.end)
                    };
                    let product = Product {
                        rows: tiles.len(),
                        cols: some.len().next_multiple_of(isa.lanes()),
                        depth,
                        a: Matrix::dense(
                            inputs.ptr.add(point * inputs.point_stride),
                            inputs.tile_stride,
                        ),
                        b: Right::Panels(panels(point, first)),
                        c: outputs.ptr.add(point * outputs.point_stride),
                        c_stride: outputs.tile_stride as isize,
                        start: Start::Zero,
                        bounds: None,
                        next: Some(next.ptr),
                    };
                    product.run(isa, std::ptr::null_mut());
                }
                dispatch!(isa, V => if tile == 4 { block.write::<V, 6>(outputs, some) } else { block.write::<V, 4>(outputs, some) });
            }
        }
    }
    let first_pixel = |line: usize| (line / down * height + line % down * tile) * width;
    Tile::new(0, first_pixel(lines.start)..first_pixel(lines.end), cols)
}

/// Consecutive tiles.
struct Block<'a> {
    conv: &'a Conv<'a>,
    plain: *const f32,
    zeros: *const f32,
    tiles: Range<usize>,
}

impl Block<'_> {
    /// The image, and the first output pixel in it, of a tile of `side`.
    #[inline(always)]
    fn corner(&self, tile: usize, side: usize) -> [usize; 3] {
        let [down, across] = self.conv.operands.out_size.map(|size| size.div_ceil(side));
        [tile / across / down, tile / across % down * side, tile % across * side]
    }

    /// Transforms the input of each tile into `points`, which hold whole vectors.
    unsafe fn read<V: Vector, const N: usize>(&self, points: Points) {
        let (conv, channels) = (self.conv, self.conv.shape.in_channels);
        // SAFETY: each source is a whole pixel or zeros, and no load passes `channels`.
        unsafe {
            kernel!(
                V,
                for (index, tile) in self.tiles.clone().enumerate() {
                    let [image, y, x] = self.corner(tile, N - 2);
                    let mut src = [[self.zeros; N]; N];
                    for i in 0..N {
                        for j in 0..N {
                            src[i][j] = conv
                                .pixel(image, conv.source(0, y, i), conv.source(1, x, j))
                                .unwrap_or(self.zeros);
                        }
                    }
                    let dst = points.ptr.add(index * points.tile_stride);
                    let whole = channels - channels % V::LANES;
                    for at in (0..whole).step_by(V::LANES) {
                        read_vector::<V, N>(&src, at, V::LANES, dst, points.point_stride);
                    }
                    if whole < channels {
                        read_vector::<V, N>(
                            &src,
                            whole,
                            channels - whole,
                            dst,
                            points.point_stride,
                        );
                    }
                }
            )
        }
    }

    /// Transforms `points` back into the channels `cols` of each tile's output.
    unsafe fn write<V: Vector, const N: usize>(&self, points: Points, cols: Range<usize>) {
        let ConvOperands { out_size: [height, width], bias, bounds, out, .. } = self.conv.operands;
        let (out_stride, bias) =
            (self.conv.operands.out_stride, if bias.is_null() { self.zeros } else { bias });
        // SAFETY: `points` hold whole vectors, and stores stop at the image's edges and `cols`.
        unsafe {
            kernel!(
                V,
                for (index, tile) in self.tiles.clone().enumerate() {
                    let [image, y, x] = self.corner(tile, N - 2);
                    let dst = out.add(((image * height + y) * width + x) * out_stride);
                    for col in cols.clone().step_by(V::LANES) {
                        let mut src = points.ptr.add(index * points.tile_stride + col - cols.start);
                        let (zero, bias) =
                            (V::splat(0.0), V::load_up_to(bias.add(col), cols.end - col));
                        let mut columns = [[zero; 6]; 4];
                        for i in 0..N {
                            let mut row = [zero; 6];
                            for j in 0..N {
                                row[j] = V::load(src);
                                src = src.wrapping_add(points.point_stride);
                            }
                            // The point 1 counts once in every output.
                            if i == 1 {
                                row[1] = row[1].add(bias);
                            }
                            let row = outputs_of::<V, N>(row);
                            for j in 0..N - 2 {
                                columns[j][i] = row[j];
                            }
                        }
                        let whole =
                            y + N - 2 <= height && x + N - 2 <= width && col + V::LANES <= cols.end;
                        // Each pixel of the input is under a corner of the output.
                        let mut squared_corners = zero;
                        for j in 0..N - 2 {
                            let column = outputs_of::<V, N>(columns[j]);
                            if j == 0 || j == N - 3 {
                                for corner in [column[0], column[N - 3]] {
                                    squared_corners = corner.mul_add(corner, squared_corners);
                                }
                            }
                            for i in 0..N - 2 {
                                let dst = dst.wrapping_add((i * width + j) * out_stride + col);
                                let result = clamp(column[i], bounds);
                                if whole {
                                    result.store(dst);
                                } else if y + i < height && x + j < width {
                                    result.store_up_to(dst, cols.end - col);
                                }
                            }
                        }
                        if !squared_corners.sum().is_finite() {
                            self.write_directly(tile, N - 2, col..cols.end, bias);
                        }
                    }
                }
            )
        }
    }

    /// Computes the first vector of the channels `cols` of a tile of `side`, by the definition.
    #[cold]
    #[inline(never)]
    unsafe fn write_directly<V: Vector>(
        &self,
        tile: usize,
        side: usize,
        cols: Range<usize>,
        bias: V,
    ) {
        let (conv, panel) = (self.conv, 2 * V::LANES);
        let ConvOperands { out_size: [height, width], bounds, out, .. } = conv.operands;
        let [image, top, left] = self.corner(tile, side);
        let in_panel = cols.start % panel;
        // SAFETY: each source is a whole pixel or zeros, `plain` has the whole panel of these
        // channels, and stores stop at the image's edges and `cols`.
        unsafe {
            let weights = self.plain.add((cols.start - in_panel) * conv.shape.depth() + in_panel);
            kernel!(
                V,
                for y in top..height.min(top + side) {
                    for x in left..width.min(left + side) {
                        let pixels: [*const f32; 9] = std::array::from_fn(|tap| {
                            conv.pixel(
                                image,
                                conv.source(0, y, tap / 3),
                                conv.source(1, x, tap % 3),
                            )
                            .unwrap_or(self.zeros)
                        });
                        let mut sums = [V::splat(0.0); 9];
                        for channel in 0..conv.shape.in_channels {
                            for tap in 0..9 {
                                let weight = V::load(weights.add((channel * 9 + tap) * panel));
                                sums[tap] = V::broadcast(pixels[tap].add(channel))
                                    .mul_add(weight, sums[tap]);
                            }
                        }
                        let mut result = bias;
                        for sum in sums {
                            result = result.add(sum);
                        }
                        let dst =
                            out.add(((image * height + y) * width + x) * conv.operands.out_stride);
                        clamp(result, bounds)
                            .canonical()
                            .store_up_to(dst.add(cols.start), cols.len());
                    }
                }
            )
        }
    }
}

#[inline(always)]
unsafe fn read_vector<V: Vector, const N: usize>(
    src: &[[*const f32; N]; N],
    at: usize,
    lanes: usize,
    dst: *mut f32,
    point_stride: usize,
) {
    // SAFETY: the caller vouches for `lanes` from `at` of each source, and a vector of each point.
    unsafe {
        let mut rows = [[V::splat(0.0); 6]; N];
        for j in 0..N {
            let mut column = [V::splat(0.0); 6];
            for i in 0..N {
                column[i] = V::load_up_to(src[i][j].add(at), lanes);
            }
            let column = input_points::<V, N>(column);
            for i in 0..N {
                rows[i][j] = column[i];
            }
        }
        let mut dst = dst.add(at);
        for i in 0..N {
            let row = input_points::<V, N>(rows[i]);
            for j in 0..N {
                row[j].store(dst);
                dst = dst.wrapping_add(point_stride);
            }
        }
    }
}
