//! Conditions on sizes that can only be decided once symbols have values.

use std::borrow::Cow;
use std::fmt;

use pellucid_tensor::Dim;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Relation {
    Equal,
    /// Equal, or the found size is 1 and broadcasts.
    OneOrEqual,
    AtMost,
    AtLeast,
    /// As `Equal`, for a truth value that is expected to be 1.
    True,
}

impl Relation {
    pub fn holds(self, found: i64, expected: i64) -> bool {
        match self {
            Self::Equal | Self::True => found == expected,
            Self::OneOrEqual => found == expected || found == 1,
            Self::AtMost => found <= expected,
            Self::AtLeast => found >= expected,
        }
    }
}

/// Reads "expected `what` to be `relation` `expected`, found `found`".
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Check {
    pub what: Cow<'static, str>,
    pub found: Dim,
    pub relation: Relation,
    pub expected: Dim,
}

impl Check {
    pub fn new(
        what: impl Into<Cow<'static, str>>,
        found: impl Into<Dim>,
        relation: Relation,
        expected: impl Into<Dim>,
    ) -> Self {
        Self { what: what.into(), found: found.into(), relation, expected: expected.into() }
    }

    /// Whether it holds, where that does not depend on any symbol's value.
    pub fn decided(&self) -> Option<bool> {
        let (found, expected) = (&self.found, &self.expected);
        if *found == Dim::Overflow || *expected == Dim::Overflow {
            return Some(false);
        }
        if let (Some(found), Some(expected)) = (found.as_const(), expected.as_const()) {
            return Some(self.relation.holds(found, expected));
        }
        let certain = match self.relation {
            Relation::Equal | Relation::True => found == expected,
            Relation::OneOrEqual => found == expected || *found == Dim::ONE,
            Relation::AtMost => found.never_exceeds(expected),
            Relation::AtLeast => expected.never_exceeds(found),
        };
        certain.then_some(true)
    }
}

impl fmt::Display for Check {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let relation = match self.relation {
            Relation::True => return write!(f, "expected {} to hold, found it false", self.what),
            Relation::Equal => "",
            Relation::OneOrEqual => "1 or ",
            Relation::AtMost => "at most ",
            Relation::AtLeast => "at least ",
        };
        write!(f, "expected {} to be {relation}{}, found {}", self.what, self.expected, self.found)
    }
}
