//! Arithmetic, done in `f64` or `i128` and then rounded or wrapped to the dtype.

use pellucid_tensor::{DType, Element, Tensor, with_element};

use super::movement::{expand, select, transpose};
use super::{EvalError, Result, positions, wrap_index};
use crate::{Func, Op, Reduction, integer_power};

/// The result is not empty.
pub fn evaluate(op: &Op, operands: &[&Tensor], dtype: DType, shape: &[usize]) -> Result<Tensor> {
    let full = |x| expand(x, shape);
    match (op, operands) {
        (Op::Map(Func::Cast(_) | Func::Narrow(_)), [x]) => Ok(x.cast(dtype)),
        (Op::Map(Func::Bitcast(_)), [x]) => {
            Ok(Tensor::from_shared(dtype, shape, x.shared_bytes().clone())?)
        }
        (Op::Map(Func::Select), [c, a, b]) => select(&full(c)?, &full(a)?, &full(b)?),
        (Op::Map(func @ (Func::Add | Func::Sub | Func::Mul | Func::Div)), [a, b])
            if dtype == DType::F32 =>
        {
            Ok(Tensor::new(shape, singles(*func, &full(a)?.elements()?, &full(b)?.elements()?))?)
        }
        (Op::Mean(_), [x]) if x.is_empty() => full(&Tensor::scalar(f64::NAN).cast(dtype)),
        (Op::Mean(axes), [x]) => {
            let (elements, width) = lanes::<f64>(x, axes)?;
            f64::write(elements.chunks_exact(width).map(mean).collect(), dtype, shape)
        }
        (&Op::Softmax(axis), [x]) => rewrite_lanes(x, &[axis], &|lane| {
            let peak = lane.iter().copied().fold(f64::NEG_INFINITY, f64::max);
            lane.iter_mut().for_each(|x| *x = (*x - peak).exp());
            let sum: f64 = lane.iter().sum();
            lane.iter_mut().for_each(|x| *x /= sum);
        }),
        (Op::Normalize { axes, center, epsilon }, [x]) => rewrite_lanes(x, axes, &|lane| {
            let len = lane.len() as f64;
            let mean = if *center { mean(lane) } else { 0.0 };
            let variance = lane.iter().map(|x| (x - mean).powi(2)).sum::<f64>() / len;
            let deviation = (variance + f64::from(*epsilon)).sqrt();
            lane.iter_mut().for_each(|x| *x = (*x - mean) / deviation);
        }),
        (Op::IntMatMul, [a, a_zero, b, b_zero]) => {
            let centered = |x: &Tensor, zero: &Tensor| {
                let operands = [&x.cast(dtype), &zero.cast(dtype)];
                compute::<i128>(&Op::Map(Func::Sub), &operands, dtype, x.shape())
            };
            matmul::<i128>(&centered(a, a_zero)?, &centered(b, b_zero)?, shape)
        }
        (_, [x, ..]) if x.dtype().is_float() => compute::<f64>(op, operands, dtype, shape),
        _ => compute::<i128>(op, operands, dtype, shape),
    }
}

/// As [`Op::Mean`], of at least one element.
fn mean(lane: &[f64]) -> f64 {
    let is_flat = lane.iter().all(|&x| x == lane[0]);
    if is_flat { lane[0] } else { lane.iter().sum::<f64>() / lane.len() as f64 }
}

/// The arithmetic that is done on weights.
fn singles(func: Func, a: &[f32], b: &[f32]) -> Vec<f32> {
    let pairs = a.iter().zip(b);
    match func {
        Func::Add => pairs.map(|(a, b)| a + b).collect(),
        Func::Sub => pairs.map(|(a, b)| a - b).collect(),
        Func::Mul => pairs.map(|(a, b)| a * b).collect(),
        _ => pairs.map(|(a, b)| a / b).collect(),
    }
}

