//! Values that a rewrite did away with, computed on the side by the reference interpreter's
//! operators. Each is computed as soon as what it needs is there, and that is then dropped.

use std::collections::{BTreeMap, VecDeque};

use pellucid_reference::{Cause, Interpreter};
use pellucid_source::{Model, ValueId};
use pellucid_tensor::{Tensor, TensorView};
use rustc_hash::FxHashMap;

use crate::error::Error;
use crate::recipes::{Cookbook, Recipe};

/// The recipes for some wanted values, by what sets them off.
pub(crate) struct Recipes {
    recipes: Vec<Recipe>,
    fixed: FxHashMap<ValueId, Tensor>,
    /// The recipes that wait for each value.
    readers: FxHashMap<ValueId, Vec<usize>>,
    /// The recipes of each loop, by its [marker](crate::recipes::When::iteration_marker).
    loops: FxHashMap<ValueId, Vec<usize>>,
}

impl Recipes {
    pub fn new(cookbook: &Cookbook<'_>, wanted: impl IntoIterator<Item = ValueId>) -> Self {
        let recipes = cookbook.recipes(wanted);
        let mut readers = FxHashMap::<_, Vec<_>>::default();
        let mut loops = FxHashMap::<_, Vec<_>>::default();
        for (index, recipe) in recipes.iter().enumerate() {
            for &awaited in recipe.needs.iter().filter(|&&id| !cookbook.is_known(id)) {
                readers.entry(awaited).or_default().push(index);
            }
            if let Some(marker) = recipe.when.iteration_marker {
                loops.entry(marker).or_default().push(index);
            }
        }
        Self { recipes, fixed: cookbook.fixed.clone(), readers, loops }
    }

    /// The values that a recomputer has to be offered, or makes itself.
    pub fn ingredients(&self) -> impl Iterator<Item = ValueId> {
        self.readers.keys().chain(self.loops.keys()).copied()
    }
}

type Iteration = Vec<usize>;

/// What one evaluation of a recipe has so far of what it needs.
type Inputs = FxHashMap<ValueId, Tensor>;

pub(crate) struct Recomputer<'a> {
    recipes: &'a Recipes,
    model: &'a Model,
    interpreter: Interpreter<'a>,
    /// For each recipe, the evaluations that still wait.
    pending: Vec<BTreeMap<Iteration, Inputs>>,
    ready: VecDeque<(&'a Recipe, Iteration, Inputs)>,
    /// The newest of each value that a recipe in a loop reads, for the iterations still to come.
    newest: FxHashMap<ValueId, (Iteration, Tensor)>,
}

impl<'a> Recomputer<'a> {
    pub fn new(recipes: &'a Recipes, model: &'a Model, interpreter: Interpreter<'a>) -> Self {
        let mut this = Self {
            recipes,
            model,
            interpreter,
            pending: recipes.recipes.iter().map(|_| BTreeMap::new()).collect(),
            ready: VecDeque::new(),
            newest: FxHashMap::default(),
        };
        for (index, recipe) in recipes.recipes.iter().enumerate() {
            if recipe.when.iteration_marker.is_none() {
                this.start(index, &[]);
            }
        }
        this
    }

    /// Takes note of an exact value, and copies it if a recipe reads it.
    pub fn offer(&mut self, id: ValueId, iteration: &[usize], tensor: TensorView<'_>) {
        if self.recipes.readers.contains_key(&id) {
            self.hand_out(id, iteration, &tensor.to_tensor());
        }
        for &index in self.recipes.loops.get(&id).into_iter().flatten() {
            self.start(index, iteration);
        }
    }

    /// Evaluates every recipe that has what it needs.
    pub fn drain(
        &mut self,
        mut deliver: impl FnMut(ValueId, &[usize], &Tensor) -> Result<(), Error>,
    ) -> Result<(), Error> {
        while let Some((recipe, iteration, inputs)) = self.ready.pop_front() {
            let interpreter = self.interpreter.clone().within(&iteration);
            let outputs = interpreter.eval_node(&recipe.node, &|id| inputs.get(&id).cloned());
            let outputs = outputs.map_err(|error| match error.cause {
                Cause::Read(_) | Cause::Limit(_) | Cause::Memory { .. } | Cause::Interrupted(_) => {
                    error.into()
                }
                cause => Error::at(self.model, error.node.map(|node| node.handle), cause),
            })?;
            for &(position, id) in &recipe.gives {
                if let Some(Some(tensor)) = outputs.get(position) {
                    deliver(id, &iteration, tensor)?;
                    self.hand_out(id, &iteration, tensor);
                }
            }
        }
        Ok(())
    }

    fn start(&mut self, index: usize, iteration: &[usize]) {
        let at_hand = |&id: &ValueId| {
            let newest = self.newest.get(&id).filter(|(made, _)| iteration.starts_with(made));
            let known = self.model[id].constant.as_ref().or(self.recipes.fixed.get(&id));
            Some((id, known.or(newest.map(|(_, tensor)| tensor))?.clone()))
        };
        let inputs = self.recipes.recipes[index].needs.iter().filter_map(at_hand).collect();
        self.file(index, iteration.to_vec(), inputs);
    }

    /// Gives a value to the evaluations of its own iteration, and of those nested in it.
    fn hand_out(&mut self, id: ValueId, iteration: &[usize], tensor: &Tensor) {
        for &index in self.recipes.readers.get(&id).into_iter().flatten() {
            if self.recipes.recipes[index].when.iteration_marker.is_some() {
                self.newest.insert(id, (iteration.to_vec(), tensor.clone()));
            }
            let nested = iteration.to_vec()..[iteration, &[usize::MAX]].concat();
            let waiting = self.pending[index].extract_if(nested, |_, _| true);
            for (within, mut inputs) in waiting.collect::<Vec<_>>() {
                inputs.insert(id, tensor.clone());
                self.file(index, within, inputs);
            }
        }
    }

    /// Puts an evaluation with those that wait or those that are ready, unless its branch is not
    /// taken.
    fn file(&mut self, index: usize, iteration: Iteration, inputs: Inputs) {
        let recipe = &self.recipes.recipes[index];
        let refuted = |(id, taken): &(ValueId, bool)| {
            inputs.get(id).is_some_and(|condition| (condition.bytes() != [0]) != *taken)
        };
        if recipe.when.conditions.iter().any(refuted) {
            return;
        }
        match inputs.len() == recipe.needs.len() {
            true => self.ready.push_back((recipe, iteration, inputs)),
            false => drop(self.pending[index].insert(iteration, inputs)),
        }
    }
}
