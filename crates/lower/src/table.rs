//! The table of operators.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use pellucid_source::Node;

use crate::prelude::*;

/// The newest version of the default domain whose semantics are known.
pub const LAST_OPSET: u32 = 29;

pub(crate) struct Operator {
    pub name: &'static str,
    /// The first opset in which it is supported.
    pub since: u32,
    pub lowering: Lowering,
}

pub(crate) enum Lowering {
    One(fn(Cx) -> Result<Value>),
    Many(fn(Cx) -> Result<Vec<Value>>),
    Host(fn(Cx) -> Result<Vec<Type>>),
}

/// A compiled operator with one output.
pub(crate) const fn one(name: &'static str, since: u32, f: fn(Cx) -> Result<Value>) -> Operator {
    Operator { name, since, lowering: Lowering::One(f) }
}

/// A compiled operator that gives its outputs in order, at least up to the last that is wanted.
pub(crate) const fn many(
    name: &'static str,
    since: u32,
    f: fn(Cx) -> Result<Vec<Value>>,
) -> Operator {
    Operator { name, since, lowering: Lowering::Many(f) }
}

/// An operator that the reference interpreter computes; the function gives its outputs' types.
pub(crate) const fn host(
    name: &'static str,
    since: u32,
    f: fn(Cx) -> Result<Vec<Type>>,
) -> Operator {
    Operator { name, since, lowering: Lowering::Host(f) }
}

static OPERATORS: LazyLock<BTreeMap<&str, &Operator>> = LazyLock::new(|| {
    let groups = crate::ops::OPERATORS.iter().chain(crate::nn::OPERATORS);
    groups.copied().flatten().map(|operator| (operator.name, operator)).collect()
});

/// An operator of the default domain that can be lowered.
#[derive(Clone, Copy, Debug)]
pub struct Support {
    pub name: &'static str,
    /// The first opset in which it is supported.
    pub since: u32,
    /// Whether the reference interpreter computes it, and no generated code.
    pub host: bool,
}

/// Every operator, in alphabetical order.
pub fn operators() -> impl Iterator<Item = Support> {
    OPERATORS.values().map(|&&Operator { name, since, ref lowering }| Support {
        name,
        since,
        host: matches!(lowering, Lowering::Host(_)),
    })
}

pub(crate) fn find(node: &Node) -> Option<&'static Operator> {
    let operator = *OPERATORS.get(node.op.as_str())?;
    let known = node.domain.is_empty() && (operator.since..=LAST_OPSET).contains(&node.opset);
    known.then_some(operator)
}
