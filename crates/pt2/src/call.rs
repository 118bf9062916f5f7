//! One call of an operator, as the rule that spells it out sees it.

use std::cell::{Cell, RefCell};
use std::ops::Deref;

use pellucid_source::{LimitError, ValueId};
use pellucid_tensor::DType;

use crate::Error;
use crate::emit::Emitter;
use crate::error::{Result, invalid, unsupported};
use crate::schema::TensorMeta;
use crate::value::{Int, Value};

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
    "non_blocking",
    "out",
    "out_dtype",
    "out_int32",
    "output_dtype",
    "path",
    "pin_memory",
    "scale_grad_by_freq",
    "sparse",
    "sparse_grad",
];

#[derive(Clone)]
pub(crate) enum Arg<'a> {
    None,
    Bool(bool),
    Int(i64),
    Float(f64),
    Text(&'a str),
    Value(Value<'a>),
    List(Vec<Arg<'a>>),
    DType(DType),
    /// A device, a layout and the like.
    Other,
}

impl<'a> Arg<'a> {
    fn int(&self) -> Option<Int<'a>> {
        match self {
            Self::Int(value) => Some(Int::Fixed(*value)),
            Self::Value(x) if x.dtype.is_integer() && x.rank == 0 => Some(Int::Value(x.long())),
            _ => None,
        }
    }

    fn fixed(&self) -> Option<i64> {
        if let Self::Int(value) = self { Some(*value) } else { None }
    }

    pub fn float(&self) -> Option<f64> {
        match self {
            Self::Float(value) => Some(*value),
            Self::Bool(value) => Some((*value).into()),
            _ => Some(self.fixed()? as f64),
        }
    }

    pub fn value(&self) -> Option<Value<'a>> {
        if let Self::Value(value) = self { Some(*value) } else { None }
    }

    /// A tensor or a number, converted.
    pub fn convert(&self, emitter: &'a Emitter, dtype: DType) -> Option<Value<'a>> {
        Some(match self {
            Self::Value(x) => x.convert(dtype),
            Self::Int(value) => emitter.number(*value, dtype),
            other => emitter.number(other.float()?, dtype),
        })
    }

    /// A single item stands for a list of one.
    pub fn items(&self) -> &[Self] {
        if let Self::List(items) = self { items } else { std::slice::from_ref(self) }
    }

    /// Its weight in type promotion, and its dtype. Within a category, a number yields to a
    /// tensor of rank 0, and that to any other.
    fn ranked(&self) -> Option<(u8, DType)> {
        match self {
            Self::Value(x) => Some((u8::from(x.meta.is_some()) + u8::from(x.ndim() > 0), x.dtype)),
            Self::Bool(_) => Some((0, DType::Bool)),
            Self::Int(_) => Some((0, DType::I64)),
            Self::Float(_) => Some((0, DType::F64)),
            _ => None,
        }
    }
}

pub(crate) type Args<'a> = [(&'a str, Arg<'a>)];

/// The type in which PyTorch combines these arguments, if some are tensors or numbers.
pub(crate) fn promote<'a: 'b, 'b>(args: impl IntoIterator<Item = &'b Arg<'a>>) -> Option<DType> {
    let category = |dtype: DType| u8::from(dtype != DType::Bool) + u8::from(dtype.is_float());
    let combine = |a: (u8, DType), b: (u8, DType)| {
        let ((weak_level, weak), (level, strong)) = (a.min(b), a.max(b));
        let dtype = match (weak, strong) {
            (DType::U8, DType::I8) if weak_level == level => DType::I16,
            (DType::F16, DType::BF16) if weak_level == level => DType::F32,
            _ if weak_level == level || category(weak) <= category(strong) => strong,
            _ if weak_level == 0 && weak.is_float() => DType::F32,
            _ => weak,
        };
        (level, dtype)
    };
    Some(args.into_iter().filter_map(Arg::ranked).reduce(combine)?.1)
}

