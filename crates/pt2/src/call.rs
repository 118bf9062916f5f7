//! One call of an operator, as the rule that spells it out sees it.

use std::cell::{Cell, RefCell};
use std::ops::Deref;

use pellucid_source::{LimitError, ValueId};
use pellucid_tensor::{DType, Tensor};

use crate::Error;
use crate::emit::{Emitter, Int, OMITTED, Operand};
use crate::error::{Result, invalid, unsupported};
use crate::schema::TensorMeta;

/// Arguments that change no value, or whose effect the archive records in the result's type.
const IMMATERIAL: &[&str] = &[
    "copy",
    "cudnn_enable",
    "cudnn_enabled",
    "device",
    "dtype",
    "half_to_float",
    "implicit",
    "layout",
    "memory_format",
    "momentum",
    "non_blocking",
    "padding_idx",
    "path",
    "pin_memory",
    "scale_grad_by_freq",
    "sorted",
    "sparse",
    "sparse_grad",
    "stable",
];

#[derive(Clone)]
pub(crate) enum Arg<'a> {
    None,
    Bool(bool),
    Int(i64),
    Float(f64),
    Text(&'a str),
    Value(Operand<'a>),
    List(Vec<Arg<'a>>),
    /// A device, a dtype and the like.
    Other,
}

impl<'a> Arg<'a> {
    fn int(&self) -> Option<Int> {
        match self {
            Self::Int(value) => Some(Int::Fixed(*value)),
            Self::Value(Operand { id, dtype: DType::I64, meta: None }) => Some(Int::Value(*id)),
            _ => None,
        }
    }

    fn fixed(&self) -> Option<i64> {
        if let Self::Int(value) = self { Some(*value) } else { None }
    }

    fn float(&self) -> Option<f64> {
        match self {
            Self::Float(value) => Some(*value),
            Self::Bool(value) => Some((*value).into()),
            _ => Some(self.fixed()? as f64),
        }
    }

    pub fn operand(&self) -> Option<Operand<'a>> {
        if let Self::Value(operand) = self { Some(*operand) } else { None }
    }

    /// A single item stands for a list of one.
    pub fn items(&self) -> &[Self] {
        if let Self::List(items) = self { items } else { std::slice::from_ref(self) }
    }
}

/// A result, as the archive describes it.
#[derive(Clone, Copy)]
pub(crate) struct Output<'a> {
    pub name: &'a str,
    pub dtype: DType,
    pub meta: Option<&'a TensorMeta>,
}

pub(crate) struct Call<'c, 'a> {
    emitter: &'c Emitter,
    args: &'c [(&'a str, Arg<'a>)],
    read: Vec<Cell<bool>>,
    /// The name under which the rule is listed, such as `add`.
    pub name: &'a str,
    pub results: &'c [Output<'a>],
    /// What the first result is computed in.
    pub dtype: DType,
    /// The results after the first.
    further: RefCell<Vec<ValueId>>,
}

impl Deref for Call<'_, '_> {
    type Target = Emitter;

    fn deref(&self) -> &Emitter {
        self.emitter
    }
}

