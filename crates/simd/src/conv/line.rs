//! Winograd's convolution along one axis, for kernels of any length and dilation.
//!
//! A *tile* is a few outputs of a line, one dilation apart. The kernel is cut into *chunks*, each
//! so long that its taps read eight inputs for a tile. Both are transformed to eight points. A
//! product over the chunks and channels at each point, transformed back, gives the tile.
//!
//! A NaN, an infinity or a huge number would spoil the outputs of its tile that do not depend on
//! it. Such a tile is computed again, directly.

use std::ops::Range;

use super::{Conv, ConvOperands, ConvShape, Weights, direct};
use crate::buffer::{AllocError, Buffer};
use crate::isa::dispatch;
use crate::job::{Grid, Split, product};
use crate::microkernel::clamp;
use crate::product::{Product, Right, Start, depth_blocks};
use crate::vector::{MAX_LANES, Vector, kernel};
use crate::{Isa, Matrix, PackedMatrix, Tile, Width};

/// They are 0, 1, -1, 2, -2, 1/2, -1/2 and infinity.
const POINTS: usize = 8;
/// The numbers of outputs that a tile may have.
pub(super) const TILE_LENGTHS: Range<usize> = 4..POINTS;
/// The most tiles that are transformed at once.
const TILES: usize = 48;
/// The most output channels that are transformed back at once.
const CHANNELS: usize = 128;

/// The outputs in the fastest tile along a line, or `None` if the direct algorithm is as fast.
/// Sizes of the output that are not yet known are taken to be large.
pub fn winograd_line_tile(shape: &ConvShape, out_size: [Option<usize>; 2]) -> Option<usize> {
    // Wider layers seldom see long inputs, so their larger weights would not repay the memory.
    const MOST_PAIRS_UNSEEN: usize = 1 << 17;
    let axis = shape.line_axis()?;
    let pairs = shape.in_channels.saturating_mul(shape.out_channels);
    let cost = |tile| cost(shape, tile, out_size.map(|size| size.unwrap_or(1024)));
    let best = TILE_LENGTHS.min_by(|&a, &b| cost(a).total_cmp(&cost(b)))?;
    (cost(best) < 0.8 && (out_size[axis].is_some() || pairs <= MOST_PAIRS_UNSEEN)).then_some(best)
}

/// The time that one image takes, as a share of the direct algorithm's.
pub(super) fn cost(shape: &ConvShape, tile: usize, out_size: [usize; 2]) -> f64 {
    // In the time of one multiply-add: fetching a weight, and transforming a tile's channel.
    const WEIGHT_FETCH: f64 = 14.0;
    const TRANSFORM: f64 = 80.0;
    let (form, lines) = (Form::new(shape, tile), Lines::new(shape, tile, out_size));
    let [inputs, outputs] = [shape.in_channels, shape.out_channels]
        .map(|channels| channels.div_ceil(MAX_LANES) as f64 * MAX_LANES as f64);
    let (tiles, pixels) = (lines.count as f64 * lines.tiles as f64, product(&out_size) as f64);
    let products = POINTS as f64 * form.depth as f64 * outputs * tiles.max(WEIGHT_FETCH);
    let transforms = TRANSFORM * tiles * (form.rows as f64 * form.chunks as f64 * inputs + outputs);
    (products + transforms) / (shape.depth() as f64 * outputs * pixels.max(WEIGHT_FETCH))
}

impl ConvShape {
    /// The axis that tiles can lie along: the width, or the height if the kernel is one column.
    pub fn line_axis(&self) -> Option<usize> {
        let axis = usize::from(self.kernel[1] > 1);
        let unstrided = self.strides[axis] == 1 && self.strides[1] == 1;
        (self.groups == 1 && self.kernel[axis] > 1 && unstrided).then_some(axis)
    }
}

/// How the kernel is cut.
#[derive(Clone, Copy, Debug)]
struct Form {
    /// The outputs in a tile.
    tile: usize,
    /// The kernel's rows across the axis, and its taps along it.
    rows: usize,
    taps: usize,
    /// The taps in a chunk, and the chunks in a row. The last is filled with zeros.
    chunk: usize,
    chunks: usize,
    /// Of the products: rows, then chunks, then channels.
    depth: usize,
}

