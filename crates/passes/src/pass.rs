//! What a pass is.

use pellucid_ir::{Graph, NodeId};

use crate::Patch;

/// Why a rule leaves a node alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Declined {
    /// The node is nothing like what it looks for.
    NoMatch,
    /// A near miss, which is worth a line in the log.
    Because(&'static str),
}

pub type Outcome<T = Patch> = Result<T, Declined>;

/// A rule that remembers the nodes before, and may take its patches as applied.
pub(crate) type Sweep = Box<dyn FnMut(&Graph, NodeId) -> Outcome>;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Rule {
    Local(fn(&Graph, NodeId) -> Outcome),
    Sweeping(fn(&Graph) -> Sweep),
}

/// A named rule, which is shown each node in the order in which they run.
#[derive(Clone, Copy, Debug)]
pub struct Pass {
    pub name: &'static str,
    pub description: &'static str,
    pub(crate) rule: Rule,
}

impl Pass {
    pub const fn new(
        name: &'static str,
        description: &'static str,
        rule: fn(&Graph, NodeId) -> Outcome,
    ) -> Self {
        Self { name, description, rule: Rule::Local(rule) }
    }

    pub(crate) const fn sweeping(
        name: &'static str,
        description: &'static str,
        start: fn(&Graph) -> Sweep,
    ) -> Self {
        Self { name, description, rule: Rule::Sweeping(start) }
    }

    pub(crate) fn start(&self, graph: &Graph) -> Sweep {
        match self.rule {
            Rule::Local(rule) => Box::new(rule),
            Rule::Sweeping(start) => start(graph),
        }
    }
}

/// Goes on only if the node is of the kind that the rule looks for.
pub(crate) fn only_if(condition: bool) -> Outcome<()> {
    if condition { Ok(()) } else { Err(Declined::NoMatch) }
}

/// Goes on only if `condition` holds, and otherwise gives a reason.
pub(crate) fn require(condition: bool, otherwise: &'static str) -> Outcome<()> {
    if condition { Ok(()) } else { Err(Declined::Because(otherwise)) }
}

/// The compilation fails as a whole, in `check_reads`, so the pass only has to give up.
impl From<pellucid_tensor::ReadError> for Declined {
    fn from(_: pellucid_tensor::ReadError) -> Self {
        Self::NoMatch
    }
}
