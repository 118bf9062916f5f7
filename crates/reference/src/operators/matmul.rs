//! Matrix products and determinants.

use ndarray::{ArrayView2, ArrayView3, ArrayViewMut2, Axis};
use pellucid_tensor::Tensor;

use super::{Operator, one};
use crate::call::Call;
use crate::error::{Result, ensure, invalid};
use crate::layout::{common_shape, plain_index};
use crate::number::{Number, by_kind, tensor};

pub const OPERATORS: &[Operator] = &[
    one("Det", 1, "", determinants),
    one("Gemm", 3, "alpha beta transA transB broadcast", |c| {
        by_kind!(c.input(0)?.dtype(), gemm(c))
    }),
    one("GroupedMatMul", 4, "transB", grouped),
    one("MatMul", 2, "", |c| by_kind!(c.input(0)?.dtype(), matmul(c))),
];

/// A row-major array of wide numbers.
pub struct Dense<T> {
    pub shape: Vec<usize>,
    pub values: Vec<T>,
}

impl<T: Number> Dense<T> {
    pub fn read(call: &Call, tensor: &Tensor) -> Result<Self> {
        Ok(Self { shape: tensor.shape().to_vec(), values: call.read(tensor)? })
    }

    /// The product as NumPy's `matmul` has it: batches broadcast, and vectors stay vectors.
    pub fn product(&self, call: &Call, other: &Self) -> Result<Self> {
        let misfit = || invalid!("cannot multiply {:?} by {:?}", self.shape, other.shape);
        let (a_batch, rows, inner) = match *self.shape {
            [] => return Err(misfit()),
            [inner] => (&[][..], None, inner),
            [ref batch @ .., rows, inner] => (batch, Some(rows), inner),
        };
        let (b_batch, columns) = match *other.shape {
            [len] if len == inner => (&[][..], None),
            [ref batch @ .., len, columns] if len == inner => (batch, Some(columns)),
            _ => return Err(misfit()),
        };
        let batch = common_shape(a_batch, b_batch)?;
        let shape = [&batch, rows.as_slice(), columns.as_slice()].concat();
        let mut values = call.filled(&shape, T::ZERO)?;
        if !values.is_empty() {
            let (m, k, n) = (rows.unwrap_or(1), inner, columns.unwrap_or(1));
            let a_indices = call.broadcast_offsets(a_batch, &batch)?;
            let b_indices = call.broadcast_offsets(b_batch, &batch)?;
            for ((sum, a), b) in values.chunks_mut(m * n).zip(a_indices).zip(b_indices) {
                call.interrupt.check()?;
                let (a, b) = (matrix(&self.values, a, m, k)?, matrix(&other.values, b, k, n)?);
                T::add_product(a, b, ArrayViewMut2::from_shape((m, n), sum)?);
            }
        }
        Ok(Self { shape, values })
    }
}

/// Number `index` of the matrices that lie one after the other in `values`.
pub fn matrix<T>(
    values: &[T],
    index: usize,
    rows: usize,
    columns: usize,
) -> Result<ArrayView2<'_, T>> {
    let len = rows * columns;
    Ok(ArrayView2::from_shape((rows, columns), &values[index * len..][..len])?)
}

fn matmul<T: Number>(call: &Call) -> Result<Tensor> {
    let a = call.input(0)?;
    let y =
        Dense::<T>::read(call, a)?.product(call, &Dense::read(call, call.input_like(1, a)?)?)?;
    tensor(a.dtype(), &y.shape, &y.values)
}

fn gemm<T: Number>(call: &Call) -> Result<Tensor> {
    let operand = |index, transposed| {
        let x = call.input_like(index, call.input(0)?)?;
        match x.shape().len() {
            rank @ 2.. if call.flag(transposed, false)? => {
                Dense::<T>::read(call, &call.move_axis(x, rank - 1, rank - 2)?)
            }
            _ => Dense::read(call, x),
        }
    };
    call.dims::<2>(1)?;
    let Dense { shape, mut values } =
        operand(0, "transA")?.product(call, &operand(1, "transB")?)?;
    let (alpha, beta) = (call.float("alpha", 1.0)?, call.float("beta", 1.0)?);
    let addends = match call.optional(2) {
        Some(c) if beta != 0.0 => call.read_broadcast(c, &shape)?,
        _ => call.filled(&shape, T::ZERO)?,
    };
    // Whole factors keep integers exact.
    let whole = alpha.fract() == 0.0 && beta.fract() == 0.0;
    for (y, c) in values.iter_mut().zip(addends) {
        *y = match whole {
            true => y.times(T::from_element(alpha)).plus(c.times(T::from_element(beta))),
            false => T::from_element(alpha * y.to_element::<f64>() + beta * c.to_element::<f64>()),
        };
    }
    tensor(call.input(0)?.dtype(), &shape, &values)
}

fn grouped(call: &Call) -> Result<Tensor> {
    let (x, transposed) = (call.float_input(0)?, call.flag("transB", false)?);
    let ([rows, inner], [_, selections]) = (call.dims(0)?, call.dims(2)?);
    let weights = call.floats(call.input_like(1, x)?)?;
    let mut weights = ArrayView3::from_shape(call.dims::<3>(1)?, &weights)?;
    if transposed {
        weights.swap_axes(1, 2);
    }
    let (groups, found, columns) = weights.dim();
    ensure!(found == inner, "expected weights for {inner} features, found {found}");
    call.expect_shape(2, &[rows, selections])?;
    let (tokens, bias) = (call.floats(x)?, call.shaped_or(3, &[groups, columns], 0.0)?);
    let shape = [rows, selections, columns];
    let mut values = call.filled(&shape, 0.0)?;
    for (at, (y, group)) in values.chunks_mut(columns.max(1)).zip(call.integers(2)?).enumerate() {
        let group = plain_index(group, groups)?;
        y.copy_from_slice(&bias[group * columns..][..columns]);
        let (token, y) = (matrix(&tokens, at / selections, 1, inner)?, y);
        let y = ArrayViewMut2::from_shape((1, columns), y)?;
        f64::add_product(token, weights.index_axis(Axis(0), group), y);
    }
    tensor(x.dtype(), &shape, &values)
}

fn determinants(call: &Call) -> Result<Tensor> {
    let x = call.float_input(0)?;
    let (batch, n) = match x.shape() {
        [batch @ .., rows, columns] if rows == columns => (batch, *rows),
        shape => return Err(invalid!("expected square matrices, found shape {shape:?}")),
    };
    let mut values = call.floats(x)?;
    let results = call.tabulate(batch, |at| determinant(&mut values[at * n * n..][..n * n], n))?;
    tensor(x.dtype(), batch, &results)
}

/// Gaussian elimination with partial pivoting.
fn determinant(a: &mut [f64], n: usize) -> f64 {
    let mut product = 1.0;
    for k in 0..n {
        let larger = |&i: &usize, &j: &usize| a[i * n + k].abs().total_cmp(&a[j * n + k].abs());
        let pivot = (k..n).max_by(larger).unwrap_or(k);
        if pivot != k {
            (k..n).for_each(|column| a.swap(k * n + column, pivot * n + column));
            product = -product;
        }
        let (above, below) = a.split_at_mut((k + 1) * n);
        let top = &above[k * n + k..];
        product *= top[0];
        for row in below.chunks_mut(n).filter(|_| top[0] != 0.0) {
            let factor = row[k] / top[0];
            row[k..].iter_mut().zip(top).for_each(|(x, top)| *x -= factor * top);
        }
    }
    product
}
