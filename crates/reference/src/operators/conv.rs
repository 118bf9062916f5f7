//! Convolutions, as one matrix product for each tap of the kernel.

use ndarray::{ArrayView4, ArrayViewMut2, Axis};
use pellucid_tensor::Tensor;

use super::matmul::{Dense, matrix};
use super::normalization::channels_first;
use super::unary::swish;
use super::window::{Window, kernel_shape};
use super::{Operator, many, one};
use crate::call::Call;
use crate::error::{Result, ensure};
use crate::layout::divide;
use crate::number::{Number, by_kind, like, tensor};

pub const CONV: &str = "auto_pad dilations group kernel_shape pads strides";
const TRANSPOSE: &str =
    "auto_pad dilations group kernel_shape output_padding output_shape pads strides";

pub const OPERATORS: &[Operator] = &[
    many("CausalConvWithState", 4, "activation dilation", causal),
    one("Col2Im", 3, "dilations pads strides", columns_to_image),
    one("Conv", 3, CONV, conv),
    one("ConvTranspose", 3, TRANSPOSE, conv_transpose),
];

/// A convolution's shapes, checked against each other.
pub struct Convolution {
    pub window: Window,
    pub batch: usize,
    pub channels: usize,
    filters: usize,
    groups: usize,
}

impl Convolution {
    pub fn new(call: &Call, x: &Tensor, w: &Tensor) -> Result<Self> {
        let ((batch, channels, image), (filters, depth, kernel)) =
            (channels_first(x)?, channels_first(w)?);
        let groups = call.positive("group", Some(1))?;
        let expected = divide(channels, groups)?;
        ensure!(depth == expected, "expected weights for {expected} channels, found {depth}");
        divide(filters, groups)?;
        let window = Window::over(call, image, kernel_shape(call, Some(kernel))?)?;
        let fits = !window.positions.contains(&0);
        ensure!(fits, "the kernel {kernel:?} does not fit in the image {image:?}");
        Ok(Self { window, batch, channels, filters, groups })
    }

    /// Adds the products of the weights to the bias, which is input `bias`. `gather` appends what
    /// one tap reads, by image, channel and position.
    pub fn sum(
        &self,
        call: &Call,
        weights: &[f64],
        bias: usize,
        gather: &dyn Fn(usize, &mut Vec<f64>) -> Result<()>,
    ) -> Result<Dense<f64>> {
        let shape = [&[self.batch, self.filters], &*self.window.positions].concat();
        let mut values = biases(call, bias, &shape)?;
        if values.is_empty() || weights.is_empty() {
            return Ok(Dense { shape, values });
        }
        let [taps, _, positions] = self.window.counts();
        let (filters, depth) = (self.filters / self.groups, self.channels / self.groups);
        let weights = ArrayView4::from_shape((self.groups, filters, depth, taps), weights)?;
        let mut columns = call.buffer(&[self.batch, self.channels, positions])?;
        for tap in 0..taps {
            columns.clear();
            gather(tap, &mut columns)?;
            for (index, sum) in values.chunks_mut(filters * positions).enumerate() {
                f64::add_product(
                    weights.index_axis(Axis(3), tap).index_axis(Axis(0), index % self.groups),
                    matrix(&columns, index, depth, positions)?,
                    ArrayViewMut2::from_shape((filters, positions), sum)?,
                );
            }
        }
        Ok(Dense { shape, values })
    }

    pub fn apply(
        &self,
        call: &Call,
        x: &[f64],
        weights: &[f64],
        bias: usize,
    ) -> Result<Dense<f64>> {
        let [_, area, _] = self.window.counts();
        self.sum(call, weights, bias, &|tap, columns| {
            let sources = self.window.sources(call, tap)?;
            for plane in 0..self.batch * self.channels {
                let plane = &x[plane * area..][..area];
                columns.extend(sources.iter().map(|&at| plane.get(at).unwrap_or(&0.0)));
            }
            Ok(())
        })
    }
}

/// An array in which each channel holds its entry of an optional input.
fn biases(call: &Call, index: usize, shape: &[usize]) -> Result<Vec<f64>> {
    let Some(bias) = call.optional(index) else { return call.filled(shape, 0.0) };
    call.expect_shape(index, &shape[1..2])?;
    let column = [&shape[1..2], &vec![1; shape.len() - 2]].concat();
    call.read_broadcast(&bias.reshape(&column)?, shape)
}

fn conv(call: &Call) -> Result<Tensor> {
    let x = call.float_input(0)?;
    let w = call.input_like(1, x)?;
    let y = Convolution::new(call, x, w)?.apply(call, &call.floats(x)?, &call.floats(w)?, 2)?;
    tensor(x.dtype(), &y.shape, &y.values)
}

