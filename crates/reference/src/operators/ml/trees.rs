//! Ensembles of decision trees.

use std::collections::{BTreeMap, HashMap};

use pellucid_tensor::{DType, Tensor};

use super::{Samples, TRANSFORMS, best, both_scores, classes, numbers, transformed};
use crate::call::{Call, required};
use crate::error::{Result, ensure, invalid};
use crate::layout::plain_index;
use crate::operators::{Operator, many, one};

macro_rules! with_nodes {
    ($own:literal) => {
        concat!(
            "nodes_falsenodeids nodes_featureids nodes_hitrates nodes_missing_value_tracks_true \
             nodes_modes nodes_truenodeids post_transform ",
            $own
        )
    };
}

const GENERAL: &str = with_nodes!(
    "aggregate_function leaf_targetids leaf_weights membership_values n_targets nodes_falseleafs \
     nodes_splits nodes_trueleafs tree_roots"
);
const CLASSIFIER: &str = with_nodes!(
    "base_values base_values_as_tensor class_ids class_nodeids class_treeids class_weights \
     class_weights_as_tensor classlabels_int64s classlabels_strings nodes_hitrates_as_tensor \
     nodes_nodeids nodes_treeids nodes_values nodes_values_as_tensor"
);
const REGRESSOR: &str = with_nodes!(
    "aggregate_function base_values base_values_as_tensor n_targets nodes_hitrates_as_tensor \
     nodes_nodeids nodes_treeids nodes_values nodes_values_as_tensor target_ids target_nodeids \
     target_treeids target_weights target_weights_as_tensor"
);

pub const OPERATORS: &[Operator] = &[
    one("TreeEnsemble", 1, GENERAL, general),
    many("TreeEnsembleClassifier", 1, CLASSIFIER, classify),
    one("TreeEnsembleRegressor", 1, REGRESSOR, regress),
];

const MODES: [&str; 7] = [
    "BRANCH_LEQ",
    "BRANCH_LT",
    "BRANCH_GTE",
    "BRANCH_GT",
    "BRANCH_EQ",
    "BRANCH_NEQ",
    "BRANCH_MEMBER",
];

/// A tree and a node's number in it; or, for TreeEnsemble, whether it is a leaf and its position.
type Id = (i64, i64);

enum Node {
    Branch {
        feature: usize,
        mode: &'static str,
        values: Vec<f64>,
        missing: bool,
        yes: Id,
        no: Id,
    },
    /// Targets, and what it gives to each.
    Leaf(Vec<(usize, f64)>),
}

struct Ensemble {
    nodes: HashMap<Id, Node>,
    roots: Vec<Id>,
}

/// Entry `index` of a list attribute.
fn entry(call: &Call, name: &str, index: usize) -> Result<i64> {
    let entry = call.ints(name)?.and_then(|list| list.get(index).copied());
    entry.ok_or_else(|| invalid!("expected an entry {index} in {name}, found none"))
}

fn branch(
    call: &Call,
    x: &Samples,
    index: usize,
    mode: &'static str,
    values: Vec<f64>,
    [yes, no]: [Id; 2],
) -> Result<Node> {
    let feature = plain_index(entry(call, "nodes_featureids", index)?, x.features)?;
    let flags = call.ints("nodes_missing_value_tracks_true")?.unwrap_or_default();
    let missing = flags.get(index).is_some_and(|&flag| flag != 0);
    Ok(Node::Branch { feature, mode, values, missing, yes, no })
}