impl Form {
    fn new(shape: &ConvShape, tile: usize) -> Form {
        let [rows, taps] = if shape.kernel[1] > 1 { shape.kernel } else { [1, shape.kernel[0]] };
        let chunk = POINTS + 1 - tile;
        let chunks = taps.div_ceil(chunk);
        Form { tile, rows, taps, chunk, chunks, depth: product(&[rows, chunks, shape.in_channels]) }
    }
}

/// How tiles cover an image. Along the height it is one line, in which taps are whole rows apart.
///
/// The tiles of a *run* interleave, and so cover consecutive pixels.
#[derive(Clone, Copy)]
struct Lines {
    count: usize,
    /// The pixels in a line of the output, between two taps, and in a run.
    len: usize,
    dilation: usize,
    run: usize,
    /// The runs and the tiles in a line. The last run may have fewer tiles.
    runs: usize,
    tiles: usize,
}

impl Lines {
    fn new(shape: &ConvShape, tile: usize, [height, width]: [usize; 2]) -> Lines {
        let (count, len, dilation) = match shape.kernel[1] {
            1 => (1, product(&[height, width]), product(&[shape.dilations[0], width.max(1)])),
            _ => (height, width, shape.dilations[1]),
        };
        let run = dilation.saturating_mul(tile);
        let tiles = len / run * dilation + dilation.min(len % run);
        Lines { count, len, dilation, run, runs: len.div_ceil(run), tiles }
    }

    fn of(conv: &Conv, form: Form) -> Lines {
        Lines::new(conv.shape, form.tile, conv.operands.out_size)
    }

    /// The first tile and the first pixel of a run. All are counted through the batch.
    fn start(&self, run: usize) -> (usize, usize) {
        let (line, run) = (run / self.runs, run % self.runs);
        (line * self.tiles + run * self.dilation, line * self.len + run * self.run)
    }

    /// The line of a tile, and the place in it of the tile's first output.
    #[inline(always)]
    fn locate(&self, tile: usize) -> (usize, usize) {
        let (line, tile) = (tile / self.tiles, tile % self.tiles);
        (line, tile / self.dilation * self.run + tile % self.dilation)
    }
}

#[derive(Debug)]
pub(super) struct Transformed {
    form: Form,
    /// A matrix for each point.
    points: PackedMatrix,
    /// For short inputs, and for spoilt tiles.
    pub direct: PackedMatrix,
    /// A pixel of padding, or a bias of nothing.
    zeros: Buffer,
}

impl Transformed {
    pub fn bytes(&self) -> usize {
        self.points.bytes() + self.direct.bytes()
    }

    /// Whether it can compute these images, and sooner than the direct algorithm.
    pub fn pays(&self, shape: &ConvShape, operands: &ConvOperands) -> bool {
        let ConvOperands { in_size, out_size, pads, .. } = *operands;
        let lines_up = shape.kernel[1] > 1 || (pads[1] == 0 && in_size[1] == out_size[1]);
        lines_up && operands.pixels() > 0 && cost(shape, self.form.tile, out_size) < 1.0
    }
}

pub(super) unsafe fn pack(
    isa: Isa,
    shape: &ConvShape,
    weights: Weights,
    tile: usize,
) -> Result<Transformed, AllocError> {
    let (form, outputs, panel) = (Form::new(shape, tile), shape.out_channels, isa.panel());
    let points = PackedMatrix::uninit(isa, POINTS, form.depth, outputs, Width::F32)?;
    // SAFETY: the caller vouches for the weights.
    let direct = unsafe { direct::pack(isa, shape, weights, Width::F32) }?;
    for index in 0..outputs.div_ceil(panel) {
        let src = direct.panels(0).from(0, index).ptr.cast::<f32>();
        for point in 0..POINTS {
            let dst = points.panels(point).from(0, index).ptr.cast_mut().cast::<f32>();
            // SAFETY: `src` has a row for each tap and channel, and `dst` for each chunk and channel.
            unsafe {
                dispatch!(isa, V => transform_weights::<V>(form, point, src, dst, shape.in_channels * panel))
            }
        }
    }
    let zeros = Buffer::zeroed(&[shape.in_channels.max(outputs), 4])?;
    Ok(Transformed { form, points, direct, zeros })
}

