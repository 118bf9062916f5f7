//! How each value that no kernel computes follows from those that some kernel does.

use pellucid_ir::Location;
use pellucid_lower::Binding;
use pellucid_source::{Attribute, Graph, Node, Port, ValueId};
use pellucid_tensor::Tensor;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::Plan;

/// A source node with no expansion, to be evaluated on the side.
pub(crate) struct Recipe {
    pub node: Node,
    /// The values that it reads, and the conditions of its scope.
    pub needs: Vec<ValueId>,
    /// Its outputs that are not exact, by position.
    pub gives: Vec<(usize, ValueId)>,
    pub scope: Scope,
}

/// When the nodes of a graph run.
#[derive(Clone, Default)]
pub(crate) struct Scope {
    /// An exact value of the innermost loop around them, which so tells of each trip.
    pub witness: Option<ValueId>,
    /// The conditions of the branches within that loop, and what each has to be.
    pub conditions: Vec<(ValueId, bool)>,
}

/// All that can be had of a plan's source values.
pub(crate) struct Cookbook<'a> {
    plan: &'a Plan,
    /// What is known before the run, besides the model's constants.
    pub fixed: FxHashMap<ValueId, Tensor>,
    /// Each after those that it reads.
    nodes: Vec<(&'a Node, Scope)>,
    made: FxHashSet<ValueId>,
}

impl<'a> Cookbook<'a> {
    pub fn new(plan: &'a Plan) -> Self {
        let graph = &plan.model.graph;
        let inputs = graph.inputs.iter().zip(&plan.specialization.bindings);
        let fixed = inputs.filter_map(|(port, binding)| match binding {
            Binding::Value(tensor) => Some((port.value, tensor.clone())),
            Binding::Typed(_) => None,
        });
        let (nodes, made) = Default::default();
        let mut this = Self { plan, fixed: fixed.collect(), nodes, made };
        this.add(&graph.nodes, &Scope::default());
        this
    }

    pub fn is_exact(&self, id: ValueId) -> bool {
        self.plan.program().locations.get(&id) == Some(&Location::Exact)
    }

    pub fn is_known(&self, id: ValueId) -> bool {
        self.plan.model[id].constant.is_some() || self.fixed.contains_key(&id)
    }

    pub fn can_recompute(&self, id: ValueId) -> bool {
        self.made.contains(&id)
    }

    /// The recipes that lead from exact and known values to the `wanted` ones.
    pub fn recipes(&self, wanted: impl IntoIterator<Item = ValueId>) -> Vec<Recipe> {
        let mut missing: FxHashSet<_> = wanted.into_iter().collect();
        let mut recipes = Vec::new();
        for (node, scope) in self.nodes.iter().rev() {
            let outputs = node.outputs.iter().enumerate();
            let inexact = |(index, id): (_, &Option<_>)| {
                Some((index, id.filter(|&id| !self.is_exact(id) && missing.contains(&id))?))
            };
            let gives: Vec<_> = outputs.filter_map(inexact).collect();
            if !gives.is_empty() {
                let needs = needs(node, scope);
                missing.extend(&needs);
                recipes.push(Recipe { node: (*node).clone(), needs, gives, scope: scope.clone() });
            }
        }
        recipes.reverse();
        recipes
    }

    fn add(&mut self, nodes: &'a [Node], scope: &Scope) {
        for node in nodes {
            if let Some(expansion) = &node.expansion {
                self.add(expansion, scope);
                continue;
            }
            for (name, attribute) in &node.attributes.0 {
                if let Attribute::Graph(graph) = attribute
                    && let Some(inner) = self.enter(node, name, graph, scope)
                {
                    self.add(&graph.nodes, &inner);
                }
            }
            let outputs = || node.outputs.iter().flatten().copied();
            let comes = |&id: &_| self.is_exact(id) || self.is_known(id) || self.can_recompute(id);
            if !outputs().all(|id| self.is_exact(id)) && needs(node, scope).iter().all(comes) {
                self.made.extend(outputs());
                self.nodes.push((node, scope.clone()));
            }
        }
    }

    /// The scope of a subgraph, unless nothing is left of it that would tell when it runs.
    fn enter(&mut self, node: &Node, name: &str, graph: &Graph, outer: &Scope) -> Option<Scope> {
        if node.op == "If" {
            let mut scope = outer.clone();
            scope.conditions.push((node.input(0)?, name == "then_branch"));
            return Some(scope);
        }
        if let ("Loop", Some(port)) = (&*node.op, graph.inputs.get(1)) {
            self.fixed.insert(port.value, still_running(port));
        }
        let made = graph.nodes.iter().flat_map(|node| node.outputs.iter().flatten().copied());
        let mut own = graph.inputs.iter().map(|port| port.value).chain(made);
        Some(Scope { witness: Some(own.find(|&id| self.is_exact(id))?), conditions: Vec::new() })
    }
}

fn needs(node: &Node, scope: &Scope) -> Vec<ValueId> {
    let mut needs = node.dependencies();
    needs.extend(scope.conditions.iter().map(|&(id, _)| id));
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