/// A result, as the archive describes it.
#[derive(Clone, Copy)]
pub(crate) struct Output<'a> {
    pub name: &'a str,
    pub dtype: DType,
    pub complex: bool,
    pub meta: Option<&'a TensorMeta>,
    /// Whether the program reads it.
    pub wanted: bool,
}

impl<'a> Output<'a> {
    /// The rank as PyTorch counts it.
    pub fn ndim(self) -> usize {
        self.meta.map_or(0, |meta| meta.sizes.len())
    }

    pub fn fixed_size(self, axis: usize) -> Option<i64> {
        self.meta?.sizes.get(axis)?.fixed()
    }

    /// The value `id`, which holds this result.
    pub fn held_by(self, emitter: &'a Emitter, id: ValueId) -> Value<'a> {
        let Self { dtype, complex, meta, .. } = self;
        Value { emitter, id, dtype, rank: self.ndim() + usize::from(complex), complex, meta }
    }
}

/// A value with no lifetime, so that a [`Call`] can hold it and still be covariant.
type Stored = (ValueId, DType, usize);

pub(crate) type Call<'a> = &'a CallSite<'a>;

pub(crate) struct CallSite<'a> {
    emitter: &'a Emitter,
    args: &'a Args<'a>,
    read: Vec<Cell<bool>>,
    /// The name under which the rule is listed, such as `add`.
    pub name: &'a str,
    pub results: &'a [Output<'a>],
    /// What the first result is computed in.
    pub dtype: DType,
    /// The results after the first.
    further: RefCell<Vec<Stored>>,
    /// New contents for arguments, by their positions.
    updates: RefCell<Vec<(usize, Stored)>>,
    wavers: Cell<bool>,
}

impl Deref for CallSite<'_> {
    type Target = Emitter;

    fn deref(&self) -> &Emitter {
        self.emitter
    }
}

/// What a rule gave.
#[derive(Default)]
pub(crate) struct Outcome<'a> {
    /// It leaves out later results that are not computed.
    pub results: Vec<Value<'a>>,
    /// New contents for arguments, by their positions.
    pub updates: Vec<(usize, Value<'a>)>,
    /// Whether a result's rank may turn out to be less than the archive says.
    pub wavers: bool,
}

pub(crate) type Spell = fn(Call) -> Result<Value>;

/// Runs a rule. An argument that it did not look at is refused.
pub(crate) fn spell<'a>(
    emitter: &'a Emitter,
    (name, rule): (&str, Spell),
    args: &Args,
    results: &[Output],
    dtype: DType,
) -> Result<Outcome<'a>> {
    let (read, (further, updates, wavers)) =
        (vec![Cell::new(false); args.len()], Default::default());
    let call = CallSite { emitter, args, read, name, results, dtype, further, updates, wavers };
    let first = store(rule(&call)?);
    for ((name, arg), read) in args.iter().zip(&call.read) {
        if !read.get() && !IMMATERIAL.contains(name) && !matches!(arg, Arg::None) {
            return Err(unsupported!("it has the argument {name:?}"));
        }
    }
    let restore = |(id, dtype, rank)| Value::new(emitter, id, dtype, rank);
    Ok(Outcome {
        results: [first].into_iter().chain(call.further.take()).map(restore).collect(),
        updates: call.updates.take().into_iter().map(|(arg, new)| (arg, restore(new))).collect(),
        wavers: call.wavers.get(),
    })
}

fn store(value: Value) -> Stored {
    (value.id, value.dtype, value.rank)
}

