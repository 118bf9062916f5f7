//! Values that a rewrite did away with, computed on the side by the reference interpreter's
//! operators. Each is computed as soon as what it needs is there, and that is then dropped.

use std::collections::{BTreeSet, VecDeque};

use pellucid_ir::Location;
use pellucid_lower::Binding;
use pellucid_reference::Interpreter;
use pellucid_source::{Limits, Model, Node, ValueId};
use pellucid_tensor::Tensor;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::{Error, Plan};

struct Recipe {
    node: Node,
    /// The values that it reads, but for the model's constants.
    needs: Vec<ValueId>,
    /// Its outputs that are not exact, by position.
    gives: Vec<(usize, ValueId)>,
    /// In a subgraph, it may be tried for a branch that is not taken, where it may rightly fail.
    nested: bool,
}

/// The source nodes to evaluate for some wanted values.
pub(crate) struct Recipes {
    recipes: Vec<Recipe>,
    readers: FxHashMap<ValueId, Vec<usize>>,
    /// Inputs that the plan has as constants.
    fixed: FxHashMap<ValueId, Tensor>,
}

impl Recipes {
    pub fn new(
        wanted: &FxHashSet<ValueId>,
        producers: &FxHashMap<ValueId, &Node>,
        plan: &Plan,
    ) -> Self {
        let model = &plan.model;
        let inexact = |id: &ValueId| plan.program().locations.get(id) != Some(&Location::Exact);
        let inputs = model.graph.inputs.iter().zip(&plan.specialization.bindings);
        let fixed: FxHashMap<_, _> = inputs
            .filter_map(|(port, binding)| match binding {
                Binding::Value(tensor) => Some((port.value, tensor.clone())),
                Binding::Typed(_) => None,
            })
            .collect();
        let main: FxHashSet<_> = model.graph.nodes.iter().map(|node| node.handle).collect();
        let mut missing: Vec<_> = wanted.iter().copied().filter(inexact).collect();
        let (mut seen, mut recipes) = (FxHashSet::default(), Vec::new());
        while let Some(id) = missing.pop() {
            let Some(&node) = producers.get(&id).filter(|node| seen.insert(node.handle)) else {
                continue;
            };
            let mut needs = node.dependencies();
            needs.retain(|id| model[*id].constant.is_none() && !fixed.contains_key(id));
            missing.extend(needs.iter().copied().filter(inexact));
            let outputs = node.outputs.iter().enumerate();
            let gives =
                outputs.filter_map(|(index, id)| Some((index, id.filter(inexact)?))).collect();
            recipes.push(Recipe {
                node: node.clone(),
                needs,
                gives,
                nested: !main.contains(&node.handle),
            });
        }
        recipes.sort_by_key(|recipe| recipe.node.handle);
        let mut readers = FxHashMap::<_, Vec<_>>::default();
        for (index, recipe) in recipes.iter().enumerate() {
            recipe.needs.iter().for_each(|&id| readers.entry(id).or_default().push(index));
        }
        Self { recipes, readers, fixed }
    }

    pub fn ingredients(&self) -> impl Iterator<Item = ValueId> {
        self.readers.keys().copied()
    }
}

type Iteration = Vec<usize>;
type Deliver<'a> = dyn FnMut(ValueId, &[usize], &Tensor) -> Result<(), Error> + 'a;

pub(crate) struct Recomputer<'a> {
    recipes: &'a Recipes,
    interpreter: Interpreter<'a>,
    /// Each with the number of recipes of its own iteration that have yet to read it.
    held: FxHashMap<(ValueId, Iteration), (Tensor, usize)>,
    /// For each recipe, the iterations for which some of what it needs has come.
    waiting: Vec<BTreeSet<Iteration>>,
    /// Recipes to try.
    queue: VecDeque<usize>,
}

impl<'a> Recomputer<'a> {
    pub fn new(recipes: &'a Recipes, model: &'a Model, limits: Limits) -> Self {
        let start = |recipe: &Recipe| recipe.needs.is_empty().then(Vec::new).into_iter().collect();
        Self {
            recipes,
            interpreter: Interpreter::new(model).limits(limits),
            held: FxHashMap::default(),
            waiting: recipes.recipes.iter().map(start).collect(),
            queue: (0..recipes.recipes.len()).collect(),
        }
    }

    pub fn offer(&mut self, id: ValueId, iteration: &[usize], tensor: impl FnOnce() -> Tensor) {
        let Some(readers) = self.recipes.readers.get(&id) else { return };
        self.held.insert((id, iteration.to_vec()), (tensor(), readers.len()));
        for &reader in readers {
            self.waiting[reader].insert(iteration.to_vec());
            self.queue.push_back(reader);
        }
    }

    /// The value as this iteration sees it: its own, or that of an enclosing one.
    fn find(&self, id: ValueId, iteration: &[usize]) -> Option<&Tensor> {
        let held =
            |depth| self.held.get(&(id, iteration[..depth].to_vec())).map(|(tensor, _)| tensor);
        (0..=iteration.len()).rev().find_map(held).or(self.recipes.fixed.get(&id))
    }

    /// Evaluates every recipe that can be.
    pub fn drain(&mut self, deliver: &mut Deliver<'_>) -> Result<(), Error> {
        while let Some(index) = self.queue.pop_front() {
            let recipe = &self.recipes.recipes[index];
            let ready = |iteration: &&Iteration| {
                recipe.needs.iter().all(|&id| self.find(id, iteration).is_some())
            };
            if let Some(iteration) = self.waiting[index].iter().find(ready).cloned() {
                let outputs = self
                    .interpreter
                    .eval_node(&recipe.node, &|id| self.find(id, &iteration).cloned());
                let outputs = if recipe.nested { outputs.unwrap_or_default() } else { outputs? };
                self.finish(index, &iteration, &outputs, deliver)?;
                self.queue.push_back(index);
            }
        }
        Ok(())
    }

    fn finish(
        &mut self,
        index: usize,
        iteration: &[usize],
        outputs: &[Option<Tensor>],
        deliver: &mut Deliver<'_>,
    ) -> Result<(), Error> {
        let recipe = &self.recipes.recipes[index];
        self.waiting[index].remove(iteration);
        for &id in &recipe.needs {
            let key = (id, iteration.to_vec());
            match self.held.get_mut(&key) {
                Some((_, 1)) => drop(self.held.remove(&key)),
                Some((_, readers)) => *readers -= 1,
                None => {}
            }
        }
        for &(position, id) in &recipe.gives {
            if let Some(Some(tensor)) = outputs.get(position) {
                deliver(id, iteration, tensor)?;
                self.offer(id, iteration, || tensor.clone());
            }
        }
        Ok(())
    }
}