/// Writes one point of a panel, which has `len` weights for each tap.
unsafe fn transform_weights<V: Vector>(
    form: Form,
    point: usize,
    src: *const f32,
    dst: *mut f32,
    len: usize,
) {
    const PLACES: [f64; POINTS - 1] = [0.0, 1.0, -1.0, 2.0, -2.0, 0.5, -0.5];
    const SCALES: [f64; 4] = [1.0, -2.0 / 9.0, 1.0 / 90.0, 32.0 / 45.0];
    let factors: [f32; POINTS] = std::array::from_fn(|tap| match PLACES.get(point) {
        Some(place) => (SCALES[point.div_ceil(2)] * place.powi(tap as i32)) as f32,
        None => f32::from(tap + 1 == form.chunk),
    });
    // SAFETY: as in `pack`.
    unsafe {
        kernel!(
            V,
            for piece in 0..form.rows * form.chunks {
                let (row, first) = (piece / form.chunks, piece % form.chunks * form.chunk);
                let src = src.add((row * form.taps + first) * len);
                let factors = &factors[..form.chunk.min(form.taps - first)];
                for at in (0..len).step_by(V::LANES) {
                    let mut sum = V::splat(0.0);
                    for (tap, &factor) in factors.iter().enumerate() {
                        sum = plus(sum, factor, V::load(src.add(tap * len + at)));
                    }
                    sum.store(dst.add(piece * len + at));
                }
            }
        )
    }
}

/// `x + factor * y`
#[inline(always)]
fn plus<V: Vector>(x: V, factor: f32, y: V) -> V {
    y.mul_add(y.constant(factor), x)
}

#[inline(always)]
fn input_points<V: Vector>(d: [V; POINTS]) -> [V; POINTS] {
    let even_1 = plus(d[2].add(d[6]), -4.25, d[4]);
    let odd_1 = plus(d[1].add(d[5]), -4.25, d[3]);
    let even_2 = plus(plus(d[6], 0.25, d[2]), -1.25, d[4]);
    let odd_2 = plus(plus(d[5], 0.25, d[1]), -1.25, d[3]);
    let even_half = plus(plus(d[6], 4.0, d[2]), -5.0, d[4]);
    let odd_half = plus(plus(d[5], 4.0, d[1]), -5.0, d[3]);
    [
        plus(d[0].sub(d[6]), 5.25, d[4].sub(d[2])),
        even_1.add(odd_1),
        even_1.sub(odd_1),
        plus(even_2, 2.0, odd_2),
        plus(even_2, -2.0, odd_2),
        plus(even_half, 0.5, odd_half),
        plus(even_half, -0.5, odd_half),
        plus(d[7].sub(d[1]), 5.25, d[3].sub(d[5])),
    ]
}

/// Output `index` of a tile of `len`.
#[inline(always)]
fn output_of<V: Vector>(m: &[V; POINTS], index: usize, len: usize) -> V {
    let [one, two, half] = match index % 2 {
        0 => [m[1].add(m[2]), m[3].add(m[4]), m[5].add(m[6])],
        _ => [m[1].sub(m[2]), m[3].sub(m[4]), m[5].sub(m[6])],
    };
    let power = (1 << index) as f32;
    let sum = plus(plus(one, power, two), 1.0 / power, half);
    match index {
        0 => sum.add(m[0]),
        _ if index + 1 == len => sum.add(m[7]),
        _ => sum,
    }
}

/// Rows are runs, through the whole batch. Columns are output channels.
pub(super) fn grid(
    isa: Isa,
    shape: &ConvShape,
    operands: &ConvOperands,
    weights: &Transformed,
    threads: usize,
) -> Grid {
    let lines = Lines::new(shape, weights.form.tile, operands.out_size);
    let runs = product(&[operands.batch, lines.count, lines.runs]);
    let mut rows = Split::at_most(runs, 1, TILES / lines.dilation);
    // Sharing columns repeats the input's transform; sharing rows, the fetching of weights.
    if runs.saturating_mul(lines.dilation) / threads.max(1) >= TILES / 2 {
        rows = rows.shared(1, 1, threads);
    }
    let cols = Split::at_most(shape.out_channels, isa.panel(), 512);
    Grid { items: 1, rows, cols: cols.shared(isa.panel(), rows.count, threads) }
}

/// The points of some tiles, in scratch: a matrix for each, with a row for each tile.
#[derive(Clone, Copy)]
struct Points {
    ptr: *mut f32,
    tile_stride: usize,
    point_stride: usize,
}

