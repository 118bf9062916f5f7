//! Choosing values to look at.

use std::collections::BTreeSet;
use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;

use pellucid_ir::{Location, Program};
use pellucid_passes::without_trailing_comma;
use pellucid_schedule::Kernel;
use pellucid_source::{Model, Node, ValueId};
use regex::Regex;

use crate::error::Error;

/// Selects values that the model's nodes output.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Tap {
    /// Every one.
    All,
    /// Those that the run itself computes, inside fused kernels too. None is recomputed.
    Exact,
    /// The model's outputs.
    Outputs,
    /// Those that kernels write to memory anyway.
    Kernels,
    /// Those of the nodes with these debug handles.
    Handles(RangeInclusive<u32>),
    /// Those of the nodes with this operator.
    Op(String),
    /// Those whose own name, or whose node's, holds a match of this regular expression.
    Name(String),
    /// Those of the nodes whose module path holds a match of this regular expression.
    Module(String),
    /// Values by id, among which may be the inputs of graphs.
    #[doc(hidden)]
    Values(Vec<u32>),
}

impl FromStr for Tap {
    type Err = Error;

    /// Reads `handle:10-20`, `handle:7`, `op:Softmax`, `name:REGEX`, `module:REGEX`, `kernels`,
    /// `exact`, `outputs` or `all`.
    fn from_str(text: &str) -> Result<Self, Error> {
        let handles = |range: &str| {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            let range = first.trim().parse().ok()?..=last.trim().parse().ok()?;
            (!range.is_empty()).then_some(Self::Handles(range))
        };
        let (keyword, argument) = text.split_once(':').unzip();
        let keyword = without_trailing_comma(keyword.unwrap_or(text)).to_ascii_lowercase();
        let tap = match (keyword.as_str(), argument) {
            ("all", None) => Some(Self::All),
            ("exact", None) => Some(Self::Exact),
            ("outputs", None) => Some(Self::Outputs),
            ("kernels", None) => Some(Self::Kernels),
            ("handle", Some(range)) => handles(without_trailing_comma(range)),
            ("op", Some(op)) => Some(Self::Op(without_trailing_comma(op).into())),
            ("name", Some(pattern)) => regex(pattern).map(|_| Some(Self::Name(pattern.into())))?,
            ("module", Some(pattern)) => {
                regex(pattern).map(|_| Some(Self::Module(pattern.into())))?
            }
            _ => None,
        };
        let expected = "handle:FIRST-LAST, op:OPERATOR, name:REGEX, module:REGEX, kernels, \
                        exact, outputs or all";
        tap.ok_or_else(|| Error::setting("tap", format!("expected {expected}, found {text:?}")))
    }
}

/// Writes what [`from_str`](Self::from_str) reads.
impl fmt::Display for Tap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::All => f.write_str("all"),
            Self::Exact => f.write_str("exact"),
            Self::Outputs => f.write_str("outputs"),
            Self::Kernels => f.write_str("kernels"),
            Self::Handles(range) => write!(f, "handle:{}-{}", range.start(), range.end()),
            Self::Op(op) => write!(f, "op:{op}"),
            Self::Name(pattern) => write!(f, "name:{pattern}"),
            Self::Module(pattern) => write!(f, "module:{pattern}"),
            Self::Values(ids) => write!(f, "{ids:?}"),
        }
    }
}

/// The values that any of the taps selects, those that are gone too.
pub(crate) fn select(
    taps: &[Tap],
    model: &Model,
    program: &Program,
    kernels: &[Kernel],
) -> Result<BTreeSet<ValueId>, Error> {
    let nodes = model.nodes();
    let outputs_of = |chosen: &dyn Fn(&Node) -> bool| -> BTreeSet<ValueId> {
        let chosen = nodes.iter().filter(|node| chosen(node));
        chosen.flat_map(|node| node.outputs.iter().flatten().copied()).collect()
    };
    let all = outputs_of(&|_| true);
    let those = |chosen: &dyn Fn(ValueId) -> bool| -> BTreeSet<ValueId> {
        all.iter().copied().filter(|&id| chosen(id)).collect()
    };
    let mut selected = BTreeSet::new();
    for tap in taps {
        selected.extend(match tap {
            Tap::All => all.clone(),
            Tap::Exact => those(&|id| program.locations.get(&id) == Some(&Location::Exact)),
            Tap::Outputs => &all & &model.graph.outputs.iter().map(|port| port.value).collect(),
            Tap::Kernels => &all & &kernels.iter().flat_map(|k| &k.values).copied().collect(),
            Tap::Handles(range) => outputs_of(&|node| range.contains(&node.handle.0)),
            Tap::Op(op) => outputs_of(&|node| node.op.eq_ignore_ascii_case(op)),
            Tap::Name(pattern) => {
                let pattern = regex(pattern)?;
                let by_node =
                    outputs_of(&|node| !node.name.is_empty() && pattern.is_match(&node.name));
                &by_node | &those(&|id| pattern.is_match(&model[id].name))
            }
            Tap::Module(pattern) => {
                let pattern = regex(pattern)?;
                outputs_of(&|node| node.module.as_ref().is_some_and(|path| pattern.is_match(path)))
            }
            Tap::Values(ids) => ids.iter().copied().map(ValueId).collect(),
        });
    }
    selected.retain(|id| program.locations.contains_key(id));
    Ok(selected)
}

fn regex(pattern: &str) -> Result<Regex, Error> {
    Regex::new(pattern).map_err(|error| Error::setting("tap", error))
}
