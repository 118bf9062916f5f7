//! Reductions, whole and cumulative.

use std::cmp::Ordering;

use pellucid_tensor::Tensor;

use super::{Operator, one};
use crate::call::Call;
use crate::error::{Result, ensure};
use crate::layout::{axis_index, with_len};
use crate::number::{Number, by_kind, like, tensor};

const REDUCE: &str = "axes keepdims noop_with_empty_axes";
const ARG: &str = "axis keepdims select_last_index";
const CUMULATE: &str = "exclusive reverse";

/// A reduction that is generic over [`Number`].
macro_rules! exact {
    ($function:expr) => {
        |c| by_kind!(c.input(0)?.dtype(), reduce(c, $function))
    };
}

pub const OPERATORS: &[Operator] = &[
    one("ArgMax", 1, ARG, |c| by_kind!(c.input(0)?.dtype(), arg(c, Ordering::Greater))),
    one("ArgMin", 1, ARG, |c| by_kind!(c.input(0)?.dtype(), arg(c, Ordering::Less))),
    one("CumProd", 2, CUMULATE, |c| by_kind!(c.input(0)?.dtype(), cumulate(c, 1, Number::times))),
    one("CumSum", 2, CUMULATE, |c| by_kind!(c.input(0)?.dtype(), cumulate(c, 0, Number::plus))),
    one("LogCumSumExp", 1, "axis", log_cum_sum_exp),
    one("ReduceL1", 2, REDUCE, exact!(|g, x| g.sum(x, Number::magnitude))),
    one("ReduceL2", 2, REDUCE, |c| reduce(c, |g, x| Ok(each(g.sum(x, square)?, f64::sqrt)))),
    one("ReduceLogSum", 2, REDUCE, |c| reduce(c, |g, x| Ok(each(g.sum(x, |x| x)?, f64::ln)))),
    one("ReduceLogSumExp", 2, REDUCE, |c| reduce(c, |g, x| g.fold(x, -f64::INFINITY, log_add_exp))),
    one("ReduceMax", 2, REDUCE, exact!(|g, x| g.max(x))),
    one("ReduceMean", 2, REDUCE, exact!(|g, x| g.mean(x, |x| x))),
    one("ReduceMin", 2, REDUCE, exact!(|g, x| g.min(x))),
    one("ReduceProd", 2, REDUCE, exact!(|g, x| g.fold(x, Number::ONE, Number::times))),
    one("ReduceSum", 2, REDUCE, exact!(|g, x| g.sum(x, |x| x))),
    one("ReduceSumSquare", 2, REDUCE, exact!(|g, x| g.sum(x, square))),
];

/// A tensor's elements, grouped by their coordinates on the axes that are not reduced.
pub struct Groups<'a> {
    call: &'a Call<'a>,
    source: &'a Tensor,
    /// The tensor's shape, with 1 for each reduced axis.
    pub shape: Vec<usize>,
    /// The group of each element.
    group_of: Vec<usize>,
    members: usize,
}

impl<'a> Groups<'a> {
    pub fn new(
        call: &'a Call<'a>,
        source: &'a Tensor,
        axes: impl IntoIterator<Item = usize>,
    ) -> Result<Self> {
        let mut shape = source.shape().to_vec();
        let members = axes.into_iter().map(|axis| std::mem::replace(&mut shape[axis], 1)).product();
        let group_of = call.broadcast_offsets(&shape, source.shape())?;
        Ok(Self { call, source, shape, group_of, members })
    }

    pub fn fold<T: Number>(&self, values: &[T], start: T, f: impl Fn(T, T) -> T) -> Result<Vec<T>> {
        let mut results = self.call.filled(&self.shape, start)?;
        for (&group, &value) in self.group_of.iter().zip(values) {
            results[group] = f(results[group], value);
        }
        Ok(results)
    }

    pub fn sum<T: Number>(&self, values: &[T], term: impl Fn(T) -> T) -> Result<Vec<T>> {
        self.fold(values, T::ZERO, |sum, value| sum.plus(term(value)))
    }

    pub fn mean<T: Number>(&self, values: &[T], term: impl Fn(T) -> T) -> Result<Vec<T>> {
        let members = T::from_element(self.members as u64);
        self.sum(values, term)?.into_iter().map(|sum| sum.over(members)).collect()
    }

    pub fn max<T: Number>(&self, values: &[T]) -> Result<Vec<T>> {
        self.fold(values, T::bounds(self.source.dtype()).0, T::greater)
    }