impl Points {
    /// Rows have room for a vector more. Odd numbers of cache lines spread them over the sets.
    fn new(ptr: *mut f32, columns: usize) -> Points {
        let lines = (columns.div_ceil(MAX_LANES) + 1) | 1;
        let point_stride = product(&[product(&[TILES, lines]) | 1, MAX_LANES]);
        Points { ptr, tile_stride: lines.saturating_mul(MAX_LANES), point_stride }
    }

    fn len(&self) -> usize {
        self.point_stride.saturating_mul(POINTS)
    }

    fn matrix(&self, point: usize) -> Matrix {
        Matrix::dense(self.ptr.wrapping_add(point * self.point_stride), self.tile_stride)
    }
}

pub(super) fn scratch_bytes(conv: &Conv, weights: &Transformed) -> usize {
    let len = |columns| Points::new(std::ptr::null_mut(), columns).len();
    let points = len(weights.form.depth).saturating_add(len(CHANNELS));
    points.saturating_mul(4).max(direct::mending_bytes(conv))
}

pub(super) unsafe fn run(
    conv: &Conv,
    weights: &Transformed,
    task: usize,
    scratch: *mut u8,
) -> Tile {
    let (_, runs, cols) = conv.grid.task(task);
    let (isa, form, lines) = (conv.isa, weights.form, Lines::of(conv, weights.form));
    let [(first_tile, first_pixel), (end_tile, end_pixel)] =
        [runs.start, runs.end].map(|run| lines.start(run));
    let inputs = Points::new(scratch.cast(), form.depth);
    let outputs = Points::new(inputs.ptr.wrapping_add(inputs.len()), CHANNELS.min(cols.len()));
    let panels = |point, col| weights.points.panels(point).from(0, col / isa.panel());
    let mut finite = true;
    for tiles in Split::at_most(end_tile - first_tile, 1, TILES).pieces() {
        let tiles = first_tile + tiles.start..first_tile + tiles.end;
        let block = Block { conv, form, lines, zeros: weights.zeros.start(), tiles: tiles.clone() };
        // SAFETY: the tiles and channels are this task's, and the scratch is sized for them.
        unsafe {
            dispatch!(isa, V => block.read::<V>(inputs));
            for first in cols.clone().step_by(CHANNELS) {
                let some = first..cols.end.min(first + CHANNELS);
                for point in 0..POINTS {
                    for depth in depth_blocks(form.depth) {
                        let next = match depth.end < form.depth {
                            true => panels(point, first).from(depth.end, 0),
                            false if point + 1 < POINTS => panels(point + 1, first),
                            false => panels(0, some.end),
                        };
                        let product = Product {
                            rows: tiles.len(),
                            cols: some.len().next_multiple_of(isa.lanes()),
                            depth: depth.len(),
                            a: inputs.matrix(point).from(0, depth.start),
                            b: Right::Panels(panels(point, first).from(depth.start, 0)),
                            c: outputs.matrix(point).ptr.cast_mut(),
                            c_stride: outputs.tile_stride as isize,
                            start: if depth.start == 0 { Start::Zero } else { Start::Output },
                            bounds: None,
                            next: Some(next.ptr),
                        };
                        product.run(isa, std::ptr::null_mut());
                    }
                }
                finite &= dispatch!(isa, V => block.write::<V>(outputs, some));
            }
        }
    }
    if !finite {
        // SAFETY: this is the task's tile, and the scratch is free again.
        unsafe {
            direct::mend(conv, &weights.direct, first_pixel..end_pixel, cols.clone(), scratch)
        };
    }
    Tile::new(0, first_pixel..end_pixel, cols)
}

/// Consecutive tiles.
struct Block<'a> {
    conv: &'a Conv<'a>,
    form: Form,
    lines: Lines,
    zeros: *const f32,
    tiles: Range<usize>,
}

