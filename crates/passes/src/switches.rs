//! Which passes run, and how many rewrites they may make.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::str::FromStr;

use itertools::Itertools;

use crate::{PASSES, Pass};

/// The default allows everything.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Switches {
    pub passes: PassFilter,
    pub limit: OptLimit,
}

/// Text that is not a value of a switch. The message lists the valid choices.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("expected {expected}, found {found:?}")]
pub struct SwitchError {
    expected: String,
    found: String,
}

impl SwitchError {
    pub(crate) fn new(expected: impl Into<String>, found: &str) -> Self {
        Self { expected: expected.into(), found: found.into() }
    }

    /// The one of `choices` that `name` is.
    pub(crate) fn choose(
        name: &str,
        what: &str,
        choices: impl Iterator<Item = &'static str> + Clone,
    ) -> Result<&'static str, Self> {
        let found = choices.clone().find(|choice| choice.eq_ignore_ascii_case(name.trim()));
        found.ok_or_else(|| Self::new(format!("{what} ({})", choices.format(", ")), name))
    }
}

/// A setting's text without the spaces around it, or the comma that a script leaves after a list.
pub fn without_trailing_comma(text: &str) -> &str {
    text.trim().trim_end_matches(',').trim_end()
}

fn pass_named(name: &str, extra: &[Pass]) -> Result<&'static str, SwitchError> {
    SwitchError::choose(
        name,
        "the name of a pass",
        PASSES.iter().chain(extra).map(|pass| pass.name),
    )
}

/// The passes that run: `a,b` is only these, and `-a,-b` all but these. The default, which is
/// written as the empty string, is all.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct PassFilter {
    only: bool,
    names: BTreeSet<&'static str>,
}

impl PassFilter {
    /// Whether the pass with this name runs.
    pub fn allows(&self, pass: &str) -> bool {
        self.names.contains(pass) == self.only
    }

    /// These passes but for one.
    #[doc(hidden)]
    pub fn without(mut self, pass: &'static str) -> Self {
        match self.only {
            true => self.names.remove(pass),
            false => self.names.insert(pass),
        };
        if self.names.is_empty() {
            self = Self { only: false, names: PASSES.iter().map(|pass| pass.name).collect() };
            self.names.insert(pass);
        }
        self
    }

    /// As `from_str`, with more passes to name.
    #[doc(hidden)]
    pub fn parse(text: &str, extra: &[Pass]) -> Result<Self, SwitchError> {
        let text = without_trailing_comma(text);
        if text.is_empty() {
            return Ok(Self::default());
        }
        let only = !text.starts_with('-');
        let name = |item: &str| match (item.trim().strip_prefix('-'), only) {
            (Some(name), false) => pass_named(name, extra),
            (None, true) => pass_named(item, extra),
            _ => {
                Err(SwitchError::new("either `a,b` (only these) or `-a,-b` (all but these)", text))
            }
        };
        Ok(Self { only, names: text.split(',').map(name).try_collect()? })
    }
}

impl FromStr for PassFilter {
    type Err = SwitchError;

    fn from_str(text: &str) -> Result<Self, SwitchError> {
        Self::parse(text, &[])
    }
}

impl fmt::Display for PassFilter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sign = if self.only { "" } else { "-" };
        f.write_str(&self.names.iter().map(|name| format!("{sign}{name}")).join(","))
    }
}

/// How many rewrites are made: `N` is the first N of a compilation, and `a=N:b=M` the first of
/// each of these passes. The default, which is written as the empty string, is no limit.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct OptLimit {
    total: Option<usize>,
    each: BTreeMap<&'static str, usize>,
}

impl OptLimit {
    /// Only the first `count` rewrites of a compilation.
    pub fn first(count: usize) -> Self {
        Self { total: Some(count), each: BTreeMap::new() }
    }

    /// Whether it has a count for each of some passes, and not one for all.
    #[doc(hidden)]
    pub fn is_per_pass(&self) -> bool {
        !self.each.is_empty()
    }

    /// The count for a whole compilation, if it has one.
    #[doc(hidden)]
    pub fn total(&self) -> Option<usize> {
        self.total
    }

    /// Whether `pass` may make another, after `total` rewrites of which `own` were its own.
    pub(crate) fn allows(&self, pass: &str, total: usize, own: usize) -> bool {
        self.total.is_none_or(|limit| total < limit)
            && self.each.get(pass).is_none_or(|&limit| own < limit)
    }

    /// As `from_str`, with more passes to name.
    #[doc(hidden)]
    pub fn parse(text: &str, extra: &[Pass]) -> Result<Self, SwitchError> {
        let text = without_trailing_comma(text);
        let malformed = || SwitchError::new("a count `N`, or `a=N:b=M` with names of passes", text);
        let count = |number: &str| number.trim().parse::<usize>().map_err(|_| malformed());
        if text.is_empty() {
            return Ok(Self::default());
        }
        if !text.contains('=') {
            return count(text).map(Self::first);
        }
        let mut each = BTreeMap::new();
        for item in text.split(':') {
            let (name, number) = item.split_once('=').ok_or_else(malformed)?;
            if each.insert(pass_named(name, extra)?, count(number)?).is_some() {
                return Err(SwitchError::new("one limit for each pass", text));
            }
        }
        Ok(Self { total: None, each })
    }
}

impl FromStr for OptLimit {
    type Err = SwitchError;

    fn from_str(text: &str) -> Result<Self, SwitchError> {
        Self::parse(text, &[])
    }
}

impl fmt::Display for OptLimit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.total {
            Some(count) => write!(f, "{count}"),
            None => f.write_str(&self.each.iter().map(|(name, n)| format!("{name}={n}")).join(":")),
        }
    }
}
