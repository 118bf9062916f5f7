//! The table of operators, by domain and name.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use pellucid_source::{Node, domain};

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
    Any(fn(Cx) -> Result<Vec<Data>>),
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

/// A compiled operator whose outputs may be sequences.
pub(crate) const fn any(
    name: &'static str,
    since: u32,
    f: fn(Cx) -> Result<Vec<Data>>,
) -> Operator {
    Operator { name, since, lowering: Lowering::Any(f) }
}

/// An operator that the reference interpreter computes; the function gives its outputs' types.
pub(crate) const fn host(
    name: &'static str,
    since: u32,
    f: fn(Cx) -> Result<Vec<Type>>,
) -> Operator {
    Operator { name, since, lowering: Lowering::Host(f) }
}

struct Domain {
    name: &'static str,
    /// The newest version whose semantics are known.
    last_opset: u32,
    /// Each file's part of the table.
    parts: &'static [&'static [Operator]],
}

const DOMAINS: &[Domain] = &[
    Domain { name: domain::ONNX, last_opset: LAST_OPSET, parts: crate::ops::OPERATORS },
    Domain { name: domain::ONNX, last_opset: LAST_OPSET, parts: crate::nn::OPERATORS },
    Domain { name: domain::ONNX, last_opset: LAST_OPSET, parts: &[crate::sequence::OPERATORS] },
    Domain { name: domain::ML, last_opset: 5, parts: crate::ml::OPERATORS },
    Domain { name: domain::MICROSOFT, last_opset: 1, parts: crate::microsoft::OPERATORS },
    Domain { name: domain::TORCH, last_opset: 1, parts: &[crate::torch::OPERATORS] },
];

type Row = (&'static Domain, &'static Operator);

static OPERATORS: LazyLock<BTreeMap<(&str, &str), Row>> = LazyLock::new(|| {
    let rows = DOMAINS.iter().flat_map(|domain| {
        let operators = domain.parts.iter().copied().flatten();
        operators.map(move |operator| ((domain.name, operator.name), (domain, operator)))
    });
    rows.collect()
});

/// An operator that can be lowered.
#[derive(Clone, Copy, Debug)]
pub struct Support {
    pub domain: &'static str,
    pub name: &'static str,
    /// The first opset in which it is supported.
    pub since: u32,
    /// Whether the reference interpreter computes it, and no generated code.
    pub host: bool,
}

/// Every operator, in order of domain and name.
pub fn operators() -> impl Iterator<Item = Support> {
    OPERATORS.values().map(|(domain, operator)| Support {
        domain: domain.name,
        name: operator.name,
        since: operator.since,
        host: matches!(operator.lowering, Lowering::Host(_)),
    })
}

pub(crate) fn find(node: &Node) -> Option<&'static Operator> {
    let (domain, operator) = *OPERATORS.get(&node.operator())?;
    (operator.since..=domain.last_opset).contains(&node.opset).then_some(operator)
}