impl<'a> CallSite<'a> {
    /// Gives several results; the rule returns what this does.
    pub fn all(&self, results: impl IntoIterator<Item = Value<'a>>) -> Result<Value<'a>> {
        let mut results = results.into_iter();
        let first = results.next().ok_or_else(|| invalid!("expected a result, found none"))?;
        self.further.replace(results.map(store).collect());
        Ok(first)
    }

    /// Writes to an argument other than the one that an in-place operator returns.
    pub fn update(&self, name: &str, new: Value) {
        self.updates
            .borrow_mut()
            .extend(self.position(name).map(|position| (position, store(new))));
    }

    /// Says that the result's rank may turn out to be less than the archive says.
    pub fn waver(&self) {
        self.wavers.set(true);
    }

    /// Whether the program reads this result.
    pub fn wants(&self, index: usize) -> bool {
        self.results.get(index).is_some_and(|result| result.wanted)
    }

    pub fn result_rank(&self) -> usize {
        self.results.first().map_or(0, |result| result.ndim())
    }

    /// The first result's own dtype, where [`Self::dtype`] may be wider.
    pub fn result_dtype(&self) -> DType {
        self.results.first().map_or(self.dtype, |result| result.dtype)
    }

    /// A size of the first result: the archive's if that is fixed, or else `computed`.
    pub fn result_size(&self, axis: usize, computed: impl FnOnce() -> Int<'a>) -> Int<'a> {
        let fixed = self.results.first().and_then(|result| result.fixed_size(axis));
        fixed.map_or_else(computed, Int::Fixed)
    }

    /// Where no argument is called `self`, that name means the first.
    fn position(&self, name: &str) -> Option<usize> {
        let position = self.args.iter().position(|(other, _)| *other == name);
        position.or((name == "self" && !self.args.is_empty()).then_some(0))
    }

    /// `None` if it is absent or Python's `None`.
    pub fn arg(&self, name: &str) -> Option<&'a Arg<'a>> {
        let position = self.position(name)?;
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
        convert: impl Fn(&'a Arg<'a>) -> Option<T>,
    ) -> Result<Option<T>> {
        let wrong = || unsupported!("the argument {name:?} is something other than {expected}");
        self.arg(name).map(|arg| convert(arg).ok_or_else(wrong)).transpose()
    }

    fn each<T>(
        &self,
        name: &str,
        expected: &str,
        convert: impl Fn(&'a Arg<'a>) -> Option<T>,
    ) -> Result<Vec<T>> {
        let items = self.typed(name, expected, |arg| arg.items().iter().map(&convert).collect())?;
        Ok(items.unwrap_or_default())
    }

    /// The first argument, as it is.
    pub fn input(&self) -> Result<Value<'a>> {
        self.tensor("self")
    }

    pub fn tensor(&self, name: &str) -> Result<Value<'a>> {
        self.typed(name, "a tensor", Arg::value)?.ok_or_else(|| missing(name))
    }

