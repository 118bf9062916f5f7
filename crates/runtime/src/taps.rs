//! Choosing values to look at, and handing them to an observer.

use std::ops::RangeInclusive;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Instant;

use pellucid_etdump::Manifest;
use pellucid_ir::Location;
use pellucid_source::{Limits, Node, ValueId};
use pellucid_tensor::{Tensor, TensorView};
use regex::Regex;
use rustc_hash::FxHashSet;

use crate::recompute::{Recipes, Recomputer};
use crate::{Error, Plan, manifest};

/// Selects values that the model's nodes output.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Tap {
    /// Every one.
    All,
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
}

impl FromStr for Tap {
    type Err = Error;

    /// Reads `handle:10-20`, `handle:7`, `op:Softmax`, `name:REGEX`, `module:REGEX`, `kernels` or `all`.
    fn from_str(text: &str) -> Result<Self, Error> {
        let handles = |range: &str| {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            let range = first.trim().parse().ok()?..=last.trim().parse().ok()?;
            (!range.is_empty()).then_some(Self::Handles(range))
        };
        let tap = match text.split_once(':') {
            None if text == "all" => Some(Self::All),
            None if text == "kernels" => Some(Self::Kernels),
            Some(("handle", range)) => handles(range),
            Some(("op", op)) => Some(Self::Op(op.into())),
            Some(("name", pattern)) => regex(pattern).map(|_| Some(Self::Name(pattern.into())))?,
            Some(("module", pattern)) => {
                regex(pattern).map(|_| Some(Self::Module(pattern.into())))?
            }
            _ => None,
        };
        let expected = "handle:FIRST-LAST, op:OPERATOR, name:REGEX, module:REGEX, kernels or all";
        tap.ok_or_else(|| Error::setting("tap", format!("expected {expected}, found {text:?}")))
    }
}

fn regex(pattern: &str) -> Result<Regex, Error> {
    Regex::new(pattern).map_err(|error| Error::setting("tap", error))
}

/// Is told what a run does. `iteration` counts the trips of the enclosing loops, outermost first.
pub trait Observer {
    fn begin(&mut self, _manifest: &Arc<Manifest>) {}

    fn kernel(&mut self, _index: usize, _iteration: &[usize], _start: Instant, _end: Instant) {}

    /// A tapped value, exact or recomputed: the manifest says which.
    fn value(
        &mut self,
        id: ValueId,
        kernel: Option<usize>,
        iteration: &[usize],
        tensor: TensorView<'_>,
    ) -> Result<(), Error>;

    fn end(&mut self, _outputs: &[Tensor], _start: Instant, _end: Instant) -> Result<(), Error> {
        Ok(())
    }
}

/// What some taps mean for one plan.
pub(crate) struct Selection {
    /// The values that the observer is shown.
    pub wanted: FxHashSet<ValueId>,
    /// The exact values that the schedule must give: wanted ones, and those that recipes start from.
    pub tapped: FxHashSet<ValueId>,
    pub recipes: Recipes,
}

impl Selection {
    pub fn new(plan: &Plan, taps: &[Tap]) -> Result<Self, Error> {
        let (model, locations) = (&plan.model, &plan.program().locations);
        let producers = manifest::producers(&model.nodes());
        let stored: FxHashSet<_> =
            plan.plain.kernels.iter().flat_map(|kernel| &kernel.values).collect();
        let mut wanted = FxHashSet::default();
        for tap in taps {
            let pattern = match tap {
                Tap::Name(pattern) | Tap::Module(pattern) => Some(regex(pattern)?),
                _ => None,
            };
            let finds = |text: &str| pattern.as_ref().is_some_and(|pattern| pattern.is_match(text));
            let selects = |id: ValueId, node: &Node| match tap {
                Tap::All => true,
                Tap::Kernels => stored.contains(&id),
                Tap::Handles(range) => range.contains(&node.handle.0),
                Tap::Op(op) => node.op == *op,
                Tap::Name(_) => finds(&model[id].name) || finds(&node.name),
                Tap::Module(_) => node.module.as_deref().is_some_and(finds),
            };
            wanted.extend(
                producers.iter().filter(|&(&id, node)| selects(id, node)).map(|(&id, _)| id),
            );
        }
        wanted.retain(|id| {
            matches!(locations.get(id), Some(Location::Exact | Location::Recomputed { .. }))
        });
        let recipes = Recipes::new(&wanted, &producers, plan);
        let exact = |id: &ValueId| locations.get(id) == Some(&Location::Exact);
        let tapped = wanted.iter().copied().chain(recipes.ingredients()).filter(exact).collect();
        Ok(Self { wanted, tapped, recipes })
    }
}

/// Stands between one run and its observer.
pub(crate) struct Watcher<'a> {
    observer: &'a mut dyn Observer,
    wanted: &'a FxHashSet<ValueId>,
    recomputer: Recomputer<'a>,
    start: Instant,
}

impl<'a> Watcher<'a> {
    pub fn begin(
        observer: &'a mut dyn Observer,
        plan: &'a Plan,
        selection: &'a Selection,
        limits: Limits,
    ) -> Result<Self, Error> {
        observer.begin(plan.manifest());
        let recomputer = Recomputer::new(&selection.recipes, &plan.model, limits);
        let mut this =
            Self { observer, wanted: &selection.wanted, recomputer, start: Instant::now() };
        this.recompute()?;
        Ok(this)
    }

    pub fn kernel(&mut self, index: usize, iteration: &[usize], start: Instant) {
        self.observer.kernel(index, iteration, start, Instant::now());
    }

    pub fn exact(
        &mut self,
        id: ValueId,
        kernel: Option<usize>,
        iteration: &[usize],
        tensor: TensorView<'_>,
    ) -> Result<(), Error> {
        if self.wanted.contains(&id) {
            self.observer.value(id, kernel, iteration, tensor)?;
        }
        self.recomputer.offer(id, iteration, || tensor.to_tensor());
        self.recompute()
    }

    fn recompute(&mut self) -> Result<(), Error> {
        self.recomputer.drain(&mut |id, iteration, tensor| match self.wanted.contains(&id) {
            true => self.observer.value(id, None, iteration, tensor.view()),
            false => Ok(()),
        })
    }

    pub fn end(self, outputs: &[Tensor]) -> Result<(), Error> {
        self.observer.end(outputs, self.start, Instant::now())
    }
}
