//! Pooling.

use pellucid_tensor::Tensor;

use super::indexing::overwrite;
use super::normalization::channels_first;
use super::reduce::{Groups, each};
use super::window::{Window, kernel_shape};
use super::{Operator, many, one};
use crate::call::Call;
use crate::error::Result;
use crate::layout::{OUTSIDE, coordinates, empty, plain_index};
use crate::number::{Number, by_kind, tensor};

const AVERAGE: &str = "auto_pad ceil_mode dilations kernel_shape pads strides count_include_pad";
const LP: &str = "auto_pad ceil_mode dilations kernel_shape pads strides p";
const MAX: &str = "auto_pad ceil_mode dilations kernel_shape pads strides storage_order";

pub const OPERATORS: &[Operator] = &[
    one("AveragePool", 1, AVERAGE, average),
    one("GlobalAveragePool", 1, "", |c| global(c, &|g, x| g.mean(x, |x| x))),
    one("GlobalLpPool", 1, "p", global_lp),
    one("GlobalMaxPool", 1, "", |c| global(c, &|g, x| g.max(x))),
    one("LpPool", 1, LP, lp),
    many("MaxPool", 1, MAX, |c| by_kind!(c.input(0)?.dtype(), max(c))),
    one("MaxUnpool", 3, "kernel_shape pads strides", unpool),
];

type Reduction<'a> = dyn Fn(&Groups, &[f64]) -> Result<Vec<f64>> + 'a;

fn global(call: &Call, reduce: &Reduction) -> Result<Tensor> {
    let x = call.float_input(0)?;
    channels_first(x)?;
    let groups = Groups::new(call, x, 2..x.shape().len())?;
    tensor(x.dtype(), &groups.shape, &reduce(&groups, &call.floats(x)?)?)
}

fn exponent(call: &Call) -> Result<f64> {
    if call.node.opset < 2 { call.float("p", 2.0) } else { Ok(call.positive("p", Some(2))? as f64) }
}

fn global_lp(call: &Call) -> Result<Tensor> {
    let p = exponent(call)?;
    global(call, &|groups, x| Ok(each(groups.sum(x, |x| x.abs().powf(p))?, |s| s.powf(1.0 / p))))
}

struct Pool {
    window: Window,
    shape: Vec<usize>,
}

impl Pool {
    fn new(call: &Call) -> Result<Self> {
        let (batch, channels, image) = channels_first(call.input(0)?)?;
        let window = Window::over(call, image, kernel_shape(call, None)?)?;
        Ok(Self { shape: [&[batch, channels], &*window.positions].concat(), window })
    }

    /// Folds each window: `visit` gets its result so far, and the offset of an element in it.
    fn fold<T: Clone>(
        &self,
        call: &Call,
        start: T,
        visit: impl Fn(&mut T, usize),
    ) -> Result<Vec<T>> {
        let mut results = call.filled(&self.shape, start)?;
        let [taps, area, positions] = self.window.counts();
        for tap in 0..if results.is_empty() { 0 } else { taps } {
            let sources = self.window.sources(call, tap)?;
            for (plane, results) in results.chunks_mut(positions).enumerate() {
                for (result, &source) in results.iter_mut().zip(&sources) {
                    if source != OUTSIDE {
                        visit(result, plane * area + source);
                    }
                }
            }
        }
        Ok(results)
    }

    /// How many taps at a position fall on the image or its padding, and do not overhang them.
    fn padded_count(&self, position: usize) -> f64 {
        let Window { slides, image, positions, .. } = &self.window;
        let axes = slides.iter().zip(image).zip(coordinates(position, positions));
        axes.map(|((slide, &len), at)| {
            let room = len as i128 + slide.after - slide.source(at, 0);
            ((room + slide.dilation - 1) / slide.dilation).min(slide.kernel) as f64
        })
        .product()
    }
}

fn average(call: &Call) -> Result<Tensor> {
    let (x, pool) = (call.float_input(0)?, Pool::new(call)?);
    let values = call.floats(x)?;
    let mut sums = pool.fold(call, (0.0, 0.0), |(sum, count), at| {
        *sum += values[at];
        *count += 1.0;
    })?;
    if call.flag("count_include_pad", false)? {
        let counts = call.tabulate(&pool.window.positions, |at| pool.padded_count(at))?;
        sums.iter_mut().zip(counts.iter().cycle()).for_each(|(sum, count)| sum.1 = *count);
    }
    let means: Vec<f64> = sums.into_iter().map(|(sum, count)| sum / count).collect();
    tensor(x.dtype(), &pool.shape, &means)
}

fn lp(call: &Call) -> Result<Tensor> {
    let (x, pool, p) = (call.float_input(0)?, Pool::new(call)?, exponent(call)?);
    let powers = each(call.floats(x)?, |x| x.abs().powf(p));
    let sums = pool.fold(call, 0.0, |sum, at| *sum += powers[at])?;
    tensor(x.dtype(), &pool.shape, &each(sums, |sum| sum.powf(1.0 / p)))
}

fn max<T: Number>(call: &Call) -> Result<Vec<Tensor>> {
    let (x, pool) = (call.input(0)?, Pool::new(call)?);
    let values = call.read::<T>(x)?;
    let winners = pool.fold(call, OUTSIDE, |best, at| {
        let new = values[at];
        if values
            .get(*best)
            .is_none_or(|&old| new > old || new.is_unordered() && !old.is_unordered())
        {
            *best = at;
        }
    })?;
    let least = tensor(x.dtype(), &[], &[T::bounds(x.dtype()).0])?;
    let mut outputs = vec![call.take(x, &pool.shape, &winners, Some(&least))?];
    if call.wants(1) {
        let (image, [_, area, _]) = (&pool.window.image, pool.window.counts());
        let column_major = call.flag("storage_order", false)?;
        let index = |at: usize| match at {
            OUTSIDE => -1,
            _ if column_major => {
                let axes = coordinates(at % area, image).into_iter().zip(image).rev();
                axes.fold(at / area, |index, (coordinate, len)| index * len + coordinate) as i64
            }
            _ => at as i64,
        };
        outputs.push(Tensor::new(&pool.shape, winners.into_iter().map(index).collect())?);
    }
    Ok(outputs)
}

fn unpool(call: &Call) -> Result<Tensor> {
    let x = call.input(0)?;
    let (batch, channels, positions) = channels_first(x)?;
    let window = Window::under(call, positions, kernel_shape(call, None)?)?;
    let shape = match call.optional(2) {
        Some(_) => call.expect_shape(2, &[x.shape().len()]).and(call.shape_input(2))?,
        None => [&[batch, channels], &*window.image].concat(),
    };
    call.expect_shape(1, x.shape())?;
    let zeros =
        call.take(&empty(x.dtype(), &[0])?, &shape, &call.filled(&shape, OUTSIDE)?, None)?;
    let offsets = call.integers(1)?.into_iter().map(|index| plain_index(index, zeros.len()));
    overwrite(call, &zeros, x, &offsets.collect::<Result<Vec<_>>>()?)
}
