//! The two types that operators compute in: `f64` for floats, `i128` for integers and booleans.

use ndarray::linalg::general_mat_mul;
use ndarray::{ArrayView2, ArrayViewMut2};
use pellucid_tensor::{DType, Element, Tensor, with_element};

use crate::error::{Result, invalid};

pub trait Number: Copy + Default + PartialOrd + 'static {
    const ZERO: Self;
    const ONE: Self;

    fn from_element<E: Element>(element: E) -> Self;
    fn to_element<E: Element>(self) -> E;
    /// The least and the greatest value of a dtype.
    fn bounds(dtype: DType) -> (Self, Self);
    fn plus(self, other: Self) -> Self;
    fn minus(self, other: Self) -> Self;
    fn times(self, other: Self) -> Self;
    /// Integers divide towards zero.
    fn over(self, other: Self) -> Result<Self>;
    fn magnitude(self) -> Self;
    /// Adds the matrix product of `a` and `b` to `sum`.
    fn add_product(a: ArrayView2<Self>, b: ArrayView2<Self>, sum: ArrayViewMut2<Self>);

    fn is_unordered(self) -> bool {
        self.partial_cmp(&self).is_none()
    }

    fn greater(self, other: Self) -> Self {
        if other > self || other.is_unordered() { other } else { self }
    }

    fn lesser(self, other: Self) -> Self {
        if other < self || other.is_unordered() { other } else { self }
    }
}

impl Number for f64 {
    const ZERO: Self = 0.0;
    const ONE: Self = 1.0;

    fn from_element<E: Element>(element: E) -> Self {
        element.to_f64()
    }
    fn to_element<E: Element>(self) -> E {
        E::from_f64(self)
    }
    fn bounds(_: DType) -> (Self, Self) {
        (Self::NEG_INFINITY, Self::INFINITY)
    }
    fn plus(self, other: Self) -> Self {
        self + other
    }
    fn minus(self, other: Self) -> Self {
        self - other
    }
    fn times(self, other: Self) -> Self {
        self * other
    }
    fn over(self, other: Self) -> Result<Self> {
        Ok(self / other)
    }
    fn magnitude(self) -> Self {
        self.abs()
    }
    fn add_product(a: ArrayView2<Self>, b: ArrayView2<Self>, mut sum: ArrayViewMut2<Self>) {
        general_mat_mul(1.0, &a, &b, 1.0, &mut sum);
    }
}

impl Number for i128 {
    const ZERO: Self = 0;
    const ONE: Self = 1;

    fn from_element<E: Element>(element: E) -> Self {
        element.to_i128()
    }
    fn to_element<E: Element>(self) -> E {
        E::from_i128(self)
    }
    fn bounds(dtype: DType) -> (Self, Self) {
        let count = 1 << (8 * dtype.size());
        match dtype {
            DType::Bool => (0, 1),
            _ if dtype.is_signed_integer() => (-count / 2, count / 2 - 1),
            _ => (0, count - 1),
        }
    }
    fn plus(self, other: Self) -> Self {
        self.wrapping_add(other)
    }
    fn minus(self, other: Self) -> Self {
        self.wrapping_sub(other)
    }
    fn times(self, other: Self) -> Self {
        self.wrapping_mul(other)
    }
    fn over(self, other: Self) -> Result<Self> {
        self.checked_div(other).ok_or_else(|| invalid!("integer division by zero"))
    }
    fn magnitude(self) -> Self {
        self.wrapping_abs()
    }
    fn add_product(a: ArrayView2<Self>, b: ArrayView2<Self>, mut sum: ArrayViewMut2<Self>) {
        for ((row, inner), &factor) in a.indexed_iter() {
            sum.row_mut(row)
                .zip_mut_with(&b.row(inner), |sum, &b| *sum = sum.plus(factor.times(b)));
        }
    }
}

/// Calls a function that is generic over [`Number`], with the type that suits a dtype.
macro_rules! by_kind {
    ($dtype:expr, $function:ident($($argument:expr),*)) => {
        match $dtype.is_float() {
            true => $function::<f64>($($argument),*),
            false => $function::<i128>($($argument),*),
        }
    };
}

pub(crate) use by_kind;

/// Appends a tensor's elements to `values`.
pub fn widen<T: Number>(tensor: &Tensor, values: &mut Vec<T>) {
    with_element!(tensor.dtype(), E => {
        let elements = tensor.bytes().chunks_exact(size_of::<E>());
        values.extend(elements.map(|bytes| T::from_element(E::read(bytes))));
    });
}

/// A tensor of these values, each rounded or wrapped to `dtype`.
pub fn tensor<T: Number>(dtype: DType, shape: &[usize], values: &[T]) -> Result<Tensor> {
    Ok(with_element!(dtype, E => {
        Tensor::new(shape, values.iter().map(|value| value.to_element::<E>()).collect())?
    }))
}

/// A tensor of these values, with the dtype and shape of `model`.
pub fn like<T: Number>(model: &Tensor, values: &[T]) -> Result<Tensor> {
    tensor(model.dtype(), model.shape(), values)
}

/// The value that `dtype` would store for `value`.
pub fn rounded(dtype: DType, value: f64) -> f64 {
    with_element!(dtype, E => E::from_f64(value).to_f64())
}