impl<'c, 'a> Call<'c, 'a> {
    pub fn new(
        emitter: &'c Emitter,
        name: &'a str,
        args: &'c [(&'a str, Arg<'a>)],
        results: &'c [Output<'a>],
        dtype: DType,
    ) -> Self {
        let read = vec![Cell::new(false); args.len()];
        Self { emitter, args, read, name, results, dtype, further: RefCell::default() }
    }

    /// All results. An argument that the rule did not look at is refused.
    pub fn finish(self, first: ValueId) -> Result<Vec<ValueId>> {
        for ((name, arg), read) in self.args.iter().zip(&self.read) {
            if !read.get() && !IMMATERIAL.contains(name) && !matches!(arg, Arg::None) {
                return Err(unsupported!("it has the argument {name:?}"));
            }
        }
        Ok([vec![first], self.further.into_inner()].concat())
    }

    /// Gives several results; the rule returns what this does.
    pub fn all(&self, results: impl IntoIterator<Item = ValueId>) -> Result<ValueId> {
        let mut results = results.into_iter();
        let first = results.next().ok_or_else(|| invalid!("expected a result, found none"))?;
        self.further.replace(results.collect());
        Ok(first)
    }

    /// Whether the program reads this result. PyTorch marks the others in their names.
    pub fn wants(&self, index: usize) -> bool {
        self.results.get(index).is_some_and(|result| !result.name.contains("_unused_"))
    }

    pub fn result_rank(&self) -> usize {
        self.results.first().and_then(|result| result.meta).map_or(0, |meta| meta.sizes.len())
    }

    /// `None` if it is absent or Python's `None`. Where none is called `self`, that name means the
    /// first argument.
    pub fn arg(&self, name: &str) -> Option<&'c Arg<'a>> {
        let position = self.args.iter().position(|(other, _)| *other == name);
        let position = position.or((name == "self" && !self.args.is_empty()).then_some(0))?;
        self.read[position].set(true);
        Some(&self.args[position].1).filter(|arg| !matches!(arg, Arg::None))
    }

    /// Accepts arguments that do not change this operator's results.
    pub fn ignore(&self, names: &[&str]) {
        names.iter().for_each(|name| _ = self.arg(name));
    }

    pub fn has(&self, name: &str) -> bool {
        self.arg(name).is_some()
    }

    /// The first of these names that is given, for arguments that overloads name differently.
    pub fn either(&self, first: &'static str, second: &'static str) -> &'static str {
        if self.has(first) { first } else { second }
    }

    fn typed<T>(
        &self,
        name: &str,
        expected: &str,
        convert: impl Fn(&'c Arg<'a>) -> Option<T>,
    ) -> Result<Option<T>> {
        let wrong = || unsupported!("the argument {name:?} is something other than {expected}");
        self.arg(name).map(|arg| convert(arg).ok_or_else(wrong)).transpose()
    }

    fn each<T>(
        &self,
        name: &str,
        expected: &str,
        convert: impl Fn(&'c Arg<'a>) -> Option<T>,
    ) -> Result<Vec<T>> {
        let items = self.typed(name, expected, |arg| arg.items().iter().map(&convert).collect())?;
        Ok(items.unwrap_or_default())
    }

    pub fn input(&self) -> Result<Operand<'a>> {
        self.tensor("self")
    }

    pub fn tensor(&self, name: &str) -> Result<Operand<'a>> {
        self.typed(name, "a tensor", Arg::operand)?.ok_or_else(|| missing(name))
    }

    pub fn tensors(&self, name: &str) -> Result<Vec<Operand<'a>>> {
        self.each(name, "a list of tensors", Arg::operand)
    }

    /// A tensor or a number, converted to `dtype`.
    pub fn get_as(&self, name: &str, dtype: DType) -> Result<ValueId> {
        let convert = |arg: &Arg| match arg {
            Arg::Value(x) => Some(self.cast(x.id, x.dtype, dtype)),
            Arg::Int(value) => Some(self.constant(Tensor::scalar(*value).cast(dtype))),
            other => Some(self.number(other.float()?, dtype)),
        };
        self.typed(name, "a tensor or a real number", convert)?.ok_or_else(|| missing(name))
    }

    /// A tensor or a number, converted to the type of the result.
    pub fn get(&self, name: &str) -> Result<ValueId> {
        self.get_as(name, self.dtype)
    }

    pub fn x(&self) -> Result<ValueId> {
        self.get("self")
    }

    pub fn get_or(&self, name: &str, default: f64) -> Result<ValueId> {
        if self.has(name) { self.get(name) } else { Ok(self.real(default)) }
    }

    pub fn optional(&self, name: &str) -> Result<ValueId> {
        if self.has(name) { self.get(name) } else { Ok(OMITTED) }
    }

    /// A constant of the type of the result.
    pub fn real(&self, value: f64) -> ValueId {
        self.number(value, self.dtype)
    }

    /// `x` times the argument `name`, whose default is 1.
    pub fn scaled(&self, x: ValueId, name: &str) -> Result<ValueId> {
        match self.arg(name).map(Arg::float) {
            None | Some(Some(1.0)) => Ok(x),
            _ => Ok(self.op("Mul", [x, self.get(name)?])),
        }
    }

    pub fn flag(&self, name: &str, default: bool) -> Result<bool> {
        Ok(self.float(name, default.into())? != 0.0)
    }

    pub fn float(&self, name: &str, default: f64) -> Result<f64> {
        Ok(self.typed(name, "a fixed number", Arg::float)?.unwrap_or(default))
    }

    pub fn floats(&self, name: &str) -> Result<Vec<f64>> {
        self.each(name, "a list of fixed numbers", Arg::float)
    }

    pub fn text(&self, name: &str, default: &'a str) -> Result<&'a str> {
        let text = |arg: &Arg<'a>| if let Arg::Text(text) = arg { Some(*text) } else { None };
        Ok(self.typed(name, "a string", text)?.unwrap_or(default))
    }

    pub fn fixed(&self, name: &str, default: i64) -> Result<i64> {
        Ok(self.typed(name, "a fixed integer", Arg::fixed)?.unwrap_or(default))
    }

    pub fn fixed_list(&self, name: &str) -> Result<Vec<i64>> {
        self.each(name, "a list of fixed integers", Arg::fixed)
    }

    pub fn int(&self, name: &str) -> Result<Int> {
        self.typed(name, "an integer", Arg::int)?.ok_or_else(|| missing(name))
    }

    pub fn int_or(&self, name: &str, default: i64) -> Result<Int> {
        if self.has(name) { self.int(name) } else { Ok(default.into()) }
    }

    pub fn ints(&self, name: &str) -> Result<Vec<Int>> {
        let ints = self.each(name, "a list of integers", Arg::int)?;
        self.charge(ints.len() / 8)?;
        Ok(ints)
    }

    /// A list with one integer for each axis of some tensor.
    pub fn shape(&self, name: &str) -> Result<Vec<Int>> {
        self.arg(name).ok_or_else(|| missing(name))?;
        let shape = self.ints(name)?;
        LimitError::check("rank", self.limits.rank, shape.len())?;
        Ok(shape)
    }

    /// An axis of the first argument.
    pub fn axis(&self, name: &str, default: i64) -> Result<usize> {
        axis(self.fixed(name, default)?, self.input()?.rank())
    }

    /// Axes of the first argument.
    pub fn axis_list(&self, name: &str) -> Result<Vec<usize>> {
        let (dims, rank) = (self.fixed_list(name)?, self.input()?.rank());
        LimitError::check("rank", self.limits.rank, dims.len())?;
        dims.iter().map(|&dim| axis(dim, rank)).collect()
    }

    /// The type in which PyTorch combines two arguments.
    pub fn promoted(&self, a: &str, b: &str) -> Result<DType> {
        // A number yields to a tensor of rank 0, and that to any other, within a category.
        let ranked = |arg: &Arg| match arg {
            Arg::Value(x) => Some((u8::from(x.meta.is_some()) + u8::from(x.rank() > 0), x.dtype)),
            Arg::Bool(_) => Some((0, DType::Bool)),
            Arg::Int(_) => Some((0, DType::I64)),
            Arg::Float(_) => Some((0, DType::F64)),
            _ => None,
        };
        let get =
            |name| self.typed(name, "a tensor or a number", ranked)?.ok_or_else(|| missing(name));
        let (a, b) = (get(a)?, get(b)?);
        let ((weak_level, weak), (strong_level, strong)) = (a.min(b), a.max(b));
        Ok(match category(weak).cmp(&category(strong)) {
            _ if weak_level == strong_level => promote(weak, strong),
            std::cmp::Ordering::Greater if weak_level == 0 && weak.is_float() => DType::F32,
            std::cmp::Ordering::Greater => weak,
            _ => strong,
        })
    }
}

fn category(dtype: DType) -> u8 {
    u8::from(dtype != DType::Bool) + u8::from(dtype.is_float())
}

fn promote(a: DType, b: DType) -> DType {
    match (a.min(b), a.max(b)) {
        (DType::U8, DType::I8) => DType::I16,
        (DType::F16, DType::BF16) => DType::F32,
        (_, wider) => wider,
    }
}

fn missing(name: &str) -> Error {
    invalid!("the argument {name:?} is missing")
}

/// Counts a negative `dim` from the end. As in PyTorch, a tensor of rank 0 has the axis 0.
pub(crate) fn axis(dim: i64, rank: usize) -> Result<usize> {
    let count = rank.max(1) as i64;
    match (-count..count).contains(&dim) {
        true => Ok(dim.rem_euclid(count) as usize),
        false => Err(invalid!("expected an axis of a tensor of rank {rank}, found {dim}")),
    }
}