/// Adds a row of `columns` into each of `planes`, at `targets`.
fn spread<T: Number>(planes: &mut [T], area: usize, columns: &[T], targets: &[usize]) {
    for (plane, row) in planes.chunks_mut(area).zip(columns.chunks(targets.len())) {
        for (&target, &value) in targets.iter().zip(row) {
            if let Some(sum) = plane.get_mut(target) {
                *sum = sum.plus(value);
            }
        }
    }
}

fn conv_transpose(call: &Call) -> Result<Tensor> {
    let x = call.float_input(0)?;
    let w = call.input_like(1, x)?;
    let ((batch, channels, sizes), (found, filters, kernel)) =
        (channels_first(x)?, channels_first(w)?);
    ensure!(found == channels, "expected weights for {channels} channels, found {found}");
    let groups = call.positive("group", Some(1))?;
    let depth = divide(channels, groups)?;
    let window = Window::under(call, sizes, kernel_shape(call, Some(kernel))?)?;
    let shape = [&[batch, filters.saturating_mul(groups)], &*window.image].concat();
    let mut values = biases(call, 2, &shape)?;
    if !values.is_empty() && !x.is_empty() {
        let [taps, area, positions] = window.counts();
        let (inputs, weights) = (call.floats(x)?, call.floats(w)?);
        let weights = ArrayView4::from_shape((groups, depth, filters, taps), &weights)?;
        for tap in 0..taps {
            let targets = window.sources(call, tap)?;
            for (index, planes) in values.chunks_mut(filters * area).enumerate() {
                let mut columns = call.filled(&[filters, positions], 0.0)?;
                f64::add_product(
                    weights.index_axis(Axis(3), tap).index_axis(Axis(0), index % groups).t(),
                    matrix(&inputs, index, depth, positions)?,
                    ArrayViewMut2::from_shape((filters, positions), &mut columns)?,
                );
                spread(planes, area, &columns, &targets);
            }
        }
    }
    tensor(x.dtype(), &shape, &values)
}

fn columns_to_image(call: &Call) -> Result<Tensor> {
    fn summed<T: Number>(call: &Call, window: &Window, shape: &[usize]) -> Result<Tensor> {
        let (x, [taps, area, positions]) = (call.input(0)?, window.counts());
        let mut values = call.filled(shape, T::ZERO)?;
        if !values.is_empty() && !x.is_empty() {
            let blocks = x.reshape(&[shape[0] * shape[1], taps, positions])?;
            for tap in 0..taps {
                let columns = call.read(&call.along(&blocks, 1, 1, &|_| tap)?)?;
                spread(&mut values, area, &columns, &window.sources(call, tap)?);
            }
        }
        tensor(x.dtype(), shape, &values)
    }
    let ([batch, rows, found], image) = (call.dims(0)?, call.shape_input(1)?);
    call.fit(&image, 1)?;
    let window = Window::over(call, &image, call.shape_input(2)?)?;
    let [taps, _, positions] = window.counts();
    ensure!(found == positions, "expected {positions} blocks, found {found}");
    let shape = [&[batch, divide(rows, taps)?], &*image].concat();
    by_kind!(call.input(0)?.dtype(), summed(call, &window, &shape))
}

fn causal(call: &Call) -> Result<Vec<Tensor>> {
    let (x, [batch, channels, len]) = (call.float_input(0)?, call.dims(0)?);
    let ([_, _, taps], dilation) = (call.dims(1)?, call.positive("dilation", Some(1))?);
    ensure!(taps > 0, "expected a kernel with elements, found none");
    let weights: Vec<f64> = call.shaped(1, &[channels, 1, taps])?;
    let history = (taps - 1).saturating_mul(dilation);
    let shape = [batch, channels, history];
    let past = tensor(x.dtype(), &shape, &call.shaped_or(3, &shape, 0.0)?)?;
    let joined = call.concat(&[&past, x], 2)?;
    let present = call.along(&joined, 2, history, &|step| len + step)?;
    let activated = call.choice("activation", &["none", "silu", "swish"])? != "none";
    if x.is_empty() {
        return Ok(vec![x.clone(), present]);
    }
    let (samples, mut values) = (call.floats(&joined)?, biases(call, 2, x.shape())?);
    for (row, (ys, xs)) in values.chunks_mut(len).zip(samples.chunks(history + len)).enumerate() {
        let kernel = &weights[row % channels * taps..][..taps];
        for (step, y) in ys.iter_mut().enumerate() {
            *y += xs[step..].iter().step_by(dilation).zip(kernel).map(|(x, w)| x * w).sum::<f64>();
            if activated {
                *y = swish(*y, 1.0);
            }
        }
    }
    Ok(vec![like(x, &values)?, present])
}
