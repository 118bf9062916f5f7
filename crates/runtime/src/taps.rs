//! Choosing values to look at, and handing them to an observer.

use std::collections::BTreeSet;
use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use pellucid_etdump::Manifest;
use pellucid_ir::Location;
use pellucid_reference::Interpreter;
use pellucid_source::{Node, ValueId};
use pellucid_tensor::{Tensor, TensorView};
use regex::Regex;
use rustc_hash::FxHashSet;

use crate::recipes::Cookbook;
use crate::recompute::{Recipes, Recomputer};
use crate::schedule::Schedule;
use crate::state::Cache;
use crate::{Error, Plan, manifest};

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
        let tap = match text.split_once(':') {
            None if text == "all" => Some(Self::All),
            None if text == "exact" => Some(Self::Exact),
            None if text == "outputs" => Some(Self::Outputs),
            None if text == "kernels" => Some(Self::Kernels),
            Some(("handle", range)) => handles(range),
            Some(("op", op)) => Some(Self::Op(op.into())),
            Some(("name", pattern)) => regex(pattern).map(|_| Some(Self::Name(pattern.into())))?,
            Some(("module", pattern)) => {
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

impl Plan {
    /// The values that any of the taps selects, those that are gone too.
    pub fn selected(&self, taps: &[Tap]) -> Result<BTreeSet<ValueId>, Error> {
        let (model, program) = (&self.model, self.program());
        let nodes = model.nodes();
        let outputs = |node: &&Node| node.outputs.iter().flatten().copied().collect::<Vec<_>>();
        let made_by = |chosen: &dyn Fn(&Node) -> bool| {
            nodes.iter().filter(|node| chosen(node)).flat_map(outputs).collect::<BTreeSet<_>>()
        };
        let made = made_by(&|_| true);
        let made_and = |chosen: &dyn Fn(&ValueId) -> bool| {
            made.iter().copied().filter(|id| chosen(id)).collect::<BTreeSet<_>>()
        };
        let mut selected = BTreeSet::new();
        for tap in taps {
            selected.extend(match tap {
                Tap::All => made.clone(),
                Tap::Exact => made_and(&|id| program.locations.get(id) == Some(&Location::Exact)),
                Tap::Outputs => {
                    &made & &model.graph.outputs.iter().map(|port| port.value).collect()
                }
                Tap::Kernels => {
                    &made & &self.plain.kernels.iter().flat_map(|k| &k.values).copied().collect()
                }
                Tap::Handles(range) => made_by(&|node| range.contains(&node.handle.0)),
                Tap::Op(op) => made_by(&|node| node.op == *op),
                Tap::Name(pattern) => {
                    let pattern = regex(pattern)?;
                    &made_by(&|node| !node.name.is_empty() && pattern.is_match(&node.name))
                        | &made_and(&|&id| pattern.is_match(&model[id].name))
                }
                Tap::Module(pattern) => {
                    let pattern = regex(pattern)?;
                    made_by(&|node| node.module.as_ref().is_some_and(|path| pattern.is_match(path)))
                }
                Tap::Values(ids) => ids.iter().copied().map(ValueId).collect(),
            });
        }
        selected.retain(|id| program.locations.contains_key(id));
        Ok(selected)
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

    /// Whether to be shown the outputs. Those that are caches have to be copied for it.
    fn wants_outputs(&self) -> bool {
        false
    }

    fn output(&mut self, _index: usize, _tensor: TensorView<'_>) -> Result<(), Error> {
        Ok(())
    }

    fn end(&mut self, _start: Instant, _end: Instant) {}
}

/// What some taps mean for one plan.
pub(crate) struct Selection {
    /// The values that the observer is shown.
    pub wanted: FxHashSet<ValueId>,
    /// The exact values that the schedule must give: wanted ones, and those that recipes start from.
    pub tapped: FxHashSet<ValueId>,
    pub recipes: Recipes,
    /// For a schedule that grows caches in place, whose kernels are not all the plain ones.
    manifest: OnceLock<Arc<Manifest>>,
}

impl Selection {
    pub fn new(plan: &Plan, taps: &[Tap]) -> Result<Self, Error> {
        let (cookbook, locations) = (Cookbook::new(plan), &plan.program().locations);
        let mut wanted: FxHashSet<_> = plan.selected(taps)?.into_iter().collect();
        wanted.retain(|id| !matches!(locations[id], Location::Gone { .. }));
        let recipes = Recipes::new(cookbook, wanted.iter().copied());
        let exact = |id: &ValueId| locations.get(id) == Some(&Location::Exact);
        let tapped = wanted.iter().copied().chain(recipes.ingredients()).filter(exact).collect();
        Ok(Self { wanted, tapped, recipes, manifest: OnceLock::new() })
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
        schedule: &Schedule,
        selection: &'a Selection,
        interpreter: Interpreter<'a>,
    ) -> Result<Self, Error> {
        let describe = || Arc::new(manifest::describe_schedule(plan, schedule));
        observer.begin(match schedule.growths.is_empty() {
            true => plan.manifest(),
            false => selection.manifest.get_or_init(describe),
        });
        let recomputer = Recomputer::new(&selection.recipes, &plan.model, interpreter);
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
        self.recomputer.offer(id, iteration, tensor);
        self.recompute()
    }

    fn recompute(&mut self) -> Result<(), Error> {
        self.recomputer.drain(|id, iteration, tensor| match self.wanted.contains(&id) {
            true => self.observer.value(id, None, iteration, tensor.view()),
            false => Ok(()),
        })
    }

    /// Each carried pair's cache, if it has one, stands for its output.
    pub fn end(
        self,
        outputs: &[Tensor],
        pairs: &[(usize, usize)],
        caches: &[Option<Cache>],
    ) -> Result<(), Error> {
        self.observer.end(self.start, Instant::now());
        if !self.observer.wants_outputs() {
            return Ok(());
        }
        let mut outputs = outputs.to_vec();
        for (&(output, _), cache) in pairs.iter().zip(caches) {
            if let Some(cache) = cache {
                let bytes = cache.block.len();
                outputs[output] = cache.to_tensor().ok_or(Error::Memory { bytes })?;
            }
        }
        outputs.iter().enumerate().try_for_each(|(index, x)| self.observer.output(index, x.view()))
    }
}
