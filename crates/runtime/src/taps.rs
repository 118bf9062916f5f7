//! Handing tapped values to an observer.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use pellucid_etdump::Manifest;
use pellucid_etdump::profile::Profiler;
use pellucid_reference::Interpreter;
use pellucid_source::{Draws, Model, ValueId};
use pellucid_tensor::{DType, Tensor, TensorView, check_reads};
use rustc_hash::FxHashSet;

use crate::error::Error;
use crate::execute::{Cache, Watch};
use crate::recipes::Cookbook;
use crate::recompute::{Recipes, Recomputer};

/// Is told what a run does. `iteration` counts the trips of the enclosing loops, outermost first.
pub trait Observer {
    /// Comes before `begin`, if the model has random operators.
    fn draws(&mut self, _draws: Draws) {}

    fn begin(&mut self, _manifest: &Arc<Manifest>) {}

    /// Comes after `begin`. It knows what the plan's kernels have to do, given the `symbols`.
    fn profiler(&mut self, _profiler: &Arc<dyn Profiler>) {}

    fn symbols(&mut self, _values: &[i64]) {}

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
    pub tapped: Vec<ValueId>,
    pub recipes: Recipes,
    /// As [`Program::rounded`](pellucid_ir::Program::rounded).
    rounded: BTreeMap<ValueId, DType>,
}

impl Selection {
    pub fn new(
        cookbook: &Cookbook<'_>,
        selected: BTreeSet<ValueId>,
        rounded: &BTreeMap<ValueId, DType>,
    ) -> Self {
        let wanted: FxHashSet<_> =
            selected.into_iter().filter(|&id| !cookbook.is_gone(id)).collect();
        let recipes = Recipes::new(cookbook, wanted.iter().copied());
        let needed = wanted.iter().copied().chain(recipes.ingredients());
        let tapped = needed.filter(|&id| cookbook.is_exact(id)).collect();
        Self { tapped, wanted, recipes, rounded: rounded.clone() }
    }
}

/// Stands between one run and its observer.
pub(crate) struct Watcher<'a> {
    observer: &'a mut dyn Observer,
    wanted: &'a FxHashSet<ValueId>,
    rounded: &'a BTreeMap<ValueId, DType>,
    recomputer: Recomputer<'a>,
    start: Instant,
}

impl<'a> Watcher<'a> {
    pub fn begin(
        observer: &'a mut dyn Observer,
        model: &'a Model,
        manifest: &Arc<Manifest>,
        profiler: Arc<dyn Profiler>,
        selection: &'a Selection,
        interpreter: Interpreter<'a>,
    ) -> Result<Self, Error> {
        observer.begin(manifest);
        observer.profiler(&profiler);
        let recomputer = Recomputer::new(&selection.recipes, model, interpreter);
        let Selection { wanted, rounded, .. } = selection;
        let mut this = Self { observer, wanted, rounded, recomputer, start: Instant::now() };
        this.recompute()?;
        Ok(this)
    }

    /// Shows the wanted values that can be recomputed by now.
    fn recompute(&mut self) -> Result<(), Error> {
        let show = |id, iteration: &[usize], tensor: &Tensor| match self.wanted.contains(&id) {
            true => self.observer.value(id, None, iteration, tensor.load()?.view()),
            false => Ok(()),
        };
        check_reads(|| self.recomputer.drain(show))
    }
}

impl Watch for Watcher<'_> {
    fn symbols(&mut self, values: &[i64]) {
        self.observer.symbols(values);
    }

    fn kernel(&mut self, index: usize, iteration: &[usize], start: Instant) {
        self.observer.kernel(index, iteration, start, Instant::now());
    }

    fn exact(
        &mut self,
        id: ValueId,
        kernel: Option<usize>,
        iteration: &[usize],
        tensor: TensorView<'_>,
    ) -> Result<(), Error> {
        let rounded = self.rounded.get(&id).map(|&dtype| tensor.to_tensor().cast(dtype));
        let tensor = rounded.as_ref().map_or(tensor, Tensor::view);
        if self.wanted.contains(&id) {
            self.observer.value(id, kernel, iteration, tensor)?;
        }
        self.recomputer.offer(id, iteration, tensor);
        self.recompute()
    }

    fn end(&mut self, outputs: &[Tensor], caches: &[(usize, Cache)]) -> Result<(), Error> {
        self.observer.end(self.start, Instant::now());
        if !self.observer.wants_outputs() {
            return Ok(());
        }
        let mut outputs = outputs.to_vec();
        for (output, cache) in caches {
            outputs[*output] = cache.contents().to_tensor()?;
        }
        outputs.iter().enumerate().try_for_each(|(index, x)| self.observer.output(index, x.view()))
    }
}
