//! One evaluation of an operator: checked access to its inputs, its attributes and memory.

use pellucid_source::{Draws, Interrupt, LimitError, Limits, Node};
use pellucid_tensor::{DType, Tensor, byte_size};

use crate::error::{Cause, Result, ensure, invalid};
use crate::layout::{axis_index, size};
use crate::number::{Number, widen};

pub struct Call<'a> {
    pub node: &'a Node,
    pub inputs: &'a [Option<Tensor>],
    pub limits: &'a Limits,
    pub interrupt: &'a Interrupt,
    /// The bytes that the run holds already.
    pub held: usize,
    pub draws: Draws,
    /// Of the loops around the node, outermost first.
    pub iteration: &'a [usize],
}

/// Inputs.
impl<'a> Call<'a> {
    pub fn optional(&self, index: usize) -> Option<&'a Tensor> {
        self.inputs.get(index)?.as_ref()
    }

    pub fn input(&self, index: usize) -> Result<&'a Tensor> {
        self.optional(index).ok_or_else(|| invalid!("expected input {index}, found none"))
    }

    /// An input that must hold floats.
    pub fn float_input(&self, index: usize) -> Result<&'a Tensor> {
        let input = self.input(index)?;
        let dtype = input.dtype();
        ensure!(dtype.is_float(), "expected floats as input {index}, found {dtype}");
        Ok(input)
    }

    /// An input that must have the dtype of `model`.
    pub fn input_like(&self, index: usize, model: &Tensor) -> Result<&'a Tensor> {
        self.input_of(index, model.dtype())
    }

    pub fn input_of(&self, index: usize, dtype: DType) -> Result<&'a Tensor> {
        let input = self.input(index)?;
        let found = input.dtype();
        ensure!(found == dtype, "expected {dtype} as input {index}, found {found}");
        Ok(input)
    }

    /// All inputs of a variadic operator: one or more, of one dtype.
    pub fn variadic(&self) -> Result<Vec<&'a Tensor>> {
        let first = self.input(0)?;
        (0..self.inputs.len()).map(|index| self.input_like(index, first)).collect()
    }

    /// The sizes of an input that must have rank `N`.
    pub fn dims<const N: usize>(&self, index: usize) -> Result<[usize; N]> {
        let shape = self.input(index)?.shape();
        shape
            .try_into()
            .map_err(|_| invalid!("expected rank {N} as input {index}, found {shape:?}"))
    }

    pub fn expect_shape(&self, index: usize, shape: &[usize]) -> Result<()> {
        let found = self.input(index)?.shape();
        ensure!(found == shape, "expected shape {shape:?} as input {index}, found {found:?}");
        Ok(())
    }

    pub fn read<T: Number>(&self, tensor: &Tensor) -> Result<Vec<T>> {
        let mut values = self.buffer(tensor.shape())?;
        widen(tensor, &mut values);
        Ok(values)
    }

    pub fn floats(&self, tensor: &Tensor) -> Result<Vec<f64>> {
        self.read(tensor)
    }

    /// The elements of an input that must have this shape.
    pub fn shaped<T: Number>(&self, index: usize, shape: &[usize]) -> Result<Vec<T>> {
        self.expect_shape(index, shape)?;
        self.read(self.input(index)?)
    }

    /// Like [`shaped`](Self::shaped), with `default` throughout if the input is left out.
    pub fn shaped_or<T: Number>(
        &self,
        index: usize,
        shape: &[usize],
        default: T,
    ) -> Result<Vec<T>> {
        match self.optional(index) {
            Some(_) => self.shaped(index, shape),
            None => self.filled(shape, default),
        }
    }

    /// The elements of an input that must hold integers.
    pub fn integers(&self, index: usize) -> Result<Vec<i64>> {
        let input = self.input(index)?;
        let dtype = input.dtype();
        ensure!(dtype.is_integer(), "expected integers as input {index}, found {dtype}");
        let values = self.read::<i128>(input)?;
        Ok(values.into_iter().map(|value| i64::try_from(value).unwrap_or(i64::MAX)).collect())
    }

    /// The one element of an input.
    pub fn scalar<T: Number>(&self, index: usize) -> Result<T> {
        let input = self.input(index)?;
        let shape = input.shape();
        ensure!(input.len() == 1, "expected one element as input {index}, found {shape:?}");
        Ok(self.read(input)?[0])
    }

    pub fn scalar_or<T: Number>(&self, index: usize, default: T) -> Result<T> {
        self.optional(index).map_or(Ok(default), |_| self.scalar(index))
    }

    /// An input that holds a shape.
    pub fn shape_input(&self, index: usize) -> Result<Vec<usize>> {
        self.integers(index)?.into_iter().map(size).collect()
    }

    /// A list that is an attribute in older opsets and an input in newer ones.
    pub fn list(&self, name: &str, index: usize) -> Result<Option<Vec<i64>>> {
        match self.optional(index) {
            Some(_) => self.integers(index).map(Some),
            None => Ok(self.ints(name)?.map(<[i64]>::to_vec)),
        }
    }

    pub fn required_list(&self, name: &str, index: usize) -> Result<Vec<i64>> {
        self.list(name, index)?.ok_or_else(|| invalid!("expected {name}, found none"))
    }

    /// Whether the node asks for this output.
    pub fn wants(&self, output: usize) -> bool {
        matches!(self.node.outputs.get(output), Some(Some(_)))
    }
}