fn compute<W: Wide>(op: &Op, operands: &[&Tensor], to: DType, shape: &[usize]) -> Result<Tensor> {
    let (Some(x), Some(last)) = (operands.first(), operands.last()) else {
        return Err(EvalError::Operands);
    };
    let dtype = x.dtype();
    let elements = match op {
        Op::Map(func) => {
            let (a, b) = (W::read(&expand(x, shape)?), W::read(&expand(last, shape)?));
            a.into_iter()
                .zip(b)
                .map(|(a, b)| W::apply(*func, dtype, a, b))
                .collect::<Result<_>>()?
        }
        Op::Reduce(reduction, _) if x.is_empty() => {
            return expand(&W::write(vec![W::identity(*reduction, dtype)], to, &[])?, shape);
        }
        Op::Reduce(reduction, axes) => {
            let (elements, width) = lanes::<W>(x, axes)?;
            let combine = |a, b| W::apply(reduction.func(), dtype, a, b);
            let fold =
                |lane: &[W]| lane.iter().copied().try_fold(W::identity(*reduction, dtype), combine);
            elements.chunks_exact(width).map(fold).collect::<Result<_>>()?
        }
        Op::Scatter(Some(reduction)) => {
            let (mut elements, updates, width) = (W::read(x), W::read(last), shape[1]);
            let rows = positions(operands[1], shape[0])?;
            for (row, update) in rows.into_iter().zip(updates.chunks_exact(width)) {
                for (element, &update) in elements[row * width..].iter_mut().zip(update) {
                    *element = W::apply(reduction.func(), dtype, *element, update)?.round(dtype);
                }
            }
            elements
        }
        Op::MatMul { .. } => return matmul::<W>(x, last, shape),
        _ => return Err(EvalError::Operands),
    };
    W::write(elements, to, shape)
}

/// The permutation that puts these axes last.
fn axes_last(rank: usize, axes: &[usize]) -> Vec<usize> {
    (0..rank).filter(|axis| !axes.contains(axis)).chain(axes.iter().copied()).collect()
}

/// The elements with these axes innermost, and how many those axes span.
fn lanes<W: Wide>(x: &Tensor, axes: &[usize]) -> Result<(Vec<W>, usize)> {
    let elements = W::read(&transpose(x, &axes_last(x.shape().len(), axes))?);
    Ok((elements, axes.iter().map(|&axis| x.shape()[axis]).product()))
}

fn rewrite_lanes(x: &Tensor, axes: &[usize], rewrite: &dyn Fn(&mut [f64])) -> Result<Tensor> {
    let (mut elements, width) = lanes::<f64>(x, axes)?;
    elements.chunks_exact_mut(width).for_each(rewrite);
    let permutation = axes_last(x.shape().len(), axes);
    let shape: Vec<_> = permutation.iter().map(|&axis| x.shape()[axis]).collect();
    let mut inverse: Vec<_> = (0..shape.len()).collect();
    inverse.sort_by_key(|&axis| permutation[axis]);
    transpose(&f64::write(elements, x.dtype(), &shape)?, &inverse)
}

fn matmul<W: Wide>(a: &Tensor, b: &Tensor, shape: &[usize]) -> Result<Tensor> {
    let (&[ref batch @ .., m, n], &[.., k]) = (shape, a.shape()) else {
        return Err(EvalError::Operands);
    };
    let left = W::read(&expand(a, &[batch, &[m, k]].concat())?);
    let shared = b.len() == k * n;
    let right = W::read(&if shared { b.clone() } else { expand(b, &[batch, &[k, n]].concat())? });
    let mut sums = vec![W::default(); shape.iter().product()];
    for (row, sums) in sums.chunks_exact_mut(n).enumerate() {
        let matrix = &right[if shared { 0 } else { row / m * k * n }..];
        for (&a, line) in left[row * k..][..k].iter().zip(matrix.chunks_exact(n)) {
            sums.iter_mut().zip(line).for_each(|(sum, &b)| *sum = sum.add_product(a, b));
        }
    }
    W::write(sums, a.dtype(), shape)
}

/// A type that holds every float, or every integer and bool, exactly.
trait Wide: Copy + Default {
    fn read(x: &Tensor) -> Vec<Self>;
    fn write(elements: Vec<Self>, dtype: DType, shape: &[usize]) -> Result<Tensor>;
    fn round(self, dtype: DType) -> Self;
    /// A function of one operand ignores `b`.
    fn apply(func: Func, dtype: DType, a: Self, b: Self) -> Result<Self>;
    fn identity(reduction: Reduction, dtype: DType) -> Self;
    fn add_product(self, a: Self, b: Self) -> Self;
}

impl Wide for f64 {
    fn read(x: &Tensor) -> Vec<Self> {
        x.to_f64()
    }