impl Ensemble {
    /// The attributes of the leaves' weights start with `stem`.
    fn by_ids(call: &Call, x: &Samples, stem: &str, targets: usize) -> Result<Self> {
        let modes = required("nodes_modes", call.node.attributes.strings("nodes_modes")?)?;
        let values = numbers(call, "nodes_values")?;
        ensure!(values.len() == modes.len(), "expected a value for each of {} nodes", modes.len());
        let (mut nodes, mut roots) = (HashMap::new(), BTreeMap::new());
        for (index, (mode, value)) in modes.iter().zip(values).enumerate() {
            let id = |name| {
                Ok::<_, crate::Cause>((
                    entry(call, "nodes_treeids", index)?,
                    entry(call, name, index)?,
                ))
            };
            let node = match MODES[..6].iter().find(|&known| known == mode) {
                None if mode == "LEAF" => Node::Leaf(Vec::new()),
                None => return Err(invalid!("expected the mode of a node, found {mode:?}")),
                Some(mode) => {
                    let links = [id("nodes_truenodeids")?, id("nodes_falsenodeids")?];
                    branch(call, x, index, mode, vec![value], links)?
                }
            };
            let own = id("nodes_nodeids")?;
            roots.entry(own.0).or_insert(own);
            ensure!(
                nodes.insert(own, node).is_none(),
                "expected each node once, found {own:?} twice"
            );
        }
        let names = ["treeids", "nodeids", "ids"].map(|name| format!("{stem}_{name}"));
        for (index, weight) in numbers(call, &format!("{stem}_weights"))?.into_iter().enumerate() {
            let [tree, node, target] = names.each_ref().map(|name| entry(call, name, index));
            if let Some(Node::Leaf(weights)) = nodes.get_mut(&(tree?, node?)) {
                weights.push((plain_index(target?, targets)?, weight));
            }
        }
        Ok(Self { nodes, roots: roots.into_values().collect() })
    }

    fn by_positions(call: &Call, x: &Samples, targets: usize) -> Result<Self> {
        let (mut nodes, members) = (HashMap::new(), numbers(call, "membership_values")?);
        let mut sets = members.split(|member| member.is_nan());
        let tests = numbers(call, "nodes_modes")?.into_iter().zip(numbers(call, "nodes_splits")?);
        for (index, (mode, split)) in tests.enumerate() {
            let mode = MODES[plain_index(mode as i64, MODES.len())?];
            let values = match mode {
                "BRANCH_MEMBER" => sets.next().unwrap_or_default().to_vec(),
                _ => vec![split],
            };
            let link = |side: &str| -> Result<Id> {
                let is_leaf = entry(call, &format!("nodes_{side}leafs"), index)? != 0;
                Ok((is_leaf.into(), entry(call, &format!("nodes_{side}nodeids"), index)?))
            };
            nodes.insert(
                (0, index as i64),
                branch(call, x, index, mode, values, [link("true")?, link("false")?])?,
            );
        }
        for (index, weight) in numbers(call, "leaf_weights")?.into_iter().enumerate() {
            let target = plain_index(entry(call, "leaf_targetids", index)?, targets)?;
            nodes.insert((1, index as i64), Node::Leaf(vec![(target, weight)]));
        }
        let roots = required("tree_roots", call.ints("tree_roots")?)?;
        Ok(Self { nodes, roots: roots.iter().map(|&root| (0, root)).collect() })
    }

    /// The weights of the leaf that a sample reaches.
    fn descend(&self, mut id: Id, sample: &[f64]) -> Result<&[(usize, f64)]> {
        for _ in 0..=self.nodes.len() {
            match self
                .nodes
                .get(&id)
                .ok_or_else(|| invalid!("expected a node {id:?}, found none"))?
            {
                Node::Leaf(weights) => return Ok(weights),
                Node::Branch { feature, mode, values, missing, yes, no } => {
                    let x = sample[*feature];
                    let holds = values.iter().any(|&value| match *mode {
                        "BRANCH_LEQ" => x <= value,
                        "BRANCH_LT" => x < value,
                        "BRANCH_GTE" => x >= value,
                        "BRANCH_GT" => x > value,
                        "BRANCH_NEQ" => x != value,
                        _ => x == value,
                    });
                    id = if holds || *missing && x.is_nan() { *yes } else { *no };
                }
            }
        }
        Err(invalid!("expected trees, found a cycle"))
    }

    /// A target that no leaf gives to has only its base value.
    fn scores(&self, sample: &[f64], aggregate: &str, base: &[f64]) -> Result<Vec<f64>> {
        let mut scores = vec![None::<f64>; base.len()];
        for &root in &self.roots {
            for &(target, weight) in self.descend(root, sample)? {
                scores[target] = Some(scores[target].map_or(weight, |so_far| match aggregate {
                    "MIN" => so_far.min(weight),
                    "MAX" => so_far.max(weight),
                    _ => so_far + weight,
                }));
            }
        }
        let divisor = if aggregate == "AVERAGE" { self.roots.len() as f64 } else { 1.0 };
        Ok(scores
            .iter()
            .zip(base)
            .map(|(score, base)| score.unwrap_or(0.0) / divisor + base)
            .collect())
    }