/// Attributes.
impl<'a> Call<'a> {
    pub fn has(&self, name: &str) -> bool {
        self.node.attributes.0.contains_key(name)
    }

    pub fn int(&self, name: &str, default: i64) -> Result<i64> {
        Ok(self.node.attributes.int(name)?.unwrap_or(default))
    }

    pub fn required_int(&self, name: &str) -> Result<i64> {
        required(name, self.node.attributes.int(name)?)
    }

    /// An attribute that counts something, so is at least 1. Without a default it is required.
    pub fn positive(&self, name: &str, default: Option<i64>) -> Result<usize> {
        let value = required(name, self.node.attributes.int(name)?.or(default))?;
        ensure!(value > 0, "expected attribute {name:?} to be positive, found {value}");
        size(value)
    }

    pub fn flag(&self, name: &str, default: bool) -> Result<bool> {
        Ok(self.int(name, default.into())? != 0)
    }

    /// Defaults are `f32` too, so that spelling one out changes nothing.
    pub fn float(&self, name: &str, default: f32) -> Result<f64> {
        Ok(self.node.attributes.float(name)?.unwrap_or(default).into())
    }

    pub fn ints(&self, name: &str) -> Result<Option<&'a [i64]>> {
        Ok(self.node.attributes.ints(name)?)
    }

    pub fn text(&self, name: &str) -> Result<&'a str> {
        required(name, self.node.attributes.string(name)?)
    }

    /// A string attribute that is one of `choices`, by default the first.
    pub fn choice(&self, name: &str, choices: &[&'static str]) -> Result<&'static str> {
        let found = self.node.attributes.string(name)?.unwrap_or(choices[0]);
        let choice = choices.iter().copied().find(|&choice| choice == found);
        choice.ok_or_else(|| invalid!("expected {name} to be one of {choices:?}, found {found:?}"))
    }

    /// The attribute `axis`, as an axis of `tensor`.
    pub fn axis(&self, default: i64, tensor: &Tensor) -> Result<usize> {
        axis_index(self.int("axis", default)?, tensor.shape().len())
    }

    /// An attribute that names a dtype; 0 stands for the default.
    pub fn dtype(&self, name: &str, default: Option<DType>) -> Result<DType> {
        match self.int(name, 0)? {
            0 => required(name, default),
            code => DType::from_onnx_code(code)
                .ok_or_else(|| Cause::Unsupported(format!("the ONNX data type {code}"))),
        }
    }
}

pub fn required<T>(name: &str, value: Option<T>) -> Result<T> {
    value.ok_or_else(|| invalid!("expected attribute {name:?}, found none"))
}

/// Memory. Every array whose size a model controls comes from here.
impl Call<'_> {
    /// The number of elements in `shape`, if the run may hold them at `element_size` bytes each.
    pub fn fit(&self, shape: &[usize], element_size: usize) -> Result<usize> {
        let count = byte_size(DType::U8, shape).unwrap_or(usize::MAX);
        let bytes = count.saturating_mul(element_size).saturating_add(self.held);
        LimitError::check("run_memory", self.limits.run_memory.min(isize::MAX as usize), bytes)?;
        Ok(count)
    }

    /// An empty vector with room for an array.
    pub fn buffer<T>(&self, shape: &[usize]) -> Result<Vec<T>> {
        let (mut buffer, count) = (Vec::new(), self.fit(shape, size_of::<T>())?);
        let unavailable = |_| Cause::Memory { bytes: count * size_of::<T>() };
        buffer.try_reserve_exact(count).map_err(unavailable)?;
        Ok(buffer)
    }

    pub fn filled<T: Clone>(&self, shape: &[usize], value: T) -> Result<Vec<T>> {
        let mut buffer = self.buffer(shape)?;
        buffer.resize(shape.iter().product(), value);
        Ok(buffer)
    }

    /// An array of what `element` gives for each row-major position.
    pub fn tabulate<T>(&self, shape: &[usize], element: impl FnMut(usize) -> T) -> Result<Vec<T>> {
        let mut buffer = self.buffer(shape)?;
        buffer.extend((0..shape.iter().product()).map(element));
        Ok(buffer)
    }
}