    fn write(elements: Vec<Self>, dtype: DType, shape: &[usize]) -> Result<Tensor> {
        Ok(Tensor::new(shape, elements)?.cast(dtype))
    }

    fn round(self, dtype: DType) -> Self {
        with_element!(dtype, T => Element::to_f64(<T as Element>::from_f64(self)))
    }

    fn apply(func: Func, _: DType, a: Self, b: Self) -> Result<Self> {
        Ok(match func {
            Func::Neg => -a,
            Func::Abs => a.abs(),
            Func::Sqrt => a.sqrt(),
            Func::Floor => a.floor(),
            Func::Ceil => a.ceil(),
            Func::Round => a.round_ties_even(),
            Func::IsNan => a.is_nan().into(),
            Func::Math(math) => math.apply(a),
            Func::Add => a + b,
            Func::Sub => a - b,
            Func::Mul => a * b,
            Func::Div => a / b,
            Func::Rem => a % b,
            Func::Pow => a.powf(b),
            Func::Max if a.is_nan() || a >= b => a,
            Func::Min if a.is_nan() || a <= b => a,
            Func::Max | Func::Min => b,
            Func::Equal => (a == b).into(),
            Func::Less => (a < b).into(),
            Func::LessEqual => (a <= b).into(),
            _ => return Err(EvalError::Operands),
        })
    }

    fn identity(reduction: Reduction, _: DType) -> Self {
        match reduction {
            Reduction::Sum => 0.0,
            Reduction::Product => 1.0,
            Reduction::Max => f64::NEG_INFINITY,
            Reduction::Min => f64::INFINITY,
        }
    }

    fn add_product(self, a: Self, b: Self) -> Self {
        self + a * b
    }
}

/// The least and the greatest value of an integer or bool dtype.
pub fn range(dtype: DType) -> (i128, i128) {
    let count = if dtype == DType::Bool { 2 } else { 1 << (8 * dtype.size()) };
    if dtype.is_signed_integer() { (-count / 2, count / 2 - 1) } else { (0, count - 1) }
}

impl Wide for i128 {
    fn read(x: &Tensor) -> Vec<Self> {
        let elements = x.bytes().chunks_exact(x.dtype().size());
        with_element!(x.dtype(), T => elements.map(|x| <T as Element>::read(x).to_i128()).collect())
    }

    fn write(elements: Vec<Self>, dtype: DType, shape: &[usize]) -> Result<Tensor> {
        Ok(Tensor::new(shape, elements.into_iter().map(|x| x as i64).collect())?.cast(dtype))
    }

    fn round(self, dtype: DType) -> Self {
        with_element!(dtype, T => T::from_i128(self).to_i128())
    }

    fn apply(func: Func, dtype: DType, a: Self, b: Self) -> Result<Self> {
        let shift = if (0..64).contains(&b) { b as u32 } else { 64 };
        Ok(match func {
            Func::Neg => -a,
            Func::Abs => a.abs(),
            Func::Not if dtype == DType::Bool => 1 - a,
            Func::Not => !a,
            Func::Add => a.wrapping_add(b),
            Func::Sub => a - b,
            Func::Mul => a.wrapping_mul(b),
            Func::Div => a.checked_div(b).ok_or(EvalError::DivisionByZero)?,
            Func::Rem => a.checked_rem(b).ok_or(EvalError::DivisionByZero)?,
            Func::Pow => integer_power(a, b),
            Func::Max => a.max(b),
            Func::Min => a.min(b),
            Func::And => a & b,
            Func::Or => a | b,
            Func::Xor => a ^ b,
            Func::ShiftLeft => a << shift,
            Func::ShiftRight => a >> shift,
            Func::Equal => (a == b).into(),
            Func::Less => (a < b).into(),
            Func::LessEqual => (a <= b).into(),
            Func::WrapIndex => wrap_index(a as i64, b as i64)?.into(),
            _ => return Err(EvalError::Operands),
        })
    }

    fn identity(reduction: Reduction, dtype: DType) -> Self {
        match reduction {
            Reduction::Sum => 0,
            Reduction::Product => 1,
            Reduction::Max => range(dtype).0,
            Reduction::Min => range(dtype).1,
        }
    }

    fn add_product(self, a: Self, b: Self) -> Self {
        self.wrapping_add(a.wrapping_mul(b))
    }
}
