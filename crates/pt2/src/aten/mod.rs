//! ATen operators in terms of ONNX's.
//!
//! A rule serves all overloads of a name, and its in-place form. It tells overloads apart by their
//! arguments; one that it does not read is refused. Its results are converted to their dtypes
//! afterwards, and one of rank 0 may come with axes of size 1.

mod backward;
mod binary;
mod complex;
mod create;
mod index;
mod linear;
mod logic;
mod loss;
mod names;
mod norm;
mod quantize;
mod rearrange;
mod recurrent;
mod reduce;
mod resample;
mod search;
mod sharing;
mod unary;
mod view;
mod window;

use std::collections::HashMap;
use std::sync::LazyLock;

pub(crate) use names::decomposes;
use prelude::*;
pub(crate) use sharing::Sharing;
pub(crate) use unary::logarithm;

use crate::call::{Args, Outcome, Output, Spell, promote, spell};
use crate::emit::Emitter;

mod prelude {
    pub(super) use pellucid_source::LimitError;
    pub(super) use pellucid_tensor::{DType, Tensor};

    pub(super) use super::{Table, refuse_training};
    pub(super) use crate::call::{Arg, Call, axis};
    pub(super) use crate::emit::Attributes;
    pub(super) use crate::error::{Result, invalid, unsupported};
    pub(super) use crate::schema::TensorMeta;
    pub(super) use crate::value::{END, Int, Value, inverse};
}

/// Names, separated by spaces, with their rule.
type Table = &'static [(&'static str, Spell)];

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    /// Computed in the dtype of the result.
    Plain,
    /// Computed as PyTorch does: 16-bit floats in `f32`, and booleans as integers.
    Arithmetic,
    /// Arithmetic on single elements.
    Elementwise,
    /// Plain, on single elements.
    Logic,
    /// It copies elements to other places.
    Movement,
    /// The results always share the memory of the first argument.
    View,
    /// The first argument may be a list, each of whose tensors has a result that shares its memory.
    ViewOfEach,
    /// A view where the strides allow one.
    Reshape,
    /// Gives its argument itself, unless the dtype or the strides change.
    Conversion,
    /// It has no results.
    Assertion,
}

const TABLES: &[(Kind, Table)] = &[
    (Kind::Arithmetic, backward::RULES),
    (Kind::Elementwise, binary::RULES),
    (Kind::Arithmetic, complex::RULES),
    (Kind::View, complex::VIEWS),
    (Kind::Plain, create::RULES),
    (Kind::Plain, index::RULES),
    (Kind::Arithmetic, linear::RULES),
    (Kind::Logic, logic::RULES),
    (Kind::Assertion, logic::ASSERTIONS),
    (Kind::Arithmetic, loss::RULES),
    (Kind::Arithmetic, norm::RULES),
    (Kind::Plain, quantize::RULES),
    (Kind::Movement, rearrange::RULES),
    (Kind::Arithmetic, recurrent::RULES),
    (Kind::Plain, reduce::EXACT),
    (Kind::Arithmetic, reduce::RULES),
    (Kind::Plain, resample::NEAREST),
    (Kind::Arithmetic, resample::RULES),
    (Kind::Plain, search::RULES),
    (Kind::Elementwise, unary::RULES),
    (Kind::View, view::VIEWS),
    (Kind::ViewOfEach, view::VIEWS_OF_EACH),
    (Kind::Reshape, view::RESHAPES),
    (Kind::Conversion, view::CONVERSIONS),
    (Kind::Arithmetic, window::RULES),
];

/// Besides those on single elements, these rules hold whatever the rank of their arguments.
const OF_ANY_RANK: &str = "clone _to_copy linear view reshape";

fn listed(names: &str, name: &str) -> bool {
    names.split(' ').any(|listed| listed == name)
}

fn look_up(table: Table, name: &str) -> Option<Spell> {
    table.iter().find(|(names, _)| listed(names, name)).map(|&(_, spell)| spell)
}

static RULES: LazyLock<HashMap<&str, Rule>> = LazyLock::new(|| {
    let mut rules = HashMap::new();
    for &(kind, table) in TABLES {
        for &(names, spell) in table {
            let rule = |name| (name, Rule { name, kind, spell, writes: false, copies: false });
            rules.extend(names.split(' ').map(rule));
        }
    }
    for &(name, aliases) in names::ALIASES {
        let rule = rules[name];
        rules.extend(aliases.split(' ').map(|alias| (alias, rule)));
    }
    rules
});

/// The ATen operators and Python functions that are read, without their overloads, sorted.
pub fn operators() -> Vec<&'static str> {
    let mut names: Vec<_> = RULES.keys().copied().collect();
    names.sort_unstable();
    names
}