    fn weights(&self) -> impl Iterator<Item = &(usize, f64)> {
        self.nodes.values().flat_map(|node| match node {
            Node::Leaf(weights) => &weights[..],
            Node::Branch { .. } => &[],
        })
    }
}

/// Features are compared as f32, unless they or the thresholds are f64.
fn samples(call: &Call) -> Result<Samples> {
    let thresholds = call.node.attributes.tensor("nodes_values_as_tensor")?;
    let precise = thresholds.into_iter().chain([call.input(0)?]).any(|x| x.dtype() == DType::F64);
    Samples::read(call, if precise { DType::F64 } else { DType::F32 })
}

/// One for each target, and 0 for those after the last that is given.
fn base_values(call: &Call, targets: usize) -> Result<Vec<f64>> {
    let given = numbers(call, "base_values")?;
    ensure!(
        given.len() <= targets,
        "expected at most {targets} base values, found {}",
        given.len()
    );
    call.tabulate(&[targets], |target| given.get(target).copied().unwrap_or(0.0))
}

fn general(call: &Call) -> Result<Tensor> {
    let (x, targets) = (samples(call)?, call.positive("n_targets", None)?);
    let (ensemble, base) =
        (Ensemble::by_positions(call, &x, targets)?, base_values(call, targets)?);
    let aggregate =
        ["AVERAGE", "SUM", "MIN", "MAX"][plain_index(call.int("aggregate_function", 1)?, 4)?];
    let transform = TRANSFORMS[plain_index(call.int("post_transform", 0)?, TRANSFORMS.len())?];
    x.map(call, call.float_input(0)?.dtype(), targets, |sample| {
        Ok(transformed(transform, ensemble.scores(sample, aggregate, &base)?))
    })
}

fn regress(call: &Call) -> Result<Tensor> {
    let (x, targets) = (samples(call)?, call.positive("n_targets", None)?);
    let (ensemble, base) =
        (Ensemble::by_ids(call, &x, "target", targets)?, base_values(call, targets)?);
    let aggregate = call.choice("aggregate_function", &["SUM", "AVERAGE", "MIN", "MAX"])?;
    let transform = call.choice("post_transform", TRANSFORMS)?;
    x.map(call, DType::F32, targets, |sample| {
        Ok(transformed(transform, ensemble.scores(sample, aggregate, &base)?))
    })
}

fn classify(call: &Call) -> Result<Vec<Tensor>> {
    let (x, classes) = (samples(call)?, classes(call, "classlabels_int64s")?);
    let ensemble = Ensemble::by_ids(call, &x, "class", classes.len())?;
    let (base, transform) =
        (base_values(call, classes.len())?, call.choice("post_transform", TRANSFORMS)?);
    // Of two classes, the converters score only the second, under either's number.
    let first = ensemble.weights().next().map(|weight| weight.0);
    let scored = first.filter(|&id| classes.len() == 2 && ensemble.weights().all(|w| w.0 == id));
    let is_probability = ensemble.weights().all(|weight| weight.1 >= 0.0);
    let is_single = scored == Some(0) && numbers(call, "base_values")?.len() < 2;
    x.classify(call, &classes, classes.len(), |sample| {
        let scores = ensemble.scores(sample, "SUM", &base)?;
        let threshold = if is_probability { 0.5 } else { 0.0 };
        // Scores that tie in f32, as the votes of a random forest do, must tie here.
        let rounded: Vec<_> = scores.iter().map(|&score| f64::from(score as f32)).collect();
        let class = scored.map_or_else(|| best(&rounded), |id| (rounded[id] > threshold).into());
        match is_single {
            true => Ok((class, both_scores(transform, scores[0], is_probability))),
            false => Ok((class, transformed(transform, scores))),
        }
    })
}