impl Block<'_> {
    /// What `row` of the kernel reads for a line: its first pixel, its length and its padding.
    #[inline(always)]
    fn input_line(&self, line: usize, row: usize) -> (*const f32, usize, usize) {
        let (conv, [height, width]) = (self.conv, self.conv.operands.in_size);
        let (first, len, pad) = if conv.shape.kernel[1] == 1 {
            (conv.pixel(line, 0, 0), height * width, conv.operands.pads[0].wrapping_mul(width))
        } else {
            let y = conv.source(0, line % self.lines.count, row);
            (conv.pixel(line / self.lines.count, y, 0), width, conv.operands.pads[1])
        };
        first.map_or((self.zeros, 0, 0), |first| (first, len, pad))
    }

    /// Transforms the input of each tile into `points`.
    unsafe fn read<V: Vector>(&self, points: Points) {
        let (Form { rows, chunk, chunks, .. }, dilation) = (self.form, self.lines.dilation);
        let (channels, in_stride) = (self.conv.shape.in_channels, self.conv.operands.in_stride);
        let whole = channels - channels % V::LANES;
        // SAFETY: each source is a whole pixel or zeros, and no load passes `channels`. What a
        // store writes past them, the next chunk overwrites or the row has room for.
        unsafe {
            kernel!(
                V,
                for (index, tile) in self.tiles.clone().enumerate() {
                    let (line, x) = self.lines.locate(tile);
                    let mut dst = points.ptr.add(index * points.tile_stride);
                    for row in 0..rows {
                        let (first, len, pad) = self.input_line(line, row);
                        for tap in (0..chunks).map(|index| index * chunk) {
                            let mut src = [self.zeros; POINTS];
                            for i in 0..POINTS {
                                let at = (tap + i).wrapping_mul(dilation).wrapping_add(x);
                                if at.wrapping_sub(pad) < len {
                                    src[i] = first.add(at.wrapping_sub(pad) * in_stride);
                                }
                            }
                            for at in (0..whole).step_by(V::LANES) {
                                read_vector::<V>(&src, at, V::LANES, dst, points.point_stride);
                            }
                            if whole < channels {
                                let lanes = channels - whole;
                                read_vector::<V>(&src, whole, lanes, dst, points.point_stride);
                            }
                            dst = dst.add(channels);
                        }
                    }
                }
            )
        }
    }

    /// Transforms `points` back into the channels `cols` of each tile's output. Where a point is
    /// huge or not finite it stores NaN. Returns whether there was none.
    unsafe fn write<V: Vector>(&self, points: Points, cols: Range<usize>) -> bool {
        let ConvOperands { bias, bounds, out, out_stride, .. } = self.conv.operands;
        let bias = if bias.is_null() { self.zeros } else { bias };
        let (len, lines) = (self.form.tile, self.lines);
        // SAFETY: `points` hold whole vectors, and stores stop at the line's end and at `cols`.
        unsafe {
            kernel!(V, {
                let mut spoilt = V::splat(0.0);
                for (index, tile) in self.tiles.clone().enumerate() {
                    let (line, x) = lines.locate(tile);
                    let count = len.min((lines.len - x).div_ceil(lines.dilation));
                    let dst = out.add((line * lines.len + x) * out_stride);
                    let step = lines.dilation.wrapping_mul(out_stride);
                    for col in cols.clone().step_by(V::LANES) {
                        let src = points.ptr.add(index * points.tile_stride + col - cols.start);
                        let mut m = V::load_each::<POINTS>(src, points.point_stride);
                        let mut squares = V::splat(0.0);
                        for point in m {
                            squares = point.mul_add(point, squares);
                        }
                        let zero_or_nan = squares.sub(squares);
                        spoilt = spoilt.or(zero_or_nan);
                        // The point 1 counts once in every output.
                        m[1] = m[1].add(V::load_up_to(bias.add(col), cols.end - col));
                        for i in 0..POINTS - 1 {
                            if i < count {
                                clamp(output_of(&m, i, len).or(zero_or_nan), bounds)
                                    .store_up_to(dst.add(i * step + col), cols.end - col);
                            }
                        }
                    }
                }
                spoilt.lanes().iter().all(|lane| lane.to_bits() == 0)
            })
        }
    }
}

#[inline(always)]
unsafe fn read_vector<V: Vector>(
    src: &[*const f32; POINTS],
    at: usize,
    lanes: usize,
    dst: *mut f32,
    point_stride: usize,
) {
    // SAFETY: the caller vouches for `lanes` from `at` of each source, and a vector of each point.
    unsafe {
        let mut inputs = [V::splat(0.0); POINTS];
        for i in 0..POINTS {
            inputs[i] = V::load_up_to(src[i].add(at), lanes);
        }
        V::store_each(input_points(inputs), dst.add(at), point_stride);
    }
}
