//! ATen operators in terms of ONNX's.
//!
//! A rule serves all overloads of a name, and its in-place form. It tells overloads apart by their
//! arguments; one that it does not read is refused.

mod create;
mod elementwise;
mod index;
mod layers;
mod movement;
mod pool;
mod recurrent;
mod reduce;

use std::collections::HashMap;
use std::sync::LazyLock;

use prelude::*;

use crate::call::Output;
use crate::emit::Emitter;

mod prelude {
    pub(super) use pellucid_source::ValueId;
    pub(super) use pellucid_tensor::DType;

    pub(super) use super::Table;
    pub(super) use crate::call::{Arg, Call, axis};
    pub(super) use crate::emit::{Int, OMITTED, Operand};
    pub(super) use crate::error::{Result, invalid, unsupported};
}

type Spell = fn(&Call) -> Result<ValueId>;

/// Names, separated by spaces, with their rule.
type Table = &'static [(&'static str, Spell)];

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Plain,
    /// Computed as PyTorch does: 16-bit floats in `f32`, and booleans as integers.
    Arithmetic,
    /// The results always share the memory of the first argument.
    View,
    /// A view where the strides allow one.
    Reshape,
    /// Gives its argument itself, unless the dtype or the strides change.
    Conversion,
    /// It has no effect on the results, and is not evaluated.
    Assertion,
}

const TABLES: &[(Kind, Table)] = &[
    (Kind::Arithmetic, elementwise::ARITHMETIC),
    (Kind::Plain, elementwise::LOGIC),
    (Kind::Plain, create::RULES),
    (Kind::Plain, index::RULES),
    (Kind::Plain, layers::RULES),
    (Kind::View, movement::VIEWS),
    (Kind::Reshape, movement::RESHAPES),
    (Kind::Conversion, movement::CONVERSIONS),
    (Kind::Plain, movement::COPIES),
    (Kind::Plain, pool::RULES),
    (Kind::Plain, recurrent::RULES),
    (Kind::Plain, reduce::RULES),
    (Kind::Assertion, &[(ASSERTIONS, |_| Ok(OMITTED))]),
];

const ASSERTIONS: &str = "_assert_async _assert_scalar _assert_tensor_metadata \
    sym_constrain_range sym_constrain_range_for_size";

static RULES: LazyLock<HashMap<&str, Rule>> = LazyLock::new(|| {
    let mut rules = HashMap::new();
    for &(kind, table) in TABLES {
        for &(names, spell) in table {
            let rule = |name| (name, Rule { name, kind, spell, writes: false });
            rules.extend(names.split(' ').map(rule));
        }
    }
    rules
});

/// The ATen operators and Python functions that are read, without their overloads, sorted.
pub fn operators() -> Vec<&'static str> {
    let mut names: Vec<_> = RULES.keys().copied().collect();
    names.sort_unstable();
    names
}

/// How a call's results relate to the memory of its first argument.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Sharing {
    None,
    Same,
    View,
    /// A view or a copy.
    Unknown,
    Write,
}

#[derive(Clone, Copy)]
pub(crate) struct Rule {
    name: &'static str,
    kind: Kind,
    spell: Spell,
    writes: bool,
}

impl Rule {
    /// `op` is such as `aten.add_.Tensor` or `_operator.mul`.
    pub fn find(op: &str) -> Option<Self> {
        let find = |name: &str| RULES.get(name).copied();
        let Some(overload) = op.strip_prefix("aten.") else {
            return find(op).filter(|_| op.contains('.'));
        };
        let name = overload.split('.').next()?;
        let in_place = || {
            let rule = match name.strip_prefix("__i") {
                Some(rest) => find(&format!("__{rest}"))?,
                None => find(name.strip_suffix('_')?)?,
            };
            // `unsqueeze_` and the like change no element, and later nodes refer to their result.
            Some(Self { writes: matches!(rule.kind, Kind::Plain | Kind::Arithmetic), ..rule })
        };
        let copying = || {
            Some(Self {
                kind: Kind::Plain,
                ..find(name.strip_suffix("_copy")?).filter(Self::shares)?
            })
        };
        find(name).or_else(in_place).or_else(copying)
    }

    fn shares(&self) -> bool {
        matches!(self.kind, Kind::View | Kind::Conversion)
    }

    /// Emits the call. It gives fewer values than `results` if the later ones are not computed.
    pub fn apply<'a>(
        self,
        emitter: &Emitter,
        args: &[(&'a str, Arg<'a>)],
        results: &[Output<'a>],
    ) -> Result<Vec<ValueId>> {
        if self.kind == Kind::Assertion {
            return Ok(Vec::new());
        }
        let result = results.first().ok_or_else(|| invalid!("expected a result, found none"))?;
        let dtype = match (self.kind, result.dtype) {
            (Kind::Arithmetic, DType::F16 | DType::BF16) => DType::F32,
            (Kind::Arithmetic, DType::Bool) => DType::I32,
            (_, dtype) => dtype,
        };
        let call = Call::new(emitter, self.name, args, results, dtype);
        let first = emitter.cast((self.spell)(&call)?, dtype, result.dtype);
        call.finish(first)
    }

    pub fn sharing(self, args: &[(&str, Arg)], results: &[Output]) -> Sharing {
        let source = args.first().and_then(|(_, arg)| arg.operand());
        let (Some(source @ Operand { meta: Some(from), .. }), Some(result)) =
            (source, results.first())
        else {
            return Sharing::None;
        };
        let Some(to) = result.meta else { return Sharing::None };
        let copies = args.iter().any(|arg| matches!(arg, ("copy", Arg::Bool(true))));
        match self.kind {
            _ if self.writes => Sharing::Write,
            Kind::View => Sharing::View,
            // A copy is row-major, and a row-major view can only be of something row-major.
            Kind::Reshape => match (from.contiguous(), to.contiguous()) {
                (Some(false), Some(true)) => Sharing::None,
                (Some(true), _) | (_, Some(false)) => Sharing::View,
                _ => Sharing::Unknown,
            },
            Kind::Conversion
                if !copies && source.dtype == result.dtype && from.strides == to.strides =>
            {
                Sharing::Same
            }
            _ => Sharing::None,
        }
    }
}