    pub fn tensors(&self, name: &str) -> Result<Vec<Value<'a>>> {
        self.each(name, "a list of tensors", Arg::value)
    }

    /// A tensor or a number, converted to `dtype`.
    pub fn get_as(&self, name: &str, dtype: DType) -> Result<Value<'a>> {
        let convert = |arg: &Arg<'a>| arg.convert(self.emitter, dtype);
        self.typed(name, "a tensor or a number", convert)?.ok_or_else(|| missing(name))
    }

    /// A tensor or a number, converted to the type that the rule computes in.
    pub fn get(&self, name: &str) -> Result<Value<'a>> {
        self.get_as(name, self.dtype)
    }

    /// A list of tensors or numbers, converted likewise.
    pub fn get_all(&self, name: &str) -> Result<Vec<Value<'a>>> {
        self.each(name, "tensors or numbers", |arg| arg.convert(self.emitter, self.dtype))
    }

    /// The first argument, converted likewise.
    pub fn x(&self) -> Result<Value<'a>> {
        self.get("self")
    }

    pub fn get_or(&self, name: &str, default: f64) -> Result<Value<'a>> {
        Ok(self.optional(name)?.unwrap_or_else(|| self.real(default)))
    }

    pub fn optional(&self, name: &str) -> Result<Option<Value<'a>>> {
        self.has(name).then(|| self.get(name)).transpose()
    }

    /// Two arguments, in the type in which PyTorch combines them.
    pub fn promoted(&self, a: &str, b: &str) -> Result<[Value<'a>; 2]> {
        let dtype = promote(self.arg(a).into_iter().chain(self.arg(b))).unwrap_or(self.dtype);
        Ok([self.get_as(a, dtype)?, self.get_as(b, dtype)?])
    }

    /// A constant of the type that the rule computes in.
    pub fn real(&self, value: f64) -> Value<'a> {
        self.emitter.number(value, self.dtype)
    }

    /// `x` times the argument `name`, whose default is 1.
    pub fn scaled(&self, x: Value<'a>, name: &str) -> Result<Value<'a>> {
        match self.arg(name).map(Arg::float) {
            None | Some(Some(1.0)) => Ok(x),
            _ => Ok(x * self.get(name)?),
        }
    }

    /// `x` plus the argument `name`, if that is given.
    pub fn shifted(&self, x: Value<'a>, name: &str) -> Result<Value<'a>> {
        Ok(self.optional(name)?.map_or(x, |addend| x + addend))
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
        Ok(self.maybe_fixed(name)?.unwrap_or(default))
    }

    pub fn maybe_fixed(&self, name: &str) -> Result<Option<i64>> {
        self.typed(name, "a fixed integer", Arg::fixed)
    }

    pub fn fixed_list(&self, name: &str) -> Result<Vec<i64>> {
        self.each(name, "a list of fixed integers", Arg::fixed)
    }

    /// A list in which one number stands for all axes, and none for `default`.
    pub fn per_axis(&self, name: &str, axes: usize, default: i64) -> Result<Vec<i64>> {
        match *self.fixed_list(name)? {
            [] => Ok(vec![default; axes]),
            [value] => Ok(vec![value; axes]),
            ref values if values.len() == axes => Ok(values.to_vec()),
            ref values => Err(invalid!("expected {axes} numbers in {name:?}, found {values:?}")),
        }
    }

    pub fn integer(&self, name: &str) -> Result<Int<'a>> {
        self.typed(name, "an integer", Arg::int)?.ok_or_else(|| missing(name))
    }

    pub fn integer_or(&self, name: &str, default: impl Into<Int<'a>>) -> Result<Int<'a>> {
        if self.has(name) { self.integer(name) } else { Ok(default.into()) }
    }

    pub fn integers(&self, name: &str) -> Result<Vec<Int<'a>>> {
        let ints = self.each(name, "a list of integers", Arg::int)?;
        self.charge(ints.len() / 8)?;
        Ok(ints)
    }

    /// A list with one integer for each axis of some tensor.
    pub fn shape(&self, name: &str) -> Result<Vec<Int<'a>>> {
        self.arg(name).ok_or_else(|| missing(name))?;
        let shape = self.integers(name)?;
        LimitError::check("rank", self.limits.rank, shape.len())?;
        Ok(shape)
    }

    /// An axis of the first argument.
    pub fn axis(&self, name: &str, default: i64) -> Result<usize> {
        axis(self.fixed(name, default)?, self.input()?.ndim())
    }

    /// Axes of the first argument.
    pub fn axis_list(&self, name: &str) -> Result<Vec<usize>> {
        self.axes_among(name, self.input()?.ndim())
    }

    pub fn axes_among(&self, name: &str, rank: usize) -> Result<Vec<usize>> {
        let dims = self.fixed_list(name)?;
        LimitError::check("rank", self.limits.rank, dims.len())?;
        dims.iter().map(|&dim| axis(dim, rank)).collect()
    }

    /// The digit in a name such as `max_pool2d`.
    pub fn spatial(&self) -> usize {
        self.name.chars().find_map(|letter| letter.to_digit(10)).unwrap_or(0) as usize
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