    fn min<T: Number>(&self, values: &[T]) -> Result<Vec<T>> {
        self.fold(values, T::bounds(self.source.dtype()).1, T::lesser)
    }

    /// Combines each element with its group's entry in `results`.
    pub fn apply(&self, values: &mut [f64], results: &[f64], f: impl Fn(f64, f64) -> f64) {
        for (value, &group) in values.iter_mut().zip(&self.group_of) {
            *value = f(*value, results[group]);
        }
    }
}

pub fn square<T: Number>(x: T) -> T {
    x.times(x)
}

pub fn each(values: Vec<f64>, function: impl Fn(f64) -> f64) -> Vec<f64> {
    values.into_iter().map(function).collect()
}

/// The logarithm of the sum of two exponentials, without overflow.
pub fn log_add_exp(a: f64, b: f64) -> f64 {
    match a.greater(b) {
        high if high.is_finite() => high + (a.lesser(b) - high).exp().ln_1p(),
        high => high,
    }
}

/// The shape of a reduction of `axes`, as `keepdims` has it.
fn reduced_shape(call: &Call, kept: &[usize], axes: &[usize]) -> Result<Vec<usize>> {
    let keep = call.flag("keepdims", true)?;
    Ok((0..kept.len()).filter(|axis| keep || !axes.contains(axis)).map(|axis| kept[axis]).collect())
}

fn reduce<T: Number>(call: &Call, f: fn(&Groups, &[T]) -> Result<Vec<T>>) -> Result<Tensor> {
    let x = call.input(0)?;
    let axes = call.list("axes", 1)?.unwrap_or_default();
    let all = axes.is_empty() && !call.flag("noop_with_empty_axes", false)?;
    let rank = x.shape().len();
    let axes: Vec<usize> = match all {
        true => (0..rank).collect(),
        false => axes.iter().map(|&axis| axis_index(axis, rank)).collect::<Result<_>>()?,
    };
    let groups = Groups::new(call, x, axes.iter().copied())?;
    tensor(x.dtype(), &reduced_shape(call, &groups.shape, &axes)?, &f(&groups, &call.read(x)?)?)
}

/// The position of the element that is most `wanted`. NaN beats every number.
pub fn extreme<T: Number>(lane: &[T], wanted: Ordering, last: bool) -> usize {
    let beats = |a: T, b: T| !b.is_unordered() && a.partial_cmp(&b).is_none_or(|o| o == wanted);
    (1..lane.len()).fold(0, |best, i| {
        let wins = if last { !beats(lane[best], lane[i]) } else { beats(lane[i], lane[best]) };
        if wins { i } else { best }
    })
}

fn arg<T: Number>(call: &Call, wanted: Ordering) -> Result<Tensor> {
    let x = call.input(0)?;
    let (axis, last) = (call.axis(0, x)?, call.flag("select_last_index", false)?);
    ensure!(x.shape()[axis] > 0, "expected elements along axis {axis}, found {:?}", x.shape());
    let indices = call.map_lanes(&call.read::<T>(x)?, x.shape(), axis, 1, &mut |lane, index| {
        index[0] = extreme(lane, wanted, last) as i64;
    })?;
    Ok(Tensor::new(&reduced_shape(call, &with_len(x.shape(), axis, 1), &[axis])?, indices)?)
}

fn cumulate<T: Number>(call: &Call, start: u8, f: fn(T, T) -> T) -> Result<Tensor> {
    let axis = axis_index(call.scalar::<i128>(1)?, call.input(0)?.shape().len())?;
    running(call, axis, T::from_element(start), f)
}

fn log_cum_sum_exp(call: &Call) -> Result<Tensor> {
    running(call, call.axis(0, call.float_input(0)?)?, f64::NEG_INFINITY, log_add_exp)
}

fn running<T: Number>(
    call: &Call,
    axis: usize,
    start: T,
    combine: fn(T, T) -> T,
) -> Result<Tensor> {
    let x = call.input(0)?;
    let (exclusive, reverse) = (call.flag("exclusive", false)?, call.flag("reverse", false)?);
    let len = x.shape()[axis];
    let totals = call.map_lanes(&call.read(x)?, x.shape(), axis, len, &mut |lane, totals| {
        let mut total = start;
        for index in (0..len).map(|step| if reverse { len - 1 - step } else { step }) {
            let next = combine(total, lane[index]);
            totals[index] = if exclusive { total } else { next };
            total = next;
        }
    })?;
    like(x, &totals)
}