fn refuse_training(training: bool) -> Result<()> {
    match training {
        true => Err(unsupported!("it is in training mode (call eval() before exporting)")),
        false => Ok(()),
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Rule {
    name: &'static str,
    kind: Kind,
    spell: Spell,
    /// Whether it is the in-place form.
    writes: bool,
    /// Whether it is the form of a view that gives a copy.
    copies: bool,
}

impl Rule {
    /// `op` is such as `aten.add_.Tensor`, `torchvision.nms.default` or `_operator.mul`.
    pub fn find(op: &str) -> Option<Self> {
        let find = |name: &str| RULES.get(name).copied();
        let Some(overload) = op.strip_prefix("aten.") else {
            let name = op.rsplit_once('.')?.0;
            return find(op).or_else(|| find(name).filter(|_| name.contains('.')));
        };
        let name = overload.split('.').next()?;
        let in_place = || {
            let rule = match name.strip_prefix("__i") {
                Some(rest) => find(&format!("__{rest}"))?,
                None => find(name.strip_suffix('_')?)?,
            };
            // `unsqueeze_` and the like change no element, and later nodes refer to their result.
            Some(Self { writes: !rule.shares(), ..rule })
        };
        let copying = || {
            Some(Self { copies: true, ..find(name.strip_suffix("_copy")?).filter(Self::shares)? })
        };
        find(name).or_else(in_place).or_else(copying)
    }

    fn shares(&self) -> bool {
        matches!(self.kind, Kind::View | Kind::ViewOfEach | Kind::Reshape | Kind::Conversion)
    }

    /// Whether it is right even for an argument whose rank is not what the archive says.
    pub fn takes_any_rank(self) -> bool {
        matches!(self.kind, Kind::Elementwise | Kind::Logic | Kind::Conversion | Kind::Assertion)
            || listed(OF_ANY_RANK, self.name)
    }

    /// Whether its result has the rank that the archive says, whatever that of its argument.
    pub fn sets_rank(self) -> bool {
        listed("view reshape item _local_scalar_dense", self.name)
    }

    /// Emits the call.
    pub fn apply<'a>(
        self,
        emitter: &'a Emitter,
        args: &Args<'a>,
        results: &[Output],
    ) -> Result<Outcome<'a>> {
        if self.kind == Kind::Assertion {
            return spell(emitter, (self.name, self.spell), args, &[], DType::Bool)
                .map(|_| Outcome::default());
        }
        // An empty axis is unbound into no tensors.
        if results.is_empty() && self.shares() {
            return Ok(Outcome::default());
        }
        let result = results.first().ok_or_else(|| invalid!("expected a result, found none"))?;
        let dtype = self.computed_in(args, result.dtype);
        let complex =
            values(args).any(|x| x.complex) || results.iter().any(|result| result.complex);
        let mut outcome = match look_up(complex::OVERLOADS, self.name) {
            Some(overload) if complex => {
                spell(emitter, (self.name, overload), args, results, dtype)?
            }
            _ if complex && !self.knows_complex() => {
                self.by_parts(emitter, args, results, dtype)?
            }
            _ => spell(emitter, (self.name, self.spell), args, results, dtype)?,
        };
        outcome.results.truncate(results.len());
        for (value, result) in outcome.results.iter_mut().zip(results) {
            if result.ndim() == 0 && !result.complex && value.rank > 0 {
                *value = value.reshape(&[]);
            }
        }
        Ok(outcome)
    }

    fn computed_in(self, args: &Args, result: DType) -> DType {
        // An in-place operator computes in the type of its operands, even if that is wider.
        let operands = args.iter().map(|(_, arg)| arg).filter(|arg| arg.value().is_some());
        let widens = self.kind == Kind::Elementwise
            && (self.writes || args.iter().any(|arg| arg.0 == "out"));
        let dtype = promote(operands).filter(|_| widens).map_or(result, |wider| wider.max(result));
        match (self.kind, dtype) {
            (Kind::Arithmetic | Kind::Elementwise, DType::F16 | DType::BF16) => DType::F32,
            (Kind::Arithmetic | Kind::Elementwise, DType::Bool) => DType::I32,
            _ => dtype,
        }
    }

    fn knows_complex(self) -> bool {
        [complex::RULES, complex::VIEWS].iter().any(|table| look_up(table, self.name).is_some())
            || self.name.starts_with("sym_")
    }

    /// Applies the rule to the real parts, and then to the imaginary ones.
    fn by_parts<'a>(
        self,
        emitter: &'a Emitter,
        args: &Args<'a>,
        results: &[Output],
        dtype: DType,
    ) -> Result<Outcome<'a>> {
        let moves = self.kind == Kind::Movement || self.shares();
        let needs_both = listed("mH matrix_H adjoint", self.name) || dtype == DType::Bool;
        let reinterprets = self.name == "view" && args.iter().any(|arg| arg.0 == "dtype");
        if !(moves || listed(complex::BY_PARTS, self.name)) || needs_both || reinterprets {
            return Err(unsupported!("it has a complex operand"));
        }
        let [real, imaginary] = [0, 1].map(|index| {
            let args =
                Vec::from_iter(args.iter().map(|(name, arg)| (*name, part_of(name, arg, index))));
            spell(emitter, (self.name, self.spell), &args, results, dtype)
        });
        let (mut outcome, imaginary) = (real?, imaginary?.results);
        for ((value, imaginary), result) in outcome.results.iter_mut().zip(imaginary).zip(results) {
            if result.complex {
                let parts = [*value, imaginary];
                *value = complex::join(
                    parts.map(|part| if result.ndim() == 0 { part.reshape(&[]) } else { part }),
                );
            }
        }
        Ok(outcome)
    }
}

/// The real or the imaginary part of an argument, unless it is an index, a mask or a setting.
fn part_of<'a>(name: &str, arg: &Arg<'a>, index: i64) -> Arg<'a> {
    let is_operand = listed("self other src source value values tensors", name);
    match arg {
        Arg::List(items) => {
            Arg::List(items.iter().map(|item| part_of(name, item, index)).collect())
        }
        &Arg::Value(z) if z.complex => Arg::Value(complex::part(z, index)),
        &Arg::Value(x) if is_operand && index == 1 => {
            Arg::Value(Value { meta: x.meta, ..x.filled(0) })
        }
        Arg::Int(_) | Arg::Float(_) | Arg::Bool(_) if is_operand && index == 1 => Arg::Int(0),
        other => other.clone(),
    }
}

/// The tensors and symbolic numbers among some arguments.
pub(crate) fn values<'a>(args: &Args<'a>) -> impl Iterator<Item = Value<'a>> {
    args.iter().flat_map(|(_, arg)| arg.items()).filter_map(Arg::value)
}
