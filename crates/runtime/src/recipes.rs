//! How each value that no kernel computes follows from those that some kernel does.

use std::collections::BTreeMap;

use pellucid_ir::Location;
use pellucid_lower::Binding;
use pellucid_source::{Attribute, Graph, Model, Node, Port, ValueId};
use pellucid_tensor::Tensor;
use rustc_hash::{FxHashMap, FxHashSet};

/// A source node with no expansion, to be evaluated on the side.
pub(crate) struct Recipe {
    pub node: Node,
    /// The values that it reads, and the conditions under which it runs.
    pub needs: Vec<ValueId>,
    /// Its outputs that are not exact, by position.
    pub gives: Vec<(usize, ValueId)>,
    pub when: When,
}

/// When the nodes of a graph run.
#[derive(Clone, Default)]
pub(crate) struct When {
    /// In a loop, some exact value of its body. Each time that it is observed, an iteration has
    /// begun, and the loop's recipes are due once more.
    pub iteration_marker: Option<ValueId>,
    /// The conditions of the branches within that loop, and what each has to be.
    pub conditions: Vec<(ValueId, bool)>,
}

/// All that can be had of a plan's source values.
pub(crate) struct Cookbook<'a> {
    model: &'a Model,
    locations: &'a BTreeMap<ValueId, Location>,
    /// What is known before the run, besides the model's constants.
    pub fixed: FxHashMap<ValueId, Tensor>,
    /// Each after those that it reads.
    nodes: Vec<(&'a Node, When)>,
    made: FxHashSet<ValueId>,
}

impl<'a> Cookbook<'a> {
    pub fn new(
        model: &'a Model,
        bindings: &[Binding],
        locations: &'a BTreeMap<ValueId, Location>,
    ) -> Self {
        let graph = &model.graph;
        let inputs = graph.inputs.iter().zip(bindings);
        let fixed = inputs.filter_map(|(port, binding)| match binding {
            Binding::Value(tensor) => Some((port.value, tensor.clone())),
            Binding::Typed(_) => None,
        });
        let (nodes, made) = Default::default();
        let mut this = Self { model, locations, fixed: fixed.collect(), nodes, made };
        this.add(&graph.nodes, &When::default());
        this
    }

    pub fn is_exact(&self, id: ValueId) -> bool {
        self.locations.get(&id) == Some(&Location::Exact)
    }

    pub fn is_gone(&self, id: ValueId) -> bool {
        matches!(self.locations.get(&id), Some(Location::Gone { .. }))
    }

    pub fn is_known(&self, id: ValueId) -> bool {
        self.model[id].constant.is_some() || self.fixed.contains_key(&id)
    }

    pub fn can_recompute(&self, id: ValueId) -> bool {
        self.made.contains(&id)
    }

    /// The recipes that lead from exact and known values to the `wanted` ones.
    pub fn recipes(&self, wanted: impl IntoIterator<Item = ValueId>) -> Vec<Recipe> {
        let mut missing: FxHashSet<_> = wanted.into_iter().collect();
        let mut recipes = Vec::new();
        for (node, when) in self.nodes.iter().rev() {
            let outputs = node.outputs.iter().enumerate();
            let inexact = |(index, id): (_, &Option<_>)| {
                Some((index, id.filter(|&id| !self.is_exact(id) && missing.contains(&id))?))
            };
            let gives: Vec<_> = outputs.filter_map(inexact).collect();
            if !gives.is_empty() {
                let needs = needs(node, when);
                missing.extend(&needs);
                recipes.push(Recipe { node: (*node).clone(), needs, gives, when: when.clone() });
            }
        }
        recipes.reverse();
        recipes
    }

    fn add(&mut self, nodes: &'a [Node], when: &When) {
        for node in nodes {
            if let Some(expansion) = &node.expansion {
                self.add(expansion, when);
                continue;
            }
            for (name, attribute) in &node.attributes.0 {
                if let Attribute::Graph(graph) = attribute
                    && let Some(inner) = self.enter(node, name, graph, when)
                {
                    self.add(&graph.nodes, &inner);
                }
            }
            let outputs = || node.outputs.iter().flatten().copied();
            let available =
                |&id: &_| self.is_exact(id) || self.is_known(id) || self.can_recompute(id);
            if !outputs().all(|id| self.is_exact(id)) && needs(node, when).iter().all(available) {
                self.made.extend(outputs());
                self.nodes.push((node, when.clone()));
            }
        }
    }

    /// When a subgraph runs, unless nothing is left of it that would tell.
    fn enter(&mut self, node: &Node, name: &str, graph: &Graph, outer: &When) -> Option<When> {
        if node.op == "If" {
            let mut when = outer.clone();
            when.conditions.push((node.input(0)?, name == "then_branch"));
            return Some(when);
        }
        if let ("Loop", Some(port)) = (&*node.op, graph.inputs.get(1)) {
            self.fixed.insert(port.value, still_running(port));
        }
        let made = graph.nodes.iter().flat_map(|node| node.outputs.iter().flatten().copied());
        let mut own = graph.inputs.iter().map(|port| port.value).chain(made);
        let marker = own.find(|&id| self.is_exact(id))?;
        Some(When { iteration_marker: Some(marker), conditions: Vec::new() })
    }
}

fn needs(node: &Node, when: &When) -> Vec<ValueId> {
    let mut needs = node.dependencies();
    needs.extend(when.conditions.iter().map(|&(id, _)| id));
    needs.sort_unstable();
    needs.dedup();
    needs
}

/// The condition that a Loop hands to its body, which runs only while it holds.
fn still_running(port: &Port) -> Tensor {
    match port.declared.shape.as_deref() {
        Some([_]) => Tensor::vector(vec![true]),
        _ => Tensor::scalar(true),
    }
}
